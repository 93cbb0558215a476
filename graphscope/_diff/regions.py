"""Opens compiled regions, so that their operations are compared and drawn like any other nodes."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from graphscope._data.column import Column, Rows
from graphscope._data.edits import Edits
from graphscope._data.nodes import Nodes
from graphscope._data.structure import Edges
from graphscope._diff.backward import backward_edits
from graphscope._diff.rows import picked, relabelled


def opened(nodes: Nodes) -> Nodes:
    """Put each region's operations just before its node, which then takes their results."""
    new_rows = opened_rows(nodes)
    graphs, places = [nodes], [new_rows]
    edges: list[tuple[int, int, int, int]] = []
    readers = defaultdict(list)
    for row, region in nodes.regions.items():
        first = new_rows[row] - len(region.operations)
        graphs.append(region.operations)
        places.append(np.arange(first, new_rows[row]))
        for slot, reader in region.inputs:
            readers[row, slot].append(first + reader)
        # The slot at which an operation reads from outside is not known, so none is given any.
        edges += [(first + to, 0, first + source, 0) for to, _, source, _ in _listed(graphs[-1])]
        edges += [(new_rows[row], 0, first + output, 0) for output in region.outputs]
    for to, slot, source, output in _listed(nodes):
        inside = [(reader, 0, new_rows[source], 0) for reader in readers[to, slot]]
        edges += inside or [(new_rows[to], slot, new_rows[source], output)]
    targets, slots, sources, outputs = np.array(sorted(edges), np.int32).reshape(-1, 4).T.copy()
    order = np.argsort(np.concatenate(places)).astype(np.int32)
    return picked(graphs, order, Edges(sources, targets, slots, outputs))


def opened_rows(nodes: Nodes) -> Rows:
    """Return the row that each node has once the regions are open."""
    sizes = np.ones(len(nodes), np.int32)
    for row, region in nodes.regions.items():
        sizes[row] += len(region.operations)
    return np.cumsum(sizes, dtype=np.int32) - 1


def opened_edits(before: Nodes, after: Nodes) -> Edits:
    """Compare two graphs with their regions open.

    Shapes are left aside, since one compilation knows a size that the next leaves open. Nothing
    counts as cut off, since an operation in a region need not have a gradient at all.
    """
    old, new = opened(before), opened(after)
    shapeless = (relabelled(side, shapes=Column.filled(None, len(side))) for side in (old, new))
    edits = backward_edits(*shapeless, loose=False, from_end=False)
    return replace(edits, before=old, after=new, severed={})


def _listed(nodes: Nodes) -> list[list[int]]:
    """List each edge as its target, slot, source and output."""
    edges = nodes.structure.edges
    rows: list[list[int]] = np.c_[edges.target, edges.slot, edges.source, edges.output].tolist()
    return rows
