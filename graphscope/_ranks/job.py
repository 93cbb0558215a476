"""Reads the files of a job's ranks as one recording."""

import glob
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from graphscope import _file
from graphscope._data.collectives import SplitDraw, UnevenCall
from graphscope._data.facts import Fact
from graphscope._data.finding import Finding
from graphscope._data.ignoring import Silencer
from graphscope._data.ranks import MERGED, NO_FILE, lone_rank, ranks_named
from graphscope._data.recording import Recording, revised
from graphscope._findings import distinct
from graphscope._ranks import overlapping_shards, replica_drift, same_samples
from graphscope._ranks.collective_mismatch import CollectiveMismatch
from graphscope._ranks.losses import MeanLoss
from graphscope._ranks.rank import Rank, ranks_of
from graphscope._ranks.tally import Tallies, Tally
from graphscope._ranks.wholes import merged_values

RULES = (replica_drift, overlapping_shards, same_samples)
"""Each has `find(first, other)`. Its messages leave `{who}`, `{first}` and `{others}` open."""

_RANK_FILE = re.compile(r"\.rank(\d+)\.gscope$")


def load(path: str | os.PathLike[str]) -> Recording:
    """Read a recording that `rec.save("run.gscope")` or `graphscope run` wrote.

    The name of a job, as it was given to `-o`, stands for the files of all its ranks. It needs
    neither torch nor the recorded code, and it runs nothing that a file holds.

    Raises:
        OSError: the file cannot be opened.
        ValueError: it is cut off, damaged, too large, from a newer graphscope, or no recording.
    """
    files = files_of_job(Path(path).expanduser()) if isinstance(path, str | os.PathLike) else []
    return merged(ranks_of(files)) if files else _file.load(path)


def files_of_job(name: Path) -> list[Path]:
    """Return the files of its ranks in order, unless a single process wrote to that name later."""
    pattern = f"{glob.escape(name.name.removesuffix('.gscope'))}.rank[0-9]*.gscope"
    ranks = {f: int(n[1]) for f in name.parent.glob(pattern) if (n := _RANK_FILE.search(f.name))}
    if name.is_file() and all(name.stat().st_mtime >= file.stat().st_mtime for file in ranks):
        return []
    return sorted(ranks, key=ranks.__getitem__)


def as_runs(recordings: Sequence[Recording]) -> list[Recording]:
    """Merge the recordings of a program's processes if they are the ranks of one job."""
    ranks = {int(each.environment["rank"]): each for each in recordings if lone_rank(each)}
    sizes = {each.environment["world_size"] for each in ranks.values()}
    has_twins = len(ranks) < sum(bool(lone_rank(each)) for each in recordings)
    if len(sizes) != 1 or has_twins:
        return list(recordings)
    return [
        merged(Rank(*item) for item in sorted(ranks.items())),
        *(each for each in recordings if not lone_rank(each)),
    ]


def merged(ranks: Iterable[Rank]) -> Recording:
    """Make one recording of all ranks: the first one's steps, with the values and findings of all.

    Only the first rank and the one being added need to be in memory.
    """
    first = next(others := iter(ranks))
    tallies, loss, collectives = Tallies(), MeanLoss(), CollectiveMismatch()
    own, findings = first.recording, first.recording.findings
    between: dict[Hashable, tuple[Finding, list[int]]] = {}
    reasons: dict[str | None, int] = {}
    lost: dict[str, None] = {}
    for rank in chain([first], others):
        recording = rank.recording
        tallies.add(rank)
        loss.add(recording)
        collectives.add(rank.number, recording)
        reasons.setdefault(recording.incomplete, rank.number)
        lost |= dict.fromkeys(recording.lost)
        if rank is not first:
            for finding in (finding for rule in RULES for finding in rule.find(first, rank)):
                key = finding.fix, finding.locations[:1] if finding.step is None else None
                between.setdefault(key, (finding, []))[1].append(rank.number)
            # Their nodes are numbered within graphs that the job does not show.
            findings = distinct([*findings, *(replace(f, node=None) for f in recording.findings)])

    steps = tallies.by_step()
    facts = [fact for step in steps.values() for fact in _differences(step, tallies.ranks)]
    values = merged_values(steps)
    environment = {name: fact for name, fact in own.environment.items() if name != "rank"}
    shown, ignored = Silencer().split([*collectives.findings(), *_named(first, between.values())])
    return revised(
        own,
        steps=[replace(s, values=values.get(s.index), loss=loss.of_step(s)) for s in own.steps],
        findings=distinct([*shown, *findings]),
        ignored=[*ignored, *own.ignored],
        incomplete=_why_incomplete(own, tallies.ranks, reasons),
        environment=environment | {MERGED: tallies.ranks.bit_count()},
        lost=tuple(lost),
        facts=[*map(loss.in_fact, own.facts), *facts],
    )


def _named(first: Rank, found: Iterable[tuple[Finding, list[int]]]) -> Iterator[Finding]:
    """Fill the ranks into the messages, and drop what values say after a loader has shown it."""
    said = set()
    for finding, ranks in found:
        message = finding.message.format(
            who=ranks_named([first.number, *ranks]),
            first=ranks_named([first.number]),
            others=ranks_named(ranks),
        )
        if message not in said or finding.step is None or finding.parameters:
            yield replace(finding, message=message)
        said.add(message)


def _why_incomplete(first: Recording, ranks: int, reasons: dict[str | None, int]) -> str | None:
    size = first.environment.get("world_size")
    everyone = (1 << (size if isinstance(size, int) else ranks.bit_length())) - 1
    if missing := _members(everyone & ~ranks):
        return ranks_named(missing) + NO_FILE
    return next((f"{reason} (rank {rank})" for reason, rank in reasons.items() if reason), None)


def _differences(tallies: Sequence[Tally], everyone: int) -> Iterator[Fact]:
    """Yield what adding up the ranks hides: the calls that they do not all make alike."""
    users = {source: user for user in tallies if user.is_trained_on for source in user.inputs}
    for tally in (t for t in tallies if t.role == "output" and t.is_trained_on):
        row, step = tally.row, tally.row.step.index
        feeds = users[tally].row.location if tally in users else None
        if tally.ranks != everyone:
            call = f"{row.op}({row.arguments})"
            yield UnevenCall(step, call, row.location, feeds, _members(tally.ranks))
        elif tally.odd_ranks and row.op != "getitem":  # Each rank takes its own slice.
            call = f"{row.op}({tally.odd_arguments})"
            yield UnevenCall(step, call, row.location, feeds, _members(tally.odd_ranks))
        if row.op and row.draw and tally.is_split:
            yield SplitDraw(step, row.op, row.location, not tally.draws_differ)


def _members(bits: int) -> tuple[int, ...]:
    return tuple(rank for rank, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")
