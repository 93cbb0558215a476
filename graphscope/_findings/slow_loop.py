"""slow_loop: much of the run goes to something other than the model's own passes."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphscope._data.curves import Curve
from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location, branch_of
from graphscope._data.recording import Recording
from graphscope._data.time import LineTime, LoaderTime, Time
from graphscope._data.words import duration, plural, share
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import places

NEEDS = (BACKWARD,)

# With less, the first iterations' warm-up or one stall of the machine could account for it.
FEWEST_ITERATIONS, LEAST_SECONDS = 10, 1.0
LEAST_SHARE = 0.2
# A warning fails `check`, so it takes most of a run that is long enough to be typical.
WARNING_SHARE, WARNING_SECONDS = 0.5, 20.0
# Handing a batch from a worker to the loop takes about this long, which no worker can save.
HANDOVER_SECONDS = 0.001
MOST_WORKERS = 8
# Each quarter of the run must be this much slower than the one before. One change of pace is not.
SLOWING, FEWEST_POINTS = 1.15, 40


class Waste(NamedTuple):
    """Time that could be saved, and how."""

    seconds: float
    message: str
    fix: str
    locations: tuple[Location, ...]
    may_be_meant: bool = False


def find(recording: Recording) -> Iterator[Finding]:
    time = recording.time
    if time is None or time.iterations < FEWEST_ITERATIONS:
        return
    whole = time.seconds - time.phases["start-up"]
    # Shortened epochs change the shares of training, evaluation and saving.
    is_typical = not any(loader.is_shortened for loader in time.loaders)
    wastes = [*_loading(time), *_by_parameter(time), *_forced_waits(time)]
    wastes += _slowing(time, recording.curves)
    if is_typical:
        wastes += [*_evaluating(time, whole), *_saving(time, whole)]
    for waste in sorted(wastes, key=lambda waste: -waste.seconds):
        if waste.seconds >= max(LEAST_SECONDS, LEAST_SHARE * whole):
            is_most = waste.seconds >= max(WARNING_SECONDS, WARNING_SHARE * whole)
            is_fault = is_most and is_typical and not waste.may_be_meant
            severity: Severity = "warning" if is_fault else "note"
            yield Finding("slow_loop", severity, waste.message, waste.fix, waste.locations)


def _loading(time: Time) -> Iterator[Waste]:
    waited, whole = time.phases["data"], time.training_seconds
    loader = _slowest_loader(time, trains=True)
    lines = [line for line in time.lines if line.phase == "data"]
    message = f"Training waits for data for {share(waited, whole)} of its time"
    if loader is None or loader.seconds < waited / 2:
        least = duration(max(waited, whole - waited) / time.iterations)
        fix = (
            "prepare batches ahead of time, as a DataLoader with workers does. With one batch "
            f"loading while the last one trains, an iteration could take about {least}."
        )
        yield Waste(waited, message, fix, _located(lines[:1]), may_be_meant=True)
        return
    locations = places(*_located([*time.worker_lines, *lines][:1]), loader.location)
    if loader.longest_waits_seconds > loader.seconds / 2:
        fix = "most of that is one long wait in an epoch. Do its work once, before training."
        if loader.workers:
            fix += " If it is the workers that start anew, pass persistent_workers=True."
        yield Waste(loader.seconds, message, fix, locations, may_be_meant=True)
        return
    workers, seconds = _best_workers(loader, whole - loader.seconds, time.cores)
    if workers > loader.workers:
        has = plural(loader.workers, "worker") if loader.workers else "no workers"
        fix = (
            f"the loader has {has}. With num_workers={workers}, an iteration would take about "
            f"{duration(seconds / time.iterations)}, not {duration(whole / time.iterations)}."
        )
        yield Waste(whole - seconds, message, fix, locations)
    else:
        fix = "more workers would not help here. Do less for each sample, or do it once beforehand."
        yield Waste(loader.seconds, message, fix, locations, may_be_meant=True)


def _slowest_loader(time: Time, *, trains: bool) -> LoaderTime | None:
    loaders = [loader for loader in time.loaders if loader.trains == trains and loader.batches]
    return max(loaders, key=lambda loader: loader.seconds, default=None)


def _best_workers(loader: LoaderTime, rest: float, cores: int) -> tuple[int, float]:
    """Return the fewest workers that come within a tenth of the best time, and that time.

    Workers load side by side while the loop does the `rest`, as far as the cores allow. Workers
    that keep the loop waiting are busy throughout, and are taken to be computing. A single batch
    is not shared out among workers, so each epoch's longest wait remains.
    """
    now = rest + loader.seconds
    work = loader.workers * now if loader.workers else loader.seconds
    computing = work if loader.workers else loader.busy_seconds
    rest += HANDOVER_SECONDS * loader.batches
    least = rest + loader.longest_waits_seconds
    times = {loader.workers: now}
    for workers in range(loader.workers + 1, MOST_WORKERS + 1):
        times[workers] = max(least, work / workers, (rest + computing) / cores)
    best = min(times.values())
    return next((workers, spent) for workers, spent in times.items() if spent <= 1.1 * best)


def _by_parameter(time: Time) -> Iterator[Waste]:
    lines = [line for line in time.lines if line.activity == "by parameter"]
    spent = sum(line.seconds for line in lines)
    yield Waste(
        spent,
        f"Writing to weights one by one takes {share(spent, time.training_seconds)} of training",
        "do it less often, or, if the tensors are small or on a GPU, gather them in lists once and "
        "update them in one call, such as torch._foreach_lerp_. "
        f"That saves up to {duration(spent / time.iterations)} an iteration.",
        _located(lines),
        may_be_meant=True,
    )


def _forced_waits(time: Time) -> Iterator[Waste]:
    """Without the waits, host and GPU would overlap until one of them had no time to spare."""
    waited = sum(line.seconds for line in time.forced_waits)
    gain = min(waited, time.idle_seconds or 0)
    yield Waste(
        gain,
        "Every step waits for the GPU, which then stands idle until the next one",
        "keep values on the device and read them every hundred steps, and copy batches from pinned "
        f"memory with non_blocking=True. That saves up to {duration(gain / time.iterations)} of "
        f"an iteration's {duration(time.training_seconds / time.iterations)}.",
        _located(time.forced_waits),
        may_be_meant=True,
    )


def _evaluating(time: Time, whole: float) -> Iterator[Waste]:
    spent = time.phases["evaluation"]
    if time.evaluations < 2 or spent < whole / 2:
        return
    gain, advice = spent / 2, "evaluate half as often, or on half as much data"
    loader = _slowest_loader(time, trains=False)
    if loader is not None:
        workers, seconds = _best_workers(loader, max(spent - loader.seconds, 0), time.cores)
        if spent - seconds > gain:
            gain, advice = spent - seconds, f"give its loader num_workers={workers}"
    backward = next((line.location for line in time.lines if line.phase == "backward"), None)
    slowest = [line.location for line in time.lines if line.phase == "evaluation"][:1]
    statements = [branch_of(line, backward) for line in slowest]
    yield Waste(
        gain,
        f"Evaluation takes {share(spent, whole)} of the run",
        f"{advice}, to save about {duration(gain)} of these {duration(whole)}.",
        places(*statements, loader.location if loader else None, *slowest),
    )


def _saving(time: Time, whole: float) -> Iterator[Waste]:
    lines = [line for line in time.lines if (line.activity, line.phase) == ("saving", "other")]
    spent = sum(line.seconds for line in lines)
    yield Waste(
        spent,
        f"Saving takes {share(spent, whole)} of the run",
        f"save less often, to gain up to {duration(spent)} of these {duration(whole)}.",
        _located(lines),
    )


def _slowing(time: Time, curves: dict[str, Curve]) -> Iterator[Waste]:
    curve = curves.get("iteration time")
    if curve is None or len(curve.values) < FEWEST_POINTS:
        return
    quarters = [float(np.median(part)) for part in np.array_split(curve.values, 4)]
    if all(later > SLOWING * earlier for earlier, later in pairwise(quarters)):
        lines = [line for line in time.lines if line.phase not in ("start-up", "evaluation")]
        yield Waste(
            (math.fsum(quarters) / 4 - quarters[0]) * time.iterations,
            f"Iterations slow down as the run goes on, from {duration(quarters[0])} to "
            f"{duration(quarters[-1])}",
            "look for something that grows with each iteration and is gone through again, "
            "starting at the slowest line.",
            _located(lines[:1]),
            may_be_meant=True,
        )


def _located(lines: Iterable[LineTime]) -> tuple[Location, ...]:
    """Return the slowest line, and the next if it takes at least a quarter as long."""
    slowest = [*lines][:2]
    return places(*(line.location for line in slowest if line.seconds >= slowest[0].seconds / 4))
