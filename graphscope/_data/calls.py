"""The rows of the log of calls."""

from dataclasses import dataclass

from graphscope._data.facts import Fact, Pairing
from graphscope._data.location import Location


@dataclass(frozen=True)
class Measured:
    """The values that a loss was given. A large tensor is sampled."""

    source: int | None
    """The row of the node that made them, if they have a history."""
    least: float
    greatest: float
    has_zeros: bool
    sums_to_one: bool
    """Whether the values of each sample do, along the axis of classes."""


@dataclass(frozen=True)
class Operand:
    """A tensor that a call took or gave."""

    shape: tuple[int, ...]
    dtype: str
    requires_grad: bool
    values: Measured | None = None
    """Only for the inputs of a loss in `ops.EXPECTS` that was backpropagated."""


@dataclass(frozen=True)
class CallSite(Fact):
    """One call, which stands for all calls of that function from that line and its callers.

    Files of the first release have only the lines that call dropout.
    """

    call: str
    location: Location | None
    step: int = 0
    arguments: str = ""
    """Numbers, flags and short words, as in "2, dim=-1"."""
    inputs: tuple[Operand, ...] = ()
    outputs: tuple[Operand, ...] = ()
    row: int | None = None
    """The last node that it made, if a backward pass of that step went through it."""
    pairing: Pairing | None = None
    """The broadcast that it made, or that made one of its inputs which has no history."""


@dataclass(frozen=True)
class Axes(Fact):
    """The axes along which the softmaxes and transposes of one step work, by row."""

    step: int
    rows: tuple[int, ...]
    axes: tuple[tuple[int, ...], ...]
