"""Keeps the loss and other figures of a whole run in bounded memory, and notices odd losses."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import Marks, Readout, is_capturing
from graphscope._capture.events import Backward, Context, Pass, Probe
from graphscope._capture.loop.series import Series
from graphscope._capture.progress import Batch, Epoch
from graphscope._capture.step_draft import StepDraft
from graphscope._data.curves import CurveName, OddLoss
from graphscope._data.facts import Fact
from graphscope._data.parameters import joint_norm
from graphscope._data.step import Step

# A spike is twice anything in the run so far, which a warm restart or a GAN's swing is not, and ten
# times the largest recent loss, which the tails of a noisy loss do not reach.
OVER_THE_RUN, OVER_RECENT = 2, 10
RECENT, LEAST_RECENT = 200, 30
MOST_ODD_LOSSES = 16
_MOST_INDICES = 256
# How many steps the host may be ahead of a device before the oldest goes without its loss.
_MOST_UNREAD = 128


@dataclass
class _Range:
    """The losses that one backward call of the program has had so far."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT))
    largest: float = 0.0
    is_finite: bool = True

    def is_odd(self, loss: float) -> bool:
        """Return whether a loss is a spike, or the first of a row that are not finite."""
        was_finite, self.is_finite = self.is_finite, math.isfinite(loss)
        if not self.is_finite:
            return was_finite
        is_spike = (
            loss > OVER_THE_RUN * self.largest > 0
            and len(self.recent) >= LEAST_RECENT
            and loss > OVER_RECENT * max(map(abs, self.recent))
        )
        self.recent.append(loss)
        if not is_spike:
            self.largest = max(self.largest, abs(loss))
        return is_spike


class _Origin(NamedTuple):
    """Where a loss came from, kept while its value is on its way from a device."""

    backward: Backward
    iteration: int
    indices: Sequence[Any]


class Curves(Probe):
    """Reads each loss, in skipped steps too. On a device it comes a few steps late."""

    gives = "the loss and the other curves"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Under accumulation, the losses add up to that of the whole batch.
        self._series = {name: Series(name, adds_up=name == "loss") for name in get_args(CurveName)}
        self._ranges: defaultdict[Hashable, _Range] = defaultdict(_Range)
        self._odd: list[OddLoss] = []
        self.losses: dict[int, float] = {}
        """The loss of each recorded step that is not finished yet."""
        self._unread: deque[tuple[_Origin, Readout[None], Marks]] = deque(maxlen=_MOST_UNREAD)
        self.scale: Tensor | None = None
        """What a `GradScaler` has multiplied the loss of the latest backward by."""
        self._scale: Tensor | None = None
        self._indices: Sequence[Any] = ()
        self._latest_step = self._last_merged_step = -1

    def finish(self) -> None:
        self.scale = self._scale = None

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None:
        self._indices = batch.indices or ()

    def loss_scaled(self, scaler: torch.amp.GradScaler) -> None:
        if not is_capturing():
            with torch_private.without_dispatch():
                self._scale = torch_private.scale_of(scaler)

    def backward_called(self, backward: Backward, roots: Sequence[object]) -> None:
        scale, self._scale, self._latest_step = self._scale, None, backward.step
        self.scale = scale
        losses = [root for root in roots if is_loss(root)]
        if not losses or len(losses) < len(roots) or is_capturing():
            return
        origin = _Origin(backward, self.context.loop.iteration, self._indices)
        loss: Any = losses[0]
        if loss.is_cpu and len(losses) == 1 and scale is None:
            self._add_loss(origin, torch_private.plain_item(loss))
            return
        with torch_private.without_dispatch():
            if len(losses) > 1 or scale is not None:
                loss = sum(part.detach().float().to(loss.device).view(()) for part in losses)  # type: ignore[attr-defined]
                loss = loss if scale is None else loss / scale.to(loss.device)
            if loss.is_cpu:
                self._add_loss(origin, loss.item())
                return
            readout, marks = Readout[None](), Marks()
            readout.add(None, loss.detach().view(()))
        readout.send(marks)
        self._unread.append((origin, readout, marks))
        self._read_arrived()

    def before_pass(self, run: Pass) -> None:
        """Keep the step from being finished before its loss has arrived."""
        if self._unread and not (run.outer or run.is_captured):
            run.draft.marks.follow(self._unread[-1][2])

    def optimizer_called(self, optimizer: Optimizer) -> None:
        rate = optimizer.param_groups[0].get("lr") if optimizer.param_groups else None
        if isinstance(rate, int | float):
            self._series["learning rate"].add(self.context.loop.iteration, rate)

    def iteration_ended(self, index: int) -> None:
        self._series["iteration time"].add(index, self.context.loop.iteration_seconds)

    def iterations_merged(self) -> None:
        self._last_merged_step = self._latest_step
        self._series["iteration time"] = Series("iteration time")
        for series in self._series.values():
            series.merge_into_first()

    def complete(self, step: Step) -> Step:
        is_merged = step.iteration and step.index <= self._last_merged_step
        return replace(step, iteration=0) if is_merged else step

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        if device_is_done:
            self._read_arrived()
        return replace(step, loss=self.losses.get(step.index))

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        self.losses = {index: loss for index, loss in self.losses.items() if index > step.index}
        if self.context.options.gradients and step.iteration is not None:
            norm = joint_norm(step.parameter_columns.gradient_norm)
            if norm is not None:
                self._add("gradient norm", step.index, step.iteration, norm)

    def facts(self) -> Iterable[Fact]:
        return [*(series.curve() for series in self._series.values() if series), *self._odd]

    def _read_arrived(self) -> None:
        while self._unread and self._unread[0][2].reached:
            origin, readout, _ = self._unread.popleft()
            for _, values in readout.read():
                self._add_loss(origin, values.item())

    def _add(self, name: CurveName, step: int, iteration: int, value: float) -> None:
        """Add a step's value, which may have arrived after its iteration was merged."""
        self._series[name].add(iteration if step > self._last_merged_step else 0, value)

    def _add_loss(self, origin: _Origin, loss: float) -> None:
        step, location, call = origin.backward
        self._add("loss", step, origin.iteration, loss)
        known = self._ranges[call]
        if known.is_odd(loss):
            self.context.deepen(("odd loss", step.bit_length()), step)
            if len(self._odd) < MOST_ODD_LOSSES:
                self.context.keep_step(step)
                usual = statistics.median(known.recent) if known.recent else None
                indices = [i for i in origin.indices[:_MOST_INDICES] if type(i) is int]
                self._odd.append(OddLoss(step, loss, usual, location, tuple(indices)))
                self.context.send(Probe.odd_loss, self._odd[-1])
        if self.context.wants(step):
            self.losses[step] = self.losses.get(step, 0.0) + loss


def is_loss(root: object) -> bool:
    """Return whether a root of backward is one real number that can be read."""
    return (
        isinstance(root, Tensor)
        and torch_private.has_memory(root)
        and root.numel() == 1
        and root.is_floating_point()
    )
