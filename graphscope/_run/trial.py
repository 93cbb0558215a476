"""Follows one recorded start of a program from outside, until there is enough to judge."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from graphscope._data.check import ShortenedEpochs, capture_failed, is_empty
from graphscope._data.ranks import lone_rank
from graphscope._data.recording import Recording, revised
from graphscope._ranks.job import as_runs
from graphscope._run.console import say
from graphscope._run.launch import Launch
from graphscope._run.messages import Crash, Question, Report, Status
from graphscope._run.termination import reason_for

# Once the budget is spent, processes get this long to finish their iteration.
GRACE_SECONDS = 15.0
# Working the findings out takes seconds for a large model. A process that holds the interpreter's
# lock never answers.
_REPORT_SECONDS = 60.0
# Progress is told after this long, and then at intervals that grow with the time so far.
_PROGRESS_SECONDS, _PROGRESS_SHARE = 10.0, 0.1

Decisions = dict[Hashable, bool]
"""Where epochs and the trial ended. A trial that is given another's follows them."""


@dataclass(frozen=True)
class Outcome:
    """What became of one start."""

    reports: list[Report]
    """One for each process that trained, by rank. If none did, for each that recorded anything."""
    failure: str | None
    """Why the program did not get as far as it should: a crash, a stall or an interruption."""
    advice: str | None
    """What to do about the failure, where a flag may help."""
    crash: Crash | None
    has_failed_itself: bool
    """Whether the failure came from the program, rather than from a limit or the user."""

    @property
    def recordings(self) -> list[Recording]:
        return [report.recording for report in self.reports]

    @cached_property
    def run(self) -> Recording:
        """The ranks of a job as one recording, or else that of the first process."""
        return as_runs(self.recordings)[0]

    @property
    def may_need_whole_epochs(self) -> bool:
        """Whether the program failed in a way that shortening its epochs can have caused."""
        is_certain = self.crash is not None and not self.crash.may_need_whole_epochs
        return self.has_failed_itself and bool(self._shortened) and not is_certain

    @property
    def _shortened(self) -> list[ShortenedEpochs]:
        return [epochs for each in self.recordings for epochs in each.facts.of(ShortenedEpochs)]

    @property
    def _wanted_endless_loader(self) -> bool:
        """Whether it failed by asking for more of a loader that never said it would end.

        In a generator, Python turns StopIteration into a RuntimeError whose message names it.
        """
        said = self.crash.text if self.crash else self.failure or ""
        return said.endswith("StopIteration") and any(not each.length for each in self._shortened)

    def got_past(self, failed: Outcome) -> bool:
        """Return whether this start ran to its end, or beyond the epoch in which another failed.

        The epoch of an endless loader has no end to get past.
        """
        if failed._wanted_endless_loader:
            return True
        failed_in = max(report.status.epochs for report in failed.reports)
        return all(r.status.epochs > failed_in for r in self.reports if r.was_stopped)


def follow(
    launch: Launch,
    timeout: float,
    *,
    decisions: Decisions | None = None,
    is_interrupted: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Answer a program's processes until they have all reported, or no longer can.

    Args:
        launch: the running program. It is the caller's to close.
        timeout: the longest wait for a backward pass.
        decisions: those of earlier trials, to be followed and added to.
        is_interrupted: says whether the user wants an answer now.
    """
    trial = _Trial(launch, timeout, {} if decisions is None else decisions)
    cut_short = trial.follow(is_interrupted)
    bad_exit = None if cut_short else launch.failure
    reports = _telling(list(trial.reports.values()), has_succeeded=launch.exit_code == 0)
    crash = next((report.crash for report in reports if report.crash), None)
    reasons = (report.recording.incomplete for report in trial.reports.values())
    raised = next((r for r in reasons if r and r.startswith("the program ended with")), None)
    failure = _described(crash) if crash else bad_exit and (raised or bad_exit)
    return Outcome(
        reports,
        failure=failure or cut_short,
        advice=None if failure else trial.advice,
        crash=crash,
        has_failed_itself=bool(failure),
    )


class _Trial:
    """The command's side of one start: what each process last said, and the deadlines."""

    def __init__(self, launch: Launch, timeout: float, decisions: Decisions) -> None:
        self.reports: dict[object, Report] = {}
        self.advice: str | None = None
        self._launch, self._orders, self._timeout = launch, launch.orders, timeout
        self._decisions = decisions
        self._stops: Decisions = {}
        self._running: dict[object, Status] = {}
        """The processes that have yet to give their last report."""
        self._began = self._stepped_at = self._told_at = time.monotonic()
        self._deadline = math.inf
        self._has_stopped = self._wants_reports = False

    def follow(self, is_interrupted: Callable[[], bool]) -> str | None:
        """Return once the program may be ended, with the reason if that is too early."""
        while self._launch.exit_code is None:
            if self._has_stopped and not any(status.work for status in self._running.values()):
                return None
            now = time.monotonic()
            if is_interrupted():
                return self._collect("it was interrupted")
            if now - self._stepped_at > self._timeout:
                return self._collect(self._stall())
            if now > self._deadline:
                return self._collect(None if self._has_stopped else self._hang())
            self._listen()
            self._tell_progress()
        return self._collect(None)

    def _listen(self) -> None:
        """Take the messages that have come, and answer each."""
        for member, message in self._launch.messages():
            answer = self._wants_reports
            if message is None:
                self._running.pop(member, None)
            elif isinstance(message, Question):
                answer = self._decisions.setdefault(*message)
                if message.is_about_stopping:  # A far slower program need not get as far.
                    answer |= self._stops.setdefault(*message)
            elif isinstance(message, Status):
                self._note(member, message)
            elif not isinstance(message, Report):  # A rank is ready to be timed, and can wait.
                continue
            else:
                self.reports[member] = message
                if message.is_final:
                    self._running.pop(member, None)
                if message.was_stopped:
                    self._has_stopped = True
                    self._end_soon()
            self._launch.answer(member, answer)

    def _note(self, member: object, status: Status) -> None:
        if member in self.reports and self.reports[member].is_final:
            return
        if status.work != self._running.get(member, Status()).work:
            self._stepped_at = time.monotonic()
        self._running[member] = status
        # A trial that must reach some iteration may take longer than its budget.
        budget = None if self._orders.fewest_iterations else self._orders.seconds
        if budget is not None and (status.seconds or 0) > budget:
            self._end_soon()

    def _end_soon(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + GRACE_SECONDS)

    def _collect(self, reason: str | None) -> str | None:
        """Ask the processes that are left for their recordings as they stand."""
        self._wants_reports, deadline = True, time.monotonic() + _REPORT_SECONDS
        while self._running and time.monotonic() < deadline:
            self._listen()
        return reason

    def _stall(self) -> str:
        self._launch.show_stack()
        reason = self._hang() or f"it stalled, with no backward pass for {self._timeout:g} s"
        self.advice = "If it only needs longer, raise --timeout."
        return reason

    def _hang(self) -> str | None:
        places = {str(status.stuck_at) for status in self._running.values() if status.stuck_at}
        if not places:
            return None
        self.advice = "If it only needs longer there, raise --seconds."
        return f"it stood still at {' and '.join(sorted(places))}"

    def _tell_progress(self) -> None:
        now, budget = time.monotonic(), self._orders.seconds
        if now - self._told_at < max(_PROGRESS_SECONDS, _PROGRESS_SHARE * (now - self._began)):
            return
        self._told_at = now
        if self.reports and not self._running:  # The program is ending.
            return
        status = max(self._running.values(), key=lambda each: each.work, default=Status())
        parts = [status.phase, f"iteration {status.iterations:,}"]
        parts += [f"epoch {status.epochs:,}"] * bool(status.epochs)
        if status.seconds is None:
            left = self._timeout - (now - self._stepped_at)
            parts = [status.phase, f"waiting up to {left:.0f} s more for a backward pass"]
        elif budget is not None:
            parts.append(f"{max(budget - status.seconds, 0):.0f} s left")
        say(f"{self._launch.version.name}: {', '.join(parts)}")


def _telling(reports: list[Report], *, has_succeeded: bool) -> list[Report]:
    """Leave out launchers and helpers, and put ranks in order."""
    trained = [report for report in reports if any(s.passes for s in report.recording.steps)]
    if any(lone_rank(report.recording) for report in trained):  # A rank may hang before it trains.
        trained = [r for r in reports if lone_rank(r.recording) or any(r is t for t in trained)]
    chosen = trained or [report for report in reports if _has_news(report.recording)]
    # A Pool ends its idle workers by a signal, and that is no fault of a program that succeeds.
    harmless = reason_for(signal.SIGTERM) if has_succeeded else None
    return [
        report._replace(recording=revised(report.recording, incomplete=None))
        if harmless and report.recording.incomplete == harmless
        else report
        for report in sorted(chosen, key=lambda r: int(r.recording.environment.get("rank", 0)))
    ]


def _has_news(recording: Recording) -> bool:
    has_values = any(step.values for step in recording.steps)
    return has_values or not is_empty(recording) or capture_failed(recording.incomplete)


def _described(crash: Crash) -> str:
    return f"training ended with {crash.kind}" + (f" at {crash.location}" if crash.location else "")
