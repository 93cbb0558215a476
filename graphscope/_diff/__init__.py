"""Matches two graphs and says what differs. Pure functions over plain data."""

from collections import Counter

from graphscope._data.edits import Diff
from graphscope._data.step import Step
from graphscope._diff.backward import backward_edits
from graphscope._diff.forward import forward_edits
from graphscope._diff.regions import opened_edits


def diff_steps(
    before: Step,
    after: Step,
    *,
    names: tuple[str, str] = ("A", "B"),
    indicative: bool = True,
    loose: bool = False,
) -> Diff:
    """Compare two steps. `loose` ignores what torchviz omits: empty slots, output numbers."""
    from_end = _looks_truncated(before, after)
    backward = backward_edits(before.nodes, after.nodes, loose=loose, from_end=from_end)
    forward = inside = None
    if before.operations is not None and after.operations is not None:
        forward = forward_edits(before.operations, after.operations, backward)
    if backward.identical and before.nodes.regions and after.nodes.regions:
        inside = opened_edits(before.nodes, after.nodes)
    return Diff(before, after, backward, forward, names, indicative, loose, inside=inside)


def _looks_truncated(before: Step, after: Step) -> bool:
    """Say whether the smaller graph comes from just as much forward work.

    A loop whose state is detached halfway leaves the very graph of a loop half as long. Only the
    forward pass tells that its first turns were cut off, and not its last turns left out.
    """
    smaller, larger = sorted((before, after), key=lambda step: len(step.nodes))
    if len(smaller.nodes) == len(larger.nodes):
        return False
    if smaller.operations and larger.operations:
        return len(smaller.operations) >= len(larger.operations)
    calls, other_calls = (
        Counter(module.calls for module in step.module_calls.values() if module.calls > 1)
        for step in (smaller, larger)
    )
    return bool(calls) and calls == other_calls
