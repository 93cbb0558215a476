"""Splits the program's own time into phases, some of which are only recognised afterwards."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import pairwise

from graphscope._data.time import Phase, PhaseTime

Stack = tuple[tuple[str, int], ...]
"""Files and line numbers, innermost first."""
Seconds = defaultdict[Phase, float]
Sampled = defaultdict[tuple[Phase, Stack], float]
_Stretch = tuple[float, Phase, float]
"""When a phase began, which one, and how long our own work had taken by then."""

# A run that never trains must not grow, so stretches older than this many can no longer change.
_MOST_OPEN = 256
_MOST_LISTED = 16
# One phase can last for hours, and its samples must not pile up meanwhile.
_MOST_SAMPLES = 4096


class OwnWork:
    """A context, which may be nested, that adds up the time spent inside it."""

    __slots__ = ("_clock", "_depth", "seconds", "since")

    def __init__(self, clock: Callable[[], float]) -> None:
        self.seconds = 0.0
        self.since: float | None = None
        self._clock, self._depth = clock, 0

    def begin(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self.since = self._clock()

    def end(self, *_: object) -> None:
        self._depth -= 1
        # Read once: any thread that calls a module comes through here, and may clear it meanwhile.
        if not self._depth and (since := self.since) is not None:
            self.seconds += self._clock() - since
            self.since = None

    __enter__, __exit__ = begin, end


class Timeline:
    """Contiguous stretches of time, each with a phase, and the samples that fell in each.

    Its clock stands still during graphscope's own work, which runs inside `with own_work`.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter, drag: float = 0.0) -> None:
        """`drag` is what each second of our own work slows the program by, to be left out too."""
        self._drag = drag
        self.own_work = OwnWork(clock)
        self.samples: deque[tuple[float, float, Stack]] = deque()
        """The time, weight and stack of each new sample. Another thread appends to it."""
        self._clock = clock
        self._stopped_at: float | None = clock()
        self._skipped = self._stopped_at
        self._open: list[_Stretch] = [(0.0, "start-up", 0.0)]
        self._seconds: Seconds = defaultdict(float)
        self._sampled: Sampled = defaultdict(float)

    def now(self) -> float:
        """Return the seconds that the program has run for itself."""
        work = self.own_work
        return (self._stopped_at or work.since or self._clock()) - self._skipped - work.seconds

    def start(self) -> None:
        if self._stopped_at is not None:
            self._skipped += self._clock() - self._stopped_at
            self._stopped_at = None

    def stop(self) -> None:
        self._stopped_at = self._stopped_at or self._clock()

    def enter(self, phase: Phase, since: float | None = None) -> float:
        """Begin a phase now, or at an earlier time in place of those since, and return when."""
        stretches, own = self._open, self.own_work.seconds
        began = max(self.now(), stretches[-1][0]) if since is None else max(since, stretches[0][0])
        while stretches and stretches[-1][0] >= began:
            own = stretches.pop()[2]
        stretches.append((began, phase, own))
        if len(stretches) > _MOST_OPEN:
            self._settle(_MOST_OPEN // 2)
        return began

    def add_sample(self, at: float, weight: float, stack: Stack) -> None:
        """Note the stack as it was at a time. Only the sampling thread may call this."""
        self.samples.append((at, weight, stack))
        if len(self.samples) > _MOST_SAMPLES:
            time, weight, stack = self.samples.popleft()
            phases = [phase for began, phase, _ in [*self._open] if began <= time]
            self._sampled[phases[-1] if phases else "other", stack] += weight

    def since(self, time: float) -> tuple[PhaseTime, ...]:
        """Return the recent stretches from a time until now, in order."""
        recent, end = [], self.now()
        for began, phase, _ in reversed(self._open[-_MOST_LISTED:]):
            if end > time:
                recent.append(PhaseTime(phase, max(end - max(began, time), 0)))
            end = began
        return tuple(reversed(recent))

    def _settle(self, count: int) -> None:
        """Add the oldest stretches to the totals, after which their phases are final."""
        end, samples = self._open[count][0], []
        while self.samples and self.samples[0][0] < end:
            samples.append(self.samples.popleft())
        self._add(self._open[: count + 1], samples, self._seconds, self._sampled)
        del self._open[:count]

    def totals(self) -> tuple[Seconds, Sampled]:
        """Return the seconds by phase, and the sampled seconds by phase and stack."""
        seconds, sampled = self._seconds.copy(), self._sampled.copy()
        stretches: list[_Stretch] = [*self._open, (self.now(), "other", self.own_work.seconds)]
        self._add(stretches, [*self.samples], seconds, sampled)
        return seconds, sampled

    def _add(
        self,
        stretches: list[_Stretch],
        samples: list[tuple[float, float, Stack]],
        seconds: Seconds,
        sampled: Sampled,
    ) -> None:
        """Add all stretches but the last, and the samples in each, to `seconds` and `sampled`."""
        for (end, _, own_after), (began, phase, own_before) in pairwise(reversed(stretches)):
            length = max(end - began, 0)
            # Long work of ours, such as a first import, cannot have slowed a short stretch by much.
            seconds[phase] += length - self._drag * min(own_after - own_before, length)
            while samples and samples[-1][0] >= began:
                _, weight, stack = samples.pop()
                sampled[phase, stack] += weight
