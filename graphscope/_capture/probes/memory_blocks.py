"""Follows blocks of memory through the allocator's events and what the memory probe saw.

The allocator tells when a block comes and goes, and the probe who has it. The two meet by address
and time. Times are those of `perf_counter`.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from graphscope._capture.graph.names import ModuleName
from graphscope._capture.probes.storages import Seen, StorageRef
from graphscope._data.blocks import Blocks, Kind, Needless, Owner, Waste
from graphscope._data.checkpoints import Call, Checkpointable, Saves
from graphscope._data.column import Column
from graphscope._data.location import Location
from graphscope._data.memory import Memory, OptimizerUse, Phase, PhaseStart, together

_INSTANT = 1e-8
# A block this small is a single number, which says nothing of what a call works on.
_SCALAR_BYTES = 8
_WRITTEN = "one of its arguments is changed in place"
_UNREGISTERED = "it is not a registered submodule"


class Place(NamedTuple):
    location: Location | None = None
    module: ModuleName | None = None


class Weights(NamedTuple):
    """The weights among a call's inputs. What is made from them does not grow with the batch."""

    sizes: tuple[int, ...] = ()
    """Their own, and under autocast those of their copies in half precision."""
    are_all: bool = False
    """The call takes nothing else."""

    def explain(self, size: int) -> bool:
        """Return whether a block of this size may be a copy or a gradient of one of them."""
        return self.are_all or size in self.sizes


_ONLY_WEIGHTS = Weights(are_all=True)


@dataclass(slots=True)
class NodeRun:
    saved: float
    """When the call that made the node began."""
    is_leaf: bool = False
    began: float = math.inf
    ended: float = -math.inf


@dataclass(slots=True)
class ModuleRun:
    name: ModuleName
    began: float
    takes: str | None
    is_hooked: bool
    ended: float = math.inf
    arguments: list[Block] = field(default_factory=list)
    enclosed: list[Block] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Block:
    """One allocation, with when it lived and all that was seen of it."""

    device: str
    address: int
    size: int
    made: float = -math.inf
    freed: float = math.inf
    used: float = -math.inf
    written: float = -math.inf
    location: Location | None = None
    module: ModuleName | None = None
    returned_at: Location | None = None
    """The last line that returned it without a history, as the `detach()` that stores it does."""
    role: Kind | None = None
    """What it has been seen to be."""
    made_by: NodeRun | None = None
    is_recomputed: bool = False
    storage: StorageRef | None = None
    is_weight: bool = False
    """It is a parameter, a buffer, a gradient or state, or was made from nothing but those."""
    is_batch: bool = False
    """The model was given it."""
    is_output: bool = False
    """A forward pass returned it."""
    dropped_at: Location | None = None
    """The line that let go of it, if it came from an earlier step."""
    graph_built_at: Location | None = None
    """The module call whose graph keeps it, as long as no backward pass has used that graph."""

    @property
    def grows(self) -> bool:
        """Whether its size follows the batch's. Of older tensors, a data set's does not."""
        return not self.is_weight and (self.made > -math.inf or self.is_batch or self.is_output)

    @property
    def kind(self) -> Kind:
        is_brief = -math.inf < self.made and self.freed < math.inf
        return self.role or ("temporaries" if is_brief else "other")

    @property
    def owner(self) -> tuple[str, Kind, Location | None, ModuleName | None]:
        kind = self.kind
        location = (kind == "other" and self.returned_at) or self.location
        return self.device, kind, location, self.module


class _LiveBlocks:
    """The blocks that are alive, by device and address."""

    def __init__(self) -> None:
        self.at: dict[tuple[str, int], Block] = {}
        self._ranges: list[tuple[str, int, int]] = []
        """The device, the start and the end of each block that lies inside no other, in order."""

    def add(self, block: Block, extent: int) -> None:
        self.at[block.device, block.address] = block
        start, end = block.address, block.address + extent
        first, last = (bisect_left(self._ranges, (block.device, edge)) for edge in (start, end))
        beyond = [other for other in self._ranges[first:last] if other[2] > end]
        self._ranges[first:last] = (block.device, start, end), *beyond

    def pop(self, key: tuple[str, int]) -> Block | None:
        if (block := self.at.pop(key, None)) is not None:
            position = bisect_left(self._ranges, key)
            if position < len(self._ranges) and self._ranges[position][:2] == key:
                del self._ranges[position]
        return block

    def overlaps(self, device: str, start: int, end: int) -> Iterator[tuple[Block, int]]:
        """Yield each block that shares bytes with a range, and how many it shares."""
        first, last = (bisect_left(self._ranges, (device, edge)) for edge in (start, end))
        for other, low, high in self._ranges[max(first - 1, 0) : last]:
            block = self.at[other, low]
            if other == device and high > start and block.freed == math.inf:
                yield block, min(end, high) - max(start, low)


@dataclass(slots=True)
class _Stretch:
    """A part of a long step."""

    blocks: list[Block] = field(default_factory=list)
    """Those that were made in it."""
    calls: list[ModuleRun] = field(default_factory=list)
    highest: float = -math.inf


class BlockTable:
    """The blocks of the current step, and the sums of older ones that it does not touch.

    It is told each event in the order of time, which is every method's first argument.
    """

    def __init__(self) -> None:
        self._live = _LiveBlocks()
        self._touched: dict[Block, None] = {}
        """Those that this step made, used or freed. The rest are only summed, however many."""
        self._resting: Counter[tuple[str, Kind, Location | None, ModuleName | None]] = Counter()
        self._own: dict[tuple[str, int], Block] = {}
        """What other probes have allocated, which is not the program's."""
        self._own_depth = 0
        self._place = Place()
        self._node: NodeRun | None = None
        self._fresh: list[Block] = []
        """What has been allocated since the program last moved."""
        self._weights = Weights()
        """The weights of the running node or update."""
        self._level = 0
        """The live bytes on all devices, from an arbitrary start."""
        self.begin_step(0.0)

    def begin_step(self, time: float) -> None:
        """Forget the last step, apart from the blocks that are still alive."""
        for block in self._touched:
            if block.freed == math.inf:
                block.made = block.used = block.written = -math.inf
                block.made_by, block.is_recomputed, block.graph_built_at = None, False, None
                block.role = None if block.role == "saved activations" else block.role
                self._resting[block.owner] += block.size
            else:
                self._forget(block)
        self._resting, self._touched = +self._resting, {}
        self._allocated_at_start: dict[str, int] = {}
        self._saves: list[tuple[Block, NodeRun]] = []
        self._calls: list[ModuleRun] = []
        self._weights_of_call: dict[float, Weights] = {}
        self._optimizers: dict[int, OptimizerUse] = {}
        self._phases, self._node_place = [PhaseStart("forward", time)], Place()
        self._stretch, self._highest_stretch, self._is_thinned = _Stretch(), _Stretch(), False
        self._batch_size: int | None = None
        self._foreign_freed = -math.inf
        self._failure: tuple[float, str] | None = None
        self._ran_out: tuple[float, str | None] | None = None

    def __len__(self) -> int:
        return len(self._touched)

    # Where the program is

    def move(self, time: float, location: Location | None, module: ModuleName | None) -> None:
        self._place, self._fresh = Place(location, module), []

    def run_node(self, time: float, place: Place, node: NodeRun | None) -> None:
        """Enter a node of backward. Its place stands in wherever no call has one."""
        self._node_place, self._node = place, node
        self._weights = self._weights_of_call.get(node.saved, Weights()) if node else Weights()
        if node and node.is_leaf:
            self._weights = _ONLY_WEIGHTS

    def begin_update(self, time: float, location: Location | None) -> None:
        self._node_place, self._node, self._weights = Place(location), None, _ONLY_WEIGHTS

    def end_update(self, time: float, key: int, optimizer: OptimizerUse) -> None:
        self._optimizers[key] = optimizer
        self.run_node(time, Place(), None)

    def own_work(self, time: float, change: int) -> None:
        self._own_depth += change

    def begin_phase(self, time: float, phase: Phase) -> None:
        if phase != self._phases[-1].phase:
            self._phases.append(PhaseStart(phase, time))

    def begin_evaluation(self, time: float) -> None:
        """Begin an evaluation, along with any first batch of it that was taken for training."""
        if self._phases[-1].phase == "forward":
            self._phases[-1] = self._phases[-1]._replace(phase="evaluation")
            self._batch_size = None
        self.begin_phase(time, "evaluation")

    def call_module(
        self, time: float, run: ModuleRun, direct: list[Seen], rest: list[Seen]
    ) -> None:
        run.arguments, run.enclosed = self.use(time, direct), self.use(time, rest)
        self._stretch.calls.append(run)

    # What the allocator did

    def allocate(
        self, time: float, device: str, address: int | None, size: int, total: int
    ) -> None:
        """Note an allocation, a free if the size is negative, or a failure if there is no address.

        `total` is all that the device then has allocated.
        """
        if address is None:
            self._failure = time, device
            return
        if device != "cpu" and device not in self._allocated_at_start:
            own = sum(block.size for block in self._own.values() if block.device == device)
            self._allocated_at_start[device] = total - size - own
        was_own = self._own.pop((device, address), None) is not None
        if (old := self._live.pop((device, address))) is not None:
            self._free(time, old)
        elif size < 0 and device != "cpu" and not was_own:  # The CPU's such reports are stale.
            self._touched[Block(device, address, -size, freed=time)] = None
        if size > 0:
            self._make(time, device, address, size)

    def pretend(self, time: float, storages: list[Seen]) -> None:
        """Count meta or fake storages as if they had just been allocated."""
        for seen in storages:
            self._live.pop((seen.storage.device, seen.address))
            self._make(time, seen.storage.device, seen.address, seen.size)
            if not self._own_depth:
                self._block(seen)

    def run_out(self, time: float) -> None:
        """End the step at the allocation that failed.

        By the time that the error is seen, the failed operation has let go of what it had.
        """
        self._ran_out, self._failure = self._failure or (time, None), None
        for block in self._live.at.values():  # No line will be seen to let go of these.
            if block.is_output and block.freed == math.inf:
                self._touch(block)
                block.dropped_at = block.returned_at or block.location

    def lose_track(self, time: float) -> None:
        """Free the blocks whose end would go unseen while the allocator is not heard."""
        self._own.clear()
        for key, block in list(self._live.at.items()):
            if block.storage is None:
                self._live.pop(key)
                self._free(time, block)

    # What the probe saw

    def end_call(
        self,
        time: float,
        inputs: list[Seen],
        outputs: list[Seen],
        node_began: float | None,
        returned_at: Location | None,
        casts: bool,
    ) -> None:
        """Note what a call used and made. `node_began` is its start, if it made a node."""
        given, returned = self.use(time, inputs), self.use(time, outputs)
        sizes = tuple(block.size for block in given if block.is_weight)
        sizes += tuple(size // 2 for size in sizes if casts)
        others = [block for block in given if not block.is_weight and block.size > _SCALAR_BYTES]
        weights = Weights(sizes, are_all=bool(sizes) and not others)
        if sizes:
            _mark_weights([b for b in self._fresh if weights.are_all or b not in returned], weights)
            if node_began is not None:
                self._weights_of_call[node_began] = weights
        is_forward = node_began is not None or self._place.module is not None
        for block in returned:
            block.returned_at = returned_at or block.returned_at
            block.is_output |= is_forward and block not in given

    def use(self, time: float, storages: list[Seen], when: float | None = None) -> list[Block]:
        """Note that these were used, now or at the time given, and return their blocks."""
        blocks = [*map(self._block, storages)]
        for block in blocks:
            block.used = when or time
        return blocks

    def feed(self, time: float, storages: list[Seen], batch_size: int | None) -> None:
        """Note the tensors of a batch. The first batch that trains gives the step its size."""
        self._batch_size = self._batch_size or batch_size
        for block in map(self._block, storages):
            block.is_batch, block.is_weight = True, False

    def correct_batch_size(self, time: float, length: int, batch_size: int) -> None:
        """Replace a batch size that has turned out to be the length of the sequences."""
        if self._batch_size == length:
            self._batch_size = batch_size

    def return_graph(
        self, time: float, began: float, location: Location | None, outputs: list[Seen]
    ) -> None:
        """Blame what a call in eval mode left alive, besides its outputs, on its graph."""
        returned = set(map(self._block, outputs))
        for block in reversed(self._stretch.blocks):
            if block.made < began:
                break
            if block.freed == math.inf and block not in returned:
                block.graph_built_at = location
                block.role = block.role or "saved activations"

    def write(self, time: float, storages: list[Seen]) -> None:
        for block in map(self._block, storages):
            block.written = time

    def assign(
        self, time: float, storages: list[Seen], role: Kind | None, module: ModuleName | None
    ) -> None:
        for block in map(self._own_block, storages):
            block.role, block.module = role or block.role, module or block.module
            block.is_weight = not block.is_batch  # An input may require a gradient too.

    def save(self, time: float, storages: list[Seen], node: NodeRun | None) -> None:
        for block in map(self._block, storages):
            block.role, block.graph_built_at = block.role or "saved activations", None
            if node is not None:
                self._saves.append((block, node))

    def drop(self, time: float, storage: StorageRef, location: Location | None) -> None:
        """Free the block of a storage that has died.

        The CPU reports no end of an older block, and no device one on another thread.
        """
        if (block := storage.block) is not None and block.storage is storage:
            self._free(time, block)
            block.storage, block.dropped_at = None, location
            if storage.is_foreign:
                self._foreign_freed = time + _INSTANT

    # Steps

    def end_stretch(self, time: float, trains: bool) -> None:
        """Bound a long step: of the stretches that train nothing, only the highest stays whole."""
        stretch, self._stretch = self._stretch, _Stretch()
        if trains:
            self._calls += stretch.calls
            return
        stretch.blocks = [block for block in stretch.blocks if block.freed < math.inf]
        if stretch.highest > self._highest_stretch.highest:
            stretch, self._highest_stretch = self._highest_stretch, stretch
        for block in stretch.blocks:
            self._is_thinned = True
            del self._touched[block]
            self._forget(block)

    def memory(self, origin: float, device: str) -> Memory:
        """Return the step so far, with its times counted from `origin`."""
        by_device: defaultdict[str, list[Block]] = defaultdict(list, {device: []})
        for block in self._touched:
            by_device[block.device].append(block)
        for (name, kind, location, module), size in (+self._resting).items():
            by_device[name].append(
                Block(name, 0, size, location=location, module=module, role=kind)
            )
        runs = [run for run in (*self._calls, *self._stretch.calls) if run.ended < math.inf]
        modules = _modules(runs)
        phases = tuple(PhaseStart(phase, time - origin) for phase, time in self._phases)
        ran_out_at = None
        if self._ran_out is not None:
            ran_out_at, device = self._ran_out[0] - origin, self._ran_out[1] or device
            by_device.setdefault(device, [])
        memories = []
        for name, blocks in by_device.items():
            known = sum(block.size for block in blocks if block.made == -math.inf)
            if (unseen := self._allocated_at_start.get(name, 0) - known) > 0:
                blocks.append(Block(name, 0, unseen))  # What the allocator had handed out besides.
            rows = {block: row for row, block in enumerate(blocks)}
            calls = tuple(_call(run, rows, origin) for run in runs)
            parts = _blocks(blocks, origin), phases, _saves(self._saves, rows, origin), calls
            memory = Memory(
                name,
                *parts,
                modules,
                ran_out_at,
                batch_size=self._batch_size,
                optimizers=tuple(self._optimizers.values()),
                needless=self._needless(blocks),
                is_pretend=any(block.address < 0 and block.made > -math.inf for block in blocks),
                is_thinned=self._is_thinned,
            )
            memories.append(memory)
        return together(memories, device)

    def _needless(self, blocks: list[Block]) -> tuple[Needless, ...]:
        rows: defaultdict[tuple[Waste, Location], list[int]] = defaultdict(list)
        for row, block in enumerate(blocks):
            if (place := block.graph_built_at or block.dropped_at) and (
                waste := self._waste(block)
            ):
                rows[waste, place].append(row)
        return tuple(Needless(*key, np.array(group, np.int32)) for key, group in rows.items())

    def _waste(self, block: Block) -> Waste | None:
        """Return why a block was kept for nothing, if it was."""
        if block.graph_built_at:
            phase = self._phases[bisect_right(self._phases, block.made, key=itemgetter(1)) - 1]
            return "evaluation graphs" if phase.phase == "evaluation" else None
        if block.made > -math.inf or block.used > -math.inf:
            return None
        if block.role == "gradients":
            passes = (time for phase, time in self._phases if phase == "backward")
            return "old gradients" if block.freed < next(passes, -math.inf) else None
        return "old outputs" if block.is_output and not (block.role or block.is_weight) else None

    def _make(self, time: float, device: str, address: int, size: int) -> None:
        location = self._place.location or self._node_place.location
        module = self._place.module or self._node_place.module
        block = Block(device, address, size, time, location=location, module=module)
        if self._own_depth:
            self._own[device, address] = block
            return
        if self._phases[-1].phase == "backward":
            block.made_by = self._node or NodeRun(-math.inf)  # The engine allocates too.
            block.is_recomputed = bool(self._place.module)
        if self._place.module is None and self._phases[-1].phase != "forward":
            block.is_weight = self._weights.explain(size)
        self._fresh.append(block)
        self._add(block, size)

    def _add(self, block: Block, extent: int) -> None:
        self._live.add(block, extent)
        self._touched[block] = None
        if block.made > -math.inf:
            self._level += block.size
            self._stretch.blocks.append(block)
            self._stretch.highest = max(self._stretch.highest, self._level)

    def _block(self, seen: Seen) -> Block:
        """Return the block that holds a storage, which is a new one if no allocation was heard."""
        storage, key = seen.storage, (seen.storage.device, seen.address)
        block = self._live.at.get(key)
        if block is None or block.freed < math.inf:
            shared = list(self._live.overlaps(*key, seen.address + seen.size))
            shared = shared if storage.is_foreign else []
            uncounted = seen.size - sum(count for _, count in shared)
            if shared and uncounted <= 0:
                self._touch(shared[0][0])
                return shared[0][0]
            # Foreign memory has no date. A loop over batches frees one about as it gets the next.
            made = self._foreign_freed if storage.is_foreign else -math.inf
            block = self._own.pop(key, None)  # Another device's thread was at work beside ours.
            if block is None or block.made < self._phases[0][1]:
                block = Block(*key, uncounted, made)
            self._live.pop(key)
            self._add(block, seen.size)
        if block.storage is None:
            block.storage, storage.block = storage, block
        self._touch(block)
        return block

    def _own_block(self, seen: Seen) -> Block:
        """Return the block of a weight, split from the rest of the mapped file that holds it."""
        whole = self._block(seen)
        if whole.address == seen.address or whole.role or whole.size < seen.size:
            return whole
        whole.size -= seen.size
        part = replace(whole, address=seen.address, size=seen.size, storage=seen.storage)
        self._live.at[part.device, part.address] = seen.storage.block = part
        self._touched[part] = None
        return part

    def _forget(self, block: Block) -> None:
        if self._live.at.get((block.device, block.address)) is block:
            self._live.pop((block.device, block.address))

    def _touch(self, block: Block) -> None:
        if block not in self._touched:
            self._resting[block.owner] -= block.size
            self._touched[block] = None

    def _free(self, time: float, block: Block) -> None:
        """End a block's life, and learn from the node that is running what it was.

        What a node frees it had saved, even if it hides that, unless backward made it.
        """
        if block.freed < math.inf:
            return
        self._touch(block)
        block.freed, self._level = time, self._level - block.size
        if (node := self._node) is None or block.made_by is node:
            return
        block.graph_built_at = None
        if block.made_by and not block.role:  # It may have had a weight's size by chance.
            block.is_weight &= self._weights.explain(block.size)
        if block.made_by is None or block.is_recomputed:
            block.role = block.role or "saved activations"
        if block.made_by is None and block.role == "saved activations":
            self._saves.append((block, node))


def when_made(number: int, calls: list[tuple[int, float]]) -> float:
    """Return when the call that made a node began. `calls` has each one's first number and time."""
    position = bisect_right(calls, number, key=itemgetter(0))
    return calls[position - 1][1] if position else -math.inf


def _mark_weights(blocks: list[Block], weights: Weights) -> None:
    """Mark what a call made of its weights, which is at most one copy of each size."""
    unexplained = list(weights.sizes)
    for block in blocks:
        if block.size in unexplained:
            unexplained.remove(block.size)
            block.is_weight = True
        block.is_weight |= weights.are_all


def _blocks(blocks: list[Block], origin: float) -> Blocks:
    owners = Column.of([block.owner[1:] for block in blocks])
    made, freed, used = (
        np.fromiter(map(attrgetter(name), blocks), float, len(blocks)) - origin
        for name in ("made", "freed", "used")
    )
    return Blocks(
        owners.map(lambda owner: Owner(owner[0], owner[1], owner[2].path if owner[2] else None)),
        np.array([block.size for block in blocks], np.int64),
        made,
        freed,
        used,
        np.array([block.grows for block in blocks], bool),
    )


def _saves(saves: list[tuple[Block, NodeRun]], rows: dict[Block, int], origin: float) -> Saves:
    ran = [(b, node) for b, node in saves if node.began < node.ended]
    ran.sort(key=lambda save: save[1].saved)
    times = np.array([(node.saved, node.began, node.ended) for _, node in ran]).reshape(-1, 3)
    return Saves(np.array([rows.get(block, -1) for block, _ in ran], np.int32), *(times - origin).T)


def _call(run: ModuleRun, rows: dict[Block, int], origin: float) -> Call:
    arguments, enclosed = (
        tuple(rows[block] for block in blocks if block in rows)
        for blocks in (run.arguments, run.enclosed)
    )
    return Call(run.name.path, run.began - origin, run.ended - origin, arguments, enclosed)


def _modules(runs: list[ModuleRun]) -> dict[str, Checkpointable]:
    modules: dict[str, Checkpointable] = {}
    for run in runs:
        if (module := modules.get(path := run.name.path)) is None:
            is_reachable = all(name.registered for name in run.name.lineage())
            obstacle = None if is_reachable else _UNREGISTERED
            module = Checkpointable(run.name.type, run.takes, obstacle)
        if any(block.written > run.began for block in (*run.arguments, *run.enclosed)):
            module = module._replace(obstacle=_WRITTEN)
        modules[path] = module._replace(is_hooked=True) if run.is_hooked else module
    return modules
