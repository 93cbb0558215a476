"""Calls that run under a recording, apart from the timing rounds."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

from graphscope._capture import LiveRecording, outer_recording_paused
from graphscope._compare.program import Program
from graphscope._compare.random_state import RandomState
from graphscope._compare.stopwatch import CallTimes, time_call
from graphscope._data.nodes import total
from graphscope._data.recording import Recording, why_incomplete
from graphscope._data.step import Step
from graphscope._record import record

# A GPU whose kernels fill less of a step than this spends the rest waiting for the host.
_BUSY_SHARE = 0.6
# Without kernel times: a host that queues work for this much of a step is never far ahead.
_QUEUEING_SHARE = 0.9


class RecordedCalls(NamedTuple):
    recording: Recording
    seconds: float
    """The last call's time, less what recording added to its backward passes."""
    cost: float
    """The time of all the calls, of recording them and of reading the result."""

    @property
    def step(self) -> Step:
        return self.recording.steps[-1]


def record_calls(recording: LiveRecording, *calls: Callable[[], object]) -> RecordedCalls:
    """Make one step of each call. The last result is kept, as it may hold the step's graph."""
    began = perf_counter()
    results: list[object] = []

    def keep(call: Callable[[], object]) -> None:
        results.append(call())

    with recording:
        for call in calls:
            results.clear()
            with recording.step():
                times = time_call(partial(keep, call))
    if reason := why_incomplete(recording):
        raise RuntimeError(f"the step could not be recorded: {reason}")
    backward = recording.steps[-1].backward_seconds or 0
    return RecordedCalls(recording, times.step - times.backward + backward, perf_counter() - began)


def record_values(programs: Sequence[Program]) -> list[Recording]:
    """Record each program once from the caller's random state, which is then put back."""
    recordings: list[Recording] = []
    for program in programs:
        with outer_recording_paused(), RandomState(), record(values=True) as recording:
            program()
        recordings.append(recording)
    return recordings


def kernel_seconds(step: Step) -> float | None:
    """Add up the time of the CUDA kernels of forward and backward."""
    if step.operations is None:
        return None
    parts = [total(nodes.measures.kernel_seconds) for nodes in (step.operations, step.nodes)]
    return sum(filter(None, parts)) or None


def is_host_bound(step: Step, times: CallTimes) -> bool | None:
    """Return whether the GPU waits for the host, or None where nothing tells."""
    if step.device == "cpu":
        return None
    seconds = times.forward + times.backward
    if (kernels := kernel_seconds(step)) is not None:
        return kernels < _BUSY_SHARE * seconds
    if times.host_forward + times.host_backward < _QUEUEING_SHARE * seconds:
        return False
    return None if step.host_reads else True  # A host that reads values may be waiting itself.
