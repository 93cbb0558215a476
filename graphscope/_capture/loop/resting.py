"""Stops following calls in the middle of a step, while the model runs over and over for nothing."""

from collections import Counter
from collections.abc import Hashable

from graphscope._capture.graph.walk import unobserved, walk
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_private import next_sequence_nr

# After this many calls from one line, more batches of an evaluation or a rollout show nothing new.
REPEATS = 4
# Graphs that an evaluation keeps are followed for longer, so that their growth can be seen.
REPEATS_WITH_GRAPHS = 16
# With only the latest of four calls alive, a quarter of the nodes are. A backward may await more.
MOST_ALIVE = 1 / 3


class Resting:
    """Counts a step's outermost module calls by their line. A call from a new line ends a rest."""

    def __init__(self) -> None:
        self.is_on = False
        self._calls: Counter[Hashable] = Counter()

    def count(self, line: Hashable, *, may_rest: bool = False) -> int:
        """Note a call, and return how many its line made before. If it may, rest on repeats."""
        earlier = self._calls[line]
        if self.is_on and not earlier:
            self.end()
        self._calls[line] = earlier + 1
        self.is_on |= may_rest and earlier >= REPEATS
        return earlier

    def module_called(self, line: Hashable, draft: StepDraft | None, *, evaluates: bool) -> None:
        earlier = self.count(line)
        is_due = earlier >= REPEATS and earlier.bit_count() == 1  # At each doubling.
        if is_due and draft and not self.is_on:
            self.is_on = (evaluates and earlier >= REPEATS_WITH_GRAPHS) or _is_mostly_dead(draft)

    def end(self) -> bool:
        """Start counting afresh, and return whether that ends a rest."""
        was_on, self.is_on = self.is_on, False
        self._calls.clear()
        return was_on


def _is_mostly_dead(draft: StepDraft) -> bool:
    """Return whether most of the step's nodes have been freed, so that no backward can use them."""
    with unobserved():
        alive = (walk(draft.live_histories()).numbers >= draft.first_number).sum()
    return bool(alive <= MOST_ALIVE * (next_sequence_nr() - draft.first_number))
