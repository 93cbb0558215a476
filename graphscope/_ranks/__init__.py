"""Compares the recordings of a distributed job's ranks.

Each file is read once, and only its timeline and its pace are kept. Then one file of each distinct
graph is read again, so memory follows the number of distinct graphs and not the number of ranks.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from graphscope._data.ranks import (
    Ending,
    GraphKey,
    Pace,
    RankGroup,
    Ranks,
    UnevenUse,
    graph_key,
    ranks_named,
    used_parameters,
)
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._diff import diff_steps
from graphscope._file import load
from graphscope._ranks.pace import pace_of, stragglers, typical
from graphscope._ranks.rank import count_in, ranks_of
from graphscope._ranks.timeline import Timeline

MOST_DIFFS = 4

_Members = tuple[int, ...]


def compare_ranks(files: Sequence[Path]) -> Ranks:
    timelines: dict[Timeline, list[int]] = defaultdict(list)
    endings: dict[tuple[int | None, str | None], list[int]] = defaultdict(list)
    file_of, killed, paces, world_size = {}, [], list[Pace](), None
    for file, rank in zip(files, ranks_of(files), strict=True):
        number, recording = rank.number, rank.recording
        file_of[number], world_size = file, world_size or count_in(recording, "world_size")
        timelines[timeline := Timeline.of(recording)].append(number)
        if timeline.open_ended:
            killed.append(number)
        else:
            endings[max(timeline.steps, default=None), _why_ended(recording)].append(number)
            paces += filter(None, [pace_of(number, recording)])
    if not (steps := sorted({step for timeline in timelines for step in timeline.steps})):
        raise ValueError("none of the files holds a step")
    tellingness = {step: _tellingness(step, timelines) for step in steps}
    shown = max(steps, key=tellingness.__getitem__)
    examples = {
        ranks: _step_of(file_of[ranks[0]], graph, shown)
        for ranks, graph in _by_graph(shown, timelines)
    }
    return Ranks(
        ranks=tuple(sorted(file_of)),
        world_size=world_size or None,
        missing=tuple(rank for rank in range(world_size or max(file_of)) if rank not in file_of),
        step=shown,
        differing_steps=tuple(step for step in steps if tellingness[step][0]),
        groups=tuple(_groups(examples)),
        uneven=tuple(_uneven(examples)),
        typical=typical(paces),
        stragglers=stragglers(paces),
        endings=tuple(sorted(Ending(tuple(sorted(r)), *how) for how, r in endings.items())),
        killed=tuple(sorted(killed)),
    )


def _why_ended(recording: Recording) -> str | None:
    last = next((step for step in reversed(recording.steps) if step.passes), None)
    if recording.incomplete and last and (last.error or last.backward_seconds is None):
        return f"{recording.incomplete} during backward"
    return recording.incomplete


def _tellingness(step: int, timelines: Mapping[Timeline, list[int]]) -> tuple[int, ...]:
    """Rank a step for showing. The first element says whether the graphs differ at it.

    Uneven parameters hang a job, and other differences may not. A hang comes last, unless a rank
    was not seen to get that far.
    """
    there = [(graph, t, ranks) for t, ranks in timelines.items() if (graph := t.at(step))]
    if len({graph for graph, _, _ in there}) < 2:
        return False, sum(len(ranks) for _, _, ranks in there), step
    is_uneven = len({graph.parameters for graph, _, _ in there}) > 1
    return True, is_uneven, all(step <= timeline.steps[-1] for _, timeline, _ in there), step


def _by_graph(
    step: int, timelines: Mapping[Timeline, list[int]]
) -> list[tuple[_Members, GraphKey]]:
    """Group the ranks: the largest group first, and in a tie that of the lowest rank."""
    members: dict[GraphKey | None, list[int]] = defaultdict(list)
    for timeline, ranks in timelines.items():
        members[timeline.at(step)] += ranks
    groups = ((tuple(sorted(ranks)), graph) for graph, ranks in members.items() if graph)
    return sorted(groups, key=lambda group: (-len(group[0]), group[0]))


def _step_of(file: Path, graph: GraphKey, number: int) -> Step:
    """Read the step itself, or else the nearest that has the same graph."""
    for step in sorted(load(file).steps, key=lambda step: abs(step.index - number)):
        if graph_key(step) == graph:
            return step
    raise ValueError(f"{file} changed while it was being read; try again")


def _groups(examples: Mapping[_Members, Step]) -> Iterator[RankGroup]:
    usual = next(iter(examples))
    for position, (ranks, step) in enumerate(examples.items()):
        names, is_diffed = (ranks_named(usual), ranks_named(ranks)), 0 < position <= MOST_DIFFS
        diff = diff_steps(examples[usual], step, names=names) if is_diffed else None
        yield RankGroup(ranks, step.fingerprint, len(step.nodes), len(used_parameters(step)), diff)


def _uneven(examples: Mapping[_Members, Step]) -> Iterator[UnevenUse]:
    used = {ranks: used_parameters(step) for ranks, step in examples.items()}
    by_users = defaultdict(list)
    for name in sorted(set.union(*used.values()) - set.intersection(*used.values())):
        by_users[frozenset(ranks for ranks in used if name in used[ranks])].append(name)
    for users, names in by_users.items():
        sides = (tuple(sorted(chain(*groups))) for groups in (users, used.keys() - users))
        yield UnevenUse(tuple(names), *sides)
