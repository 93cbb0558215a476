"""One figure for each iteration of a run, however long, in bounded memory."""

import math

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.curves import Curve, CurveName

MOST_POINTS = 512


class Series:
    """Keeps the latest iterations one by one, and merges older neighbours into points."""

    def __init__(self, name: CurveName, *, adds_up: bool = False) -> None:
        """An iteration's figure is the mean of its values, or with `adds_up` their sum."""
        self._name, self._adds_up = name, adds_up
        self._latest: dict[int, tuple[float, int]] = {}
        """By iteration, the sum of its values and how many there were."""
        self._points: Floats = np.empty((4, 0))
        """A column a point: its first iteration, the sum and count of its finite values, and its
        largest value."""
        self._width = 1

    def __bool__(self) -> bool:
        return bool(self._latest)

    def add(self, iteration: int, value: float) -> None:
        if iteration not in self._latest and len(self._latest) == 2 * MOST_POINTS:
            latest = [*self._latest.items()]
            self._points, self._width = self._with(latest[:MOST_POINTS])
            self._latest = dict(latest[MOST_POINTS:])
        total, count = self._latest.get(iteration, (0.0, 0))
        self._latest[iteration] = total + value, count + 1

    def merge_into_first(self) -> None:
        """Count all values so far as those of iteration 0."""
        if self._latest:
            totals, counts = zip(*self._latest.values(), strict=True)
            self._latest = {0: (sum(totals), sum(counts))}

    def curve(self) -> Curve:
        """Return the curve, without a last iteration that has had only some of its passes."""
        latest = [*self._latest.items()]
        if self._adds_up and len(latest) > 1:
            (_, (_, usual_count)), (_, (total, count)) = latest[-2:]
            if count < usual_count and math.isfinite(total):
                latest.pop()
        (iterations, totals, counts, highest), _ = self._with(latest)
        means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
        return Curve(self._name, iterations, means, highest)

    def _with(self, latest: list[tuple[int, tuple[float, int]]]) -> tuple[Floats, int]:
        """Return the points with these iterations merged in, and how many iterations each spans."""
        iterations, totals, counts = np.array([(key, *sums) for key, sums in latest]).T
        values = totals if self._adds_up else totals / counts
        finite = np.isfinite(values)
        new = iterations, np.where(finite, values, 0), finite, np.where(finite, values, np.inf)
        iterations, totals, counts, highest = np.hstack([self._points, new])
        width = self._width
        while len(np.unique(iterations // width)) > MOST_POINTS:
            width *= 2
        firsts, point_of = np.unique(iterations // width * width, return_inverse=True)
        largest = np.full(len(firsts), -np.inf)
        np.maximum.at(largest, point_of, highest)
        sums = np.bincount(point_of, totals), np.bincount(point_of, counts)
        return np.array([firsts, *sums, largest]), width
