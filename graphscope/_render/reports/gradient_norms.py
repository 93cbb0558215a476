"""How the gradient norms of two steps differ, for a diff that has no values to go by."""

from collections.abc import Iterator

import numpy as np

from graphscope._data.edits import Diff, rows_where
from graphscope._render.document import Block, Note, Table, titled
from graphscope._render.reports.diff_sentences import node_place

_ROWS = 5
_NOTABLE = 1.02
# A gradient that is this small beside the largest may be rounding, as that of a key's bias is.
_FLOOR = 1e-5


def norms_sentence(diff: Diff) -> str:
    """Name the matched parameter, or else node, whose gradient norm changed most, if any did."""
    if not (changes := _changes(diff)):
        return ""
    before, after, name = changes[0]
    return f"Gradient norms differ, most of all for {name} ({before} → {after})."


def norm_blocks(diff: Diff) -> Iterator[Block]:
    """List the largest changes in gradient norm, and say how to find their cause."""
    if changes := _changes(diff):
        title = titled("Largest changes in gradient norm", _ROWS, len(changes))
        yield Table(title, [*diff.names, "parameter or node"], changes[:_ROWS], "rrl")
        yield Note(
            "Other data or weights change norms too. For the first line at which the numbers "
            "differ, record both sides with values=True."
        )


def _changes(diff: Diff) -> list[list[str]]:
    """Return both norms and the name of each parameter, or else node, that changed, most first."""
    edits = diff.backward
    if diff.divergence is not None or edits.too_different:
        return []
    matched = edits.matches >= 0
    named = matched & edits.before.structure.parameter.where(bool)
    rows = rows_where(named if named.any() else matched)
    old = edits.before.measures.gradient_norm[rows]
    new = edits.after.measures.gradient_norm[edits.matches[rows]]
    larger, smaller = np.maximum(old, new), np.minimum(old, new)
    floor = _FLOOR * larger[np.isfinite(larger)].max(initial=0)
    changed = np.flatnonzero((larger > _NOTABLE * smaller) & (larger > floor))
    return [
        [f"{old[n]:.3g}", f"{new[n]:.3g}", node_place(edits.change(rows[n]).after)]
        for n in changed[(smaller[changed] / larger[changed]).argsort(kind="stable")]
    ]
