"""A column of labels in which each distinct value is stored once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=Hashable, covariant=True)
U = TypeVar("U", bound=Hashable)

Rows = NDArray[np.int32]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Column(Generic[T]):
    """Row `i` holds `values[codes[i]]`. No value is listed twice."""

    codes: Rows
    values: tuple[T, ...]

    @staticmethod
    def of(items: Sequence[U]) -> Column[U]:
        table = {item: code for code, item in enumerate(dict.fromkeys(items))}
        return Column(np.fromiter(map(table.__getitem__, items), np.int32, len(items)), (*table,))

    @staticmethod
    def by_identity(items: Sequence[U]) -> Column[U]:
        """For items that are mostly the same few objects: hashing an id is ten times quicker."""
        objects, codes = distinct_objects(items)
        return Column.of(objects).take(codes)

    @staticmethod
    def filled(value: U, length: int) -> Column[U]:
        """The same value in every row, at no cost per row."""
        return Column(np.broadcast_to(np.int32(0), length), (value,))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> T:
        return self.values[int(self.codes[row])]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Column)
            and self.values == other.values
            and np.array_equal(self.codes, other.codes)
        )

    def __hash__(self) -> int:
        return hash((len(self), self.values))

    def tolist(self) -> list[T]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def take(self, rows: Rows) -> Column[T]:
        return Column(self.codes[rows], self.values)

    def distinct(self, rows: Rows | Mask) -> list[T]:
        """List the values that these rows hold, each once."""
        return [self.values[code] for code in np.unique(self.codes[rows]).tolist()]

    def map(self, function: Callable[[T], U]) -> Column[U]:
        """Apply `function` once per distinct value."""
        mapped = Column.of([function(value) for value in self.values])
        return Column(mapped.codes[self.codes], mapped.values)

    def where(self, test: Callable[[T], object]) -> Mask:
        """A mask of the rows whose value passes `test`."""
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]


def distinct_objects(items: Sequence[U]) -> tuple[list[U], Rows]:
    """Each object once, in order of appearance, and the position of each item among those."""
    ids = np.fromiter(map(id, items), np.uint64, len(items))
    _, firsts, codes = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return [items[row] for row in firsts[order].tolist()], np.argsort(order)[codes].astype(np.int32)
