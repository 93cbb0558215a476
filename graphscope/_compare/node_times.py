"""Each node's time as it is when nobody is looking, estimated from several recordings."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import median

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.nodes import Nodes
from graphscope._data.timing import Timing
from graphscope._diff.rows import typical_times


def undisturbed(nodes: Nodes, repeats: Sequence[Nodes]) -> Nodes:
    """Give each node its lower-quartile time in the repeats that have the same graph.

    A median would let stalls in, and a minimum would rest on one lucky moment.
    """
    labels = nodes.structure
    alike = [r for r in repeats if (r.structure.op, r.structure.edges) == (labels.op, labels.edges)]
    return typical_times(nodes, alike or [nodes], 0.25)


def at_one_speed(first: Nodes, second: Nodes, timing: Timing) -> list[Floats]:
    """Return both sides' times, less any change in the machine's speed between their recordings.

    There are two signs of such a change: nodes that both sides have take different times, and the
    totals stray from the ratio that the timing rounds found. Either can have other causes, so it
    is corrected only as far as both agree.
    """
    before, after = first.measures.seconds, second.measures.seconds
    ours, theirs = _by_kind(first), _by_kind(second)
    ratios = [theirs[kind] / ours[kind] for kind in ours.keys() & theirs.keys()]
    if not ratios or timing.ratio is None:
        return [before, after]
    totals = [float(np.nansum(side)) for side in without_own_cost([before, after], timing)]
    stray = totals[1] / totals[0] / timing.ratio if all(totals) else 1
    return [before, after / median([1, median(ratios), stray])]


def _by_kind(nodes: Nodes) -> dict[Hashable, float]:
    """Return the median time of the nodes of each op and shape."""
    labels, times = nodes.structure, defaultdict(list)
    columns = (labels.op.tolist(), labels.shapes.tolist(), nodes.measures.seconds.tolist())
    for op, shapes, seconds in zip(*columns, strict=True):
        if seconds > 0:
            times[op, shapes].append(seconds)
    return {kind: median(seconds) for kind, seconds in times.items()}


def without_own_cost(times: Sequence[Floats], timing: Timing) -> list[Floats]:
    """Take out what the hooks cost, which would otherwise blame any line that makes many nodes.

    That cost is what recording added to the uninstrumented time, shared equally among the nodes,
    and it cannot exceed the time of the quickest nodes. Both sides get the same correction, so
    that equal work stays equal.
    """
    known = np.concatenate(times)
    known = known[~np.isnan(known)]
    plain = sum(filter(None, timing.seconds))
    if not known.any() or not plain:
        return list(times)
    cost = np.clip((known.sum() - plain) / len(known), 0, np.quantile(known, 0.05))
    scale = plain / (np.maximum(known - cost, 0).sum() or plain)
    return [np.maximum(side - cost, 0) * scale for side in times]


def within(times: Sequence[Floats], timing: Timing) -> list[Floats]:
    """Shrink profiled operations to fit the uninstrumented time. The rest of that is Python's."""
    profiled, plain = float(np.nansum(np.concatenate(times))), sum(filter(None, timing.seconds))
    return [side * (plain / profiled) if profiled > plain else side for side in times]
