"""Turns the profiler's event tree into each step's forward operations and allocations."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from graphscope._capture import torch_private
from graphscope._capture.events import Call
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.graph.node_facts import dtype_name
from graphscope._capture.probes.operation_inputs import (
    Literals,
    own_inputs,
    split_inputs,
    with_lists,
)
from graphscope._capture.probes.profiler import END_OF_STEP, PREFIX
from graphscope._data.column import Column
from graphscope._data.location import Location
from graphscope._data.nodes import Measures, Nodes
from graphscope._data.ops import COMMUTATIVE_OPERATIONS
from graphscope._data.step import Allocations, Step
from graphscope._data.structure import Shapes, Structure, line_columns

BACKWARD, START_OF_STEP = f"{PREFIX}backward", f"{PREFIX}start"
NOT_FORWARD = f"{PREFIX}not forward"
"""What ran since the last pass was an update, or built the model."""
SCOPE, ROW = f"{PREFIX}scope ", f"{PREFIX}row "
"""With a number."""

_COMPILED = "Torch-Compiled Region"
_COMPILED_NOTE = (
    "torch.compile regions are listed as such, followed by the library operations that they call. "
    "Their generated kernels are opaque, and their time is the region's own."
)
_NODE_EVENT = "autograd::engine::evaluate_function"
# What runs under these is no part of the forward pass.
_OTHER_WORK = ("Optimizer.", "enumerate(DataLoader)", "entire_frame_compile", "_compile.")
_COMPILING = "(dynamo_timed)"

Event = Any


class Scope(NamedTuple):
    """What a named range stands for: a module, or a call with its literal arguments."""

    module: ModuleName | None
    location: Location | None = None
    literals: Literals = Literals()
    is_script: bool = False
    is_leftover: bool = False
    stack: int = 0
    """The id of `location`, since equal locations can have different callers."""

    @staticmethod
    def of(call: Call) -> Scope:
        is_script = call.region == "script"
        return Scope(
            call.labels.module, call.location, Literals.of(call), is_script, call.is_leftover,
            id(call.location),
        )  # fmt: skip


class _Operation(NamedTuple):
    op: str
    module: ModuleName | None
    location: Location | None
    seconds: float
    kernel_seconds: float = np.nan
    shapes: Shapes = ()
    strides: Shapes = ()
    dtype: str | None = None
    arguments: str | None = None


@dataclass
class StepEvents:
    """The operations, allocations and kernel times that the profiler saw in one step."""

    on_gpu: bool
    operations: list[_Operation] = field(default_factory=list)
    forward_sizes: list[int] = field(default_factory=list)
    backward_sizes: list[int] = field(default_factory=list)
    leftovers: set[int] = field(default_factory=set)
    kernels_by_row: Counter[int] = field(default_factory=Counter)
    """Nanoseconds, by row of the step."""

    def drop_leftovers(self) -> None:
        self.operations = [op for i, op in enumerate(self.operations) if i not in self.leftovers]
        self.leftovers.clear()

    def added_to(self, step: Step) -> Step:
        """Return the step with these as its columns."""
        columns = {n: [getattr(op, n) for op in self.operations] for n in _Operation._fields}
        columns["module"] = [name and name.path for name in columns["module"]]
        times = {name: np.array(columns.pop(name), float) for name in ("seconds", "kernel_seconds")}
        lines = line_columns(columns.pop("location"))
        structure = Structure.of(**lines, **{n: Column.of(v) for n, v in columns.items()})  # type: ignore[arg-type]
        nodes = step.nodes
        if self.on_gpu:
            kernels = np.array([self.kernels_by_row[row] for row in range(len(nodes))]) / 1e9
            nodes = replace(nodes, measures=replace(nodes.measures, kernel_seconds=kernels))
        compiled = "torch.compile" in structure.op.values
        return replace(
            step,
            nodes=nodes,
            operations=Nodes(structure, Measures.of(len(structure), **times)),
            forward_allocations=Allocations(len(self.forward_sizes), sum(self.forward_sizes)),
            backward_allocations=Allocations(len(self.backward_sizes), sum(self.backward_sizes)),
            notes=(*step.notes, _COMPILED_NOTE) if compiled else step.notes,
        )


def read_steps(profile: Any, scopes: Sequence[Scope]) -> dict[int, StepEvents]:
    """Read each step whose end the profile saw, by index."""
    reader = _Reader(profile, scopes)
    for root in sorted(torch_private.profiler_events(profile), key=lambda e: e.start_time_ns):
        reader.visit(root, Scope(None))
    reader.add_backward()
    return {index: step for (_, index), step in zip(reader.ends, reader.steps, strict=False)}


class _Reader:
    """Walks one profile's tree of events, and sorts them into `steps`."""

    def __init__(self, profile: Any, scopes: Sequence[Scope]) -> None:
        self._scopes = scopes
        self._on_gpu = profile.use_device == "cuda"
        self._kernels: Counter[int] = Counter()
        self._flat_events: dict[int, Event] = {}
        for event in torch_private.flat_profiler_events(profile):
            if event.name().startswith("aten::"):
                self._flat_events[event.correlation_id()] = event
            elif self._on_gpu and event.device_type().name == "CUDA":
                self._kernels[event.linked_correlation_id()] += event.duration_ns()
        self.steps = [StepEvents(self._on_gpu)]
        self.ends: list[tuple[int, int]] = []
        """The time and the index of each step that has ended."""
        self._backward: list[Event] = []
        self._at_backward: tuple[int, int] | None = 0, 0
        """The step's operations and allocations at the last pass, until a module is called."""

    def visit(self, event: Event, scope: Scope) -> None:
        """Read an event and those inside it. `scope` is the call or module around it."""
        name, step = event.name, self.steps[-1]
        if name.startswith(END_OF_STEP):
            self.ends.append((event.start_time_ns, int(name.removeprefix(END_OF_STEP))))
            self.steps.append(StepEvents(self._on_gpu))
            self._at_backward = 0, 0
        elif name == START_OF_STEP:
            self.steps[-1], self._at_backward = StepEvents(self._on_gpu), None
        elif name == NOT_FORWARD:
            self._drop_update()
        elif name == BACKWARD or name.startswith(_NODE_EVENT):
            self._backward.append(event)
            if name == BACKWARD:
                self._at_backward = len(step.operations), len(step.forward_sizes)
        elif name.startswith(_OTHER_WORK) or name.endswith(_COMPILING):
            if name.startswith("Optimizer.step"):
                self._visit_optimizer(event, scope)
        elif name.startswith("aten::"):
            self._add_operation(event, scope)
        else:
            if name.startswith(SCOPE):
                inner = self._scopes[int(name.removeprefix(SCOPE))]
                scope = inner._replace(location=inner.location or scope.location)
                if inner.module is not None and self._at_backward:
                    step.drop_leftovers()  # What was done with the last results was logging.
                    self._at_backward = None
            position = len(step.operations)
            for child in event.children:
                self.visit(child, scope)
            if kernels := self._own_kernel_ns(event):  # Triton's, or those of an extension.
                custom = "custom kernel", scope.module, scope.location
                step.operations.append(_Operation(*custom, 0.0, kernels / 1e9))
            if name.startswith(_COMPILED):
                self._add_region(event, scope, step, position)

    def add_backward(self) -> None:
        """Give the steps backward's allocations and kernels, by their times.

        The tree puts all that a device's thread ever does under the first pass.
        """
        pending: list[tuple[Event, int | None]] = [(event, None) for event in self._backward]
        while pending:
            event, row = pending.pop()
            children = event.children
            if event.name.startswith(_NODE_EVENT):
                marks = (child.name for child in children if child.name.startswith(ROW))
                row = next((int(mark.removeprefix(ROW)) for mark in marks), None)
            step = self.steps[bisect_left(self.ends, (event.start_time_ns,))]
            if size := _allocated(event):
                step.backward_sizes.append(size)
            elif row is not None:
                step.kernels_by_row[row] += self._own_kernel_ns(event)
            pending += ((child, row) for child in children)

    def _add_operation(self, event: Event, scope: Scope) -> None:
        is_seed = event.name == "aten::ones_like" and scope.location is None  # Of `backward()`.
        if not is_seed and not (scope.is_leftover and event.name == "aten::item"):
            step = self.steps[-1]
            step.operations.append(self._operation(event, scope))
            step.forward_sizes += filter(None, map(_allocated, _subtree(event)))
            if scope.is_leftover:
                step.leftovers.add(len(step.operations) - 1)

    def _drop_update(self) -> None:
        """Drop what ran between backward and an update, like clipping, since it is not forward."""
        if self._at_backward:
            step, (operations, allocations) = self.steps[-1], self._at_backward
            del step.operations[operations:], step.forward_sizes[allocations:]
            step.leftovers.clear()

    def _visit_optimizer(self, event: Event, scope: Scope) -> None:
        """Read the part of an optimizer's step that is its closure's work."""
        self._drop_update()
        children = event.children
        ends = [
            i for i, child in enumerate(children) if child.name.startswith((BACKWARD, END_OF_STEP))
        ]
        for child in children[: ends[-1] + 1] if ends else ():
            self.visit(child, scope)

    def _add_region(self, event: Event, scope: Scope, step: StepEvents, position: int) -> None:
        inside = step.operations[position:]
        seconds = event.duration_time_ns / 1e9 - sum(op.seconds for op in inside)
        location = scope.location or next((op.location for op in inside if op.location), None)
        step.operations.insert(
            position, _Operation("torch.compile", scope.module, location, seconds)
        )

    def _operation(self, event: Event, scope: Scope) -> _Operation:
        """Describe an ATen event."""
        inputs = event.extra_fields.inputs
        if None in inputs and (flat := self._flat_events.get(event.correlation_id)):
            inputs = with_lists(inputs, flat.concrete_inputs())
        if scope.is_script:
            inputs = own_inputs(event.name, inputs)
        tensors, scalars = split_inputs(event.name, inputs, scope.literals)
        dtypes = [tensor.dtype for tensor in tensors[: 1 + (event.name in COMMUTATIVE_OPERATIONS)]]
        return _Operation(
            op=event.name,
            module=scope.module,
            location=scope.location,
            shapes=tuple(tuple(tensor.sizes) for tensor in tensors),
            strides=tuple(tuple(tensor.strides) for tensor in tensors),
            dtype=dtype_name(reduce(torch.promote_types, dtypes)) if dtypes else None,
            arguments=", ".join(scalars) or None,
            seconds=event.duration_time_ns / 1e9,
            kernel_seconds=self._kernel_ns(event) / 1e9 if self._on_gpu else np.nan,
        )

    def _kernel_ns(self, event: Event) -> int:
        return sum(map(self._own_kernel_ns, _subtree(event)))

    def _own_kernel_ns(self, event: Event) -> int:
        is_range = self._on_gpu and hasattr(event.extra_fields, "sequence_number")
        return self._kernels[event.correlation_id] if is_range else 0


def _subtree(event: Event) -> Iterator[Event]:
    pending = [event]
    while pending:
        yield (part := pending.pop())
        pending += part.children


def _allocated(event: Event) -> int:
    """Return the bytes that an event allocates, which is none for a free or an operation."""
    return max(event.extra_fields.alloc_size, 0) if event.name == "[memory]" else 0
