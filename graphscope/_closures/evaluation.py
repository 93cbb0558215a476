"""One call of a function, with its graph kept for any number of pullbacks. Nothing is recorded."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphscope._capture import root_nodes, torch_private, unobserved, walk
from graphscope._closures import trees
from graphscope._closures.arguments import Arguments, Number, Source
from graphscope._closures.captures import captures_of
from graphscope._closures.cotangents import Seeds
from graphscope._closures.nesting import (
    DIFFERENTIATED,
    is_being_differentiated,
    setting,
    with_history,
)
from graphscope._closures.swaps import swapped
from graphscope._data.ops import LEAF

Function = Callable[..., Any]
Runner = Callable[[Function, tuple[Any, ...]], Any]
"""Calls a function with its arguments, and may watch it do so."""

_IN_PLACE = (
    "the function changes in place an argument, or a tensor that requires grad, and so there is no "
    "value left to differentiate with respect to. Write `x = x + 1` for `x += 1`, or begin with "
    "`x = x.clone()`."
)
_NOT_A_TENSOR = (
    "the function hands a float argument straight to compiled code, which takes plain tensors "
    "only. Pass torch.tensor(x, dtype=torch.float64) in its place."
)
_NOT_A_FLOAT = (
    "A float argument is differentiated, and so reaches the function as a tensor. To keep it a "
    "plain float, bind it with functools.partial or a lambda."
)
_SPENT = (
    "this pullback cannot be called again: the function was compiled for a single backward pass, "
    "which reuses its saved tensors. Call pullback() again, or set "
    "torch._functorch.config.donated_buffer = False before compiling."
)


def call(function: Function, args: tuple[Any, ...]) -> Any:
    """Call a function without watching it."""
    return function(*args)


class Evaluation:
    """Calls a function through `run`, and keeps its `output` for any number of pullbacks."""

    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        *,
        captured: bool = False,
        run: Runner = call,
    ) -> None:
        self.arguments = arguments
        self._spent = False
        find = partial(captures_of, function, arguments.values)
        self._swapped: Callable[[], AbstractContextManager[dict[str, Source | None] | None]]
        self._swapped = (
            partial(swapped, find, attached=arguments.attached) if captured else nullcontext
        )
        numbers = [copy for copy in arguments.copies if isinstance(copy, Number)]
        if _is_compiled(function):
            for number in numbers:  # Compiled code refuses subclasses of Tensor.
                number.__class__ = Tensor  # type: ignore[assignment]
        try:
            with with_history(), self._swapped() as self._captured, setting(DIFFERENTIATED):
                output = run(function, arguments.values)
        except RuntimeError as error:
            if "leaf Variable that requires grad" in str(error):
                raise RuntimeError(_IN_PLACE) from error
            raise
        except TypeError as error:
            if "Multiple dispatch failed" in str(error) and numbers:
                raise TypeError(_NOT_A_TENSOR) from error
            if numbers and re.search(rf"\b{Number.__name__}\b", str(error)):
                raise TypeError(f"{error}. {_NOT_A_FLOAT}") from error
            raise
        self.output = trees.mapped(lambda leaf: leaf, output)
        """With its history. The containers are copies, which nobody else can change."""

    @property
    def tensors(self) -> list[Tensor]:
        """The outputs that have a history."""
        return [tensor for tensor in trees.tensors_of(self.output) if tensor.requires_grad]

    @property
    def sources(self) -> list[Source]:
        """What to differentiate with respect to: the arguments, and then the captured tensors."""
        captured = (self._captured or {}).values()
        return [*self.arguments.sources, *(source for source in captured if source is not None)]

    def graph_leaves(self) -> list[Tensor]:
        """List the leaves that the output depends on, whether passed or captured."""
        with unobserved():
            nodes = walk(root_nodes(self.tensors)).nodes
        return [node.variable for node in nodes if type(node).__name__ == LEAF]

    def value(self) -> Any:
        """Return the output, without its history unless an outer pullback needs that."""
        return trees.mapped(
            (lambda leaf: leaf) if self.arguments.attached else _detached, self.output
        )

    def pull(self, seeds: Seeds) -> tuple[Any, ...]:
        """Return a gradient for each argument, and then any that were asked of captured tensors."""
        return self.arranged(self.gradients(seeds, self.sources))

    def gradients(self, seeds: Seeds, sources: Sequence[Source]) -> list[Tensor | None]:
        """Run backward, keeping the graph if that can be done, and list the sources' gradients."""
        seeds = [seed for seed in seeds if seed[0].requires_grad]
        if not seeds or not sources:
            return [None] * len(sources)
        if self._spent:
            raise RuntimeError(_SPENT)
        outputs, cotangents = zip(*seeds, strict=True)
        create_graph = is_being_differentiated()
        grad = partial(torch.autograd.grad, outputs, sources, cotangents, allow_unused=True)
        with self._swapped():  # A checkpoint runs the closure again, and must find it the same.
            try:
                return [*grad(retain_graph=True, create_graph=create_graph)]
            except RuntimeError as error:
                if create_graph or "donated buffer" not in str(error):
                    raise
            self._spent = True
            return [*grad()]

    def arranged(self, gradients: list[Tensor | None]) -> tuple[Any, ...]:
        remaining = iter(gradients)
        of_arguments = self.arguments.arranged(remaining)
        if self._captured is None:
            return of_arguments
        named = self._captured.items()
        return (*of_arguments, {n: None if s is None else next(remaining) for n, s in named})


def check_function(function: object, subject: str = "the first argument") -> None:
    """Raise TypeError, with advice, unless this is something to call with arguments."""
    if not callable(function):
        raise TypeError(
            f"{subject} must be a function, not {trees.described(function)}. "
            "Pass `f` and its arguments rather than `f(x)`."
        )
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        raise TypeError(f"{subject} is a custom Function: pass {function.__name__}.apply")


def name_of(function: object) -> str:
    """Return what a report calls a function. A custom Function's `apply` goes by its class."""
    while isinstance(function, partial):
        function = function.func
    owner = getattr(function, "__self__", None)
    named = owner if isinstance(owner, type) else function
    return str(getattr(named, "__name__", type(function).__name__))


def _is_compiled(function: Function) -> bool:
    if isinstance(function, torch.nn.Module):
        return torch_private.is_compiled(function)
    return "_dynamo" in getattr(function, "__globals__", {}).get("__name__", "").split(".")


def _detached(leaf: object) -> object:
    return leaf.detach() if isinstance(leaf, Tensor) else leaf
