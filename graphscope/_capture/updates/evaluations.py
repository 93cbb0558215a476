"""Counts, for each line that calls a model, what becomes of the results."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any
from weakref import ref

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphscope._capture import torch_private
from graphscope._capture.events import Backward, Call, Context, ModuleCall, Pass, Probe
from graphscope._capture.graph.saved_tensors import SavedMemory
from graphscope._capture.graph.walk import unobserved, walk
from graphscope._capture.progress import Batch, Epoch
from graphscope._capture.provenance import op_tables
from graphscope._capture.provenance.leak_site import LeakSite
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.torch_functions import functions, tensors_in
from graphscope._capture.torch_private import TensorRef
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.modes import DROPOUTS, effect_of
from graphscope._capture.updates.pending import PendingGraphs
from graphscope._data.facts import Fact
from graphscope._data.training import Mask, ModelCalls

_LOSSES = frozenset(
    function
    for name, function in vars(functional).items()
    if name.endswith(("_loss", "kl_div")) or "cross_entropy" in name
)
_COMPARISONS = _LOSSES | functions("eq", "ne", "__eq__", "__ne__", "sub", "__sub__")
_SPREADS = functions("std", "var", "std_mean", "var_mean", "quantile")
_SUMS = functions("add", "add_", "__add__", "__iadd__")
_EXITS: frozenset[Any] = frozenset(op_tables.EXITS)
_ATTENTION = functional.scaled_dot_product_attention
_MOST_LINES = 256
# A loop that replaces a variable has two graphs alive, so a pile shows with the third.
_TRACED_BATCH = 3


class Evaluations(Probe):
    """Keeps a `ModelCalls` for each line and mode. Other probes may read `is_training`."""

    gives = "findings about evaluations"
    needs = (Log, ProvenanceTracker)
    is_wanted = staticmethod(Gradients.is_wanted)
    functions = DROPOUTS | _COMPARISONS | _SPREADS | _SUMS | _EXITS | {_ATTENTION}

    def __init__(self, context: Context, log: Log, tracker: ProvenanceTracker) -> None:
        super().__init__(context)
        self.is_training = True
        """Whether the latest outermost module that has trainable weights was in training mode."""
        self._log, self._cuts = log, tracker.no_grad_cuts
        self._lines: dict[object, ModelCalls] = {}
        self._running: ModelCalls | None = None
        self._results: dict[ModelCalls, int] = {}
        """The lines that have run since the last pass, with the cuts behind their results."""
        self._inputs: dict[ModelCalls, tuple[TensorRef, object]] = {}
        """What each of them was last given: a base, and which part of it in which version."""
        self._graphs: PendingGraphs[ModelCalls] = PendingGraphs()
        self._epoch: ref[Epoch] | None = None
        self._site = LeakSite(log.known, context.lines, age="number")
        self._traced: ModelCalls | None = None
        """The line for which `_site` looks, until its next call, where results are stored."""

    def before_module(self, call: ModuleCall) -> None:
        if call.in_backward:
            return
        if call.caller is None:
            self._running = line = self._line_of(call)
            if line is not None and line is self._traced:
                self._site.stop()
                self._traced, line.stored_at = None, next(iter(self._site.found), None)
            if line is not None and line.trained:  # There is nothing more to learn about it.
                self._running = None
                self.is_training = line.is_training if line.builds_graph else self.is_training
        if (line := self._running) is None or not call.module.training:
            return
        # A layer that is switched on by itself, inside a model in eval mode, is meant to be.
        if line.is_training or not call.name.registered:
            if (effect := effect_of(call.module)) == "dropout":
                line.dropout_at = line.dropout_at or self.context.lines.here()
            line.updates_statistics |= effect == "batch statistics"

    def after_module(self, call: ModuleCall) -> None:
        if call.caller is not None or (line := self._running) is None:
            return
        self._running = None
        with torch_private.without_overrides():
            outputs, inputs = tensors_in(call.result), tensors_in((call.args, call.kwargs))
            self._results[line] = self._results.get(line, 0) | self._cuts(outputs)
            graphs = [output for output in outputs if output.requires_grad]
            if line.builds_graph and (graphs or not self._log.has_trained):
                self.is_training = line.is_training
            self._note_input(line, inputs)
            if graphs:
                self._note_graph(line, graphs, inputs)

    def after_call(self, call: Call) -> None:
        function, line = call.function, self._running
        if line is None and not self._results:
            return
        # A module without weights, such as a loss, works on a model's results as a function would.
        is_outside = line is None or not line.parameters
        if function in DROPOUTS or function is _ATTENTION:
            if line is not None and line.dropout_at is None and _drops_in_eval_mode(call):
                line.dropout_at = call.location
        elif is_outside and function in _SUMS:
            is_total = call.outputs and call.outputs[0].dim() == 0
            if is_total and sum(tensor.requires_grad for tensor in call.inputs) == 2:
                for source in self._sources(call.inputs):
                    source.added_at = call.location
        elif is_outside:
            for source in self._sources(call.inputs):
                self._note_use(source, call)

    def before_pass(self, run: Pass) -> None:
        for line in self._graphs.take_reached(run):
            line.trained = True
        self._count_freed()
        cuts = self._cuts(tensors_in(run.roots))
        for line, behind in self._results.items():
            line.trained |= bool(cuts & behind) and not line.builds_graph

    def step_ended(self, index: int) -> None:
        self._results.clear()
        self._inputs.clear()
        if not self._log.is_watching:
            self._graphs.clear()

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        self._epoch = ref(epoch)

    def epoch_ended(self, epoch: Epoch) -> None:
        if epoch.evaluates and self._epoch is not None and self._epoch() is epoch:
            for line in self._results:
                line.over_loader = True

    def backward_called(self, backward: Backward, roots: Sequence[object]) -> None:
        self._site.stop()

    def pause(self) -> None:
        self._site.stop()

    def finish(self) -> None:
        self._count_freed()
        self._inputs.clear()

    def facts(self) -> Iterable[Fact]:
        return map(copy, list(self._lines.values()))

    def _line_of(self, call: ModuleCall) -> ModelCalls | None:
        location, modes = call.location, (call.module.training, torch.is_grad_enabled())
        key = id(location), call.name.type, modes
        if key not in self._lines and len(self._lines) < _MOST_LINES:
            mask = Mask(self._log.mask_of(call.module))
            self._lines[key] = ModelCalls(location, *modes, self._log.step, mask)
        return self._lines.get(key)

    def _note_input(self, line: ModelCalls, inputs: list[Tensor]) -> None:
        """Notice a line that runs the same input again, as Monte Carlo dropout does."""
        if not inputs or not torch_private.is_plain(first := inputs[0]):
            return
        base = torch_private.base_of(first)
        given = first.storage_offset(), first.shape, torch_private.versions([first])
        last = self._inputs.get(line)
        line.sampled |= last is not None and last[0]() is base and last[1] == given
        self._inputs[line] = TensorRef(base), given

    def _note_graph(self, line: ModelCalls, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        self._count_freed()
        if not any(self._graphs.add(line, output) for output in outputs):
            return
        if not any(tensor.requires_grad for tensor in inputs):  # Otherwise it extends a graph.
            alive = sum(other is line for other in self._graphs)
            if line.most_alive < alive == _TRACED_BATCH and not line.is_training:
                self._traced, self._site.found = line, ()
                self._site.watch(0)
            line.most_alive = max(line.most_alive, alive)
        if not (line.is_training or line.saved_bytes) and self._log.has_trained:
            with unobserved():
                memory = SavedMemory()
                memory.add(walk(filter(None, map(torch_private.history, outputs))).nodes)
                line.saved_bytes = float(np.nansum(memory.columns()[0])) or 1

    def _note_use(self, line: ModelCalls, call: Call) -> None:
        """Note a call that takes a line's results out of torch, or compares them."""
        if call.function in _EXITS:
            line.exported_at = line.exported_at or call.location
        elif call.function in _SPREADS:
            line.sampled = True
        elif call.number is not None and not line.builds_graph:
            line.trained = True
        elif self._log.has_trained and self._has_targets(call):
            line.scored_at = line.scored_at or call.location

    def _sources(self, tensors: list[Tensor]) -> list[ModelCalls]:
        """Return the lines whose results these tensors hold."""
        cuts, live = self._cuts(tensors), 0
        for origin in filter(None, map(self._log.known.of, tensors)):
            live |= origin.parameters if origin.number else 0
        return [
            line
            for line in self._results
            if (live & line.parameters if line.builds_graph else cuts & self._results[line])
        ]

    def _has_targets(self, call: Call) -> bool:
        """Say whether a call is given data of the shape of the results, which an offset is not."""
        has_data = not all(tensor.requires_grad or self._cuts([tensor]) for tensor in call.inputs)
        shapes = {*map(torch_private.shape_of, call.inputs)}
        return has_data and (call.function in _LOSSES or len(shapes) == 1)

    def _count_freed(self) -> None:
        for line in self._graphs.take_freed():
            line.dropped += 1


def _drops_in_eval_mode(call: Call) -> bool:
    """Say whether a function drops values at random, although its module is in eval mode."""
    if call.function is _ATTENTION:
        is_on = call.args[4] if len(call.args) > 4 else call.kwargs.get("dropout_p")
    else:
        is_on = call.kwargs.get("p") and call.kwargs.get("training")
    module = call.labels.module.module() if call.labels.module else None
    return bool(is_on) and module is not None and not module.training
