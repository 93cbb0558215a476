"""A comparison: the verdict, the times, the lines to blame, and what else differs."""

import statistics
from collections.abc import Iterator, Sequence

from graphscope._data.comparison import Cause, Comparison
from graphscope._data.timing import Timing
from graphscope._data.words import duration, listing, plural, size
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Table, Verdict
from graphscope._render.reports.causes import cause_table
from graphscope._render.reports.cells import place_cells
from graphscope._render.reports.comparison_verdict import (
    after_backward,
    telling_divergence,
    verdict,
)
from graphscope._render.reports.diff import diff_details, diff_summary
from graphscope._render.reports.divergence import divergence_details
from graphscope._render.reports.memory import peak_changes
from graphscope._render.reports.other_differences import other_differences
from graphscope._render.reports.timing import (
    budget_advice,
    setting,
    stall_warnings,
    timing_phrase,
)


@reporter.register
def _(comparison: Comparison) -> Iterator[Block]:
    yield Verdict(verdict(comparison))
    if changed := sorted({file for s in comparison.scripts or () for file in s.changed_files}):
        yield Paragraph(f"These files changed although they were guarded: {listing(changed)}.")
    yield from _gradients(comparison)
    yield from map(Paragraph, _advice(comparison))
    yield _times(comparison)
    yield from _causes(comparison)
    yield from comparison.findings
    yield from _graphs(comparison)
    yield from other_differences(comparison)
    yield from _devices(comparison)
    yield from map(Note, _script_notes(comparison) if comparison.scripts else _notes(comparison))


def _gradients(comparison: Comparison) -> Iterator[Block]:
    if divergence := telling_divergence(comparison):
        yield from divergence_details(divergence)
        if divergence.found is False:
            return
    check = comparison.gradients
    if check.explanation and (comparison.diff.before.passes or comparison.diff.after.passes):
        yield Paragraph(check.explanation)


def _advice(comparison: Comparison) -> Iterator[str]:
    """Say which figure is inconclusive, the whole iteration before its phases, and what to do."""
    figures = {
        "the whole iteration": comparison.step,
        "backward": comparison.backward,
        "forward": comparison.forward,
    }
    open_ones = [(n, t) for n, t in figures.items() if t.verdict == "inconclusive" and t.ratio]
    for name, timing in open_ones[:1]:
        yield from budget_advice(timing, "--seconds " if comparison.scripts else "seconds=", name)
        if timing.seconds_needed is None:
            yield (
                f"The difference in {name} is only {duration(abs(timing.delta or 0))}, as much as "
                "the state of the CPU's caches can make. For a verdict, compare larger steps."
            )
    yield from stall_warnings(comparison.step, comparison.names)


def _times(comparison: Comparison) -> Table:
    first, second = comparison.names
    phases = {"forward": comparison.forward, "backward": comparison.backward}
    if not any(comparison.backward.seconds):
        phases = {}
    rows = [
        [name, *_durations(timing.seconds), timing_phrase(timing)]
        for name, timing in (phases | {"whole iteration": comparison.step}).items()
    ]
    rest = after_backward(comparison)
    if rest and max(rest) > (comparison.step.seconds[0] or 0) / 20:
        rows.insert(-1, ["after backward", *_durations(rest), ""])
    samples = comparison.step.samples
    first_call = "start and first step, about" if comparison.scripts else "first call, about"
    rows += [
        ["  mean, with stalls", *_durations([statistics.fmean(times) for times in samples]), ""],
        ["  95th percentile", *_durations([_percentile(times, 95) for times in samples]), ""],
        [first_call, *_durations([s.first_call_seconds for s in comparison.sides]), ""],
    ]
    title = f"Typical times over {plural(comparison.step.rounds, 'round')}"
    return Table(title, ["", first, second, f"{second} is"], rows, "lrrl")


def _durations(times: Sequence[float | None]) -> list[str]:
    return ["none" if seconds is None else duration(seconds) for seconds in times]


def _percentile(times: Sequence[float], percent: int) -> float:
    return sorted(times)[len(times) * percent // 100]


def _causes(comparison: Comparison) -> Iterator[Block]:
    """Without a verdict behind them, differences in lines' times are noise, and are not shown."""
    phases: list[tuple[str, Timing, list[Cause]]] = [
        ("Backward time", comparison.backward, comparison.time_causes),
        ("Forward time", comparison.forward, comparison.forward_causes),
    ]
    for title, timing, causes in phases:
        if timing.differs:
            yield from cause_table(f"{title}, by line", causes, duration, timing.delta or 0)
    before, after = comparison.diff.before.saved_bytes, comparison.diff.after.saved_bytes
    if before is not None and after is not None and abs(after - before) > before / 100:
        title = f"Saved for backward, by line: {size(before)} → {size(after)}"
        yield from cause_table(title, comparison.memory_causes, size, after - before)
    if comparison.peak_change:
        yield from peak_changes(comparison.diff.before, comparison.diff.after)


def _graphs(comparison: Comparison) -> Iterator[Block]:
    steady, first = comparison.diff, comparison.first_step_diff
    yield Paragraph(f"Steady step: {diff_summary(steady)}")
    yield from (said := [*diff_details(steady, costs=False)])
    if comparison.scripts and (first.identical or not steady.backward.identical):
        return  # A program's first step is recorded in less detail, so it has nothing to add.
    if diff_summary(first) != diff_summary(steady):
        yield Paragraph(f"First step: {diff_summary(first)}")
        if steady.identical or (steady.backward.identical and not first.backward.identical):
            yield from (block for block in diff_details(first, costs=False) if block not in said)


def _devices(comparison: Comparison) -> Iterator[Block]:
    steps = (comparison.diff.before, comparison.diff.after)
    on_device, reads = [], []
    for index, (name, side) in enumerate(zip(comparison.names, comparison.sides, strict=True)):
        if side.host_bound:
            yield Paragraph(
                f"{name} is host-bound: the GPU spends much of the step waiting for Python to "
                "launch kernels. Fewer, larger operations will help; faster kernels will not."
            )
        if side.host_forward_seconds is not None:
            times = [comparison.forward.seconds[index], side.host_forward_seconds]
            times += [comparison.backward.seconds[index], side.host_backward_seconds]
            on_device.append([name, *_durations(times)])
        if steps[index].device != "cpu":
            reads += [
                [name, f"{read.times:,}", read.call, *place_cells(read.location)]
                for read in steps[index].host_reads
            ]
    if on_device:
        header = ["", "forward on GPU", "to queue it", "backward on GPU", "to queue it"]
        yield Table("Time on the GPU, and time to queue the work", header, on_device, "lrrrr")
    if reads:
        header = ["", "times a step", "call", "line", "source"]
        yield Table("Lines that force a synchronisation", header, reads, "lrllc")


def _notes(comparison: Comparison) -> Iterator[str]:
    steps = (comparison.diff.before, comparison.diff.after)
    if not any(step.passes for step in steps) and any(step.nodes for step in steps):
        yield "To compare backward too, call .backward() inside each function."
    first, second = (side.first_call_seconds for side in comparison.sides)
    if first > 2 * max(second, comparison.step.seconds[0] or 0):
        yield f"{comparison.names[0]} ran first, so its first call may include torch's warm-up."
    yield setting(comparison.environment, [step.device for step in steps])


def _script_notes(comparison: Comparison) -> Iterator[str]:
    scripts = dict(zip(comparison.names, comparison.scripts or (), strict=True))
    if unseeded := {name: s.given_seeds for name, s in scripts.items() if s.given_seeds}:
        generators = listing(sorted({each for names in unseeded.values() for each in names}))
        yield (
            f"{listing([*unseeded])} drew from {generators} without setting a seed, so graphscope "
            "gave both the same seed."
        )
    if any(script.given_seeds is None for script in scripts.values()):
        yield "Both sides are the same program, so graphscope gave them no seed."
    if any(script.shortened for script in scripts.values()):
        yield "Epochs were shortened alike on both sides, to follow values past their ends."
    lengths = {name: script.steps for name, script in scripts.items() if script.steps}
    if lengths:
        name = min(lengths, key=lengths.__getitem__)
        text = f"{name} ends after {plural(lengths[name], 'step')}, so both were restarted."
        is_open = comparison.step.verdict == "inconclusive"
        yield text + " It is too short for a verdict on time in this budget." * is_open
    starts = max(script.starts for script in scripts.values())
    yield (
        f"Each side was timed from {plural(starts, 'start')}, and the intervals allow for how far "
        "those disagree. Forward includes all that leads up to it, such as loading data."
    )
    steps = (comparison.diff.before, comparison.diff.after)
    settings = [
        setting(script.environment, [step.device])
        for script, step in zip(scripts.values(), steps, strict=True)
    ]
    if settings[0] == settings[1]:
        yield settings[0]
    else:
        yield from (f"{name}: {text}" for name, text in zip(scripts, settings, strict=True))
