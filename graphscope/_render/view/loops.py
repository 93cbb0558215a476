"""Finds the stretches of a sequence that repeat back to back, in close to linear time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._diff.labels import mixed

Counts = NDArray[np.int64]

_MOST_PERIODS = 24
# Periods are read from the distance between equal windows of these widths. One token is enough
# when the loop's body has an op of its own; wider windows serve bodies made of few kinds of op.
_WINDOWS = (1, 4, 16, 64)


class Loop(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.times


def find_loops(tokens: Counts, weights: Counts, crossings: Counts) -> list[Loop]:
    """Find loops that do not overlap. Those that hide the most come first, so outer loops win.

    Two iterations are a loop when each weighs at least 4, and three or more always are.
    `crossings` is the cost of beginning an iteration at each token.
    """
    weight_before = np.append(0, np.cumsum(weights))
    taken = np.zeros(len(tokens), bool)
    bodies: dict[int, Counts] = {}
    loops = []
    for start, end, period in _candidates(tokens, weight_before):
        for first, last in (_runs(~taken[start:end]) + start).tolist():
            loop = Loop(first, period, (last - first) // period)
            if loop.times < 2 or not _worth_folding(weight_before, first, last, period):
                continue
            loop = _aligned(loop, last - loop.end, tokens, crossings, bodies.get(period))
            bodies[period] = tokens[loop.start : loop.start + period]
            taken[loop.start : loop.end] = True
            loops.append(loop)
    return loops


def _candidates(tokens: Counts, weight_before: Counts) -> list[list[int]]:
    """List each periodic stretch as its start, end and period, those that hide the most first."""
    found = [np.empty((0, 3), np.int64)]
    for period in _likely_periods(tokens):
        starts, ends = _runs(tokens[period:] == tokens[:-period]).T
        long = ends - starts >= period
        starts, ends = starts[long], ends[long] + period
        stretches = np.column_stack([starts, ends, np.full(len(starts), period)])
        found.append(stretches[_worth_folding(weight_before, starts, ends, period)])
    every = np.concatenate(found)
    starts, ends, periods = every.T
    hidden = ((ends - starts) // periods - 1) * periods
    ordered: list[list[int]] = every[np.lexsort((starts, periods, -hidden))].tolist()
    return ordered


def _worth_folding(
    weight_before: Counts, start: Counts | int, end: Counts | int, period: int
) -> NDArray[np.bool_]:
    heavy = weight_before[start + period] - weight_before[start] >= 4
    return np.asarray(heavy | (end - start >= 3 * period))


def _likely_periods(tokens: Counts) -> list[int]:
    """List the periods worth trying: all for a short sequence, else the commonest distances."""
    longest = len(tokens) // 2
    if longest <= _MOST_PERIODS:
        return list(range(1, longest + 1))
    votes = np.zeros(len(tokens), np.int64)
    windows, width = tokens, 1
    for wanted in _WINDOWS:
        while width < wanted:
            windows, width = mixed(windows[:-width], windows[width:]), width * 2
        order = np.argsort(windows, kind="stable")
        gaps = np.diff(order)[windows[order[1:]] == windows[order[:-1]]]
        votes += np.bincount(gaps, minlength=len(votes))
    # A short loop is seen often and a long one covers much: take the best of either kind.
    periods = np.flatnonzero(votes[: longest + 1])
    often, wide = (np.argsort(-score) for score in (votes[periods], votes[periods] * periods))
    return sorted(
        {*periods[often[:_MOST_PERIODS]].tolist(), *periods[wide[:_MOST_PERIODS]].tolist()}
    )


def _runs(mask: NDArray[np.bool_]) -> Counts:
    """Return a row for each run of true values, with its start and its end."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def _aligned(
    loop: Loop, slack: int, tokens: Counts, crossings: Counts, body: Counts | None
) -> Loop:
    """Move a loop by up to `slack`, to begin like an earlier one or else at a narrow place."""
    starts = slice(loop.start, loop.start + slack + 1)
    if body is not None:
        for start in (np.flatnonzero(tokens[starts] == body[0]) + loop.start).tolist():
            if np.array_equal(tokens[start : start + loop.period], body):
                return loop._replace(start=start)
    return loop._replace(start=loop.start + int(crossings[starts].argmin()))
