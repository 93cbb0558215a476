"""`compare()`: is the second step slower than the first, and which line is to blame?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from graphscope._capture import environment, outer_recording_paused
from graphscope._compare import observations
from graphscope._compare.causes import causes
from graphscope._compare.hook_times import with_hooks
from graphscope._compare.node_times import (
    at_one_speed,
    undisturbed,
    within,
    without_own_cost,
)
from graphscope._compare.program import Runner, StepFunction, programs, same_function
from graphscope._compare.progress import progress_bar
from graphscope._compare.random_state import RandomState
from graphscope._compare.recorded_calls import (
    RecordedCalls,
    is_host_bound,
)
from graphscope._compare.rounds import check_seconds, timing_rounds
from graphscope._compare.statistics import is_beyond_doubt, judge, typical
from graphscope._compare.stopwatch import CallTimes, time_call
from graphscope._data.comparison import Cause, Comparison, Side
from graphscope._data.edits import Diff
from graphscope._data.step import Step
from graphscope._data.timing import Timing
from graphscope._diff import diff_steps
from graphscope._diff.rows import with_times

# What forward leaves in the CPU's caches moved one and the same backward pass by up to 5 µs, which
# is over 5% of a tiny model's.
_CACHE_SECONDS = 10e-6
# Processes are timed at least twice from their start, each time for at most a third of the budget.
_MOST_STARTS, _START_SHARE = 6, 1 / 3


def compare(
    a: StepFunction, b: StepFunction, *, seconds: float = 10, names: Sequence[str] | None = None
) -> Comparison:
    """Run two versions of a training step, and say what differs and what it costs.

        def looped():
            model.zero_grad()
            looped_loss(model(batch)).backward()

        print(gs.compare(vectorised, looped))

    The callables really run, often hundreds of times, optimizer steps included. Give them models
    that you can afford to train. Both start each step from the same random state, and yours is
    restored at the end.

    Args:
        a: runs one step when called with no arguments. It is the baseline.
        b: the same for the version in question. Ratios are of `b` over `a`.
        seconds: the most to spend on timing rounds. Recording a few steps comes on top of it.
        names: what the report calls the sides. The default is the functions' names, or A and B.
    """
    sides = programs(a, b, names)
    check_seconds(seconds)
    with outer_recording_paused(), RandomState():
        with progress_bar("Recording the first steps"):
            first, one_off = observations.first_steps(sides)
        comparison = compare_runners(sides, first, one_off, float(seconds))
    return replace(comparison, same_function=same_function(a, b), environment=environment())


def compare_runners(
    sides: Sequence[Runner],
    first: observations.FirstSteps,
    one_off_seconds: Sequence[float],
    seconds: float,
    *,
    restart: Callable[[], None] | None = None,
    most_in_a_row: int = observations.STEPS_IN_A_ROW,
) -> Comparison:
    """Measure all that follows the first steps. `restart` gives both sides new processes."""
    with progress_bar("Recording steady steps"):
        steady = observations.steady_steps(sides)
        runs = observations.runs_of_steps(sides, steady, most_in_a_row)
    steps = [call.step for call in steady]
    samples, (forward, backward, step) = _time(sides, steps, seconds, restart)

    repeats = [run.steps for run in runs]
    seconds_per_round = sum(filter(None, step.seconds))
    if backward.differs:
        more = observations.more_steps(sides, seconds_per_round, ops=False)
        repeats = [[*early, *late] for early, late in zip(repeats, more, strict=True)]
    diff = _timed_diff(steps, repeats, first.diff.names, forward, backward)
    forward_causes = []
    if forward.differs:
        more = observations.more_steps(sides, sum(call.cost for call in steady), ops=True)
        forward_causes = _forward_causes(diff, more, forward)

    backward_causes = _backward_causes(diff, backward)
    if backward.differs:
        hooks = observations.hook_times(sides, seconds_per_round)
        backward_causes = with_hooks(backward_causes, hooks, backward.delta or 0)

    only_forward = forward_causes and not backward.differs
    measured = [_side(*facts) for facts in zip(one_off_seconds, steady, samples, strict=True)]
    found = [*map(observations.all_findings, first.findings, runs)]
    findings, new_findings = observations.findings_by_side(diff.names, found)
    return Comparison(
        diff=diff,
        first_step_diff=first.diff,
        gradients=first.gradients,
        forward=forward,
        backward=backward,
        step=step,
        time_causes=forward_causes if only_forward else backward_causes,
        forward_causes=forward_causes,
        memory_causes=_memory_causes(diff),
        findings=findings,
        new_findings=new_findings,
        sides=(measured[0], measured[1]),
    )


def _time(
    sides: Sequence[Runner],
    steps: Sequence[Step],
    seconds: float,
    restart: Callable[[], None] | None,
) -> tuple[list[list[CallTimes]], list[Timing]]:
    """Return each side's samples, and the timings of forward, backward and the whole step."""
    same_graph = steps[0].fingerprint == steps[1].fingerprint
    resolutions = (0, _CACHE_SECONDS if same_graph else 0, 0)

    def timings(samples: list[list[_Sample]], seconds_per_round: float) -> list[Timing]:
        first, second = (np.array([s.times for s in side]).T.tolist() for side in samples)
        starts = [sample.start for sample in samples[0]]
        return [
            judge(first[phase], second[phase], seconds_per_round, resolution=least, starts=starts)
            for phase, least in enumerate(resolutions)
        ]

    def settled(samples: list[list[_Sample]]) -> bool:
        return not any(timing.seconds_needed for timing in timings(samples, 1))

    measurements = [partial(_sample, side) for side in sides]
    samples: list[list[_Sample]] = [[], []]
    share, left = (seconds if restart is None else seconds * _START_SHARE), seconds
    restart_seconds = 0.0
    for attempt in range(1, _MOST_STARTS + 1):
        began = perf_counter()
        rounds = timing_rounds(measurements, min(share, max(left, share / 2)), settled=settled)
        left -= perf_counter() - began
        samples = [[*early, *late] for early, late in zip(samples, rounds.samples, strict=True)]
        result = timings(samples, rounds.seconds_per_round)
        is_repeated = samples[0][0].start != samples[0][-1].start
        # A third start is not worth a wait that is longer than the whole budget.
        is_spent = left < share / 2 or attempt == _MOST_STARTS or restart_seconds > seconds
        is_done = is_spent or all(map(is_beyond_doubt, result))
        if restart is None or (is_repeated and is_done):
            break
        if rounds.samples[0][0].start == rounds.samples[0][-1].start:  # Short ones restart anyway.
            began = perf_counter()
            restart()
            restart_seconds = perf_counter() - began
    result = [_needing_more(timing, seconds) for timing in result]
    return [[sample.times for sample in side] for side in samples], result


def _needing_more(timing: Timing, seconds: float) -> Timing:
    """Ask for at least twice a budget that was not enough, as not all of it goes to rounds."""
    if timing.seconds_needed is None:
        return timing
    return replace(timing, seconds_needed=max(timing.seconds_needed, 2 * seconds))


class _Sample(NamedTuple):
    times: CallTimes
    start: int


def _sample(side: Runner) -> _Sample:
    return _Sample(side.run(time_call), side.starts)


def _timed_diff(
    steps: Sequence[Step],
    repeats: Sequence[Sequence[Step]],
    names: tuple[str, str],
    forward: Timing,
    backward: Timing,
) -> Diff:
    """Diff the steady steps, with times that the profiler and the hooks have no part in."""
    first, second = (
        undisturbed(step.nodes, [repeat.nodes for repeat in others])
        for step, others in zip(steps, repeats, strict=True)
    )
    times = without_own_cost(at_one_speed(first, second, backward), backward)
    before, after = (
        replace(
            step,
            nodes=with_times(step.nodes, times[side]),
            forward_seconds=forward.seconds[side],
            backward_seconds=backward.seconds[side],
            device=step.device,
        )
        for side, step in enumerate(steps)
    )
    return diff_steps(before, after, names=names, indicative=False)


def _backward_causes(diff: Diff, timing: Timing) -> list[Cause]:
    before, after = (step.nodes.measures.seconds for step in (diff.before, diff.after))
    return causes(diff.backward, before, after, decrease=timing.verdict == "faster")


def _forward_causes(diff: Diff, repeats: list[list[Step]], timing: Timing) -> list[Cause]:
    if (edits := diff.forward) is None:
        return []
    first, second = (
        undisturbed(own, [own, *(step.operations for step in steps if step.operations)])
        for own, steps in zip((edits.before, edits.after), repeats, strict=True)
    )
    # On a GPU, an operation costs its launch or its kernels, whichever takes longer.
    times = [
        np.fmax(seconds, nodes.measures.kernel_seconds)
        for seconds, nodes in zip(at_one_speed(first, second, timing), (first, second), strict=True)
    ]
    return causes(edits, *within(times, timing), decrease=timing.verdict == "faster")


def _memory_causes(diff: Diff) -> list[Cause]:
    before, after = (step.nodes.measures.saved_bytes for step in (diff.before, diff.after))
    found = causes(
        diff.backward, before, after, decrease=bool(np.nansum(after) < np.nansum(before))
    )
    whole = (replace(c, delta=round(c.delta), op_delta=round(c.op_delta)) for c in found)
    return [cause for cause in whole if cause.delta]


def _side(one_off_seconds: float, steady: RecordedCalls, samples: list[CallTimes]) -> Side:
    usual = CallTimes(*(typical(phase) or 0.0 for phase in zip(*samples, strict=True)))
    first_call = usual.step + max(one_off_seconds, 0)
    if not steady.step.device.startswith("cuda"):
        return Side(first_call)
    host_bound = is_host_bound(steady.step, usual)
    return Side(first_call, usual.host_forward, usual.host_backward or None, host_bound)
