"""Two programs side by side: what differs, what it costs, and which lines are to blame."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from graphscope._data.divergence import Divergence
from graphscope._data.edits import Diff, has_no_graph
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.memory import paired
from graphscope._data.nodes import Node
from graphscope._data.result import Result
from graphscope._data.timing import MARGIN, Timing

_LEAST_BYTES = 100_000
# A timing that rules this ratio out answers "is it slower?", even if it cannot rule out `MARGIN`.
_RULED_OUT = 1.10


@dataclass(frozen=True, slots=True)
class Cause:
    """A line, and how much more it costs on the second side than the same work on the first."""

    location: Location | None
    module: str | None
    op: str
    """The op with the largest part in the change. `module` is chosen in the same way."""
    delta: float
    """Seconds or bytes. It is negative where the second side costs less."""
    nodes: int
    """How many `op` nodes the line makes."""
    op_delta: float
    """Their part of `delta`."""

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None


@dataclass(frozen=True)
class GradientCheck:
    """Whether the first steps gave the same gradients."""

    equal: bool | None
    """None if the sides cannot be compared."""
    explanation: str = ""
    """Why they cannot be compared, or how they differ."""
    parameters: tuple[str, ...] = ()
    """The names of the parameters whose gradients differ."""
    node: Node | None = None
    """The first node whose values differ, in the forward pass or else in backward."""
    tolerance: float | None = None
    """The difference allowed, relative to a gradient's largest element."""


@dataclass(frozen=True)
class Side:
    """What was measured on one side alone."""

    first_call_seconds: float
    """An estimate: the first call is recorded, and the cost of that is taken out."""
    host_forward_seconds: float | None = None
    """This and `host_backward_seconds` are the times to queue the work, on a device."""
    host_backward_seconds: float | None = None
    host_bound: bool | None = None
    """Whether the GPU spends much of the step waiting for the host. None without a GPU."""


@dataclass(frozen=True)
class Script:
    """A side that ran as a whole program, in a process of its own."""

    starts: int
    steps: int | None
    """How many steps it has, if it was seen to end."""
    seeded: bool
    """Whether it seeds torch itself, or draws nothing from it."""
    environment: Mapping[str, str | int]
    graph_varies: bool = False
    """Whether two runs of it built different graphs."""
    values_vary: bool = False
    """Whether two runs of it part no later than the two sides do."""
    given_seeds: tuple[str, ...] | None = ()
    """The generators that it drew from with graphscope's seed. None if it was given no seed."""
    shortened: bool = False
    """Whether its epochs were ended early while its values were followed."""
    changed_files: tuple[str, ...] = ()
    """The user's files that it changed although they were guarded."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What `compare()` found. Every ratio and increase is of the second side over the first."""

    diff: Diff
    """Between a steady step of each side."""
    first_step_diff: Diff
    gradients: GradientCheck
    forward: Timing
    """All that a step does before its last backward pass, less its earlier passes."""
    backward: Timing
    step: Timing
    """The whole call, the optimizer included."""
    time_causes: list[Cause]
    """Lines by their increase in backward time; in forward time if only that differs."""
    forward_causes: list[Cause]
    """Lines by the increase in their forward operations' time. Empty unless forward differs."""
    memory_causes: list[Cause]
    """Lines by their increase in bytes saved for backward."""
    findings: list[Finding]
    sides: tuple[Side, Side]
    same_function: bool = False
    environment: Mapping[str, str | int] = field(default_factory=dict)
    new_findings: list[Finding] = field(default_factory=list)
    """Those of `findings` that only the second side has."""
    scripts: tuple[Script, Script] | None = None
    """None if the sides are callables."""

    @property
    def names(self) -> tuple[str, str]:
        return self.diff.names

    @property
    def divergence(self) -> Divergence | None:
        """Where the numbers part: in the first call of callables, or a script's first steps."""
        return self.first_step_diff.divergence

    @property
    def gradients_equal(self) -> bool | None:
        """None if the sides cannot be compared; `gradients.explanation` then says why."""
        return self.gradients.equal

    @property
    def peak_change(self) -> int | None:
        """How far the memory peak rose, on the device where it rose most, or else how far it fell.

        It is 0 if the change is too small to act on, and None if the peak was not seen.
        """
        before, after = self.diff.before.memory, self.diff.after.memory
        if before is None or after is None:
            return None
        changes = [memory_change(a.peak_bytes, b.peak_bytes) for a, b in paired(before, after)]
        return max(changes) if max(changes) > 0 else min(changes)

    @property
    def changes(self) -> list[str]:
        """Which of "graph", "values", "slower" and "memory" can be blamed on the second side."""
        same_graph = self.diff.backward.identical and self.first_step_diff.backward.identical
        verdicts = [timing.verdict for timing in (self.forward, self.backward, self.step)]
        saved = memory_change(self.diff.before.saved_bytes, self.diff.after.saved_bytes)
        parts = self.divergence is not None and self.divergence.found
        found = {
            "graph": not same_graph and not any(s.graph_varies for s in self.scripts or ()),
            "values": (parts or self.gradients.equal is False)
            and not any(s.values_vary for s in self.scripts or ()),
            "slower": "slower" in verdicts and self.step.verdict != "faster",
            "memory": (saved if self.peak_change is None else self.peak_change) > 0,
        }
        return [name for name, changed in found.items() if changed]

    def __repr__(self) -> str:
        first, second = self.names
        verdicts = f"forward {self.forward.verdict}, backward {self.backward.verdict}"
        return f"<Comparison of {second} with {first}: {verdicts}>"


def answers(result: Comparison | Diff) -> dict[str, bool | None]:
    """Say for each kind of change whether the second side has it, or None if that is open.

    Programs that could not be timed have only a `Diff`.
    """
    parts = None if result.divergence is None else result.divergence.found
    if isinstance(result, Diff):
        differs = None if has_no_graph(result) else not result.identical
        return {"graph": differs, "values": parts, "slower": None, "memory": None}
    step, sides = result.step, (result.diff.before, result.diff.after)
    is_settled = {
        "graph": not any(script.graph_varies for script in result.scripts or ()),
        "values": parts is False,
        "slower": step.verdict != "inconclusive" or (step.high or math.inf) < _RULED_OUT,
        "memory": result.peak_change is not None or None not in [s.saved_bytes for s in sides],
    }
    return {
        name: True if name in result.changes else False if is_settled[name] else None
        for name in is_settled
    }


def memory_change(before: int | None, after: int | None) -> int:
    """The increase in bytes, or 0 if it is unknown or too small to act on."""
    if before is None or after is None or max(before, after) <= MARGIN * min(before, after):
        return 0
    return after - before if abs(after - before) >= _LEAST_BYTES else 0
