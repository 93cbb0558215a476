"""Words a walk's verdict on the gradients, as backward left them. It judges nothing itself."""

from collections.abc import Iterator, Sequence

from graphscope._data.comparison import GradientCheck
from graphscope._data.divergence import Divergence
from graphscope._data.rounding import OTHER_FORMULA, rounding_in
from graphscope._data.values import SUM
from graphscope._data.words import dimensions, listing, plural
from graphscope._values.round_check import RoundCheck
from graphscope._values.training import Excess
from graphscope._values.walk import Walk


def gradient_check(walk: Walk, divergence: Divergence) -> GradientCheck:
    """Gradients differ only where the runs part, so the two verdicts cannot contradict."""
    check, names = walk.check, divergence.names
    if check is None or divergence.found is None:
        return GradientCheck(None, divergence.explanation)
    if reason := _why_not_compared(check, names):
        return GradientCheck(None, reason)
    training, tolerance = check.training, check.training.floor
    if "precision" in walk.kinds:  # The coarser side sets what counts as the same gradient.
        tolerance = rounding_in(max(side.coarsest for side in training.sides), OTHER_FORMULA)
    found = [item for item in training.raw if item.size > tolerance]
    weights = [
        w for side in (*(item.pair.sides[1] for item in found), *check.unpaired) for w in side
    ]
    if not (divergence.found and weights):
        return GradientCheck(True, tolerance=tolerance)
    words = " ".join(_sentences(check, found, names))
    return GradientCheck(False, words, tuple(w.name for w in weights), divergence.node, tolerance)


def _why_not_compared(check: RoundCheck, names: tuple[str, str]) -> str | None:
    for name, part in zip(names, check.parts, strict=True):
        if not any(step.passes for step in part.start.run.steps):
            return f"{name} runs no backward."
        if not any(row.measured for row in part.of_role("accumulated")):
            return f"The gradients of {name} cannot be read, as under torch.func or on meta."
    if not all(check.unpaired):
        return None
    if unlike := [pair.name for pair in check.pairs if not pair.is_alike]:
        return (
            f"The sides have different starting weights ({listing(unlike)}). Build both from the "
            "same seed, or copy one's state_dict() into the other."
        )
    first, second = (
        listing([f"{w.name} [{dimensions((w.value.shape,))}]" for w in alone], 3)
        for alone in check.unpaired
    )
    return (
        f"The sides have different parameters: {names[0]} has {first}, where {names[1]} has "
        f"{second}."
    )


def _sentences(check: RoundCheck, found: Sequence[Excess], names: tuple[str, str]) -> Iterator[str]:
    if shared := [item for item in found if all(item.pair.has("accumulated"))]:
        yield check.training.summary(shared, "accumulated", names)
    if check.forward.losses_differ:
        first, second = (sum(row.sums[SUM] for row in part.losses) for part in check.parts)
        yield f"The losses differ too ({first:.5g} and {second:.5g})."
    for side, name in enumerate(names):
        alone = [item.pair.name for item in found if not item.pair.rows(1 - side, "accumulated")]
        if alone := alone + [weight.name for weight in check.unpaired[side]]:
            count = plural(len(alone), "parameter")
            yield f"Only {name} gives gradients to {count} ({listing(alone)})."
        if not all(row.is_finite for item in found for row in item.pair.rows(side, "accumulated")):
            yield f"Some gradients of {name} are not finite."
