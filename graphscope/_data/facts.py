"""What probes saw besides the graphs. Facts pass no judgement: rules do.

A fact is saved under its class's name, field by field, so neither may be renamed, and a new field
needs a default.
"""

from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal, TypeVar

from graphscope import _data
from graphscope._data.column import Floats
from graphscope._data.location import Location
from graphscope._data.words import dimensions

F = TypeVar("F", bound="Fact")

Way = Literal[
    "detach", "data", "copy", "number", "numpy", "no_grad", "integer", "rewrap", "function",
    "checkpoint", "sample", "state_dict", "assignment", "grad", "deepcopy", "other",
]  # fmt: skip
Holder = Literal["module", "plain container", "plain attribute"]
OptimizerState = Literal["stepped", "in use", "idle"]
"""An optimizer that did not step is in use if some parameter of its was reached, else idle."""


class Fact:
    """The base of all facts. Each is a frozen dataclass, in any file of this package."""


def fact_classes() -> list[type[Fact]]:
    """Return every class of fact, so that a new one is saved and loaded without being listed."""
    for module in iter_modules(_data.__path__):
        import_module(f"{_data.__name__}.{module.name}")
    return Fact.__subclasses__()


class Facts(tuple[Fact, ...]):
    """A recording's facts. `facts.of(Cut)` lists those of one class."""

    def of(self, kind: type[F]) -> list[F]:
        return [fact for fact in self if isinstance(fact, kind)]


@dataclass(frozen=True, eq=False)
class Parameter(Fact):
    """A leaf tensor that requires grad."""

    name: str | None
    shape: tuple[int, ...]
    module: str | None = None
    made_at: Location | None = None
    made_in_forward: bool = False
    first_used_at: Location | None = None
    reached: bool = False
    """It was in a backward graph, or had a gradient when an optimizer stepped."""
    optimizer: OptimizerState | None = None
    optimizer_at: Location | None = None
    missed_updates: int = 0
    """How often its optimizer stepped while it had no gradient."""
    kept_gradient: bool = False
    """It had a gradient while an optimizer that does not hold it stepped."""
    written: bool = False
    """The program changes it in place, as a hand-written update does."""
    follows: bool = False
    """The program writes other parameters' values into it, as into a target network."""
    holder: Holder | None = None
    model: int | None = None
    """Equal for the parameters of one outermost module."""
    module_called: bool | None = None
    in_eval_mode: bool = False

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        what = f"{dimensions((self.shape,))} tensor" if self.shape else "scalar"
        if self.made_at:
            return f"the {what} made at {self.made_at}"
        return f"the {what} used at {self.first_used_at}" if self.first_used_at else f"a {what}"


@dataclass(frozen=True)
class Cut(Fact):
    """A place where values lost their history."""

    way: Way
    call: str
    locations: tuple[Location, ...]
    parameters: tuple[Parameter, ...]
    """What the values were computed from."""
    certain: bool = True
    """False if the values left torch, and all we know is that some other values came back."""
    reaches_loss: bool = False
    constant_term: bool = False
    """The values were only added to a loss that trains their parameters, so they have no effect."""
    broke_backward: bool = False
    """They went into a loss that had no history at all."""
    stopped: tuple[Parameter, ...] = ()
    """Those that learned until this cut appeared, and have had no gradient since."""
    first_step: int | None = None
    """When its values first reached a loss."""


@dataclass(frozen=True)
class UpdatePattern(Fact):
    """A count of one mistake in updates. Only files without a training log hold these."""

    what: str
    locations: tuple[Location, ...]
    parameters: tuple[Parameter, ...]
    times: int
    out_of: int
    step: int
    value: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Rounding(Fact):
    """The updates of a parameter whose precision may be too coarse for them."""

    parameter: Parameter
    dtype: str
    locations: tuple[Location, ...]
    step: int
    updates: int = 0
    elements: int = 0
    """How many of those that were sampled had a gradient."""
    moved: float = 0
    """The largest share of them that one update changed."""
    gradient_norm: float = 0
    is_warming: bool = False
    """The learning rate was still rising."""


OPTIMIZER = "optimizer.step"
"""What `Failure.written_by` holds when an optimizer did the writing."""


@dataclass(frozen=True)
class Failure(Fact):
    """A backward pass that raised."""

    kind: Literal["freed", "modified", "no history"]
    backward_at: Location | None
    op: str | None = None
    saved_at: Location | None = None
    made_at: tuple[Location, ...] = ()
    reused_at: tuple[Location, ...] = ()
    freed_at: Location | None = None
    is_second_loss: bool = False
    """The graph that reuses the tensor was built before the backward that freed it."""
    is_weight: bool = False
    written_at: Location | None = None
    written_by: str | None = None
    step: int | None = None
    """The first in which it happened."""


@dataclass(frozen=True)
class Growth(Fact):
    """History that piled up over steps: in one chain, or in separate tensors."""

    chained: bool
    locations: tuple[Location, ...]
    steps: int
    """The most steps that were alive at once."""
    updates: int | None
    """How many optimizer steps that spanned; None if no optimizer stepped."""
    was_reset: bool
    still_growing: bool
    retained_at: Location | None = None
    kept_at: tuple[Location, ...] = ()
    nodes_per_step: float | None = None
    bytes_per_step: float | None = None


@dataclass(frozen=True)
class Norms:
    """A step's loss, and the norms of all its gradients and of all its trainable weights."""

    step: int
    loss: float | None = None
    gradient: float | None = None
    weights: float | None = None


@dataclass(frozen=True)
class Masked:
    """The node in `row` made NaN of a zero that the node in `mask` sent back."""

    row: int
    mask: int


@dataclass(frozen=True)
class NonFiniteStep(Fact):
    """A step in which the loss, or a parameter's gradient, was not finite."""

    step: int
    scaled: bool
    """Whether a `GradScaler` had scaled the loss."""
    gradients_are_finite: bool | None
    run: int
    """How many steps in a row had been like it."""
    norms: tuple[Norms, ...]
    """Of the steps that led up to it, and last its own."""
    since: int
    """The first step that went into the update before it."""
    backward_at: Location | None
    holder: int | None
    """If the loss was not finite, the row of the first node that had saved such a value."""
    out_of_domain: int | None
    """The row of a node up to that one that had saved an operand such as a divisor of zero."""
    masked: tuple[Masked, ...]
    survived: bool = False
    """All was finite again after a later update, so these gradients had never been applied."""


@dataclass(frozen=True)
class Stretch:
    """So many recorded steps in a row, with the indices of the first and the last."""

    first: int
    last: int
    steps: int


FLOW_SUMS = 5


@dataclass(frozen=True, eq=False)
class FlowSums(Fact):
    """Gradient and update sizes, added up over each stretch of the run."""

    names: tuple[str, ...]
    stretches: tuple[Stretch, ...]
    width: int
    """How many steps a full stretch has."""
    sums: Floats
    """By sum, parameter and stretch, flattened. `_data/flow.py` says what the sums are."""

    def __post_init__(self) -> None:
        if len(self.sums) != FLOW_SUMS * len(set(self.names)) * len(self.stretches):
            raise ValueError("the gradient flow does not fit its parameters and steps")


@dataclass(frozen=True)
class LoneView(Fact):
    """A view that alone keeps a larger storage alive."""

    location: Location
    view_bytes: int
    storage_bytes: int
    outlives_steps: bool


@dataclass(frozen=True)
class TensorCopy(Fact):
    """`torch.tensor` was given a tensor."""

    location: Location


@dataclass(frozen=True)
class SparseTable(Fact):
    """A parameter that an embedding reads with `sparse=True`; None for any without a name."""

    parameter: str | None


@dataclass(frozen=True)
class Recompilation(Fact):
    """torch.compile compiled a function that it had compiled before."""

    step: int
    function: str
    location: Location | None
    cause: str
    """The guard that failed."""
    seconds: float
    gave_up: bool
    """Torch reached its limit, and ran the function eagerly instead."""


@dataclass(frozen=True)
class Pairing(Fact):
    """Two tensors were each stretched to fit the other, as a row and a column are.

    In the log of calls it lacks the fields from `used_at` on, which its `CallSite` implies.
    """

    location: Location | None
    call: str
    shapes: tuple[tuple[int, ...], ...]
    with_itself: bool
    axis_was_added: bool
    """One is a view with a new axis, or they were lined up as a column and a row."""
    both_learn: bool
    used_at: Location | None = None
    """Where the table met a tensor with history, if it had none of its own."""
    by_loss: bool = False
    """One of torch's losses took the table down to a single number."""
    step: int = 0
    row: int = 0
    """The node at which the table entered that step's graph."""

    @property
    def is_even(self) -> bool:
        """Whether the two have the same lengths, so that the result is a table of all pairs."""
        first, second = ([length for length in shape if length != 1] for shape in self.shapes)
        return first == second


@dataclass(frozen=True)
class Probabilities(Fact):
    """The loss whose first node is in `row` expects logits, and its input held probabilities."""

    step: int
    row: int
    sigmoid: int | None
    """The row that gave these very values. If None, those of each sample summed to one."""


@dataclass(frozen=True)
class NormClip(Fact):
    """`clip_grad_norm_` limits the joint norm of these parameters' gradients."""

    location: Location | None
    limit: float
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Overwrite(Fact):
    """A saved tensor had other values at backward, and autograd did not notice."""

    step: int
    op: str
    saved_at: Location | None
    written_at: Location | None = None
    """For NumPy, the line that made the array."""
    way: Literal["data", "numpy", "optimizer"] | None = None


@dataclass(frozen=True)
class Recomputed(Fact):
    """A call gave other values when backward ran it again."""

    step: int
    call: str
    location: Location | None
    checkpoint_at: Location | None


@dataclass(frozen=True)
class IgnoredGradient(Fact):
    """The custom backward in `row` made a gradient without the one that it received."""

    step: int
    row: int
    made_at: Location | None
