"""The user's code with the cost of each line, side by side for two variants."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import accumulate, groupby, zip_longest
from pathlib import PureWindowsPath
from textwrap import dedent

import numpy as np
from rapidfuzz.distance import Levenshtein

from graphscope._data.edits import Edits
from graphscope._data.hotspots import Hotspot, hotspots
from graphscope._data.location import Location
from graphscope._data.step import Step
from graphscope._render.html.catalog import Place
from graphscope._render.view import Mark, Scene
from graphscope._render.view.merge import label_pairs

Partners = Mapping[Location | None, Location]
"""For a line before, the line after that makes the same nodes."""

_ALIKE = 0.5


@dataclass(frozen=True)
class Line:
    """`location` is set for a line that something points at."""

    number: int
    text: str
    location: Location | None = None
    cost: Hotspot | None = None
    mark: Mark = Mark.SAME


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Lines of one file, in order."""

    file: str
    lines: list[Line]
    flagged: bool
    """Whether it holds an edit or a finding."""

    @property
    def seconds(self) -> float:
        return sum(line.cost.seconds or 0 for line in self.lines if line.cost)

    @property
    def place(self) -> Location:
        """The first line that something points at, which names the file and its package."""
        return next(line.location for line in self.lines if line.location)

    @property
    def name(self) -> str:
        return self.place.cell or PureWindowsPath(self.file).name


@dataclass(frozen=True)
class Spread:
    """An excerpt of each side, or None, and rows in which their like lines are level."""

    excerpts: tuple[Excerpt | None, ...]
    rows: list[tuple[Line | None, ...]]


@dataclass(frozen=True)
class SourceView:
    spreads: list[Spread]
    left_out: int
    timed: str
    """Which pass the times are of."""
    most_seconds: float
    most_bytes: float
    """What a full bar stands for, on both sides."""


def source_view(
    steps: Sequence[Step], scene: Scene, named: Sequence[Place], most_rows: int
) -> SourceView:
    """Show the lines behind a scene. Edits and findings come first, and then the slowest code."""
    rows = np.arange(len(scene.nodes), dtype=np.int32)
    graphs = [nodes for nodes, _ in scene.recorded(rows)]
    costs = [{s.location: s for s in hotspots(nodes, "line") if s.location} for nodes in graphs]
    marks = dict.fromkeys(named, Mark.SAME)
    for mark in Mark.CHANGED, Mark.REWIRED, Mark.REMOVED, Mark.ADDED:
        for side, (nodes, own) in enumerate(scene.recorded(rows[scene.marks == mark])):
            marks |= {Place(side, at): mark for at in nodes.structure.location.distinct(own) if at}
    sides = [
        [*_excerpts(step, costs[side], {at: m for (own, at), m in marks.items() if own == side})]
        for side, step in enumerate(steps)
    ]
    if scene.origins:
        found = side_by_side(sides[0], sides[1], _partners(scene.origins.edits))
    else:
        found = [Spread((one,), [(line,) for line in one.lines]) for one in sides[0]]
    found.sort(
        key=lambda spread: max((e.flagged, e.seconds) for e in spread.excerpts if e), reverse=True
    )
    shown = max(1, sum(count <= most_rows for count in accumulate(len(s.rows) for s in found)))
    spots = [spot for side in costs for spot in side.values()]
    return SourceView(
        # Code that is only quoted is kept so that links reach it, but it has the least to show.
        sorted(found[:shown], key=_is_only_quoted),
        len(found[shown:]),
        "forward" if scene.forward else "backward",
        max((spot.seconds or 0 for spot in spots), default=0) or 1,
        max((spot.saved_bytes or 0 for spot in spots), default=0) or 1,
    )


def _is_only_quoted(spread: Spread) -> bool:
    return not any(line and (line.cost or line.mark) for row in spread.rows for line in row)


def side_by_side(before: list[Excerpt], after: list[Excerpt], partners: Partners) -> list[Spread]:
    """Pair the code of two sides that makes the same nodes, or else that reads alike."""
    return [
        Spread(pair, list(_level(*(one.lines if one else [] for one in pair), partners=partners)))
        for pair in _paired(before, after, partners)
    ]


def _excerpts(
    step: Step, costs: Mapping[Location, Hotspot], marks: Mapping[Location, Mark]
) -> Iterator[Excerpt]:
    """Yield the code around one side's lines that have costs, or are edited or quoted."""
    files: dict[str, dict[int, Line]] = {}
    for place in {**costs, **marks}:
        code = step.sources.get(place.file, {})
        if place.file not in files:
            files[place.file] = {number: Line(number, text) for number, text in code.items()}
        text, mark = code.get(place.line, place.source or ""), marks.get(place, Mark.SAME)
        files[place.file][place.line] = Line(place.line, text, place, costs.get(place), mark)
    for file, lines in files.items():
        for _, numbers in groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0]):
            run = [lines[number] for _, number in numbers]
            texts = dedent("\n".join(line.text.expandtabs(4) for line in run)).split("\n")
            run = [replace(line, text=text) for line, text in zip(run, texts, strict=False)]
            if any(line.location for line in run):
                yield Excerpt(file, run, any(line.location in marks for line in run))


def _partners(edits: Edits) -> Partners:
    """Pair lines one to one by their matched nodes. A leaf merely has its first consumer's line."""
    partners: dict[Location | None, Location] = {}
    taken = set()
    for old, new in label_pairs(edits, "location", ~edits.before.structure.is_leaf):
        if old and new and old not in partners and new not in taken:
            partners[old] = new
            taken.add(new)
    return partners


def _paired(
    before: list[Excerpt], after: list[Excerpt], partners: Partners
) -> Iterator[tuple[Excerpt | None, Excerpt | None]]:
    """Yield each excerpt with the one that it faces, or with None."""
    homes = {line.location: excerpt for excerpt in after for line in excerpt.lines}
    links = Counter(
        (old, homes[partners[line.location]])
        for old in before
        for line in old.lines
        if line.location in partners
    )
    # Inserted lines can split an excerpt in two, so several of one file may face one.
    groups: dict[Excerpt, tuple[list[Excerpt], list[Excerpt]]] = {}
    for pair, _ in links.most_common():
        group = groups.get(pair[0]) or groups.get(pair[1]) or ([], [])
        for excerpt, members in zip(pair, group, strict=True):
            if excerpt not in groups and all(other.file == excerpt.file for other in members):
                members.append(excerpt)
                groups[excerpt] = group
    for first, (olds, news) in groups.items():
        if first is olds[0]:
            yield _joined(olds), _joined(news)

    others = [excerpt for excerpt in after if excerpt not in groups]
    for old in (excerpt for excerpt in before if excerpt not in groups):
        likeness = [_likeness(old, other) for other in others]
        best = max(likeness, default=0)
        yield old, others.pop(likeness.index(best)) if best >= _ALIKE else None
    yield from ((None, new) for new in others)


def _joined(excerpts: list[Excerpt]) -> Excerpt:
    lines = sorted((line for one in excerpts for line in one.lines), key=lambda line: line.number)
    return replace(excerpts[0], lines=lines, flagged=any(one.flagged for one in excerpts))


def _likeness(first: Excerpt, second: Excerpt) -> float:
    texts = [[text for line in one.lines if (text := line.text.strip())] for one in (first, second)]
    return Levenshtein.normalized_similarity(*texts) if all(texts) else 0


def _level(
    left: list[Line], right: list[Line], *, partners: Partners
) -> Iterator[tuple[Line | None, ...]]:
    """Yield rows in which partners and equal lines are level, as far as their order allows."""
    matched = set(partners.values())

    def key(line: Line, shared: Location | None) -> object:
        """A line without a partner goes by its text. A redacted one is like no other."""
        return shared or line.text.strip() or (object() if line.location else "")

    olds = [key(line, partners.get(line.location)) for line in left]
    news = [key(line, line.location if line.location in matched else None) for line in right]
    for tag, start, end, first, last in SequenceMatcher(None, olds, news, False).get_opcodes():
        if tag == "equal" or all(isinstance(k, str) for k in (*olds[start:end], *news[first:last])):
            yield from zip_longest(left[start:end], right[first:last])
        else:
            yield from ((line, None) for line in left[start:end])
            yield from ((None, line) for line in right[first:last])
