"""The ATen operations of the forward pass, with their lines, and the kernel times of nodes.

Named ranges around each call and module tell afterwards where the profiler's events came from.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, ModuleCall, Pass, Probe
from graphscope._capture.probes.operation_events import (
    BACKWARD,
    NOT_FORWARD,
    ROW,
    SCOPE,
    START_OF_STEP,
    Scope,
    StepEvents,
    read_steps,
)
from graphscope._capture.probes.profiler import Profiler
from graphscope._capture.provenance.op_tables import ALIASES, SET_DATA
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.tensors import ByStorage
from graphscope._data.options import Options
from graphscope._data.step import Step, with_notes


class Operations(Probe):
    """Marks calls, modules and passes in the profile, and adds its operations to each step."""

    gives = "forward operations"
    needs = (Profiler,)

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.ops

    def __init__(self, context: Context, profiler: Profiler) -> None:
        super().__init__(context)
        self._profiler = profiler
        profiler.readers.append(self._read)
        self._scopes: dict[Scope, int] = {}
        self._open: dict[int, Any] = {}
        self._found: dict[int, StepEvents] = {}
        self._has_trained = False
        # These go by storage, since `p.data` and `p.grad.view(-1)` are new tensors each time.
        self._weights: ByStorage[bool] = context.tensors.column(ByStorage())
        """The weights and their gradients since the last pass, with True for a gradient."""

    def before_module(self, call: ModuleCall) -> None:
        self._enter(call, Scope(call.name))

    def after_module(self, call: ModuleCall) -> None:
        self._leave(call)

    def before_call(self, call: Call) -> None:
        if self._profiler.collecting:
            self._enter(call, Scope.of(call))

    def after_call(self, call: Call) -> None:
        self._leave(call)
        if call.in_backward or not self._profiler.collecting:
            return
        if call.number is not None and not call.is_leftover:
            self._weights.clear()
        elif self._is_update(call) or self._initialises(call):
            self._profiler.mark(NOT_FORWARD)

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        if by == "nn.Parameter" and not (in_forward or self._has_trained):
            self._profiler.mark(NOT_FORWARD)

    def optimizer_built(self, optimizer: Optimizer) -> None:
        if not self._has_trained:
            self._profiler.mark(NOT_FORWARD)

    def forward_began(self, draft: StepDraft) -> None:
        if draft.deliberate:
            self._weights.clear()
            self._profiler.mark(START_OF_STEP)

    def before_pass(self, run: Pass) -> None:
        self._has_trained = True
        if self._profiler.sees_kernels and not run.is_compiled:
            for node, row in run.row_of.items():
                run.context.callback(node.register_prehook(partial(self._mark_row, row)).remove)

    def engine_resumed(self, run: Pass) -> None:
        if self._profiler.collecting and id(run) not in self._open:
            self._open[id(run)] = self._profiler.open(BACKWARD)
            run.context.callback(self._leave, run)
            # Backward's operations matter only for their kernels, and are half of all events.
            if not self._profiler.sees_kernels:
                run.context.enter_context(torch_private.unprofiled())

    def after_pass(self, run: Pass) -> None:
        if run.trains and not run.outer and self._profiler.collecting:
            for weight in filter(torch_private.is_plain, run.leaves.values()):
                self._weights[weight] = False
                if (gradient := torch_private.gradient_of(weight)) is not None:
                    self._weights[gradient] = True

    def complete(self, step: Step) -> Step:
        if step.index in self._found:
            return self._found[step.index].added_to(step)
        why = self._profiler.why_missing
        return with_notes(step, f"Forward operations are missing because {why}.")

    def finish(self) -> None:
        """Close all ranges. One that outlives its profiler later writes to freed memory."""
        while self._open:
            self._open.popitem()[1].__exit__(None, None, None)

    def _read(self, profile: Any) -> None:
        with self.context.guard(self):
            self._found |= read_steps(profile, list(self._scopes))

    def _enter(self, call: Call | ModuleCall, scope: Scope) -> None:
        if self._profiler.collecting:
            number = self._scopes.setdefault(scope, len(self._scopes))
            self._open[id(call)] = self._profiler.open(f"{SCOPE}{number}")

    def _leave(self, call: object) -> None:
        if (scope := self._open.pop(id(call), None)) is not None:
            scope.__exit__(None, None, None)

    def _mark_row(self, row: int, _gradients: object) -> None:
        """Mark which node is starting.

        Sequence numbers would not do: leaves share one, and threads count apart.
        """
        self._profiler.mark(f"{ROW}{row}")

    def _is_update(self, call: Call) -> bool:
        """Return whether a call uses a gradient or writes a weight, as an update by hand does."""
        return bool(self._weights) and any(
            tensor in self._weights and (call.written or self._weights.get(tensor))
            for tensor in filter(torch_private.is_plain, call.inputs)
        )

    def _initialises(self, call: Call) -> bool:
        """Return whether a call sets a parameter before the first pass, outside any module."""
        if self._has_trained or call.labels.module is not None or call.outer_location is not None:
            return False
        bases = map(torch_private.view_base, call.written)
        sets_data = call.function == SET_DATA
        touched = (*call.written, *bases, *(call.inputs if sets_data else ()))
        if any(isinstance(tensor, nn.Parameter) for tensor in touched):
            return True
        if call.function in ALIASES:
            for weight in call.inputs:
                if isinstance(weight, nn.Parameter):
                    self._weights[weight] = False
        return False
