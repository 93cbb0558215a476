"""Hears of branches through `sys.monitoring`, beside any debugger or coverage tool (3.12+)."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

from graphscope._closures.tracer.tally import Tally

# The others are reserved for debuggers, coverage, profilers and optimizers.
_FREE_IDS = (4, 3)

_monitoring: Any = getattr(sys, "monitoring", None)


@contextmanager
def monitored(tally: Tally) -> Iterator[None]:
    """Tell a tally of every branch that this thread takes during the block."""
    tool = _claim_id()
    if tool is None:
        tally.gave_way = "other tools hold the free ids of sys.monitoring"
        yield
        return
    listener, events = _Listener(tally, tool), _monitoring.events
    callbacks = {
        events.PY_START: listener.on_start,
        events.PY_RESUME: listener.on_start,
        events.BRANCH: listener.on_branch,
        events.LINE: listener.on_line,
    }
    try:
        for event, callback in callbacks.items():
            _monitoring.register_callback(tool, event, callback)
        _monitoring.set_events(tool, events.PY_START | events.PY_RESUME)
        yield
    finally:
        _monitoring.set_events(tool, 0)
        for code in listener.watched.values():
            _monitoring.set_local_events(tool, code, 0)
        for event in callbacks:
            _monitoring.register_callback(tool, event, None)
        _monitoring.free_tool_id(tool)


def _claim_id() -> int | None:
    for tool in _FREE_IDS:
        with suppress(ValueError):
            _monitoring.use_tool_id(tool, "graphscope")
            return tool
    return None


class _Listener:
    """The callbacks. None returns DISABLE, which could be undone only for all tools at once."""

    def __init__(self, tally: Tally, tool: int) -> None:
        self.watched: dict[int, CodeType] = {}
        self._tally, self._tool = tally, tool
        self._thread = threading.get_ident()

    def on_start(self, code: CodeType, _offset: int) -> None:
        if id(code) in self.watched or threading.get_ident() != self._thread:
            return
        if plan := self._tally.plan(sys._getframe(1)):
            self.watched[id(code)] = code
            events = _monitoring.events
            wanted = events.BRANCH | (events.LINE if plan.entries else 0)
            _monitoring.set_local_events(self._tool, code, wanted)

    def on_branch(self, code: CodeType, offset: int, destination: int) -> None:
        plan = self._tally.known_plan(code)
        if plan and (choice := plan.choices.get(offset)) and threading.get_ident() == self._thread:
            stayed = destination == choice.following
            self._tally.decide(choice.site, choice.if_following if stayed else choice.if_target)

    def on_line(self, code: CodeType, line: int) -> None:
        plan = self._tally.known_plan(code)
        if plan and line in plan.entries and threading.get_ident() == self._thread:
            self._tally.decide(plan.entries[line], True)
