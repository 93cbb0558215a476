"""What else differs, when two identical graphs take different times."""

from collections import Counter
from collections.abc import Callable, Iterator

from graphscope._data.comparison import Comparison
from graphscope._data.edits import Edits
from graphscope._data.step import Allocations, Step
from graphscope._data.structure import Shapes
from graphscope._data.words import UNKNOWN, listing, plural, size
from graphscope._render.document import Block, Paragraph, Table

_MOST_STRIDES = 3


def other_differences(comparison: Comparison) -> Iterator[Block]:
    """List what differs between sides with one graph, unless hooks explain their times."""
    diff = comparison.diff
    timings = (comparison.forward, comparison.backward, comparison.step)
    changes = [abs(timing.delta or 0) for timing in timings if timing.differs]
    in_hooks = sum(abs(cause.delta) for cause in comparison.time_causes if cause.op == "hook")
    if not diff.backward.identical or not changes or in_hooks > max(changes) / 2:
        return
    rows = [*_strides(diff.forward)] if diff.forward else []
    for name, describe in _FACTS.items():
        first, second = describe(diff.before, diff.after), describe(diff.after, diff.before)
        if first != second:
            rows.append([name, first, second])
    if rows:
        title = "The graphs are identical but the times are not. What else differs"
        yield Table(title, ["", *diff.names], rows, "lll")
    else:
        seen = "strides, dtypes, forward operations, " if diff.forward else ""
        yield Paragraph(
            f"The graphs are identical but the times are not, and {seen}host synchronisations and "
            "allocations are the same too. Python code and the optimizer were not compared, and "
            "denormal numbers are slow on CPUs."
        )


def _strides(edits: Edits) -> Iterator[list[str]]:
    """The earliest few, since a layout passes from each operation to the next."""
    before, after = edits.before.structure, edits.after.structure
    rows: dict[str, list[str]] = {}
    for row, partner in enumerate(edits.matches.tolist()):
        if partner < 0 or before.shapes[row] != after.shapes[partner]:
            continue
        if before.strides[row] != after.strides[partner]:
            place = after.location[partner]
            label = f"strides into {after.op[partner]}" + (f" at {place}" if place else "")
            rows.setdefault(
                label, [_spelled(before.strides[row]), _spelled(after.strides[partner])]
            )
            if len(rows) == _MOST_STRIDES:
                break
    yield from ([label, *cells] for label, cells in rows.items())


def _spelled(strides: Shapes | None) -> str:
    return " ".join(map(str, strides or ()))


def _own_operations(step: Step, other: Step) -> str:
    ours, theirs = (
        Counter(s.operations.structure.op.tolist() if s.operations else ()) for s in (step, other)
    )
    extra = [f"{count:,} {op}" for op, count in (ours - theirs).most_common()]
    return listing(extra) or "none"


def _dtypes(step: Step, _other: Step) -> str:
    names = step.operations.structure.dtype.values if step.operations else ()
    return ", ".join(sorted(filter(None, names)))


def _host_reads(step: Step, _other: Step) -> str:
    calls: Counter[str] = Counter()
    for read in step.host_reads:
        calls[read.call] += read.times
    return listing([f"{count:,} {call}" for call, count in sorted(calls.items())]) or "none"


def _allocations(allocations: Allocations | None) -> str:
    if allocations is None:
        return UNKNOWN
    return f"{size(allocations.bytes)} in {plural(allocations.times, 'block')}"


# Each describes the first step that it is given, for setting beside the other.
_FACTS: dict[str, Callable[[Step, Step], str]] = {
    "device": lambda step, _: step.device,
    "dtypes in forward": _dtypes,
    "forward operations of its own": _own_operations,
    "host synchronisations": _host_reads,
    "allocations in forward": lambda step, _: _allocations(step.forward_allocations),
    "allocations in backward": lambda step, _: _allocations(step.backward_allocations),
    "backward passes": lambda step, _: str(step.passes),
    "saved for backward": lambda step, _: size(step.saved_bytes),
}
