"""The memory peak: who holds it, how it moved, and what checkpoints would make of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphscope._data.blocks import Holder, by_kind, by_line, kinds_in
from graphscope._data.checkpoints import Plan, Prediction, checkpoint_code
from graphscope._data.memory import Memory, paired
from graphscope._data.module_paths import with_wildcards
from graphscope._data.step import Step
from graphscope._data.ways_to_fit import NOTABLE_WASTE, Way, WaysToFit, highest_step
from graphscope._data.words import duration, listing, module_name, plural, share, signed, size
from graphscope._diff.compiled import plain_path
from graphscope._diff.labels import line_text
from graphscope._render.dispatch import reporter
from graphscope._render.document import (
    Block,
    Code,
    Listing,
    Note,
    Paragraph,
    Table,
    Verdict,
    titled,
)
from graphscope._render.reports.cells import ROWS, place_cells

_WHEN = {
    "forward": "the forward pass",
    "backward": "backward",
    "update": "the update",
    "evaluation": "evaluation",
}
# A line is listed if what it holds moved by this share of the peak.
_NOTABLE = 0.005


@reporter.register
def _(memory: Memory) -> Iterator[Block]:
    yield Verdict(memory_summary(memory))
    yield from _holders(memory)
    for other in memory.others:
        yield Paragraph(memory_summary(other))
        yield from _holders(other)
    yield from map(Note, memory.notes)


@reporter.register
def _(prediction: Prediction) -> Iterator[Block]:
    change = _checkpoints(prediction)
    if prediction.batch_sizes:
        change = "batches of {1:,} in place of {0:,}".format(*prediction.batch_sizes)
    yield Verdict(f"With {change}, {_effect(prediction)}.")
    yield from _predicted(prediction)


@reporter.register
def _(plan: Plan) -> Iterator[Block]:
    budget = size(plan.budget_bytes)
    if plan.fits and not plan.paths:
        yield Verdict(f"The peak of {size(plan.peak_bytes)} already fits in {budget}.")
        return
    if plan.fits:
        yield Verdict(f"To fit in {budget}, use {_checkpoints(plan)}: {_effect(plan)}.")
    else:
        yield Verdict(
            f"Checkpointing cannot get this step down to {budget}. The lowest peak found is "
            f"{size(plan.peak_bytes)}, and {_dominant(plan.at_peak)}."
        )
        if plan.paths:
            yield Paragraph(f"With {_checkpoints(plan)}, {_effect(plan)}.")
    yield from _predicted(plan)


@reporter.register
def _(fit: WaysToFit) -> Iterator[Block]:
    budget = size(fit.budget_bytes)
    peak = f"Memory on {fit.device} peaks at {size(fit.peak_bytes)}, in step {fit.step}"
    if fit.ways:
        yield Verdict(f"{peak}. {plural(len(fit.ways), 'way')} to fit in {budget}, best first:")
        for number, way in enumerate(fit.ways, 1):
            yield from _way(f"{number}.", way)
    elif fit.lowest:
        yield Verdict(
            f"{peak}. No way was found to fit in {budget}: the lowest peak is "
            f"{size(fit.lowest.peak_bytes)}, and {_dominant(fit.at_lowest)}."
        )
        if fit.lowest.actions:
            yield from _way("To reach that:", fit.lowest)
        yield from _table("Largest holders at the lowest peak", fit.at_lowest)
    else:
        yield Verdict(f"{peak}, and so already fits in {budget}.")
    yield from map(Note, fit.notes)


def memory_summary(memory: Memory, step: str = "The step") -> str:
    """Say in a sentence when memory peaks or runs out, and which kinds hold it."""
    peak = memory.peak
    if memory.ran_out_at is not None:
        held = memory.at(memory.ran_out_at)
        total = size(sum(holder.bytes for holder in held))
        return f"{step} ran out of memory while {memory.device} held {total}: {kinds_in(held)}."
    return (
        f"Memory on {memory.device} peaks at {size(peak.bytes)} in {_WHEN[peak.phase]}, from "
        f"{size(memory.start_bytes)} at the start: {kinds_in(memory.at_peak)}."
    )


def step_memory(step: Step) -> Iterator[Block]:
    if step.memory is not None:
        yield from (Paragraph(memory_summary(each)) for each in step.memory.devices.values())
        yield from _holders(step.memory)


def highest_peak(steps: Sequence[Step], besides: Step) -> Iterator[Block]:
    """Describe the run's highest peak, and the last step that ran out of memory.

    The holders of `besides` are left out, since that step is shown in full anyway.
    """
    if (highest := highest_step(steps)) is None:
        return
    failed = [(s, s.memory) for s in steps if s.memory and s.memory.ran_out_at is not None]
    step, memory = failed[-1] if failed else highest
    if failed and step is not besides:
        yield Paragraph(memory_summary(memory, f"Step {step.index}"))
    elif not failed:
        yield Paragraph(
            f"The highest memory peak is {size(memory.peak_bytes)} on {memory.device}, in "
            f"{_WHEN[memory.peak.phase]} of step {step.index}."
        )
    if step is not besides:
        yield from _holders(memory)
    yield from map(Note, memory.notes)


def peak_changes(before: Step, after: Step) -> Iterator[Block]:
    """Say for each device how the peak moved between two steps, and which lines moved it."""
    if before.memory is None or after.memory is None:
        return
    for first, second in paired(before.memory, after.memory):
        yield Paragraph(_peak_change(first, second))
        if rows := _moved(first, second):
            yield Table(
                titled("Changes at the peak", ROWS, len(rows)),
                ["change", "kind", "module", "line", "source"],
                rows[:ROWS],
                "rlllc",
            )


def holder_cells(holder: Holder) -> list[str]:
    return [holder.kind, module_name(holder.module), *place_cells(holder.location)]


def _holders(memory: Memory) -> Iterator[Table]:
    """List who holds the peak, and what is held there for nothing."""
    if memory.ran_out_at is not None:
        yield from _table("Largest holders at that moment", memory.at(memory.ran_out_at))
        return
    yield from _table("Largest holders at the peak", memory.at_peak)
    rows = [
        [size(held), share(held, memory.peak_bytes), each.waste, *place_cells(each.location)]
        for each, held in memory.wasted()
        if held >= NOTABLE_WASTE * memory.peak_bytes
    ]
    if rows:
        header = ["bytes", "share", "what", "line", "source"]
        yield Table("Held at the peak for nothing", header, rows[:ROWS], "rrllc")


def _way(lead: str, way: Way) -> Iterator[Block]:
    """Describe one way to fit: what to do, and its peak, time and effect on results."""
    first, *rest = way.actions
    yield Paragraph(f"{lead} {first}")
    results = f"change: {way.changes_results}" if way.changes_results else "the same, to rounding"
    if way.changes.passes > 1 and not way.changes_results:
        results += ", if the loss is a mean over samples and is divided among the passes"
    facts = [f"and      {action}" for action in rest]
    facts += f"peak     {size(way.peak_bytes)}", f"time     {_time(way)}", f"results  {results}"
    yield Listing("", [("plain", fact) for fact in facts])
    if way.changes.paths:
        yield Code(checkpoint_code(way.changes.paths))


def _time(way: Way) -> str:
    """Give the added time, or else the work that is added."""
    if way.added_seconds is not None:
        return f"{duration(way.added_seconds)} more a step" if way.added_seconds else "no more"
    costs = {
        "the same arithmetic in smaller pieces": way.changes.passes > 1,
        "a second forward pass of those modules": bool(way.changes.paths),
        "an exchange of gradients and weights in each update": way.changes.devices > 1,
        "a different update": way.changes.factors,
    }
    return f"not measured: {listing([cost for cost in costs if costs[cost]])}"


def _table(title: str, holders: tuple[Holder, ...]) -> Iterator[Table]:
    lines, total = by_line(holders), sum(holder.bytes for holder in holders)
    if lines:
        yield Table(
            titled(title, ROWS, len(lines)),
            ["bytes", "share", "kind", "module", "line", "source"],
            [[size(h.bytes), share(h.bytes, total), *holder_cells(h)] for h in lines[:ROWS]],
            "rrlllc",
        )


def _dominant(holders: tuple[Holder, ...]) -> str:
    """Name the largest kind, with its line if one line holds most of it."""
    kind, held = by_kind(holders)[0]
    largest = next(holder for holder in by_line(holders) if holder.kind == kind)
    clause = f"{size(held)} of that is {'other tensors' if kind == 'other' else kind}"
    if largest.location and kind not in ("parameters", "gradients") and 2 * largest.bytes > held:
        clause += f", most of it from {largest.location}"
    return clause


def _checkpoints(prediction: Prediction) -> str:
    names = [f"`{module_name(path)}`" for path in prediction.paths]
    around = f" around {listing(names)}" if names else ""
    return plural(len(names), "checkpoint") + around


def _effect(prediction: Prediction) -> str:
    """Say what a change would do to the peak and to the time."""
    old, new = size(prediction.recorded_bytes), size(prediction.peak_bytes)
    change = f"stay at {old}" if old == new else f"go from {old} to {new}"
    if prediction.added_seconds is None:
        return f"the peak would {change}"
    return f"the peak would {change}, and a step take {duration(prediction.added_seconds)} longer"


def _predicted(prediction: Prediction) -> Iterator[Block]:
    if prediction.code:
        yield Code(prediction.code)
    yield from _table("Largest holders at the predicted peak", prediction.at_peak)
    yield from map(Note, prediction.notes)


def _peak_change(before: Memory, after: Memory) -> str:
    old, new = before.peak, after.peak
    devices = " and ".join(dict.fromkeys([before.device, after.device]))
    change = new.bytes - old.bytes
    moved = f"{size(old.bytes)} → {size(new.bytes)} ({signed(size, change)})"
    when = f", and now falls in {_WHEN[new.phase]}" if old.phase != new.phase else ""
    sentence = (
        f"The memory peak on {devices}: {moved if change else size(new.bytes) + ' on both sides'}"
    )
    if before.ran_out_at is not None or after.ran_out_at is not None:
        when += ". A step that ran out of memory did not reach its peak"
    return f"{sentence}{when}."


def _moved(before: Memory, after: Memory) -> list[list[str]]:
    """List the holders that changed at the peak, matching their lines by text."""
    changes: Counter[object] = Counter()
    examples: dict[object, Holder] = {}
    for sign, memory in ((-1, before), (1, after)):
        for holder in memory.at_peak:
            module = holder.module and with_wildcards(plain_path(holder.module))
            # A layer's gradients are the same ones, whichever line or compiled call leads to them.
            is_of_layer = module and holder.kind == "gradients"
            key = holder.kind, module, None if is_of_layer else line_text(holder.location)
            changes[key] += sign * holder.bytes
            examples[key] = replace(holder, module=module)
    least = _NOTABLE * max(before.peak_bytes, after.peak_bytes)
    notable = sorted(
        (key for key in changes if abs(changes[key]) > least), key=lambda key: -abs(changes[key])
    )
    return [[signed(size, changes[key]), *holder_cells(examples[key])] for key in notable]
