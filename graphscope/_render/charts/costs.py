"""Charts of closures' cost by size, and a call's time by the pause before it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphscope._data.closures import ClosureComparison
from graphscope._data.idle import IdlePenalty
from graphscope._data.words import duration, size
from graphscope._render.chart import Chart, label_axis
from graphscope._render.charts.lines import Line, plot_lines
from graphscope._render.reports.closures import closures_summary, superlinear, twins
from graphscope._render.reports.idle import gap_name, penalty_summary, warm_up_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For each plot: the field of a cost, the label of its axis, and how its ticks are written.
_PLOTS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "total": ("total_seconds", "forward and pullback time", duration),
    "forward": ("forward_seconds", "forward time", duration),
    "pullback": ("pullback_seconds", "pullback time", duration),
    "nodes": ("nodes_created", "nodes created", "{:,.10g}".format),
    "bytes": ("allocated_bytes", "bytes allocated", size),
}


def closures_chart(result: ClosureComparison, *, plot: str = "total", **options: Any) -> Chart:
    """Chart one cost of each variant against the size."""
    if options:
        raise TypeError(f"a comparison of closures takes only `plot`, not {', '.join(options)}")
    if plot not in _PLOTS:
        raise ValueError(f"plot must be one of {', '.join(_PLOTS)}, not {plot!r}")
    measure, label, spell = _PLOTS[plot]
    lines = [
        Line(
            name,
            [cost.size for cost in variant.costs],
            [getattr(cost, measure) or math.nan for cost in variant.costs],
            dashed=name not in result.ranking,
        )
        for name, variant in result.variants.items()
    ]
    notes = [closures_summary(result), *twins(result)]
    for variant in result.variants.values():
        notes += [f"Superlinear in {words}." for words in superlinear(variant).values()]
    notes += [f"{finding.message}." for finding in result.findings]
    if any(line.dashed for line in lines):
        notes.append("A dashed variant has NaN gradients or disagrees with the first.")

    def draw(axes: Axes) -> None:
        plot_lines(axes, lines)
        label_axis(axes.xaxis, "size", "{:,.10g}".format, log=True)
        label_axis(axes.yaxis, label, spell, log=True)

    return Chart("How the cost grows", [draw], notes)


def idle_chart(result: IdlePenalty) -> Chart:
    """Chart a call's time against the pause before it."""
    # Gaps stand at equal distances, because a log axis has no place for the usual gap of zero.
    places, times = range(len(result.pauses)), [pause.time for pause in result.pauses]
    lines = [Line("after the pause", places, [time.seconds for time in times])]
    if result.device != "cpu":
        lines.append(Line("on the host", places, [time.host_seconds for time in times]))
    lines.append(Line("steady state", places, [result.steady.seconds] * len(times), dashed=True))

    def draw(axes: Axes) -> None:
        plot_lines(axes, lines)
        axes.set_xticks(places, [gap_name(pause.gap) for pause in result.pauses])
        axes.set(xlabel="pause", ylim=(0, None))
        label_axis(axes.yaxis, "time", gap_name)

    notes = [warm_up_summary(result), penalty_summary(result)]
    return Chart("Time of a call after a pause", [draw], notes)
