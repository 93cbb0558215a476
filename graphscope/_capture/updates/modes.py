"""Logs switches between training and eval mode, and what modules do in each."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, ModuleCall, Pass, Probe
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import own_parameters, submodules
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.pending import PendingGraphs

DROPOUTS = frozenset(
    getattr(functional, name)
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
)


class _Part(NamedTuple):
    """The largest module in eval mode around one that was called."""

    parameters: int
    switched_off: set[str]


class Modes(Probe):
    gives = "findings about eval mode"
    needs = (Log,)
    is_wanted = staticmethod(Gradients.is_wanted)
    functions = DROPOUTS

    def __init__(self, context: Context, log: Log) -> None:
        super().__init__(context)
        self._log = log
        self._parts: dict[ModuleName, _Part] = {}
        """The parts that were called since the last pass or switch."""
        self._running: tuple[int, _Part] | None = None
        """The outermost call in eval mode that is under way."""
        self._graphs: PendingGraphs[_Part] = PendingGraphs()

    def mode_set(self, module: nn.Module) -> None:
        self._parts.clear()
        name = self.context.names.by_id(id(module))
        traits = ("layer",) if effect_of(module) else () if name and name.parent else ("whole",)
        mask, location = self._log.mask_of(module), self.context.lines.here()
        self._log.add("train" if module.training else "eval", mask, location, traits=traits)

    def before_module(self, call: ModuleCall) -> None:
        if call.in_backward:
            return
        if call.module.training:
            if torch_private.is_batch_norm(call.module) and self._log.has_trained:
                self._note_frozen_statistics(call.module)
        elif self._running is None or call.caller is None:
            self._running = id(call), self._part_around(call.name)

    def after_call(self, call: Call) -> None:
        if self._running and call.kwargs.get("p") and not call.kwargs.get("training", True):
            self._running[1].switched_off.add("dropout")

    def after_module(self, call: ModuleCall) -> None:
        if self._running is None or self._running[0] != id(call):
            return
        (_, part), self._running = self._running, None
        with torch_private.without_overrides():
            outputs = [output for output in tensors_in(call.result) if output.requires_grad]
            for output in outputs:
                self._graphs.add(part, output)
        if not outputs:
            self._add(part)

    def before_pass(self, run: Pass) -> None:
        for part in self._graphs.take_freed():
            self._add(part)
        for part in self._graphs.take_reached(run):
            self._add(part, "trained")
        self._parts.clear()

    def _add(self, part: _Part, *traits: str) -> None:
        detail = " and ".join(sorted(part.switched_off))
        self._log.add("called in eval mode", part.parameters, detail=detail, traits=traits)

    def _part_around(self, name: ModuleName) -> _Part:
        """Return the part that holds a module. A direct call of `forward` shows only layers."""
        for outer in name.lineage()[1:]:
            if (module := outer.module()) is None or module.training:
                break
            name = outer
        if name not in self._parts:
            module = name.module()
            layers = () if module is None else submodules(module)
            resting = [layer for _, layer in layers if not layer.training]
            weights = (weight for layer in resting for _, weight in own_parameters(layer))
            self._parts[name] = _Part(self._log.mask(weights), {*map(effect_of, resting)} - {""})
        return self._parts[name]

    def _note_frozen_statistics(self, norm: nn.Module) -> None:
        own = [weight for _, weight in own_parameters(norm)]
        with torch_private.without_overrides():
            if own and not own[0].requires_grad and effect_of(norm):
                traits = ("graph",) if torch.is_grad_enabled() else ()
                self._log.add("statistics updated", self._log.mask(own), traits=traits)


def effect_of(layer: nn.Module) -> str:
    """Return what eval mode switches off in this very layer, or an empty string."""
    settings = vars(layer)
    if settings.get("track_running_stats"):
        return "batch statistics"
    if isinstance(layer, nn.RNNBase | nn.MultiheadAttention):  # An RNN drops between its layers.
        return "dropout" if settings.get("dropout") and settings.get("num_layers") != 1 else ""
    return "dropout" if torch_private.is_dropout(layer) and settings.get("p") else ""
