"""Chooses which steps are watched in depth, and which only lightly."""

from collections import Counter
from collections.abc import Callable, Hashable

from graphscope._capture.loop.timeline import Timeline
from graphscope._capture.progress import Progress
from graphscope._data.options import Options

# Rules that compare one update with the next need three to tell a habit from an accident.
BURST = 3
# A trial's first iterations. Gradients that die or explode at once have shown it by then.
TRIAL_OPENING = 12
# An iteration of more steps than this, as under long accumulation, counts as several.
MOST_STEPS_AN_ITERATION = 64
# How often each kind of occasion, such as an evaluation, earns a trial another burst.
OCCASIONS_OF_A_KIND = 2
# Torch's work of calling our hooks, and of refilling caches after them, cannot be timed. It is
# between a third and the whole of our own.
UNTIMED_FACTOR = 2


class Depths:
    """The policy. A step is recorded if the options select it and it is worth its cost.

    By default all are. A trial takes its first iterations, a burst each time their number doubles,
    and one on each new kind of occasion; that depends on no clock, so ranks and reruns agree.
    Under an overhead budget, a burst is taken whenever the budget allows one.
    """

    def __init__(
        self, options: Options, progress: Progress, timeline: Timeline, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when the next step turns out to be wanted after all."""
        self.adapts = options.trial or options.overhead is not None
        self._options, self._progress, self._timeline = options, progress, timeline
        self._owed = TRIAL_OPENING if options.trial else BURST
        """How many more iterations to watch in depth."""
        self._steps_in_iteration = 0
        self._next_doubling = 2 * TRIAL_OPENING
        self._occasions: Counter[Hashable] = Counter()
        self._deep_from = 0
        self._light_from: int | None = None
        self._coming = 0
        self._is_in_backward = False
        self._changed = changed
        self._burst_seconds = self._own_before_burst = 0.0
        """Our own work during the last burst, and before the current one."""

    def wants(self, step: int) -> bool:
        """Return whether a step is recorded. It answers for the open step and the next."""
        is_deep = step >= self._deep_from and (self._light_from is None or step < self._light_from)
        return is_deep and self._options.selects(step)

    def deepen(self, occasion: Hashable = None, step: int | None = None) -> None:
        """Watch the next few iterations in depth, and `step` too if its backward is about to run.

        A kind of occasion counts only the first few times.
        """
        if occasion is not None:
            self._occasions[occasion] += 1
            if self._occasions[occasion] > OCCASIONS_OF_A_KIND:
                return
        # The iteration that is under way may be nearly over.
        self._owed = max(self._owed, BURST + 1)
        self._go_deep(self._coming - (self._is_in_backward and step == self._coming - 1))

    def backward_called(self, index: int) -> None:
        """Note that this step's forward pass is over, so that only the next can be seen whole."""
        self._coming, self._is_in_backward = index + 1, True

    def step_ended(self, index: int) -> None:
        """Decide about the next step."""
        self._coming, self._is_in_backward = index + 1, False
        if not self.adapts:
            return
        if self.wants(index):
            self._steps_in_iteration += 1
            if self._steps_in_iteration >= MOST_STEPS_AN_ITERATION:
                self.iteration_ended()
        if self._owed <= 0 and self._light_from is None:
            self._light_from = self._coming
            self._burst_seconds = self._timeline.own_work.seconds - self._own_before_burst

    def iteration_ended(self) -> None:
        """Count an iteration towards the current burst, and begin the next burst if it is due."""
        self._owed -= self._steps_in_iteration > 0
        self._steps_in_iteration = 0
        if self._options.trial and self._progress.iteration + 1 >= self._next_doubling:
            self._next_doubling *= 2
            self._owed = max(self._owed, BURST)
        elif self._owed <= 0 and self._is_affordable():
            self._owed = BURST
        if self._owed > 0:
            self._go_deep(self._coming)

    def _go_deep(self, first: int) -> None:
        """Record the steps from this one on."""
        if self._light_from is not None:
            self._own_before_burst = self._timeline.own_work.seconds
            if self._light_from < first:
                self._deep_from = first
            self._light_from = None
            self._changed()

    def _is_affordable(self) -> bool:
        """Return whether the budget would still hold after another burst like the last."""
        share, timeline = self._options.overhead, self._timeline
        cost = UNTIMED_FACTOR * (timeline.own_work.seconds + self._burst_seconds)
        return share is not None and cost < share * timeline.now()
