"""Says where two nested outputs, or two sets of gradients, differ by more than rounding."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphscope._closures.trees import described, leaves, tensors_of
from graphscope._data.rounding import OTHER_FORMULA, epsilon_of, rounding_in

Named = Mapping[str, Tensor | None]

EXACT = 1e-8
"""A smaller gap never counts, even in float64: a solver inside a function stops about there."""
# A gradient whose terms cancel, like that of a bias before batch norm, is small while its rounding
# error is not. So this share of the tolerance is measured against the largest of all tensors.
_CANCELLED = 0.1
# Float64 can afford a wider margin. Over 4,096 rows, such a bias was off by 3e-14.
_LEAST_FLOOR = 1e-12


def numbers_in(tree: object, path: str = "") -> dict[str, Tensor]:
    """Return the tensors and Python numbers in a tree, all as tensors, by path."""
    return {
        at: leaf if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
        for at, leaf in leaves(tree, path)
        if isinstance(leaf, Tensor | Number | np.ndarray)
    }


def tolerance_for(*trees: object) -> float:
    """Return how far rounding may move an element, as a share of the largest in its tensor.

    Float8 only stores numbers, so it excuses nothing: its tolerance would pass a factor of two.
    """
    epsilons = (epsilon_of(t.dtype) for t in tensors_of(trees) if t.element_size() > 1)
    return rounding_in(max(epsilons, default=0), OTHER_FORMULA)


def value_mismatch(expected: object, actual: object, tolerance: float) -> str | None:
    """Describe where two outputs differ. A list of scalars equals the tensor they stack into."""
    ours, theirs = numbers_in(expected, "output"), numbers_in(actual, "output")
    if ours.keys() == theirs.keys():
        return mismatch(ours, theirs, tolerance)
    first, second = (torch.from_numpy(_joined(side.values())) for side in (ours, theirs))
    if len(first) != len(second):
        return f"the output is {described(actual)}, not {described(expected)}"
    return mismatch({"the flattened output": first}, {"the flattened output": second}, tolerance)


def gradients_by_name(names: Iterable[str], gradients: Sequence[object]) -> Named:
    """Name each leaf of some gradients, given the names of what they belong to."""
    return {
        f"the gradient of {path}": leaf
        for name, gradient in zip(names, gradients, strict=True)
        for path, leaf in leaves(gradient, name)
    }


def mismatch(expected: Named, actual: Named, tolerance: float) -> str | None:
    """Describe the first tensor that differs, at its worst element. None counts as zeros."""
    floor = max(_CANCELLED * tolerance, _LEAST_FLOOR) * _largest(expected.values())
    for name, ours in expected.items():
        theirs = actual[name]
        wanted, found = _array(ours), _array(theirs)
        are_both_given = ours is not None and theirs is not None
        if are_both_given and wanted.shape != found.shape:
            return f"{name} has the shape {found.shape}, not {wanted.shape}"
        allowed = max(floor, max(tolerance, EXACT) * _largest([ours, theirs]))
        is_close = np.isclose(found, wanted, 0, allowed, equal_nan=True)
        if is_close.all():
            continue
        if not are_both_given:
            return f"{name} is " + ("not None" if ours is None else "missing")
        with np.errstate(invalid="ignore"):  # A NaN counts as the largest gap.
            worst = np.unravel_index(
                np.where(is_close, 0, abs(found - wanted)).argmax(), found.shape
            )
        a, b = found[worst].item() + 0, wanted[worst].item() + 0  # Never "-0".
        digits = next((n for n in (4, 7) if f"{a:.{n}g}" != f"{b:.{n}g}"), 12)
        return f"{name}{[*map(int, worst)] or ''} is {a:.{digits}g}, not {b:.{digits}g}"
    return None


def _array(tensor: Tensor | None) -> NDArray[Any]:
    """Return a tensor's values in double precision, or a zero for None."""
    if tensor is None:
        return np.zeros(())
    wide = torch.promote_types(tensor.dtype, torch.float64)
    return tensor.detach().to_dense().cpu().to(wide).numpy(force=True)


def _joined(tensors: Iterable[Tensor | None]) -> NDArray[Any]:
    return np.concatenate([np.empty(0), *map(_array, tensors)], axis=None)


def _largest(tensors: Iterable[Tensor | None]) -> float:
    """Return the magnitude of the largest finite element."""
    sizes = abs(_joined(tensors))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))
