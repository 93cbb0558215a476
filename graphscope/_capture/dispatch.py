"""Hands each event to the probes that asked for it, and drops a probe that fails."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from graphscope._capture.events import Call, Context, Probe
from graphscope._capture.internal_errors import Guard, described, warn
from graphscope._capture.torch_functions import Function
from graphscope._capture.torch_private import is_jit_tracing, untraced
from graphscope._data.facts import Fact
from graphscope._data.step import Step, with_notes

P = ParamSpec("P")
T = TypeVar("T", bound=Probe)

Handlers = list[Any]
"""Bound methods of probes."""

_EVENTS = {
    name: event
    for name, event in vars(Probe).items()
    if callable(event) and name not in ("__init__", "is_wanted")
}


def _rank(kind: type[Probe]) -> tuple[int, int]:
    """Return the stage of a probe, and how many links of `needs` lie before it."""
    return max([(kind.stage, 0), *((stage, links + 1) for stage, links in map(_rank, kind.needs))])


class Probes:
    """The probes of one recording, in the order in which they are sent each event."""

    def __init__(self) -> None:
        self.lost: list[str] = []
        self.lock = threading.RLock()
        """Held while probes work, so that another thread can read the recording in between."""
        self._connect([])

    def make(self, kinds: list[type[Probe]], context: Context) -> None:
        """Make the wanted probes, stage by stage, and each after those that it needs."""
        for kind in sorted(kinds, key=_rank):
            if kind.is_wanted(context.options):
                self.add(kind(context, *map(self.find, kind.needs)))

    def find(self, kind: type[T]) -> T:
        return next(probe for probe in self._probes if isinstance(probe, kind))

    def add(self, probe: Probe) -> None:
        """Send a probe the events that it overrides, after all earlier probes."""
        self._probes.append(probe)
        own = {name for kind in type(probe).__mro__ if kind is not Probe for name in vars(kind)}
        for name in own & _EVENTS.keys():
            self.handlers[_EVENTS[name]].append(getattr(probe, name))
        if probe.sees_data or "before_call" in own:
            self.on_data.update(probe.functions or [None])
        if "after_call" in own:
            chosen, table, others = probe.functions, self._after_call_of, self._after_any_call
            for function in table if chosen is None else chosen:
                table[function] = [*table.get(function, others), probe.after_call]
            others += [probe.after_call] * (chosen is None)

    @contextmanager
    def including(self, probe: Probe) -> Iterator[None]:
        self.add(probe)
        try:
            yield
        finally:
            self._connect([other for other in self._probes if other is not probe])

    def send(
        self, event: Callable[Concatenate[Probe, P], None], *args: P.args, **_: P.kwargs
    ) -> None:
        """Send an event, which is a method of `Probe` such as `Probe.before_pass`."""
        if handlers := self.handlers[event]:
            with self._outside_trace() if is_jit_tracing() else self.lock:
                for handler in handlers:
                    try:
                        handler(*args)
                    except Exception as error:
                        self._drop(handler.__self__, error)

    def send_after_call(self, call: Call) -> None:
        with self._outside_trace() if is_jit_tracing() else self.lock:
            for handler in self._after_call_of.get(call.function, self._after_any_call):
                try:
                    handler(call)
                except Exception as error:
                    self._drop(handler.__self__, error)

    def revise(
        self, event: Callable[Concatenate[Probe, Step, P], Step], step: Step, *args: P.args,
        **_: P.kwargs,
    ) -> Step:  # fmt: skip
        """Pass a step through each probe that adds to it."""
        for handler in self.handlers[event]:
            with self.guard(handler.__self__):
                step = handler(step, *args)
        return with_notes(step, *self.lost)

    def facts(self) -> list[Fact]:
        facts: list[Fact] = []
        for handler in self.handlers[Probe.facts]:
            with self.guard(handler.__self__):
                facts += list(handler())
        return facts

    def watch_backward(self) -> bool:
        """Say whether any probe must be sent the calls that are made inside the coming pass."""
        return any(handler() for handler in self.handlers[Probe.watches_backward])

    def guard(self, probe: Probe) -> Guard:
        return Guard(partial(self._drop, probe))

    @contextmanager
    def _outside_trace(self) -> Iterator[None]:
        with self.lock, untraced():
            yield

    def _drop(self, failed: Probe, error: Exception) -> None:
        """Take out a probe that has raised, with those that need it, and say what is lost."""
        if failed not in self._probes:
            return
        dropped = [failed]
        for probe in self._probes:
            if any(isinstance(gone, probe.needs) for gone in dropped):
                dropped.append(probe)
        self._connect([probe for probe in self._probes if probe not in dropped])
        for probe in reversed(dropped):
            for undo in (probe.pause, probe.finish):
                with suppress(Exception):
                    undo()
        what = "; ".join(dict.fromkeys(probe.gives for probe in dropped))
        self.lost.append(f"{described(error)}, so the recording lacks: {what}.")
        warn(f"{self.lost[-1]} Training and the rest of the recording go on.")

    def _connect(self, probes: list[Probe]) -> None:
        """Start afresh with these probes."""
        self.handlers: dict[Callable[..., Any], Handlers] = {e: [] for e in _EVENTS.values()}
        self.on_data: set[Function | None] = set()
        """The functions whose calls on plain data some probe needs, with None for all."""
        self._probes: list[Probe] = []
        self._after_any_call: Handlers = []
        self._after_call_of: dict[Function, Handlers] = {}
        for probe in probes:
            self.add(probe)
