"""A few sums for each tensor that a step read or made, in the order in which it did so."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._data.column import Column, Floats
from graphscope._data.location import Location

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

Role = Literal[
    "data", "weight", "buffer", "output", "result", "read", "state", "loss",
    "gradient", "leftover", "accumulated", "applied", "change", "descent", "updated", "optimizer",
    "root", "returned", "skipped",
]  # fmt: skip
"""
data, weight, buffer   a call read it, and it was not made by a call of this step
output                 a call returned it, or wrote to it
result                 an outermost module, or `autograd.grad`, returned it
read                   its numbers left torch, as by `item()` or `print`
state                  a buffer, after its module ran
loss                   backward started from it
gradient               what one pass found for the entry `of`
leftover               a `.grad` that a pass added to, and whose making was not recorded
accumulated            the `.grad` of the weight `of`, after a pass
applied                that `.grad` as an optimizer found it; unmeasured if it was None
change, descent        what the optimizer added to the weight, and that times the gradient
updated                the weight afterwards
optimizer              one was built, or its rate was scheduled; it has no sums
root, returned         `autograd.grad` started from it, or returned it for the entry `of`
skipped                only while comparing: part of an update that an overflow called off
"""

SUM, ABSOLUTE, SQUARES, SIGNED_SQUARES = range(4)
TOTALS = 4
"""The sums of x, |x|, x² and x|x|. They ignore layout, and add up over the parts of a tensor."""
PROJECTIONS = 8
"""Sums with fixed signs over at most `SAMPLES` fixed positions. They depend on order."""
SAMPLES = 1024
WHOLE_UPDATE = 2**14
"""The update of a larger weight is only sampled: its projections are exact, its totals are not."""
ASSIGNMENT = "assignment"
"""The `op` of an entry at which a module's weight was replaced by another."""
LOADER = "DataLoader"
"""The `op` of a batch. Its `arguments` are its first samples, if a sampler chose them."""
HAS_STATE = "has state"
"""Among the settings of an "applied" entry: whether the optimizer held state for the weight."""
SCHEDULER = "scheduler"
"""The `op` of an "optimizer" entry at which the rate was scheduled."""
UNREAD = "Some values could not be read"
"""The opening of a step's note on tensors that torch could not reduce to sums."""
TOO_MANY = "Values were kept for only the first"
"""The opening of a step's note that its log was full before it ended."""
TF32 = "tensorfloat32"
"""Stands for the dtype of a float32 product that was computed with the digits of float16."""


def scalar_totals(value: float) -> tuple[float, ...]:
    """Return the `TOTALS` of a tensor that holds this one number."""
    return value, abs(value), value * value, value * abs(value)


class Placement(NamedTuple):
    """A rank's part of a tensor that is spread over ranks. The sums are those of that part."""

    part: int
    """Equal on ranks that hold replicas of one part."""
    elements: int
    is_partial: bool
    """Whether the parts are terms of a sum that is yet to be taken."""


@dataclass(frozen=True, eq=False)
class Values:
    """One row for each entry. Entries are numbered through the run: row `i` is `first + i`."""

    first: int
    role: Column[Role]
    op: Column[str | None]
    """The torch function, custom Function or optimizer. For a tensor that was read, its reader."""
    arguments: Column[str]
    """Those that are not tensors."""
    name: Column[str | None]
    """Of a weight or buffer."""
    module: Column[str | None]
    location: Column[Location | None]
    shape: Column[tuple[int, ...]]
    dtype: Column[str]
    placement: Column[Placement | None]
    measured: Mask
    """Where this is false, the sums are zero and mean nothing."""
    in_backward: Mask
    opaque: Mask
    """A custom Function or compiled code made it, so its `op` does not say what it computes."""
    cut: Mask
    """It needs no gradient, though an input does."""
    update: Integers
    """How many optimizer steps had finished."""
    of: Integers
    """An entry's number, or -1."""
    node: Integers
    """A row of the step's nodes, or -1."""
    draw: Integers
    """If the call drew random numbers, a checksum of the generator's state before; else 0."""
    sums: Floats
    """The `TOTALS`, and then the `PROJECTIONS`."""
    source: Integers = field(repr=False)
    target: Integers = field(repr=False)
    """The entry numbered `source[e]` is an input of row `target[e]`. Sorted by target."""

    def __len__(self) -> int:
        return len(self.role)

    @property
    def has_nan(self) -> Mask:
        return np.isnan(self.sums[:, ABSOLUTE])

    @property
    def finite(self) -> Mask:
        """Which entries hold no NaN or infinity. One that was not measured counts as finite."""
        return np.isfinite(self.sums[:, ABSOLUTE])

    def inputs(self, row: int) -> list[int]:
        """Return the rows that this one was computed from. Rows of earlier steps are negative."""
        start, end = np.searchsorted(self.target, [row, row + 1])
        return [number - self.first for number in self.source[start:end].tolist()]
