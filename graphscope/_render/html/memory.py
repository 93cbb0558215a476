"""A step's memory as bars, each of which leads to its holders and their lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphscope._data.blocks import KINDS, Holder, by_line, kinds_in
from graphscope._data.memory import Memory, Moment
from graphscope._data.words import size
from graphscope._render.charts.memory import COLORS, bars, phase_lengths
from graphscope._render.reports.cells import ROWS
from graphscope._render.reports.memory import holder_cells

_BARS = 96


@dataclass(frozen=True)
class Slice:
    """One moment. `shares` are those of the page's highest peak, in the order of KINDS."""

    shares: list[float]
    description: str
    holders: list[tuple[Holder, tuple[str, ...]]]
    """The largest, each with its cells."""
    is_peak: bool


@dataclass(frozen=True)
class MemoryChart:
    side: int
    title: str
    slices: list[Slice]
    phases: Sequence[tuple[str, int]]
    """With their numbers of slices."""
    legend: tuple[tuple[str, str], ...] = tuple(zip(KINDS, COLORS, strict=True))


def memory_charts(sides: Sequence[tuple[str, Memory | None]]) -> list[MemoryChart]:
    """Chart each device of each side, all on one scale."""
    memories = [
        (side, name, each)
        for side, (name, memory) in enumerate(sides)
        for each in (memory.devices.values() if memory else ())
    ]
    top = max((memory.peak_bytes for *_, memory in memories), default=0) or 1
    charts = []
    for side, name, memory in memories:
        moments, sizes = bars(memory, _BARS)
        slices = [_slice(memory, *bar) for bar in zip(moments, (sizes / top).tolist(), strict=True)]
        title = (
            f"{name}: " * bool(name) + f"{size(memory.peak_bytes)} at the peak on {memory.device}"
        )
        charts.append(MemoryChart(side, title, slices, phase_lengths(moments)))
    return charts


def _slice(memory: Memory, moment: Moment, shares: list[float]) -> Slice:
    holders = memory.at(moment.seconds)
    return Slice(
        shares,
        f"{size(moment.bytes)} in {moment.phase}: {kinds_in(holders)}.",
        [(holder, tuple(holder_cells(holder))) for holder in by_line(holders)[:ROWS]],
        moment == memory.peak,
    )
