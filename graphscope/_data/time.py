"""Where a run's time went."""

from dataclasses import dataclass
from typing import Literal, get_args

from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.result import Result

Phase = Literal["start-up", "data", "forward", "backward", "update", "evaluation", "other"]
PHASES: tuple[Phase, ...] = get_args(Phase)
TRAINING_PHASES: tuple[Phase, ...] = ("data", "forward", "backward", "update", "other")
"""The phases that an iteration consists of."""

Activity = Literal["other", "saving", "by parameter", "forced wait"]
"""What a line did: run `torch.save`, write many single weights, or wait for a GPU in every step."""


@dataclass(frozen=True)
class PhaseTime:
    phase: Phase
    seconds: float


@dataclass(frozen=True)
class LineTime:
    """The time that one line took in one phase, estimated from samples of the stack."""

    location: Location
    phase: Phase
    seconds: float
    activity: Activity = "other"


@dataclass(frozen=True)
class LoaderTime:
    """How long the loop waited for the loader that one line iterates over."""

    location: Location | None
    workers: int
    seconds: float
    batches: int
    trains: bool
    busy_seconds: float = 0.0
    """The part of the wait in which the loop's own thread computed, and did not sleep or read."""
    is_shortened: bool = False
    """Whether a trial ended one of its epochs early."""
    longest_waits_seconds: float = 0.0
    """The longest single wait of each epoch, added up."""


@dataclass(frozen=True, repr=False)
class Time(Fact, Result):
    """The wall time of a run by phase and by line, without what watching it cost."""

    by_phase: tuple[PhaseTime, ...]
    lines: tuple[LineTime, ...] = ()
    """The slowest first."""
    own_seconds: float = 0.0
    """What graphscope's own work took, which is in no other figure."""
    iterations: int = 0
    epochs: int = 0
    evaluations: int = 0
    updates: int = 0
    loaders: tuple[LoaderTime, ...] = ()
    worker_lines: tuple[LineTime, ...] = ()
    """Where the loaders' workers spent their time, added up over all of them. The slowest first."""
    cores: int = 1
    """How many cores the process was allowed to use."""
    idle_seconds: float | None = None
    """How long a GPU stood idle between steps, going by the typical recorded step."""

    @property
    def seconds(self) -> float:
        """The whole time, from the start of the recording to its end."""
        return sum(self.phases.values())

    @property
    def phases(self) -> dict[str, float]:
        """Seconds by phase. They add up to `seconds`."""
        return dict.fromkeys(PHASES, 0.0) | {part.phase: part.seconds for part in self.by_phase}

    @property
    def training_seconds(self) -> float:
        """The time of all iterations: everything but start-up and evaluation."""
        return sum(part.seconds for part in self.by_phase if part.phase in TRAINING_PHASES)

    @property
    def forced_waits(self) -> list[LineTime]:
        """The lines that make the host wait for a GPU in every step, the slowest first."""
        return [line for line in self.lines if line.activity == "forced wait"]

    def __repr__(self) -> str:
        return f"<Time: {self.seconds:.3g} s, {self.iterations:,} iterations>"
