"""The ranks of a distributed job, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from graphscope._data.edits import Diff
from graphscope._data.recording import Recording
from graphscope._data.result import Result
from graphscope._data.step import Step
from graphscope._data.words import spans

CHECKPOINT = "checkpoint"
"""In a recording's environment: the step before whose backward it was saved, as a precaution."""
LAGS = "lags"
"""In a checkpoint's environment: the graph kept changing, so later changes may not be saved yet."""
MERGED = "merged_ranks"
"""In the environment of a recording that stands for a job: how many ranks went into it."""
STOPPED = "stopped"
"""In a recording's environment: graphscope ended the program, which had more to do."""
NO_FILE = " left no file"
"""In a job's `incomplete`, this follows the ranks that are missing."""
WHOLE_JOB = "The job's name, without the rank, stands for all of its ranks."


def lone_rank(recording: Recording) -> str | None:
    """Return "rank 0 of 4" for a recording that is one rank of several, and None for any other."""
    rank, size = (recording.environment.get(name) for name in ("rank", "world_size"))
    return f"rank {rank} of {size}" if rank is not None and size not in (None, 1) else None


def missing_ranks(job: Recording) -> str | None:
    """Name the ranks that a job lacks, as in "rank 1 and rank 3", or return None."""
    ranks, has_gap, _ = (job.incomplete or "").partition(NO_FILE)
    return ranks if has_gap and MERGED in job.environment else None


def doubt_about_ranks(runs: Sequence[Recording | None], names: Sequence[str]) -> str | None:
    """Say which ranks the first of these runs that lacks any is without."""
    for run, name in zip(runs, names, strict=True):
        if ranks := run and missing_ranks(run):
            return f"{ranks} of {name}{NO_FILE}"
    return None


def has_ended(recording: Recording) -> bool:
    """Whether the program ran to its end, and so was never going to make another collective."""
    return recording.incomplete is None and STOPPED not in recording.environment


class GraphKey(NamedTuple):
    """Two experts of one shape give one fingerprint, but a rank that picks the other hangs DDP."""

    fingerprint: str
    parameters: str
    """A digest of the names."""


def used_parameters(step: Step) -> set[str]:
    return {name for name in step.nodes.structure.parameter.values if name is not None}


def graph_key(step: Step) -> GraphKey:
    names = ascii(sorted(used_parameters(step))).encode()
    return GraphKey(step.fingerprint, blake2b(names, digest_size=8).hexdigest())


def ranks_named(ranks: Sequence[int]) -> str:
    """Ranks in a sentence: "rank 1", "rank 1 and rank 5", or "ranks 0 and 2–7"."""
    if len(ranks) <= 2:
        return " and ".join(f"rank {rank}" for rank in ranks)
    return f"ranks {spans(ranks, most=12)}"


@dataclass(frozen=True)
class RankGroup:
    """Ranks with one graph. `diff` leads from the largest group's graph to theirs.

    It is None for that group itself, and for the smallest groups when there are many.
    """

    ranks: tuple[int, ...]
    fingerprint: str
    nodes: int
    parameters: int
    diff: Diff | None


@dataclass(frozen=True)
class UnevenUse:
    """Parameters that are in the graphs of some ranks, but not of others."""

    parameters: tuple[str, ...]
    used_by: tuple[int, ...]
    unused_by: tuple[int, ...]


@dataclass(frozen=True)
class Pace:
    """A rank's medians over its steps, less the first if there are more.

    `own_seconds` is the sum of the other three, less the time of backward's last node. That is
    where a rank waits for the others, so whole steps take the same time on every rank.
    """

    rank: int
    own_seconds: float
    idle_seconds: float | None
    forward_seconds: float | None
    backward_seconds: float | None


@dataclass(frozen=True, order=True)
class Ending:
    """Ranks whose recordings end alike: the last step, and why it is the last, if that is known."""

    ranks: tuple[int, ...]
    step: int | None
    reason: str | None


@dataclass(frozen=True)
class Ranks(Result):
    """The ranks at `step`: where their graphs differ most tellingly, or else at the last."""

    ranks: tuple[int, ...]
    world_size: int | None
    missing: tuple[int, ...]
    step: int
    differing_steps: tuple[int, ...]
    groups: tuple[RankGroup, ...]
    """The largest comes first."""
    uneven: tuple[UnevenUse, ...]
    typical: Pace | None
    stragglers: tuple[Pace, ...]
    """The slowest comes first."""
    endings: tuple[Ending, ...]
    killed: tuple[int, ...]
    """Ranks known only from what they saved before a backward pass."""

    @property
    def identical(self) -> bool:
        """Whether no two graphs that were seen differ. It says nothing of `unseen` ranks."""
        return not self.differing_steps

    @property
    def unseen(self) -> tuple[int, ...]:
        """The ranks that left no file, or whose graph at `step` is unknown."""
        compared = {rank for group in self.groups for rank in group.ranks}
        return tuple(sorted({*self.ranks, *self.missing} - compared))
