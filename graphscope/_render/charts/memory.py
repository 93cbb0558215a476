"""A step's memory by kind, as the plot, the HTML report and the trace all show it.

Plots run over the allocations and frees in order. Over time, one long operation or a pause would
crowd out all the rest.
"""

from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from graphscope._data.blocks import KINDS
from graphscope._data.memory import Memory, Moment
from graphscope._data.words import size
from graphscope._render.chart import BLUE, GREEN, GREY, ORANGE, PINK, SKY, Chart, label_axis
from graphscope._render.reports.memory import memory_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In the order of KINDS.
COLORS = (BLUE, SKY, GREY, ORANGE, GREEN, PINK)
_BARS = 210
# The name of a phase with a smaller share of the bars would run into its neighbours.
_NARROWEST_NAMED = 0.07


def bytes_by_kind(memory: Memory) -> NDArray[np.int64]:
    """Return a row for each moment of the timeline, and a column for each kind."""
    blocks = memory.blocks
    kinds = np.array([KINDS.index(owner.kind) for owner in blocks.owner.values], int)
    _, rows, changes = blocks.changes()
    table = np.zeros((len(rows) + 1, len(KINDS)), np.int64)
    at_start = blocks.live_at(-np.inf)
    np.add.at(table[0], kinds[blocks.owner.codes[at_start]], blocks.size[at_start])
    table[np.arange(1, len(table)), kinds[blocks.owner.codes[rows]]] = changes
    return table.cumsum(axis=0)


def bars(memory: Memory, most: int) -> tuple[list[Moment], NDArray[np.int64]]:
    """Pick the highest moment of each stretch of the timeline, and give its bytes by kind."""
    table, timeline = bytes_by_kind(memory), memory.timeline
    stretches = np.array_split(np.arange(len(table)), min(most, len(table)))
    highest = [int(rows[table[rows].sum(axis=1).argmax()]) for rows in stretches]
    return [timeline[row] for row in highest], table[highest]


def phase_lengths(moments: list[Moment]) -> list[tuple[str, int]]:
    """List the phases in order, each with its number of moments."""
    return [(phase, len(list(run))) for phase, run in groupby(each.phase for each in moments)]


def memory_chart(memory: Memory) -> Chart:
    """Chart the live memory, stacked by kind."""

    def draw(axes: "Axes") -> None:
        moments, sizes = bars(memory, _BARS)
        for kind, color, own, top in zip(KINDS, COLORS, sizes.T, sizes.cumsum(1).T, strict=True):
            if own.any():
                axes.stairs(top, baseline=top - own, fill=True, color=color, label=kind)
        start, names = 0, {}
        for phase, length in phase_lengths(moments):
            axes.axvline(start, color="black", linewidth=0.5, linestyle=":")
            if length >= _NARROWEST_NAMED * len(moments):
                names[start + length / 2] = phase
            start += length
        axes.set_xticks(list(names), list(names.values()))
        axes.set(xlabel="allocations and frees, in order", xlim=(0, start), ylim=(0, None))
        label_axis(axes.yaxis, "memory", size)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)

    notes = [memory_summary(each) for each in memory.devices.values()]
    return Chart(f"Live tensors on {memory.device}", [draw], notes)
