"""Finds where two runs make other predictions or metrics of the same model.

A program may finish these in Python, out of sight, and may log what it likes. So a product that the
other run lacks is no difference in itself. It counts only if the other run has one of the same kind
in its place.
"""

import re
from collections.abc import Hashable

from graphscope._data.reach import reach
from graphscope._values.agreement import GROWTH, has_kink
from graphscope._values.forward import FEW, Forward
from graphscope._values.gaps import nearest
from graphscope._values.run import Row

_REDUCTION = re.compile(r"(?:reduction|size_average|reduce)=[^,]*")


def changed_predictions(a: Forward, b: Forward) -> list[list[Row]]:
    """Return the products that each of two inference runs lacks.

    Single numbers are also counters and conditions, so both runs must make the same kinds of them.
    """
    odd = [_unmatched(a), _unmatched(b)]
    theirs, ours = ([(r.role, r.dtype, r.count) for r in rows if r.count <= FEW] for rows in odd)
    return odd if theirs == ours else [[r for r in rows if r.count > FEW] for rows in odd]


def _unmatched(side: Forward) -> list[Row]:
    """List the products that the other run lacks. What one takes out of torch, the other must."""
    own, other = (each.part.ends.products for each in (side, side.other))
    near = nearest(*([row for row in rows if row.role == "read"] for rows in (own, other)))
    unread = {r for r, n in near.items() if min(n.gap, n.loose_gap) > GROWTH * side.allowed(r)}
    return [row for row in own if row in unread or not side.agrees(row)]


def own_reads(side: Forward, products: list[Row]) -> list[Row]:
    """Keep the reads of which the other run has neither the tensor, nor one that it is cut from."""

    def is_slice(row: Row, _: Row) -> bool:
        return row.role == "read" or (row.op == "getitem" and len(row.inputs) == 1)

    reads = (row for row in products if row.role == "read")
    return [r for r in reads if not any(map(side.agrees, reach([r], side.graph.get, is_slice)))]


def changed_metrics(a: Forward, b: Forward) -> list[list[Row]]:
    """Return the differing rows of each run behind metrics that both sum up by the same call."""
    summaries = _summaries(a), _summaries(b)
    shared = {*map(_kind, summaries[0])} & {*map(_kind, summaries[1])}
    theirs, ours = (
        side.differing(row for row in rows if _kind(row) in shared)
        for side, rows in zip((a, b), summaries, strict=True)
    )
    return [_beyond_rounding(a, theirs, ours), _beyond_rounding(b, ours, theirs)]


def _summaries(side: Forward) -> list[Row]:
    """List the unmatched products, each as it was before any arithmetic on a few numbers."""

    def is_arithmetic(row: Row) -> bool:
        return all(each.count <= FEW for each in (row, *side.graph[row]))

    odd = (r for r in side.part.ends.products if not (side.agrees(r) or _is_spare(side, r)))
    earlier = reach(odd, side.graph.get, lambda row, _: is_arithmetic(row))
    return [row for row in earlier if not (is_arithmetic(row) or side.agrees(row))]


def _kind(row: Row) -> Hashable:
    """Return a key that tells a sum from a mean, and a batch's from that of all batches.

    Python can make the same metric of each.
    """
    summed_up = max((source.count for source in row.inputs), default=0)
    return row.op, row.count, summed_up, *_REDUCTION.findall(row.arguments)


def _is_spare(side: Forward, row: Row) -> bool:
    """Whether the call was made for another of its outputs, as `max` is for its indices."""
    neighbours = row.run.rows[row - 1 : row + 2]
    return any(
        side.users.get(other)
        for other in neighbours
        if (other.op, other.location, other.inputs) == (row.op, row.location, row.inputs)
    )


def _beyond_rounding(side: Forward, differing: set[Row], others: set[Row]) -> list[Row]:
    """Leave out what follows from a choice that both runs make, and that rounding can flip."""
    calls = {other.call for other in _starts(others)}

    def is_flipped(row: Row) -> bool:
        is_choice = has_kink(row) or not row.is_float
        return is_choice and row.call in calls and side.rounding[row] > 0

    starts = (row for row in _starts(differing) if not is_flipped(row))
    return sorted(reach(starts, side.users.get, lambda _, row: row in differing))


def _starts(differing: set[Row]) -> list[Row]:
    return [row for row in differing if differing.isdisjoint(row.inputs)]
