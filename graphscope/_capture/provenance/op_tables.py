"""The torch functions that do something unusual with their inputs' values or history."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphscope._capture.events import Call
from graphscope._capture.torch_functions import functions, functions_having
from graphscope._data.facts import Way

TEMPLATES, CONVERSIONS = functions_having("template"), functions_having("converts")
EXITS: dict[object, Way] = {
    **dict.fromkeys(functions("item", "tolist", "__float__", "__int__"), "number"),
    **dict.fromkeys(functions("numpy", "__array__"), "numpy"),
}
"""The calls by which values leave torch."""
ALIASES = functions_having("aliases")
SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
WAYS: dict[object, Way] = {
    **dict.fromkeys(ALIASES, "detach"),
    **dict.fromkeys(functions("data"), "data"),
    **dict.fromkeys(functions_having("copies"), "copy"),
    torch.autograd.grad: "grad",
}
"""The calls that drop history on purpose."""


def lenders(call: Call) -> list[Tensor]:
    """Return the inputs that lend a call their values, and not only a shape, dtype or device."""
    if call.function in TEMPLATES:
        return call.inputs[1:]
    return call.inputs[:1] if call.function in CONVERSIONS else call.inputs


def changed(call: Call) -> Sequence[Tensor]:
    """Return the inputs that a call gave other values: in place, or by assigning their `.data`."""
    return call.inputs[:1] if call.function == SET_DATA else call.written
