"""Explains other updates by the optimizers' settings, state and groups, and finds their lines."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphscope._data.divergence import Kind
from graphscope._data.values import HAS_STATE, SCHEDULER
from graphscope._values.cause import Cause
from graphscope._values.run import Row

# These only choose a kernel.
_NO_EFFECT = {"foreach", "fused", "capturable", "differentiable"}
# Two formulas for one schedule agree to about this.
_SAME_NUMBER = 1e-6


class Change(NamedTuple):
    """One way in which two optimizers treat a weight differently."""

    kind: Kind
    setting: str
    words: str
    difference: str = ""


def changes(theirs: Row, ours: Row, weight: str, titles: Sequence[str]) -> list[Change]:
    """Compare the "applied" rows of one weight. A run has none if no optimizer steps the weight."""
    if not (theirs and ours):
        words = f"no optimizer of {titles[not ours]} steps {weight}"
        return [Change("optimizer", "groups", words)]
    found, (a, b) = [], titles
    if theirs.op != ours.op:
        words = f"{a} uses {theirs.op}, and {b} {ours.op}"
        found.append(Change("optimizer", "class", words, f"{theirs.op} against {ours.op}"))
    known = _settings(theirs)
    for name, value in _settings(ours).items():
        old, new = _told_apart(known.get(name, value), value)
        if name in _NO_EFFECT or old == new:
            continue
        if name != HAS_STATE:
            kind: Kind = "rate" if name in ("lr", "initial_lr") else "optimizer"
            words = f"{name} is {old} in {a} and {new} in {b}"
            found.append(Change(kind, name, words, f"`{name}={old}` against `{name}={new}`"))
        elif not any(change.kind == "optimizer" for change in found):  # Momentum brings state.
            empty, full = (b, a) if value == "False" else (a, b)
            words = f"the optimizer of {empty} has no state yet, unlike that of {full}"
            found.append(Change("state", name, words))
    return found


def settings_cause(before: Row, row: Row, found: Sequence[Change]) -> Cause:
    """Describe these changes, at the lines that may have made them. The rows are "applied" ones."""
    text = "; ".join(dict.fromkeys(change.words for change in found)) + "."
    if text.startswith(("no ", "the ")):
        text = text[0].upper() + text[1:]
    kind, *_, difference = found[0]
    rows, before = setters(row, found), setters(before, found)[0]
    return Cause(
        "update", kind, rows, before, text, shown_at=row, is_everywhere=True, difference=difference
    )


def setters(applied: Row, found: Sequence[Change]) -> list[Row]:
    """Return the rows that may have made these changes, the likeliest first."""
    built, settings = optimizer_of(applied), {change.setting for change in found}
    if "lr" not in settings or "initial_lr" in settings:
        return [*built, applied]
    scheduled = [row for row in applied.inputs if row.op == SCHEDULER]
    # An optimizer that has stepped at the right rate was not built with a wrong one.
    is_new = built and built[0].update == applied.update
    if not applied.update or (is_new and not scheduled):
        return [*scheduled, *built, applied]
    return [*scheduled, applied, *built]


def optimizer_of(applied: Row) -> list[Row]:
    """Return the row at which the optimizer was built, if that was recorded."""
    return [row for row in applied.inputs if row.role == "optimizer" and row.op != SCHEDULER]


def _settings(applied: Row) -> dict[str, str]:
    return dict(item.partition("=")[::2] for item in applied.arguments.split("; "))


def _told_apart(one: str, other: str) -> tuple[str, str]:
    """Drop the digits that a schedule's arithmetic leaves, as in 0.0030000000000000005."""
    try:
        old, new = float(one), float(other)
    except ValueError:
        return one, other
    return f"{old:.7g}", f"{old if math.isclose(old, new, rel_tol=_SAME_NUMBER) else new:.7g}"
