"""What the page shows of each kind of result, beyond its report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphscope._data.closures import ClosureComparison
from graphscope._data.comparison import Comparison
from graphscope._data.control_flow import ControlFlow, PathComparison
from graphscope._data.divergence import Divergence
from graphscope._data.edits import Diff
from graphscope._data.finding import Finding
from graphscope._data.flow import GradientFlow
from graphscope._data.location import Location
from graphscope._data.memory import Memory
from graphscope._data.recording import Recording, main_step, measured_flow
from graphscope._data.step import Step
from graphscope._diff import diff_steps
from graphscope._render.chart import Chart
from graphscope._render.charts.flow import flow_chart
from graphscope._render.charts.gaps import gap_chart
from graphscope._render.charts.run import run_chart
from graphscope._render.charts.timing import timing_chart
from graphscope._render.html.flame import phase_flame
from graphscope._render.html.memory import memory_charts
from graphscope._render.html.panel import Section
from graphscope._render.html.strip import strip
from graphscope._render.reports.comparison_verdict import (
    blamed_line,
    forward_leads,
    telling_divergence,
)
from graphscope._render.reports.diff_costs import side_names
from graphscope._render.reports.recording import FEWEST_ITERATIONS
from graphscope._render.view.merge import shows_forward

MOST_GRAPHS = 6


@dataclass(frozen=True)
class Contents:
    kind: str
    subjects: Mapping[str, Step | Diff] = field(default_factory=dict)
    """The graphs to explore, by label. The page opens on the first."""
    foremost: int = 1
    """How many of the subjects get the full room."""
    spare_steps: Sequence[Step] = ()
    """Further subjects for as long as there is room, the most wanted first."""
    sections: Sequence[Section] = ()
    """Those of the whole result, as opposed to one subject."""
    has_picture: bool = False
    """Whether to show the picture that `save("x.svg")` draws. It then takes the user's options."""
    details_first: bool = False
    """Whether the report's tables matter more than the graph."""
    culprit: Location | None = None
    """The line that the verdict blames. The graph opens there."""
    divergence: Divergence | None = None
    """Where the sides' values part, if they were compared."""


def step_label(step: Step) -> str:
    return f"step {step.index}"


def step_named(finding: Finding) -> int | None:
    """Return the step that a finding is about. In older files only its message says that."""
    worded = re.match(r"in step (\d+) ", finding.message)
    return int(worded[1]) if finding.step is None and worded else finding.step


def contents(result: object) -> Contents:
    """Choose the graphs and the sections for a result."""
    match result:
        case Recording():
            return _recording(result)
        case Comparison():
            return _comparison(result)
        case Step():
            return Contents("step", {step_label(result): result})
        case Diff():
            return _diff("diff", result)
        case Divergence(steps=[before, after]):
            diff = diff_steps(before, after, names=result.names)
            return _diff("divergence", replace(diff, divergence=result))
        case Divergence():
            return Contents("divergence", sections=_gaps(result), details_first=True)
        case Memory():
            section = Section("memory", "Memory", "Live tensors", memory_charts([("", result)]))
            return Contents("memory", sections=[section])
        case GradientFlow():
            return Contents("gradient flow", sections=_flow(result))
        case ClosureComparison():
            steps = {
                name: each.flow.step for name, each in [*result.variants.items()][:MOST_GRAPHS]
            }
            return Contents("closures", steps, has_picture=True, details_first=True)
        case ControlFlow():
            return Contents("control flow", {result.name: result.step}, details_first=True)
        case PathComparison():
            return replace(_diff("paths", result.diff), details_first=True)
    return Contents("report", has_picture=True)


def _diff(kind: str, diff: Diff) -> Contents:
    found, subjects = diff.divergence, {" and ".join(side_names(diff)): diff}
    return Contents(
        kind, subjects, sections=_gaps(found), culprit=_parting_line(found), divergence=found
    )


def _recording(recording: Recording) -> Contents:
    """Show the steps that findings name, the main step, one of each graph, and then any others."""
    steps, time = recording.steps, recording.time
    sections = []
    if time and time.iterations >= FEWEST_ITERATIONS:
        sections = _charted("run", "Run", "Curves of the run", run_chart(recording))
        flame = phase_flame(time, main_step(recording) if steps else None)
        sections.insert(0, Section("phases", "Phases", "Time by phase", [flame]))
    if not steps:
        return Contents("recording", sections=sections)
    kept = {step.index: step for step in steps}
    named = [kept[index] for index in map(step_named, recording.findings) if index in kept]
    shown = list(dict.fromkeys([*named, main_step(recording)]))
    foremost, graphs = len(shown), {step.fingerprint for step in shown}
    for step in reversed(steps):
        if len(graphs) < MOST_GRAPHS and step.nodes and step.fingerprint not in graphs:
            graphs.add(step.fingerprint)
            shown.append(step)
    # The tallest bars of the strip are the ones that get clicked.
    slowest = sorted(steps, key=lambda step: -(step.backward_seconds or 0))[:2]
    spare = dict.fromkeys([*slowest, steps[0], *reversed(steps)])
    sections += Section("steps", "Steps", "Steps", strip(steps)), *_flow(measured_flow(recording))
    return Contents(
        "recording",
        {step_label(step): step for step in shown},
        foremost,
        [step for step in spare if step not in shown],
        sections,
    )


def _comparison(comparison: Comparison) -> Contents:
    """Show the steady steps, and the first steps or the forward operations if those have news."""
    divergence = telling_divergence(comparison)
    steady, first = (
        replace(diff, divergence=divergence)
        for diff in (comparison.diff, comparison.first_step_diff)
    )
    subjects = {"steady steps": steady}
    graphs = [(diff.before.fingerprint, diff.after.fingerprint) for diff in (steady, first)]
    if graphs[0] != graphs[1] or steady.identical != first.identical:
        subjects["first steps"] = first
    if forward_leads(comparison) and steady.forward and not shows_forward(steady):
        # The line to blame need not make any node of the backward graph.
        subjects = {
            "forward operations": replace(steady, backward=steady.forward, divergence=None)
        } | subjects
    parting, slower = _parting_line(divergence), blamed_line(comparison)
    return Contents(
        "comparison",
        subjects,
        foremost=2,
        sections=_gaps(divergence)
        + _charted("timing", "Timing", "Timing", timing_chart(comparison)),
        culprit=(slower or parting) if forward_leads(comparison) else (parting or slower),
        divergence=divergence,
    )


def _flow(flow: GradientFlow | None) -> list[Section]:
    return _charted("flow", "Gradients", "Gradient flow", flow_chart(flow)) if flow else []


def _gaps(found: Divergence | None) -> list[Section]:
    return _charted("gaps", "Values", "The gap between the runs", gap_chart(found)) if found else []


def _charted(id: str, name: str, heading: str, chart: Chart) -> list[Section]:
    """Make a section of a chart, unless it has nothing to plot."""
    return [Section(id, name, heading, chart)] if chart.plots else []


def _parting_line(divergence: Divergence | None) -> Location | None:
    return next(iter(divergence.locations), None) if divergence else None
