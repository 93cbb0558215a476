"""The one table of a run's parameters: who made, used, reached, wrote and optimized each of them.

Each parameter has a bit, so that a set of them is an integer, here and in the training log.
"""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from graphscope._capture.graph.names import ModuleName, Names
from graphscope._capture.provenance.optimizers import all_optimizers, held_by
from graphscope._capture.provenance.records import ANONYMOUS, UNSEEN, Provenance, Provenances, bits
from graphscope._capture.torch_private import gradient_of, own_parameters, shape_of, versions
from graphscope._data.facts import Holder, OptimizerState, Parameter
from graphscope._data.location import Location
from graphscope._data.training import OptimizerHistory, union

KNOWN = ~(ANONYMOUS | UNSEEN)
"""All bits that stand for one parameter each."""
# Programs that make new leaves in every step must not make the masks grow without end.
_MOST_PARAMETERS = 16_384
_MOST_PLAIN_LEAVES = 256


@dataclass
class _Row:
    """A leaf as it was while it was alive. The model may be gone when the findings are read."""

    origin: Provenance
    made_at: Location | None = None
    made_in_forward: bool = False
    first_used_at: Location | None = None
    missed_updates: int = 0
    first_version: int | None = None
    """Its `version` when a backward pass first reached it."""
    looks: Parameter | None = None
    """Its shape, holder, mode and attribute, once it has been looked at."""
    owner: ModuleName | None = None
    """The module that holds it, whose path is settled only later."""
    is_weight: bool = False
    """It is an `nn.Parameter` or a module's attribute, unlike an input that requires grad."""
    requires_grad: bool = False

    @property
    def version(self) -> int | None:
        """Torch's count of the writes to the leaf, or None once it is gone."""
        return None if (leaf := self.origin()) is None else versions([leaf])[0]


class ParameterTable:
    """Numbers the leaves of a run, and describes them. Each public integer is a mask of them."""

    def __init__(self, origins: Provenances, names: Names) -> None:
        self.used = self.reached = self.written = self.followers = ~KNOWN
        self.reached_since_update = 0
        self.optimizers: list[OptimizerHistory] = []
        """The probe of that name fills this and `holdings`."""
        self.holdings: set[int] = set()
        """Each set of parameters that an optimizer has held at some time."""
        self._stepped = self._trainable = self._kept_gradient = 0
        self._late = 0
        """The leaves that were not known yet when an optimizer first stepped."""
        self._reached_at_update = 0
        """What `reached` was at the latest update."""
        self._recurring = 0
        """The leaves that got gradients on both sides of an update, or that forward may remake."""
        self._first_steps: dict[Location | None, int] = {}
        """For each line that makes parameters inside forward, the step in which it first did."""
        self._undescribed = self._modules_seen = self._plain_leaves = 0
        self._ownerless = 0
        """The weights that no known module holds. Theirs may just not have been called yet."""
        self._known, self._names = origins, names
        self._rows: dict[int, _Row] = {}
        """By the position of the bit."""
        self._labels: tuple[Parameter | None, ...] = ()

    def enrol(self, leaf: Tensor, *, optimized: bool = False) -> Provenance:
        """Return a leaf's record, and give it a bit of its own if there is room."""
        origin = self._known.of(leaf) or self._known.start(leaf, 0)
        if origin.is_leaf_record:
            return origin
        plain = not (optimized or isinstance(leaf, nn.Parameter))
        crowded = plain and (origin.cuts or self._plain_leaves >= _MOST_PLAIN_LEAVES)
        if crowded or len(self._rows) >= _MOST_PARAMETERS:
            origin.parameters = ANONYMOUS
            return origin
        self._plain_leaves += plain
        position = len(self._rows) + 2
        self._rows[position] = _Row(origin)
        origin.parameters, origin.is_leaf_record = 1 << position, True
        self._undescribed |= origin.parameters
        self._late |= origin.parameters if self._stepped else 0
        return origin

    @property
    def newcomers(self) -> int:
        """The leaves that have appeared in the middle of training, and have had no gradient yet."""
        return self._late & ~self.reached

    def behind(self, tensor: Tensor) -> int:
        """Return the bit of a leaf, or of the leaf whose `.data` this is. Otherwise return 0."""
        if (origin := self._known.of(tensor)) is None:
            return self.enrol(tensor).parameters if isinstance(tensor, nn.Parameter) else 0
        return origin.parameters if origin.is_leaf_record else origin.alias_of

    def made(self, parameter: Tensor, location: Location | None, step: int | None) -> Provenance:
        """Enrol a new `nn.Parameter`. `step` is given for one that is made inside forward.

        Forward may make it anew in each step, so the first that its line makes stand for them all.
        """
        origin = self.enrol(parameter)
        for row in self._among(origin.parameters):
            row.made_at, row.made_in_forward = location, step is not None
        if step is not None and self._first_steps.setdefault(location, step) == step:
            self._recurring |= origin.parameters
        return origin

    def provenance_of(self, bit: int) -> Provenance:
        return self._rows[bit.bit_length() - 1].origin

    def use(self, leaves: int, location: Location | None) -> None:
        """Note a use of leaves, and look at the new ones: FSDP shows its weights only then."""
        new = leaves & ~self.used
        for row in self._among(new):
            row.first_used_at = location
        self.used |= new
        self._describe(new)

    def use_unseen(self, leaf: int, location: Location | None, *, exact: bool = False) -> None:
        """Note that a compiled region took a leaf. An exact line is one inside the region."""
        for row in self._among(leaf):
            if location and (exact or not row.first_used_at):
                row.first_used_at = location

    def reach(self, leaves: int) -> None:
        """Note the leaves that a backward pass gives gradients to."""
        for row in self._among(leaves & ~self.reached):
            row.first_version = row.version
        self.reached |= leaves
        self.reached_since_update |= leaves
        self._recurring |= leaves & self._reached_at_update

    def describe_new(self) -> None:
        """Look at the leaves that are new, the unused parameters of new modules included."""
        if self._modules_seen != self._names.adopted:
            self._modules_seen = self._names.adopted
            self._undescribed |= self._ownerless
            for name in self._names:
                module = name.module()
                for _, parameter in own_parameters(module) if module is not None else ():
                    self.enrol(parameter)
        self._describe(self._undescribed)

    def optimizer_location(self, leaves: int) -> Location | None:
        """Return the line on which an optimizer that holds one of these leaves has stepped."""
        holders = (each for each in reversed(self.optimizers) if each.parameters & leaves)
        return next(filter(None, (each.stepped_at for each in holders)), None)

    def note_update(self, held: int, trainable: int, filled: int) -> None:
        """Note an optimizer's step, at which the `filled` ones of its leaves had a gradient.

        A leaf that is passed over for the first time is looked at again: it may have been replaced.
        """
        self._stepped |= held
        self.reached |= filled
        self._trainable |= trainable | filled
        for row in self._among(trainable & ~filled):
            self._undescribed |= 0 if row.missed_updates else row.origin.parameters
            row.missed_updates += 1
        # A model that comes and goes between two updates, as for saliency, is not in training.
        in_training = self.reached & (~self._late | self._recurring)
        self._reached_at_update = self.reached
        for row in self._among(in_training & ~(self._stepped | self._kept_gradient)):
            leaf = row.origin()
            if row.made_in_forward or (leaf is not None and gradient_of(leaf) is not None):
                self._kept_gradient |= row.origin.parameters
                self._undescribed |= row.origin.parameters
        # Writes in hooks and in skipped steps are not seen, but torch counts them.
        for row in self._among(self._kept_gradient & ~(self._stepped | self.written)):
            if row.version not in (None, row.first_version):
                self.written |= row.origin.parameters
        self.describe_new()

    def facts(self) -> dict[int, Parameter]:
        """Return the leaves that could learn, by the position of their bits."""
        self.describe_new()
        wanting = sum(1 << n for n, row in self._rows.items() if row.requires_grad)
        learners = self._trainable | (wanting | self.reached) & KNOWN & ~self._stepped
        # An optimizer that was built before the recording may be waiting for its turn.
        if learners & ~self._stepped & (~self.reached | self._kept_gradient):
            for optimizer in all_optimizers():
                known = filter(self._known.of, held_by(optimizer))
                self.holdings.add(union(map(self.behind, known)))
        return {n: fact for n, fact in enumerate(self.labels()) if fact and learners >> n & 1}

    def labels(self) -> tuple[Parameter | None, ...]:
        """Return all leaves, frozen or not, each at the position of its bit."""
        if self._rows:
            self.describe_new()
            self._names.settle()
            states: dict[OptimizerState, int] = {
                "stepped": self._stepped,
                "in use": union(held for held in self.holdings if held & self.reached),
                "idle": union(self.holdings),
            }
            models: dict[ModuleName, int] = {}
            facts = (self._fact(1 << n, row, states, models) for n, row in self._rows.items())
            self._labels = (None, None, *facts)
        return self._labels

    def forget(self) -> None:
        """Let go of all tensors. `labels` goes on giving its last answer."""
        try:
            self.labels()
        finally:
            self._rows.clear()

    def _among(self, leaves: int) -> list[_Row]:
        return [self._rows[position] for position in bits(leaves & KNOWN)]

    def _describe(self, leaves: int) -> None:
        self._undescribed &= ~leaves
        self._ownerless &= ~leaves
        alive = [(row, leaf) for row in self._among(leaves) if (leaf := row.origin()) is not None]
        if any(isinstance(t, nn.Parameter) and not self._names.parameter(t) for _, t in alive):
            self._names.refresh()
        for row, leaf in alive:
            row.owner, attribute, holder = _place_of(leaf, self._names)
            module = row.owner.module() if row.owner else None
            rests = module is not None and not module.training
            row.looks = Parameter(attribute, shape_of(leaf), holder=holder, in_eval_mode=rests)
            row.is_weight = isinstance(leaf, nn.Parameter) or row.owner is not None
            row.requires_grad = leaf.requires_grad
            if row.is_weight and row.owner is None:
                self._ownerless |= row.origin.parameters

    def _fact(
        self, bit: int, row: _Row, states: dict[OptimizerState, int], models: dict[ModuleName, int]
    ) -> Parameter | None:
        if row.looks is None:
            return None
        fact = replace(
            row.looks,
            made_at=row.made_at,
            made_in_forward=row.made_in_forward,
            first_used_at=row.first_used_at,
            reached=bool(self.reached & bit),
            optimizer=next((state for state, held in states.items() if held & bit), None),
            optimizer_at=self.optimizer_location(bit),
            missed_updates=row.missed_updates,
            kept_gradient=bool(self._kept_gradient & bit) and row.is_weight and not row.origin.cuts,
            written=bool(self.written & bit),
            follows=bool(self.followers & bit),
        )
        if (owner := row.owner) is None:
            return fact
        root = owner.lineage()[-1]
        return replace(
            fact,
            name=f"{owner.path}.{fact.name}".removeprefix("."),
            module=owner.path,
            model=models.setdefault(root, len(models)),
            module_called=owner.called
            if not fact.reached and self._names.saw_calls(root)
            else None,
        )


def _place_of(leaf: Tensor, names: Names) -> tuple[ModuleName | None, str | None, Holder | None]:
    """Return the module that holds or held a leaf, the attribute, and how it holds it now."""
    if name := names.parameter(leaf):
        is_registered = all(part.registered for part in name.owner.lineage())
        holder: Holder = "module" if is_registered else "plain container"
        return name.owner, name.attribute, None if name.was_replaced else holder
    for owner in () if isinstance(leaf, nn.Parameter) else names:
        for attribute, value in getattr(owner.module(), "__dict__", {}).items():
            if value is leaf:
                return owner, attribute, "plain attribute"
    return None, None, None
