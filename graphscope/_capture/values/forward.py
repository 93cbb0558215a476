"""Follows each tensor from the call that makes it to the calls that read it."""

import re
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from graphscope._capture import torch_private
from graphscope._capture.compiled.regions import entering
from graphscope._capture.devices import is_capturing
from graphscope._capture.distributed import is_functional_collective, placement_of
from graphscope._capture.events import Call, Context, ModuleCall, Probe
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.progress import Batch, Epoch
from graphscope._capture.provenance.op_tables import ALIASES, EXITS, SET_DATA, changed, lenders
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import Sums, free_tables, holds_same_elements, sums_of
from graphscope._capture.tensors import ByStorage, ByTensor, Records
from graphscope._capture.torch_functions import (
    IN_PLACE,
    call_name,
    functions,
    functions_having,
    spelled_arguments,
    tensors_in,
)
from graphscope._capture.torch_private import AutogradNode, TensorRef
from graphscope._capture.values.handover import Handover
from graphscope._capture.values.log import Entry, Log
from graphscope._data.ops import COMPILED
from graphscope._data.options import Options
from graphscope._data.step import Step, with_notes
from graphscope._data.values import ASSIGNMENT, LOADER, TF32, TOO_MANY, UNREAD, Role

MOST_ENTRIES = 500_000
# Batch norm writes its buffers without raising their versions, so small ones are always read again.
_SMALL_BUFFER = 2**16
# A table above this size, such as a replay buffer, is not read whole for the sake of a few rows.
_LARGE_TABLE = 2**16
_SHOWN_SAMPLES = 4
_REGION = "graphscope_entry"

_PRODUCT = re.compile("matmul|mm_?$|linear|einsum|attention|tensordot|@")
_EMPTY, _RANDOM = functions_having("unfilled"), functions_having("random")
_SLICING = functions("__getitem__") | ALIASES
# Torch itself calls `view_as` on an input that a custom Function returns.
_HANDING_ON = ALIASES | functions("view_as")
_LOOK_UPS = functions_having("indexes")
_SET_ITEM = functions("__setitem__", "index_copy_", "index_put_")
_READS = {*EXITS, *functions("__repr__", "__format__")}
_GRAD = functions("grad") | {Tensor.grad.__set__}  # type: ignore[union-attr]
_OVERWRITES = {SET_DATA, *(f for f in functions_having("overwrites") if f.__name__[-1] == "_")}


class Known(TensorRef):
    """The latest entry of a tensor that is alive."""

    __slots__ = ("number", "role", "sums", "version")
    number: int
    role: Role
    sums: Sums | None
    version: int | None
    """None if it must be measured when it is next read."""


class ForwardValues(Probe):
    """Logs the inputs and outputs of each call. The other probes of values add to its log."""

    gives = "values"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.log = Log()
        self.updates = 0
        self.made_by_call: dict[int, list[int]] = {}
        """By the sequence number of a call's first node, the entries of its outputs."""
        self._is_skipped = False
        self._named_until = -1
        column = context.tensors.column
        self._known: Records[Known] = column(Records(Known))
        self.known = self._known.of
        self._last_write: ByStorage[int] = column(ByStorage())
        """A write through `.data` does not show in the tensor's version."""
        self._unfilled: ByStorage[int] = column(ByStorage())
        """For memory from `torch.empty`, how many more elements it takes to fill it."""
        self._latest_collective: ByStorage[int] = column(ByStorage())
        """The entry of the last collective that wrote each storage, which may not have finished."""
        self._buffers: ByTensor[tuple[ModuleName, str]] = column(ByTensor())
        self._last_use: ByTensor[Entry] = column(ByTensor())
        """The latest call that read each buffer."""
        self._started: dict[int, tuple[tuple[int, ...], int]] = {}
        self._latest_region: Entry | None = None
        self._hooks = ExitStack()

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.values

    @property
    def is_on(self) -> bool:
        return not (
            self._is_skipped
            or len(self.log.entries) >= MOST_ENTRIES
            or is_capturing()
            or torch_private.is_tracing()
        )

    # Entries

    def add(self, entry: Entry, tensor: Tensor, sums: Sums | None) -> int:
        entry.update = self.updates
        entry.dtype = TF32 if _is_tf32(entry, tensor) else tensor.dtype
        entry.shape = tuple(map(int, torch_private.shape_of(torch_private.unwrapped(tensor))))
        entry.placement = placement_of(tensor)
        return self.log.add(entry, sums)

    def remember(self, entry: Entry, tensor: Tensor, sums: Sums | None) -> int:
        """Add an entry that later readers of the tensor will refer to."""
        return self._note(tensor, self.add(entry, tensor, sums), entry.role, sums).number

    def current(self, tensor: Tensor) -> Known | None:
        """Return the tensor's latest entry, unless the tensor has been written since."""
        known = self.known(tensor)
        is_same = known and known.version == _version(tensor)
        return known if known and is_same and not self._later_write(tensor, known) else None

    def measure(self, tensor: Tensor, totals: Tensor | None = None) -> Sums | None:
        """Take the tensor's sums. If torch cannot read it, the step gets a note that says so."""
        try:
            return sums_of(tensor, totals)
        except RuntimeError:
            self.log.unread.add(f"{tensor.dtype} on {tensor.device.type}".removeprefix("torch."))
            return None

    def sums(self, tensor: Tensor) -> Sums | None:
        return known.sums if (known := self.current(tensor)) else self.measure(tensor)

    def origins(self, tensor: Tensor) -> tuple[int, ...]:
        """Return the numbers of the tensor's last entry, and of any later write to its storage."""
        if (known := self.known(tensor)) is None:
            return ()
        return (known.number,) * (known.number >= 0) + self._later_write(tensor, known)

    def name(self, tensor: Tensor) -> tuple[ModuleName, str] | None:
        """Return the module and the attribute that hold a weight or a buffer."""
        parameter = self.context.names.parameter(tensor)
        return (parameter.owner, parameter.attribute) if parameter else self._buffers.get(tensor)

    def about(self, weight: Tensor) -> Entry:
        """Start an entry for a weight's gradient or update."""
        name, known = self.name(weight), self.known(weight)
        number = -1 if known is None else known.number
        return Entry("weight", None, None, name and name[0], name=name, of=number)

    def _later_write(self, tensor: Tensor, known: Known) -> tuple[int, ...]:
        write = self._last_write.get(tensor)
        return () if write is None or write <= known.number else (write,)

    def _note(self, tensor: Tensor, number: int, role: Role, sums: Sums | None) -> Known:
        known = self._known.start(tensor)
        known.number, known.role, known.sums, known.version = number, role, sums, _version(tensor)
        return known

    def _read(self, tensor: Tensor, call: Call) -> int:
        """Return the number of an input's entry. Weights and buffers get a new one in each step."""
        if self._latest_region:  # What the unseen code after it has made counts as its own.
            self._add_region_output(tensor, self._latest_region)
        known, module = self.current(tensor), call.labels.module
        role: Role = "data"
        if module is not None or torch.is_grad_enabled():
            if issubclass(type(tensor), nn.Parameter):
                role = "weight"
            elif tensor in self._buffers:
                role = "buffer"
        if known and (role == "data" or self._is_listed(known, role, module)):
            return known.number
        entry = Entry(role, call_name(call.function), call.location, module, self.origins(tensor))
        entry.in_backward = call.in_backward
        if role == "weight" and module is not None and not self.name(tensor):
            self._look_for_names()
        entry.name = self.name(tensor)
        if role == "data" and entry.inputs and (writer := self.log.get(entry.inputs[-1])):
            entry = replace(writer, role="output", inputs=entry.inputs, draw=0, of=-1, node=-1)
        is_large_table = call.function in _LOOK_UPS and tensor.numel() > _LARGE_TABLE
        may_use_a_part = call.region or call.function in _SLICING or call.function in _HANDING_ON
        if role == "data" and (is_large_table or (may_use_a_part and self._has_gaps(tensor))):
            return self._remember_unmeasured(entry, tensor)
        return self.remember(entry, tensor, self.sums(tensor))

    def _remember_unmeasured(self, entry: Entry, tensor: Tensor) -> int:
        """Add an entry without sums. A call that reads the whole tensor will measure it."""
        number = self.remember(entry, tensor, None)
        self._known[id(tensor)].version = None
        return number

    def _is_listed(self, known: Known, role: Role, module: ModuleName | None) -> bool:
        """Say whether this step lists the tensor. A use outside any module gave it no name."""
        entry = self.log.get(known.number)
        return bool(entry and known.role == role and (entry.module or not module))

    def _look_for_names(self) -> None:
        if self._named_until != self.context.names.adopted:
            self.context.names.refresh()
            self._named_until = self.context.names.adopted

    # Calls

    def before_call(self, call: Call) -> None:
        if (
            call.function in _GRAD
            or not self.is_on
            or (call.in_backward and _in_compiled_backward())
        ):
            return
        with unobserved():
            if self._only_moves_weight(call):
                return
            inputs = lenders(call)
            earlier: tuple[int, ...] = ()
            if call.function in _OVERWRITES:
                inputs = inputs[1:]
            elif call.function in _SET_ITEM or self._slices_unfilled(call):
                inputs, earlier = inputs[1:], self.origins(inputs[0])
            elif is_functional_collective(call.function):
                inputs, earlier = [], tuple(n for each in inputs for n in self.origins(each))
            numbers = [self._read(tensor, call) for tensor in inputs]
            state = _random_state(call) if call.function in _RANDOM else 0
            self._started[id(call)] = (*earlier, *(n for n in numbers if n >= 0)), state

    def after_call(self, call: Call) -> None:
        if (started := self._started.pop(id(call), None)) is None or not self.is_on:
            return
        inputs, state = started
        entry = Entry("output", call_name(call.function), call.location, call.labels.module, inputs)
        if call.region != "module":
            entry.arguments = spelled_arguments(call.args, call.kwargs)
        entry.in_backward, entry.opaque = call.in_backward, call.region is not None
        entry.draw = state if state and state != _random_state(call) else 0
        with unobserved():
            outputs = call.outputs
            if call.region and self._latest_region:
                outputs = [t for t in outputs if not self._add_region_output(t, None)]
                entry.inputs += self._latest_region.inputs
            first = self.log.end
            written = _by_id([*changed(call), *_unversioned_writes(call)])
            for key, tensor in (written | _by_id(outputs)).items():
                if key in written:
                    self._add_write(replace(entry), tensor, call)
                elif call.region or key not in map(id, call.inputs):
                    self._add_output(replace(entry), tensor, call)
            if call.function is torch.autograd.grad and not call.in_backward:
                self._add_results(call.outputs, entry)
            elif call.function in _READS and not call.in_backward:
                self._add_results(call.inputs[:1], entry, "read")
            for buffer in filter(self._buffers.__contains__, call.inputs):
                self._last_use[buffer] = entry
        if call.number is not None:
            self.made_by_call.setdefault(call.number, list(range(first, self.log.end)))
        elif self.log.end > first and self._is_in_unseen_function():
            self._stand_in_for_function(call, range(first, self.log.end))

    def _is_in_unseen_function(self) -> bool:
        """Whether a Function runs whose `apply` was bound early, which torch 2.14 hides."""
        is_seen = torch_private.APPLY_IS_PYTHON or self._started
        return not is_seen and torch_private.is_in_function_forward()

    def _stand_in_for_function(self, call: Call, numbers: range) -> None:
        """Take the latest call inside a custom Function for the Function, which cuts nothing."""
        self.made_by_call[call.first_number - 1] = [*numbers]
        for entry in self.log.entries[-len(numbers) :]:
            entry.cut, entry.opaque = False, True

    def _add_output(self, entry: Entry, tensor: Tensor, call: Call) -> None:
        if call.function in _EMPTY:
            self._unfilled[tensor] = tensor.numel()
        if call.function in _EMPTY or self._slices_unfilled(call):
            self._note(tensor, -1, "data", None)
            return
        if is_functional_collective(call.function):
            self._latest_collective[tensor] = self._remember_unmeasured(entry, tensor)
            return
        whole = call.inputs[:1] if call.function in _HANDING_ON else [tensor] if call.region else []
        if any(map(self._has_gaps, whole)):
            self._remember_unmeasured(entry, tensor)
            return
        if Handover.active:
            Handover.active.exchange(self.log.end, tensor, call.inputs)
        totals = None
        if call.region and (inner := self.current(tensor)) and inner.sums:
            entry.inputs, totals = (*entry.inputs, inner.number), inner.sums.totals
        elif call.inputs and holds_same_elements(tensor, call.inputs[0]):
            base = self.current(call.inputs[0])
            totals = base.sums.totals if base and base.sums else None
        entry.cut = not tensor.requires_grad and any(t.requires_grad for t in call.inputs)
        self.remember(entry, tensor, self.measure(tensor, totals))

    def _add_write(self, entry: Entry, tensor: Tensor, call: Call) -> None:
        entry.name = self.name(tensor)
        if missing := self._unfilled.get(tensor):
            self._unfilled[tensor] = max(missing - _places_written(call, tensor), 0)
        # A loop that fills a tensor piece by piece must not pay for all of it each time.
        if call.function in _SET_ITEM:
            number = self._remember_unmeasured(entry, tensor)
        else:
            number = self.remember(entry, tensor, self.measure(tensor))
        self._last_write[tensor] = number

    def _only_moves_weight(self, call: Call) -> bool:
        """Whether `Module.to` is setting a weight's data to the same values, which is no write."""
        return (
            call.function == SET_DATA
            and len({tensor.dtype for tensor in call.inputs}) == 1
            and self.context.lines.is_inside("_apply")
        )

    def _slices_unfilled(self, call: Call) -> bool:
        """Whether the call indexes or aliases memory from `torch.empty` that may hold anything."""
        is_slicing = call.function in _SLICING and len(call.inputs) == 1
        known = self.known(call.inputs[0]) if is_slicing else None
        return known is not None and known.number < 0

    def _has_gaps(self, tensor: Tensor) -> bool:
        """Whether a tensor from `torch.empty` is partly filled, and unread since a write."""
        return bool(self._unfilled.get(tensor)) and not self.current(tensor)

    def _add_results(self, tensors: Sequence[Tensor], like: Entry, role: Role = "result") -> None:
        for tensor in tensors:
            origins = self.origins(tensor)
            is_on_its_way = self._latest_collective.get(tensor) in origins
            if self.known(tensor) and not (is_on_its_way or self._has_gaps(tensor)):
                entry = Entry(role, like.op, like.location, like.module, origins)
                self.add(entry, tensor, self.sums(tensor))

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        if isinstance(data, Tensor) and (known := self.current(data)):
            self._note(leaf, known.number, known.role, known.sums)

    def collective_began(
        self, kind: str, group: Any, given: Sequence[Tensor], written: Sequence[Tensor]
    ) -> None:
        """Log a write whose result is measured when it is next read, as it may come late."""
        self._named_until = -1  # FSDP2 hands its modules the weights that it has gathered.
        if not (self.is_on and (labels := self.context.labels_here())):
            return
        with unobserved():
            inputs = tuple(number for tensor in given for number in self.origins(tensor))
            for tensor in written:
                entry = Entry("output", kind, self.context.lines.here(), labels.module, inputs)
                entry.in_backward = torch_private.running_node() is not None
                number = self._remember_unmeasured(entry, tensor)
                self._last_write[tensor] = self._latest_collective[tensor] = number

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        """Log a batch as the output of its loader, whose own calls are not followed."""
        if not (self.is_on and self.context.labels_here()):
            return
        indices = [str(index) for index in batch.indices or () if type(index) is int]
        samples = ", ".join(indices[:_SHOWN_SAMPLES] + ["…"] * (len(indices) > _SHOWN_SAMPLES))
        entry = Entry("output", LOADER, epoch.location, None, arguments=samples)
        with unobserved():
            for tensor in tensors_in(batch.data):
                self.remember(replace(entry), tensor, self.measure(tensor))

    # Compiled regions

    def region_began(self, node: AutogradNode) -> None:
        """Log the region's inputs. Its outputs are not seen as it returns, but when next read."""
        labels = self.context.labels_here()
        if not (self.is_on and labels and (region := entering(node))):
            return
        inputs, module, lines = region
        self._look_for_names()
        call = Call(type(node), (), {}, inputs, lines[0], labels, None, 0, "function", False, None)
        with unobserved():
            numbers = tuple(n for tensor in inputs if (n := self._read(tensor, call)) >= 0)
        for tensor in inputs:  # Weights can be read before their modules are known.
            known = self.known(tensor)
            if known and known.role == "weight" and (weight := self.log.get(known.number)):
                weight.name = self.name(tensor)
        span = " … ".join(dict.fromkeys(str(line) for line in (lines[0], lines[-1]) if line))
        entry = Entry("output", "compiled region", lines[0], module, numbers, span, opaque=True)
        entry.in_backward = torch_private.running_node() is not None
        setattr(node, _REGION, entry)
        self._latest_region = entry

    def _add_region_output(self, tensor: Tensor, otherwise: Entry | None) -> bool:
        node = None if self.known(tensor) else torch_private.history(tensor)
        if node is None or (entry := getattr(node, _REGION, otherwise)) is None:
            return False
        number = self.remember(replace(entry), tensor, self.measure(tensor))
        self.made_by_call.setdefault(torch_private.sequence_nr(node), []).append(number)
        return True

    # Modules

    def resume(self) -> None:
        self._hooks.enter_context(
            register_module_parameter_registration_hook(self._note_assignment)
        )

    def pause(self) -> None:
        self._hooks.close()

    @torch_private.never_compiled
    def _note_assignment(self, module: nn.Module, attribute: str, weight: nn.Parameter) -> None:
        """Log a line that replaces one of a module's weights, as tying does."""
        with self.context.guard(self), unobserved():
            is_replaced = vars(module)["_parameters"].get(attribute) is not None
            if is_replaced and self.is_on and self.context.labels_here():
                here = self.context.lines.here()
                entry = Entry("output", ASSIGNMENT, here, None, self.origins(weight))
                self.remember(entry, weight, self.sums(weight))

    def before_module(self, call: ModuleCall) -> None:
        for attribute, buffer in torch_private.own_buffers(call.module):
            self._buffers[buffer] = call.name, attribute

    def after_module(self, call: ModuleCall) -> None:
        buffers = torch_private.own_buffers(call.module)
        if not (buffers or call.caller is None) or not self.is_on:
            return
        with unobserved():
            for attribute, buffer in buffers:
                self._add_state(buffer, call, attribute)
            if call.caller is None and not call.in_backward:
                like = Entry("result", call.name.type, self.context.lines.here(), call.name)
                self._add_results(_returned(call.result), like)

    def _add_state(self, buffer: Tensor, call: ModuleCall, attribute: str) -> None:
        """Log a buffer as a module leaves it, if this step has used it."""
        if (known := self.known(buffer)) is None or not (latest := self.log.get(known.number)):
            return
        if buffer.numel() <= _SMALL_BUFFER or known.role != "buffer" or not self.current(buffer):
            reader = self._last_use.get(buffer) or self.log.entries[-1]
            self._last_use.discard(buffer)
            use = latest if known.role == "output" else reader
            entry = Entry("state", use.op, use.location, call.name, use.inputs, use.arguments)
            entry.name, entry.in_backward = (call.name, attribute), call.in_backward
            self.remember(entry, buffer, self.measure(buffer))

    # Steps

    def step_began(self, draft: StepDraft | None) -> None:
        self._is_skipped = draft is None
        if draft is None:
            self.log = Log(self.log.end)
            self.finish()

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        if not is_capturing():
            self.log.send(draft.marks)
        draft.kept[Log], self.log = self.log, Log(self.log.end)
        self.made_by_call.clear()
        self._latest_region = None
        self._last_use.clear()

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        if not device_is_done:
            return step
        log = draft.kept.get(Log, self.log)
        notes = [f"{UNREAD}: {kind}." for kind in sorted(log.unread)]
        if len(log.entries) >= MOST_ENTRIES:
            notes.append(f"{TOO_MANY} {MOST_ENTRIES:,} tensors of step {step.index:,}.")
        return with_notes(replace(step, values=log.values()), *notes)

    def finish(self) -> None:
        for table in (self._known, self._last_write, self._buffers, self._last_use, self._started):
            table.clear()
        self._unfilled.clear()
        self._latest_collective.clear()
        free_tables()


def _in_compiled_backward() -> bool:
    """Whether compiled code is calling. Under CUDA graphs, no tensor of ours may be made there."""
    return type(torch_private.running_node()).__name__ == COMPILED


def _is_tf32(entry: Entry, tensor: Tensor) -> bool:
    """Whether it is a product that the program has let a GPU compute with fewer digits."""
    return (
        tensor.is_cuda
        and tensor.dtype == torch.float32
        and entry.role == "output"
        and _PRODUCT.search(entry.op or "") is not None
        and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


def _returned(result: object) -> list[Tensor]:
    """List the tensors that a module has returned, in containers or in a dataclass."""
    members = fields(result) if is_dataclass(result) and not isinstance(result, dict) else ()
    return tensors_in((result, *(getattr(result, member.name, None) for member in members)))


def _places_written(call: Call, tensor: Tensor) -> int:
    """Count the elements that a call writes, or those that it is given if tensors index them."""
    if call.function not in _SET_ITEM:
        return tensor.numel()
    if call.function is Tensor.__setitem__ and not tensors_in(call.args[1]):
        return tensor.detach()[call.args[1]].numel()
    return call.inputs[-1].numel()


def _unversioned_writes(call: Call) -> list[Tensor]:
    """List the inference tensors that a call writes. They have no version that would show it."""
    if call.region or not torch.is_inference_mode_enabled():
        return []
    is_in_place = call.function in IN_PLACE or call.kwargs.get("inplace") is True
    targets = call.inputs[:1] if is_in_place else tensors_in(call.kwargs.get("out"))
    return [tensor for tensor in targets if tensor.is_inference()]


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else torch_private.version(tensor)


def _by_id(tensors: Sequence[Tensor]) -> dict[int, Tensor]:
    return {id(tensor): tensor for tensor in tensors}


def _random_state(call: Call) -> int:
    """Return a checksum of the generator that a call draws from, or 0 if it is on a device."""
    generator = call.kwargs.get("generator") or torch.default_generator
    if generator.device.type != "cpu":
        return 0
    with torch_private.as_plain_arithmetic(), torch_private.unprofiled():
        return zlib.crc32(generator.get_state().numpy().data) + 1
