"""Lists a step's parameters, and measures their gradients and updates."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import Readout, is_capturing
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.graph.names import ParameterName
from graphscope._capture.loop.curves import Curves
from graphscope._capture.provenance.optimizers import held_by
from graphscope._capture.provenance.records import bits
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import norm, real_parts, sample
from graphscope._capture.torch_private import gradient_of
from graphscope._capture.updates.log import Log
from graphscope._data.parameters import ListedParameter, ParameterColumns
from graphscope._data.step import Step


@dataclass
class _Measured:
    """Parameters go by their id, which `rows` maps to a position in `listed`."""

    listed: tuple[ListedParameter, ...] = ()
    rows: dict[int, int] = field(default_factory=dict)
    before: dict[int, tuple[Tensor, float]] = field(default_factory=dict)
    """A sample of each weight, with the factor from the sample's norm to that of the whole."""
    reached: set[int] = field(default_factory=set)
    stepped: set[int] = field(default_factory=set)
    numbers: Readout[tuple[str, int, float]] = field(default_factory=Readout)
    """By measure and parameter, with a factor to multiply it by."""


class _Row(NamedTuple):
    """A parameter as it was while it was alive."""

    key: int
    name: ParameterName
    bit: int
    elements: int
    trainable: bool


class ParameterStates(Probe):
    """Fills `Step.parameters`. The list is made anew only when the model has changed."""

    gives = "`Step.parameters`"
    needs = (Log, Curves)

    def __init__(self, context: Context, log: Log, curves: Curves) -> None:
        super().__init__(context)
        self._table, self._curves = log.table, curves
        self._found: list[_Row] = []
        self._listed: tuple[ListedParameter, ...] = ()
        self._rows: dict[int, int] = {}
        self._found_from: object = None
        self._listed_from: object = None
        self._draft: StepDraft | None = None
        """The latest step that ran a pass, until its update has ended."""

    def finish(self) -> None:
        self._found = []
        self._draft = self._listed_from = None

    def before_update(self, optimizer: Optimizer) -> None:
        if self._draft is not None and self.context.options.gradients:
            self._draft.of(_Measured).stepped.update(map(id, held_by(optimizer)))

    def before_pass(self, run: Pass) -> None:
        if self._draft is not run.draft:  # The model may be gone by the time that the step closes.
            self._find()
        self._draft = run.draft
        if not self.context.options.gradients or run.is_captured:
            return
        measured = run.draft.of(_Measured)
        if run.trains:
            measured.reached.update(map(id, run.leaves.values()))
        if not measured.before:  # Now, since a hook may update weights during the pass.
            for key, weight in self._alive().items():
                may_change = weight.requires_grad or gradient_of(weight) is not None
                if may_change and (values := _values_of(weight)) is not None:
                    with torch_private.without_dispatch():
                        kept = sample(values).clone()
                    measured.before[key] = kept, math.sqrt(values.numel() / kept.numel())

    def after_pass(self, run: Pass) -> None:
        if run.outer or run.is_captured or not (run.trains and self.context.options.gradients):
            return
        measured = run.draft.of(_Measured)
        if self._curves.scale is not None:
            measured.numbers.add(("scale", 0, 1), self._curves.scale)
        for key, weight in self._alive().items():
            if key in measured.reached and (values := _values_of(gradient_of(weight))) is not None:
                # A sparse gradient leaves out the rows that are zero.
                stored = values.numel() / weight.numel() if weight.grad.is_sparse else 1  # type: ignore[union-attr]
                with torch.no_grad(), torch_private.without_dispatch():
                    some = sample(values)
                    measured.numbers.add(("gradient", key, 1), norm(values))
                    measured.numbers.add(
                        ("nonzero", key, stored / some.numel()), some.count_nonzero()
                    )
        measured.numbers.send(run.draft.marks)

    def update_ended(self, draft: StepDraft) -> None:
        measured, self._draft = draft.of(_Measured), None
        if not draft.passes:
            self._find()
        self._list(measured)
        before, measured.before = measured.before, {}
        if not before or is_capturing():
            return
        for key, weight in self._alive().items():
            if key in before and (values := _values_of(weight)) is not None:
                with torch_private.without_dispatch():
                    (old, factor), new = before[key], sample(values)
                    if (old.shape, old.device) == (new.shape, new.device):
                        measured.numbers.add(("weight", key, factor), norm(old))
                        measured.numbers.add(("update", key, factor), norm(old.sub_(new)))
        measured.numbers.send(draft.marks)

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        measured = draft.of(_Measured)
        if draft is self._draft:
            self._list(measured)
        is_measured = device_is_done and self.context.options.gradients
        columns = _columns(measured, step) if is_measured else ParameterColumns.of(measured.listed)
        return replace(step, parameter_columns=columns)

    def _alive(self) -> dict[int, Tensor]:
        named = self.context.names.parameters.items()
        return {key: tensor for key, name in named if (tensor := name.tensor()) is not None}

    def _find(self) -> None:
        """Note the parameters that the modules hold now."""
        names = self.context.names
        if not names.parameters:
            names.refresh()
        alive = self._alive()
        source = names.adopted, [(key, tensor.requires_grad) for key, tensor in alive.items()]
        if source != self._found_from:
            self._found_from, self._listed_from = source, None
            # A name stands for the tensor that its module holds now, so replaced ones come first.
            named = sorted(names.parameters.items(), key=lambda item: not item[1].was_replaced)
            self._found = [
                _Row(key, name, self._table.behind(t), _elements(t), t.requires_grad)
                for key, name in named
                if (t := alive.get(key)) is not None
            ]

    def _list(self, measured: _Measured) -> None:
        """Give the step its list, which it shares with the last one if nothing has changed."""
        histories = self._table.optimizers
        source = self.context.names.renamings, [history.parameters for history in histories]
        if source != self._listed_from:
            self._listed_from = source
            kinds = {1 << n: h.kind for h in histories for n in bits(h.parameters)}
            rows = {row.name.path: row for row in self._found}
            listed = tuple(
                ListedParameter(path, row.elements, row.trainable, kinds.get(row.bit))
                for path, row in rows.items()
            )
            self._listed = self._listed if listed == self._listed else listed
            self._rows = {row.key: position for position, row in enumerate(rows.values())}
        measured.listed, measured.rows = self._listed, self._rows


def _elements(weight: Tensor) -> int:
    return 0 if torch.nn.parameter.is_lazy(weight) else weight.numel()


def _columns(measured: _Measured, step: Step) -> ParameterColumns:
    columns = {
        name: np.full(len(measured.listed), np.nan)
        for name in ("gradient", "nonzero", "weight", "update")
    }
    scale = 1.0
    for keys, values in measured.numbers.read():
        for (measure, key, factor), value in zip(keys, values.ravel().tolist(), strict=True):
            if measure == "scale":
                scale = value
            elif key in measured.rows:
                columns[measure][measured.rows[key]] = (
                    math.inf if math.isnan(value) else value * factor
                )
    gradient, update = columns["gradient"], columns["update"]
    # A hook may have cleared `.grad` before the pass was over.
    reached = [row for key, row in measured.rows.items() if key in measured.reached]
    if cleared := [row for row in reached if math.isnan(gradient[row])]:
        names = step.nodes.structure.parameter.tolist()
        received = dict(zip(names, step.nodes.measures.gradient_norm.tolist(), strict=True))
        gradient[cleared] = [received.get(measured.listed[row].name, np.nan) for row in cleared]
    idle = [row for key, row in measured.rows.items() if key not in measured.stepped]
    with np.errstate(all="ignore"):
        update[idle] = np.where(update[idle] == 0, np.nan, update[idle])
        ratio = np.where((update == 0) | np.isinf(update), update, update / columns["weight"])
        return ParameterColumns(
            measured.listed,
            gradient / scale,
            1 - columns["nonzero"],
            columns["weight"],
            ratio,
            update,
        )


def _values_of(tensor: Tensor | None) -> Tensor | None:
    """Return the real, dense tensor that holds its values, if there is one."""
    if tensor is None or torch.nn.parameter.is_lazy(tensor):
        return None
    values = next(iter(real_parts([tensor])), None)
    return values if values is not None and torch_private.has_memory(values) else None
