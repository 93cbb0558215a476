"""Compiled regions, graph breaks and recompilations: in one run, and between two."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from graphscope._data.edits import Diff
from graphscope._data.facts import Recompilation
from graphscope._data.location import Location
from graphscope._data.nodes import Nodes, total
from graphscope._data.ops import COMPILED, LEAF
from graphscope._data.recording import Recording
from graphscope._data.step import GraphBreak, Step
from graphscope._data.words import duration, listing, plural, size, spans
from graphscope._diff.compiled import new_breaks, outermost, parts
from graphscope._render.document import Block, Listing, Table, Tone, titled
from graphscope._render.reports.cells import ROWS, label, place_cells, quoted
from graphscope._render.reports.diff_sentences import folded_names
from graphscope._render.reports.medians import typical


def region_blocks(step: Step) -> Iterator[Block]:
    """List a step's graph breaks, its regions, and the lines whose results those save."""
    if step.graph_breaks:
        yield _breaks(plural(len(step.graph_breaks), "graph break"), step.graph_breaks, "plain")
    if step.nodes.regions:
        yield _regions("Compiled regions", step.nodes)
    saved: Counter[Location | None] = Counter()
    for region in step.nodes.regions.values():
        for node in region.operations:
            saved[node.location] += node.saved_bytes or 0
    if rows := [
        [size(count), *place_cells(line)] for line, count in (+saved).most_common(ROWS // 2)
    ]:
        title = titled("Lines whose results the regions save", len(rows), len(+saved))
        yield Table(title, ["saved bytes", "line", "source"], rows, "rlc")


def recompilations(recording: Recording) -> Iterator[Block]:
    if facts := recording.facts.of(Recompilation):
        rows = [
            [
                f"{fact.step}",
                duration(fact.seconds),
                fact.function,
                place_cells(fact.location)[0],
                fact.cause,
            ]
            for fact in facts[:ROWS]
        ]
        header = ["step", "took", "function", "line", "the check that failed"]
        yield Table(titled("Recompilations", ROWS, len(facts)), header, rows, "rrlll")


def compiling_clause(diff: Diff) -> str | None:
    """Say what differs in how two sides were compiled, which their edits would only obscure."""
    before, after = steps = diff.before, diff.after
    if (side := _compiled_side(diff)) is not None:
        *fused, stayed = parts(steps[1 - side], steps[side])
        count, breaks = sum(len(part.eager) for part in fused), len(steps[side].graph_breaks)
        regions = plural(len(steps[side].nodes.regions), "region")
        some = f"{count:,}" if len(stayed.eager) else "all"
        return (
            f"{diff.names[side]} is compiled, with {regions} in place of {some} of "
            f"{diff.names[1 - side]}'s {plural(count + len(stayed.eager), 'operation')}"
            + f", and {plural(breaks, 'graph break')}"
            * bool(breaks)
        )
    clauses = [
        f"it {verb} the graph break{'s' * (len(found) > 1)} at "
        + listing([label(each.location) for each in found])
        for verb, found in (
            ("adds", new_breaks(before, after)),
            ("no longer has", new_breaks(after, before)),
        )
        if found
    ]
    if diff.backward.identical or not (clauses and before.nodes.regions):
        return None
    regions = plural(len(after.nodes.regions), "compiled region")
    return f"{' and '.join(clauses)}, and has {regions} for {len(before.nodes.regions):,}"


def break_changes(diff: Diff) -> Iterator[Block]:
    """List the graph breaks that only one side has."""
    for name, tone, found in (
        (diff.names[1], "added", new_breaks(diff.before, diff.after)),
        (diff.names[0], "removed", new_breaks(diff.after, diff.before)),
    ):
        if found:
            yield _breaks(f"{plural(len(found), 'graph break')} only in {name}", found, tone)  # type: ignore[arg-type]


def compiling_blocks(diff: Diff, *, costs: bool) -> Iterator[Block]:
    """Yield the tables that follow `compiling_clause`."""
    graphs = [step.nodes for step in map(typical, (diff.before, diff.after), diff.repeats)]
    if (side := _compiled_side(diff)) is not None:
        yield _fused(diff, graphs, side, costs)
    elif costs:
        for name, nodes in zip(diff.names, graphs, strict=True):
            yield _regions(f"Compiled regions of {name}", nodes)


def _compiled_side(diff: Diff) -> int | None:
    """Return which side is compiled, if the other is eager and has lines to match it by."""
    sides = [bool(step.nodes.regions) for step in (diff.before, diff.after)]
    other = (diff.before, diff.after)[sides[0]].nodes.structure
    is_eager = COMPILED not in other.op.values and any(other.location.values)
    return sides.index(True) if any(sides) and is_eager else None


def _fused(diff: Diff, graphs: Sequence[Nodes], side: int, costs: bool) -> Table:
    """Say which eager modules went into which region. `side` is the compiled one."""
    eager, compiled = (diff.before, diff.after) if side else (diff.after, diff.before)
    *fused, stayed = parts(eager, compiled)
    labels, (old, new), rows = eager.nodes.structure, graphs, []
    shown = sorted(sorted(fused, key=lambda part: -len(part.eager))[:ROWS], key=lambda p: p.regions)
    for part in (part for part in (*shown, stayed) if len(part.eager) or len(part.compiled)):
        before, after = (part.eager, part.compiled) if side else (part.compiled, part.eager)
        changes = [
            f"{spell(total(getattr(old.measures, name)[before]))} → "
            + spell(total(getattr(new.measures, name)[after]))
            for name, spell in (("seconds", duration), ("saved_bytes", size))
        ]
        others = ~labels.is_leaf
        others[part.eager] = False
        own = labels.module.distinct(part.eager)
        names = folded_names(outermost(own, labels.module.distinct(others)))
        title = f"region{'s' * (len(part.regions) > 1)} {spans(part.regions)}"
        rows.append(
            [
                title if part.regions else "eager",
                f"{len(part.eager):,}",
                *changes * costs,
                listing(names + ["code outside modules"] * (None in own), 6),
            ]
        )
    title = titled("What was fused, from {} to {}".format(*diff.names), ROWS, len(fused))
    header = ["part", "eager operations", *["backward", "saved bytes"] * costs, "modules"]
    return Table(title, header, rows, "lr" + "rr" * costs + "l")


def _breaks(title: str, breaks: Sequence[GraphBreak], tone: Tone) -> Listing:
    lines: list[tuple[Tone, str]] = []
    for found in breaks[:ROWS]:
        lines += ((tone, "  ".join(line).rstrip()) for line in quoted(found.location))
        lines.append(("plain", f"  {found.reason}"))
    if rest := breaks[ROWS:]:
        lines.append(("plain", f"… and {len(rest):,} more, in the step's graph_breaks"))
    return Listing(title, lines)


def _regions(title: str, nodes: Nodes) -> Table:
    """List the slowest regions in order, each with the largest modules that it holds whole."""
    labels, rows = nodes.structure, []
    eager = labels.module.distinct(~labels.op.where({LEAF, COMPILED}.__contains__))
    modules = {
        row: region.operations.structure.module.values for row, region in nodes.regions.items()
    }
    slowest = sorted(modules, key=lambda row: -(nodes[row].seconds or 0))[:ROWS]
    for row in sorted(slowest):
        inside = nodes.regions[row].operations
        others = chain(eager, *(modules[other] for other in modules if other != row))
        rows.append(
            [
                f"{sorted(modules).index(row) + 1}",
                duration(nodes[row].seconds),
                size(nodes[row].saved_bytes),
                f"{len(inside):,}",
                " … ".join(
                    dict.fromkeys(label(node.location) for node in inside[:1] + inside[-1:])
                ),
                listing(folded_names(outermost(modules[row], others))),
            ]
        )
    header = ["region", "backward", "saved bytes", "operations", "lines", "modules"]
    return Table(titled(title, ROWS, len(modules)), header, rows, "rrrrll")
