"""Runs any number of measurements in turn, so that whatever disturbs one disturbs them all."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from time import perf_counter
from typing import Generic, TypeVar

from graphscope._compare.progress import progress_bar
from graphscope._compare.random_state import RandomState

T = TypeVar("T")

WARM_UP_ROUNDS = 5
ROUNDS = 120
MOST_ROUNDS = 128 * ROUNDS
_WARM_UP_SHARE = 0.15


@dataclass(frozen=True)
class Samples(Generic[T]):
    """`samples[i][r]` is what measurement `i` returned in round `r`."""

    samples: list[list[T]]
    seconds_per_round: float


def timing_rounds(
    measurements: Sequence[Callable[[], T]],
    seconds: float,
    *,
    settled: Callable[[list[list[T]]], bool] = lambda _: True,
) -> Samples[T]:
    """Run each measurement once a round, in random order and from the same random state.

    No round starts that is unlikely to end within `seconds`, except the first. After 120 rounds,
    and each time that their number has doubled, `settled(samples)` may end them early. Looking so
    rarely keeps chance from passing for a result.
    """
    rounds: list[list[T]] = []
    warm_up, next_look = 0, ROUNDS
    shuffler = random.Random()
    began = perf_counter()
    with progress_bar("Timing", seconds) as show:
        while True:
            rounds.append(one_round(measurements, shuffler))
            spent = perf_counter() - began
            show(spent)
            if len(rounds) <= WARM_UP_ROUNDS and spent <= _WARM_UP_SHARE * seconds:
                warm_up = len(rounds)
            if spent + spent / len(rounds) > seconds:
                break
            if len(rounds) - warm_up == next_look:
                if next_look >= MOST_ROUNDS or settled(_by_measurement(rounds[warm_up:])):
                    break
                next_look *= 2
    return Samples(_by_measurement(rounds[warm_up:]), spent / len(rounds))


def one_round(
    measurements: Sequence[Callable[[], T]], shuffler: random.Random | None = None
) -> list[T]:
    """Run each from the same random state: in the order given, unless there is a shuffler."""
    order = list(range(len(measurements)))
    if shuffler is not None:
        shuffler.shuffle(order)
    state = RandomState()
    results = {}
    for index in order:
        state.restore()
        results[index] = measurements[index]()
    return [results[index] for index in sorted(order)]


def check_seconds(seconds: object) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise TypeError(f"seconds must be a number, not {seconds!r}")
    if not 0 < float(seconds) < math.inf:
        raise ValueError(f"seconds must be positive and finite, not {seconds}")


def _by_measurement(rounds: list[list[T]]) -> list[list[T]]:
    return [list(samples) for samples in zip(*rounds, strict=True)]
