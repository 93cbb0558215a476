"""Follows a non-finite value back to where it began."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphscope._data.location import Location
from graphscope._data.reach import reach
from graphscope._data.step import Step
from graphscope._data.values import LOADER, SUM, Role

_TAKES_A_MASK = re.compile("softmax|attention|transformer|logsumexp", re.IGNORECASE)
# Only where one of these is on its way is a -inf known to hide some entries and leave others.
_USES_A_MASK = re.compile(
    f"{_TAKES_A_MASK.pattern}|fill|where|setitem|cross_entropy", re.IGNORECASE
)
_NOT_FINITE = re.compile(r"-?\b(inf|nan)\b(?!=)")
# These compute nothing, so a non-finite value in their result was in what they were given.
_BRINGS_DATA = {
    *("tensor", "as_tensor", "asarray", "new_tensor", "full", "full_like", "fill_", "masked_fill"),
    *("setitem", "getitem", "stack", "cat", "clone", "view", "reshape", "cuda", "float"),
    LOADER,
}


@dataclass(frozen=True, eq=False)
class Value:
    """One entry of a step's values."""

    number: int
    role: Role
    op: str | None
    arguments: str
    name: str | None
    location: Location | None
    dtype: str
    node: int
    inputs: tuple["Value", ...]
    """Those that are not finite."""
    is_nan: bool
    is_minus_inf: bool
    follows_weights: bool

    @property
    def given_number(self) -> str | None:
        """The "inf", "-inf" or "nan" among its call's arguments, if there is one."""
        return match[0] if (match := _NOT_FINITE.search(self.arguments)) else None


@dataclass(frozen=True)
class Origin:
    """The first non-finite value. For a "mask", the first that a mask's -inf has spoilt."""

    source: Literal["data", "weights", "update", "call", "number", "mask"]
    value: Value
    related: Value | None = None
    """Where data meets the model, where an infinity becomes NaN, or where the mask was set."""


def non_finite_values(steps: Sequence[Step]) -> list[Value]:
    """List the values that are not finite, in order.

    A write into part of a tensor is not measured, and stands for what it wrote.
    """
    bad: dict[int, Value] = {}
    learnt: set[int] = set()
    for values in (step.values for step in steps if step.values and not step.values.finite.all()):
        finite, has_nan = values.finite, values.has_nan
        for row in range(len(values)):
            number, sources = values.first + row, [values.first + n for n in values.inputs(row)]
            if values.role[row] == "weight" or not learnt.isdisjoint(sources):
                learnt.add(number)
            inputs = tuple(bad[source] for source in sources if source in bad)
            if not finite[row] or (inputs and not values.measured[row]):
                bad[number] = Value(
                    number, values.role[row], values.op[row], values.arguments[row],
                    values.name[row], values.location[row], values.dtype[row],
                    int(values.node[row]), inputs,
                    is_nan=any(v.is_nan for v in inputs) if finite[row] else has_nan[row],
                    is_minus_inf=values.sums[row, SUM] == -np.inf,
                    follows_weights=number in learnt,
                )  # fmt: skip
    return list(bad.values())


def origin_of(end: Value) -> Origin:
    """Trace a value to its origin. NaN is followed first, as infinities can be there on purpose."""
    maker = _behind(end, only_nan=True)[0] if end.is_nan else None
    trail = _behind(maker or end)
    faults = [value for value in trail if not value.inputs and not _is_mask(value, maker)]
    if not faults:  # Without a NaN, the loss is infinite because the mask hides its target.
        spoilt = maker or next((v for v in trail if not v.is_minus_inf), end)
        is_mask = spoilt.role != "loss" and any(_USES_A_MASK.search(v.op or "") for v in trail)
        return Origin("mask", spoilt, trail[0]) if is_mask else Origin("number", trail[0])
    first, later = faults[0], [v for v in _behind(end) if v.number >= faults[0].number]
    if first.role == "weight":
        return Origin("weights", first)
    if weight := next((value for value in later if value.role == "weight"), None):
        return Origin("update", first, weight)
    is_given = first.role in ("data", "buffer") or first.op in _BRINGS_DATA
    is_constant = first.op == "tensor" and first.given_number
    if is_given and not (first.follows_weights or is_constant):
        return Origin("data", first, next((v for v in later if v.follows_weights), None))
    return Origin("number" if first.given_number else "call", first, maker)


def _behind(end: Value, *, only_nan: bool = False) -> list[Value]:
    """List a value and the non-finite ones that it was computed from, earliest first."""
    found = reach([end], follows=lambda _, source: source.is_nan or not only_nan)
    return sorted(found, key=lambda value: value.number)


def _is_mask(value: Value, maker: Value | None) -> bool:
    """Say whether it is a -inf that the program spells out, or hands to a softmax from outside."""
    goes_to_softmax = maker is not None and _TAKES_A_MASK.search(maker.op or "") is not None
    is_given = goes_to_softmax and not value.follows_weights
    return value.is_minus_inf and ("-inf" in value.arguments or is_given)
