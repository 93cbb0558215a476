"""A difference that rounding does not explain, the rows that may be to blame, and words for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphscope._data.divergence import Kind, Phase
from graphscope._values.run import NO_ROW, Row

# Longer arguments would crowd out the sentence around them.
_LONGEST_ARGUMENTS = 40


class Twins(NamedTuple):
    """A row of the first run, and the row of the second that stands for it."""

    theirs: Row
    ours: Row


@dataclass(frozen=True)
class Cause:
    """A `Divergence` in terms of the rows of two runs."""

    phase: Phase
    kind: Kind
    rows: Sequence[Row]
    """Of the second run, the likeliest first."""
    before: Row
    """The row of the first run that stands for `rows[0]`."""
    explanation: str
    size: float | None = None
    rounding: float | None = None
    shown_at: Row = NO_ROW
    """The row whose module and step to name, if not `rows[0]`."""
    is_everywhere: bool = False
    """Whether it strikes all weights at once, so that no module is to blame."""
    outside_training: bool = False
    ends: Twins | None = None
    """The tensors whose values, or whose gradients, are `size` apart."""
    difference: str = ""

    @property
    def row(self) -> Row:
        return self.shown_at or self.rows[0]


def spelled(row: Row) -> str:
    """Spell a call with the arguments that are not tensors."""
    is_short = 0 < len(row.arguments) <= _LONGEST_ARGUMENTS
    return f"`{row.op}({row.arguments})`" if is_short else f"`{row.op}`"


def contrast(before: Row, row: Row) -> str:
    """Write a sentence on two calls, or on their dtypes if nothing else tells them apart."""
    if (before.op, before.arguments) == (row.op, row.arguments):
        if before.dtype != row.dtype:
            return other_precision(before, row)
        return f"Both call {spelled(row)}."
    theirs, ours = _told_apart(before, row)
    return f"{before.title} calls {theirs}, and {row.title} {ours}."


def other_precision(before: Row, row: Row) -> str:
    return f"{before.title} computes it in {before.dtype}, and {row.title} in {row.dtype}."


def difference_in(cause: Cause) -> str:
    """Put what differs into a few words for the verdict, if it is a call, a dtype or a setting."""
    before, row = cause.before, cause.rows[0]
    if cause.kind == "precision" and before.dtype != row.dtype:
        return f"{before.dtype} against {row.dtype}"
    if before and before.call != row.call and contrast(before, row) in cause.explanation:
        return " against ".join(_told_apart(before, row))
    return cause.difference


def _told_apart(before: Row, row: Row) -> list[str]:
    """Spell two calls. Of many arguments, it leaves out those that they share."""
    parts = [each.arguments.split(", ") for each in (before, row)]
    if before.op != row.op or min(map(len, parts)) < 3:
        return [spelled(before), spelled(row)]
    own = (", ".join(p for p in parts[n] if p not in parts[1 - n]) for n in (0, 1))
    return [f"`{row.op}(…, {arguments})`" for arguments in own]
