"""Finds where the numbers of two recorded runs part. Pure functions over plain data.

`run` makes rows of each recording, `lineup` pairs the runs' rounds, and `walk` hands each pair to
`round_check`. There `agreement` judges which tensors are the same, and the searches of `forward`,
`backward` and `training` explain those that are not. Outside training, `ends` and `products` pick
what to compare. `others` looks for what else differs, and `result` puts the outcome in the user's
terms.
"""

from dataclasses import replace

import numpy as np

from graphscope._data.comparison import GradientCheck
from graphscope._data.divergence import Divergence
from graphscope._data.recording import Recording, why_incomplete
from graphscope._values.bridges import gradient_bridges, output_bridges
from graphscope._values.cause import Twins
from graphscope._values.gaps import between
from graphscope._values.gradient_check import gradient_check
from graphscope._values.jobs import across_ranks
from graphscope._values.others import is_solid
from graphscope._values.outcome import losses_of, unseen_part
from graphscope._values.result import placed, repeats, result_of, with_others
from graphscope._values.run import Run, first
from graphscope._values.walk import Walk

# These read badly as the subjects of sentences.
_PLACEHOLDERS = (("A", "B"), ("before", "after"))
_IN_WORDS = ("the first run", "the second run")


def has_values(recording: Recording) -> bool:
    return any(step.values is not None for step in recording.steps)


def divergence_of(a: Recording, b: Recording, names: tuple[str, str]) -> Divergence:
    return TwoRuns(a, b, names).divergence


class TwoRuns:
    """The one judge of whether two recordings have the same values, and the same gradients."""

    def __init__(self, a: Recording, b: Recording, names: tuple[str, str]) -> None:
        self.names = names
        self._walk: Walk | None = None
        self._bridged: list[Twins] = []
        for recording, name in zip((a, b), names, strict=True):
            if not any(step.values for step in recording.steps):
                why = why_incomplete(recording) or "it computed no tensor"
                text = f"{name} has no values: {why}."
                self.divergence = Divergence(None, explanation=text, names=names)
                return
        titles = _IN_WORDS if tuple(names) in _PLACEHOLDERS else names
        with np.errstate(all="ignore"):
            self._walk = walk = Walk(
                Run(a.steps, titles[0]).normalised(), Run(b.steps, titles[1]).normalised()
            )
            self.divergence = replace(result_of(walk, names), losses=losses_of(a, b, walk.lineup))
        if self.divergence.found is False and (doubt := unseen_part(a, b, walk, self.divergence)):
            self.divergence = replace(self.divergence, found=None, explanation=doubt)
        self.divergence = across_ranks(self.divergence, a, b)

    @property
    def gradients(self) -> GradientCheck:
        if self._walk is None:
            return GradientCheck(None, self.divergence.explanation)
        with np.errstate(all="ignore"):
            return gradient_check(self._walk, self.divergence)

    @property
    def start_alike(self) -> bool:
        """Whether the runs were lined up at the same weights."""
        return self._walk is not None and self._walk.lineup.is_by_weights

    def bridges(self) -> tuple[dict[int, int], dict[int, int]]:
        """Return the outputs and gradients that would undo the first difference if handed over.

        Each maps the number of an entry of the second run to that of the first run's.
        """
        check = self._walk.check if self._walk and self.divergence.found else None
        if check is None or (cause := check.cause) is None:
            return {}, {}
        found = [find(check.forward.b, cause) for find in (output_bridges, gradient_bridges)]
        self._bridged += found[0] + found[1]
        outputs, gradients = ({ours.number: theirs.number for theirs, ours in f} for f in found)
        return outputs, gradients

    def part_on_the_way_to(self, number: int) -> bool:
        """Return whether two runs of one program make this entry from other inputs or arguments."""
        if self._walk is None or self._walk.check is None:
            return False
        a, b = self._walk.check.forward.sides
        twin, row = (first(r for r in side.graph if r.number == number) for side in (a, b))
        inputs = zip(a.graph.get(twin, ()), b.graph.get(row, ()), strict=False)
        return twin.call != row.call or any(
            between(theirs, ours).aligned > b.tolerance[ours] for theirs, ours in inputs
        )

    def add_first_of(self, rerun: "TwoRuns") -> bool:
        """Add what a rerun with tensors handed over shows first. Return whether it shows any."""
        own, walk = self._walk, rerun._walk
        if not (own and walk and walk.causes and is_solid(walk.causes[0])):
            return False
        is_same_course = all(
            row < len(run.rows) and run.rows[row].site == row.site
            for bridge in self._bridged
            for run, row in zip(walk.runs, bridge, strict=True)
        )
        if walk.earlier.rounds != own.earlier.rounds or not is_same_course:
            return False  # It is a consequence, or the rerun took another course.
        known, new = self.divergence, placed(walk.causes[0], self.names)
        if not repeats(known, new):
            others = [other for other in known.others if not repeats(other, new)]
            self.divergence = with_others(known, [*others, new])
        return True
