"""idle_setting: a schedule or a limit does not act as one. That may be meant, so it is a note."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.time import Time
from graphscope._data.training import NO_RATE, OptimizerHistory, Schedule, updates_below
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import FORWARD, GRADIENTS, UPDATE
from graphscope._findings.phrases import places

NEEDS = (FORWARD, GRADIENTS, UPDATE)

# Gradients are large while training starts, so a limit is judged only over this many updates.
_FEWEST_CLIPS = 20
# A scheduler may step once an epoch. By the third, it has had two chances.
_FEWEST_EPOCHS = 3
# A schedule has run out when the rate is below this share of its peak for most of the run.
_FADED, _FEWEST_UPDATES = 0.01, 20


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    yield from _constant_clipping(recording, run)
    epochs = max((time.epochs for time in recording.facts.of(Time)), default=0)
    for optimizer in run.optimizers.values():
        if optimizer.schedule and optimizer.updates >= _FEWEST_UPDATES:
            # Of several optimizers, each may have had only some of the epochs.
            yield from _schedule(
                optimizer, optimizer.schedule, epochs if len(run.optimizers) == 1 else 0
            )


def _constant_clipping(recording: Recording, run: Histories) -> Iterator[Finding]:
    """Find the lines whose limit on the norm was exceeded in every update that was measured."""
    clips = {clip.step: clip for clip in run.norm_limits}
    norms: dict[tuple[Location, ...], list[tuple[float, float]]] = defaultdict(list)
    for step in recording.steps:
        if clip := clips.get(step.index):
            norm = math.hypot(*run.clipped_norms(clip, step).values())
            norms[clip.locations].append((norm, run.norm_limits[clip]))
    for locations, pairs in norms.items():
        if len(pairs) >= _FEWEST_CLIPS and all(norm > limit for norm, limit in pairs):
            yield Finding(
                "idle_setting",
                "note",
                "every update is clipped",
                "nothing if gradients are meant to be normalised; otherwise raise the limit.",
                locations,
                f"In all {len(pairs):,} that were measured, the norm was above the limit of "
                f"{pairs[-1][1]:.3g}. Its median is {median(norm for norm, _ in pairs):.3g}.",
            )


def _schedule(optimizer: OptimizerHistory, schedule: Schedule, epochs: int) -> Iterator[Finding]:
    """Find a scheduler that never steps, or whose schedule is over long before the run is."""
    updates = optimizer.updates
    group = max(optimizer.groups, key=lambda group: len(group.rates))
    peak = max((noted.rate for noted in group.rates), default=0)
    faded = updates_below(_FADED * peak, group, optimizer)
    fix = "check whether its length counts batches or epochs, and step it once for each of those."
    if not schedule.steps and optimizer.watched_updates == updates and epochs >= _FEWEST_EPOCHS:
        message, fix = "the schedule never takes effect", "call the scheduler's step()."
        why = f"The scheduler did not step in {epochs:,} epochs."
    elif 2 * faded > updates and not updates_below(NO_RATE, group, optimizer):
        message = "the schedule runs out early"
        why = f"In the last {faded:,} of {updates:,} updates, the rate was under 1% of its peak."
    elif schedule.length and schedule.position > 2 * schedule.length:
        message = "the schedule runs out early"
        why = (
            f"It ends after {schedule.length:,} steps, and had made {schedule.position:,}, so the "
            "rate swings up and down."
        )
    else:
        return
    where = places(schedule.built_at, schedule.stepped_at, optimizer.stepped_at)
    yield Finding("idle_setting", "note", message, fix, where, why)
