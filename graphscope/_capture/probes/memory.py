"""Live tensor memory: notes where the program is and who has each storage, with the time.

The profiler adds each allocation and free. When it hands them over, both logs are played in order
into a `BlockTable`. No device is ever asked for anything.
"""

from __future__ import annotations

import math
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from operator import itemgetter
from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import accelerator_in_use
from graphscope._capture.events import Call, Context, ModuleCall, Pass, Probe
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.graph.walk import unobserved, walk
from graphscope._capture.probes.backward_times import BackwardTimes, Lanes
from graphscope._capture.probes.memory_blocks import (
    BlockTable,
    ModuleRun,
    NodeRun,
    Place,
    when_made,
)
from graphscope._capture.probes.profiler import ClockMark, Profiler
from graphscope._capture.probes.storages import OperationWatcher, StorageRef, Storages
from graphscope._capture.progress import Batch, Epoch
from graphscope._capture.provenance.optimizers import all_optimizers, held_by
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import AutogradNode, without_overrides
from graphscope._data.blocks import Kind
from graphscope._data.location import Location
from graphscope._data.memory import Memory, OptimizerUse, Phase, timed_on_device
from graphscope._data.options import Options
from graphscope._data.step import Step, with_notes
from graphscope._data.ways_to_fit import out_of_memory_note

# The profiler holds about 2 kB for each allocation until it hands them over. It does so after this
# many entries of our log, about a thousand calls, so that a long step costs little memory.
_STRETCH_ENTRIES = 5000
# A step that trains can be given up, but not thinned out.
_MOST_ENTRIES = 4_000_000
_TOO_LONG = "the step made over a million calls"
# On the CPU, and on MPS, torch raises a plain RuntimeError.
_FAILURE = re.compile("DefaultCPUAllocator: (can't allocate|not enough memory)|out of memory")
_REQUEST = re.compile(
    r"(?i)tried to allocate (?P<count>\d+(\.\d+)?) (?P<prefix>[KMGT]?)(i?B|bytes)"
)


@dataclass
class _Span:
    """The time that one step covers."""

    index: int
    is_whole: bool
    has_stopped: bool = False
    """The profiler has, so that any more work in this step would go unseen."""
    worked_until: float | None = None
    """Its end, or that of its last update."""
    has_seen_models: bool = False
    batch_size: int | None = None
    """That of the model's latest input."""


class LiveMemory(Probe):
    """Logs the program's events for a `BlockTable`, and adds the table's result to each step."""

    gives = "memory"
    needs = (Profiler, BackwardTimes)

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.memory

    def __init__(self, context: Context, profiler: Profiler, _: BackwardTimes) -> None:
        super().__init__(context)
        self._profiler = profiler
        profiler.readers.append(self._read)
        self._table = BlockTable()
        self._log: list[tuple[Any, ...]] = []
        """A time, a method of the table, and its other arguments."""
        self._heard_until = self._played_until = -math.inf
        self._storages = Storages(context.tensors, self._dropped)
        self._seen = self._storages.behind
        self._own_work = partial(self._note, BlockTable.own_work)
        self._watcher = OperationWatcher(self._see_operation)
        self._stretch_ends_at, self._stretch_trains = _STRETCH_ENTRIES, False
        self._loaded_size: int | None = None
        self._optimizers: WeakValueDictionary[int, Optimizer] = WeakValueDictionary()
        self._span = _Span(-1, is_whole=False)
        self._draft: StepDraft | None = None
        self._found: dict[int, Memory] = {}
        self._why_missing: dict[int, str] = {}
        self._reporting = {"cpu", "meta"}
        """The devices whose allocators have reported to the profiler, or need not."""
        self._call_starts: list[tuple[int, float]] = []
        self._call_began: float | None = None
        """That of the outermost call that is running, which may turn out to begin a step."""
        self._modules: dict[int, ModuleRun] = {}
        self._passes: dict[int, tuple[int, dict[int, NodeRun]]] = {}
        self._pass_at: Location | None = None
        self._starts_at_forward = context.options.start > 0
        self._phase: Phase = "forward"

    def resume(self) -> None:
        if self._span.index < 0:
            self._note(BlockTable.begin_step)
        if self._own_work not in torch_private.own_work_listeners:
            torch_private.own_work_listeners.append(self._own_work)

    def pause(self) -> None:
        """Explain an error that is first seen leaving the block, as a skipped step's is."""
        self._watcher.end()
        self._explain(sys.exc_info()[1])

    def thread_changed(self) -> None:
        self._span.is_whole = False

    def finish(self) -> None:
        with suppress(ValueError):
            torch_private.own_work_listeners.remove(self._own_work)
        self._play()
        self._draft = None
        for held in (self._log, self._modules, self._passes):
            held.clear()

    # Steps

    def step_began(self, draft: StepDraft | None) -> None:
        index = draft.index if draft else self._span.index + 1
        self._starts_at_forward |= index > 0 and not self._span.is_whole
        self._span = _Span(index, is_whole=bool(draft) and self._profiler.is_running)
        self._draft, self._storages.step = draft, index

    def forward_began(self, draft: StepDraft) -> None:
        if self._starts_at_forward or draft.deliberate:
            self._log.append((self._call_began or perf_counter(), BlockTable.begin_step))
            self._span = _Span(draft.index, is_whole=self._profiler.is_running)
            self._phase = "forward"
        self._draft, self._starts_at_forward = draft, False

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        """Leave the building of the model out of the first step."""
        is_first = self._span.index <= 0 and self._span.worked_until is None
        self._starts_at_forward |= by == "nn.Parameter" and is_first and not in_forward

    def step_ended(self, index: int) -> None:
        self._span.worked_until = perf_counter()

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        span, end = self._span, self._call_began or perf_counter()
        if span.worked_until and not self.context.wants(draft.index + 1):
            end = span.worked_until  # A skipped step is noticed only at its backward.
        if span.is_whole:
            self._log.append((end, self._take, draft))
        self._log.append((end, BlockTable.begin_step))
        self._call_starts, self._phase = self._call_starts[-1:], "forward"
        self._catch_up()

    def describe(self, step: Step, *_: object) -> Step:
        if (memory := self._found.get(step.index)) is None:
            return step
        if step.host_forward_seconds is not None:
            memory = timed_on_device(memory, step.module_calls)
        return replace(step, memory=memory)

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        if step.memory is not None:
            del self._found[step.index]

    def complete(self, step: Step) -> Step:
        if step.memory is not None or step.index in self._found:
            return step if step.memory else self.describe(step)
        why = self._why_missing.get(step.index, self._profiler.why_missing)
        return with_notes(step, f"Memory was not recorded, because {why}.")

    # The loop

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        self._loaded_size = len(batch.indices) if batch.indices else None

    def evaluation_began(self) -> None:
        if self._is_watching():
            self._phase = "evaluation"
            self._note(BlockTable.begin_evaluation)

    # The forward pass

    def before_module(self, call: ModuleCall) -> None:
        """Log a module's call with its arguments, from which checkpoints are predicted."""
        if not self._is_watching(is_work=True):
            return
        location = self.context.lines.here() if call.in_backward else call.labels.line
        self._move(location, call.name)
        if call.in_backward or call.name is call.caller:
            return
        self._enter(self._forward_phase)
        with without_overrides():
            if not self._span.has_seen_models:
                self._see_models()
            if call.caller is None:
                self._see_batch(call)
            if vars(call.module).get("batch_first") is False:
                self._see_time_first(call)
            direct = self._seen(arg for arg in call.args if issubclass(type(arg), Tensor))
            boxed = [arg for arg in call.args if not issubclass(type(arg), Tensor)]
            rest = self._seen(tensors_in((boxed, call.kwargs)))
        takes = _stateful_argument((*boxed, *call.kwargs.values()))
        is_hooked = torch_private.saves_through_hooks()
        run = self._modules[id(call)] = ModuleRun(call.name, perf_counter(), takes, is_hooked)
        self._note(BlockTable.call_module, run, direct, rest)

    def after_module(self, call: ModuleCall) -> None:
        if run := self._modules.pop(id(call), None):
            run.ended = perf_counter()
        if not self._is_watching():
            return
        if call.result is None and not call.in_backward:
            self._explain(sys.exc_info()[1])
        if run and call.caller is None and (self._is_evaluating or not call.module.training):
            with without_overrides():
                outputs = tensors_in(call.result)
                if any(output.requires_grad for output in outputs):
                    location = self.context.lines.here()
                    self._note(BlockTable.return_graph, run.began, location, self._seen(outputs))
        self._move(call.labels.line, call.caller)

    def before_call(self, call: Call) -> None:
        if self._is_watching():
            if call.region is None:
                self._watch_if_pretend(call, call.inputs)
            now = self._move(call.location, call.labels.module)
            if not call.in_backward:
                if self._call_starts and self._call_starts[-1][0] == call.first_number:
                    self._call_starts.pop()
                self._call_starts.append((call.first_number, now))
                if call.outer_location is None and call.labels.module is None:
                    self._call_began = now

    def after_call(self, call: Call) -> None:
        self._watcher.end(call)
        began, self._call_began = self._call_began, None
        if not self._is_watching(is_work=call.number is not None and not call.is_leftover):
            return
        if not call.in_backward:
            self._see_call(call, began)
        self._move(call.outer_location, call.labels.module)
        if len(self._log) > self._stretch_ends_at and not call.in_backward:
            self._end_stretch()

    def _see_call(self, call: Call, began: float | None) -> None:
        """Log what a finished torch call used, made and wrote."""
        node_began = None
        if call.number is not None:
            node_began = when_made(call.number, self._call_starts)
            if not call.is_leftover:
                self._enter(self._forward_phase, began)
                self._stretch_trains |= not self._is_evaluating
            if call.labels.module is None:  # The loss may take targets that the model did not.
                self._note(BlockTable.feed, self._seen(self._of_batch(call.inputs)), None)
        inputs = self._seen(call.inputs)
        if self._storages.any_pretend:
            self._note(BlockTable.pretend, self._storages.newly_pretended(call.outputs))
        has_history = bool(call.outputs) and call.outputs[0].requires_grad
        returned_at = None if has_history else call.location
        casts = any(map(torch.is_autocast_enabled, ("cpu", "cuda", "mps")))
        outputs = self._seen(call.outputs)
        self._note(BlockTable.end_call, inputs, outputs, node_began, returned_at, casts)
        if call.written:
            self._note(BlockTable.write, self._seen(call.written))
        if call.result is None and not call.outputs:
            self._explain(sys.exc_info()[1])

    def _see_batch(self, call: ModuleCall) -> None:
        tensors = tensors_in((call.args, call.kwargs))
        shapes = filter(None, map(torch_private.shape_of, tensors))
        if (shape := next(shapes, None)) is None:
            return
        is_time_first = shape[1:2] == (self._loaded_size,) and self._loaded_size != 1
        self._span.batch_size = int(shape[1 if is_time_first else 0])
        trains = torch.is_grad_enabled() and not self._is_evaluating
        size = self._span.batch_size if trains else None
        self._note(BlockTable.feed, self._seen(self._of_batch(tensors)), size)

    def _see_time_first(self, call: ModuleCall) -> None:
        """Correct the batch size where a layer of torch's says that time comes first."""
        for shape in map(torch_private.shape_of, tensors_in(call.args)[:1]):
            if len(shape) == 3 and shape[0] == self._span.batch_size:
                self._note(BlockTable.correct_batch_size, int(shape[0]), int(shape[1]))

    def _of_batch(self, tensors: list[Tensor]) -> Iterator[Tensor]:
        """Yield the tensors of the batch's size, but no weight and no slice of a data set."""
        for tensor in tensors:
            is_data = torch_private.view_base(tensor) is None and not isinstance(tensor, Parameter)
            if is_data and self._span.batch_size in torch_private.shape_of(tensor)[:2]:
                yield tensor

    @property
    def _is_evaluating(self) -> bool:
        return self.context.loop.phase == "evaluation"

    @property
    def _forward_phase(self) -> Phase:
        return "evaluation" if self._is_evaluating else "forward"

    def _enter(self, phase: Phase, time: float | None = None) -> None:
        """Log a change of phase, now or at the time given."""
        if self._phase != phase:
            self._phase = phase
            self._log.append((time or perf_counter(), BlockTable.begin_phase, phase))

    def _end_stretch(self) -> None:
        self._note(BlockTable.end_stretch, self._stretch_trains)
        self._stretch_trains = False
        self._catch_up()
        if len(self._log) + len(self._table) > _MOST_ENTRIES:
            self._span.is_whole, self._why_missing[self._span.index] = False, _TOO_LONG
            self._profiler.rest()

    # Meta and fake tensors

    def _watch_if_pretend(self, work: object, tensors: Iterable[Tensor]) -> None:
        if self._storages.any_pretend:
            with without_overrides():
                if any(map(torch_private.is_pretend, tensors)):
                    self._watcher.begin(work)

    def _see_operation(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        with self.context.guard(self):
            # An input that was not seen before is older, and so are views of it.
            if older := self._storages.newly_pretended(inputs):
                self._note(BlockTable.use, older)
            self._note(BlockTable.pretend, self._storages.newly_pretended(outputs))

    # Backward

    def before_pass(self, run: Pass) -> None:
        """Log what the graph has saved, and when each node was made."""
        if not self._is_watching(is_work=True):
            return
        self._call_began, self._stretch_trains = None, True
        self._call_starts.append((torch_private.next_sequence_nr(), perf_counter()))
        numbers = run.graph.numbers.tolist()
        nodes = [NodeRun(when_made(n, self._call_starts), is_leaf=n < 0) for n in numbers]
        by_row = dict(zip(run.rows.tolist(), nodes, strict=True))
        self._passes[id(run)] = len(run.draft.of(Lanes)), by_row
        if run.outer is None:
            self._pass_at = run.location
            self._see_models()
            self._see_parameters(run.leaves.values())
            self._see_saved(run.graph.nodes, None if run.keeps_graph else nodes)
            self._enter("backward")
            if not run.is_compiled:
                self._watch_if_pretend(run, tensors_in(run.roots))
        self._move(None, None)

    def after_pass(self, run: Pass) -> None:
        """Log when each node ran, by the backward timer, and which gradients it left."""
        self._watcher.end(run)
        if (began := self._passes.pop(id(run), None)) is None:
            return
        first_lane, nodes = began
        graph, lanes = run.draft.graph, run.draft.of(Lanes)
        for lane in lanes[first_lane:]:
            times, owners = lane.host.tolist(), lane.owners.tolist()
            for row, time, until in zip(owners, times, times[1:] + times[-1:], strict=True):
                if node := nodes.get(row):
                    node.began, node.ended = min(node.began, time), max(node.ended, until)
                place = Place(graph.locations[row], graph.modules[row]) if node else Place()
                self._log.append((time, BlockTable.run_node, place, node))
        if run.outer:
            if outer := self._passes.get(id(run.outer)):
                self._passes[id(run.outer)] = len(lanes), outer[1]
            return
        self._see_parameters(run.leaves.values())
        for position, leaf in run.leaves.items():
            # A parameter that accumulates would free a new gradient as soon as it has taken it.
            if (gradient := torch_private.gradient_of(leaf)) is not None:
                node = nodes[int(run.rows[position])]
                self._note(BlockTable.use, self._seen([gradient]), node.ended)
        self._explain(run.error)
        if labels := self.context.labels_here():
            self._move(labels.line, labels.module)
        self._enter("update" if run.trains else "forward")

    # Updates

    def optimizer_built(self, optimizer: Optimizer) -> None:
        self._optimizers[id(optimizer)] = optimizer

    def before_update(self, optimizer: Optimizer) -> None:
        self._optimizers[id(optimizer)] = optimizer
        if self._is_watching(is_work=True):
            self._see_state(optimizer)
            self._enter("update")
            self._note(BlockTable.begin_update, self.context.lines.here())
            self._watch_if_pretend(optimizer, held_by(optimizer))

    def after_update(self, optimizer: Optimizer) -> None:
        self._watcher.end(optimizer)
        if self._is_watching():
            self._see_state(optimizer)
            use = _use_of(optimizer, self.context.lines.here())
            self._note(BlockTable.end_update, id(optimizer), use)
            self._span.worked_until = perf_counter()

    def update_failed(self, error: Exception) -> None:
        self._watcher.end()
        self._explain(error)

    # Who has what

    def _see_models(self) -> None:
        self._span.has_seen_models = True
        for name in self.context.names:
            if (module := name.module()) is not None and torch_private.is_initialised(module):
                parameters = [tensor for _, tensor in torch_private.own_parameters(module)]
                self._see_parameters(parameters, name)
                self._assign(tensors_in([*torch_private.buffer_table(module).values()]), None, name)
        for optimizer in list(self._optimizers.values()):
            self._see_state(optimizer)

    def _see_parameters(self, tensors: Iterable[Tensor], module: ModuleName | None = None) -> None:
        for tensor in tensors:
            owner = self._owner(tensor) or module
            self._assign([tensor], "parameters", owner)
            if (gradient := torch_private.gradient_of(tensor)) is not None:
                self._assign([gradient], "gradients", owner)

    def _see_state(self, optimizer: Optimizer) -> None:
        state = vars(optimizer).get("state", {})
        for tensor in held_by(optimizer):
            if tensor in state:
                self._assign(tensors_in(state[tensor]), "optimizer state", self._owner(tensor))
        self._see_parameters(held_by(optimizer))

    def _see_saved(self, nodes: Sequence[AutogradNode], runs: Sequence[NodeRun] | None) -> None:
        for position, node in enumerate(nodes):
            if tensors := tensors_in([value for _, value in saved_values(node)]):
                self._note(BlockTable.save, self._seen(tensors), runs and runs[position])

    def _owner(self, tensor: Tensor) -> ModuleName | None:
        name = self.context.names.parameter(tensor)
        return name.owner if name else None

    def _assign(self, tensors: list[Tensor], role: Kind | None, module: ModuleName | None) -> None:
        if tensors:
            self._note(BlockTable.assign, self._seen(tensors), role, module)

    def _dropped(self, storage: StorageRef) -> None:
        time, location = perf_counter(), None
        if storage.step < self._storages.step and self._profiler.is_running:
            with self.context.guard(self):
                location = self.context.lines.here()
        self._log.append((time, BlockTable.drop, storage, location))

    # The log

    def _is_watching(self, *, is_work: bool = False) -> bool:
        if is_work and self._span.has_stopped:
            self._span.is_whole = False
        return self._profiler.is_running

    def _move(self, location: Location | None, module: ModuleName | None) -> float:
        """Log the line and the module that the program has come to, and return the time.

        In backward, torch's own modules show only the line that started the pass.
        """
        location = None if self._passes and location == self._pass_at else location
        self._log.append((now := perf_counter(), BlockTable.move, location, module))
        return now

    def _note(self, event: Callable[..., object], *arguments: object) -> None:
        self._log.append((perf_counter(), event, *arguments))

    def _read(self, profile: Any) -> None:
        with self.context.guard(self), unobserved():
            if not self._profiler.is_handing_over:
                self._span.has_stopped = True
                self._note(BlockTable.lose_track)
            self._heard_until = perf_counter()
            allocations = _allocations(profile, self._profiler.clock_marks)
            self._reporting.update(map(itemgetter(2), allocations))
            self._log += allocations

    def _catch_up(self) -> None:
        if not self.context.options.ops:  # With operations, each stop waits for the device.
            self._profiler.hand_over()
        self._play()
        self._stretch_ends_at = len(self._log) + _STRETCH_ENTRIES

    def _play(self) -> None:
        """Play the log into the table in order of time, as far as the profiler's events are in."""
        until = self._heard_until if self._profiler.is_running else math.inf
        if until <= self._played_until:
            return
        log, self._log, self._played_until = self._log, [], self._heard_until
        log.sort(key=itemgetter(0))
        count = bisect_right(log, until, key=itemgetter(0))
        self._log += log[count:]
        for time, event, *arguments in log[:count]:
            event(self._table, time, *arguments)

    def _take(self, table: BlockTable, time: float, draft: StepDraft) -> None:
        memory = table.memory(draft.began, device := str(draft.device or "cpu"))
        if device not in self._reporting and not memory.is_pretend:
            self._why_missing[draft.index] = f"torch reports no allocation on {device}"
            return
        self._found[draft.index] = memory

    # Running out

    def _explain(self, error: BaseException | None) -> None:
        """Add a note of who holds memory to an out-of-memory error, and keep its step."""
        if error is None or self._passes or not _is_out_of_memory(error):
            return
        notes = vars(error).get("__notes__", [])
        if any(note.startswith("graphscope") for note in notes):
            return
        if not (self._span.is_whole and self._profiler.is_running and (draft := self._draft)):
            return
        with unobserved():
            self._note(BlockTable.run_out)
            self._optimizers.update((id(found), found) for found in all_optimizers())
            self._see_models()
            self._see_saved(walk(draft.live_histories()).nodes, None)
            self.context.names.settle()
            self._profiler.hand_over()
            self._play()
        memory = self._table.memory(draft.began, str(draft.device or "cpu"))
        error.__notes__ = [*notes, out_of_memory_note(memory, draft.index, _request(error))]
        self.context.keep_step(draft.index)


def _allocations(profile: Any, clock_marks: Sequence[ClockMark]) -> list[tuple[Any, ...]]:
    """Return the allocator's events as entries of the log, moved to our clock."""
    read = torch_private.all_allocations if accelerator_in_use() else torch_private.host_allocations
    events = sorted(read(profile), key=itemgetter(0))
    mark = min(clock_marks, key=lambda mark: mark.after - mark.before)
    marked = (
        at for at, device, address, *_ in events if (device, address) == ("cpu", mark.address)
    )
    start = (mark.before + mark.after) / 2
    origin = max(marked, default=0)
    return [(start + (at - origin) / 1e9, BlockTable.allocate, *event) for at, *event in events]


def _use_of(optimizer: Optimizer, location: Location | None) -> OptimizerUse:
    """Describe an optimizer, with the state that Adafactor would keep in its place."""
    factored = 0
    for tensor in held_by(optimizer):
        shape = torch_private.shape_of(tensor)
        if tensor.requires_grad:  # Of a matrix it keeps one row and one column.
            kept = math.prod(shape[:-2]) * sum(shape[-2:])
            factored += kept * tensor.element_size()
    defaults = vars(optimizer).get("defaults", {})
    can_fuse = "fused" in defaults and not defaults["fused"]
    return OptimizerUse(type(optimizer).__name__, location, can_fuse, factored)


def _request(error: BaseException) -> int | None:
    """Return the bytes that an allocator says it was asked for."""
    if (found := _REQUEST.search(str(error))) is None:
        return None
    return int(float(found["count"]) * 1024 ** " KMGT".index(found["prefix"].upper() or " "))


def _stateful_argument(arguments: Iterable[object]) -> str | None:
    """Name the class of the first argument that has attributes, which a call might change."""
    for argument in arguments:
        kind = type(argument)
        is_plain = issubclass(kind, Tensor | tuple | list | dict | Enum) or callable(argument)
        if kind.__dictoffset__ and not is_plain:
            return kind.__name__
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    is_said = type(error) is RuntimeError and _FAILURE.search(str(error))
    return bool(is_said) or isinstance(error, torch.OutOfMemoryError | MemoryError)
