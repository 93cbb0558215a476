"""The tree of groups, and the edges between them. A group's inside is worked out on demand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Floats, Mask, Rows
from graphscope._data.nodes import total
from graphscope._render.view.loops import Counts
from graphscope._render.view.options import FIGURES
from graphscope._render.view.order import Order
from graphscope._render.view.scene import Mark, Scene
from graphscope._render.view.split import Kind, split


@dataclass(frozen=True, eq=False)
class Group:
    """A box that can be opened, or an op, which cannot.

    The children of a repeat are one iteration that stands for all of them. Each such child is
    several `copies` of one range, and its figures are summed over the copies.
    """

    order: Order = field(repr=False)
    kind: Kind
    starts: Counts = field(repr=False)
    """The place at which each copy begins."""
    length: int
    level: int = 0
    """How many modules are around it."""
    times: int = 1
    """A repeat's number of iterations."""
    parent: Group | None = field(default=None, repr=False)

    @property
    def scene(self) -> Scene:
        return self.order.scene

    @property
    def copies(self) -> int:
        return len(self.starts)

    @property
    def start(self) -> int:
        return int(self.starts[0])

    @property
    def row(self) -> int:
        """The scene's row for its first op."""
        return int(self.order.rows[self.start])

    @cached_property
    def places(self) -> Counts:
        return (self.starts[:, None] + np.arange(self.length)).ravel()

    @cached_property
    def rows(self) -> Rows:
        """Its rows in the scene, in every copy and with their leaves."""
        return self.order.rows_at(self.places)

    @property
    def module(self) -> str:
        """The path of the module that it is, or else of the module that it is in."""
        level = self.level + (self.kind == "module")
        return self.module_at(self.start, level) or ""

    def module_at(self, place: int, level: int) -> str | None:
        """The path of the `level`-th module around a place, counting from the outside."""
        number = self.order.modules(slice(place, place + 1), level - 1)[0] if level else -1
        return self.order.paths[number] if number >= 0 else None

    @cached_property
    def children(self) -> tuple[Group, ...]:
        if self.kind == "op" or not self.length:
            return ()
        period = self.length // self.times
        starts = (self.starts[:, None] + np.arange(self.times) * period).ravel()
        level = self.level + (self.kind == "module")
        parts = split(self.order, self.start, self.start + period, level)
        if self.kind == "repeat" and [kind for kind, *_ in parts] == ["module"]:
            # "h.0–h.6 ×7" needs no box for "h.0" inside it.
            level += 1
            parts = split(self.order, self.start, self.start + period, level)
        return tuple(
            Group(self.order, kind, starts + (start - self.start), length, level, times, self)
            for kind, start, length, times in parts
        )

    def iteration(self, number: int) -> Group:
        """Return one iteration of a repeat, on its own."""
        period = self.length // self.times
        starts = self.starts + range(self.times)[number] * period
        alone = replace(self, kind="stretch", starts=starts, length=period, times=1)
        return alone.children[0] if len(alone.children) == 1 else alone

    @property
    def node_count(self) -> int:
        return len(self.rows)

    @cached_property
    def edits(self) -> dict[Mark, int]:
        """How many of its nodes bear each mark, the weightiest mark first."""
        counts = np.bincount(self.scene.marks[self.rows], minlength=len(Mark))
        return {mark: int(counts[mark]) for mark in reversed(Mark) if mark and counts[mark]}

    @cached_property
    def mark(self) -> Mark:
        """The mark that all of its ops share, if they do."""
        marks = self.order.marks[self.places]
        return Mark(marks[0]) if len(marks) and (marks == marks[0]).all() else Mark.SAME

    @property
    def is_edited(self) -> bool:
        """Whether it holds an edit that has a place, or the source of a rewired input."""
        return bool(self.order.edited[self.places].any())

    @property
    def spotlit(self) -> Mask:
        """Which of its places the picture should open up to."""
        return self.order.spotlight[self.places]

    def figure(self, color: str) -> float | None:
        """Return the figure that a colouring goes by."""
        value: float | None = getattr(self, FIGURES[color].attribute)
        return value

    @cached_property
    def seconds(self) -> float | None:
        return self._total(self.scene.nodes.measures.seconds)

    @cached_property
    def saved_bytes(self) -> float | None:
        return self._total(self.scene.nodes.measures.saved_bytes)

    @cached_property
    def seconds_change(self) -> float | None:
        return total(self.scene.seconds_change[self.rows])

    @cached_property
    def gradient_norm(self) -> float | None:
        """The largest norm that reaches one of its ops; infinity if any gradient is not finite."""
        measures = self.scene.nodes.measures
        if (measures.finite[self.rows] == 0).any():
            return np.inf
        # A tucked leaf is left out: a weight that a loop shares would drown its first iteration.
        norms = measures.gradient_norm[self.order.rows[self.places]]
        return None if np.isnan(norms).all() else float(np.nanmax(norms))

    def _total(self, values: Floats) -> float | None:
        """Sum a measure as it is now, or as it was if the whole group was removed."""
        rows, origins = self.rows, self.scene.origins
        remaining = rows[origins.after[rows] >= 0] if origins else rows
        return total(values[remaining if len(remaining) else rows])


class Link(NamedTuple):
    """Values flow from box number `source` to box number `target`."""

    source: int
    target: int
    mark: Mark


def links(boxes: Sequence[Group]) -> list[Link]:
    """List the links among groups that do not overlap, each by its number among them."""
    if len(boxes) < 2:
        return []
    order, firsts = boxes[0].order, np.array([box.start for box in boxes])
    start, end = firsts.min(), max(box.places[-1] for box in boxes) + 1
    box_at = np.full(end - start, -1)
    for number, box in enumerate(boxes):
        box_at[box.places - start] = number
    # Searching with the column's own type spares numpy a converted copy of it.
    bounds = np.searchsorted(order.wires.target, np.array([start, end], np.int32))
    wires = order.wires.take(slice(*bounds))
    wires = wires.take((wires.source >= start) & (wires.source < end))
    source, target = box_at[wires.source - start], box_at[wires.target - start]
    # One iteration stands for all, so what it hands to the next would point backwards.
    carried = (firsts[source] > firsts[target]) & (wires.source < wires.target)
    carried &= (order.marks[wires.target] != Mark.REWIRED) | (wires.mark == Mark.SAME)
    shown = (source >= 0) & (target >= 0) & (source != target) & ~carried
    found = set(
        zip(*(column[shown].tolist() for column in (source, target, wires.mark)), strict=True)
    )
    # A link that also carries old edges is not new, unless its target is a rewired op.
    for first, second, mark in list(found):
        if mark and (first, second, Mark.SAME) in found:
            is_rewired = order.marks[firsts[second]] == Mark.REWIRED
            found.remove((first, second, Mark.SAME if is_rewired else mark))
    return [Link(first, second, Mark(mark)) for first, second, mark in sorted(found)]


def without_shortcuts(links: list[Link]) -> list[Link]:
    """Leave out each unedited link whose ends are also joined by a longer path."""
    reach: dict[int, set[int]] = {}
    kept = []
    for link in sorted(links, key=lambda link: (-link.source, link.target)):
        known = reach.setdefault(link.source, set())
        if link.mark or link.target not in known:
            kept.append(link)
        known |= {link.target, *reach.get(link.target, ())}
    return sorted(kept)
