"""An ATen operation's tensors and scalar arguments, pieced together from event, call and schema."""

from collections.abc import Sequence
from functools import cache
from numbers import Number
from typing import Any, NamedTuple

import torch

from graphscope._capture import torch_private
from graphscope._capture.events import Call

_WRAPPED = (torch.int64, torch.float64, torch.complex128, torch.bool)
# These lists only repeat what shapes say, and would turn a new batch size into many edits.
_SHAPES = frozenset({"size", "sizes", "shape"})


class Literals(NamedTuple):
    """What a call was given that the profiler does not keep."""

    numbers: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    @staticmethod
    def of(call: Call) -> "Literals":
        values = (*call.args, *call.kwargs.values())
        numbers = (getattr(v, "item", lambda v=v: v)() for v in values if isinstance(v, Number))
        return Literals(tuple(map(repr, numbers)), tuple(v for v in values if type(v) is str))


def split_inputs(op: str, inputs: list[Any], literals: Literals) -> tuple[list[Any], list[str]]:
    """Return the tensors among an event's inputs, and its other arguments as text."""
    tensors, scalars, numbers = [], [], list(literals.numbers)
    for position, value in enumerate(inputs):
        for item in filter(_is_tensor, value if isinstance(value, list) else (value,)):
            if numbers and not item.sizes and item.dtype in _WRAPPED:
                scalars.append(numbers.pop(0))  # `x * 2` reaches ATen as two tensors.
            else:
                tensors.append(item)
        if isinstance(value, Number) or (_is_numbers(value) and position not in _shape_slots(op)):
            scalars.append(repr(value))
    if defaults := _default_words(op):
        scalars += [repr(word) for word in literals.words if word not in defaults]
    return tensors, scalars


def with_lists(inputs: list[Any], values: Sequence[Any]) -> list[Any]:
    """Put back the lists of numbers that the event tree lacks, from the flat `values`."""
    if len(values) != len(inputs):
        return inputs
    return [value if _is_numbers(value) else own for own, value in zip(inputs, values, strict=True)]


def own_inputs(op: str, stack: list[Any]) -> list[Any]:
    """Return an operation's own inputs, where the profiler lists TorchScript's whole stack.

    They are its top, as far down as the longest signature that fits.
    """
    for tensors in _signatures(op):
        top = stack[len(stack) - len(tensors) :]
        if len(tensors) <= len(stack) and all(map(_fits, top, tensors)):
            return top
    return stack


def _is_tensor(value: object) -> bool:
    return hasattr(value, "sizes")


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Number)


def _fits(value: object, is_tensor: bool | None) -> bool:
    return is_tensor is None or is_tensor == _is_tensor(value)


@cache
def _signatures(op: str) -> list[list[bool | None]]:
    """Say for each overload whether each argument is a tensor, with None where it may be."""
    kinds = {"Tensor": True, "Optional[Tensor]": None}
    signatures = [
        [kinds.get(str(argument.type), False) for argument in schema.arguments]
        for schema in torch_private.schemas(op)
        if not any(argument.is_out for argument in schema.arguments)
    ]
    return sorted((s for s in signatures if True in s), key=len, reverse=True)


@cache
def _shape_slots(op: str) -> set[int]:
    return {
        position
        for schema in torch_private.schemas(op)
        for position, argument in enumerate(schema.arguments)
        if argument.name in _SHAPES
    }


@cache
def _default_words(op: str) -> set[str | None]:
    """Return the defaults of its string arguments, with None for one that has none."""
    return {
        argument.default_value
        for schema in torch_private.schemas(op)
        for argument in schema.arguments
        if str(argument.type) in ("str", "Optional[str]")
    }
