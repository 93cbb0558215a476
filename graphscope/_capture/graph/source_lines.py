"""Finds the user's lines behind a call, and keeps the code around them."""

import copy
import inspect
import linecache
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from graphscope._data.location import Location

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2], Path(copy.__file__))
_HANDLERS = frozenset({"__torch_function__", "__torch_dispatch__"})
_CONTEXT_LINES = 12
_TRACED_CONTEXT_LINES = 2  # A compiler does not say where the function begins and ends.
# Recursion can make stacks of any depth, and a new one for every call.
_DEEPEST = 100
_MOST_STACKS = 20_000


class SourceLines:
    """Makes a `Location` of a stack of frames, once for each stack."""

    def __init__(self) -> None:
        self.sources: dict[str, dict[int, str]] = {}
        self.literals: dict[Location | None, frozenset[float]] = {}
        """The numbers that are written out in the function of each line."""
        self._is_users: dict[str, bool] = {}
        self._lines: dict[tuple[str, int], Location] = {}
        self._callers: dict[tuple[Location, ...], tuple[Location, ...]] = {}
        self._stacks: dict[tuple[int, ...], tuple[Location, object]] = {}
        """By the ids of code objects and of an outer line, which each entry keeps in use."""
        self._outside: dict[int, Location | None] = {}
        """The line that called each running frame that was noted, by the frame's id."""

    def here(self) -> Location | None:
        """Return the innermost line outside torch and graphscope, with its callers."""
        return self.of(sys._getframe(1))

    def of(self, frame: FrameType | None) -> Location | None:
        """Return the user's line at or above a frame. Equal stacks mostly give the same object.

        It runs for every call, so it is written for speed.
        """
        is_users, outside, outer = self._is_users, self._outside, None
        frames: list[FrameType] = []
        key: tuple[int, ...] = ()
        while frame is not None:
            code = frame.f_code
            try:
                wanted = is_users[code.co_filename]
            except KeyError:
                wanted = self.is_users(frame)
            if not wanted:
                if id(frame) in outside:
                    outer = outside.get(id(frame))
                    break
            elif (name := code.co_name) not in _HANDLERS:
                # `f_lineno` searches the function's line table each time; `f_lasti` is at hand.
                key += (id(code), frame.f_lasti)
                frames.append(frame)
                if len(frames) == _DEEPEST or (name == "<module>" and _is_main(frame)):
                    break
            frame = frame.f_back
        if not frames:
            return outer
        key += (id(outer),)
        return (self._stacks.get(key) or self._add_stack(key, frames, outer))[0]

    def traced(self, frames: Sequence[tuple[str, int]], outer: Location | None) -> Location | None:
        """Return the user's line among a compiler's, innermost first, below the line `outer`."""
        stack = [self._line(*frame) for frame in frames if not _is_library(frame[0])]
        return self._stacked(stack, outer) if stack else outer

    def enter(self, frame: FrameType, *, is_outermost: bool) -> Location | None:
        """Return the line that called a frame of ours. Until `leave`, walks can stop at it."""
        if is_outermost:  # An interrupt can skip `leave`, and the id of a dead frame is used again.
            self._outside.clear()
        self._outside[id(frame)] = line = self.of(frame.f_back)
        return line

    def leave(self, frame: FrameType) -> None:
        self._outside.pop(id(frame), None)

    def is_users(self, frame: FrameType) -> bool:
        """Say whether a frame runs neither torch, nor graphscope, nor code that torch made."""
        file = frame.f_code.co_filename
        if file not in self._is_users:
            is_generated = str(frame.f_globals.get("__name__")).startswith("torch.")
            self._is_users[file] = not (is_generated or _is_library(file))
        return self._is_users[file]

    def decorated(self) -> Location | None:
        """Return the line of a decorator such as `@torch.no_grad()`, if one is being entered."""
        for frame in self._library_frames():
            if frame.f_code.co_name == "decorate_context":
                function = local_variable(frame, "func")
                code = getattr(function, "__code__", None)
                if code is not None and not _is_library(code.co_filename):
                    namespace = getattr(function, "__globals__", None)
                    return self._line(code.co_filename, code.co_firstlineno, code, namespace)
        return None

    def is_inside(self, name: str) -> bool:
        """Say whether the user's line has called torch's function of this name."""
        return any(frame.f_code.co_name == name for frame in self._library_frames())

    def _library_frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not self.is_users(frame):
            yield frame
            frame = frame.f_back

    def _add_stack(
        self, key: tuple[int, ...], frames: list[FrameType], outer: Location | None
    ) -> tuple[Location, object]:
        if len(self._stacks) >= _MOST_STACKS:
            self._stacks.clear()
            self._callers.clear()
        stack = [
            self._line(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code, frame.f_globals)
            for frame in frames
        ]
        line = self._stacked(stack, outer)
        self.literals.setdefault(line, _literals(frames[0].f_code))
        self._stacks[key] = entry = line, (outer, [frame.f_code for frame in frames])
        return entry

    def _stacked(self, stack: list[Location], outer: Location | None) -> Location:
        """Return the first of these lines, with the others and then `outer` as its callers."""
        if outer is not None:
            stack += (self._lines[outer.file, outer.line], *outer.callers)
        callers = tuple(stack[1:_DEEPEST])
        return replace(stack[0], callers=self._callers.setdefault(callers, callers))

    def _line(
        self, file: str, number: int, code: CodeType | None = None, namespace: Any = None
    ) -> Location:
        """Return a line without callers, and keep the text around it, within its function."""
        if (file, number) not in self._lines:
            first, last = number - _TRACED_CONTEXT_LINES, number + _TRACED_CONTEXT_LINES
            if code:
                end = max((line for _, _, line in code.co_lines() if line), default=number)
                first = max(code.co_firstlineno, number - _CONTEXT_LINES)
                last = min(end, number + _CONTEXT_LINES)
            if file not in self.sources:
                linecache.checkcache(file)
            text, excerpt = linecache.getlines(file, namespace), self.sources.setdefault(file, {})
            for line in range(max(first, 1), min(last, len(text)) + 1):
                excerpt[line] = text[line - 1].rstrip()
            source = excerpt.get(number, "").strip() or None
            self._lines[file, number] = Location(file, number, source, _cell(file))
        return self._lines[file, number]


def local_variable(frame: FrameType, name: str) -> Any:
    """Read one variable of a running frame, and leave no reference to the others behind."""
    variables = frame.f_locals
    value = variables.get(name)
    # Before Python 3.13 a function's are a copy that stays on the frame, and would keep tensors
    # alive. It is left alone if anyone else has it: ours, the frame's and the call's make three.
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(variables) <= 3:
        variables.clear()
    return value


@lru_cache(maxsize=256)
def _literals(code: CodeType) -> frozenset[float]:
    groups = (value if type(value) is tuple else (value,) for value in code.co_consts)
    return frozenset(value for group in groups for value in group if type(value) in (int, float))


def _is_main(frame: FrameType) -> bool:
    """Say whether it is the script or the cell itself. Frames further out only started it."""
    return frame.f_globals.get("__name__") == "__main__"


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    return file.startswith("<eval_with_key>") or any(map(Path(file).is_relative_to, _LIBRARIES))


def _cell(file: str) -> str | None:
    """Return the name of the notebook cell that a file stands for, as "In[3]"."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(file)
    return name[1] if name else None
