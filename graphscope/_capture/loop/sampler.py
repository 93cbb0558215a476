"""Samples one thread's stack from another, to find the lines that take the time."""

import _thread
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

from graphscope._capture.loop.timeline import Stack, Timeline

# A longer run needs fewer samples for the same precision.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SAMPLES_WANTED = 0.01, 0.1, 1000
# What a sample costs the program, with the two changes of thread.
_SAMPLE_SECONDS = 0.0002
# The part of an overhead budget that sampling may use.
_SHARE_OF_BUDGET = 0.1
# Python lets a busy thread go on for 5 ms, or until its next torch call, before another may run.
# Samples would then pile up on torch calls, and miss the plain Python between them.
_SWITCH_SECONDS = 0.0002
_DEEPEST = 200
# Programs can make new stacks without end. Past this many, only their innermost frames are kept.
_MOST_STACKS, _INNERMOST = 4000, 3

_CAPTURE = f"{Path(__file__).parents[1]}{os.sep}"


class Sampler:
    """Adds samples of the watched thread to a timeline, between `start` and `stop`."""

    def __init__(
        self, timeline: Timeline, after_sample: Callable[[], None], overhead: float | None = None
    ) -> None:
        self._affordable_pause = _SAMPLE_SECONDS / (_SHARE_OF_BUDGET * (overhead or 1))
        self.watched_thread: int | None = None
        self._timeline, self._after_sample = timeline, after_sample
        self._running = threading.Lock()
        """Held until `stop`. Pausing on it costs a fraction of pausing on an event."""
        self._ended = threading.Event()
        self._process: int | None = None
        """The id of the process in which the thread runs, if it does."""
        self._usual_switch = sys.getswitchinterval()
        self._has_paused_collector = False
        self._stacks: dict[Stack, Stack] = {}

    def start(self) -> None:
        """Start a thread that `threading` does not list, since programs wait for all of those."""
        self._running, self._ended = threading.Lock(), threading.Event()
        self._running.acquire()
        self._usual_switch = sys.getswitchinterval()
        _thread.start_new_thread(self._run, ())
        self._process = os.getpid()

    def stop(self) -> None:
        """End the thread. A forked process has none, and may have inherited its lock held."""
        if (process := self._process) is not None:
            self._process = None
            if process == os.getpid():
                self._running.release()
                self._ended.wait()
            elif self._has_paused_collector:  # It was forked in the middle of a sample.
                gc.enable()
            self._switch_quickly(False)

    def _run(self) -> None:
        try:
            self._sample_until_stopped()
        finally:
            self._ended.set()

    def _sample_until_stopped(self) -> None:
        timeline, last, others_before = self._timeline, self._timeline.now(), None
        while not self._running.acquire(timeout=self._pause(last)):
            # The time comes first. If a stall parts it from the stack, the sample weighs little.
            now = timeline.now()
            stack, others = self._look()
            # Among busy threads, the switch interval is part of the program's speed.
            self._switch_quickly(others == others_before)
            others_before = others
            if stack is not None and timeline.own_work.since is None:
                timeline.add_sample(now, now - last, stack)
                last = now
            self._after_sample()

    def _look(self) -> tuple[Stack | None, list[int]]:
        """Return the watched thread's stack, and where in their code the other threads stand."""
        # A collection would free the program's objects on this thread, and can deadlock here.
        self._has_paused_collector = gc.isenabled()
        if self._has_paused_collector:
            gc.disable()
        try:
            stack, positions = stack_of(self.watched_thread), _positions()
            own = threading.get_ident(), self.watched_thread
            others = [position for thread, position in positions if thread not in own]
        finally:
            if self._has_paused_collector:
                gc.enable()
            self._has_paused_collector = False
        if stack is not None and stack not in self._stacks:
            stack = stack if len(self._stacks) < _MOST_STACKS else stack[:_INNERMOST]
        return stack and self._stacks.setdefault(stack, stack), others

    def _switch_quickly(self, is_wanted: bool) -> None:
        is_quick = abs(sys.getswitchinterval() - _SWITCH_SECONDS) < 2e-6
        if is_wanted and sys.getswitchinterval() == self._usual_switch:
            sys.setswitchinterval(_SWITCH_SECONDS)
        elif is_quick and not is_wanted:
            sys.setswitchinterval(self._usual_switch)

    def _pause(self, elapsed: float) -> float:
        wanted = max(elapsed / _SAMPLES_WANTED, self._affordable_pause, _SHORTEST_PAUSE)
        return min(wanted, _LONGEST_PAUSE)


def _frames_when_asked() -> Iterator[Any]:
    """Return an iterator that gives the running frames by thread, once it is first advanced.

    A frame keeps its tensors alive, so the program must not go on while we hold one. Python can
    change threads between any two lines, but not inside one call of a built-in. Frames are
    therefore taken, read and dropped within a single `list()` over built-in iterators.
    """
    return starmap(sys._current_frames, [()])


def _positions() -> Iterator[tuple[int, int]]:
    """Return each thread with the instruction at which it stands."""
    threads = list(chain.from_iterable(_frames_when_asked()))
    frames = chain.from_iterable(map(methodcaller("values"), _frames_when_asked()))
    return zip(threads, list(map(attrgetter("f_lasti"), frames)), strict=False)


def stack_of(thread: int | None) -> Stack | None:
    """Return a thread's frames as far out as the main program, without graphscope's."""
    innermost = map(methodcaller("get", thread), _frames_when_asked())
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    read = list(map(attrgetter("f_code", "f_lineno", "f_globals"), frames))
    places: list[tuple[str, int]] = []
    for code, line, namespace in read[:_DEEPEST]:
        if not code.co_filename.startswith(_CAPTURE):
            places.append((code.co_filename, line or 0))
            if code.co_name == "<module>" and namespace.get("__name__") == "__main__":
                break
    return tuple(places) or None
