"""Follows DataLoaders: their epochs, their batches, and the time that the loop waits for them."""

import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from graphscope._capture.events import Probe
from graphscope._capture.loop.loop import Loop
from graphscope._capture.progress import Batch, Epoch
from graphscope._data.location import Location
from graphscope._data.time import LoaderTime


@dataclass(eq=False)
class Reading:
    """An epoch while it is being read."""

    epoch: Epoch
    workers: int
    has_sampler: bool
    indices: deque[Any] = field(default_factory=deque)
    """What the sampler has given for the batches to come. Workers ask it ahead of time."""
    iterator: object = None
    """A weak reference, whose callback tells that the program has let go of the iterator."""
    first_to_ask: int = 0
    """The id of the iterator that first asked a sampler, which is the epoch's own."""
    waited: float = 0.0
    longest_wait: float = 0.0
    computed: float = 0.0


class Loaders:
    """Turns the calls of loaders and of their iterators into events of the loop."""

    def __init__(self, loop: Loop, send: Callable[..., None]) -> None:
        self.is_loading = False
        self._loop, self._send = loop, send
        self._passes: dict[int, tuple[weakref.ref[Any], int]] = {}
        """For each loader's id, how many epochs of it have begun."""
        self._readings: dict[int, Reading] = {}
        """By the id of their iterator."""
        self._abandoned: deque[tuple[int, Reading, float]] = deque()
        self._current: Reading | None = None
        self._asked_at = self._computed_before = 0.0
        self._times: dict[Location | None, LoaderTime] = {}

    def iterator_asked(self, loader: DataLoader[Any], location: Location | None) -> None:
        self.end_abandoned()
        self._passes = {key: known for key, known in self._passes.items() if known[0]() is not None}
        weak_loader, number = self._passes.get(id(loader)) or (weakref.ref(loader), 0)
        self._passes[id(loader)] = weak_loader, number + 1
        epoch = Epoch(weak_loader, number, location)
        has_sampler = not isinstance(loader.dataset, IterableDataset)
        self._begin_waiting(Reading(epoch, loader.num_workers, has_sampler))
        self._send(Probe.epoch_began, epoch)

    def iterator_given(self, iterator: object, *, is_fresh: bool = True) -> None:
        """Start following the iterator that a loader has returned. It is None if the loader raised.

        An iterator that is not fresh has drawn samples unseen, so its batches go without indices.
        """
        if (reading := self._end_waiting()) is None or iterator is None:
            return
        reading.has_sampler &= is_fresh
        key, timeline = id(iterator), self._loop.timeline
        self.end_abandoned()
        if key in self._readings:  # Persistent workers keep their iterator.
            self._end(key)
        self._readings[key] = reading
        reading.iterator = weakref.ref(
            iterator, lambda _: self._abandoned.append((key, reading, timeline.now()))
        )

    def knows(self, iterator: object) -> bool:
        self.end_abandoned()
        return id(iterator) in self._readings

    def batch_asked(self, iterator: object) -> bool:
        """Return whether the loader may go on, which it may unless its epoch was shortened."""
        self.end_abandoned()
        if (reading := self._readings.get(id(iterator))) and reading.epoch.batches:
            self._loop.asked_again(reading.epoch, grad_is_on=torch.is_grad_enabled())
        self._begin_waiting(reading)
        return not (reading and reading.epoch.is_shortened)

    def sampler_gave(self, iterator: object, indices: object) -> None:
        """Note a batch's indices, unless they are those of a loader inside the dataset."""
        if (reading := self._current) is not None and reading.has_sampler:
            reading.first_to_ask = reading.first_to_ask or id(iterator)
            if reading.first_to_ask == id(iterator):
                reading.indices.append(indices)

    def batch_given(self, data: object) -> None:
        if (reading := self._end_waiting()) is not None:
            given = reading.indices.popleft() if reading.indices else None
            indices = given if given is None or type(given) is list else [given]
            reading.epoch.batches += 1
            self._send(Probe.batch_loaded, reading.epoch, Batch(data, indices))

    def no_batch_given(self, iterator: object, *, has_run_out: bool) -> None:
        if (reading := self._end_waiting()) is None:
            return
        if has_run_out:
            self._end(id(iterator))
        elif reading.indices:
            reading.indices.popleft()

    def end_abandoned(self) -> None:
        """End the epochs that the program has left early, as by `break`."""
        while self._abandoned:
            key, reading, at = self._abandoned.popleft()
            if self._readings.get(key) is reading:
                self._end(key, at)

    def finish(self) -> None:
        self.end_abandoned()
        for key in [*self._readings]:
            self._end(key)

    def times(self) -> tuple[LoaderTime, ...]:
        """Return the waiting so far, for each line that iterates over a loader."""
        times = self._times.copy()
        for reading in [*self._readings.values()]:
            _add_time(times, reading)
        return tuple(times.values())

    def _begin_waiting(self, reading: Reading | None) -> None:
        self._loop.loading_began(reading.epoch if reading else None)
        self.is_loading = True
        self._current, self._asked_at = reading, self._loop.timeline.now()
        self._computed_before = time.thread_time()

    def _end_waiting(self) -> Reading | None:
        reading, self._current, self.is_loading = self._current, None, False
        if reading is not None:
            wait = self._loop.timeline.now() - self._asked_at
            reading.waited += wait
            reading.longest_wait = max(reading.longest_wait, wait)
            reading.computed += time.thread_time() - self._computed_before
        self._loop.loading_ended()
        return reading

    def _end(self, key: int, at: float | None = None) -> None:
        reading = self._readings.pop(key)
        reading.iterator = None
        self._loop.epoch_ended(reading.epoch, at)
        _add_time(self._times, reading)
        self._send(Probe.epoch_ended, reading.epoch)


def _add_time(times: dict[Location | None, LoaderTime], reading: Reading) -> None:
    epoch = reading.epoch
    place = epoch.location and (epoch.location.own_line or epoch.location)
    known = times.get(place) or LoaderTime(place, reading.workers, 0.0, 0, trains=False)
    times[place] = replace(
        known,
        seconds=known.seconds + reading.waited,
        batches=known.batches + epoch.batches,
        trains=known.trains or epoch.trains,
        busy_seconds=known.busy_seconds + min(reading.computed, reading.waited),
        is_shortened=known.is_shortened or epoch.is_shortened,
        longest_waits_seconds=known.longest_waits_seconds + reading.longest_wait,
    )
