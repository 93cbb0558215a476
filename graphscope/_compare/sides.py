"""One side of a comparison of programs, over all of its starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from graphscope._compare.program import StepFunction
from graphscope._data.check import ShortenedEpochs
from graphscope._data.comparison import Script
from graphscope._data.recording import why_incomplete
from graphscope._run.launch import Launch, Version
from graphscope._run.messages import Reply
from graphscope._run.orders import Orders
from graphscope._run.process import CannotRun, Process
from graphscope._run.trial import Decisions, Outcome, follow

T = TypeVar("T")

_NOTHING_SEEN = "it ended without a backward pass or any other call of a model"
_NO_TURN = "it does not train in the thread that imports torch, so it cannot be paused for timing"


class NeedsWholeEpochs(CannotRun):
    """A side has failed after one of its epochs was ended early."""

    def __init__(self, name: str, outcome: Outcome) -> None:
        super().__init__(name, f"{outcome.failure}")
        self.name, self.outcome = name, outcome

    def check_rerun(self, sides: "list[ProgramSide]") -> None:
        """Raise unless the side has got past its failure with whole epochs, which excuses that."""
        if not all(side.opening.got_past(self.outcome) for side in sides if side.name == self.name):
            raise CannotRun(
                self.name,
                f"{self.outcome.failure} when epochs were short, and whole ones did not get as "
                "far. If the shortening caused that, pass --whole-epochs",
            )


class ProgramSide:
    """A `Runner` that calls `restart` when its program comes to its end."""

    def __init__(self, version: Version, timeout: float, restart: Callable[[], None]) -> None:
        self.name = version.name
        self.opening: Outcome
        """Its first start, as far as its values were followed."""
        self.starts = self.steps = 0
        self.length: int | None = None
        """How many steps the program has, once it has been seen to end."""
        self.graph_varies = self.values_vary = False
        self.changed_files: set[Path] = set()
        self._version, self._timeout, self._restart = version, timeout, restart
        self._process: Process | None = None

    @property
    def ranks(self) -> int:
        """How many processes train together."""
        recordings = self.opening.recordings
        return min(int(recordings[0].environment.get("world_size", 1)), len(recordings))

    @property
    def iterations(self) -> int:
        """How many its first start ran while it was recorded."""
        return self.opening.reports[0].status.iterations

    @property
    def trains(self) -> bool:
        return any(step.passes for step in self.opening.recordings[0].steps)

    def record(self, orders: Orders, decisions: Decisions) -> Outcome:
        """Start the program, and record it. If it is then paused, its turns go on from there."""
        self.stop()
        self._process = process = Process(Launch(self._version, orders), self._timeout)
        outcome = follow(process.launch, self._timeout, decisions=decisions)
        if outcome.may_need_whole_epochs:
            raise NeedsWholeEpochs(self.name, outcome)
        problems = (r.wrong_import or why_incomplete(r.recording) for r in outcome.reports)
        if problem := outcome.failure or next(filter(None, problems), None):
            process.fail(f"{problem}. {outcome.advice or ''}".rstrip(". "))
        if not outcome.reports or not outcome.recordings[0].steps:
            process.fail(_NOTHING_SEEN)
        first, *others = outcome.reports
        self.steps = first.status.iterations
        # A job gives its port back, in case the other side wants the same.
        if others or not first.was_stopped:
            self.stop()
        return outcome

    def prepare_for_turns(self, *, is_seeded: bool) -> None:
        """Count a start for timing, and start the program unless it is paused."""
        self.starts += 1
        if self._process is None:
            turn_end = self.opening.reports[0].status.turn_end
            orders = Orders(is_seeded=is_seeded, takes_turns=True, turn_end=turn_end)
            self._process = Process(Launch(self._version, orders), self._timeout, self.ranks)
            self.steps = 0

    def stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.launch.close()
            self.changed_files.update(process.launch.changed_files)

    def run(self, measure: Callable[[StepFunction], T]) -> T:
        """Apply a measurement to the next steps. What follows the last step runs at most once."""
        if self.steps == self.length or (reply := self._ask(measure)).ended:
            if self.length is None:
                self._running.fail(_NO_TURN)
            self._restart()
            reply = self._ask(measure)
        if reply.ended:
            self._running.fail("it ended sooner when it was started again")
        result: T = reply.result
        return result

    def warm_up(self, count: int) -> None:
        if count:
            self._ask(partial(_run_steps, count=count))

    def script(self, *, is_seeded: bool) -> Script:
        """Describe the side for the report."""
        report = self.opening.reports[0]
        return Script(
            starts=self.starts,
            steps=self.length,
            seeded="torch" not in report.seeded,
            environment=report.recording.environment,
            graph_varies=self.graph_varies,
            values_vary=self.values_vary,
            given_seeds=report.seeded if is_seeded else None,
            shortened=bool(report.recording.facts.of(ShortenedEpochs)),
            changed_files=tuple(sorted(map(str, self.changed_files))),
        )

    @property
    def _running(self) -> Process:
        assert self._process is not None
        return self._process

    def _ask(self, measure: Callable[[Any], object]) -> Reply:
        reply = self._running.ask(measure)
        if reply.ended:
            self.length = reply.steps or self.steps or None
        else:
            self.steps = reply.steps
        return reply


def _run_steps(step: StepFunction, count: int) -> None:
    """Run in the side's own process."""
    for _ in range(count):
        step()
