"""The edits between two backward graphs."""

from collections.abc import Iterator

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.edits import Edits, inverse, rows_where
from graphscope._data.nodes import Nodes
from graphscope._data.ops import COMPILED
from graphscope._data.structure import LABELS, Structure
from graphscope._diff.compiled import plain_path
from graphscope._diff.graph import Graph
from graphscope._diff.labels import Labels, differing, shared_codes
from graphscope._diff.search import best_matching, match_unique
from graphscope._diff.similarity import plainly_unrelated, share_too_little
from graphscope._diff.wiring import compare_wiring


def backward_edits(before: Nodes, after: Nodes, *, loose: bool, from_end: bool) -> Edits:
    """Match two graphs and return their edits. `from_end` lines up loops by their last turn."""
    old, new = before.structure, after.structure
    if old is new or old == new:
        return Edits(before, after, np.arange(len(before), dtype=np.int32))
    labels, graphs = _indexed(old, new, loose)
    if plainly_unrelated(*graphs):
        return Edits(before, after, np.full(len(before), -1, np.int32), too_different=True)
    if comes_first(old, new):
        matches = best_matching(*graphs, labels, from_end=from_end)
    else:
        matches = _matched_backwards(old, new, loose, from_end)
    matches = _without_false_replacements(*graphs, labels, matches)
    if (COMPILED in old.op.values) != (COMPILED in new.op.values):
        matches = _across_compiling(old, new, labels, matches)
    wiring = compare_wiring(*graphs, matches)
    too_different = share_too_little(*graphs, matches, len(wiring.moves))
    return Edits(before, after, matches, labels.differences(matches), *wiring, too_different)


def comes_first(one: Structure, other: Structure) -> bool:
    """Order two structures, smaller first, so that swapping a diff's sides mirrors it exactly."""
    pairs = zip(_sort_keys(one), _sort_keys(other), strict=True)
    return next((mine < theirs for mine, theirs in pairs if mine != theirs), True)


def _matched_backwards(old: Structure, new: Structure, loose: bool, from_end: bool) -> Rows:
    labels, graphs = _indexed(new, old, loose)
    return inverse(best_matching(*graphs, labels, from_end=from_end), len(old))


def _without_false_replacements(before: Graph, after: Graph, labels: Labels, matches: Rows) -> Rows:
    """An op replaces another only if they work on something that both sides have.

    Else one ends a removed part and the other an added part, as when an adapter takes over from a
    frozen layer. Pairing them would save an edit and mislead.
    """
    replaced = differing(labels.op, matches)
    if not replaced.any():
        return matches
    kept = (matches >= 0) & ~replaced
    kept_after = np.append(kept, False)[inverse(matches, len(after))]
    founded = _downstream(before, kept) | _downstream(after, kept_after)[matches]
    return np.where(replaced & ~founded, -1, matches)


def _across_compiling(old: Structure, new: Structure, labels: Labels, matches: Rows) -> Rows:
    """Correct the matches between an eager graph and a compiled one.

    A region stands for no single node, and takes its parameters in an order of its own. So no op
    replaces another, and parameters go by their names.
    """
    namesakes = np.full_like(matches, -1)
    match_unique(namesakes, shared_codes(*(side.parameter.map(plain_path) for side in (old, new))))
    is_void = differing(labels.op, matches) | np.isin(matches, namesakes)
    return np.where(is_void | (namesakes >= 0), namesakes, matches)


def _downstream(graph: Graph, rows: Mask) -> Mask:
    """Mask these rows, and all that they feed."""
    reached = rows.copy()
    for row in rows_where(~rows).tolist():
        reached[row] = any(reached[edge.source] for edge in graph.inputs(row))
    return reached


def _indexed(old: Structure, new: Structure, loose: bool) -> tuple[Labels, tuple[Graph, Graph]]:
    labels = Labels(old, new)
    before, after = labels.op
    return labels, (Graph(old, before, loose=loose), Graph(new, after, loose=loose))


def _sort_keys(structure: Structure) -> Iterator[bytes]:
    yield len(structure).to_bytes(8, "big")
    edges = structure.edges
    for numbers in (edges.source, edges.target, edges.slot, edges.output):
        yield numbers.tobytes()
    for name in LABELS:
        column = getattr(structure, name)
        yield column.codes.tobytes()
        yield ascii(column.values).encode()
