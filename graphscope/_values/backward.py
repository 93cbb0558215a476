"""Where two backward passes part, once their forward passes are known to agree."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from math import sqrt

from graphscope._data.reach import reach
from graphscope._values.agreement import GROWTH, Pass, has_kink
from graphscope._values.cause import Cause, Twins, spelled
from graphscope._values.forward import Forward
from graphscope._values.gaps import CHANCE, REORDERED, between
from graphscope._values.run import NO_ROW, Row, first, is_copy, outputs
from graphscope._values.weights import Pair, Weight

# A tensor can have many copies, such as its views, and so many are tried for its gradient.
_MOST_COPIES = 16


class Backward(Pass):
    """One run's gradients, each tied to the forward row that it is the gradient of."""

    def __init__(self, forward: Forward) -> None:
        self.forward, self.part = forward, forward.part
        self.gradient = {self.part.standing_for(g.of): g for g in self.part.of_role("gradient")}
        self._of = {g: row for row, g in self.gradient.items() if row in forward.graph}
        graph = {
            self.gradient[row]: [self.gradient[u] for u in users if u in self.gradient]
            for row, users in reversed(forward.users.items())
            if row in self.gradient
        }
        super().__init__(graph, forward.coarsest)

    def compare_with(self, other: "Backward") -> None:
        """Judge each gradient, which has the rounding of the calls whose rules made it."""
        rounding, users = self.forward.rounding, self.forward.users
        brought = {g: max(rounding[r] for r in (row, *users[row])) for g, row in self._of.items()}
        self.compare(other, brought, ())

    def rule(self, row: Row) -> Hashable | None:
        users = self.forward.users[self._of[row]]
        if self.computed(self._of[row]) or any(user.opaque for user in users):
            return None
        return tuple((user.call, user.cut) for user in users)

    def is_kinked(self, row: Row) -> bool:
        return any(map(has_kink, self.forward.users[self._of[row]]))

    def computed(self, row: Row) -> list[Row]:
        """Return the calls in hooks and custom backward rules that made a row's gradient."""
        sources = self.gradient[row].inputs if row in self.gradient else []
        return [source for source in outputs(sources) if source.in_backward]

    def rounding_at(self, weight: Weight) -> float:
        return max(self.rounding.get(self.gradient.get(row, NO_ROW), 0) for row in weight.rows)

    def summed_norm(self, weight: Weight) -> float:
        """Estimate the norm of a weight's gradient if its terms did not cancel.

        They do cancel before a normalisation, and what is left may be only their rounding.
        """
        value, norms = weight.value, [0.0]
        views = reach(weight.rows, self.forward.users.get, lambda row, _: row.count == value.count)
        for call in (views & self.gradient.keys()) - {*weight.rows}:
            factor = 1.0
            if sum(size > 1 for size in value.shape) > 1:
                # The typical norm of one input to a matrix, less a margin for its guessed width.
                source, width = first(self.forward.graph[call]), value.count / value.shape[0]
                is_input = source.is_float and source.count != value.count
                factor = source.norm * sqrt(width / source.count) / GROWTH if is_input else 0
            norms.append(self.gradient[call].norm * factor)
        return max(norms)

    @cached_property
    def by_content(self) -> dict[bytes, list[Row]]:
        """The forward rows that have a gradient."""
        rows = defaultdict(list)
        for row in filter(None, self.gradient):
            rows[row.content].append(row)
        return rows

    def recomputed_otherwise(self) -> Row:
        """Return a call that backward ran again, as checkpointing does, with another result."""
        results: dict[Hashable, set[bytes]] = defaultdict(set)
        for row in outputs(self.part.rows):
            site = row.op, row.location, row.module
            if not row.in_backward:
                results[site].add(row.content)
            elif site in results and row.content not in results[site] and row.is_float:
                return row
        return NO_ROW


class _Search:
    """Goes from weights whose gradients differ towards the loss, until the gradients agree."""

    def __init__(self, own: Backward, weights: Sequence[Weight]) -> None:
        self.own, self.forward, users = own, own.forward, own.forward.users
        self.gap = cache(self._gap)
        starts = [row for weight in weights for row in weight.rows if row in users]
        self.rows = reach(starts, users.get, lambda _, user: self.gap(user) != 0)
        self.last = max([*filter(self.gap, self.rows)] or starts, default=NO_ROW)
        """The first row, in backward order, whose gradient differs."""
        later = reach(users.get(self.last, ()), users.get, lambda r, _: r in self.rows)
        self.stretch = sorted(later)
        """The calls whose backward rules made the gradient of `last`."""

    def _gap(self, row: Row) -> float | None:
        """Return the gap in a tensor's gradient: 0 for rounding, None if it has no counterpart."""
        own, forward = self.own, self.forward
        if not (gradient := own.gradient.get(row)):
            return None
        twin = forward.twin_of(row)
        if not (twin and (copies := own.other.by_content.get(twin.content))):
            return 0 if own.agrees(gradient) else None
        apart = {c: between(gradient, own.other.gradient[c]) for c in copies[:_MOST_COPIES]}
        allowed = GROWTH * max(own.tolerance[gradient], own.rounding[gradient])
        for copy, gaps in apart.items():
            is_reordered = gaps.likely <= min(allowed, CHANCE, gaps.aligned / REORDERED)
            if gaps.aligned <= allowed or (is_reordered and not self._has_same_order(row, copy)):
                return 0
        # Of a tensor's copy for one branch, the other run may have only the total gradient.
        if any(len(forward.users[r]) > 1 for r in reach([row], forward.graph.get, is_copy) - {row}):
            return None
        return float(min(g.aligned if row in forward.aligned else g.likely for g in apart.values()))

    def _has_same_order(self, row: Row, twin: Row) -> bool:
        return between(row, twin).aligned <= self.forward.tolerance[row] and not row.is_constant

    def cuts(self) -> list[Row]:
        """Return the calls at which the gradient stops in this run, and goes on in the other."""
        forward, twin_of, near = self.forward, self.forward.twin_of, set(self.stretch)
        theirs = {row.content for row in forward.other.graph if row.cut}
        uses = (forward.users[row] for row in reach(self.rows, forward.users.get, is_copy))
        # The calls inside a custom Function's forward cut nothing: it has its own backward.
        calls = {user for users in uses if not any(u.opaque for u in users) for user in users}
        cuts = (row for row in calls if row.cut and row.is_float)
        new = (row for row in cuts if not twin_of(row) or twin_of(row).content not in theirs)
        return sorted(new, key=lambda row: (row not in near, not twin_of(row), -row))


def _recomputed_rules(b: Backward, outer: Row) -> list[Row]:
    """Return the custom Functions that only the second run has, inside one that recomputes."""
    known = {row.op for row in b.other.part.rows if row.opaque}
    return [
        row
        for row in b.part.of_role("output")
        if row.opaque and row.in_backward and row.op not in known and outer.op in known
        if f"{row.module}.".startswith(f"{outer.module or ''}.".lstrip("."))
    ]


def backward_cause(b: Backward, pairs: Sequence[Pair], summary: Cause) -> Cause:
    """Find where these weights' gradients first differ. Torch's own rules give the kind "call".

    `summary` says how they differ, and is the answer if no more can be found.
    """
    a = b.other
    theirs, ours = (
        _Search(own, [weight for pair in pairs for weight in pair.sides[side]])
        for side, own in enumerate((a, b))
    )
    if not (last := ours.last):
        return summary
    calls = {row.call for row in theirs.stretch}
    new = [row for row in ours.stretch if row.call not in calls]
    plain = replace(
        summary,
        rows=[*new, *ours.stretch, last],
        before=first(theirs.stretch) or theirs.last,
        size=ours.gap(last) or summary.size,
        ends=Twins(theirs.last, last) if theirs.last else None,
    )

    def cause(words: str, *rows: Row) -> Cause:
        text = f"{words} {plain.explanation}"
        return replace(plain, kind="backward rule", rows=[*rows, *plain.rows], explanation=text)

    if again := b.recomputed_otherwise():
        words = f"When backward recomputes {spelled(again)}, it gets another result."
        return cause(words, again, *(row for row in ours.stretch if row.opaque))
    computed = [r for row in (last, *ours.stretch) if row in ours.rows for r in b.computed(row)]
    if custom := [row for row in reversed(ours.stretch) if row.opaque and row in b.gradient]:
        rule, *outer = *_recomputed_rules(b, custom[0])[-1:], *custom
        words = f"The gradients agree until the backward of {rule.op}, and differ after it."
        return cause(words, rule, *computed[:1], *outer)
    cuts, stops = ours.cuts(), theirs.cuts()
    if {*cuts} & {*ours.stretch} and {*stops} & {*theirs.stretch} and new:
        cuts = stops = []  # Both runs stop a gradient here, so the other calls are to blame.
    is_cut_here = first(cuts) in ours.stretch or last not in b.gradient
    if cuts and (is_cut_here or not (computed or stops)):
        return cause(f"In {last.title}, no gradient passes {spelled(cuts[0])}.", *cuts)
    if computed:
        words = f"In {last.title}, a hook computes the first gradient that differs."
        return replace(cause(words, computed[0], last), shown_at=last)
    if stop := first(stops):
        twins = map(a.forward.twin_of, (*a.forward.users[stop][:1], stop))
        words = f"Only in {stop.title}, no gradient passes {spelled(stop)}."
        return replace(cause(words, *filter(None, twins)), before=stop)
    is_special = any(row.opaque or a.computed(row) for row in (*theirs.stretch, theirs.last))
    return plain if is_special or last not in b.gradient else replace(plain, kind="call")
