"""A step, or the steps of one graph: where backward time and saved memory went."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphscope._data.flow import flow_of
from graphscope._data.hotspots import Grouping, hotspots, own_lines
from graphscope._data.module_paths import as_written, lineage, owner
from graphscope._data.nodes import Nodes, total
from graphscope._data.step import Step
from graphscope._data.words import UNKNOWN, duration, listing, module_name, plural, share, size
from graphscope._diff.variants import repeats
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Table, Verdict, titled
from graphscope._render.reports.cells import ROWS, label, place_cells
from graphscope._render.reports.compiled import region_blocks
from graphscope._render.reports.flow import flow_details
from graphscope._render.reports.medians import typical
from graphscope._render.reports.memory import step_memory


@reporter.register
def _(step: Step) -> Iterator[Block]:
    yield Verdict(f"Step {step.index}: {step_summary(step)}")
    yield from break_summary(step)
    yield from step_details(step)
    yield from flow_details(flow_of([step]), step)
    yield from map(Note, step.notes)


def step_summary(step: Step) -> str:
    """Give a step's size, times and saved bytes in one sentence."""
    words = ", ".join(filter(None, (plural(len(step.nodes), "node"), _times(step))))
    if step.host_backward_seconds is not None:
        words += f" on {step.device} ({duration(step.host_backward_seconds)} on the host)"
    if step.saved_bytes:
        words += f", {size(step.saved_bytes)} of activations saved"
    return words + ("." if step.passes else ". No backward ran.")


def break_summary(step: Step) -> Iterator[Block]:
    """Name a step's graph breaks in a sentence, to stand beside the verdict."""
    if lines := [*dict.fromkeys(label(each.location) for each in step.graph_breaks or ())]:
        yield Paragraph(f"torch.compile leaves its graph at {listing(lines)}.")


def step_details(step: Step, run: Sequence[Step] = ()) -> Iterator[Block]:
    """Yield a step's tables. Times are medians over the steps of `run` that repeat it."""
    others = repeats(step, run)
    step = typical(step, others)
    basis = f", median of {len(others) + 1:,} steps" if others else f" in step {step.index}"
    if step.error:
        yield Paragraph(f"Backward did not finish: {step.error.partition('. ')[0]}")
    if others and step.passes:
        yield Paragraph(f"Median of the {len(others) + 1:,} steps with its graph: {_times(step)}.")
    yield from step_memory(step)
    is_aside = step.memory is not None or step.values is not None
    for block in _time_tables(step, basis):
        yield replace(block, is_aside=is_aside) if isinstance(block, Table) else block


def _time_tables(step: Step, basis: str) -> Iterator[Block]:
    labels = step.nodes.structure
    lines = "Slowest lines" if step.passes else "Lines"
    if any(labels.location.values):
        yield _hotspots(lines, basis, step.nodes, "line")
    elif step.nodes:
        yield _hotspots("Ops", basis, step.nodes, "op")
    if (
        any(at and at.package for at in labels.location.values)
        and len(own_lines(labels).values) > 1
    ):
        yield _hotspots(f"{lines} of your own", basis, step.nodes, "own_line")
    yield from region_blocks(step)
    yield from _modules(step, basis)
    if step.operations:
        yield _hotspots("Forward operations", basis, step.operations, "op", timed="time")


def _times(step: Step) -> str:
    times = {"forward": step.forward_seconds, "backward": step.backward_seconds}
    return ", ".join(f"{name} {duration(time)}" for name, time in times.items() if time is not None)


def _hotspots(title: str, basis: str, nodes: Nodes, by: Grouping, timed: str = "backward") -> Table:
    """List the slowest lines or ops, and the one that saves most even if it is quick."""
    spots = hotspots(nodes, by)
    shown, whole = spots[:ROWS], total(nodes.measures.seconds)
    if (largest := max(spots, key=lambda spot: spot.saved_bytes or 0)) not in shown:
        shown[-1] = largest
    title = titled(title, ROWS, len(spots)) + basis
    rows = [
        [duration(spot.seconds), share(spot.seconds, whole)]
        + (
            [f"{spot.nodes:,}", spot.op]
            if by == "op"
            else [size(spot.saved_bytes), f"{spot.nodes:,}", *place_cells(spot.location)]
        )
        for spot in shown
    ]
    if by == "op":
        return Table(title, [timed, "share", "count", "op"], rows, "rrrl")
    return Table(title, [timed, "share", "saved bytes", "nodes", "line", "source"], rows, "rrrrlc")


def _modules(step: Step, basis: str) -> Iterator[Table]:
    """List the modules whose time is mostly their own, so that little is listed twice."""
    labels = step.nodes.structure
    # Of a module in a compiled region only the parameters are nodes, so its time is not known.
    timed = {
        path for module in labels.module.distinct(~labels.is_leaf) for path in lineage(module or "")
    }
    modules = [
        cost for cost in step.modules.values() if cost.path in timed or not step.nodes.regions
    ]
    parents = {owner(cost.path) for cost in modules if cost.path}
    own = {spot.module: spot.seconds or 0 for spot in step.hotspots("module")}
    costs = [
        cost
        for cost in modules
        if cost.path not in parents or own.get(cost.path, 0) > (cost.backward_seconds or 0) / 2
    ]
    costs.sort(key=lambda cost: (cost.backward_seconds or 0, cost.saved_bytes or 0), reverse=True)
    rows = [
        [
            duration(cost.backward_seconds),
            duration(cost.forward_seconds),
            size(cost.saved_bytes),
            UNKNOWN if cost.calls is None else f"{cost.calls:,}",
            module_name(as_written(cost.path)),
            cost.type or "",
        ]
        for cost in costs[:ROWS]
    ]
    if len(modules) > 1:
        title = titled("Slowest modules" if step.passes else "Modules", ROWS, len(costs))
        header = ["backward", "forward", "saved bytes", "calls", "module", "type"]
        yield Table(title + basis, header, rows, "rrrrll")
