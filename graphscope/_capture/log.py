"""The log of calls, and the base of the probes that reduce calls to a few facts.

A run makes millions of calls from a few hundred places, so the log has a row for each place.
Rules read its rows as `recording.facts.of(CallSite)`.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.devices import Readout
from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.graph.node_facts import dtype_name, plain_shape
from graphscope._capture.pairings import Pairings
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import has_values, value_range
from graphscope._capture.torch_functions import call_name, functions, spelled_arguments
from graphscope._data.calls import CallSite, Measured, Operand
from graphscope._data.facts import Fact
from graphscope._data.ops import EXPECTS
from graphscope._data.step import Step

Numbers = Callable[[Tensor], Any]
"""Gives the values of a small tensor that has arrived on the host, as an array."""
_Kind = Literal["table", "uneven", "plain"]
"""A call brings a table of pairs into a graph, pairs tensors of different lengths, or neither."""
_Site = tuple[int, _Kind, int]
"""The hash of a function, what it does, and the id of the stack, which its row keeps alive."""

# More facts of one kind than anyone reads, from a program that makes new lines without end.
_MOST_FACTS = 64
# Recursion calls one function from any number of stacks.
_MOST_ROWS_OF_A_FUNCTION = 256
# A `cat` or a `_foreach` call can take thousands.
_MOST_OPERANDS = 4
# A loop over layers or heads can make a table many times in one step.
_MOST_TABLES_OF_A_SITE = 8
_MEASURED = functions(*EXPECTS)


class LateReader(Probe):
    """A probe that reads numbers from a device without waiting for it."""

    def read_later(
        self, draft: StepDraft, tensors: Iterable[Tensor], then: Callable[[Numbers], None]
    ) -> None:
        """Start copying small tensors to the host, and call `then` once they have arrived."""
        readout: Readout[int] = Readout()
        for tensor in tensors:
            readout.add(id(tensor), tensor)
        readout.send(draft.marks)
        draft.kept.setdefault(type(self), []).append((readout, then))

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        for readout, then in draft.kept.pop(type(self), ()) if device_is_done else ():
            rows = {k: row for copy in readout.read() for k, row in zip(*copy, strict=True)}
            then(lambda tensor, rows=rows: rows[id(tensor)])
        return step


class Reducer(LateReader):
    """A probe that boils what it sees down to a few facts, each under a key."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.found: dict[Any, Any] = {}

    def note(self, key: Hashable, fact: Fact, step: int) -> None:
        """Keep the first fact that is noted under a key, and the step that it is about."""
        if key not in self.found and len(self.found) < _MOST_FACTS:
            self.found[key] = fact
            self.context.keep_step(step)

    def facts(self) -> Iterable[Fact]:
        return self.found.values()


class _Unplaced(NamedTuple):
    """A row whose nodes are known only by their sequence numbers, until a pass reaches them."""

    last_node: int
    measured: dict[int, tuple[int | None, Tensor]]
    """By position, each measured input's node and its `value_range`."""


class _Waiting(dict[tuple[_Site, int], _Unplaced]):
    """The rows of one step, by their site and their turn among its calls."""


class CallLog(Reducer):
    """Logs the first call of each function from each stack of lines.

    Some losses take any values, whether or not they make sense. These are measured, and logged
    again at the second, fourth, eighth... call, which soon costs nothing.

    A place is also logged again when it begins to pair two tensors (see `pairings.py`). The latest
    calls that bring a table of pairs into a graph are logged until a pass goes through one.
    """

    gives = "the log of calls"
    needs = (ProvenanceTracker,)

    def __init__(self, context: Context, tracker: ProvenanceTracker) -> None:
        super().__init__(context)
        self._pairings = Pairings(tracker.known)
        self._calls: dict[_Site, int] = {}
        self._sites: Counter[Hashable] = Counter()
        self._placed_tables: set[_Site] = set()

    def after_call(self, call: Call) -> None:
        if call.region or call.in_backward:
            return
        function, has_nodes = call.function, call.number is not None
        may_pair = function in self._pairings.functions and call.outputs
        pairing = self._pairings.of(call) if may_pair else None
        kind: _Kind = "plain"
        if pairing and not pairing.is_even:
            kind = "uneven"
        elif pairing and has_nodes:
            kind = "table"
        site = hash(function), kind, id(call.location)
        is_measured = has_nodes and function in _MEASURED
        is_open = site not in self._placed_tables if kind == "table" else is_measured
        if (site in self._calls and not is_open) or call.draft is None:
            return
        if site not in self._calls:
            if self._sites[site[:2]] >= _MOST_ROWS_OF_A_FUNCTION:
                return
            self._sites[site[:2]] += 1
        self._calls[site] = turn = self._calls.get(site, 0) + 1
        if kind == "table":
            turn %= _MOST_TABLES_OF_A_SITE
        elif turn.bit_count() > 1:
            return
        self.found[site, turn] = CallSite(
            call_name(function),
            call.location,
            call.draft.index,
            spelled_arguments(call.args, call.kwargs),
            _operands(call.inputs),
            _operands(call.outputs),
            pairing=pairing,
        )
        if has_nodes:
            inputs = enumerate(call.inputs[:_MOST_OPERANDS] if is_measured else ())
            measured = {at: _measure(tensor) for at, tensor in inputs if has_values(tensor)}
            last_node = torch_private.next_sequence_nr() - 1
            call.draft.of(_Waiting)[site, turn] = _Unplaced(last_node, measured)

    def before_pass(self, run: Pass) -> None:
        for key, (last_node, measured) in run.draft.of(_Waiting).items():
            _, kind, _ = site = key[0]
            if (run.trains or kind == "table") and (row := run.row_numbered(last_node)) is not None:
                self.found[key] = replace(self.found[key], row=row)
                if kind == "table":
                    self._placed_tables.add(site)
                    self.context.keep_step(run.draft.index)
                for position, (node, summary) in () if run.is_captured else measured.items():
                    source = None if node is None else run.row_numbered(node)
                    fill = partial(self._add_values, key, position, source, summary)
                    self.read_later(run.draft, [summary], fill)

    def _add_values(
        self, key: Hashable, position: int, source: int | None, summary: Tensor, numbers: Numbers
    ) -> None:
        least, greatest, has_zeros, sums_to_one = numbers(summary).tolist()
        values = Measured(source, least, greatest, bool(has_zeros), bool(sums_to_one))
        inputs = list(self.found[key].inputs)
        inputs[position] = replace(inputs[position], values=values)
        self.found[key] = replace(self.found[key], inputs=tuple(inputs))


def _operands(tensors: Iterable[Tensor]) -> tuple[Operand, ...]:
    return tuple(
        Operand(plain_shape(torch_private.shape_of(t)), dtype_name(t.dtype), t.requires_grad)
        for t in [*tensors][:_MOST_OPERANDS]
    )


def _measure(given: Tensor) -> tuple[int | None, Tensor]:
    # The call has just asked for this node, so asking again changes nothing.
    node = torch_private.history(given, *torch_private.versions([given]))
    return node and torch_private.sequence_nr(node), value_range(given)
