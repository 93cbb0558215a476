"""Which modules learn and how fast, and which terms of the loss drive them."""

import math
from collections.abc import Iterator, Sequence

from graphscope._data.facts import Stretch
from graphscope._data.flow import GradientFlow, LayerFlow, outline
from graphscope._data.ops import bare_name
from graphscope._data.parameters import LossTerm
from graphscope._data.step import Step
from graphscope._data.words import UNKNOWN, module_name, plural
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Table, Verdict
from graphscope._render.reports.cells import place_cells


@reporter.register
def _(flow: GradientFlow) -> Iterator[Block]:
    yield Verdict(flow_summary(flow))
    yield _modules(flow, flow.layers)


def flow_summary(flow: GradientFlow) -> str:
    steps = sum(stretch.steps for stretch in flow.stretches)
    elements = sum(layer.elements for layer in flow.layers)
    trainable = sum(layer.trainable_elements for layer in flow.layers)
    return (
        f"Gradient flow over {plural(steps, 'step')}: "
        f"{trainable:,} of {plural(elements, 'weight')} are trainable."
    )


def flow_details(flow: GradientFlow | None, step: Step) -> Iterator[Block]:
    """Yield the tables of gradients for the report of a step or a recording."""
    if flow is not None:
        yield _modules(flow, outline(flow))
    if step.loss_terms:
        yield _terms(step)


def stretch_name(stretch: Stretch) -> str:
    first, last = stretch.first, stretch.last
    return f"step {first}" if first == last else f"steps {first}–{last}"


def magnitude(value: float | None) -> str:
    if value is None:
        return "none"
    if not math.isfinite(value):
        return "not finite"
    return f"{value:.1e}" if value else "0"


def _modules(flow: GradientFlow, layers: Sequence[LayerFlow]) -> Table:
    ends = sorted({0, len(flow.stretches) - 1})
    return Table(
        "Gradient norm by step, and the latest update as a share of the weights",
        [
            "weights",
            "trainable",
            *(stretch_name(flow.stretches[e]) for e in ends),
            "update",
            "module",
        ],
        [
            [
                f"{layer.elements:,}",
                _trainable(layer),
                *(_cell(layer, layer.gradient_norms[end]) for end in ends),
                _update(layer),
                module_name(layer.name),
            ]
            for layer in layers
        ],
        "r" * (3 + len(ends)) + "l",
    )


def _trainable(layer: LayerFlow) -> str:
    if not layer.trainable_elements:
        return "frozen"
    return "all" if layer.trainable_elements == layer.elements else f"{layer.trainable_elements:,}"


def _cell(layer: LayerFlow, value: float | None) -> str:
    return "" if value is None and not layer.trainable_elements else magnitude(value)


def _update(layer: LayerFlow) -> str:
    """Spell a layer's latest update. The last step has none while gradients accumulate."""
    latest = next((ratio for ratio in reversed(layer.update_ratios) if ratio is not None), None)
    return UNKNOWN if latest is None and layer.trainable_elements else _cell(layer, latest)


def _terms(step: Step) -> Table:
    return Table(
        f"Gradient norm of each term of the loss in step {step.index}",
        ["this term", "all terms", "measured at", "op", "line", "source"],
        [
            [
                magnitude(term.gradient_norm),
                magnitude(term.total_norm),
                _destination(term),
                f"{term.count:,} × " * (term.count > 1) + bare_name(term.op),
                *place_cells(term.location),
            ]
            for term in step.loss_terms
        ],
        "rrlllc",
    )


def _destination(term: LossTerm) -> str:
    if not term.into_tensors:
        return plural(term.into_parameters, "parameter")
    more = term.into_tensors + term.into_parameters - 1
    return str(term.into or "a tensor") + f" and {more:,} more" * bool(more)
