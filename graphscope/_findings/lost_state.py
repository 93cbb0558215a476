"""lost_state: what was loaded from a checkpoint is thrown away, or only a part is restored."""

from collections.abc import Iterator
from math import prod

import numpy as np

from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.training import Event, OptimizerHistory, union
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import FORWARD
from graphscope._findings.phrases import at, names, places, subject

NEEDS = (FORWARD,)

# A new head is a small part of a model. A note is for more than half, a warning for nearly all.
_MUCH, _NEARLY_ALL = 0.5, 0.9
# A library may offer one file to a few models, or a few files to one, with no pass in between.
_NEIGHBOURS = 2
# A restored scaler skips a step now and then, but not several at once.
_MANY_SKIPS = 3
# A restored schedule moves the rate by far less than this in its first steps.
_RATE_JUMP, _FIRST_UPDATES = 1.5, 3
# Losses of different batches vary, but not to this multiple of the highest of the last few.
_LOSS_JUMP, _NEAR = 2, 10


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    loads, initialised = run.of_kind("loaded"), run.touched("initialised")
    for load in run.of_kind("loaded", "copied"):
        if load.parameters & initialised:
            yield from _initialised_again(run, load)
        elif load.value:
            yield from _loaded_nothing(load, loads)
    for optimizer in run.optimizers.values():
        if optimizer.loaded_at:
            yield from _fresh_scaler(optimizer)
            yield from _fresh_schedule(optimizer)
        elif optimizer.has_state and not optimizer.began_with_state:
            own = [e for e in loads if e.parameters & optimizer.trainable]
            if earlier := [load for load in own if load.time < optimizer.first_stepped]:
                yield from _fresh_optimizer(recording, run, optimizer, earlier[-1])


def _initialised_again(run: Histories, load: Event) -> Iterator[Finding]:
    """Report a load of which most is overwritten, unless all of it is loaded once more."""
    if any(
        e.time > load.time and not load.parameters & ~e.parameters for e in run.of_kind("loaded")
    ):
        return
    later = (write for write in run.of_kind("initialised") if write.time >= load.time)
    writes = [write for write in later if write.parameters & load.parameters]
    lost = run.log.among(union(write.parameters for write in writes) & load.parameters)
    loaded = run.log.among(load.parameters)
    matrices = [parameter for parameter in loaded if len(parameter.shape) > 1]
    share = sum(prod(p.shape) for p in lost) / max(sum(prod(p.shape) for p in loaded), 1)
    # A wide head can hold most of the elements, but it is only one layer.
    is_most = share > _MUCH and 2 * len({*matrices} & {*lost}) > len(matrices)
    if is_most and (line := writes[0].location):
        yield Finding(
            "lost_state",
            "warning" if share >= _NEARLY_ALL or {*matrices} <= {*lost} else "note",
            f"the loaded values of {subject(lost)} are initialised again before any use",
            "load the weights after initialising the model, or initialise only its new parts.",
            places(line, *line.callers[:1], load.location, *(w.location for w in writes)),
            f"That replaced {share:.0%} of the values that were loaded{at(load.location)}.",
            names(lost),
        )


def _loaded_nothing(load: Event, loads: list[Event]) -> Iterator[Finding]:
    """Report a load with keys that fit nothing, unless it or one right beside it fills weights."""
    if not any(other.parameters and abs(other.time - load.time) <= _NEIGHBOURS for other in loads):
        yield Finding(
            "lost_state",
            "warning",
            "load_state_dict() loads no weight",
            "rename the keys, as by removing a prefix such as `module.`, and drop strict=False.",
            load.locations,
            f"None of the {load.value:,.0f} keys fits the model, and strict=False hides that.",
        )


def _fresh_scaler(optimizer: OptimizerHistory) -> Iterator[Finding]:
    """Report a scaler that had to find its scale again in a resumed run."""
    scaler = optimizer.scaler
    if scaler and not scaler.was_loaded and scaler.first_skips >= _MANY_SKIPS:
        harm = f"It began at its first scale, and so skipped at least {scaler.first_skips} updates."
        yield _not_restored("scaler", harm, scaler.built_at, optimizer.loaded_at)


def _fresh_schedule(optimizer: OptimizerHistory) -> Iterator[Finding]:
    """Report a schedule that starts from its beginning beside a restored optimizer."""
    schedule, loaded = optimizer.schedule, optimizer.loaded_rate
    if not (schedule and schedule.first_position == 1 and loaded and optimizer.began_with_state):
        return
    rates = [r.rate for r in optimizer.groups[0].rates if r.update < _FIRST_UPDATES]
    jumps = [rate for rate in rates if not loaded / _RATE_JUMP <= rate <= loaded * _RATE_JUMP]
    harm = "Its schedule starts again from the beginning"
    harm += f", and the rate jumps from {loaded:.3g} to {jumps[0]:.3g}." if jumps else "."
    lines = schedule.built_at, optimizer.loaded_at
    yield _not_restored("scheduler", harm, *lines, is_harmful=bool(jumps))


def _fresh_optimizer(
    recording: Recording, run: Histories, optimizer: OptimizerHistory, load: Event
) -> Iterator[Finding]:
    """Report an optimizer without state in a resumed run. To load only weights is to fine-tune."""
    has_schedule = optimizer.schedule and (optimizer.schedule.first_position or 0) > 1
    has_scaler = optimizer.scaler and optimizer.scaler.was_loaded
    goes_on = any(
        other.built_at and other.built_at == optimizer.built_at and other.updates
        for other in run.optimizers.values()
        if other.last_stepped < load.time
    )
    has_partner = any(
        o.loaded_at and o.parameters & load.parameters for o in run.optimizers.values()
    )
    jump = _loss_jump(recording, optimizer.first_iteration)
    if has_schedule or has_scaler or has_partner or (goes_on and jump):
        harm = "Its momentum and averages start again from nothing"
        harm += f", and the loss jumps from {jump[0]:.3g} to {jump[1]:.3g}." if jump else "."
        lines = optimizer.built_at, load.location
        yield _not_restored("optimizer", harm, *lines, is_harmful=bool(jump))


def _loss_jump(recording: Recording, iteration: int) -> tuple[float, float] | None:
    """Return the loss of the loaded weights, and a far higher one from the first few updates."""
    if (curve := recording.curves.get("loss")) is None:
        return None
    distance = curve.iterations - iteration
    before = curve.highest[(distance >= -_NEAR) & (distance <= 0)]
    after = curve.highest[(distance > 0) & (distance <= _NEAR)].max(initial=0)
    has_jumped = 0 in distance and after > _LOSS_JUMP * np.abs(before).max()
    return (float(before[-1]), float(after)) if has_jumped else None


def _not_restored(
    part: str, harm: str, *lines: Location | None, is_harmful: bool = True
) -> Finding:
    severity: Severity = "warning" if is_harmful else "note"
    return Finding(
        "lost_state",
        severity,
        f"the run is resumed without the state of its {part}",
        f"save {part}.state_dict() with the rest, and load it when you resume.",
        places(*lines),
        harm,
    )
