"""Keeps one process of a trial within its budget, and in step with the other ranks."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from graphscope._capture import Batch, Context, Epoch, Probe, stack_of
from graphscope._data.check import FEWEST_UPDATES, ShortenedEpochs
from graphscope._data.location import Location
from graphscope._run.crashes import Crashes, place_of
from graphscope._run.messages import Status
from graphscope._run.orders import Orders
from graphscope._run.pacing import is_due, is_too_long

# A thread is stuck if it has not moved for this long, nor for this multiple of its longest pause.
_STUCK_SECONDS, _STUCK_FACTOR = 10.0, 3
# The first iterations are the slowest, and to stop among them leaves no verdict. The command still
# ends a process that overruns its budget by more than the time of grace.
_FEWEST_ITERATIONS = FEWEST_UPDATES + 1


class _Start(NamedTuple):
    """The state of the run when an epoch's first batch was done, along with its one-off work."""

    time: float
    steps: int
    updates: int


class Pacer(Probe):
    """Shortens epochs, and calls `stop` between two iterations once the budget is spent.

    `agree(topic, opinion)` returns the one decision that all processes get on that topic.
    """

    gives = "the pace of the trial"

    def __init__(
        self,
        context: Context,
        orders: Orders,
        agree: Callable[[Hashable, bool], bool],
        stop: Callable[[], None],
    ) -> None:
        super().__init__(context)
        self.crashes = Crashes()
        self._orders, self._agree, self._stop = orders, agree, stop
        self._steps = self._batches = 0
        self._began: float | None = None
        self._experiment_seconds = 0.0
        self._held_at: float | None = None
        self._is_over = False
        self._starts: WeakKeyDictionary[Epoch, _Start] = WeakKeyDictionary()
        self._lengths: WeakKeyDictionary[Epoch, int] = WeakKeyDictionary()
        self._shortened: dict[Location | None, ShortenedEpochs] = {}
        self._thread = threading.get_ident()
        self._position: object = None
        self._moved_at, self._longest_pause = time.monotonic(), 0.0

    def status(self) -> Status:
        """Describe where the process stands. It is meant to be called from another thread."""
        loop, seconds = self.context.loop, self._seconds()
        counts = loop.iteration, loop.epochs, loop.updates, self._steps
        return Status(loop.phase, *counts, seconds, None if seconds is None else self._stuck_at())

    def step_ended(self, index: int) -> None:
        if self._is_over:
            return
        self._note_training()
        self._steps += 1
        if self._orders.stop_after is not None:  # Steps that are counted follow without a gap.
            self.context.deepen()

    def iteration_ended(self, index: int) -> None:
        if self._is_over:
            return
        if not self._steps:  # Without an optimizer, `autograd.grad` ends no step.
            self._note_training()
        budget, count = self._orders.seconds, index + 1
        if budget is not None and is_due(count):
            is_spent = (self._seconds() or 0) >= budget
            fewest = max(self._orders.fewest_iterations, _FEWEST_ITERATIONS)
            if self._agree(count, is_spent and count >= fewest):
                self._stop()

    def epoch_began(self, epoch: Epoch) -> None:
        """Ask for the length now, since the program may let go of the loader and keep iterating."""
        if self._orders.shortens_epochs:
            with suppress(Exception):  # A dataset or a sampler without a length may raise anything.
                self._lengths[epoch] = len(epoch.loader)  # type: ignore[arg-type]

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        self._batches += 1
        if epoch.batches <= 2:
            self._starts[epoch] = _Start(self._now(), self._steps, self.context.loop.updates)
        elif self._may_shorten(epoch) and is_due(epoch.batches):
            topic = epoch.trains, epoch.number, epoch.batches
            if self._agree(topic, self._is_too_long(epoch)):
                epoch.end_early()
                shortened = ShortenedEpochs(epoch.location, epoch.batches, self._lengths.get(epoch))
                self._shortened.setdefault(epoch.location, shortened)

    def experiment_began(self) -> None:
        self._held_at = self._now()

    def experiment_ended(self) -> None:
        self._experiment_seconds = time.monotonic() - self._now()
        self._held_at = None

    def pause(self) -> None:
        """Stop pacing. The step and the iteration that a recording's end closes do not count."""
        self._is_over = True
        self.crashes.stop_watching()

    def resume(self) -> None:
        self._is_over = False

    def facts(self) -> Iterable[ShortenedEpochs]:
        return self._shortened.values()

    def _note_training(self) -> None:
        self._thread = threading.get_ident()
        if self._began is None and self._steps >= self.context.options.start:
            self._began = self._now()
        self.crashes.step_ended()

    def _now(self) -> float:
        """Read a clock that stands still during experiments, which have a budget of their own."""
        held_at = self._held_at  # The status thread reads it too.
        return time.monotonic() - self._experiment_seconds if held_at is None else held_at

    def _seconds(self) -> float | None:
        return None if self._began is None else self._now() - self._began

    def _may_shorten(self, epoch: Epoch) -> bool:
        """Return whether an epoch may end early: not before `--start`, nor if it prepares data."""
        has_begun = self._steps >= self.context.options.start
        return self._orders.shortens_epochs and has_begun and (epoch.trains or epoch.evaluates)

    def _is_too_long(self, epoch: Epoch) -> bool:
        start, seconds, steps = self._starts[epoch], self._orders.seconds, self._orders.stop_after
        by_time = (self._now() - start.time) / seconds if seconds else 0
        by_steps = (self._steps - start.steps) / steps if steps else 0
        updates = self.context.loop.updates
        return is_too_long(
            used=max(by_time, by_steps),
            batches=epoch.batches,
            length=self._lengths.get(epoch),
            trains=epoch.trains,
            updates=updates - start.updates if updates else self.context.loop.iteration,
        )

    def _stuck_at(self) -> Location | None:
        """Return the line at which the training thread hangs, if it does.

        A long evaluation or save keeps moving through its lines, and a hang does not.
        """
        if (stack := stack_of(self._thread)) is None:
            return None
        position = self._steps, self._batches, stack
        pause = time.monotonic() - self._moved_at
        if position != self._position:
            if self._position is not None:
                self._longest_pause = max(self._longest_pause, pause)
            self._position, self._moved_at = position, time.monotonic()
            return None
        is_stuck = pause > max(_STUCK_SECONDS, _STUCK_FACTOR * self._longest_pause)
        return place_of(stack) if is_stuck else None
