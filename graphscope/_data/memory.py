"""The live tensor memory of one step."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Literal, NamedTuple, get_args

import numpy as np

from graphscope._data.blocks import Blocks, Holder, Needless, Sizes
from graphscope._data.checkpoint_search import cheapest
from graphscope._data.checkpoints import Call, Checkpointable, Plan, Prediction, Saves, Simulation
from graphscope._data.column import Floats, Rows
from graphscope._data.location import Location
from graphscope._data.modules import ModuleCalls
from graphscope._data.result import Result
from graphscope._data.words import listing, module_name

Phase = Literal["forward", "backward", "update", "evaluation"]
"""The update is all that follows backward, until the next forward pass."""
PHASES: tuple[Phase, ...] = get_args(Phase)

# Beyond it, sizes could overflow 64 bits.
_LARGEST_BATCH = 10_000_000
# A temporary this many times as large as any activation is no gradient or copy of one.
_SCRATCH_RATIO = 2

_PRETEND = (
    "The peak is worked out from the sizes of meta or fake tensors. It leaves out the scratch "
    "memory inside kernels and what a device's runtime takes. Without foreach=True, an optimizer "
    "needs less here than on a GPU."
)
_UNFUSED = "Attention on meta tensors, or with dropout, is not fused, and needs more than on a GPU."
_THINNED = "Of a long stretch that trained nothing, the timeline has only the highest part."


class PhaseStart(NamedTuple):
    phase: Phase
    seconds: float


class Moment(NamedTuple):
    """The live bytes at one time. `seconds` are the host's, since the forward pass began."""

    seconds: float
    bytes: int
    phase: Phase


class OptimizerUse(NamedTuple):
    """An optimizer that updated in the step."""

    type: str
    location: Location | None
    can_fuse: bool
    """It takes `fused=True`, and was not given that."""
    factored_bytes: int
    """The state that Adafactor would keep for its parameters."""


@dataclass(frozen=True, eq=False, repr=False)
class Memory(Result):
    """The tensors that were alive on one device during a step, and who held them."""

    device: str
    blocks: Blocks
    phases: tuple[PhaseStart, ...]
    saves: Saves
    calls: tuple[Call, ...]
    modules: Mapping[str, Checkpointable]
    ran_out_at: float | None = None
    """When an allocation failed, in the seconds of `timeline`."""
    others: tuple[Memory, ...] = ()
    batch_size: int | None = None
    """The first dimension of the first tensor that the model was given to train on, or its second
    if a loader or a layer's `batch_first` shows that to be the batch."""
    optimizers: tuple[OptimizerUse, ...] = ()
    needless: tuple[Needless, ...] = ()
    is_pretend: bool = False
    """Its tensors were meta or fake ones, so nothing was really allocated."""
    is_thinned: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        """What the figures leave out."""
        return (_PRETEND, _UNFUSED) * self.is_pretend + (_THINNED,) * self.is_thinned

    @property
    def can_checkpoint(self) -> bool:
        """Whether the step shows enough for checkpoints to be predicted."""
        return self.ran_out_at is None and len(self.saves.block) > 0

    @property
    def devices(self) -> dict[str, Memory]:
        """The memory of each device that the step used, this one first."""
        return {memory.device: memory for memory in (self, *self.others)}

    @property
    def start_bytes(self) -> int:
        return int(self.blocks.size[self.blocks.live_at(-math.inf)].sum())

    @property
    def peak_bytes(self) -> int:
        """The most that was alive at once, `start_bytes` included."""
        return self.peak.bytes

    @cached_property
    def peak(self) -> Moment:
        seconds, totals, phases = self._levels()
        top = int(totals.argmax())
        return Moment(float(seconds[top]), int(totals[top]), self.phases[phases[top]].phase)

    @property
    def at_peak(self) -> tuple[Holder, ...]:
        """Who holds `peak_bytes`, largest first."""
        return self.at(self.peak.seconds)

    @property
    def timeline(self) -> list[Moment]:
        """The live bytes at the start, and after each allocation and each free."""
        seconds, totals, rows = self._levels()
        phases = (self.phases[row].phase for row in rows.tolist())
        return list(map(Moment, seconds.tolist(), totals.tolist(), phases))

    def phase_peaks(self) -> dict[Phase, int]:
        """Return the most that was alive in each phase that allocated or freed anything."""
        _, totals, rows = self._levels()
        phases = np.array([PHASES.index(start.phase) for start in self.phases])[rows]
        return {PHASES[code]: int(totals[phases == code].max()) for code in np.unique(phases)}

    def phase_at(self, seconds: float) -> Phase:
        begun = [start.phase for start in self.phases if start.seconds <= seconds]
        return begun[-1] if begun else "forward"

    def wasted(self) -> list[tuple[Needless, int]]:
        """Return what is held for nothing at the peak, with its bytes there, largest first."""
        when, found = self.peak.seconds, []
        for needless in self.needless:
            without = self.blocks.freed_after_use(needless.rows)
            if held := self.peak_bytes - int(without.size[without.live_at(when)].sum()):
                found.append((needless, held))
        return sorted(found, key=lambda pair: -pair[1])

    def at(self, seconds: float) -> tuple[Holder, ...]:
        """Return who holds memory at a moment of `timeline`, largest first."""
        return self.blocks.holders(self.blocks.live_at(seconds))

    def if_checkpointed(self, paths: str | Iterable[str]) -> Prediction:
        """Predict the peak and the added time with a non-reentrant checkpoint around each module.

        Nothing is run: it is worked out from this step.
        """
        chosen = list(dict.fromkeys([paths] if isinstance(paths, str) else paths))
        for path in chosen:
            self._check_path(path)
        self._check_trains()
        return self.replayed(chosen)

    def if_batch_size(self, size: int) -> Prediction:
        """Predict the peak with batches of this size in place of `batch_size`.

        Whatever the step made from its batch is taken to grow in proportion. Nothing is run.
        """
        if isinstance(size, bool) or not isinstance(size, Integral):
            raise TypeError(f"the batch size must be a whole number, not {size!r}")
        if not 1 <= size <= _LARGEST_BATCH:
            raise ValueError(f"the batch size must be from 1 to {_LARGEST_BATCH:,}, not {size}")
        self._check_finished()
        if not self.batch_size or self.blocks.grows is None:
            raise ValueError(
                "this step's batch size is not known: no module was seen to train on a tensor."
            )
        return replace(
            self.scaled(size / self.batch_size).replayed(()),
            added_seconds=None,
            recorded_bytes=self.peak_bytes,
            batch_sizes=(self.batch_size, size),
        )

    def scaled(self, factor: float) -> Memory:
        """Return the step with its batch this many times as large.

        A convolution's scratch space may or may not follow the batch. To err on the safe side, it
        grows but never shrinks.
        """
        blocks = self.blocks
        if (grows := blocks.grows) is None:
            return self
        if factor < 1:
            convolutions = {path for path, module in self.modules.items() if "Conv" in module.type}
            is_brief = blocks.of_kind("temporaries")
            largest = blocks.size[grows & ~is_brief].max(initial=0)
            is_scratch = is_brief & (blocks.size > _SCRATCH_RATIO * largest)
            grows = grows & ~(is_scratch & blocks.owner.where(lambda o: o.module in convolutions))
        return replace(self, blocks=blocks.resized(grows, factor))

    def replayed(self, paths: Collection[str]) -> Prediction:
        """Replay the allocations with these modules checkpointed, as far as the step calls them."""
        simulation = self._simulation()
        paths = [path for path in paths if path in self.modules]
        peak, seconds, _ = outcome = simulation.run(paths)
        holders = simulation.holders(outcome)
        notes = (*self._warnings(simulation, paths), *self.notes)
        added = None if self.is_pretend else seconds
        return Prediction(tuple(paths), peak, added, self.peak_bytes, holders, notes)

    def plan(self, budget_bytes: float) -> Plan:
        """Search for the quickest checkpoints that keep `peak_bytes` within the budget."""
        budget = checked_budget(budget_bytes)
        self._check_trains()
        is_over = self.peak_bytes > budget
        chosen = cheapest(self._simulation(), self.modules, budget) if is_over else ()
        paths = [path for path in self.modules if path in chosen]
        return Plan(**vars(self.replayed(paths)), budget_bytes=budget)

    def __repr__(self) -> str:
        return f"<Memory: a peak of {self.peak_bytes:,} bytes on {self.device}>"

    def _levels(self) -> tuple[Floats, Sizes, Rows]:
        """Return the timeline as columns: seconds, bytes, and positions in `phases`."""
        times, _, changes = self.blocks.changes()
        seconds = np.append(self.phases[0].seconds, times)
        starts = np.searchsorted([start.seconds for start in self.phases], seconds, "right")
        rows = np.maximum(starts - 1, 0).astype(np.int32)
        return seconds, self.start_bytes + np.append(0, changes.cumsum()), rows

    def _simulation(self) -> Simulation:
        return Simulation(self.device, self.blocks, self.saves, self.calls, self.modules)

    def _check_finished(self) -> None:
        if self.ran_out_at is not None:
            raise ValueError(
                "this step ran out of memory, so its peak is not known. "
                "Record a step that finishes, with a smaller batch or on meta tensors."
            )

    def _check_trains(self) -> None:
        self._check_finished()
        if not self.can_checkpoint:
            raise ValueError(
                "checkpoints cannot be predicted for this step: no backward pass freed a saved "
                "tensor. Record one that calls backward() without retain_graph=True."
            )

    def _check_path(self, path: object) -> None:
        if not isinstance(path, str):
            raise TypeError(f'modules go by their paths, such as "h.0", not {type(path).__name__}')
        if path in self.modules:
            return
        inside = [known for known in self.modules if known.rpartition(".")[0] == path]
        near = inside or difflib.get_close_matches(path, self.modules, cutoff=0.5)
        hint = "Did you mean" if near else "Its modules are"
        known = listing(list(map(repr, near or self.modules))) or "none"
        raise ValueError(f"this step called no module {path!r}. {hint} {known}{'.?'[bool(near)]}")

    def _warnings(self, simulation: Simulation, paths: Collection[str]) -> Iterator[str]:
        """Yield the reasons why checkpoints around these modules may not go as predicted."""
        modules = {module_name(path): self.modules[path] for path in paths}
        for name, module in modules.items():
            if module.obstacle:
                yield f"A checkpoint around `{name}` would fail: {module.obstacle}."
        if idle := [f"`{module_name(p)}`" for p in paths if not simulation.saves_anything(p)]:
            yield (
                f"No saving is predicted for {listing(idle)}: nothing made there was seen to be "
                "saved. The inside of an existing checkpoint cannot be seen."
            )
        if hooked := [f"`{name}`" for name, module in modules.items() if module.is_hooked]:
            yield (
                f"The prediction for {listing(hooked)} may be too low: saved-tensor hooks, such as "
                "save_on_cpu() or another checkpoint, were on. A rerun keeps its tensors whole."
            )
        if taken := sorted({module.takes for module in modules.values() if module.takes}):
            yield (
                f"These modules are passed a {listing(taken)}. A checkpoint calls them twice, so "
                "they must not change it. If it is a cache, switch it off and record again."
            )


def checked_budget(budget_bytes: float) -> int:
    """Return a budget in whole bytes, or raise an error that says what is wrong with it."""
    if isinstance(budget_bytes, bool) or not isinstance(budget_bytes, Real):
        raise TypeError(f"budget_bytes must be a number, such as 8e9, not {budget_bytes!r}")
    if not 0 <= budget_bytes < math.inf:
        raise ValueError(f"budget_bytes must be finite and not negative, not {budget_bytes}")
    return int(budget_bytes)


def together(memories: Collection[Memory], device: str) -> Memory:
    """Return the memory of `device`, with that of the other devices inside it."""
    first, *others = sorted(memories, key=lambda memory: (memory.device != device, memory.device))
    return replace(first, others=tuple(others))


def paired(before: Memory, after: Memory) -> list[tuple[Memory, Memory]]:
    """Pair two steps' own devices, and then each other accelerator that both used."""
    old = {other.device: other for other in before.others if other.device != "cpu"}
    return [(before, after), *((old[new.device], new) for new in after.others if new.device in old)]


def timed_on_device(memory: Memory, calls: Mapping[str, ModuleCalls]) -> Memory:
    """Give each module the time that its calls took on the device."""
    modules = {
        path: module._replace(device_seconds=calls[path].seconds) if path in calls else module
        for path, module in memory.modules.items()
    }
    others = tuple(replace(other, modules=modules) for other in memory.others)
    return replace(memory, modules=modules, others=others)
