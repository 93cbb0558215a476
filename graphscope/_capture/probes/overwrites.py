"""Sees a saved tensor change without autograd noticing: through `.data`, or through NumPy.

In an audited step, what each node saves is summed as the node is made, and again before backward.
Without `gradients=True`, only a late write through `.data` starts an audit.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Size, Tensor
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.graph.walk import nodes_behind
from graphscope._capture.log import Numbers, Reducer
from graphscope._capture.probes.checksums import MOST_CHECKSUMS, differ, is_audited
from graphscope._capture.provenance.op_tables import SET_DATA, changed
from graphscope._capture.sums import checksum, has_values
from graphscope._capture.tensors import ByStorage, storage_of
from graphscope._capture.torch_functions import functions
from graphscope._capture.torch_private import (
    RAW_SAVED,
    AutogradNode,
    next_sequence_nr,
    sequence_nr,
)
from graphscope._data.facts import Overwrite
from graphscope._data.location import Location
from graphscope._data.rounding import LONG_SUM, SINGLE, rounding_in

_NUMPY = functions("numpy", "__array__")
_ALIASING = _NUMPY | functions("data") | {SET_DATA}
# Batch norm saves these and updates them unseen, but does not read them in training.
_UNREAD = (f"{RAW_SAVED}running_mean", f"{RAW_SAVED}running_var")
# The same values give the same sum, unless a device adds them up in another order.
_TOLERANCE = rounding_in(SINGLE, LONG_SUM)
# So many lines that write through `.data` each get an audit, of so many steps.
_MOST_TRIGGERS, _OWED_STEPS = 4, 2


class _Alias(NamedTuple):
    """A way into a storage that autograd does not watch."""

    location: Location | None
    """The line that wrote through it, or until then the one that made it."""
    is_numpy: bool
    written: int = -1
    """The number of the first node made after the write."""


class _Summed(NamedTuple):
    """A tensor as it was when a node saved it."""

    shape: Size
    checksum: Tensor


class Overwrites(Reducer):
    """Notes an `Overwrite` for each saved tensor whose checksum has changed by backward."""

    gives = "findings about saved tensors that changed unseen"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._room = MOST_CHECKSUMS * is_audited(context.options, 0)
        """How many more nodes to look at in this step."""
        self._summed: dict[int, dict[int, _Summed]] = {}
        """By the number of the node, and the position among what it has saved."""
        self._suspects: list[tuple[Overwrite, Tensor, Tensor]] = []
        """For the running pass, what to report if the two checksums differ."""
        self._aliases: ByStorage[_Alias] = context.tensors.column(ByStorage())
        self._last_write: _Alias | None = None
        self._last_update: tuple[int, Location | None] = -1, None
        self._triggers: set[Location | None] = set()
        self._owed = 0

    def after_call(self, call: Call) -> None:
        if call.in_backward:
            return
        if call.function in _ALIASING and call.inputs:
            tensor, is_numpy = call.inputs[0], call.function in _NUMPY
            known = self._aliases.get(tensor)
            if known is None or (is_numpy and known.written < 0):
                self._aliases[tensor] = _Alias(call.location, is_numpy)
        for tensor in changed(call):
            if tensor in self._aliases:
                self._last_write = _Alias(call.location, False, call.first_number)
                self._aliases[tensor] = self._last_write
        if self._room > 0 and call.number is not None:
            self._sum_saved(call, range(call.number, next_sequence_nr()))

    def after_update(self, optimizer: Optimizer) -> None:
        if self._summed:
            self._last_update = next_sequence_nr(), self.context.lines.here()

    def before_pass(self, run: Pass) -> None:
        if run.outer or run.is_captured:
            return
        write, self._last_write, numbers = self._last_write, None, run.graph.numbers
        if self._summed:
            self._suspects = list(self._sum_again(run))
        elif write and write.location not in self._triggers:
            is_late = ((numbers >= 0) & (numbers < write.written)).any()
            if is_late and len(self._triggers) < _MOST_TRIGGERS:
                self._triggers.add(write.location)
                self._owed = _OWED_STEPS

    def after_pass(self, run: Pass) -> None:
        """Compare the checksums, unless autograd has objected to the change itself."""
        if self._suspects and not run.outer:
            suspects, self._suspects = self._suspects, []
            if not run.draft.error:
                sums = (each for _, *both in suspects for each in both)
                self.read_later(run.draft, sums, partial(self._compare, suspects))

    def step_ended(self, index: int) -> None:
        is_due = self._owed > 0 or is_audited(self.context.options, index + 1)
        self._room, self._owed = MOST_CHECKSUMS * is_due, self._owed - 1
        if not is_due:
            self._summed.clear()

    def finish(self) -> None:
        self._summed.clear()

    def _sum_saved(self, call: Call, numbers: range) -> None:
        """Sum what the program can reach. The rest, such as a workspace, is the node's own."""
        reachable = set(map(id, map(storage_of, (*call.inputs, *call.outputs))))
        histories = map(torch_private.history, (*call.outputs, *call.written))
        for node in nodes_behind(histories, lambda node: sequence_nr(node) in numbers):
            self._room -= 1
            self._summed.setdefault(sequence_nr(node), {}).update(
                (position, _Summed(saved.shape, checksum(saved)))
                for position, saved in _readable(node)
                if id(storage_of(saved)) in reachable
            )

    def _sum_again(self, run: Pass) -> Iterator[tuple[Overwrite, Tensor, Tensor]]:
        for node, number in zip(run.graph.nodes, run.graph.numbers.tolist(), strict=True):
            summed = self._summed.get(number, {})
            for position, saved in _readable(node) if summed else ():
                # Sharding and offloading replace `.data`, with another shape or on another device.
                was = summed.get(position)
                if was and (was.shape, was.checksum.device) == (saved.shape, saved.device):
                    suspect = self._suspect(run, run.row_of[node], number, saved)
                    yield suspect, was.checksum, checksum(saved)

    def _suspect(self, run: Pass, row: int, number: int, saved: Tensor) -> Overwrite:
        """Describe the likeliest way in which a saved tensor has changed, if it has."""
        graph, alias = run.draft.graph, self._aliases.get(saved)
        suspect = Overwrite(run.draft.index, graph.ops[row], graph.locations[row])
        if alias and (alias.is_numpy or alias.written > number):
            way = "numpy" if alias.is_numpy else "data"
            return replace(suspect, written_at=alias.location, way=way)  # type: ignore[arg-type]
        if not saved.untyped_storage().resizable():
            return replace(suspect, way="numpy")
        if self._last_update[0] > number:
            return replace(suspect, written_at=self._last_update[1], way="optimizer")
        return replace(suspect, written_at=alias.location, way="data") if alias else suspect

    def _compare(self, suspects: list[tuple[Overwrite, Tensor, Tensor]], numbers: Numbers) -> None:
        for suspect, before, now in suspects:
            if differ(numbers(before), numbers(now), _TOLERANCE):
                self.note(suspect.written_at or suspect.saved_at, suspect, suspect.step)


def _readable(node: AutogradNode) -> Iterator[tuple[int, Tensor]]:
    """Yield the tensors that a node's backward will read, each after its position."""
    for position, (slot, value) in enumerate(saved_values(node)):
        if slot not in _UNREAD and isinstance(value, Tensor) and has_values(value):
            yield position, value
