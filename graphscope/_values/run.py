"""A recording's values as one list of rows, each of which knows its inputs."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import isfinite, isnan, prod, sqrt

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.location import Location
from graphscope._data.nodes import Node
from graphscope._data.rounding import epsilon_of
from graphscope._data.step import Step
from graphscope._data.values import (
    ABSOLUTE,
    PROJECTIONS,
    SQUARES,
    SUM,
    TOTALS,
    Placement,
    Role,
)
from graphscope._data.words import dimensions

HELD: tuple[Role, ...] = ("weight", "buffer", "updated")
"""Entries at which a walk back through a forward pass ends."""
OF_AN_UPDATE: tuple[Role, ...] = ("applied", "change", "descent", "updated")
LABELS = (
    "role", "op", "arguments", "name", "module", "location", "shape", "dtype", "placement",
    "measured", "in_backward", "opaque", "cut", "update", "node", "draw",
)  # fmt: skip
"""The columns of `Values` that a row has as they are."""

_NO_SUMS = np.zeros((0, TOTALS + PROJECTIONS))
_CONVOLUTIONS = ("conv", "lstm", "gru", "rnn")
# Torch's softmaxes pass this on for their warnings. It depends on the spelling, and means nothing.
_WARNING_DEPTH = re.compile(r"_stacklevel=\d+, |(, )?_stacklevel=\d+$")
# In a run that never calls backward, `autograd.grad` takes its place.
_WITHOUT_BACKWARD: dict[Role, Role] = {"root": "loss", "returned": "accumulated"}


class Row(int):
    """One entry of `Values`, which says what the fields mean.

    As an integer it is its place in the run, so rows sort in the order in which they were made.
    `NO_ROW` stands for one that does not exist, and is the only row that is false.
    """

    run: "Run"
    step: Step
    step_start: int
    """The place of its step's first row."""
    follows_gap: bool
    """Whether steps were skipped or dropped just before its step."""
    number: int
    """Its number in the recording, which a rerun of the program repeats."""
    inputs: list["Row"]
    of: "Row"
    last_write: "Row"
    """The row that last gave a weight or buffer its values. For any other row, itself."""
    count: int = -1
    """How many elements it has."""
    role: Role = "skipped"
    op: str | None = None
    arguments: str = ""
    name: str | None = None
    module: str | None = None
    location: Location | None = None
    shape: tuple[int, ...] = ()
    dtype: str = ""
    placement: Placement | None
    measured: bool = False
    in_backward: bool
    opaque: bool = False
    cut: bool
    update: int
    node: int
    draw: int = 0

    def __bool__(self) -> bool:
        return self >= 0

    @property
    def title(self) -> str:
        """What a report calls its run."""
        return self.run.title

    @property
    def sums(self) -> Floats:
        return self.run.sums[self]  # type: ignore[no-any-return]

    @property
    def norm(self) -> float:
        return sqrt(self.sums[SQUARES])

    @property
    def content(self) -> bytes:
        """A key that is equal for a tensor and its reshaped or transposed views."""
        return self.sums[:TOTALS].tobytes()

    @property
    def call(self) -> Hashable:
        """A key that is equal for calls that compute the same function of their inputs."""
        maker = self.op if self.role in ("output", "state") else self.role
        return maker, self.arguments, self.dtype

    @property
    def site(self) -> Hashable:
        """A key that is equal for the same call on the same line."""
        return self.call, self.location

    @property
    def weight_name(self) -> str:
        return self.name or f"a tensor [{dimensions((self.shape,))}]"

    @property
    def graph_node(self) -> Node | None:
        return (
            self.step.nodes[self.node] if self and 0 <= self.node < len(self.step.nodes) else None
        )

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def held(self) -> int:
        """How many of its elements this process holds, which for a shard is less than `count`."""
        return self.placement.elements if self.placement else self.count

    @property
    def is_constant(self) -> bool:
        """Whether all its elements are equal, in which case unrelated tensors can be equal too."""
        return bool(self.sums[SUM] ** 2 >= (1 - 1e-9) * self.held * self.sums[SQUARES])

    @property
    def is_zero(self) -> bool:
        return not self.sums[ABSOLUTE]

    @property
    def is_finite(self) -> bool:
        return isfinite(self.sums[ABSOLUTE])

    @property
    def is_joined(self) -> bool:
        """Whether it stands for several micro-batches or shards, and so has no order."""
        return isnan(self.sums[TOTALS]) and self.is_finite

    @property
    def changes_nothing(self) -> bool:
        """Whether it holds the numbers of one of its inputs, as a view or `x * 1` does."""
        return any(source.content == self.content for source in self.inputs)

    @property
    def epsilon(self) -> float:
        return epsilon_of(self.dtype)

    @property
    def may_use_tf32(self) -> bool:
        """Whether cuDNN made it, which by default computes float32 with the digits of float16."""
        is_single = self.step.device.startswith("cuda") and self.dtype == "float32"
        return is_single and (self.op or "").startswith(_CONVOLUTIONS)


NO_ROW = Row(-1)

Graph = Mapping[Row, Sequence[Row]]
"""For each row, the rows that it leads to: its inputs, or its users."""


class Run:
    """The rows of all steps that have values. `title` is what reports call it."""

    def __init__(self, steps: Sequence[Step], title: str = "") -> None:
        self.title = title
        self.start = 0
        """The place from which it is compared: a run that another resumes has rows before it."""
        self.rows: list[Row] = []
        self.steps = [step for step in steps if step.values is not None]
        self.sums = np.concatenate([_NO_SUMS, *(s.values.sums for s in self.steps if s.values)])
        numbered: dict[int, Row] = {}
        for before, step in zip([-1, *(s.index for s in self.steps)], self.steps, strict=False):
            self._add(step, numbered, follows_gap=step.index != before + 1)

    def _add(self, step: Step, numbered: dict[int, Row], *, follows_gap: bool) -> None:
        values, start = step.values, len(self.rows)
        assert values is not None
        values = replace(values, arguments=values.arguments.map(partial(_WARNING_DEPTH.sub, "")))
        columns = (getattr(values, name).tolist() for name in (*LABELS, "of"))
        for number, (*labels, of) in enumerate(zip(*columns, strict=True), values.first):
            row = numbered[number] = Row(len(self.rows))
            vars(row).update(zip(LABELS, labels, strict=True))
            row.run, row.step, row.step_start, row.follows_gap = self, step, start, follows_gap
            row.number, row.count, row.of = number, prod(row.shape), numbered.get(of, NO_ROW)
            row.inputs, row.last_write = [], row
            self.rows.append(row)
        for source, target in zip(values.source.tolist(), values.target.tolist(), strict=True):
            row = self.rows[start + target]
            if numbered.get(source, row) < row:
                row.inputs.append(numbered[source])
                if row.role in ("weight", "buffer"):
                    row.last_write = numbered[source].last_write

    def normalised(self) -> "Run":
        """Remove two ways in which runs that train alike can be logged differently.

        A GradScaler has a fused optimizer step, and do nothing, on overflow. And a run may take its
        gradients from `autograd.grad`.
        """
        updates = [row for row in self.rows if row.role in OF_AN_UPDATE]
        overflows = {row.update for row in updates if row.role == "applied" and not row.is_finite}
        moves = {row.update for row in updates if row.role == "change" and not row.is_zero}
        skipped, has_backward = overflows - moves, self.has("loss")
        for row in self.rows if skipped or not has_backward else ():
            if row.update in skipped and row.role in OF_AN_UPDATE:
                row.role = "skipped"
            elif not has_backward:
                row.role = _WITHOUT_BACKWARD.get(row.role, row.role)
            row.update -= sum(update < row.update for update in skipped)
        return self

    def has(self, role: Role, start: int = 0, stop: int | None = None) -> bool:
        """Return whether a row between these places has the role."""
        places = range(start, len(self.rows) if stop is None else stop)
        return any(self.rows[place].role == role for place in places)

    @cached_property
    def trains(self) -> bool:
        """Whether it runs a backward pass or an optimizer, and is not just inference."""
        return self.has("loss") or self.has("applied")

    @cached_property
    def outset(self) -> set[Location]:
        """The lines that lead to every call of the run, such as the one that calls `main()`."""
        stacks = {id(row.location): row.location.callers for row in self.rows if row.location}
        return set.intersection(*map(set, stacks.values())) if stacks else set()


def first(rows: Iterable[Row]) -> Row:
    return next(iter(rows), NO_ROW)


def outputs(rows: Iterable[Row]) -> list[Row]:
    """Keep the rows that a call returned or wrote."""
    return [row for row in rows if row.role == "output"]


def sums_of(rows: Sequence[Row]) -> Floats:
    """Stack the sums of one or more rows of a run."""
    return rows[0].run.sums[np.array(rows, int)]  # type: ignore[no-any-return]


def is_copy(row: Row, other: Row) -> bool:
    """Return whether two rows hold the very same numbers, in any order."""
    return row.content == other.content


def users_in(graph: Graph) -> dict[Row, list[Row]]:
    """Reverse the edges from rows to their inputs."""
    users: dict[Row, list[Row]] = {row: [] for row in graph}
    for row, sources in graph.items():
        for source in sources:
            users[source].append(row)
    return users
