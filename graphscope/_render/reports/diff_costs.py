"""How time, saved bytes and the numbers of nodes differ between two sides."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from graphscope._data.column import Column, Floats, Rows
from graphscope._data.edits import Diff, Edits, rows_where
from graphscope._data.hotspots import sums
from graphscope._data.nodes import Nodes, total
from graphscope._data.step import Step
from graphscope._data.words import duration, module_name, size
from graphscope._render.document import Block, Note, Paragraph, Table, titled
from graphscope._render.reports.cells import ROWS, change_cell, place_cells
from graphscope._render.reports.medians import typical
from graphscope._render.reports.memory import peak_changes

_MOST_CHANGES = 3
# A line is listed if its time moved by this share of all matched nodes' time.
_NOTABLE = 0.01


def cost_blocks(diff: Diff, *, by_line: bool = True) -> Iterator[Block]:
    """Say how memory and time changed, in all and by line."""
    before, after = diff.before, diff.after
    yield from peak_changes(before, after)
    # Reading values or allocations slows every line, and who asked for those did not ask for times.
    is_measured = before.memory and after.memory
    about_time = not is_measured and not (diff.divergence and diff.divergence.found)
    saves_more_or_less = before.saved_bytes != after.saved_bytes
    times = _change("forward operations", duration, *(_forward_seconds(s) for s in (before, after)))
    times += _change("backward", duration, before.backward_seconds, after.backward_seconds)
    saved = _change("saved for backward", size, before.saved_bytes, after.saved_bytes)
    if not (figures := times + saved if about_time else saved * saves_more_or_less):
        return
    first, second = names = side_names(diff)
    yield Paragraph(f"From {first} to {second}: {', '.join(figures)}.")
    if by_line and about_time:
        for side, others in enumerate(diff.repeats):
            if others:
                names[side] = f"{diff.names[side]} (median of {len(others) + 1:,} steps)"
        old, new = map(typical, (before, after), diff.repeats)
        for noun, edits, one, other in (
            ("nodes", diff.backward, old.nodes, new.nodes),
            ("forward operations", diff.forward, old.operations, new.operations),
        ):
            if edits and one and other and not edits.too_different:
                title = f"Largest changes in matched {noun}{' (indicative)' * diff.indicative}"
                yield from _largest_changes(title, names, one, other, edits.matches)
    if saved and saves_more_or_less and not is_measured:
        yield Note("The peak need not follow saved bytes. To see it, record both with memory=True.")
    if diff.indicative and about_time and times:
        yield Note(
            "Times are indicative: each is one run, and runs differ. "
            "gs.compare() tells a real difference from noise."
        )


def side_names(diff: Diff) -> list[str]:
    """Name both sides, as "A (step 4)" where the figures are those of one step of a run."""
    return [
        f"{name} (step {step.index})"
        if diff.indicative and step.passes and not name.endswith(f"step {step.index}")
        else name
        for name, step in zip(diff.names, (diff.before, diff.after), strict=True)
    ]


def tallies(edits: Edits, names: tuple[str, str]) -> Iterator[Table]:
    """Count the nodes that each side has of each op, and in each of its outer modules."""
    sides = edits.before.structure, edits.after.structure
    yield _tally("op", names, *(side.op for side in sides))
    if any(any(side.module.values) for side in sides):
        yield _tally("module", names, *(_outer_modules(side.module) for side in sides))


def _forward_seconds(step: Step) -> float | None:
    return total(step.operations.measures.seconds) if step.operations else None


def _change(
    name: str, spell: Callable[[float], str], old: float | None, new: float | None
) -> list[str]:
    """Spell a figure of both sides, unless one is unknown or both are zero."""
    return (
        []
        if old is None or new is None or old == new == 0
        else [f"{name} {spell(old)} → {spell(new)}"]
    )


def _largest_changes(
    title: str, names: list[str], before: Nodes, after: Nodes, matches: Rows
) -> Iterator[Table]:
    """List the lines, or where those are unknown the ops, whose matched nodes changed most."""
    old_rows = rows_where(matches >= 0)
    new_rows, structure = matches[old_rows], after.structure
    labels = structure.location.map(lambda place: tuple(place_cells(place)))
    where, align = ["line", "source"], "lc"
    if not any(structure.location.values):
        labels, where, align = structure.op.map(lambda op: (op,)), ["op"], "l"
    groups = labels.codes[new_rows]
    old, new = (
        sums(groups, before.measures.seconds[old_rows]),
        sums(groups, after.measures.seconds[new_rows]),
    )
    saved = sums(
        groups, after.measures.saved_bytes[new_rows] - before.measures.saved_bytes[old_rows]
    )
    by_time, by_bytes = _largest(new - old, _NOTABLE * np.nansum(new)), _largest(saved, 0)
    shown = list(dict.fromkeys([*by_time[:2], *by_bytes[:1], *by_time, *by_bytes]))[:_MOST_CHANGES]
    rows = [
        [duration(old[n]), duration(new[n]), change_cell(duration, new[n] - old[n])] * bool(by_time)
        + [change_cell(size, saved[n])] * bool(by_bytes)
        + [*labels.values[n]]
        for n in shown
    ]
    header = [*names, "change in time"] * bool(by_time) + ["change in bytes saved"] * bool(by_bytes)
    if rows:
        yield Table(title, header + where, rows, "r" * len(header) + align)


def _largest(changes: Floats, least: float) -> list[int]:
    sizes = np.abs(np.nan_to_num(changes))
    return [group for group in np.argsort(-sizes)[:_MOST_CHANGES].tolist() if sizes[group] > least]


def _tally(by: str, names: tuple[str, str], before: Column[str], after: Column[str]) -> Table:
    old, new = Counter(before.tolist()), Counter(after.tolist())
    # By share of its side, so that the smaller graph is heard too.
    labels = sorted(old + new, key=lambda k: -abs(old[k] / len(before) - new[k] / len(after)))
    rows = [[f"{old[label]:,}", f"{new[label]:,}", label] for label in labels[:ROWS]]
    return Table(titled(f"Count by {by}", ROWS, len(labels)), [*names, by], rows, "rrl")


def _outer_modules(modules: Column[str | None]) -> Column[str]:
    return modules.map(lambda path: module_name(path and ".".join(path.split(".")[:2])))
