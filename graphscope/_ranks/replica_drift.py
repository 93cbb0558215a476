"""replica_drift: weights that should be equal on two ranks come apart, and stay apart.

Each rank is held against the first. Weights should be equal if a wrapper or a placement says so, if
they began equal, or if they get the very same gradients.
"""

from collections.abc import Iterator
from typing import NamedTuple

from graphscope._data.collectives import POINT_TO_POINT, GroupLog, Wrapper
from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.rounding import SINGLE, rounding_in
from graphscope._data.values import SCHEDULER
from graphscope._data.words import listing, plural
from graphscope._findings.phrases import places
from graphscope._ranks.rank import Rank, are_equal
from graphscope._values.gaps import gaps
from graphscope._values.optimizers import changes
from graphscope._values.run import NO_ROW, Row

# Replicas are equal bit for bit, unless each rank computes their gradient with a kernel that is
# not deterministic.
APART = rounding_in(SINGLE)
_CAN_AVERAGE = ("all_reduce", "broadcast", "reduce_scatter", *POINT_TO_POINT)

_Copies = tuple[Row, Row]
"""One tensor, on the first rank and on the other."""


class _Reason(NamedTuple):
    words: str
    fix: str
    locations: tuple[Location | None, ...]
    severity: Severity = "warning"


def find(first: Rank, other: Rank) -> Iterator[Finding]:
    drifts: dict[str, tuple[_Reason, int | None, list[str]]] = {}
    pair = _Pair(first, other)
    for name, copies in pair.weights.items():
        steps = [*copies]
        equal = [step for step in steps if not _are_apart(*copies[step])]
        # Ranks that are brought together again do it on purpose.
        if equal != steps and equal == steps[: len(equal)]:
            since = max(equal, default=None)
            if reason := pair.reason(name, since, copies[steps[len(equal)]]):
                drifts.setdefault(reason.fix, (reason, since, []))[2].append(name)
    for reason, since, names in drifts.values():
        count = plural(len(names), "weight")
        when = "Throughout," if since is None else f"After step {since},"
        yield Finding(
            "replica_drift",
            reason.severity,
            f"the replicas of {count} drift apart: {{first}} from {{others}}",
            reason.fix,
            places(*reason.locations),
            f"{when} the ranks have other values for {listing(names, 3)}. {reason.words}",
            tuple(names),
            since,
        )


def _are_apart(one: Row, other: Row) -> bool:
    return not are_equal(one, other) and gaps(one.sums, other.sums, one.held).aligned > APART


class _Pair:
    """The first rank and one other."""

    def __init__(self, first: Rank, other: Rank) -> None:
        self.first, self.other = first, other
        wrappers = [w for w in first.recording.facts.of(Wrapper) if w.group in other.groups]
        self._wrappers = {name: wrapper for wrapper in wrappers for name in wrapper.parameters}
        names = [name for name, role in first.named if role == "weight"]
        self.weights = {name: self._copies(name, "weight") for name in names}

    def _copies(self, name: str, role: str) -> dict[int, _Copies]:
        """Return by step the rows that could be replicas, as they have one shape and placement."""
        ours, theirs = self.first.named[name, role], self.other.named[name, role]
        both = {step: (row, theirs[step]) for step, row in ours.items() if step in theirs}
        return {
            n: (a, b)
            for n, (a, b) in both.items()
            if (a.shape, a.placement) == (b.shape, b.placement)
        }

    def _gradients(self, name: str) -> dict[int, _Copies]:
        """Return the gradients that the weight was updated with, by an optimizer or by hand."""
        return self._copies(name, "applied" if self.first.named[name, "applied"] else "accumulated")

    def reason(self, name: str, since: int | None, apart: _Copies) -> _Reason | None:
        """Explain a weight that was last equal at step `since`, if ever, and is then `apart`."""
        start, began_equal = next(iter(self.weights[name].values()))[0], since is not None
        # A placement speaks only of its own mesh, so ranks outside it may hold other experts.
        is_declared = name in self._wrappers or (began_equal and start.placement is not None)
        # With accumulation, or after steps that were left out, the update is in a later step.
        updates = (pair for step, pair in self._gradients(name).items() if step >= (since or 0))
        if (gradients := next(updates, None)) is None:
            return _rewritten(apart) if is_declared else None
        if are_equal(*gradients) and (is_declared or not gradients[0].is_zero):
            if began_equal:
                return (
                    self._other_update(name, gradients) or _rewritten(apart) or _unseen(gradients)
                )
            # The biases of a layer's parts are added up, so they share their gradient.
            return _other_start(start) if len(start.shape) > 1 else None
        if began_equal and (edit := _edit(gradients)):
            return edit
        if is_declared or (began_equal and not start.is_constant):
            return self._never_averaged(name, start, gradients[0], is_declared=is_declared)
        return None

    def _other_update(self, name: str, applied: _Copies) -> _Reason | None:
        titles = [f"rank {rank.number}" for rank in (self.first, self.other)]
        if not (changed := [c.difference or c.words for c in changes(*applied, name, titles)]):
            return None
        setters = [source for row in applied for source in row.inputs if source.role == "optimizer"]
        setters.sort(key=lambda setter: setter.op != SCHEDULER)
        return _Reason(
            f"They get the same gradients, but the optimizers differ: {listing(changed)}.",
            "set up the optimizer alike on every rank, and step its scheduler on all of them, with "
            "the same figures.",
            tuple(row.location for row in (*setters, applied[0])),
        )

    def _never_averaged(
        self, name: str, weight: Row, gradient: Row, *, is_declared: bool
    ) -> _Reason | None:
        wrapper, step = self._wrappers.get(name), gradient.step.index
        backward = self.first.named[name, "accumulated"].get(step, gradient).location
        unheard = "Each rank keeps its own gradients, and"
        if wrapper and name in wrapper.cast:
            return _Reason(
                f"{unheard} they were cast or moved after DistributedDataParallel hooked them.",
                "cast and move the model first, and wrap it afterwards.",
                (_writer(weight).location, wrapper.location, backward),
            )
        if wrapper and name in wrapper.added:
            return _Reason(
                f"{unheard} they were added or unfrozen after DistributedDataParallel was built.",
                "finish the model before you wrap it, or wrap it again.",
                (wrapper.location, weight.location, backward),
            )
        if self._may_be_averaged_later(name, step):
            return None
        if wrapper and wrapper.bypassed_at:
            return _Reason(
                f"{unheard} the module is called without its DistributedDataParallel wrapper.",
                "call the wrapper, not its `.module`; put the whole step's work in `forward`.",
                (wrapper.bypassed_at, backward, wrapper.location),
            )
        if wrapper and wrapper.paused_at:
            return _Reason(
                f"{unheard} every forward pass ran under `no_sync()`.",
                "run the last forward and backward pass of each update outside `no_sync()`.",
                (wrapper.paused_at, backward),
            )
        fix = "average their gradients over the ranks before the update, as DDP does."
        words = f"{unheard} nothing was seen to average the weights."
        # If some weight is a true replica, the rest may be private on purpose.
        others = filter(None, (self._gradients(each).get(step) for each in self.weights))
        if is_declared or not any(are_equal(*pair) and not pair[0].is_zero for pair in others):
            return _Reason(words, fix, (backward, gradient.location))
        fix = f"nothing if each rank is to have its own; otherwise {fix}"
        return _Reason(
            f"{words} Other weights are kept equal.", fix, (weight.location, backward), "note"
        )

    def _may_be_averaged_later(self, name: str, step: int) -> bool:
        """Return whether a collective that could carry the weight ran later, as in local SGD.

        One that runs in every step has had its chance, unless the program does write the weight.
        """
        latest = max(self.first.named[name, "weight"].values())
        return any(
            site.collective.kind in _CAN_AVERAGE
            and (site.collective.elements or 0) >= latest.held
            and site.last_step >= step
            and (site.collective.kind in POINT_TO_POINT or not site.is_regular or _writer(latest))
            for log in self.first.recording.facts.of(GroupLog)
            for site in log.sites
        )


def _writer(weight: Row) -> Row:
    """Return the call outside an optimizer that gave the weight its values, if one did."""
    return weight.last_write if weight.last_write.role == "output" else NO_ROW


def _earlier_states(gradient: Row) -> list[Row]:
    """Return what the gradient was before each write to it, the latest first."""
    alike = [source for source in gradient.inputs if source.held == gradient.held]
    if gradient.role == "accumulated" or not alike:
        return []
    return [max(alike), *_earlier_states(max(alike))]


def _edit(gradients: _Copies) -> _Reason | None:
    """Find the calls that changed a gradient after it was equal on both ranks."""
    ours, theirs = map(_earlier_states, gradients)
    for a, b in ((a, b) for a in ours for b in theirs if are_equal(a, b) and not a.is_zero):
        writes = [*ours[: ours.index(a)][::-1], *theirs[: theirs.index(b)][::-1]]
        calls = listing([*dict.fromkeys(f"`{write.op}`" for write in writes)])
        return _Reason(
            "Their gradients were equal on the ranks, and were then changed on some only, or by "
            f"other amounts{calls and f', with {calls}'}.",
            "clip or scale the gradients on every rank, by a factor that all agree on.",
            tuple(row.location for row in (*writes, gradients[0])),
        )
    return None


def _rewritten(weights: _Copies) -> _Reason | None:
    if not (writers := [*filter(None, map(_writer, weights))]):
        return None
    return _Reason(
        f"They differ after `{writers[0].op}` wrote to them, outside an optimizer.",
        "make the same write on every rank, or broadcast the weights after it.",
        tuple(writer.location for writer in writers),
    )


def _unseen(applied: _Copies) -> _Reason:
    return _Reason(
        "They were last seen to get the same gradients, with the same settings.",
        "look for what differs by rank in the optimizer's state, or in the steps not recorded.",
        (applied[0].location,),
    )


def _other_start(weight: Row) -> _Reason:
    return _Reason(
        "They get the same gradients, but were not equal to begin with.",
        "broadcast the weights from one rank, or build the model from one seed on all.",
        (_writer(weight).location, weight.location),
    )
