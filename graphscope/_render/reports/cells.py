"""What the tables of several reports share."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphscope._data.location import Location
from graphscope._data.words import UNKNOWN, dimensions, shortened, signed

# It loads numpy, which `graphscope run` must not do before the program has set its threads.
if TYPE_CHECKING:
    from graphscope._data.structure import Shapes

ROWS = 8
_SOURCE_WIDTH = 64
_MOST_SHAPES = 3


def label(location: Location | None) -> str:
    """Name a line as "model.py:27", or as "layer.py:1205 (peft)"."""
    if location is None:
        return "(no line)"
    return f"{location} ({location.package})" if location.package else str(location)


def label_and_source(location: Location) -> str:
    return f"{label(location)}  {location.source or ''}".rstrip()


class PlaceCell(str):
    """A table's cell that names a line. The HTML report shows that line, and links to it."""

    location: Location | None


def place_cells(location: Location | None) -> list[str]:
    """Return a table's two cells for a line: where it is, and what it says."""
    where = PlaceCell(label(location) + (f" from {own}" if (own := own_caller(location)) else ""))
    where.location = location
    return [where, shortened((location and location.source) or "", _SOURCE_WIDTH)]


def quoted(*locations: Location | None) -> list[tuple[str, str]]:
    """List each line's place and whole text. A package's line is followed by the user's own."""
    lines = []
    for location in locations:
        lines.append((label(location), (location and location.source) or ""))
        if (own := own_caller(location)) and own not in locations:
            lines.append((f"  from {own}", own.source or ""))
    return list(dict.fromkeys(lines))


def own_caller(location: Location | None) -> Location | None:
    """Return the user's own line behind a line of an installed package."""
    return location.own_line if location and location.package else None


def shapes_text(shapes: "Shapes | None") -> str:
    """Spell a node's shapes or strides, and of many only the first few. Unknown ones give ""."""
    if shapes and len(shapes) > _MOST_SHAPES + 1:
        return f"{dimensions(shapes[:_MOST_SHAPES])}, … ({len(shapes):,} in all)"
    return dimensions(shapes or ())


def change_cell(spell: Callable[[float], str], change: float) -> str:
    if math.isnan(change):
        return UNKNOWN
    return signed(spell, change) if change else "same"
