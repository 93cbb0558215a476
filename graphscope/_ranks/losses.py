"""The loss of a job, which is the mean of its ranks' losses."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from graphscope._data.curves import Curve
from graphscope._data.facts import Fact
from graphscope._data.recording import Recording
from graphscope._data.step import Step


class MeanLoss:
    """Averages over the ranks that have a loss at each point. In a pipeline only one does."""

    def __init__(self) -> None:
        self._totals: dict[Hashable, float] = defaultdict(float)
        self._ranks: Counter[Hashable] = Counter()

    def add(self, recording: Recording) -> None:
        losses: dict[Hashable, float | None] = {("step", s.index): s.loss for s in recording.steps}
        if curve := recording.curves.get("loss"):
            losses.update(zip(curve.iterations, curve.values, strict=True))
        for point, loss in losses.items():
            if loss is not None:
                self._ranks[point] += 1
                self._totals[point] += loss

    def of_step(self, step: Step) -> float | None:
        return self._mean(("step", step.index))

    def in_fact(self, fact: Fact) -> Fact:
        """Return one rank's loss curve as the job's, and any other fact as it is."""
        if not (isinstance(fact, Curve) and fact.name == "loss"):
            return fact
        means = np.array([*map(self._mean, fact.iterations)])
        return replace(fact, values=means, highest=np.fmax(fact.highest, means))

    def _mean(self, point: Hashable) -> float | None:
        return self._totals[point] / self._ranks[point] if self._ranks[point] else None
