"""Measures how much of each update survives rounding to the weight's precision."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import is_capturing
from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.graph.node_facts import dtype_name
from graphscope._capture.log import Numbers, Reducer
from graphscope._capture.provenance.op_tables import SET_DATA
from graphscope._capture.provenance.optimizers import groups_of, held_by
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import has_values, norm, sample
from graphscope._capture.torch_functions import functions
from graphscope._capture.torch_private import TensorRef
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.optimizers import Optimizers, rate_of
from graphscope._capture.updates.widening import Widening
from graphscope._data.facts import Fact, Parameter, Rounding
from graphscope._data.location import Location

_NARROW = (torch.float16, torch.bfloat16)
# At such a rate even float32 may be too coarse.
_TINY_RATE = 1e-7
_DECAYS = functions("mul_", "__imul__", "_foreach_mul_")
_BLENDS = functions("lerp_", "_foreach_lerp_")


class _Before(NamedTuple):
    """A sample of a weight, taken after backward."""

    leaf: TensorRef
    weights: Tensor
    has_gradient: Tensor
    gradient_norm: Tensor


class _Update(NamedTuple):
    """An update that cannot be keeping what rounding drops for later, as Kahan summation does."""

    parameters: int
    locations: tuple[Location | None, ...]
    rate: float = 0


class Averages(Probe):
    """Logs running averages in 16-bit weights, and notes the lines that cast weights to 16 bits."""

    gives = "findings about averages that are rounded away"
    needs = (Log, Optimizers)
    is_wanted = staticmethod(Gradients.is_wanted)
    functions = _DECAYS | _BLENDS | {SET_DATA}

    def __init__(self, context: Context, log: Log, optimizers: Optimizers) -> None:
        super().__init__(context)
        self.cast_at: dict[torch.dtype, Location | None] = {}
        self._log, self._optimizers = log, optimizers

    def after_call(self, call: Call) -> None:
        if not call.inputs or (dtype := call.inputs[0].dtype) not in _NARROW:
            return
        if call.function == SET_DATA:
            if isinstance(call.inputs[0], torch.nn.Parameter):
                self.cast_at.setdefault(dtype, call.location)
            return
        number, weights = call.kwargs.get("weight", call.args[-1]), self._log.mask(call.written)
        if type(number) is float and weights and not self._optimizers.running:
            share = number if call.function in _BLENDS else 1 - number
            places = call.location, self.cast_at.get(dtype)
            self._log.add("blended", weights, *places, value=share, detail=dtype_name(dtype))


class RoundedUpdates(Reducer):
    """Counts the elements that move, among those with a gradient. Keys are parameters' bits."""

    gives = "findings about updates that are rounded away"
    needs = (Log, Optimizers, Widening, Averages)
    is_wanted = staticmethod(Widening.is_wanted)

    def __init__(
        self,
        context: Context,
        log: Log,
        optimizers: Optimizers,
        widening: Widening,
        averages: Averages,
    ) -> None:
        super().__init__(context)
        self._log, self._optimizers, self._widening = log, optimizers, widening
        self._before: dict[int, _Before] = {}
        self._updates: list[_Update] = []
        self._rates: dict[int, float] = {}
        self._slow = 0
        """The parameters whose latest learning rate was tiny."""
        self._cast_at = averages.cast_at

    def after_pass(self, run: Pass) -> None:
        if run.is_captured or not run.trains:
            return
        self._updates.clear()
        for leaf in run.leaves.values():
            bit, gradient = self._log.behind(leaf), leaf.grad
            is_coarse = leaf.dtype in _NARROW or bit & self._slow
            if bit and is_coarse and gradient is not None and _are_alike(leaf, gradient):
                with torch.no_grad(), torch_private.without_dispatch():
                    samples = sample(leaf).clone(), sample(gradient) != 0, norm(gradient)
                self._before[bit] = _Before(TensorRef(leaf), *samples)

    def after_update(self, optimizer: Optimizer) -> None:
        history = self._optimizers.history(optimizer)
        rate = max((rate_of(g) or 0 for g in groups_of(optimizer)), default=0)
        self._slow &= ~history.parameters
        self._slow |= history.parameters if 0 < rate < _TINY_RATE else 0
        is_direct = history.is_standard or not vars(optimizer).get("state", True)
        direct = history.parameters if is_direct else self._widening.rounded_back
        if self._before and (rate or not history.is_standard):
            held = self._log.mask(p for p in held_by(optimizer) if p.requires_grad)
            places = history.stepped_at, history.built_at
            self._updates.append(_Update(direct & held, places, rate))

    def update_ended(self, draft: StepDraft) -> None:
        befores, self._before = self._before, {}
        if not befores or is_capturing():
            return
        for event in self._log.latest:
            if "by gradient" in event.traits:
                direct = -1 if "direct" in event.traits else self._widening.rounded_back
                by_hand = event.parameters & direct & ~self._optimizers.held
                self._updates.append(_Update(by_hand, event.locations))
        counts = {}
        for bit, before in befores.items():
            update = next((u for u in self._updates if u.parameters & bit), None)
            leaf = before.leaf()
            if update and leaf is not None and (row := _count_moved(leaf, before)) is not None:
                counts[bit] = update.rate, row
                if bit not in self.found:
                    unnamed = Parameter(None, tuple(leaf.shape))
                    places = tuple(filter(None, (self._cast_at.get(leaf.dtype), *update.locations)))
                    self.found[bit] = Rounding(unnamed, dtype_name(leaf.dtype), places, draft.index)
                    self.context.keep_step(draft.index)
        self.read_later(draft, (row for _, row in counts.values()), partial(self._add_up, counts))

    def finish(self) -> None:
        self._before.clear()

    def facts(self) -> Iterable[Fact]:
        labels = self._log.table.labels() if self.found else ()
        for bit, result in list(self.found.items()):
            yield replace(result, parameter=labels[bit.bit_length() - 1] or result.parameter)

    def _add_up(self, counts: dict[int, tuple[float, Tensor]], numbers: Numbers) -> None:
        for bit, (rate, row) in counts.items():
            result, (elements, moved, gradient) = self.found[bit], numbers(row).tolist()
            if elements:
                self.found[bit] = replace(
                    result,
                    updates=result.updates + 1,
                    elements=max(result.elements, int(elements)),
                    moved=max(result.moved, moved / elements),
                    gradient_norm=max(result.gradient_norm, gradient),
                    is_warming=rate > self._rates.get(bit, rate),
                )
                self._rates[bit] = rate


def _count_moved(leaf: Tensor, before: _Before) -> Tensor | None:
    """Return how many sampled elements had a gradient, how many of them moved, and its norm."""
    if not has_values(leaf):
        return None
    with torch.no_grad(), torch_private.without_dispatch():
        old, new = before.weights, sample(leaf)
        if (old.shape, old.device) != (new.shape, new.device):
            return None
        moved = ((old != new) & before.has_gradient).sum()
        return torch.stack([before.has_gradient.sum(), moved, before.gradient_norm.float()])


def _are_alike(leaf: Tensor, gradient: Tensor) -> bool:
    """Say whether samples of the two come from the same elements."""
    return has_values(leaf) and has_values(gradient) and leaf.stride() == gradient.stride()
