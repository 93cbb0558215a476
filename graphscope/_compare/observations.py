"""What is recorded of the two sides, apart from the timing rounds."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import TypeVar

import numpy as np

from graphscope._capture import Handover
from graphscope._compare.handover import look_further
from graphscope._compare.hook_times import HookTime, time_hooks, usual_times
from graphscope._compare.program import Program, Runner, StepFunction
from graphscope._compare.random_state import RandomState
from graphscope._compare.recorded_calls import RecordedCalls, record_calls
from graphscope._compare.rounds import one_round
from graphscope._data.comparison import GradientCheck
from graphscope._data.edits import Diff
from graphscope._data.finding import SEVERITIES, Finding
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._diff import diff_steps
from graphscope._diff.rows import with_times
from graphscope._diff.value_edits import with_divergence
from graphscope._record import record
from graphscope._values import TwoRuns

T = TypeVar("T")

# Findings such as graph growth need consecutive steps.
STEPS_IN_A_ROW = 4
_MOST_REPEATS, _MOST_PROFILED = 24, 6
# Each kind of recording that merely improves the answer gets about this long.
_EXTRA_SECONDS = 1.5


@dataclass(frozen=True)
class FirstSteps:
    """What the sides showed while their values were followed."""

    diff: Diff
    gradients: GradientCheck
    findings: list[list[Finding]]


def first_steps(programs: Sequence[Program]) -> tuple[FirstSteps, list[float]]:
    """Compare the values of each side's first call, and return how long its one-off work took."""
    measurements = [partial(_with_values, program) for program in programs]
    start = RandomState()
    calls = one_round(measurements)
    later = one_round(measurements)
    before, after = (_without_times(call.step) for call in calls)
    names = programs[0].name, programs[1].name
    runs = TwoRuns(calls[0].recording, calls[1].recording, names)

    def rerun(side: int, handover: Handover) -> tuple[Recording, Handover]:
        with RandomState(), handover.in_force():
            start.restore()
            return _with_values(programs[side]).recording, handover

    # After an update, another call would start from weights that differ.
    if not any("updated" in c.step.values.role.values for c in calls if c.step.values):
        look_further(runs, rerun)
    first = FirstSteps(
        diff=with_divergence(diff_steps(before, after, names=names), runs.divergence),
        gradients=runs.gradients,
        findings=[[f for f in c.recording.findings if f.kind == "nan_gradient"] for c in calls],
    )
    # A later call was recorded too, so most of what recording costs cancels out.
    return first, [call.seconds - again.seconds for call, again in zip(calls, later, strict=True)]


def steady_steps(sides: Sequence[Runner]) -> list[RecordedCalls]:
    """Record the third call or a later one, as optimizers still do one-off work in the second."""
    return _round(sides, _in_detail)


def runs_of_steps(
    sides: Sequence[Runner], steady: Sequence[RecordedCalls], most: int
) -> list[Recording]:
    """Record a few steps in a row for findings, with no profiler or hook to inflate times."""
    affordable = int(_EXTRA_SECONDS / sum(call.seconds for call in steady))
    count = max(1, min(affordable, most, STEPS_IN_A_ROW))
    return _round(sides, partial(_run_of_steps, count=count))


def more_steps(sides: Sequence[Runner], seconds_per_round: float, *, ops: bool) -> list[list[Step]]:
    """Record further steps of each side in turn, so that no node's time rests on one reading."""
    most = _MOST_PROFILED if ops else _MOST_REPEATS
    return _rounds(sides, partial(_one_step, ops=ops), most, _EXTRA_SECONDS - seconds_per_round)


def hook_times(sides: Sequence[Runner], seconds_per_round: float) -> list[list[HookTime]]:
    """Return the usual time in each side's backward hooks, over as many steps as is affordable."""
    affordable = int(_EXTRA_SECONDS / seconds_per_round)
    readings = _rounds(sides, time_hooks, max(1, min(affordable, _MOST_REPEATS)))
    return list(map(usual_times, readings))


def all_findings(early: Sequence[Finding], later: Recording) -> list[Finding]:
    """Return a side's early and later findings, with each kind once for the same parameters.

    The later recording has not seen the model being built, and so may point at other lines.
    """
    known = {(finding.kind, finding.parameters) for finding in early if finding.parameters}
    return [*early, *(f for f in later.findings if (f.kind, f.parameters) not in known)]


def findings_by_side(
    names: Sequence[str], sides: Sequence[Sequence[Finding]]
) -> tuple[list[Finding], list[Finding]]:
    """Return all findings, each saying whose it is, and then those of the second side alone."""
    owners: dict[object, tuple[Finding, dict[str, None]]] = {}
    for name, findings in reversed(list(zip(names, sides, strict=True))):
        for finding in findings:
            # A line that an edit has merely moved is known by its text.
            place = next((place.source or place for place in finding.locations), finding.fix)
            key = (finding.kind, place, finding.parameters)
            owners.setdefault(key, (finding, {}))[1][name] = None
    ranked = sorted(owners.values(), key=lambda f: (SEVERITIES.index(f[0].severity), len(f[1])))
    named = [
        (replace(finding, message=f"In {' and '.join(reversed(whose))}: {finding.message}"), whose)
        for finding, whose in ranked
    ]
    return [f for f, _ in named], [f for f, whose in named if names[0] not in whose]


def _round(
    sides: Sequence[Runner],
    measure: Callable[[StepFunction], T],
    shuffler: random.Random | None = None,
) -> list[T]:
    return one_round([partial(side.run, measure) for side in sides], shuffler)


def _rounds(
    sides: Sequence[Runner],
    measure: Callable[[StepFunction], T],
    most: int,
    seconds: float = math.inf,
) -> list[list[T]]:
    """Measure the sides in turn, and return each one's results. No round starts after `seconds`."""
    shuffler, deadline = random.Random(), perf_counter() + seconds
    rounds: list[list[T]] = []
    while len(rounds) < most and perf_counter() < deadline:
        rounds.append(_round(sides, measure, shuffler))
    return [[results[side] for results in rounds] for side in range(len(sides))]


def _one_step(step: StepFunction, ops: bool) -> Step:
    return record_calls(record(forward=ops, ops=ops), step).step


def _run_of_steps(step: StepFunction, count: int) -> Recording:
    return record_calls(record(), *[step] * count).recording


def _in_detail(step: StepFunction) -> RecordedCalls:
    return record_calls(record(ops=True, memory=True), step)


def _with_values(program: Program) -> RecordedCalls:
    return record_calls(record(ops=True, values=True), program)


def _without_times(step: Step) -> Step:
    """Drop backward's times and allocations, which taking the gradients' sums has inflated."""
    unknown = np.broadcast_to(np.nan, len(step.nodes))
    nodes = with_times(step.nodes, unknown)
    measures = replace(nodes.measures, host_seconds=unknown, kernel_seconds=unknown)
    return replace(
        step,
        nodes=replace(nodes, measures=measures),
        backward_seconds=None,
        host_backward_seconds=None,
        backward_allocations=None,
    )
