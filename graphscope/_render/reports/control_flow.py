"""The control flow of a call, line by line, and the place where two calls part."""

from collections.abc import Iterator

from graphscope._data.branches import Branch, Decision, Fork
from graphscope._data.control_flow import ControlFlow, Line, PathComparison
from graphscope._data.words import duration, plural, shortened
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Listing, Note, Paragraph, Table, Verdict, titled
from graphscope._render.reports.cells import place_cells
from graphscope._render.reports.diff import diff_details, diff_summary

_MOST_LINES = 60
_TEXT_WIDTH = 40


@reporter.register
def _(flow: ControlFlow) -> Iterator[Block]:
    yield Verdict(flow_summary(flow))
    if flow.lines:
        yield _lines(flow)
    yield from map(Note, (*flow.notes, *flow.step.notes))


@reporter.register
def _(paths: PathComparison) -> Iterator[Block]:
    yield Verdict(paths_summary(paths))
    if paths.fork:
        yield _fork_listing(paths.fork)
    yield Paragraph(diff_summary(paths.diff))
    yield from diff_details(paths.diff)
    yield from map(Note, dict.fromkeys((*paths.first.notes, *paths.second.notes)))


def flow_summary(flow: ControlFlow) -> str:
    """Count a call's loops, branches and nodes in a sentence."""
    graph = f"The graph has {plural(len(flow.step.nodes), 'node')}."
    if flow.branches is None:
        return f"The loops and branches of {flow.name} are unknown. {graph}"
    if not flow.branches:
        return f"{flow.name} ran no loop or branch. {graph}"
    loops = [branch for branch in flow.branches if branch.is_loop]
    iterations = plural(sum(loop.true for loop in loops), "iteration")
    branches = plural(len(flow.branches) - len(loops), "branch", "branches")
    dependent = sum(branch.on_tensor for branch in flow.branches)
    return (
        f"{flow.name} ran {plural(len(loops), 'loop')}{f' ({iterations})' if loops else ''} and "
        f"{branches}; {dependent or 'none'} depended on a tensor's value. {graph}"
    )


def _lines(flow: ControlFlow) -> Table:
    """List the lines, with a further row for each further branch on one."""
    lines = flow.lines
    ranked = sorted(lines, key=lambda line: (bool(line.branches), line.seconds or 0), reverse=True)
    shown = {line.location for line in ranked[:_MOST_LINES]}
    return Table(
        titled("Lines", len(shown), len(lines)),
        ["line", "nodes", "backward", "loop or branch", "how it went", "source"],
        [row for line in lines if line.location in shown for row in _rows(line)],
        "lrrclc",
    )


def branch_counts(branch: Branch) -> str:
    """Say how a loop or branch went."""
    counts = f"true {branch.true:,}, false {branch.false:,}"
    went = plural(branch.true, "iteration") if branch.is_loop else counts
    return f"{went}, on a tensor's value" if branch.on_tensor else went


def branch_text(branch: Branch) -> str:
    return shortened(branch.text, _TEXT_WIDTH)


def paths_summary(paths: PathComparison) -> str:
    """Say where two calls first go different ways."""
    if paths.same_path is None:
        return f"The paths through {paths.first.name} are unknown, so only the graphs are compared."
    if (fork := paths.fork) is None:
        return f"Both calls of {paths.first.name} take the same path."
    a, b = paths.diff.names
    first, second = fork.first, fork.second
    if first and second and first.branch.place == second.branch.place:
        branch = first.branch
        return (
            f"The paths part at {branch.location}, on evaluation {first.visit:,} of "
            f"`{branch_text(branch)}`: {a} {_way(first)}, {b} {_way(second)}."
        )
    return (
        f"The paths part after {plural(fork.shared, 'shared decision')}, by a call or an "
        f"exception: {a} {_reaches(first)}, {b} {_reaches(second)}."
    )


def _rows(line: Line) -> Iterator[list[str]]:
    place, source = place_cells(line.location)
    cost = [f"{line.nodes:,}", duration(line.seconds)] if line.nodes else ["", ""]
    cells = [[branch_text(branch), branch_counts(branch)] for branch in line.branches] or [["", ""]]
    yield [place, *cost, *cells[0], source]
    yield from (["", "", "", *more, ""] for more in cells[1:])


def _fork_listing(fork: Fork) -> Listing:
    branches = [decision.branch for decision in (fork.first, fork.second) if decision]
    lines = dict.fromkeys("  ".join(place_cells(branch.location)) for branch in branches)
    on_tensor = any(branch.on_tensor for branch in branches)
    title = "The first branch that differs" + (" depends on a tensor's value" if on_tensor else "")
    return Listing(title, [("changed", line) for line in lines])


def _way(decision: Decision) -> str:
    if decision.branch.is_loop:
        return "goes round" if decision.outcome else "leaves the loop"
    return "finds it true" if decision.outcome else "finds it false"


def _reaches(decision: Decision | None) -> str:
    if decision is None:
        return "returns"
    return f"reaches `{branch_text(decision.branch)}` at {decision.branch.location}"
