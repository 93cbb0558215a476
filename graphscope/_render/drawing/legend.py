"""The words above a picture: what it shows, what its colours mean, and what it hides."""

import textwrap
from collections.abc import Iterator, Sequence

from graphscope._data.advice import worded
from graphscope._data.words import plural
from graphscope._render.drawing.dot_text import styled, table
from graphscope._render.drawing.palette import EDITS, INK, MUTED, Scale, blend
from graphscope._render.view import Mark, View
from graphscope._render.view.options import FIGURES
from graphscope._render.view.scene import FORWARD_NOTE

_HEADLINE_WIDTH, _NOTE_WIDTH = 84, 108
_SWATCHES = 6


def legend(
    view: View,
    scale: Scale | None,
    headline: str,
    notes: Sequence[str],
    hidden_links: int,
) -> str:
    """Return the label of a whole picture. `hidden_links` counts the edges that are not drawn."""
    remarks = [*notes, FORWARD_NOTE * view.scene.forward, " ".join(_hidden(view, hidden_links))]
    if any(group.kind == "repeat" for group in view.opened):
        remarks.append("A dashed frame shows one repeat, with the figures of all together.")
    if scale is None and view.boxes:
        remarks.append(FIGURES[view.options.color].missing)
    lines = [styled(line, INK, 14, bold=True) for line in _wrapped(headline, _HEADLINE_WIDTH)]
    if key := [*_edit_key(view), *_heat_key(view, scale)]:
        lines.append(styled(" " * 5, MUTED).join(key))
    lines += [styled(line, MUTED, 10) for r in remarks for line in _wrapped(worded(r), _NOTE_WIDTH)]
    rows = [f'<TD ALIGN="LEFT">{line}</TD>' for line in lines]
    return table([*rows, '<TD HEIGHT="8"></TD>'], padding=2)


def _wrapped(text: str, width: int) -> list[str]:
    """Wrap a text into the fewest lines, of about equal length so the picture stays narrow."""
    wraps = [textwrap.wrap(text, w, break_on_hyphens=False) for w in range(width // 2, width + 1)]
    whole = (lines for lines in wraps if " ".join(lines).split() == text.split())
    return min(whole, key=len, default=wraps[-1])


def _edit_key(view: View) -> Iterator[str]:
    marks = {max(mark, Mark.CHANGED) for mark in view.root.edits}
    for mark in sorted(marks | {link.mark for link in view.links if link.mark}, reverse=True):
        words = styled(f" {mark.sign} {mark.name.lower()}", EDITS[mark], bold=True)
        yield styled("█", EDITS[mark]) + words


def _heat_key(view: View, scale: Scale | None) -> Iterator[str]:
    if scale is None or scale.high <= scale.low:
        return
    _, spell, name, _ = FIGURES[view.options.color]
    name = name.format("forward" if view.scene.forward else "backward")
    low = spell(scale.low) if scale.low else "0"
    fills = (blend(scale.ramp, (number + 0.5) / _SWATCHES) for number in range(_SWATCHES))
    yield (
        styled(f"{name}:  {low} ", MUTED)
        + "".join(styled("█", fill) for fill in fills)
        + styled(f" {spell(scale.high)}", MUTED)
    )


def _hidden(view: View, hidden_links: int) -> Iterator[str]:
    """Yield sentences on what the picture folds or leaves out, and on how to see it."""
    noun = "operation" if view.scene.forward else "node"
    count = len(view.scene.nodes)
    if not count:
        yield "There is nothing to draw: no tensor that requires grad was used."
        return
    folded = [box for box in view.boxes if box.kind != "op" or box.node_count > 1]
    if not folded:
        yield f"Every {noun} is shown; nothing is hidden."
    else:
        hidden = sum(box.node_count for box in folded)
        boxes = plural(len(folded), "box", "boxes")
        yield f"Hidden: {hidden:,} of {plural(count, noun)} are folded into {boxes}."
    if hidden_links:
        yield f"Left out: {plural(hidden_links, 'edge')} that a longer path implies."
    if view.crowded:
        yield "There was no room to open more: raise max_nodes=, or choose a focus=."
    elif any(box.children for box in folded):
        yield "Open them with focus= or depth=."
