"""The entries of one step while they are collected, and their conversion to columns."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from graphscope._capture.devices import Marks, Readout
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.graph.node_facts import dtype_name
from graphscope._capture.sums import Sums
from graphscope._data.column import Column
from graphscope._data.location import Location
from graphscope._data.values import PROJECTIONS, TOTALS, Placement, Role, Values


@dataclass(slots=True)
class Entry:
    """`Values` says what the fields mean."""

    role: Role
    op: str | None
    location: Location | None
    module: ModuleName | None
    inputs: tuple[int, ...] = ()
    arguments: str = ""
    name: tuple[ModuleName, str] | None = None
    in_backward: bool = False
    opaque: bool = False
    cut: bool = False
    of: int = -1
    node: int = -1
    draw: int = 0
    update: int = 0
    shape: tuple[int, ...] = ()
    dtype: object = None
    placement: Placement | None = None


class Log:
    """The entries of one step. Their numbers count on from `first`, through the whole run."""

    def __init__(self, first: int = 0) -> None:
        self.first = first
        self.entries: list[Entry] = []
        self.unread: set[str] = set()
        """The dtypes and devices of tensors that torch could not reduce to sums."""
        self._totals: Readout[int] = Readout()
        self._projections: Readout[int] = Readout()

    @property
    def end(self) -> int:
        return self.first + len(self.entries)

    def get(self, number: int) -> Entry | None:
        """Return the entry of this number, unless it belongs to an earlier step."""
        return self.entries[number - self.first] if number >= self.first else None

    def add(self, entry: Entry, sums: Sums | None) -> int:
        """Append an entry, and return its number."""
        if sums is not None:
            self._totals.add(len(self.entries), sums.totals)
            self._projections.add(len(self.entries), sums.projections)
        self.entries.append(entry)
        return self.end - 1

    def send(self, marks: Marks) -> None:
        self._totals.send(marks)
        self._projections.send(marks)

    def values(self) -> Values:
        entries = self.entries[:]
        sums = np.zeros((len(entries), TOTALS + PROJECTIONS))
        measured = np.zeros(len(entries), bool)
        for rows, totals in self._totals.read():
            sums[rows, :TOTALS], measured[rows] = totals, True
        for rows, projections in self._projections.read():
            sums[rows, TOTALS:] = projections
        fields: dict[str, Any] = {
            name: make(list(map(attrgetter(name), entries)))
            for names, make in _COLUMNS.items()
            for name in names.split()
        }
        return Values(
            **fields,
            first=self.first,
            measured=measured,
            sums=sums,
            source=np.fromiter(chain.from_iterable(e.inputs for e in entries), np.int64),
            target=np.repeat(np.arange(len(entries)), [len(e.inputs) for e in entries] or 0),
        )


def _paths(names: list[tuple[ModuleName, str] | None]) -> Column[str | None]:
    """Spell the names of a step's weights and buffers.

    Layers that are built and dropped inside forward share one path, so theirs are numbered.
    """
    holders: dict[str, dict[ModuleName, int]] = defaultdict(dict)

    def spelled(name: tuple[ModuleName, str] | None) -> str | None:
        if name is None:
            return None
        owner, path = name[0], f"{name[0].path}.{name[1]}".removeprefix(".")
        if all(module.registered for module in owner.lineage()):
            return path
        number = holders[path].setdefault(owner, len(holders[path]) + 1)
        return f"{path}#{number}" if number > 1 else path

    return Column.of(names).map(spelled)


# How the fields of entries become those of `Values`.
_COLUMNS: dict[str, Callable[[list[Any]], object]] = {
    "role op arguments location shape placement": Column.of,
    "name": _paths,
    "module": lambda modules: Column.of(modules).map(lambda module: module and module.path),
    "dtype": lambda dtypes: Column.of(dtypes).map(dtype_name),
    "in_backward opaque cut": partial(np.array, dtype=bool),
    "update of node draw": partial(np.array, dtype=np.int64),
}
