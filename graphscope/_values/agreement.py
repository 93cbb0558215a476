"""Works out which tensors of a pass the other run has too, but for rounding."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Mapping
from math import inf
from typing import TYPE_CHECKING

from graphscope._data.rounding import rounding_in, shared_epsilon
from graphscope._values.gaps import (
    CHANCE,
    REORDERED,
    UNRELATED,
    between,
    nearest,
)
from graphscope._values.run import NO_ROW, Graph, Row, users_in

if TYPE_CHECKING:
    from typing_extensions import Self

NEAR = 0.5
"""Tensors that are further apart may have nothing to do with each other."""
GROWTH = 4
"""By how much any operation may enlarge the rounding in its inputs."""
CLOSE = 1e-2
"""Unrelated tensors are practically never this close, element by element."""
# A call that both runs make can be ill-conditioned, as a softmax of large scores is.
_SAME_CALL_GROWTH = 100
_TF32_ROUNDING = 2.0**-11
# A tiny change of input can make these choose another element or slope.
_KINKS = (
    *("relu", "max", "min", "abs", "clamp", "clip", "hard", "threshold", "l1", "sort", "topk"),
    *("round", "floor", "ceil", "sign", "where", "median"),
)


def has_kink(row: Row) -> bool:
    op = row.op or ""
    return any(part in op for part in _KINKS) and "softmax" not in op


class Pass(ABC):
    """A forward or backward pass. `graph` gives each row's inputs, which are listed before it.

    `epsilon` is a precision that all of its rows count as having passed through.
    """

    def __init__(self, graph: Graph, epsilon: float = 0) -> None:
        self.graph, self.users = graph, users_in(graph)
        self.epsilons: dict[Row, float] = {}
        """The coarsest precision on the way to each row."""
        for row, inputs in graph.items():
            self.epsilons[row] = max(epsilon, row.epsilon, *(self.epsilons[i] for i in inputs))
        self.coarsest = max(self.epsilons.values(), default=0)
        self.twin: dict[Row, Row] = {}
        """For each row that agrees, the row that it agrees with, if that is known."""
        self.aligned: set[Row] = set()
        """The rows that agree element by element, and not just in their sums."""
        self.rounding: dict[Row, float] = {}
        self.tolerance: dict[Row, float] = {}

    @abstractmethod
    def rule(self, row: Row) -> Hashable | None:
        """Return a key that is equal for the same function of the inputs, or None if unknown."""

    @abstractmethod
    def is_kinked(self, row: Row) -> bool:
        """Return whether a tiny change of the row's inputs can make a large one in it."""

    def compare(self, other: Self, brought: Mapping[Row, float], settled: Container[Row]) -> None:
        """Judge each row. `brought` is rounding from before the pass; `settled` rows must agree."""
        self.other, self.nearest = other, nearest(sorted(self.graph), sorted(other.graph))
        for row, inputs in self.graph.items():
            own = max(brought.get(row, 0), _TF32_ROUNDING * row.may_use_tf32)
            self.rounding[row] = carried = max([own, *(self.rounding[i] for i in inputs)])
            self._judge(row, carried)
            if row in settled:
                self.twin.setdefault(row, NO_ROW)
                self.rounding[row] = carried

    def agrees(self, row: Row) -> bool:
        return row in self.twin

    def twin_of(self, row: Row) -> Row:
        return self.twin.get(row, NO_ROW)

    def allowed(self, row: Row) -> float:
        """Return the largest gap that still makes another tensor the same as one that agrees."""
        return max(self.tolerance[row], 2 * self.rounding[row])

    def _judge(self, row: Row, carried: float) -> None:
        near, inputs, epsilon = self.nearest[row], self.graph[row], self.epsilons[row]
        twin = near.twin if near.gap < NEAR else near.loose_twin
        epsilon = shared_epsilon(epsilon, self.other.epsilons.get(twin, epsilon))
        tolerance = self.tolerance[row] = rounding_in(epsilon) + GROWTH * carried
        altered = [i for i in inputs if not self.agrees(i) and self.nearest[i].gap < NEAR]
        if not row.is_finite:  # Its sums say nothing, so it is as right as what it is made from.
            if near.gap == 0:
                self._accept_if_same_call(row, carried)
        elif near.gap <= min(tolerance, NEAR):
            # What is left of a gap in the inputs is no rounding, and must not widen tolerances.
            is_fading = any(i.op == self.nearest[i].twin.op for i in altered)
            measured = min(near.gap, max(carried, epsilon / 4)) if is_fading else near.gap
            self._accept(row, near.twin, max(measured, carried / 2))
        elif carried and self._accept_if_same_call(row, carried):
            pass
        elif near.gap < CLOSE and altered:
            pass  # Normalising keeps the sums, so equal ones are no sign of another order.
        elif near.loose_gap <= min(
            tolerance, CHANCE, near.gap / REORDERED if near.gap < NEAR else 1
        ):
            self.twin[row], self.rounding[row] = near.loose_twin, max(near.loose_gap, carried)

    def _accept(self, row: Row, twin: Row, rounding: float) -> None:
        self.twin[row], self.rounding[row] = twin, rounding
        self.aligned.add(row)

    def _accept_if_same_call(self, row: Row, carried: float) -> bool:
        """Accept the same function of inputs that agree, which can only enlarge their rounding."""
        other, inputs = self.other, self.graph[row]
        if (rule := self.rule(row)) is None or not all(map(self.agrees, inputs)):
            return False
        followers = (user for i in inputs[:2] for user in other.users.get(self.twin[i], [])[:4])
        for twin in dict.fromkeys([self.nearest[row].twin, *followers]):
            is_alike = twin.count == row.count and other.rule(twin) == rule
            if is_alike and self._has_same_inputs(row, twin):
                gap = between(row, twin).aligned
                if not gap or gap <= self._most_enlarged(row, carried):
                    self._accept(row, twin, max(gap, carried))
                    return True
        return False

    def _has_same_inputs(self, row: Row, twin: Row) -> bool:
        ours, theirs = self.graph[row], self.other.graph[twin]
        return len(ours) == len(theirs) and all(
            not self.twin[i] or between(i, j).aligned <= self.allowed(i)
            for i, j in zip(ours, theirs, strict=True)
        )

    def _most_enlarged(self, row: Row, carried: float) -> float:
        """Return the largest gap that a call can make of the rounding in its inputs."""
        largest = max((source.norm for source in self.graph[row]), default=0)
        cancelled = largest / row.norm if row.norm else inf
        if GROWTH * max(carried, row.epsilon) * cancelled > NEAR:
            return UNRELATED  # What is left of the inputs is no more than their rounding.
        if self.is_kinked(row) or not row.is_float:
            return NEAR
        return min(_SAME_CALL_GROWTH * carried * max(cancelled, 1), NEAR)
