"""A step's graph, for rules that follow a few paths through it."""

import math
from collections.abc import Callable, Container
from functools import cached_property

import numpy as np

from graphscope._data.ops import bare_name
from graphscope._data.reach import reach
from graphscope._data.recording import Recording
from graphscope._data.structure import Structure
from graphscope._data.values import Mask


class Wiring:
    """Answers questions about a graph's rows. Ops have their names in the table of operations."""

    def __init__(self, structure: Structure) -> None:
        self.labels = structure
        self.op = structure.op.map(bare_name)

    def where(self, wanted: Container[str]) -> Mask:
        """Mark the rows whose op is one of these."""
        return self.op.where(wanted.__contains__)

    def rows(self, wanted: Container[str]) -> list[int]:
        """List the rows whose op is one of these."""
        return np.flatnonzero(self.where(wanted)).tolist()

    def inputs(self, row: int) -> dict[int, int]:
        """Return its producers by slot. An input that needs no gradient is not among them."""
        edges, mine = self.labels.edges, slice(*self.labels.first_edge[row : row + 2])
        return dict(zip(edges.slot[mine].tolist(), edges.source[mine].tolist(), strict=True))

    def sources(self, row: int) -> list[int]:
        """List the rows that feed it directly."""
        return list(self.inputs(row).values())

    def consumers(self, row: int) -> list[int]:
        """List the rows that it feeds directly, once for each edge."""
        targets, first = self._by_source
        return list(targets[first[row] : first[row + 1]].tolist())

    def shape(self, row: int) -> tuple[int, ...]:
        """Return the shape of its first output."""
        return (self.labels.shapes[row] or ((),))[0] or ()

    def elements(self, row: int) -> int:
        return math.prod(self.shape(row))

    def saves_a_tensor(self, row: int) -> bool:
        """Say whether it keeps more than single numbers for backward."""
        return any(saved.shape for saved in self.labels.saved[row])

    def has_constant_like_result(self, row: int) -> bool:
        """Whether it combines its one input with a whole tensor of data, such as a mask."""
        shapes = (saved.shape for saved in self.labels.saved[row])
        return len(self.inputs(row)) == 1 and self.shape(row) in shapes

    def downstream(self, row: int, goes_on: Callable[[int], bool] = lambda _: True) -> list[int]:
        """List the rows that use its result, by way of rows that pass the test."""
        return sorted(reach(self.consumers(row), self.consumers, lambda last, _: goes_on(last)))

    def upstream(self, row: int, goes_on: Callable[[int], bool] = lambda _: True) -> list[int]:
        """List the rows that it was computed from, in the same way."""
        return sorted(reach(self.sources(row), self.sources, lambda last, _: goes_on(last)))

    @cached_property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.labels.is_leaf)

    @cached_property
    def _by_source(self) -> tuple[np.ndarray, np.ndarray]:
        edges = self.labels.edges
        order = np.argsort(edges.source, kind="stable")
        return edges.target[order], edges.source[order].searchsorted(range(len(self.labels) + 1))


def wiring_of(recording: Recording, index: int) -> Wiring | None:
    """Return the graph of the step with this index, if the recording has kept it."""
    return next((Wiring(s.nodes.structure) for s in recording.steps if s.index == index), None)
