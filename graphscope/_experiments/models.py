"""Collects the calls of a program's models, and runs the experiments on them.

A model is an outermost module with weights. If it cannot be tried, as when it returns only its
loss, the modules inside it that are given the data take its place.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import torch

from graphscope._capture import (
    Batch,
    Call,
    Context,
    Epoch,
    ModuleCall,
    Pass,
    tensors_in,
    torch_private,
    unobserved,
)
from graphscope._experiments.experiment import CopiedArguments, Experiment
from graphscope._experiments.mixing import try_mixing
from graphscope._experiments.replay import Replay
from graphscope._experiments.targets import LOSSES, Target, Targets, try_targets

# The steps of a model in which it is tried. Layers that start at zero hide a leak in the first.
_TRIED_STEPS = (1, 4)
_MOST_MODELS_A_STEP = 4
_DEEPEST = 3


@dataclass
class _Running:
    replay: Replay | None
    collected_before: int


class Models(Experiment):
    """Copies a model's call in two early steps, and tries it for mixed samples and seen targets."""

    gives = "the experiments on models"
    functions = LOSSES

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._running: list[_Running] = []
        self._replays: list[Replay] = []
        self._targets = Targets()
        self._steps: Counter[int] = Counter()
        """By a module's id, in how many steps it has been collected or passed over."""
        self._called: set[int] = set()
        self._samples: int | None = None

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        # Neighbours in a data set may be the steps of one series, so only a shuffled batch counts.
        indices = [index for index in batch.indices or () if type(index) is int]
        self._samples = len(indices) if indices != sorted(indices) else None

    def before_module(self, call: ModuleCall) -> None:
        if call.caller is None:
            self._running.clear()
        replay = None
        if self._is_due(call):
            arguments = CopiedArguments(call.args, call.kwargs)
            replay = Replay(
                call.module, arguments, self.context.lines.here, self._samples, self.check_time
            )
        self._running.append(_Running(replay, len(self._replays)))

    def after_module(self, call: ModuleCall) -> None:
        running = self._running.pop() if self._running else None
        if running is None or running.replay is None:
            return
        with unobserved():
            learns = any(out.requires_grad and out.dim() for out in tensors_in(call.result))
        has_stand_ins = len(self._replays) > running.collected_before
        if learns and not (running.replay.arguments.problem and has_stand_ins):
            self._replays[running.collected_before :] = [running.replay]

    def after_call(self, call: Call) -> None:
        if self._replays or any(running.replay for running in self._running):
            self._targets.after_call(call)

    def before_pass(self, run: Pass) -> None:
        for running in self._running if run.trains else ():
            running.replay = None  # It trains inside its own forward, which must not happen again.

    def run(self) -> None:
        if self._running:
            return
        replays, targets = self._replays, [*self._targets.found]
        self.finish()
        self._steps.update(self._called)
        self._called.clear()
        for replay in replays:
            self._try(replay, targets, [other for other in replays if other is not replay])

    def step_ended(self, index: int) -> None:
        super().step_ended(index)
        if not self._running:
            self.finish()  # What a step without training has collected is out of date.

    def finish(self) -> None:
        self._replays, self._targets = [], Targets()

    def _is_due(self, call: ModuleCall) -> bool:
        """Return whether to collect this call: a model's first in a tried step, or a stand-in's."""
        module = call.module
        if call.in_backward or not torch.is_grad_enabled():
            return False
        if self._running:
            if self._running[0].replay is None or len(self._running) >= _DEEPEST:
                return False
            with unobserved():
                if any(tensor.requires_grad for tensor in tensors_in((call.args, call.kwargs))):
                    return False
        else:
            is_first = id(module) not in self._called
            self._called.add(id(module))
            if not is_first or self._steps[id(module)] + 1 not in _TRIED_STEPS:
                return False
        with unobserved():
            learns = any(weight.requires_grad for weight in torch_private.all_parameters(module))
        return learns and len(self._replays) < _MOST_MODELS_A_STEP

    def _try(self, replay: Replay, targets: list[Target], others: list[Replay]) -> None:
        name, places = type(replay.module).__name__, [replay.location]
        self.attempt("targets", name, places, partial(try_targets, replay, targets, others))
        self.attempt("mixing", name, places, partial(try_mixing, replay))
