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
MAY_PAIR = _BROADCASTING | functions_having("rearranges", "aliases") | functions("__getitem__")
"""The functions that can make a table, or pass one on."""


def pairing_of(call: Call, known: Provenances) -> Pairing | None:
    """Return the pairing that made one of a call's inputs, or else the one that the call makes.

    A table without history, such as a target, carries its pairing in its provenance.
    """
    for tensor in call.inputs:
        if (origin := known.get(id(tensor))) and (pairing := origin.pairing):
            is_passed_on = call.outputs[0].numel() == tensor.numel()
            break
    else:
        if (pairing := _own_pairing(call)) is None:
            return None
        # Masks and distances pair data with itself, and following them would be slow.
        is_passed_on = pairing.is_even and not pairing.with_itself
    if is_passed_on and call.number is None and (made := known.of(call.outputs[0])):
        made.pairing = pairing
    return pairing


def _own_pairing(call: Call) -> Pairing | None:
    inputs, function = call.inputs, call.function
    if len(inputs) < 2 or function not in _BROADCASTING:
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
