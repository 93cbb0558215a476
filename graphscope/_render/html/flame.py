"""Flame graphs: of backward time by module or by call stack, and of a run's time by phase."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from graphscope._data.module_paths import lineage
from graphscope._data.step import Step
from graphscope._data.time import Time
from graphscope._data.words import duration, share, signed
from graphscope._diff.compiled import plain_path
from graphscope._diff.labels import mixed
from graphscope._render.reports.cells import label, label_and_source
from graphscope._render.view.names import relative

MOST_FRAMES = 1000
"""The narrowest of any more are left out. They would be under a pixel wide."""

_Path = tuple[tuple[str, str], ...]
"""The name and the description of a frame and of those around it, outermost first."""
_Seconds = Mapping[_Path, float]
_ROOT: _Path = (("backward", "backward"),)
_RUN: _Path = (("run", "the run after start-up"),)


class Frame(NamedTuple):
    """`left` and `width` are shares of the whole. `heat` is up to 1, and negative if faster."""

    left: float
    depth: int
    width: float
    heat: float
    label: str
    description: str
    node: int | None
    """For an op, the index of the first node that it stands for."""


class Flame(NamedTuple):
    name: str
    side: int
    frames: list[Frame]
    left_out: int
    by_change: bool


def flames(sides: Sequence[tuple[str, Step]], *, by_stack: bool) -> list[Flame]:
    """Build a flame graph for each side that has times.

    Two sides' modules are coloured by their change. Lines are not, as they move between versions,
    nor the modules of a compiled step, among which a region's time cannot be divided.
    """
    times = [_times(step, by_stack) for _, step in sides]
    (before, _), (after, _) = times[0], times[-1]
    is_compiled = any(step.nodes.regions for _, step in sides)
    by_change = len(sides) > 1 and before and after and not by_stack and not is_compiled
    return [
        _flame(sides[side][0], side, seconds, nodes, (before, after) if by_change else None)
        for side, (seconds, nodes) in enumerate(times)
        if seconds
    ]


def phase_flame(time: Time, step: Step | None) -> Flame:
    """Build the flame graph of a run's phases. Backward is divided as it is in the step."""
    phases = {name: seconds for name, seconds in time.phases.items() if name != "start-up"}
    seconds = {_RUN: sum(phases.values())}
    seconds |= {(*_RUN, (name, name)): own for name, own in phases.items()}
    in_step = _times(step, by_stack=False)[0] if step else {}
    for path, own in in_step.items():
        seconds[_RUN + path] = own / in_step[_ROOT] * phases["backward"]
    return _flame("", 0, {path: own for path, own in seconds.items() if own}, {})


def _flame(
    side_name: str,
    side: int,
    seconds: _Seconds,
    nodes: Mapping[_Path, int],
    compared: tuple[_Seconds, _Seconds] | None = None,
) -> Flame:
    """Lay out frames. Their heat is their share, or else the change between the `compared`."""
    frames, whole = [], max(seconds.values())
    for path, left in _placed(seconds).items():
        own, (name, description) = seconds[path], path[-1]
        description += f": {duration(own)}, {share(own, whole)}"
        heat = math.sqrt(own / whole)
        if compared:
            before, after = compared
            change = after.get(path, 0) - before.get(path, 0)
            heat = math.copysign(math.sqrt(abs(change) / max(before[_ROOT], after[_ROOT])), change)
            description += f", change {signed(duration, change)}"
        words = f"{name}  {duration(own)}", description
        frames.append(
            Frame(left / whole, len(path) - 1, own / whole, heat, *words, nodes.get(path))
        )
    return Flame(side_name, side, sorted(frames), len(seconds) - len(frames), bool(compared))


def _times(step: Step, by_stack: bool) -> tuple[dict[_Path, float], dict[_Path, int]]:
    """Return the time of each frame, in the order of the forward pass, and each op's first node."""
    labels = step.nodes.structure
    columns = (labels.location, labels.callers) if by_stack else (labels.module,)
    kinds = mixed(labels.op.codes, *(column.codes for column in columns))
    _, first_rows, groups = np.unique(kinds, return_index=True, return_inverse=True)
    totals = np.bincount(groups, np.nan_to_num(step.nodes.measures.seconds)).tolist()
    timed = [
        (step.nodes[row], total)
        for row, total in sorted(zip(first_rows.tolist(), totals, strict=True))
        if total > 0
    ]
    # Of the outer lines that all nodes share, such as a test runner's, only the last is shown.
    stacks = [node.stack[::-1] for node, _ in timed if node.stack]
    shared = takewhile(lambda lines: len({*lines}) == 1, zip(*stacks, strict=False))
    skipped = max(len([*shared]) - 1, 0)
    seconds: dict[_Path, float] = defaultdict(float)
    nodes: dict[_Path, int] = {}
    for node, total in timed if stacks or not by_stack else ():
        if by_stack:
            around = [(label(at), label_and_source(at)) for at in node.stack[::-1][skipped:]]
        else:
            modules = [*lineage(plain_path(node.module))][-2::-1]
            around = [(relative(module, module.rpartition(".")[0]), module) for module in modules]
        path = (*_ROOT, *around, (node.op, f"{node.op} in {around[-1][1]}" if around else node.op))
        nodes.setdefault(path, node.index)
        for depth in range(len(path)):
            seconds[path[: depth + 1]] += total
    return seconds, nodes


def _placed(seconds: _Seconds) -> dict[_Path, float]:
    """Return the frames that are wide enough to show, each with the time to the left of it."""
    narrowest = sorted(seconds.values())[-MOST_FRAMES - 1] if len(seconds) > MOST_FRAMES else 0
    lefts, filled_to = {}, defaultdict[_Path, float](float)
    for path, own in seconds.items():
        filled_to[path] = filled_to[path[:-1]]
        filled_to[path[:-1]] += own
        if own > narrowest:
            lefts[path] = filled_to[path]
    return lefts
