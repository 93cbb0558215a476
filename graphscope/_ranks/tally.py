"""Finds each tensor of one rank among those of the others, and adds up their sums.

Ranks are added one at a time, so memory follows the size of the program and not that of the job.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from graphscope._data.column import Floats
from graphscope._data.values import Role
from graphscope._ranks.rank import Rank
from graphscope._values.run import Row


@dataclass(eq=False, slots=True)
class Tally:
    """One entry of the job."""

    row: Row
    """That of the first rank which holds any of it. It gives the labels that are not kept here."""
    order: tuple[int, ...]
    """Sorts the entries as they ran, with those that only later ranks have in between."""
    role: Role
    sums: Floats
    """Added up over `ranks`, until `wholes.py` turns them into those of the whole tensor."""
    is_trained_on: bool
    name: str | None
    shape: tuple[int, ...]
    inputs: dict[Tally, None] = field(default_factory=dict)
    of: Tally | None = None
    measured: bool = True
    elements: int = 0
    """How many all ranks hold between them, replicas included."""
    ranks: int = 0
    """A bit for each rank that has it."""
    replicas: int = 0
    """How many ranks hold the same part, with the same numbers, as the first."""
    odd_ranks: int = 0
    """A bit for each rank that gave the call other arguments than the first."""
    odd_arguments: str = ""
    draws_differ: bool = False

    @property
    def holders(self) -> int:
        return self.ranks.bit_count()

    @property
    def is_split(self) -> bool:
        return self.replicas < self.holders

    def add(self, rank: int, row: Row) -> None:
        if row.held and not self.elements:  # Empty shards are equal without being replicas.
            self.row, self.shape, self.replicas = row, row.shape, 0
        first = self.row
        self.sums = self.sums + row.sums if self.ranks else row.sums.copy()
        self.ranks |= 1 << rank
        self.elements += row.held
        self.measured &= row.measured or not row.held
        is_same_part = row.placement == first.placement
        self.replicas += is_same_part and row.sums.tobytes() == first.sums.tobytes()
        self.draws_differ |= row.draw != first.draw
        if row.arguments != first.arguments:
            self.odd_arguments = self.odd_arguments or row.arguments
            self.odd_ranks |= (row.arguments == self.odd_arguments) << rank


class Tallies:
    def __init__(self) -> None:
        self._tallies: dict[Hashable, Tally] = {}
        self._ranks_of_step: Counter[int] = Counter()
        self.ranks = 0
        """A bit for each rank that was added."""

    def add(self, rank: Rank) -> None:
        self.ranks |= 1 << rank.number
        self._ranks_of_step.update(step.index for step in rank.recording.steps if step.values)
        own: dict[Row, Tally] = {}
        seen: Counter[Hashable] = Counter()
        for row in rank.rows:
            if row == row.step_start:
                anchor: tuple[int, ...] = row.step.index, -rank.number
            of, is_trained_on = own.get(row.of), row in rank.trained_on
            # A weight is listed where it is first read, which may be in one rank's evaluation.
            site: tuple[Hashable, ...] = row.step.index, row.role, row.name
            if row.role == "gradient":
                site = row.step.index, row.role, of
            elif not (row.name and row.role in ("weight", "buffer")):
                site += row.op, row.location, row.module, is_trained_on
            seen[site] += 1
            if tally := self._tallies.get((site, seen[site])):
                anchor = tally.order
            else:
                order = *anchor, rank.number, row
                tally = Tally(
                    row, order, row.role, row.sums, is_trained_on, row.name, row.shape, of=of
                )
            own[row] = self._tallies[site, seen[site]] = tally
            tally.add(rank.number, row)
            tally.inputs |= dict.fromkeys(own[source] for source in row.inputs)

    def by_step(self) -> dict[int, list[Tally]]:
        """Return the entries, in order, of each step of which every rank has values."""
        steps = defaultdict(list)
        for tally in sorted(self._tallies.values(), key=lambda tally: tally.order):
            steps[tally.row.step.index].append(tally)
        everyone = self.ranks.bit_count()
        return {step: steps[step] for step in steps if self._ranks_of_step[step] == everyone}
