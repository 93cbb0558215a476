"""Lines up the loss curves of two runs, to say what became of each."""

from dataclasses import replace

from graphscope._data.curves import Curve
from graphscope._data.divergence import Divergence
from graphscope._data.recording import Recording, why_incomplete
from graphscope._data.values import TOO_MANY
from graphscope._data.words import plural
from graphscope._values.agreement import GROWTH
from graphscope._values.lineup import Lineup
from graphscope._values.walk import Walk

# Losses that end this close show that nothing happened in the last steps, recorded or not.
_SAME_OUTCOME = 1e-3


def losses_of(a: Recording, b: Recording, lineup: Lineup) -> tuple[Curve, Curve] | None:
    """Return both curves. A resumed run's is moved to the iteration at which it resumes."""
    curves = [recording.curves["loss"] for recording in (a, b) if "loss" in recording.curves]
    if len(curves) < 2 or not lineup.pairs:
        return None
    if (side := lineup.resumes) is not None:
        starts = [part.anchor.step.iteration or 0 for part in lineup.pairs[0]]
        iterations = curves[side].iterations + starts[1 - side] - starts[side]
        curves[side] = replace(curves[side], iterations=iterations)
    return curves[0], curves[1]


def unseen_part(a: Recording, b: Recording, walk: Walk, result: Divergence) -> str | None:
    """Say why runs that agree wherever they were compared cannot be called the same, if so."""
    for recording, name in zip((a, b), result.names, strict=True):
        if why := why_incomplete(recording):
            return f"They agree as far as they were recorded, but {name} is incomplete: {why}."
    for run, name in zip(walk.runs, result.names, strict=True):
        ends = [row for row in run.rows if row.role in ("loss", "result")]
        if ends and not any(row.measured for row in ends):
            return f"No loss or result of {name} can be read, as on the meta device."
    # The weights of a later step vouch for one that was cut short. Nothing does so for the last.
    for part, name in zip(walk.lineup.pairs[-1], result.names, strict=True):
        steps = (step for step in part.anchor.run.steps if step.index >= part.anchor.step.index)
        if any(note.startswith(TOO_MANY) for step in steps for note in step.notes):
            return (
                f"They agree as far as they were recorded, but {name} makes too many tensors in "
                "one step. Give both less data."
            )
    last = max(part.anchor.step.iteration or 0 for part in walk.lineup.pairs[-1])
    if (outcome := result.outcome) is None or outcome.iteration <= last:
        return None
    if outcome.gap <= max(_SAME_OUTCOME, GROWTH * walk.earlier.rounding):
        return None
    return (
        f"They agree over {plural(result.compared, 'step')}, but their losses part later, where "
        "values were not recorded."
    )
