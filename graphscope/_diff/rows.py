"""Builds a graph from the rows of others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphscope._data.column import Column, Rows
from graphscope._data.nodes import MEASURES, Measures, Nodes
from graphscope._data.structure import LABELS, Edges, Structure


def picked(graphs: Sequence[Nodes], rows: Rows, edges: Edges | None = None) -> Nodes:
    """Lay some graphs end to end, and take these rows of the whole. Their edges are left behind."""
    labels: dict[str, Any] = {}
    for name in LABELS:
        values: list[object] = []
        codes = []
        for graph in graphs:
            column = getattr(graph.structure, name)
            codes.append(column.codes + len(values))
            values += column.values
        labels[name] = Column.of(values).take(np.concatenate(codes)[rows])
    measures = (
        np.concatenate([getattr(graph.measures, name) for graph in graphs])[rows]
        for name in MEASURES
    )
    return Nodes(Structure.of(edges=edges, **labels), Measures(*measures))


def relabelled(nodes: Nodes, **columns: Any) -> Nodes:
    """Return the same nodes with other values in some columns of labels."""
    return replace(nodes, structure=replace(nodes.structure, **columns))
