"""A scene's operations in the order they were created. Every group is a range of it."""

from functools import cached_property

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.module_paths import NUMBER, lineage
from graphscope._diff.labels import mixed
from graphscope._render.view.loops import Counts
from graphscope._render.view.scene import Mark, Scene, Wires

TINY = 16
"""A graph of at most this many nodes is drawn whole, each leaf in a box of its own."""


class Order:
    """Place `p` holds the row `rows[p]`, and the leaves that this row is the first to use.

    Without their leaves, the first iteration of a loop and all the later ones look alike.
    `spotlight` masks the rows that the picture should open up to, edited or not.
    `sliced` shows the main loops in slices, for a figure that drifts from first to last.
    """

    def __init__(self, scene: Scene, spotlight: Mask, most_children: int, *, sliced: bool) -> None:
        self.scene, self.most_children, self.sliced = scene, most_children, sliced
        host = _hosts(scene)
        standing = host == np.arange(len(host))
        self.rows = np.flatnonzero(standing).astype(np.int32)
        self.place_of: Rows = (np.cumsum(standing, dtype=np.int32) - 1)[host]
        self.marks = scene.marks[self.rows]
        self.spotlight = np.zeros(len(self.rows), bool)
        self.spotlight[self.place_of[spotlight]] = True

        wires = scene.wires.take(standing[scene.wires.source])
        wires = Wires(self.place_of[wires.source], self.place_of[wires.target], wires.mark)
        self.wires = wires.take(np.argsort(wires.target, kind="stable"))
        self.edited = self.marks > Mark.RESHAPED
        self.edited[self.place_of[_rewired_sources(scene)]] = True
        self.shapes = scene.nodes.structure.shapes.codes[self.rows]
        self.lines = scene.nodes.structure.location.codes[self.rows]
        self.paths, self._enclosing = _module_table(scene)

    def __len__(self) -> int:
        return len(self.rows)

    def modules(self, places: slice | Counts, level: int) -> Rows:
        """Return the module, `level` deep, around each place: an index into `paths`, or -1."""
        codes = self.scene.nodes.structure.module.codes[self.rows[places]]
        return self._enclosing[:, min(level, self._enclosing.shape[1] - 1)].take(codes)

    def rows_at(self, places: Counts) -> Rows:
        """Return all the rows that these places hold, tucked leaves included."""
        by_place, first = self._by_place
        counts = first[places + 1] - first[places]
        offsets = np.repeat(first[places] - np.cumsum(counts) + counts, counts)
        rows: Rows = by_place[offsets + np.arange(len(offsets))]
        return rows

    @cached_property
    def tokens(self) -> Counts:
        """A hash that is equal where two places play the same part, as "h.0.mlp" and "h.1.mlp" do.

        The line is part of it, so that no line is given the time or the NaN of another.
        """
        labels = self.scene.nodes.structure
        roles = labels.module.map(lambda path: NUMBER.sub("", path or ""))
        state = np.maximum(self.marks, Mark.RESHAPED) * 4 + self.edited * 2 + self.spotlight
        return mixed(labels.op.codes[self.rows], roles.codes[self.rows], self.lines, state)

    @cached_property
    def crossings(self) -> Counts:
        """How many edges pass from before each place to it or beyond. Few make a good cut."""
        opened, closed = (np.bincount(ends + 1, minlength=len(self) + 1) for ends in self.wires[:2])
        return np.cumsum(opened - closed)

    @cached_property
    def _by_place(self) -> tuple[Rows, Counts]:
        by_place = np.argsort(self.place_of, kind="stable").astype(np.int32)
        return by_place, np.append(0, np.cumsum(np.bincount(self.place_of)))


def _hosts(scene: Scene) -> Rows:
    """Return the row whose box holds each row: itself, or for most leaves their first consumer."""
    count, wires, marks = len(scene.nodes), scene.wires, scene.marks
    hosts = np.arange(count, dtype=np.int32)
    if count <= TINY:
        return hosts
    leaves = scene.nodes.structure.is_leaf
    leaves[_rewired_sources(scene)] = False
    uses = wires.take(leaves[wires.source])
    # An edited leaf keeps its box unless its consumer was edited in the same way.
    own = marks[uses.source]
    uses = uses.take((own <= Mark.RESHAPED) | (own == marks[uses.target]))
    hosts[uses.source] = count
    np.minimum.at(hosts, uses.source, uses.target)
    return hosts


def _rewired_sources(scene: Scene) -> Rows:
    source, target, mark = scene.wires
    return source.compress((mark > 0) & (scene.marks[target] == Mark.REWIRED))


def _module_table(scene: Scene) -> tuple[list[str], Rows]:
    """The modules that make boxes, and for each module code those around it, outermost first.

    A container that is never called, such as a `ModuleList`, makes no box.
    """
    values = scene.nodes.structure.module.values
    paths = [path for path in dict.fromkeys([*values, *scene.module_calls]) if path]
    numbers = {path: number for number, path in enumerate(paths)}
    chains = [[numbers[p] for p in lineage(value or "") if p in numbers] for value in values]
    table = np.full((len(chains), max(map(len, chains), default=0) + 1), -1, np.int32)
    for code, chain in enumerate(chains):
        table[code, : len(chain)] = chain[::-1]
    return paths, table
