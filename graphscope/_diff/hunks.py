"""Groups neighbouring edits into hunks, and states a repeated hunk once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, pairwise, repeat
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from graphscope._data.column import Column, Mask, Rows
from graphscope._data.edits import Change, Edits, Rewiring
from graphscope._data.location import Location
from graphscope._data.module_paths import common_module, unnumbered
from graphscope._data.nodes import Node
from graphscope._diff.cuts import uncut_rows
from graphscope._diff.global_edits import global_edits, local_changes, local_differences
from graphscope._diff.labels import mixed
from graphscope._diff.rows import last_matches
from graphscope._diff.whole_modules import whole_modules

Kind = Literal["removed", "added", "changed", "rewired"]

# Edits on different lines are neighbours if at most one unedited node lies between them.
_NEAR = 2


@dataclass(frozen=True, eq=False)
class Line:
    """The edits of a hunk that read the same. `edit` is the first of them."""

    kind: Kind
    edit: Node | Change | Rewiring
    count: int
    """How many there are in each repeat of the hunk."""
    rows: Rows
    """Those of all repeats: rows after if they are added, and else rows before."""

    @property
    def node(self) -> Node:
        """The node that says where the edit is."""
        return self.edit if isinstance(self.edit, Node) else self.edit.after


@dataclass(frozen=True, eq=False)
class Hunk:
    """Neighbouring edits. `modules` has, for each repeat, the innermost module around them all."""

    lines: list[Line]
    modules: list[str | None]


class _Entry(NamedTuple):
    """One edit."""

    position: int
    """Twice the row after at which it stands; odd between two rows."""
    kind: Kind
    row: int
    module: str | None
    location: Location | None
    wording: int
    """Equal for edits that read the same, in whichever repeat of a block."""


def hunks(edits: Edits) -> list[Hunk]:
    """List the hunks in program order, less what global edits, cuts and whole modules explain."""
    if edits.identical or edits.too_different:
        return []
    local, (removed, added) = local_differences(edits), uncut_rows(edits)
    for edit in global_edits(edits):
        removed, added = (
            np.setdiff1d(removed, edit.removed_rows),
            np.setdiff1d(added, edit.added_rows),
        )
    for modules in whole_modules(edits):
        if modules.added:
            added = np.setdiff1d(added, modules.rows)
        else:
            removed = np.setdiff1d(removed, modules.rows)
    entries = [
        *_entries(edits, "removed", removed, local),
        *_entries(edits, "added", added, local),
        *_entries(edits, "changed", local_changes(edits), local),
        *_entries(edits, "rewired", edits.rewired_rows, local),
    ]
    repeats = defaultdict(list)
    for run in _runs(sorted(entries, key=attrgetter("position"))):
        repeats[tuple(sorted(entry.wording for entry in run))].append(run)
    return [_hunk(edits, runs, local) for runs in repeats.values()]


def _entries(edits: Edits, kind: Kind, rows: Rows, local: Mapping[str, Mask]) -> Iterator[_Entry]:
    """Describe the edits of one kind. `local` has the differences that are left to explain."""
    before, after, matches = edits.before.structure, edits.after.structure, edits.matches
    side, shown = after, rows if kind in ("removed", "added") else matches[rows]
    positions = 2 * shown
    if kind == "removed":  # It stands just behind the match of the last row that has one.
        side, positions = before, 2 * last_matches(matches, rows) + 1
    columns = [side.op, side.location, side.module.map(_unnumbered)]
    if kind in ("removed", "added"):
        columns += [side.arguments, side.parameter.map(_unnumbered)]
    wording: list[Any] = [
        np.full(len(rows), get_args(Kind).index(kind)),
        *(c.codes[shown] for c in columns),
    ]
    for name, differs in local.items() if kind == "changed" else ():
        wording.append(differs[rows])
        if name != "order":
            values = mixed(getattr(before, name).codes[rows], getattr(after, name).codes[shown])
            wording.append(values * differs[rows])
    if kind == "rewired":
        sources = [
            tuple(
                (a and before.op[a.source], b and after.op[b.source]) for a, b in edits.moves[row]
            )
            for row in rows.tolist()
        ]
        wording.append(Column.of(sources).codes)
    places = side.module.take(shown).tolist(), side.location.take(shown).tolist()
    return map(
        _Entry, positions.tolist(), repeat(kind), rows.tolist(), *places, mixed(*wording).tolist()
    )


def _unnumbered(path: str | None) -> str | None:
    return path and unnumbered(path)


def _runs(entries: list[_Entry]) -> list[list[_Entry]]:
    """Group edits that stand near each other, or come from one line of one module."""
    runs = [[entry] for entry in entries[:1]]
    for last, entry in pairwise(entries):
        same_site = entry.location and (entry.module, entry.location) == (
            last.module,
            last.location,
        )
        if entry.position - last.position > 2 * _NEAR and not same_site:
            runs.append([])
        runs[-1].append(entry)
    return runs


def _hunk(edits: Edits, runs: list[list[_Entry]], local: Mapping[str, Mask]) -> Hunk:
    """Make one hunk of runs that read the same."""
    alike = defaultdict(list)
    for entry in chain.from_iterable(runs):
        alike[entry.kind, entry.wording].append(entry.row)
    lines = []
    for (kind, _), rows in alike.items():
        edit: Node | Change | Rewiring
        if kind == "changed":
            fields = tuple(name for name, differs in local.items() if differs[rows[0]])
            edit = replace(edits.change(rows[0]), fields=fields)
        elif kind == "rewired":
            edit = edits.rewiring(rows[0])
        else:
            edit = (edits.after if kind == "added" else edits.before)[rows[0]]
        lines.append(Line(kind, edit, len(rows) // len(runs), np.array(rows, np.int32)))
    return Hunk(lines, [common_module({entry.module for entry in run}) for run in runs])
