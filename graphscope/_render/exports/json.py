"""Any result as JSON, under the names that its attributes have in Python."""

import dataclasses
import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphscope._data.edits import Diff, Edits
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.memory import Memory
from graphscope._data.nodes import Node
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._file.atomic import replacing
from graphscope._render.dispatch import report
from graphscope._render.document import Listing, Note, Paragraph, Summary, Verdict

_LISTED: dict[type, Sequence[str]] = {
    Recording: ("environment", "incomplete", "lost", "findings", "ignored", "dropped"),
    Step: (
        "index", "fingerprint", "passes", "device", "error", "notes", "forward_seconds",
        "backward_seconds", "host_backward_seconds", "idle_seconds", "saved_bytes",
        "saved_parameter_bytes", "forward_allocations", "backward_allocations", "memory",
    ),
    Node: (
        *(part.name for part in dataclasses.fields(Node) if part.name != "location"),
        "file", "line", "source", "stack",
    ),
    Memory: (
        "device", "start_bytes", "peak_bytes", "peak", "at_peak", "ran_out_at", "others",
        "timeline",
    ),
    Location: ("file", "line", "source", "cell"),
    Edits: ("identical", "too_different", "added", "removed", "changed", "rewired"),
}  # fmt: skip


def write(result: object, path: Path) -> None:
    with replacing(path) as file:
        file.writelines(piece.encode() for piece in json_text(result))


def json_text(result: object) -> Iterator[str]:
    """Yield the document in pieces, so that a million nodes are never in memory at once."""
    verdict = next((block.text for block in report(result) if isinstance(block, Verdict)), None)
    if isinstance(result, Summary):
        parts, result = _summary(result.result), result.result
    else:
        parts = _whole_step(result) if isinstance(result, Step) else _parts(result)
    kind = "Recording" if isinstance(result, Recording) else type(result).__name__
    yield from _pieces({"type": kind, "summary": verdict, **parts})
    yield "\n"


def _summary(result: object) -> dict[str, object]:
    """Give what a report says in words, without its tables, steps or nodes."""
    blocks = report(result)
    details: list[str] = []
    for block in blocks:
        if isinstance(block, Paragraph):
            details.append(block.text)
        elif isinstance(block, Listing):
            details += filter(None, [block.title, *(line for _, line in block.lines)])
    return {
        "details": details,
        "findings": [block for block in blocks if isinstance(block, Finding)],
        "notes": [block.text for block in blocks if isinstance(block, Note)],
    }


def _pieces(value: object) -> Iterator[str]:
    """Yield a value's JSON. An iterator is written an item at a time, one to a line."""
    if isinstance(value, Iterator):
        yield "["
        for position, item in enumerate(value):
            yield ",\n" if position else "\n"
            yield from _pieces(item)
        yield "]"
    elif isinstance(value, dict) and any(isinstance(part, Iterator) for part in value.values()):
        for position, (name, part) in enumerate(value.items()):
            yield f"{', ' if position else '{'}{json.dumps(name)}: "
            yield from _pieces(part)
        yield "}"
    else:
        yield json.dumps(_plain(value))


def _plain(value: object) -> Any:
    """Turn a value into the lists, dicts, numbers and text that JSON has."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Sequence):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return list(map(_plain, sorted(value, key=str)))
    return _plain(_parts(value)) if dataclasses.is_dataclass(value) else str(value)


def _parts(value: Any) -> dict[str, object]:
    """Return the attributes listed for a class, or else its public fields and properties."""
    names = next((names for kind, names in _LISTED.items() if isinstance(value, kind)), None)
    if names is None:
        properties = inspect.getmembers(type(value), lambda member: isinstance(member, property))
        names = [*(part.name for part in dataclasses.fields(value)), *dict(properties)]
    parts = {name: getattr(value, name) for name in names if not name.startswith("_")}
    match value:
        case Recording():
            parts["steps"] = map(_whole_step, value.steps)
        case Step():
            parts["node_count"] = len(value.nodes)
        case Diff():
            del parts["repeats"]  # Hundreds of steps, for the sake of one printed table.
    return parts


def _whole_step(step: Step) -> dict[str, object]:
    """Return a step with its nodes and edges, which it goes without inside another result."""
    edges = step.nodes.structure.edges
    names = ("source", "target", "slot", "output")
    rows = zip(*(getattr(edges, name).tolist() for name in names), strict=True)
    return _parts(step) | {
        "host_reads": step.host_reads,
        "graph_breaks": step.graph_breaks,
        "modules": step.modules,
        "parameters": step.parameters,
        "loss_terms": step.loss_terms,
        "hotspots": iter(step.hotspots("line")),
        "nodes": iter(step.nodes),
        "edges": (dict(zip(names, row, strict=True)) for row in rows),
        "operations": None if step.operations is None else iter(step.operations),
    }
