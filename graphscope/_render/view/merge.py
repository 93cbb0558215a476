"""Both sides of a diff as one scene: the graph after, what was removed, and each edit's mark."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphscope._data.column import Column, Floats, Mask
from graphscope._data.edits import Diff, Edits, Input, inverse
from graphscope._data.module_paths import lineage
from graphscope._data.modules import ModuleCalls
from graphscope._data.nodes import Nodes
from graphscope._data.step import Step
from graphscope._diff.global_edits import global_edits, local_changes
from graphscope._diff.regions import opened_edits, opened_rows
from graphscope._diff.rows import last_matches, picked, relabelled
from graphscope._diff.value_edits import parting_row
from graphscope._render.view.regions import with_open_regions
from graphscope._render.view.scene import Mark, Marks, Origins, Scene, Wires, scene_rows, wires_of

# A global edit of fewer nodes than either of these has a place, as a wider layer does.
_GLOBAL_NODES, _GLOBAL_SHARE = 8, 0.25


def shows_forward(diff: Diff) -> bool:
    """Say whether a diff is drawn as its forward operations, since only those have news."""
    if parting_row(diff) is not None or not replace(diff, forward=None).identical:
        return False
    return bool(diff.forward and not (diff.forward.identical and diff.backward.after))


def diff_scene(diff: Diff) -> Scene:
    """Merge the sides of a diff, or set them side by side if they are too different for that."""
    edits = diff.forward if diff.forward and shows_forward(diff) else diff.backward
    forward, before, after = edits is diff.forward, diff.before, diff.after
    own_rows = [] if forward else [opened_rows(before.nodes), opened_rows(after.nodes)]
    if not forward and (before.nodes.regions or after.nodes.regions):
        edits = diff.inside or opened_edits(before.nodes, after.nodes)
        before, after = with_open_regions(before), with_open_regions(after)
        edits = replace(edits, before=before.nodes, after=after.nodes)
    side_modules = [f"before: {diff.names[0]}", f"after: {diff.names[1]}"] * edits.too_different
    if side_modules:
        old, old_calls = _under(side_modules[0], edits.before, before)
        new, new_calls = _under(side_modules[1], edits.after, after)
        edits = Edits(
            edits.before, edits.after, np.full_like(edits.matches, -1), too_different=True
        )
    else:
        old, old_calls = (
            relabelled(edits.before, module=_renamed_modules(edits)),
            before.module_calls,
        )
        new, new_calls = edits.after, after.module_calls
    origins = _interleaved(edits)
    node_rows = [scene_rows(side)[rows] for side, rows in zip(origins[1:], own_rows, strict=False)]
    marks = _marks(origins)
    if (parting := None if forward else parting_row(diff)) is not None:
        parting = int(node_rows[1][parting])
        marks[parting] = max(marks[parting], Mark.CHANGED)
    return Scene(
        # Each row is shown as it is after, or else as it was before.
        picked([new, old], np.where(origins.after >= 0, origins.after, origins.before + len(new))),
        _marked_wires(origins, marks, forward),
        marks,
        {**old_calls, **new_calls},
        {**before.tied_names, **after.tied_names},
        forward,
        _seconds_change(origins),
        node_rows,
        origins,
        parting,
        side_modules,
    )


def label_pairs(edits: Edits, name: str, among: Mask | bool = True) -> list[tuple[Any, Any]]:
    """List the values that matched nodes have for a label, before and after, commonest first."""
    before, after = getattr(edits.before.structure, name), getattr(edits.after.structure, name)
    rows = (edits.matches >= 0) & among
    codes = before.codes[rows].tolist(), after.codes[edits.matches[rows]].tolist()
    counts = Counter(zip(*codes, strict=True))
    return [(before.values[old], after.values[new]) for (old, new), _ in counts.most_common()]


def _under(side: str, nodes: Nodes, step: Step) -> tuple[Nodes, Mapping[str, ModuleCalls]]:
    """Put a side's nodes and modules into a module that is named after that side."""

    def moved(path: str | None) -> str:
        return f"{side}.{path}" if path else side

    calls = {"": ModuleCalls("", 1, 0), **step.module_calls}
    nodes = relabelled(nodes, module=nodes.structure.module.map(moved))
    return nodes, {moved(path): call for path, call in calls.items()}


def _interleaved(edits: Edits) -> Origins:
    """Put each removed row behind the last surviving operation that came before it."""
    matches, count = edits.matches, len(edits.after)
    gaps = last_matches(matches, edits.removed_rows, ~edits.before.structure.is_leaf) + 1
    before, after = inverse(matches, count), np.arange(count, dtype=np.int32)
    return Origins(edits, np.insert(before, gaps, edits.removed_rows), np.insert(after, gaps, -1))


def _renamed_modules(edits: Edits) -> Column[str | None]:
    """Give the modules before their names after, so that a removed node stays in its box."""
    names = dict(reversed(label_pairs(edits, "module")))
    for old, new in list(names.items()):
        # Containers have no nodes of their own: they follow the children that kept their names.
        while old and new and old.rpartition(".")[2] == new.rpartition(".")[2]:
            old, new = old.rpartition(".")[0], new.rpartition(".")[0]
            names.setdefault(old, new)

    def rename(path: str | None) -> str | None:
        if path is None or path in names:
            return names.get(path)
        parent = next((parent for parent in lineage(path) if parent in names), "")
        return ".".join(filter(None, (names.get(parent), path[len(parent) :].lstrip("."))))

    return edits.before.structure.module.map(rename)


def _seconds_change(origins: Origins) -> Floats:
    """Return how much longer each row takes after than before; NaN if a side has no times."""
    before, after = origins.edits.before.measures.seconds, origins.edits.after.measures.seconds
    if origins.edits.too_different or np.isnan(before).all() or np.isnan(after).all():
        return np.broadcast_to(np.nan, len(origins.after))
    # Row -1 is the zero at the end: a node that is on one side only takes no time on the other.
    change: Floats = np.append(after, 0)[origins.after] - np.append(before, 0)[origins.before]
    return change


def _marks(origins: Origins) -> Marks:
    """Mark each row with its edit."""
    edits = origins.edits
    before, after = scene_rows(origins.before), scene_rows(origins.after)
    marks = np.zeros(len(origins.after), np.int8)
    if edits.too_different:
        return marks
    marks[after[edits.added_rows]] = Mark.ADDED
    marks[before[edits.removed_rows]] = Mark.REMOVED
    marks[before[edits.changed_rows]] = Mark.CHANGED
    for edit in global_edits(edits):
        rows = before[edit.rows], before[edit.removed_rows], after[edit.added_rows]
        if sum(map(len, rows)) > max(_GLOBAL_NODES, _GLOBAL_SHARE * len(marks)):
            marks[np.concatenate(rows)] = Mark.RESHAPED
    marks[before[local_changes(edits)]] = Mark.CHANGED
    marks[before[edits.rewired_rows]] = Mark.REWIRED
    return marks


def _marked_wires(origins: Origins, marks: Marks, forward: bool) -> Wires:
    """Return the edges after, and the edges before that are gone."""
    edits = origins.edits
    before = wires_of(edits.before, forward).renumbered(origins.before)
    after = wires_of(edits.after, forward).renumbered(origins.after)
    for wires, mark in ((before, Mark.REMOVED), (after, Mark.ADDED)):
        wires.mark[(marks[wires.source] == mark) | (marks[wires.target] == mark)] = mark
    for row, moves in edits.moves.items():
        for old, new in moves:
            before.mark[_edges(edits.before, row, old)] = Mark.REMOVED
            after.mark[_edges(edits.after, edits.matches[row], new)] = Mark.ADDED
    gone = origins.after < 0
    before = before.take((before.mark > 0) | gone[before.source] | gone[before.target])
    return Wires._make(np.r_[new, old] for new, old in zip(after, before, strict=True))


def _edges(nodes: Nodes, row: int, moved: Input | None) -> list[int]:
    """List the edges that carry an input of a row."""
    first_edge, edges = nodes.structure.first_edge, nodes.structure.edges
    own = range(first_edge[row], first_edge[row + 1])
    return [edge for edge in own if moved and moved[:2] == (edges.slot[edge], edges.source[edge])]
