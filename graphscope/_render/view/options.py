"""What the user can choose about a picture, checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from graphscope._data.column import Mask
from graphscope._data.location import Location
from graphscope._data.options import check_count
from graphscope._data.words import duration, signed, size
from graphscope._render.view.scene import Scene


class Figure(NamedTuple):
    """What boxes can be coloured by."""

    attribute: str
    """The attribute of a `Group` that holds it."""
    spell: Callable[[float], str]
    name: str
    """For the legend, where `{}` stands for "forward" or "backward"."""
    missing: str
    """What the legend says if it was not measured."""


def norm(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "not finite"


FIGURES = {
    "time": Figure(
        "seconds", duration, "{} time", "There are no times: no backward pass was recorded."
    ),
    "memory": Figure("saved_bytes", size, "saved for backward", "Saved bytes were not recorded."),
    "gradient": Figure(
        "gradient_norm",
        norm,
        "largest gradient norm",
        "There are no gradient norms: record with gradients=True.",
    ),
    "change": Figure(
        "seconds_change",
        partial(signed, duration),
        "change in {} time",
        "The change in time is not known box by box.",
    ),
}


@dataclass(frozen=True)
class Options:
    depth: int | None = None
    focus: str | None = None
    max_nodes: int | None = None
    color: str = ""

    def __post_init__(self) -> None:
        if self.depth is not None:
            check_count("depth", self.depth, least=0)
        if self.max_nodes is not None:
            check_count("max_nodes", self.max_nodes)
        if not isinstance(self.focus, str | None):
            raise TypeError(
                f'focus takes a name such as "h.7.mlp", not {type(self.focus).__name__}'
            )
        if self.color and self.color not in FIGURES:
            raise ValueError(f"unknown color {self.color!r}; use one of {', '.join(FIGURES)}")


def in_focus(scene: Scene, focus: str) -> Mask:
    """Mask the rows of a module, parameter, op or "file.py:line". `*` stands for anything."""

    def is_inside(path: str | None) -> bool:
        dotted = f".{path}."
        return bool(path) and (f".{focus}." in dotted or fnmatchcase(dotted, f"*.{focus}.*"))

    def is_line(location: Location | None) -> bool:
        return location is not None and focus in (str(location), f"{location.file}:{location.line}")

    labels = scene.nodes.structure
    rows = labels.module.where(is_inside) | labels.parameter.where(is_inside)
    rows |= labels.op.where(lambda op: fnmatchcase(op, focus)) | labels.location.where(is_line)
    if not rows.any():
        names = (*labels.module.values, *scene.module_calls, *labels.op.values)
        close = get_close_matches(focus, {name for name in names if name and name != focus}, 3, 0.3)
        hint = f"; try {' or '.join(map(repr, close))}" if close else ""
        raise ValueError(
            f"focus={focus!r} is no module, parameter, op or file:line of this graph{hint}"
        )
    return rows
