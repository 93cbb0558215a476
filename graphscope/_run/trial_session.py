"""One recorded process of a trial, which reports to the command instead of writing a file."""

from __future__ import annotations

import _thread
import os
import pickle
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphscope._run.console import flush_streams
from graphscope._run.link import Link
from graphscope._run.messages import Question, Report, Status
from graphscope._run.orders import Orders
from graphscope._run.own_imports import OwnImports
from graphscope._run.preparation import generators_on_our_seed
from graphscope._run.session import Session
from graphscope._run.tracer import Tracer

if TYPE_CHECKING:
    from graphscope._capture import Handover
    from graphscope._data.recording import Recording
    from graphscope._run.pacer import Pacer

_STATUS_SECONDS = 0.25


class TrialSession(Session):
    """It is its own destination, and connects once the program has imported torch.

    When the trial has seen enough, the process stops for good, unless `goes_on` returns true.
    """

    announces = False

    takes_checkpoints = True
    is_child = False

    def __init__(self, orders: Orders, goes_on: Callable[[Status], bool] = lambda _: False) -> None:
        super().__init__(orders, self)
        self._goes_on = goes_on
        self._link: Link | None = None
        self._pacer: Pacer | None = None
        self._status = Status()
        self._handover: Handover | None = None
        self._tracer: Tracer | None = None
        if orders.traces_until is not None:
            self._tracer = Tracer(self._is_trace_over, seeks_draw=orders.seeks_first_draw)

    def keep(self, checkpoint: Recording) -> None:
        if checkpoint.steps:
            self._tell(Report(checkpoint, self._status))

    def save(self, recording: Recording) -> bool:
        if self._link is None:
            return True
        imports = (finder for finder in sys.meta_path if isinstance(finder, OwnImports))
        report = Report(
            recording,
            self._pacer.status() if self._pacer else self._status,
            is_final=True,
            was_stopped=self._was_stopped,
            crash=self._pacer.crashes.latest if self._pacer else None,
            seeded=generators_on_our_seed(),
            wrong_import=next((finder.problem() for finder in imports), None),
            handover=self._handover,
            trace=self._tracer and self._tracer.finish(),
        )
        self._tell(report)
        return True

    def _record(self) -> None:
        super()._record()
        if self._link is not None and self._pacer is None:  # Nothing would see it, or end it.
            self._stop()

    def _begin_recording(self) -> None:
        self._link = Link(self._orders)
        from graphscope._capture import Handover, add_probe
        from graphscope._run.pacer import Pacer

        super()._begin_recording()
        assert self._checkpointer is not None
        if self._orders.arguments.get("trial"):
            from graphscope._experiments import EXPERIMENTS

            for experiment in EXPERIMENTS:
                add_probe(self._checkpointer.live, experiment)
        make = partial(Pacer, orders=self._orders, agree=self._agree, stop=self._stop)
        self._pacer = add_probe(self._checkpointer.live, make)
        _thread.start_new_thread(self._send_statuses, (self._pacer, self._checkpointer.live))
        if path := self._orders.handover:
            self._handover = Handover.active = pickle.loads(Path(path).read_bytes())

    def _is_trace_over(self) -> bool:
        updates = self._pacer.context.loop.updates if self._pacer else 0
        return updates > (self._orders.traces_until or 0)

    def _stop(self) -> None:
        """Report, and wait to be killed. An exception could be caught, or leave a Pool waiting."""
        self._was_stopped = True
        if self._pacer is not None:
            self._pacer.crashes.latest = None  # It is still training.
            if self._goes_on(self._pacer.status()):
                return
        self.finish(None)
        flush_streams()
        while True:
            with suppress(BaseException):  # A signal handler of the program's may raise.
                time.sleep(_STATUS_SECONDS)

    def _agree(self, topic: Hashable, opinion: bool) -> bool:
        return self._tell(Question(topic, opinion))

    def _send_statuses(self, pacer: Pacer, live: Recording) -> None:
        """In a thread of its own, which can still report when the program hangs."""
        while self._saved is None:
            self._status = pacer.status()
            # Once the recorder has failed, the pacer hears of no more steps.
            if self._tell(self._status) or live.incomplete:
                self._was_stopped = True
                self._save(None)
                return
            time.sleep(_STATUS_SECONDS)

    def _tell(self, message: object) -> bool:
        assert self._link is not None
        try:
            return bool(self._link.ask(message))
        except (EOFError, OSError):  # The command was killed, and this process is about to be.
            os._exit(1)
