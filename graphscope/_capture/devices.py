"""Takes times and numbers from an accelerator without making the host wait for it.

No other file touches an event. CUDA ends most calls on one by setting the thread's current device
again, which opens a context of about 400 MB on a GPU that the program may never have used. So each
call is made with the event's own device current, and no event is ever destroyed.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

from graphscope._capture import torch_private
from graphscope._data.column import Floats

K = TypeVar("K", bound=Hashable)


class Mark(NamedTuple):
    """A point in a stream's work."""

    event: torch.Event
    device: torch.device


_free_marks: defaultdict[torch.device, list[Mark]] = defaultdict(list)
_this_thread = threading.local()
# MPS writes a copy into host memory even if that has been freed. Metal queues at most 64 batches of
# work and each mark sends one off, so a copy has arrived by the time it drops out of here.
_recent_mps_copies: deque[torch.Tensor] = deque(maxlen=128)


def accelerator_in_use() -> bool:
    """Say whether the program has used an accelerator, without starting one.

    A program may still want to fork, or to choose its devices.
    """
    if (accelerator := torch.accelerator.current_accelerator()) is None:
        return False
    backend = torch.get_device_module(accelerator)
    if accelerator.type == "mps":  # Every Mac has it, and it does not say whether it has started.
        return bool(backend.is_available() and backend.current_allocated_memory())
    return bool(getattr(backend, "is_initialized", backend.is_available)())


def current_device() -> torch.device | None:
    """Return the accelerator that new work would go to, if the program has used it."""
    if not accelerator_in_use():
        return None
    index = torch.accelerator.current_device_index()
    return (
        torch.accelerator.current_stream(index).device if torch_private.has_context(index) else None
    )


def is_capturing() -> bool:
    """Say whether work goes into a CUDA graph, where ours would be replayed with the user's."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def keep_off_devices() -> None:
    """Have the calling thread take all work on a device as unfinished, without asking.

    From a second thread, a query can spoil a CUDA graph's capture, and reading a time opens a
    context on device 0.
    """
    _this_thread.keeps_off = True


def wait_for_devices() -> None:
    """Wait until all devices in use are done, as a comparison of speed may. No recording does."""
    for index in range(torch.accelerator.device_count() if accelerator_in_use() else 0):
        if torch_private.has_context(index):
            with torch.accelerator.device_index(index):
                torch.accelerator.synchronize(index)


def stream_of(device: torch.device) -> torch.Stream | None:
    """Return the device's current stream, if its work can be timed.

    That of MPS cannot: reading a time waits for the whole GPU, and a second read never returns.
    """
    return None if device.type == "mps" else _markable_stream(device)


def _markable_stream(device: torch.device) -> torch.Stream | None:
    return torch.accelerator.current_stream(device.index) if _has_events(device) else None


@cache
def _has_events(device: torch.device) -> bool:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or device.type != accelerator.type:
        return False
    try:
        Marks().mark(torch.accelerator.current_stream(device.index))
    except RuntimeError:
        return False
    return True


class Marks:
    """The marks of one step. Their times may be read once `reached` is true."""

    def __init__(self) -> None:
        self._taken: dict[torch.Stream, list[Mark]] = {}
        self._free = _free_marks  # As Python exits, the global goes before `__del__` comes.

    @property
    def reached(self) -> bool:
        # Even a query can spoil a capture.
        if self._taken and (hasattr(_this_thread, "keeps_off") or is_capturing()):
            return False
        return all(_is_reached(marks[-1]) for marks in list(self._taken.values()) if marks)

    def mark(self, stream: torch.Stream) -> Mark:
        device = stream.device
        if free := self._free[device]:
            mark = free.pop()
        else:
            mark = Mark(torch.Event(device, enable_timing=device.type != "mps"), device)
        with torch.accelerator.device_index(device.index):
            mark.event.record(stream)
        self._taken.setdefault(stream, []).append(mark)
        return mark

    def follow(self, other: "Marks") -> None:
        """Mark the streams that `other` has marked, so that these are reached no sooner."""
        for stream in other._taken:
            self.mark(stream)

    def release(self) -> None:
        """Hand the marks back, to be used again."""
        while self._taken:
            stream, marks = self._taken.popitem()
            self._free[stream.device] += marks

    __del__ = release


def _is_reached(mark: Mark) -> bool:
    with torch.accelerator.device_index(mark.device.index):
        return mark.event.query()


def seconds_between(first: Mark, second: Mark) -> float:
    with torch.accelerator.device_index(first.device.index):
        return first.event.elapsed_time(second.event) / 1000


class Readout(Generic[K]):
    """Small tensors on their way to the host, each under a key."""

    def __init__(self) -> None:
        self._unsent: list[tuple[K, torch.Tensor]] = []
        self._sent: list[tuple[list[K], torch.Tensor, list[torch.Tensor]]] = []

    def add(self, key: K, value: torch.Tensor) -> None:
        self._unsent.append((key, value))

    def send(self, marks: Marks) -> None:
        """Start one copy for each device, dtype and shape."""
        alike = defaultdict(list)
        unsent, self._unsent = self._unsent, []
        for key, value in unsent:
            alike[value.device, value.dtype, value.shape].append((key, value))
        for (device, _, _), group in alike.items():
            keys, values = map(list, zip(*group, strict=True))
            stream = _markable_stream(device)
            with torch_private.without_dispatch():
                copy = torch.stack(values).to("cpu", non_blocking=stream is not None)
            if stream is not None:
                marks.mark(stream)
            if device.type == "mps":
                _recent_mps_copies.append(copy)
            # A side stream could hand out a value's memory again before this one has read it.
            self._sent.append((keys, copy, values if stream is not None else []))

    def read(self) -> Iterator[tuple[list[K], Floats]]:
        """Yield each copy's keys and values, a row a key. The marks must have been reached."""
        for keys, copy, originals in self._sent:
            originals.clear()
            with torch_private.without_dispatch():
                values = copy.tolist()
            yield keys, np.array(values, np.float64)
