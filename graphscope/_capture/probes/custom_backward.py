"""Sees a custom backward return a gradient that owes nothing to the one that it was given.

Kernels that torch does not see may read anything. So a result counts only if every step from the
saved tensors to it was seen.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Gradients, Pass
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.log import Reducer
from graphscope._capture.provenance import op_tables
from graphscope._capture.tensors import ByStorage, storage_of
from graphscope._capture.torch_functions import functions, tensors_in
from graphscope._capture.torch_private import never_compiled
from graphscope._data.facts import IgnoredGradient
from graphscope._data.location import Location
from graphscope._data.ops import OPAQUE
from graphscope._data.options import Options

_WATCHED_RUNS = 4
# What they give is a buffer for someone to fill, or a gradient that is stopped on purpose.
_BLANKS = functions(
    *(form.format(fill) for fill in ("empty", "zeros") for form in ("{}", "{}_like", "new_{}")),
    *("new", "empty_strided", "zero_"),
)
_FILLS = functions("__setitem__", "scatter_", "masked_fill_", "fill_")


@dataclass
class _Running:
    """One run of a custom backward, and the gradients that it was given."""

    incoming: list[Tensor]
    unrelated: ByStorage[Location | None] = field(default_factory=ByStorage)
    """What is known not to come from them, with the line that made it."""
    blanks: ByStorage[bool] = field(default_factory=ByStorage)
    was_used: bool = False
    escaped: bool = False
    """Values left torch, so what comes back may depend on anything."""


class CustomBackward(Reducer):
    """Follows the calls inside the first few runs of each hand-written backward."""

    gives = "findings about custom backward functions"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._runs: Counter[str] = Counter()
        self._running: dict[int, _Running] = {}
        """By thread."""

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.forward

    def before_pass(self, run: Pass) -> None:
        kinds = {
            kind
            for kind in run.graph.kinds
            if self._runs[kind.__name__] < _WATCHED_RUNS and _is_hand_written(kind)
        }
        for position, node in enumerate(run.graph.nodes) if kinds and not run.is_compiled else ():
            if type(node) in kinds and self._runs[type(node).__name__] < _WATCHED_RUNS:
                self._runs[type(node).__name__] += 1
                before = node.register_prehook(partial(self._before, run, position))
                after = node.register_hook(partial(self._after, run, position))
                run.context.callback(before.remove)
                run.context.callback(after.remove)

    def after_call(self, call: Call) -> None:
        if not self._running or not (running := self._running.get(get_ident())):
            return
        inputs = call.inputs[1:] if call.function in op_tables.TEMPLATES else call.inputs
        inputs = inputs[:1] if call.function in op_tables.CONVERSIONS else inputs
        if call.function in _FILLS and inputs[0] in running.blanks:
            inputs = inputs[1:]
        is_unrelated = all(tensor in running.unrelated for tensor in inputs)
        running.was_used |= any(tensor is given for tensor in inputs for given in running.incoming)
        running.escaped |= not (is_unrelated or call.outputs or call.written)
        for tensor in filter(torch_private.is_plain, (*call.outputs, *call.written)):
            running.blanks.discard(tensor)
            if is_unrelated and call.function not in _BLANKS:
                if tensor not in running.unrelated:
                    running.unrelated[tensor] = call.location
            else:
                running.unrelated.discard(tensor)
                if is_unrelated and tensor.is_cpu:
                    running.blanks[tensor] = True

    def after_pass(self, run: Pass) -> None:
        self._running.clear()

    @never_compiled
    def _before(self, run: Pass, position: int, received: Gradients) -> None:
        with self.context.guard(self), unobserved():
            running = self._running[get_ident()] = _Running(tensors_in(received))
            saved = tensors_in([value for _, value in saved_values(run.graph.nodes[position])])
            for tensor in filter(torch_private.is_plain, saved):
                running.unrelated[tensor] = None

    @never_compiled
    def _after(self, run: Pass, position: int, passed_on: Gradients, _: Gradients) -> None:
        with self.context.guard(self), unobserved():
            running = self._running.pop(get_ident(), None)
            if running is None or running.escaped or not running.incoming:
                return
            results = list(filter(torch_private.is_plain, tensors_in(passed_on)))
            given = {id(storage_of(gradient)) for gradient in running.incoming}
            handed_on = [result for result in results if id(storage_of(result)) in given]
            if any(result.numel() == 1 for result in handed_on):
                return  # It wraps the loss, to add the gradient of a penalty.
            running.was_used |= bool(handed_on)
            for result in results:
                # A lone number beside real gradients is how a second loss is injected. On a device,
                # a kernel may have scaled a saved tensor in place.
                line = running.unrelated.get(result)
                is_sure = (result.numel() > 1 or not running.was_used) and (result.is_cpu or line)
                # NumPy can be given the incoming gradient only by a call.
                is_array = not (running.was_used or result.untyped_storage().resizable())
                if is_sure and (is_array or result in running.unrelated):
                    step, row = run.draft.index, int(run.rows[position])
                    self.note(run.draft.graph.ops[row], IgnoredGradient(step, row, line), step)


def _is_hand_written(kind: type) -> bool:
    is_custom = issubclass(kind, BackwardCFunction) and kind.__name__ not in OPAQUE
    return is_custom and not torch_private.function_of(kind).__module__.startswith("torch.")
