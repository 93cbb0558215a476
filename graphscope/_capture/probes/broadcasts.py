"""Sees two tensors of the same length broadcast into a table of all their pairs.

The graph cannot show this: data that needs no gradient is not in it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, zip_longest

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import Function, call_name, functions, functions_having
from graphscope._data.facts import Fact, Pairing
from graphscope._data.location import Location

# Each line keeps a step whole, and a loop over layers or heads can repeat it in one step.
_MOST_LINES, _MOST_PER_LINE = 32, 8
_LOSSES = functions_having("compares")
# Their result need not be as large as the table that they make.
_HIDING: frozenset[Function] = _LOSSES | {torch.broadcast_tensors}
_BROADCASTING = (
    _HIDING | functions("min", "max") | (functions_having("elementwise") - functions_having("loss"))
)
_CARRYING = functions_having("rearranges", "aliases") | functions("__getitem__")
_WATCHED = _BROADCASTING | _CARRYING

_Site = tuple[Location | None, str]


class _Unplaced(dict[int, Pairing]):
    """By the number of the first node that the call made."""


class Broadcasts(Probe):
    gives = "findings about broadcasting"
    needs = (ProvenanceTracker,)

    def __init__(self, context: Context, provenance: ProvenanceTracker) -> None:
        super().__init__(context)
        self._found: dict[_Site, list[Pairing]] = {}
        """The pairings of each line, in the first pass that it reached."""
        self._uneven: set[_Site] = set()
        """Where tensors of different lengths were paired, so that equal ones are a coincidence."""
        self._known = provenance.known
        self._has_tables = False
        """Whether a table without history, such as a target, was ever marked in `_known`."""

    def after_call(self, call: Call) -> None:
        inputs, function = call.inputs, call.function
        if function not in _WATCHED or not call.outputs or call.in_backward:
            return
        is_table = self._has_tables and self._follow_table(call)
        if is_table or len(inputs) < 2 or function in _CARRYING:
            return
        if function in _HIDING or call.outputs[0].numel() not in map(Tensor.numel, inputs[:2]):
            for first, second in combinations(filter(torch_private.is_plain, inputs), 2):
                if _both_grow(first.shape, second.shape):
                    self._paired(call, first, second)
                    return

    def before_pass(self, run: Pass) -> None:
        fresh: dict[_Site, list[Pairing]] = {}
        for number, pairing in run.draft.of(_Unplaced).items():
            site = pairing.location, pairing.call
            has_room = site not in self._found and len(fresh.get(site, ())) < _MOST_PER_LINE
            if has_room and (row := run.row_numbered(number)) is not None:
                fresh.setdefault(site, []).append(replace(pairing, step=run.draft.index, row=row))
        if fresh and len(self._found) < _MOST_LINES:
            self._found |= fresh
            self.context.keep_step(run.draft.index)

    def step_is_long(self, draft: StepDraft) -> None:
        draft.of(_Unplaced).clear()

    def facts(self) -> Iterator[Fact]:
        for site, pairings in self._found.items():
            yield from () if site in self._uneven else pairings

    def _paired(self, call: Call, first: Tensor, second: Tensor) -> None:
        site = call.location, call_name(call.function)
        if site in self._found and first.numel() == second.numel():
            return
        if _lengths(first) != _lengths(second):
            self._uneven.add(site)
            return
        pairing = Pairing(
            *site,
            shapes=(tuple(first.shape), tuple(second.shape)),
            with_itself=first.data_ptr() == second.data_ptr(),
            axis_was_added=first.dim() == second.dim() or any(map(_has_new_axis, (first, second))),
            both_learn=first.requires_grad and second.requires_grad,
        )
        if call.number is not None:
            self._enters_graph(call, pairing)
        elif not pairing.with_itself:
            self._keep_table(call.outputs[0], pairing)

    def _follow_table(self, call: Call) -> bool:
        """Follow a table that has no history until it meets a prediction for each of its rows.

        One that is spread further, or meets anything else, is a grid or a mask.
        """
        for table in call.inputs:
            if (origin := self._known.of(table)) is None or (pairing := origin.pairing) is None:
                continue
            rows = math.prod(pairing.shapes[0])
            if call.number is None and call.outputs[0].numel() == table.numel():
                self._keep_table(call.outputs[0], pairing)
            elif all(tensor.numel() == rows for tensor in call.inputs if tensor.requires_grad):
                self._enters_graph(call, replace(pairing, used_at=call.location))
            return True
        return False

    def _keep_table(self, table: Tensor, pairing: Pairing) -> None:
        if origin := self._known.of(table):
            origin.pairing, self._has_tables = pairing, True

    def _enters_graph(self, call: Call, pairing: Pairing) -> None:
        if call.draft and call.number is not None:
            is_loss = call.function in _LOSSES and not call.outputs[0].dim()
            call.draft.of(_Unplaced)[call.number] = replace(pairing, by_loss=is_loss)


def _both_grow(first: torch.Size, second: torch.Size) -> bool:
    """Say whether each of two shapes is stretched to fit the other."""
    sizes = list(zip_longest(first[::-1], second[::-1], fillvalue=1))
    return any(a == 1 < b for a, b in sizes) and any(b == 1 < a for a, b in sizes)


def _lengths(tensor: Tensor) -> list[int]:
    return [size for size in tensor.shape if size != 1]


def _has_new_axis(tensor: Tensor) -> bool:
    """Say whether it is a view like `x[:, None]`. A linear layer's result can be a view too."""
    base = torch_private.view_base(tensor)
    return base is not None and base.shape.count(1) < tensor.shape.count(1)
