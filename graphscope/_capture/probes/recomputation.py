"""Sees a checkpoint compute other values in backward than it did in forward."""

import sys
from collections import Counter, defaultdict
from functools import partial
from types import FrameType
from typing import NamedTuple

from torch import Tensor

from graphscope._capture.events import Call, Context, Pass
from graphscope._capture.log import Numbers, Reducer
from graphscope._capture.probes.checksums import MOST_CHECKSUMS, differ, is_audited
from graphscope._capture.sums import checksum, has_values
from graphscope._capture.torch_functions import call_name, functions_having
from graphscope._capture.torch_private import next_sequence_nr
from graphscope._data.facts import Recomputed
from graphscope._data.location import Location
from graphscope._data.options import Options
from graphscope._data.rounding import LONG_SUM, epsilon_of, rounding_in

# A custom backward may compute what it likes, but the same dropout should drop the same elements.
_DROPOUTS = functions_having("dropout")
# Without gradients torch may pick other kernels, and any earlier call may have been in 16 bits.
_TOLERANCE = rounding_in(epsilon_of("bfloat16"), LONG_SUM)


class _Result(NamedTuple):
    """A call in a checkpoint or a custom Function, with checksums of its input and its output."""

    kind: tuple[str, tuple[int, ...]]
    """The call, and the shape of its result."""
    location: Location | None
    checkpoint_at: Location | None
    is_custom: bool
    given: Tensor
    made: Tensor


class Recomputation(Reducer):
    """Takes checksums of the calls in checkpoints, in forward and again in backward."""

    gives = "findings about recomputation"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_auditing = is_audited(context.options, 0)
        self._since = 0
        """From the node of this number on, no forward result is missing."""
        self._forward: list[_Result] = []
        self._again: list[_Result] = []

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.gradients

    def after_call(self, call: Call) -> None:
        if not self._is_auditing or call.region or not (call.inputs and call.outputs):
            return
        if call.in_backward and (call.number is None or not self._forward):
            return
        frame = _checkpoint_frame()
        is_custom = call.function in _DROPOUTS and (call.in_backward or call.outer_location)
        given, made = call.inputs[0], call.outputs[0]
        if (frame or is_custom) and has_values(given) and has_values(made):
            outer = self.context.lines.of(frame) if frame else call.outer_location
            kind, sums = (call_name(call.function), tuple(made.shape)), map(checksum, (given, made))
            results = self._again if call.in_backward else self._forward
            results.append(_Result(kind, call.location, outer, frame is None, *sums))
            if len(results) > MOST_CHECKSUMS:
                self.finish()

    def watches_backward(self) -> bool:
        return bool(self._forward)

    def after_pass(self, run: Pass) -> None:
        if run.outer or not self._again:
            return
        again, self._again, numbers = self._again, [], run.graph.numbers
        if run.error is None and not ((numbers >= 0) & (numbers < self._since)).any():
            sums = (each for r in self._forward + again for each in (r.given, r.made))
            compare = partial(self._compare, run.draft.index, self._forward.copy(), again)
            self.read_later(run.draft, sums, compare)

    def step_ended(self, index: int) -> None:
        is_due = is_audited(self.context.options, index + 1)
        if not (is_due and self._is_auditing):
            self.finish()
        self._is_auditing = is_due

    def finish(self) -> None:
        """End the audit, and forget its results."""
        self._forward, self._again = [], []
        self._is_auditing, self._since = False, next_sequence_nr()

    def _compare(
        self, step: int, forward: list[_Result], again: list[_Result], numbers: Numbers
    ) -> None:
        """Note the first recomputed result that no call of its kind gave in forward."""

        def agree(first: Tensor, second: Tensor) -> bool:
            return not differ(numbers(first), numbers(second), _TOLERANCE)

        by_kind = defaultdict(list)
        for result in reversed(forward):
            by_kind[result.kind].append(result)
        counts = Counter(result.kind for result in again)
        for result in again:
            earlier = by_kind[result.kind]
            # With fewer of them, forward took another way, such as a fused kernel.
            is_comparable = len(earlier) >= counts[result.kind]
            if not is_comparable or any(agree(each.made, result.made) for each in earlier):
                continue
            twins = [each for each in earlier if agree(each.given, result.given)]
            if twins or not result.is_custom:
                twin = min(twins or earlier, key=lambda each: each.location != result.location)
                fact = Recomputed(step, result.kind[0], twin.location, twin.checkpoint_at)
                self.note(twin.checkpoint_at, fact, step)
                return


def _checkpoint_frame() -> FrameType | None:
    """Return the innermost running frame of torch's checkpoint."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != "torch.utils.checkpoint":
        frame = frame.f_back
    return frame
