"""unwanted_gradient: weights that the program tried to freeze still change."""

from collections.abc import Iterator
from itertools import chain

from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import Event, OptimizerHistory
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import BACKWARD, FORWARD, RUN, UPDATE
from graphscope._findings.sightings import Mistake, Sighting, gathered

NEEDS = (BACKWARD, FORWARD, RUN, UPDATE)

_PLAIN_ATTRIBUTE = Mistake(
    "freezing {who} has no effect",
    "Assigning `{detail}` here only makes a plain attribute, and the updates went on.",
    "call requires_grad_(False) on the module, or on each parameter itself.",
)
_COPY_FROZEN = _PLAIN_ATTRIBUTE._replace(
    explanation="The flag was set on a detached tensor, as from .data or state_dict(), and the "
    "updates went on."
)
_FROZEN_WITH_GRADIENT = Mistake(
    "the optimizer goes on changing {who} after the freeze",
    "It skips a parameter only when .grad is None, so {detail} still moved it in {updates}.",
    "set .grad to None when you freeze a parameter.",
)
_ZEROED = Mistake(
    "zeroing the gradient of {who} does not hold the weights still",
    "Weights with a gradient of zero were still moved by {detail}, in {updates}.",
    "set .grad to None. For a part of a tensor, use a group without weight decay, or restore "
    "that part after each step.",
)
_EVAL_UNDONE = Mistake(
    "the running statistics that belong to {who} change, although the weights are frozen",
    "train() on the whole model undid the eval() of this part.",
    "call eval() on the part again after each train(), or override train().",
)
_STATISTICS_MOVE = Mistake(
    _EVAL_UNDONE.message,
    "Batch norm updates them in training mode, whatever requires_grad says.",
    "nothing if they should adapt; otherwise call eval() on those layers after each train().",
    "note",
)


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    sightings = chain(_false_freezes(run), _zeroed(run), _moving_statistics(run))
    return gathered("unwanted_gradient", run, sightings)


def _false_freezes(run: Histories) -> Iterator[Sighting]:
    """Find freezes that set the wrong flag, or that leave a gradient for the optimizer."""
    freezes: dict[int, Event] = {}
    has_learned = 0
    for round_ in run.rounds:
        group = round_.parameters
        for event in round_.events:
            freeze = freezes.get(group)
            if event.what in ("frozen", "unfrozen", "copy frozen"):
                freezes[group] = event
            elif event.what == "flagged" and round_.is_applied:
                yield Sighting(_PLAIN_ATTRIBUTE, event, group, event.locations, event.detail)
            elif event.what == "backward" and round_.is_applied:
                if freeze and freeze.what == "copy frozen":
                    yield Sighting(_COPY_FROZEN, event, group, freeze.locations)
            # A step lies within a round only if the weights were frozen, or the rate was zero.
            elif has_learned & group and (optimizer := run.optimizer(event)):
                force = _force(optimizer, event, is_stale=bool(round_.leftover), has_learned=True)
                if force and (round_.leftover or round_.cleared_at):
                    frozen_at = freeze.location if freeze else None
                    lines = frozen_at, round_.cleared_at, event.location, optimizer.built_at
                    yield Sighting(_FROZEN_WITH_GRADIENT, event, group, lines, force)
        has_learned |= group if round_.is_applied else 0


def _force(
    optimizer: OptimizerHistory, step: Event, *, is_stale: bool = False, has_learned: bool
) -> str:
    """Return what moves a weight in a step that has no new gradient for it, if anything does."""
    if not optimizer.is_standard or {"empty", "zero rate"} & {*step.traits}:
        return ""
    if is_stale:
        return "its last gradient"
    if "decay" in step.traits:
        return "weight decay"
    return "momentum" if has_learned and optimizer.has_state else ""


def _zeroed(run: Histories) -> Iterator[Sighting]:
    """Find gradients that are zeroed, wholly or in part, before step after step."""
    # A program that writes the weights may be restoring them. Decay leaves a pruned zero as it is.
    written, pruned = run.touched("written"), run.touched("pruned")
    was_zeroed = has_learned = 0
    for round_ in run.rounds:
        group, step = round_.parameters, round_.end
        if not (optimizer := run.optimizer(step)):
            continue
        force, line = _force(optimizer, step, has_learned=bool(has_learned & group)), None
        if round_.passes and force == "weight decay" and not group & pruned:
            masks = (e for e in round_.since(round_.passes[0]) if e.what == "masked")
            line = next((mask.location for mask in masks), None)
        elif not round_.passes and round_.dropped:
            line = round_.start.location if round_.dropped is run.busy.get(step.time) else None
        if force and line and was_zeroed & group and not group & written:
            yield Sighting(_ZEROED, step, group, (line, optimizer.built_at, step.location), force)
        was_zeroed = was_zeroed | group if line else was_zeroed & ~group
        has_learned |= group if round_.is_applied else 0


def _moving_statistics(run: Histories) -> Iterator[Sighting]:
    """Find frozen batch norms whose running statistics change.

    Weights that do learn at times take turns with another network, or are frozen for a stage.
    """
    for group, events in run.events.items():
        switches: dict[int, Event] = {}
        """The latest for each module, by its parameters, and the very latest last."""
        frozen_at = None
        for event in () if group & run.applied else events:
            if event.what in ("train", "eval"):
                switches.pop(event.parameters, None)
                switches[event.parameters] = event
            elif event.what == "frozen":
                frozen_at = event.location
            elif event.what == "statistics updated":
                *others, last = [*switches.values()] or [Event("train", event.parameters)]
                parts = [part for part in others if not part.parameters & ~last.parameters]
                if parts and parts[-1].what == "eval":
                    yield Sighting(_EVAL_UNDONE, event, group, (last.location, parts[-1].location))
                elif "graph" in event.traits:
                    yield Sighting(_STATISTICS_MOVE, event, group, (frozen_at, last.location))
