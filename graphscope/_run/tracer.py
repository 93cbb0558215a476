"""Steps through a program's own lines, to learn which of them run, and which first draws."""

import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from graphscope._data.location import Location, library_path
from graphscope._run.preparation import generator_state, generators_on_our_seed

# Each look reads three generators' states, which takes about 50 µs.
_MOST_LOOKS = 200_000
_OURS = __file__.rpartition("_run")[0]


@dataclass
class Trace:
    """What the program's own code did. Time is counted in lines run, and lines are (file, line)."""

    first_run: dict[tuple[str, int], int] = field(default_factory=dict)
    last_run: dict[tuple[str, int], int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each file that ran."""
    first_draw: tuple[str, Location] | None = None
    """The first generator that was used without a seed of the program's, and the line."""


class Tracer:
    """Fills a `Trace` from now on, until `is_over()` or `finish()`.

    That is slow, and displaces a debugger, so it is kept for a second start of the program.
    """

    def __init__(self, is_over: Callable[[], bool], *, seeks_draw: bool) -> None:
        self._trace, self._is_over, self._seeks_draw = Trace(), is_over, seeks_draw
        self._time = self._modules = 0
        self._running: tuple[str, int] | None = None
        self._states: dict[str, object] = {}
        sys.settrace(self._enter)

    def finish(self) -> Trace:
        sys.settrace(None)
        files = {file for file, _ in [*self._trace.first_run]}
        self._trace.sources = {file: "".join(linecache.getlines(file)) for file in files}
        return self._trace

    def _enter(self, frame: FrameType, *_: object) -> Any:
        return self._notice if _is_users(frame.f_code.co_filename) else None

    def _notice(self, frame: FrameType, event: str, _: object) -> Any:
        self._time += 1
        if self._seeks_draw and self._time < _MOST_LOOKS and not self._trace.first_draw:
            self._look_at_generators(frame.f_back if event == "return" else frame)
        if self._is_over():
            sys.settrace(None)
        elif event == "line":
            line = frame.f_code.co_filename, frame.f_lineno
            self._trace.first_run.setdefault(line, self._time)
            self._trace.last_run[line] = self._time
        return self._notice

    def _look_at_generators(self, coming: FrameType | None) -> None:
        """Blame the line that has just run for a draw, unless an import may have made that."""
        before, self._states = (
            self._states,
            {n: generator_state(n) for n in generators_on_our_seed()},
        )
        moved = [name for name, state in self._states.items() if state != before.get(name)]
        if moved and self._running and self._modules == len(sys.modules):
            source = linecache.getline(*self._running).strip() or None
            self._trace.first_draw = moved[0], Location(*self._running, source)
        while coming is not None and coming.f_trace is None:
            coming = coming.f_back
        self._running = coming and (coming.f_code.co_filename, coming.f_lineno)
        self._modules = len(sys.modules)


@cache
def _is_users(file: str) -> bool:
    return not (library_path(file) or file.startswith((_OURS, "<")))
