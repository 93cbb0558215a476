"""Turns a timeline and its samples into the account of a run's time."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

import torch

from graphscope._capture.events import Backward, Call, Context, ModuleCall, Probe
from graphscope._capture.loop.timeline import Seconds, Stack, Timeline
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_private import MODULE_CALL, is_plain, storage_id
from graphscope._data.location import Location, branch_of
from graphscope._data.time import Activity, LineTime, Phase, PhaseTime

MOST_LINES = 50
_MOST_LEARNED = 2000
# A line that writes this often in one step loops over weights. Few models have fewer.
MANY_WRITES = 8
# Listing the weights is slow, so only a line's first writes are compared with them.
_MOST_LOOKS = 4

_TORCH = Path(torch.__file__).parent
_PHASE_OF_FILE: dict[str, Phase] = {
    str(_TORCH / "optim"): "update",
    str(_TORCH / "amp" / "grad_scaler.py"): "update",
    str(_TORCH / "nn" / "utils" / "clip_grad.py"): "update",
}

Place = tuple[str, int]


def _lines_of(function: Callable[..., object]) -> frozenset[Place]:
    code = function.__code__
    return frozenset((code.co_filename, line) for _, _, line in code.co_lines() if line)


_MODULE_CALL, _SAVE = _lines_of(MODULE_CALL), _lines_of(torch.save)


class LoopLines(Probe):
    """Learns from the steps that are watched in depth what each line of the training loop does.

    Loaders, backward and optimizers announce themselves. The time between them is sorted by these
    lines: one that makes fresh tensors loads data, and one that writes to weights updates them.
    One that reads the model's results, as for a plot or a target, is no loader whatever it makes.
    """

    gives = "the phases of hand-written loaders and updates"

    def __init__(self, context: Context, is_given_results: Callable[[Call], bool]) -> None:
        super().__init__(context)
        self._is_given_results = is_given_results
        self._learned: dict[tuple[int, Phase], Location] = {}
        """By the location's id, since locations that differ only in their callers are equal."""
        self._looks: Counter[int] = Counter()
        self._writes: Counter[int] = Counter()
        """For each location's id, how often it has written to a tensor in this step."""
        self._by_parameter: dict[int, Location] = {}
        self._backward: Location | None = None
        self._sampled_lines: dict[Stack, Location | None] = {}

    def backward_called(self, backward: Backward, roots: object) -> None:
        self._backward = backward.location

    def before_module(self, call: ModuleCall) -> None:
        if call.caller is None and not call.in_backward:
            self._learn(call.location, "forward")

    def after_call(self, call: Call) -> None:
        if call.labels.module is not None or call.in_backward:
            return
        if call.number is not None:
            self._learn(call.location, "forward")
        elif call.written:
            self._note_write(call)
        elif self._is_given_results(call):
            self._learn(call.location, "other")
        elif call.outputs and call.outputs[0].dim() and _is_fresh(call):
            self._learn(call.location, "data")

    def step_began(self, draft: StepDraft | None) -> None:
        self._writes.clear()

    def account(self, timeline: Timeline) -> tuple[tuple[PhaseTime, ...], tuple[LineTime, ...]]:
        """Return the seconds of each phase, and the slowest lines."""
        seconds, sampled = timeline.totals()
        sampled_in: Seconds = defaultdict(float)
        for (phase, _), weight in sampled.items():
            sampled_in[phase] += weight
        # Samples give the shares within a phase, and the clock gives its total.
        scale = {phase: seconds[phase] / max(total, 1e-9) for phase, total in sampled_in.items()}
        phase_of_line, lines = self._phase_of_lines(), []
        # A statement that saves is no loader, whatever tensors it makes on the way.
        for _, stack in sampled:
            if not _SAVE.isdisjoint(stack) and (line := self._located(stack)):
                statement = branch_of(line, self._backward)
                if phase_of_line.get(statement) == "data":
                    del phase_of_line[statement]
        writers = [*self._by_parameter.values()]
        by_parameter = {branch_of(line, self._backward) for line in writers}
        for (marked, stack), weight in sampled.items():
            if (location := self._located(stack)) is None or weight <= 0:
                continue
            spent, phase = weight * min(scale[marked], 1), marked
            activity: Activity = "other" if _SAVE.isdisjoint(stack) else "saving"
            statement = branch_of(location, self._backward)
            if marked in ("forward", "other"):
                phase = _phase_in_torch(stack) or phase_of_line.get(statement, "other")
                activity = "by parameter" if statement in by_parameter else activity
            elif marked == "evaluation" and activity == "saving":
                phase = "other"
            elif marked == "update" and not _MODULE_CALL.isdisjoint(stack):  # In a closure.
                phase = "forward"
            seconds[marked] -= spent
            seconds[phase] += spent
            lines.append(LineTime(location, phase, spent, activity))
        phases = tuple(PhaseTime(phase, max(spent, 0)) for phase, spent in seconds.items())
        return phases, _slowest(lines)

    def in_workers(self, sampled: Mapping[Stack, float]) -> tuple[LineTime, ...]:
        """Return the slowest lines among the samples of loaders' workers."""
        located = ((self._located(stack), spent) for stack, spent in sampled.items())
        return _slowest(LineTime(line, "data", spent) for line, spent in located if line)

    def _located(self, stack: Stack) -> Location | None:
        """Return a sample's line. Time in torch or the standard library goes to their caller."""
        if stack not in self._sampled_lines:
            outside = dropwhile(
                lambda place: Location(*place).package in ("python", "torch"), stack
            )
            self._sampled_lines[stack] = self.context.lines.traced([*outside], None)
        return self._sampled_lines[stack]

    def _learn(self, location: Location | None, phase: Phase) -> None:
        is_in_loop = self.context.loop.phase in ("forward", "other")
        if location is not None and is_in_loop and len(self._learned) < _MOST_LEARNED:
            self._learned[id(location), phase] = location

    def _note_write(self, call: Call) -> None:
        """A write that involves a weight is an update, be it a step or a moving average."""
        key = id(call.location)
        self._writes[key] += 1
        if (key, "update") in self._learned:
            if self._writes[key] == MANY_WRITES and call.location is not None:
                self._by_parameter[key] = call.location
        elif self._looks[key] < _MOST_LOOKS and len(self._looks) < _MOST_LEARNED:
            self._looks[key] += 1
            weights = (name.tensor() for name in self.context.names.parameters.values())
            if _storages(call.inputs) & _storages(weights):
                self._learn(call.location, "update")

    def _phase_of_lines(self) -> dict[Location, Phase]:
        """Return each statement's phase: the first that it has of forward, update, other, data."""
        order = ("data", "other", "update", "forward")
        learned = sorted([*self._learned.items()], key=lambda item: order.index(item[0][1]))
        return {branch_of(line, self._backward): phase for (_, phase), line in learned}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_fresh(call: Call) -> bool:
    """Return whether a call owes nothing to the model or to the last step's results."""
    return not (call.is_leftover or any(tensor.requires_grad for tensor in call.inputs))


def _storages(tensors: Iterable[torch.Tensor | None]) -> set[int]:
    return {storage_id(tensor) for tensor in tensors if tensor is not None and is_plain(tensor)}


def _slowest(parts: Iterable[LineTime]) -> tuple[LineTime, ...]:
    """Add up the parts of each line. A package's line is kept apart for each of the user's."""
    lines: dict[object, LineTime] = {}
    for part in sorted(parts, key=lambda part: -part.seconds):
        key = part.phase, part.location, part.location.own_line
        first = lines.get(key)
        lines[key] = replace(first, seconds=first.seconds + part.seconds) if first else part
    return tuple(sorted(lines.values(), key=lambda line: -line.seconds)[:MOST_LINES])


def _phase_in_torch(stack: Stack) -> Phase | None:
    """Return the phase that the part of torch on this stack belongs to, if it belongs to one."""
    for place in stack:
        if place in _MODULE_CALL:
            return "forward"
        if place in _SAVE:
            return "other"
        for start, phase in _PHASE_OF_FILE.items():
            if place[0].startswith(start):
                return phase
    return None
