"""How the gradient norms of two steps differ, for a diff that has no values to go by."""

import numpy as np

from graphscope._data.edits import Diff, rows_where
from graphscope._render.reports.diff_sentences import node_place

_NOTABLE = 1.02
# A gradient that is this small beside the largest may be rounding, as that of a key's bias is.
_FLOOR = 1e-5


def norms_sentence(diff: Diff) -> str:
    """Name the matched parameter, or else node, whose gradient norm changed most, if any did."""
    edits = diff.backward
    if diff.divergence is not None or edits.too_different:
        return ""
    matched = edits.matches >= 0
    named = matched & edits.before.structure.parameter.where(bool)
    rows = rows_where(named if named.any() else matched)
    old = edits.before.measures.gradient_norm[rows]
    new = edits.after.measures.gradient_norm[edits.matches[rows]]
    larger, smaller = np.maximum(old, new), np.minimum(old, new)
    floor = _FLOOR * larger[np.isfinite(larger)].max(initial=0)
    changed = np.flatnonzero((larger > _NOTABLE * smaller) & (larger > floor))
    if not len(changed):
        return ""
    most = changed[(smaller[changed] / larger[changed]).argmin()]
    name = node_place(edits.change(rows[most]).after)
    return f"Gradient norms differ, most of all for {name} ({old[most]:.3g} → {new[most]:.3g})."
