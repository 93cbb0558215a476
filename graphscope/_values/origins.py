"""Causes that lie before the model's calls: other weights, other data, other random numbers."""

from dataclasses import replace

from graphscope._data.divergence import Kind
from graphscope._data.reach import reach
from graphscope._data.rounding import rounding_in
from graphscope._data.values import LOADER
from graphscope._values.cause import Cause, contrast, spelled
from graphscope._values.gaps import between
from graphscope._values.run import NO_ROW, Row, Run, first, is_copy, outputs


def other_weight(twin: Row, row: Row) -> Cause:
    """Explain a weight or buffer that starts with other values, by the lines that wrote it."""
    before, write = twin.last_write, row.last_write
    what = "buffer" if row.role == "buffer" else "weight"
    text = f"The {what} {row.name or 'used here'} has other values."
    cause = replace(_at_start("weights", twin, row, text), rows=[write, row], before=before)
    if write.draw and not before.draw and before.role == "output":
        text += f" {twin.title} writes it with {spelled(before)}; {row.title} leaves it random."
        same_call = [r for r in outputs(row.run.rows[:row]) if r.op == before.op]
        return replace(cause, rows=[*same_call[-1:], write, row], explanation=text)
    return _through_draws(cause, _last_draw(before), _last_draw(write))


def other_data(twin: Row, row: Row, *suspects: Row) -> Cause:
    """Explain a tensor that differs though no weight went into it."""
    text, theirs, ours = "The data differs.", twin.arguments, row.arguments
    if twin.op == row.op != LOADER and theirs != ours:
        text += f" {contrast(twin, row)}"
    elif twin.op == row.op == LOADER and theirs and ours:
        text += (
            f" Both load the samples {ours}, but get other values."
            if theirs == ours
            else f" {twin.title} loads the samples {theirs}, and {row.title} {ours}."
        )
    cause = _at_start("data", twin, row, text.replace("….", "…"))
    return _through_draws(replace(cause, rows=[row, *suspects]), _last_draw(twin), _last_draw(row))


def other_draw(twin: Row, row: Row) -> Cause:
    """Explain two draws that were made from different states of the generator."""
    return _through_draws(_at_start("random", twin, row, ""), twin, row)


def _at_start(kind: Kind, twin: Row, row: Row, text: str) -> Cause:
    size = between(row, twin).aligned
    return Cause("start", kind, [row], twin, text, size, rounding_in(row.epsilon), row)


def _through_draws(cause: Cause, theirs: Row, ours: Row) -> Cause:
    """Follow a difference back to the random numbers behind it, if those differ."""
    if not (theirs and ours) or theirs.draw == ours.draw:
        return cause

    def adding(words: str, kind: Kind = cause.kind) -> Cause:
        return replace(cause, kind=kind, explanation=f"{cause.explanation} {words}".strip())

    sources = (
        f"here {theirs.title} uses those of {spelled(theirs)} at {theirs.location}, and "
        f"{ours.title} those of {spelled(ours)} at {ours.location}."
    )
    if _is_made_by(theirs.run, ours) and _is_made_by(ours.run, theirs):
        return adding(f"Both runs draw the same random numbers, but {sources}")
    words = "The runs draw other random numbers: their generators"
    states = {row.draw: row for row in _draws(theirs.run) if row <= theirs}
    if not (row := first(r for r in _draws(ours.run)[::-1] if r <= ours and r.draw in states)):
        return adding(f"{words} were not seen in the same state.", "random")
    before = states[row.draw]
    words += f" were last in the same state at {row.location}. {contrast(before, row)}"
    if (before.call, before.count) == (row.call, row.count):
        if row == ours or before == theirs:  # One run keeps these numbers, and the other does not.
            return adding(f"The random numbers differ: {sources}")
        words += " No recorded call explains the other state at the next draw."
    return replace(adding(words, "random"), rows=[row, *cause.rows], before=before)


def _draws(run: Run) -> list[Row]:
    """List a run's draws since the two runs were lined up."""
    return [row for row in run.rows[run.start :] if row.draw]


def _is_made_by(other: Run, draw: Row) -> bool:
    """Return whether the other run has drawn the very same numbers."""
    return any(row.draw == draw.draw and is_copy(row, draw) for row in _draws(other))


def _last_draw(row: Row) -> Row:
    """Return the latest draw of random numbers that went into a row."""
    sources = reach([row], follows=lambda user, _: not user.draw)
    return max((source for source in sources if source.draw), default=NO_ROW)
