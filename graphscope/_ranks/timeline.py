"""Which graph each rank had at each step."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from graphscope._data.ranks import CHECKPOINT, LAGS, GraphKey, graph_key
from graphscope._data.recording import Recording


@dataclass(frozen=True)
class Timeline:
    """A rank's steps and their graphs. Ranks that did the same share one.

    A checkpoint is `open_ended`: it lists only the steps at which the graph changed, and the last
    graph held from then on, for as many steps as the rank lived.
    """

    steps: tuple[int, ...]
    graphs: tuple[GraphKey, ...]
    open_ended: bool
    known_until: float
    """The last step that a checkpoint speaks for, if it may lack later changes."""
    dropped: tuple[tuple[range, GraphKey | None], ...]
    """The steps that a long run did not keep whole, with their graph where that is known."""

    @staticmethod
    def of(recording: Recording) -> Timeline:
        # One rank alone often evaluates or samples, so steps without a pass are a last resort.
        steps = [step for step in recording.steps if step.passes] or recording.steps
        structures = {id(step.nodes.structure): step for step in steps}
        keys = {identity: graph_key(step) for identity, step in structures.items()}
        environment = recording.environment
        return Timeline(
            tuple(step.index for step in steps),
            tuple(keys[id(step.nodes.structure)] for step in steps),
            CHECKPOINT in environment,
            int(environment.get(CHECKPOINT, 0)) if LAGS in environment else math.inf,
            tuple(
                (range(group.first, group.last + 1), _only_key(keys.values(), group.fingerprint))
                for group in recording.dropped
            ),
        )

    def at(self, step: int) -> GraphKey | None:
        position = bisect_right(self.steps, step) - 1
        holds_on = self.open_ended and step <= self.known_until
        if position >= 0 and (holds_on or self.steps[position] == step):
            return self.graphs[position]
        candidates = [graph for steps, graph in self.dropped if step in steps]
        return candidates[0] if len(candidates) == 1 else None


def _only_key(keys: Iterable[GraphKey], fingerprint: str | None) -> GraphKey | None:
    fitting = {key for key in keys if key.fingerprint == fingerprint}
    return fitting.pop() if len(fitting) == 1 else None
