"""A call's arguments, with a fresh leaf in the place of each differentiable value."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from graphscope._closures import trees
from graphscope._closures.nesting import is_being_differentiated, with_history

Source = Tensor | GradientEdge
"""What `autograd.grad` differentiates with respect to."""

_SLOT = object()


class Number(Tensor):
    """A Python float as a tensor. As with the float, `x *= 2` makes a new value."""

    # As for a parameter, operations on it give plain tensors and cost nothing extra.
    __torch_function__ = torch.nn.Parameter.__torch_function__

    __iadd__, __isub__, __imul__ = Tensor.__add__, Tensor.__sub__, Tensor.__mul__
    __itruediv__, __ipow__, __imod__ = Tensor.__truediv__, Tensor.__pow__, Tensor.__mod__  # type: ignore[assignment]

    def __format__(self, specification: str) -> str:
        return format(self.detach(), specification)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.detach())


class Constant(float):
    """A Python float that is passed through, as ints are."""


def is_differentiable(value: object) -> bool:
    """Return whether a value is a floating or complex tensor or number, and no `Constant`."""
    if isinstance(value, Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float | complex) and not isinstance(value, Constant)


def stand_in(value: Tensor | complex, *, attached: bool) -> tuple[Tensor, Source]:
    """Return a copy of a value to pass in its place, and what to differentiate with respect to.

    With copies, aliases get partial derivatives and the caller's tensor stays as it is.

    An `attached` copy keeps its history, for an outer pullback to differentiate through.
    """
    # NumPy gives float64 or complex128, whatever torch's default type is.
    tensor = value if isinstance(value, Tensor) else torch.tensor(np.array(value))
    keeps_history = attached and tensor.requires_grad
    copy = (tensor if keeps_history else tensor.detach()).clone()
    if isinstance(value, Number) or not isinstance(value, Tensor):
        copy = copy.as_subclass(Number)
    # The edge stays where it is, even if the function then changes the copy in place.
    return (copy, get_gradient_edge(copy)) if keeps_history else (copy.requires_grad_(), copy)


class Arguments:
    """A call's arguments: their `values`, the `copies` in those, and the copies' `sources`."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.attached = is_being_differentiated()
        self.copies: list[Tensor] = []
        self.sources: list[Source] = []

        def replaced(value: Any) -> object:
            if not is_differentiable(value):
                return value
            copy, source = stand_in(value, attached=self.attached)
            self.copies.append(copy)
            self.sources.append(source)
            return copy

        with with_history():
            self.values: tuple[Any, ...] = trees.mapped(replaced, args, share=True)
        # Noted now, because the function and its caller are free to change their containers.
        self._layout = trees.mapped(lambda value: _SLOT if is_differentiable(value) else None, args)

    def arranged(self, gradients: Iterable[Tensor | None]) -> tuple[Any, ...]:
        """Put one gradient for each source into the structure of the arguments."""
        remaining = iter(gradients)
        return tuple(trees.mapped(lambda slot: slot and next(remaining), self._layout))


def argument_names(function: Any, count: int) -> list[str]:
    """Name a function's first `count` arguments, by position where they have no name."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"args[{index}]" for index in range(len(names), count))][:count]
