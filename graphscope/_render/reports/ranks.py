"""The ranks of a job: who has which graph, what the odd ones do, and who is slow."""

from collections.abc import Iterator, Sequence

from graphscope._data.ranks import MERGED, WHOLE_JOB, Pace, RankGroup, Ranks, lone_rank, ranks_named
from graphscope._data.recording import Recording
from graphscope._data.words import duration, listing, plural, spans
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Table, Verdict, titled
from graphscope._render.reports.cells import ROWS
from graphscope._render.reports.diff import diff_details, diff_summary

_PARAMETER_ROWS = 20


@reporter.register
def _(job: Ranks) -> Iterator[Block]:
    is_open = job.identical and job.unseen
    doubt = f"Cannot tell about {ranks_named(job.unseen)}. " if is_open else ""
    yield Verdict(doubt + _verdict(job))
    if job.missing:
        of_all = f" of {job.world_size:,}" if job.world_size else ""
        count = f"{len(job.ranks):,}{of_all} ranks were read"
        yield Paragraph(f"Missing: {ranks_named(job.missing)} left no file here ({count}).")
    yield from _endings(job)
    if not job.identical:
        yield _groups(job.groups)
        yield from _uneven(job)
        for group in job.groups:
            yield from _odd_group(group)
    yield from _stragglers(job)
    yield from _notes(job)


def job_scope(recording: Recording) -> Iterator[Block]:
    """Say if a recording is a whole job, or only one of its ranks."""
    if lone := lone_rank(recording):
        yield Paragraph(f"This is only {lone}. {WHOLE_JOB}")
    elif count := recording.environment.get(MERGED):
        yield Paragraph(
            f"This is a job of {plural(int(count), 'rank')}. Findings and the loss are those of "
            "all ranks, and graphs and times those of the first."
        )


def _verdict(job: Ranks) -> str:
    usual, *odd = job.groups
    if job.identical:
        nodes = f"{plural(usual.nodes, 'node')} at step {job.step}"
        if len(usual.ranks) == 1:
            return f"Only {ranks_named(usual.ranks)} has a graph ({nodes}): nothing to compare."
        count = f"{len(usual.ranks):,}"
        if not job.unseen:
            count = "Both" if len(usual.ranks) == 2 else f"All {count}"
        return f"{count} ranks have identical graphs ({nodes})."
    others = sorted(rank for group in odd for rank in group.ranks)
    verb = "differs" if len(others) == 1 else "differ"
    return (
        f"At step {job.step} there are {len(job.groups):,} graphs: "
        f"{ranks_named(others)} {verb} from {ranks_named(usual.ranks)}."
    )


def _endings(job: Ranks) -> Iterator[Block]:
    if len(job.endings) > 1 or any(ending.reason for ending in job.endings):
        for ending in job.endings[:ROWS]:
            got = "recorded no step" if ending.step is None else f"got to step {ending.step}"
            reason = f": {ending.reason}" if ending.reason else ""
            yield Paragraph(f"{ranks_named(ending.ranks).capitalize()} {got}{reason}.")


def _groups(groups: Sequence[RankGroup]) -> Table:
    return Table(
        titled("Graphs", ROWS, len(groups)),
        ["rank count", "nodes", "parameters", "fingerprint", "which ranks"],
        [
            [
                *(f"{count:,}" for count in (len(group.ranks), group.nodes, group.parameters)),
                group.fingerprint,
                ranks_named(group.ranks),
            ]
            for group in groups[:ROWS]
        ],
        "rrrll",
    )


def _uneven(job: Ranks) -> Iterator[Block]:
    rows = [
        [name, ranks_named(use.used_by), ranks_named(use.unused_by)]
        for use in job.uneven
        for name in use.parameters
    ]
    if not rows:
        yield Paragraph("Every rank uses the same parameters, so DDP reduces the same gradients.")
        return
    title = titled("Parameters that only some ranks use", _PARAMETER_ROWS, len(rows))
    yield Table(title, ["parameter", "used by", "unused by"], rows[:_PARAMETER_ROWS], "lll")
    yield Paragraph(
        "DDP waits for every parameter's gradient from every rank, so this can hang it. "
        "Fix: take the same branch on all ranks, or pass find_unused_parameters=True."
    )


def _odd_group(group: RankGroup) -> Iterator[Block]:
    if (diff := group.diff) is None:
        return
    yield Verdict(f"From {diff.names[0]} to {diff.names[1]}")
    if diff.identical:
        yield Paragraph("The same operations run, but on other parameters.")
    else:
        yield Paragraph(diff_summary(diff))
        yield from diff_details(diff, costs=False)


def _stragglers(job: Ranks) -> Iterator[Block]:
    if (usual := job.typical) is None:
        return
    if not job.stragglers:
        yield Paragraph(
            f"No stragglers: a typical rank works {duration(usual.own_seconds)} a step."
        )
        return
    rows = [_pace_row(f"rank {pace.rank}", pace, usual) for pace in job.stragglers[:ROWS]]
    yield Table(
        titled("Stragglers", ROWS, len(job.stragglers)),
        ["who", "own work a step", "against typical", "between steps", "forward", "backward"],
        [*rows, _pace_row("typical", usual, usual)],
        "lrrrrr",
    )
    yield Note(
        "Own work runs until backward's last node begins; after that, ranks wait for each other. "
        "These are medians of host times, with no test of significance."
    )


def _pace_row(name: str, pace: Pace, usual: Pace) -> list[str]:
    ratio = f"{pace.own_seconds / usual.own_seconds:.1f}×" if usual.own_seconds else "?"
    parts = (pace.idle_seconds, pace.forward_seconds, pace.backward_seconds)
    return [name, duration(pace.own_seconds), ratio, *map(duration, parts)]


def _notes(job: Ranks) -> Iterator[Block]:
    if len(job.differing_steps) > 1:
        yield Note(f"The graphs differ at steps {spans(job.differing_steps)}.")
    if undiffed := [group for group in job.groups[1:] if group.diff is None]:
        examples = listing([f"rank {group.ranks[0]}" for group in undiffed])
        yield Note(
            f"Not diffed here: the graphs of {examples}. Use `graphscope diff` on the files."
        )
    if job.killed:
        yield Note(
            f"Killed or still running: {ranks_named(job.killed)}. Such a rank is taken to have "
            "kept the last graph that it saved, and is not timed."
        )
