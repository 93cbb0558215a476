"""How fast a variant's costs grow with the size, and which line makes them grow."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch

from graphscope._closures.trial import Times, Trial
from graphscope._compare.statistics import judge
from graphscope._data.closures import SUPERLINEAR, Growth, Quantity
from graphscope._data.column import Floats
from graphscope._data.location import Location
from graphscope._data.nodes import Nodes

# With too few rounds for an interval, a time has to be well clear of linear.
_SUPERLINEAR_IF_UNSURE = 1.7

Shares = Counter[tuple[Location, str | None]]
"""How much of a quantity each line and op accounts for."""
_Clue = Callable[[Trial], Shares]


def reference_size(sizes: Sequence[float]) -> int:
    """Pick the size to measure growth from: the largest that is at most half of the last.

    Fixed costs would hide growth from the smallest, and noise from the nearest.
    """
    return max((index for index, size in enumerate(sizes) if 2 * size <= sizes[-1]), default=0)


def growth(
    small: Trial, large: Trial, times: tuple[Sequence[Times], Sequence[Times]]
) -> dict[Quantity, Growth]:
    """Work out how each cost grows from one size to another. `times` has the laps of each."""
    ratio = large.size / small.size

    def exponent_of(factor: float | None) -> float | None:
        return math.log(factor, ratio) if factor and ratio > 1 else None

    def judged(factor: float | None, *clues: _Clue, is_sure: bool = True) -> Growth:
        """Blame the line furthest above linear growth, by the first clue that is superlinear."""
        exponent = exponent_of(factor)
        if not is_sure or (exponent or 0) <= SUPERLINEAR:
            return Growth(exponent)
        for clue in clues:
            before, after = clue(small), clue(large)
            if after.total() > before.total() * ratio**SUPERLINEAR:
                line_and_op = max(after, key=lambda key: after[key] - ratio * before[key])
                return Growth(exponent, True, *line_and_op)
        return Growth(exponent, True)

    def counted(before: int | None, after: int | None, clue: _Clue) -> Growth:
        return judged(after / before if before and after else None, clue)

    def timed(phase: int, *clues: _Clue) -> Growth:
        before, after = ([lap[phase] for lap in laps] for laps in times)
        timing = judge(before, after)
        is_clear = (timing.ratio or 0) > ratio**_SUPERLINEAR_IF_UNSURE
        return judged(timing.ratio, *clues, is_sure=timing.low > ratio if timing.low else is_clear)

    before, after = (t.allocations.bytes if t.allocations else None for t in (small, large))
    return {
        "nodes_created": counted(
            small.outcome.nodes_created, large.outcome.nodes_created, _operations
        ),
        "forward_seconds": timed(0, _operations, _forward_seconds, _iterations),
        "pullback_seconds": timed(1, _gradient_elements, _backward_seconds),
        "allocated_bytes": counted(before, after, _bytes),
    }


def _operations(trial: Trial) -> Shares:
    return _shares(trial.step.operations, lambda nodes: np.ones(len(nodes)))


def _forward_seconds(trial: Trial) -> Shares:
    return _shares(trial.step.operations, lambda nodes: nodes.measures.seconds)


def _backward_seconds(trial: Trial) -> Shares:
    return _shares(trial.step.nodes, lambda nodes: nodes.measures.seconds)


def _iterations(trial: Trial) -> Shares:
    shares: Shares = Counter()
    for branch in trial.flow.branches or ():
        shares[branch.location, None] += branch.iterations or 0
    return shares


def _bytes(trial: Trial) -> Shares:
    """Estimate each line's share of the allocated bytes.

    The allocator does not say which line asked, so this goes by the sizes of tensors.
    """
    forward, backward = trial.step.forward_allocations, trial.step.backward_allocations
    if forward and backward and forward.bytes > backward.bytes:
        return _shares(trial.step.operations, _touched_elements)
    return _gradient_elements(trial)


def _gradient_elements(trial: Trial) -> Shares:
    """Count the elements of the gradients that each line's nodes make.

    A node makes a gradient as large as each of its inputs, however little of it was used.
    """

    def elements(nodes: Nodes) -> Floats:
        edges = nodes.structure.edges
        made = np.bincount(edges.target, _elements(nodes, max)[edges.source], len(nodes))
        return made.astype(np.float64)

    return _shares(trial.step.nodes, elements)


def _touched_elements(operations: Nodes) -> Floats:
    """Count each operation's input elements, which stand in for its output. A view has none."""
    return _elements(operations, sum) * ~operations.structure.op.where(_is_view)


def _is_view(op: str) -> bool:
    packet = getattr(torch.ops.aten, op.removeprefix("aten::"), None)
    return packet is not None and any(getattr(packet, n).is_view for n in packet.overloads())


def _elements(nodes: Nodes, combine: Callable[[list[int]], int]) -> Floats:
    shapes = nodes.structure.shapes
    counts = [combine([math.prod(shape or ()) for shape in row or [()]]) for row in shapes.values]
    return np.array(counts, np.float64)[shapes.codes]


def _shares(nodes: Nodes | None, measure: Callable[[Nodes], Floats]) -> Shares:
    shares: Shares = Counter()
    if nodes:
        labels, amounts = nodes.structure, np.nan_to_num(measure(nodes)).tolist()
        rows = zip(labels.location.tolist(), labels.op.tolist(), amounts, strict=True)
        for location, op, amount in rows:
            if location is not None:
                shares[location, op] += amount
    return shares
