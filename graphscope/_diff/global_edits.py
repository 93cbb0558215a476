"""Edits that reach many nodes for one reason: another size, dtype or layout."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.edits import Edits, rows_where
from graphscope._data.nodes import Node, Nodes
from graphscope._data.ops import CASTS, LEAF, PARAMETER_FORMS, RESHAPES
from graphscope._data.structure import Shapes
from graphscope._diff.labels import mixed
from graphscope._diff.layout import layout_changes

_FEW = 4
_INTEGER = re.compile(r"(?<![\w.])\d+(?![\w.])")


def _no_rows() -> Rows:
    return np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class GlobalEdit:
    """`values` are what it changes from and to, chief first: (8, 16) or ("float32", "float16")."""

    kind: Literal["size", "dtype", "layout"]
    values: tuple[tuple[object, object], ...]
    explains: dict[str, Mask]
    """For each field, the rows before whose change it accounts for."""
    added_rows: Rows = field(default_factory=_no_rows)
    removed_rows: Rows = field(default_factory=_no_rows)
    """The casts that come with another dtype, or the reshapes that come with a size of 1."""

    @property
    def rows(self) -> Rows:
        return rows_where(next(iter(self.explains.values())))

    @property
    def extras(self) -> int:
        return len(self.added_rows) + len(self.removed_rows)


def global_edits(edits: Edits) -> list[GlobalEdit]:
    """Find the changes of size, dtype and layout that reach more than one node."""
    found = (_size_edit(edits), _dtype_edit(edits), _layout_edit(edits))
    return [edit for edit in found if edit and len(edit.rows) + edit.extras > 1]


def local_differences(edits: Edits) -> dict[str, Mask]:
    """Return `edits.differences`, less all that a global edit accounts for."""
    local = dict(edits.differences)
    for edit in global_edits(edits):
        for name in local.keys() & edit.explains.keys():
            local[name] = local[name] & ~edit.explains[name]
    return local


def local_changes(edits: Edits) -> Rows:
    """Return the changed rows before that no global edit accounts for."""
    return rows_where(np.any([*local_differences(edits).values()], axis=0))


def starts_at_input(edits: Edits, edit: GlobalEdit) -> bool:
    """Say whether only parameters, plain, transposed or cast, feed the edit's first node."""
    structure, pending = edits.before.structure, [int(edit.rows[0])]
    for _ in range(3):
        spans = (slice(*structure.first_edge[row : row + 2]) for row in pending)
        pending = [row for span in spans for row in structure.edges.source[span].tolist()]
        if any(structure.op[row] not in PARAMETER_FORMS for row in pending):
            return False
    return True


def _size_edit(edits: Edits) -> GlobalEdit | None:
    resized = _passing(edits, edits.differs("shapes"), lambda a, b: _sizes(a.shapes, b.shapes))
    changes = sorted(_distinct(edits, resized), key=lambda change: _plainness(change[0]))
    pairs = list(dict.fromkeys(p for a, b, _ in changes for p in _sizes(a.shapes, b.shapes) or ()))
    if not pairs:
        return None
    explains = {
        "shapes": resized,
        "arguments": _passing(edits, edits.differs("arguments"), _follows(set(pairs))),
    }
    causes = _causes(pairs)
    if not any(1 in pair for pair in pairs):
        return GlobalEdit("size", causes, explains)
    # A dimension of size 1 lets torch view a tensor that it must otherwise copy.
    explains["op"] = _passing(edits, edits.differs("op"), lambda a, b: {a.op, b.op} <= RESHAPES)
    explains["strides"] = edits.differs("strides") & resized
    explains["shapes"] = resized | explains["op"]
    return GlobalEdit("size", causes, explains, *_added_and_removed(edits, RESHAPES))


def _sizes(old: Shapes | None, new: Shapes | None) -> list[tuple[int, int]] | None:
    """Pair the dimensions that differ, if there are as many on both sides."""
    if old is None or new is None or [len(s or ()) for s in old] != [len(s or ()) for s in new]:
        return None
    sides = ([size for shape in shapes for size in shape or ()] for shapes in (old, new))
    return [(a, b) for a, b in zip(*sides, strict=True) if a != b]


def _plainness(node: Node) -> tuple[bool, int, int]:
    """Rank a node by how likely its sizes are the user's own: parameters, then unmerged ones."""
    rank = max(len(shape or ()) for shape in node.shapes or [()])
    return node.op != LEAF, -rank, node.index


def _causes(pairs: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """Pick the changes of size of which the others are products, as first spelled."""
    spellings = {_ratio(pair): pair for pair in reversed(pairs)}
    ratios = [Fraction(1)]
    for ratio in map(_ratio, sorted(pairs, key=sum)):
        products = {a * b for a, b in combinations_with_replacement(ratios, 2)}
        if ratio not in products and len(ratios) <= 2 * _FEW:
            ratios.append(ratio)
    return tuple(spellings[ratio] for ratio in ratios[1:])


def _ratio(pair: tuple[int, int]) -> Fraction:
    """Return the factor by which a size changed. 0 counts as a half, so that it differs from 1."""
    old, new = pair
    return Fraction(2 * new or 1, 2 * old or 1)


def _follows(sizes: set[tuple[int, int]]) -> Callable[[Node, Node], bool]:
    """Make a test for arguments that only spell out changed sizes, as those of `view` do."""

    def test(before: Node, after: Node) -> bool:
        old, new = before.arguments or "", after.arguments or ""
        if _INTEGER.sub("#", old) != _INTEGER.sub("#", new):
            return False
        numbers = zip(*(map(int, _INTEGER.findall(text)) for text in (old, new)), strict=True)
        return all(a == b or (a, b) in sizes for a, b in numbers)

    return test


def _dtype_edit(edits: Edits) -> GlobalEdit | None:
    recast = edits.differs("dtype")
    counts: Counter[tuple[object, object]] = Counter()
    for before, after, rows in _distinct(edits, recast):
        counts[before.dtype, after.dtype] += len(rows)
    if not counts:
        return None
    values = tuple(pair for pair, _ in counts.most_common())
    is_cast = edits.before.structure.op.where(CASTS.__contains__)
    explains = {"dtype": recast, "arguments": edits.differs("arguments") & is_cast}
    added, removed = _added_and_removed(edits, CASTS)
    first = int(recast.argmax())
    if _are_cause(edits.after, added, int(edits.matches[first])) or _are_cause(
        edits.before, removed, first
    ):
        return GlobalEdit("dtype", values, explains)
    return GlobalEdit("dtype", values, explains, added, removed)


def _are_cause(nodes: Nodes, casts: Rows, first_changed: int) -> bool:
    """Say whether a few casts of activations begin the change, and so are the user's own edit."""
    if not 0 < len(casts) <= _FEW or casts[0] > first_changed:
        return False
    edges = nodes.structure.edges
    cast_values = edges.source[np.isin(edges.target, casts)]
    return not nodes.structure.is_leaf[cast_values].any()


def _layout_edit(edits: Edits) -> GlobalEdit | None:
    relaid = edits.differs("strides") & ~edits.differs("shapes", "op")
    counts: Counter[tuple[object, object]] = Counter()
    for before, after, rows in _distinct(edits, relaid):
        counts.update(dict.fromkeys(layout_changes(before, after), len(rows)))
    if not counts or (chief := counts.most_common(1)[0])[1] <= _FEW:
        return None
    relaid = _passing(edits, relaid, lambda a, b: chief[0] in layout_changes(a, b))
    return GlobalEdit("layout", (chief[0],), {"strides": relaid})


def _added_and_removed(edits: Edits, ops: frozenset[str]) -> tuple[Rows, Rows]:
    def among(nodes: Nodes, rows: Rows) -> Rows:
        return rows[nodes.structure.op.where(ops.__contains__)[rows]]

    return among(edits.after, edits.added_rows), among(edits.before, edits.removed_rows)


def _passing(edits: Edits, among: Mask, test: Callable[[Node, Node], object]) -> Mask:
    """Mask those of some matched rows that pass a test of the node before and the node after."""
    passed = np.zeros_like(among)
    for before, after, rows in _distinct(edits, among):
        passed[rows] = bool(test(before, after))
    return passed


def _distinct(edits: Edits, among: Mask) -> Iterable[tuple[Node, Node, Rows]]:
    """Yield one pair of nodes for each distinct way in which rows changed, with all those rows."""
    rows = rows_where(among)
    sides = (edits.before.structure, rows), (edits.after.structure, edits.matches[rows])
    fields = "op", "shapes", "strides", "dtype", "arguments"
    keys = mixed(*(getattr(side, name).codes[picks] for side, picks in sides for name in fields))
    order = np.argsort(keys, kind="stable")
    for group in (
        np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else ()
    ):
        change = edits.change(int(group[0]))
        yield change.before, change.after, group
