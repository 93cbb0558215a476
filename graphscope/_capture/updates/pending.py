"""Tells whether the graph that a call built is backpropagated, or freed without that."""

from collections.abc import Iterator
from typing import Generic, TypeVar
from weakref import ref

from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Pass

T = TypeVar("T")

# Torch frees the nodes that Python has looked at by recursion, so few are followed at once.
_MOST_PENDING = 256


class _Token:
    """A stand-in that is stored on a node and dies with it. Nodes cannot be weakly referenced."""


class PendingGraphs(Generic[T]):
    """Graphs that no pass has reached so far, each with an item of the caller's."""

    def __init__(self) -> None:
        self._graphs: list[tuple[T, int, ref[_Token]]] = []
        self._freed: list[ref[_Token]] = []

    def __iter__(self) -> Iterator[T]:
        return (item for item, _, _ in self._graphs)

    def add(self, item: T, output: Tensor) -> bool:
        """Follow the graph behind a call's output, and return whether that is possible."""
        is_possible = len(self._graphs) < _MOST_PENDING and torch_private.is_plain(output)
        if not is_possible or (node := torch_private.history(output, output._version)) is None:
            return False
        token = node.metadata.setdefault(_Token, _Token())
        self._graphs.append((item, torch_private.sequence_nr(node), ref(token, self._freed.append)))
        return True

    def take_reached(self, run: Pass) -> list[T]:
        """Remove and return the items whose graphs a pass goes through."""
        return self._take([run.row_numbered(number) is not None for _, number, _ in self._graphs])

    def take_freed(self) -> list[T]:
        """Remove and return the items whose graphs are gone."""
        if not self._freed:
            return []
        self._freed.clear()
        return self._take([token() is None for _, _, token in self._graphs])

    def discard(self, item: T) -> None:
        self._graphs = [graph for graph in self._graphs if graph[0] is not item]

    def clear(self) -> None:
        self._graphs.clear()

    def _take(self, chosen: list[bool]) -> list[T]:
        pairs = list(zip(self._graphs, chosen, strict=True))
        self._graphs = [graph for graph, is_chosen in pairs if not is_chosen]
        return [graph[0] for graph, is_chosen in pairs if is_chosen]
