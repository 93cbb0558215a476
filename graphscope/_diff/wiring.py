"""Finds the inputs of matched nodes that have moved.

An edge to or from an added or removed node belongs to that node. So an op put on an edge, or taken
off it, moves nothing: behind it, the consumer still has the same producer.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.edits import Input, Move, inverse, rows_where
from graphscope._data.ops import VARIADIC
from graphscope._diff.graph import Graph

# An added part larger than this is taken to lead back to the old producer, unsearched.
_MOST_SEARCHED = 256

_Value = tuple[int, int]
"""A matched node, by its row after, and one of its outputs."""


class Wiring(NamedTuple):
    """`Edits` says what these hold."""

    moves: dict[int, tuple[Move, ...]]
    severed: dict[int, tuple[Move, ...]]


def compare_wiring(before: Graph, after: Graph, matches: Rows) -> Wiring:
    """Find the inputs of matched nodes that moved, and those with a gradient on one side only."""
    sides = _sides(before, after, matches)
    wiring = Wiring({}, {})
    for row in rows_where(inputs_differ(before, after, matches)).tolist():
        partner = int(matches[row])
        moves = list(_moves(*sides, row, partner))
        if before.ops[row] != after.ops[partner]:  # Another op may well take other inputs.
            moves = [move for move in moves if move.old and move.new]
        if rewired := tuple(move for move in moves if any(map(_Side.value, sides, move))):
            wiring.moves[row] = rewired
        if severed := tuple(move for move in moves if None in move):
            wiring.severed[row] = severed
    return wiring


def inputs_differ(before: Graph, after: Graph, matches: Rows) -> Mask:
    """Mask the matched rows before whose inputs are not exactly those of their match."""
    old = before.summed(before.edges.target, matches[before.edges.source])
    new = after.summed(after.edges.target, after.edges.source)
    differs: Mask = (matches >= 0) & (old != np.append(new, 0)[matches])
    return differs


class _Side:
    def __init__(self, graph: Graph, rows_after: Rows, renumbered: Mask) -> None:
        self.graph = graph
        self._rows_after = rows_after.data
        self._renumbered = renumbered.data

    def value(self, edge: Input | None) -> _Value | None:
        """What an input takes, in terms that both sides share. None if its source is unmatched."""
        if edge is None or (row := self._rows_after[edge.source]) < 0:
            return None
        return row, 0 if self._renumbered[row] else edge.output

    def values_behind(self, edge: Input) -> Iterator[_Value | None]:
        """The values that reach an input through unmatched nodes. None ends a search cut short."""
        seen, pending = {edge.source}, deque([edge.source])
        while pending and len(seen) <= _MOST_SEARCHED:
            for behind in self.graph.inputs(pending.popleft()):
                if value := self.value(behind):
                    yield value
                elif behind.source not in seen:
                    seen.add(behind.source)
                    pending.append(behind.source)
        if pending:
            yield None


def _sides(before: Graph, after: Graph, matches: Rows) -> tuple[_Side, _Side]:
    rows_before = inverse(matches, len(after))
    # When `unbind` gives one more output, the numbers of the others may shift.
    old, new = (_output_counts(graph) for graph in (before, after))
    old = np.append(old, 0)[rows_before]
    renumbered = (old != new) & (old > 0) & (new > 0)
    matched = np.where(rows_before >= 0, np.arange(len(after), dtype=np.int32), -1)
    return _Side(before, matches, renumbered), _Side(after, matched, renumbered)


def _output_counts(graph: Graph) -> Rows:
    shapes = graph.structure.shapes
    return np.array([len(value or ()) for value in shapes.values], np.int32)[shapes.codes]


def _moves(before: _Side, after: _Side, row: int, partner: int) -> Iterator[Move]:
    """Yield the inputs of a matched pair that differ: by slot, unless slots mean nothing there."""
    old, new = before.graph.inputs(row), after.graph.inputs(partner)
    op, other_op = before.graph.structure.op[row], after.graph.structure.op[partner]
    unordered = before.graph.unordered[row] or after.graph.unordered[partner]
    shifted = op != other_op or (len(old) != len(new) and (op in VARIADIC or before.graph.loose))
    if unordered or (shifted and _in_same_order(map(before.value, old), map(after.value, new))):
        yield from _unexplained(before, after, old, new)
        return
    by_slot: dict[int, tuple[list[Input], list[Input]]] = defaultdict(lambda: ([], []))
    for side, edges in enumerate((old, new)):
        for edge in edges:
            by_slot[edge.slot][side].append(edge)
    for slot in sorted(by_slot):
        yield from _unexplained(before, after, *by_slot[slot])


def _in_same_order(old: Iterator[_Value | None], new: Iterator[_Value | None]) -> bool:
    firsts = dict.fromkeys(old), dict.fromkeys(new)
    common = (firsts[0].keys() & firsts[1].keys()) - {None}
    return [v for v in firsts[0] if v in common] == [v for v in firsts[1] if v in common]


def _unexplained(before: _Side, after: _Side, old: list[Input], new: list[Input]) -> Iterator[Move]:
    """Pair up inputs that may stand in for each other, and yield those that really differ."""
    old_kept, removed = _by_value(before, old)
    new_kept, added = _by_value(after, new)
    for value in old_kept.keys() & new_kept.keys():
        while value in old_kept and value in new_kept:
            _take(old_kept, value)
            _take(new_kept, value)
    removed = [edge for edge in removed if not _take_behind(before, edge, new_kept)]
    added = [edge for edge in added if not _take_behind(after, edge, old_kept)]
    replaced = min(len(removed), len(added))
    old = [edge for edges in old_kept.values() for edge in edges] + removed[replaced:]
    new = [edge for edges in new_kept.values() for edge in edges] + added[replaced:]
    return map(Move._make, zip_longest(old, new))


def _by_value(side: _Side, edges: list[Input]) -> tuple[dict[_Value, list[Input]], list[Input]]:
    kept: dict[_Value, list[Input]] = {}
    unmatched = []
    for edge in edges:
        if value := side.value(edge):
            kept.setdefault(value, []).append(edge)
        else:
            unmatched.append(edge)
    return kept, unmatched


def _take_behind(side: _Side, edge: Input, waiting: dict[_Value, list[Input]]) -> bool:
    """Use up a waiting input that reaches `edge` through unmatched nodes, and say if one did."""
    for value in side.values_behind(edge) if waiting else ():
        if value is None or value in waiting:
            _take(waiting, value or next(iter(waiting)))
            return True
    return False


def _take(waiting: dict[_Value, list[Input]], value: _Value) -> None:
    waiting[value].pop()
    if not waiting[value]:
        del waiting[value]
