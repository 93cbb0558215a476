"""The one graph that a picture shows, with each node and edge marked by its edit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._data.column import Floats, Mask, Rows
from graphscope._data.edits import Edits, inverse
from graphscope._data.modules import ModuleCalls
from graphscope._data.nodes import Node, Nodes
from graphscope._data.step import Step
from graphscope._diff.regions import opened_rows
from graphscope._render.view.regions import with_open_regions

Marks = NDArray[np.int8]
FORWARD_NOTE = "These are the forward operations, in the order they ran."


class Mark(IntEnum):
    """`RESHAPED` is a change that runs through the whole graph, such as a new batch size."""

    SAME = 0
    RESHAPED = 1
    CHANGED = 2
    REWIRED = 3
    REMOVED = 4
    ADDED = 5

    @property
    def sign(self) -> str:
        return ("", "~", "~", "↔", "−", "+")[self]


class Wires(NamedTuple):
    """Edges from producer to consumer, each with a `Mark`."""

    source: Rows
    target: Rows
    mark: Marks

    def take(self, which: Mask | slice | NDArray[np.intp]) -> "Wires":
        return Wires(self.source[which], self.target[which], self.mark[which])

    def renumbered(self, origin: Rows) -> "Wires":
        """Move the edges of one side of a diff to the rows of the scene."""
        rows = scene_rows(origin)
        return Wires(rows[self.source], rows[self.target], self.mark)


class Origins(NamedTuple):
    """Each row of a diff's scene as a row before and as a row after, or -1."""

    edits: Edits
    before: Rows
    after: Rows


@dataclass(frozen=True, eq=False)
class Scene:
    """Rows in order of creation. Only the columns of `nodes` count: the edges are `wires`."""

    nodes: Nodes
    wires: Wires
    marks: Marks
    module_calls: Mapping[str, ModuleCalls]
    tied_names: Mapping[str, Sequence[str]]
    forward: bool
    """Whether the rows are forward operations, joined in the order they ran."""
    seconds_change: Floats
    node_rows: Sequence[Rows]
    """For each side, the row of each of its step's nodes. Empty if the rows are not those nodes."""
    origins: Origins | None = None
    parting: int | None = None
    """The row at which the two sides' values first differ."""
    side_modules: Sequence[str] = ()
    """Two graphs that are too different to merge stand side by side, each in one of these."""

    def sides(self, row: int) -> list[Node]:
        """Return a row's node as it was recorded, on each side that has it."""
        return [nodes[own[0]] for nodes, own in self.recorded(np.array([row])) if len(own)]

    def recorded(self, rows: Rows) -> list[tuple[Nodes, Rows]]:
        """Return the graph of each side, with those of these rows that it has."""
        if self.origins is None:
            return [(self.nodes, rows)]
        edits, before, after = self.origins
        sides = (edits.before, before[rows]), (edits.after, after[rows])
        return [(nodes, np.extract(own >= 0, own)) for nodes, own in sides]


def step_scene(step: Step) -> Scene:
    """Show the backward graph, or the forward operations of a step that has no graph."""
    node_rows, step = [opened_rows(step.nodes)], with_open_regions(step)
    nodes = step.nodes or step.operations or step.nodes
    forward = nodes is not step.nodes
    marks, unknown = np.zeros(len(nodes), np.int8), np.broadcast_to(np.nan, len(nodes))
    wires = wires_of(nodes, forward)
    return Scene(
        nodes, wires, marks, step.module_calls, step.tied_names, forward, unknown, node_rows
    )


def scene_rows(origin: Rows) -> Rows:
    """For each row of one side of a diff, its row in the scene."""
    return inverse(origin, int((origin >= 0).sum()))


def wires_of(nodes: Nodes, forward: bool) -> Wires:
    """Return a graph's edges, or a chain through forward operations, all unmarked."""
    if forward:
        rows = np.arange(len(nodes), dtype=np.int32)
        source, target = rows[:-1], rows[1:]
    else:
        source, target = nodes.structure.edges.source, nodes.structure.edges.target
    return Wires(source, target, np.zeros(len(source), np.int8))
