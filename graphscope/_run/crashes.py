"""Notices an exception that ends training, even if the program catches it and exits with 0.

Only a trace function sees an exception that is caught. It is set on the frames that lead to each
backward pass, and for their exceptions alone.
"""

import ast
import dis
import linecache
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from graphscope._capture import syntax_of
from graphscope._capture.torch_private import never_compiled
from graphscope._data.location import Location, library_path
from graphscope._run.messages import Crash

_OURS = str(Path(__file__).parent.parent)
# Mistakes in the code, which no count of batches brings about.
_MISTAKES = (NameError, AttributeError, TypeError, ImportError, ModuleNotFoundError)
# Nor does it decide whether a model runs, or whether a checkpoint can be written.
_CERTAIN_CALLS = tuple(
    call.__code__ for call in (torch.nn.Module._call_impl, torch.autograd.backward, torch.save)
)

_Site = tuple[CodeType, int]


class Crashes:
    """Keeps in `latest` the last exception that the training loop saw, until a step follows it."""

    def __init__(self) -> None:
        self.latest: Crash | None = None
        self._site: _Site | None = None
        self._routine: set[_Site | None] = set()
        """Instructions beside the training call whose exceptions the loop has survived."""
        self._training_at: dict[CodeType, int] = {}
        """For each function that leads to backward, the instruction that does."""

    def step_ended(self) -> None:
        """Watch the frames of the caller. Under a debugger or coverage, theirs is left in place."""
        self._routine.add(self._site)
        self.latest = None
        if sys.gettrace() not in (None, _ignore_call):
            return
        sys.settrace(_ignore_call)
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if not frame.f_code.co_filename.startswith(_OURS):
                frame.f_trace, frame.f_trace_lines = self._trace, False
                self._training_at[frame.f_code] = frame.f_lasti
            frame = frame.f_back

    def stop_watching(self) -> None:
        """Let Python run at full speed again."""
        if sys.gettrace() is _ignore_call:
            sys.settrace(None)

    @never_compiled
    def _trace(self, frame: FrameType, event: str, argument: Any) -> None:
        error = argument[1] if event == "exception" else None
        if not isinstance(error, Exception) or isinstance(error, StopIteration):
            return
        site = code, at = frame.f_code, frame.f_lasti
        training_at = self._training_at[code]
        is_in_loop = any(at in loop and training_at in loop for loop in _loops(code))
        line, training_line = _line_of(code, at), _line_of(code, training_at)
        is_near = is_in_loop or training_line in _catching_block(code.co_filename, line)
        if line == training_line or (is_near and site not in self._routine):
            self._site, self.latest = site, _crash(error, [*traceback.walk_tb(argument[2])])


def place_of(lines: Iterable[tuple[str, int]]) -> Location | None:
    """Return the first line of a stack that is the user's own, or else the first of any library."""
    theirs = [(file, line) for file, line in lines if not file.startswith(_OURS)]
    for file, line in sorted(theirs, key=lambda place: library_path(place[0]) is not None):
        return Location(file, line, linecache.getline(file, line).strip() or None)
    return None


@never_compiled
def _ignore_call(*_: object) -> None:
    """Trace no new frame. Python calls a frame's own trace function only if this one is set."""


def _crash(error: Exception, stack: list[tuple[FrameType, int]]) -> Crash:
    is_in_call = any(frame.f_code in _CERTAIN_CALLS for frame, _ in stack)
    text = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
    is_certain = is_in_call or type(error) in _MISTAKES
    lines = [(frame.f_code.co_filename, line) for frame, line in reversed(stack)]
    return Crash(type(error).__name__, text, place_of(lines), not is_certain)


@cache
def _loops(code: CodeType) -> list[range]:
    """List the stretches of bytecode that a jump leads back over."""
    jumps = (i for i in dis.get_instructions(code) if i.opcode in (*dis.hasjrel, *dis.hasjabs))
    return [range(jump.argval, jump.offset + 1) for jump in jumps if jump.argval < jump.offset]


@cache
def _catching_block(file: str, line: int | None) -> range:
    """Return the lines of the innermost statement that can catch an exception raised at a line.

    If it holds the training too, the exception skips the rest of that, such as a second stage.
    """
    tree = syntax_of(file)
    bodies = (node.body for node in ast.walk(tree) if _catches(node))  # type: ignore[attr-defined]
    blocks = (range(body[0].lineno, body[-1].end_lineno + 1) for body in bodies)
    return min((block for block in blocks if line in block), key=len, default=range(0))


def _catches(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any("suppress(" in ast.unparse(item) for item in node.items)
    return isinstance(node, ast.Try) and bool(node.handlers)


def _line_of(code: CodeType, offset: int) -> int | None:
    """A call reports one offset while it runs, and may report a neighbouring one when it raises."""
    return next((line for start, end, line in code.co_lines() if start <= offset < end), None)
