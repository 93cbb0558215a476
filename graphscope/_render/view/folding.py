"""Decides which groups of a picture are open."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from graphscope._data.column import Mask
from graphscope._data.edits import Diff
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording, main_step
from graphscope._data.step import Step
from graphscope._render.view.group import Group, Link, links
from graphscope._render.view.merge import diff_scene
from graphscope._render.view.options import Options, in_focus
from graphscope._render.view.order import Order
from graphscope._render.view.scene import Mark, Scene, step_scene

MOST_CHILDREN = 20
# Boxes: what fits a screen, what an edit or a focus may take, and what a chosen depth may take.
_OVERVIEW, _CLOSE_UP, _DEEP = 24, 40, 200
_HOT_SHARE, _NOISE = 0.2, 0.05

# Groups open in this order: the way to an edit or the focus, what was asked for, the hottest.
_SOUGHT, _ASKED, _HOT = range(3)
Rank = tuple[int, float]


@dataclass(frozen=True, eq=False)
class View:
    root: Group
    opened: frozenset[Group]
    options: Options
    crowded: bool
    """Whether an edit, the focus or the chosen depth stayed folded for lack of room."""

    @property
    def scene(self) -> Scene:
        return self.root.scene

    @cached_property
    def boxes(self) -> list[Group]:
        """The closed groups that are in sight, in order of creation."""
        return list(self._boxes(self.root)) if self.root.length else []

    @cached_property
    def links(self) -> list[Link]:
        return links(self.boxes)

    def _boxes(self, group: Group) -> Iterator[Group]:
        if group in self.opened:
            for child in group.children:
                yield from self._boxes(child)
        else:
            yield group


def fold(result: Step | Recording | Diff, blamed: Sequence[int] = (), /, **choices: Any) -> View:
    """Fold a result's graph, with the options `depth`, `focus`, `max_nodes` and `color`.

    `blamed` are nodes of a step that findings point at. Each is kept out of its loop.
    """
    for name in choices.keys() - vars(Options()):
        raise TypeError(f"a picture has no option {name!r}; it takes {', '.join(vars(Options()))}")
    options = Options(**choices)
    if isinstance(result, Diff):
        scene = diff_scene(result)
    elif options.color == "change":
        raise ValueError('color="change" needs a diff; for one step use time, memory or gradient')
    else:
        scene = step_scene(main_step(result) if isinstance(result, Recording) else result)
    measures = scene.nodes.measures
    has_only_bytes = np.isnan(measures.seconds).all() and (measures.saved_bytes > 0).any()
    options = replace(options, color=options.color or ("memory" if has_only_bytes else "time"))
    most_children = max(2, min(MOST_CHILDREN, options.max_nodes or MOST_CHILDREN))
    spotlight = _spotlight(scene, options, blamed)
    order = Order(scene, spotlight, most_children, sliced=options.color == "gradient")
    return _Opener(Group(order, "model", np.zeros(1, np.int64), len(order)), options).view()


def blamed_nodes(step: Step, findings: Sequence[Finding]) -> list[int]:
    """List the nodes of a step that findings point at."""
    nodes = (finding.node for finding in findings if finding.step == step.index)
    return [node for node in nodes if node is not None and node < len(step.nodes)]


def _spotlight(scene: Scene, options: Options, blamed: Sequence[int]) -> Mask:
    """Mask the focus, or else the nodes that explain the verdict or the colours."""
    if options.focus:
        return in_focus(scene, options.focus)
    rows, measures = np.zeros(len(scene.nodes), bool), scene.nodes.measures
    if blamed:
        rows[scene.node_rows[0][list(blamed)]] = True
    if scene.parting is not None:
        rows[scene.parting] = True
    if options.color == "gradient":
        # Backward runs from the last row to the first, so this is where the trouble begins.
        rows[np.flatnonzero((measures.finite == 0) & np.isfinite(measures.gradient_norm))[-1:]] = 1
    if options.color == "change":
        change = np.abs(np.nan_to_num(scene.seconds_change))
        rows |= change > max(change.sum() / 3, np.nansum(measures.seconds) / 10)
    return rows


class _Opener:
    """Opens groups in order of rank for as long as their children fit."""

    def __init__(self, root: Group, options: Options) -> None:
        self._root, self._options, self._is_edited = root, options, root.is_edited

    def view(self) -> View:
        opened, boxes, crowded, arrivals = set(), 1, False, count()
        shut = self._options.depth == 0 and not self._options.focus
        queue = [] if shut else [((_SOUGHT, 0.0), next(arrivals), self._root)]
        while queue:
            (urgency, _), _, group = heapq.heappop(queue)
            if boxes + len(group.children) - 1 > self._budget(urgency):
                crowded |= urgency < _HOT
                continue
            opened.add(group)
            boxes += len(group.children) - 1
            for child in group.children:
                if child.children and (rank := self._rank(child)):
                    heapq.heappush(queue, (rank, next(arrivals), child))
        return View(self._root, frozenset(opened), self._options, crowded)

    def _budget(self, urgency: int) -> int:
        if self._options.max_nodes is not None:
            return self._options.max_nodes
        if self._options.depth is not None:
            return _DEEP
        return _CLOSE_UP if urgency < _HOT else _OVERVIEW

    def _rank(self, group: Group) -> Rank | None:
        """Return a group's place in the queue, or None if it stays shut."""
        options, lit = self._options, group.spotlit
        if options.focus and not lit.all():
            return (_SOUGHT, group.start) if lit.any() else None
        if options.depth is not None and self._depth(group) >= options.depth:
            return None
        hides_edits = group.is_edited
        if group.mark in (Mark.ADDED, Mark.REMOVED) and group.length > 1:
            # A module or a loop that comes or goes as a whole is one edit, and says so shut.
            hides_edits = group.kind in ("stretch", "line") and group.length <= MOST_CHILDREN
        if hides_edits or (lit.any() and not options.focus):
            return _SOUGHT, group.start
        if group.length == group.times and group.children[0].kind == "op":
            return None  # Its label already says all that opening it would show.
        if options.depth is not None:
            return _ASKED, group.level
        if options.focus and not (group.parent and group.parent.spotlit.all()):
            return _ASKED, group.start
        if group.scene.side_modules and group.parent is self._root:
            return _ASKED, group.start
        share = self._share(group)
        return (_HOT, -share) if self._is_hot(group, share) else None

    def _is_hot(self, group: Group, share: float) -> bool:
        """Say whether a group is worth opening for its figure alone."""
        options = self._options
        if options.focus:
            return True
        if self._is_edited:
            # Beside an edit, only a real change in time is worth the room.
            noticeable = abs(group.seconds_change or 0) > _NOISE * (self._root.seconds or 0)
            return options.color == "change" and noticeable and share >= _HOT_SHARE
        roomy = bool(options.max_nodes) or len(group.order) <= _OVERVIEW
        # The bulk of a model opens even when a large output layer takes most of the time.
        return roomy or share >= _HOT_SHARE or group.node_count > 0.75 * self._root.node_count

    def _depth(self, group: Group) -> int:
        """Count the modules around a group's children, from the focus if there is one."""
        top = group
        while self._options.focus and top.parent and top.parent.spotlit.all():
            top = top.parent
        base = top.children[0].level if self._options.focus else 0
        return group.children[0].level - base

    def _share(self, group: Group) -> float:
        """Return a group's share of the graph's weight, or of its side's if there are two."""
        whole = group
        while whole.parent and not (group.scene.side_modules and whole.parent is self._root):
            whole = whole.parent
        return self._weight(group) / (self._weight(whole) or 1)

    def _weight(self, group: Group) -> float:
        color = self._options.color
        if color == "gradient" or not self._root.figure(color):
            return group.node_count
        if color == "change":  # Gains and losses must not cancel.
            return float(np.nansum(np.abs(group.scene.seconds_change[group.rows])))
        return group.figure(color) or 0
