"""Sees which random streams the workers of a loader draw from.

A worker is another process, so the loader's `worker_init_fn` is wrapped while its workers start.
Two of them then trace their first lines, and report each generator's first draw through a pipe.
"""

import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any
from zlib import crc32

from torch.utils.data import IterableDataset, get_worker_info

from graphscope._capture import Batch, Context, Epoch, Probe
from graphscope._data.batches import WorkerDraw
from graphscope._data.location import Location
from graphscope._experiments.generators import Stream, streams_of

_WORKERS, _MOST_EPOCHS = 2, 2
# Each event reads every generator's state, so these take about a fifth of a second.
_MOST_EVENTS = 3000


@dataclass
class _Listening:
    """An epoch whose workers may still report."""

    pipe: Connection
    number: int
    restore: ExitStack = field(default_factory=ExitStack)
    is_shuffled: bool = False


class WorkerStreams(Probe):
    """Logs the first draws of two workers, in the first two epochs of each loader."""

    gives = "the random streams of a loader's workers"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._epochs: Counter[Location | None] = Counter()
        self._listening: dict[Epoch, _Listening] = {}
        self._draws: list[WorkerDraw] = []

    def epoch_began(self, epoch: Epoch) -> None:
        loader, number = epoch.loader, self._epochs[epoch.location]
        if loader is None or not loader.num_workers or number >= _MOST_EPOCHS:
            return
        # The workers of an iterable dataset often shuffle alike on purpose, and then take a part.
        if isinstance(loader.dataset, IterableDataset):
            return
        self._epochs[epoch.location] += 1
        receiver, sender = multiprocessing.Pipe(duplex=False)
        listening = self._listening[epoch] = _Listening(receiver, number)
        listening.restore.callback(sender.close)
        listening.restore.callback(setattr, loader, "worker_init_fn", loader.worker_init_fn)
        loader.worker_init_fn = _Start(loader.worker_init_fn, loader.collate_fn, sender)

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        if (listening := self._listening.get(epoch)) is None:
            return
        if epoch.batches == 1:
            listening.restore.close()
            indices = [index for index in batch.indices or () if type(index) is int]
            listening.is_shuffled = indices != [*range(len(indices))]
        if epoch.batches <= _WORKERS:  # A worker reports before it hands over its batch.
            self._receive(epoch, listening)

    def epoch_ended(self, epoch: Epoch) -> None:
        if (listening := self._listening.pop(epoch, None)) is not None:
            listening.restore.close()
            self._receive(epoch, listening)
            listening.pipe.close()

    def finish(self) -> None:
        for epoch in [*self._listening]:
            self.epoch_ended(epoch)

    def facts(self) -> Iterable[WorkerDraw]:
        return self._draws

    def _receive(self, epoch: Epoch, listening: _Listening) -> None:
        with suppress(EOFError, BrokenPipeError):
            while listening.pipe.poll():
                worker, line, stream, is_global = listening.pipe.recv()
                location = self.context.lines.traced([line], None)
                where = epoch.location, listening.number, worker, location
                self._draws.append(WorkerDraw(*where, stream, is_global, listening.is_shuffled))


@dataclass
class _Start:
    """Stands in for a loader's `worker_init_fn`, and so runs in each worker."""

    original: Callable[[int], None] | None
    collate: object
    pipe: Connection

    def __call__(self, worker: int) -> None:
        if self.original is not None:
            self.original(worker)
        if worker < _WORKERS and sys.gettrace() is None and (info := get_worker_info()):
            with suppress(Exception):  # The worker must go on.
                sys.settrace(_Tracer(worker, streams_of(info.dataset, self.collate), self.pipe))


class _Tracer:
    """Looks at the generators after each line of the user's, until each has changed once."""

    def __init__(self, worker: int, streams: list[Stream], pipe: Connection) -> None:
        self._worker, self._pipe = worker, pipe
        self._waiting = {stream: (stream.state(), stream.peek()) for stream in streams}
        self._line, self._events = ("", 0), 0

    def __call__(self, frame: FrameType, event: str, _: Any) -> "_Tracer | None":
        if not _is_users(frame):
            return None
        self._events += 1
        try:
            self._report_draws()
        except Exception:  # The worker must go on.
            self._waiting = {}
        if not self._waiting or self._events > _MOST_EVENTS:
            sys.settrace(None)
            return None
        running = frame.f_back if event == "return" else frame
        if running is not None and _is_users(running):
            self._line = running.f_code.co_filename, running.f_lineno
        return self

    def _report_draws(self) -> None:
        for stream, (start, first_bytes) in [*self._waiting.items()]:
            if stream.peek() == first_bytes:
                continue
            del self._waiting[stream]
            if stream.follows_from(start):  # If not, the line has seeded it.
                self._pipe.send((self._worker, self._line, crc32(first_bytes), stream.is_global))


def _is_users(frame: FrameType) -> bool:
    return Location(frame.f_code.co_filename, 0).package not in ("python", "torch", "numpy")
