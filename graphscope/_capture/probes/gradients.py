"""Measures each node's gradient: its norm, whether it is finite, and whether a mask zeroed some."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np
from torch import Tensor, float32, float64

from graphscope._capture import torch_private
from graphscope._capture.devices import Readout
from graphscope._capture.events import Context, Gradients, Pass, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import finite_if_all_are, host_norm, norm, real_parts
from graphscope._data.column import Floats
from graphscope._data.facts import Masked
from graphscope._data.non_finite import first_bad_node
from graphscope._data.ops import having
from graphscope._data.options import Options
from graphscope._data.step import Step, with_measures

_RESHAPES, _MASKS = having("reshapes"), having("masks")
# The slope of these can be NaN where their result is finite, as a power's is for a negative base.
_UNSURE = having("steep") | having("distance")


class _ByRow(Readout[int]):
    """Numbers for the rows of a step: some come from a device, and some were read at once."""

    def __init__(self) -> None:
        super().__init__()
        self.on_host: list[tuple[int, float]] = []

    def read(self) -> Iterator[tuple[list[int], Floats]]:
        yield from super().read()
        yield [row for row, _ in self.on_host], np.array([value for _, value in self.on_host])


class _Measured:
    """What was measured in one step."""

    def __init__(self) -> None:
        self.received = _ByRow()
        self.checks = _ByRow()
        """For what a node passed on: NaN if it held one, else infinity if it held one."""
        self.unmasked: Readout[tuple[int, int]] = Readout()
        """By a mask's row and input, whether it sent no zero there."""
        self.nan_at_zero = _ByRow()
        """Whether a node passed on NaN where it was sent a zero. On a device, only for suspects."""


class _Handovers:
    """What a node passes on is mostly what the next one receives, so it is measured once."""

    def __init__(self, run: Pass) -> None:
        edges, count = run.graph.edges, len(run.graph.nodes)
        alone = np.bincount(edges.source, minlength=count)[edges.source] == 1
        target, slot, source = (c[alone].tolist() for c in (edges.target, edges.slot, edges.source))
        self.receiver = dict(zip(zip(target, slot, strict=True), source, strict=True))
        """By node and slot, the node that gets its gradient from there alone."""
        self.sent: dict[int, tuple[tuple[int, int, int], float]] = {}
        self.views, self.masks = run.graph.kinds_of(_RESHAPES), run.graph.kinds_of(_MASKS)
        self.suspects = run.graph.kinds_of(_UNSURE) if self.masks else set()
        """The kinds of node for which a mask could be blamed wrongly."""


class GradientNorms(Probe):
    """Fills the nodes' `gradient_norm` and `finite`."""

    gives = "gradient norms"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._handovers: dict[int, _Handovers] = {}

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.gradients

    def before_pass(self, run: Pass) -> None:
        self._handovers[id(run)] = _Handovers(run)

    def gradient(self, run: Pass, position: int, received: Gradients, passed_on: Gradients) -> None:
        if run.is_captured:
            return
        measured, row = run.draft.of(_Measured), run.rows.item(position)
        kind, handovers = type(run.graph.nodes[position]), self._handovers[id(run)]
        with suppress(RuntimeError):  # A gradient that cannot be measured stays unknown.
            if all(map(_is_on_host, received)) and all(map(_is_on_host, passed_on)):
                with torch_private.as_plain_arithmetic():
                    self._measure_on_host(run, position, received, passed_on)
            else:
                incoming = real_parts(received)
                checked = incoming if position in run.leaves else real_parts(passed_on)
                with torch_private.without_dispatch():
                    for part in incoming:
                        measured.received.add(row, norm(part))
                    for part in checked:
                        measured.checks.add(row, finite_if_all_are(part))
                        for sent in incoming if kind in handovers.suspects else ():
                            measured.nan_at_zero.add(row, _is_nan_at_a_zero(part, sent))
            if kind in handovers.masks:
                for slot, gradient in enumerate(passed_on):
                    for part in real_parts([gradient]):
                        with torch_private.without_dispatch():
                            measured.unmasked.add((row, slot), part.all())

    def _measure_on_host(
        self, run: Pass, position: int, received: Gradients, passed_on: Gradients
    ) -> None:
        """Measure where a number can be looked at at once, so a finite norm saves the check."""
        measured, row = run.draft.of(_Measured), run.rows.item(position)
        handovers, size = self._handovers[id(run)], math.nan
        for part in received:
            if part is not None:
                identity, size = handovers.sent.pop(position, (None, 0.0))
                size = size if identity == _identity(part) else host_norm(part)
                measured.received.on_host.append((row, size))
                if position in run.leaves:
                    measured.checks.on_host.append((row, _check(part, size)))
        is_view = type(run.graph.nodes[position]) in handovers.views
        for slot, part in enumerate(passed_on):
            if part is not None:
                size = size if is_view else host_norm(part)
                measured.checks.on_host.append((row, _check(part, size)))
                for sent in real_parts(received) if math.isnan(size) else ():
                    measured.nan_at_zero.on_host.append((row, _is_nan_at_a_zero(part, sent).item()))
                if (receiver := handovers.receiver.get((position, slot))) is not None:
                    handovers.sent[receiver] = _identity(part), size

    def after_pass(self, run: Pass) -> None:
        self._handovers.pop(id(run), None)
        if not run.outer:
            for numbers in vars(run.draft.of(_Measured)).values():
                numbers.send(run.draft.marks)

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        if not device_is_done:
            return step
        measured = draft.of(_Measured)
        sizes, finite = np.full((2, len(step.nodes)), np.nan)
        for rows, values in measured.received.read():
            sizes[rows] = np.nan_to_num(sizes[rows], posinf=np.inf)
            np.hypot.at(sizes, rows, np.where(np.isnan(values), np.inf, values))
        for rows, values in measured.checks.read():
            np.fmin.at(finite, rows, np.isfinite(values))
        return with_measures(step, {"gradient_norm": sizes, "finite": finite})


def mask_behind_nan(step: Step, draft: StepDraft) -> tuple[Masked, ...]:
    """Find the mask whose zeros the first bad node turned into NaN. The device must be done."""
    measured, culprit = draft.of(_Measured), first_bad_node(step.nodes)
    nans = (compress(rows, np.isnan(values)) for rows, values in measured.checks.read())
    if not (culprit and any(culprit.index in rows for rows in nans)):
        return ()
    looks = (values[np.equal(rows, culprit.index)] for rows, values in measured.nan_at_zero.read())
    if len(at_zero := np.concatenate([*looks])) and not at_zero.any():
        return ()
    masks = {key for keys, sent in measured.unmasked.read() for key in compress(keys, sent == 0)}
    edges, reached = step.nodes.structure.edges, {culprit.index}
    columns = edges.source.tolist(), edges.target.tolist(), edges.slot.tolist()
    for source, target, slot in zip(*columns, strict=True):
        if source in reached:
            if (target, slot) in masks:
                return (Masked(culprit.index, target),)
            reached.add(target)
    return ()


def _is_nan_at_a_zero(made: Tensor, sent: Tensor) -> Tensor:
    """Say whether a node made NaN where it was sent a zero. If shapes differ, any zero counts."""
    nans, zeros = made.isnan(), sent == 0
    return (nans & zeros).any() if nans.shape == zeros.shape else nans.any() & zeros.any()


def _is_on_host(gradient: Tensor | None) -> bool:
    return gradient is None or (
        gradient.is_cpu
        and gradient.dtype in (float32, float64)
        and torch_private.is_plain(gradient)
        and gradient.numel() > 0
    )


def _identity(gradient: Tensor) -> tuple[int, int, int]:
    """Return three numbers, of which one changes if a hook between two nodes edits the gradient."""
    return gradient.data_ptr(), gradient.numel(), torch_private.versions([gradient])[0]


def _check(values: Tensor, size: float) -> float:
    """Return a number that is finite if all values are. Their norm, `size`, may have overflowed."""
    return size if math.isfinite(size) else finite_if_all_are(values).item()
