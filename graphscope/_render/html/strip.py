"""A strip of steps: each one's time, node count and saved bytes, and where the graph changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphscope._data.step import Step
from graphscope._data.words import duration, plural, size

MOST_STEPS = 1000


@dataclass(frozen=True)
class Track:
    """One measure of every step. A height is a share of the peak, or None if unknown."""

    name: str
    peak: str
    heights: list[float | None]


@dataclass(frozen=True)
class Slot:
    """A step's place in the strip. Graphs are numbered from 1 in the order they first appear."""

    step: Step
    graph: int
    changed: bool
    follows_gap: bool
    description: str


@dataclass(frozen=True)
class Strip:
    slots: list[Slot]
    tracks: list[Track]
    left_out: int


def strip(steps: Sequence[Step]) -> Strip:
    """Lay out the strip, leaving out the middle of a very long run."""
    half = MOST_STEPS // 2
    shown = [*steps[:half], *steps[-half:]] if len(steps) > MOST_STEPS else steps
    tracks = [
        _track("backward", [step.backward_seconds for step in shown], duration),
        _track("forward", [step.forward_seconds for step in shown], duration),
        _track("nodes", [len(step.nodes) for step in shown], "{:,}".format),
        _track("saved", [step.saved_bytes for step in shown], size),
    ]
    return Strip(_slots(shown), tracks, len(steps) - len(shown))


def _slots(steps: Sequence[Step]) -> list[Slot]:
    numbers: dict[str, int] = {}
    slots = []
    for previous, step in zip([steps[0], *steps], steps, strict=False):
        graph = numbers.setdefault(step.fingerprint, len(numbers) + 1)
        changed = step.fingerprint != previous.fingerprint
        description = (
            f"Step {step.index}: backward {duration(step.backward_seconds)}, "
            f"forward {duration(step.forward_seconds)}, {plural(len(step.nodes), 'node')}, "
            f"{size(step.saved_bytes)} saved. Graph {graph}"
            + (f", changed since step {previous.index}." if changed else ".")
        )
        slots.append(Slot(step, graph, changed, step.index > previous.index + 1, description))
    return slots


def _track(name: str, values: Sequence[float | None], spell: Callable[..., str]) -> Track:
    peak = max((value for value in values if value is not None), default=None)
    return Track(name, spell(peak), [value and peak and value / peak for value in values])
