"""What `graphscope check` answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphscope._data.facts import Fact
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.result import Result

# Rules that compare one update with the next need three to tell a habit from an accident.
FEWEST_UPDATES = 3


@dataclass(frozen=True)
class ShortenedEpochs(Fact):
    """A trial ended the epochs that one line begins early. The counts are those of the first."""

    location: Location | None
    batches: int
    length: int | None
    """How many batches a whole epoch has, if the loader says."""


@dataclass(frozen=True)
class Seen:
    """How much of a training run a check saw. A recording without a loop leaves the counts None."""

    iterations: int | None = None
    epochs: int | None = None
    evaluations: int | None = None
    processes: int = 1
    loss: tuple[float, float] | None = None
    """The mean over the first tenth of the run, and over the last."""
    untrained: tuple[str, ...] = ()
    """The largest parts of the model in which no weight was seen to change."""
    shortened: tuple[ShortenedEpochs, ...] = ()


@dataclass(frozen=True)
class Check(Result):
    """The verdict on a run: it has passed, it has failed, or neither can be told."""

    findings: tuple[Finding, ...]
    ignored: int
    incomplete: str | None
    """Why finding nothing would prove nothing, as after a crash or too few updates."""
    steps: int
    unchecked: Mapping[str, str]
    """The kinds that the recording could not have shown, each with the reason."""
    advice: str | None = None
    """What to do about `incomplete`."""
    seen: Seen = Seen()
    changed_files: tuple[str, ...] = ()
    """The user's files that the program changed although they were guarded."""
    notes: tuple[str, ...] = ()
    exception: str | None = None
    """The type and message of what ended training. The message may quote data."""

    @property
    def passed(self) -> bool:
        return not self.failed and self.incomplete is None

    @property
    def failed(self) -> bool:
        """Whether there is a warning or an error. An incomplete check can be neither."""
        return any(finding.severity != "note" for finding in self.findings)


def capture_failed(incomplete: str | None) -> bool:
    """Whether the reason is a fault of graphscope's, rather than the way the program ended."""
    return incomplete is not None and incomplete.startswith("graphscope failed")


def is_empty(recording: Recording) -> bool:
    return not recording.findings and not any(s.passes or s.nodes for s in recording.steps)
