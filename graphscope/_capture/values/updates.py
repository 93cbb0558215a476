"""Logs each optimizer's settings, the gradients that it finds, and what it does to the weights."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphscope._capture import torch_private
from graphscope._capture.distributed import local_part
from graphscope._capture.events import Context, Probe
from graphscope._capture.provenance.optimizers import groups_of, held_by
from graphscope._capture.sums import divided, estimated_sums, picks, sums_of
from graphscope._capture.torch_functions import spelled
from graphscope._capture.values.forward import ForwardValues
from graphscope._capture.values.log import Entry
from graphscope._data.options import Options
from graphscope._data.values import HAS_STATE, SCHEDULER, WHOLE_UPDATE


class _Before(NamedTuple):
    """A weight just before its update."""

    entry: Entry
    shape: torch.Size
    elements: Tensor | None


class UpdateValues(Probe):
    """While the optimizer works, it holds no more than a small sample of each weight."""

    gives = "the values of updates"
    needs = (ForwardValues,)

    def __init__(self, context: Context, values: ForwardValues) -> None:
        super().__init__(context)
        self._values = values
        self._before: dict[int, _Before] | None = None
        """By the id of the weight. None outside an update."""
        self._built: WeakKeyDictionary[Optimizer, tuple[int]] = WeakKeyDictionary()
        self._scheduled: dict[int, tuple[int]] = {}
        """The entries for the lines that built an optimizer, and that last set its rate."""

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.values

    def optimizer_built(self, optimizer: Optimizer) -> None:
        if optimizer not in self._built:
            self._built[optimizer] = self._add_line(type(optimizer).__name__)

    def rate_scheduled(self, scheduler: LRScheduler) -> None:
        if self._values.is_on:
            self._scheduled[id(scheduler.optimizer)] = self._add_line(SCHEDULER)

    def before_update(self, optimizer: Optimizer) -> None:
        # The step of a wrapper, or of a subclass, runs another step inside it.
        values, self._before = self._values, {}
        if not values.is_on:
            return
        if any(local_part(w) is not w and not values.name(w) for w in held_by(optimizer)):
            self.context.names.refresh()  # During forward, FSDP2's modules held other tensors.
        setters = self._built.get(optimizer, ()) + self._scheduled.pop(id(optimizer), ())
        # A GradScaler leaves the unscaling to a fused optimizer, and hands it the scale.
        scale = vars(optimizer).get("grad_scale")
        location = self.context.lines.here()
        for weight, settings in _settings(optimizer):
            entry = replace(values.about(weight), role="applied", location=location, inputs=setters)
            entry.op, entry.arguments, sums = type(optimizer).__name__, settings, None
            if (gradient := torch_private.gradient_of(weight)) is not None:
                entry.inputs = values.origins(gradient) + setters
                sums = values.measure(gradient)  # A GradScaler's writes raise no version.
            if sums and isinstance(scale, Tensor):
                with torch_private.as_plain_arithmetic():
                    sums = divided(sums, scale)
            entry = replace(entry, inputs=(values.add(entry, weight, sums),))
            self._before[id(weight)] = _Before(entry, weight.shape, _elements(weight))

    def after_update(self, optimizer: Optimizer) -> None:
        values, pending, self._before = self._values, self._before, None
        if pending is None:
            return
        for weight in held_by(optimizer) if values.is_on else ():
            if before := pending.get(id(weight)):
                self._add_change(weight, before)
                # A frozen weight is not read again. A fused step raises no version.
                is_idle = torch_private.gradient_of(weight) is None and not weight.requires_grad
                sums = values.sums(weight) if is_idle else values.measure(weight)
                values.remember(replace(before.entry, role="updated"), weight, sums)
        values.updates += 1

    def finish(self) -> None:
        self._before = None

    def _add_line(self, op: str) -> tuple[int]:
        entry = Entry("optimizer", op, self.context.lines.here(), None, update=self._values.updates)
        return (self._values.log.add(entry, None),)

    def _add_change(self, weight: Tensor, before: _Before) -> None:
        """Log the change and its product with the gradient, unless the weight has moved."""
        old, new = before.elements, _elements(weight)
        if old is None or new is None or (before.shape, old.device) != (weight.shape, new.device):
            return
        gradient = _elements(torch_private.gradient_of(weight))
        with torch_private.as_plain_arithmetic():
            change = new - old
            self._add(replace(before.entry, role="change"), weight, change)
            if gradient is not None and gradient.device == change.device:
                wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
                self._add(replace(before.entry, role="descent"), weight, change * wide)

    def _add(self, entry: Entry, weight: Tensor, elements: Tensor) -> None:
        count = local_part(weight).numel()
        if elements.numel() == count:
            self._values.add(entry, weight, sums_of(elements))
        elif not elements.is_complex():
            self._values.add(entry, weight, estimated_sums(elements, count))


def _elements(tensor: Tensor | None) -> Tensor | None:
    """Copy all of a small tensor, or the picks of a large one. None if it cannot be read."""
    if tensor is None or not torch_private.has_memory(tensor := local_part(tensor)):
        return None
    with torch_private.as_plain_arithmetic():
        values = tensor.detach()
        return values.clone() if values.numel() <= WHOLE_UPDATE else picks(values)


def _settings(optimizer: Optimizer) -> Iterator[tuple[Tensor, str]]:
    """Yield each weight with the settings of its group, as "lr=0.1; momentum=0.9"."""
    state = vars(optimizer).get("state", {})
    for group in groups_of(optimizer):
        texts = ((name, spelled(value)) for name, value in group.items())
        settings = "; ".join(f"{name}={text}" for name, text in texts if text)
        for weight in group["params"]:
            yield weight, f"{settings}; {HAS_STATE}={bool(state.get(weight))}"
