"""Makes a step from nodes that were read from text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Column
from graphscope._data.nodes import Measures, Nodes
from graphscope._data.step import Step
from graphscope._data.structure import Edges, Shapes, Structure


class Input(NamedTuple):
    source: int
    slot: int
    output: int = 0


class ListedNode(NamedTuple):
    """One node. Its `inputs` name earlier rows, and come in the order of their slots."""

    op: str
    inputs: Sequence[Input]
    module: str | None = None
    parameter: str | None = None
    shapes: Shapes | None = None
    dtype: str | None = None
    arguments: str | None = None


def step_of(nodes: Sequence[ListedNode], notes: tuple[str, ...] = ()) -> Step:
    """Build a step that has these nodes and no measures."""
    edges = [
        (edge.source, target, edge.slot, edge.output)
        for target, node in enumerate(nodes)
        for edge in node.inputs
    ]
    structure = Structure.of(
        op=Column.of([node.op for node in nodes]),
        edges=Edges(*np.array(edges, np.int32).reshape(-1, 4).T.copy()),
        module=Column.of([node.module for node in nodes]),
        parameter=Column.of([node.parameter for node in nodes]),
        shapes=Column.of([node.shapes for node in nodes]),
        dtype=Column.of([node.dtype for node in nodes]),
        arguments=Column.of([node.arguments for node in nodes]),
    )
    return Step(Nodes(structure, Measures.of(len(nodes))), notes=notes)
