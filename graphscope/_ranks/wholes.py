"""Turns the tallies of a job into the values that one process would have recorded.

A tensor that is equal on several ranks counts once. Unequal ones are parts of a larger tensor,
whose totals are the sums of theirs. As for micro-batches that are joined, the order of its elements
is unknown, and so are its projections. The job's loss is the mean of the ranks' losses.
"""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from graphscope._data.column import Column, Floats
from graphscope._data.values import ABSOLUTE, SQUARES, SUM, TOTALS, Values, scalar_totals
from graphscope._ranks.tally import Tally
from graphscope._values.run import LABELS, OF_AN_UPDATE

_OF_A_WEIGHT = ("leftover", "accumulated", *OF_AN_UPDATE)
# What adding the same float64 numbers in another order can change, with room to spare.
_ORDER_OF_ADDING = 1e-12


def merged_values(steps: dict[int, list[Tally]]) -> dict[int, Values]:
    """Return the values of each step. The tallies are used up."""
    wholes = {}
    with np.errstate(all="ignore"):
        for index, tallies in steps.items():
            is_flat = any(map(_is_flat_weight, tallies))
            _make_whole(tallies, is_flat)
            wholes[index] = _as_one_weight(tallies) if is_flat else _with_reduced_gradients(tallies)
    _skip_gathering(tally for tallies in wholes.values() for tally in tallies)
    numbers: dict[Tally | None, int] = {}
    return {index: _table(tallies, numbers) for index, tallies in wholes.items()}


def _make_whole(tallies: list[Tally], is_flat: bool) -> None:
    losses = [tally for tally in tallies if tally.role == "loss"]
    batches = max((loss.holders / loss.replicas for loss in losses), default=1)
    weights = {t.name: t for t in reversed(tallies) if t.role == "weight" and t.is_trained_on}
    for tally in tallies:
        if tally.role in _OF_A_WEIGHT and tally.name and not is_flat:
            tally.of = weights.get(tally.name, tally.of)  # FSDP2 updates another tensor.
        placement, of = tally.row.placement, tally.of
        if placement and not placement.is_partial and tally.role in _OF_A_WEIGHT:
            _join(tally, tally.elements / max(prod(tally.shape), 1))
        elif (placement and placement.is_partial) or (not is_flat and _are_terms(tally)):
            # Their mean has the right sum and projections, but the other totals are unknown.
            tally.sums /= tally.holders
            tally.measured = False
        elif tally.role in OF_AN_UPDATE and of and not is_flat and tally.replicas < of.replicas:
            _join(tally, tally.holders)  # The replicas drift, and the first one stands for all.
        elif not tally.shape:
            _join_scalars(tally, batches)
        elif tally.role == "gradient" and of:
            _join(tally, of.replicas)
            tally.sums = _scaled(tally.sums, 1 / batches)
            tally.measured &= tally.replicas >= of.replicas
        else:
            _join(tally, tally.replicas)


def _are_terms(tally: Tally) -> bool:
    """Whether replicas of one tensor got other gradients, which nothing had added up yet."""
    is_gradient = tally.role in ("gradient", "accumulated")
    return is_gradient and tally.of is not None and tally.replicas < tally.of.replicas


def _join(tally: Tally, copies: float) -> None:
    """Give it the sums and size of the whole, of which the ranks hold so many copies."""
    if copies == tally.holders or not copies:
        tally.sums = tally.row.sums.copy()
        return
    tally.sums /= copies
    tally.sums[TOTALS:] = np.nan
    elements, rest = round(tally.elements / copies), tally.shape[1:]
    is_even = prod(rest) and not elements % prod(rest)
    tally.shape = (elements // prod(rest), *rest) if is_even else (elements,)


def _join_scalars(tally: Tally, batches: float) -> None:
    """Take the sum of the ranks' sums, and the mean of any other scalar."""
    value = tally.sums[SUM] / (tally.replicas if _is_sum(tally) else tally.holders)
    if tally.role == "gradient" and tally.of and _is_sum(tally.of):
        value /= batches
    tally.sums = tally.row.sums.copy()
    if tally.is_split or tally.role == "gradient":
        tally.sums[:TOTALS] = scalar_totals(value)
        tally.sums[TOTALS:] = np.nan


def _is_sum(tally: Tally) -> bool:
    return tally.role == "output" and (
        tally.row.op == "sum" or "reduction='sum'" in tally.row.arguments
    )


def _scaled(sums: Floats, factor: float) -> Floats:
    powers = np.ones(len(sums))
    powers[2:TOTALS] = 2
    return sums * factor**powers


def _skip_gathering(tallies: Iterable[Tally]) -> None:
    """Tie a weight that was gathered from its shards to its last state, as if nothing wrote it."""
    latest: dict[str | None, Tally] = {}
    for tally in (t for t in tallies if t.name and t.role in ("weight", "updated")):
        earlier = latest.get(tally.name) if tally.role == "weight" else None
        latest[tally.name] = tally
        if earlier and _have_same_totals(earlier, tally):
            tally.inputs, earlier.sums = {earlier: None}, tally.sums


def _have_same_totals(one: Tally, other: Tally) -> bool:
    apart = abs(one.sums - other.sums)[:TOTALS]
    scales = one.sums[[ABSOLUTE, ABSOLUTE, SQUARES, SQUARES]]
    return bool((apart <= _ORDER_OF_ADDING * scales).all())


# Gradients as they would be after one process's backward


def _with_reduced_gradients(tallies: list[Tally]) -> list[Tally]:
    """Supply the gradients that are reduced out of sight (FSDP2), or after backward (by hand)."""
    accumulated = {tally.of: tally for tally in tallies if tally.role == "accumulated"}
    ends = [row for row, tally in enumerate(tallies) if tally.role in ("gradient", "accumulated")]
    if not ends:
        return tallies
    last, added = tallies[ends[-1]], []
    for applied in (t for t in tallies if t.role == "applied" and t.measured and t.of):
        if (known := accumulated.get(applied.of)) is None:
            source = _before_edits(applied)
            known = replace(last, role="accumulated", name=applied.name, of=applied.of, inputs={})
            known.shape, known.sums, known.measured = applied.shape, source.sums, True
            added.append(known)
            accumulated[applied.of] = known
        elif not known.measured and not np.isnan(applied.sums[TOTALS]):
            # Reducing and clipping only scale the mean, so its projections tell by how much.
            mean, final = (np.linalg.norm(t.sums[TOTALS:]) for t in (known, applied))
            known.sums[:TOTALS] = _scaled(applied.sums, float(mean / final) if final else 1)[
                :TOTALS
            ]
            known.measured = True
    return [*tallies[: ends[-1] + 1], *added, *tallies[ends[-1] + 1 :]]


def _before_edits(gradient: Tally) -> Tally:
    """Walk back through the calls, such as clipping, that wrote to a sharded gradient."""
    placement = gradient.row.placement
    for source in gradient.inputs:
        if source.measured and placement and source.row.placement == placement:
            return _before_edits(source)
    return gradient


# Flat weights


def _is_flat_weight(tally: Tally) -> bool:
    """Whether the model's weights are views that FSDP1 splits off it, once it is gathered."""
    return (
        tally.role == "weight"
        and tally.is_trained_on
        and tally.row.op == "split"
        and any(source.row.op == "set" for source in tally.inputs)
    )


def _as_one_weight(tallies: list[Tally]) -> list[Tally]:
    """Replace all flat weights by one. Their shards are cut with no regard for layers."""
    flat = dict.fromkeys(filter(_is_flat_weight, tallies))
    pieces = {t: None for t in tallies if t.role == "output" and flat.keys() & t.inputs.keys()}
    # Padding is split off too, but never viewed. A unit that runs twice is gathered twice.
    views = {
        (flat_weight.sums.tobytes(), piece.row - flat_weight.row): view
        for view in tallies
        for piece in view.inputs
        if view.row.op == "view" and piece in pieces
        for flat_weight in piece.inputs
    }
    weight = _added(views.values(), next(iter(flat)))
    weight.name, weight.inputs = "the flat weights", {}
    for piece in pieces:
        piece.inputs = {weight: None}
    wholes = {next(iter(flat)): weight}
    for role in ("accumulated", *OF_AN_UPDATE):
        if shards := [tally for tally in tallies if tally.role == role]:
            whole = wholes[shards[-1]] = _added(shards, shards[-1])
            whole.name, whole.of, whole.shape = weight.name, weight, weight.shape
    for whole in wholes.values():
        whole.inputs = {wholes.get(source, source): None for source in whole.inputs}
    return [
        wholes.get(tally, tally)
        for tally in tallies
        if tally in wholes or tally.role not in ("weight", *_OF_A_WEIGHT)
    ]


def _added(parts: Iterable[Tally], like: Tally) -> Tally:
    known = [part for part in parts if part.measured]
    sums = sum((part.sums for part in known), np.zeros_like(like.sums))
    sums[TOTALS:] = np.nan
    inputs = {source: None for part in known for source in part.inputs}
    shape = (sum(prod(part.shape) for part in known),)
    return replace(like, sums=sums, shape=shape, inputs=inputs, measured=bool(known))


# Columns


def _table(tallies: list[Tally], numbers: dict[Tally | None, int]) -> Values:
    """Lay out one step. `numbers` has those of earlier entries, and gets those of these."""
    first, shown = len(numbers), tallies[0].row.step
    numbers.update((tally, number) for number, tally in enumerate(tallies, first))
    edges = [
        (numbers[source], row)
        for row, tally in enumerate(tallies)
        for source in tally.inputs
        if numbers.get(source, len(numbers)) < first + row
    ]
    source, target = np.array(edges, np.int64).reshape(-1, 2).T
    # A tally has the labels that joining can change, and its row the rest.
    labels = {n: [getattr(t if hasattr(t, n) else t.row, n) for t in tallies] for n in LABELS}
    labels["placement"] = [None] * len(tallies)
    labels["of"] = [numbers.get(tally.of, -1) for tally in tallies]
    # Nodes are numbered within one rank's graph, and the job shows that of its first rank.
    labels["node"] = [tally.row.node if tally.row.step is shown else -1 for tally in tallies]
    columns: dict[str, Any] = {
        name: Column.of(each) if isinstance(getattr(shown.values, name), Column) else np.array(each)
        for name, each in labels.items()
    }
    sums = np.array([tally.sums for tally in tallies])
    return Values(first, sums=sums, source=source, target=target, **columns)
