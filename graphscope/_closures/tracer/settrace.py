"""Hears of branches through `sys.settrace`, opcode by opcode (3.10 and 3.11).

A thread has one trace function. Coverage's is passed every event that it would have had. A debugger
needs the place for itself, and gets it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from graphscope._closures.tracer.plans import Choice, Plan
from graphscope._closures.tracer.tally import Tally

_DEBUGGER = (
    "a debugger or another tracer was active, and before Python 3.12 a thread has room for only one"
)


@contextmanager
def traced(tally: Tally) -> Iterator[None]:
    """Tell a tally of every branch that this thread takes during the block."""
    previous = sys.gettrace()
    if previous is not None and not _is_coverage(previous):
        tally.gave_way = _DEBUGGER
        yield
        return
    listener = _Listener(tally, previous)
    sys.settrace(listener)
    try:
        yield
    finally:
        current = sys.gettrace()
        if current is listener or current is None:
            sys.settrace(previous)
        if current is not listener:
            tally.gave_way = tally.gave_way or "the call replaced or removed the trace function"
        listener.release_frames()


def _is_coverage(tracer: object) -> bool:
    return type(getattr(tracer, "__self__", tracer)).__module__.partition(".")[0] == "coverage"


class _Listener:
    """The thread's trace function, which gives each frame of the user's a listener."""

    def __init__(self, tally: Tally, previous: Any) -> None:
        self.tally = tally
        self.frames: set[FrameType] = set()
        self._previous = previous

    def __call__(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_globals.get("__name__") == "bdb":  # A breakpoint(). It chokes on opcode events.
            self.tally.gave_way = _DEBUGGER
            self.release_frames()
        theirs = self._previous and self._previous(frame, event, argument)
        if self._previous:
            sys.settrace(self)  # Coverage puts itself back whenever it is called.
        plan = None if self.tally.gave_way else self.tally.plan(frame)
        if plan is None or not (plan.choices or plan.entries):
            return theirs
        self.frames.add(frame)
        frame.f_trace_opcodes = True
        return _FrameListener(self, plan, theirs)

    def release_frames(self) -> None:
        while self.frames:
            self.frames.pop().f_trace_opcodes = False


class _FrameListener:
    """One frame's trace function. The opcode after a jump shows which way that went."""

    def __init__(self, listener: _Listener, plan: Plan, theirs: Any) -> None:
        self._listener, self._plan, self._theirs = listener, plan, theirs
        self._decide = listener.tally.decide
        self._pending: Choice | None = None

    def __call__(self, frame: FrameType, event: str, argument: object) -> Any:
        if self._pending and event in ("opcode", "line"):
            self._settle(self._pending, frame.f_lasti)
        if event == "opcode":
            self._pending = self._plan.choices.get(frame.f_lasti)
            return self
        if self._theirs is not None:
            self._theirs = self._theirs(frame, event, argument) or self._theirs
        if event == "line" and frame.f_lineno in self._plan.entries:
            self._decide(self._plan.entries[frame.f_lineno], True)
        elif event == "return":  # Or a yield: the generator may go on after the tracing has ended.
            self._listener.frames.discard(frame)
            frame.f_trace_opcodes, frame.f_trace = False, self._theirs
            return None
        return self

    def _settle(self, choice: Choice, offset: int) -> None:
        """Count the jump that has just run. If its test raised, the frame is at neither end."""
        self._pending = None
        if offset == choice.following:
            self._decide(choice.site, choice.if_following)
        elif offset == choice.target:
            self._decide(choice.site, choice.if_target)
