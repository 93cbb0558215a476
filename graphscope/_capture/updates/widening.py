"""Sees an update that computes a new value from a 16-bit weight and rounds it back into it.

Whatever state such an optimizer keeps, what the rounding drops is gone. That is not so if it
subtracts the weight or stores the value elsewhere, as Kahan summation does, or rounds at random.
"""

from torch import Tensor
from torch.optim import Optimizer

from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.provenance.op_tables import SET_DATA
from graphscope._capture.provenance.optimizers import held_by
from graphscope._capture.tensors import ByTensor
from graphscope._capture.torch_functions import functions
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.optimizers import Optimizers
from graphscope._data.options import Options

_CASTS = functions("float", "double", "half", "bfloat16", "to", "type", "type_as", "clone")
_DIFFERENCES = functions("sub", "sub_", "__sub__", "__isub__")
_STEPS = _DIFFERENCES | functions("add", "__add__", "mul", "__mul__", "addcdiv", "addcmul")
_STORES = functions("copy_") | {SET_DATA}
_RANDOM = functions("rand", "rand_like", "randint", "randint_like", "random_", "uniform_")


class Widening(Probe):
    """Tells `RoundedUpdates` which weights an optimizer of the user's own rounds back."""

    gives = "findings about updates that an optimizer of your own rounds away"
    needs = (Log, Optimizers, Gradients)
    functions = _CASTS | _STEPS | _STORES | _RANDOM

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.gradients and options.forward

    def __init__(
        self, context: Context, log: Log, optimizers: Optimizers, gradients: Gradients
    ) -> None:
        super().__init__(context)
        self._log, self._optimizers, self._gradients = log, optimizers, gradients
        self._copies: ByTensor[int] = context.tensors.column(ByTensor())
        """What was computed from a 16-bit weight since the latest pass, with that weight's bit."""
        self._stored = self._keeps_remainder = 0
        self._is_random = False

    @property
    def rounded_back(self) -> int:
        """The weights that lost the remainder of an update since the latest pass."""
        return self._stored & ~self._keeps_remainder

    def before_update(self, optimizer: Optimizer) -> None:
        is_own = not self._optimizers.history(optimizer).is_standard
        if is_own and any(leaf.dtype.itemsize == 2 for leaf in held_by(optimizer)):
            self.context.watched_optimizers.add(optimizer)

    def after_pass(self, run: Pass) -> None:
        self._copies.clear()
        self._stored, self._is_random = 0, False

    def after_call(self, call: Call) -> None:
        if call.number is not None or call.in_backward or not self._log.has_trained:
            return
        self._is_random |= call.function in _RANDOM
        first, second = (*map(self._version_of, call.inputs[:2]), 0, 0)[:2]
        if call.function in _STORES and second:
            if second != self._weight(call.inputs[0]):
                self._keeps_remainder |= second
            elif self._gradients.is_derived(call.inputs[1]) and not self._is_random:
                self._stored |= second
        elif call.function in _DIFFERENCES and second and "alpha" not in call.kwargs:
            self._keeps_remainder |= second
        elif first and call.outputs:
            self._copies[call.outputs[0]] = first

    def _version_of(self, tensor: Tensor) -> int:
        """Return the bit of the 16-bit weight that a tensor is, or was computed from."""
        return self._copies.get(tensor) or self._weight(tensor)

    def _weight(self, tensor: Tensor) -> int:
        return self._log.behind(tensor) if tensor.dtype.itemsize == 2 else 0
