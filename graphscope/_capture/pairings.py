"""Tells the log which calls stretch two tensors to fit each other, as a row and a column are.

The graph cannot show this, since data that needs no gradient is not in it. If the two have the same
lengths, the result is a *table* of all their pairs.
"""

from itertools import combinations, zip_longest

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Call
from graphscope._capture.provenance.records import Provenances
from graphscope._capture.torch_functions import call_name, functions, functions_having
from graphscope._data.facts import Pairing

# The result of these need not be as large as the table that they make.
_HIDING = functions_having("compares") | {torch.broadcast_tensors}
_BROADCASTING = (
    _HIDING | functions("min", "max") | (functions_having("elementwise") - functions_having("loss"))
)
_PASSING_ON = _BROADCASTING | functions_having("rearranges", "aliases") | functions("__getitem__")


class Pairings:
    """Finds each call's pairing. A table without history carries its own in its provenance."""

    def __init__(self, known: Provenances) -> None:
        self.functions = _BROADCASTING
        """The functions that are worth asking about. Most programs never make a table of data."""
        self._known = known

    def of(self, call: Call) -> Pairing | None:
        """Return the pairing that made one of a call's inputs, or else the one that it makes."""
        for tensor in call.inputs if self.functions is _PASSING_ON else ():
            if (origin := self._known.of(tensor)) and (pairing := origin.pairing):
                if call.number is None and call.outputs[0].numel() == tensor.numel():
                    self._mark(call.outputs[0], pairing)
                return pairing
        own = _own_pairing(call) if len(call.inputs) > 1 else None
        # Masks and distances pair data with itself, and following them would be slow.
        if own and call.number is None and not own.with_itself and own.is_even:
            self._mark(call.outputs[0], own)
        return own

    def _mark(self, table: Tensor, pairing: Pairing) -> None:
        if origin := self._known.of(table):
            origin.pairing, self.functions = pairing, _PASSING_ON


def _own_pairing(call: Call) -> Pairing | None:
    inputs, function = call.inputs, call.function
    if function not in _BROADCASTING:
        return None
    if function in _HIDING or call.outputs[0].numel() not in map(Tensor.numel, inputs[:2]):
        for first, second in combinations(filter(torch_private.is_plain, inputs), 2):
            sizes = list(zip_longest(first.shape[::-1], second.shape[::-1], fillvalue=1))
            if any(a == 1 < b for a, b in sizes) and any(b == 1 < a for a, b in sizes):
                return Pairing(
                    call.location,
                    call_name(function),
                    shapes=(tuple(first.shape), tuple(second.shape)),
                    with_itself=first.data_ptr() == second.data_ptr(),
                    axis_was_added=first.dim() == second.dim()
                    or any(map(_has_new_axis, (first, second))),
                    both_learn=first.requires_grad and second.requires_grad,
                )
    return None


def _has_new_axis(tensor: Tensor) -> bool:
    """Say whether it is a view like `x[:, None]`. A linear layer's result can be a view too."""
    return torch_private.base_of(tensor).shape.count(1) < tensor.shape.count(1)
