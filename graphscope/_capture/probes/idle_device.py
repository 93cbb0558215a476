"""Measures how long a GPU stands idle between steps, and notes the waits that empty its queue.

It reads one mark after a step's last work, and one before the next forward pass. Gaps between the
kernels of a pass are not seen.
"""

import statistics
import time
from collections import Counter, deque
from dataclasses import replace
from typing import NamedTuple

import torch
from torch.optim import Optimizer

from graphscope._capture.devices import Mark, Marks, is_capturing, seconds_between, stream_of
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._data.location import Location
from graphscope._data.step import Step
from graphscope._data.time import Time

# The median of the latest gaps is taken, so that warm-up or a checkpoint does not stand for all.
_FEWEST_GAPS, _MOST_GAPS = 3, 256
# A wait counts as forced in every step if this share has it. The last step may be cut short.
_NEARLY_ALL = 0.75


class _End(NamedTuple):
    """Where a step's work ended. It holds `marks`, so that no one uses its mark again."""

    marks: Marks
    mark: Mark
    stream: torch.Stream
    host_time: float


class _Gap(NamedTuple):
    """The stretch from the end of one step's work to the start of the next one's."""

    end: _End
    start: Mark
    own_seconds: float
    """What our own work added to it."""
    host_seconds: float
    """What the program took for it."""
    after_opening: Mark | None = None
    """Where it ends instead, if the next step turns out to have begun with logging."""


class IdleDevice(Probe):
    """Measures how long the device waits between steps, for `Recording.time`."""

    gives = "the device's idle time"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._device: torch.device | None = None
        self._index = -1
        self._end: _End | None = None
        self._gaps: deque[tuple[float, set[Location | None]]] = deque(maxlen=_MOST_GAPS)
        """The idle seconds before each measured step, and the lines at which that step waited."""

    def after_pass(self, run: Pass) -> None:
        self._device = run.draft.device

    def step_ended(self, index: int) -> None:
        self._index = index
        self._mark_end()

    def after_update(self, optimizer: Optimizer) -> None:
        self._mark_end()

    def forward_began(self, draft: StepDraft) -> None:
        end, self._end = self._end, None
        if end and draft.idle_seconds is not None and not is_capturing():
            own_seconds = max(time.perf_counter() - end.host_time - draft.idle_seconds, 0)
            draft.kept[_Gap] = _Gap(
                end, draft.marks.mark(end.stream), own_seconds, draft.idle_seconds
            )

    def opening_ended(self, draft: StepDraft) -> None:
        if (gap := draft.kept.get(_Gap)) and not is_capturing():
            draft.kept[_Gap] = gap._replace(after_opening=draft.marks.mark(gap.end.stream))

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        if (gap := draft.kept.pop(_Gap, None)) and draft.marks.reached:
            if draft.opened_with_logging and gap.after_opening is not None:
                gap = gap._replace(start=gap.after_opening, host_seconds=draft.idle_seconds)
            # Beyond what the host took, the device must have had work that was queued meanwhile.
            idle = min(seconds_between(gap.end.mark, gap.start) - gap.own_seconds, gap.host_seconds)
            self._gaps.append((max(idle, 0), {read.location for read in step.host_reads}))

    def added_to(self, account: Time) -> Time:
        """Return a run's time with the device's idle time, and with the forced waits marked."""
        if len(gaps := [*self._gaps]) < _FEWEST_GAPS:
            return account
        idle = statistics.median(seconds for seconds, _ in gaps) * self._index
        waits = Counter(location for _, locations in gaps for location in locations)
        lines = tuple(
            replace(line, activity="forced wait")
            if line.phase != "evaluation" and waits[line.location] >= _NEARLY_ALL * len(gaps)
            else line
            for line in account.lines
        )
        return replace(account, lines=lines, idle_seconds=min(idle, account.training_seconds))

    def _mark_end(self) -> None:
        self._end, context = None, self.context
        is_wanted = (
            context.options.forward and context.wants(self._index + 1) and not is_capturing()
        )
        if is_wanted and self._device and (stream := stream_of(self._device)) is not None:
            marks = Marks()
            self._end = _End(marks, marks.mark(stream), stream, time.perf_counter())
