"""Sums up gradient and update sizes by layer, over a run of any length."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.facts import FLOW_SUMS, FlowSums, Stretch
from graphscope._data.parameters import ListedParameter, ParameterColumns
from graphscope._data.result import Result

if TYPE_CHECKING:
    from graphscope._data.step import Step

MOST_STRETCHES = 64
MOST_LAYERS = 48
OUTLINE_LAYERS = 12
# A program may build models without end.
_MOST_PARAMETERS = 20_000
# A module with more parts than this is shown in runs of them, if they do not all fit.
_FEW_PARTS = 6

_Group = tuple[str, list[ListedParameter]]


@dataclass(frozen=True)
class LayerFlow:
    """A module, or a run of them. Its figures have one entry for each stretch of steps."""

    name: str
    elements: int
    trainable_elements: int
    gradient_norms: tuple[float | None, ...]
    """The root mean square over the steps where it was finite; infinity if it never was."""
    update_ratios: tuple[float | None, ...]
    """The norm of its updates over that of the weights that they changed."""
    not_finite: tuple[int, ...]
    """In how many steps the gradient of its worst parameter was not finite."""


@dataclass(frozen=True, repr=False)
class GradientFlow(Result):
    """Layers by steps. A long run is cut into stretches of steps, and a large model is folded."""

    stretches: tuple[Stretch, ...]
    layers: tuple[LayerFlow, ...]
    _outline: tuple[LayerFlow, ...]
    """The same, folded further for a short table."""

    def __repr__(self) -> str:
        return f"<GradientFlow: {len(self.layers)} layers by {len(self.stretches)} stretches>"


class _Sums(NamedTuple):
    """`FLOW_SUMS` arrays, each by parameter, or by parameter and stretch."""

    gradient_squares: Floats
    finite_steps: Floats
    other_steps: Floats
    update_squares: Floats
    weight_squares: Floats


class FlowLog:
    """Adds up steps in order. When it is full, neighbouring stretches become one."""

    def __init__(self, earlier: FlowSums | None = None) -> None:
        earlier = earlier or FlowSums((), (), 1, np.zeros(0))
        self._stretches, self._width = list(earlier.stretches), earlier.width
        self._rows = {name: row for row, name in enumerate(earlier.names)}
        self._sums = earlier.sums.reshape(FLOW_SUMS, len(self._rows), len(self)).copy()

    def __len__(self) -> int:
        return len(self._stretches)

    def add(self, step: Step) -> None:
        """Add a step, unless it has been added before or has no measured gradient."""
        columns, stretches = step.parameter_columns, self._stretches
        if (stretches and step.index <= stretches[-1].last) or np.isnan(
            columns.gradient_norm
        ).all():
            return
        if stretches and stretches[-1].steps < self._width:
            stretches[-1] = Stretch(stretches[-1].first, step.index, stretches[-1].steps + 1)
        else:
            if len(stretches) >= MOST_STRETCHES:
                self._halve()
            stretches.append(Stretch(step.index, step.index, 1))
        for parameter in columns.listed[: _MOST_PARAMETERS - len(self._rows)]:
            self._rows.setdefault(parameter.name, len(self._rows))
        growth = np.subtract((FLOW_SUMS, len(self._rows), len(self)), self._sums.shape)
        if growth.any():
            self._sums = np.pad(self._sums, [(0, more) for more in growth])
        rows = np.array([self._rows.get(parameter.name, -1) for parameter in columns.listed])
        with np.errstate(all="ignore"):
            self._sums[:, rows[rows >= 0], -1] += np.array(_sums_of(columns))[:, rows >= 0]

    def fact(self) -> FlowSums:
        """Return the sums so far, in the form in which they are saved."""
        return FlowSums(
            tuple(self._rows), tuple(self._stretches), self._width, self._sums.flatten()
        )

    def flow(self, listed: list[ListedParameter]) -> GradientFlow:
        """Return the sums by layer, for these parameters."""
        folded = (_folded(listed, most) for most in (MOST_LAYERS, OUTLINE_LAYERS))
        return GradientFlow(tuple(self._stretches), *(tuple(map(self._layer, f)) for f in folded))

    def _halve(self) -> None:
        starts = range(0, len(self), 2)
        self._sums = np.add.reduceat(self._sums, starts, axis=2)
        self._stretches[:] = [
            Stretch(pair[0].first, pair[-1].last, sum(each.steps for each in pair))
            for pair in (self._stretches[start : start + 2] for start in starts)
        ]
        self._width *= 2

    def _layer(self, group: _Group) -> LayerFlow:
        name, members = group
        rows = [self._rows[member.name] for member in members if member.name in self._rows]
        sums = _Sums(*self._sums[:, rows])
        with np.errstate(all="ignore"):
            gradient = np.sqrt(np.nansum(sums.gradient_squares / sums.finite_steps, axis=0))
            changes, weights = sums.update_squares.sum(0), sums.weight_squares.sum(0)
            update = np.sqrt(changes / weights)
        update[(weights == 0) & np.isfinite(changes)] = np.nan
        gradient[~sums.finite_steps.any(0)] = np.nan
        gradient[((sums.other_steps > 0) & (sums.finite_steps == 0)).any(0)] = np.inf
        return LayerFlow(
            name,
            sum(member.elements for member in members),
            sum(member.elements for member in members if member.trainable),
            _numbers(gradient),
            _numbers(update),
            tuple(np.nan_to_num(sums.other_steps.max(0, initial=0)).astype(int).tolist()),
        )


def outline(flow: GradientFlow) -> tuple[LayerFlow, ...]:
    """Return the layers, folded far enough for a short table."""
    return flow._outline


def without_weights(fact: FlowSums) -> Floats:
    """Return the sums with those of weights and updates set to zero, for a redacted file."""
    sums = _Sums(*fact.sums.reshape(FLOW_SUMS, -1))
    blank = np.zeros_like(sums.weight_squares)
    return np.concatenate(sums._replace(update_squares=blank, weight_squares=blank))


def flow_of(steps: Sequence[Step], earlier: FlowSums | None = None) -> GradientFlow | None:
    """Return the flow, if gradients were measured. The latest step says what is trainable."""
    log = FlowLog(earlier)
    for step in steps:
        log.add(step)
    lists = {id(step.parameter_columns.listed): step.parameter_columns.listed for step in steps}
    listed = {parameter.name: parameter for each in lists.values() for parameter in each}
    listed |= {p.name: p for step in steps[-1:] for p in step.parameter_columns.listed}
    return log.flow([*listed.values()]) if len(log) and listed else None


def _sums_of(columns: ParameterColumns) -> _Sums:
    gradient, weight, update = columns.gradient_norm, columns.weight_norm, columns.update_norm
    is_finite, is_updated = np.isfinite(gradient), ~np.isnan(update)
    return _Sums(
        np.where(is_finite, gradient**2, 0),
        is_finite.astype(float),
        np.isinf(gradient).astype(float),
        np.where(is_updated, update**2, 0),
        np.where(is_updated & np.isfinite(weight), weight**2, 0),
    )


def _numbers(values: Floats) -> tuple[float | None, ...]:
    return tuple(None if math.isnan(value) else value for value in values.tolist())


def _folded(parameters: list[ListedParameter], most: int) -> list[_Group]:
    """Open modules a level at a time, for as long as all their parts fit."""
    groups: list[_Group] = [("", parameters)]
    while True:
        parts = [_parts(group) for group in groups]
        if (opened := [part for each in parts for part in each]) == groups:
            return groups
        if len(opened) > most:
            break
        groups = opened
    if len(groups) > most // 2:
        return groups
    parts = [
        each if len(each) > _FEW_PARTS or _is_list(each) else [group]
        for group, each in zip(groups, parts, strict=True)
    ]
    # Frozen and trainable modules stay apart, if there is room for that.
    for kind in (_trainability, lambda _: None):
        for length in np.unique(np.geomspace(1, max(map(len, parts)), 64).round().astype(int)):
            if len(runs := [run for each in parts for run in _runs(each, length, kind)]) <= most:
                return runs
    return groups


def _parts(group: _Group) -> list[_Group]:
    """Split a module into its children. One that holds only parameters stays whole."""
    path, members = group
    prefix = f"{path}." if path else ""
    if path and not any("." in member.name[len(prefix) :] for member in members):
        return [group]
    parts: dict[str, list[ListedParameter]] = {}
    for member in members:
        dot = member.name.find(".", len(prefix) + 1)
        parts.setdefault(member.name if dot < 0 else member.name[:dot], []).append(member)
    return list(parts.items())


def _is_list(parts: list[_Group]) -> bool:
    return all(path.rpartition(".")[2].isdigit() for path, _ in parts)


def _trainability(group: _Group) -> object:
    return {member.trainable for member in group[1]}


def _runs(parts: list[_Group], length: int, kind: Callable[[_Group], object]) -> Iterable[_Group]:
    """Join neighbours of one kind into runs of at most this length, named as in "layers.0–3"."""
    for _, same in groupby(parts, kind):
        alike = list(same)
        for start in range(0, len(alike), length):
            run = alike[start : start + length]
            ending = f"–{run[-1][0].rpartition('.')[2]}" if len(run) > 1 else ""
            yield run[0][0] + ending, [member for _, members in run for member in members]
