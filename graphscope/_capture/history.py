"""The steps of a run, in bounded memory."""

from collections import deque
from collections.abc import Callable
from weakref import WeakValueDictionary

from graphscope._data.recording import DroppedSteps
from graphscope._data.step import Step
from graphscope._data.structure import Structure

FIRST_STEPS = 100
LAST_STEPS = 400
DISTINCT_GRAPHS = 100
NAMED_STEPS = 64
# Each of the four groups also stops at this many nodes, once it holds two steps.
MOST_NODES = 4_000_000


class _StepQueue:
    def __init__(self, room: int) -> None:
        self.steps: deque[Step] = deque()
        self._room = room
        self._nodes = 0

    @property
    def full(self) -> bool:
        count = len(self.steps)
        return count >= self._room or (count >= 2 and self._nodes >= MOST_NODES)

    def put(self, step: Step) -> None:
        self.steps.append(step)
        self._nodes += len(step.nodes)

    def take_oldest(self) -> Step:
        self._nodes -= len(self.steps[0].nodes)
        return self.steps.popleft()


class History:
    """Keeps whole the first and the last steps, the first of each graph, and those asked for.

    The step with the highest memory peak has a place of its own, which a higher one takes over.
    """

    def __init__(self) -> None:
        self.dropped: dict[str | None, DroppedSteps] = {}
        self._first = _StepQueue(FIRST_STEPS)
        self._distinct = _StepQueue(DISTINCT_GRAPHS)
        self._last = _StepQueue(LAST_STEPS)
        self._named = _StepQueue(NAMED_STEPS)
        self._highest: list[Step] = []
        self._highest_bytes = 0
        """Among the steps that are older than the last ones."""
        self._wanted: deque[int] = deque(maxlen=NAMED_STEPS)
        self._fingerprints: set[str] = set()
        self._structures: WeakValueDictionary[int, Structure] = WeakValueDictionary()

    @property
    def steps(self) -> list[Step]:
        middle = [*self._distinct.steps, *self._named.steps, *self._highest]
        middle.sort(key=lambda step: step.index)
        return [*self._first.steps, *middle, *self._last.steps]

    def keep(self, index: int) -> None:
        """Keep a recent or coming step, and the one before it. Earlier requests come first."""
        if index not in self._wanted:
            self._wanted.append(index)

    def shared(self, structure: Structure) -> Structure:
        """Return the one copy of this structure that all steps with it use."""
        known = self._structures.setdefault(hash(structure), structure)
        if known == structure:
            return known
        self._structures[hash(structure)] = structure
        return structure

    def add(self, step: Step) -> None:
        if not self._first.full:
            self._first.put(step)
            self._highest_bytes = max(self._highest_bytes, _peak(step))
            return
        while self._last.full:
            oldest = self._last.take_oldest()
            following = self._last.steps[0] if self._last.steps else step
            is_wanted = oldest.index in self._wanted or following.index in self._wanted
            if is_wanted and not self._named.full:
                self._named.put(oldest)
            elif _peak(oldest) > self._highest_bytes:
                for lower in self._highest:
                    self._retire(lower)
                self._highest, self._highest_bytes = [oldest], _peak(oldest)
            else:
                self._retire(oldest)
        self._last.put(step)

    def revise(self, revised: Callable[[Step], Step]) -> None:
        for queue in (self._first, self._distinct, self._named, self._last):
            queue.steps = deque(map(revised, queue.steps))
        self._highest = [*map(revised, self._highest)]

    def _retire(self, step: Step) -> None:
        """Keep a step that is no longer recent if its graph is new, and otherwise drop it."""
        if not self._fingerprints:
            self._fingerprints = {kept.fingerprint for kept in self._first.steps}
        if step.fingerprint in self._fingerprints:
            self._drop(step, step.fingerprint)
        elif self._distinct.full:
            self._drop(step, None)
        else:
            self._fingerprints.add(step.fingerprint)
            self._distinct.put(step)

    def _drop(self, step: Step, key: str | None) -> None:
        """Add a step to the summary of the dropped steps with this fingerprint."""
        seconds = step.backward_seconds or 0.0
        known = self.dropped.get(key) or DroppedSteps(key, 0, step.index, step.index, 0, 0, 0, 0)
        self.dropped[key] = DroppedSteps(
            fingerprint=key,
            count=known.count + 1,
            first=min(known.first, step.index),
            last=max(known.last, step.index),
            backward_seconds=known.backward_seconds + seconds,
            slowest_backward_seconds=max(known.slowest_backward_seconds, seconds),
            most_nodes=max(known.most_nodes, len(step.nodes)),
            most_saved_bytes=max(known.most_saved_bytes, step.saved_bytes or 0),
        )


def _peak(step: Step) -> int:
    return step.memory.peak_bytes if step.memory else 0
