"""The difference between two steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.divergence import Divergence
from graphscope._data.nodes import Node, Nodes
from graphscope._data.on_demand import OnDemand, listed
from graphscope._data.result import Result
from graphscope._data.step import Step


@dataclass(frozen=True)
class Change:
    """A matched pair of nodes, and the names of the fields in which they differ."""

    before: Node
    after: Node
    fields: tuple[str, ...]

    @property
    def seconds_delta(self) -> float | None:
        old, new = self.before.seconds, self.after.seconds
        return None if old is None or new is None else new - old

    @property
    def saved_bytes_delta(self) -> int | None:
        old, new = self.before.saved_bytes, self.after.saved_bytes
        return None if old is None or new is None else new - old


class Input(NamedTuple):
    """Input `slot` of a node takes output number `output` of the row `source`."""

    slot: int
    source: int
    output: int


class Move(NamedTuple):
    """One input of a matched node, before and after. None is an input that needs no gradient."""

    old: Input | None
    new: Input | None


@dataclass(frozen=True)
class Rewiring:
    """A matched node that takes an input from another producer, or from none.

    `old_source` and `new_source` are the producers of the first such input; `moves` lists them all.
    """

    before: Node
    after: Node
    old_source: Node | None
    new_source: Node | None
    moves: tuple[Move, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Edits:
    """What turns the nodes `before` into the nodes `after`.

    `added`, `removed`, `changed` and `rewired` are lists; very long ones make items on demand.
    """

    before: Nodes
    after: Nodes
    matches: Rows
    """For each row before, its row after, or -1."""
    differences: Mapping[str, Mask] = field(default_factory=dict)
    """For each field, which rows before differ in it from their match."""
    moves: Mapping[int, tuple[Move, ...]] = field(default_factory=dict)
    """For each rewired row before, its inputs that moved."""
    severed: Mapping[int, tuple[Move, ...]] = field(default_factory=dict)
    """For each row before, the inputs that need a gradient on one side only."""
    too_different: bool = False

    @cached_property
    def added(self) -> Sequence[Node]:
        return listed(self.after.__getitem__, self.added_rows)

    @cached_property
    def removed(self) -> Sequence[Node]:
        return listed(self.before.__getitem__, self.removed_rows)

    @cached_property
    def changed(self) -> Sequence[Change]:
        return listed(self.change, self.changed_rows)

    @cached_property
    def rewired(self) -> Sequence[Rewiring]:
        return listed(self.rewiring, self.rewired_rows)

    @property
    def matched(self) -> Sequence[Change]:
        """Every matched pair, changed or not, to read its change in time and saved bytes."""
        return OnDemand(self.change, rows_where(self.matches >= 0))

    @property
    def count(self) -> int:
        """How many edits there are, of all four kinds."""
        return sum(map(len, (self.added_rows, self.removed_rows, self.changed_rows, self.moves)))

    @property
    def identical(self) -> bool:
        return not self.count

    @cached_property
    def added_rows(self) -> Rows:
        """Rows after. The other three kinds are rows before."""
        return rows_where(inverse(self.matches, len(self.after)) < 0)

    @cached_property
    def removed_rows(self) -> Rows:
        return rows_where(self.matches < 0)

    @cached_property
    def changed_rows(self) -> Rows:
        return rows_where(self.differs(*self.differences))

    @cached_property
    def rewired_rows(self) -> Rows:
        return np.array(sorted(self.moves), np.int32)

    def differs(self, *fields: str) -> Mask:
        """Which rows before differ from their match in any of these fields."""
        mask = np.zeros(len(self.before), bool)
        for name in self.differences.keys() & fields:
            mask |= self.differences[name]
        return mask

    def change(self, row: int) -> Change:
        fields = tuple(name for name, mask in self.differences.items() if mask[row])
        return Change(self.before[row], self.after[int(self.matches[row])], fields)

    def rewiring(self, row: int) -> Rewiring:
        old, new = self.moves[row][0]
        return Rewiring(
            before=self.before[row],
            after=self.after[int(self.matches[row])],
            old_source=self.before[old.source] if old else None,
            new_source=self.after[new.source] if new else None,
            moves=self.moves[row],
        )

    def __repr__(self) -> str:
        return (
            f"<Edits: {len(self.added_rows):,} added, {len(self.removed_rows):,} removed, "
            f"{len(self.changed_rows):,} changed, {len(self.moves):,} rewired>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Result):
    """Two steps and their edits. `forward` is None unless both were recorded with `ops=True`."""

    before: Step
    after: Step
    backward: Edits
    forward: Edits | None
    names: tuple[str, str] = ("A", "B")
    indicative: bool = True
    """Whether the times come from separate recordings, which no statistics stand behind."""
    loose: bool = False
    """Whether a side is a torchviz drawing, so that output numbers were not compared."""
    repeats: tuple[tuple[Step, ...], tuple[Step, ...]] = ((), ())
    """For a side that is a recording, its other steps with the same graph."""
    divergence: Divergence | None = None
    """Where the numbers part, if both sides have values. `identical` is about graphs alone."""
    inside: Edits | None = None
    """Between the operations of compiled regions. None unless the graphs around them agree."""
    doubt: str | None = None
    """Why finding no difference proves nothing: a side is a job that lacks some ranks."""

    @property
    def identical(self) -> bool:
        return all(edits.identical for edits in (self.backward, self.forward, self.inside) if edits)

    def __repr__(self) -> str:
        if self.identical:
            return "<Diff: identical>"
        forward = "" if self.forward is None else f", forward {self.forward!r}"
        return f"<Diff: backward {self.backward!r}{forward}>"


def has_no_graph(diff: Diff) -> bool:
    """Return whether the sides are identical only because neither has a node or an operation."""
    return diff.identical and not (diff.backward.after or (diff.forward and diff.forward.after))


def rows_where(mask: Mask) -> Rows:
    return np.flatnonzero(mask).astype(np.int32)


def inverse(matches: Rows, length: int) -> Rows:
    """For each of `length` rows after, its row before, or -1."""
    rows = rows_where(matches >= 0)
    result = np.full(length, -1, np.int32)
    result[matches[rows]] = rows
    return result
