"""A run: its steps and its findings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphscope._data.curves import Curve
from graphscope._data.facts import Fact, Facts, FlowSums
from graphscope._data.finding import Finding
from graphscope._data.flow import GradientFlow, flow_of
from graphscope._data.result import Result
from graphscope._data.step import Step
from graphscope._data.time import Time
from graphscope._data.ways_to_fit import WaysToFit, ways_to_fit
from graphscope._data.words import spans


@dataclass(frozen=True, slots=True)
class DroppedSteps:
    """What remains of the steps of one graph that a long run did not keep whole.

    `fingerprint` is None for the rest, once there are too many distinct graphs to list.
    """

    fingerprint: str | None
    count: int
    first: int
    last: int
    backward_seconds: float
    slowest_backward_seconds: float
    most_nodes: int
    most_saved_bytes: int


class Recording(Result):
    """What `record()` saw, or what `load()` read."""

    def __init__(
        self,
        steps: Sequence[Step],
        *,
        findings: Sequence[Finding] = (),
        dropped: Sequence[DroppedSteps] = (),
        incomplete: str | None = None,
        environment: Mapping[str, str | int] | None = None,
        lost: Sequence[str] = (),
        facts: Sequence[Fact] = (),
        ignored: Sequence[Finding] = (),
    ) -> None:
        self._steps = list(steps)
        self._findings = list(findings)
        self._dropped = list(dropped)
        self._incomplete = incomplete
        self._environment = dict(environment or {})
        self._lost = tuple(lost)
        self._facts = Facts(facts)
        self._ignored = list(ignored)

    @property
    def steps(self) -> list[Step]:
        """The steps that were kept whole, in order."""
        return self._steps

    @property
    def findings(self) -> list[Finding]:
        """What is wrong with the program, most serious first."""
        return self._findings

    @property
    def ignored(self) -> list[Finding]:
        """The findings that `ignore`, a comment or pyproject.toml kept out of `findings`."""
        return self._ignored

    @property
    def dropped(self) -> list[DroppedSteps]:
        """Statistics of the steps that were recorded but not kept whole."""
        return self._dropped

    @property
    def incomplete(self) -> str | None:
        """Why recording stopped early, if it did."""
        return self._incomplete

    @property
    def lost(self) -> tuple[str, ...]:
        """What is missing because a part of graphscope failed while the rest went on."""
        return self._lost

    @property
    def facts(self) -> Facts:
        """What the findings rest on, besides the steps. It may change between releases."""
        return self._facts

    @property
    def environment(self) -> Mapping[str, str | int]:
        """Versions, platform and thread count; in a distributed job also rank and world size."""
        return self._environment

    @property
    def time(self) -> Time | None:
        """Where the run's time went, by phase and by line. Older files do not have it."""
        return next(iter(self.facts.of(Time)), None)

    @property
    def curves(self) -> dict[str, Curve]:
        """The loss, learning rate, iteration time and other figures over the whole run, by name."""
        curves: dict[str, Curve] = {curve.name: curve for curve in self.facts.of(Curve)}
        peaks: dict[int, int] = {}
        for step in self.steps:
            if step.memory and step.iteration is not None:
                peaks[step.iteration] = max(peaks.get(step.iteration, 0), step.memory.peak_bytes)
        if peaks:
            iterations, sizes = np.array([*peaks.items()], np.float64).T
            curves["memory peak"] = Curve("memory peak", iterations, sizes, sizes)
        return curves

    def gradient_flow(self) -> GradientFlow:
        """Gradient and update sizes by layer, over all steps. It needs `gradients=True`."""
        if (flow := measured_flow(self)) is None:
            raise ValueError(
                "no gradient of a module's parameter was measured; record a backward pass with "
                "gradients=True or --gradients"
            )
        return flow

    def ways_to_fit(self, budget_bytes: float) -> WaysToFit:
        """Changes that would keep the memory peak within a budget. It needs `memory=True`."""
        ran_out = any(step.memory and step.memory.ran_out_at is not None for step in self.steps)
        if self.incomplete and not (ran_out or any(step.passes for step in self.steps)):
            raise ValueError(f"cannot tell what would fit, as nothing trained: {self.incomplete}")
        return ways_to_fit(self.steps, budget_bytes)

    def __repr__(self) -> str:
        count = len(self.steps)
        return f"<Recording: {count:,} step{'s' * (count != 1)}>"


PARTS = ("steps", "findings", "dropped", "incomplete", "environment", "lost", "facts", "ignored")


def revised(recording: Recording, **changes: Any) -> Recording:
    """A plain copy, with some parts replaced."""
    kept = {name: getattr(recording, name) for name in PARTS if name not in changes}
    return Recording(**kept, **changes)


def step_count(recording: Recording) -> int:
    """Those that were recorded, whether or not they were kept whole."""
    return len(recording.steps) + sum(group.count for group in recording.dropped)


def measured_flow(recording: Recording) -> GradientFlow | None:
    earlier = next(iter(recording.facts.of(FlowSums)), None)
    return flow_of(recording.steps, earlier)


def why_incomplete(recording: Recording) -> str | None:
    """Why a clean verdict on it would prove nothing."""
    return next((reason.rstrip(".") for reason in recording.lost), recording.incomplete)


def typical_steps(recording: Recording, most: int = 8) -> list[Step]:
    """For each of the latest distinct graphs, its quickest step: the least disturbed one."""
    quickest: dict[int, Step] = {}
    for step in reversed([step for step in recording.steps if not step.error]):
        known = quickest.setdefault(id(step.nodes.structure), step)
        if (step.backward_seconds or math.inf) < (known.backward_seconds or math.inf):
            quickest[id(step.nodes.structure)] = step
    return list(quickest.values())[:most]


def main_step(recording: Recording) -> Step:
    """The step that stands for a recording: its last that ran backward, else its last."""
    steps = recording.steps
    if not steps:
        reason = recording.incomplete or "its `with` block has not run"
        raise ValueError(f"the recording has no steps: {reason}")
    return next((step for step in reversed(steps) if step.passes), steps[-1])


def numbered_step(recording: Recording, number: int) -> Step:
    """The step that reports call by this number, or counted from the end if it is negative."""
    steps = recording.steps
    if -len(steps) <= number < 0:
        return steps[number]
    for step in steps:
        if step.index == number:
            return step
    held = spans(step.index for step in steps) or "none"
    raise ValueError(f"there is no step {number}; the recording holds {held}")
