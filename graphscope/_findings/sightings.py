"""Gathers the occasions on which a rule saw a mistake into one finding for each line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.training import Event, union
from graphscope._data.words import plural
from graphscope._findings.histories import Histories
from graphscope._findings.phrases import names, places, subject


class Mistake(NamedTuple):
    """The texts of a finding, with fields for `who`, `detail`, `times`, `updates` and `passes`.

    The log leaves out skipped steps and the middle of a long run, so a text that gives a count
    says that it is of what was watched.
    """

    message: str
    explanation: str
    fix: str
    severity: Severity = "warning"
    least: int = 1
    """On how many occasions it must be seen at one line."""


class Sighting(NamedTuple):
    """One occasion of a mistake. Its first location is the line to blame."""

    mistake: Mistake
    event: Event
    parameters: int
    locations: tuple[Location | None, ...]
    detail: object = ""


def stack_of(line: Location | None) -> tuple[Location, ...]:
    """Return a line with its callers, which tell apart the uses of one helper function."""
    return line.stack if line else ()


def gathered(kind: str, histories: Histories, sightings: Iterable[Sighting]) -> Iterator[Finding]:
    """Yield a finding for each mistake and line that was seen often enough."""
    alike = defaultdict(list)
    for sighting in sightings:
        alike[sighting.mistake, stack_of(next(iter(sighting.locations), None))].append(sighting)
    for (mistake, _), group in alike.items():
        times = len({sighting.event.time for sighting in group})
        parameters = histories.log.among(union(sighting.parameters for sighting in group))
        if times < mistake.least or ("{who}" in mistake.message and not parameters):
            continue
        words = {
            "who": subject(parameters),
            "updates": plural(times, "watched update"),
            "passes": plural(times, "watched pass", "watched passes"),
            "times": f"{times:,}",
            "detail": group[-1].detail,
        }
        yield Finding(
            kind,
            mistake.severity,
            mistake.message.format_map(words),
            mistake.fix,
            places(*group[-1].locations),
            mistake.explanation.format_map(words),
            names(parameters),
            group[0].event.step,
        )
