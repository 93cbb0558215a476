"""One step or one diff: its graph, and the sections that switch along with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphscope._data.advice import worded
from graphscope._data.column import Rows
from graphscope._data.edits import Diff
from graphscope._data.finding import Finding
from graphscope._data.step import Step
from graphscope._data.words import plural, printable
from graphscope._render.html.boxes import Tree, tree
from graphscope._render.html.catalog import Catalog, Place
from graphscope._render.html.flame import flames
from graphscope._render.html.memory import memory_charts
from graphscope._render.html.source import source_view
from graphscope._render.view import Scene, View, blamed_nodes, fold
from graphscope._render.view.scene import FORWARD_NOTE

MOST_BOXES = 4000
MOST_SOURCE_ROWS = 2000
_PARTS_OF_BAR = 4


class Section(NamedTuple):
    """A chart, or the `data` of the template `templates/{id}.html`."""

    id: str
    name: str
    """In the navigation."""
    heading: str
    data: object
    size: int = 0
    """About how many rows or bars it adds to the page."""


@dataclass(frozen=True, eq=False)
class Panel:
    label: str
    step: Step | None
    """None for a diff."""
    names: tuple[str, ...]
    """Of the two sides of a diff."""
    graph: dict[str, object] | None
    """For the page's script. None if there are no nodes."""
    graph_notes: list[str]
    sections: dict[str, Section]
    size: int
    """Its boxes, and the sizes of its sections."""
    node_boxes: Sequence[Rows]
    """For each side, the box of each of its step's nodes. Empty if the graph shows other rows."""


def panel(
    label: str,
    subject: Step | Diff,
    catalog: Catalog,
    findings: Sequence[Finding],
    named: Sequence[Place],
    *,
    share: float,
    options: Mapping[str, Any],
) -> Panel:
    """Build a panel in `share` of the usual room. `named` are the lines that the report quotes."""
    step, diff = (subject, None) if isinstance(subject, Step) else (None, subject)
    view = fold(subject, blamed_nodes(step, findings) if step else [], **options)
    names, scene = diff.names if diff else (), view.scene
    sections = {each.id: each for each in _sections(sides(subject), names, scene, named, share)}
    size = sum(section.size for section in sections.values())
    if not view.root.length:
        notes = ["There is no graph: nothing that was recorded requires a gradient."]
        return Panel(label, step, names, None, notes, sections, size, [])
    boxes = tree(view, catalog, int(share * MOST_BOXES))
    node_boxes = [boxes.box_of_row[rows] for rows in scene.node_rows]
    nodes = [_node_of(finding, subject) if node_boxes else None for finding in findings]
    graph = {
        "boxes": boxes.boxes,
        "color": "edit" if view.root.edits and not options.get("color") else view.options.color,
        "names": names,
        "merged": bool(names and not scene.side_modules),
        "focused": bool(view.options.focus),
        "parting": None if scene.parting is None else int(boxes.box_of_row[scene.parting]),
        "difference": printable(diff.divergence.explanation) if diff and diff.divergence else "",
        "findings": [None if node is None else int(node_boxes[-1][node]) for node in nodes],
    }
    notes = [*map(worded, _notes(view, boxes))]
    return Panel(label, step, names, graph, notes, sections, size + len(boxes.boxes), node_boxes)


def _node_of(finding: Finding, subject: Step | Diff) -> int | None:
    """Return a finding's node, or its parameter's. None leaves the choice to its lines."""
    if isinstance(subject, Step) and (blamed := blamed_nodes(subject, [finding])):
        return blamed[0]
    nodes = sides(subject)[-1].nodes
    on_line = nodes.structure.location.where(finding.locations[:1].__contains__)
    if finding.kind == "nan_gradient":
        # Older files name only the line. Backward runs from the last row, so the NaN began there.
        rows = np.flatnonzero(on_line & (nodes.measures.finite == 0))[::-1]
    else:
        # The line to blame comes first. A parameter then only says which of its calls is meant.
        leaves = nodes.structure.parameter.where(set(finding.parameters).__contains__)
        rows = np.flatnonzero(leaves & on_line if on_line.any() else leaves)
    return next(iter(rows.tolist()), None)


def sides(subject: Step | Diff) -> list[Step]:
    return [subject.before, subject.after] if isinstance(subject, Diff) else [subject]


def _sections(
    steps: Sequence[Step], names: Sequence[str], scene: Scene, named: Sequence[Place], share: float
) -> Iterator[Section]:
    """Yield the source, the flame graphs and the memory, as far as they were recorded."""
    code = source_view(steps, scene, named, int(share * MOST_SOURCE_ROWS))
    if code.spreads:
        yield Section("source", "Source", "Source", code, sum(len(s.rows) for s in code.spreads))
    titled = list(zip(names or [""], steps, strict=True))
    for id, name, by in ("flame", "Flame graph", "module"), ("stacks", "Call stacks", "call stack"):
        if charts := flames(titled, by_stack=id == "stacks"):
            frames = sum(len(chart.frames) for chart in charts)
            yield Section(id, name, f"Backward time by {by}", charts, frames)
    if timelines := memory_charts([(name, step.memory) for name, step in titled]):
        bars = sum(len(timeline.slices) for timeline in timelines)
        yield Section("memory", "Memory", "Live tensors", timelines, _PARTS_OF_BAR * bars)


def _notes(view: View, boxes: Tree) -> Iterator[str]:
    """Say what the graph shows, and what it leaves out."""
    if view.scene.forward:
        yield FORWARD_NOTE
    if boxes.most_iterations > 1:
        yield (
            "Single iterations are left out: an opened loop shows one that stands for all "
            f"(up to {boxes.most_iterations:,}), with their times and bytes summed."
        )
    if boxes.shut_nodes:
        yield (
            f"To keep the page small, {boxes.shut_nodes:,} of "
            f"{plural(view.root.node_count, 'node')} are left out, inside the cheapest boxes, "
            'which do not open. To see inside one, save again with focus="its.module" or '
            '"file.py:line".'
        )
