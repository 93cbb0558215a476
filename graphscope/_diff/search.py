"""Searches for the matching of two backward graphs that leaves the fewest edits.

No one method is right for every pair, so several are tried, cheapest first. The search ends as soon
as a matching costs no more than the counts of ops prove it must.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Mask, Rows
from graphscope._data.edits import inverse, rows_where
from graphscope._data.fingerprint import node_hashes
from graphscope._diff.alignment import align, align_rows, gaps
from graphscope._diff.graph import Graph
from graphscope._diff.growth import Rules, grown
from graphscope._diff.labels import Codes, Labels, Numbers, combined, differing, in_common
from graphscope._diff.wiring import compare_wiring

# An edit costs 1. A shape, dtype or argument costs less, since one cause changes many of them.
_FIELD_COST = 0.5
_FURTHER_MOVE_COST = 0.125

# Matching from scratch is done in Python, node by node, so a large graph gets it only when the
# other methods leave this many edits a node more than there need be.
_SMALL = 5_000
_EXCESS = 0.01
_REPAIR_RADII = (0, 1, 2, 4)


class _Attempt(NamedTuple):
    matches: Rows
    cost: float
    strays: int
    """How many of its pairs lie in two different modules."""
    renamed: int
    """How many of its pairs differ in module or parameter name. It only breaks ties."""
    edited: Mask
    """The rows before at which it shows an edit, other than of a field."""

    @property
    def badness(self) -> float:
        """A stray pair saves nothing over a removal and an addition, up to a limit.

        Without the charge, the nodes of a frozen layer would be "changed" into those of a new
        adapter elsewhere. Without the limit, layers whose numbers shifted could not match.
        """
        return self.cost + min(2 * self.strays, 0.9 * self.cost)


def best_matching(before: Graph, after: Graph, labels: Labels, *, from_end: bool) -> Rows:
    """Return each row's match, or -1. `from_end` lines up loops by their last turn."""
    search = _Search(before, after, labels, from_end)
    for matches in search.candidates():
        search.consider(matches)
        if search.is_settled:
            break
    return search.best.matches


class _Search:
    def __init__(self, before: Graph, after: Graph, labels: Labels, from_end: bool) -> None:
        self._before, self._after, self._labels, self._from_end = before, after, labels, from_end
        self._nothing = np.full(len(before), -1, np.int32)
        self.best = self._cheapest = _Attempt(self._nothing, np.inf, 0, 0, self._nothing < 0)
        ops, exact = in_common(labels.op), in_common(labels.exact)
        self.least_cost = max(len(before), len(after)) - ops + _FIELD_COST * (ops - exact)
        self._same_ops = ops == len(before) == len(after)

    @property
    def is_settled(self) -> bool:
        """Nothing can beat the least cost without strays, or a single edit with them."""
        return self.best.cost <= self.least_cost and (not self.best.strays or self.best.cost <= 1)

    def candidates(self) -> Iterator[Rows]:
        """Yield matchings by each method in turn. Later ones build on the best so far."""
        orders = self._by_order()
        yield next(orders)
        if self._same_ops:
            yield from self._by_role()
        yield from orders
        if self._cheapest.strays:  # Its other pairs may be right, even if it is not the best.
            matches = self._cheapest.matches.copy()
            matches[self._strays(matches)] = -1
            yield self._grown(matches, at_home=True)
        yield from self._repairs()
        repaired, size = self.best, len(self._before)
        if size <= _SMALL or self.best.badness - self.least_cost > _EXCESS * size:
            yield from self._from_scratch()
        if self.best is not repaired:
            yield from self._repairs()

    def consider(self, matches: Rows) -> None:
        """Score a matching, and keep it if it is the best or the cheapest so far."""
        if self.best.cost < np.inf and np.array_equal(matches, self.best.matches):
            return
        differences = self._labels.differences(matches)
        replaced = differences.pop("op")
        altered = np.any([*differences.values()], axis=0) & ~replaced
        unmatched = len(self._before) + len(self._after) - 2 * int((matches >= 0).sum())
        cost = unmatched + int(replaced.sum()) + _FIELD_COST * int(altered.sum())
        if cost > self.best.badness:
            return
        edited = replaced | (matches < 0)
        for row, moves in compare_wiring(self._before, self._after, matches).moves.items():
            cost += 1 + _FURTHER_MOVE_COST * (len(moves) - 1)
            edited[row] = True
        renamed = int(differing(self._labels.names, matches).sum())
        attempt = _Attempt(matches, cost, len(self._strays(matches)), renamed, edited)
        if (attempt.badness, renamed) < (self.best.badness, self.best.renamed):
            self.best = attempt
        if (cost, attempt.strays) < (self._cheapest.cost, self._cheapest.strays):
            self._cheapest = attempt

    def _by_order(self) -> Iterator[Rows]:
        """Line up the ops in their order of creation. Leaves follow their consumers."""
        direction = -1 if self._from_end else 1
        old, new = (rows_where(~g.is_leaf)[::direction] for g in (self._before, self._after))
        ops = Codes(self._labels.op.before[old], self._labels.op.after[new])
        tried: list[Rows] = []
        for fine in self._labels.finest_first():
            found = align(fine.before[old], fine.after[new])
            for between in gaps(found, len(new)):
                align_rows(found, ops, *between)
            if not any(np.array_equal(found, earlier) for earlier in tried):
                tried.append(found)
                matches = self._nothing.copy()
                matches[old[found >= 0]] = new[found[found >= 0]]
                yield self._grown(matches)

    def _by_role(self) -> Iterator[Rows]:
        """If the graphs are the same but for their order, match nodes that play the same part."""
        labels = self._labels
        if not (plain := self._roles(labels.op)):
            self.least_cost = max(self.least_cost, 1)
            yield self.best.matches
            return
        roles = self._roles(labels.exact) or self._roles(labels.exact_but_arguments) or plain
        matches = self._nothing.copy()
        match_unique(matches, roles)
        yield grown(self._before, self._after, matches, Rules(roles, [labels.exact, labels.names]))

    def _roles(self, labels: Codes) -> Codes | None:
        """Return the hashes that make up a fingerprint, if both sides have the same ones."""
        if in_common(labels) < len(self._before):
            return None
        roles = Codes(*map(node_hashes, (self._before.structure, self._after.structure), labels))
        return roles if in_common(roles) == len(self._before) else None

    def _from_scratch(self) -> Iterator[Rows]:
        """Grow from anchors, whatever the order: first trusting the names, and then not."""
        graphs, labels = (self._before, self._after), self._labels
        named = combined(labels.op, labels.names)
        yield self._grown(anchored(*graphs, named), at_home=True)
        yield self._grown(anchored(*graphs, labels.op))

    def _repairs(self) -> Iterator[Rows]:
        """Undo the pairs around each edit, and match those nodes afresh."""
        for radius in _REPAIR_RADII:
            matches = self.best.matches.copy()
            old, new = self.best.edited, inverse(matches, len(self._after)) < 0
            for _ in range(radius):
                old, new = self._before.widened(old), self._after.widened(new)
            matches[old | np.append(new, False)[matches]] = -1
            yield self._grown(matches, at_home=not self.best.strays)

    def _strays(self, matches: Rows) -> Rows:
        rows = rows_where(matches >= 0)
        return rows[self._labels.strays(rows, matches[rows])]

    def _grown(self, matches: Rows, *, at_home: bool = False) -> Rows:
        labels = self._labels
        rules = Rules(labels.op, self._clues)
        if at_home:
            rules = Rules(combined(labels.op, labels.homes), self._clues, labels.strays)
        return grown(self._before, self._after, matches, rules)

    @cached_property
    def _clues(self) -> list[Codes]:
        labels = self._labels
        surroundings = map(Codes, self._before.surroundings, self._after.surroundings)
        return [*surroundings, labels.exact, labels.names, labels.lines]


def anchored(before: Graph, after: Graph, labels: Codes) -> Rows:
    """Match the nodes whose whole ancestry, or else whole descent, is unique on both sides.

    Ancestry goes first and descent respects its pairs. Taken at once, the two would line up a loop
    from opposite ends.
    """
    matches = np.full(len(before), -1, np.int32)
    for upstream in (True, False):
        matched_after = np.where(inverse(matches, len(after)) >= 0, np.arange(len(after)), -1)
        hashes = Codes(
            _cone_hashes(before, matches.astype(np.int64), labels.before, upstream),
            _cone_hashes(after, matched_after, labels.after, upstream),
        )
        match_unique(matches, hashes)
    return matches


def match_unique(matches: Rows, codes: Codes) -> None:
    """Pair the unmatched rows whose code no other unmatched row of their side has."""
    free = rows_where(matches < 0), rows_where(inverse(matches, len(codes.after)) < 0)
    old, new = map(_alone, codes, free)
    _, in_old, in_new = np.intersect1d(codes.before[old], codes.after[new], return_indices=True)
    matches[old[in_old]] = new[in_new]


def _alone(codes: Numbers, rows: Rows) -> Rows:
    _, first, counts = np.unique(codes[rows], return_index=True, return_counts=True)
    alone: Rows = rows[first[counts == 1]]
    return alone


def _cone_hashes(graph: Graph, pairs: Numbers, labels: Numbers, upstream: bool) -> Numbers:
    """Hash each unmatched node with all that lies on one side of it, up to matched nodes."""
    result = pairs.copy()
    hashes, label = result.data, labels.data

    def beyond(row: int) -> Iterator[int]:
        return (hash((p, hashes[other])) for p, other in graph.links(row) if (p >= 0) == upstream)

    for row in rows_where(pairs < 0)[:: 1 if upstream else -1].tolist():
        hashes[row] = hash((label[row], *sorted(beyond(row))))
    return result
