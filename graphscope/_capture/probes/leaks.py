"""Counts, after each step, how many steps' history is still alive."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import torch

from graphscope._capture import torch_private
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.graph.saved_tensors import SavedMemory
from graphscope._capture.graph.walk import walk
from graphscope._capture.provenance.leak_site import LeakSite
from graphscope._capture.provenance.records import Provenance
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import tensors_in
from graphscope._data.facts import Fact, Growth
from graphscope._data.location import Location


@dataclass
class _Series:
    """A count of live steps, as it changes over a run."""

    count: int = 0
    peak: int = 0
    was_reset: bool = False
    began: tuple[int, int] = (0, 0)
    """The check and the optimizer step at which it last started to rise."""
    grew: int = 0
    longest_wait: int = 0
    """The most checks that it took to get from one peak to the next."""
    stalled: bool = False
    """It has now stayed at or below its peak for at least as long."""
    updates: int = 0
    locations: tuple[Location | None, ...] = ()
    sizes: dict[int, tuple[int, float]] = field(default_factory=dict)
    """Live nodes and bytes, by count."""

    def update(self, count: int, check: int, updates: int) -> bool:
        """Take the count at a check, and return whether it is a new peak."""
        if count < self.count - 1 or (count <= 1 < self.count):
            self.was_reset |= self.count > 2
        if count <= 1 or not self.peak:
            self.began = check, updates
        self.count = count
        self.stalled = count <= self.peak and check - self.grew >= self.longest_wait
        if count <= self.peak:
            return False
        self.longest_wait = max(self.longest_wait, check - max(self.grew, self.began[0]))
        self.peak, self.grew, self.updates = count, check, updates - self.began[1]
        return True


class Leaks(Probe):
    """Counts the steps that one history spans, and those whose tensors from one line are alive."""

    gives = "findings about history that piles up"
    needs = (ProvenanceTracker,)

    def __init__(self, context: Context, provenance: ProvenanceTracker) -> None:
        super().__init__(context)
        self._provenance, self._known = provenance, provenance.known
        self._optimizers = provenance.parameters.optimizers
        self._site = LeakSite(provenance.known, context.lines)
        self._retained_at: Location | None = None
        self._chain, self._pile = _Series(), _Series()
        self._checks = 0
        self._awaited: set[Location | None] = set()

    def before_pass(self, run: Pass) -> None:
        if run.outer:
            return
        if run.keeps_graph:
            losses = filter(None, map(self._known.of, tensors_in(run.roots)))
            if any(loss.span >= 2 for loss in losses):
                self._retained_at = run.location
        elif self._pile.peak >= 2:
            numbers = run.graph.numbers
            if ((numbers >= 0) & (numbers < run.fresh_from)).any():
                self._excuse_awaited(run)

    def after_pass(self, run: Pass) -> None:
        """Check inside a loop around `autograd.grad`, whose turns can leak like steps."""
        if not (run.trains or run.outer or run.keeps_graph) and self._known.is_due:
            self._known.sweep(self._provenance.step - 1)
            self._check(final=False)

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        if draft.passes and self._known.is_swept:
            self._check(final=is_last)

    def pause(self) -> None:
        self._site.stop()

    def facts(self) -> Iterable[Fact]:
        return [self._fact(series) for series in (self._chain, self._pile) if series.peak >= 3]

    def _excuse_awaited(self, run: Pass) -> None:
        """Excuse the lines whose old history this pass is the first to use, as in REINFORCE."""
        old = [origin for origin, _ in self._alive() if origin.step <= self._provenance.step - 2]
        used = np.isin([origin.number - 1 for origin in old], run.graph.numbers)
        lines = Counter(origin.location for origin in compress(old, used))
        if awaited := {line for line, count in lines.items() if count > 1} - self._awaited:
            self._awaited |= awaited
            self._pile = _Series()

    def _check(self, *, final: bool) -> None:
        """Count what is alive, and look for the line that keeps it while a pile is young.

        At the end of a run the program may have let go of everything, which is no reset.
        """
        self._checks += 1
        alive = self._alive()
        origins = [origin for origin, _ in alive]
        unawaited = [origin for origin in origins if origin.location not in self._awaited]
        updates = max((optimizer.updates for optimizer in self._optimizers), default=0)
        for series, (count, locations) in (
            (self._chain, _chain(origins)),
            (self._pile, _pile(unawaited)),
        ):
            if final and count < series.count:
                continue
            if series.update(count, self._checks, updates):
                series.locations = locations
                if count - (series is self._chain) in (2, 3):
                    series.sizes[count] = _measure([tensor for _, tensor in alive])
        if not final and 2 <= self._pile.peak <= 4 and self._pile.grew == self._checks:
            self._site.watch(max(origin.step for origin in origins))
        else:
            self._site.stop()

    def _alive(self) -> list[tuple[Provenance, torch.Tensor]]:
        return [(o, t) for t, o in self._known.alive() if o.number and t.requires_grad]

    def _fact(self, series: _Series) -> Growth:
        """Describe a series, with the nodes and bytes that each step adds."""
        chained = series is self._chain
        nodes = size = None
        if series.sizes:
            sizes = [(0, (0, 0.0)), *series.sizes.items()]
            (low, before), (high, after) = sizes[-2:]
            nodes, size = ((b - a) / (high - low) for a, b in zip(before, after, strict=True))
        return Growth(
            chained=chained,
            locations=tuple(filter(None, series.locations)),
            steps=series.peak,
            updates=series.updates if any(o.updates for o in self._optimizers) else None,
            was_reset=series.was_reset,
            still_growing=not series.stalled or series.peak >= 16,
            retained_at=self._retained_at if chained else None,
            kept_at=() if chained else self._site.found,
            nodes_per_step=nodes,
            bytes_per_step=size,
        )


def _chain(origins: list[Provenance]) -> tuple[int, tuple[Location | None, ...]]:
    """Return the most steps that one tensor's history spans, and the lines behind it."""
    longest = max(origins, key=lambda origin: (origin.span, origin.number), default=None)
    return (0, ()) if longest is None else (longest.span + 1, (longest.joined_at, longest.location))


def _pile(origins: list[Provenance]) -> tuple[int, tuple[Location | None, ...]]:
    """Return the most steps that have a live tensor of one line, and such lines, last first."""
    steps, last = defaultdict(set), {}
    for origin in sorted(origins, key=lambda origin: origin.number):
        if origin.span < 2:
            steps[origin.location].add(origin.step)
            last[origin.location] = origin.number
    most = max(map(len, steps.values()), default=0)
    lines = [line for line in steps if len(steps[line]) == most]
    return most, tuple(sorted(lines, key=last.__getitem__, reverse=True))


def _measure(tensors: list[torch.Tensor]) -> tuple[int, float]:
    graph = walk(filter(None, map(torch_private.history, tensors)))
    memory = SavedMemory()
    memory.add(graph.nodes, loose=tensors)
    return len(graph.nodes), float(np.nansum(memory.columns()[0]))
