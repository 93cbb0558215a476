"""Follows values that leave torch, as Python numbers or NumPy arrays, and come back.

Nothing can be attached to a float, so a value that enters torch is tied to one that left by what
can be observed: it is the same, it is a fixed multiple, it enters on the line where the other left,
or both are lists or NumPy's. Without that, the cut is only possible. It is ruled out if the value
that left changes from step to step while the one that enters does not.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from graphscope._capture.graph.source_lines import SourceLines
from graphscope._capture.provenance.cuts import CutLog, RawCut
from graphscope._capture.provenance.records import ANONYMOUS, UNSEEN
from graphscope._capture.torch_private import is_plain
from graphscope._data.location import Location

# Each value that enters is set against each that has left, so both are kept few.
_MOST_LINES, _MOST_VALUES, _MOST_SAMPLES = 32, 64, 8

Line = Location | None


@dataclass
class _Exit:
    """All that left through one line in this step."""

    cut: RawCut
    in_bulk: bool
    values: list[float] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    """The nodes of the scalar tensors that `values` were read from."""
    total: float = 0.0
    count: int = 0

    @property
    def candidates(self) -> set[float]:
        """Return what a returning number is likeliest to be a multiple of."""
        return {self.total, *self.values[:1], *self.values[-1:]} - {0.0}


@dataclass
class _Link:
    """How the values that enter on one line have moved with those that leave on another."""

    first_left: float | None
    entered: set[float] = field(default_factory=set)
    """What entered for as long as the first value to leave stayed the same."""
    ratios: set[float] = field(default_factory=set)
    left_changed: bool = False
    entered_changed: bool = False
    is_proportional: bool = False

    def observe(self, left: _Exit, value: float) -> None:
        ratios = {value / candidate for candidate in left.candidates}
        if not left.values or left.values[0] == self.first_left:
            if len(self.entered) < _MOST_SAMPLES:
                self.entered.add(value)
                self.ratios |= ratios
            return
        self.left_changed = True
        self.entered_changed |= value not in self.entered
        # A value that has hardly moved would fit any ratio.
        if value and not _is_among(value, self.entered, 1e-6):
            self.is_proportional |= any(_is_among(ratio, self.ratios) for ratio in ratios)

    @property
    def is_refuted(self) -> bool:
        return self.left_changed and not self.entered_changed


class HostValues:
    """Keeps what has left torch in this step, and gives cuts to what may have come back."""

    def __init__(self, log: CutLog, lines: SourceLines) -> None:
        self.pending: dict[Line, _Exit] = {}
        self._log, self._literals = log, lines.literals
        self._links: dict[Line, dict[Line, _Link]] = {}

    def leave(self, cut: RawCut, value: object, number: int) -> None:
        """Note a value that has left torch. `number` is that of its tensor's provenance."""
        line = cut.locations[0]
        if line not in self.pending and len(self.pending) >= _MOST_LINES:
            return
        left = self.pending.setdefault(line, _Exit(cut, not isinstance(value, int | float)))
        left.cut = left.cut._replace(parameters=left.cut.parameters | cut.parameters)
        left.count += 1
        if isinstance(value, int | float):
            left.total += value
            if len(left.values) < _MOST_VALUES:
                left.values.append(value)
                left.numbers.append(number)
        elif not left.values:
            left.values += _leading_floats(value)

    def forget_logged(self, reached: int) -> None:
        """Drop the numbers that left between steps, if their sources have had gradients."""
        self.pending = {
            line: left
            for line, left in self.pending.items()
            if left.in_bulk or not left.cut.parameters & reached & ~(ANONYMOUS | UNSEEN)
        }

    def returning(self, value: object, line: Line, *, builds: bool) -> int:
        """Return the cuts behind a float, list or array that enters a call or `builds` a tensor."""
        literals, cuts = self._literals.get(line, frozenset()), 0
        floats = _leading_floats(value)
        # NumPy gives a float64 for plain arithmetic too, such as a schedule's.
        is_numpy = isinstance(value, np.ndarray | np.generic) and (
            builds or not isinstance(value, float)
        )
        for left_at, left in self.pending.items():
            is_of_its_kind = is_numpy if left.cut.way == "numpy" else type(value) is list
            is_near = left_at == line or (left.in_bulk and is_of_its_kind)
            is_same = any(number is other for number in floats for other in left.values)
            if is_same or not floats:
                self._link(left_at, line).entered_changed = True
                cuts |= self._bit(left, line, is_same or is_near)
            elif computed := [number for number in floats if number not in literals]:
                is_tied = self._is_tied(left, computed[0], line, literals)
                cuts |= self._bit(left, line, is_near or is_tied)
        return cuts

    def appearing(self, tensor: torch.Tensor, line: Line) -> int:
        """Return the cuts behind a tensor that no mode saw being made, as by `from_numpy`."""
        borrowed = is_plain(tensor) and not tensor.untyped_storage().resizable()
        cuts = 0
        for left_at, left in self.pending.items():
            self._link(left_at, line).entered_changed = True
            built = left.cut.call == "float" and left.count == tensor.numel()
            if built and left_at == line:
                cuts |= self._log.bit(left.cut._replace(way="copy", call="torch.Tensor"))
            else:
                cuts |= self._bit(left, line, built or (borrowed and left.cut.way == "numpy"))
        return cuts

    def is_refuted(self, cut: RawCut) -> bool:
        """Say whether the values that left have changed, while those that entered never did."""
        links = self._links.get(cut.locations[0]) if cut.way in ("number", "numpy") else None
        if links and cut.certain:
            return links[cut.locations[-1]].is_refuted
        return links is not None and all(link.is_refuted for link in links.values())

    def _is_tied(self, left: _Exit, value: float, line: Line, literals: Collection[float]) -> bool:
        """Say whether a number is a fixed multiple of one that left, by a literal or over time."""
        link = self._link(left.cut.locations[0], line, next(iter(left.values), None))
        link.observe(left, value)
        factors = [1, *literals]
        return link.is_proportional or any(
            _is_among(abs(value / candidate), factors) or _is_among(abs(candidate / value), factors)
            for candidate in (left.candidates if value and not link.left_changed else ())
        )

    def _link(self, left_at: Line, line: Line, first_left: float | None = None) -> _Link:
        return self._links.setdefault(left_at, {}).setdefault(line, _Link(first_left))

    def _bit(self, left: _Exit, line: Line, certain: bool) -> int:
        locations = (*left.cut.locations, line) if certain else left.cut.locations
        bit = self._log.bit(left.cut._replace(locations=locations, certain=certain))
        if certain and left.numbers:
            self._log.saw_scalars(bit, left.numbers)
        return bit


def _leading_floats(value: Any) -> list[float]:
    while type(value) is list and value and type(value[0]) is list:
        value = value[0]
    items = value[:_MOST_SAMPLES] if type(value) is list else [value]
    return [float(item) for item in items if issubclass(type(item), float | np.floating)]


def _is_among(value: float, others: Collection[float], tolerance: float = 1e-9) -> bool:
    return any(math.isclose(value, other, rel_tol=tolerance) for other in others)
