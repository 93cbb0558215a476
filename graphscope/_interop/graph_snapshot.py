"""What the `graph_snapshot` fixture does: compares a graph with its stored text, or stores it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

from graphscope._data.step import Step
from graphscope._diff import diff_steps
from graphscope._file.atomic import write_text
from graphscope._interop.assertion_text import edits_text
from graphscope._interop.diff import side
from graphscope._interop.snapshot_text import read_snapshot, write_snapshot
from graphscope._interop.text_files import read_text

_UPDATE = "run `pytest --graphscope-update` and commit the file"
_UNSAFE = re.compile(r"[^A-Za-z0-9_.\-\[\]]")
_LONGEST_NAME = 100


class GraphSnapshot:
    """The snapshots of one test."""

    def __init__(
        self, folder: Path, test: str, *, update: bool, on_write: Callable[[Path], None]
    ) -> None:
        self._folder, self._test = folder, test
        self._update, self._on_write = update, on_write
        self._calls: Counter[str] = Counter()

    def __call__(self, graph: Any, model: Any = None, *, name: str | None = None) -> None:
        """Fail, with the minimal diff, unless the graph is identical to the stored one.

        Args:
            graph: a recording, a step, a tensor with a history, or the path of a recording.
            model: for a tensor, the model that gives the parameters their names.
            name: tells apart the snapshots of a test that takes several; else they are numbered.
        """
        __tracebackhide__ = True
        step, path = _step(graph, model), self._next_path(name)
        if self._update:
            self._store(write_snapshot(step), path)
        elif problem := _mismatch(step, path):
            raise AssertionError(problem)

    def _next_path(self, name: str | None) -> Path:
        stem = self._test if name is None else f"{self._test}.{name}"
        self._calls[stem] += 1
        number = f"~{self._calls[stem]}" if self._calls[stem] > 1 else ""
        return self._folder / f"{_portable(stem)}{number}.graph"

    def _store(self, text: str, path: Path) -> None:
        if not path.exists() or read_text(path) != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, text)
            self._on_write(path)


def _step(graph: Any, model: Any) -> Step:
    """Find the step that the fixture's argument stands for."""
    if model is not None:
        from graphscope._capture import snapshot

        return snapshot(graph, model)
    try:
        step = side(graph, "first").step
    except TypeError:
        raise TypeError(
            "graph_snapshot() takes a recording, a step or a tensor such as a loss, "
            f"not {type(graph).__name__}"
        ) from None
    if not step.nodes:
        raise ValueError(
            "this step has no graph to keep. Run forward and backward inside record()."
        )
    return step


def _mismatch(step: Step, path: Path) -> str | None:
    if not path.exists():
        return f"There is no graph snapshot at {path}. To create it, {_UPDATE}."
    try:
        stored = read_snapshot(read_text(path))
    except ValueError as problem:
        return f"Cannot read the graph snapshot {path}: {problem}. To write it anew, {_UPDATE}."
    graph_only = replace(step, operations=None)  # As the snapshot is.
    diff = diff_steps(stored, graph_only, names=("the snapshot", "this run"))
    if diff.identical:
        return None
    return f"{edits_text(diff)}\n\nSnapshot: {path}\nIf the change is meant, {_UPDATE}."


def _portable(stem: str) -> str:
    """Make a name that every file system takes, and that differs for tests whose names differ."""
    safe = _UNSAFE.sub("_", stem)[:_LONGEST_NAME]
    parameters = stem.partition("[")[2]
    # macOS and Windows would put test[a] and test[A] in one file.
    if safe == stem and parameters == parameters.lower():
        return stem
    return f"{safe}-{blake2b(ascii(stem).encode(), digest_size=4).hexdigest()}"
