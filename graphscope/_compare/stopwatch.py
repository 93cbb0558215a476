"""Times one call, with backward apart from forward, and with no hook on any node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import numpy as np

from graphscope._capture import around_passes, wait_for_devices


class CallTimes(NamedTuple):
    """Seconds until the work was done, and the seconds that the host took to queue it.

    Forward is all that comes before the last backward pass, less the earlier passes. A call that
    runs no pass is all forward, and its backward is zero.
    """

    forward: float
    backward: float
    step: float
    host_forward: float
    host_backward: float
    host_step: float


def time_call(function: Callable[[], object]) -> CallTimes:
    """Time a call in laps, which alternate between the user's code and backward passes."""
    queued, done = [], []

    def lap() -> None:
        """Waiting here keeps the work that one lap queued from being billed to the next."""
        queued.append(perf_counter())
        wait_for_devices()
        done.append(perf_counter())

    @contextmanager
    def own_lap() -> Iterator[None]:
        lap()
        try:
            yield
        finally:
            lap()

    with around_passes(own_lap):
        lap()
        result = function()
        lap()
        del result  # Freeing it is the caller's work, and so comes after the last lap.
    host = np.subtract(queued[1:], done[:-1])
    return CallTimes(*_phases(np.diff(done).tolist()), *_phases(host.tolist()))


def _phases(laps: list[float]) -> tuple[float, float, float]:
    return sum(laps[:-1:2] or laps), float(sum(laps[1::2])), sum(laps)
