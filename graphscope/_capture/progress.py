"""Where a run stands in its training loop, as probes are told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

from torch.utils.data import DataLoader

from graphscope._data.location import Location
from graphscope._data.time import Phase


@dataclass
class Progress:
    """The current iteration and phase, and counts of what the run has done so far."""

    iteration: int = 0
    phase: Phase = "start-up"
    epochs: int = 0
    """Passes over a loader whose batches were trained on, the current one included."""
    evaluations: int = 0
    updates: int = 0
    iteration_seconds: float = 0.0
    """What the last whole iteration took, without evaluation."""


@dataclass(eq=False)
class Epoch:
    """One pass over one DataLoader."""

    weak_loader: ref[DataLoader[Any]]
    number: int
    """How many passes over the same loader came before it."""
    location: Location | None
    """The line that began it."""
    batches: int = 0
    """How many batches it has given so far."""
    trains: bool = False
    """Whether a backward pass or an update has followed one of its batches."""
    evaluates: bool = False
    """Whether its batches have gone to an evaluation."""
    is_shortened: bool = False

    @property
    def loader(self) -> DataLoader[Any] | None:
        """The loader, unless the program has let go of it."""
        return self.weak_loader()

    def end_early(self) -> None:
        """Make the loader stop at its next batch, as if it had run out. Only a trial may do so."""
        self.is_shortened = True


class Batch(NamedTuple):
    """What a loader has just returned. It holds tensors, so no probe may keep it."""

    data: Any
    indices: Sequence[Any] | None
    """What the sampler gave for it. An iterable dataset has no sampler."""
