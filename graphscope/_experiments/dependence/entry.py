"""Finds the call at which a leak enters.

The function runs with and without a change to one index of the input. Up to the leak, the change
stays at that index of each tensor. The leak is the first call where it spreads and stays spread all
the way to the output. Attention scores spread it too, but a correct mask takes that back.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from graphscope._capture import ByTensor, Call, Probe, call_name, torch_private
from graphscope._data.location import Location
from graphscope._experiments.dependence.runs import Runs, change, largest_by_index
from graphscope._experiments.dependence.search import rounding

_ATTEMPTS = 4
_MOST_LOCATIONS = 4
# A leak mostly enters in the first layers. Later tensors are taken to carry it, and are not copied.
_MOST_COPIED_BYTES = 512 * 2**20
_LENGTHENING = ("pad", "cat", "conv1d", "conv2d")

State = Literal["in place", "spread", "no such axis"]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that was computed from the input."""

    name: str
    location: Location | None
    module: str | None
    sources: tuple["Value", ...]
    shape: tuple[int, ...]
    tensor: Tensor | None


class Entry(NamedTuple):
    """Where a leak enters."""

    calls: list[Value]
    """The calls to blame, best first."""
    first: Value
    """The first call whose result has the change at a forbidden index."""
    is_direct: bool
    """Whether it has a way to the output on which every tensor keeps the axis."""

    @property
    def locations(self) -> tuple[Location, ...]:
        known = dict.fromkeys(call.location for call in self.calls if call.location)
        return tuple(known)[:_MOST_LOCATIONS]


class _Trace(Probe):
    """Copies each tensor that is computed from `x`."""

    gives = "the line of a leak"
    sees_data = True

    def __init__(self, x: Tensor) -> None:
        self.values: dict[tuple[object, ...], Value] = {}
        """By call, in order. Two runs may differ in the calls that they make."""
        self._counts: Counter[object] = Counter()
        self._latest: ByTensor[Value] = ByTensor()
        self.value_of = self._latest.get
        self._latest[x] = Value("input", None, None, (), tuple(x.shape), None)
        self._room = _MOST_COPIED_BYTES

    def after_call(self, call: Call) -> None:
        sources = tuple(filter(None, map(self.value_of, call.inputs)))
        if not sources:
            return
        name, path = call_name(call.function), getattr(call.labels.module, "path", None)
        bases = map(torch_private.base_of, call.written)
        for tensor in filter(torch_private.is_plain, [*call.outputs, *call.written, *bases]):
            earlier = filter(None, [self.value_of(tensor)])
            self._room -= tensor.nbytes
            copy = tensor.detach().clone() if self._room > 0 else None
            value = Value(name, call.location, path, (*sources, *earlier), (*tensor.shape,), copy)
            self._counts[name, call.location] += 1
            self.values[name, call.location, self._counts[name, call.location]] = value
            self._latest[tensor] = value


def entry_of(runs: Runs, leak: tuple[int, int], causal: bool) -> Entry | None:
    """Trace a leak, given as an index of the output and one of the input, to its first call."""
    output, source = leak
    indices = torch.arange(runs.length, device="cpu")
    before, last, plain = _traced(runs, runs.x)
    for attempt in range(_ATTEMPTS):
        after, _, changed = _traced(runs, runs.changed(indices == source, attempt))
        if last is None:
            return None
        moved = largest_by_index(change(plain, changed), runs.output_dim)
        if moved[output] > 0:
            # A faint leak must not pass for rounding on its way.
            noise = min(rounding(plain.dtype), float(moved[output] / moved.max()) / 10)
            allowed = indices >= source if causal else indices == source
            states = {
                value: _state(value, after.get(key), allowed, noise)
                for key, value in before.items()
            }
            states[last] = "spread"
            calls, first = _first_to_spread(states, last, runs.length)
            return Entry(calls, first, _is_direct(states, last, runs))
    return None


def _traced(runs: Runs, x: Tensor) -> tuple[dict[tuple[object, ...], Value], Value | None, Tensor]:
    x = x.clone()
    trace = _Trace(x)
    with ExitStack() as undo:
        output = runs.run(x, undo, trace)
        return trace.values, trace.value_of(output), output.detach().clone()


def _state(before: Value, after: Value | None, allowed: Tensor, noise: float) -> State:
    if after is None or before.shape != after.shape:
        return "no such axis"
    if before.tensor is None or after.tensor is None:
        return "spread"
    return spread_of(change(before.tensor, after.tensor), allowed, noise)


def spread_of(moved: Tensor, allowed: Tensor, noise: float) -> State:
    """Return whether a change keeps to the allowed indices, along any axis that could be theirs."""
    length = len(allowed)
    if allowed.all() or not moved.any():
        return "in place"
    profiles = []
    for dim, n in enumerate(moved.shape):
        if n % length == 0:  # Perhaps merged with another axis, as in view(batch * time, -1).
            merged = largest_by_index(moved, dim)
            profiles += [merged.view(length, -1).amax(1), merged.view(-1, length).amax(0)]
    if any(profile[~allowed].max() <= noise * profile.max() for profile in profiles):
        return "in place"
    return "spread" if length in moved.shape else "no such axis"


def _first_to_spread(
    states: dict[Value, State], last: Value, length: int
) -> tuple[list[Value], Value]:
    """Return the calls to blame, best first, and the first that spreads the change for good."""
    leaking = {last}
    for value in reversed(states):
        if value in leaking:
            leaking.update(s for s in value.sources if states.get(s, "in place") != "in place")
    path = [value for value in states if value in leaking]
    first = next(position for position, value in enumerate(path) if states[value] == "spread")
    # Before it stand the calls that took the axis away, such as a mean that is then subtracted.
    blamed = {path[first]}
    for value in reversed(path[:first]):
        if any(value in later.sources for later in blamed):
            blamed.add(value)
    # The mask that failed is among the nearby tensors that hold a score for each pair of indices.
    for value in path[first + 1 :]:
        if any(s in blamed and _holds_pairs(s, length) for s in value.sources):
            blamed.add(value)
    calls = sorted((value for value in path if value in blamed), key=_only_picks)
    for value in calls:  # The list grows as we go.
        calls += [s for s in value.sources if _holds_pairs(s, length) and s not in calls][:1]
    return calls, path[first]


def _is_direct(states: dict[Value, State], last: Value, runs: Runs) -> bool:
    """Return whether the leak gets by without a summary, such as an encoder's last state."""
    merged = runs.x.shape[:2].numel()
    direct: set[Value] = set()
    for value, state in states.items():
        keeps_axis = {runs.length, merged} & {*value.shape} or value.name in _LENGTHENING
        starts = all(states.get(source, "in place") == "in place" for source in value.sources)
        if state != "in place" and keeps_axis and (starts or direct.intersection(value.sources)):
            direct.add(value)
    return last in direct


def _holds_pairs(value: Value, length: int) -> bool:
    return bool(value.sources) and value.shape[-2:] == (length, length)


def _only_picks(value: Value) -> bool:
    """Return whether a call only takes indices out, as a loop over time does, and mixes none."""
    return value.name in ("getitem", "select", "unbind", "split", "chunk", "pad")
