"""eval_mode: a module that was training goes on learning in eval mode."""

from collections.abc import Iterator

from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import Event
from graphscope._findings.histories import histories
from graphscope._findings.needs import BACKWARD, FORWARD, RUN, UPDATE
from graphscope._findings.sightings import Mistake, Sighting, gathered

NEEDS = (BACKWARD, FORWARD, RUN, UPDATE)

_LEFT = Mistake(
    "training of {who} goes on in eval mode",
    "Nothing switched back after eval(), so {passes} ran without {detail}.",
    "call train() when the evaluation is over, or at the start of each step.",
)
# One such pass may be a step of its own kind, such as an attack.
_SWITCHED = _LEFT._replace(least=2)
_PUT = Mistake(
    _LEFT.message,
    "After eval(), {passes} ran without {detail}.",
    "nothing if that is meant; otherwise call train() again.",
    "note",
    least=2,
)


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    sightings = (
        sighting
        for group, events in run.events.items()
        for sighting in _learned_in_eval_mode(group, events)
        if any(update.parameters == group for update in run.appliers[sighting.event])
    )
    return gathered("eval_mode", run, sightings)


def _learned_in_eval_mode(group: int, events: list[Event]) -> Iterator[Sighting]:
    """Yield the passes through eval mode, where the group was training or was about to."""
    switches: list[Event] = []
    """The latest call of `train()`, if any, and the calls of `eval()` since."""
    call = None
    has_trained = was_evaluated = False
    for event in events:
        if event.what in ("train", "eval"):
            switches = [event] if event.what == "train" else [*switches[:2], event]
            was_evaluated = False
        elif event.what == "called in eval mode":
            call = event if "trained" in event.traits else call
            was_evaluated |= "trained" not in event.traits
        elif event.what == "backward":
            has_trained |= call is None
            if (
                call
                and switches
                and (mistake := _judge(switches, call, has_trained, was_evaluated))
            ):
                lines = switches[-1].location, event.location
                yield Sighting(mistake, event, group, lines, call.detail)
            call = None


def _judge(
    switches: list[Event], call: Event, has_trained: bool, was_evaluated: bool
) -> Mistake | None:
    """Say which mistake a pass through eval mode is, or None if the mode looks meant."""
    *earlier, switch = switches
    is_deliberate = "layer" in switch.traits  # It was set layer by layer.
    if switch.what == "train" or not call.detail or is_deliberate:
        return None
    repeats = [event for event in earlier if event.what == "eval"]
    if was_evaluated:
        was_about_to = earlier and not repeats and earlier[0].parameters == switch.parameters
        is_routine = repeats and repeats[0].location == switch.location
        return _LEFT if has_trained or was_about_to or is_routine else None
    if not has_trained:
        return None
    # Batch statistics are often fixed late in training. Dropout is not switched off in that way.
    return (
        _SWITCHED if "whole" in switch.traits and not repeats and "dropout" in call.detail else _PUT
    )
