"""A diff: its verdict, and then only what changed."""

from collections.abc import Iterator

from graphscope._data.edits import Diff, Edits, has_no_graph
from graphscope._data.words import plural
from graphscope._diff.hunks import hunks
from graphscope._diff.value_edits import changes_values
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Verdict
from graphscope._render.reports.compiled import break_changes, compiling_blocks, compiling_clause
from graphscope._render.reports.diff_costs import cost_blocks, tallies
from graphscope._render.reports.diff_hunks import hunk_listing, part_listings
from graphscope._render.reports.diff_sentences import edits_clause
from graphscope._render.reports.divergence import divergence_details, divergence_summary
from graphscope._render.reports.gradient_norms import norm_blocks, norms_sentence

_MOST_HUNKS = 12


@reporter.register
def _(diff: Diff) -> Iterator[Block]:
    yield Verdict(diff_verdict(diff))
    if diff.divergence is not None:
        yield from divergence_details(diff.divergence)
    yield from norm_blocks(diff)
    yield from diff_details(diff)


def diff_verdict(diff: Diff) -> str:
    """Give the verdict on the graphs, and on the numbers as far as they were recorded."""
    if diff.divergence is None:
        doubt = f"Cannot tell: {diff.doubt}. " if diff.doubt and diff.identical else ""
        return f"{doubt}{diff_summary(diff)} {norms_sentence(diff)}".rstrip()
    if diff.identical:
        graphs = diff_summary(diff)
    elif diff.backward.too_different and not compiling_clause(diff):
        graphs = f"The graphs of {diff_summary(diff)}"
    else:
        graphs = f"The graphs differ: {diff_clause(diff)}."
    return f"{divergence_summary(diff.divergence)} {graphs}"


def diff_summary(diff: Diff) -> str:
    """Give the verdict on the graphs in one sentence."""
    first, second = diff.names
    backward, forward = diff.backward, diff.forward
    if has_no_graph(diff):
        return f"Neither {first} nor {second} has a backward graph to compare."
    if diff.identical:
        seen = plural(len(backward.after), "node")
        if forward is not None:
            seen += f" and {plural(len(forward.after), 'forward operation')}"
        return f"The graphs of {first} and {second} are identical ({seen})."
    if backward.too_different and not compiling_clause(diff):
        sizes = f"{len(backward.before):,} against {plural(len(backward.after), 'node')}"
        return f"{first} and {second} are too different to compare node by node ({sizes})."
    return f"{second} differs from {first}: {diff_clause(diff)}."


def diff_clause(diff: Diff) -> str:
    """Say what differs, in words that follow a colon."""
    if clause := compiling_clause(diff):
        return clause
    if diff.inside and not diff.inside.identical:
        return f"inside its compiled regions, {edits_clause(diff.inside, 'operation')}"
    if diff.forward is None or not diff.backward.identical:
        return edits_clause(diff.backward, "node")
    same = "the backward graph is the same; " if diff.backward.after else ""
    return f"{same}in the forward pass, {edits_clause(diff.forward, 'operation')}"


def diff_details(diff: Diff, *, costs: bool = True) -> Iterator[Block]:
    """Yield all that follows the verdict. `costs` includes changes in time and saved bytes."""
    yield from break_changes(diff)
    if compiling_clause(diff):
        yield from compiling_blocks(diff, costs=costs)
        yield from cost_blocks(diff, by_line=False) if costs else ()
        yield from map(Note, _caveats(diff))
        return
    yield from _edit_blocks(diff.backward, diff, "backward")
    if diff.inside:
        yield from _edit_blocks(diff.inside, diff, "inside")
    if diff.forward is not None and not diff.backward.too_different:
        clause = edits_clause(diff.forward, "operation", told=diff.backward)
        if clause and not diff.backward.identical:
            yield Paragraph(f"In the forward pass: {clause}.")
        yield from _edit_blocks(diff.forward, diff, "forward")
    if costs:
        yield from cost_blocks(diff)
    yield from map(Note, _caveats(diff))


def _edit_blocks(edits: Edits, diff: Diff, part: str) -> Iterator[Block]:
    if edits.too_different:
        yield from tallies(edits, diff.names)
        return
    prefix = "" if part == "backward" else f"{part}, "
    yield from part_listings(edits, prefix)
    found = sorted(hunks(edits), key=lambda hunk: not changes_values(hunk, diff.divergence))
    for hunk in found[:_MOST_HUNKS]:
        blame = "changes values, " * changes_values(hunk, diff.divergence)
        yield hunk_listing(hunk, edits, blame + prefix)
    if rest := found[_MOST_HUNKS:]:
        count = sum(len(line.rows) for hunk in rest for line in hunk.lines)
        yield Note(
            f"{plural(len(rest), 'more hunk')} with {plural(count, 'edit')} not shown. "
            f"The diff's `{part}` lists every edit."
        )


def _caveats(diff: Diff) -> Iterator[str]:
    """Say what could not be compared."""
    steps = diff.before, diff.after
    for name, step in zip(diff.names, steps, strict=True):
        if step.error:
            yield f"The backward pass of {name} did not finish: {step.error.partition('. ')[0]}"
    yield from dict.fromkeys(note for step in steps for note in step.notes)
    if diff.loose:
        yield "Which output of a node an edge carries was not compared: torchviz does not draw it."
    elif diff.divergence is not None:
        return
    elif has_no_graph(diff):
        yield "To compare their forward passes, record both sides with values=True."
    elif diff.forward is None and (diff.identical or any(step.operations for step in steps)):
        yield (
            "Scalar arguments, layouts and operations outside the graph were not compared. "
            "For those, record both sides with ops=True."
        )
