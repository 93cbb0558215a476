"""Builds a graph from the rows of others, and places the rows of one graph in another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphscope._data.column import Column, Floats, Mask, Rows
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


def with_times(nodes: Nodes, seconds: Floats) -> Nodes:
    """Return the same nodes with other times."""
    return replace(nodes, measures=replace(nodes.measures, seconds=seconds))


def typical_times(nodes: Nodes, repeats: Sequence[Nodes], quantile: float) -> Nodes:
    """Give each node a quantile of its times in repeats of the graph, so that no stall counts."""
    times = [repeat.measures.seconds for repeat in repeats]
    return with_times(nodes, np.sort(times, axis=0)[int(quantile * (len(times) - 1))])


def last_matches(matches: Rows, removed: Rows, among: Mask | bool = True) -> Rows:
    """Return the row after that each removed row stands behind: the last match before it, or -1."""
    kept = np.flatnonzero((matches >= 0) & among)
    return np.append(-1, matches[kept])[np.searchsorted(kept, removed)]
