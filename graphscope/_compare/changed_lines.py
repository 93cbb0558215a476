"""Leads a divergence with the changed line of source behind it.

The first call that differs often stands on a line that both versions share: it is given a number
that was computed elsewhere, or another tensor, or a line before it is gone. The candidates are the
statements that only one version has, and that a trace saw run before that call. The one that
reaches the call through the fewest assignments leads.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from math import inf
from typing import NamedTuple

from graphscope._compare.statements import Name, Statement, statements_of
from graphscope._data.divergence import Divergence
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.words import listing, plural
from graphscope._run.tracer import Trace

# Through more assignments than this, nearly every line of a program reaches every other.
_FARTHEST = 8


class _Link(NamedTuple):
    """How a statement reaches the blamed lines: through how many others, and by which name."""

    distance: float
    name: Name | None = None


class _Source:
    """The statements of one version, and when each first ran."""

    def __init__(self, trace: Trace, run: Recording) -> None:
        self.trace = trace
        files = sorted(trace.sources.items())
        self.statements = [each for file, text in files for each in statements_of(file, text)]
        self.text = {line.strip() for _, text in files for line in text.split("\n")}
        self._graph_lines = {p for s in run.steps for p in s.nodes.structure.location.values}

    def first_run(self, statement: Statement) -> float:
        return min(self.trace.first_run.get((statement.file, n), inf) for n in statement.lines)

    def ran_before(self, places: Sequence[Location]) -> list[Statement]:
        """List the statements that ran before the last of these lines did."""
        end = max((self.trace.last_run.get((p.file, p.line), 0) for p in places), default=0)
        return [each for each in self.statements if self.first_run(each) <= end]

    def links(self, places: Sequence[Location]) -> dict[Statement, _Link]:
        """Go back from these lines to the statements that set what they read, and so on."""
        ran, found = self.ran_before(places), dict[Statement, _Link]()
        for rank, place in enumerate(places):
            for each in (s for s in ran if s.file == place.file and place.line in s.lines):
                found.setdefault(each, _Link(rank / len(places)))
        for distance in range(1, _FARTHEST):
            wanted = {name for each in found for name in each.reads}
            for each in (s for s in ran if s not in found and s.sets & wanted):
                found[each] = _Link(distance, min(each.sets & wanted))
        return {each: found.get(each, _Link(inf)) for each in ran if each in found or each.sets}

    def builds_graph(self, statement: Statement) -> bool:
        return any(Location(statement.file, n) in self._graph_lines for n in statement.lines)

    def place(self, statement: Statement, other: "_Source") -> Location:
        """Return the statement's first line that the other version lacks, or else its first."""
        text = self.trace.sources[statement.file].split("\n")
        places = [Location(statement.file, n, text[n - 1].strip()) for n in statement.lines]
        return next((place for place in places if place.source not in other.text), places[0])


Hunk = tuple[list[Statement], list[Statement]]
"""Statements of the first version, and those that the second has in their place."""


def led_by_changes(
    divergence: Divergence, traces: Sequence[Trace], runs: Sequence[Recording]
) -> Divergence:
    """Put the changed line first, in the divergence and in the others that the traces cover."""
    sources = [_Source(*side) for side in zip(traces, runs, strict=True)]
    hunks = _hunks(*sources)
    others = (
        _led(other, sources, hunks) if other.update == divergence.update else other
        for other in divergence.others
    )
    return replace(_led(divergence, sources, hunks), others=tuple(others))


def _hunks(old: _Source, new: _Source) -> list[Hunk]:
    """Diff all files as one, so that it does not matter what they are called."""
    same = {*old.trace.sources.values()} & {*new.trace.sources.values()}
    a, b = ([s for s in v.statements if v.trace.sources[s.file] not in same] for v in (old, new))
    matcher = SequenceMatcher(None, [s.code for s in a], [s.code for s in b], autojunk=False)
    return [(a[i:j], b[k:m]) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]


def _led(found: Divergence, sources: list[_Source], hunks: list[Hunk]) -> Divergence:
    blamed = _with_callers(filter(None, [found.before])), _with_callers(found.locations)
    # A line of the second run that the first has too is as much to blame there.
    texts = {place.source for place in blamed[1]}
    blamed[0].extend(p for p in _lines_run(sources[0]) if p.source in texts)
    links = [source.links(places) for source, places in zip(sources, blamed, strict=True)]
    ran = [[[s for s in hunk[side] if s in links[side]] for side in (0, 1)] for hunk in hunks]
    ran = [hunk for hunk in ran if any(hunk)]

    def remoteness(side: int, statement: Statement) -> tuple[bool, bool, float, int, float]:
        """The values of a line that builds graph were compared, and did not point at it."""
        distance = links[side][statement].distance
        is_cleared = distance >= 1 and sources[side].builds_graph(statement)
        return distance == inf, is_cleared, distance, -side, -sources[side].first_run(statement)

    def nearest(side: int, hunk: list[list[Statement]]) -> Statement | None:
        return min(hunk[side], key=lambda each: remoteness(side, each), default=None)

    def lines(hunk: list[list[Statement]]) -> list[Location | None]:
        return [(s := nearest(n, hunk)) and sources[n].place(s, sources[1 - n]) for n in (0, 1)]

    if not ran:
        return found
    ran.sort(key=lambda hunk: min(remoteness(n, each) for n in (0, 1) for each in hunk[n]))
    (before, after), side = lines(ran[0]), int(bool(ran[0][1]))
    link = min(links[n][each] for n in (0, 1) for each in ran[0][n])
    rest = [str(new or old) for old, new in map(lines, ran[1:])]
    if link.distance == inf and rest:
        words = f"Changed lines that had run by then: {listing([str(after or before), *rest])}."
        return replace(found, explanation=f"{found.explanation} {words}")
    if after and after in found.locations[:1]:
        return found
    words = f"{after or before} is only in {found.names[side]}"
    words = f"{after} was changed" if before and after else words
    words += f", and was seen to run before the runs part at {next(iter(found.locations), None)}."
    if link.name:
        words += f" The source leads from it to there through `{link.name.text}`."
    words += (
        f" So far, {plural(len(rest), 'other change')} had run ({listing(rest)})."
        if rest
        else " No other change had run by then."
    )
    return replace(
        found,
        locations=tuple(dict.fromkeys(filter(None, (after, *found.locations)))),
        before=before,
        explanation=f"{words} {found.explanation}",
    )


def _with_callers(places: Iterable[Location]) -> list[Location]:
    """List the user's own line of each place, and then the line that called the first."""
    stacks = [[p for p in place.stack if not p.package] for place in places]
    return [p for stack in stacks for p in stack[:1]] + [p for s in stacks[:1] for p in s[1:2]]


def _lines_run(source: _Source) -> Iterable[Location]:
    texts = {file: text.split("\n") for file, text in source.trace.sources.items()}
    for file, line in source.trace.first_run:
        yield Location(file, line, "".join(texts[file][line - 1 : line]).strip())
