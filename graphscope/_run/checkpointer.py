"""Records a running program, and keeps a checkpoint on disk in case it is killed."""

import _thread
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

# NumPy would load this at the first median, in the thread that works the findings out. A process
# that the program forked meanwhile would wait for ever for that import to end.
import numpy.ma  # noqa: F401

from graphscope._capture import (
    after_each_step,
    before_each_backward,
    before_new_collectives,
    follow_training,
    keep_off_devices,
    read_now,
)
from graphscope._data.collectives import GroupLog, Standstill
from graphscope._data.curves import Curve
from graphscope._data.facts import Fact
from graphscope._data.finding import Finding
from graphscope._data.options import Options
from graphscope._data.ranks import CHECKPOINT, LAGS, STOPPED, GraphKey, graph_key
from graphscope._data.recording import Recording, revised
from graphscope._data.step import Step
from graphscope._data.time import Time
from graphscope._file.columns import is_whole
from graphscope._record import record_with
from graphscope._run.announcer import Announcer

# Ranks can be a few steps apart when one of them hangs. Keeping no more bounds the cost of a write.
CHECKPOINT_STEPS = 8
# If that many changes of the graph lie within this many steps, changing is the program's routine.
_ROUTINE_STEPS = 64
# Findings are updated this often, or less often if that would take over this share of the time.
_FINDINGS_SECONDS, _FINDINGS_SHARE = 1.0, 0.05
_SHARE_OF_BUDGET = 0.1

_KILLED = (
    "the program was killed, or is still running. The file holds the findings so far, and only "
    "the latest steps at which the graph changed"
)


class Checkpointer:
    """Records from now on, and calls `stop` before the pass that would exceed `stop_after` steps.

    `keep` is given a checkpoint before each pass whose graph is new, when the findings change, and
    when a rank stands still. If new graphs are routine, as in a GAN, they wait for the next look at
    the findings. A run with an `announcer` is being followed by its user, so its checkpoints also
    say how far it has got.
    """

    def __init__(
        self,
        arguments: dict[str, Any],
        keep: Callable[[Recording], None] | None,
        stop_after: int | None = None,
        stop: Callable[[], None] = sys.exit,
        announcer: Announcer | None = None,
    ) -> None:
        options = Options(**{name: arguments[name] for name in arguments.keys() - {"ignore"}})
        probes = [announcer] if announcer else []
        self.live = record_with(options, *probes, ignore=arguments.get("ignore", ()))
        self._announcer = announcer
        self._share = min(_FINDINGS_SHARE, (options.overhead or 1) * _SHARE_OF_BUDGET)
        self._progress: list[Fact] = []
        self._thread = threading.get_ident()
        self._keep, self._stop_after, self._stop = keep, stop_after, stop
        self._changes: deque[Step] = deque(maxlen=CHECKPOINT_STEPS)
        self._findings: list[Finding] = []
        self._facts: list[Fact] = []
        self._keys: list[GraphKey] = []
        self._environment: dict[str, str | int] = {}
        self._latest, self._count, self._change_count = -1, 0, 0
        self._stopped = self._finished = False
        self._kept_news = self._news()
        self._may_lag = False
        """Whether the last checkpoint told its readers that later changes may be missing."""
        self._keeping = threading.Lock()
        before_each_backward(self.live, self._before_backward)
        after_each_step(self.live, self._settle)
        if keep is not None:
            before_new_collectives(self.live, self._before_collective)
        follow_training(self.live)
        self.live.__enter__()
        if keep is not None or announcer is not None:
            _thread.start_new_thread(self._follow_findings, ())

    def finish(self, reason: str | None, *, was_stopped: bool = False) -> Recording:
        """Return the recording. `was_stopped` says that graphscope, not the program, ends the run.

        Only the thread that started the recording can stop it. Another reads it as it stands.
        """
        self._finished, live = True, self.live
        if is_home := threading.get_ident() == self._thread:
            live.__exit__()
        else:
            keep_off_devices()
        # A signal may have come because a device is stuck, so there is no waiting for it then.
        seen = read_now(live) if reason or not is_home else live
        steps = [step for step in seen.steps if is_whole(step.nodes)]
        if self._stopped:
            steps = [step for step in steps if step.index <= self._latest]
        # A signal that arrives while a step is being closed loses it, but its graph must stay.
        lost = [step for step in self._changes if not steps or step.index > steps[-1].index]
        return revised(
            seen,
            steps=[*steps, *lost],
            incomplete=live.incomplete or reason,
            environment={**self._environment, **live.environment}
            | ({STOPPED: 1} if was_stopped else {}),
        )

    def before_another_recording(self, action: Callable[[], None]) -> None:
        """Call `action` when the program itself enters `gs.record()`."""
        kind: Any = type(self.live)
        enter = kind.__enter__

        def entering(recording: Recording) -> Any:
            kind.__enter__ = enter
            action()
            return enter(recording)

        kind.__enter__ = entering

    def _before_backward(self, step: Step) -> None:
        """Count a step, or stop before one too many, and save its graph if that is new."""
        if step.index != self._latest:
            if self._count == self._stop_after:
                self._stopped = True
                self._stop()
                return
            self._count += 1
        if is_new := self._is_new(step):
            if self._changes and self._changes[-1].index == step.index:
                self._changes.pop()
            self._changes.append(step)
            # By its end, a program may have destroyed the process group that knows its rank.
            self._environment |= self.live.environment
        self._latest = step.index  # Only now may the other thread vouch for its graph.
        if is_new:
            self._checkpoint_change()

    def _before_collective(self, logs: list[GroupLog]) -> None:
        """Save the log of collectives before a new kind of one is made.

        Gloo aborts the process if another rank's collective is of another size.
        """
        self._environment |= self.live.environment  # A rank that never trains must be known too.
        if self._changes:
            self._checkpoint(logs)

    def _is_new(self, step: Step) -> bool:
        """Return whether the graph so far differs from the last step's at the same pass.

        A step's graph grows with each pass, so a pass is held against its like a step ago.
        """
        key, earlier = graph_key(step), step.passes - 1
        if self._keys[earlier : earlier + 1] == [key]:
            return False
        self._keys[earlier:] = [key]
        return True

    def _settle(self, step: Step) -> None:
        """Swap a change for its finished self. Reentrant checkpoints add nodes in backward."""
        for position, before in enumerate(self._changes):
            if before.index == step.index:
                self._changes[position] = step
                if graph_key(step) != graph_key(before):
                    self._checkpoint_change()
                return

    def _checkpoint_change(self) -> None:
        """Save a changed graph at once, unless the graph keeps changing.

        A write before each pass took a third of a GAN's time, so it is left to the other thread.
        That one runs on while a rank hangs.
        """
        self._change_count += 1
        if not (self._may_lag and _are_routine(self._changes)):
            self._checkpoint()

    def _follow_findings(self) -> None:
        """Work the findings out about once a second, and save a checkpoint if there is news.

        It has a thread of its own, because a program that swaps or hangs may not step again.
        """
        keep_off_devices()
        cost = 0.0
        while True:
            time.sleep(max(_FINDINGS_SECONDS, cost / self._share))
            if self._finished:
                return
            began = time.thread_time()
            with suppress(Exception):  # It is tried again, and the final save reports a fault.
                now = read_now(self.live)
                # The other ranks may be waiting for this one, or it for them.
                still = now.facts.of(Standstill)
                self._facts = [*still, *now.facts.of(GroupLog)] if still else []
                self._findings = now.findings
                # A file is named by its rank, also while `start` is yet to come.
                for name, fact in now.environment.items():
                    self._environment.setdefault(name, fact)
                if self._announcer is not None:
                    self._progress = [*now.facts.of(Time), *now.facts.of(Curve)]
                    self._announcer.review(now.findings)
                if self._news() != self._kept_news:
                    self._checkpoint()
            cost = time.thread_time() - began

    def _news(self) -> object:
        """Return the things whose change is worth a new checkpoint."""
        iterations = sum(fact.iterations for fact in self._progress if isinstance(fact, Time))
        return self._change_count, self._findings, self._facts, iterations

    def _checkpoint(self, logs: Sequence[GroupLog] = ()) -> None:
        """Hand `keep` the latest changes of the graph, with the findings as last worked out."""
        if self._keep is None:
            return
        with self._keeping:
            # These come first, so that no step is vouched for that begins after the copy.
            self._kept_news, latest = self._news(), max(self._latest, 0)
            changes = self._changes.copy()
            self._may_lag = _are_routine(changes)
            checkpoint = Recording(
                changes,
                findings=self._findings,
                incomplete=self.live.incomplete or _KILLED,
                lost=self.live.lost,
                facts=[*(logs or self._facts), *self._progress],
                environment={**self._environment, CHECKPOINT: latest}
                | ({LAGS: 1} if self._may_lag else {}),
            )
            self._keep(checkpoint)


def _are_routine(changes: deque[Step]) -> bool:
    """Return whether the graph has lately changed every few steps."""
    is_full = len(changes) == CHECKPOINT_STEPS
    return is_full and changes[-1].index - changes[0].index < _ROUTINE_STEPS
