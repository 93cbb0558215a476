"""Compares one round of two runs: their weights, forward passes, gradients and updates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

from graphscope._data.divergence import Kind
from graphscope._data.reach import reach
from graphscope._data.rounding import rounding_in, shared_epsilon
from graphscope._data.words import listing, plural
from graphscope._values.agreement import CLOSE, GROWTH
from graphscope._values.backward import Backward
from graphscope._values.cause import Cause, Twins, spelled
from graphscope._values.forward import FEW, Forward
from graphscope._values.forward_search import ForwardSearch
from graphscope._values.gaps import between, nearest
from graphscope._values.lineup import Rounds
from graphscope._values.pairing import pair_weights
from graphscope._values.run import HELD, Row, first, is_copy, outputs
from graphscope._values.training import Training, common_factor
from graphscope._values.weights import Pair, Weight, weights_of

# After updates, weights that are this close are taken for the same ones. It only pairs them.
_TRAINED_TWINS = 0.02


@dataclass
class Earlier:
    """What the rounds so far have shown."""

    rounds: int = 0
    rounding: float = 0
    """The largest gap at the ends of forward passes, or in a round's typical gradient."""
    gradient_rounding: float = 0
    """The largest gap in any gradient, which optimizers remember."""
    weight_rounding: float = 0
    updates: int = 0
    """How many the second run had made by the end of the last round."""
    return_alike: bool = True
    """Whether the models have returned the same whenever both were trained."""
    carried: tuple[dict[Row, float], dict[Row, float]] = field(default_factory=lambda: ({}, {}))
    """For each run, the rounding in the rows that have agreed."""
    missing: dict[str, Cause] = field(default_factory=dict)
    """The weights whose gradient was zero in one run and None in the other."""
    uncompared: set[str] = field(default_factory=set)
    """The names of the weights that have no partner."""
    _occasions: dict[tuple[int, bytes], set[object]] = field(
        default_factory=lambda: defaultdict(set)
    )

    def vouch_for(self, *sides: Iterable[Row]) -> None:
        """Note that weights with the contents of these rows have stood for each other."""
        occasion = object()
        for side, rows in enumerate(sides):
            for row in rows:
                self._occasions[side, row.content].add(occasion)

    def vouches_for(self, pair: Pair) -> bool:
        """Return whether an earlier round left the weights of both runs like this, at one time."""
        keys = ((side, row.content) for side in (0, 1) for row in pair.rows(side, "weight"))
        return bool(set.intersection(*(self._occasions[key] for key in keys)))


class RoundCheck:
    """The gaps at `bridges` count as rounding, so that a further difference can show."""

    def __init__(self, parts: Rounds, earlier: Earlier, bridges: Sequence[Twins] = ()) -> None:
        self.parts, self.earlier = parts, earlier
        theirs, ours = weights = [weights_of(part) for part in parts]
        coarsest = (max((w.value.epsilon for w in side), default=0) for side in weights)
        tolerance = rounding_in(shared_epsilon(*coarsest))
        self.pairs = pair_weights(
            theirs, ours, max(tolerance, _TRAINED_TWINS * bool(earlier.rounds))
        )
        self._known = [pair for pair in self.pairs if pair.name not in earlier.uncompared]
        self.alike = [pair for pair in self._known if pair.is_alike or earlier.vouches_for(pair)]
        compared = {weight for pair in self.alike for weight in pair.weights}
        self._alone = [[weight for weight in side if weight not in compared] for side in weights]

        self._bridges = bridges
        self._return_alike = earlier.return_alike and _return_alike_in_training(parts)
        a, b = Forward(parts.first), Forward(parts.second)
        self.forward = self._compared(a, b)
        first_pass, second_pass = Backward(a), Backward(b)
        first_pass.compare_with(second_pass)
        second_pass.compare_with(first_pass)
        trained = self.alike * all(part.losses or part.steps for part in parts)
        self.training = Training(first_pass, second_pass, trained, earlier.gradient_rounding)

    def _compared(self, a: Forward, b: Forward) -> ForwardSearch:
        for side, (own, other) in enumerate(((a, b), (b, a))):
            bridged = {ends[side]: between(*ends).aligned for ends in self._bridges}
            brought = self._brought(side) | bridged
            own.compare(other, brought, brought)
        return ForwardSearch(a, b, return_alike=self._return_alike)

    def _brought(self, side: int) -> dict[Row, float]:
        """Return a run's rows that are known to agree before the pass, with their rounding."""
        brought, carried = {}, self.earlier.carried[side]
        for row in self.parts[side].graph:
            source = row.inputs[-1] if row.role in HELD and row.inputs else row
            if source in carried and is_copy(source, row):
                brought[row] = carried[source]
        for pair, rounding in self._weight_rounding.items():
            brought |= {row: rounding for weight in pair.sides[side] for row in weight.rows}
        return brought

    @cached_property
    def _weight_rounding(self) -> dict[Pair, float]:
        return {pair: pair.rounding("weight") * pair.share for pair in self.alike}

    # Where they part

    @cached_property
    def cause(self) -> Cause | None:
        """The first difference in the round, if there is one."""
        cause = self._in_weights() or self._in_forward() or self._in_backward() or self._later()
        return cause and self._with_passes(self._at_first_use(cause))

    def _in_weights(self) -> Cause | None:
        """Find a weight that has come to differ since the last round, by more than rounding."""
        earlier = self.earlier
        skipped = max(self.parts.second.anchor.update - earlier.updates, 1)
        carried = earlier.weight_rounding + GROWTH * earlier.rounding
        for pair in self._known if earlier.rounds else ():
            size = pair.gap("weight")
            allowed = GROWTH * (rounding_in(pair.epsilon) + carried) * skipped
            if size * pair.share > allowed and not earlier.vouches_for(pair):
                cause = written(self.parts, pair.theirs, pair.ours)
                return replace(cause, size=size, rounding=allowed)
        return None

    def _in_forward(self) -> Cause | None:
        """A loss may be scaled, if the gradients are scaled back before they are used."""
        search, training = self.forward, self.training
        is_scaled = search.losses_differ and training.raw
        is_edited = is_scaled and training.final and training.edits_differ
        if is_edited and common_factor(training.raw, "accumulated") and not search.drifts:
            edit, scale = training.after_backward(), search.at_losses()
            return replace(edit, rows=[*edit.rows[:2], *(scale.rows if scale else ())])
        differs = search.drifts or (search.losses_differ and (training.final or not is_scaled))
        at_results, at_losses = search.at_results(), search.at_losses() if differs else None
        if (at_results or at_losses) and self._trains_and_evaluates_alike:
            a, b = self.parts
            evaluations = self._compared(
                *(Forward(p, p.ends.results + p.ends.products) for p in (a, b))
            )
            trainings = self._compared(Forward(a, a.losses), Forward(b, b.losses))
            at_results = evaluations.at_results() or at_results
            at_losses = at_losses and (trainings.at_losses() or at_losses)
        if at_results and not search.is_inference:
            is_trained = at_results.row in reach(self.parts.second.losses, search.b.graph.get)
            at_results = replace(at_results, outside_training=not is_trained)
        if found := [*filter(None, [at_results, at_losses])]:
            return min(found, key=lambda cause: cause.row)
        # Later, rounding in the weights can do the same, so the gradients must differ too.
        is_telling = not self.earlier.rounds or (training.final and training.raw)
        return search.at_drowned() if is_telling else None

    @property
    def _trains_and_evaluates_alike(self) -> bool:
        """Whether both runs train and evaluate in this round, and train as many weights.

        Then each is searched apart. Given the same batch, one run's training can have the values
        of the other's evaluation, which would hide the call at which they part.
        """
        theirs, ours = (len(part.of_role("accumulated")) for part in self.parts)
        return theirs == ours and all(part.losses and part.ends.results for part in self.parts)

    def _in_backward(self) -> Cause | None:
        training = self.training
        if not training.final:
            return None
        if not training.raw:
            return training.after_backward()
        cause = training.untied(self._alone) or training.in_backward()
        if cause and cause.kind != "call":
            return cause
        # Torch's own rules give the same gradients for the same function, so look at forward again.
        return self.forward.faded() or (cause and self.forward.hidden_by_loss()) or cause

    def _later(self) -> Cause | None:
        """Look at what the round leaves behind: buffers, updates, and gradients that are None."""
        missing = self.training.missing
        cause = self.forward.at_buffers() or self.training.in_update(self.earlier.missing | missing)
        # Zero against None is a difference, unless an update has shown it to be harmless.
        if cause or any(part.steps for part in self.parts):
            return cause
        return next(iter(missing.values()), None)

    def _at_first_use(self, cause: Cause) -> Cause:
        """Move a cause in a tensor that was kept from an earlier round to where it is used."""
        part = self.parts.second
        used = reach([cause.row], part.users.get, lambda row, _: row < part.start)
        if not (use := first(sorted(row for row in used - {cause.row} if row >= part.start))):
            return cause
        text = f"{cause.explanation} {part.title} uses a tensor from before its last update."
        rows = [cause.rows[0], use, *cause.rows[1:]]
        return replace(cause, rows=rows, explanation=text.strip(), shown_at=use)

    def _with_passes(self, cause: Cause) -> Cause:
        """Explain a forward difference by the number of passes, where those could not be joined."""
        a, b = self.parts
        if cause.kind != "call" or not self.forward.losses_differ or len(a.losses) == len(b.losses):
            return cause
        passes = plural(len(a.losses), "backward pass", "backward passes")
        text = f"On one set of weights, {a.title} runs {passes} and {b.title} {len(b.losses):,}."
        is_all = all(map(self.forward.a.agrees, a.losses)) or all(
            map(self.forward.b.agrees, b.losses)
        )
        return replace(
            cause,
            explanation=text if is_all else f"{text} {cause.explanation}",
            difference=f"{passes} against {len(b.losses):,}",
        )

    # What the next round needs

    def carry_on(self) -> None:
        """Add a round in which the runs agree to what is known."""
        earlier, training = self.earlier, self.training
        gaps = [median([pair.gap(training.final_role) for pair in training.telling] or [0])]
        for carried, side in zip(earlier.carried, self.forward.sides, strict=True):
            carried |= {row: side.rounding[row] for row in side.twin}
            gaps += (side.rounding[row] for row in side.part.ends.results if side.agrees(row))
        for pair in self.pairs:
            earlier.vouch_for(pair.rows(0, "weight"), pair.rows(1, "weight"))
            earlier.vouch_for(pair.rows(0, "updated"), pair.rows(1, "updated"))
        earlier.rounding = max(earlier.rounding, *gaps)
        earlier.gradient_rounding = training.largest_rounding
        earlier.weight_rounding = max(self._weight_rounding.values(), default=0)
        earlier.missing |= training.missing
        earlier.return_alike = self._return_alike
        earlier.uncompared.update(weight.name for side in self.unpaired for weight in side)

    @cached_property
    def unpaired(self) -> list[list[Weight]]:
        """For each run, the weights that get a gradient and have no equal partner."""
        trains = all(part.losses for part in self.parts)
        return [[w for w in side if trains and w.row("accumulated")] for side in self._alone]

    def notes(self) -> Iterator[str]:
        """Say what a round in which the runs agree has left open."""
        for part, other, alone in zip(self.parts, self.parts[::-1], self.unpaired, strict=True):
            if names := listing([weight.name for weight in alone], 3):
                yield (
                    f"Only {part.title} has weights with the values of {names}, so their gradients "
                    "and updates were not compared."
                )
            if part.of_role("loss") and not other.of_role("loss"):
                yield f"Only {part.title} runs backward, so gradients were not compared."
        if self.forward.is_blind and not self.forward.is_inference:
            yield "Their evaluations were not compared, as the results have other sizes."
        if len(self.training.telling) < len(self.training.pairs) / 2:
            yield "Most gradients are no larger than their rounding, so they tell little."
        yield from [cause.explanation for cause in self.earlier.missing.values()][:1]


def _return_alike_in_training(parts: Rounds) -> bool:
    """Return whether all that either run's model returned for training, the other's did too."""
    theirs, ours = ([row for row in part.ends.trained_results if row.count > FEW] for part in parts)
    near = [*nearest(theirs, ours).values(), *nearest(ours, theirs).values()]
    return all(each.gap < CLOSE for each in near)


def written(parts: Rounds, twin: Row, row: Row) -> Cause:
    """Explain a weight that differs between two rounds, by who was seen to write it."""
    theirs, ours = parts.first.write_to(twin), parts.second.write_to(row)
    weight, rows = f"weight {row.weight_name}", [ours, row] if ours else [row]
    kind: Kind = "write"
    if theirs and ours:
        text = f"Both write the {weight} outside an optimizer, with other results."
    elif write := ours or theirs:
        text = f"Only {write.title} writes the {weight} at this point, with {spelled(write)}."
        later = (r for r in outputs(row.run.rows[row:]) if row.name and r.name == row.name)
        if theirs and (own := first(later)):
            text += f" {row.title} is next seen to write it after {own.update:,} updates."
            rows.insert(0, own)
    elif parts.follow_gap:
        kind, text = "left out", f"The {weight} came to differ in steps that were left out."
    else:
        text = f"The {weight} differs, though no recorded call wrote it."
    return Cause("update", kind, rows, theirs or twin, text, shown_at=ours or row)
