"""Logs what becomes of each gradient: the passes that fill it, and the calls that touch it."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.graph.source_lines import local_variable
from graphscope._capture.provenance import op_tables
from graphscope._capture.provenance.optimizers import groups_of, held_by
from graphscope._capture.tensors import ByTensor, Records, storage_of
from graphscope._capture.torch_functions import ZEROING, functions, tensors_in
from graphscope._capture.torch_private import TensorRef, gradient_of, versions
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.optimizers import Optimizers, rate_of
from graphscope._data.location import Location
from graphscope._data.options import Options
from graphscope._data.training import OptimizerHistory, Trait, What, union

_SET_GRADIENT = Tensor.grad.__set__  # type: ignore[union-attr]
_TESTS = functions("__bool__")
_ALIASES = functions("data", "detach", "_values")
_NO_READS = op_tables.TEMPLATES | functions("detach_", "requires_grad_")
_EXPORTS = functions("numpy", "__array__", "__dlpack__")
_CLAMPS = functions("clamp_", "clip_", "_foreach_clamp_min_", "_foreach_clamp_max_")
_SCALINGS = functions("mul_", "div_", "__imul__", "__itruediv__", "_foreach_mul_", "_foreach_div_")
_FILLS = functions("fill_", "mul_", "__imul__")
_SUMS = functions("add", "sub", "__add__", "__sub__")
_UNSCALE = functions("_amp_foreach_non_finite_check_and_unscale_")
_SPECIAL = ZEROING | _TESTS | {_SET_GRADIENT}
# Optimizers that were built before the latest few have been replaced.
_MOST_ORDERED = 16


@dataclass(eq=False, slots=True)
class _Leaf:
    """A leaf and its gradient as they were last seen, which reveals changes made out of sight."""

    tensor: TensorRef
    bit: int
    gradient: TensorRef | None = None
    versions: Sequence[int] = ()
    """The versions of the leaf and of its gradient."""

    def note(self) -> None:
        tensor = self.tensor()
        gradient = None if tensor is None else gradient_of(tensor)
        self.gradient = None if gradient is None else TensorRef(gradient)
        self.versions = () if tensor is None or gradient is None else versions([tensor, gradient])

    def has_other_gradient(self, tensor: Tensor) -> bool:
        if (gradient := gradient_of(tensor)) is None or self.gradient is None:
            return gradient is not None or self.gradient is not None
        return self.gradient() is not gradient or versions([gradient])[0] != self.versions[1]

    def has_moved(self, tensor: Tensor) -> bool:
        return bool(self.versions) and tensor._version != self.versions[0]


class _Derived(TensorRef):
    """A gradient, an alias of one, or a tensor that was computed from one since the last pass."""

    owner: _Leaf | None = None
    """The leaf whose gradient it is."""
    is_direct = False
    """It is a gradient, or was computed from one and numbers alone."""


class Gradients(Probe):
    """Logs the events of gradients. Other probes may ask whether a tensor comes from one."""

    gives = "findings about the order of updates"
    needs = (Log, Optimizers)

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.forward

    def __init__(self, context: Context, log: Log, optimizers: Optimizers) -> None:
        super().__init__(context)
        self._log, self._optimizers = log, optimizers
        self._leaves: ByTensor[_Leaf] = context.tensors.column(ByTensor())
        self._derived = context.tensors.column(Records(_Derived))
        self._storages: dict[int, list[_Leaf]] | None = None
        self._reached: dict[_Leaf, None] = {}
        """The leaves of the latest pass, in the order in which the forward pass used them."""
        self._read = self._stepped = 0
        """The gradients that were read since that pass, and those applied in the running step."""
        self._scale: float | None = None
        self._is_tapped = self._in_pass = False

    def owner(self, tensor: Tensor) -> _Leaf | None:
        """Return the leaf whose gradient this tensor is."""
        return record.owner if (record := self._derived.of(tensor)) else None

    def is_derived(self, tensor: Tensor) -> bool:
        """Say whether a tensor is a gradient, or was computed from one since the last pass."""
        return id(tensor) in self._derived

    def finish(self) -> None:
        self._reached, self._storages = {}, None

    # Backward

    def loss_scaled(self, scaler: GradScaler) -> None:
        self._scale = torch_private.first_scale(scaler)

    def gradient_tapped(self) -> None:
        self._is_tapped = True

    def before_pass(self, run: Pass) -> None:
        self._note_read(map(self.owner, tensors_in(run.arguments.get("gradients"))))
        if run.outer is None:
            self._log.tick()
            self._in_pass, self._log.has_trained, self._reached = True, True, {}
        if not run.trains:
            return
        chosen, unseen, moved = set(map(id, run.arguments.get("inputs") or ())), 0, 0
        for tensor in run.leaves.values():
            leaf, is_chosen = self._leaf(tensor), not chosen or id(tensor) in chosen
            if tensor.requires_grad and is_chosen and leaf not in self._reached:
                self._reached[leaf] = None
                unseen |= leaf.bit if leaf.has_other_gradient(tensor) else 0
                moved |= leaf.bit if leaf.has_moved(tensor) else 0
        self._log.add("unseen", unseen)
        if moved and (running := self._optimizers.running):  # L-BFGS calls its closure again.
            self._log.add("step", moved, running[-1].stepped_at, optimizers=(running[-1].number,))
        self._is_tapped |= torch_private.has_module_hooks(run.graph.kinds)

    def after_pass(self, run: Pass) -> None:
        if run.outer:
            return
        self._in_pass = False
        if not self._reached:
            return
        for derived, record in self._derived.alive():
            if record.owner is None:
                self._derived.pop(id(derived))
        reached = hooked = taken = 0
        for leaf in self._reached:
            if (tensor := leaf.tensor()) is None:
                continue
            leaf.note()
            reached |= leaf.bit
            if leaf.gradient is None or torch_private.updates_itself(tensor):
                taken |= leaf.bit
            elif self._is_tapped or torch_private.has_hooks(tensor):
                hooked |= leaf.bit
            if tensor.grad is not None:
                self._derive(tensor.grad, leaf, is_direct=True)
        order = self._order_of_optimizers(reached)
        self._log.add("backward", reached, run.location, value=self._scale, optimizers=order)
        self._log.add("read", hooked)
        self._log.add("taken", taken)
        self._log.add("unseen", reached if run.error else taken)
        self._scale = self._storages = None
        self._is_tapped, self._read = False, 0

    def _order_of_optimizers(self, reached: int) -> tuple[int, ...]:
        def first_use(history: OptimizerHistory) -> int:
            return next(n for n, leaf in enumerate(self._reached) if leaf.bit & history.parameters)

        latest = self._optimizers.histories[-_MOST_ORDERED:]
        holders = [history for history in latest if history.parameters & reached]
        return tuple(history.number for history in sorted(holders, key=first_use))

    # Torch calls

    def after_call(self, call: Call) -> None:
        """Follow a call. This runs for all of them, so the usual one must leave at once."""
        if call.function in _SPECIAL:
            self._follow_special(call)
            return
        derived = self._derived
        for tensor in call.inputs:
            if id(tensor) in derived:
                self._follow(call)
                return
        if call.written or call.function == op_tables.SET_DATA:
            self._note_writes(call, ())

    def _follow_special(self, call: Call) -> None:
        if call.function in _TESTS:
            # A test of the loss or the gradients, after backward, may reject the batch on purpose.
            origin = self._log.known.of(call.inputs[0])
            if (origin is not None and origin.cuts) or self.is_derived(call.inputs[0]):
                self._note_read(self._reached)
        elif call.function in ZEROING:
            for tensor in call.inputs:
                owner = self.owner(tensor)
                sharing = [] if owner else self._sharing(tensor)
                self._note_read(sharing)  # The tensor may cover only a part of them.
                self._clear([owner] if owner else sharing, call.location)
        elif call.args[1] is not None:
            source, leaf = self.owner(call.args[1]), self._leaves.get(call.args[0])
            self._note_read([source])
            if leaf and source is not leaf:  # `p.grad *= 2` ends by assigning the same tensor.
                self._log.add("unseen", leaf.bit)
        elif leaf := self._leaves.get(call.args[0]):
            if leaf.gradient is not None and leaf.gradient() is not None:
                self._note_read([leaf])  # It lives on, so it was taken out to be used elsewhere.
            self._clear([leaf], call.location)

    def _sharing(self, tensor: Tensor) -> list[_Leaf]:
        """Return the leaves whose gradients lie in a tensor's storage, as in a flat buffer."""
        if self._storages is None:
            self._storages = {}
            for gradient, record in self._derived.alive():
                if record.owner and record.owner.gradient and record.owner.gradient() is gradient:
                    self._storages.setdefault(id(storage_of(gradient)), []).append(record.owner)
        return self._storages.get(id(storage_of(tensor)), [])

    def _clear(self, leaves: list[_Leaf], location: Location | None) -> None:
        cleared = unseen = 0
        for leaf in leaves:
            if (tensor := leaf.tensor()) is not None:
                # The gradient may have been applied out of sight, as by compiled code.
                if self._optimizers.running or leaf.has_moved(tensor):
                    unseen |= leaf.bit
                cleared |= leaf.bit
                leaf.note()
        if cleared & ~self._optimizers.held:
            self._meet_clearing_optimizer()
        self._log.add("unseen", unseen)
        self._log.add("cleared", cleared, location)

    def _meet_clearing_optimizer(self) -> None:
        """Find the optimizer in zero_grad(). If it is older than the recording, it is new to us."""
        frame: Any = sys._getframe(1)
        while frame is not None and not self.context.lines.is_users(frame):
            is_clearing = frame.f_code.co_name == "zero_grad"
            if is_clearing and isinstance(owner := local_variable(frame, "self"), Optimizer):
                self._optimizers.history(owner)
            frame = frame.f_back

    def _follow(self, call: Call) -> None:
        """Log a call that was given a gradient, or something computed from one."""
        function = call.function
        if function in _NO_READS or self.context.lines.is_inside("clip_grad_norm_"):
            return
        owners = [owner for tensor in call.inputs if (owner := self.owner(tensor))]
        if function in _ALIASES and owners and call.outputs:
            self._derive(call.outputs[0], owners[0], is_direct=True)
            return
        written = op_tables.changed(call)
        if function in _UNSCALE or function in _EXPORTS:
            written = call.inputs
        if edited := [owner for tensor in written if (owner := self.owner(tensor))]:
            self._edit(call, edited)
        self._note_read({*owners} - {*edited})
        is_direct = (last := self._derived.of(call.inputs[-1])) and last.is_direct
        traits: tuple[Trait, ...] = ("by gradient", "direct") if is_direct else ("by gradient",)
        if self._note_writes(call, traits):
            return
        for output in (*call.outputs, *written):
            if not (output.requires_grad or self.is_derived(output)):
                self._derive(output, None, is_direct=len(owners) == len(call.inputs) == 1)
        if function in _SUMS and not self._optimizers.running:
            self._log.add("computed", self._log.behind(call.inputs[0]) & self._read, call.location)

    def _derive(self, tensor: Tensor, owner: _Leaf | None, *, is_direct: bool) -> None:
        record = self._derived.start(tensor)
        record.owner, record.is_direct = owner, is_direct

    def _edit(self, call: Call, leaves: list[_Leaf]) -> None:
        """Log a call that changed gradients in place."""
        function, mask = call.function, _mask(leaves)
        numbers = [n for n in (*call.args, *call.kwargs.values()) if type(n) in (int, float)]
        if function in _FILLS and numbers == [0]:
            self._clear(leaves, call.location)
        elif self._optimizers.running:
            return
        elif function in _CLAMPS and numbers:
            self._clip(mask, call.location, max(map(abs, numbers)))
        elif function in _SCALINGS and self._is_norm(call.inputs[-1]):
            self._clip(mask, call.location, None)
        else:
            self._note_read(leaves)
            scaling: What = "unscaled" if function in _UNSCALE else "rescaled"
            self._log.add(scaling if function in _UNSCALE | _SCALINGS else "edited", mask)
        for leaf in leaves:
            leaf.note()

    def _is_norm(self, factor: Tensor) -> bool:
        return self.is_derived(factor) and not self.owner(factor) and factor.numel() == 1

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: object) -> None:
        if not all(map(torch_private.is_leaf, parameters)):
            return
        leaves = list(map(self._leaf, parameters))
        pairs = zip(leaves, map(gradient_of, parameters), strict=True)
        self._log.add(
            "unseen", _mask(p for p, new in pairs if (p.gradient and p.gradient()) is not new)
        )
        for leaf in leaves:
            leaf.note()
        known = float(limit) if isinstance(limit, int | float) else None
        traits = ("norm",) if any(leaf.gradient for leaf in leaves) else ("empty",)
        self._clip(_mask(leaves), self.context.lines.here(), known, traits)

    def _clip(
        self, mask: int, location: Location | None, limit: float | None, traits: object = ()
    ) -> None:
        if self._log.is_watching and not self._in_pass:
            self._log.add("clipped", mask, location, value=limit, traits=traits)

    def _note_writes(self, call: Call, traits: tuple[Trait, ...]) -> bool:
        """Log the weights that a call changed, and return whether there were any."""
        mask = self._log.mask(op_tables.changed(call))
        if self._log.has_trained and not self._optimizers.running:
            by_own = 0 if self._in_pass or not traits else mask & self._read
            self._log.add("written", by_own, call.location, traits=traits)
            self._log.add("written", mask & ~by_own, call.location)
        return bool(mask)

    # Optimizers

    def before_update(self, optimizer: Optimizer) -> None:
        if len(self._optimizers.running) == 1:
            self._stepped = 0
        if self._log.is_watching and not self._in_pass:
            pairs = ((self._leaf(tensor), tensor) for tensor in held_by(optimizer))
            self._log.add("unseen", _mask(p for p, tensor in pairs if p.has_other_gradient(tensor)))

    def after_update(self, optimizer: Optimizer) -> None:
        if not self._log.is_watching:
            return
        history, unseen = self._optimizers.history(optimizer), 0
        parts: dict[tuple[Trait, ...], int] = defaultdict(int)
        for group in groups_of(optimizer):
            shared: tuple[Trait, ...] = ("decay",) if group.get("weight_decay") else ()
            shared += ("zero rate",) if history.is_standard and rate_of(group) == 0 else ()
            for tensor in group["params"]:
                leaf = self._leaf(tensor)
                if self._in_pass or (not history.is_standard and leaf.has_other_gradient(tensor)):
                    unseen |= leaf.bit
                leaf.note()
                traits = shared if tensor.requires_grad else (*shared, "frozen")
                parts[traits if leaf.gradient else (*traits, "empty")] |= leaf.bit
        # An optimizer that wraps another does not apply the gradients a second time.
        inner, self._stepped = self._stepped, self._stepped | history.parameters
        for traits, mask in () if self._in_pass else parts.items():
            number = (history.number,)
            self._log.add(
                "step", mask & ~inner, history.stepped_at, traits=traits, optimizers=number
            )
        self._log.add("unseen", unseen)

    def _leaf(self, tensor: Tensor) -> _Leaf:
        if (leaf := self._leaves.get(tensor)) is None:
            leaf = self._leaves[tensor] = _Leaf(TensorRef(tensor), self._log.bit(tensor))
        return leaf

    def _note_read(self, leaves: Iterable[_Leaf | None]) -> None:
        mask = _mask(filter(None, leaves)) & ~self._read
        self._read |= mask
        self._log.add("read", mask)


def _mask(leaves: Iterable[_Leaf]) -> int:
    return union(leaf.bit for leaf in leaves)
