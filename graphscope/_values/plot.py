"""The figures behind the plots of a divergence: the gaps along both passes, and after updates."""

from collections.abc import Iterator

from graphscope._data.divergence import Gap, Phase
from graphscope._data.words import module_name
from graphscope._values.agreement import NEAR, Pass
from graphscope._values.run import NO_ROW, Row
from graphscope._values.walk import Walk

# A longer pass is cut into this many stretches, each shown by its largest gap.
_MOST_GAPS = 150


def gaps_to_plot(walk: Walk) -> Iterator[Gap]:
    """Yield the figures for the plots. Where the runs part, the figure is the verdict's own."""
    if (check := walk.check) is None:
        return
    cause, updates = check.cause if walk.causes else None, walk.update_gaps
    backward, verdict = check.training.sides[1], {}
    if cause and cause.size and cause.ends:
        row = cause.ends.ours
        verdict[row if cause.phase == "forward" else backward.gradient.get(row, NO_ROW)] = (
            cause.size
        )
    elif cause and cause.size and cause.phase == "update":
        done = cause.row.update + (cause.kind != "write")
        updates = [gap for gap in updates if gap.position < done]
        updates.append(Gap("update", done, cause.size, "where the runs part", True))
    yield from _along("forward", check.forward.b, verdict, bool(cause))
    yield from _along("backward", backward, verdict, bool(cause))
    yield from updates


def _along(phase: Phase, side: Pass, verdict: dict[Row, float], has_parted: bool) -> Iterator[Gap]:
    """Yield the largest gap in each stretch of a pass, among tensors that have a counterpart.

    Unless the runs have parted, a tensor that is only near another is a harmless intermediate.
    The sums of a tensor with infinities, such as a mask, show no gap.
    """
    found = []
    for row, inputs in side.graph.items():
        near = side.nearest[row]
        if row in verdict:
            found.append((verdict[row], row))
        elif not (inputs and near.twin and row.is_float and row.is_finite):
            continue
        elif side.agrees(row):
            found.append((near.gap if row in side.aligned else near.loose_gap, row))
        elif has_parted and near.gap < NEAR and row.op == near.twin.op:
            found.append((near.gap, row))
    width = len(found) // _MOST_GAPS + 1
    for start in range(0, len(found), width):
        size, row = max(found[start : start + width], key=lambda f: (f[1] in verdict, f[0]))
        label = f"{row.op or row.name} in {module_name(row.module)}"
        yield Gap(phase, start, size, label, row in verdict or not side.agrees(row))
