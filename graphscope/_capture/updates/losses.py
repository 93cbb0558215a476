"""Counts, for each line that makes a scalar with a history, how many are backpropagated."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass
from graphscope._capture.log import LateReader, Numbers
from graphscope._capture.tensors import Records
from graphscope._capture.torch_private import SAVED, AutogradNode, TensorRef
from graphscope._capture.updates.evaluations import Evaluations
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.pending import PendingGraphs
from graphscope._capture.updates.variables import fate_of
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.training import Losses, Mask

_MOST_LINES = 256
# Once a line has been backpropagated this often, and never dropped, it is no longer followed.
_TRUSTED_AFTER = 8
# Without any pass, freed graphs are looked for after this many losses.
_SETTLED_EVERY = 16
# A loss lies within a few nodes of the slice that it takes, and that within a layer of its rows.
_MOST_NODES, _LAST_LEAVES = 32, 4

_Slice = tuple[int, int, int]
"""The start and end of a part of an axis, and the length of that axis."""
_Rows = tuple[int, _Slice]
"""The bit of a parameter, and a slice of its first axis."""


@dataclass(eq=False)
class _Line:
    """What is known of one line that makes losses."""

    losses: Losses
    slices: set[_Slice] = field(default_factory=set)
    """The parts of larger tensors that its dropped losses were computed from."""
    is_idle: dict[_Rows, bool] = field(default_factory=dict)
    """Whether only those rows have lacked a gradient in every pass."""


class _Loss(TensorRef):
    """One scalar with a history."""

    line: _Line
    parameters: int
    is_read = False


class DroppedLosses(LateReader):
    """Keeps a `Losses` for each line, and measures the rows that only dropped losses feed."""

    gives = "findings about losses that train nothing"
    needs = (Log, Evaluations)
    is_wanted = staticmethod(Gradients.is_wanted)

    def __init__(self, context: Context, log: Log, evaluations: Evaluations) -> None:
        super().__init__(context)
        self._log, self._evaluations = log, evaluations
        self._lines: dict[int, _Line] = {}
        """By the id of the location, which tells two calls on one line apart."""
        self._settled: set[int] = set()
        """The ids of the locations that are no longer followed."""
        self._unread = context.tensors.column(Records(_Loss))
        self._graphs: PendingGraphs[_Loss] = PendingGraphs()
        self._dropped: Counter[_Line] = Counter()
        """How many each line has dropped since the last pass."""
        self._count = 0

    def after_call(self, call: Call) -> None:
        """Follow scalars. This runs for every call, so the usual one must leave at once."""
        is_scalar = call.number is not None and call.outputs and not call.outputs[0].dim()
        if unread := self._unread:
            for tensor in call.inputs:
                if loss := unread.pop(id(tensor), None):
                    loss.is_read = True
                    if is_scalar and loss.line.losses.location == call.location:
                        self._drop_part(loss, call)
        is_new = is_scalar and id(call.location) not in self._settled
        if is_new and call.location and not call.in_backward and self._evaluations.is_training:
            self._follow(call.outputs[0], call.location)

    def before_pass(self, run: Pass) -> None:
        reached = [loss.line for loss in self._graphs.take_reached(run)]
        self._count_dropped()
        for line in reached:
            line.losses.backpropagated += 1
            line.losses.passed_over += self._dropped.pop(line, 0)
        self._dropped.clear()

    def after_pass(self, run: Pass) -> None:
        if run.trains and self.context.options.gradients and not run.is_captured:
            for line in self._lines.values():
                if line.slices and (rows := dict(self._idle_rows(line, run.leaves.values()))):
                    self.read_later(run.draft, rows.values(), partial(_note_idle, line, rows))

    def step_ended(self, index: int) -> None:
        if not self._log.is_watching:
            self.calls_unseen()

    def calls_unseen(self) -> None:
        self._count_dropped()
        self._graphs.clear()
        self._unread.clear()

    def finish(self) -> None:
        self.calls_unseen()

    def facts(self) -> Iterable[Fact]:
        for losses in [line.losses for line in self._lines.values() if line.losses.dropped]:
            fate = fate_of(losses.location.stack)
            yield replace(losses, is_discarded=fate.is_discarded, reassigned_at=fate.reassigned_at)

    def _follow(self, output: Tensor, location: Location) -> None:
        if (line := self._lines.get(key := id(location))) is None:
            if len(self._lines) >= _MOST_LINES:
                return
            line = self._lines[key] = _Line(Losses(location, self._log.step))
        losses, origin = line.losses, self._log.known.of(output)
        if losses.backpropagated >= _TRUSTED_AFTER and not losses.dropped:
            self._settled.add(key)
        if origin is None:
            return
        self._count += 1
        if self._count % _SETTLED_EVERY == 0:
            self._count_dropped()
        loss = self._unread.start(output)
        loss.line, loss.parameters = line, origin.parameters
        if self._graphs.add(loss, output):
            if losses.backpropagated:
                line.slices.clear()
            elif 0 < losses.dropped <= _TRUSTED_AFTER:
                line.slices.update(_slices(torch_private.history(output)))

    def _drop_part(self, loss: _Loss, call: Call) -> None:
        """Forget a scalar that is only a part of what its line makes, or a running sum."""
        self._graphs.discard(loss)
        if loss.line.losses.location is not call.location:
            self._settled.add(id(loss.line.losses.location))

    def _count_dropped(self) -> None:
        for loss in self._graphs.take_freed():
            losses = loss.line.losses
            losses.dropped += 1
            self._dropped[loss.line] += 1
            losses.unread += not loss.is_read
            losses.parameters = Mask(losses.parameters | loss.parameters)

    def _idle_rows(self, line: _Line, leaves: Iterable[Tensor]) -> Iterator[tuple[_Rows, Tensor]]:
        """Yield, for each slice of a gradient, whether it is all zero while the rest is not."""
        sources = [leaf for leaf in leaves if self._log.bit(leaf) & line.losses.parameters]
        for leaf in sources[-_LAST_LEAVES:]:
            if (gradient := leaf.grad) is None or not torch_private.has_memory(gradient):
                continue
            for start, end, length in line.slices:
                if gradient.dim() and len(gradient) % length == 0:
                    with torch.no_grad(), torch_private.without_dispatch():
                        part = gradient.unflatten(0, (-1, length))[:, start:end]
                        is_idle = gradient.any() & ~part.any()
                    yield (self._log.bit(leaf), (start, end, length)), is_idle


def _note_idle(line: _Line, measured: dict[_Rows, Tensor], numbers: Numbers) -> None:
    for rows, is_idle in measured.items():
        line.is_idle[rows] = line.is_idle.get(rows, True) and bool(numbers(is_idle))
    line.losses.idle_passes += 1
    line.losses.idle_rows = Mask(sum({bit for (bit, _), idle in line.is_idle.items() if idle}))


def _slices(root: AutogradNode) -> Iterator[_Slice]:
    """Yield the parts of larger tensors that the nodes nearest to a loss have taken."""
    edges = deque([(root, 0)])
    for _ in range(_MOST_NODES):
        if not edges:
            return
        node, output = edges.popleft()
        if (part := _slice_of(node, output)) is None:
            edges += [edge for edge in node.next_functions if edge[0] is not None]
        elif 0 < part[1] - part[0] < part[2]:
            yield part


def _slice_of(node: AutogradNode, output: int) -> _Slice | None:
    def saved(name: str) -> int:
        """Read a saved integer. Torch gives negative ones as unsigned."""
        return int((getattr(node, SAVED + name) or 0) + 2**63) % 2**64 - 2**63

    kind = type(node).__name__.partition("Backward")[0]
    if kind in ("Slice", "Select"):
        length = getattr(node, SAVED + "self_sym_sizes")[saved("dim")]
        if kind == "Select":
            return saved("index") % length, saved("index") % length + 1, length
        return *slice(saved("start"), saved("end")).indices(length)[:2], length
    if kind in ("Split", "SplitWithSizes", "Unbind"):
        shapes = [metadata.shape for metadata in torch_private.output_metadata(node)]
        lengths = [1 if kind == "Unbind" else shape[saved("dim")] for shape in shapes]
        return sum(lengths[:output]), sum(lengths[: output + 1]), sum(lengths)
    return None
