"""same_samples, as the loaders show it: the ranks' shares of one epoch have samples in common."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal

from graphscope._data.batches import Batches
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._findings.phrases import places
from graphscope._ranks.rank import Rank

# Where the data holds copies, or is drawn with replacement, two ranks share as many samples as they
# repeat between them. The factor leaves room for chance.
_CHANCE = 3

Overlap = Literal["same", "shards", "whole"]
_TEXTS: dict[Overlap, tuple[str, str]] = {
    "same": (
        "{who} train on the same samples",
        "give the loader a DistributedSampler, so that each rank gets its own part of the data.",
    ),
    "shards": (
        "{who} train on shards that overlap",
        "shuffle with one seed on all ranks, and then let each take its own part.",
    ),
    "whole": (
        "{who} each go through the whole dataset",
        "nothing if an epoch is meant to show each sample once to every rank; otherwise give the "
        "loader a DistributedSampler.",
    ),
}


def find(first: Rank, other: Rank) -> Iterator[Finding]:
    theirs = _first_epochs(other.recording)
    for place, ours in _first_epochs(first.recording).items():
        are_replicas = bool(first.groups & other.groups)
        if place in theirs and (found := _overlap(ours, theirs[place], are_replicas=are_replicas)):
            overlap, shared = found
            yield Finding(
                "same_samples",
                "note" if overlap == "whole" else "warning",
                *_TEXTS[overlap],
                places(place),
                f"Of the first {len(_samples(ours)):,} samples that this loader gave rank "
                f"{first.number}, it gave {shared:,} to rank {other.number} in the same epoch.",
            )


def _first_epochs(recording: Recording) -> dict[Location | None, Batches]:
    return {epoch.location: epoch for epoch in recording.facts.of(Batches)[::-1] if epoch.trains}


def _samples(epoch: Batches) -> list[int]:
    """Name the samples. A DistributedSampler's indices are global, and survive augmenting."""
    return list(chain.from_iterable(epoch.indices if epoch.has_set_epoch else epoch.fingerprints))


def _overlap(ours: Batches, theirs: Batches, *, are_replicas: bool) -> tuple[Overlap, int] | None:
    """Return how two ranks' epochs overlap and in how many samples, if that is more than chance."""
    a, b = _samples(ours), _samples(theirs)
    shared, repeats = {*a} & {*b}, len(a) - len({*a}) + len(b) - len({*b})
    # To make the shards equally long, samplers repeat up to a batch of samples.
    padding = max(map(len, (*ours.indices, *ours.fingerprints)), default=0)
    if a[: len(b)] == b[: len(a)]:  # Parts of one model share their batches by design.
        return ("same", len(shared)) if are_replicas and len(shared) > padding else None
    if len(shared) <= padding + _CHANCE * repeats:
        return None
    indices = [dict(zip(_samples(e), chain(*e.indices), strict=False)) for e in (ours, theirs)]
    is_one_dataset = all(indices[0].get(sample, 0) == indices[1].get(sample) for sample in shared)
    return "whole" if is_one_dataset and ours.shuffler == "RandomSampler" else "shards", len(shared)
