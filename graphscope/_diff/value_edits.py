"""Places a divergence on a diff: the node where values part, and the edits on each side of it."""

from dataclasses import replace

import numpy as np

from graphscope._data.column import Rows
from graphscope._data.divergence import Divergence
from graphscope._data.edits import Diff, Edits, rows_where
from graphscope._diff.hunks import Hunk
from graphscope._diff.rows import last_matches


def with_divergence(diff: Diff, divergence: Divergence) -> Diff:
    """Attach a divergence to a diff, and count the edits that come before and after it."""
    diff = replace(diff, divergence=divergence)
    edits, row = diff.backward, parting_row(diff)
    harmless = unchecked = 0
    if divergence.found is False or divergence.phase == "update":
        harmless = edits.count
    elif row is not None and divergence.phase != "start":
        places = _places_of_other_edits(edits, divergence)
        earlier, later = int((places < row).sum()), int((places > row).sum())
        harmless, unchecked = (
            (earlier, later) if divergence.phase == "forward" else (later, earlier)
        )
    steps = diff.before, diff.after
    counted = replace(divergence, steps=steps, harmless_edits=harmless, unchecked_edits=unchecked)
    return replace(diff, divergence=counted)


def parting_row(diff: Diff) -> int | None:
    """Return the row of the first differing node, or of its like if that is in another step."""
    if diff.divergence is None or (node := diff.divergence.node) is None:
        return None
    if diff.after.index == diff.divergence.step:
        return node.index
    labels = diff.after.nodes.structure
    rows = rows_where(
        labels.op.where(lambda op: op == node.op)
        & labels.module.where(lambda module: module == node.module)
        & labels.location.where(lambda location: location == node.location)
    )
    return int(rows[abs(rows - node.index).argmin()]) if len(rows) else None


def changes_values(hunk: Hunk, divergence: Divergence | None) -> bool:
    """Say whether a hunk has an edit on the line, of either side, at which the values part."""
    if divergence is None or not divergence.found or divergence.phase == "update":
        return False
    blamed = {False: divergence.locations[:1], True: [divergence.before]}
    is_there = not divergence.module or any(
        module is None or f"{divergence.module}.".startswith(f"{module}.".lstrip("."))
        for module in hunk.modules
    )
    return is_there and any(
        line.node.location and line.node.location in blamed[line.kind == "removed"]
        for line in hunk.lines
    )


def _places_of_other_edits(edits: Edits, divergence: Divergence) -> Rows:
    """Return the rows after of edits off the blamed line. A removal goes by the last match."""
    kept = edits.matches[np.append(edits.changed_rows, edits.rewired_rows)]
    after, removed = np.append(edits.added_rows, kept), edits.removed_rows
    ours = edits.after.structure.location.where(lambda place: place in divergence.locations[:1])
    theirs = edits.before.structure.location.where(lambda p: bool(p) and p == divergence.before)
    return np.append(after[~ours[after]], last_matches(edits.matches, removed[~theirs[removed]]))
