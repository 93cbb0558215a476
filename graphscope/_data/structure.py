"""The part of a graph that repeats from step to step: its labels and its edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphscope._data.column import Column, Mask, Rows, distinct_objects
from graphscope._data.fingerprint import fingerprint
from graphscope._data.location import Location
from graphscope._data.ops import LEAF

Shapes = tuple[tuple[int, ...] | None, ...]


class SavedTensor(NamedTuple):
    """A tensor that a node holds for backward. `name` is torch's: "self", "result", "mat2"."""

    name: str
    shape: tuple[int, ...] | None
    dtype: str


@dataclass(frozen=True, eq=False)
class Edges:
    """Edge `e` feeds output `output[e]` of row `source[e]` into input `slot[e]` of `target[e]`.

    Edges are sorted by target and then by slot, and `source < target` for each. An input that
    needs no gradient has no edge, so slots can have gaps.
    """

    source: Rows
    target: Rows
    slot: Rows
    output: Rows

    @staticmethod
    def none() -> Edges:
        return Edges(*np.empty((4, 0), np.int32))

    def __len__(self) -> int:
        return len(self.source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edges) and all(
            np.array_equal(getattr(self, part.name), getattr(other, part.name))
            for part in fields(self)
        )

    def __hash__(self) -> int:
        return len(self)


@dataclass(frozen=True)
class Structure:
    """One row per node, in order of creation; a leaf stands just before its first consumer.

    Steps of equal structure share one of these. `Node` says what each column means.
    """

    op: Column[str]
    module: Column[str | None]
    location: Column[Location | None]
    shapes: Column[Shapes | None]
    strides: Column[Shapes | None]
    dtype: Column[str | None]
    parameter: Column[str | None]
    arguments: Column[str | None]
    saved: Column[tuple[SavedTensor, ...]]
    edges: Edges
    callers: Column[tuple[Location, ...]]
    """Those of each row. A value of `location` has only the callers of its first row."""

    @staticmethod
    def of(op: Column[str], edges: Edges | None = None, **known: Column[object]) -> Structure:
        """A structure in which every column that is not given is unknown."""
        blank: dict[str, Column[object]] = {
            name: Column.filled(() if name in ("saved", "callers") else None, len(op))
            for name in LABELS[1:]
        }
        return Structure(op=op, edges=edges or Edges.none(), **blank | known)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.op)

    def line(self, row: int) -> Location | None:
        """The row's location, with the row's own callers."""
        place, callers = self.location[row], self.callers[row]
        return (
            place if place is None or place.callers is callers else replace(place, callers=callers)
        )

    @property
    def is_leaf(self) -> Mask:
        """Which rows collect the gradient of a parameter or of another leaf tensor."""
        return self.op.where(LEAF.__eq__)

    @cached_property
    def first_edge(self) -> Rows:
        """The inputs of row `i` are the edges `first_edge[i]:first_edge[i + 1]`."""
        return np.searchsorted(self.edges.target, np.arange(len(self) + 1)).astype(np.int32)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self)


LABELS = tuple(part.name for part in fields(Structure) if part.name != "edges")


def line_columns(locations: Sequence[Location | None]) -> dict[str, Any]:
    """The columns `location` and `callers` of rows with these locations."""
    distinct, codes = distinct_objects(locations)
    callers = Column.by_identity([place.callers if place else () for place in distinct])
    return {"location": Column.of(distinct).take(codes), "callers": callers.take(codes)}
