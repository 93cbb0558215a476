"""The part of a graph that a `detach`, `no_grad` or frozen parameter cuts off from the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphscope._data.column import Rows
from graphscope._data.edits import Edits
from graphscope._data.nodes import Node, Nodes
from graphscope._data.ops import LEAF, PARAMETER_FORMS, VARIADIC


@dataclass(frozen=True, eq=False)
class Cut:
    """A part that receives gradients on one side only: before if `lost`, and else after."""

    lost: bool
    nodes: Nodes
    """The side that has the part."""
    rows: Rows
    """The part, as rows of `nodes`."""
    ends: Rows
    """The rows whose results the other side uses without history; no frozen parameter is one."""
    consumers: Sequence[Node]
    """For each end, the node that uses it: on the side that is cut, if its line is known there."""

    @property
    def leaves(self) -> Rows:
        return self.rows[self.nodes.structure.is_leaf[self.rows]]

    @property
    def parameters(self) -> list[str]:
        """The names of its leaves, where they have names."""
        return list(filter(None, self.nodes.structure.parameter.take(self.leaves).tolist()))


def cuts(edits: Edits) -> list[Cut]:
    """List the part that lost its gradients, and then the part that gained them, if any did."""
    found = () if edits.too_different else (_cut(edits, lost=True), _cut(edits, lost=False))
    return [cut for cut in found if len(cut.rows)]


def uncut_rows(edits: Edits) -> tuple[Rows, Rows]:
    """Return the removed rows and the added rows that no cut accounts for."""
    removed, added = edits.removed_rows, edits.added_rows
    for cut in cuts(edits):
        if cut.lost:
            removed = np.setdiff1d(removed, cut.rows, assume_unique=True)
        else:
            added = np.setdiff1d(added, cut.rows, assume_unique=True)
    return removed, added


def _cut(edits: Edits, *, lost: bool) -> Cut:
    """Collect the unmatched rows behind every input that has a gradient on one side only."""
    nodes, other = (edits.before, edits.after) if lost else (edits.after, edits.before)
    unmatched = edits.removed_rows if lost else edits.added_rows
    if not other and len(nodes.structure.edges):
        return Cut(lost, nodes, unmatched, unmatched[:0], ())
    unclaimed = set(unmatched.tolist()) if edits.severed else set()
    rows, ends, consumers = [], [], []
    for row, moves in edits.severed.items():
        pair = edits.change(row)
        consumer, cut_consumer = (pair.before, pair.after) if lost else (pair.after, pair.before)
        for edge in filter(None, (move.old if lost else move.new for move in moves)):
            part = _claim_ancestors(nodes, edge.source, unclaimed)
            ops = set(nodes.structure.op.take(np.array(part, np.int32)).tolist())
            # A `stack` that lacks an input likely has a shorter list, unless parameters go too.
            if consumer.op in VARIADIC and LEAF not in ops:
                continue
            rows += part
            if not ops <= PARAMETER_FORMS:
                ends.append(edge.source)
                consumers.append(cut_consumer if cut_consumer.location else consumer)
    for row in _fed_only_by(nodes, set(rows), unclaimed):
        rows += _claim_ancestors(nodes, row, unclaimed)
    return Cut(lost, nodes, np.array(sorted(rows), np.int32), np.array(ends, np.int32), consumers)


def _fed_only_by(nodes: Nodes, part: set[int], unclaimed: set[int]) -> list[int]:
    """The unmatched rows that a cut-off part feeds, and that no matched node does.

    They are cut off too, though an added node hides the place, as an adapter beside a frozen layer.
    """
    first_edge, sources = nodes.structure.first_edge.data, nodes.structure.edges.source.data
    fed, detached = set(part), set(part)
    for row in sorted(unclaimed) if part else ():
        inputs = sources[first_edge[row] : first_edge[row + 1]]
        if detached.issuperset(inputs):
            detached.add(row)
            if not fed.isdisjoint(inputs):
                fed.add(row)
    return sorted(fed - part)


def _claim_ancestors(nodes: Nodes, start: int, unclaimed: set[int]) -> list[int]:
    """Take a row and all that feeds it out of `unclaimed`, and return what was taken."""
    first_edge, sources = nodes.structure.first_edge.data, nodes.structure.edges.source.data
    claimed, pending = [], [start]
    while pending:
        if (row := pending.pop()) in unclaimed:
            unclaimed.remove(row)
            claimed.append(row)
            pending += sources[first_edge[row] : first_edge[row + 1]]
    return claimed
