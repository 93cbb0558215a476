"""softmax_axis: a softmax normalises one axis, and its result is used along another.

The axis is followed through the graph by its length and its stride, as if each tensor were
contiguous. No reshape changes those, so views, `flatten` and `einsum` need no cases of their own.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphscope._data.calls import Axes
from graphscope._data.finding import Finding
from graphscope._data.ops import having
from graphscope._data.recording import Recording
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import places
from graphscope._findings.wiring import Wiring, wiring_of

NEEDS = (BACKWARD,)

_SOFTMAXES, _TRANSPOSES = having("softmax"), having("transposes")
_KEEPING_PLACES = having("elementwise", "rearranges")
_PRODUCTS = {"Mm", "Bmm", "Baddbmm"}
_AXIS_OF_CLASSES = {"NllLoss": -1, "NllLoss2D": 1, "CtcLoss": -1}


class _Axis(NamedTuple):
    length: int
    stride: int


def find(recording: Recording) -> Iterator[Finding]:
    for fact in recording.facts.of(Axes):
        graph, axes = wiring_of(recording, fact.step), dict(zip(fact.rows, fact.axes, strict=True))
        for row, given in axes.items():
            if graph and given and graph.op[row] in _SOFTMAXES and graph.shape(row):
                yield from _judge(graph, row, axes, fact.step)


def _judge(
    graph: Wiring, softmax: int, axes: dict[int, tuple[int, ...]], step: int
) -> Iterator[Finding]:
    """Follow a softmax to its use. One with a second use may be normalised again there."""
    row, axis = softmax, _axes(graph.shape(softmax))[axes[softmax][0]]
    while axis.length > 1 and len(users := graph.consumers(row)) == 1:
        user, before = users[0], _axes(graph.shape(row))
        if graph.op[user] in _TRANSPOSES:
            if axis not in before or user not in axes:
                return
            order = _order(graph.op[user], axes[user], len(before))
            axis = _axes(graph.shape(user))[order.index(before.index(axis))]
        elif not _keeps_places(graph, row, user):
            if use := _unrelated_use(graph, softmax, row, user, axis):
                yield _finding(graph, softmax, axes[softmax][0], user, use, step)
            return
        row = user


def _axes(shape: tuple[int, ...]) -> list[_Axis]:
    return [_Axis(length, math.prod(shape[dim + 1 :])) for dim, length in enumerate(shape)]


def _order(op: str, given: tuple[int, ...], rank: int) -> list[int]:
    """Return which old axis each axis of a transpose's result is."""
    if op == "Permute":
        return [dim % rank for dim in given]
    order, (first, second) = list(range(rank)), given or (0, -1)
    order[first], order[second] = order[second], order[first]
    return order


def _keeps_places(graph: Wiring, row: int, user: int) -> bool:
    """Say whether a node only reshapes the result, or works on each element, as dropout does."""
    is_alone = graph.sources(user) == [row] and graph.elements(user) == graph.elements(row)
    return is_alone and graph.op[user] in _KEEPING_PLACES


def _unrelated_use(graph: Wiring, softmax: int, row: int, user: int, axis: _Axis) -> str | None:
    """Describe what `user` does along another axis, if no design would explain that."""
    op, shape = graph.op[user], graph.shape(row)
    if op in _AXIS_OF_CLASSES:
        # A square table of pairs is rightly normalised either way, if its diagonal is picked.
        classes = shape[_AXIS_OF_CLASSES[op]]
        return None if axis.length == classes else f"the loss picks among {classes} classes"
    if op not in ("Mm", "Bmm") or not _compares_pairs(graph, softmax):
        return None
    rows, columns = _axes(shape)[-2:]
    summed, kept = (columns, rows) if graph.inputs(user).get(0) == row else (rows, columns)
    # Shares of a few clusters, slots or capsules are meant to be summed along the other axis.
    # Those tables are not square, and have no third axis to be normalised.
    is_across_tables = axis.stride >= rows.length * columns.length and min(shape[-2:]) > 1
    is_wrong_way = axis == kept and kept.length == summed.length
    weighs = f"its weights are summed along another, of {summed.length}"
    return weighs if is_across_tables or is_wrong_way else None


def _compares_pairs(graph: Wiring, softmax: int) -> bool:
    """Say whether its scores come from a matrix product, as those of attention do."""
    size = graph.elements(softmax)
    earlier = graph.upstream(softmax, lambda row: graph.op[row] in _KEEPING_PLACES)
    return any(graph.op[row] in _PRODUCTS and graph.elements(row) == size for row in earlier)


def _finding(graph: Wiring, softmax: int, dim: int, user: int, use: str, step: int) -> Finding:
    shape = graph.shape(softmax)
    return Finding(
        "softmax_axis",
        "warning",
        f"a softmax normalises axis {dim} of shape {shape}, but {use}",
        "give it the dim that its result is used along, which is often -1.",
        places(graph.labels.line(softmax), graph.labels.line(user)),
        "The values that compete with each other are not those that are used together.",
        step=step,
        node=softmax,
    )
