"""Times the forward pass and each module in it: on the device, where there is one."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import torch

from graphscope._capture.devices import (
    Mark,
    current_device,
    is_capturing,
    seconds_between,
    stream_of,
)
from graphscope._capture.events import Context, ModuleCall, Pass, Probe, Stage
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import without_overrides
from graphscope._data.modules import ModuleCalls
from graphscope._data.step import Step

# Validation can call modules without end inside one step. Past this, they go without device times.
_MOST_SPANS = 50_000

_Span = tuple[Mark, Mark]


@dataclass
class _Times:
    """The forward times of one step, while they are collected."""

    calls: Counter[ModuleName] = field(default_factory=Counter)
    host_seconds: defaultdict[ModuleName, float] = field(default_factory=lambda: defaultdict(float))
    module_spans: list[tuple[ModuleName, _Span]] = field(default_factory=list)
    saw_device: bool = False
    """A step on the CPU has host times, whatever else the program does on a device."""
    resumed: dict[torch.Stream, Mark] = field(default_factory=dict)
    after_opening: dict[torch.Stream, Mark] = field(default_factory=dict)
    forward_spans: defaultdict[torch.Stream, list[_Span]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """From the step's start, or the end of a pass, to the next pass."""


class ForwardTimes(Probe):
    """Fills `Step.module_calls`, and on a device `Step.forward_seconds`."""

    gives = "forward times"
    stage = Stage.TIMING

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._devices: dict[torch.device, None] = {}
        """The accelerators that forward passes have been seen on."""
        self._open: list[tuple[float, torch.Stream | None, Mark | None]] = []

    def forward_began(self, draft: StepDraft) -> None:
        if device := draft.device or (None if self._devices else current_device()):
            self._devices[device] = None
        if not self._open:
            draft.kept[_Times] = _Times()
            self._resume(draft)

    def opening_ended(self, draft: StepDraft) -> None:
        draft.of(_Times).after_opening = self._marks_now(draft)

    def before_module(self, call: ModuleCall) -> None:
        if call.in_backward:
            return
        stream = event = None
        if call.draft and self._devices and call.name is not call.caller and not is_capturing():
            times = call.draft.of(_Times)
            if len(times.module_spans) < _MOST_SPANS and (stream := self._stream_for(call, times)):
                event = call.draft.marks.mark(stream)
        self._open.append((time.perf_counter(), stream, event))

    def after_module(self, call: ModuleCall) -> None:
        if call.in_backward:
            return
        began, stream, event = self._open.pop()
        if call.draft and call.name is not call.caller:
            times = call.draft.of(_Times)
            times.calls[call.name] += 1
            times.host_seconds[call.name] += time.perf_counter() - began
            if stream is not None and event is not None and not is_capturing():
                times.module_spans.append((call.name, (event, call.draft.marks.mark(stream))))

    def before_pass(self, run: Pass) -> None:
        if run.outer:
            return
        times = run.draft.of(_Times)
        starts = times.after_opening if run.draft.opened_with_logging else times.resumed
        for stream, event in starts.items() if not run.is_captured else ():
            times.forward_spans[stream].append((event, run.draft.marks.mark(stream)))
        if run.draft.device is not None and run.draft.device.type != "cpu":
            self._devices[run.draft.device] = None

    def after_pass(self, run: Pass) -> None:
        if not run.outer and (run.draft.deliberate or not run.trains):
            self._resume(run.draft)

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        times = draft.of(_Times)
        if step.device == "cpu" and not times.saw_device:
            times = replace(times, module_spans=[], forward_spans=defaultdict(list))
        calls = _by_path(times, device_is_done)
        if not times.forward_spans or step.forward_seconds is None:
            return replace(step, module_calls=calls)
        totals = (sum(seconds_between(*s) for s in spans) for spans in times.forward_spans.values())
        return replace(
            step,
            module_calls=calls,
            forward_seconds=max(totals) if device_is_done else None,
            host_forward_seconds=step.forward_seconds,
        )

    def _resume(self, draft: StepDraft) -> None:
        draft.of(_Times).resumed = self._marks_now(draft)

    def _marks_now(self, draft: StepDraft) -> dict[torch.Stream, Mark]:
        streams = filter(None, map(stream_of, self._devices if not is_capturing() else ()))
        return {stream: draft.marks.mark(stream) for stream in streams}

    def _stream_for(self, call: ModuleCall, times: _Times) -> torch.Stream | None:
        with without_overrides():
            inputs = tensors_in((call.args, call.kwargs), depth=2)
            device = next((tensor.device for tensor in inputs if not tensor.is_cpu), None)
        if device is not None:
            self._devices[device], times.saw_device = None, True
        return stream_of(device or next(iter(self._devices)))


def _by_path(times: _Times, device_is_done: bool) -> dict[str, ModuleCalls]:
    seconds: dict[ModuleName, float] = times.host_seconds
    if times.module_spans:
        seconds, timed = defaultdict(float), Counter(name for name, _ in times.module_spans)
        for name, span in times.module_spans if device_is_done else ():
            if timed[name] == times.calls[name]:
                seconds[name] += seconds_between(*span)
    calls: dict[str, ModuleCalls] = {}
    for name, count in times.calls.items():
        _, earlier, total = calls.get(path := name.path, ("", 0, 0.0))
        own = seconds.get(name)
        total = None if own is None or total is None else total + own
        calls[path] = ModuleCalls(name.type, earlier + count, total)
    return calls
