"""`compare_closures()`: do these variants agree, what does each cost, and how does that grow?"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from graphscope._closures import agreement
from graphscope._closures.arguments import argument_names
from graphscope._closures.evaluation import Function, check_function
from graphscope._closures.growth import growth, reference_size
from graphscope._closures.nan_leaks import has_nan, nan_finding
from graphscope._closures.nesting import measuring
from graphscope._closures.trees import described, leaves
from graphscope._closures.trial import Times, Trial
from graphscope._compare.program import same_function
from graphscope._compare.rounds import check_seconds, timing_rounds
from graphscope._compare.statistics import judge
from graphscope._data.closures import ClosureComparison, Cost, Variant
from graphscope._data.timing import Timing
from graphscope._diff import diff_steps

# The two fastest variants get this share of `seconds` to themselves, if they need it.
_RUN_OFF_SHARE = 0.2


def compare_closures(
    variants: Mapping[str, Function],
    make_args: Callable[[Any], Any],
    sizes: Iterable[float] = (10, 100, 1000),
    *,
    seconds: float = 10,
) -> ClosureComparison:
    """Run several ways of writing one function, and their pullbacks, at several sizes.

        result = gs.compare_closures(
            {"loop": loop, "vectorised": vectorised},
            lambda n: (torch.randn(n),),
            sizes=(10, 100, 1000),
        )
        print(result)                   # who wins, what grows and where, one table
        result.save("growth.svg")       # the log-log plot

    All get the same arguments, the same random cotangent and the same random state, and yours is
    restored at the end. Arguments are treated as by `pullback`.

    Args:
        variants: functions by name. The first is the one that the others must agree with.
        make_args: gives the tuple of arguments for a size. It is called once for each.
        sizes: growth is measured up to the largest, from the next that is at most half of it.
        seconds: the most to spend on timing. Checking, counting and tracing come on top of it.
    """
    _check_variants(variants)
    check_function(make_args, "make_args")
    check_seconds(seconds)
    ordered = _checked_sizes(sizes)
    with measuring():
        inputs = {size: _as_tuple(make_args(size)) for size in ordered}
        trials = {
            name: [Trial(name, function, size, args) for size, args in inputs.items()]
            for name, function in variants.items()
        }
        return _Contest(trials, ordered, float(seconds)).result()


class _Contest:
    """Times all trials, by variant and size, and works the comparison out from them."""

    def __init__(
        self, trials: dict[str, list[Trial]], sizes: tuple[float, ...], seconds: float
    ) -> None:
        self._trials, self._sizes, self._seconds = trials, sizes, seconds
        self._first = next(iter(trials.values()))
        everything = [trial for own in trials.values() for trial in own]
        self._with_nan = {t.name: t for t in everything[::-1] if has_nan(t.outcome.gradients)}
        # Sizes share their rounds too, so that a busy spell cannot pass for growth.
        rounds = timing_rounds([trial.time for trial in everything], (1 - _RUN_OFF_SHARE) * seconds)
        self._times: dict[Trial, list[Times]] = dict(zip(everything, rounds.samples, strict=True))
        self._seconds_per_round = rounds.seconds_per_round / (1 - _RUN_OFF_SHARE)

    def result(self) -> ClosureComparison:
        variants = {name: self._variant(name) for name in self._trials}
        right = [variant for variant in variants.values() if self._is_right(variant)]
        ranking = [v.name for v in sorted(right, key=lambda v: v.costs[-1].total_seconds or 0)]
        return ClosureComparison(
            variants=variants,
            sizes=self._sizes,
            ranking=tuple(ranking),
            lead=self._lead(ranking),
            findings=tuple(nan_finding(self._with_nan[n]) for n in variants if n in self._with_nan),
            notes=tuple(dict.fromkeys(self._notes(variants))),
        )

    def _variant(self, name: str) -> Variant:
        trials = self._trials[name]
        small, large = trials[reference_size(self._sizes)], trials[-1]
        earlier = list(self._trials.values())[: list(self._trials).index(name)]
        twins = (other for other in earlier if same_function(other[0].function, large.function))
        lookalikes = (other for other in earlier if all(map(_same_graph, other, trials)))
        return Variant(
            name=name,
            costs=tuple(map(self._cost, self._first, trials)),
            growth=growth(small, large, (self._times[small], self._times[large])),
            flow=large.flow,
            same_function_as=next((other[0].name for other in twins), None),
            same_graph_as=next((other[0].name for other in lookalikes), None),
        )

    def _cost(self, first: Trial, trial: Trial) -> Cost:
        """Return the costs of a trial, and how it differs from the first variant's."""
        expected, actual = first.outcome, trial.outcome
        tolerance = agreement.tolerance_for(trial.args, expected.value, actual.value)
        names = argument_names(first.function, len(first.args))
        gradients = (agreement.gradients_by_name(names, o.gradients) for o in (expected, actual))
        laps = self._times[first], self._times[trial]
        times, allocated = trial.allocations or (None, None)
        return Cost(
            size=trial.size,
            nodes_created=actual.nodes_created,
            nodes_kept=actual.nodes_kept,
            allocations=times,
            allocated_bytes=allocated,
            **{p: _judged(laps, p, self._seconds_per_round) for p in Times._fields},
            value_mismatch=agreement.value_mismatch(expected.value, actual.value, tolerance),
            gradient_mismatch=agreement.mismatch(next(gradients), next(gradients), tolerance),
        )

    def _is_right(self, variant: Variant) -> bool:
        """Return whether a variant may win: it has no NaN, and agrees with the first.

        Gradients with a NaN in them are no standard to hold the others to.
        """
        gradients_agree = variant.gradients_agree or self._first[0].name in self._with_nan
        return variant.values_agree and gradients_agree and variant.name not in self._with_nan

    def _lead(self, ranking: list[str]) -> Timing | None:
        """Time the two fastest variants against each other, and put them in order in `ranking`.

        A slow variant leaves all of them few rounds, so the two fastest may need a run-off.
        """
        if len(ranking) < 2:
            return None
        pair = [self._trials[name][-1] for name in ranking[:2]]
        lead = _judged([self._times[trial] for trial in pair], "total", self._seconds_per_round)
        if lead.verdict == "inconclusive":
            rounds = timing_rounds(
                [trial.time for trial in pair],
                _RUN_OFF_SHARE * self._seconds,
                settled=lambda samples: _judged(samples, "total").verdict != "inconclusive",
            )
            lead = _judged(rounds.samples, "total", rounds.seconds_per_round / _RUN_OFF_SHARE)
        if lead.verdict == "faster":
            ranking[:2] = ranking[1::-1]
            lead = judge(*lead.samples[::-1])
        return lead

    def _notes(self, variants: Mapping[str, Variant]) -> Iterator[str]:
        for name, variant in variants.items():
            yield from variant.flow.notes
            last = self._trials[name][-1]
            if last.allocations is None:
                yield "Allocations are unknown, as another profiler was running."
            if all(leaf is None for _, leaf in leaves(last.outcome.gradients)):
                yield f"No argument gets a gradient from {name}, so its pullback does no work."


def _judged(
    samples: Sequence[list[Times]], phase: str, seconds_per_round: float | None = None
) -> Timing:
    """Compare one phase of two trials' laps."""
    first, second = ([getattr(lap, phase) for lap in laps] for laps in samples)
    return judge(first, second, seconds_per_round)


def _same_graph(first: Trial, second: Trial) -> bool:
    """Return whether two trials have one graph, and equal values, since a graph hides constants."""
    a, b = first.step, second.step
    if not a.nodes or a.fingerprint != b.fingerprint:
        return False
    ours, theirs = first.outcome.value, second.outcome.value
    differ = agreement.value_mismatch(ours, theirs, agreement.tolerance_for(ours, theirs))
    return not differ and diff_steps(a, b).backward.identical


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if type(args) is tuple else (args,)


def _check_variants(variants: object) -> None:
    expected = 'variants must be a dict of functions by name, such as {"loop": f, "rule": g}'
    if not isinstance(variants, Mapping) or not all(isinstance(name, str) for name in variants):
        raise TypeError(f"{expected}, not {described(variants)}")
    if not variants:
        raise ValueError(f"{expected}, but it is empty")
    for name, function in variants.items():
        check_function(function, f"the variant {name!r}")


def _checked_sizes(sizes: Any) -> tuple[float, ...]:
    expected = f"sizes must be positive numbers, such as (10, 100, 1000), not {sizes!r}"
    given: list[Any] = list(sizes) if isinstance(sizes, Iterable) else [None]
    if not all(isinstance(size, Real) and not isinstance(size, bool) for size in given):
        raise TypeError(expected)
    if not given or not all(0 < size < math.inf for size in given):
        raise ValueError(expected)
    return tuple(sorted(set(given)))
