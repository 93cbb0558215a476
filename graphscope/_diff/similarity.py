"""Decides when two graphs are too different for a list of edits to mean anything."""

import numpy as np

from graphscope._data.column import Rows
from graphscope._diff.graph import Graph
from graphscope._diff.labels import Codes, Numbers, in_common, mixed

FEW = 24
"""With no more nodes than this on both sides together, even a list of them all is easy to read."""


def plainly_unrelated(before: Graph, after: Graph) -> bool:
    """Say whether counting ops, and pairs of neighbouring ops, shows two graphs to be unrelated."""
    if len(before) + len(after) <= FEW:
        return False
    ops = Codes(before.ops[~before.is_leaf], after.ops[~after.is_leaf])
    return share(ops) < 0.7 and share(Codes(_op_pairs(before), _op_pairs(after))) < 0.25


def share_too_little(before: Graph, after: Graph, matches: Rows, rewired: int) -> bool:
    """Say whether even the best matching keeps little, or holds together only by rewiring."""
    if len(before) + len(after) <= FEW:
        return False
    matched = np.count_nonzero(matches >= 0)
    unmatched = len(before) - matched, len(after) - matched
    if rewired > max(FEW, matched / 8) and min(unmatched) > 0 and sum(unmatched) > rewired:
        return True
    rows = np.flatnonzero((matches >= 0) & ~before.is_leaf)
    kept_ops = np.count_nonzero(before.ops[rows] == after.ops[matches[rows]])
    fewer, more = sorted(np.count_nonzero(~graph.is_leaf) for graph in (before, after))
    old = mixed(_op_pairs(before), matches[before.edges.source], matches[before.edges.target])
    kept_edges = share(Codes(old, mixed(_op_pairs(after), after.edges.source, after.edges.target)))
    forced = rewired + len(rows) - kept_ops  # Pairs that hold only thanks to an edit.
    return bool(kept_ops < 0.6 * more and kept_edges < 0.6 and kept_ops - 2 * forced < 0.6 * fewer)


def share(codes: Codes) -> float:
    """Return the share of the shorter side that has an equal on the other."""
    fewer = min(map(len, codes))
    return in_common(codes) / fewer if fewer else 1.0


def _op_pairs(graph: Graph) -> Numbers:
    return mixed(graph.ops[graph.edges.source], graph.ops[graph.edges.target])
