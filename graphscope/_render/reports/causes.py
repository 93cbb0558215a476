"""The lines behind a change in time or memory."""

from collections.abc import Callable, Iterator, Sequence

from graphscope._data.comparison import Cause
from graphscope._data.module_paths import as_written
from graphscope._data.words import plural, share, signed
from graphscope._render.document import Block, Table
from graphscope._render.reports.cells import ROWS, place_cells

# Lines with a smaller part in a change than this are left out as noise.
_LEAST_SHARE = 0.02
# One op stands for its line if it has this much of the line's change.
_DOMINANT = 0.8
# Below this share of a change, no line deserves to be called its cause.
_EXPLAINED = 0.2


def leading_cause(causes: Sequence[Cause], change: float) -> Cause | None:
    """The line with the largest part in a change, if that is large enough to blame it."""
    ranked = _ranked(causes, change)
    enough = _EXPLAINED * _whole(ranked, change)
    return ranked[0] if ranked and abs(ranked[0].delta) >= enough else None


def main_cause(causes: Sequence[Cause], change: float, units: str) -> str:
    """Such as "91% of the increase is 256 SelectBackward0 nodes from scan.py:21."."""
    direction = "increase" if change > 0 else "decrease"
    ranked = _ranked(causes, change)
    whole = _whole(ranked, change)
    if not ranked:
        return f"Little of the {direction} shows in torch's operations."
    if (cause := leading_cause(causes, change)) is None:
        return f"The {direction} is spread over many lines."
    place = cause.location or "code without a line"
    if cause.op_delta / cause.delta < _DOMINANT:
        return f"{share(abs(cause.delta), whole)} of the {direction} comes from {place}."
    part = share(min(abs(cause.delta), abs(cause.op_delta)), whole)
    if cause.op == "hook":
        return f"{part} of the {direction} is the hook at {place}."
    count = plural(cause.nodes, f"{cause.op} {units.removesuffix('s')}")
    return f"{part} of the {direction} is {count} from {place}."


def cause_table(
    title: str, causes: Sequence[Cause], spell: Callable[[float], str], change: float
) -> Iterator[Block]:
    ranked = _ranked(causes, change)
    whole = _whole(ranked, change)
    rows = [
        [
            signed(spell, cause.delta),
            share(abs(cause.delta), whole),
            f"{cause.nodes:,} {cause.op}",
            as_written(cause.module or ""),
            *place_cells(cause.location),
        ]
        for cause in ranked[:ROWS]
        if abs(cause.delta) >= _LEAST_SHARE * whole
    ]
    if rows:
        yield Table(
            title,
            ["change", "share of change", "mainly", "module", "line", "source"],
            rows,
            "rrlllc",
        )


def _ranked(causes: Sequence[Cause], change: float) -> list[Cause]:
    """The lines that moved the same way as the whole, most first; none if they explain little."""
    ranked = sorted((c for c in causes if c.delta * change > 0), key=lambda c: -abs(c.delta))
    return ranked if sum(abs(cause.delta) for cause in ranked) > _EXPLAINED * abs(change) else []


def _whole(ranked: Sequence[Cause], change: float) -> float:
    """Where other lines moved the other way, these add up to more than the net change."""
    return max(abs(change), sum(abs(cause.delta) for cause in ranked))
