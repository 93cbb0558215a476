"""How far apart two tensors are, as far as their sums tell, and which tensors are nearest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.values import (
    ABSOLUTE,
    PROJECTIONS,
    SAMPLES,
    SIGNED_SQUARES,
    SQUARES,
    SUM,
    TOTALS,
    Integers,
)
from graphscope._values.run import NO_ROW, Row, sums_of

UNRELATED = 2.0
"""The largest gap: that of a tensor from its negative."""
CHANCE = 1e-3
"""Unrelated tensors of one distribution often have totals that are this close."""
REORDERED = 300
"""A gap that is this many times smaller in the totals than element by element is another order."""
# Each tensor is held against this many on either side of it, in each of three orders.
_NEIGHBOURS = 12
# So many tensors are compared at once, which bounds the memory that it takes.
_BLOCK = 2048


class Gaps(NamedTuple):
    """Estimates of ‖a − b‖ / ‖a‖."""

    aligned: Any
    """Element against element, so it is large if the layouts differ."""
    least: Any
    """A lower bound in any layout. It shrinks errors of mixed sign by the root of the count."""
    likely: Any
    """In any layout, for errors of mixed sign. Errors of one sign make it too large."""


def gaps(a: Floats, b: Floats, count: Any) -> Gaps:
    """Estimate the gaps between tensors from their sums, which lie along the last axis."""
    with np.errstate(all="ignore"):
        apart, larger = abs(a - b), np.maximum(abs(a), abs(b))
        absolute, squares = larger[..., ABSOLUTE], larger[..., SQUARES]
        unsigned = np.maximum(apart[..., ABSOLUTE] / absolute, apart[..., SQUARES] / squares / 2)
        signed = apart[..., SUM] / absolute, apart[..., SIGNED_SQUARES] / squares / 2
        least = np.maximum(unsigned, np.maximum(*signed))
        likely = np.maximum(
            apart[..., SUM] / (np.sqrt(squares) + larger[..., SUM]),
            apart[..., SIGNED_SQUARES]
            / (squares / np.sqrt(count) + larger[..., SIGNED_SQUARES])
            / 2,
        )
        # The samples of a sparse or heavy-tailed tensor can be far smaller than the rest.
        expected = PROJECTIONS * squares * np.minimum(1, SAMPLES / np.maximum(count, 1))
        scale = np.maximum(expected, _squares(larger[..., TOTALS:]) / 2)
        aligned = np.sqrt(_squares(apart[..., TOTALS:]) / scale)
    # Tensors that are all zero, or that hold the same kind of non-finite value, count as equal.
    kinds = [np.nan_to_num(sums[..., :2], nan=0.5, posinf=1, neginf=-1) for sums in (a, b)]
    alike = (absolute == 0) | (~np.isfinite(absolute) & (kinds[0] == kinds[1]).all(-1))
    measures = np.maximum(aligned, least), least, np.maximum(likely, least)
    return Gaps(*(np.where(alike, 0.0, np.fmin(measure, UNRELATED)) for measure in measures))


def _squares(values: Floats) -> Any:
    return np.einsum("...i,...i->...", values, values)


def between(row: Row, twin: Row) -> Gaps:
    if row.count != twin.count:
        return Gaps(UNRELATED, UNRELATED, UNRELATED)
    return Gaps(*map(float, gaps(row.sums, twin.sums, row.count)))


def candidates(
    rows: Iterable[Row], pool: Iterable[Row]
) -> Iterator[tuple[list[Row], list[Row], Integers]]:
    """Yield blocks of rows, the pool's rows of their size, and for each row some places in those.

    The places are the nearest by one of three orders, which keeps the cost linear.
    """
    by_size: dict[int, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, members in enumerate((rows, pool)):
        for row in members:
            if row.measured:
                by_size[row.count][side].append(row)
    for ours, theirs in filter(all, by_size.values()):
        if len(theirs) <= 6 * _NEIGHBOURS:
            near = np.tile(np.arange(len(theirs)), (len(ours), 1))
        else:
            keys = (
                [*sums_of(side).T[[SUM, TOTALS]], np.linspace(0, 1, len(side))]
                for side in (ours, theirs)
            )
            near = np.hstack([*map(_neighbours, *keys)])
        for start in range(0, len(ours), _BLOCK):
            yield ours[start : start + _BLOCK], theirs, near[start : start + _BLOCK]


def _neighbours(ours: Floats, theirs: Floats) -> Integers:
    order = np.argsort(theirs, kind="stable")
    places = np.searchsorted(theirs[order], ours)[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS)
    return order[places.clip(0, len(order) - 1)]  # type: ignore[no-any-return]


class Nearest(NamedTuple):
    """The other run's tensor that is nearest element by element, and that nearest in any layout."""

    twin: Row = NO_ROW
    gap: float = UNRELATED
    loose_twin: Row = NO_ROW
    loose_gap: float = UNRELATED


def nearest(rows: Sequence[Row], pool: Sequence[Row]) -> dict[Row, Nearest]:
    """Find each row's nearest in the pool. A tie goes to the same kind of call at a like place."""
    found = dict.fromkeys(rows, Nearest())
    kinds: dict[object, int] = {}
    own_traits, other_traits = (
        {
            row: (kinds.setdefault((row.role, row.op), len(kinds)), place / max(len(side) - 1, 1))
            for place, row in enumerate(side)
        }
        for side in (rows, pool)
    )
    for ours, theirs, near in candidates(rows, pool):
        apart = gaps(sums_of(ours)[:, None], sums_of(theirs)[near], ours[0].count)
        own = np.array([own_traits[row] for row in ours])[:, None]
        unlike = abs(own - np.array([other_traits[row] for row in theirs])[near])
        penalty = 1e-14 * (unlike[..., 0] > 0) + 1e-15 * unlike[..., 1]
        columns, each = [], np.arange(len(ours))
        for measure in (apart.aligned, apart.likely):
            best = each, (measure + penalty).argmin(1)
            columns += [[theirs[place] for place in near[best]], measure[best].tolist()]
        found.update(zip(ours, map(Nearest, *columns), strict=True))
    return found
