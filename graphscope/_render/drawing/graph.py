"""A view as DOT: closed groups are boxes, and open modules and loops are frames."""

import math
from collections.abc import Sequence
from itertools import count

import graphviz

from graphscope._data.words import shortened
from graphscope._render.drawing import palette
from graphscope._render.drawing.dot_text import FONT, styled, table, tooltip
from graphscope._render.drawing.legend import legend
from graphscope._render.drawing.palette import EDITS, INK, MUTED, WHITE, Scale
from graphscope._render.view import Group, Link, Mark, View, labels
from graphscope._render.view.facts import tooltip_lines
from graphscope._render.view.group import without_shortcuts
from graphscope._render.view.options import FIGURES

_GRAPH = {
    "bgcolor": palette.WHITE,
    "fontname": FONT,
    "labeljust": "l",
    "labelloc": "t",
    "newrank": "true",
    "nodesep": "0.25",
    "pad": "0.2",
    "ranksep": "0.2",
    "tooltip": " ",
}
_NODE = {"fontname": FONT, "height": "0.3", "margin": "0.12,0.02", "shape": "box", "width": "1.1"}
_EDGE = {"arrowsize": "0.55", "color": palette.WIRE, "tooltip": " "}
_LINKS_A_BOX = 2
_TITLE_WIDTH, _TITLE_END, _DETAIL_WIDTH, _SOURCE_WIDTH = 48, 12, 36, 64
_NAME_POINTS, _FIGURE_POINTS = 184, 54


def draw(view: View, headline: str, notes: Sequence[str] = ()) -> graphviz.Digraph:
    """Draw a view under a headline and a legend."""
    scale, links = palette.scale_of(view), view.links
    if len(links) > _LINKS_A_BOX * len(view.boxes):
        links = without_shortcuts(links)
    label = legend(view, scale, headline, notes, len(view.links) - len(links))
    graph = graphviz.Digraph(
        "graphscope", graph_attr={**_GRAPH, "label": label}, node_attr=_NODE, edge_attr=_EDGE
    )
    numbers, frames = {group: number for number, group in enumerate(view.boxes)}, count()
    wide = _is_a_column(view)

    def place(group: Group, canvas: graphviz.Digraph, nesting: int) -> None:
        if group in numbers:
            canvas.node(f"n{numbers[group]}", **box(group, view.options.color, scale, wide=wide))
        elif group.kind in ("module", "repeat"):
            inner = graphviz.Digraph(f"cluster_{next(frames)}", graph_attr=frame(group, nesting))
            for child in group.children:
                place(child, inner, nesting + 1)
            canvas.subgraph(inner)
        else:
            for child in group.children:
                place(child, canvas, nesting)

    place(view.root, graph, 0)
    for link in links:
        graph.edge(f"n{link.source}", f"n{link.target}", **_arrow(link))
    return graph


def _is_a_column(view: View) -> bool:
    """Say whether most boxes stand below each other, where one width for all reads best."""
    ranks = [1] * len(view.boxes)
    for link in view.links:
        ranks[link.target] = max(ranks[link.target], ranks[link.source] + 1)
    return max(ranks, default=0) >= 0.75 * len(ranks)


def _arrow(link: Link) -> dict[str, str]:
    # Heavy links between neighbours keep the main path straight, and skips curve around it.
    look = {"weight": "8"} if link.target == link.source + 1 else {}
    if link.mark:
        style = "dashed" if link.mark == Mark.REMOVED else "solid"
        look |= {"color": palette.EDITS[link.mark], "penwidth": "1.8", "style": style}
        look["tooltip"] = f"{link.mark.name.lower()} edge"
    return look


def box(group: Group, color: str, scale: Scale | None, *, wide: bool) -> dict[str, str]:
    """Style a closed group. An edit is solid, and a box with edits inside has their rim."""
    value = group.figure(color)
    edit = group.mark > Mark.RESHAPED
    look = {"color": palette.OUTLINE, "style": "rounded,filled", "penwidth": "1"}
    if edit or value == math.inf:
        look["fillcolor"] = look["color"] = EDITS[group.mark] if edit else palette.NOT_FINITE
    else:
        look["fillcolor"] = scale.fill(value) if scale else WHITE
        if weightiest := next(iter(group.edits), None):
            look |= {"color": EDITS[weightiest], "penwidth": "1.2"}
            look |= {"penwidth": "2.5"} if weightiest > Mark.RESHAPED else {}
    if labels.holds_parting(group):
        look |= {"color": palette.PARTING, "penwidth": "4"}
    if group.kind == "repeat":
        look["peripheries"] = "2"
    figure = "" if value is None else FIGURES[color].spell(value)
    return {
        "label": _label(group, figure, solid=edit or value == math.inf, wide=wide),
        "tooltip": tooltip(tooltip_lines(group)),
        "class": " ".join([group.kind, *(mark.name.lower() for mark in group.edits)]),
        **look,
    }


def frame(group: Group, nesting: int) -> dict[str, str]:
    """Style an open module or loop."""
    name = styled(_title(group), INK, bold=True)
    kind = labels.module_type(group) if group.kind == "module" else ""
    words = name + (styled(f"  {shortened(kind, _DETAIL_WIDTH)}", MUTED) if kind else "")
    return {
        "label": f"<{words}>",
        "labeljust": "l",
        "labelloc": "t",
        "style": "rounded,filled" + (",dashed" if group.kind == "repeat" else ""),
        "color": palette.WIRE if group.kind == "repeat" else palette.FRAME_OUTLINE,
        "fillcolor": palette.FRAME_FILLS[nesting % 2],
        "margin": "9",
        "tooltip": tooltip(tooltip_lines(group)),
    }


def _title(group: Group) -> str:
    """Shorten a long title in the middle, as it may end in a layer's number or a loop's count."""
    title = labels.title(group)
    return shortened(title[:-_TITLE_END], _TITLE_WIDTH - _TITLE_END) + title[-_TITLE_END:]


def _label(group: Group, figure: str, *, solid: bool, wide: bool) -> str:
    """One line, with the name on the left and the figure on the right; an edit adds its source."""
    ink, muted = (WHITE, WHITE) if solid else (INK, MUTED)
    name = f"{group.mark.sign} {_title(group)}".lstrip()
    words = styled(name, ink, bold=solid or group.kind != "op")
    for mark, number in () if group.mark else group.edits.items():
        words += styled(f"  {mark.sign}{number:,}", ink if solid else EDITS[mark], bold=True)
    if detail := labels.detail(group):
        words += styled(f"   {shortened(detail, _DETAIL_WIDTH)}", muted)
    rows = [
        f'<TD ALIGN="LEFT" WIDTH="{_NAME_POINTS if wide else 1}">{words}</TD>'
        f'<TD ALIGN="RIGHT" WIDTH="{_FIGURE_POINTS if figure else 1}">{styled(figure, ink)}</TD>'
    ]
    if solid and _begins_a_line(group) and (place := labels.location(group)):
        source = shortened(f"{place}   {place.source or ''}".rstrip(), _SOURCE_WIDTH)
        rows.append(f'<TD ALIGN="LEFT" COLSPAN="2">{styled(source, ink)}</TD>')
    return table(rows, padding=1 + solid)


def _begins_a_line(group: Group) -> bool:
    """Of several edited ops from one line, only the first quotes it."""
    lines, marks, place = group.order.lines, group.order.marks, group.start
    follows = place and lines[place - 1] == lines[place] and marks[place - 1] == marks[place]
    return group.kind == "op" and not follows
