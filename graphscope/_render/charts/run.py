"""A whole run: its curves with the findings marked on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphscope._data.curves import Curve
from graphscope._data.recording import Recording
from graphscope._data.words import duration, size
from graphscope._render.chart import BLUE, RED, Chart, count_axis, label_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNITS: dict[str, Callable[[float], str]] = {"iteration time": duration, "memory peak": size}


def run_chart(recording: Recording) -> Chart:
    """Chart every curve that has more than one point."""
    iterations = {step.index: step.iteration for step in recording.steps}
    kinds: dict[int, list[str]] = {}
    for finding in recording.findings:
        if finding.step is not None and (iteration := iterations.get(finding.step)) is not None:
            kinds.setdefault(iteration, []).append(finding.kind)
    curves = [curve for curve in recording.curves.values() if len(curve.values) > 1]
    plots = [partial(_plot_curve, curve, kinds) for curve in curves]
    marks = [f"{at:,} ({', '.join(dict.fromkeys(found))})" for at, found in sorted(kinds.items())]
    notes = [f"A dashed line marks the iteration that a finding names: {', '.join(marks)}."]
    return Chart("", plots, notes if marks else (), columns=2, row_inches=2.1)


def _plot_curve(curve: Curve, kinds: Mapping[int, list[str]], axes: Axes) -> None:
    """Draw the mean of each stretch of iterations, with a band up to its highest value."""
    axes.plot(curve.iterations, curve.values, color=BLUE)
    axes.fill_between(curve.iterations, curve.values, curve.highest, color=BLUE, alpha=0.2, lw=0)
    for iteration in kinds:
        axes.axvline(iteration, color=RED, linestyle="--", linewidth=1)
    if curve.name in _UNITS:
        axes.set_ylim(bottom=0)
    # A run that blows up would otherwise flatten all that came before.
    finite = curve.values[np.isfinite(curve.values)]
    is_steep = (
        len(finite) > 0 and 0 < 1000 * finite.min() < finite.max() and curve.name not in _UNITS
    )
    count_axis(axes.xaxis, "iteration")
    label_axis(axes.yaxis, curve.name, _UNITS.get(curve.name, "{:.4g}".format), log=is_steep)
    axes.grid()
