"""The blocks of tensor memory on one device in one step: when each lived, and who held it.

Times are the host's seconds since the forward pass began. A block that was there before the step
was made at minus infinity, and one that outlives it is freed at infinity.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from graphscope._data.column import Column, Floats, Mask, Rows
from graphscope._data.location import Location
from graphscope._data.module_paths import with_wildcards
from graphscope._data.words import size

Kind = Literal[
    "parameters", "optimizer state", "other", "gradients", "saved activations", "temporaries"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""From the longest lived to the shortest, which is how plots stack them."""

Waste = Literal["old outputs", "old gradients", "evaluation graphs"]

Sizes = NDArray[np.int64]


class Owner(NamedTuple):
    kind: Kind
    location: Location | None
    module: str | None


@dataclass(frozen=True, slots=True)
class Holder:
    """The live tensors of one kind that one line of one module made."""

    kind: Kind
    location: Location | None
    module: str | None
    bytes: int


@dataclass(frozen=True, eq=False)
class Needless:
    """Blocks that were kept although nothing was going to use them."""

    waste: Waste
    location: Location
    """The line that at last let go of them, or for graphs the one that built them."""
    rows: Rows


@dataclass(frozen=True, eq=False)
class Blocks:
    owner: Column[Owner]
    size: Sizes
    made: Floats
    freed: Floats
    used: Floats
    """When a call outside backward last had it as an argument or a result. For a gradient that
    the step made, when it was handed to its parameter."""
    grows: Mask | None = None
    """Whether its size follows the batch's. Older files do not say."""

    def __len__(self) -> int:
        return len(self.size)

    def live_at(self, seconds: float) -> Mask:
        return (self.made <= seconds) & (seconds < self.freed)

    def of_kind(self, kind: Kind) -> Mask:
        return self.owner.where(lambda owner: owner.kind == kind)

    def with_block(self, owner: Owner, size: int, made: float, *, grows: bool = False) -> Blocks:
        """Return these blocks and one more, which is never freed."""
        return Blocks(
            Column.of([*self.owner.tolist(), owner]),
            np.append(self.size, size),
            np.append(self.made, made),
            np.append(self.freed, np.inf),
            np.append(self.used, made),
            None if self.grows is None else np.append(self.grows, grows),
        )

    def resized(self, chosen: Mask, factor: float) -> Blocks:
        sizes = np.where(chosen, np.ceil(self.size * factor).astype(np.int64), self.size)
        return replace(self, size=sizes)

    def freed_after_use(self, rows: NDArray[np.integer]) -> Blocks:
        """Return these blocks with some freed right after their last use, or before the step."""
        sizes, freed = self.size.copy(), self.freed.copy()
        last_use = np.maximum(self.made[rows], self.used[rows])
        sizes[rows] *= last_use > -np.inf
        freed[rows] = np.minimum(freed[rows], np.nextafter(last_use, np.inf))
        return replace(self, size=sizes, freed=freed)

    def holders(self, rows: Mask | Rows) -> tuple[Holder, ...]:
        """Return who holds the blocks in these rows, largest first."""
        totals = np.bincount(self.owner.codes[rows], self.size[rows])
        order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)].tolist()
        owners = zip(map(self.owner.values.__getitem__, order), totals[order], strict=True)
        return tuple(Holder(*owner, int(total)) for owner, total in owners)

    def changes(self) -> tuple[Floats, Rows, Sizes]:
        """Each allocation and free in order: its time, its block, and the bytes that it adds."""
        times = np.concatenate([self.made, self.freed])
        order = np.argsort(times, kind="stable")
        order = order[np.isfinite(times[order])]
        rows = (order % max(len(self), 1)).astype(np.int32)
        return times[order], rows, np.where(order < len(self), self.size[rows], -self.size[rows])


def by_kind(holders: tuple[Holder, ...]) -> list[tuple[Kind, int]]:
    """Return the bytes of each kind, largest first."""
    totals: Counter[Kind] = Counter()
    for holder in holders:
        totals[holder.kind] += holder.bytes
    return totals.most_common()


def by_line(holders: tuple[Holder, ...]) -> list[Holder]:
    """Join the layers that share a line, as `h.*.mlp`, and sort the holders largest first."""
    groups: defaultdict[object, list[Holder]] = defaultdict(list)
    for holder in holders:
        groups[
            holder.kind, holder.location, holder.module and with_wildcards(holder.module)
        ].append(holder)
    joined = (
        replace(
            first,
            module=first.module and with_wildcards(first.module) if rest else first.module,
            bytes=first.bytes + sum(holder.bytes for holder in rest),
        )
        for first, *rest in groups.values()
    )
    return sorted(joined, key=lambda holder: -holder.bytes)


def kinds_in(holders: tuple[Holder, ...]) -> str:
    """Such as "saved activations 2.1 GB, parameters 498 MB"."""
    return ", ".join(f"{kind} {size(total)}" for kind, total in by_kind(holders)) or "nothing"
