"""Finds each weight of one run in the other, though it is renamed, transposed, fused or split."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from statistics import median

import numpy as np

from graphscope._data.values import Role
from graphscope._values.agreement import CLOSE
from graphscope._values.gaps import CHANCE, REORDERED, candidates, gaps
from graphscope._values.weights import Pair, Weight

_COMPARED: tuple[Role, ...] = ("weight", "applied")
# How much the gap between gradients counts, beside that between values, when ties are broken.
_GRADIENTS_SAY = 1e-2
# Gradients that are this close vouch for a series of constants, which any other series would equal.
_VOUCHES = 0.1


def pair_weights(first: list[Weight], second: list[Weight], tolerance: float) -> list[Pair]:
    """Pair by the surest evidence first. Gradients tell apart weights that start as all zeros."""
    pairs: list[Pair] = []
    first, second = first[:], second[:]  # They hold the weights that are still alone.

    def take(found: Iterable[Pair]) -> None:
        taken: set[Weight] = set()
        for pair in found if first and second else ():
            if taken.isdisjoint(pair.weights):
                taken.update(pair.weights)
                pairs.append(pair)
        for side in (first, second):
            side[:] = [weight for weight in side if weight not in taken]

    take(_namesakes(first, second, tolerance))
    take(_single(first, second, tolerance, is_strict=True))
    take(_fused(first, second, tolerance))
    take(_single(first, second, tolerance, is_strict=False))
    take(_all_as_one(first, second, tolerance))
    take(_by(lambda weight: (weight.name, weight.value.count), first, second))
    take(_by(lambda weight: weight.value.count, first, second))
    sizes = {pair: pair.norm("weight") / max(pair.count, 1) ** 0.5 for pair in pairs}
    matrices = [size for pair, size in sizes.items() if len(pair.ours.shape) > 1]
    if typical := median(matrices or [*sizes.values()] or [0]):
        for pair, size in sizes.items():
            pair.share = min(1.0, size / typical)
    return sorted(pairs, key=lambda pair: pair.ours)


def _namesakes(first: list[Weight], second: list[Weight], tolerance: float) -> Iterator[Pair]:
    """Pair by name, if names are right for every matrix. They then tell apart vectors of ones."""
    named = {weight.value.name: weight for weight in first if weight.value.name}
    found = (Pair(([named[w.name]], [w]), is_aligned=True) for w in second if w.name in named)
    alike = {p: p.theirs.shape == p.ours.shape and p.gap("weight") <= tolerance for p in found}
    matrices = [is_alike for pair, is_alike in alike.items() if len(pair.ours.shape) > 1]
    if matrices and all(matrices):
        yield from filter(alike.get, alike)


def _single(
    first: list[Weight], second: list[Weight], tolerance: float, *, is_strict: bool
) -> Iterator[Pair]:
    """Pair weights with the same values. If strict, constants need the same gradients too."""
    options: set[tuple[int, int]] = set()
    for role in _COMPARED:
        theirs, ours = ({w.row(role): n for n, w in enumerate(side)} for side in (first, second))
        for rows, pool, near in candidates(ours, theirs):
            for row, places in zip(rows, near.tolist(), strict=True):
                options.update((theirs[pool[place]], ours[row]) for place in places)
    if not options:
        return
    a, b = np.array(sorted(options)).T
    counts = np.array([weight.value.count for weight in second])[b]
    old, new = (np.array([[*map(w.sums, _COMPARED)] for w in side]) for side in (first, second))
    values, gradients = (gaps(old[a, role], new[b, role], counts) for role in (0, 1))
    is_aligned = values.aligned <= tolerance
    fits = is_aligned | (values.likely <= min(tolerance, CHANCE))
    apart = np.where(is_aligned, gradients.aligned, gradients.likely)
    is_constant = np.array([weight.value.is_constant for weight in second])[b]
    if is_strict:
        fits &= ~is_constant | (np.minimum(apart, 10 * gradients.likely) < CLOSE)
    renamed = np.array([w.name for w in first])[a] != np.array([w.name for w in second])[b]
    cost = np.where(is_aligned, values.aligned, 10 * values.likely)
    cost += _GRADIENTS_SAY * apart.clip(0, 0.5)
    cost += (1e-9 if is_strict else 1e-2) * (renamed + abs(a / len(first) - b / len(second)))
    # A constant is aligned with its own transpose.
    is_aligned &= ~(is_constant & (gradients.likely < apart / REORDERED))
    for n in np.flatnonzero(fits)[np.argsort(cost[fits], kind="stable")]:
        yield Pair(([first[a[n]]], [second[b[n]]]), is_aligned=bool(is_aligned[n]))


def _fused(first: list[Weight], second: list[Weight], tolerance: float) -> Iterator[Pair]:
    """Pair a weight with a series of like weights, whose sums add up to its own."""
    found: list[tuple[float, Pair]] = []
    for side, (wholes, parts) in enumerate(((first, second), (second, first))):
        for members in _series(parts):
            ends = np.cumsum([0, *(weight.value.count for weight in members)])
            sums = np.array([[*map(weight.sums, _COMPARED)] for weight in members])
            for count in {whole.value.count for whole in wholes}:
                stops = np.searchsorted(ends, ends + count).clip(0, len(members))
                starts = np.flatnonzero(ends[stops] == ends + count)
                spans = [slice(start, stops[start]) for start in starts if stops[start] > start + 1]
                added = np.array([sums[span].sum(0) for span in spans])
                for whole in (w for w in wholes if spans and w.value.count == count):
                    apart = gaps(added, np.array([*map(whole.sums, _COMPARED)]), count).likely
                    best = (cost := apart @ [1, _GRADIENTS_SAY]).argmin()
                    is_vouched = apart[best, 1] < _VOUCHES or not whole.value.is_constant
                    if is_vouched and apart[best, 0] <= min(tolerance, CHANCE):
                        halves = [whole], [*members[spans[best]]]
                        found.append((cost[best], Pair((halves[side], halves[1 - side]))))
    yield from (pair for _, pair in sorted(found, key=lambda item: item[0]))


def _series(weights: list[Weight]) -> Iterable[tuple[Weight, ...]]:
    """Group weights by their rank, by their shape, and by their name without its numbers."""
    series: dict[Hashable, list[Weight]] = defaultdict(list)
    for weight in weights:
        for key in (len(weight.value.shape), weight.value.shape, re.sub(r"\d+", "", weight.name)):
            series[key].append(weight)
    return dict.fromkeys(tuple(members) for members in series.values() if len(members) > 1)


def _all_as_one(first: list[Weight], second: list[Weight], tolerance: float) -> Iterator[Pair]:
    whole = Pair((first[:], second[:]))
    is_same_size = sum(weight.value.count for weight in first) == whole.count
    if is_same_size and whole.gaps("weight").likely <= min(tolerance, CHANCE):
        yield whole


def _by(
    key: Callable[[Weight], Hashable], first: list[Weight], second: list[Weight]
) -> Iterator[Pair]:
    """Pair weights that have other values, in the order in which they are used."""
    waiting = defaultdict(list)
    for weight in reversed(first):
        waiting[key(weight)].append(weight)
    for weight in second:
        if others := waiting[key(weight)]:
            other = others.pop()
            same_shape = other.value.shape == weight.value.shape
            yield Pair(([other], [weight]), is_alike=False, is_aligned=same_shape)
