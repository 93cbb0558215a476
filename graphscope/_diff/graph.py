"""One side of a backward diff, indexed for looking around a node."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.edits import Input
from graphscope._data.ops import COMMUTATIVE
from graphscope._data.structure import Structure
from graphscope._diff.labels import Numbers, mixed

Link = tuple[int, int]
"""A port and the neighbour at it. Ports are negative for consumers, and not for inputs."""

SHARED = 8
"""A node with more links, such as a shared weight, is no help in matching its neighbours."""

_RADIUS = 3


class Graph:
    """Python reads the arrays through memoryviews: as quick as lists, at a tenth of the memory."""

    def __init__(self, structure: Structure, ops: Numbers, *, loose: bool) -> None:
        self.structure = structure = _as_drawn(structure) if loose else structure
        self.loose = loose
        self.ops = ops
        self.is_leaf = structure.is_leaf
        self.unordered = structure.op.where(COMMUTATIVE.__contains__)
        self.unordered &= ~structure.arguments.where(_scales_an_operand)
        edges = self.edges = structure.edges
        slots = np.where(self.unordered[edges.target], 0, edges.slot)
        self.ports: Numbers = slots.astype(np.int64) << 32 | edges.output
        self._first_edge = structure.first_edge.data
        self._inputs = [column.data for column in (edges.slot, edges.source, edges.output)]

    def __len__(self) -> int:
        return len(self.ops)

    def inputs(self, row: int) -> list[Input]:
        span = slice(self._first_edge[row], self._first_edge[row + 1])
        slots, sources, outputs = self._inputs
        return list(map(Input, slots[span], sources[span], outputs[span]))

    def links(self, row: int, most: int | None = None) -> Iterator[Link]:
        first, ports, neighbours = self._links
        start, stop = first[row], first[row + 1]
        if most is not None and stop > start + most:
            stop = start + most
        return zip(ports[start:stop], neighbours[start:stop], strict=False)

    @cached_property
    def degrees(self) -> Numbers:
        return np.bincount(np.r_[self.edges.source, self.edges.target], minlength=len(self))

    @cached_property
    def surroundings(self) -> list[Numbers]:
        """Hashes of the ops upstream of each node, and of those downstream, at each radius."""
        source, target = self.edges.source, self.edges.target
        hashes = []
        upstream = downstream = self.ops
        for _ in range(_RADIUS):
            upstream = mixed(self.ops, self.summed(target, upstream[source]))
            downstream = mixed(self.ops, self.summed(source, downstream[target]))
            hashes += [upstream, downstream]
        return hashes

    def summed(self, ends: Rows, values: Numbers | Rows) -> Numbers:
        """Hash each edge's value with its port, and add them up at one end of the edges."""
        sums = np.zeros(len(self), np.int64)
        np.add.at(sums, ends, mixed(values, self.ports))
        return sums

    def widened(self, rows: Mask) -> Mask:
        """These rows and their neighbours, but not all the users of a shared weight."""
        spreading = rows & (self.degrees <= SHARED)
        wider = rows.copy()
        wider[self.edges.source[spreading[self.edges.target]]] = True
        wider[self.edges.target[spreading[self.edges.source]]] = True
        return wider

    @cached_property
    def _links(self) -> tuple[memoryview, memoryview, memoryview]:
        source, target = self.edges.source, self.edges.target
        order = np.argsort(np.r_[target, source], kind="stable")
        first = np.r_[0, np.cumsum(self.degrees)]
        ports, neighbours = np.r_[self.ports, ~self.ports][order], np.r_[source, target][order]
        return first.data, ports.data, neighbours.data


def _scales_an_operand(arguments: str | None) -> bool:
    """`torch.add(a, b, alpha=2)` is `a + 2 * b`."""
    return (arguments or "").startswith("alpha=") and arguments not in ("alpha=1", "alpha=1.0")


def _as_drawn(structure: Structure) -> Structure:
    """What torchviz shows: each node's inputs in order, but no empty slots or output numbers."""
    edges = structure.edges
    slots = np.arange(len(edges), dtype=np.int32) - structure.first_edge[edges.target]
    return replace(structure, edges=replace(edges, slot=slots, output=np.zeros_like(slots)))
