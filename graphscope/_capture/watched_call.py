"""The `Step` of one call, such as a pullback's, whoever else is recording.

During the call, a recorder only notes which line makes which node. The graph is walked when a pass
runs through it, and described when someone asks for the step.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from graphscope._capture.devices import Marks, wait_for_devices
from graphscope._capture.events import Call, Context, Probe
from graphscope._capture.graph.draft import GraphDraft
from graphscope._capture.graph.labels import NodeLabels
from graphscope._capture.graph.walk import Walk, root_nodes, unobserved, walk
from graphscope._capture.probes.backward_times import Lanes, timer_for
from graphscope._capture.probes.host_reads import MAY_WAIT, host_read
from graphscope._capture.recorder import Recorder
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import Function
from graphscope._data.options import Options
from graphscope._data.step import Step

_BESIDE_ANOTHER = (
    "Another recording was running but not watching this call, so nodes have no modules, and those "
    "of custom Functions no lines."
)


class _Reads(Probe):
    functions = MAY_WAIT
    sees_data = True

    def __init__(self, context: Context, listener: Callable[[str], None]) -> None:
        super().__init__(context)
        self._listener = listener

    def after_call(self, call: Call) -> None:
        if read := host_read(call):
            self._listener(read)


class WatchedCall:
    """Runs a function once, and then times the passes through its graph."""

    def __init__(
        self, *, on_read: Callable[[str], None] | None = None, with_arguments: bool = False
    ) -> None:
        """`on_read` is told the name of each call that needs a tensor's values on the host."""
        self._with_arguments = with_arguments
        self._on_read = on_read
        self._recorder: Recorder
        self._labels: NodeLabels
        self._draft: StepDraft
        self._lock = threading.RLock()
        self._step: Step | None = None

    def run(self, function: Function, args: tuple[Any, ...]) -> Any:
        with ExitStack() as stack:
            self._begin(function, stack)
            if self._on_read is not None:
                reads = _Reads(self._recorder.context, self._on_read)
                stack.enter_context(self._recorder.probes.including(reads))
            began = time.perf_counter()
            output = function(*args)
            self._draft.forward_seconds = time.perf_counter() - began
        return output

    @contextmanager
    def timing(self, outputs: list[torch.Tensor]) -> Iterator[None]:
        """Around a pass. Its times replace those of the pass before."""
        with self._lock, ExitStack() as hooks:
            with unobserved():
                graph, marks = walk(root_nodes(outputs)), Marks()
                timer = timer_for(outputs, marks)
                timer.hook(graph, sys.maxsize, hooks)
                # The oldest node runs last. What an outer recording does after it is not its time.
                for last in np.flatnonzero(graph.numbers >= 0)[:1]:
                    hooks.callback(graph.nodes[last].register_hook(lambda *_: timer.pause()).remove)
            try:
                yield
            finally:
                timer.pause()
                lanes = Lanes(timer.lanes({node: row for row, node in enumerate(graph.nodes)}))
                kept, device = (
                    {**self._draft.kept, Lanes: lanes},
                    next((t.device for t in outputs), None),
                )
                self._draft = replace(self._draft, kept=kept, marks=marks, passes=1, device=device)
                self._step = None

    def step(self, outputs: list[torch.Tensor]) -> Step:
        with self._lock, unobserved():
            if self._step is None:
                self._step = self._described(walk(root_nodes(outputs)))
            return self._step

    def _begin(self, function: Function, stack: ExitStack) -> None:
        """Listen in on the recorder that is watching this thread, or else start one."""
        active = Recorder.active
        if active and active.hooks.mode.on and (labels := active.labels_here()):
            self._recorder, self._labels = active, labels
            self._draft = StepDraft(0, GraphDraft(active.names), time.perf_counter(), 0)
            return
        self._recorder = recorder = _started(
            function if isinstance(function, torch.nn.Module) else None
        )
        stack.callback(recorder.stop)
        recorder.begin_explicit_step()
        self._labels, own = recorder.steps.labels, recorder.steps.draft
        assert own is not None
        self._draft = StepDraft(0, own.graph, own.began, own.first_number, kept=own.kept)
        self._draft.notes += [_BESIDE_ANOTHER] * (Recorder.active is not recorder)
        # Passes inside the function are none of the step's.
        stack.callback(own.kept.pop, Lanes, None)

    def _described(self, graph: Walk) -> Step:
        recorder = self._recorder
        names = recorder.names
        draft = replace(self._draft, graph=GraphDraft(names, with_arguments=self._with_arguments))
        draft.graph.add(graph, self._labels)
        names.settle()
        wait_for_devices()
        step = draft.step(recorder.lines.sources, draft.graph.structure())
        return recorder.probes.revise(Probe.describe, step, draft, True)


def _started(model: torch.nn.Module | None) -> Recorder:
    recorder = Recorder(model, Options())
    with suppress(RuntimeError):  # Another recording is running.
        recorder.start()
        return recorder
    recorder.start(beside_another=True)
    return recorder
