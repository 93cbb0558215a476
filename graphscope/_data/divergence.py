"""Where two runs' numbers first differ by more than rounding."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphscope._data.curves import Curve
from graphscope._data.location import Location
from graphscope._data.nodes import Node
from graphscope._data.result import Result
from graphscope._data.step import Step

Phase = Literal["start", "forward", "backward", "update"]
Kind = Literal[
    "weights", "data", "random", "call", "precision", "buffer",
    "backward rule", "accumulation", "gradient edit", "gradients",
    "optimizer", "rate", "state", "write", "left out",
]  # fmt: skip
"""
weights, data, random   other initial weights, inputs, or state of the random generator
call, precision         another function or other arguments; another dtype
buffer                  only a buffer differs
backward rule           a custom backward, a hook, a cut or a recomputation
accumulation            gradients were cleared, or not, at other times
gradient edit           gradients were changed between backward and the update
gradients               they differ, and nothing above was seen
optimizer, rate, state  its class, settings or groups; its learning rate; whether it has state
write                   a weight was written outside an optimizer
left out                they part in steps whose values were not recorded
"""


class Gap(NamedTuple):
    """How far apart the runs are at one place. `update` gaps are those of whole weights."""

    phase: Phase
    position: int
    """Its place in the pass, or how many optimizer steps had finished."""
    size: float
    label: str
    differs: bool
    """Whether it is more than rounding explains."""


class Outcome(NamedTuple):
    iteration: int
    first: float
    second: float

    @property
    def gap(self) -> float:
        """How far apart the losses are, relative to the larger. NaN if either is not finite."""
        return abs(self.first - self.second) / (max(abs(self.first), abs(self.second)) or 1)


@dataclass(frozen=True, eq=False, repr=False)
class Divergence(Result):
    """What `divergence()` found. Unless `found` is true, the fields about a place are empty."""

    found: bool | None
    """None if it cannot tell; `explanation` then says why."""
    update: int | None = None
    """How many optimizer steps had finished before the runs part."""
    phase: Phase | None = None
    locations: tuple[Location, ...] = ()
    """The lines of the second run that may be to blame, the likeliest first."""
    module: str | None = None
    size: float | None = None
    """The gap, relative to the tensor. It is 1 or more for tensors that have nothing in common, and
    None for a difference whose effect could not be measured apart from an earlier one's."""
    rounding: float | None = None
    """The gap that rounding explains there; if the runs agree, the largest gap at their ends."""
    before: Location | None = None
    """The line of the first run that corresponds to `locations[0]`."""
    explanation: str = ""
    difference: str = ""
    """If it is a call, a dtype or a setting, both of them: "`lr=0.1` against `lr=0.2`"."""
    changed_line: Location | None = None
    """In `compare`, the changed line that leads `locations`, or `before` if it is gone."""
    compared: int = 0
    """How many rounds of forward, backward and update were compared."""
    notes: tuple[str, ...] = ()
    names: tuple[str, str] = ("A", "B")
    step: int | None = None
    """The index of the second run's step."""
    node: Node | None = None
    """The first node of that step that differs."""
    before_step: int | None = None
    before_node: Node | None = None
    """This and `before_step` are the first run's counterparts, at the line `before`."""
    kind: Kind | None = None
    repeated_in: tuple[str, ...] = ()
    """Other modules in which the second run makes the same call, where the first makes none."""
    others: tuple["Divergence", ...] = ()
    """Further differences that do not follow from this one, the largest first."""
    losses: tuple[Curve, Curve] | None = None
    """Each run's loss by iteration, if both have one. A resumed run's starts where it resumes."""
    resume: str = ""
    """If one run starts from weights that the other reached by training, a sentence on that."""
    by_optimizer: bool = False
    """In the phase "update": whether an optimizer wrote the weights, and not other code."""
    outside_training: bool = False
    """Whether they part in a pass that no backward goes through, in runs that train."""
    gaps: tuple[Gap, ...] = ()
    steps: tuple[Step, ...] = ()
    """A step of each run, in which they part if they do. The HTML report shows their graphs."""
    harmless_edits: int = 0
    """How many edits to the graph were seen to change no value."""
    unchecked_edits: int = 0
    """How many come after the runs part, where their inputs differ already."""

    @property
    def outcome(self) -> Outcome | None:
        """Both losses at the last iteration that both runs reached."""
        if self.losses is None:
            return None
        last = min(curve.iterations[-1] for curve in self.losses)
        if any(curve.iterations[0] > last for curve in self.losses):
            return None
        first, second = (float(c.values[c.iterations <= last][-1]) for c in self.losses)
        return Outcome(int(last), first, second)

    def __repr__(self) -> str:
        if not self.found:
            return f"<Divergence: {'none' if self.found is False else 'cannot tell'}>"
        place = f" at {self.locations[0]}" if self.locations else ""
        return f"<Divergence: {self.phase}{place}, after {self.update} updates>"
