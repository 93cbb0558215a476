"""What differs from step to step: the graph, and the time of steps that follow idle gaps."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from statistics import median

import numpy as np

from graphscope._data.edits import Diff
from graphscope._data.recording import Recording, revised
from graphscope._data.step import Step
from graphscope._data.words import duration, listing, plural, spans
from graphscope._diff import diff_steps
from graphscope._diff.cuts import cuts
from graphscope._diff.global_edits import global_edits
from graphscope._diff.hunks import hunks
from graphscope._diff.variants import Variant, variants, without_prelude
from graphscope._render.document import Block, Listing, Note, Paragraph
from graphscope._render.reports.diff import diff_clause
from graphscope._render.reports.diff_hunks import Row, hunk_rows, part_listings
from graphscope._render.reports.timing import factor

_MOST_VARIANTS = 3
_MOST_ROWS = 8
_NEARLY_ALL = 0.9
# Pauses up to this long are the loop's own work. Gaps are at least this many times the others.
_NO_PAUSE, _GAP_FACTOR = 0.001, 3
_SLOWER = 1.25
_FEWEST_STEPS = 3
_SURE = 2.33
"""Standard deviations that chance exceeds once in a hundred times."""


def graph_changes(recording: Recording) -> Iterator[Block]:
    """Say how the rarer graphs of a recording differ from the usual one."""
    recording = _without_final_evaluation(recording)
    if len(recording.steps) < 2:
        return
    usual, *others = found = variants(recording)
    if not others:
        yield Paragraph(f"All {usual.count:,} steps have the same graph.")
        return
    if _sizes_vary(found, families := variants(recording, sizes=False)):
        usual, *others = families
        yield Paragraph(f"Shapes vary from step to step. Apart from that, {_sameness(families)}.")
    elif _take_turns(found):
        firsts = spans(variant.steps[0].index for variant in found)
        yield Paragraph(f"Every iteration has steps with {len(found)} graphs: see steps {firsts}.")
        return
    else:
        yield Paragraph("Not every step does the same.")
    shown = [variant for variant in others if variant.steps][:_MOST_VARIANTS]
    for variant in shown:
        yield _compared(variant, usual)
    if rest := [variant for variant in others if variant not in shown]:
        yield Paragraph(_the_rest(rest))


def _without_final_evaluation(recording: Recording) -> Recording:
    """Leave out the step that an evaluation at the end makes: it is meant to run no backward."""
    steps, time = recording.steps, recording.time
    if steps and not steps[-1].passes and time and time.evaluations:
        return revised(recording, steps=steps[:-1])
    return recording


def _take_turns(found: list[Variant]) -> bool:
    """Say whether every graph is in every iteration, as a GAN's are, so that none is a change.

    The first and the last iteration of a stretch of kept steps may be kept only in part.
    """
    iterations = [{step.iteration for step in variant.steps} for variant in found]
    everywhere, anywhere = set.intersection(*iterations), set.union(*iterations)
    return len(everywhere) > max(1, _NEARLY_ALL * len(anywhere))


def _sizes_vary(found: list[Variant], families: list[Variant]) -> bool:
    """Say whether batches of many lengths would crowd out the steps that do something else."""
    graphs = {variant.steps[0].fingerprint for variant in found if variant.steps}
    return len(graphs) - sum(bool(family.steps) for family in families) >= _MOST_VARIANTS


def _sameness(families: list[Variant]) -> str:
    known = [family for family in families if family.steps]
    if len(known) > 1:
        return "not every step does the same"
    return f"{'all ' * (known == families)}{known[0].count:,} steps have the same graph"


def _compared(variant: Variant, usual: Variant) -> Listing:
    """List the edits between a variant and the usual one, worded forwards in time."""
    if usual.steps[0].passes and not any(step.passes for step in variant.steps):
        return Listing(f"{_differ(variant, usual)}: no backward ran", [])
    old, new = map(without_prelude, _most_alike(usual, variant))
    diff = diff_steps(old, new)
    comes_first = variant.runs[-1][1] < usual.runs[0][0] and not variant.scattered
    if comes_first and not _is_set_up(variant, diff):
        # The run went from the rare kind to the usual one, and "no longer" must read that way.
        variant, usual, diff = usual, variant, diff_steps(new, old)
    clause = "only in how much of it could be recorded" if diff.identical else diff_clause(diff)
    title = f"{_differ(variant, usual)}: {clause}"
    rows = list(islice(_rows(diff), _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        rows[-1] = "plain", "… a diff of two of the recording's steps shows the rest"
    return Listing(title, rows)


def _is_set_up(variant: Variant, diff: Diff) -> bool:
    """Say whether it is one early step with a few edits of its own, such as filling a cache."""
    return variant.count == 1 and not cuts(diff.backward) and not global_edits(diff.backward)


def _differ(variant: Variant, other: Variant) -> str:
    return f"{_steps(variant)} {'differs' if variant.count == 1 else 'differ'} from {_steps(other)}"


def _most_alike(usual: Variant, variant: Variant) -> tuple[Step, Step]:
    """Pick a step of each variant, with the same shapes if there are such."""
    other = variant.steps[0]
    shapes = set(other.nodes.structure.shapes.values)
    closest = min(usual.steps, key=lambda step: len(shapes ^ {*step.nodes.structure.shapes.values}))
    return closest, other


def _rows(diff: Diff) -> Iterator[Row]:
    edits = diff.forward if diff.forward and diff.backward.identical else diff.backward
    for part in part_listings(edits):
        yield from part.lines
    for hunk in hunks(edits):
        yield from hunk_rows(hunk, edits)


def _steps(variant: Variant) -> str:
    """Name a variant's steps, as "step 0" or "steps 1–49 and 51–99"."""
    runs = [str(first) if first == last else f"{first}–{last}" for first, last in variant.runs]
    if variant.count == 1:
        return f"step {runs[0]}"
    if len(runs) > 4 or variant.scattered:
        return f"steps {', '.join(runs[:3])}, … ({variant.count:,} in all)"
    return f"steps {listing(runs)}"


def _the_rest(rest: list[Variant]) -> str:
    steps = plural(sum(variant.count for variant in rest), "more step")
    sizes = [len(step.nodes) for variant in rest for step in variant.steps[:1]]
    sizes += [group.most_nodes for variant in rest for group in variant.dropped]
    ways = plural(len(rest), "other way")
    if not all(variant.steps for variant in rest):
        ways = f"at least {ways}"
    verb = "differs" if steps.startswith("1 ") else "differ"
    return f"{steps} {verb} in {ways}, with up to {plural(max(sizes), 'node')}."


def idle_steps(recording: Recording) -> Iterator[Block]:
    """Note steps that are slow after a pause, beside steps of the same graph that follow none."""
    by_graph = defaultdict(list)
    for step in recording.steps:
        if step.idle_seconds is not None and _seconds(step):
            by_graph[step.fingerprint].append(step)
    steps = max(by_graph.values(), key=len, default=[])
    if len(steps) < 2 * _FEWEST_STEPS:
        return
    pauses = {step: step.idle_seconds or 0 for step in steps}
    if (gap := _shortest_gap([*pauses.values()])) is None:
        return
    after_gap = [step for step in steps if pauses[step] >= gap]
    others = [step for step in steps if pauses[step] < gap]
    slow, usual = ([_seconds(step) for step in group] for group in (after_gap, others))
    if median(slow) > _SLOWER * median(usual) and _surely_longer(slow, usual):
        yield Note(
            f"Steps {spans(step.index for step in after_gap)} follow idle gaps of about "
            f"{duration(median(pauses[step] for step in after_gap))}, such as waits for data, and "
            f"take {factor(median(slow) / median(usual))}× as long as the others "
            f"({duration(median(slow))} against {duration(median(usual))}). Caches and clocks go "
            "cold in a pause; gs.idle_penalty() measures what that costs."
        )


def _shortest_gap(pauses: list[float]) -> float | None:
    """Find where the sorted pauses jump the most, with a few steps on either side."""
    spare = _FEWEST_STEPS - 1
    ordered = np.maximum(np.sort(pauses), _NO_PAUSE)[spare:-spare]
    jumps = ordered[1:] / ordered[:-1]
    return float(ordered[jumps.argmax() + 1]) if jumps.max() >= _GAP_FACTOR else None


def _seconds(step: Step) -> float:
    return (step.forward_seconds or 0) + (step.backward_seconds or 0)


def _surely_longer(times: list[float], others: list[float]) -> bool:
    """Apply the Mann–Whitney test: how often does one of `times` exceed one of `others`?"""
    pairs = len(times) * len(others)
    wins = int(np.searchsorted(np.sort(others), times).sum())
    return wins - pairs / 2 > _SURE * math.sqrt(pairs * (len(times) + len(others) + 1) / 12)
