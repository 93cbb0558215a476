"""Finds the line that stores a tensor with its history, such as `losses.append(loss)`.

No torch function runs on that line, so it takes a trace function. That is set for a step or two,
once history is seen to pile up, and never in place of a debugger's. After each line of the user's,
it looks into the containers that the line names.
"""

import dis
import gc
import inspect
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from graphscope._capture.graph.source_lines import SourceLines, local_variable
from graphscope._capture.provenance.records import Provenances
from graphscope._capture.torch_private import never_compiled
from graphscope._data.location import Location

_CONTAINERS: tuple[Any, ...] = (list, dict, deque, set)
_NOT_DATA = (type, ModuleType, FunctionType, nn.Module, str, int, float)
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LONGEST, _AT_EACH_END, _MOST_OBJECTS, _MOST_LINES = 100_000, 16, 512, 20_000


class LeakSite:
    """Traces the user's lines, and leaves the one that stores history in `found`."""

    def __init__(self, known: Provenances, lines: SourceLines, age: str = "step") -> None:
        """`age` is the attribute of a tensor's provenance that tells older ones from newer."""
        self._age = attrgetter(age)
        self.found: tuple[Location, ...] = ()
        self._known, self._lines = known, lines
        self._since = self._lines_left = 0
        self._running: dict[int, Location | None] = {}

    def watch(self, step: int) -> None:
        """Look for the line that stores what is made after this step."""
        self._since, self._lines_left = step, _MOST_LINES
        if self.found:
            self.stop()
        elif sys.gettrace() is None:
            sys.settrace(self._on_event)
            for frame in self._traceable_frames():
                frame.f_trace = self._on_event
                self._running[id(frame)] = self._lines.of(frame)

    def stop(self) -> None:
        if sys.gettrace() == self._on_event:
            sys.settrace(None)
            for frame in self._traceable_frames():
                frame.f_trace = None
                local_variable(frame, "")  # Tracing has left a copy of its variables on it.
        self._running.clear()

    def _traceable_frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if self._is_traceable(frame):
                yield frame
            frame = frame.f_back

    def _is_traceable(self, frame: FrameType) -> bool:
        """Say whether it is the user's, and no generator, whose variables `stop` could not free."""
        return self._lines.is_users(frame) and not frame.f_code.co_flags & _SUSPENDING

    @never_compiled
    def _on_event(self, frame: FrameType, event: str, value: object) -> Any:
        try:
            if event == "call":
                wanted = self._lines_left > 0 and self._is_traceable(frame)
                return self._on_event if wanted else None
            # Before Python 3.13 this is a copy, and reading it again lets go of what was deleted.
            variables = frame.f_locals
            if self._lines_left > 0:
                self._follow(frame, variables, event)
        except Exception:  # It would be raised in the user's code. The leak goes without this line.
            self._lines_left = 0
        return self._on_event

    def _follow(self, frame: FrameType, variables: object, event: str) -> None:
        self._lines_left -= 1
        line = self._running.pop(id(frame), None)
        if line is not None and any(
            map(self._piles_up, _named_containers(frame, variables, line.line))
        ):
            self.found, self._lines_left = (line,), 0
        elif event == "line":
            self._running[id(frame)] = self._lines.of(frame)

    def _piles_up(self, container: object) -> bool:
        """Whether it holds new history beside that of an earlier step, from the same line."""
        steps, is_new = defaultdict(set), set()
        for origin in filter(None, map(self._known.of, _tensors_inside(container))):
            if origin.number:
                steps[origin.location].add(self._age(origin))
                if self._age(origin) > self._since:
                    is_new.add(origin.location)
        return any(len(steps[line]) > 1 for line in is_new)


def _named_containers(frame: FrameType, variables: object, line: int) -> list[object]:
    """`self.log["loss"].append(x)` names `self.log`. No attribute is computed to find it."""
    names = _names_by_line(frame.f_code).get(line, ())
    spaces: list[Any] = [variables, frame.f_globals]
    containers = []
    for _ in range(3):
        named = [space[name] for space in spaces for name in names if name in space]
        containers += [value for value in named if issubclass(type(value), _CONTAINERS)]
        owners = (value for value in named if type(value).__dictoffset__)
        spaces = [
            object.__getattribute__(o, "__dict__") for o in owners if not issubclass(type(o), type)
        ]
    return containers


@lru_cache(maxsize=256)
def _names_by_line(code: CodeType) -> dict[int | None, set[str]]:
    names: dict[int | None, set[str]] = defaultdict(set)
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        if instruction.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
            named = instruction.argval
            names[line].update(named if isinstance(named, tuple) else [named])
    return names


def _tensors_inside(container: object) -> Iterator[Tensor]:
    """Yield the tensors among a container's first and last items, and in whatever those hold."""
    pending = deque([container])
    for _ in range(_MOST_OBJECTS):
        if not pending:
            return
        item = pending.popleft()
        kind = type(item)
        if issubclass(kind, Tensor):
            yield item  # type: ignore[misc]
        elif not issubclass(kind, _NOT_DATA) and not (kind in _CONTAINERS and len(item) > _LONGEST):  # type: ignore[arg-type]
            parts = gc.get_referents(item)
            pending += parts[:_AT_EACH_END] + parts[_AT_EACH_END:][-_AT_EACH_END:]
