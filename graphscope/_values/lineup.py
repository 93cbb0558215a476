"""Decides which round of one run belongs with which round of the other.

Runs are lined up by their weights, so one that resumes the other starts at the right round.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.values import ABSOLUTE, SQUARES, SUM
from graphscope._values.agreement import CLOSE
from graphscope._values.gaps import between
from graphscope._values.rounds import Round, rounds_of, size_when_joined
from graphscope._values.run import Row, Run

# A saved weight comes back exactly, so only the order of our own sums can differ.
_SAME_WEIGHTS = 1e-9


class Rounds(NamedTuple):
    """A round of each run, at the same point of training."""

    first: Round
    second: Round

    @property
    def titles(self) -> list[str]:
        return [part.title for part in self]

    @property
    def follow_gap(self) -> bool:
        """Whether either run has left steps out just before."""
        return any(part.anchor.follows_gap for part in self)


class Lineup:
    def __init__(self, a: Run, b: Run) -> None:
        rounds = rounds_of(a), rounds_of(b)
        self.resumes: int | None = None
        """The side, 0 or 1, that starts from weights which the other reaches by training."""
        self.offsets = [0, 0]
        """For each run, how many updates it had made where the runs are lined up."""
        self.pairs: list[Rounds] = []
        for side in (1, 0):
            if skipped := _rounds_before(rounds[side][0], rounds[1 - side]):
                self.resumes = side
                del rounds[1 - side][:skipped]
                break
        self.is_by_weights = all(rounds) and _are_alike(*(_start_of(r[0]) for r in rounds))
        if self.is_by_weights:
            self.offsets = [parts[0].anchor.update for parts in rounds]
            a.start, b.start = (parts[0].start for parts in rounds)
        self.unpaired = self._pair([parts[::-1] for parts in rounds])
        """For each run, how many rounds of training it has after the other has ended."""

    def _pair(self, left: list[list[Round]]) -> list[int]:
        while all(left):
            parts = Rounds(left[0][-1], left[1][-1])
            theirs, ours = (parts[n].anchor.update - self.offsets[n] for n in (0, 1))
            if theirs != ours and parts.follow_gap:
                left[theirs > ours].pop()  # The other run has left out this round.
            else:
                self.pairs.append(Rounds(left[0].pop(), left[1].pop()))
        return [sum(bool(part.losses) for part in rest) for rest in left]


def _rounds_before(resumed: Round, original: Sequence[Round]) -> int:
    """Count the rounds in which the original reaches the resumed run's weights, or return 0."""
    wanted = _start_of(resumed)
    reached = [*map(_start_of, original), _totals(original[-1].of_role("updated"))]
    return next((n for n, totals in enumerate(reached) if _are_alike(wanted, totals)), 0)


def _start_of(part: Round) -> Floats:
    """Add up the weights that the round trains, or else all that it reads."""
    return _totals([row.of for row in part.of_role("updated") if row.of] or part.of_role("weight"))


def _totals(rows: list[Row]) -> Floats:
    distinct = {row.content: row.sums[[SUM, ABSOLUTE, SQUARES]] for row in rows}
    return sum(distinct.values(), np.zeros(3))


def _are_alike(one: Floats, other: Floats) -> bool:
    return any(one) and np.allclose(one, other, rtol=_SAME_WEIGHTS, atol=0)


def evened(parts: Rounds) -> Rounds:
    """Make rounds with different numbers of passes comparable: micro-batches, or a longer loop."""
    a, b = parts
    if len(a.losses) == len(b.losses):
        return parts
    if not (a.losses and b.losses):  # Leave out backward, which one run lacks.
        a.losses = b.losses = []
        return parts
    theirs, ours = a.micro_batches(), b.micro_batches()
    if (_sizes(a, theirs) & _sizes(b, ours)).total() > (_sizes(a, []) & _sizes(b, [])).total():
        a.join(theirs)
        b.join(ours)
        return parts
    shorter = min(parts, key=lambda part: len(part.losses))
    # Over the same batches, one run loops for longer, or the other was cut off before its update.
    if not shorter.steps and between(a.losses[0], b.losses[0]).least < CLOSE:
        return Rounds(*(part.until_pass(len(shorter.losses)) for part in parts))
    return parts


def _sizes(part: Round, groups: list[list[Row]]) -> Counter[int]:
    """Count the outputs of each size that the round would have with these groups joined."""
    joined = [rows for rows in groups if rows[0].role == "output"]
    single = {*part.of_role("output")}.difference(*joined)
    return Counter([*(row.count for row in single), *map(size_when_joined, joined)])
