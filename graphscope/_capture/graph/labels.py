"""Which line or module was current when each autograd node was made.

Torch numbers a thread's nodes in order of creation. Noting the number at which each label took
over costs nothing per node, and never touches the graph.
"""

import threading
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from graphscope._capture.graph.names import ModuleName
from graphscope._data.location import Location

T = TypeVar("T", bound=Hashable)

# A finished stretch is forgotten once this many steps have passed without a node from it.
_IDLE_STEPS = 32


@dataclass
class _Stretch(Generic[T]):
    """The ranges of one step."""

    starts: NDArray[np.int64]
    labels: NDArray[np.object_]
    end: int
    idle: int = 0


class LabelRanges(Generic[T]):
    """A label for each range of node numbers."""

    def __init__(self) -> None:
        self._starts: list[int] = [0]
        self._labels: list[T | None] = [None]
        self._past: list[_Stretch[T]] = []

    def mark(self, number: int, label: T | None) -> None:
        """Give this label to the nodes from `number` on."""
        if number <= self._starts[-1]:
            self._labels[-1] = label
        else:
            self._starts.append(number)
            self._labels.append(label)

    def turn(self, number: int) -> None:
        """Finish the current stretch, as a step ends."""
        number = max(number, self._starts[-1])
        for stretch in self._past:
            stretch.idle += 1
        self._past = [s for s in self._past if s.idle < _IDLE_STEPS] + [self._current(number)]
        self._starts, self._labels = [number], self._labels[-1:]

    def keep_only(self, numbers: NDArray[np.int64], next_number: int) -> None:
        """Forget the ranges of the current stretch that hold none of these nodes."""
        ranges = np.searchsorted(self._starts, np.append(numbers, next_number), "right") - 1
        kept = np.unique(np.append(ranges.clip(0), [0, len(self._starts) - 1])).tolist()
        self._starts = [self._starts[i] for i in kept]
        self._labels = [self._labels[i] for i in kept]

    def look_up(self, numbers: NDArray[np.int64]) -> list[T | None]:
        found = np.full(len(numbers), None, object)
        oldest = numbers[numbers >= 0].min(initial=self._starts[-1])
        since = max(bisect_right(self._starts, oldest) - 1, 0)
        for stretch in [*self._past, self._current(np.iinfo(np.int64).max, since)]:
            if stretch.end <= oldest:
                continue
            inside = np.flatnonzero((numbers >= stretch.starts[0]) & (numbers < stretch.end))
            if len(inside):
                stretch.idle = 0
                marks = np.searchsorted(stretch.starts, numbers[inside], "right") - 1
                found[inside] = stretch.labels[marks]
        return found.tolist()  # type: ignore[no-any-return]

    def _current(self, end: int, since: int = 0) -> _Stretch[T]:
        starts, labels = self._starts[since:], self._labels[since:]
        return _Stretch(np.array(starts, np.int64), np.fromiter(labels, object, len(labels)), end)


class NodeLabels:
    """The lines and modules of one thread's nodes, and where that thread is now."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.lines: LabelRanges[Location] = LabelRanges()
        self.modules: LabelRanges[ModuleName] = LabelRanges()
        self.module: ModuleName | None = None
        self.line: Location | None = None

    def mark(self, number: int, line: Location | None, module: ModuleName | None) -> None:
        self.lines.mark(number, line)
        self.modules.mark(number, module)

    def turn(self, number: int) -> None:
        self.lines.turn(number)
        self.modules.turn(number)

    def keep_only(self, numbers: NDArray[np.int64], next_number: int) -> None:
        self.lines.keep_only(numbers, next_number)
        self.modules.keep_only(numbers, next_number)

    def look_up(
        self, numbers: NDArray[np.int64]
    ) -> tuple[list[Location | None], list[ModuleName | None]]:
        return self.lines.look_up(numbers), self.modules.look_up(numbers)
