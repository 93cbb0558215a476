"""Searches two forward passes for a gap: at the loss, at a result, in a buffer, or on the way."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from graphscope._data.reach import reach
from graphscope._data.values import ABSOLUTE, SUM
from graphscope._values.agreement import GROWTH
from graphscope._values.cause import Cause, Twins, contrast
from graphscope._values.forward import Forward
from graphscope._values.forward_blame import cause_between
from graphscope._values.gaps import UNRELATED, between, gaps, nearest
from graphscope._values.products import changed_metrics, changed_predictions, own_reads
from graphscope._values.run import Row, first, sums_of

# A call with more inputs than this stacks them, and is no sum.
_INPUTS = 4


class ForwardSearch:
    """Each search returns the cause of the gap that it finds, or None.

    `return_alike` says that the models should return the same. They need not if one run has moved
    its model's last call into its loss.
    """

    def __init__(self, a: Forward, b: Forward, *, return_alike: bool) -> None:
        self.sides = self.a, self.b = a, b
        self._return_alike = return_alike

    @cached_property
    def losses_differ(self) -> bool:
        """Whether the sums of the losses are further apart than rounding explains."""
        losses = [(side, row) for side in self.sides for row in side.part.losses]
        if not (self.a.part.losses and self.b.part.losses) or all(s.agrees(r) for s, r in losses):
            return False
        theirs, ours = (sums_of(side.part.losses).sum(0) for side in self.sides)
        if not all(row.is_finite for _, row in losses):
            return repr(theirs[SUM]) != repr(ours[SUM])
        allowed = GROWTH * max(side.tolerance[row] for side, row in losses)
        return bool(abs(theirs - ours)[SUM] > allowed * max(theirs[ABSOLUTE], ours[ABSOLUTE]))

    @cached_property
    def drifts(self) -> bool:
        """Whether a small gap lasts until the loss, which may be too blunt to show it."""
        return all(any(map(s.is_slightly_off, s.differing(s.part.losses))) for s in self.sides)

    def at_losses(self) -> Cause | None:
        return self._cause(self.a.part.losses, self.b.part.losses)

    def at_results(self) -> Cause | None:
        """Find a difference in passes that were not trained on, such as validation."""
        theirs, ours = self._odd_results
        if not (theirs and ours):
            return self._at_result_taken_further() or self._at_products()
        if _are_rebatched(theirs, ours):
            return self._at_totals(theirs, ours) if self._return_alike else None
        return self._among(theirs, ours)

    @property
    def is_blind(self) -> bool:
        """Whether both runs have results of their own, which could not be compared."""
        theirs, ours = map(_elements, self._odd_results)
        is_comparable = theirs == ours and (
            self._return_alike or not _are_rebatched(*self._odd_results)
        )
        return min(theirs, ours) > 0 and not is_comparable

    @property
    def is_inference(self) -> bool:
        return not any(side.part.start.run.trains for side in self.sides)

    @cached_property
    def _odd_results(self) -> list[list[Row]]:
        return [
            [row for row in side.part.ends.results if not side.agrees(row)] for side in self.sides
        ]

    def _among(self, *ends: Sequence[Row]) -> Cause | None:
        """Find the cause behind each run's unmatched tensors, going by sizes that both have."""
        sizes = set.intersection(*({row.count for row in side} for side in ends))
        theirs, ours = ([row for row in side if row.count in sizes] for side in ends)
        return self._cause(theirs, ours) if sizes else None

    def _at_result_taken_further(self) -> Cause | None:
        """Find a result to which one run applies further calls, so that the other's agrees."""
        theirs, ours = (side.part.ends.results for side in self.sides)
        if not self._return_alike or len(theirs) != len(ours):
            return None
        for twin, row in zip(theirs, ours, strict=True):
            if twin.count == row.count and not (self.a.agrees(twin) and self.b.agrees(row)):
                return self._cause([twin], [row])
            if twin.shape == row.shape and not (twin in self.a.aligned and row in self.b.aligned):
                before, after = (first(end.inputs) or end for end in (twin, row))
                text = "The result holds the same numbers in another order."
                return Cause("forward", "call", [after], before, text)
        return None

    def _at_products(self) -> Cause | None:
        if not self.is_inference:
            return self._among(*changed_metrics(self.a, self.b))
        theirs, ours = changed_predictions(self.a, self.b)
        if _are_rebatched(theirs, ours):
            return self._at_totals(theirs, ours)
        reads = own_reads(self.a, theirs), own_reads(self.b, ours)
        return self._among(theirs, ours) or (self._cause(*reads) if all(reads) else None)

    def _at_totals(self, theirs: list[Row], ours: list[Row]) -> Cause | None:
        """Compare results that come in batches of other sizes by their sums over all batches."""
        before, after = (sums_of(rows).sum(0) for rows in (theirs, ours))
        gap = float(gaps(before, after, _elements(ours)).least)
        allowed = GROWTH * max(map(self.b.allowed, ours))
        text = "The results come in batches of other sizes, and do not add up to the same."
        if gap <= allowed:
            return None
        return Cause("forward", "call", ours[:1], theirs[0], text, gap, allowed)

    def at_buffers(self) -> Cause | None:
        for own in (self.b, self.a):
            named = {row.name: row for row in own.other.part.states}
            start = {row.name: row.content for row in reversed(own.part.of_role("buffer"))}
            changed = [row for row in own.part.states if start.get(row.name) != row.content]
            for row, near in nearest(changed, own.other.part.states).items():
                twin = named.get(row.name, near.twin)
                is_open = row.name in named or not own.other.agrees(twin)
                # Of two buffers that have both turned NaN, nothing more is known.
                is_spoiled_alike = not row.is_finite and between(row, twin).aligned == 0
                if twin and is_open and not (own.agrees(row) or is_spoiled_alike):
                    return self._buffer_cause(*(twin, row) if own is self.b else (row, twin))
        return None

    def faded(self) -> Cause | None:
        """Find a gap that lasted a while, and then sank below rounding or was normalised away."""
        a, b = self.sides
        for row in b.graph:
            twin = b.nearest[row].twin
            if altered := b.altered_twin(row):
                return self._cause([altered], [row])
            if (b.is_slightly_off(row) and a.is_slightly_off(twin)) or b.is_extra_step(row):
                return self._cause([twin], [row])
        for row in filter(a.is_extra_step, a.graph):
            return self._cause([row], [a.nearest[row].twin])
        return None

    def hidden_by_loss(self) -> Cause | None:
        """Find tensors that differ though the losses agree, by chance or for want of digits."""
        b = self.b
        differing = sorted(b.differing(b.part.losses))
        for row in filter(b.is_altered, differing):
            return self._cause([b.nearest[row].twin], [row])
        is_upstream = any(i.role == "weight" for row in differing for i in b.graph[row])
        return self.at_losses() if is_upstream else None

    def at_drowned(self) -> Cause | None:
        return self._cause([], []) if self._drowned else None

    @cached_property
    def _drowned(self) -> list[Twins]:
        """The ends of stretches that clearly differ, and then vanish in a much larger sum.

        The runs agree again there, but only because a residual branch, say, is small.
        """
        b, ends, seen = self.b, [], set[Row]()
        for end in self._too_small_to_show():
            stretch = reach([end.ours], b.graph.get, lambda _, i: b.is_off(i) and i not in seen)
            seen.update(stretch)
            if any(map(b.altered_twin, stretch)):
                ends.append(end)
        return ends

    def _too_small_to_show(self) -> Iterator[Twins]:
        """Yield inputs that differ, of calls that would agree whatever the inputs' gap."""
        a, b = self.sides
        for row in b.twin:
            for ours in filter(b.is_off, b.graph[row][:_INPUTS]):
                share = min(1, ours.norm / (row.norm or 1))
                terms = (
                    i for call in self._counterparts(row) for i in a.graph.get(call, ())[:_INPUTS]
                )
                for theirs in filter(a.is_off, terms):
                    gap = between(ours, theirs).aligned
                    if gap < UNRELATED and gap * share <= GROWTH * b.tolerance[row]:
                        yield Twins(theirs, ours)

    def _counterparts(self, row: Row) -> list[Row]:
        """List the calls that may stand for a sum. With a tiny term, its twin is its other term."""
        a, b = self.sides
        shared = (b.twin_of(i) for i in b.graph[row][:_INPUTS] if i in b.weighted)
        users = (user for twin in shared for user in a.users.get(twin, [])[-_INPUTS:])
        return [*dict.fromkeys([b.twin[row], *(user for user in users if user.op == row.op)])]

    def _buffer_cause(self, before: Row, row: Row) -> Cause:
        b, is_late = self.b, before.in_backward != row.in_backward
        text = f"The buffer {row.name} differs, though no output was seen to."
        if is_late:
            text += f" Only {(row if row.in_backward else before).title} writes it in backward."
        elif before.call != row.call:
            text += f" {contrast(before, row)}"
        rows = [row, *reversed(b.leading_to(row, b.differing([row])))]
        gap, allowed = between(row, before).aligned, b.tolerance[row]
        return Cause(
            "backward" if is_late else "forward", "buffer", rows, before, text, gap, allowed
        )

    def _cause(self, first_ends: Sequence[Row], second_ends: Sequence[Row]) -> Cause | None:
        theirs = self.a.suspects([*first_ends, *(end.theirs for end in self._drowned)])
        ours = self.b.suspects([*second_ends, *(end.ours for end in self._drowned)])
        if not (ours or theirs):
            return None
        return cause_between(self.a, theirs or first_ends, self.b, ours or second_ends)


def _are_rebatched(*sides: Sequence[Row]) -> bool:
    """Return whether two runs' rows hold as many numbers, in batches of other sizes."""
    theirs, ours = (sorted(row.count for row in side) for side in sides)
    return theirs != ours and sum(theirs) == sum(ours)


def _elements(rows: Sequence[Row]) -> int:
    return sum(row.count for row in rows)
