"""Leads a divergence with the changed line of source behind it.

The first call that differs often stands on a line that both versions share: it is given a number
that was computed elsewhere, or another tensor, or a line before it is gone. The candidates are the
statements that only one version has, and that a trace saw run before that call. The one that
reaches the call through the fewest assignments leads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from math import inf

from graphscope._compare.statements import Statement, statements_of
from graphscope._data.divergence import Divergence
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.words import listing
from graphscope._run.tracer import Trace

# Through more assignments than this, nearly every line of a program reaches every other.
_FARTHEST = 8


@dataclass(order=True)
class _Suspect:
    """A changed statement that ran. Suspects sort with the likeliest first."""

    is_unlinked: bool
    is_cleared: bool
    """Whether it builds graph, so that its values were compared, and did not point at it."""
    distance: float
    """How many assignments lie between it and the blamed lines. Below 1, it is one of them."""
    age: float
    name: str
    """What it sets on the way to the blamed lines."""
    statement: Statement = field(compare=False)


class _Version:
    """The source of one side, and when each of its statements first ran."""

    def __init__(self, trace: Trace, run: Recording) -> None:
        self.trace = trace
        self.lines = {file: text.split("\n") for file, text in sorted(trace.sources.items())}
        self.first_run = {
            each: min(trace.first_run.get((file, line), inf) for line in each.lines)
            for file in self.lines
            for each in statements_of(file, trace.sources[file])
        }
        self._graph_lines = {p for s in run.steps for p in s.nodes.structure.location.values}

    def places(self, statement: Statement) -> list[Location]:
        text = self.lines[statement.file]
        return [Location(statement.file, n, text[n - 1].strip()) for n in statement.lines]

    def suspects(self, blamed: Sequence[Statement], best: float) -> dict[Statement, _Suspect]:
        """Go back from the blamed statements to those that set what they read, and so on.

        `best` is the distance of the first, and the others follow it up to 1.
        """
        times = (self.trace.last_run.get((s.file, line), 0) for s in blamed for line in s.lines)
        end = max(times, default=0)
        ran = [each for each, time in self.first_run.items() if time <= end]
        links = {each: ((best + blamed.index(each)) / len(blamed), "") for each in blamed}
        for distance in range(1, _FARTHEST):
            wanted = {name for each in links for name in each.reads}
            linked = (each for each in ran if each not in links and each.sets & wanted)
            links |= {each: (distance, min(each.sets & wanted).text) for each in linked}
        found = {}
        for each in (each for each in ran if each in links or each.sets):
            gap, name = links.get(each, (inf, ""))
            is_cleared = gap >= 1 and not self._graph_lines.isdisjoint(self.places(each))
            found[each] = _Suspect(
                gap == inf, is_cleared, gap, end - self.first_run[each], name, each
            )
        return found

    def at(self, places: Sequence[Location | None]) -> list[Statement]:
        """List the statement at the user's own line of each place, and the first one's caller."""
        stacks = [[p for p in place.stack if not p.package] for place in places if place]
        lines = [p for stack in stacks for p in stack[:1]] + [p for s in stacks[:1] for p in s[1:2]]
        return [s for p in lines for s in self.first_run if s.file == p.file and p.line in s.lines]


def led_by_changes(
    divergence: Divergence, traces: Sequence[Trace], runs: Sequence[Recording]
) -> Divergence:
    """Put the changed line first, in the divergence and in the others that the traces cover."""
    old, new = map(_Version, traces, runs)
    hunks = [*_hunks(old, new)]
    others = (
        _led(other, old, new, hunks) if other.update == divergence.update else other
        for other in divergence.others
    )
    return replace(_led(divergence, old, new, hunks), others=tuple(others))


def _hunks(old: _Version, new: _Version) -> Iterator[list[Statement]]:
    """Yield statements of the first version together with those that replace them.

    All files are diffed as one, so that it does not matter what they are called.
    """
    same = {*old.trace.sources.values()} & {*new.trace.sources.values()}
    a, b = ([s for s in v.first_run if v.trace.sources[s.file] not in same] for v in (old, new))
    matcher = SequenceMatcher(None, [s.code for s in a], [s.code for s in b], autojunk=False)
    return (a[i:j] + b[k:m] for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal")


def _led(
    found: Divergence, old: _Version, new: _Version, hunks: list[list[Statement]]
) -> Divergence:
    ours = new.at(found.locations)
    # A blamed statement that the first version has too is as much to blame there.
    theirs = old.at([found.before]) + [s for o in ours for s in old.first_run if s.code == o.code]
    suspects = old.suspects(theirs, best=0.5) | new.suspects(ours, best=0)
    ran = [sorted(suspects[s] for s in hunk if s in suspects) for hunk in hunks]
    if not (ran := sorted(filter(None, ran))):
        return found
    (before, after), *rest = ((_line(h, old, new), _line(h, new, old)) for h in ran)
    line, best, others = after or before, ran[0][0], [str(b or a) for a, b in rest]
    if best.is_unlinked and others:
        words = f"Changed lines that had run by then: {listing([str(line), *others])}."
        return replace(found, explanation=f"{found.explanation} {words}")
    if not found.locations or after == found.locations[0]:
        return found
    side = found.names[bool(after)]
    place = line if str(line).startswith(f"{side}:") else f"{line} of {side}"
    words = f"{place} is part of the change, and was seen to run first."
    if best.name:  # It can be a string of the source, so it is quoted, which redaction takes out.
        words += f" It acts on {best.name!r}, on which the first difference depends in the source."
    words += f" Other changes that had run by then: {listing(others) or 'none'}."
    return replace(
        found,
        locations=tuple(dict.fromkeys(filter(None, (after, *found.locations)))),
        before=before,
        changed_line=line,
        explanation=f"{words} At {found.locations[0]}: {found.explanation}",
    )


def _line(hunk: list[_Suspect], own: _Version, other: _Version) -> Location | None:
    """Return the first new line of one version's likeliest statement in a hunk, if it has any."""
    for each in (suspect.statement for suspect in hunk if suspect.statement in own.first_run):
        known = {line.strip() for text in other.lines.values() for line in text}
        return min(own.places(each), key=lambda place: place.source in known)
    return None
