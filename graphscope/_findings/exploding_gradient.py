"""exploding_gradient: the gradient grows by orders of magnitude on its way to a parameter."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.ops import having
from graphscope._data.recording import Recording
from graphscope._data.training import Event
from graphscope._findings.gradient_paths import LAYERS, Gradients, measured_steps
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import BACKWARD, GRADIENTS
from graphscope._findings.phrases import places
from graphscope._findings.wiring import Wiring

NEEDS = (BACKWARD, GRADIENTS)

# Growth by this much leaves the other layers no share of any learning rate that suits this one.
_GROWTH = 1e4
# A deep network of batch norms starts with more than that, and trains.
_BATCH_NORM_GROWTH = 1e6
# Less can come from zeros in the initial weights, and pass with the first update.
_RUINOUS_GROWTH = 1e8
# So far over the limit and over the rest, one gradient leaves them a hundredth of the clipped norm.
_CLIP_EXCESS = 100
# Fewer such steps may be the first ones of a fresh head, which pass.
_FEWEST_CLIPS = 3
# Growth is a habit once it shows in this share of the steps.
_LASTING_SHARE = 0.25
# Weights whose gradient is within this factor of the largest have the same cause.
_SAME_CAUSE = 100
# Against the gradient of the loss itself. Growth that only undoes a shrinking is no fault.
_LARGE = 1e3
# Following a path is slow in a large graph, and so many steps show whether growth lasts.
_MOST_EXAMINED = 16
_REARRANGING, _STEEP, _BATCH_NORMS = having("rearranges"), having("steep"), having("across-batch")
_SCALING = having("rearranges", "adds", "scales") | {"Neg"}


class _Rise(NamedTuple):
    growth: float
    flow: Gradients
    leaf: int
    gains: dict[int, float]
    """By row, the logarithm of what it multiplies the gradient by."""


def find(recording: Recording) -> Iterator[Finding]:
    measured = list(measured_steps(recording))
    if not measured:
        return
    spread = measured[:: -(-len(measured) // _MOST_EXAMINED)]
    usual = list(filter(None, map(_rise, spread)))
    peak = _rise(max(measured, key=lambda flow: flow.norms[flow.leaves].max()))
    rises = usual or [*filter(None, [peak])]
    worst = max((rise.growth for rise in filter(None, [*rises, peak])), default=0)
    diverged = any(np.isinf(step.nodes.measures.gradient_norm).any() for step in recording.steps)
    lasts = len(usual) >= max(_LASTING_SHARE * len(spread), 1 if diverged else 2)
    run = histories(recording)
    clips = {clip.locations: clip for clip in run.norm_limits}
    if lasts or worst >= _RUINOUS_GROWTH:
        yield _finding(rises[0], "warning")
    elif crowding := [f for clip in clips.values() if (f := _crowding(run, clip, spread))]:
        yield from crowding
    elif rises:
        yield _finding(rises[0], "note")


def _crowding(run: Histories, clip: Event, measured: list[Gradients]) -> Finding | None:
    """Report a gradient that is far over the limit, and far above all that are clipped with it."""
    tops: dict[str, list[tuple[Gradients, float, float]]] = defaultdict(list)
    limit = run.norm_limits[clip]
    for flow in measured:
        sizes = run.clipped_norms(clip, flow.step)
        if sum(map(bool, sizes.values())) > 2:  # A lone layer's weight and bias starve nobody.
            top = sizes.pop(name := max(sizes, key=sizes.__getitem__))
            if top >= _CLIP_EXCESS * max(limit, rest := math.hypot(*sizes.values())):
                tops[name].append((flow, top, rest))
    name = max(tops, key=lambda name: len(tops[name]), default="")
    if len(tops[name]) < max(_FEWEST_CLIPS, len(measured) / 2):
        return None
    flow, top, rest = tops[name][0]
    labels = flow.graph.labels
    leaves = (leaf for leaf in flow.leaves.tolist() if labels.parameter[leaf] == name)
    path = next(map(flow.path, leaves), [])
    edges = sorted(pairwise(path), key=lambda edge: flow.norms[edge[1]] / flow.norms[edge[0]])
    return Finding(
        "exploding_gradient",
        "warning",
        f"`{name}` takes the whole clipped norm: its gradient is {top:.2g}, and all others "
        f"together are {rest:.2g}",
        "bring it, or what it is multiplied by, to the scale of the rest, or clip it separately.",
        places(*(labels.line(row) for _, row in edges[:2]), clip.location),
        f"Clipping to {limit:g} scales all by one factor, which leaves the others "
        f"{rest * limit / top:.2g}.",
        (name,),
        flow.step.index,
        edges[0][1] if edges else None,
    )


def _rise(flow: Gradients) -> _Rise | None:
    """Measure the growth on the way to the largest gradient, or else to the first large one.

    Where activations grow too, all weights' gradients are large, and only the first shows why.
    """
    sizes = flow.norms[flow.leaves]
    if not sizes.max() >= _LARGE * flow.norms[-1] > 0:
        return None
    largest, first = flow.leaves[
        [sizes.argmax(), (sizes >= sizes.max() / _SAME_CAUSE).argmax()]
    ].tolist()
    return _rise_to(flow, largest) or _rise_to(flow, first)


def _rise_to(flow: Gradients, leaf: int) -> _Rise | None:
    """Measure the growth from the loss to one leaf, if it is too much.

    The units of the loss and of the data scale all gradients alike, so they do not count.
    """
    graph, norms = flow.graph, flow.norms
    path = flow.path(leaf)[::-1]
    while _only_scales(graph, path[0]):
        del path[0]
    # The weight's own layer multiplies by its input, which is data.
    last = next((row for row in reversed(path[:-1]) if graph.op[row] not in _REARRANGING), None)
    gains: dict[int, float] = {}
    in_model = False
    for row, source in pairwise(path):
        gain = math.log(norms[source] / norms[row])
        in_model |= graph.op[row] in LAYERS
        if _is_steep(graph, row) or (in_model and row != last) or (gains and gain < 0):
            gains[row] = gain
    total = best = 0.0
    for gain in gains.values():
        best = max(best, total := max(total + gain, 0))
    by_batch_norm = best > 0 and graph.op[max(gains, key=gains.__getitem__)] in _BATCH_NORMS
    needed = _BATCH_NORM_GROWTH if by_batch_norm else _GROWTH
    if best < math.log(needed) or norms[leaf] < _LARGE * norms[path[0]]:
        return None
    return _Rise(math.exp(best), flow, leaf, gains) if total >= math.log(_LARGE) else None


def _is_steep(graph: Wiring, row: int) -> bool:
    """Say whether a node's slope has no bound. To divide by one fixed number only sets a unit."""
    if graph.op[row] == "Div" and 1 not in graph.inputs(row):  # By a constant.
        return graph.saves_a_tensor(row)
    return graph.op[row] in _STEEP


def _only_scales(graph: Wiring, row: int) -> bool:
    """Say whether a node only weights or adds single numbers, as the terms of a loss are."""
    return graph.elements(row) == 1 and graph.op[row] in _SCALING and not _is_steep(graph, row)


def _finding(rise: _Rise, severity: Severity) -> Finding:
    flow, labels = rise.flow, rise.flow.graph.labels
    by_line: dict[Location | None, float] = defaultdict(float)
    for row, gain in rise.gains.items():
        by_line[labels.line(row)] += gain
    row = max(rise.gains, key=rise.gains.__getitem__)
    lines = sorted(by_line, key=by_line.__getitem__, reverse=True)[:2]
    name = labels.parameter[rise.leaf]
    is_steep = _is_steep(flow.graph, row)
    return Finding(
        "exploding_gradient",
        severity,
        f"in step {flow.step.index} the gradient grows {rise.growth:.0e} times, most in "
        f"{labels.op[row]}, to a norm of {flow.norms[rise.leaf]:.2g} at "
        + (f"`{name}`" if name else "a parameter"),
        "keep its input away from where it is steep: a larger eps, a clamp, or no rows of zeros."
        if is_steep
        else "start from smaller weights, lower the learning rate, or normalise between layers.",
        places(*lines, labels.line(row), labels.line(rise.leaf)),
        f"That node alone multiplies it by {math.exp(rise.gains[row]):.2g}. Clipping does not "
        "cure it: the other parameters' gradients are then scaled to nothing.",
        (name,) if name else (),
        flow.step.index,
        row,
    )
