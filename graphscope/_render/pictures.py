"""Chooses the picture of each kind of result: a folded graph, or a chart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import graphviz

from graphscope._data.closures import ClosureComparison
from graphscope._data.comparison import Comparison
from graphscope._data.control_flow import ControlFlow, PathComparison
from graphscope._data.divergence import Divergence
from graphscope._data.edits import Diff
from graphscope._data.finding import Finding
from graphscope._data.flow import GradientFlow
from graphscope._data.idle import IdlePenalty
from graphscope._data.memory import Memory
from graphscope._data.recording import Recording, main_step
from graphscope._data.step import Step
from graphscope._data.words import at_most
from graphscope._diff.variants import repeats
from graphscope._render.chart import Chart
from graphscope._render.charts.costs import closures_chart, idle_chart
from graphscope._render.charts.flow import flow_chart
from graphscope._render.charts.gaps import gap_chart
from graphscope._render.charts.memory import memory_chart
from graphscope._render.drawing import draw
from graphscope._render.reports.comparison_verdict import telling_divergence, verdict
from graphscope._render.reports.control_flow import (
    branch_counts,
    branch_text,
    flow_summary,
    paths_summary,
)
from graphscope._render.reports.diff import diff_summary, diff_verdict
from graphscope._render.reports.divergence import blamed_lines, divergence_summary
from graphscope._render.reports.flow import flow_summary as gradients_summary
from graphscope._render.reports.medians import typical
from graphscope._render.reports.step import step_summary
from graphscope._render.view import blamed_nodes, fold

_MOST_BRANCHES = 12


def picture(result: object, **options: Any) -> graphviz.Digraph | Chart:
    """Draw a result, or raise `ValueError` if it has no picture."""
    match result:
        case Step():
            return _step(result, (), (), options)
        case Recording():
            return _step(main_step(result), result.steps, result.findings, options)
        case Diff():
            return _diff(result, options)
        case Comparison():
            return _comparison(result, options)
        case ControlFlow():
            notes = [
                f"{b.location}  {branch_text(b)}: {branch_counts(b)}" for b in result.branches or ()
            ]
            notes = [*at_most(notes, _MOST_BRANCHES), *result.notes]
            return draw(fold(result.step, **options), flow_summary(result), notes)
        case PathComparison():
            return draw(
                fold(result.diff, **options), paths_summary(result), [diff_summary(result.diff)]
            )
        case ClosureComparison():
            return closures_chart(result, **options)
        case Divergence() | GradientFlow() | IdlePenalty() | Memory() if options:
            raise TypeError(f"this plot takes no options, but got {', '.join(options)}")
        case Divergence():
            return gap_chart(
                result, divergence_summary(result), [line for _, line in blamed_lines(result)]
            )
        case GradientFlow():
            return flow_chart(result, gradients_summary(result))
        case IdlePenalty():
            return idle_chart(result)
        case Memory():
            return memory_chart(result)
    raise ValueError(f"a {type(result).__name__} has no picture; save it as .md or .txt")


def _step(
    step: Step, run: Sequence[Step], findings: Sequence[Finding], options: dict[str, Any]
) -> graphviz.Digraph:
    """Draw a step with the median times of the printed tables, so no stall is the hot spot."""
    notes = []
    if others := repeats(step, run):
        step = typical(step, others)
        notes.append(f"Times are medians over the {len(others) + 1:,} steps with this graph.")
    if step.error:
        notes.append("Backward did not finish: the nodes that it did not reach have no time.")
    view = fold(step, blamed_nodes(step, findings), **options)
    return draw(view, f"Step {step.index}: {step_summary(step)}", notes)


def _diff(diff: Diff, options: dict[str, Any]) -> graphviz.Digraph:
    view, notes = fold(diff, **options), []
    if diff.forward and not diff.forward.identical and not view.scene.forward:
        notes.append(
            "This is the backward graph. Print the diff for the edits to forward operations."
        )
    if view.options.color == "change" and diff.indicative:
        notes.append(
            "The times come from separate recordings, so their changes are only indicative."
        )
    return draw(view, diff_verdict(diff), notes)


def _comparison(comparison: Comparison, options: dict[str, Any]) -> graphviz.Digraph:
    diff = replace(comparison.diff, divergence=telling_divergence(comparison))
    view, notes = fold(diff, **{"color": "change"} | options), [diff_summary(diff)]
    timing = comparison.forward if view.scene.forward else comparison.backward
    if view.options.color == "change" and not timing.differs:
        notes.append("No change in their total time was found, so small changes here are noise.")
    return draw(view, verdict(comparison), notes)
