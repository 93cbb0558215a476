"""Which call, weight, datum or random draw makes two forward passes part."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from graphscope._data.words import listing
from graphscope._values.agreement import CLOSE, NEAR
from graphscope._values.cause import Cause, Twins, contrast, other_precision, spelled
from graphscope._values.forward import Forward
from graphscope._values.gaps import UNRELATED, between, nearest
from graphscope._values.origins import other_data, other_draw, other_weight
from graphscope._values.run import HELD, NO_ROW, Row, first, is_copy, outputs

_FRACTION = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+")
# About as many calls as a layer takes when it is written out by hand.
_ONE_LAYER = 16
# A few operations in bfloat16 move a tensor by up to this.
_IN_16_BITS = 0.05
# Totals that are this close belong to the same numbers in another order.
_SAME_TOTALS = 1e-4
_MOST_CALLS_LISTED = 7


def cause_between(a: Forward, theirs: Sequence[Row], b: Forward, ours: Sequence[Row]) -> Cause:
    """Find the cause among the rows of each run that the other lacks."""
    twin, end = next(_near_twins(a, theirs, b, ours), (theirs[-1], ours[-1]))
    # A layer's result can be nearer to a later call's by chance: sin shrinks values as tanh does.
    if twin.op != end.op:
        if (layer := b.altered_twin(end)) in theirs:
            twin = layer
        elif (layer := a.altered_twin(twin)) in ours:
            end = layer
    theirs, ours = a.leading_to(twin, theirs), b.leading_to(end, ours)
    return _Stretch(a, _with_idle(a, theirs, ours[0]), b, _with_idle(b, ours, theirs[0])).cause()


def _near_twins(
    a: Forward, theirs: Sequence[Row], b: Forward, ours: Sequence[Row]
) -> Iterator[Twins]:
    """Yield rows that are nearly equal, and nearer to each other than to any other."""
    there, back = nearest(ours, theirs), nearest(theirs, ours)
    for row, (twin, gap, *_) in there.items():
        if twin and gap < min(NEAR, 2 * back[twin].gap) and b.kind(row) == a.kind(twin):
            yield Twins(twin, row)
    for row, (*_, twin, gap) in there.items():
        if gap < CLOSE and b.kind(row) == a.kind(twin):
            yield Twins(twin, row)


def _with_idle(side: Forward, rows: list[Row], other: Row) -> list[Row]:
    """Start a stretch with the call that stands for the other's first, if it changes nothing.

    The result of `x * 1.0` agrees, with the other run's `x`, and yet it belongs with `x * 0.5`.
    """
    entrances = (i for row in rows for i in side.graph[row] if side.agrees(i))
    twins = [*map(side.other.twin_of, side.other.graph[other])]
    idle = first(
        i
        for i in outputs(entrances)
        if i.op == other.op and i.arguments != other.arguments and i.changes_nothing
        if any(twin and is_copy(i, twin) for twin in twins)
    )
    return [idle, *rows] if idle and idle.op != rows[0].op else rows


class _Stretch:
    """The rows of each run from where they last agreed to where they are seen to differ.

    `twin` and `row` are the first of them that stand for each other.
    """

    def __init__(self, a: Forward, theirs: list[Row], b: Forward, ours: list[Row]) -> None:
        self.a, self.theirs, self.b, self.ours = a, theirs, b, ours
        self.twin, self.row = self._first_counterparts()
        self.is_same_call = self.twin.call == self.row.call
        self.sources = b.leading_to(self.row, ours)[:-1]

    def _first_counterparts(self) -> Twins:
        kinds: dict[object, list[Row]] = {}
        for row in self.theirs:
            kinds.setdefault(self.a.kind(row), []).append(row)
        for row in self.ours[:-1]:
            if (others := kinds.get(self.b.kind(row))) and row.measured:
                return Twins(first(o for o in others if o.op == row.op) or others[0], row)
        return Twins(self.theirs[-1], self.ours[-1])

    def cause(self) -> Cause:
        is_first = not self.sources and self.twin == self.theirs[0]
        is_input = self.is_same_call and self._odd_inputs and is_first
        if start := self._origin(*self._odd_inputs[0] if is_input else (self.twin, self.row)):
            return start
        rows, ends = self._ranked(), Twins(self.theirs[-1], self.ours[-1])
        gap, least, _ = between(*ends)
        return Cause(
            "forward",
            "precision" if self._is_precision else "call",
            rows,
            self._counterpart(rows[0]),
            self._words(),
            size=gap if gap < NEAR or least < _SAME_TOTALS else least,
            rounding=self.b.tolerance[ends.ours],
            shown_at=rows[0] if rows[0] in self.ours else self.row,
            ends=ends,
        )

    def _ranked(self) -> list[Row]:
        """Order the suspects. A call that only the second run makes comes before a shared one."""
        row, sources = self.row, outputs(self.sources)
        inputs = [odd.last_write for _, odd in self._odd_inputs]
        # Weights go wrong at the first call that differs, and a mask at the last.
        sources = [r for r in sources if r in self.b.weighted][:1] + sources[::-1]
        calls = {r.call for r in self.theirs}
        own = [r for r in outputs(self.ours) if r.call not in calls]
        constants = self._with_constant(own)
        if self.is_same_call:
            sources = sources or _idle_inputs(self.b, row)[::-1]
            # A tensor that the first run has too, as it is, was made rightly and is used wrongly.
            made_wrongly = [r for r in inputs[:1] if r not in self.b.aligned]
            return [*constants, *sources[:1], *made_wrongly, row, *inputs, *sources, *own]
        rest = [*sources[:1], *inputs, *own]
        if self.twin.op == row.op:
            return [row, *constants, *rest]
        last = own[-1:] if len(self.ours) <= _ONE_LAYER else []
        return [*constants, *(last if constants else []), row, *last, *rest]

    def _with_constant(self, rows: list[Row]) -> list[Row]:
        """Pick one call with an epsilon or a scale, if possible one that the other run lacks."""
        known = {number for row in self.theirs for number in _FRACTION.findall(row.arguments)}
        found = {row: {*_FRACTION.findall(row.arguments)} - {"0.0", "1.0"} for row in rows}
        return sorted(filter(found.get, rows), key=lambda row: found[row] <= known)[:1]

    @cached_property
    def _odd_inputs(self) -> list[Twins]:
        """Inputs that the other run has too, but in another order or for another use."""
        a, b, found = self.a, self.b, []
        ours, theirs = b.graph[self.row], a.graph[self.twin]
        in_step = self.is_same_call and len(ours) == len(theirs)
        nearby = [i for row in self.theirs[:_ONE_LAYER] for i in a.graph[row]]
        for place, row in enumerate(ours):
            others = [theirs[place]] if in_step else nearby
            is_joined = any(each.is_joined for each in (row, *others))
            apart = (between(row, other) for other in others)
            gap = min((g.likely if is_joined else g.aligned for g in apart), default=UNRELATED)
            if b.agrees(row) and gap > b.allowed(row):
                start = _first_rearranged(b, row)
                found.append(Twins(_first_rearranged(a, others[0]) if in_step else NO_ROW, start))
                found += [Twins(NO_ROW, row)] * (start != row)
        return found

    def _origin(self, twin: Row, row: Row) -> Cause | None:
        """Return the cause, if it is other weights, other random numbers or other data."""
        if not twin:
            return None
        if row.role in HELD:
            return other_weight(twin, row)
        if row.draw and twin.draw and row.draw != twin.draw:
            return other_draw(twin, row)
        if row in self.b.weighted or (row.module is not None and row.role != "data"):
            return None
        inputs = [*(odd for _, odd in self._odd_inputs), *self.b.graph[row]]
        return other_data(twin, row, *self._with_constant(self.ours), *self.sources[::-1], *inputs)

    def _counterpart(self, row: Row) -> Row:
        """Return the first run's row that does the job of one of ours."""
        if row == self.row and self.twin.op == row.op:
            return self.twin
        writes = (
            twin.last_write for twin, odd in self._odd_inputs if twin and row == odd.last_write
        )
        alike = (r for r in self.theirs if (r.op, r.count) == (row.op, row.count))
        # A twin whose call we make too, further on, does the job of that call.
        is_taken = self.is_same_call or any(r.op == self.twin.op for r in self.ours if r > row)
        return first(writes) or first(alike) or (self.theirs[0] if is_taken else self.twin)

    @property
    def _is_precision(self) -> bool:
        """Whether the dtypes differ, for the same op or with a gap that 16 bits could explain."""
        row, twin = self.row, self.twin
        is_same_op = twin.op == row.op and row.role != "read"
        is_slight = between(row, twin).aligned < _IN_16_BITS
        return twin.dtype != row.dtype and (is_same_op or is_slight)

    def _words(self) -> str:
        row, twin, both = self.row, self.twin, f"Both call {spelled(self.row)}"
        if self._is_precision:
            return other_precision(twin, row)
        if twin.op != row.op and (len(self.ours + self.theirs) > 2 or self.a.agrees(twin)):
            return (
                f"Since they last agreed, {_calls(self.theirs, self.ours)}.{self._unseen_words()}"
            )
        if not self.is_same_call:
            return contrast(twin, row)
        if words := _calls(_earlier(self.a, twin, self.theirs), _earlier(self.b, row, self.ours)):
            return f"Before {spelled(row)}, {words}."
        if self.sources or self.theirs[0] != twin:
            return f"{both}, but on other inputs."
        if self._odd_inputs:
            return f"{both}, but on another tensor, or on the same numbers in another order."
        if twin.is_joined or row.is_joined:
            return f"{both}, but its results for the parts of the batch do not add up to the whole."
        if not all(map(self.b.agrees, self.b.graph[row])):
            return f"{both}, and one of its inputs has no equal in {twin.title}."
        return (
            f"{both} on the same inputs, and the cause was not seen. It could be a setting, a "
            "cache such as autocast's, or another kernel."
        )

    def _unseen_words(self) -> str:
        """Give a range of lines where the second run writes out what is one call in the first."""
        whole = [*filter(self.a.takes_weight, self.theirs)]
        places = sorted({r.location for r in self.ours if r.location}, key=lambda p: p.line)
        is_range = len(places) > 1 and len({place.file for place in places}) == 1
        if len(whole) != 1 or len(self.ours) <= _ONE_LAYER or not is_range:
            return ""
        return (
            f" Nothing inside `{whole[0].op}` can be compared, so any line from {places[0]} to "
            f"{places[-1]} may be to blame."
        )


def _idle_inputs(side: Forward, row: Row) -> list[Row]:
    """List masks or indices that the other run lacks, with which a call just before did nothing.

    The result of such a call agrees, but only with the other run's copy of its input.
    """
    idle = (call for call in side.graph[row] if side.agrees(call) and call.changes_nothing)
    masks = (i for call in idle for i in side.graph[call] if i not in side.weighted)
    return sorted(outputs(side.differing(masks)))


def _earlier(side: Forward, row: Row, stretch: list[Row]) -> list[Row]:
    """List the rows of a stretch that lead to a row, and the calls before it that did nothing."""
    masks = {*_idle_inputs(side, row)}
    idle = (call for call in side.graph[row] if not masks.isdisjoint(side.graph[call]))
    return sorted({*side.leading_to(row, stretch)[:-1], *masks, *idle})


def _calls(*sides: Iterable[Row]) -> str:
    """Say what each run applies to its tensors in these rows, unless that is the same.

    "Applies", since a call that returns its input, as dropout does in eval mode, has no row.
    """
    made = [rows for side in sides if (rows := outputs(side))]
    calls = [[*dict.fromkeys(map(spelled, rows))] for rows in made]
    words = [
        f"{rows[0].title} applies {listing(own, _MOST_CALLS_LISTED)}"
        for rows, own in zip(made, calls, strict=True)
    ]
    if len(words) == 1:
        return f"only {words[0]}"
    return ", and ".join(words) if calls[:1] != calls[1:] else ""


def _first_rearranged(side: Forward, row: Row) -> Row:
    """Go back along rows that hold the same numbers, while the other run lacks their order."""
    while row not in side.aligned:
        source = first(i for i in side.graph[row] if i.count == row.count)
        if source in side.aligned or not side.agrees(source):
            break
        row = source
    return row
