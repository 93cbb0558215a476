"""The rows of one weight in one round, and the weights of two runs that stand for each other."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.reach import reach
from graphscope._data.values import (
    ABSOLUTE,
    PROJECTIONS,
    SIGNED_SQUARES,
    SQUARES,
    SUM,
    TOTALS,
    WHOLE_UPDATE,
    Role,
)
from graphscope._data.words import listing
from graphscope._values.gaps import Gaps, gaps
from graphscope._values.rounds import Round
from graphscope._values.run import NO_ROW, OF_AN_UPDATE, Row, first

_NOT_LINEAR = [ABSOLUTE, SQUARES, SIGNED_SQUARES]
_IS_LINEAR = ~np.isin(np.arange(TOTALS + PROJECTIONS), _NOT_LINEAR)
# Errors of one sign add up, so a gap that is estimated from sums can be this many times too large.
_SUM_LUCK = 30
# Adam takes a full step in the other direction wherever rounding flips a tiny gradient's sign.
_FLIPPED_SIGNS = 0.06


@dataclass(eq=False)
class Weight:
    """The rows of one tensor in one round."""

    value: Row
    rows: list[Row] = field(default_factory=list)
    """Its value, once for each step."""
    last: dict[Role, Row] = field(default_factory=dict)
    leftover: Row = NO_ROW
    """What `.grad` held before the run, if several passes have added to that."""

    @property
    def name(self) -> str:
        return self.value.weight_name

    def row(self, role: Role) -> Row:
        """Return its row of a role. Without an optimizer, "applied" is what backward left."""
        if role == "weight":
            return self.value
        row = self.last.get(role) or (role == "applied" and self.last.get("accumulated"))
        return row if row and row.measured else NO_ROW

    def sums(self, role: Role) -> Floats:
        if not (row := self.row(role)):
            return np.zeros(TOTALS + PROJECTIONS)
        return row.sums - _IS_LINEAR * self.leftover.sums if self._has_leftover(role) else row.sums

    def estimated_totals(self, role: Role) -> list[int]:
        """List the totals of this role that only give its size, and must not be compared."""
        if role in ("change", "descent") and self.value.count > WHOLE_UPDATE:
            return [SUM, *_NOT_LINEAR]
        return _NOT_LINEAR * self._has_leftover(role)

    def _has_leftover(self, role: Role) -> bool:
        return bool(self.leftover) and role in ("accumulated", "applied")


@dataclass(eq=False)
class Pair:
    """Weights of each run that hold the same numbers between them."""

    sides: tuple[list[Weight], list[Weight]]
    is_alike: bool = True
    """False if they only have the same size and place."""
    is_aligned: bool = False
    share: float = 1
    """Below 1 for a weight that is still near zero, whose gap matters that much less."""

    def __post_init__(self) -> None:
        self.weights = [*self.sides[0], *self.sides[1]]
        self.theirs, self.ours = (side[0].value for side in self.sides)
        """The value of each run's first weight."""
        self.name = listing([weight.name for weight in self.sides[1]], 3)
        self.count = sum(weight.value.count for weight in self.sides[1])
        self.epsilon = max(weight.value.epsilon for weight in self.weights)

    def sums(self, side: int, role: Role) -> Floats:
        return np.sum([weight.sums(role) for weight in self.sides[side]], 0)  # type: ignore[no-any-return]

    def norm(self, role: Role) -> float:
        """Return the larger of the two runs' norms."""
        return float(max(self.sums(side, role)[SQUARES] for side in (0, 1)) ** 0.5)

    def rows(self, side: int, role: Role) -> list[Row]:
        return [row for weight in self.sides[side] if (row := weight.row(role))]

    def has(self, role: Role) -> list[bool]:
        """Return for each run whether it has a measured row of this role."""
        return [bool(self.rows(side, role)) for side in (0, 1)]

    def gaps(self, role: Role) -> Gaps:
        theirs, ours = self.sums(0, role), self.sums(1, role)
        rough = [total for weight in self.weights for total in weight.estimated_totals(role)]
        theirs[rough] = ours[rough] = np.maximum(theirs, ours)[rough]
        return Gaps(*map(float, gaps(theirs, ours, self.count)))

    def gap(self, role: Role) -> float:
        """Return a gap that is surely there."""
        aligned, least, likely = self.gaps(role)
        return float(aligned if self.has_order(role) else max(least, likely / _SUM_LUCK))

    def has_order(self, role: Role) -> bool:
        """Return whether elements can be compared one by one. Those of joined shards cannot."""
        rows = (weight.row(role) for weight in self.weights)
        return self.is_aligned and not any(row and row.is_joined for row in rows)

    def gap_in_movement(self) -> float:
        """Compare the sums of two updates. Unlike a sample, they miss no element in any layout."""
        moved = [self.sums(n, "updated")[SUM] - self.sums(n, "weight")[SUM] for n in (0, 1)]
        gap = abs(moved[0] - moved[1]) / (self.norm("change") + max(map(abs, moved)) or 1)
        return float(gap if gap > _FLIPPED_SIGNS else 0)

    def rounding(self, role: Role) -> float:
        """Return a gap that may be there. Samples miss the few elements that Adam moves apart."""
        aligned, _, likely = self.gaps(role)
        return float(max(likely, aligned * self.has_order(role)))


def weights_of(part: Round) -> list[Weight]:
    """Gather a round's rows by the weight that they are about."""
    found: dict[Hashable, Weight] = {}
    shared = _shared_names(part)

    def own_name(row: Row) -> str | None:
        return None if row.name in shared else row.name

    def weight_at(row: Row) -> Weight:
        origin = row  # A weight without a name of its own is known by its first row in the round.
        while origin.role == (earlier := first(origin.inputs[-1:])).role == "weight":
            if earlier < part.start:
                break
            origin = earlier
        weight = found.setdefault(own_name(row) or origin, Weight(row))
        weight.rows += [] if row in weight.rows else [row]
        return weight

    for row in part.graph:
        if row.role == "weight":
            weight_at(row)
    for row in part.of_role("accumulated", *OF_AN_UPDATE):
        if value := part.standing_for(row.of):
            (found.get(own_name(row)) or weight_at(value)).last[row.role] = row
    weights = list(found.values())
    for weight in weights:
        _leave_out_leftover(weight)
    # An input that needs a gradient is no weight, unless there is nothing else to go by.
    return [w for w in weights if w.value.role == "weight" or "applied" in w.last] or weights


def _shared_names(part: Round) -> set[str | None]:
    """Return the names that several weights have in one pass.

    Files of earlier releases give one name to all layers of a class that a forward builds.
    """
    # A pass ends with one row for each leaf, and these follow each other without a gap.
    rows = enumerate(part.of_role("accumulated"))
    leaves = {(row - number, row.name, row.of) for number, row in rows}
    counts = Counter((block, name) for block, name, _ in leaves)
    return {name for (_, name), count in counts.items() if count > 1}


def _leave_out_leftover(weight: Weight) -> None:
    """Discount what `.grad` held before the run, as with a shared model, unless it is applied."""
    if "applied" in weight.last or "accumulated" not in weight.last:
        return
    rows = reach([weight.last["accumulated"]], follows=lambda row, _: row.role == "accumulated")
    leftover = first(row for row in rows if row.role == "leftover" and not row.is_zero)
    own = [row for row in rows if row.role == "gradient"]
    if leftover and len(own) == 1:
        weight.last["accumulated"] = own[0]
    else:
        weight.leftover = leftover
