"""Counts the calls that make the host wait for a device."""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor

from graphscope._capture.events import Call, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import call_name, functions, functions_having
from graphscope._data.location import Location
from graphscope._data.step import HostRead, Step

_READS = functions_having("reads") | functions("__bool__", "__int__", "__float__", "__index__")
_INDEXING = functions("__getitem__")
_MOVES = functions_having("moves")
MAY_WAIT = _READS | _INDEXING | _MOVES


class _Reads(Counter[tuple[str, Location | None, bool]]):
    """By call, by line, and by whether it stayed on the CPU."""


class HostReads(Probe):
    """Fills `Step.host_reads`. Unlike the log of calls, it counts every call of every step."""

    gives = "the calls that wait for a device"
    functions = MAY_WAIT
    sees_data = True

    def after_call(self, call: Call) -> None:
        if call.draft and (read := host_read(call)):
            on_cpu = call.function not in _MOVES and call.inputs[0].is_cpu
            call.draft.of(_Reads)[read, call.location, on_cpu] += 1

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        reads = tuple(
            HostRead(call, location, times)
            for (call, location, on_cpu), times in draft.of(_Reads).items()
            if on_cpu == (step.device == "cpu")
        )
        return replace(step, host_reads=reads) if reads else step


def host_read(call: Call) -> str | None:
    """Name the call if it needs a tensor's values on the host, or copies them from there."""
    if call.function in _MOVES:
        return _blocking_copy(call)
    if call.function in _INDEXING:
        return "boolean index" if any(i.dtype is torch.bool for i in call.inputs[1:]) else None
    return call_name(call.function) if call.inputs else None


def _blocking_copy(call: Call) -> str | None:
    """Name the call if it copies between the host and a device, and waits for that."""
    target = next(iter(call.outputs), None)
    if target is None or target.is_meta or call.kwargs.get("non_blocking"):
        return None
    sources = call.inputs[1:] if call.function is Tensor.copy_ else call.inputs
    from_cpu = not sources or sources[0].is_cpu
    if from_cpu == target.is_cpu or any(argument is True for argument in call.args):
        return None
    name = call_name(call.function)
    return f"{name} (copy to the device)" if from_cpu else name
