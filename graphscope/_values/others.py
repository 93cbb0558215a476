"""Finds the differences between two runs that do not follow from the first.

Once two runs have parted, all that depends on their weights differs. What is left to compare is
what the programs chose: settings, data, initial weights, writes, and the arguments of calls.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import hypot, inf

from graphscope._data.reach import reach
from graphscope._data.rounding import rounding_in, shared_epsilon
from graphscope._data.values import Role
from graphscope._values.agreement import GROWTH
from graphscope._values.bridges import output_bridges
from graphscope._values.cause import Cause, Twins, contrast, other_precision
from graphscope._values.gaps import between, nearest
from graphscope._values.lineup import Rounds
from graphscope._values.optimizers import changes, settings_cause
from graphscope._values.origins import other_data, other_draw, other_weight
from graphscope._values.round_check import RoundCheck, written
from graphscope._values.rounds import Round
from graphscope._values.run import NO_ROW, Row, first, outputs
from graphscope._values.weights import Pair

# A larger gap cannot pass for rounding: tensors no longer find their twins.
_BRIDGEABLE = 0.05
# Each look past a cause compares the round again.
_MOST_LOOKS = 3
# These turn Python numbers, which may have been computed from the weights, into tensors.
_FROM_PYTHON = ("tensor", "as_tensor", "new_tensor")


def further_causes(check: RoundCheck, rounds: Sequence[Rounds]) -> Iterator[Cause]:
    """Yield what else differs in `rounds`, the first of which `check` has compared."""
    yield from _past_small_causes(check)
    unlike = [pair for pair in check.pairs if not pair.is_alike and pair.is_aligned]
    if unlike and not check.earlier.rounds:
        yield other_weight(unlike[0].theirs, unlike[0].ours)
    yield from other_settings(check.pairs, rounds)
    yield from _writes(check.pairs, rounds[1:])
    yield from _arguments(check, rounds)
    if len(check.parts.first.losses) == len(check.parts.second.losses):  # Else all batches shift.
        yield from (cause for cause in _data(rounds) if not _may_follow_draws(check.cause, cause))
    # The model's first draw, as for dropout, may find the generator in another state.
    twin, row = (first(r for r in sorted(part.weighted) if r.draw) for part in rounds[0])
    if twin.draw != row.draw and twin.call == row.call:
        yield replace(other_draw(twin, row), size=None)


def is_solid(cause: Cause) -> bool:
    """Return whether a cause that was found past another rests on a call, and not on a gap."""
    if cause.phase == "forward":
        return cause.kind != "buffer"
    return cause.kind in ("backward rule", "accumulation", "gradient edit")


def _past_small_causes(check: RoundCheck) -> Iterator[Cause]:
    """Treat a small difference as rounding, and look for one that is larger."""
    bridges: list[Twins] = []
    for _ in range(_MOST_LOOKS):
        cause = check.cause
        if cause is None or (cause.size or 1) > _BRIDGEABLE:
            return
        if not (more := output_bridges(check.forward.b, cause)):
            return
        bridges += more
        check = RoundCheck(check.parts, check.earlier, bridges)
        if check.cause and is_solid(check.cause):
            yield check.cause


# Weights


def _by_name(pairs: Sequence[Pair], parts: Rounds, role: Role) -> Iterator[tuple[str, Row, Row]]:
    """Yield each weight that an earlier round paired, with its first row of a role in each run."""
    theirs, ours = (
        {r.weight_name: r for r in part.of_role(role)[::-1] if role != "weight" or r in part.graph}
        for part in parts
    )
    for pair in pairs if theirs and ours else ():
        for name in (weight.name for weight in pair.sides[1]):
            yield name, theirs.get(pair.theirs.weight_name, NO_ROW), ours.get(name, NO_ROW)


def other_settings(pairs: Sequence[Pair], rounds: Sequence[Rounds]) -> Iterator[Cause]:
    """Yield each setting of the optimizers at the first update in which it differs."""
    seen: set[str] = set()
    for parts in rounds:
        for name, before, row in _by_name(pairs, parts, "applied"):
            if not (before.measured or row.measured):
                continue
            new = [c for c in changes(before, row, name, parts.titles) if c.setting not in seen]
            seen.update(change.setting for change in new)
            for kind in dict.fromkeys(change.kind for change in new):
                cause = settings_cause(
                    before or parts.first.of_role("applied")[0],
                    row or parts.second.of_role("applied")[0],
                    [change for change in new if change.kind == kind],
                )
                size, words = _update_lengths(parts)
                yield replace(cause, size=size, explanation=f"{cause.explanation} {words}".strip())


def _update_lengths(parts: Rounds) -> tuple[float | None, str]:
    """Measure how much further apart two updates are in length than their gradients are."""

    def ratio(role: Role) -> float:
        theirs, ours = (hypot(*(row.norm for row in part.of_role(role))) for part in parts)
        return ours / theirs if theirs else inf if ours else 1

    update, gradient = ratio("change"), ratio("applied")
    size, inherited = (1 - min(r, 1 / r) if r else 1 for r in (update, gradient))
    if not size > GROWTH * inherited or round(update, 2) == 1:
        return None, ""
    if size == 1:
        return size, f"This update moves no weight of {parts[update == 0].title}."
    return size, (
        f"This update is {update:.3g} times as large in {parts.second.title}, from a gradient "
        f"{gradient:.3g} times as large."
    )


def _writes(pairs: Sequence[Pair], rounds: Sequence[Rounds]) -> Iterator[Cause]:
    """Yield the first write to a weight that only one run makes, in rounds that both step in."""
    for parts in rounds:
        a, b = parts
        is_comparable = not parts.follow_gap and a.steps == b.steps
        for _, twin, row in _by_name(pairs, parts, "weight") if is_comparable else ():
            if twin and row and bool(a.write_to(twin)) != bool(b.write_to(row)):
                yield written(parts, twin, row)
                return


# Calls


def _sites(part: Round) -> dict[Hashable, list[Row]]:
    """Group the calls that compute with weights by their module, op and size."""
    sites: dict[Hashable, list[Row]] = defaultdict(list)
    for row in outputs(sorted(part.weighted)):
        if row.is_float and not row.opaque:
            sites[row.module, row.op, row.count].append(row)
    return sites


def _arguments(check: RoundCheck, rounds: Sequence[Rounds]) -> Iterator[Cause]:
    """Yield the calls that both runs make in one place, with other arguments or dtypes."""
    seen: set[Hashable] = set()
    for parts in _with_new_calls(rounds):
        theirs, ours = map(_sites, parts)
        for site in (site for site in ours if len(theirs[site]) == len(ours[site])):
            for twin, row in _counterparts(theirs[site], ours[site]):
                key, cause = _how_calls_differ(twin, row)
                if cause and key not in seen and not check.forward.b.agrees(row):
                    yield cause
                seen.add(key)


def _counterparts(theirs: list[Row], ours: list[Row]) -> Iterator[tuple[Row, Row]]:
    """Pair calls by their order, or line by line if the runs reach their lines in another order.

    Where control flow depends on values, runs that have parted do that.
    """
    shared = {*map(_source, theirs)} & {*map(_source, ours)}
    is_reordered = any(
        old != new and {old, new} <= shared
        for old, new in zip(map(_source, theirs), map(_source, ours), strict=True)
    )
    groups: dict[str | None, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((theirs, ours)):
        for row in rows:
            line = _source(row) if is_reordered and _source(row) in shared else None
            groups[line][side].append(row)
    for before, after in groups.values():
        if len(before) == len(after):
            yield from zip(before, after, strict=True)


def _source(row: Row) -> str | None:
    return row.location.source if row.location else None


def _with_new_calls(rounds: Sequence[Rounds]) -> Iterator[Rounds]:
    """Yield the rounds that make a call with arguments which no earlier one used."""
    seen: set[Hashable] = set()
    for parts in rounds:
        calls = {
            (side, row.call, row.module)
            for side, part in enumerate(parts)
            for row in part.of_role("output")
            if row.module is not None or not seen
        }
        if not calls <= seen:
            yield parts
        seen |= calls


def _how_calls_differ(twin: Row, row: Row) -> tuple[Hashable, Cause | None]:
    """Return a key that is the same wherever a difference is repeated, and the difference."""
    if twin.changes_nothing and row.changes_nothing:
        return None, None
    if _numbers(twin) != _numbers(row):
        key = row.op, twin.arguments, row.arguments
        return key, Cause("forward", "call", [row], twin, contrast(twin, row))
    epsilons = twin.epsilon, row.epsilon
    if max(epsilons) > shared_epsilon(*epsilons):
        return epsilons, Cause("forward", "precision", [row], twin, other_precision(twin, row))
    return None, None


def _numbers(row: Row) -> Counter[object]:
    """Return a call's arguments, whether they were given by position or by name."""
    found: Counter[object] = Counter()
    for argument in filter(None, row.arguments.split(", ")):
        text = argument.rpartition("=")[2]
        try:
            found[float(text) + (len(row.shape) if text in ("-1", "-2") else 0)] += 1
        except ValueError:
            found[text] += 1
    return found


# Data


def _data(rounds: Sequence[Rounds]) -> Iterator[Cause]:
    """Yield the first input of the model that the other run lacks."""
    for parts in rounds:
        theirs = _lacking(*parts)
        for row in _lacking(*parts[::-1]):
            twins = [twin for twin in theirs if twin.count == row.count]
            if twins and (parts is rounds[0] or not _may_follow_weights(row)):
                yield other_data(min(twins, key=lambda twin: between(twin, row).likely), row)
                return


def _lacking(own: Round, other: Round) -> list[Row]:
    """Return what enters one round's model from outside, and the other has in no order."""
    inputs = [
        row
        for row, users in own.users.items()
        if row not in own.weighted and own.weighted.intersection(users) and row.measured
        if (row.module is None or row.role == "data") and not row.is_constant
    ]
    found = nearest(inputs, [row for row in other.graph if row not in other.weighted])
    return [row for row in inputs if found[row].loose_gap > GROWTH * rounding_in(row.epsilon)]


def _may_follow_draws(known: Cause | None, data: Cause) -> bool:
    """Return whether the data was made after a call that draws random numbers in one run only."""
    if known is None or known.phase != "forward" or data.row < known.row:
        return False
    return bool(known.before.draw) != any(row.draw for row in known.rows)


def _may_follow_weights(row: Row) -> bool:
    return any(source.op in _FROM_PYTHON or source.role == "weight" for source in reach([row]))
