"""Keeps the training log of a run, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from graphscope._capture.events import Backward, Context, Probe
from graphscope._capture.provenance.parameters import KNOWN
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_private import all_parameters
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.training import EVERYONE, Event, Mask, TrainingLog, What, union

# An iteration makes about five events, so each end of a run keeps some 300 iterations.
FIRST_EVENTS = LAST_EVENTS = 1500
# From the middle it keeps the events around each change in the loop's routine, up to a limit.
_BEFORE_A_CHANGE, _AFTER_A_CHANGE, _MIDDLE_EVENTS = 32, 96, 1500
_MOST_CHANGES = 1024
# Only the first changes keep their steps whole, since other probes need that room too.
_KEPT_STEPS = 24
# A loop over parameters has fewer statements than this, so their events can be merged.
_MERGED_OVER = 16
_GAP = Event("unseen", EVERYONE)
_details = attrgetter("locations", "traits", "value", "detail", "optimizers")


class Log(Probe):
    """Takes events from the other probes of this package, which may also read its attributes."""

    gives = "findings about updates, evaluations and checkpoints"
    needs = (ProvenanceTracker,)

    def __init__(self, context: Context, tracker: ProvenanceTracker) -> None:
        super().__init__(context)
        self.known, self.table = tracker.known, tracker.parameters
        self.behind = self.table.behind
        self.step = self.time = 0
        self.has_trained = False
        self.is_watching = context.options.forward and context.wants(0)
        """Whether torch calls are seen. They are not, from the last pass before a skipped step."""
        self.latest: list[Event] = []
        """The last few events of the current time."""
        self._recent: deque[Event] = deque()
        self._earlier: list[Event] = []
        self._count = 0
        self._wanted: set[int] = set()
        """The numbers of the recent and coming events that lie near a change."""
        self._changes: set[object] = set()
        self._last_kind: object = None

    def bit(self, leaf: Tensor) -> int:
        """Return a leaf's bit in the table of parameters."""
        return self.table.enrol(leaf).parameters

    def mask(self, tensors: Iterable[Tensor]) -> int:
        """Return the leaves among these tensors, or behind them."""
        return union(map(self.behind, tensors))

    def mask_of(self, module: nn.Module) -> int:
        """Return all parameters of a module and its children."""
        return self.mask(all_parameters(module))

    def tick(self) -> int:
        """Begin a new occasion, and return its time."""
        self.time += 1
        self.latest.clear()
        return self.time

    def add(self, what: What, mask: int, *places: Location | None, **fields: Any) -> None:
        """Log an event. It joins an equal one if nothing has happened to its parameters since."""
        if what not in ("backward", "read"):  # Leaves without a bit of their own can only excuse.
            mask &= KNOWN
        if not mask and what not in ("clipped", "loaded"):  # These can miss their mark.
            return
        locations = tuple(filter(None, places))
        event = Event(what, Mask(mask), locations, step=self.step, time=self.time, **fields)
        equal = None
        for other in reversed(self.latest):
            if other.what == what and _details(other) == _details(event):
                equal = other
            if other.parameters & mask:
                break
        if equal is not None:
            equal.parameters = Mask(equal.parameters | mask)
            return
        self.latest.append(event)
        del self.latest[:-_MERGED_OVER]
        self._store(event)

    def step_began(self, draft: StepDraft | None) -> None:
        if draft is not None:
            if not self.is_watching:
                self.calls_unseen()
            self.step, self.is_watching = draft.index, self.context.options.forward

    def backward_called(self, backward: Backward, roots: Sequence[object]) -> None:
        self.has_trained = True

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: object) -> None:
        """Log a limit on the norm where no calls are followed, and `Gradients` is not there."""
        if not self.context.options.forward and isinstance(limit, int | float):
            place = self.context.lines.here()
            self.add("clipped", self.mask(parameters), place, value=limit, traits=("norm",))

    def step_ended(self, index: int) -> None:
        if self.is_watching and not self.context.wants(index + 1):
            self.is_watching = False
            self.calls_unseen()

    def calls_unseen(self) -> None:
        self.add("unseen", EVERYONE)

    def pause(self) -> None:
        self.calls_unseen()

    def facts(self) -> Iterable[Fact]:
        events = (*self._earlier, *map(copy, self._recent))
        table = self.table
        reached, written = Mask(table.reached & KNOWN), Mask(table.written & KNOWN)
        return [TrainingLog(table.labels(), events, reached, written, self.has_trained)]

    def _store(self, event: Event) -> None:
        """Append an event, and let the oldest recent one go unless it is worth keeping."""
        kind = event.what, event.location, event.traits
        change, self._last_kind = (self._last_kind, kind), kind
        if change not in self._changes and len(self._changes) < _MOST_CHANGES:
            self._changes.add(change)
            self._wanted.update(
                range(self._count - _BEFORE_A_CHANGE, self._count + _AFTER_A_CHANGE)
            )
            if len(self._changes) <= _KEPT_STEPS:
                self.context.keep_step(self.step)
        self._recent.append(event)
        self._count += 1
        if len(self._recent) <= LAST_EVENTS:
            return
        oldest, number = self._recent.popleft(), self._count - LAST_EVENTS - 1
        is_wanted = number in self._wanted and len(self._earlier) < FIRST_EVENTS + _MIDDLE_EVENTS
        self._wanted.discard(number)
        if number < FIRST_EVENTS or is_wanted:
            self._earlier.append(oldest)
        elif self._earlier[-1] is not _GAP:
            self._earlier.append(_GAP)
