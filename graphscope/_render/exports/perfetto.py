"""Steps on a timeline, in the trace event format that Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from graphscope._data.blocks import KINDS
from graphscope._data.memory import Memory
from graphscope._data.nodes import Node, Nodes
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.words import dimensions
from graphscope._file.atomic import replacing
from graphscope._render.charts.memory import bytes_by_kind
from graphscope._render.exports.gscope import as_recording

Event = dict[str, object]

_PHASES, _STEPS, _FORWARD, _BACKWARD = 0, 1, 2, 3
_TRACKS = {
    _PHASES: "phases",
    _STEPS: "steps",
    _FORWARD: "forward operations, end to end",
    _BACKWARD: "backward nodes",
}
_PASSES = ("forward", "backward")


def write(result: object, path: Path) -> None:
    recording = as_recording(result, path)
    with replacing(path) as file:
        file.write(b'{"displayTimeUnit": "ms", "traceEvents": [')
        for position, event in enumerate(_events(recording)):
            file.write((",\n" if position else "\n").encode() + json.dumps(event).encode())
        file.write(b"]}\n")


def _events(recording: Recording) -> Iterator[Event]:
    """Yield the trace. A step knows only its own clock, so it follows the last after its pause."""
    rank = recording.environment.get("rank")
    yield _title("process_name", _STEPS, "graphscope" if rank is None else f"rank {rank}")
    for track, name in _TRACKS.items():
        yield _title("thread_name", track, name)
    clock = 0.0
    for position, step in enumerate(recording.steps):
        began = clock
        if position:
            for part in takewhile(lambda part: part.phase not in _PASSES, step.phases):
                yield _slice(_PHASES, part.phase, began, began := began + part.seconds, {})
            began = max(began, clock + (step.idle_seconds or 0))
        forward, backward = [*_forward(step.operations, began)], [*_backward(step.nodes, began)]
        clock = max([began + _host_seconds(step), *(end for *_, end in forward + backward)])
        if step.phases and step.passes:
            turned = backward[0][1] if backward else began + (step.forward_seconds or 0)
            yield _slice(_PHASES, "forward", began, turned, {})
            yield _slice(_PHASES, "backward", turned, clock, {})
        for track, spans in ((_FORWARD, forward), (_BACKWARD, backward)):
            for node, start, end in spans:
                yield _slice(track, node.op, start, end, _node_facts(node))
        for memory in step.memory.devices.values() if step.memory else ():
            yield from _counters(memory, began)
            clock = max(clock, began + memory.blocks.changes()[0].max(initial=0))  # The update's.
        yield _slice(_STEPS, f"step {step.index}", began, clock, _step_facts(step))


def _forward(operations: Nodes | None, start: float) -> Iterator[tuple[Node, float, float]]:
    """Lay operations end to end, since they have an order and a duration, but no time of day."""
    for operation in operations or ():
        yield operation, start, (start := start + max(operation.seconds or 0, 0))


def _backward(nodes: Nodes, began: float) -> Iterator[tuple[Node, float, float]]:
    """Place each node where the host first began it, and cut it short where the next begins."""
    started = nodes.measures.started
    rows = np.argsort(started)[: np.count_nonzero(~np.isnan(started))]
    starts = [*(began + started[rows]).tolist(), np.inf]
    for row, (start, following) in zip(rows.tolist(), pairwise(starts), strict=True):
        node = nodes[row]
        yield node, start, min(start + (node.host_seconds or node.seconds or 0), following)


def _counters(memory: Memory, began: float) -> Iterator[Event]:
    """Yield the memory by kind. What was allocated before the step is shown as it begins."""
    for moment, sizes in zip(memory.timeline, bytes_by_kind(memory).tolist(), strict=True):
        time = round((began + max(moment.seconds, 0)) * 1e9) / 1e3
        kinds = dict(zip(KINDS, sizes, strict=True))
        yield {"ph": "C", "name": f"memory on {memory.device}", "pid": 1, "ts": time, "args": kinds}


def _host_seconds(step: Step) -> float:
    return (step.forward_seconds or 0) + (step.host_backward_seconds or step.backward_seconds or 0)


def _title(kind: str, track: int, name: str) -> Event:
    return {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": {"name": name}}


def _slice(track: int, name: str, start: float, end: float, facts: Event) -> Event:
    # Both ends are rounded to nanoseconds first, so that neighbours cannot come to overlap.
    first, last = round(start * 1e9), round(end * 1e9)
    known = {key: value for key, value in facts.items() if value is not None}
    times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
    return {"ph": "X", "name": name, "pid": 1, "tid": track, **times, "args": known}


def _step_facts(step: Step) -> Event:
    names = ("fingerprint", "forward_seconds", "backward_seconds", "saved_bytes", "error")
    return {name: getattr(step, name) for name in names}


def _node_facts(node: Node) -> Event:
    names = ("module", "parameter", "file", "line", "source", "dtype", "arguments")
    facts = {name: getattr(node, name) for name in (*names, "seconds", "saved_bytes")}
    return facts | {"shapes": dimensions(node.shapes)}
