"""Tells values that are merely added to a loss from values that shape its gradient."""

from collections.abc import Sequence

import torch

from graphscope._capture.events import Call
from graphscope._capture.provenance.records import Provenance
from graphscope._capture.torch_functions import functions, functions_having

SUMS = functions_having("adds")
SUBTRACTIONS = SUMS - functions("add", "add_", "__add__", "__iadd__")
_SCALINGS = functions_having("scales")
_GATHERINGS = functions_having("linear", "rearranges", "joins") - SUMS
_CANCELLED = -1
"""Among `twins`, it marks a sum in which a detached value has met its source."""
# A longer vector is data, and not the weights of a loss's terms.
_MOST_TERMS = 8


def shaping(call: Call, origins: Sequence[Provenance], cuts: int, from_numbers: int) -> int:
    """Return the part of the `cuts` behind a call's inputs that influences a gradient after it."""
    function = call.function
    inherited = 0
    for origin in origins:
        inherited |= origin.shaping
    if function is torch.Tensor.__setitem__:  # Its mask or index decides who gets a gradient.
        for tensor, origin in zip(call.inputs, origins, strict=True):
            inherited |= 0 if tensor.is_floating_point() else origin.cuts
        return inherited
    if function in _GATHERINGS:
        return inherited
    if function in SUMS:
        elementwise = function in SUBTRACTIONS and any(t.numel() > 1 for t in call.inputs)
        return cuts if elementwise or _cancels(origins) else inherited
    if function in _SCALINGS and _has_plain_factor(call.inputs, origins):
        return inherited | from_numbers
    return cuts


def note_sum(total: Provenance, call: Call, origins: Sequence[Provenance]) -> None:
    """Remember which detached values a sum holds, in case their sources are added to it later."""
    if call.function in SUBTRACTIONS and origins:
        total.subtracted = origins[-1].number
    if not total.cuts:
        return
    if _cancels(origins):
        total.twins = () if any(_CANCELLED in origin.twins for origin in origins) else (_CANCELLED,)
    else:
        total.twins = tuple(twin for origin in origins for twin in origin.twins)[-4:]


def _cancels(origins: Sequence[Provenance]) -> bool:
    """Say whether a sum is a straight-through estimator, which swaps a value on purpose."""
    return len(origins) == 2 and any(
        _CANCELLED in b.twins or (a.number and a.number in b.twins)
        for a, b in (origins, origins[::-1])
    )


def _has_plain_factor(inputs: Sequence[torch.Tensor], origins: Sequence[Provenance]) -> bool:
    """Say whether one factor is a mere weight, or a short list of weights for stacked terms."""
    return len(inputs) == 1 or any(
        not (origin.cuts or tensor.requires_grad)
        and tensor.numel() <= (_MOST_TERMS if tensor.dim() == 1 else 1)
        for tensor, origin in zip(inputs, origins, strict=True)
    )
