"""Times each backward pass, node by node.

A node's time runs from its prehook to the next node's, so it includes the engine's work of adding
up the gradients it made. Prehook to posthook misses that, which can be half of backward.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import compress, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction

from graphscope._capture import torch_private
from graphscope._capture.devices import Mark, Marks, accelerator_in_use, seconds_between, stream_of
from graphscope._capture.events import Context, Pass, Probe, Stage
from graphscope._capture.graph.walk import Walk
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import AutogradNode, never_compiled, running_node
from graphscope._data.column import Floats, Rows
from graphscope._data.step import Step, with_measures, with_notes

ENGINE, OURS = -1, -2
"""An owner of time is a row, or one of these: the engine, and graphscope or a nested pass."""

# These return a view of their gradient, and so launch nothing; the reshapes if it is contiguous.
_VIEWS = {f"{op}Backward0" for op in ("T", "Transpose", "Permute", "Unsqueeze", "Alias", "Clone")}
_RESHAPES = {f"{op}Backward0" for op in ("View", "UnsafeView", "ReshapeAlias")}

_CAPTURED = "This backward was captured into a CUDA graph, so its times are the host's."


class Lane(NamedTuple):
    """One stream or thread in one pass. From mark `i` on it belongs to `owners[i]`."""

    owners: Rows
    host: Floats
    stream: torch.Stream | None = None
    events: tuple[Mark | None, ...] = ()
    """None for a node that launches nothing."""


class Lanes(list[Lane]):
    """The lanes of all the passes of a step."""


class HostTimer:
    """Reads the host's clock as each node starts."""

    def __init__(self) -> None:
        self._log: list[Any] = []

    def hook(self, graph: Walk, fresh_from: int, hooks: ExitStack) -> None:
        if (current_node := torch_private.current_node) is not None:
            # This logs the running node and the time. Being made of C callables, it needs no
            # Python frame, and saves a sixth of a hook's cost.
            arrivals = zip(iter(current_node, OURS), iter(time.perf_counter, None), strict=False)
            _before_each(graph, fresh_from, hooks, partial(next, map(self._log.extend, arrivals)))

    def resume(self) -> None:
        self._log.extend((running_node(), time.perf_counter()))

    def pause(self) -> None:
        self._log.extend((OURS, time.perf_counter()))

    def lanes(self, row_of: dict[AutogradNode, int]) -> list[Lane]:
        log, self._log = self._log, []
        return [Lane(_owners(log[::2], row_of), np.array(log[1::2]))]


class DeviceTimer:
    """Records an event on a node's stream as the node starts.

    With several streams, what follows a node on its own may be a wait for another. Each node is
    then ended by an event too.
    """

    def __init__(self, marks: Marks, stream: torch.Stream | None, *, several: bool) -> None:
        self.several = self._ends_nodes = several
        self.error: Exception | None = None
        self._marks = marks
        self._logs: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._running: dict[int, tuple[AutogradNode, torch.Stream | None]] = (
            {} if several else {0: (ENGINE, stream)}
        )
        self._sole_consumers: set[AutogradNode] = set()

    def hook(self, graph: Walk, fresh_from: int, hooks: ExitStack) -> None:
        if torch_private.current_node is None:
            return
        # Where a producer has several consumers, the engine launches a sum after each.
        edges, alone = graph.edges, np.ones(len(graph.nodes), bool)
        alone[edges.target[np.bincount(edges.source)[edges.source] > 1]] = False
        self._sole_consumers = set(compress(graph.nodes, alone.tolist()))
        _before_each(graph, fresh_from, hooks, self._arrive)
        for node in graph.nodes if self._ends_nodes else ():
            hooks.callback(node.register_hook(self._leave).remove)

    def resume(self) -> None:
        if running := self._running.get(self._key()):
            self._mark(*running)

    def pause(self) -> None:
        if running := self._running.get(self._key()):
            self._mark(OURS, running[1])

    def lanes(self, row_of: dict[AutogradNode, int]) -> list[Lane]:
        if self.error is not None:
            raise self.error
        return [
            Lane(_owners(log[::3], row_of), np.array(log[1::3]), stream, tuple(log[2::3]))
            for key, log in self._logs.items()
            for stream in [key if isinstance(key, torch.Stream) else None]
        ]

    @never_compiled
    def _arrive(self, gradients: object) -> None:
        try:
            node, key = running_node(), self._key()
            _, stream = earlier = self._running.get(key, (None, None))
            kind, launches = type(node).__name__, True
            with torch_private.without_overrides():
                for gradient in tensors_in(gradients)[:1]:
                    stream = stream_of(gradient.device)
                    is_view = kind in _VIEWS or (kind in _RESHAPES and gradient.is_contiguous())
                    launches = not (is_view and node in self._sole_consumers)
            if earlier[0] is not None and not _is_same(stream, earlier[1]):
                self.several = True
                self.pause()
            self._running[key] = node, stream
            self._mark(node, stream, launches or self.several)
        except Exception as error:  # It would be raised in the user's backward.
            self.error = error

    @never_compiled
    def _leave(self, *_: object) -> None:
        try:
            self.pause()
            self._running.pop(self._key(), None)
        except Exception as error:
            self.error = error

    def _key(self) -> int:
        return threading.get_ident() if self._ends_nodes else 0

    def _mark(
        self, owner: AutogradNode, stream: torch.Stream | None, launches: bool = True
    ) -> None:
        event = self._marks.mark(stream) if launches and stream is not None else None
        self._logs[self._key() if stream is None else stream] += owner, time.perf_counter(), event


Timer = HostTimer | DeviceTimer


class BackwardTimes(Probe):
    """Fills the nodes' `seconds` and `started`, and the step's `backward_seconds`."""

    gives = "backward times"
    stage = Stage.TIMING

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._timers: dict[int, Timer] = {}
        self._several_streams = False

    def before_pass(self, run: Pass) -> None:
        tensors = [*tensors_in(run.roots), *run.leaves.values()] if accelerator_in_use() else []
        if run.is_captured:
            run.draft.notes.append(_CAPTURED)
        timer = self._timers[id(run)] = timer_for(
            [] if run.is_captured else tensors, run.draft.marks, several=self._several_streams
        )
        if not run.is_compiled:
            timer.hook(run.graph, run.fresh_from, run.context)

    def engine_resumed(self, run: Pass) -> None:
        self._timers[id(run)].resume()

    def engine_paused(self, run: Pass) -> None:
        self._timers[id(run)].pause()

    def after_pass(self, run: Pass) -> None:
        timer = self._timers.pop(id(run))
        lanes = timer.lanes(run.row_of)
        run.draft.of(Lanes).extend(lanes)
        self._several_streams |= isinstance(timer, DeviceTimer) and timer.several

    def pause(self) -> None:
        self._timers.clear()

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        return _with_times(step, draft, device_is_done)


def failed_at(run: Pass) -> int | None:
    """Return the position of the node that started last, which is the one that raised."""
    positions = {row: position for position, row in enumerate(run.rows.tolist())}
    starts = (
        pair for lane in run.draft.of(Lanes) for pair in zip(lane.host, lane.owners, strict=True)
    )
    return max(((t, positions[row]) for t, row in starts if row in positions), default=(0, None))[1]


def timer_for(tensors: list[torch.Tensor], marks: Marks, *, several: bool = False) -> Timer:
    """Choose the timer for a pass that has these roots and leaves."""
    streams = [stream_of(device) for device in {tensor.device for tensor in tensors}]
    if all(stream is None for stream in streams):
        return HostTimer()
    return DeviceTimer(marks, streams[0], several=several or len(streams) > 1)


def _with_times(step: Step, draft: StepDraft, device_is_done: bool) -> Step:
    """Add each node's time and the total to a step, from the lanes of its passes."""
    if not (lanes := draft.of(Lanes)):
        return step
    owners = np.concatenate([lane.owners[:-1] for lane in lanes])
    started, timed = np.full(len(step.nodes), np.nan), owners >= 0
    arrivals = np.concatenate([lane.host[:-1] for lane in lanes]) - draft.began
    np.fmin.at(started, owners[timed], arrivals[timed])

    def by_row(spans: Floats) -> Floats:
        sums = np.bincount(owners[timed], spans[timed], len(started))
        return np.where(np.isnan(started), np.nan, sums)

    spans = np.concatenate([np.diff(lane.host) for lane in lanes]).clip(0)
    host, host_total = by_row(spans), float(spans[owners != OURS].sum())
    if all(lane.stream is None for lane in lanes):
        step = with_measures(
            step, {"seconds": host, "started": started}, backward_seconds=host_total
        )
        if step.device in ("cpu", "meta") or _CAPTURED in step.notes:
            return step
        return with_notes(
            step, f"Times on {step.device} are host times: they measure how work is queued."
        )
    columns, total = {"host_seconds": host, "started": started}, None
    if device_is_done:
        clocks = list(_device_clocks(lanes))
        columns["seconds"] = by_row(np.concatenate([np.diff(clock) for clock in clocks]).clip(0))
        total = _total(step, lanes, clocks, columns["seconds"])
    return with_measures(step, columns, backward_seconds=total, host_backward_seconds=host_total)


def _device_clocks(lanes: Lanes) -> Iterator[Floats]:
    """Yield when each mark was reached, on one scale for all the lanes of a device."""
    origins: dict[torch.device, Mark] = {}
    for lane in lanes:
        events = [event for event in lane.events if event is not None]
        if lane.stream is None or not events:
            yield lane.host
            continue
        origin = origins.setdefault(lane.stream.device, events[0])
        times = np.array([*(seconds_between(origin, event) for event in events), np.nan])
        times[-1] = times[-2]
        has_event = np.array([event is not None for event in lane.events])
        yield times[np.cumsum(has_event) - has_event]


def _total(step: Step, lanes: Lanes, clocks: list[Floats], seconds: Floats) -> float:
    """Return how long the busiest device worked, or the longest chain of nodes across devices."""
    busy: defaultdict[torch.device | None, list[tuple[float, float]]] = defaultdict(list)
    for lane, clock in zip(lanes, clocks, strict=True):
        spans = compress(pairwise(clock.tolist()), (lane.owners != OURS).tolist())
        busy[None if lane.stream is None else lane.stream.device].extend(spans)
    totals = [_covered(spans) for spans in busy.values()]
    if len(busy) > 1:
        own = np.nan_to_num(seconds).tolist()
        chain, edges = own.copy(), step.nodes.structure.edges
        for source, target in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
            chain[target] = max(chain[target], chain[source] + own[target])
        totals += chain
    return max(totals)


def _covered(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _is_same(one: torch.Stream | None, other: torch.Stream | None) -> bool:
    return one is other if one is None or other is None else one == other


def _owners(log: list[Any], row_of: dict[AutogradNode, int]) -> Rows:
    return np.fromiter(map({**row_of, OURS: OURS}.get, log, repeat(ENGINE)), np.int32, len(log))


def _before_each(
    graph: Walk, fresh_from: int, hooks: ExitStack, hook: Callable[[Any], None]
) -> None:
    """Have `hook` called before each node.

    Nodes older than `fresh_from` outlive steps, so they get hooks that come off entirely.
    """
    plain = graph.numbers >= fresh_from
    if any(issubclass(kind, BackwardCFunction) for kind in graph.kinds):
        plain &= [not isinstance(node, BackwardCFunction) for node in graph.nodes]
    handles = [node.register_prehook(hook) for node in compress(graph.nodes, (~plain).tolist())]
    hooks.callback(lambda: [handle.remove() for handle in handles])
    hooks.callback(torch_private.share_prehook(compress(graph.nodes, plain.tolist()), hook))
