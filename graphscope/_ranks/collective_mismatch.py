"""collective_mismatch: the ranks of a group do not make the same collectives."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graphscope._data.collectives import POINT_TO_POINT, Collective, Group, GroupLog, Standstill
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.ranks import has_ended, ranks_named
from graphscope._data.recording import Recording
from graphscope._data.words import plural
from graphscope._findings.phrases import at, places

# For the other kinds, each rank may put in another number of elements.
_SAME_SIZE = ("all_reduce", "broadcast", "reduce", "reduce_scatter")
_MOST_LINES = 6
_FIX = (
    "make every rank reach the same collectives in the same order: keep them out of branches that "
    "depend on the rank or its data, and give all ranks the same number of batches."
)

_Key = tuple[Group, int]
"""A group, and how many of that name were destroyed before it."""


class _State(NamedTuple):
    """How a rank's recording ends."""

    stands_at: Location | None
    has_ended: bool
    is_cut_off: bool


@dataclass(frozen=True)
class _View:
    """A rank at the first collective on which its group disagrees. Ranks alike share one."""

    call: Collective | None
    state: _State


class CollectiveMismatch:
    """Is given each rank in turn, and then yields its findings."""

    def __init__(self) -> None:
        self._ranks: dict[_Key, dict[tuple[GroupLog, _State], list[int]]] = defaultdict(dict)
        self._uncountable: set[_Key] = set()

    def add(self, rank: int, recording: Recording) -> None:
        stands_at = next((still.location for still in recording.facts.of(Standstill)), None)
        state = _State(stands_at, has_ended(recording), recording.incomplete is not None)
        seen: Counter[Group] = Counter()
        for log in recording.facts.of(GroupLog):
            key = log.group, seen[log.group]
            seen[log.group] += 1
            # Outside Python, a backend's count may not tell a batch of sends from a collective.
            kinds = {site.collective.kind for site in log.sites}
            if None in kinds and not kinds.isdisjoint(POINT_TO_POINT):
                self._uncountable.add(key)
            # Without what may differ by right, the logs of sound ranks are equal and kept once.
            bare = GroupLog(log.group, log.count, tuple(map(_bare, log.latest)), ())
            self._ranks[key].setdefault((bare, state), []).append(rank)

    def findings(self) -> Iterator[Finding]:
        groups = [group for group in self._ranks if group not in self._uncountable]
        splits = [split for group in groups if (split := self._first_split(group))]
        blocked = {
            rank
            for _, views in splits
            for view, ranks in views.items()
            if view.call and view.state.stands_at
            for rank in ranks
        }
        for number, views in splits:
            made = [view for view in views if view.call]
            if len({_signature(view.call) for view in made if view.call}) > 1:
                yield _finding("the ranks make different collectives", number, views)
                continue
            behind = [(view, ranks) for view, ranks in views.items() if not view.call]
            waits = any(view.state.stands_at for view in made)
            is_hopeless = any(v.state.has_ended or blocked.issuperset(r) for v, r in behind)
            if is_hopeless and (waits or any(view.state.is_cut_off for view in made)):
                yield _finding("some ranks wait for a collective that others skip", number, views)
            elif waits:  # The others may be saving a checkpoint, and come in the end.
                yield _finding("some ranks were waiting for others", number, views, is_sure=False)

    def _first_split(self, group: _Key) -> tuple[int, dict[_View, list[int]]] | None:
        """Find the first collective that is not the same on all ranks, or that some lack."""
        logs = [log for log, _ in self._ranks[group]]
        known_from = max(log.count - len(log.latest) for log in logs)
        for number in range(known_from, max(log.count for log in logs)):
            calls = [log.at(number) for log in logs]
            # What torch made outside Python was of the right kind, if all ranks got past it.
            is_past = all(log.count > number + 1 for log in logs)
            known = (call for call in calls if not (is_past and call and call.kind is None))
            if len({call and _signature(call) for call in known}) > 1:
                views: dict[_View, list[int]] = defaultdict(list)
                for call, ((_, state), ranks) in zip(
                    calls, self._ranks[group].items(), strict=True
                ):
                    views[_View(call, state)] += ranks
                return number, views
        return None


def _bare(call: Collective) -> Collective:
    elements = call.elements if call.kind in _SAME_SIZE else None
    return Collective(call.kind, call.location, elements, call.in_backward)


def _signature(call: Collective) -> tuple[str | None, int | None]:
    """The line is no part of it: both branches of an `if` may well make the same collective."""
    return call.kind, call.elements


def _finding(
    message: str, number: int, views: dict[_View, list[int]], *, is_sure: bool = True
) -> Finding:
    ordered = sorted(views.items(), key=lambda item: (not item[0].call, len(item[1])))
    sentences = [_sentence(view, sorted(ranks)) for view, ranks in ordered[:_MOST_LINES]]
    return Finding(
        "collective_mismatch",
        "error" if is_sure else "note",
        message,
        _FIX if is_sure else f"nothing if they were to come; otherwise {_FIX}",
        places(*(_line(view) for view, _ in ordered)),
        f"After {plural(number, 'collective')} that the ranks of one group made together, "
        f"{'; '.join(sentences)}.",
    )


def _line(view: _View) -> Location | None:
    return (view.call and view.call.location) or view.state.stands_at


def _sentence(view: _View, ranks: list[int]) -> str:
    who, call, line = ranks_named(ranks), view.call, _line(view)
    if call is None:
        if view.state.has_ended:
            return f"{who} ran to the end of the program"
        return f"{who} stood{at(line)}" if line else f"{who} had made no further one"
    if call.kind is None:
        what = "a collective of backward's" if call.in_backward else "a collective inside torch"
    else:
        what = f"`{call.kind}`" + f" of {plural(call.elements or 0, 'element')}" * bool(
            call.elements
        )
    verb = "waited in" if line and view.state.stands_at == line else "began"
    return f"{who} {verb} {what}{at(line)}"
