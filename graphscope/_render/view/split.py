"""Cuts a range of the order into a few parts: modules, loops, source lines and stretches."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from graphscope._data.column import Mask
from graphscope._diff.labels import mixed
from graphscope._render.view.loops import Counts, Loop, find_loops
from graphscope._render.view.order import TINY, Order

Kind = Literal["model", "op", "module", "repeat", "line", "stretch"]

_KINDS: tuple[Kind, ...] = get_args(Kind)
_OP, _MODULE, _REPEAT, _LINE, _STRETCH = range(1, len(_KINDS))
_FEW, _SLICES = 8, 12


@dataclass(frozen=True)
class _Parts:
    """Parts as columns, since a range can begin as a million of them."""

    starts: Counts
    kinds: Counts
    times: Counts
    end: int

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Counts:
        return np.diff(self.starts, append=self.end)

    def holding(self, places: Mask) -> Mask:
        first = self.starts[0]
        return np.logical_or.reduceat(places[first : self.end], self.starts - first)

    def merged(self, joins: Mask, kind: int) -> "_Parts":
        """Add each part that `joins` to the one before it, unless only one would be left."""
        kept = np.flatnonzero(~joins)
        if len(kept) < 2:
            return self
        grown = np.diff(kept, append=len(self)) > 1
        kinds, times = np.where(grown, kind, self.kinds[kept]), np.where(grown, 1, self.times[kept])
        return _Parts(self.starts[kept], kinds, times, self.end)


def split(order: Order, start: int, end: int, level: int) -> list[tuple[Kind, int, int, int]]:
    """Cut a range inside `level` modules into parts: each a kind, start, length and repeats."""
    calls = _calls(order, start, end, level)
    parts = _with_loops(order, calls, by_shape=True)
    if len(parts) > _FEW:
        parts = _with_loops(order, calls, by_shape=False)
    if len(order.scene.nodes) > TINY:
        parts = _with_lines(order, _with_quiet_stretches(order, parts))
    parts = _within_limit(order, parts)
    rows = np.c_[parts.kinds, parts.starts, parts.lengths, parts.times].tolist()
    return [(_KINDS[kind], start, length, times) for kind, start, length, times in rows]


def _calls(order: Order, start: int, end: int, level: int) -> _Parts:
    """Make a part of each call of a child module, and of each op outside them."""
    modules = order.modules(slice(start, end), level)
    firsts = np.flatnonzero((modules < 0) | (np.diff(modules, prepend=-1) != 0))
    kinds = np.where(modules[firsts] < 0, _OP, _MODULE)
    return _Parts(firsts + start, kinds, np.ones(len(firsts), np.int64), end)


def _with_loops(order: Order, calls: _Parts, *, by_shape: bool) -> _Parts:
    """Join repeats. `by_shape` keeps apart modules that differ in size, like a U-Net's stages."""
    start, lengths = calls.starts[0], calls.lengths
    offsets = np.arange(start, calls.end) - np.repeat(calls.starts, lengths)
    tokens = np.add.reduceat(mixed(order.tokens[start : calls.end], offsets), calls.starts - start)
    if by_shape:
        tokens += (calls.kinds == _MODULE) * order.shapes[calls.starts + lengths - 1]
    kept, kinds, times = np.ones(len(calls), bool), calls.kinds.copy(), calls.times.copy()
    for loop in find_loops(tokens, lengths, order.crossings[calls.starts]):
        main = order.sliced and lengths[loop.start : loop.end].sum() > len(order) / 4
        for piece in _slices(loop) if main else [loop]:
            kept[piece.start + 1 : piece.end] = False
            kinds[piece.start], times[piece.start] = _REPEAT, piece.times
    return _Parts(calls.starts[kept], kinds[kept], times[kept], calls.end)


def _slices(loop: Loop) -> list[Loop]:
    """Cut a loop into several shorter ones. An iteration that ends up alone is no loop."""
    cuts = np.linspace(0, loop.times, _SLICES + 1).round().astype(int).tolist()
    pieces = (Loop(loop.start + a * loop.period, loop.period, b - a) for a, b in pairwise(cuts))
    return [piece for piece in pieces if piece.times > 1]


def _with_quiet_stretches(order: Order, parts: _Parts) -> _Parts:
    """Beside an edit, join each run of three or more parts that have nothing to do with it."""
    loud = parts.holding(order.edited) | parts.holding(order.spotlight)
    if not loud.any():
        return parts
    ops = np.pad(loud & (parts.lengths == 1), 1)
    quiet = ~loud & ~ops[2:] & ~ops[:-2] & (parts.kinds != _REPEAT)
    runs = np.cumsum(~quiet)
    quiet &= np.bincount(runs, quiet)[runs] >= 3
    return parts.merged(_follows(quiet), _STRETCH)


def _with_lines(order: Order, parts: _Parts) -> _Parts:
    """Where there are many parts, join the unedited ops that come from one line."""
    if len(parts) <= _FEW:
        return parts
    lines = order.lines[parts.starts]
    located = order.scene.nodes.structure.location.take(order.rows[parts.starts]).where(bool)
    plain = (parts.kinds == _OP) & located & ~parts.holding(order.edited)
    return parts.merged(_follows(plain) & (lines == np.roll(lines, 1)), _LINE)


def _within_limit(order: Order, parts: _Parts) -> _Parts:
    """Join too many parts into a few stretches of about equal count, cut where few edges cross."""
    if len(parts) <= order.most_children:
        return parts
    stretches = min(_FEW, order.most_children, -(-len(parts) // _FEW) + 1)
    width = len(parts) / stretches
    joins = np.ones(len(parts), bool)
    joins[0] = False
    for number in range(1, stretches):
        low, high = (max(1, round((number + side) * width)) for side in (-1 / 3, 1 / 3))
        joins[low + order.crossings[parts.starts[low : high + 1]].argmin()] = False
    return parts.merged(joins, _STRETCH)


def _follows(mask: Mask) -> Mask:
    """Mask the true values that follow a true value."""
    return np.append(False, mask[1:] & mask[:-1])
