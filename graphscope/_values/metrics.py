"""Finds where two runs that train alike make other metrics of the same results.

A metric is often finished in Python, out of sight: one run divides a sum there, and the other takes
a mean in torch. So the last numbers of two runs can differ while what they print does not. Only a
difference that no such arithmetic could undo counts.
"""

import numpy as np

from graphscope._data.reach import reach
from graphscope._data.values import SUM
from graphscope._values.agreement import GROWTH, has_kink
from graphscope._values.forward import FEW, Forward
from graphscope._values.run import Row, sums_of


def changed_metrics(a: Forward, b: Forward) -> list[list[Row]]:
    """Return each run's rows, on the way to a metric, that the other run cannot explain."""
    theirs, ours = (
        side.differing(row for row in side.part.ends.products if not _is_spare(side, row))
        for side in (a, b)
    )
    starts = _starts(a, theirs), _starts(b, ours)
    return [
        _with_followers(a, _unexplained(a, starts[0], starts[1]), theirs),
        _with_followers(b, _unexplained(b, starts[1], starts[0]), ours),
    ]


def _starts(side: Forward, differing: set[Row]) -> list[Row]:
    """Keep the rows whose inputs agree, unless they are mere arithmetic on a few numbers."""
    return [
        row
        for row in sorted(differing)
        if differing.isdisjoint(side.graph[row])
        if any(each.count > FEW for each in (row, *side.graph[row]))
    ]


def _with_followers(side: Forward, starts: list[Row], differing: set[Row]) -> list[Row]:
    """Add the rows that differ in consequence, until they are reduced to a few numbers."""
    return sorted(
        reach(starts, side.users.get, lambda _, row: row in differing and row.count > FEW)
    )


def _is_spare(side: Forward, row: Row) -> bool:
    """Whether the call was made for another of its outputs, as `max` is for its indices."""
    neighbours = row.run.rows[row - 1 : row + 2]
    return any(
        side.users.get(other)
        for other in neighbours
        if (other.op, other.location, other.inputs) == (row.op, row.location, row.inputs)
    )


def _unexplained(side: Forward, rows: list[Row], others: list[Row]) -> list[Row]:
    """Leave out what rounding may have flipped, and sums of which the other run has the mean."""
    calls = {other.call for other in others}
    scalars = [other for other in others if other.count == 1]
    numbers = sums_of(scalars)[:, SUM] if scalars else np.zeros(0)

    def is_flipped(row: Row) -> bool:
        is_choice = has_kink(row) or not row.is_float
        return is_choice and row.call in calls and side.rounding[row] > 0

    def is_rescaled(row: Row) -> bool:
        sizes = np.array([n for i in side.graph[row] for n in (i.count, *i.shape)], float)
        rescaled = row.sums[SUM] * np.append(sizes, 1 / sizes)
        return bool(np.isclose(rescaled[:, None], numbers, GROWTH * side.tolerance[row], 0).any())

    return [row for row in rows if not (is_flipped(row) or (row.count == 1 and is_rescaled(row)))]
