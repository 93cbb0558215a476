"""`idle_penalty()`: what a call costs the first time, back to back, and after a pause."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from statistics import median
from time import perf_counter, sleep

from graphscope._capture import environment, outer_recording_paused
from graphscope._compare.idle_operations import kernel_time, penalties, profiles_around
from graphscope._compare.program import StepFunction, check_callable
from graphscope._compare.progress import progress_bar
from graphscope._compare.random_state import RandomState
from graphscope._compare.recorded_calls import (
    record_calls,
)
from graphscope._compare.statistics import judge
from graphscope._compare.stopwatch import CallTimes, time_call
from graphscope._data.idle import AfterPause, CallTime, IdlePenalty
from graphscope._data.options import check_count
from graphscope._record import record

_SECONDS_PER_GAP = 10
_FEWEST_REPEATS, _MOST_REPEATS = 3, 20
_PROFILED_REPEATS = 3
# Before each pause, the function runs back to back for this many calls or this long.
_WARM_CALLS, _WARM_SECONDS = 5, 0.05

Trial = tuple[CallTimes, CallTimes]
"""The call before a pause, and the call after it."""


def idle_penalty(
    fn: StepFunction, gaps: Iterable[float] = (0, 0.01, 0.1, 1), *, repeats: int | None = None
) -> IdlePenalty:
    """Time a function's first call, its steady state, and its first call after each pause.

        print(gs.idle_penalty(lambda: model(batch)))

    Pass a function that has not run yet, or its first call will look cheap. It really runs, many
    times. The random state is restored at the end.

    Args:
        fn: called with no arguments. It may run backward.
        gaps: the pauses to try, in seconds.
        repeats: how often to try each. The default is what fits in ten seconds, from 3 to 20.
            A verdict needs at least 10.
    """
    check_callable(fn, "idle_penalty()'s first argument")
    lengths = _checked_gaps(gaps)
    if repeats is not None:
        check_count("repeats", repeats)
    with outer_recording_paused(), RandomState():
        return _measure(fn, lengths, repeats)


def _measure(fn: StepFunction, gaps: list[float], repeats: int | None) -> IdlePenalty:
    first = time_call(fn)
    step = record_calls(record(ops=True), fn).step
    warm_calls = _clipped(_WARM_SECONDS, time_call(fn).step, 2, _WARM_CALLS)
    trials = _trials(partial(_trial, fn, warm_calls), gaps, repeats)
    pauses = [_after_pause(gap, trials[gap]) for gap in gaps]

    profiled = _most_telling(pauses)
    count = min(_PROFILED_REPEATS, len(trials[profiled.gap]))
    profiles = [profiles_around(fn, partial(_pause, profiled.gap)) for _ in range(count)]
    warm, cold = zip(*profiles, strict=True)
    with_kernels = replace(profiled, time=replace(profiled.time, device_seconds=kernel_time(cold)))
    steady = _median_time([before for pairs in trials.values() for before, _ in pairs])
    return IdlePenalty(
        first_call=_median_time([first]),
        steady=replace(steady, device_seconds=kernel_time(warm)),
        pauses=tuple(with_kernels if pause is profiled else pause for pause in pauses),
        operations=penalties(warm, cold),
        profiled_gap=profiled.gap,
        device=step.device,
        notes=step.notes if step.operations is None or step.passes else (),
        environment=environment(),
    )


def _trials(
    trial: Callable[[float], Trial], gaps: list[float], repeats: int | None
) -> dict[float, list[Trial]]:
    """Try each gap once to learn its cost, and repeat them in random order to spread drift."""
    trials: dict[float, list[Trial]] = {gap: [] for gap in gaps}

    def count(seconds: float) -> int:
        return repeats or _clipped(_SECONDS_PER_GAP, seconds, _FEWEST_REPEATS, _MOST_REPEATS)

    began = perf_counter()
    with progress_bar("Pausing", sum(gap * count(gap) for gap in gaps)) as show:
        pending = []
        for gap in gaps:
            trials[gap].append(trial(gap))
            pending += [gap] * (count(max(gap, 3 * trials[gap][0][0].step)) - 1)
            show(perf_counter() - began)
        random.Random().shuffle(pending)
        for gap in pending:
            trials[gap].append(trial(gap))
            show(perf_counter() - began)
    return trials


def _trial(fn: StepFunction, warm_calls: int, gap: float) -> Trial:
    warm = [time_call(fn) for _ in range(warm_calls)]
    _pause(gap)
    return warm[-1], time_call(fn)


def _after_pause(gap: float, trials: list[Trial]) -> AfterPause:
    before, after = zip(*trials, strict=True)
    # Blocks of one: the slow call is what is being looked for, so no minimum may hide it.
    timing = judge([call.step for call in before], [call.step for call in after], block=1)
    return AfterPause(gap, _median_time(after), timing)


def _most_telling(pauses: list[AfterPause]) -> AfterPause:
    """Pick the shortest pause that brings nearly the whole penalty, as each repeat sits it out."""
    worst = max(pause.penalty_seconds for pause in pauses)
    return next((p for p in pauses if p.penalty_seconds >= 0.8 * worst), pauses[0])


def _pause(gap: float) -> None:
    if gap:  # Even sleep(0) gives the core away.
        sleep(gap)


def _median_time(calls: Sequence[CallTimes]) -> CallTime:
    return CallTime(median(c.step for c in calls), median(c.host_step for c in calls))


def _clipped(budget: float, each: float, fewest: int, most: int) -> int:
    """Count how many things of `each` seconds fit in the budget, within limits."""
    return most if each * most <= budget else max(fewest, int(budget / each))


def _checked_gaps(gaps: Iterable[float]) -> list[float]:
    expected = f"gaps must be pauses in seconds, such as (0, 0.1, 1), not {gaps!r}"
    lengths = list(gaps) if isinstance(gaps, Iterable) else None
    if lengths is None or not all(isinstance(gap, Real) for gap in lengths):
        raise TypeError(expected)
    if not lengths or not all(0 <= gap < math.inf for gap in lengths):
        raise ValueError(expected)
    return sorted(set(map(float, lengths)))
