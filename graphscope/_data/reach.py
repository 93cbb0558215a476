"""The one search through a graph, whatever its nodes are."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TypeVar

T = TypeVar("T")


def reach(
    starts: Iterable[T],
    onward: Callable[[T], Iterable[T] | None] = attrgetter("inputs"),
    follows: Callable[[T, T], object] = lambda _node, _next: True,
) -> set[T]:
    """Return the starts, and all that they lead to along the edges which `follows` accepts.

    `onward` lists where a node leads, by default to its `inputs`. A dict's `get` will do.
    """
    found = set(starts)
    pending = list(found)
    while pending:
        node = pending.pop()
        for other in onward(node) or ():
            if other not in found and follows(node, other):
                found.add(other)
                pending.append(other)
    return found
