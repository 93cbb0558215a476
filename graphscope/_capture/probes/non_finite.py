"""Watches the loss, and keeps the steps in which it or a leaf's gradient was not finite."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.devices import Readout
from graphscope._capture.events import Context, Pass, Probe, Stage
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.loop.curves import Curves, is_loss
from graphscope._capture.probes.gradients import mask_behind_nan
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import real_parts
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import RAW_SAVED, AutogradNode
from graphscope._data.facts import Fact, NonFiniteStep, Norms
from graphscope._data.location import Location
from graphscope._data.non_finite import SCALER_PATIENCE, is_handled_overflow, spoiled_leaves
from graphscope._data.ops import DOMAINS, Domain, bare_name
from graphscope._data.parameters import joint_norm
from graphscope._data.step import Step

# The first bad steps tell the cause. After them the weights themselves are usually NaN.
_MOST_STEPS = 4
# The count of a mask, which is a common divisor, is an int64.
_READABLE = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64)
# So many steps before a bad one show whether the weights were running away.
_LEAD_UP = 10
# By then a program that skips bad updates has shown it, and the step need not be kept.
_STEPS_TO_RECOVER = 3

_Test = Callable[[Tensor], Tensor]
_IS_OUTSIDE: dict[Domain, _Test] = {
    "not zero": lambda x: x == 0,
    "above zero": lambda x: x <= 0,
    "above -1": lambda x: x <= -1,
    "within 1": lambda x: x.abs() > 1,
    "inside 1": lambda x: x.abs() >= 1,
}


@dataclass
class _Seen:
    """What is known of a step before its numbers have arrived."""

    other_roots: Readout[None] = field(default_factory=Readout)
    """The single numbers that the loss curve leaves out, as the root of `autograd.grad`."""
    is_bad: bool = False
    """A loss on the host was not finite."""
    scaled: bool = False
    updates_before: int = 0
    backward_at: Location | None = None
    holder: int | None = None
    out_of_domain: int | None = None


class NonFinite(Probe):
    """Describes the first few bad steps, with the norms that led up to them."""

    gives = "findings about non-finite values"
    needs = (Curves,)
    stage = Stage.SUMMING_UP

    def __init__(self, context: Context, curves: Curves) -> None:
        super().__init__(context)
        self._curves = curves
        self._seen: list[NonFiniteStep] = []
        self._unfinished: dict[int, NonFiniteStep] = {}
        self._lead_up: deque[Norms] = deque(maxlen=_LEAD_UP)
        self._batches: deque[tuple[int, int]] = deque(maxlen=2)
        """For the latest counts of updates, the first step that ran after so many."""
        self._scale_pending = False
        self._updates_before_bad_step = self._run = 0

    def loss_scaled(self, scaler: torch.amp.GradScaler) -> None:
        self._scale_pending = True

    def before_pass(self, run: Pass) -> None:
        if run.outer or run.is_captured:
            return
        seen, roots = run.draft.of(_Seen), tensors_in(run.roots)
        seen.scaled |= self._scale_pending
        seen.updates_before, self._scale_pending = self.context.loop.updates, False
        if seen.is_bad:
            return
        seen.backward_at = run.location
        if not (run.trains and all(map(is_loss, roots))):
            # A larger root is no loss, and may hold a mask's infinities.
            for part in real_parts(root for root in roots if root.numel() == 1):
                with torch_private.without_dispatch():
                    seen.other_roots.add(None, part.detach().sum())
            seen.other_roots.send(run.draft.marks)
        # Saved values are gone after the pass. On a device, looking now would mean waiting.
        if all(root.is_cpu for root in roots):
            seen.is_bad = not math.isfinite(
                _loss(seen, self._curves.losses.get(run.draft.index)) or 0
            )
            if seen.is_bad and self._run < _MOST_STEPS:
                seen.holder, seen.out_of_domain = _saved_clues(run)

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        """Note a bad step at once, so that the fault of a step that is still open is a fact."""
        if not device_is_done:
            return step
        seen, is_measured = draft.of(_Seen), not np.isnan(step.nodes.measures.finite).all()
        is_spoiled = is_measured and spoiled_leaves(step.nodes).any()
        if is_spoiled or not math.isfinite(_loss(seen, step.loss) or 0):
            earlier = [norms.step for norms in self._lead_up][-1:] or [step.index]
            batches = [first for count, first in self._batches if count < seen.updates_before]
            self._unfinished[step.index] = NonFiniteStep(
                step=step.index,
                scaled=seen.scaled,
                gradients_are_finite=not is_spoiled if is_measured else None,
                run=self._run + 1,
                norms=(*self._lead_up, self._norms(step, seen)),
                since=(batches or earlier)[-1],
                backward_at=seen.backward_at,
                holder=seen.holder,
                out_of_domain=seen.out_of_domain,
                masked=mask_behind_nan(step, draft),
            )
        return step

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        if not step.passes:
            return
        seen = draft.of(_Seen)
        updates = seen.updates_before
        if (bad := self._unfinished.pop(step.index, None)) is not None:
            self._run += 1
            self._updates_before_bad_step = updates
            has_room = len(self._seen) < _MOST_STEPS or self._run == SCALER_PATIENCE
            is_repeat = bad.gradients_are_finite and any(b.gradients_are_finite for b in self._seen)
            if has_room and not is_repeat and not is_handled_overflow(bad, step):
                self._seen[_MOST_STEPS:] = []
                self._seen.append(bad)
        else:
            self._run = 0
            if self._seen and updates > self._updates_before_bad_step:
                # Those that a program has got over must not crowd out a later fault.
                self._seen = [replace(bad, survived=True) for bad in self._seen[:2]]
        for position, bad in enumerate(self._seen):
            if position < 2 or step.index - bad.step >= _STEPS_TO_RECOVER:
                self.context.keep_step(bad.step)
        self._lead_up.append(self._norms(step, seen))
        if not self._batches or self._batches[-1][0] != updates:
            self._batches.append((updates, step.index))

    def facts(self) -> Iterable[Fact]:
        return [*self._seen, *self._unfinished.values()]

    def _norms(self, step: Step, seen: _Seen) -> Norms:
        columns = step.parameter_columns
        norms = columns.gradient_norm, columns.weight_norm
        measured = map(joint_norm, norms) if self.context.options.gradients else ()
        return Norms(step.index, _loss(seen, step.loss), *measured)


def _loss(seen: _Seen, loss: float | None) -> float | None:
    """Return the first of a step's losses that is not finite, or else the main one."""
    losses = [*(other for _, values in seen.other_roots.read() for other in values.tolist()), loss]
    known = [each for each in losses if each is not None]
    return next((each for each in known if not math.isfinite(each)), known[-1] if known else None)


def _saved_clues(run: Pass) -> tuple[int | None, int | None]:
    """Find the first row that saved a non-finite value, and the last up to it with a bad input."""
    nodes = run.graph.nodes
    # NaN is looked for first, because a mask holds infinities on purpose.
    holders = (
        position
        for test in (torch.isnan, torch.isinf)
        for position, node in enumerate(nodes)
        if _saved_any(node, test)
    )
    holder = next(holders, None)
    causes = (
        position
        for position in reversed(range(len(nodes) if holder is None else holder + 1))
        if (domain := DOMAINS.get(bare_name(type(nodes[position]).__name__)))
        and _saved_any(nodes[position], _IS_OUTSIDE[domain[1]], domain[0])
    )
    cause = next(causes, None)
    return (
        None if holder is None else int(run.rows[holder]),
        None if cause is None else int(run.rows[cause]),
    )


def _saved_any(node: AutogradNode, test: _Test, name: str | None = None) -> bool:
    """Say whether a node saved such a value on the host, where looking at it is no wait."""
    with torch_private.without_dispatch():
        return any(
            isinstance(value, Tensor)
            and (name is None or slot == RAW_SAVED + name)
            and value.is_cpu
            and value.dtype in _READABLE
            and torch_private.is_plain(value)
            and test(value.detach()).any()
            for slot, value in saved_values(node)
        )
