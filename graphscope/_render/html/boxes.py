"""The folded view as a tree of boxes for the page to open, with as many as there is room for."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphscope._data.column import Rows
from graphscope._render.html.catalog import Catalog
from graphscope._render.html.placement import Sketch
from graphscope._render.view import Group, View, labels, links
from graphscope._render.view.facts import facts
from graphscope._render.view.options import FIGURES

_MOST_BLOCKS = 64
"""A stack of up to this many like modules opens into its modules, and not into one for all."""
_FEW_ITERATIONS = 4
"""So does any loop of up to this many iterations."""
_LETTER_WIDTH, _NARROWEST, _WIDEST, _WIDTH_STEP = 7.4, 160, 380, 20


@dataclass(frozen=True)
class Tree:
    """`boxes` is for the page's script, and begins with the whole graph."""

    boxes: list[dict[str, object]]
    shut_nodes: int
    """How many nodes are in boxes that cannot be opened, for lack of room."""
    most_iterations: int
    """Of the loops that show one iteration for all."""
    box_of_row: Rows
    """For each row of the scene, the number of the innermost box that holds it."""


def tree(view: View, catalog: Catalog, room: int) -> Tree:
    """Describe up to about `room` boxes. The way to edits comes first, and then the hot parts."""
    opened = {_extent(group) for group in view.opened}
    opened |= {
        _extent(group.iteration(0))
        for group in view.opened
        if group.kind == "repeat" and (group.is_edited or group.spotlit.any())
    }
    groups, boxes = [view.root], [_box(view.root, catalog)]
    queue = [((False, False, 0.0, 0), 0)]
    while queue and len(groups) < room:
        _, number = heapq.heappop(queue)
        inside = dict(enumerate(_inside(groups[number]), len(groups)))
        boxes[number] |= _layout([*inside.values()], catalog)
        boxes[number] |= {"children": [*inside], "open": _extent(groups[number]) in opened}
        for child, group in inside.items():
            groups.append(group)
            boxes.append(_box(group, catalog))
            if group.kind != "op":
                urgency = _extent(group) not in opened, not group.is_edited
                heapq.heappush(queue, ((*urgency, -(group.seconds or 0), -group.node_count), child))
    box_of_row = np.zeros(len(view.scene.nodes), np.int32)
    for number, (group, box) in enumerate(zip(groups, boxes, strict=True)):
        if "children" not in box:
            box |= _contents(group, catalog)
            box_of_row[group.rows] = number
    return Tree(
        [{name: value for name, value in box.items() if value is not None} for box in boxes],
        shut_nodes=sum(groups[number].node_count for _, number in queue),
        most_iterations=max(group.copies for group in groups),
        box_of_row=box_of_row,
    )


def _inside(group: Group) -> Sequence[Group]:
    """Return what a box opens into: single iterations where those differ or are few."""
    if group.kind == "repeat" and group.times <= _MOST_BLOCKS:
        first, last = group.iteration(0), group.iteration(-1)
        modules = group.scene.nodes.structure.module
        stack = modules.distinct(first.rows) != modules.distinct(last.rows)
        if stack or group.times <= _FEW_ITERATIONS:
            return [group.iteration(number) for number in range(group.times)]
    return group.children


def _extent(group: Group) -> tuple[int, int]:
    """Return what a group has in common with its first copy on its own."""
    return group.start, group.length


def _box(group: Group, catalog: Catalog) -> dict[str, object]:
    """Describe a group for the page's script."""
    first_copy = group.scene.recorded(group.order.rows[group.start : group.start + group.length])
    lines = enumerate(labels.commonest_line(*side) for side in first_copy)
    return {
        "kind": group.kind,
        "title": catalog.texts[labels.title(group)],
        "detail": catalog.texts[labels.detail(group)],
        "module": catalog.texts[group.module] if group.kind == "module" else None,
        "mark": group.mark or None,
        "spotlit": bool(group.spotlit.any()) or None,
        "edits": group.edits or None,
        "facts": [catalog.facts[fact] for fact in facts(group)],
        "lines": [catalog.place(side, line) for side, line in lines if line],
        # JSON has no infinity, so a figure that is not finite has only its words.
        **{
            color: [float(f"{value:.4g}") if math.isfinite(value) else None, figure.spell(value)]
            for color, figure in FIGURES.items()
            if (value := group.figure(color)) is not None
        },
    }


def _contents(group: Group, catalog: Catalog) -> dict[str, object]:
    """List what searches and links find in a box that does not open, on either side of a diff."""
    names, places = [], []
    for side, (nodes, rows) in enumerate(group.scene.recorded(group.rows)):
        own = nodes.structure
        parameters = own.parameter.distinct(rows)
        names += [*own.op.distinct(rows), *own.module.distinct(rows), *parameters]
        names += [
            tied for name in parameters for tied in group.scene.tied_names.get(name or "", ())
        ]
        places += [catalog.place(side, at) for at in own.location.distinct(rows) if at]
    return {"names": sorted({catalog.texts[name] for name in names if name}), "places": places}


def _layout(inside: Sequence[Group], catalog: Catalog) -> dict[str, object]:
    wiring = links(inside)
    sketch = Sketch(tuple(map(_width, inside)), tuple(link[:2] for link in wiring))
    marks = [link.mark for link in wiring]
    return {"layout": catalog.sketches[sketch], "linkMarks": marks if any(marks) else None}


def _width(group: Group) -> int:
    """Estimate a box's width in pixels. Rounding it lets more groups share a layout."""
    title = _letters(labels.title(group)) + 6 + 4 * len(group.edits)
    detail = 0.85 * _letters(labels.detail(group)) + 12
    width = math.ceil(max(title, detail) * _LETTER_WIDTH / _WIDTH_STEP) * _WIDTH_STEP
    return min(max(width, _NARROWEST), _WIDEST)


def _letters(text: str) -> int:
    return sum(2 if letter >= "\u2e80" else 1 for letter in text)
