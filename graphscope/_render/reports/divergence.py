"""Where two runs part: the verdict, the two lines, and what was seen."""

import math
from collections.abc import Iterator

from graphscope._data.divergence import Divergence
from graphscope._data.location import Location
from graphscope._data.words import listing, plural
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Listing, Note, Paragraph, Tone, Verdict
from graphscope._render.reports.cells import own_caller

_ORDINALS = ("first", "second", "third")
# Gaps are estimates, so only one that is this many times the first is called larger.
_FAR_LARGER = 3
_MOST_OTHERS = 6


@reporter.register
def _(result: Divergence) -> Iterator[Block]:
    yield Verdict(divergence_summary(result))
    yield from divergence_details(result)


def gap_text(gap: float) -> str:
    """Spell a relative gap, as 1.2e-4 or 35%."""
    if gap >= 0.01:
        return f"{100 * gap:.2g}%" if gap < 0.995 else f"{gap:.0%}"
    digits, power = f"{gap:.1e}".split("e")
    return f"{digits.removesuffix('.0')}e{int(power)}" if gap else "0"


def divergence_summary(result: Divergence) -> str:
    """Give the verdict: what became of the loss, where the runs part, and what matters more."""
    if result.found is None:
        answer = f"Cannot tell whether the runs give the same values. {result.explanation}"
        return _joined(_outcome(result), answer, result.resume)
    if not result.found:
        but = f", but for rounding of {gap_text(result.rounding)}" if result.rounding else ""
        answer = f"The runs give the same values over {plural(result.compared, 'step')}{but}."
        return _joined(answer, _outcome(result), result.resume)
    first = f"The runs part {_place(result)}"
    if result.size and result.size < 1 and result.rounding is not None:
        first += f" (rounding explains {gap_text(result.rounding)})"
    more = ""
    if larger := _far_larger(result):
        more = f"A larger difference enters {_place(larger)}{_what_differs(larger)}."
    elif result.others:
        more = f"They also differ in {plural(len(result.others), 'other way')}."
    first += "." if larger else f"{_what_differs(result)}."
    return _joined(_outcome(result), result.resume, first, more)


def _what_differs(result: Divergence) -> str:
    line = f", after the change at {result.changed_line}" if result.changed_line else ""
    return f"{line}: {result.difference}" if result.difference else line


def _outcome(result: Divergence) -> str:
    """Say what became of the loss. A single pass has no outcome."""
    if (outcome := result.outcome) is None or not outcome.iteration:
        return ""
    opening = f"After {plural(outcome.iteration + 1, 'iteration')} the loss is"
    first, second = f"{outcome.first:.4g}", f"{outcome.second:.4g}"
    if first == second:
        return f"{opening} {first} in both."
    apart = f", {gap_text(outcome.gap)} apart" if math.isfinite(outcome.gap) else ""
    return f"{opening} {first} in {result.names[0]} and {second} in {result.names[1]}{apart}."


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _far_larger(result: Divergence) -> Divergence | None:
    """Return the further difference that was measured to be far larger than the first, if any."""
    larger = (o for o in result.others if (o.size or 0) > _FAR_LARGER * (result.size or 1))
    return next(larger, None)


def _place(result: Divergence) -> str:
    """Say when, where and by how much: "in the first forward pass, in head, by 3%"."""
    text = _moment(result)
    if result.module:
        text += f", in {'module ' * result.module[0].isdigit()}{result.module}"
    if result.size and result.size < 1:
        text += f", by {gap_text(result.size)}"
    return text


def _moment(result: Divergence) -> str:
    done = result.update or 0
    if result.outside_training and result.phase == "forward":
        return "in a pass without backward" + f" after {plural(done, 'update')}" * bool(done)
    if result.kind == "gradient edit":
        return f"between backward and update {done + 1:,}"
    if result.phase == "start":
        return f"after {plural(done, 'update')}" if done else "at the start"
    if result.kind == "left out":
        return f"within the first {plural(done, 'update')}"
    if result.phase == "update" and not result.by_optimizer:
        return "where a weight is written" + f" after {plural(done, 'update')}" * bool(done)
    what = "update" if result.phase == "update" else f"{result.phase} pass"
    if done < len(_ORDINALS):
        return f"in the {_ORDINALS[done]} {what}"
    return f"in the {what} that follows {done:,} updates"


def blamed_lines(result: Divergence) -> list[tuple[Tone, str]]:
    """List the line before, the line after, and up to two others that may be to blame."""
    places = [*result.locations[:1], *(p for p in result.locations[1:] if p != result.before)]
    labels = ["after", "or", "or"]
    if result.changed_line:  # The other lines are where the change shows, and no rivals of it.
        is_gone = result.changed_line is result.before
        labels = ["shows"] if is_gone else ["after", "shows"]
    lines: list[tuple[Tone, str, Location]] = [
        ("after", label, place) for label, place in zip(labels, places, strict=False)
    ]
    if places and (own := own_caller(places[0])) and own not in places[:3]:
        lines.insert(1, ("after", "  from", own))
    if lines and result.before:
        lines.insert(0, ("before", "before", result.before))
    width = max((len(str(place)) for _, _, place in lines), default=0)
    return [
        (tone, f"{label:<6}  {place!s:<{width}}  {place.source or ''}".rstrip())
        for tone, label, place in lines
    ]


def _edits(result: Divergence) -> Iterator[str]:
    if count := result.harmless_edits:
        other = "other " * bool(result.found and result.phase != "update")
        edits = f"{plural(count, f'{other}edit')} to the graph change{'s' * (count == 1)}"
        yield f"{'' if result.unchecked_edits else 'The '}{edits} no value."
    if count := result.unchecked_edits:
        yield f"Not checked, as the values differ by then: {plural(count, 'later edit')}."


def _lines_and_words(result: Divergence, title: str) -> Iterator[Block]:
    if lines := blamed_lines(result):
        yield Listing(title, lines)
    if result.found and result.explanation:
        modules = listing(result.repeated_in)
        yield Paragraph(_joined(result.explanation, modules and f"That call is in {modules} too."))


def _differences(result: Divergence) -> Iterator[Block]:
    """Show the first difference and the others, led by one that is far larger than the first."""
    if larger := _far_larger(result):
        yield from _lines_and_words(larger, f"The largest, {_place(larger)}")
    yield from _lines_and_words(result, f"The first, {_place(result)}" if larger else "")
    others = [other for other in result.others if other is not larger]
    for other in others[:_MOST_OTHERS]:
        yield from _lines_and_words(other, f"Also {_place(other)}")
    if more := len(others[_MOST_OTHERS:]):
        yield Note(f"`others` holds {plural(more, 'more difference')}.")


def divergence_details(result: Divergence) -> Iterator[Block]:
    yield from _differences(result)
    if edits := " ".join(_edits(result)):
        yield Paragraph(edits)
    growth = [gap for gap in result.gaps if gap.phase == "update" and gap.size]
    if result.found is False and len(growth) > 1 and growth[-1].size > 10 * growth[0].size:
        yield Paragraph(
            f"Rounding grows as they train: the weights are {gap_text(growth[0].size)} apart after "
            f"update {growth[0].position:,}, and {gap_text(growth[-1].size)} after update "
            f"{growth[-1].position:,}. No line was seen to add more than rounding."
        )
    yield from map(Note, result.notes)
