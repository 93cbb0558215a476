"""Turns a walk's rows into a `Divergence`: its lines, nodes and notes."""

import re
from dataclasses import replace
from math import isclose

from graphscope._data.divergence import Divergence, Kind
from graphscope._data.location import Location
from graphscope._data.values import SUM
from graphscope._data.words import listing, plural
from graphscope._values.cause import Cause, difference_in
from graphscope._values.plot import gaps_to_plot
from graphscope._values.rounds import Round
from graphscope._values.run import Row
from graphscope._values.walk import Walk

_MOST_LINES = 5
# A GradScaler only ever doubles or halves its scale.
_SAME_SCALE = 0.1
_LOST_IN_A_RESUME: dict[Kind, str] = {
    "state": "the optimizer's state",
    "optimizer": "the optimizer's settings",
    "rate": "the learning rate or its schedule",
    "random": "the random state",
    "data": "the position in the data",
}


def result_of(walk: Walk, names: tuple[str, str]) -> Divergence:
    if walk.causes:
        first, *others = (placed(cause, names) for cause in walk.causes)
        result = with_others(first, others)
    elif walk.doubt:
        result = Divergence(None, explanation=_with_capitals(walk.doubt), names=names)
    else:
        result = Divergence(False, rounding=walk.earlier.rounding, names=names)
    return replace(
        result,
        compared=walk.earlier.rounds,
        resume=_with_capitals(_resume(walk)),
        notes=tuple(map(_with_capitals, dict.fromkeys(walk.notes))),
        gaps=tuple(gaps_to_plot(walk)),
    )


def with_others(result: Divergence, others: list[Divergence]) -> Divergence:
    """Attach further differences, the largest first, and those that were not measured last."""
    return replace(result, others=tuple(sorted(others, key=lambda other: -(other.size or 0))))


def repeats(known: Divergence, new: Divergence) -> bool:
    """Whether two differences are one line's doing, in one layer or in the same way in several."""
    is_same_line = bool({*known.locations[:1]} & {*new.locations[:2]})
    return is_same_line and (known.module == new.module or known.explanation == new.explanation)


def placed(cause: Cause, names: tuple[str, str]) -> Divergence:
    """Give a cause its lines, module and node."""
    row, before, text = cause.row, cause.before, cause.explanation
    places = [each.location for each in cause.rows]
    theirs, ours = _caller(before), _caller(cause.rows[0])
    is_other_line = theirs and ours and theirs.source != ours.source
    if is_other_line and _lines_called_like(before) & _lines_called_like(cause.rows[0]):
        places.insert(1, ours)
        text += f" {before.title} calls this function at {theirs}, and {row.title} at {ours}."
    nodes = (each.graph_node for each in (row, *cause.rows) if each.step is row.step)
    return Divergence(
        True,
        update=row.update,
        by_optimizer=cause.phase == "update" and row.role == "applied",
        outside_training=cause.outside_training,
        phase=cause.phase,
        kind=cause.kind,
        locations=tuple(dict.fromkeys(filter(None, places)))[:_MOST_LINES],
        module=None if cause.is_everywhere else row.module,
        repeated_in=_other_modules(cause),
        size=cause.size and float(cause.size),
        rounding=cause.rounding and float(cause.rounding),
        before=before.location,
        explanation=_with_capitals(text),
        difference=difference_in(cause),
        names=names,
        step=row.step.index,
        node=next(filter(None, nodes), None),
        before_step=before.step.index if before else None,
        before_node=before.graph_node,
    )


def _other_modules(cause: Cause) -> tuple[str, ...]:
    """List the other modules that make the blamed call on its line, if the first run never does."""
    row, is_call = cause.rows[0], cause.before and cause.phase in ("forward", "backward")
    if not is_call or any(r.op == row.op and r.call == row.call for r in cause.before.run.rows):
        return ()
    modules = (r.module for r in row.run.rows if r.op == row.op and r.site == row.site)
    return tuple(dict.fromkeys(m for m in modules if m and m != cause.row.module))


def _caller(row: Row) -> Location | None:
    """Return the line that called the function of this row, unless it only starts the run."""
    callers = row.location.callers[:1] if row.location else ()
    return next((place for place in callers if place not in row.run.outset), None)


def _lines_called_like(row: Row) -> set[str]:
    """Collect the text of the lines in the row's step that have the same caller."""
    caller, places = _caller(row), (r.location for r in row.run.rows if r.step is row.step)
    return {p.source for p in places if p and p.source and caller in p.callers[:1]}


def _resume(walk: Walk) -> str:
    """Say that one run takes up the other's weights, and what else it fails to take up."""
    if (side := walk.lineup.resumes) is None or not walk.lineup.pairs:
        return ""
    resumed, original = walk.runs[side], walk.runs[1 - side]
    done = plural(walk.lineup.offsets[1 - side], "update")
    text = f"{resumed.title} starts from the weights that {original.title} has after {done}"
    lost = [words for kind, words in _LOST_IN_A_RESUME.items() if kind in walk.kinds]
    if not isclose(*map(_loss_scale, walk.lineup.pairs[0]), rel_tol=_SAME_SCALE):
        lost.append("the GradScaler's scale")
    if lost:
        return f"{text}, but has lost {listing(lost, len(lost))}."
    return f"{text}{'' if walk.causes or walk.doubt else ', and continues it'}."


def _loss_scale(part: Round) -> float:
    """Return the factor between what backward started from and the step's loss."""
    step = part.anchor.step
    losses = [row.sums[SUM] for row in part.of_role("loss") if row.step is step]
    return float(sum(losses) / step.loss) if losses and step.loss else 1


def _with_capitals(text: str) -> str:
    return re.sub(r"(^|\. )the(?= (first|second) run)", r"\1The", text)
