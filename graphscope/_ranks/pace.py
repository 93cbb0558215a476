"""How long each rank works before it waits for the others, and who holds them up."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from graphscope._data.ranks import Pace
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.timing import median_of_known

# A straggler needs both this many times as long as the typical rank, and this much longer.
SLOWER, SECONDS_LONGER = 1.25, 0.005


def pace_of(rank: int, recording: Recording) -> Pace | None:
    timed = [step for step in recording.steps if step.backward_seconds and not step.error]
    steps = timed[1:] or timed  # The first step warms up.
    if not steps:
        return None
    return Pace(
        rank=rank,
        own_seconds=median(map(_own_seconds, steps)),
        idle_seconds=median_of_known(step.idle_seconds for step in steps),
        forward_seconds=median_of_known(step.forward_seconds for step in steps),
        backward_seconds=median_of_known(step.backward_seconds for step in steps),
    )


def typical(paces: Sequence[Pace]) -> Pace | None:
    """Return the median rank; of two, the quicker."""
    ordered = sorted(paces, key=lambda pace: (pace.own_seconds, pace.rank))
    return ordered[(len(ordered) - 1) // 2] if len(ordered) > 1 else None


def stragglers(paces: Sequence[Pace]) -> tuple[Pace, ...]:
    if (usual := typical(paces)) is None:
        return ()
    bar = max(usual.own_seconds * SLOWER, usual.own_seconds + SECONDS_LONGER)
    slow = (pace for pace in paces if pace.own_seconds > bar)
    return tuple(sorted(slow, key=lambda pace: pace.own_seconds, reverse=True))


def _own_seconds(step: Step) -> float:
    """DDP waits for the other ranks at the end of the pass, which counts for the last node."""
    started, seconds = step.nodes.measures.started, step.nodes.measures.seconds
    waiting = 0.0 if np.isnan(started).all() else np.nan_to_num(seconds[np.nanargmax(started)])
    parts = (step.idle_seconds, step.forward_seconds, step.backward_seconds)
    return sum(filter(None, parts)) - float(waiting)
