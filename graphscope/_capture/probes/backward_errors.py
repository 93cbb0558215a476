"""Works out what led to an error of the autograd engine, while its graph is still at hand."""

import re
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.log import Reducer
from graphscope._capture.probes.backward_times import failed_at
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.tensors import ByStorage
from graphscope._capture.torch_functions import Function, call_name, tensors_in
from graphscope._data.facts import OPTIMIZER, Failure
from graphscope._data.location import Location
from graphscope._data.recording import Recording

# A loop may fill a tensor piece by piece, and the first write after it was saved is to blame.
_KEPT_WRITES = 256
_FREED = "through the graph a second time"
_NO_HISTORY = "does not require grad and does not have a grad_fn"
_MODIFIED = re.compile(
    r"modified by an inplace.* is at version (\d+); expected version (\d+)", re.S
)


class _Write(NamedTuple):
    """One call that changed a storage in place."""

    version: int
    """The tensor's version once it was written."""
    function: Function
    location: Location | None


class BackwardErrors(Reducer):
    """Notes a `Failure` for each pass that raises, from the recent writes and freed graphs."""

    gives = "explanations of autograd's errors"
    needs = (ProvenanceTracker,)

    def __init__(self, context: Context, provenance: ProvenanceTracker) -> None:
        super().__init__(context)
        self.explain: Callable[[Recording], str] | None = None
        """Words the note that an error gains. Rules do that, so it is handed in from above."""
        self._provenance = provenance
        self._writes: ByStorage[deque[_Write]] = context.tensors.column(ByStorage())
        self._freed: deque[tuple[NDArray[np.int64], Location | None]] = deque(maxlen=4)

    def after_write(self, call: Call) -> None:
        for tensor in call.written:
            write = _Write(torch_private.version(tensor), call.function, call.location)
            self._writes.setdefault(tensor, deque(maxlen=_KEPT_WRITES)).append(write)

    def after_pass(self, run: Pass) -> None:
        if run.error is None:
            if not (run.keeps_graph or run.outer):
                self._freed.append((run.graph.numbers, run.location))
        elif (failure := self._examine(run, run.error)) is not None:
            dated = replace(failure, step=run.draft.index)
            self.note(failure, dated, run.draft.index)
            if self.explain:
                about_it = Recording([], facts=[*self._provenance.facts(), dated])
                _show_with(run.error, self.explain(about_it))

    def _examine(self, run: Pass, error: BaseException) -> Failure | None:
        """Describe one of the three errors that the engine raises about a graph."""
        text = str(error) if isinstance(error, RuntimeError) else ""
        if _NO_HISTORY in text:
            return Failure("no history", run.location)
        if (position := failed_at(run)) is None:
            return None
        graph, row = run.draft.graph, int(run.rows[position])
        where = run.location, graph.ops[row], graph.locations[row]
        if match := _MODIFIED.search(text):
            saved = tensors_in([value for _, value in saved_values(run.graph.nodes[position])], 0)
            return self._with_writer(Failure("modified", *where), saved, *map(int, match.groups()))
        return self._with_reuse(Failure("freed", *where), run, position) if _FREED in text else None

    def _with_reuse(self, failure: Failure, run: Pass, failed: int) -> Failure:
        """Find the edges on which new nodes take up old history that leads to the freed node."""
        numbers, edges = run.graph.numbers, run.graph.edges
        old, freed_at = numbers < run.draft.first_number, None
        for earlier, location in self._freed:
            if numbers[failed] in earlier:
                old, freed_at = np.isin(numbers, earlier), location
                break
        old[failed] = True
        behind = {failed}
        seams = []
        for source, target in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
            if source in behind and old[target]:
                behind.add(target)
            elif source in behind:
                seams.append((source, target))
        lines = [run.draft.graph.locations[row] for row in run.rows.tolist()]
        return replace(
            failure,
            made_at=tuple(dict.fromkeys(filter(None, (lines[source] for source, _ in seams)))),
            reused_at=tuple(dict.fromkeys(filter(None, (lines[target] for _, target in seams)))),
            freed_at=freed_at,
            is_second_loss=all(numbers[target] < run.draft.first_number for _, target in seams),
        )

    def _with_writer(
        self, failure: Failure, saved: list[torch.Tensor], current: int, expected: int
    ) -> Failure:
        """Find the first write that took a saved tensor beyond the version that was expected."""
        suspects = [
            t for t in saved if not t.is_inference() and torch_private.version(t) == current
        ]
        # A saved output is a private alias of the tensor, with a version counter of its own.
        for tensor in suspects or saved:
            origin = self._provenance.known.of(torch_private.base_of(tensor))
            leaf = origin.parameters if origin is not None and origin.is_leaf_record else 0
            writes = self._writes.get(tensor) or ()
            if write := next((write for write in writes if write.version > expected), None):
                return _written(replace(failure, is_weight=bool(leaf)), write)
            if location := self._provenance.parameters.optimizer_location(leaf):
                return replace(failure, written_at=location, written_by=OPTIMIZER, is_weight=True)
        # For a node that hides what it saved, all that is left is the last write of that version.
        latest = () if saved else reversed(self._writes.items())
        write = next((w for _, writes in latest for w in writes if w.version == expected + 1), None)
        return _written(failure, write) if write else failure


def _written(failure: Failure, write: _Write) -> Failure:
    return replace(failure, written_at=write.location, written_by=call_name(write.function))


def _show_with(error: BaseException, explanation: str) -> None:
    """Add a note to an exception, which keeps its type and message."""
    text = f"\ngraphscope: {explanation}"
    if sys.version_info >= (3, 11):
        error.add_note(text)
    else:
        print(text, file=sys.stderr)
