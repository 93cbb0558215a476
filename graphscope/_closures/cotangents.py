"""Pairs each tensor of an output with its part of a cotangent."""

from collections.abc import Iterator
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphscope._closures.agreement import numbers_in
from graphscope._closures.trees import child_path, children, described, tensors_of

Seeds = list[tuple[Tensor, Tensor]]
"""Outputs, each with its cotangent."""


def seeds(output: object, cotangent: Any, path: str = "") -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tensor of an output with its part of the cotangent.

    A None in the cotangent stands for zeros, whatever lies at that place in the output.
    """
    if cotangent is None:
        return
    if (parts := children(output)) is not None:
        given = children(cotangent)
        kind = next((k for k in (list | tuple, dict) if isinstance(output, k)), type(output))
        if given is None or not isinstance(cotangent, kind):
            raise TypeError(_mismatch(output, cotangent, path))
        if given.keys() != parts.keys():
            raise ValueError(_mismatch(output, cotangent, path))
        for key, part in parts.items():
            yield from seeds(part, given[key], child_path(path, output, key))
    elif isinstance(output, Tensor):
        yield output, _fitted(output, cotangent, path)
    elif not isinstance(output, np.ndarray) and (children(cotangent) or np.shape(cotangent)):
        raise TypeError(_mismatch(output, cotangent, path))


def ones_like(output: object) -> Seeds:
    """Return the cotangent that gives the gradient of the sum of all outputs."""
    return [
        (tensor, torch.ones_like(tensor)) for tensor in tensors_of(output) if tensor.requires_grad
    ]


class RandomCotangent:
    """The same random numbers for any output of as many elements, be it a list or one tensor."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._layout: list[object] = []
        self._parts: list[Tensor] = []

    def seeds(self, output: object) -> Seeds:
        tensors = list(numbers_in(output).values())
        layout: list[object] = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        if layout != self._layout:
            generator = np.random.default_rng(self._seed)
            self._layout, self._parts = layout, [_drawn(generator, tensor) for tensor in tensors]
        return list(zip(tensors, self._parts, strict=True))


def _drawn(generator: np.random.Generator, like: Tensor) -> Tensor:
    pairs = torch.from_numpy(generator.standard_normal((*like.shape, 2)))
    return (
        (torch.view_as_complex(pairs) if like.is_complex() else pairs[..., 0]).to(like).contiguous()
    )


def _fitted(output: Tensor, cotangent: Any, path: str) -> Tensor:
    """Convert a cotangent to a tensor like the output. Nothing is broadcast."""
    if isinstance(cotangent, Tensor):
        tensor = cotangent
    elif tensors_of(cotangent):
        raise TypeError(_mismatch(output, cotangent, path))
    else:
        try:
            tensor = torch.from_numpy(np.array(cotangent))
        except (TypeError, ValueError):
            raise TypeError(_mismatch(output, cotangent, path)) from None
    if tensor.shape != output.shape:
        raise ValueError(_mismatch(output, cotangent, path))
    if tensor.is_complex() and not output.is_complex():
        raise TypeError(f"cotangent{path} is complex, but output{path} is real")
    return tensor.to(output)


def _mismatch(output: object, cotangent: object, path: str) -> str:
    advice = "Give one of the same structure and shapes as the output, with None for zeros."
    if isinstance(output, Tensor) and isinstance(cotangent, Number):
        advice = f"To use one number throughout, pass torch.full_like(y{path}, {cotangent})."
    elif isinstance(output, Iterator):
        advice = "Its items are computed too late to be differentiated, so return a list."
    return (
        f"the cotangent does not fit the output: output{path} is {described(output)}, "
        f"but cotangent{path} is {described(cotangent)}. {advice}"
    )
