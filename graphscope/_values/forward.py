"""A forward pass, and the rows of it that the other run lacks.

A harmless rewrite is a stretch of tensors that the other run lacks, after which they agree again.
A fault is a stretch that reaches the end.
"""

from collections.abc import Hashable, Iterable
from functools import cached_property

from graphscope._data.reach import reach
from graphscope._values.agreement import CLOSE, NEAR, Pass, has_kink
from graphscope._values.gaps import UNRELATED, between
from graphscope._values.rounds import Round
from graphscope._values.run import NO_ROW, Row, is_copy, outputs

FEW = 4
"""A mean hides most of a gap, so agreement in so few numbers clears nothing that came before."""
# Gaps are estimated from eight projections, and so can be off by a factor of two.
_CLEARLY = 3


class Forward(Pass):
    """The forward pass of one run's round, as seen from the other run.

    Given `ends`, it holds only the rows that lead to those.
    """

    def __init__(self, part: Round, ends: Iterable[Row] | None = None) -> None:
        graph = part.graph
        if ends is not None:
            graph = {row: graph[row] for row in sorted(reach(ends, graph.get))}
        super().__init__(graph)
        self.part, self.weighted = part, part.weighted

    def rule(self, row: Row) -> Hashable | None:
        return (row.call, row.draw) if self.graph[row] and not row.opaque else None

    def is_kinked(self, row: Row) -> bool:
        return has_kink(row)

    def differing(self, ends: Iterable[Row]) -> set[Row]:
        """Return the rows that lead to these ends without the runs agreeing on the way."""

        def is_open(row: Row) -> bool:
            return not self.agrees(row) or row.count <= FEW

        found = reach(filter(is_open, ends), self.graph.get, lambda _, i: is_open(i))
        return found - self.twin.keys()

    def suspects(self, ends: Iterable[Row]) -> list[Row]:
        """Return the differing rows, less side inputs such as masks that proved harmless."""
        rows = self.differing(ends)
        return sorted(rows - self._harmless_inputs or rows)

    @cached_property
    def _harmless_inputs(self) -> set[Row]:
        """The rows without a weight behind them that went into a telling tensor which agrees.

        The way must not lead through a choice, such as a sampled token, which hides any gap.
        """
        agreeing = outputs(self.weighted & self.twin.keys())
        telling = (r for r in agreeing if r.is_float and r.count > FEW and not r.is_constant)
        sources = reach(telling, self.graph.get, lambda _, i: i.is_float or i not in self.weighted)
        return sources - self.weighted

    def leading_to(self, row: Row, among: Iterable[Row]) -> list[Row]:
        allowed = set(among)
        return sorted(reach([row], self.graph.get, lambda _, i: i in allowed))

    def kind(self, row: Row) -> Hashable:
        """Return a key that is equal for rows that could stand for each other."""
        return row.count, row.is_float, row.role == "weight", row in self.weighted

    def takes_weight(self, row: Row) -> bool:
        """Return whether the call takes a weight, or a view of one."""
        sources = reach(self.graph.get(row, ()), self.graph.get, is_copy)
        return any(source.role == "weight" for source in sources)

    # Signs that a row which does not agree is a fault, and no part of a harmless rewrite

    def is_off(self, row: Row) -> bool:
        return not self.agrees(row) and row in self.weighted and row.count > FEW

    def is_altered(self, row: Row) -> bool:
        """Return whether the other run has a related tensor, with a gap well above rounding."""
        return self.is_off(row) and _CLEARLY * self.tolerance[row] < self.nearest[row].gap < NEAR

    def is_slightly_off(self, row: Row) -> bool:
        """Return whether the other run made all but the same tensor by the same call or layer."""
        if not self.is_off(row):
            return False
        gap, allowed = self.nearest[row].gap, self.tolerance[row]
        return 2 * allowed < gap < min(max(CLOSE, 8 * allowed), NEAR) and self._is_same_work(row)

    def altered_twin(self, row: Row) -> Row:
        """Return the row that the other run made by the same work, if the two clearly differ."""
        twin = self.nearest[row].twin
        if self.is_altered(row) and self.other.is_off(twin) and self._is_same_work(row):
            return twin
        # A large gap hides a twin, which is then known as the only user of the same weight.
        weights = (i for i in self.graph[row] if i.role == "weight" and self.agrees(i))
        for weight in weights if self.is_off(row) else ():
            users = self.other.users.get(self.nearest[weight].twin, [])
            if len(users) == 1 and users[0].op == row.op:
                gap = between(row, users[0]).likely
                if _CLEARLY * self.tolerance[row] < gap < UNRELATED:
                    return users[0]
        return NO_ROW

    def is_extra_step(self, row: Row) -> bool:
        """Return whether it alters a term that the other run puts unaltered into an equal sum."""
        plain = self.nearest[row].twin
        if not (self.is_altered(row) and self.other.agrees(plain)):
            return False
        return any(
            any(is_copy(plain, term) for term in self.other.graph[self.twin[user]])
            for user in self.users[row]
            if user.op == self.twin_of(user).op == "add"
            if all(i == row or self.agrees(i) for i in self.graph[user])
        )

    def _is_same_work(self, row: Row) -> bool:
        twin = self.nearest[row].twin
        return row.op == twin.op or (self.takes_weight(row) and self.other.takes_weight(twin))
