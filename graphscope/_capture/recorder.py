"""Turns what the hooks intercept into steps, and into events for the probes."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import is_capturing
from graphscope._capture.dispatch import Probes
from graphscope._capture.events import (
    Call,
    Context,
    Gradients,
    ModuleCall,
    Pass,
    Probe,
    Region,
)
from graphscope._capture.graph.labels import NodeLabels
from graphscope._capture.graph.names import Model, Names
from graphscope._capture.graph.source_lines import SourceLines
from graphscope._capture.graph.variables import is_forward_running
from graphscope._capture.graph.walk import root_nodes, unobserved, walk
from graphscope._capture.history import History
from graphscope._capture.hooks.table import Hooks
from graphscope._capture.internal_errors import Guard, described, warn
from graphscope._capture.loop.run import Run
from graphscope._capture.loop.spent import LoopLines
from graphscope._capture.probes import PROBES
from graphscope._capture.probes.idle_device import IdleDevice
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.steps import Steps
from graphscope._capture.torch_functions import Function, tensors_in
from graphscope._capture.torch_private import (
    never_compiled,
    next_sequence_nr,
    versions,
    without_overrides,
)
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.ops import OPAQUE
from graphscope._data.options import Options

_OTHER_THREADS = (
    "Other threads ran modules or backward. Only the recording's own thread is watched."
)
_COMPILED = "Compiled autograd ran backward as a whole, so nodes have no times or gradient norms."


class Recorder:
    """Watches the thread that calls `start`, until `stop`. It may be started again after that."""

    active: ClassVar[Recorder | None] = None
    _lock: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, model: Model, options: Options, extra: Sequence[Probe] = ()) -> None:
        self.failure: str | None = None
        """Why all recording has stopped: an error outside the probes."""
        self.guard = Guard(self._fail)
        self.names, self.lines, self.probes = Names(model), SourceLines(), Probes()
        history = History()
        self.run = run = Run(options, self.lines, self.probes, self._depth_changed)
        self.context = Context(
            options,
            self.names,
            self.lines,
            self.labels_here,
            history.keep,
            self.probes.guard,
            run.progress,
            run.depths.wants,
            run.depths.deepen,
            self.probes.send,
        )
        self.probes.make(PROBES, self.context)
        self._is_leftover = self.probes.find(ProvenanceTracker).is_leftover
        self._loop_lines = LoopLines(self.context, self._is_leftover)
        self._idle = IdleDevice(self.context)
        for probe in (self._loop_lines, self._idle, *extra):
            self.probes.add(probe)
        self.steps = Steps(self.context, self.probes, history)
        self.hooks = Hooks(self)
        self.in_optimizer = False
        self._has_glanced = False
        self._step_ended_at = 0.0
        self.seeks_thread = False
        """Whether it still moves to the thread that trains. The first pass settles that."""
        self._thread: int | None = None
        self._device_threads: dict[int, NodeLabels] = {}
        self._depth = 0
        """How many passes are running, one inside the other."""
        self._running: Pass | None = None
        self._fresh_from = 0
        self._own_work = run.timeline.own_work

    # Starting and stopping

    def start(self, *, beside_another: bool = False) -> None:
        """Begin watching. Beside another recorder, which has patched torch, it sees only calls."""
        if not beside_another:
            with Recorder._lock:
                if Recorder.active is not None:
                    raise RuntimeError(
                        "graphscope is already recording, and recordings cannot be nested. End the "
                        "outer `with gs.record()` first, or mark out steps in it with `rec.step()`."
                    )
                Recorder.active = self
        self._thread = self.steps.labels.thread = threading.get_ident()
        with self.guard:
            self.hooks.install(patching=not beside_another)
            self.probes.send(Probe.resume)
            self._switch_hooks()
            self.run.start()

    def stop(self) -> None:
        """Leave torch as it was. The open step stays open, for `start` or `finish`."""
        self._thread = None
        try:
            self.hooks.uninstall()
            self.run.stop()
            self.probes.send(Probe.pause)
        finally:
            if Recorder.active is self:
                Recorder.active = None

    def finish(self) -> None:
        """Close the last step."""
        with self.probes.lock:
            with self.guard:
                self.run.finish()
                if self.steps.index < 0:
                    self.steps.begin(next_sequence_nr())
                if not self.steps.waiting:
                    self.steps.end()
                self.steps.close(next_sequence_nr(), is_last=True)
            self.steps.draft = None
            with unobserved():
                self.probes.send(Probe.finish)
            self.names.forget_tensors()
            self.context.tensors.clear()

    def facts(self) -> list[Fact]:
        """Return what the probes have seen so far, and the account of the run's time."""
        facts = self.probes.facts()
        with self.probes.guard(self._loop_lines):
            facts.append(self._idle.added_to(self.run.time(self._loop_lines)))
        return facts

    def labels_here(self) -> NodeLabels | None:
        """Return the calling thread's node labels, or None if that thread is not recorded."""
        thread = threading.get_ident()
        if self.failure is not None or self._thread is None:
            return None
        if thread == self._thread:
            return self.steps.labels
        if self._depth and torch_private.is_device_thread():
            if thread not in self._device_threads:
                self._device_threads[thread] = NodeLabels()
            return self._device_threads[thread]
        self.steps.note(_OTHER_THREADS)
        return None

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def _move_to_this_thread(self) -> None:
        """Watch the calling thread instead. The open step restarts, as node numbers differ."""
        with self.probes.lock:
            if self._thread is not None and not self.is_own_thread():
                self._thread = self.run.sampler.watched_thread = threading.get_ident()
                self.probes.send(Probe.thread_changed)
                self.steps.start_afresh()
                self.hooks.mode.placed = False
                self.hooks.settle()

    def _fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = described(error)
            warn(f"{self.failure}. Training goes on, but the recording is incomplete.")

    # Step boundaries

    def begin_explicit_step(self) -> None:
        if not self.steps.waiting and self.steps.ran_pass:
            self.end_step()
        self.steps.begin_explicit()
        self.run.depths.backward_called(self.steps.index)
        self._switch_hooks()

    def end_step(self) -> None:
        timeline = self.run.timeline
        if draft := self.steps.draft:
            draft.phases = timeline.since(self._step_ended_at)
        self._step_ended_at = timeline.now()
        self.run.depths.step_ended(self.steps.index)
        self.steps.end()
        self._switch_hooks()

    def is_updating(self) -> bool:
        """Whether an optimizer is at its own work, as opposed to running a closure."""
        return self.in_optimizer and not torch.is_grad_enabled() and self.steps.is_between_steps

    def may_skim(self) -> bool:
        """Return whether the first step's work is yet to begin, and not every call is asked for."""
        is_before_training = not self.run.loop.has_trained and self.steps.is_between_steps
        return is_before_training and not self.context.options.follows_every_call

    def _notice_work(
        self, first_number: int, inputs: object, *, may_update: bool, is_leftover: bool = False
    ) -> None:
        """Begin the next step if the last has ended. Work on its leftovers does not confirm it.

        With `may_update`, the last step's update may come after this work.
        """
        if not may_update:
            self.steps.finish_update()
        if self.steps.waiting:
            self._has_glanced = False
            self.steps.begin(first_number, may_update=may_update)
            for labels in self._device_threads.values():
                labels.turn(0)
        if self.steps.provisional and not is_leftover:
            with without_overrides():
                self.steps.confirm(tensors_in(inputs))

    def _switch_hooks(self) -> None:
        """Put on the hooks that the coming work needs, and take the others off."""
        wanted, forward = self.steps.wanted and self.failure is None, self.context.options.forward
        modules = wanted and (forward or self.names.must_discover)
        self.run.loop.sees_modules = modules
        self.hooks.switch(modules=modules, calls=wanted and forward and not self.run.resting.is_on)

    # The loop

    def _depth_changed(self) -> None:
        """Tell the probes which step the run has reached, and switch the hooks."""
        if self._thread is not None:
            if self._has_glanced:
                self._has_glanced = False
                self.probes.send(Probe.step_ended, self.steps.index)
            self._switch_hooks()

    def _may_glance(self) -> bool:
        """Return whether only the loop needs to hear of the coming step, and no probe.

        That is so for a step that an overhead budget leaves out. Telling the probes that it begins
        and ends would take more than the whole budget of a short step.
        """
        steps, has_budget = self.steps, self.context.options.overhead is not None
        return has_budget and steps.waiting and steps.draft is None and not steps.wanted

    def _glance_at_pass(self, engine: Callable[[], Any], *, fills_gradients: bool) -> Any:
        """Run a backward pass, and count its step without opening or closing one."""
        self._depth += 1
        try:
            return engine()
        finally:
            self._depth -= 1
            with self.guard, self._own_work:
                self.run.loop.backward_ended()
                if fills_gradients:
                    self.steps.index += 1
                    self._has_glanced, self._step_ended_at = True, self.run.loop.trained_until
                    self.run.depths.step_ended(self.steps.index)
                    if self.steps.wanted:
                        self._depth_changed()

    def follows_loader(self) -> bool:
        """Return whether a loader that is called here and now is one of the loop's own."""
        is_nested = self.run.loaders.is_loading or self._depth
        return self.is_own_thread() and self.failure is None and not is_nested

    @never_compiled
    def mode_set(self, module: nn.Module, *, has_changed: bool) -> None:
        """Report that `train()` or `eval()` has returned."""
        is_outermost = self.steps.labels.module is None and not self._depth
        if has_changed and is_outermost and self.is_own_thread():
            with self.guard:
                self.run.mode_changed(is_training=module.training)
        (self.tell_always if has_changed else self.tell)(Probe.mode_set, module)

    # The forward pass

    @never_compiled
    def enter_call(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        region: Region | None = None,
    ) -> Call | None:
        """Begin a torch call. All nodes made until `leave_call` get the caller's line."""
        self._own_work.begin()
        try:
            if (labels := self.labels_here()) is None:
                return None
            steps, first = self.steps, next_sequence_nr()
            location = self.lines.of(sys._getframe(2))
            call = Call(
                function, args, kwargs, inputs, location, labels, labels.line, first, region,
                self._depth > 0, steps.draft,
            )  # fmt: skip
            if region is None:
                with without_overrides():
                    call.versions = versions(inputs)
            else:
                self.probes.send(Probe.before_region, call)
            if steps.waiting or steps.provisional:
                call.is_leftover = self._is_leftover(call)
            labels.line = location
            labels.lines.mark(first, location)
            if self.probes.handlers[Probe.before_call]:
                self.probes.send(Probe.before_call, call)
            return call
        except Exception as error:
            self._fail(error)
            return None
        finally:
            self._own_work.end()

    @never_compiled
    def leave_call(self, call: Call, result: object) -> None:
        self._own_work.begin()
        try:
            last, call.labels.line = next_sequence_nr(), call.outer_location
            call.labels.lines.mark(last, call.outer_location)
            with without_overrides():
                call.result, call.outputs = result, tensors_in(result)
                # A custom Function uses up a number even when it makes no node.
                if last != call.first_number and (
                    call.region is None or any(output.requires_grad for output in call.outputs)
                ):
                    call.number = call.first_number
                    if not call.in_backward:
                        self._add_results(call)
                if self.steps.seeks_device and call.draft and not call.draft.passes:
                    call.draft.device = next((t.device for t in call.outputs if not t.is_cpu), None)
                    self.steps.seeks_device = call.draft.device is None
                if call.versions and call.versions != (now := versions(call.inputs)):
                    pairs = zip(call.inputs, call.versions, now, strict=True)
                    call.written = [tensor for tensor, old, new in pairs if old != new]
                    self.probes.send(Probe.after_write, call)
                self.probes.send_after_call(call)
            if last > self.steps.long_from and call.draft and not call.in_backward:
                self.steps.drop_dead_nodes(call.draft, last)
        except Exception as error:
            self._fail(error)
        finally:
            self._own_work.end()

    def _add_results(self, call: Call) -> None:
        steps = self.steps
        if steps.waiting or steps.provisional:
            self._notice_work(
                call.first_number, call.outputs, may_update=True, is_leftover=call.is_leftover
            )
            if not call.is_leftover and self.run.loop.has_trained:
                self.run.loop.forward_began()
            call.draft = steps.draft
            if not (steps.provisional or _takes_data(call)):
                steps.opening_from = call.first_number
        elif steps.opening_from is not None and _takes_data(call):
            steps.end_opening(call.first_number)
        if call.draft:
            call.draft.add_results(call.outputs or call.inputs[:1])

    def place_last_node(self) -> None:
        """Give the newest node the current line, for a Function whose `apply` was not seen."""
        with self.guard:
            if labels := self.labels_here():
                labels.lines.mark(next_sequence_nr() - 1, self.lines.here())
                labels.lines.mark(next_sequence_nr(), labels.line)

    def line_here(self) -> Location | None:
        return self.lines.here() if self.hooks.mode.on else None

    def place_coming_nodes(self, line: Location | None) -> None:
        """Give this line to the nodes of calls that will not be seen, until None is passed."""
        if self.hooks.mode.on and (labels := self.labels_here()):
            labels.lines.mark(next_sequence_nr(), line or labels.line)

    @never_compiled
    def enter_module(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ModuleCall | None:
        if self.run.loaders.is_loading and self.is_own_thread():
            return None
        if self.run.resting.is_on and self.steps.labels.module is not None:
            return None
        self._own_work.begin()
        try:
            # A module that is running may have started this thread, as DataParallel does.
            if self.seeks_thread and self.steps.labels.module is None and torch.is_grad_enabled():
                self._move_to_this_thread()
            if (labels := self.labels_here()) is None:
                return None
            caller = labels.module
            if caller is None:
                if torch_private.is_compiler_output(module):
                    return None
                if not self._depth:
                    may_update = not self.steps.has_stepped
                    self._notice_work(next_sequence_nr(), (args, kwargs), may_update=may_update)
                    self.steps.end_opening(next_sequence_nr())
                    self.run.module_called(module, self.steps.draft)
                    self.hooks.settle()
                if not self.hooks.watches_modules:
                    return None
            if (name := self.names.module(module, caller) or caller) is None:
                return None
            name.called, labels.module = True, name
            if self.hooks.mode.on:
                labels.modules.mark(next_sequence_nr(), name)
            if draft := self.steps.draft:
                draft.called_modules = True
            line = None
            if self.hooks.mode.on or caller is None:
                line = self.lines.enter(sys._getframe(1), is_outermost=caller is None)
            call = ModuleCall(
                module, name, caller, args, kwargs, line, labels, self._depth > 0, draft
            )
            self.probes.send(Probe.before_module, call)
            return call
        except Exception as error:
            self._fail(error)
            return None
        finally:
            self._own_work.end()

    @never_compiled
    def leave_module(self, call: ModuleCall, result: object) -> None:
        self._own_work.begin()
        try:
            self.lines.leave(sys._getframe(1))
            call.result = result
            self.probes.send(Probe.after_module, call)
            call.labels.module = call.caller
            if self.hooks.mode.on:
                call.labels.modules.mark(next_sequence_nr(), call.caller)
        except Exception as error:
            self._fail(error)
        finally:
            self._own_work.end()

    @never_compiled
    def tell(self, event: Callable[..., None], *args: object) -> None:
        """Send an event of the forward pass, if its step is being recorded."""
        with self.guard, without_overrides():
            if (
                self.is_own_thread()
                and self.labels_here()
                and self.steps.wanted
                and not self._depth
            ):
                self.probes.send(event, *args)

    @never_compiled
    def tell_always(self, event: Callable[..., None], *args: object) -> None:
        """Send an event that matters in skipped steps too, unless a budget rules even that out."""
        if self.is_own_thread() and self.failure is None and not self._has_glanced:
            with self.guard, self._own_work, unobserved():
                self.probes.send(event, *args)

    @never_compiled
    def leaf_made(self, leaf: Tensor, data: object, by: str) -> None:
        in_forward = self.steps.labels.module is not None
        with self.guard, without_overrides():
            in_forward = in_forward or (by == "nn.Parameter" and is_forward_running())
            is_computed = issubclass(type(data), Tensor) and not torch_private.is_leaf(data)  # type: ignore[arg-type]
            if by == "nn.Parameter" and self.is_own_thread() and not (in_forward or is_computed):
                self.steps.discount_preparation()
        self.tell(Probe.leaf_made, leaf, data, by, in_forward)

    # Backward

    @never_compiled
    def run_pass(
        self, engine: Callable[[], Any], roots: Sequence[object], arguments: dict[str, Any]
    ) -> Any:
        if self.seeks_thread:
            self.seeks_thread = False
            with self.guard:
                self._move_to_this_thread()
        if (labels := self.labels_here()) is None:
            return engine()
        fills_gradients = arguments.get("accumulate_grad", True)
        if not self._depth:
            with self.guard, self._own_work:
                index = self.steps.index + self.steps.waiting
                self.run.backward_called(index, roots, fills_gradients=fills_gradients)
            if self._may_glance():
                return self._glance_at_pass(engine, fills_gradients=fills_gradients)
        began, outer, run = time.perf_counter(), self._running, None
        with self.guard, self._own_work:
            if outer:
                self.probes.send(Probe.engine_paused, outer)
            elif not self._depth:
                self._notice_work(next_sequence_nr(), roots, may_update=False)
                self.steps.has_stepped = False
                self.hooks.settle()
                self.steps.ran_pass, began = True, time.perf_counter()
            if draft := self.steps.draft:
                run = self._prepare(draft, tuple(roots), arguments, labels, began)
        self._running = run
        self._depth += 1
        try:
            if run is None:
                return engine()
            with run.context:
                self.probes.send(Probe.engine_resumed, run)
                try:
                    run.results = engine()
                except BaseException as error:
                    run.error = error
                    raise
                finally:
                    self.probes.send(Probe.engine_paused, run)
            return run.results
        finally:
            self._depth -= 1
            self._running = outer
            with self.guard, self._own_work:
                if not self._depth:
                    self.run.loop.backward_ended()
                if run:
                    self._conclude(run, began)
                if fills_gradients:
                    self._end_implicit_step()

    def _prepare(
        self,
        draft: StepDraft,
        roots: tuple[Any, ...],
        arguments: dict[str, Any],
        labels: NodeLabels,
        began: float,
    ) -> Pass:
        outer, first_row = self._running, len(draft.graph)
        try:
            with self.probes.lock, unobserved():
                graph = walk(root_nodes(roots))
                is_last = arguments.get("accumulate_grad", True) and not self.steps.explicit
                draft.graph.saved.expects_more = not is_last
                rows = draft.graph.add(graph, labels, recomputed=outer is not None)
                run = Pass(
                    roots, arguments, graph, rows, first_row, 0 if outer else self._fresh_from,
                    draft, self.lines.here(), outer, is_capturing(),
                    torch_private.compiles_backward(),
                )  # fmt: skip
                if outer is None:
                    self._note_start(run, began)
                elif (row := outer.row_of.get(torch_private.running_node())) is not None:
                    draft.graph.inherit(row, since=first_row, stand_in=outer.location)
                self.probes.send(Probe.before_pass, run)
                if run.is_compiled:
                    draft.notes.append(_COMPILED)
                elif self.probes.handlers[Probe.gradient]:
                    self._hook_gradients(run)
        except BaseException:  # Ctrl-C included: a graph that is half read cannot be shown.
            self.steps.draft = None
            self._end_implicit_step()
            raise
        # A custom backward may make nodes, as a reentrant checkpoint does, and they need lines.
        # Values are followed through hooks and recomputation too.
        has_calls = self.context.options.values or any(map(_is_custom, graph.kinds))
        if (
            self.hooks.mode.on
            and not run.is_compiled
            and (has_calls or self.probes.watch_backward())
        ):
            run.context.enter_context(self.hooks.mode)
        return run

    def _note_start(self, run: Pass, began: float) -> None:
        draft = run.draft
        draft.passes += 1
        draft.iteration = self.run.progress.iteration
        draft.device = next((root.device for root in tensors_in(run.roots)), draft.device)
        if run.trains and draft.passes == 1:
            draft.discount_opening(run.graph.numbers)
        if draft.results or draft.called_modules:
            draft.forward_seconds = began - draft.began - draft.pass_seconds
        self._fresh_from = next_sequence_nr()

    def _hook_gradients(self, run: Pass) -> None:
        """Have each node report its gradients. A leaf does so first, as hooks may clear them."""
        for position, node in enumerate(run.graph.nodes):
            hook = partial(self._send_gradient, run, position)
            is_leaf = position in run.leaves
            handle = (
                node.register_prehook(partial(hook, ())) if is_leaf else node.register_hook(hook)
            )
            run.context.callback(handle.remove)

    @never_compiled
    def _send_gradient(
        self, run: Pass, position: int, passed_on: Gradients, received: Gradients
    ) -> None:
        self.probes.send(Probe.engine_paused, run)
        without_graph = torch.no_grad() if torch.is_grad_enabled() else nullcontext()
        with self._own_work, unobserved(), without_graph:
            self.probes.send(Probe.gradient, run, position, received, passed_on)
        self.probes.send(Probe.engine_resumed, run)

    def _conclude(self, run: Pass, began: float) -> None:
        try:
            with unobserved():
                if run.error is not None:
                    run.draft.error = f"{type(run.error).__name__}: {run.error}".removesuffix(": ")
                self.probes.send(Probe.after_pass, run)
        finally:
            # The error refers to our frame, and the cycle would keep tensors alive.
            run.error = None
        if run.outer:
            self.probes.send(Probe.engine_resumed, run.outer)
        else:
            run.draft.pass_seconds += time.perf_counter() - began

    def _end_implicit_step(self) -> None:
        if not self._depth and not self.steps.explicit:
            self.end_step()

    # Updates

    @never_compiled
    def optimizer_built(self, optimizer: Optimizer) -> None:
        self.run.loop.has_optimizer = True
        if self.is_own_thread() and self.steps.labels.module is None:
            self.steps.discount_preparation()
        self.tell_always(Probe.optimizer_built, optimizer)

    @never_compiled
    def update(self, optimizer: Optimizer, *, is_over: bool) -> None:
        """Report the start or end of an update, which ends a step that only ran `autograd.grad`."""
        if self.labels_here() is None:
            return
        self.in_optimizer = not is_over
        with self.guard, self._own_work:
            if is_over:
                self.run.loop.update_ended()
                self.steps.has_stepped = True
            else:
                self.run.update_began(optimizer)
                self.steps.discount_logging()
            if self._has_glanced:
                return
            if self.steps.ran_pass and not self.steps.waiting:
                self._end_implicit_step()
            with unobserved():
                self.probes.send(Probe.after_update if is_over else Probe.before_update, optimizer)
            self.in_optimizer &= optimizer not in self.context.watched_optimizers
        if is_over:
            self.steps.last_busy = time.perf_counter()


def _takes_data(call: Call) -> bool:
    """Return whether a call has an input that needs no gradient and is more than one number."""
    return any(tensor.dim() and not tensor.requires_grad for tensor in call.inputs)


def _is_custom(kind: type) -> bool:
    return issubclass(kind, BackwardCFunction) and kind.__name__ not in OPAQUE


@contextmanager
def outer_recording_paused() -> Iterator[None]:
    """Pause this thread's recording, so that steps which graphscope runs itself stay out of it."""
    outer = Recorder.active
    # Another thread's recording is not ours to stop, and `record()` will say that it is in the way.
    if outer is None or not outer.is_own_thread():
        yield
        return
    outer.stop()
    try:
        yield
    finally:
        outer.start()


def _stop_in_child() -> None:
    """Take the inherited patches off in a forked process, such as a DataLoader's worker."""
    Recorder._lock = threading.Lock()
    if Recorder.active is not None:
        Recorder.active.probes.lock = threading.RLock()
        run = Recorder.active.run
        Recorder.active.stop()
        if run.loaders.is_loading:
            run.workers.sample_this_worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
