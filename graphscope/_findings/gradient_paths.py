"""Follows the size of the gradient along a step's graph."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from graphscope._data.ops import having
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._findings.wiring import Wiring

LAYERS, NORMALISERS = having("layer"), having("normaliser")
_HANDING_ON = having("rearranges", "adds", "picks")
# A node that only hands its gradient on cannot be where one this many times as large came from.
_MOST_GAIN = 10


class Gradients:
    """The norm of the gradient at each row of one step, and the leaves that were measured."""

    def __init__(self, step: Step, graph: Wiring) -> None:
        self.step, self.graph = step, graph
        self.norms = step.nodes.measures.gradient_norm
        leaves = graph.leaves
        self.leaves = leaves[~np.isnan(self.norms[leaves])]

    def path(self, row: int) -> list[int]:
        """Go from a row to the loss, always by way of the consumer with the largest gradient."""
        path = [row]
        while users := [user for user in self.graph.consumers(path[-1]) if self.norms[user] > 0]:
            least = self.norms[path[-1]] / _MOST_GAIN
            able = [
                u for u in users if self.graph.op[u] not in _HANDING_ON or self.norms[u] > least
            ]
            path.append(max(able or users, key=self.norms.item))
        return path

    def steepest_drop(self, path: list[int]) -> tuple[int, int]:
        """Return the edge of a path that shrinks the gradient most, as its source and its user."""
        return max(pairwise(path), key=lambda edge: self.norms[edge[1]] / self.norms[edge[0]])


def measured_steps(recording: Recording) -> Iterator[Gradients]:
    """Yield the gradients of each step in which they were measured, and were finite."""
    wiring = cache(Wiring)
    for step in recording.steps:
        flow = Gradients(step, wiring(step.nodes.structure))
        if len(flow.leaves) and not (step.error or np.isinf(flow.norms).any()):
            yield flow
