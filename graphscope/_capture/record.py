"""The recording that a `with` block fills. It knows no rule: those are handed in from above."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ContextDecorator
from functools import partial
from typing import TypeVar

from graphscope._capture.environment import environment
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.probes.backward_errors import BackwardErrors
from graphscope._capture.probes.collectives import Collectives
from graphscope._capture.recorder import Recorder
from graphscope._capture.step_draft import StepDraft
from graphscope._data.collectives import GroupLog
from graphscope._data.facts import Facts
from graphscope._data.finding import Finding
from graphscope._data.recording import DroppedSteps, Recording, revised
from graphscope._data.step import Step

P = TypeVar("P", bound=Probe)


Judge = Callable[[Recording], tuple[list[Finding], list[Finding]]]
"""Gives a recording's findings, and those that are ignored."""


class LiveRecording(Recording):
    """A recording that its `with` block fills. It can be read at any time, from any thread.

    Reading it waits for a device to finish the recorded steps. Nothing else does.
    """

    def __init__(
        self, recorder: Recorder, judge: Judge, explain: Callable[[Recording], str]
    ) -> None:
        """`explain` words the note that an error of backward gains."""
        super().__init__([])
        self._recorder: Recorder | None = recorder
        self._judge = judge
        recorder.probes.find(BackwardErrors).explain = explain
        self._is_over = False
        self._judged = False

    def __enter__(self) -> LiveRecording:
        if self._recorder is None or self._is_over:
            raise RuntimeError("this recording is finished; call gs.record() again for a new one")
        self._recorder.run.samples = True
        self._recorder.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (recorder := self._recorder) is None or self._is_over:
            return
        recorder.stop()
        with recorder.probes.lock:
            recorder.finish()
            self._environment, self._is_over = environment(), True
            if not recorder.steps.has_pending:
                self._take_results(recorder)

    def step(self) -> AbstractContextManager[None]:
        """Make everything inside one step, however many backward passes it holds."""
        return _StepBlock(self._recorder)

    @property
    def steps(self) -> list[Step]:
        if (recorder := self._caught_up()) is None:
            return self._steps
        with recorder.probes.lock:
            return recorder.steps.so_far()

    @property
    def findings(self) -> list[Finding]:
        if self._caught_up() is not None:
            return read_now(self).findings
        if not self._judged:
            self._findings, self._ignored = self._judge(self)
            self._judged = True
        return self._findings

    @property
    def ignored(self) -> list[Finding]:
        if self._caught_up() is not None:
            return read_now(self).ignored
        _ = self.findings  # Reading them sorts out the ignored ones too.
        return self._ignored

    @property
    def facts(self) -> Facts:
        return self._facts if self._caught_up() is None else read_now(self).facts

    @property
    def dropped(self) -> list[DroppedSteps]:
        recorder = self._caught_up() if self._is_over else self._recorder
        return [*recorder.steps.history.dropped.values()] if recorder else self._dropped

    @property
    def incomplete(self) -> str | None:
        return recorder.failure if (recorder := self._recorder) else self._incomplete

    @property
    def lost(self) -> tuple[str, ...]:
        return tuple(recorder.probes.lost) if (recorder := self._recorder) else self._lost

    @property
    def environment(self) -> Mapping[str, str | int]:
        return self._environment if self._is_over else environment()

    def _caught_up(self) -> Recorder | None:
        """Wait for the devices, and return the recorder if the block is still running."""
        if (recorder := self._recorder) is not None:
            with recorder.guard:
                recorder.steps.wait()
            with recorder.probes.lock:
                if self._is_over and self._recorder:
                    self._take_results(recorder)
        return self._recorder

    def _take_results(self, recorder: Recorder) -> None:
        steps, probes = recorder.steps, recorder.probes
        with recorder.guard, unobserved():
            steps.publish(keep=0)
            steps.history.revise(partial(probes.revise, Probe.complete))
            self._facts = Facts(recorder.facts())
        self._steps, self._dropped = steps.history.steps, [*steps.history.dropped.values()]
        self._incomplete, self._lost = recorder.failure, tuple(probes.lost)
        self._recorder = None


class _StepBlock(ContextDecorator):
    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._entered = False

    def __enter__(self) -> None:
        self._entered = True
        recorder = self._recorder
        if recorder is None or Recorder.active is not recorder:
            raise RuntimeError("rec.step() only works inside the `with gs.record() as rec:` block")
        if recorder.steps.explicit:
            raise RuntimeError("steps cannot be nested: end the outer `with rec.step():` first")
        with recorder.guard:
            recorder.begin_explicit_step()

    def __exit__(self, *_: object) -> None:
        if self._recorder is not None:
            with self._recorder.guard:
                self._recorder.end_step()

    def __del__(self) -> None:
        if not self._entered:  # The profiler's `step()` is called bare, and habits carry over.
            message = "rec.step() does nothing on its own: put the step inside `with rec.step():`"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def read_now(live: LiveRecording) -> Recording:
    """Return a plain copy of the recording as it stands, without waiting for any device."""
    if (recorder := live._recorder) is None:
        return revised(live)
    with recorder.probes.lock, unobserved():
        steps = recorder.steps.so_far()
        if live._is_over:
            steps = [recorder.probes.revise(Probe.complete, step) for step in steps]
        seen = Recording(
            steps,
            facts=recorder.facts(),
            dropped=[*recorder.steps.history.dropped.values()],
            incomplete=live.incomplete,
            lost=live.lost,
            environment=live.environment,
        )
    reported, ignored = live._judge(seen)
    return revised(seen, findings=reported, ignored=ignored)


def follow_training(recording: LiveRecording) -> None:
    """Watch the thread that runs the first backward pass, whichever entered the recording."""
    if (recorder := recording._recorder) is not None:
        recorder.seeks_thread = True


def add_probe(recording: LiveRecording, make: Callable[[Context], P]) -> P:
    """Make a probe from a running recording's context, and send it the events from now on."""
    assert recording._recorder is not None
    recording._recorder.probes.add(probe := make(recording._recorder.context))
    return probe


def before_each_backward(recording: LiveRecording, listener: Callable[[Step], None]) -> None:
    """Show `listener` the open step whenever a pass is about to run, with its graph in place."""
    if (recorder := recording._recorder) is None:
        return
    steps = recorder.steps

    class Listening(Probe):
        gives = "checkpoints"

        def before_pass(self, run: Pass) -> None:
            if run.outer is None:
                listener(steps.open_step(run.draft))

    recorder.probes.add(Listening(recorder.context))


def before_new_collectives(
    recording: LiveRecording, listener: Callable[[list[GroupLog]], None]
) -> None:
    """Show `listener` the logs of collectives whenever a line is about to make its first."""
    if (recorder := recording._recorder) is not None:
        recorder.probes.find(Collectives).on_new_line = listener


def after_each_step(recording: LiveRecording, listener: Callable[[Step], None]) -> None:
    """Show `listener` each step once it is part of the recording."""
    if (recorder := recording._recorder) is None:
        return

    class Listening(Probe):
        gives = "checkpoints"

        def step_finished(self, step: Step, draft: StepDraft) -> None:
            listener(step)

    recorder.probes.add(Listening(recorder.context))
