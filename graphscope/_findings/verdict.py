"""Sums up what a check saw of a run, and says whether that is enough for the run to pass."""

from collections.abc import Sequence
from typing import NamedTuple

from graphscope._data.check import FEWEST_UPDATES, Seen, ShortenedEpochs
from graphscope._data.ranks import MERGED
from graphscope._data.recording import Recording, why_incomplete
from graphscope._data.training import OptimizerHistory, TrainingLog, log_of, union
from graphscope._data.words import plural
from graphscope._findings.histories import histories


class Doubt(NamedTuple):
    reason: str
    advice: str | None = None


def doubt_about(recordings: Sequence[Recording], limit: str | None = None) -> Doubt | None:
    """Return why a run cannot pass even without findings, if there is a reason.

    `limit` names the flag by which a trial ended the program, if one did.
    """
    if reason := next(filter(None, map(why_incomplete, recordings)), None):
        return Doubt(reason)
    passes = max((sum(step.passes for step in each.steps) for each in recordings), default=0)
    if not passes:
        return Doubt("no backward pass ran", "See that the program trains, and calls backward().")
    advice = f"Raise {limit}." if limit else "Let the program train for longer."
    for recording in recordings:
        optimizers = recording.facts.of(OptimizerHistory)
        for each in _awaited(optimizers, log_of(recording.facts)):
            if (updates := _fewest_updates(each, optimizers)) < FEWEST_UPDATES:
                which = f"the {each.kind}" + (f" built at {each.built_at}" if each.built_at else "")
                made = f"only {plural(updates, 'update')}" if updates else "no update"
                return Doubt(f"{which} made {made}, and a verdict takes {FEWEST_UPDATES}", advice)
    if limit and passes < FEWEST_UPDATES:
        return Doubt(f"only {plural(passes, 'backward pass', 'backward passes')} ran", advice)
    return None


def _awaited(optimizers: Sequence[OptimizerHistory], log: TrainingLog) -> list[OptimizerHistory]:
    """List the optimizers that may still step.

    A target network's optimizer never will: its weights are only copied from another network.
    """
    followers = union(
        1 << n for n, p in enumerate(log.parameters) if p and p.follows and not p.reached
    )
    return [each for each in optimizers if each.is_current and each.parameters & ~followers]


def _fewest_updates(optimizer: OptimizerHistory, everyone: Sequence[OptimizerHistory]) -> int:
    """Count the updates of an optimizer's least updated weight.

    A wrapper, as for sharpness-aware training, has another optimizer step its weights, and an inner
    loop builds a new one each time. One step of L-BFGS counts as often as it ran its closure.
    """
    gone = [o for o in everyone if not o.is_current and o.built_at == optimizer.built_at]
    weights = [1 << n for n in range(optimizer.parameters.bit_length())]
    return min(
        (
            sum(max(o.updates, o.closures) for o in everyone if o.parameters & bit or o in gone)
            for bit in weights
            if bit & optimizer.parameters
        ),
        default=FEWEST_UPDATES,
    )


def seen_in(recordings: Sequence[Recording]) -> Seen:
    """Sum a run up. The counts and the loss are those of its first process."""
    if not recordings:
        return Seen()
    first = recordings[0]
    time, loss = first.time, first.curves.get("loss")
    return Seen(
        iterations=time.iterations if time else None,
        epochs=time.epochs if time else None,
        evaluations=time.evaluations if time else None,
        processes=int(first.environment.get(MERGED, len(recordings))),
        loss=(loss.first, loss.last) if loss and len(loss.values) > 1 else None,
        untrained=_untrained(recordings),
        shortened=tuple(first.facts.of(ShortenedEpochs)),
    )


def _untrained(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Name the largest modules, or else parameters, whose weights never changed."""
    moved: dict[str, bool] = {}
    measured: set[str] = set()
    # A model that is built only after the last pass, to predict with, was never meant to change.
    for step in (step for each in recordings for step in each.steps if step.passes):
        for name, state in step.parameters.items():
            measured |= {name} if state.update_norm is not None else set()
            moved[name] = moved.get(name, False) or bool(state.update_norm)
    if not measured:
        return ()
    # A weight may have been unfrozen only for steps that were watched lightly.
    idle = {p.name for run in map(histories, recordings) for p in run.log.among(~run.trained)}
    moved |= dict.fromkeys(moved.keys() - measured - idle, True)
    learning = {part for name in moved if moved[name] for part in _parts(name)}
    still = (name for name in moved if name not in learning)
    return tuple(dict.fromkeys(next(p for p in _parts(n) if p not in learning) for n in still))


def _parts(name: str) -> list[str]:
    """List what holds a parameter, outermost first: "a", "a.b" and "a.b.weight"."""
    pieces = name.split(".")
    return [".".join(pieces[: count + 1]) for count in range(len(pieces))]
