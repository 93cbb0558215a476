"""Finds the changes to a program that would bring its memory peak within a budget.

Each change is an edit to the recorded lives of the blocks, which are then replayed as for a plan
of checkpoints. A way is a smallest set of changes that fits, each made no further than needed.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from graphscope._data.blocks import Blocks, Holder, Kind, Needless, Owner, Waste, by_line, kinds_in
from graphscope._data.memory import PHASES, Memory, checked_budget
from graphscope._data.result import Result
from graphscope._data.step import Step
from graphscope._data.words import listing, module_name, plural, printable, size

_MOST_WAYS = 4
_HOLDERS_IN_NOTE = 8
# Another optimizer or more devices are a large step, so the state must take this share of a budget.
_STATE_DOMINATES = 0.25
# One machine rarely has more.
_MOST_DEVICES = 8
# Every loop keeps its last loss. An edit is worth making from this share of the peak.
NOTABLE_WASTE = 0.02

CURES: dict[Waste, str] = {
    "old outputs": "`del` the last iteration's outputs before the next begins",
    "old gradients": "call zero_grad() right after the update",
    "evaluation graphs": "evaluate under torch.no_grad()",
}


class Changes(NamedTuple):
    """What is done to the program, in the order of preference. The defaults change nothing."""

    frees: bool = False
    """What is held for nothing is let go."""
    passes: int = 1
    """Each batch is split into this many, whose gradients are accumulated."""
    paths: tuple[str, ...] = ()
    """These modules are checkpointed."""
    fuses: bool = False
    """The optimizer gets `fused=True`."""
    devices: int = 1
    """The optimizer's state is sharded over this many."""
    factors: bool = False
    """Adafactor takes the optimizer's place."""


@dataclass(frozen=True)
class Way:
    """Some changes, and what would come of them."""

    changes: Changes
    actions: tuple[str, ...]
    """The changes in words."""
    peak_bytes: int
    added_seconds: float | None
    """For each step. None if it cannot be worked out, as for smaller batches."""
    changes_results: str | None
    """How training would differ, beyond rounding and the draws of dropout."""


@dataclass(frozen=True, repr=False)
class WaysToFit(Result):
    """The ways to keep a run's memory within a budget, best first."""

    budget_bytes: int
    step: int
    """The index of the step with the highest peak."""
    device: str
    peak_bytes: int
    ways: tuple[Way, ...]
    """Empty if the run fits as it is, or if nothing makes it fit."""
    lowest: Way | None
    """If nothing fits, what comes closest."""
    at_lowest: tuple[Holder, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<WaysToFit: {plural(len(self.ways), 'way')} to {self.budget_bytes:,} bytes>"


def highest_step(steps: Sequence[Step]) -> tuple[Step, Memory] | None:
    """Return the step with the highest peak, and its memory. Of equal ones it is the last."""
    measured = [(step, step.memory) for step in reversed(steps) if step.memory is not None]
    return max(measured, key=lambda pair: _height(pair[1]), default=None)


def ways_to_fit(steps: Sequence[Step], budget_bytes: float) -> WaysToFit:
    """Rank the changes that bring all of these steps within a budget."""
    budget = checked_budget(budget_bytes)
    finished = [step for step in steps if step.memory and step.memory.ran_out_at is None]
    if (highest := highest_step(finished)) is None:
        raise ValueError(
            "no step has a known memory peak. Record one that finishes, with memory=True or "
            "--memory. If it runs out of memory, use a smaller batch or meta tensors."
        )
    step, memory = highest
    alike = [
        each.memory for each in finished if each.memory and each.memory.device == memory.device
    ]
    search = _Search(_hardest(alike), budget)
    peak = search.peak(Changes())
    ways = tuple(islice(search.ways(), _MOST_WAYS)) if peak > budget else ()
    lowest = search.lowest() if peak > budget and not ways else None
    holders = search.holders(lowest.changes) if lowest else ()
    notes = [*memory.notes, *(note for way in ways for note in search.notes(way.changes))]
    if any(each.memory and each.memory.ran_out_at is not None for each in steps):
        notes.append("A step that ran out of memory is left out, and may need more.")
    if peak > memory.peak_bytes:
        notes.append("The peak counts the optimizer's state from the start, as later steps will.")
    return WaysToFit(
        budget, step.index, memory.device, peak, ways, lowest, holders, tuple(dict.fromkeys(notes))
    )


def out_of_memory_note(memory: Memory, step: int, requested: int | None) -> str:
    """Return what is added to the exception: who held memory, and the first way past that point."""
    holders = memory.at(memory.ran_out_at or 0)
    lines = [
        f"graphscope: when step {step} ran out of memory, tensors held "
        f"{size(sum(holder.bytes for holder in holders))} on {memory.device}: {kinds_in(holders)}."
    ]
    for holder in by_line(holders)[:_HOLDERS_IN_NOTE]:
        source = holder.location and holder.location.source
        parts = (holder.kind, holder.location, holder.module, source)
        lines.append(f"  {size(holder.bytes):>9}  " + "  ".join(map(str, filter(None, parts))))
    lines.append("To size the whole step, record it on meta tensors and give --budget.")
    if way := _way_past_failure(memory, requested or 0):
        lines.append(f"To get at least this far: {'; and '.join(way.actions)}.")
    return "\n".join(map(printable, lines))


def _way_past_failure(memory: Memory, requested: int) -> Way | None:
    """Find the first way to get past a failed allocation.

    All that is known to fit is what the step had reached, so that is the budget.
    """
    when = memory.ran_out_at or 0
    grows = memory.phase_at(when) != "update"
    refused = Owner("temporaries", None, None), max(requested, 1), when
    blocks = memory.blocks.with_block(*refused, grows=grows)
    budget = memory.peak_bytes if requested else int(blocks.size[blocks.live_at(when)].sum()) // 2
    search = _Search([replace(memory, blocks=blocks)], budget)
    return next(search.ways(), None) if search.peak(Changes()) > budget else None


def _height(memory: Memory) -> tuple[bool, int]:
    """Rank a step's memory by its peak. An accelerator's counts before the host's."""
    return memory.device != "cpu", memory.peak_bytes


def _hardest(memories: Sequence[Memory]) -> list[Memory]:
    """Return the highest step for each phase, since a change may lower only one of them."""
    levels = {memory: memory.phase_peaks() for memory in reversed(memories)}
    highest = (max(levels, key=lambda memory: levels[memory].get(phase, 0)) for phase in PHASES)
    return sorted(set(highest), key=lambda memory: -memory.peak_bytes)


class _Search:
    """Tries changes on some steps of one run, all of which must fit."""

    def __init__(self, memories: Sequence[Memory], budget: int) -> None:
        self._memories, self._budget = memories, budget
        self.peak = cache(self._peak)
        self._batch_size = max((memory.batch_size or 1) for memory in memories)
        self._trainer = next((memory for memory in memories if memory.can_checkpoint), None)
        """The highest step that trains, for which checkpoints are chosen."""
        modules = (item for memory in memories for item in memory.modules.items())
        self._norms = {f"{path}." for path, module in modules if "BatchNorm" in module.type}
        self._strongest = self._possible_changes()

    def ways(self) -> Iterator[Way]:
        """Yield those with the fewest changes first. None includes all of another's."""
        found: list[set[str]] = []
        for count in range(1, len(self._strongest) + 1):
            for names in combinations(self._strongest, count):
                changes = Changes(**{name: self._strongest[name] for name in names})
                is_new = not any(known <= set(names) for known in found)
                if is_new and (eased := self._eased(changes)):
                    found.append(set(names))
                    yield self._way(eased)

    def lowest(self) -> Way:
        """Return all the changes that lower the peak notably."""
        changes = Changes(**self._strongest)
        lowest = self.peak(changes)
        for name in reversed(self._strongest):
            without = changes._replace(**{name: Changes._field_defaults[name]})
            changes = without if self.peak(without) <= (1 + NOTABLE_WASTE) * lowest else changes
        return self._way(changes)

    def holders(self, changes: Changes) -> tuple[Holder, ...]:
        predictions = (
            self._changed(memory, changes).replayed(changes.paths) for memory in self._memories
        )
        return max(predictions, key=lambda prediction: prediction.peak_bytes).at_peak

    def notes(self, changes: Changes) -> tuple[str, ...]:
        return self._trainer.replayed(changes.paths).notes if self._trainer else ()

    def _possible_changes(self) -> dict[str, Any]:
        """Return each change that applies to this run, as far as it can go."""
        optimizers = [each for memory in self._memories for each in memory.optimizers]
        state = max(_bytes_of(memory.blocks, "optimizer state") for memory in self._memories)
        state_dominates = state >= _STATE_DOMINATES * self._budget
        strongest = Changes(
            frees=any(map(_notable, self._memories)),
            # A batch norm cannot train on a single sample.
            passes=max(self._batch_size // 2, 1) if self._norms else self._batch_size,
            paths=self._trainer.plan(0).paths if self._trainer else (),
            fuses=any(optimizer.can_fuse for optimizer in optimizers),
            devices=_MOST_DEVICES if state_dominates else 1,
            factors=state_dominates and bool(optimizers),
        )
        defaults = Changes._field_defaults
        return {name: to for name, to in strongest._asdict().items() if to != defaults[name]}

    def _eased(self, changes: Changes) -> Changes | None:
        """Return the mildest form of these changes that fits, if any does."""
        if not self._fits(changes):
            return None
        for name in ("devices", "passes"):
            counts = range(2, getattr(changes, name) + 1)
            if forms := [changes._replace(**{name: n}) for n in counts]:  # type: ignore[arg-type]
                changes = forms[bisect_left(forms, True, key=self._fits)]
        if changes.paths and self._trainer:
            plan = self._changed(self._trainer, changes).plan(self._budget)
            if self._fits(fewer := changes._replace(paths=plan.paths)):
                return fewer
        return changes

    def _fits(self, changes: Changes) -> bool:
        return self.peak(changes) <= self._budget

    def _peak(self, changes: Changes) -> int:
        changed = (self._changed(memory, changes) for memory in self._memories)
        return max(
            memory.replayed(changes.paths).peak_bytes if changes.paths else memory.peak_bytes
            for memory in changed
        )

    def _smaller_batch(self, changes: Changes) -> int:
        return math.ceil(self._batch_size / changes.passes)

    def _changed(self, memory: Memory, changes: Changes) -> Memory:
        """Return a step with all changes but checkpoints, and with its state already made."""
        blocks = memory.scaled(self._smaller_batch(changes) / self._batch_size).blocks
        is_state = blocks.of_kind("optimizer state")
        blocks = replace(blocks, made=np.where(is_state, -np.inf, blocks.made))
        is_accumulating = changes.passes > 1 or changes.devices > 1  # DDP keeps gradients too.
        for needless in _notable(memory):
            if changes.frees or (is_accumulating and needless.waste == "old gradients"):
                blocks = blocks.freed_after_use(needless.rows)
        if changes.fuses and not changes.factors:
            lines = {each.location for each in memory.optimizers if each.can_fuse}
            in_update = blocks.owner.where(lambda owner: owner.location in lines)
            blocks = blocks.resized(in_update & blocks.of_kind("temporaries"), 0)
        if changes.factors and (state := _bytes_of(blocks, "optimizer state")):
            factored = max(sum(o.factored_bytes for o in m.optimizers) for m in self._memories)
            blocks = blocks.resized(is_state, factored / state)
        if changes.devices > 1:
            blocks = blocks.resized(is_state, _largest_shard(blocks, changes.devices))
        return replace(memory, blocks=_accumulating(blocks) if is_accumulating else blocks)

    def _way(self, changes: Changes) -> Way:
        seconds: float | None = 0.0
        if changes.passes > 1 or changes.devices > 1 or changes.factors:
            seconds = None
        elif changes.paths and self._trainer:
            seconds = self._trainer.replayed(changes.paths).added_seconds
        actions = tuple(self._actions(changes))
        effects = "; ".join(self._effects(changes)) or None
        return Way(changes, actions, self.peak(changes), seconds, effects)

    def _actions(self, changes: Changes) -> Iterator[str]:
        """Yield each change as an instruction to the user."""
        names = listing(sorted({o.type for memory in self._memories for o in memory.optimizers}))
        if changes.frees:
            wastes = (each for memory in self._memories for each in _notable(memory))
            yield from dict.fromkeys(f"{CURES[each.waste]} ({each.location})" for each in wastes)
        if changes.passes > 1:
            evaluates = any("evaluation" in memory.phase_peaks() for memory in self._memories)
            yield (
                f"use batches of {self._smaller_batch(changes)} in place of {self._batch_size}, "
                f"and accumulate the gradients of {changes.passes}"
                + ", with evaluation batches smaller in proportion"
                * evaluates
            )
        if changes.paths:
            yield f"checkpoint {listing([f'`{module_name(path)}`' for path in changes.paths])}"
        if changes.fuses:
            yield f"give {names} fused=True"
        if changes.devices > 1:
            yield (
                f"shard the optimizer's state over {changes.devices} devices, with "
                "ZeroRedundancyOptimizer and DDP's gradient_as_bucket_view=True"
            )
        if changes.factors:
            yield f"use torch.optim.Adafactor in place of {names}"

    def _effects(self, changes: Changes) -> Iterator[str]:
        """Yield the ways in which these changes would alter training.

        A batch norm mixes samples, and keeps averages that a checkpoint would update twice.
        """
        inside = tuple(f"{path}." if path else "" for path in changes.paths)
        if self._norms and (changes.passes > 1 or changes.devices > 1):
            yield "batch norm sees smaller batches"
        if (samples := self._smaller_batch(changes) * changes.passes) != self._batch_size:
            yield f"the smaller batches add up to {samples}, not {self._batch_size}"
        if any(norm.startswith(inside) for norm in self._norms):
            yield "batch norm's running averages move twice a step"
        if changes.factors:
            yield "another optimizer needs tuning"


def _notable(memory: Memory) -> list[Needless]:
    least = NOTABLE_WASTE * memory.peak_bytes
    return [each for each in memory.needless if memory.blocks.size[each.rows].sum() >= least]


def _bytes_of(blocks: Blocks, kind: Kind) -> int:
    return int(blocks.size[blocks.of_kind(kind)].sum())


def _largest_shard(blocks: Blocks, devices: int) -> float:
    """Return the largest share of the state that a device gets, if no module's is split."""
    shards = [0] * devices
    for holder in blocks.holders(blocks.of_kind("optimizer state")):
        shards[shards.index(min(shards))] += holder.bytes
    return max(shards) / max(sum(shards), 1)


def _accumulating(blocks: Blocks) -> Blocks:
    """Keep the gradients throughout, so that each new one lives only until it is added to them."""
    fresh = blocks.of_kind("gradients") & (blocks.made > -np.inf)
    kept = int(blocks.size[fresh].sum())
    blocks = blocks.freed_after_use(np.flatnonzero(fresh))
    return blocks.with_block(Owner("gradients", None, None), kept, -np.inf)
