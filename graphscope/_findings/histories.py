"""Cuts the training log into each parameter's history, which the rules about updates share."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import final
from weakref import WeakKeyDictionary

from graphscope._data.facts import Facts
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.training import EVERYONE, Event, OptimizerHistory, What, log_of, union

# A run begins as if all gradients had been cleared, and what follows its last event is unseen.
_START, _END = Event("cleared", EVERYONE), Event("unseen", EVERYONE)


@final
@dataclass(eq=False)
class Round:
    """What happened to a gradient until it was next applied, cleared or lost from sight."""

    parameters: int
    start: Event = _START
    """The event that ended the round before it."""
    before: Round | None = None
    events: list[Event] = field(default_factory=list)
    passes: list[Event] = field(default_factory=list)
    end: Event = _END
    is_applied: bool = False
    """It ended in an update that had a gradient to apply, whether a new one or an old one."""
    dropped: Event | None = None
    """The pass whose gradient was cleared, unapplied, just before it began."""
    last_clear: Event | None = None
    """The latest clear of any parameter before its end."""

    def has(self, *kinds: What) -> bool:
        """Say whether an event of one of these kinds happened within it."""
        return any(event.what in kinds for event in self.events)

    def since(self, event: Event) -> list[Event]:
        """Return the events that follow one of its own."""
        return self.events[self.events.index(event) + 1 :]

    @property
    def cleared_at(self) -> Location | None:
        """The line that cleared the gradient, if that is how this round began."""
        return self.start.location if self.start.what == "cleared" else None

    @property
    def is_cut_off(self) -> bool:
        """Whether it ended because the recording looked away. That event holds all bits."""
        return self.end.parameters < 0

    @property
    def leftover(self) -> Event | None:
        """The update that had already applied what the gradient held when this round began."""
        if self.before is None or not self.before.is_applied or self.has("edited"):
            return None
        opening = self.events[: self.events.index(self.passes[0])] if self.passes else self.events
        # To scale the old gradient down before adding to it is a way to average.
        return None if any(event.what == "rescaled" for event in opening) else self.start


class Histories:
    """The log by parameter. Parameters that appear in the same events are handled as one group."""

    def __init__(self, facts: Facts) -> None:
        self.log = log_of(facts)
        self.optimizers = {history.number: history for history in facts.of(OptimizerHistory)}
        self.held = union(history.parameters for history in self.optimizers.values())
        self.stepped = union(o.parameters for o in self.optimizers.values() if o.updates)
        self.events: dict[int, list[Event]] = {group: [] for group in self._groups()}
        self.rounds: list[Round] = []
        """In the order in which they ended."""
        self._cut()
        self.updates = [round_ for round_ in self.rounds if round_.is_applied]
        self.busy = {update.end.time: update.passes[-1] for update in self.updates if update.passes}
        """By time, the updates that applied a new gradient, as the last pass behind each."""
        self.appliers: defaultdict[Event, list[Round]] = defaultdict(list)
        """By pass, the updates that applied its gradients, in order."""
        for update in self.updates:
            for backward in update.passes:
                self.appliers[backward].append(update)
        self.applied = union(round_.parameters for round_ in self.updates)
        self.meant_to_learn = self.held | self.applied
        """The parameters that an optimizer holds, or that the program updates by hand."""
        self.norm_limits = {
            clip: clip.value
            for clip in self.of_kind("clipped")
            if "norm" in clip.traits and clip.value
        }
        """The clips that limit the joint norm of their gradients, each with its limit."""
        # Under ZeRO, steps apply gradients that no pass filled, and the real ones are read.
        filled = self.touched("backward")
        steps = (e for e in self.of_kind("step") if "empty" not in e.traits)
        has_masters = (moved := union(step.parameters for step in steps)) and not moved & filled
        self.mastered = filled & self.touched("read", "taken") if has_masters else 0
        """The parameters whose gradients may go to master copies."""
        by_optimizers = union(history.applied for history in self.optimizers.values())
        self.trained = by_optimizers | self.log.written | self.mastered | self.applied
        """The parameters that anything updated, also in steps that were skipped."""

    def of_kind(self, *what: What) -> list[Event]:
        """Return the events of these kinds, in order."""
        return [event for event in self.log.events if event.what in what]

    def touched(self, *what: What) -> int:
        """Return the parameters to which something happened at least once."""
        return union(event.parameters for event in self.of_kind(*what))

    def optimizer(self, event: Event) -> OptimizerHistory | None:
        """Return the optimizer of a step, or None for any other event."""
        return self.optimizers.get(event.optimizers[0]) if event.what == "step" else None

    def clipped_norms(self, clip: Event, step: Step) -> dict[str, float]:
        """Return the norms, in a step, of the gradients that a clip is given."""
        states, names = step.parameters, (p.name for p in self.log.among(clip.parameters))
        return {n: states[n].gradient_norm or 0 for n in names if n in states}

    def holder(self, parameters: int) -> OptimizerHistory | None:
        """Return the busiest optimizer that holds some of these parameters."""
        holders = [o for o in self.optimizers.values() if o.parameters & parameters]
        return max(holders, key=lambda optimizer: optimizer.updates, default=None)

    def _groups(self) -> list[int]:
        """Split the parameters into the largest sets that no event or optimizer divides."""
        groups = [(1 << len(self.log.parameters)) - 1]
        masks = {event.parameters for event in self.log.events}
        for mask in masks | {history.parameters for history in self.optimizers.values()}:
            groups = [part for group in groups for part in (group & mask, group & ~mask) if part]
        return sorted(groups)

    def _cut(self) -> None:
        """Deal the events out to the groups, and cut each group's events into rounds."""
        current, last_clear = {group: Round(group) for group in self.events}, None
        groups_in = cache(lambda mask: [group for group in current if group & mask])
        for event in self.log.events:
            for group in groups_in(event.parameters):
                self.events[group].append(event)
                round_ = current[group]
                if not self._ends(round_, event):
                    round_.events.append(event)
                    round_.passes += [event] * (event.what == "backward")
                    continue
                round_.end, round_.last_clear = event, last_clear
                current[group] = following = Round(group, event, round_)
                if event.what == "cleared":
                    following.dropped = round_.passes[-1] if round_.passes else round_.dropped
                elif event.what != "unseen":
                    is_stale = round_.leftover is not None and "empty" not in event.traits
                    round_.is_applied = bool(round_.passes) or is_stale
                self.rounds.append(round_)
            last_clear = event if event.what == "cleared" else last_clear
        self.rounds += current.values()

    def _ends(self, round_: Round, event: Event) -> bool:
        """Say whether an event applies or clears a gradient, or takes it out of sight."""
        if event.what == "step":
            is_idle = "frozen" in event.traits and not round_.passes
            return not (is_idle or "zero rate" in event.traits)
        # A write by hand beside an optimizer is a perturbation, as in SAM, and no update.
        is_by_hand = "by gradient" in event.traits and not round_.parameters & self.stepped
        return is_by_hand or event.what in ("cleared", "unseen")


_KNOWN: WeakKeyDictionary[Recording, Histories] = WeakKeyDictionary()


def histories(recording: Recording) -> Histories:
    """Return a finished recording's histories, which are worked out once for all rules."""
    if recording not in _KNOWN:
        _KNOWN[recording] = Histories(recording.facts)
    return _KNOWN[recording]
