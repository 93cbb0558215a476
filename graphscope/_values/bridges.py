"""Finds the tensors that a known difference spoils first.

If the runs are made to agree there, whatever differs further on is a difference of its own.
"""

from graphscope._values.agreement import NEAR
from graphscope._values.cause import Cause, Twins
from graphscope._values.forward import Forward
from graphscope._values.run import NO_ROW


def output_bridges(b: Forward, cause: Cause) -> list[Twins]:
    """Pair the tensors that a forward cause spoils first, in each layer that makes its call."""
    if cause.ends is None or cause.phase != "forward":
        return []
    found = [_first_spoiled(b, cause, cause.ends)]
    start = found[0].ours
    if all(row.call != start.call for row in b.other.graph):
        found += [
            Twins(near.twin, row)
            for row, near in b.nearest.items()
            if row > start and near.gap < NEAR and row.site == start.site
        ]
    return found


def gradient_bridges(b: Forward, cause: Cause) -> list[Twins]:
    """Pair the tensors whose gradients are the first that a cause spoils in backward."""
    if cause.ends is None:
        return []
    if cause.phase == "backward":
        return [cause.ends]
    spoiled = b.differing([_first_spoiled(b, cause, cause.ends).ours])
    entrances = {i for row in spoiled for i in b.graph[row]}
    return [Twins(b.twin[row], row) for row in entrances & b.aligned & b.weighted]


def _first_spoiled(b: Forward, cause: Cause, ends: Twins) -> Twins:
    """Go back from where a difference was measured to its module, or over calls both runs make.

    A large gap hides its own twins, so the ends can lie past a second difference.
    """
    module, sides = cause.row.module, (b.other, b)
    if module not in (None, ends.theirs.module, ends.ours.module):
        theirs, ours = (
            max((r for r in side.weighted if r < end and r.module == module), default=NO_ROW)
            for side, end in zip(sides, ends, strict=True)
        )
        return Twins(theirs, ours) if theirs and ours and theirs.shape == ours.shape else ends
    while ends.theirs.call == ends.ours.call:
        old, new = ([*filter(s.is_off, s.graph[end])] for s, end in zip(sides, ends, strict=True))
        if not len(old) == len(new) == 1 or old[0].shape != new[0].shape:
            break
        ends = Twins(old[0], new[0])
    return ends
