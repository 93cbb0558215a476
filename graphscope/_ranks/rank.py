"""One rank of a job, as merging and the rules between ranks read it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from graphscope._data.collectives import Group, Wrapper
from graphscope._data.reach import reach
from graphscope._data.recording import Recording
from graphscope._file import load
from graphscope._values.run import HELD, Row, Run

_RANK_IN_NAME = re.compile(r"rank[_-]?(\d{1,7})(?!\d)", re.IGNORECASE)
_MOST_RANKS = 10_000_000


class Rank:
    def __init__(self, number: int, recording: Recording) -> None:
        self.number, self.recording = number, recording

    @cached_property
    def rows(self) -> list[Row]:
        return Run(self.recording.steps).rows

    @cached_property
    def groups(self) -> set[Group]:
        """The process groups within which its wrappers keep weights equal."""
        return {wrapper.group for wrapper in self.recording.facts.of(Wrapper)}

    @cached_property
    def trained_on(self) -> set[Row]:
        """The rows of the forward passes that led to a loss, unlike logging or evaluation."""
        losses = (row for row in self.rows if row.role == "loss")
        return reach(losses, follows=lambda row, i: row.role not in HELD and i.step is row.step)

    @cached_property
    def work(self) -> dict[int, dict[Row, None]]:
        """By step, the weights and all that is computed from them on the way to the loss."""
        steps: dict[int, dict[Row, None]] = defaultdict(dict)
        for row in sorted(self.trained_on):
            if row.role == "weight" or steps[row.step.index].keys() & row.inputs:
                steps[row.step.index][row] = None
        return steps

    @cached_property
    def named(self) -> dict[tuple[str, str], dict[int, Row]]:
        """By a weight's name, a role and a step: its value as first read, or the last other row."""
        found: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)
        for row in self.rows:
            if row.name and row.measured and row.role != "weight":
                found[row.name, row.role][row.step.index] = row
            elif row.name and row.measured and row.module is not None:
                found[row.name, row.role].setdefault(row.step.index, row)
        return found


def are_equal(one: Row, other: Row) -> bool:
    """Return whether two tensors were measured, and are the same to the last bit."""
    return one.measured and other.measured and one.sums.tobytes() == other.sums.tobytes()


def ranks_of(files: Sequence[Path]) -> Iterator[Rank]:
    """Read the files one at a time, and refuse those that are not of one job.

    A file that does not know its rank has the one in its name, or else its position.
    """
    by_rank: dict[int, Path] = {}
    by_size: dict[int, Path] = {}
    for position, file in enumerate(files):
        recording = load(file)
        if (rank := count_in(recording, "rank")) is None:
            rank = int([position, *_RANK_IN_NAME.findall(file.name)][-1])
        if (twin := by_rank.setdefault(rank, file)) != file:
            raise ValueError(f"{twin} and {file} are both rank {rank}; give the files of one job")
        if size := count_in(recording, "world_size"):
            by_size.setdefault(size, file)
        if len(by_size) > 1:
            earlier = next(iter(by_size))
            raise ValueError(
                f"{by_size[earlier]} is from a job of {earlier} ranks, and "
                f"{file} from one of {size}; leave out the files of the earlier job"
            )
        yield Rank(rank, recording)


def count_in(recording: Recording, name: str) -> int | None:
    """Return the rank or the world size, unless a damaged file makes nonsense of it."""
    value = recording.environment.get(name)
    return value if isinstance(value, int) and 0 <= value <= _MOST_RANKS else None
