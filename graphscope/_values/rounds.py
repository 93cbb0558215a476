"""Cuts a run into rounds: all that it did on one set of weights, and the update that ended it."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property
from itertools import pairwise

import numpy as np

from graphscope._data.reach import reach
from graphscope._data.values import SUM, TOTALS, Role, scalar_totals
from graphscope._values.ends import Ends
from graphscope._values.run import HELD, NO_ROW, Row, Run, first, sums_of, users_in


def rounds_of(run: Run) -> list["Round"]:
    """Keep passes together until the weights change, or steps are left out."""
    cuts, last_loss, changed_at = [0], NO_ROW, 0
    # Under torch.func, no backward pass is logged, and an update is the first sign of training.
    training: Role = "loss" if run.has("loss") else "applied"
    for row in run.rows:
        ends_gap = row == row.step_start and row.follows_gap
        if row.role == "updated":
            changed_at = row + 1
        elif ends_gap and changed_at and run.has("result", changed_at, row):
            cuts.append(changed_at)  # An evaluation before the gap is a round of its own.
            changed_at = int(row)
        elif not changed_at and last_loss and _starts_anew(row, last_loss):
            changed_at = row.step_start
        if row.role == training:
            cuts += [changed_at] if changed_at and last_loss else []
            last_loss, changed_at = row, 0
    if changed_at and run.has("result", changed_at):
        cuts.append(changed_at)
    return [Round(run.rows[start:stop]) for start, stop in pairwise([*cuts, len(run.rows)])]


def _starts_anew(row: Row, last_loss: Row) -> bool:
    """Return whether a later step shows that the weights were written without an optimizer."""
    write = row.last_write
    is_written = row.role == "weight" and write > last_loss and write.role == "output"
    return row.step is not last_loss.step and (row.follows_gap or is_written)


class Round:
    """Consecutive rows of a run. Joining micro-batches lets one row stand for several."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.start, self.title = rows, rows[0], rows[0].title
        self._stands_for: dict[Row, Row] = {}
        self.losses = self.of_role("loss")
        self.anchor = first(self.losses or self.of_role("result")) or rows[-1]
        """The first row of its own work: before it may come what followed the last update."""

    def of_role(self, *roles: Role) -> list[Row]:
        return [row for row in self.rows if row.role in roles and row not in self._stands_for]

    def standing_for(self, row: Row) -> Row:
        return self._stands_for.get(row, row)

    @cached_property
    def steps(self) -> bool:
        """Whether an optimizer stepped."""
        return bool(self.of_role("updated"))

    def write_to(self, weight: Row) -> Row:
        """Return the call that has written a weight since the last round's backward, if any."""
        write = weight.last_write
        is_recent = write.role == "output" and not write.run.has("loss", write, self.start)
        return write if is_recent else NO_ROW

    @cached_property
    def states(self) -> list[Row]:
        """Each buffer as the round left it."""
        last = {row.name: row for row in self.of_role("state")}
        return sorted(row for row in last.values() if row.is_float)

    @cached_property
    def ends(self) -> Ends:
        rows = [row for row in self.rows if row not in self._stands_for]
        return Ends(rows, reach(self.losses, follows=self._is_computed))

    @cached_property
    def graph(self) -> dict[Row, list[Row]]:
        """The inputs of each row that led to a loss, a result, a product or a buffer, in order."""
        ends = [*self.losses, *self.ends.results, *self.ends.products, *self.states]
        rows = reach(ends, follows=self._is_computed)
        return {row: row.inputs if self._is_computed(row) else [] for row in sorted(rows)}

    @cached_property
    def users(self) -> dict[Row, list[Row]]:
        return users_in(self.graph)

    @cached_property
    def weighted(self) -> set[Row]:
        """The rows that depend on a weight."""
        trained = {row.of for row in self.of_role("accumulated")}
        return reach((r for r in self.graph if r.role == "weight" or r in trained), self.users.get)

    def _is_computed(self, row: Row, *_: Row) -> bool:
        """Return whether a row's inputs belong to this pass, and not to an earlier round's."""
        is_plain = row.node < 0 and row.module is None
        return row.role not in HELD and (row >= self.start or is_plain)

    def until_pass(self, count: int) -> "Round":
        """Return the start of this round, with so many backward passes."""
        if count == len(self.losses):
            return self
        stop = max(self.losses[count].step_start, self.losses[count - 1] + 1)
        return Round(self.rows[: stop - self.start])

    def micro_batches(self) -> list[list[Row]]:
        """Group the rows that are the same call in successive passes."""
        groups: dict[Hashable, list[Row]] = defaultdict(list)
        seen: Counter[Hashable] = Counter()
        for row in self.of_role("data", "weight", "buffer", "output", "result", "loss"):
            site = row.role, row.op, row.location, row.module, row.name
            groups[site, seen[site]].append(row)
            seen[site] += 1
            if row.role == "loss":
                seen.clear()
        return [rows for rows in groups.values() if len(rows) > 1]

    def join(self, groups: list[list[Row]]) -> None:
        """Make one pass of several. The first row of a group takes the sums of them all."""
        self._stands_for |= {row: rows[0] for rows in groups for row in rows[1:]}
        gradients = defaultdict(list)
        for row in self.of_role("gradient"):
            gradients[self.standing_for(row.of)].append(row)
        shared = [rows for rows in gradients.values() if len(rows) > 1]
        self._stands_for |= {row: rows[0] for rows in shared for row in rows[1:]}
        for rows in (*groups, *shared):
            head, size, sums = rows[0], size_when_joined(rows), sums_of(rows).sum(0)
            inputs = (self.standing_for(i) for row in rows for i in row.inputs)
            head.inputs = [i for i in dict.fromkeys(inputs) if i < head]
            if not head.shape and head.role != "weight":
                sums[:TOTALS] = scalar_totals(sums[SUM])
            elif size == head.count:
                continue
            sums[TOTALS:] = np.nan
            head.sums[:], head.count = sums, size
        for row in self.of_role("output", "result", "read", "loss", "state"):
            row.inputs = [i for i in map(self.standing_for, row.inputs) if i < row]
        self.losses = self.of_role("loss")


def size_when_joined(rows: list[Row]) -> int:
    """Count the elements of one call in several passes. A repeated tensor counts once."""
    is_repeated = len({row.content for row in rows}) == 1 or not rows[0].shape
    return rows[0].count if is_repeated else sum(row.count for row in rows)
