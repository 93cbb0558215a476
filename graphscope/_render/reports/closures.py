"""Variants of a closure: who wins, who disagrees, what grows, and one table of it all."""

from collections.abc import Iterator

from graphscope._data.closures import ClosureComparison, Growth, Quantity, Variant
from graphscope._data.location import Location
from graphscope._data.words import UNKNOWN, duration, listing, size
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Listing, Note, Paragraph, Table, Tone, Verdict
from graphscope._render.reports.cells import place_cells
from graphscope._render.reports.control_flow import branch_counts, branch_text
from graphscope._render.reports.timing import budget_advice, timing_phrase

QUANTITIES: dict[Quantity, str] = {
    "nodes_created": "nodes created",
    "forward_seconds": "forward time",
    "pullback_seconds": "pullback time",
    "allocated_bytes": "bytes allocated",
}
_MOST_BRANCHES = 6


@reporter.register
def _(result: ClosureComparison) -> Iterator[Block]:
    yield Verdict(closures_summary(result))
    yield from map(Paragraph, twins(result))
    yield from map(Paragraph, _agreement(result))
    yield from _growth(result)
    yield from result.findings
    yield from _costs(result)
    yield from _growth_rates(result)
    if any(variant.flow.branches for variant in result.variants.values()):
        yield _branches(result)
    yield from map(Note, _notes(result))


def closures_summary(result: ClosureComparison) -> str:
    """Say which variant is fastest at the largest size, and how sure that is."""
    at = f"At size {result.sizes[-1]:,}"
    if not result.ranking:
        return "No variant wins: each has NaN gradients or disagrees with the first."
    best = result.variants[result.ranking[0]]
    cost = f"{duration(best.costs[-1].total_seconds)} for forward and pullback"
    if result.lead is None:
        only = "is the only variant that qualifies, at" if len(result.variants) > 1 else "takes"
        return f"{at}, {best.name} {only} {cost}."
    second, phrase = result.ranking[1], timing_phrase(result.lead)
    if result.leaders_are_one:
        return f"{at}, {best.name} and {second} are fastest, at {cost}, and are one function."
    if result.winner:
        return f"{at}, {best.name} wins, at {cost}; {second} is {phrase}."
    if result.lead.verdict == "same":
        return f"{at}, {best.name} and {second} tie for fastest, at {cost}: {phrase}."
    return f"{at}, {best.name} and {second} are fastest, at about {cost}; which wins is {phrase}."


def twins(result: ClosureComparison) -> Iterator[str]:
    """Name the variants that are one function, or build the same graph."""
    for name, variant in result.variants.items():
        if other := variant.same_function_as:
            yield f"{other} and {name} are the same function: any difference in time is noise."
        elif other := variant.same_graph_as:
            yield f"{other} and {name} build the same graph at every size."


def superlinear(variant: Variant) -> dict[Location | None, str]:
    """Return a sentence for each line that makes something grow faster than linearly."""
    by_line: dict[Location | None, dict[Quantity, Growth]] = {}
    for quantity, growth in variant.growth.items():
        if growth.superlinear:
            by_line.setdefault(growth.location, {})[quantity] = growth
    sentences = {}
    for location, growths in by_line.items():
        parts = [f"{QUANTITIES[q]} as {_rate(growth)}" for q, growth in growths.items()]
        ops = listing([*dict.fromkeys(growth.op for growth in growths.values() if growth.op)])
        cause = f", from {ops + ' at ' if ops else ''}{location}" if location else ""
        sentences[location] = f"{variant.name}: {listing(parts)}{cause}"
    return sentences


def _agreement(result: ClosureComparison) -> Iterator[str]:
    """Say where each variant first disagrees with the first, or that all agree."""
    first, *others = result.variants.values()
    for variant in others:
        for cost in variant.costs:
            if problem := cost.value_mismatch or cost.gradient_mismatch:
                at = f"at size {cost.size:,}"
                yield f"{variant.name} disagrees with {first.name} {at}: {problem}."
                break
    if others and all(variant.values_agree and variant.gradients_agree for variant in others):
        yield f"All values and gradients agree with those of {first.name}."


def _growth(result: ClosureComparison) -> Iterator[Block]:
    lines: list[tuple[Tone, str]] = []
    for variant in result.variants.values():
        for location, sentence in superlinear(variant).items():
            lines.append(("changed", sentence))
            if location and location.source:
                lines.append(("plain", f"  {place_cells(location)[1]}"))
    if lines:
        yield Listing("Grows faster than linearly", lines)
    elif len(result.sizes) > 1:
        yield Paragraph("Nothing was found to grow faster than linearly.")


def _costs(result: ClosureComparison) -> Iterator[Table]:
    """List each variant's time, nodes and allocations at the largest size."""
    costs = {name: variant.costs[-1] for name, variant in result.variants.items()}
    first, size_name = next(iter(costs)), f"at size {result.sizes[-1]:,}"
    rows = [
        [
            name,
            duration(cost.forward_seconds),
            duration(cost.pullback_seconds),
            "" if name == first else timing_phrase(cost.total),
        ]
        for name, cost in costs.items()
    ]
    header = ["variant", "forward", "pullback", f"both, against {first}" * (len(costs) > 1)]
    yield Table(f"Time of one call {size_name}", header, rows, "lrrl")
    rows = [
        [
            name,
            f"{cost.nodes_created:,}",
            f"{cost.nodes_kept:,}",
            UNKNOWN if cost.allocations is None else f"{cost.allocations:,}",
            size(cost.allocated_bytes),
        ]
        for name, cost in costs.items()
    ]
    header = [
        "variant",
        "nodes created",
        "nodes the output needs",
        "allocations",
        "bytes allocated",
    ]
    yield Table(f"Nodes and allocations {size_name}", header, rows, "lrrrr")


def _growth_rates(result: ClosureComparison) -> Iterator[Table]:
    """List the power of the size by which each cost grows, if there are several sizes."""
    rows = [
        [name, *(_rate(each.growth[q]) for q in QUANTITIES)]
        for name, each in result.variants.items()
    ]
    if len(result.sizes) > 1:
        title = "Growth with the size n (n^0 is constant, n^1 linear, n^2 quadratic)"
        yield Table(title, ["variant", *QUANTITIES.values()], rows, "lllll")


def _rate(growth: Growth) -> str:
    if growth.exponent is None:
        return "not measured"
    return f"n^{round(growth.exponent, 1) + 0.0:.1f}{' (noisy)' * growth.doubtful}"


def _branches(result: ClosureComparison) -> Table:
    """List each variant's busiest loops and branches."""
    rows = []
    for name, variant in result.variants.items():
        branches = variant.flow.branches or ()
        busiest = sorted(branches, key=lambda branch: -branch.true - branch.false)[:_MOST_BRANCHES]
        shown = [branch for branch in branches if branch in busiest]
        rows += [[name, str(b.location), branch_text(b), branch_counts(b)] for b in shown]
        if len(shown) < len(branches):
            rows.append([name, "", "", f"and {len(branches) - len(shown):,} more"])
    title = f"Loops and branches at size {result.sizes[-1]:,}"
    return Table(title, ["variant", "line", "loop or branch", "how it went"], rows, "llcl")


def _notes(result: ClosureComparison) -> Iterator[str]:
    if len(result.sizes) == 1:
        yield "Growth is unknown with one size. Pass several, such as sizes=(10, 100, 1000)."
    if any(g.doubtful for variant in result.variants.values() for g in variant.growth.values()):
        yield "A noisy growth rate cannot be told from linear. Raise `seconds`."
    timings = [result.lead, *(variant.costs[-1].total for variant in result.variants.values())]
    unsettled = [timing for timing in timings if timing and timing.seconds_needed]
    if unsettled and len(result.variants) > 1:
        yield from budget_advice(unsettled[0])
    yield from result.notes
