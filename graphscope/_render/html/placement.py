"""Graphviz's layout of a group's children, reduced to what survives when one of them is opened.

Opening a box stretches the layout around it, so positions are kept only across the page. Down
the page, each box has a rank, and each link has a lane in every rank that it passes.
"""

import json
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._render.layout import lay_out

_POINTS_PER_INCH = 72
_CLEARANCE = 16
"""Boxes are laid out this much too wide, to keep the lanes off their sides."""
_APART = 7


class Sketch(NamedTuple):
    """All that a layout depends on. Groups with equal sketches share one."""

    widths: tuple[int, ...]
    links: tuple[tuple[int, int], ...]


class Placement(NamedTuple):
    """A box is its centre, rank and width. A link is its source, target and then its lanes."""

    boxes: list[tuple[int, int, int]]
    links: list[list[int]]


@lru_cache(maxsize=1024)
def placement(sketch: Sketch) -> Placement:
    """Have Graphviz lay out a group's children."""
    drawing = json.loads(lay_out(_dot(sketch), "json"))
    centres = {int(box["name"]): _points(box["pos"])[0] for box in drawing["objects"]}
    heights = sorted({y for _, y in centres.values()}, reverse=True)
    boxes = [
        (round(centres[number][0]), heights.index(centres[number][1]), width)
        for number, width in enumerate(sketch.widths)
    ]
    curves = {int(edge["id"]): _points(edge["pos"]) for edge in drawing.get("edges", ())}
    lanes = []
    for number, ends in enumerate(sketch.links):
        top, bottom = sorted(boxes[end][1] for end in ends)
        crossings = _crossings(curves[number], heights[top + 1 : bottom])
        lanes.append(dict(enumerate(crossings, top + 1)))
    _straighten(lanes, boxes)
    links = [[*ends, *own.values()] for ends, own in zip(sketch.links, lanes, strict=True)]
    return Placement(boxes, links)


def _straighten(lanes: list[dict[int, int]], boxes: list[tuple[int, int, int]]) -> None:
    """Keep each link in one of its lanes through every rank, if nothing else is in the way."""
    for own in lanes:
        obstacles = [(x, width / 2 + _APART) for x, rank, width in boxes if rank in own]
        obstacles += [
            (other[rank], _APART)
            for other in lanes
            if other is not own
            for rank in own.keys() & other
        ]
        free = (x for x in own.values() if all(abs(x - at) >= reach for at, reach in obstacles))
        if (lane := next(free, None)) is not None:
            own.update(dict.fromkeys(own, lane))


def _dot(sketch: Sketch) -> str:
    """Write a sketch as DOT. It holds only numbers, so none of the user's text reaches Graphviz."""
    lines = ['nodesep=0.1; node [shape=box, fixedsize=true, label=""]; edge [dir=none]']
    for number, width in enumerate(sketch.widths):
        lines.append(f"{number} [width={(width + _CLEARANCE) / _POINTS_PER_INCH:.3f}]")
    for number, (source, target) in enumerate(sketch.links):
        lines.append(f"{source} -> {target} [id={number}, weight={1 + 4 * (target == source + 1)}]")
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _points(text: str) -> NDArray[np.float64]:
    return np.array([point.split(",") for point in text.split()], float)


def _crossings(controls: NDArray[np.float64], heights: list[float]) -> list[int]:
    """Return where a link crosses each of these heights. Its control points are near enough."""
    across, up = controls[np.argsort(controls[:, 1])].T
    return [round(x) for x in np.interp(heights, up, across).tolist()]
