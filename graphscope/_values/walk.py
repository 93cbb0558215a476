"""Goes through two runs round by round, until they part, end, or can no longer be told apart."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphscope._data.divergence import Gap, Kind
from graphscope._data.values import TOO_MANY, UNREAD
from graphscope._data.words import plural
from graphscope._values.cause import Cause
from graphscope._values.lineup import Lineup, Rounds, evened
from graphscope._values.optimizers import optimizer_of
from graphscope._values.others import further_causes, other_settings
from graphscope._values.round_check import Earlier, RoundCheck
from graphscope._values.run import Run, sums_of

# Once rounding has grown to this, a fault could hide behind it.
_BLIND = 0.1
# One difference of these kinds explains any later one.
_LASTING: tuple[Kind, ...] = ("weights", "data", "random", "precision", "write")
# Arguments can be spelled in many ways, so alone they do not show that two runs differ.
_UNMEASURED: tuple[Kind, ...] = ("call", "precision")


class Walk:
    """The outcome is in `causes` if the runs part, and in `doubt` if that cannot be told."""

    def __init__(self, a: Run, b: Run) -> None:
        self.runs, self.lineup, self.earlier = (a, b), Lineup(a, b), Earlier()
        self.causes: list[Cause] = []
        """The first difference, and then those that do not follow from it."""
        self.kinds: set[Kind] = set()
        """Those of all differences that were seen, even if another cause stands for them."""
        self.doubt: str | None = None
        notes = (note for run in (a, b) for step in run.steps for note in step.notes)
        self.notes = [note for note in notes if note.startswith((UNREAD, TOO_MANY))]
        self.update_gaps: list[Gap] = []
        self.check: RoundCheck | None = None
        """The last round that was compared tensor by tensor."""
        self._walk()

    def _walk(self) -> None:
        pairs, earlier = self.lineup.pairs, self.earlier
        for number, paired in enumerate(pairs):
            if earlier.rounding > _BLIND and self.check:
                why = f"rounding has grown to {earlier.rounding:.0%}"
                self._give_up(self.check, why, pairs[number - 1 :])
                return
            parts = evened(paired)
            self.notes += _rebuilding(parts) if earlier.rounds else ()
            if earlier.rounds and _are_identical(parts):
                for row in parts.second.of_role("weight", "updated"):
                    earlier.vouch_for([row], [row])
            elif parts.first.graph and parts.second.graph:
                self.check = RoundCheck(parts, earlier)
                self._note_update_gap(self.check)
                if cause := self.check.cause:
                    self._conclude(self.check, cause, [parts, *pairs[number + 1 :]])
                    return
                self.check.carry_on()
                self.notes += self.check.notes()
            else:
                continue
            earlier.rounds += 1
            earlier.updates = parts.second.anchor.update
        self._end()

    def _conclude(self, check: RoundCheck, cause: Cause, rounds: Sequence[Rounds]) -> None:
        if cause.kind == "left out" and self.earlier.gradient_rounding:
            why = f"a weight is {cause.size:.2%} off after steps that were left out"
            self._give_up(check, why, rounds)
            return
        found = list(further_causes(check, rounds))
        if cause.kind == "left out" and found:
            seen = found.pop(0)
            words = f"{cause.explanation} {seen.explanation}"
            cause = replace(seen, explanation=words, size=cause.size, rounding=cause.rounding)
        self._add_causes([cause, *found])

    def _give_up(self, check: RoundCheck, why: str, rounds: Sequence[Rounds]) -> None:
        """Values tell no more from here on, but the programs' own choices still can."""
        self._add_causes(c for c in further_causes(check, rounds) if c.kind not in _UNMEASURED)
        if not self.causes:
            self.doubt = (
                f"They agree over {plural(self.earlier.rounds, 'step')}. Then {why}, and a fault "
                "could not be told from rounding."
            )

    def _end(self) -> None:
        (a, b), resumes = self.runs, self.lineup.resumes
        for run, more in zip(self.runs, self.lineup.unpaired, strict=True):
            if more:
                self.notes.append(f"{run.title} goes on for {plural(more, 'more round')}.")
        if self.check:
            self.notes += (
                f"{cause.explanation} In the steps compared, that changes no more than rounding."
                for cause in other_settings(self.check.pairs, self.lineup.pairs)
            )
        if self.check and self.check.forward.is_blind and self.check.forward.is_inference:
            self.doubt = (
                f"The results of {a.title} and {b.title} have other sizes, so they could not be "
                "compared. Give both the same inputs, in batches of the same size."
            )
        if self.earlier.rounds:
            return
        self.doubt = f"{a.title} and {b.title} have no step in common that computed a tensor."
        if resumes is not None:
            self.doubt = (
                f"{self.runs[resumes].title} starts from the weights with which "
                f"{self.runs[1 - resumes].title} ends, so they have no step in common. If they "
                "share a model, give each a copy.deepcopy() of it."
            )

    def _add_causes(self, causes: Iterable[Cause]) -> None:
        """Keep the causes that none so far stands for."""
        for cause in causes:
            self.kinds.add(cause.kind)
            if not any(_stands_for(known, cause) for known in self.causes):
                self.causes.append(cause)

    def _note_update_gap(self, check: RoundCheck) -> None:
        gaps = {p: p.gap("updated") * p.share for p in check.pairs if all(p.has("updated"))}
        if gaps:
            worst = max(gaps, key=gaps.__getitem__)
            done = worst.rows(1, "updated")[0].update + 1
            label = f"{worst.name} after update {done:,}"
            self.update_gaps.append(Gap("update", done, gaps[worst], label, bool(check.cause)))


def _stands_for(known: Cause, cause: Cause) -> bool:
    if known.kind == cause.kind and cause.kind in _LASTING:
        return True
    if cause.phase == "update":  # A measured update names all settings that differ in it.
        is_measured = known.phase == "update" and known.rounding is not None
        return is_measured and known.row.update == cause.row.update
    return any(row.site == cause.rows[0].site for row in known.rows[:2]) or cause.row in known.rows


def _are_identical(parts: Rounds) -> bool:
    """Return whether two rounds are the same to the last bit, which saves pairing their tensors."""
    theirs, ours = ([row.role for row in part.rows] for part in parts)
    return theirs == ours and np.array_equal(sums_of(parts.first.rows), sums_of(parts.second.rows))


def _rebuilding(parts: Rounds) -> Iterator[str]:
    """Mention an optimizer that only one run builds in the middle of training."""
    theirs, ours = (
        {r for row in part.of_role("applied") for r in optimizer_of(row) if r >= part.start}
        for part in parts
    )
    for row in () if theirs and ours else sorted(theirs | ours):
        when = f"after {plural(row.update, 'update')}, at {row.location}"
        yield f"{row.title} builds a new optimizer {when}."
