"""Notes the indices and a fingerprint of the first samples that each loader gives.

It stops after a few batches of a few epochs, so a long run pays nothing more.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sized
from dataclasses import replace
from itertools import count
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary
from zlib import crc32

import torch
from torch.optim import Optimizer
from torch.utils import data

from graphscope._capture import torch_private
from graphscope._capture.events import Context, Probe
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.progress import Batch, Epoch
from graphscope._capture.torch_functions import tensors_in
from graphscope._data.batches import Batches
from graphscope._data.facts import Fact

# Training, validation and test of a few tasks, for long enough to see epochs repeat.
_MOST_LOADERS, _MOST_EPOCHS, _MOST_BATCHES = 8, 4, 64
# Two random sets of 2,048 among 60,000 samples still share about 70. Later epochs only have to
# show their order.
_FIRST_EPOCHS_SAMPLES, _LATER_SAMPLES = 2048, 256
_MOST_TENSORS, _MOST_ELEMENTS = 4, 256
_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


class BatchLog(Probe):
    """Keeps a `Batches` for each of the first epochs of each loader."""

    gives = "the fingerprints of batches"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ended: list[Batches] = []
        self._open: dict[Epoch, Batches] = {}
        self._room: dict[Epoch, int] = {}
        """How many more samples to note, for the epochs that are still being noted."""
        self._loaders: dict[Hashable, int] = {}
        self._epochs: Counter[int] = Counter()
        self._optimizers: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        self._numbers = count()

    def epoch_began(self, epoch: Epoch) -> None:
        line = epoch.location and epoch.location.stack
        if line not in self._loaders and len(self._loaders) >= _MOST_LOADERS:
            return
        number = self._loaders.setdefault(line, len(self._loaders))
        if self._epochs[number] >= _MOST_EPOCHS or (loader := epoch.loader) is None:
            return
        self._room[epoch] = _LATER_SAMPLES if self._epochs[number] else _FIRST_EPOCHS_SAMPLES
        self._epochs[number] += 1
        shuffler = next(filter(_shuffles, _samplers(loader)), None)
        self._open[epoch] = Batches(
            epoch.location,
            number,
            indices=(),
            fingerprints=(),
            samples=_length(loader.dataset),
            workers=loader.num_workers,
            shuffler=None if shuffler is None else type(shuffler).__name__,
            has_set_epoch=hasattr(shuffler, "set_epoch"),
        )

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        if epoch not in self._room:
            return
        given = (batch.indices or ())[:_FIRST_EPOCHS_SAMPLES]
        indices = tuple(map(int, given)) if all(map(_is_index, given)) else ()
        with unobserved(), torch_private.without_dispatch():
            prints = _fingerprints(batch.data)
        seen = self._open[epoch]
        self._open[epoch] = replace(
            seen, indices=(*seen.indices, indices), fingerprints=(*seen.fingerprints, prints)
        )
        self._room[epoch] -= max(len(indices), len(prints))
        # Workers take turns, so two rounds of them show whether they repeat each other.
        has_enough = self._room[epoch] <= 0 and epoch.batches >= 2 * max(seen.workers, 1)
        if has_enough or epoch.batches >= _MOST_BATCHES:
            del self._room[epoch]

    def before_update(self, optimizer: Optimizer) -> None:
        for epoch, seen in self._open.items():
            if seen.optimizer is None:
                number = self._optimizers.setdefault(optimizer, next(self._numbers))
                self._open[epoch] = replace(seen, optimizer=number)

    def epoch_ended(self, epoch: Epoch) -> None:
        self._room.pop(epoch, None)
        if epoch in self._open:
            self._ended.append(_with_use(self._open.pop(epoch), epoch))

    def facts(self) -> Iterable[Fact]:
        return [*self._ended, *(_with_use(seen, epoch) for epoch, seen in self._open.items())]


def _with_use(seen: Batches, epoch: Epoch) -> Batches:
    return replace(seen, trains=epoch.trains, evaluates=epoch.evaluates)


def _is_index(index: object) -> bool:
    return type(index) is int or isinstance(index, Integral)  # The first test is the quick one.


def _length(dataset: object) -> int | None:
    if isinstance(dataset, data.IterableDataset) or not isinstance(dataset, Sized):
        return None
    try:
        return len(dataset)
    except Exception:  # With a sampler of its own, a loader never asks.
        return None


def _samplers(owner: object, depth: int = 4) -> Iterator[Any]:
    """Yield the samplers that a loader draws from, outermost first."""
    held = getattr(owner, "__dict__", {})
    inner = held.get("batch_sampler")
    inner = held.get("sampler") if inner is None else inner
    if inner is not None and depth:
        yield inner
        yield from _samplers(inner, depth - 1)


def _shuffles(sampler: object) -> bool:
    if isinstance(sampler, data.DistributedSampler):
        return bool(vars(sampler).get("shuffle"))
    return isinstance(sampler, _SHUFFLERS)


def _fingerprints(batch: object) -> tuple[int, ...]:
    """Return a checksum for each row of a batch, from evenly spaced elements of its tensors."""
    # A tokenizer's output is a UserDict, which keeps its tensors in `data`.
    tensors = tensors_in(batch) or tensors_in(getattr(batch, "__dict__", {}).get("data"))
    tensors = [t for t in tensors if torch_private.has_memory(t) and t.is_cpu and t.dim()]
    parts = []
    for tensor in tensors[:_MOST_TENSORS]:
        if len(tensor) == len(tensors[0]) and tensor.numel() and not tensor.is_quantized:
            rows = tensor.detach()[:_FIRST_EPOCHS_SAMPLES].unsqueeze(1).flatten(1)
            # An odd stride does not keep to one column of an image.
            picked = rows[:, :: rows.shape[1] // _MOST_ELEMENTS | 1].resolve_conj().resolve_neg()
            parts.append(picked.flatten().contiguous().view(torch.uint8).view(len(rows), -1))
    return tuple(map(crc32, torch.cat(parts, 1).numpy())) if parts else ()
