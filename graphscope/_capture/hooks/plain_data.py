"""The fast way out, for calls that cannot touch a graph or a parameter.

Plain data is any tensor that owes nothing to a parameter or a gradient: a batch being prepared, a
simulator's state, a metric of labels. A call on it runs without a line being looked up or a probe
being told, unless it turns out to have written or broadcast an input. The first, second, fourth,
eighth... call from each place takes the long way, so that the log and the loop learn of that line.

Before training begins, a place that has made very many such calls is *skimmed*: no probe hears of
it again, whatever it does. Building a dataset sample by sample would otherwise take far longer.
"""

import sys
from collections import Counter

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.hooks.receiver import Arguments, Keywords, Receiver
from graphscope._capture.provenance import op_tables
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.torch_functions import Function, functions_having, tensors_in

# Whatever they are given, these open a way around autograd, or draw from a generator.
_ALWAYS_FOLLOWED = {
    *op_tables.ALIASES,
    *op_tables.EXITS,
    *functions_having("random"),
    op_tables.SET_DATA,
    torch_private.SET_GRAD_ENABLED,
    torch.tensor,
}
# With values, following a tiny call takes thirty times as long as the call: 0.4 s for this many.
MOST_FOLLOWED_BEFORE_TRAINING = 2048


class PlainData:
    """Picks the calls that take the fast way, and looks at what they have done."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._tracker = receiver, receiver.probes.find(ProvenanceTracker)
        self._calls: Counter[tuple[int, int]] = Counter()
        self._calls_before_training: Counter[tuple[int, int]] = Counter()

    def skims(self, function: Function, inputs: list[Tensor]) -> bool:
        """Say whether a call only goes on preparing data. The function mode's handler asks this."""
        # All `no_grad` blocks call from one place in torch, and the next may hold a forward pass.
        if function is torch_private.SET_GRAD_ENABLED or not self._tracker.are_plain_data(inputs):
            return False
        count = _count_caller(self._calls_before_training)
        return count > MOST_FOLLOWED_BEFORE_TRAINING and not _may_hide_a_graph()

    def note_results(self, result: object) -> None:
        """Note that torch has made these tensors, so that none is taken for one from NumPy."""
        with self._receiver.guard, torch_private.without_overrides():
            for output in tensors_in(result):
                self._tracker.meet(output)

    def admits(self, function: Function, inputs: list[Tensor]) -> bool:
        """Say whether a call may run unreported. The function mode's handler asks this itself."""
        needed = self._receiver.probes.on_data
        if None in needed or not self._tracker.are_plain_data(inputs):
            return False
        if function in needed or function in _ALWAYS_FOLLOWED:
            return False
        return _count_caller(self._calls).bit_count() > 1 and not _may_hide_a_graph()

    def exclude(self, gradient: Tensor) -> None:
        """Note a `.grad` that the program has read, which looks like plain data and is not."""
        self._tracker.meet(gradient).is_gradient = True

    def after_call(
        self,
        function: Function,
        args: Arguments,
        kwargs: Keywords,
        inputs: list[Tensor],
        versions: list[int],
        result: object,
    ) -> None:
        """Report an admitted call after all, if it has written or broadcast an input."""
        with self._receiver.guard, torch_private.without_overrides():
            outputs = tensors_in(result)
            has_grown = (
                inputs[1:] and outputs and outputs[0].numel() > max(map(Tensor.numel, inputs))
            )
            if not has_grown and torch_private.versions(inputs) == versions:
                for output in outputs:
                    self._tracker.meet(output)
            elif call := self._receiver.enter_call(function, args, kwargs, inputs):
                call.versions = versions
                self._receiver.leave_call(call, result)


def _count_caller(calls: Counter[tuple[int, int]]) -> int:
    """Count a call by the place that has called torch, and return that place's count."""
    caller = sys._getframe(3)
    place = id(caller.f_code), caller.f_lasti
    calls[place] = count = calls[place] + 1
    return count


def _may_hide_a_graph() -> bool:
    """Say whether tensors that look plain may be part of a graph, as they are under `vmap`."""
    return bool(
        torch_private.running_node()
        or torch_private.is_transforming()
        or torch_private.is_jit_tracing()
    )
