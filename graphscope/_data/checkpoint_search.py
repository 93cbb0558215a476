"""Looks for the checkpoints that fit a budget at the least cost in time.

Modules that repeat, such as `h.*.mlp`, are added as a family. Those that the budget then turns out
not to need are dropped one by one.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from graphscope._data.checkpoints import Checkpointable, Simulation
from graphscope._data.module_paths import lineage, unnumbered

Paths = frozenset[str]

# How many families get a search that starts from them, besides the one that starts from nothing.
_STARTS = 3
_LEAST_GAIN = 0.001


def cheapest(simulation: Simulation, modules: Mapping[str, Checkpointable], budget: int) -> Paths:
    """Return the cheapest checkpoints found to fit, or else the cheapest with the lowest peak."""
    search = _Search(simulation, modules)
    starts = sorted(search.families, key=search.peak)[:_STARTS]
    grown = {search.grown(start, budget) for start in (frozenset[str](), *starts)}
    grown |= {family for family in search.families if search.peak(family) <= budget}
    goal = max(budget, min(map(search.peak, grown)))
    fitting = sorted((paths for paths in grown if search.peak(paths) <= goal), key=search.rank)
    return min((search.pruned(paths, goal) for paths in fitting[:_STARTS]), key=search.rank)


class _Search:
    """Grows and prunes sets of checkpoints, replaying each set only once."""

    def __init__(self, simulation: Simulation, modules: Mapping[str, Checkpointable]) -> None:
        self._simulation = simulation
        self._outcome = cache(lambda paths: simulation.run(paths)[:2])
        families = defaultdict(list)
        for path, module in modules.items():
            if module.obstacle is None and simulation.saves_anything(path):
                families[unnumbered(path), module.type].append(path)
        self.families = list(map(frozenset, families.values()))

    def peak(self, paths: Paths) -> int:
        return int(self._outcome(paths)[0])

    def seconds(self, paths: Paths) -> float:
        return float(self._outcome(paths)[1])

    def rank(self, paths: Paths) -> tuple[float, int, list[str]]:
        return self.seconds(paths), len(paths), sorted(paths)

    def grown(self, paths: Paths, budget: int) -> Paths:
        """Add families until they fit or none helps. Nesting costs a third run, so it is last."""
        while self.peak(paths) > budget:
            larger = self._with_more(paths, budget, _joined)
            if larger == paths:
                larger = self._with_more(paths, budget, frozenset.union)
            if larger == paths:
                break
            paths = larger
        return paths

    def _with_more(self, paths: Paths, budget: int, join: Callable[[Paths, Paths], Paths]) -> Paths:
        """Add the families that help, starting with the one that saves most for its time."""
        prices = {}
        for family in self.families:
            if self._helps(paths, larger := join(paths, family), budget):
                saved = self.peak(paths) - max(self.peak(larger), budget)
                prices[family] = (self.seconds(larger) - self.seconds(paths)) / saved
        for family in sorted(prices, key=prices.__getitem__):
            if self.peak(paths) > budget and self._helps(paths, join(paths, family), budget):
                paths = join(paths, family)
        return paths

    def _helps(self, paths: Paths, larger: Paths, budget: int) -> bool:
        enough = max(budget, (1 - _LEAST_GAIN) * self.peak(paths))
        return self._can_nest(larger) and self.peak(larger) <= enough

    def _can_nest(self, paths: Paths) -> bool:
        inner = (path for path in paths if len(paths.intersection(lineage(path))) > 1)
        return all(map(self._simulation.can_nest, inner))

    def pruned(self, paths: Paths, budget: int) -> Paths:
        """Drop each checkpoint that the budget does not need.

        The dearest go first, and of a family the last, since backward starts with those.
        """
        price = {
            path: self.seconds(family) / len(family) for family in self.families for path in family
        }
        began = {path: self._simulation.first_call(path).began for path in paths}
        for path in sorted(paths, key=lambda path: (price[path], began[path]), reverse=True):
            if self.peak(paths - {path}) <= budget:
                paths -= {path}
        return paths


def _joined(paths: Paths, family: Paths) -> Paths:
    """Add a family in the place of the checkpoints inside it or around it."""
    around = {outer for path in family for outer in lineage(path)}
    return family | {path for path in paths - around if family.isdisjoint(lineage(path))}
