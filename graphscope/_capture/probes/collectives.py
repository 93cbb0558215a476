"""Logs the collectives that this rank makes, and the line at which it stands still."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.optim import Optimizer

from graphscope._capture import distributed
from graphscope._capture.distributed import ProcessGroup
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.loop.sampler import stack_of
from graphscope._data.collectives import (
    POINT_TO_POINT,
    Collective,
    CollectiveSite,
    GroupLog,
    Standstill,
)
from graphscope._data.facts import Fact
from graphscope._data.location import Location

# Ranks stop at their first mismatch, or as far beyond it as a GPU's queue lets the host run ahead.
LATEST = 256
MOST_SITES = 256
# A program that makes groups without end keeps the logs of the first ones.
MOST_GROUPS = 64
# Long enough that a step of ordinary length is no standstill. It only decides what is written down.
STILL_SECONDS = 2.0


class _GroupCalls:
    """The log of one group, in bounded memory."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = distributed.described(group)
        self.count = self.backend_count = distributed.collectives_made(group)
        self.is_calling = False
        """Whether a call is under way, for which the backend may count more than one."""
        self._latest: deque[Collective] = deque(maxlen=LATEST)
        self.sites: dict[object, CollectiveSite] = {}

    def add(self, call: Collective, step: int, times: int = 1) -> None:
        if call.kind not in POINT_TO_POINT:
            self.count += times
            self._latest.extend([call] * min(times, LATEST))
        key = call.kind, call.location, call.in_backward
        if site := self.sites.get(key):
            larger = max(site.collective, call, key=lambda each: each.elements or 0)
            steps = site.steps + (step != site.last_step)
            self.sites[key] = CollectiveSite(larger, site.first_step, step, steps)
        elif len(self.sites) < MOST_SITES:
            self.sites[key] = CollectiveSite(call, step, step, 1)

    def unseen(self, group: ProcessGroup) -> int:
        """Count the collectives that torch has made outside Python since the last one logged."""
        return 0 if self.is_calling else distributed.collectives_made(group) - self.backend_count

    def log(self) -> GroupLog:
        return GroupLog(self.group, self.count, tuple(self._latest), (*self.sites.values(),))


class Collectives(Probe):
    """Calls from Python are seen as they begin. The others show in the backend's own count."""

    gives = "collectives"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.on_new_line: Callable[[list[GroupLog]], None] | None = None
        self._live: WeakKeyDictionary[ProcessGroup, _GroupCalls] = WeakKeyDictionary()
        self._logs: list[_GroupCalls] = []
        self._step = -1
        self._backward_at: list[Location | None] = []
        """The line of each pass that is running."""
        self._thread: int | None = None
        self._last_progress = time.monotonic()
        self._stood_at: Location | None = None

    def resume(self) -> None:
        self._thread = threading.get_ident()
        self._catch_up()

    def thread_changed(self) -> None:
        self._thread = threading.get_ident()

    def pause(self) -> None:
        self._stood_at = self._standstill()
        self._catch_up(self._stood_at)
        self._thread = None
        self._live.clear()

    def step_ended(self, index: int) -> None:
        self._step = index
        self._catch_up()

    def before_pass(self, run: Pass) -> None:
        self._catch_up()
        self._backward_at.append(run.location)

    def after_pass(self, run: Pass) -> None:
        self._catch_up()
        del self._backward_at[-1:]

    def before_update(self, optimizer: Optimizer) -> None:
        self._catch_up()

    def collective_began(
        self, kind: str, group: ProcessGroup, given: Sequence[Tensor], written: Sequence[Tensor]
    ) -> None:
        self._catch_up()
        if calls := self._live.get(group):
            location = self.context.lines.here() or self._pass_line()
            elements = sum(tensor.numel() for tensor in given)
            known = len(calls.sites)
            calls.add(Collective(kind, location, elements, bool(self._backward_at)), self._step)
            calls.is_calling = True
            if self.on_new_line and len(calls.sites) > known:
                self.on_new_line([each.log() for each in self._logs])

    def collective_returned(self, group: ProcessGroup) -> None:
        if calls := self._live.get(group):
            calls.is_calling, calls.backend_count = False, distributed.collectives_made(group)

    def facts(self) -> Iterator[Fact]:
        """Another thread may ask while the rank hangs, so this changes no log."""
        stood_at = self._stood_at if self._thread is None else self._standstill()
        unseen = {calls: calls.unseen(group) for group, calls in self._live.items()}
        for calls in self._logs:
            log, more = calls.log(), unseen.get(calls, 0)
            latest = (self._unseen_call(stood_at),) * min(more, LATEST)
            yield replace(log, count=log.count + more, latest=log.latest + latest)
        if stood_at:
            yield Standstill(stood_at)

    def _catch_up(self, location: Location | None = None) -> None:
        """Notice new groups, and log what torch has made on the known ones outside Python."""
        self._last_progress = time.monotonic()
        for group in distributed.process_groups():
            if calls := self._live.get(group):
                if times := calls.unseen(group):
                    calls.add(self._unseen_call(location), self._step, times)
                    calls.backend_count += times
            elif len(self._logs) < MOST_GROUPS:
                self._logs.append(_GroupCalls(group))
                self._live[group] = self._logs[-1]

    def _unseen_call(self, location: Location | None) -> Collective:
        return Collective(None, self._pass_line() or location, None, bool(self._backward_at))

    def _pass_line(self) -> Location | None:
        return self._backward_at[0] if self._backward_at else None

    def _standstill(self) -> Location | None:
        """Return the line of the training thread, if this is a job that has made no progress."""
        if not self._live or time.monotonic() - self._last_progress < STILL_SECONDS:
            return None
        return self.context.lines.traced(stack_of(self._thread) or (), None)
