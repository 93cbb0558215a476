"""What the processes of a trial tell the command that started it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from graphscope._run.orders import TurnEnd

if TYPE_CHECKING:
    from graphscope._data.location import Location
    from graphscope._data.recording import Recording


class Status(NamedTuple):
    """Where a process stands, a few times a second. The answer says whether to report at once."""

    phase: str = "start-up"
    iterations: int = 0
    epochs: int = 0
    updates: int = 0
    steps: int = 0
    seconds: float | None = None
    """How much of the budget is spent. None until the first step that counts has ended."""
    stuck_at: Location | None = None
    """The line at which it has stood for far longer than ever before, if it has."""

    @property
    def work(self) -> int:
        """A count that grows for as long as the process trains."""
        return self.steps + self.iterations

    @property
    def turn_end(self) -> TurnEnd:
        """The kind of call that has ended the cycles of its loop so far."""
        return "update" if self.updates else "backward" if self.steps else "grad"


class Question(NamedTuple):
    """A decision that all processes must share. The answer is the opinion of the first to ask."""

    topic: Hashable
    opinion: bool

    @property
    def is_about_stopping(self) -> bool:
        """Whether the topic is a count of iterations. Otherwise it is a place in an epoch."""
        return isinstance(self.topic, int)


class Crash(NamedTuple):
    """An exception that came out of the training loop, with no step after it."""

    kind: str
    text: str
    location: Location | None
    may_need_whole_epochs: bool
    """Whether an epoch that was cut short can have caused it."""


class Report(NamedTuple):
    """A process's recording so far, in case it is killed, or else its last."""

    recording: Recording
    status: Status
    is_final: bool = False
    was_stopped: bool = False
    """Whether the trial ended the process, rather than the process itself."""
    crash: Crash | None = None
    seeded: tuple[str, ...] = ()
    """The random generators that it used with graphscope's seed."""
    wrong_import: str | None = None
    """Why its modules are not those of its own revision."""
    handover: Any = None
    trace: Any = None
    """This `Trace` and that `Handover` are there if the orders asked for them."""


class Reply(NamedTuple):
    """What a paused program has measured. The answer is the next measurement."""

    result: Any = None
    steps: int = 0
    ended: bool = False
    failure: str | None = None
