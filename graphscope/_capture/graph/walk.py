"""Lists the autograd nodes behind some roots, in order of creation, with their edges."""

import gc
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from operator import itemgetter
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from graphscope._capture import torch_private
from graphscope._capture.graph import deep_graphs
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.torch_private import AutogradNode
from graphscope._data.column import Rows
from graphscope._data.location import Location
from graphscope._data.ops import bare_name
from graphscope._data.structure import Edges


@dataclass(frozen=True)
class Tag:
    """The identity of a node that a device's thread made. Its own number may be another node's."""

    number: int
    location: Location | None
    module: ModuleName | None

    any_exist: ClassVar[bool] = False


_TAG = "graphscope.tag"
_spare_numbers = count(2**62)


def tag(node: AutogradNode, location: Location | None, module: ModuleName | None) -> None:
    Tag.any_exist = True
    node.metadata.setdefault(_TAG, Tag(next(_spare_numbers), location, module))


@dataclass(frozen=True)
class Walk:
    """It holds the nodes, and through them tensors, so it must not outlive the user's graph."""

    nodes: list[AutogradNode]
    numbers: NDArray[np.int64]
    """Torch's sequence numbers. A leaf has -1."""
    edges: Edges
    tags: dict[int, Tag] = field(default_factory=dict)
    """By position."""

    @cached_property
    def kinds(self) -> set[type]:
        return set(map(type, self.nodes))

    def kinds_of(self, ops: Container[str]) -> set[type]:
        """Return the types of its nodes that have one of these names in the table of operations."""
        return {kind for kind in self.kinds if bare_name(kind.__name__) in ops}

    def nodes_of(self, ops: Container[str]) -> list[tuple[int, AutogradNode]]:
        """Return the nodes of these operations, each after its position."""
        kinds = self.kinds_of(ops)
        return [pair for pair in enumerate(self.nodes if kinds else ()) if type(pair[1]) in kinds]


@contextmanager
def unobserved() -> Iterator[None]:
    """For our own bookkeeping: no mode or profiler sees it, and the collector waits.

    A walk makes several short-lived objects a node and no cycles. Collections set off by them
    took half of its time.
    """
    if collecting := gc.isenabled():  # If not, another thread may be about to switch it on again.
        gc.disable()
    try:
        with torch_private.without_overrides(), torch_private.unprofiled():
            yield
    finally:
        if collecting:
            gc.enable()


def root_nodes(roots: Iterable[object]) -> list[AutogradNode]:
    """The nodes of tensors and gradient edges; a tensor that needs no gradient has none."""
    nodes = []
    for root in roots:
        if not isinstance(root, torch.Tensor):
            nodes.append(getattr(root, "node", None))
        elif root.requires_grad:
            # The engine is about to ask the same, and raises by itself if a view is unusable.
            with suppress(RuntimeError, AssertionError):
                nodes.append(root.grad_fn or torch.autograd.graph.get_gradient_edge(root).node)
    return [node for node in nodes if node is not None]


def nodes_behind(
    starts: Iterable[AutogradNode], is_wanted: Callable[[AutogradNode], bool]
) -> list[AutogradNode]:
    """List the nodes that are reached by way of wanted ones alone, for a small part of a graph."""
    pending, found = list(starts), {}
    while pending:
        if (node := pending.pop()) is not None and node not in found and is_wanted(node):
            found[node] = node.next_functions
            pending += map(itemgetter(0), found[node])
    return list(found)


def walk(roots: Iterable[AutogradNode]) -> Walk:
    """Read the whole graph behind some nodes."""
    nodes = list(dict.fromkeys(roots))
    found = {None: -1} | {node: row for row, node in enumerate(nodes)}
    inputs: list[tuple[AutogradNode, int]] = []
    ends = []
    for node in nodes:  # The list grows as we go.
        inputs += (pairs := node.next_functions)
        ends.append(len(inputs))
        for producer, _ in pairs:
            if producer not in found:
                found[producer] = len(nodes)
                nodes.append(producer)

    source = np.fromiter(map(found.__getitem__, map(itemgetter(0), inputs)), np.int32, len(inputs))
    output = np.fromiter(map(itemgetter(1), inputs), np.int32, len(inputs))
    counts = np.diff(np.array([0, *ends]))
    target = np.repeat(np.arange(len(nodes), dtype=np.int32), counts)
    slot = (np.arange(len(inputs)) - (np.cumsum(counts) - counts)[target]).astype(np.int32)
    real = source >= 0
    source, target, slot, output = source[real], target[real], slot[real], output[real]

    numbers = np.fromiter(map(torch_private.sequence_nr, nodes), np.uint64, len(nodes))
    signed = numbers.view(np.int64)
    tags = {}
    for position, node in enumerate(nodes) if Tag.any_exist else ():
        if found_tag := node.metadata.get(_TAG):
            tags[position], signed[position] = found_tag, found_tag.number
    order = _creation_order(signed, source, target)
    row = np.empty(len(nodes), np.int32)
    row[order] = np.arange(len(nodes))
    by_target = np.argsort(row[target], kind="stable")
    columns = (row[source], row[target], slot, output)
    edges = Edges(*(column[by_target] for column in columns))
    nodes = list(map(nodes.__getitem__, order.tolist()))
    deep_graphs.protect(nodes, edges.source, edges.target)
    return Walk(nodes, signed[order], edges, {int(row[p]): t for p, t in tags.items()})


def _creation_order(numbers: NDArray[np.int64], source: Rows, target: Rows) -> Rows:
    """Rows sorted by sequence number, with each leaf just before its first consumer."""
    is_leaf = numbers < 0
    when = np.where(is_leaf, np.iinfo(np.int64).max, numbers)
    from_leaf = is_leaf[source]
    np.minimum.at(when, source[from_leaf], numbers[target[from_leaf]])
    order = np.lexsort((~is_leaf, when)).astype(np.int32)
    position = np.argsort(order)
    if (position[source] < position[target]).all():
        return order
    return _sources_first(order, source, target)


def _sources_first(order: Rows, source: Rows, target: Rows) -> Rows:
    """Repair an order: a view's node can be younger than its consumer, and threads count apart."""
    first_edge = np.searchsorted(target, np.arange(len(order) + 1)).tolist()
    sources = source.tolist()
    placed: dict[int, None] = {}
    pending = order.tolist()[::-1]
    while pending:
        row = pending[-1]
        waiting = [s for s in sources[first_edge[row] : first_edge[row + 1]] if s not in placed]
        if waiting:
            pending += reversed(waiting)
        else:
            placed[pending.pop()] = None
    return np.fromiter(placed, np.int32, len(placed))
