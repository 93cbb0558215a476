"""Whether the weights get the same gradients and the same updates, and why they do not."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from graphscope._data.divergence import Kind
from graphscope._data.reach import reach
from graphscope._data.rounding import LONG_SUM, SINGLE, rounding_in, shared_epsilon
from graphscope._data.values import ABSOLUTE, SQUARES, WHOLE_UPDATE, Role
from graphscope._data.words import listing, plural
from graphscope._values.agreement import GROWTH, has_kink
from graphscope._values.backward import Backward, backward_cause
from graphscope._values.cause import Cause
from graphscope._values.lineup import Rounds
from graphscope._values.optimizers import changes, optimizer_of, settings_cause
from graphscope._values.run import Row, first, outputs
from graphscope._values.weights import Pair, Weight

# One unit of ReLU on the other side of zero moves a gradient by about the root of its share.
_FLIPPED_UNITS = 0.05
# Ratios that are this close to each other, beside their distance from 1, are one factor.
_SAME_FACTOR = 1e-3


class Excess(NamedTuple):
    """The gap in one weight's gradient or update, which is more than rounding explains."""

    pair: Pair
    size: float
    rounding: float


class Training:
    """Compares the gradients and updates of the weights that two rounds have in common."""

    def __init__(self, a: Backward, b: Backward, pairs: Sequence[Pair], earlier: float) -> None:
        """`earlier` is the largest gap so far in gradients, which optimizers remember."""
        self.sides, self.parts, self.pairs = (a, b), Rounds(a.part, b.part), pairs
        self._earlier = earlier
        epsilon = shared_epsilon(a.coarsest, b.coarsest)
        self.floor = rounding_in(epsilon or SINGLE, LONG_SUM)
        self._tolerance = {pair: self._tolerance_of(pair) for pair in pairs}
        self.telling = [pair for pair in pairs if self._tolerance[pair] < 1]
        """The pairs whose gradients are larger than the rounding in them."""
        self.final_role: Role = "applied" if a.part.steps == b.part.steps else "accumulated"
        self.raw, self.final = self._differing("accumulated"), self._differing(self.final_role)
        """The gradients that differ as backward left them, and as they were used."""

    def _tolerance_of(self, pair: Pair) -> float:
        weights = [(self.sides[side], weight) for side in (0, 1) for weight in pair.sides[side]]
        rounding = max(side.rounding_at(weight) for side, weight in weights)
        summed = max(side.summed_norm(weight) for side, weight in weights)
        cancelled = summed / norm if (norm := pair.norm("accumulated")) else 1
        return (self.floor + 2 * GROWTH * rounding) * max(1, cancelled)

    def _differing(self, role: Role) -> list[Excess]:
        found = (Excess(pair, pair.gap(role), self._tolerance[pair]) for pair in self.pairs)
        return [item for item in found if item.size > item.rounding]

    @cached_property
    def largest_rounding(self) -> float:
        return max([self._earlier, *(pair.rounding("applied") for pair in self.telling)])

    @cached_property
    def missing(self) -> dict[str, Cause]:
        """By name, the weights whose gradient is zero in one run and None in the other."""
        found = {}
        for pair in self.pairs:
            theirs, ours = pair.has("applied")
            if theirs != ours and not pair.norm("applied"):
                text = (
                    f"The gradient of {pair.name} is zero in {self.parts[ours].title} and None in "
                    f"{self.parts[theirs].title}, and optimizers pass over None."
                )
                found[pair.name] = Cause(
                    "backward", "gradients", [pair.ours], pair.theirs, text, 0, 0
                )
        return found

    # Gradients

    def edits(self, side: int) -> list[Row]:
        """Return the calls that wrote to gradients between backward and the update, in order."""
        part = self.parts[side]
        since = max(part.of_role("accumulated"), default=part.rows[-1])
        applied = (row for pair in self.pairs for row in pair.rows(side, "applied"))
        return sorted(
            outputs(reach(applied, follows=lambda r, i: i > since and i.count == r.count))
        )

    @property
    def edits_differ(self) -> bool:
        return {row.call for row in self.edits(0)} != {row.call for row in self.edits(1)}

    def after_backward(self) -> Cause:
        """Explain gradients that backward left alike, and that differ when they are used."""
        pair, size, rounding = max(self.final, key=lambda item: item.size)
        theirs, ours = (pair.rows(side, "applied") or pair.rows(side, "weight") for side in (0, 1))
        summary = self.summary(self.final, "applied", self.parts.titles)
        return Cause(
            "backward",
            "gradient edit",
            [*self.edits(1), *ours],
            first(self.edits(0) or theirs),
            f"{summary} They part after backward, before the update.",
            size,
            rounding,
            shown_at=ours[0],
            is_everywhere=self._are_all(self.final),
        )

    def in_backward(self) -> Cause | None:
        """Explain the gradients that backward left. None if it is rounding after all."""
        pair, size, rounding = max(self.raw, key=lambda item: item.size)
        text = self.summary(self.raw, "accumulated", self.parts.titles)
        rows = [*pair.rows(1, "accumulated")[:1], *pair.rows(1, "applied")[:1], pair.ours]
        before = first(pair.rows(0, "accumulated"))
        cause = Cause("backward", "gradients", rows, before, text, size, rounding)
        theirs, ours = (self._accumulation(side, pair) for side in (0, 1))
        if theirs != ours:
            text = f"In {self.parts[bool(ours)].title}, {ours or theirs}. {text}"
            return replace(cause, kind="accumulation", explanation=text)
        cause = backward_cause(self.sides[1], [item.pair for item in self.raw], cause)
        forward = self.sides[1].forward
        may_flip = any(forward.rounding.values()) and any(map(has_kink, forward.graph))
        return None if may_flip and cause.kind == "call" and size < _FLIPPED_UNITS else cause

    def untied(self, unpaired: Sequence[Sequence[Weight]]) -> Cause | None:
        """Find a weight that one run uses twice, where the other holds two copies of it."""
        for side, weights in enumerate(unpaired):
            differing = {item.pair.sides[side][0].value.content: item for item in self.raw}
            for copy in (weight.value for weight in weights if not weight.value.is_constant):
                if item := differing.get(copy.content):
                    pair, size, rounding = item
                    text = (
                        f"{pair.sides[side][0].name} and {copy.weight_name} are two weights in "
                        f"{copy.title}, and one shared weight in {self.parts[1 - side].title}."
                    )
                    theirs, ours = (pair.theirs, copy) if side else (copy, pair.ours)
                    rows, before = [ours.last_write, ours], theirs.last_write
                    return Cause("backward", "weights", rows, before, text, size, rounding, ours)
        return None

    def _accumulation(self, side: int, pair: Pair) -> str:
        """Say what is unusual about the passes that a `.grad` holds, if anything."""
        part = self.parts[side]
        if not (last := first(pair.rows(side, "accumulated") or pair.rows(side, "applied"))):
            return ""
        held = reach([last], follows=_holds)
        if any(row.role == "leftover" for row in held):
            return "the gradients were added to ones from before the run"
        if min(held) < part.start:
            return "the gradients of the last update were not cleared"
        passes = {row for row in part.of_role("accumulated") if last.name and row.name == last.name}
        is_lost = passes - held and part.steps and part.start.run.has("loss", min(passes), last)
        return "the gradients were cleared between two passes of one update" if is_lost else ""

    def summary(self, found: Sequence[Excess], role: Role, titles: Sequence[str]) -> str:
        """Write a sentence on which gradients differ, and how."""
        count = f"{len(found):,} of {plural(len(self.pairs), 'weight')}"
        text = f"The gradients of {count} differ ({_names(found)})"
        for side, title in enumerate(titles):
            if not any(item.pair.rows(side, role) for item in found):
                return f"{text}: in {title} they are None."
        if (factor := common_factor(found, role)) is not None:
            return f"{text}: those of {titles[1]} are {factor:.5g} times as large."
        return f"{text}."

    def _are_all(self, found: Sequence[Excess]) -> bool:
        """Return whether all the weights that tell differ, in more than one module."""
        pairs = {item.pair for item in found}
        return len({pair.ours.module for pair in pairs}) > 1 and pairs.issuperset(self.telling)

    # Updates

    def in_update(self, missing: Mapping[str, Cause]) -> Cause | None:
        """Explain updates that differ though their gradients agree."""
        if not all(part.steps for part in self.parts):
            return None
        if not (found := [*filter(None, map(self._update_excess, self.pairs))]):
            return None
        pair, size, rounding = max(found, key=lambda item: item.size / item.rounding)
        theirs, ours = (first(filter(None, (w.last.get("applied") for w in s))) for s in pair.sides)
        before = theirs or self.parts.first.of_role("applied")[0]
        step = ours or self.parts.second.of_role("applied")[0]
        rows, built = [step], optimizer_of(step)
        kind: Kind = "optimizer"
        if changed := changes(theirs, ours, pair.name, self.parts.titles):
            cause = settings_cause(before, step, changed)
        elif pair.name in missing:
            rows += (row for row in step.inputs if row not in built)
            cause = Cause("update", kind, rows + built, before, missing[pair.name].explanation)
        else:
            words = "No setting was seen to differ, which leaves the optimizer's state or its code."
            cause = Cause("update", kind, rows + built, before, words)
        count = plural(len(found), "weight")
        text = f"With the same gradients, the updates of {count} differ ({_names(found)})."
        return replace(
            cause,
            explanation=f"{text} {cause.explanation}",
            size=size,
            rounding=rounding,
            shown_at=step,
            is_everywhere=self._are_all(found),
        )

    def _update_excess(self, pair: Pair) -> Excess | None:
        """Measure an update that differs by more than its gradients' rounding explains."""
        change, rounding = pair.norm("change"), pair.rounding("applied")
        is_exact = not (self.largest_rounding or rounding)
        if not change or (self._tolerance[pair] >= 1 and not is_exact):
            return None
        # A change is the difference of two rounded weights.
        allowed = rounding_in(SINGLE, LONG_SUM) + 2 * pair.epsilon * pair.norm("weight") / change
        allowed += 2 * GROWTH * max(rounding, self._earlier)
        # Adam turns the rounding in a tiny gradient into a full step, so elements count by their
        # gradients.
        is_dense = pair.norm("applied") and all(pair.has("descent"))
        size = max(pair.gap("descent" if is_dense else "change"), pair.gap("change") * is_exact)
        if pair.count > WHOLE_UPDATE and (is_exact or not pair.has_order("change")):
            size = max(size, pair.gap_in_movement())
        return Excess(pair, max(size, pair.gap("change")), allowed) if size > allowed else None


def common_factor(found: Sequence[Excess], role: Role) -> float | None:
    """Return the one factor between all gradients, as of sum against mean, if there is one."""
    ratios = []
    for a, b in ((item.pair.sums(0, role), item.pair.sums(1, role)) for item in found):
        if not a[SQUARES]:
            return None
        ratios += [b[ABSOLUTE] / a[ABSOLUTE], (b[SQUARES] / a[SQUARES]) ** 0.5]
    low, high = min(ratios), max(ratios)
    return float(low) if high - low < _SAME_FACTOR * min(low, abs(low - 1)) else None


def _names(found: Sequence[Excess]) -> str:
    return listing([item.pair.name for item in found], 3)


def _holds(row: Row, source: Row) -> bool:
    """Return whether a row of `.grad` holds the gradient of an earlier row."""
    is_gradient = source.role in ("leftover", "accumulated", "output") and not source.in_backward
    return is_gradient and source.count == row.count and not source.is_zero
