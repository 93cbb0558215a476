"""Times the user's backward hooks, which would otherwise be billed to the node before them.

Python's profile function sees a hook however and whenever it was registered. It sees only the
calling thread, so a hook on a GPU's gradient stays with its node.
"""

import gc
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median_low
from time import perf_counter
from types import FrameType
from typing import NamedTuple

import torch

from graphscope._capture import around_passes
from graphscope._compare.program import StepFunction
from graphscope._data.comparison import Cause
from graphscope._data.location import Location

_TORCH = Path(torch.__file__).parent
# A hook is called by the engine, which Python enters in the first of these, or for a module.
_HOOK_CALLERS = (str(_TORCH / "autograd" / "graph.py"), str(_TORCH / "utils" / "hooks.py"))
_NOT_THE_USERS = (str(_TORCH), str(Path(__file__).parents[1]))


class HookTime(NamedTuple):
    """A hook's time in one step. These sort by their seconds."""

    seconds: float
    calls: int
    location: Location


def time_hooks(step: StepFunction) -> list[HookTime]:
    """Run one step, and return the time in each of its hooks."""
    clock = _Clock()
    with around_passes(clock.running):
        step()
    lines = (Location(*place, linecache.getline(*place).strip() or None) for place in clock.times)
    return [HookTime(sum(t), len(t), at) for at, t in zip(lines, clock.times.values(), strict=True)]


def usual_times(steps: Sequence[list[HookTime]]) -> list[HookTime]:
    """Give each hook its median time in these steps, so that a stall in one changes nothing."""
    readings: dict[Location, list[HookTime]] = defaultdict(list)
    for hook in chain.from_iterable(steps):
        readings[hook.location].append(hook)
    return [median_low(hooks) for hooks in readings.values()]


class _Clock:
    def __init__(self) -> None:
        self.times: dict[tuple[str, int], list[float]] = defaultdict(list)
        """By the file and first line of each hook, the seconds of each of its calls."""
        self._hook: FrameType | None = None
        self._began = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        if sys.getprofile() is not None:  # The user's own profiler could not be put back.
            yield
            return
        # The collector calls finalizers from wherever it happens to start, as if they were hooks.
        collecting = gc.isenabled()
        gc.disable()
        sys.setprofile(self._notice)
        try:
            yield
        finally:
            sys.setprofile(None)
            if collecting:
                gc.enable()

    def _notice(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and self._hook is None and _is_hook(frame):
            self._hook, self._began = frame, perf_counter()
        elif event == "return" and frame is self._hook:
            place, self._hook = (frame.f_code.co_filename, frame.f_code.co_firstlineno), None
            self.times[place].append(perf_counter() - self._began)


def _is_hook(frame: FrameType) -> bool:
    """Return whether torch has just called a hook. Its calls of the standard library are none."""
    file, caller = frame.f_code.co_filename, frame.f_back and frame.f_back.f_code.co_filename
    if caller not in _HOOK_CALLERS or file.startswith(_NOT_THE_USERS):
        return False
    return Location(file, 0).package != "python"


def with_hooks(causes: list[Cause], sides: Sequence[list[HookTime]], change: float) -> list[Cause]:
    """Move the hooks' part of a change in backward time from the dearest lines to the hooks."""
    sign = 1 if change > 0 else -1
    cheaper, dearer = sides[::sign]
    shared = {hook.location.source: hook.seconds for hook in cheaper}
    extra = [(hook, hook.seconds - shared.get(hook.location.source, 0)) for hook in dearer]
    total = sum(seconds for _, seconds in extra if seconds > 0)
    left = min(total, abs(change))  # Being watched slows a hook.
    found = [
        Cause(hook.location, None, "hook", delta, hook.calls, delta)
        for hook, seconds in extra
        if seconds > 0 and (delta := sign * seconds * left / total)
    ]
    for cause in sorted(causes, key=lambda cause: -sign * cause.delta):
        taken = min(left, max(sign * cause.delta, 0))
        left, kept = left - taken, 1 - taken / abs(cause.delta)
        if kept:
            found.append(replace(cause, delta=cause.delta * kept, op_delta=cause.op_delta * kept))
    return sorted(found, key=lambda cause: cause.delta, reverse=True)
