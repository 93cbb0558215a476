"""Groups the steps of a recording by their graph."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from graphscope._data.recording import DroppedSteps, Recording
from graphscope._data.step import Step
from graphscope._data.structure import Structure
from graphscope._diff.layout import comparable
from graphscope._diff.rows import picked


@dataclass(eq=False)
class Variant:
    """The steps that have one graph and, where they were recorded, the same forward operations."""

    steps: list[Step] = field(default_factory=list)
    """Those that were kept whole."""
    dropped: list[DroppedSteps] = field(default_factory=list)
    runs: list[tuple[int, int]] = field(default_factory=list)
    """The first and last index of each stretch in which every recorded step belongs here."""
    scattered: bool = False
    """Whether its dropped steps lie among those of other variants, and so outside `runs`."""

    @property
    def count(self) -> int:
        return len(self.steps) + sum(group.count for group in self.dropped)


class _Stretch(NamedTuple):
    first: int
    last: int
    variant: Variant


def variants(recording: Recording, *, sizes: bool = True) -> list[Variant]:
    """List the usual variant, and then the others as they first appear.

    Without `sizes`, steps that differ only in their shapes are one variant. Dropped steps whose
    graphs were too many to list make a last variant that has no steps.
    """
    found = _grouped(recording.steps)
    for dropped in recording.dropped:
        alike = [v for v in found if v.steps and v.steps[0].fingerprint == dropped.fingerprint]
        if alike:
            _most_common(alike).dropped.append(dropped)
        else:
            found.append(Variant(dropped=[dropped]))
    if not sizes:
        found = _merged_across_sizes(found)
    _find_runs(found)
    usual = _most_common([variant for variant in found if variant.steps])
    return [usual, *(variant for variant in found if variant is not usual)]


def repeats(step: Step, run: Sequence[Step]) -> tuple[Step, ...]:
    """Return the other steps whose times can be set against this one's, node by node."""
    ours = step.nodes.structure
    return tuple(
        other
        for other in run
        if other is not step and other.passes == step.passes and not (step.error or other.error)
        if other.nodes.structure is ours or other.nodes.structure == ours
    )


def without_prelude(step: Step) -> Step:
    """The step without the operations that ran before its first module call or node.

    Those are the last step's logging and this one's loading, and the first step lacks some.
    """
    if step.operations is None:
        return step
    structure = step.operations.structure
    begun = structure.module.where(lambda path: path is not None)
    if not begun.any():
        return step
    begun |= structure.location.where(set(step.nodes.structure.location.values).__contains__)
    rows = np.arange(begun.argmax(), len(structure), dtype=np.int32)
    return replace(step, operations=picked([step.operations], rows))


def _grouped(steps: list[Step]) -> list[Variant]:
    """Sort steps into variants by their graph, and then by their forward operations."""
    # A fingerprint takes a second for a million nodes, and most runs have only one structure.
    several = any(step.nodes.structure is not steps[0].nodes.structure for step in steps)
    tally = cache(_tally)  # Steps that ran the same operations have equal structures.
    groups: dict[str, dict[Hashable, Variant]] = {}
    for step in steps:
        alike = groups.setdefault(step.fingerprint if several else "", {})
        if step.operations is None and alike:
            variant = _most_common(list(alike.values()))
        else:
            operations = without_prelude(step).operations
            key = None if operations is None else tally(operations.structure)
            variant = alike.setdefault(key, Variant())
        variant.steps.append(step)
    found = (variant for alike in groups.values() for variant in alike.values())
    return sorted(found, key=lambda variant: variant.steps[0].index)


def _merged_across_sizes(found: list[Variant]) -> list[Variant]:
    """Join the variants whose graphs differ only in their shapes."""
    merged: dict[Hashable, Variant] = {}
    for variant in found:
        graphs = (step.nodes.structure for step in variant.steps[:1])
        outline = tuple((graph.op, graph.dtype, graph.edges) for graph in graphs)
        family = merged.setdefault(outline, Variant())
        family.steps = sorted(family.steps + variant.steps, key=lambda step: step.index)
        family.dropped += variant.dropped
    return list(merged.values())


def _tally(operations: Structure) -> Hashable:
    """Which operations ran and how often, in whatever order."""
    names = "op", "shapes", "strides", "dtype", "arguments"
    operations = comparable(operations)
    rows = zip(*(getattr(operations, name).tolist() for name in names), strict=True)
    return frozenset(Counter(rows).items())


def _most_common(candidates: list[Variant]) -> Variant:
    """Pick the commonest variant, or of a tie the latest: first steps tend to be special."""
    return max(candidates, key=lambda v: (bool(v.steps[0].passes), v.count, v.steps[-1].index))


def _find_runs(found: list[Variant]) -> None:
    """Fill in each variant's `runs` and `scattered`."""
    kept = [_Stretch(step.index, step.index, v) for v in found for step in v.steps]
    dropped = [_Stretch(group.first, group.last, v) for v in found for group in v.dropped]
    for stretch in dropped:
        stretch.variant.scattered |= _is_shared(stretch, kept + dropped)
    solid = kept + [stretch for stretch in dropped if not stretch.variant.scattered]
    previous = None
    for first, last, variant in sorted(solid, key=lambda stretch: stretch.first):
        runs = variant.runs
        if variant is previous and not _is_shared(_Stretch(runs[-1][1], first, variant), dropped):
            runs[-1] = runs[-1][0], max(last, runs[-1][1])
        else:
            runs.append((first, last))
        previous = variant


def _is_shared(stretch: _Stretch, others: list[_Stretch]) -> bool:
    """Whether steps of another variant may lie inside a stretch."""
    return stretch.last - stretch.first > 1 and any(
        other.variant is not stretch.variant
        and other.first < stretch.last
        and stretch.first < other.last
        for other in others
    )
