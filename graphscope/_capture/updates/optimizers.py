"""Follows each optimizer over the whole run, with its weights, rates, scheduler and scaler."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphscope._capture.devices import Marks, Readout, is_capturing
from graphscope._capture.events import Backward, Context, Probe
from graphscope._capture.provenance.optimizers import groups_of, held_by
from graphscope._capture.provenance.parameters import KNOWN
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.tensors import ByTensor
from graphscope._capture.torch_private import gradient_of, is_inside_update, versions
from graphscope._capture.updates.log import Log
from graphscope._data.facts import Fact
from graphscope._data.training import (
    Mask,
    OptimizerHistory,
    ParameterGroup,
    Rate,
    Scaler,
    Schedule,
)

# A program may build an optimizer in every step. So many of the first and last are kept.
_MOST_OPTIMIZERS = 256
# A rate is noted again once it has moved by this factor. A schedule then takes a few dozen entries.
_MARKED_CHANGE = 1.5
_FIRST_RATES, _LAST_RATES = 8, 56
# So many skips take a scaler from its usual first scale down to 1.
_MOST_SKIPS = 16

_Call = tuple[OptimizerHistory, int]
"""An optimizer, and how often it had been called before."""


class Optimizers(Probe):
    """Keeps the one history of each optimizer, in the table of parameters.

    It works in skipped steps too. Where a budget leaves even those out, it only counts the update
    and notes its rate.
    """

    gives = "findings about optimizers, schedules and resumed runs"
    needs = (Log, ProvenanceTracker)

    def __init__(self, context: Context, log: Log, tracker: ProvenanceTracker) -> None:
        super().__init__(context)
        self.held = 0
        """The parameters of all known optimizers."""
        self.running: list[OptimizerHistory] = []
        """The optimizers whose step is under way, the outermost first."""
        self.histories = log.table.optimizers
        self._log, self._tracker = log, tracker
        self._alive: WeakKeyDictionary[Optimizer, OptimizerHistory] = WeakKeyDictionary()
        self._scalers: WeakKeyDictionary[GradScaler, Scaler] = WeakKeyDictionary()
        self._called: object = None
        self._overflows: deque[tuple[Readout[_Call], Marks]] = deque()
        self._left: ByTensor[tuple[int, list[int]]] = context.tensors.column(ByTensor())
        """For an optimizer's first weight: its number, and the version in which it left that."""

    def history(self, optimizer: Optimizer) -> OptimizerHistory:
        """Return an optimizer's history, and start one if it is new."""
        if (history := self._alive.get(optimizer)) is None:
            kind, number = type(optimizer), self.histories[-1].number + 1 if self.histories else 0
            is_standard = str(getattr(kind.step, "__module__", "")).startswith("torch.optim.")
            history = self._alive[optimizer] = OptimizerHistory(number, kind.__name__, is_standard)
            self.histories.append(history)
            del self.histories[_MOST_OPTIMIZERS:-_MOST_OPTIMIZERS]
            self._survey(optimizer, history)
        return history

    def optimizer_built(self, optimizer: Optimizer) -> None:
        """Note a new optimizer, or a further group of parameters."""
        self._survey(optimizer, history := self.history(optimizer))
        if history.built_at is None and not history.updates:
            history.built_at, history.built = self.context.lines.here(), self._log.tick()

    def state_loaded(self, owner: object, result: object) -> None:
        if isinstance(owner, GradScaler):
            self._scalers.setdefault(owner, Scaler(None)).was_loaded = True
        elif isinstance(owner, Optimizer) and not (history := self.history(owner)).updates:
            history.loaded_at = self.context.lines.here()
            history.loaded_rate = next(map(rate_of, groups_of(owner)), None)

    def scaler_built(self, scaler: GradScaler) -> None:
        self._scalers[scaler] = Scaler(self.context.lines.here())

    def scaler_stepped(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        history = self.history(optimizer)
        history.scaler = history.scaler or self._scalers.get(scaler)
        if history.scaler and not history.updates:
            history.scaler.first_skips += 1
        while self._overflows and self._overflows[0][1].reached:
            for [(owner, earlier_calls)], overflowed in self._overflows.popleft()[0].read():
                if overflowed.any() and owner.scaler and owner.scaler.first_skips == earlier_calls:
                    owner.scaler.first_skips += 1

    def _ask_about_overflow(self, optimizer: Optimizer, history: OptimizerHistory) -> None:
        """Start copying the flag by which a fused optimizer skips an update on the device."""
        flag = vars(optimizer).get("found_inf")
        if isinstance(flag, Tensor) and history.updates < _MOST_SKIPS and not is_capturing():
            readout, marks = Readout[_Call](), Marks()
            readout.add((history, history.updates), flag)
            readout.send(marks)
            self._overflows.append((readout, marks))

    def optimizer_called(self, optimizer: Optimizer) -> None:
        history = self.history(optimizer)
        if self._called == (call := (history, self.context.loop.updates)):
            return  # A subclass calls the step of its base.
        for noted, group in zip(history.groups, groups_of(optimizer), strict=False):
            if not history.updates:
                noted.given_rate = rate_of(group, "initial_lr" if "initial_lr" in group else "lr")
            if (rate := rate_of(group)) is not None and _has_changed(noted.rates, rate):
                kept = noted.rates[:_FIRST_RATES] + noted.rates[_FIRST_RATES:][-_LAST_RATES:]
                noted.rates = (*kept, Rate(history.updates, rate))
        if history.loaded_at:
            self._ask_about_overflow(optimizer, history)
        history.updates += 1
        self._called, history.is_current = call, True

    def before_update(self, optimizer: Optimizer) -> None:
        history = self.history(optimizer)
        if not self.running:
            self._log.tick()
        if not history.watched_updates:
            self._note_first_update(optimizer, history)
        elif history.trainable & ~history.applied:  # Its step may clear the gradients.
            self._survey(optimizer, history)
        history.stepped_at = self.context.lines.here()
        self.running.append(history)

    def after_update(self, optimizer: Optimizer) -> None:
        history = self.history(optimizer)
        if history not in self.running:
            return
        self.running.pop()
        if history in self.running:  # A subclass has called the step of its base.
            return
        trainable, filled = self._survey(optimizer, history)
        self._log.table.note_update(history.parameters, trainable, filled)
        self._tracker.saw_update(trainable)
        if not history.watched_updates:
            history.has_state = any(dict(vars(optimizer).get("state", {})).values())
        history.watched_updates += 1
        history.last_stepped = self._log.time
        if history.schedule is not None:
            history.schedule.idle_steps = 0
        if (first := next(held_by(optimizer), None)) is not None:
            self._left[first] = history.number, versions([first])

    def backward_called(self, backward: Backward, roots: Sequence[object]) -> None:
        if self.running and not is_inside_update():  # A step has raised.
            self.running.clear()
        for history in self.running:
            history.closures += 1

    def step_ended(self, index: int) -> None:
        alive = set(self._alive.values())
        for history in self.histories:
            history.is_current = history in alive

    def rate_scheduled(self, scheduler: LRScheduler) -> None:
        history = self.history(self._unwrapped(scheduler.optimizer))
        if (schedule := history.schedule) is None:
            schedule = history.schedule = Schedule(self.context.lines.here())
        elif not (schedule.stepped_at and schedule.steps):
            schedule.stepped_at = self.context.lines.here()
        position, length = (vars(scheduler).get(name) for name in ("last_epoch", "T_max"))
        if isinstance(position, int | float) and position:  # It is 0 while it is being built.
            schedule.idle_steps += 1
            schedule.time, schedule.position = self._log.time, int(position)
            schedule.length = length if isinstance(length, int) else None
            if history.updates:
                schedule.steps += 1
                schedule.first_position = schedule.first_position or schedule.position

    def facts(self) -> Iterable[Fact]:
        """Leave out a wrapper that holds no parameters itself, as Accelerate's."""
        return deepcopy([h for h in self.histories if h.parameters or h.updates])

    def _survey(self, optimizer: Optimizer, history: OptimizerHistory) -> tuple[int, int]:
        """List an optimizer's weights. Return those that require a gradient, and that have one.

        Mixed-precision and sharding libraries swap other tensors into the groups at any time.
        """
        table, groups = self._log.table, groups_of(optimizer)
        history.groups += tuple(ParameterGroup() for _ in groups[len(history.groups) :])
        held = repeated = trainable = filled = 0
        for noted, group in zip(history.groups, groups, strict=False):
            own = 0
            for leaf in group["params"]:
                bit = table.enrol(leaf, optimized=True).parameters & KNOWN
                repeated |= held & bit
                held |= bit
                own |= bit
                trainable |= bit if leaf.requires_grad else 0
                filled |= 0 if gradient_of(leaf) is None else bit
            noted.parameters = Mask(own)
        history.parameters, history.repeated = Mask(held), Mask(repeated)
        history.applied = Mask(history.applied | (filled if history.updates else 0))
        table.holdings.add(held)
        self.held |= held
        return trainable, filled

    def _note_first_update(self, optimizer: Optimizer, history: OptimizerHistory) -> None:
        history.trainable = Mask(self._survey(optimizer, history)[0])
        history.first_stepped, history.first_step = self._log.time, self._log.step
        history.first_iteration = self.context.loop.iteration
        history.began_with_state = bool(vars(optimizer).get("state"))
        marks = ((self._left.get(weight), versions([weight])) for weight in held_by(optimizer))
        unchanged = (mark[0] for mark, version in marks if mark and mark[1] == version)
        history.predecessor = max(unchanged, default=-1)

    def _unwrapped(self, optimizer: Optimizer) -> Optimizer:
        """Return the optimizer that shares its groups with a wrapper, such as Accelerate's."""
        first = next(iter(getattr(optimizer, "param_groups", ())), None)
        others = () if self.history(optimizer).updates else list(self._alive)
        return next((o for o in others if any(g is first for g in groups_of(o))), optimizer)


def _has_changed(rates: tuple[Rate, ...], rate: float) -> bool:
    return not (
        rates and rates[-1].rate / _MARKED_CHANGE <= rate <= rates[-1].rate * _MARKED_CHANGE
    )


def rate_of(group: dict[str, Any], key: str = "lr") -> float | None:
    """Return a parameter group's learning rate, unless reading it would wait for a device."""
    rate = group.get(key)
    if type(rate) is float:
        return rate
    if isinstance(rate, Tensor) and not rate.is_cpu:
        return None
    with suppress(TypeError, ValueError, RuntimeError), torch.no_grad():
        return float(rate)  # type: ignore[arg-type]
    return None
