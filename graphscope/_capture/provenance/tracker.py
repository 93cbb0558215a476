"""Follows values from call to call, and notices where they lose their history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from graphscope._capture import torch_private
from graphscope._capture.compiled.inside import InsideRegions
from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.provenance import loss_terms, op_tables
from graphscope._capture.provenance.cuts import CutLog, RawCut
from graphscope._capture.provenance.host_values import HostValues
from graphscope._capture.provenance.parameters import ParameterTable
from graphscope._capture.provenance.records import ANONYMOUS, UNSEEN, Provenance, Provenances
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import call_name, functions, functions_having
from graphscope._data.facts import Fact, TensorCopy, Way
from graphscope._data.location import Location

_HOST_VALUES = (float, np.ndarray, np.floating)
_BUILDERS = functions_having("builds")
_DETACH_IN_PLACE = Tensor.detach_, torch.detach_
_DEEP_COPYING = functions("data", "__deepcopy__")
# Given a mask, these make a constraint, zero or minus infinity, that was never meant to train.
_CONSTRAINTS = functions_having("logarithm") | functions("where", "masked_fill", "masked_fill_")
_SPECIAL = {*op_tables.EXITS, *_DETACH_IN_PLACE, op_tables.SET_DATA, torch.tensor}


@dataclass(slots=True)
class _Sources:
    """What a call's inputs were computed from, all together."""

    origins: list[Provenance]
    live: int
    """The leaves that a gradient would reach through them."""
    cuts: int
    span: int
    joined_at: Location | None
    from_numbers: int = 0


class ProvenanceTracker(Probe):
    """Keeps each tensor's provenance. Other probes may read `known`, `parameters` and `step`."""

    gives = "findings about lost gradients and unused parameters"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.known = context.tensors.column(Provenances())
        self.parameters = ParameterTable(self.known, context.names)
        self.step = -1
        """Each `autograd.grad` that frees its graph counts as a step here too."""
        self._lines, self._log = context.lines, CutLog(context.keep_step)
        self._host_values = HostValues(self._log, context.lines)
        self._training = False
        """Whether a backward pass has run. Writes before that only initialise."""
        self._copies: dict[Location, None] = {}
        self._no_grad_at: tuple[Location | None, ...] = ()
        self._functions: list[Call] = []
        """The custom Functions whose forward is running."""
        self._final_facts: list[Fact] | None = None

    def no_grad_cuts(self, tensors: Iterable[Tensor]) -> int:
        """Return the cuts behind these tensors that came from switching gradients off."""
        cuts = 0
        for origin in filter(None, map(self.known.of, tensors)):
            cuts |= origin.cuts
        return cuts & self._log.without_grad

    def is_leftover(self, call: Call) -> bool:
        """Whether a call works on the model's results and on no weight, as logging does."""
        origins = list(filter(None, map(self.known.of, call.inputs)))
        return not any(o.is_leaf_record for o in origins) and any(
            o.number or o.cuts for o in origins
        )

    def are_plain_data(self, tensors: list[Tensor]) -> bool:
        """Say whether a call on these can touch no graph, parameter, gradient or cut."""
        for tensor in tensors:
            if type(tensor) is not Tensor or tensor.requires_grad:
                return False
            if (origin := self.known.get(id(tensor))) and not origin.is_plain_data:
                return False
        return not self._host_values.pending

    def meet(self, tensor: Tensor) -> Provenance:
        """Note a tensor that torch has made, so that it is not taken for one from NumPy."""
        return self.known.get(id(tensor)) or self.known.start(tensor, self.step)

    # Events

    def before_region(self, call: Call) -> None:
        if call.region == "function":
            self._functions.append(call)

    def after_call(self, call: Call) -> None:
        if call.region == "function":
            self._functions.pop()
        if call.in_backward:
            return
        if call.function is torch_private.SET_GRAD_ENABLED:
            if call.args == (False,) and not self._functions:
                self._no_grad_at = (self._lines.decorated(), call.location)
        elif call.written:  # Those count among its outputs, and so does the base of a written view.
            bases = [b for b in map(torch_private.view_base, call.written) if b is not None]
            outputs = {id(tensor): tensor for tensor in (*call.outputs, *call.written, *bases)}
            self._follow(call, list(outputs.values()))
        else:
            self._follow(call, call.outputs)

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        location, source = self._lines.here(), data if isinstance(data, Tensor) else None
        if by == "nn.Parameter":
            origin = self.parameters.made(leaf, location, self.step if in_forward else None)
            is_initial = not (in_forward or self._training)
            if source is not None and not (is_initial and torch_private.is_leaf(source)):
                self._rewrap(origin, source, by, location)
        elif source is not None:
            self._rewrap(self.known.start(leaf, self.step), source, by, location)

    def state_taken(self, tensor: Tensor, alias: Tensor, location: Location | None) -> None:
        source, origin = self._origin(tensor, location), self.known.start(alias, self.step)
        origin.cuts = source.cuts
        if not source.is_leaf_record:
            origin.original = source
            return
        origin.alias_of = source.parameters
        if tensor.requires_grad:
            origin.cuts |= self._log.bit(
                RawCut("state_dict", "detach", (location,), source.parameters)
            )

    def inference_mode_entered(self) -> None:
        self._no_grad_at = (self._lines.decorated(), self._lines.here())

    def before_pass(self, run: Pass) -> None:
        reached, inside = 0, run.draft.kept.get(InsideRegions) or InsideRegions()
        for leaf, location in reversed(inside.uses):
            self.parameters.use_unseen(self.parameters.enrol(leaf).parameters, location, exact=True)
        for position, leaf in run.leaves.items():
            bit = self.parameters.enrol(leaf).parameters
            if position in inside.idle_leaves:
                self.parameters.use_unseen(bit, run.location)
            else:
                reached |= bit
        for way, call, location, leaves in inside.cuts:
            lost = sum({self.parameters.enrol(leaf).parameters for leaf in leaves})
            self._log.saw_in_loss(RawCut(way, call, (location,), lost), run.draft.index)
        self.parameters.reach(reached)
        if run.outer:
            return
        self._training = True
        self.parameters.describe_new()
        for root in run.roots:
            if isinstance(root, Tensor):
                loss, has_history = self._origin(root, run.location), root.requires_grad
                if has_history and not loss.parameters:
                    self._history_of(root, loss)
                self._log.saw_loss(
                    loss,
                    run.graph.numbers,
                    run.draft.index,
                    has_history=has_history,
                    trains=run.trains,
                )

    def after_pass(self, run: Pass) -> None:
        if run.trains and not run.outer:
            self._host_values.pending.clear()
        elif not (run.outer or run.keeps_graph):
            self.step += 1

    def saw_update(self, held: int) -> None:
        """Hear from `Optimizers` that one has stepped, which holds these trainable leaves."""
        if self._training:
            self._log.saw_update(held, self.parameters.reached_since_update)
        self.parameters.reached_since_update &= ~held

    def step_began(self, draft: StepDraft | None) -> None:
        self.step += 1
        if draft is None:  # A skipped step may reach anything.
            self.parameters.reached_since_update = -1
        self._host_values.forget_logged(self.parameters.reached)

    def step_is_long(self, draft: StepDraft) -> None:
        self.known.sweep(self.step)

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        if is_last or self.known.is_due:
            self.known.sweep(self.step)

    def finish(self) -> None:
        try:
            self._final_facts = list(self.facts())
        finally:
            self.known.clear()
            self.parameters.forget()
            self._functions.clear()

    def facts(self) -> Iterable[Fact]:
        if self._final_facts is not None:
            return self._final_facts
        parameters = self.parameters.facts() if self._training else {}
        cuts = self._log.facts(parameters, self._host_values.is_refuted)
        return [*parameters.values(), *cuts, *map(TensorCopy, self._copies)]

    # Following a call

    def _origin(self, tensor: Tensor, location: Location | None) -> Provenance:
        """Return a tensor's provenance, or start one for a tensor whose making was not seen."""
        if origin := self.known.of(tensor):
            return origin
        if isinstance(tensor, nn.Parameter):
            return self.parameters.enrol(tensor)
        origin = self.known.start(tensor, self.step)
        if self._host_values.pending and torch_private.is_leaf(tensor):
            origin.cuts = self._host_values.appearing(tensor, location)
        return origin

    def _follow(self, call: Call, outputs: Sequence[Tensor]) -> None:
        """Pass what is known about a call's inputs on to its outputs."""
        number, function = call.number, call.function
        sources = self._sources(op_tables.lenders(call), call.location)
        # A tensor-like object can stand where these expect a tensor.
        if function in _SPECIAL and sources.origins:
            self._follow_special(call, sources)
            if function in op_tables.EXITS:
                return
        if sources.live & ~self.parameters.used and (number is not None or self._training):
            initialised = self.parameters.newcomers if call.written and number is None else 0
            # A module that runs unseen is given all its parameters, whichever of them it uses.
            line = None if call.region == "module" else call.location
            self.parameters.use(sources.live & ~initialised, line)
        if self._host_values.pending:
            sources.from_numbers = self._from_python(call)
            sources.cuts |= sources.from_numbers
        for output in outputs:
            earlier = self.known.get(id(output))
            if earlier and earlier.original and call.written:
                self._write_through_alias(earlier.original, sources, call.location)
            if earlier and (earlier.is_leaf_record or earlier.alias_of):
                if call.written:
                    self._write_parameter(earlier, sources, call.location)
            elif number is not None and output.requires_grad:
                self._with_history(output, call, sources, earlier).number = number + 1
            elif not earlier or call.written or call.region or function in _DETACH_IN_PLACE:
                self._without_history(output, call, sources, earlier)

    def _rewrap(
        self, leaf: Provenance, source: Tensor, call: str, location: Location | None
    ) -> None:
        """`nn.Parameter(source)` or `Variable(source)` has started a new leaf."""
        origin = self._origin(source, location)
        leaf.cuts = origin.cuts
        if source.requires_grad:
            live = origin.parameters or self._history_of(source, origin)
            leaf.cuts |= self._log.bit(RawCut("rewrap", call, (location,), live))

    def _history_of(self, tensor: Tensor, origin: Provenance) -> int:
        """Return the leaves behind a tensor that requires grad, but for which we saw no node."""
        if torch_private.is_leaf(tensor):
            return self.parameters.enrol(tensor).parameters
        # An unseen custom Function computed it under no_grad, and then gave it its history.
        origin.parameters = self._log.parameters_behind(origin.cuts) | UNSEEN
        origin.shaping = origin.cuts
        return origin.parameters

    def _sources(self, inputs: list[Tensor], location: Location | None) -> _Sources:
        """Join the provenances of a call's inputs. It is the hottest loop of the forward pass."""
        known, origins = self.known.get, []
        live = cuts = span = 0
        joined_at = None
        for tensor in inputs:
            origins.append(origin := known(id(tensor)) or self._origin(tensor, location))
            if tensor.requires_grad:
                live |= origin.parameters or self._history_of(tensor, origin)
                if origin.number:
                    if origin.step < self.step and origin.span >= span:
                        span, joined_at = origin.span + 1, location
                    elif origin.span > span:
                        span, joined_at = origin.span, origin.joined_at
            cuts |= origin.cuts
        return _Sources(origins, live, cuts, span, joined_at)

    def _follow_special(self, call: Call, sources: _Sources) -> None:
        function, first = call.function, sources.origins[0]
        if function in op_tables.EXITS:
            self._leave_torch(call, sources)
        elif function is torch.tensor:
            if call.location and _is_given_a_tensor(call):
                self._copies[call.location] = None
        elif function in _DETACH_IN_PLACE:
            sources.live = sources.live if first.is_leaf_record else first.parameters
        elif first.is_leaf_record:  # What is left is `first.data = other`.
            self._write_parameter(first, sources, call.location)
        elif not first.number:
            self._write_through_alias(first, sources, call.location)

    def _with_history(
        self, output: Tensor, call: Call, sources: _Sources, earlier: Provenance | None
    ) -> Provenance:
        origin = self.known.start(output, self.step)
        origin.location, origin.parameters = call.location, sources.live
        if sources.span:
            origin.span, origin.joined_at = sources.span, sources.joined_at
        cuts = sources.cuts
        if earlier is not None:  # A view's base, or what a region's inner calls made.
            cuts |= earlier.cuts
            origin.parameters |= earlier.parameters
            # A reentrant checkpoint reaches the parameters that it used when it runs again.
            for cut in self._log.listed(earlier.cuts) if call.region else ():
                if cut.way == "checkpoint":
                    origin.parameters |= cut.parameters
                    cuts &= ~self._log.bit(cut)
        if cuts:
            origin.cuts = cuts
            if call.region:
                origin.shaping = cuts
            elif sources.live > ANONYMOUS:
                origin.shaping = loss_terms.shaping(
                    call, sources.origins, cuts, sources.from_numbers
                )
        if call.function in loss_terms.SUMS:
            loss_terms.note_sum(origin, call, sources.origins)
        return origin

    def _without_history(
        self, output: Tensor, call: Call, sources: _Sources, earlier: Provenance | None
    ) -> None:
        origin = self.known.start(output, self.step)
        origin.cuts = sources.cuts | (self._cut(call, output, sources.live) if sources.live else 0)
        origin.is_gradient = any(source.is_gradient for source in sources.origins)
        if earlier is not None:
            origin.cuts |= earlier.cuts
            origin.original = earlier.original
            if call.written and output.requires_grad:  # Under no_grad, it keeps its history.
                origin.parameters, origin.shaping = earlier.parameters, origin.cuts
        if call.function in _CONSTRAINTS:
            self._log.saw_constraint(origin.cuts)
        elif call.function in op_tables.ALIASES and sources.origins:
            source = sources.origins[0]
            origin.twins = (source.number, source.subtracted, *source.twins)[:4]
            origin.alias_of = source.parameters if source.is_leaf_record else source.alias_of
            if not (source.number or source.is_leaf_record):
                origin.original = source.original or source
            elif output.numel() == 1:
                self._log.saw_scalars(origin.cuts & ~sources.cuts, [source.number])
        elif call.function in loss_terms.SUMS:
            loss_terms.note_sum(origin, call, sources.origins)

    def _cut(self, call: Call, output: Tensor, live: int) -> int:
        """Return the bit for a call whose output has lost the history of these leaves."""
        if self._functions:
            call = self._functions[0]
        way, name = self._way(call, output), call_name(call.function)
        locations = (*self._no_grad_at, call.location) if way == "no_grad" else (call.location,)
        return self._log.bit(
            RawCut(way, f"torch.{name}" if way == "copy" else name, locations, live)
        )

    def _way(self, call: Call, output: Tensor) -> Way:
        function = call.function
        if not (self._functions or torch.is_grad_enabled()):
            return "sample" if self._lines.is_inside("sample") else "no_grad"
        if torch_private.is_reentrant_checkpoint(function):
            return "checkpoint"
        if self._functions:
            return "function"
        if function in op_tables.ALIASES and self._lines.is_inside("state_dict"):
            return "state_dict"
        if function in _DEEP_COPYING and self._lines.is_inside("deepcopy"):
            return "deepcopy"
        if function in op_tables.WAYS:
            return op_tables.WAYS[function]
        return "other" if output.is_floating_point() or output.is_complex() else "integer"

    def _leave_torch(self, call: Call, sources: _Sources) -> None:
        """Note a number or an array that was computed from parameters, in case it comes back."""
        live, cuts, source = sources.live, sources.cuts, sources.origins[0]
        parameters = live | self._log.parameters_behind(cuts)
        if parameters > ANONYMOUS and not self._functions:
            earlier = [cut.locations[0] for cut in self._log.listed(cuts)[-1:] if not live]
            way, name = op_tables.EXITS[call.function], call_name(call.function)
            cut = RawCut(way, name, (call.location, *earlier), parameters)
            self._host_values.leave(cut, call.result, source.number or next(iter(source.twins), 0))

    def _from_python(self, call: Call) -> int:
        """Return the cuts behind the Python values among a call's arguments."""
        builds = call.function in _BUILDERS
        cuts = 0
        for value in (
            call.args if call.kwargs and not builds else (*call.args, *call.kwargs.values())
        ):
            listed = builds and type(value) is list and not call.inputs
            if listed or issubclass(type(value), _HOST_VALUES):
                cuts |= self._host_values.returning(value, call.location, builds=builds)
        return cuts

    def _write_through_alias(
        self, target: Provenance, sources: _Sources, location: Location | None
    ) -> None:
        target.cuts |= sources.cuts
        target.step = self.step
        if sources.live > ANONYMOUS:
            target.cuts |= self._log.bit(RawCut("data", "data", (location,), sources.live))

    def _write_parameter(
        self, target: Provenance, sources: _Sources, location: Location | None
    ) -> None:
        """Count a write as a weight's update, unless it only initialises a new one.

        A write from other weights always counts, and cuts their history.
        """
        if not self._training:
            return
        own = target.alias_of or target.parameters
        self.parameters.written |= own & ~self.parameters.newcomers
        others = (sources.live | self._log.parameters_behind(sources.cuts & ~target.cuts)) & ~own
        if others > ANONYMOUS:
            self.parameters.written |= own
            self.parameters.followers |= own
            cut = RawCut("assignment", "", (location,), others, certain=False)
            self.parameters.provenance_of(own).cuts = self._log.bit(cut)


def _is_given_a_tensor(call: Call) -> bool:
    """Tell `torch.tensor(t)`, which torch warns of, from `torch.tensor([t])`."""
    return isinstance(call.args[0] if call.args else call.kwargs.get("data"), Tensor)
