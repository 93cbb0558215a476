"""Tells two sets of paired times apart, assuming nothing about how they are distributed."""

import math
from collections.abc import Sequence

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.timing import MARGIN, Timing, TimingVerdict

CONFIDENCE = 0.99
BLOCK = 3
"""Noise only ever adds time, so each side's fastest of this many rounds stands for them all."""
FEWEST_PAIRS = 10

_MARGIN = math.log(MARGIN)
# Rounds to ask for when there were too few: full blocks, and room for warming up.
_ENOUGH_ROUNDS = 40


def judge(
    first: Sequence[float],
    second: Sequence[float],
    seconds_per_round: float | None = None,
    *,
    block: int = BLOCK,
    resolution: float = 0,
    starts: Sequence[int] = (),
) -> Timing:
    """Compare times that were taken in the same rounds. A zero stands for no such time.

    A difference of less than `resolution` seconds is inconclusive, however many rounds show it.
    `starts` says which pair of processes ran each round.
    """
    samples = (tuple(first), tuple(second))
    before, after = _minima(first, block), _minima(second, block)
    seconds = (typical(first, block), typical(second, block))
    timed = (before > 0) & (after > 0)
    if not timed.any():
        return Timing(None, None, None, "inconclusive", seconds, samples)

    logs = np.log(after[timed] / before[timed])
    middle = float(np.median(logs))
    low, high = _median_interval(np.sort(logs))
    if len(set(starts)) > 1:
        allowance = _bias_allowance(logs, _minima(starts, block)[timed])
        low, high = low - allowance, high + allowance
    # Medians taken apart drift with the machine's speed, and could contradict the paired ratio.
    level = math.sqrt(math.prod(filter(None, seconds)))
    seconds = (level * math.exp(-middle / 2), level * math.exp(middle / 2))
    verdict = _verdict(middle, low, high)
    needed = None
    if verdict == "inconclusive" and seconds_per_round is not None:
        needed = seconds_per_round * _rounds_needed(len(first), middle, low, high)
    if verdict in ("slower", "faster") and abs(np.median(after - before)) < resolution:
        verdict = "inconclusive"
    return Timing(
        math.exp(middle), math.exp(low), math.exp(high), verdict, seconds, samples, needed
    )


def typical(times: Sequence[float], block: int = BLOCK) -> float | None:
    """Return the time that the verdicts go by: the median of the blocks' minima."""
    minima = _minima(times, block)
    return float(np.median(minima[minima > 0])) if minima.any() else None


def _minima(times: Sequence[float], block: int) -> Floats:
    """Return each block's minimum. Blocks shrink before the pairs become too few."""
    size = max(1, min(block, len(times) // FEWEST_PAIRS))
    whole = len(times) - len(times) % size
    minima: Floats = np.array(times[:whole], np.float64).reshape(-1, size).min(axis=1)
    return minima


def _median_interval(ordered: Floats) -> tuple[float, float]:
    """Return the sign test's interval: the medians that it would not reject."""
    count = len(ordered)
    if count < FEWEST_PAIRS:
        return -math.inf, math.inf
    # The number of values below the true median is binomial, like heads among fair coins.
    heads = np.arange(1, count + 1)
    log_ways = np.append(0, np.cumsum(np.log((count - heads + 1) / heads)))
    at_most = np.cumsum(np.exp(log_ways - count * math.log(2)))
    outside = int(np.searchsorted(at_most, (1 - CONFIDENCE) / 2, side="right")) - 1
    return float(ordered[outside]), float(ordered[-1 - outside])


def _bias_allowance(logs: Floats, starts: Floats) -> float:
    """Allow for a process that is a little fast or slow for all its life.

    This is twice the standard error of the mean over the starts, each weighted by its rounds.
    """
    numbers, counts = np.unique(starts, return_counts=True)
    if len(numbers) < 2:
        return 0
    medians = np.array([np.median(logs[starts == number]) for number in numbers])
    variance = np.average((medians - np.average(medians, weights=counts)) ** 2, weights=counts)
    return 2 * math.sqrt(variance / (len(numbers) - 1))


def is_beyond_doubt(timing: Timing) -> bool:
    """Return whether the whole interval lies on one side of the margin."""
    if timing.low is None or timing.high is None:
        return True
    return timing.verdict == "same" or timing.low > MARGIN or timing.high < 1 / MARGIN


def _verdict(middle: float, low: float, high: float) -> TimingVerdict:
    if low > 0 and middle > _MARGIN:
        return "slower"
    if high < 0 and middle < -_MARGIN:
        return "faster"
    return "same" if low > -_MARGIN and high < _MARGIN else "inconclusive"


def _rounds_needed(rounds: int, middle: float, low: float, high: float) -> float:
    """Estimate the rounds for a verdict. An interval narrows with their square root."""
    if math.isinf(high):
        return _ENOUGH_ROUNDS
    size = abs(middle)
    room = size if size > _MARGIN else max(_MARGIN - size, _MARGIN / 5)
    return max(_ENOUGH_ROUNDS, 2 * rounds, rounds * ((high - low) / 2 / room) ** 2)
