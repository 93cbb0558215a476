"""Predicts a step's peak with some modules checkpointed, from the lives of its blocks.

It follows `checkpoint(..., use_reentrant=False)`. A checkpointed call keeps its arguments, and
nothing that its nodes save. When backward first needs one of those, the call runs again, as far as
the last tensor that it saves.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphscope._data.blocks import Blocks, Holder, Owner
from graphscope._data.column import Floats, Rows
from graphscope._data.result import Result

# Each checkpoint keeps what `torch.get_rng_state()` returns.
_RANDOM_STATE_BYTES = 5056


class Checkpointable(NamedTuple):
    """A module that the forward pass called."""

    type: str
    takes: str | None = None
    """The class of an argument that it might change, such as a cache of keys and values."""
    obstacle: str | None = None
    """Why a checkpoint around it would fail."""
    device_seconds: float | None = None
    """For all its calls, if it ran on an accelerator."""
    is_hooked: bool = False
    """It ran under saved-tensor hooks, which a checkpoint's rerun would not."""


class Call(NamedTuple):
    path: str
    began: float
    ended: float
    arguments: tuple[int, ...]
    """The blocks of its positional tensors, which a checkpoint saves as a node would."""
    enclosed: tuple[int, ...]
    """The blocks of its other tensors, which a checkpoint simply refers to."""


@dataclass(frozen=True, eq=False)
class Saves:
    """A row for each block that a node saved, in the order of saving. -1 is another device's."""

    block: Rows
    saved: Floats
    """When the call that made the node began."""
    needed: Floats
    """When the node began to run."""
    released: Floats


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    """A step as it would be with the modules at `paths` checkpointed, or with another batch."""

    paths: tuple[str, ...]
    peak_bytes: int
    added_seconds: float | None
    """None for another batch size, and for meta or fake tensors, whose times mean nothing."""
    recorded_bytes: int
    """The peak as it was recorded."""
    at_peak: tuple[Holder, ...]
    notes: tuple[str, ...]
    batch_sizes: tuple[int, int] | None = field(default=None, kw_only=True)
    """As recorded and as predicted, for `if_batch_size`."""

    @property
    def code(self) -> str:
        """Python that applies the checkpoints to `model`."""
        return checkpoint_code(self.paths)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.paths)} checkpointed, {self.peak_bytes:,} bytes>"


@dataclass(frozen=True, repr=False)
class Plan(Prediction):
    """The cheapest checkpoints that were found to fit, or else those with the lowest peak."""

    budget_bytes: int

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.budget_bytes


def checkpoint_code(paths: Collection[str]) -> str:
    """Return Python that checkpoints these modules of `model`, or nothing if there are none."""
    listed = "".join(f"    {path!r},\n" for path in paths)
    return (
        "from functools import partial\n"
        "from torch.utils.checkpoint import checkpoint\n\n"
        f"for path in [\n{listed}]:\n"
        "    module = model.get_submodule(path)\n"
        "    module.forward = partial(checkpoint, module.forward, use_reentrant=False)\n"
    ) * bool(paths)


class Outcome(NamedTuple):
    peak_bytes: int
    added_seconds: float
    rows_at_peak: Rows


class _Hold(NamedTuple):
    block: int
    saved: float
    needed: float
    released: float


@dataclass
class _Region:
    call: Call
    parent: _Region | None
    depth: int
    holds: list[_Hold] = field(default_factory=list)
    inner_starts: list[float] = field(default_factory=list)
    """When the checkpoints inside it began, at any depth."""


class _Life(NamedTuple):
    """A rerun happens at one instant of the recorded time, so a second number orders its events."""

    block: int
    made: float
    made_order: float
    freed: float
    freed_order: float


class Simulation:
    """Replays the allocations of one step."""

    def __init__(
        self,
        device: str,
        blocks: Blocks,
        saves: Saves,
        calls: tuple[Call, ...],
        modules: Mapping[str, Checkpointable],
    ) -> None:
        # This last block never lives. Each checkpoint has a copy of it.
        state_bytes = _RANDOM_STATE_BYTES if device == "cpu" else 0
        blocks = blocks.with_block(Owner("other", None, None), state_bytes, math.inf)
        self._blocks, self._saves, self._modules = blocks, saves, modules
        columns = (saves.block, saves.saved, saves.needed, saves.released)
        self._holds = list(map(_Hold, *(column.tolist() for column in columns)))
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self._calls[call.path].append(call)
        self._made, self._freed = blocks.made.tolist(), blocks.freed.tolist()
        self._by_age = np.argsort(blocks.made, kind="stable")
        self._ages = blocks.made[self._by_age]
        self._times = np.append(blocks.changes()[0], np.inf)
        last_release = np.full(len(blocks) + 1, -np.inf)
        np.maximum.at(last_release, saves.block, saves.released)
        # Whatever outlived the nodes that saved it is held by the program too, and stays.
        is_the_graphs = blocks.freed <= last_release[:-1]
        last_use = np.nextafter(np.maximum(blocks.made, blocks.used), np.inf)
        self._unsaved = np.where(is_the_graphs, last_use, blocks.freed)
        """When each block would be freed if no node saved it."""

    def holders(self, outcome: Outcome) -> tuple[Holder, ...]:
        return self._blocks.holders(outcome.rows_at_peak)

    def saves_anything(self, path: str) -> bool:
        """Return whether a module saves a tensor that it made, which a checkpoint could drop."""
        return any(
            block < 0 or self._made[block] >= call.began
            for call in self._calls[path]
            for block in self._saves.block[self._saves_during(call)].tolist()
        )

    def can_nest(self, path: str) -> bool:
        """Return whether a module can be checkpointed inside another checkpoint.

        In a nested rerun, `attention(x, x, x)` gets three tensors, and may take another path.
        """
        return all(len({*call.arguments}) == len(call.arguments) for call in self._calls[path])

    def first_call(self, path: str) -> Call:
        return self._calls[path][0]

    def run(self, paths: Collection[str]) -> Outcome:
        """Replay the step with a checkpoint around each call of these modules."""
        regions = self._regions(paths)
        owners = np.full(len(self._holds), -1)
        for number, region in enumerate(regions):
            saves = self._saves_during(region.call)
            owners[saves.start : saves.stop] = number
        for row in np.flatnonzero(owners >= 0).tolist():
            regions[owners[row]].holds.append(self._holds[row])
        kept = [hold for region in reversed(regions) for hold in _keep_arguments(region)]

        freed, outside = self._unsaved.copy(), (owners < 0) & (self._saves.block >= 0)
        rows, released = self._saves.block[outside], self._saves.released[outside]
        np.maximum.at(freed, rows, np.minimum(released, self._blocks.freed[rows]))
        for hold in kept:
            freed[hold.block] = max(freed[hold.block], hold.released)

        copies, seconds = [], 0.0
        for region in regions:
            end = max([region.call.ended, *(hold.released for hold in region.holds)])
            copies.append(_Life(len(freed) - 1, region.call.began, -1, end, -1))
            if region.holds:
                stop = self._stop(region)
                copies += self._rerun(region, stop)
                seconds += self._seconds(region.call, stop)
        peak, at_peak = self._peak(freed, copies)
        return Outcome(peak, seconds, at_peak)

    def _regions(self, paths: Collection[str]) -> list[_Region]:
        """Return the checkpointed calls, each before those inside it."""
        regions: list[_Region] = []
        parent = None
        calls = (call for path in paths for call in self._calls[path])
        for call in sorted(calls, key=lambda call: call.began):
            while parent is not None and parent.call.ended <= call.began:
                parent = parent.parent
            outer = parent
            while outer is not None:
                outer.inner_starts.append(call.began)
                outer = outer.parent
            regions.append(parent := _Region(call, parent, parent.depth + 1 if parent else 0))
        return regions

    def _saves_during(self, call: Call) -> range:
        return range(*self._saves.saved.searchsorted([call.began, call.ended]).tolist())

    def _made_between(self, first: float, last: float) -> Rows:
        start, stop = self._ages.searchsorted([first, last])
        return self._by_age[start:stop].astype(np.int32)

    def _stop(self, region: _Region) -> float:
        """Return when a call has made all that it saves, which is where its rerun ends."""
        newest = max((self._made[h.block] for h in region.holds if h.block >= 0), default=-math.inf)
        stop = max(hold.saved for hold in region.holds)
        if newest > region.call.began:
            stop = max(stop, float(self._times[self._times.searchsorted(newest, "right")]))
        return min(stop, region.call.ended)

    def _rerun(self, region: _Region, stop: float) -> Iterator[_Life]:
        """Yield the lives of the blocks that a checkpoint makes again in backward."""
        began, now = region.call.began, min(hold.needed for hold in region.holds)
        released = _releases(region)

        def order(time: float) -> float:
            return region.depth + (min(time, stop) - began) / (region.call.ended - began)

        for inner in region.inner_starts:
            if inner < stop:
                yield _Life(len(self._made) - 1, now, order(inner), now, order(stop))
        for row in self._made_between(began, stop).tolist():
            made = order(self._made[row])
            if row in released:
                end = released[row]
                is_sooner = now < self._freed[row] < end
                yield _Life(row, now, made, self._freed[row] if is_sooner else end, -1)
            else:
                yield _Life(row, now, made, now, order(self._unsaved[row]))

    def _seconds(self, call: Call, stop: float) -> float:
        """Return a rerun's time. On a device, whose progress is unknown, the whole call counts."""
        on_device = self._modules[call.path].device_seconds
        return stop - call.began if on_device is None else on_device / len(self._calls[call.path])

    def _peak(self, freed: Floats, copies: list[_Life]) -> tuple[int, Rows]:
        first = np.full(len(freed), -1.0)
        own = np.stack([np.arange(len(freed)), self._blocks.made, first, freed, first], axis=1)
        lives = np.concatenate([own[:-1], np.array(copies).reshape(-1, 5)])
        if not len(lives):
            return 0, np.zeros(0, np.int32)
        rows = lives[:, 0].astype(np.int32)
        sizes = self._blocks.size[rows]
        order = np.lexsort((lives[:, [2, 4]].T.ravel(), lives[:, [1, 3]].T.ravel()))
        totals = np.concatenate([sizes, -sizes])[order].cumsum()
        top = int(totals.argmax())
        has_happened = np.zeros(len(order), bool)
        has_happened[order[: top + 1]] = True
        return int(totals[top]), rows[has_happened[: len(rows)] & ~has_happened[len(rows) :]]


def _keep_arguments(region: _Region) -> list[_Hold]:
    """Hold a checkpoint's arguments until its last node has run.

    A checkpoint around it holds the positional ones instead, and makes them again.
    """
    if not region.holds:
        return []
    call, releases = region.call, _releases(region)
    needed, last = min(hold.needed for hold in region.holds), max(releases.values())
    if region.parent is None:
        return [_Hold(block, call.began, needed, last) for block in call.arguments + call.enclosed]
    after_rerun = math.nextafter(needed, math.inf)
    region.parent.holds += (
        _Hold(block, call.began, needed, releases.get(block, after_rerun))
        for block in call.arguments
    )
    return [_Hold(block, call.began, needed, last) for block in call.enclosed]


def _releases(region: _Region) -> dict[int, float]:
    """Return when the region's nodes let go of each block for the last time."""
    return {hold.block: hold.released for hold in sorted(region.holds, key=lambda h: h.released)}
