"""What a program did to its parameters: the training log, its optimizers, its calls and losses.

These facts are observations. `_findings` decides which of them are mistakes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Literal, NewType, final

from graphscope._data.facts import Fact, Facts, Parameter
from graphscope._data.location import Location

Mask = NewType("Mask", int)
"""A set of parameters, with one bit for each position in `TrainingLog.parameters`."""

NOBODY = Mask(0)
EVERYONE = Mask(-1)
# A schedule that multiplies the rate never quite reaches zero, so anything below this counts.
NO_RATE = 1e-15

What = Literal[
    # Gradients
    "backward",  # A pass added to them. `value` is the first scale of its `GradScaler`, if any.
    "read",  # The program looked at them, or tested the outcome of their pass.
    "taken",  # A hook dealt with them during the pass, and may have applied or dropped them.
    "cleared",
    "clipped",  # `value` is the limit, if it is known.
    "rescaled",  # They were multiplied or divided in place.
    "unscaled",  # A `GradScaler` took its factor out.
    "edited",  # They were changed in place in any other way.
    "masked",  # A fixed part of them was set to zero.
    "unseen",  # They changed out of sight, or the recording looked away.
    # Weights
    "step",  # An optimizer that holds them stepped.
    "written",  # The program changed them in place.
    "computed",  # The program made a new tensor of a weight plus or minus its gradient.
    "blended",  # A 16-bit weight moved by a share, `value`, of the way to another.
    "pruned",  # The program multiplied them by a mask, or zeroed some.
    "loaded",  # `load_state_dict` filled them. `value` is the number of keys that fit nothing.
    "copied",  # The program filled them from another tensor, for the first time.
    "initialised",  # Loaded values that nothing had read were replaced by constants or noise.
    "frozen",
    "unfrozen",
    "copy frozen",  # `requires_grad` was switched off on a detached copy.
    "flagged",  # They or their module have a plain attribute, `detail`, that is False.
    # Modes
    "train",
    "eval",
    "called in eval mode",  # `detail` is what that mode switched off.
    "statistics updated",  # A batch norm with frozen weights ran in training mode.
]

Trait = Literal[
    "empty",  # They had no gradient.
    "frozen",  # They did not require one.
    "zero rate",
    "decay",  # Their group has weight decay.
    "by gradient",  # What was written was computed from a gradient.
    "direct",  # It was the gradient itself, or a multiple of it.
    "norm",  # The limit is on their joint norm.
    "graph",  # Gradients were switched on.
    "trained",  # A backward pass went through the call.
    "whole",  # The module is part of no other.
    "layer",  # The module is itself a dropout or a batch norm.
]


@final
@dataclass(eq=False, slots=True)
class Event:
    """Something that happened to a set of parameters."""

    what: What
    parameters: Mask
    locations: tuple[Location, ...] = ()
    traits: tuple[Trait, ...] = ()
    value: float | None = None
    detail: str = ""
    optimizers: tuple[int, ...] = ()
    """The number of the one that stepped. For a pass, those whose parameters it reached, in the
    order in which the forward pass used them."""
    step: int = 0
    time: int = 0
    """A count of passes, optimizer steps and loads. The events of one occasion share it."""

    @property
    def location(self) -> Location | None:
        return self.locations[0] if self.locations else None


@dataclass(frozen=True, eq=False)
class TrainingLog(Fact):
    """The events of a run, in order. An "unseen" event stands for any stretch that is left out."""

    parameters: tuple[Parameter | None, ...] = ()
    events: tuple[Event, ...] = ()
    reached: Mask = NOBODY
    """Those that were in a backward graph, or had a gradient when an optimizer stepped."""
    written: Mask = NOBODY
    """Those that the program itself changed, once training had begun."""
    has_trained: bool = False
    """Whether any backward pass ran, in a step that was recorded or not."""

    def among(self, mask: int) -> list[Parameter]:
        """Return the parameters in a mask."""
        return [p for position, p in enumerate(self.parameters) if p and mask >> position & 1]


@dataclass(frozen=True)
class Rate:
    """A learning rate, and the number of the update that first used it."""

    update: int
    rate: float


@dataclass(eq=False)
class ParameterGroup:
    """One of an optimizer's groups."""

    parameters: Mask = NOBODY
    given_rate: float | None = None
    """The rate that it was built with, before any schedule."""
    rates: tuple[Rate, ...] = ()
    """Its rate each time that this had changed markedly. A long run keeps the first and last."""


@dataclass(eq=False)
class Schedule:
    """An optimizer's learning-rate scheduler."""

    built_at: Location | None
    stepped_at: Location | None = None
    steps: int = 0
    """How often it stepped after the optimizer's first update."""
    idle_steps: int = 0
    """How often it has stepped since the optimizer last did."""
    time: int = 0
    """That of its latest step."""
    first_position: int | None = None
    """Its `last_epoch` when it first stepped after an update: 1, unless it was restored."""
    position: int = 0
    length: int | None = None
    """The position at which it ends, if it says."""


@dataclass(eq=False)
class Scaler:
    """The `GradScaler` that steps an optimizer."""

    built_at: Location | None
    was_loaded: bool = False
    first_skips: int = 0
    """How many steps it skipped before it let the optimizer make its first update."""


@final
@dataclass(eq=False)
class OptimizerHistory(Fact):
    """One optimizer over the whole run, skipped steps included. Times are those of the log."""

    number: int
    kind: str
    is_standard: bool
    """Its step is one of torch's, so it is known to apply `.grad` and to leave it in place."""
    built_at: Location | None = None
    stepped_at: Location | None = None
    updates: int = 0
    watched_updates: int = 0
    """Under an overhead budget, the others were only counted, and only their rates were noted."""
    closures: int = 0
    """How many backward passes ran inside its steps, as under L-BFGS."""
    is_current: bool = False
    """It still existed at the latest step."""
    parameters: Mask = NOBODY
    trainable: Mask = NOBODY
    """Those that required a gradient at its first update."""
    repeated: Mask = NOBODY
    """Those that it lists more than once."""
    applied: Mask = NOBODY
    """Those that have had a gradient at one of its steps."""
    built: int = 0
    first_stepped: int = 0
    last_stepped: int = 0
    first_iteration: int = 0
    first_step: int = 0
    began_with_state: bool = False
    has_state: bool = False
    """Its first update left momentum, averages or the like."""
    predecessor: int = -1
    """The number of the optimizer that made the last change to its weights before its first,
    or -1."""
    loaded_at: Location | None = None
    loaded_rate: float | None = None
    groups: tuple[ParameterGroup, ...] = ()
    schedule: Schedule | None = None
    scaler: Scaler | None = None


@dataclass(eq=False)
class ModelCalls(Fact):
    """The calls of an outermost module from one line, in one mode, with or without a graph."""

    location: Location | None
    is_training: bool
    builds_graph: bool
    step: int
    parameters: Mask = NOBODY
    trained: bool = False
    """A result went into a loss that trains, with its history or as a constant."""
    dropped: int = 0
    """How many of their graphs were freed without a backward pass."""
    scored_at: Location | None = None
    """A line that compared a result with targets."""
    exported_at: Location | None = None
    """A line that turned a result into numbers or an array."""
    over_loader: bool = False
    """Their batches came from a loader that was only evaluated."""
    sampled: bool = False
    """One input was run several times in a row, or the spread of the results was taken."""
    dropout_at: Location | None = None
    """A line that dropped values at random. A layer that was switched on alone does not count."""
    updates_statistics: bool = False
    most_alive: int = 0
    """The most graphs, each of a batch of its own, that were alive at once."""
    stored_at: Location | None = None
    """The line that put their results into a container."""
    added_at: Location | None = None
    """The last line that added a result, with its history, to another."""
    saved_bytes: float = 0
    """What the first graph held, if it was built in eval mode."""


@dataclass(eq=False)
class Losses(Fact):
    """The scalars with a history that one line made while a model was in training mode."""

    location: Location
    step: int
    backpropagated: int = 0
    dropped: int = 0
    """How many had their graph freed without a backward pass."""
    unread: int = 0
    """How many of those no torch call had been given either."""
    passed_over: int = 0
    """How many were dropped just before a pass that took another from this line."""
    parameters: Mask = NOBODY
    """What the dropped ones were computed from."""
    is_discarded: bool = False
    """No path through the code could read what the line makes."""
    reassigned_at: Location | None = None
    """The next line that gives the same variable an unrelated value."""
    idle_rows: Mask = NOBODY
    """The parameters with rows that feed these losses and had no gradient, unlike other rows."""
    idle_passes: int = 0
    """In how many passes that was measured."""


def union(masks: Iterable[int]) -> int:
    """Return the parameters that are in any of these masks."""
    return reduce(or_, masks, 0)


def updates_below(limit: float, group: ParameterGroup, optimizer: OptimizerHistory) -> int:
    """Return how many of the latest updates in a row gave a group a rate below the limit."""
    since = optimizer.updates
    for noted in reversed(group.rates):
        if noted.rate >= limit:
            break
        since = noted.update
    return optimizer.updates - since


def log_of(facts: Facts) -> TrainingLog:
    """Return the training log, which is empty for a file that has none."""
    return next(iter(facts.of(TrainingLog)), TrainingLog())
