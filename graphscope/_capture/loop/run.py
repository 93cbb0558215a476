"""Follows a whole run at light depth, also in the steps that are not recorded."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from graphscope._capture import torch_private
from graphscope._capture.dispatch import Probes
from graphscope._capture.events import Backward, Probe
from graphscope._capture.graph.source_lines import SourceLines
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.loop.depth import Depths
from graphscope._capture.loop.loaders import Loaders
from graphscope._capture.loop.loop import Loop
from graphscope._capture.loop.resting import Resting
from graphscope._capture.loop.sampler import Sampler
from graphscope._capture.loop.spent import LoopLines, usable_cores
from graphscope._capture.loop.timeline import Timeline
from graphscope._capture.loop.workers import WorkerSamples
from graphscope._capture.progress import Progress
from graphscope._capture.step_draft import StepDraft
from graphscope._data.options import Options
from graphscope._data.time import Time

# Torch's calls of our hooks, and the caches that we leave cold, slow the program by a part of our
# own work. On three models of small operations, that part was 0.3, 0.45 and 0.85.
DRAG = 0.4


class Run:
    """Hands what the program does to the loop, to its loaders and to the choice of depth."""

    def __init__(
        self, options: Options, lines: SourceLines, probes: Probes, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when the depth changes at any other time than a step's end."""
        # Work that grows with the size of tensors, as reading them does, has no such rule.
        reads_tensors = options.gradients or options.memory or options.ops
        self.progress, self.timeline = Progress(), Timeline(drag=0 if reads_tensors else DRAG)
        self.loop = Loop(self.progress, self.timeline, self._send)
        self.loop.after_evaluation = self._end_rest
        self.loaders = Loaders(self.loop, self._send)
        self.depths = Depths(options, self.progress, self.timeline, changed)
        self.resting = Resting()
        self.workers = WorkerSamples()
        self.sampler = Sampler(self.timeline, self.workers.receive, options.overhead)
        self.samples = False
        """Whether a thread samples the stack, for the lines in `Recording.time`."""
        self._options, self._lines, self._probes, self._changed = options, lines, probes, changed

    def start(self) -> None:
        self.sampler.watched_thread = threading.get_ident()
        if self.samples:
            self.sampler.start()
        self.timeline.start()

    def stop(self) -> None:
        self.timeline.stop()
        self.sampler.stop()

    def finish(self) -> None:
        self.loaders.finish()
        self.loop.finish()
        self.workers.close()

    def epoch_begins(self, loader: DataLoader[Any]) -> None:
        line = self._lines.here()
        self._occasion("epoch", line and line.stack)
        if loader.num_workers and self.samples:
            self.workers.open()
        self.loaders.iterator_asked(loader, line)

    def mode_changed(self, *, is_training: bool) -> None:
        if not is_training:
            self._occasion("eval", self._lines.here())
        self.loop.mode_set(is_training=is_training)

    def module_called(self, module: nn.Module, draft: StepDraft | None) -> None:
        """Note an outermost module call, and rest if such calls repeat and lead to nothing."""
        grad_is_on, is_training = torch.is_grad_enabled(), getattr(module, "training", True)
        self.loaders.end_abandoned()
        self.loop.module_called(is_training=is_training, grad_is_on=grad_is_on)
        if (self.depths.adapts or self._options.skims_evaluations) and not self._options.memory:
            was_resting, line = self.resting.is_on, (id(self._lines.here()), grad_is_on)
            if self.depths.adapts:
                self.resting.module_called(
                    line, draft, evaluates=self.progress.phase == "evaluation"
                )
            else:
                trains = self.loop.has_optimizer or self.loop.has_trained
                self.resting.count(line, may_rest=trains and not (grad_is_on or is_training))
            if self.resting.is_on != was_resting:
                self._send(Probe.calls_unseen)
                self._changed()

    def backward_called(self, step: int, roots: Sequence[object], *, fills_gradients: bool) -> None:
        line = self._lines.here()
        call = id(line)  # Equal stacks give the same object, and an id is quick to compare.
        self.loaders.end_abandoned()
        if self.loop.is_updating and not torch_private.is_inside_update():
            self.loop.update_failed()
        self.depths.backward_called(step)
        self.loop.backward_began(call, fills_gradients=fills_gradients)
        self._end_rest()
        if fills_gradients:
            self._occasion("backward", call)
            self._send(Probe.backward_called, Backward(step, line, call), roots)

    def update_began(self, optimizer: Optimizer) -> None:
        self.loop.update_began(id(optimizer))
        self._end_rest()
        self._send(Probe.optimizer_called, optimizer)

    def time(self, lines: LoopLines) -> Time:
        """Return the account of the time so far."""
        by_phase, slowest = lines.account(self.timeline)
        drag = max(self.timeline.now() - sum(part.seconds for part in by_phase), 0)
        return Time(
            by_phase,
            slowest,
            own_seconds=self.timeline.own_work.seconds + drag,
            iterations=self.loop.iterations,
            epochs=self.progress.epochs,
            evaluations=self.progress.evaluations,
            updates=self.progress.updates,
            loaders=self.loaders.times(),
            worker_lines=lines.in_workers(self.workers.sampled.copy()),
            cores=usable_cores(),
        )

    def _occasion(self, kind: str, line: Hashable) -> None:
        """In a trial, record the next iterations, unless this line has often done this before."""
        if self._options.trial:
            self.depths.deepen((kind, line))

    def _end_rest(self) -> None:
        if self.resting.end():
            self._changed()

    def _send(self, event: Callable[..., None], *args: object) -> None:
        if self._probes.handlers[event]:
            # Hiding from a profiler is slow, so it is done only while one runs.
            unseen = (
                unobserved if torch_private.profiler_is_on() else torch_private.without_overrides
            )
            with self.timeline.own_work, unseen():
                self._probes.send(event, *args)
        if event is Probe.iteration_ended and self.depths.adapts:
            self.depths.iteration_ended()
