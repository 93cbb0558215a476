"""The edits between two lists of forward operations, which have an order but no edges."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Column, Mask, Rows
from graphscope._data.edits import Edits, inverse, rows_where
from graphscope._data.nodes import Nodes
from graphscope._data.structure import Structure
from graphscope._diff.alignment import align, align_rows, gaps
from graphscope._diff.backward import comes_first
from graphscope._diff.labels import Codes, Labels, combined, differing, shared_codes
from graphscope._diff.layout import comparable, layouts
from graphscope._diff.similarity import FEW, share


class _Side(NamedTuple):
    operations: Structure
    layouts: Column[frozenset[str]]
    in_graph: Mask
    """Which operations come from a line that also made backward nodes."""
    edited: Mask
    """Which come from a line whose backward nodes were replaced, rewired, added or removed."""


def forward_edits(before: Nodes, after: Nodes, backward: Edits) -> Edits:
    """Align two lists of operations. The graphs' edits tell which changes of order matter."""
    if before.structure == after.structure:
        return Edits(before, after, np.arange(len(before), dtype=np.int32))
    rewritten = np.union1d(rows_where(backward.differs("op")), backward.rewired_rows)
    old = _side(before, backward.before, np.r_[backward.removed_rows, rewritten])
    new = _side(after, backward.after, np.r_[backward.added_rows, backward.matches[rewritten]])
    labels = Labels(old.operations, new.operations)
    if len(before) + len(after) > FEW and share(labels.op) < 0.4:
        return Edits(before, after, np.full(len(before), -1, np.int32), too_different=True)
    if comes_first(before.structure, after.structure):
        matches, reordered = _best_matching(old, new)
    else:
        backwards, reordered_after = _best_matching(new, old)
        matches = inverse(backwards, len(before))
        reordered = np.append(reordered_after, False)[matches]
    differences = _differences(old, new, labels, matches) | {"order": reordered}
    too_different = backward.too_different and (matches >= 0).sum() < 0.9 * len(matches)
    return Edits(before, after, matches, differences, too_different=bool(too_different))


def _best_matching(old: _Side, new: _Side) -> tuple[Rows, Mask]:
    """Return the matching with the fewest edits, and the rows that it finds reordered."""
    labels = Labels(old.operations, new.operations)
    length = len(new.operations)

    def judged(matches: Rows) -> tuple[float, Rows, Mask]:
        reordered = _reordered(old, new, matches)
        differences = _differences(old, new, labels, matches)
        unmatched = len(matches) + length - 2 * np.count_nonzero(matches >= 0)
        altered = np.any([*differences.values()], axis=0)
        cost = unmatched + 0.5 * (altered.sum() + differences["op"].sum()) + 1.25 * reordered.sum()
        return cost, matches, reordered

    _, matches, reordered = min(map(judged, _candidates(labels)), key=lambda entry: entry[0])
    return matches, reordered


def _candidates(labels: Labels) -> Iterator[Rows]:
    """Yield alignments by ever coarser labels, each with and without moved operations."""
    for codes in labels.finest_first():
        aligned = align(*codes)
        yield _with_gaps_filled(aligned, aligned, labels)
        moved = _with_moves(_with_moves(aligned, labels.exact), codes)
        if not np.array_equal(moved, aligned):
            yield _with_gaps_filled(moved, aligned, labels)


def _with_moves(matches: Rows, codes: Codes) -> Rows:
    """Also pair the equal operations that are left, wherever they ran."""
    matches = matches.copy()
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for row in rows_where(inverse(matches, len(codes.after)) < 0).tolist():
        waiting[codes.after[row]].append(row)
    for row in rows_where(matches < 0).tolist():
        if partners := waiting.get(codes.before[row]):
            matches[row] = partners.popleft()
    return matches


def _with_gaps_filled(matches: Rows, aligned: Rows, labels: Labels) -> Rows:
    """Pair what stands in the same place: the same op, or else one op for one."""
    matches, aligned = matches.copy(), aligned.copy()
    length = len(labels.op.after)
    for same_op in (True, False):
        free_after = inverse(matches, length) < 0
        for before, after in gaps(aligned, length):
            before, after = before[matches[before] < 0], after[free_after[after]]
            if same_op:
                align_rows(matches, labels.op, before, after)
                aligned[before] = matches[before]
            elif len(before) == len(after):
                matches[before] = after
    return matches


def _reordered(old: _Side, new: _Side, matches: Rows) -> Mask:
    """The operations that ran at another point, where that may matter.

    Only the backward graph can show that two operations are independent. So a move counts where
    the graph changed too, and among the operations that are not in the graph at all.
    """
    reordered = np.zeros(len(matches), bool)
    rows = rows_where(matches >= 0)
    partners = matches[rows]
    edited = old.edited[rows] & new.edited[partners]
    unseen = ~old.in_graph[rows] & ~new.in_graph[partners]
    reordered[rows[edited & _out_of_order(partners)]] = True
    reordered[rows[unseen][_out_of_order(partners[unseen])]] = True
    return reordered


def _out_of_order(partners: Rows) -> Mask:
    numbers = partners.astype(np.int64)
    return align(numbers, np.sort(numbers)) < 0


def _differences(old: _Side, new: _Side, labels: Labels, matches: Rows) -> dict[str, Mask]:
    """Mask for each field the rows that differ, less the strides that follow from a shape."""
    found = labels.differences(matches)
    if "strides" in found:  # Another shape brings other strides, even in the same layout.
        relaid = differing(shared_codes(old.layouts, new.layouts), matches)
        found["strides"] &= relaid | ~found.get("shapes", relaid)
    return found


def _side(operations: Nodes, nodes: Nodes, edited_rows: Rows) -> _Side:
    structure = operations.structure
    modules = shared_codes(structure.module, nodes.structure.module)
    lines = shared_codes(structure.location, nodes.structure.location)
    own_sites, node_sites = combined(modules, lines)
    in_graph, edited = np.isin(own_sites, node_sites), np.isin(own_sites, node_sites[edited_rows])
    return _Side(comparable(structure), layouts(structure), in_graph, edited)
