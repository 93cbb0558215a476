"""Finds slices that are all that keeps a much larger tensor's memory alive."""

import sys
from functools import cache

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Call, Context, Pass
from graphscope._capture.log import Reducer
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import functions_having
from graphscope._capture.torch_private import TensorRef
from graphscope._data.facts import LoneView
from graphscope._data.location import Location

# Less than this is not worth a finding.
_LARGE_BYTES = 100_000
# The next step's first lines run before a step is closed, and their slices may be mere locals.
_OLD_STEPS = 2


class LoneViews(Reducer):
    """Follows a few slices from each line, and counts who else holds their storage."""

    gives = "findings about slices that hold memory"
    functions = functions_having("indexes", "aliases")
    sees_data = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._step = 0
        self._watched: dict[Location, list[tuple[TensorRef, int]]] = {}
        """The first two and the latest two slices of each line, with the step that made each."""

    def after_call(self, call: Call) -> None:
        if call.in_backward or call.location is None or not call.outputs:
            return
        view = call.outputs[0]
        if torch_private.is_plain(view) and (
            view.untyped_storage().nbytes() >= max(_LARGE_BYTES, 2 * view.nbytes)
        ):
            watched = self._watched.setdefault(call.location, [])
            watched.append((TensorRef(view), self._step))
            del watched[2:-2]

    def step_began(self, draft: StepDraft | None) -> None:
        self._step += 1

    def before_pass(self, run: Pass) -> None:
        if not run.outer:
            self._check(least_age=0)

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        self._check(least_age=0 if is_last else _OLD_STEPS)

    def finish(self) -> None:
        self._watched.clear()

    def _check(self, *, least_age: int) -> None:
        for line, watched in self._watched.items():
            watched[:] = [(ref, born) for ref, born in watched if ref() is not None]
            for ref, born in watched:
                age, view = self._step - born, ref()
                if age >= least_age and view is not None and _holders(view) in _when_alone():
                    was_old = line in self.found and self.found[line].outlives_steps
                    sizes = view.nbytes, view.untyped_storage().nbytes()
                    self.found[line] = LoneView(line, *sizes, age >= _OLD_STEPS or was_old)


@cache
def _when_alone() -> tuple[object, ...]:
    """Measure the `_holders` of lone slices, which differ between versions of torch and Python."""
    with torch.inference_mode(False), torch_private.without_dispatch():
        samples = [torch.empty(2, device="cpu")[:1], torch.empty(2, device="cpu")[:1].detach()]
    return tuple(map(_holders, samples))


def _holders(view: Tensor) -> tuple[int, ...]:
    """Count the references to a view's storage, and to its base."""
    base = torch_private.view_base(view)
    of_base = () if base is None else (torch_private.use_count(base), sys.getrefcount(base))
    return (torch_private.storage_use_count(view), *of_base)
