"""dead_gradient: the graph is whole, but what reaches a parameter is zero or next to it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

import numpy as np

from graphscope._data.facts import Parameter
from graphscope._data.finding import Finding, Severity
from graphscope._data.ops import COMPILED, bare_name, having
from graphscope._data.recording import Recording
from graphscope._data.words import plural
from graphscope._findings.gradient_paths import LAYERS, NORMALISERS, Gradients, measured_steps
from graphscope._findings.needs import BACKWARD, FEWEST_STEPS, GRADIENTS, STEPS
from graphscope._findings.phrases import names, places, subject, verb
from graphscope._findings.wiring import Wiring

NEEDS = (BACKWARD, GRADIENTS, STEPS)

# A zero factor gets its gradient with the first update, and passes one on with the second.
_FEWEST_UPDATES = 2
# Against the step's other gradients. The rounding error of what cancels out is below this.
_FAINT = 1e-5
# A drop this large in one node, where a sound layer changes the norm by less than ten times.
_CLIFF = 1e4
# A layer that passes on less than this share shrinks the gradient. A sigmoid passes on 1/4.
_SHRINKS = 0.7
# Fewer such layers are the ordinary small factors of a gate or a small initial scale.
_FEWEST_FADING_LAYERS = 5
# A weight whose update is this share of its norm is learning, however faint its gradient. Adam
# gives the first layer of DCGAN 1e-4, and that of twelve sigmoid layers 2e-7.
_MOVING_SHARE = 1e-5

_RECURRENT, _ATTENTION, _PRODUCTS = having("recurrent"), having("attention"), having("multiplies")
_STAIRS, _CLAMPS, _SATURATING = having("stairs"), having("clamps"), having("saturates")
_SOFTMAXES, _PICKING, _MOVING = having("softmax"), having("picks"), having("rearranges", "picks")
_SUMS, _REGION = having("linear"), bare_name(COMPILED)
_NORMALISING = having("softmax", "attention", "normaliser")
_MASKS = having("masks", "likelihood") | {"Mul"}
_ERRORS = having("loss") | {"Pow", "Mean"}
_UNIT_VECTOR = having("distance") | {"Div"}
_PENALTY = having("distance", "totals", "steep") - having("loss", "multiplies")
_BIAS_SLOT = {"Addmm": 0, "Addmv": 0, "Baddbmm": 0, "Addcmul": 0} | dict.fromkeys(
    NORMALISERS | {"Convolution", "Linear"}, 2
)

# torch's own name for the recurrent weight of RNN, GRU and LSTM. Their nodes differ by device.
_STATE_WEIGHT = re.compile(r"(?:^|\.)weight_hh_l\d+(_reverse)?$")
_FIRST_STEP_ONLY = (
    "Only the first time step is used, where the state that this weight multiplies is zero.",
    "check which axis is time (batch_first), and pass the state on from call to call.",
)
_REVERSE_UNUSED = (
    "At the last position, the reverse direction has seen only one element of the sequence.",
    "to use both directions in full, take the reverse half from position 0, or use the final "
    "hidden states.",
)

_Way = Literal["stops", "fades", "switched off"]


class _Death(NamedTuple):
    way: _Way
    row: int
    source: int
    """The input that it gives nothing to."""


class _Starved(NamedTuple):
    """A parameter whose gradient has been faint for some steps, the latest first."""

    parameter: Parameter
    run: list[Gradients]
    death: _Death


def find(recording: Recording) -> Iterator[Finding]:
    """Report the starved parameters, with one finding for each place where gradients die."""
    measured = list(map(_without_noise, measured_steps(recording)))
    # A GAN's critic has steps of its own, and its loss may have a weight of zero at first.
    others_learn = not all(map(_nothing_learns, measured[-FEWEST_STEPS:]))
    groups: dict[object, list[_Starved]] = defaultdict(list)
    for parameter, leaf, run, is_from_start in _lastingly_faint(recording, measured):
        flow, graph = run[0], run[0].graph
        death = _death(flow, leaf, others_learn) if flow.norms[leaf] == 0 else _fading(flow, leaf)
        if (
            death
            and _had_its_chance(run, death)
            and (is_from_start or _is_activation(graph, death))
        ):
            key = death.way, graph.op[death.row], graph.labels.location[death.row]
            groups["fades" if death.way == "fades" else key].append(_Starved(parameter, run, death))
    # A node that stops everything explains the zeros that its result causes further on.
    return map(_finding, sorted(groups.values(), key=lambda group: _is_product(*group[0][1:])))


def _lastingly_faint(
    recording: Recording, measured: list[Gradients]
) -> Iterator[tuple[Parameter, int, list[Gradients], bool]]:
    """Yield the trained parameters that have been faint for at least the latter half of the run.

    Each comes with its latest row, those steps from the latest back, and whether that is all.
    """
    known, rows_of, floor = recording.facts.of(Parameter), cache(_leaf_rows), cache(_floor)
    for parameter in [p for p in known if p.optimizer or p.written] or [p for p in known if p.name]:
        key = parameter.name or (parameter.shape, parameter.first_used_at)
        sights = [(f, rows[key]) for f in reversed(measured) if key in (rows := rows_of(f.graph))]
        run = [flow for flow, _ in takewhile(lambda at: at[0].norms[at[1]] <= floor(at[0]), sights)]
        if len(run) >= max(FEWEST_STEPS, len(sights) / 2):
            yield parameter, sights[0][1], run, len(run) == len(sights)


def _leaf_rows(graph: Wiring) -> dict[object, int]:
    """Return the leaves' rows, by name, or else by shape and line."""
    names, lines = graph.labels.parameter, graph.labels.location
    return {names[row] or (graph.shape(row), lines[row]): row for row in graph.leaves.tolist()}


def _floor(flow: Gradients) -> float:
    """Return the norm below which a gradient is faint.

    If all are faint, the only measure left is the gradient that backward starts from.
    """
    largest, seed = flow.norms[flow.leaves].max(), np.nan_to_num(flow.norms[-1])
    return float(_FAINT * (seed if largest <= _FAINT * seed else min(largest, seed)))


def _nothing_learns(flow: Gradients) -> bool:
    """Say whether the gradients of all leaves are faint."""
    return bool(flow.norms[flow.leaves].max() <= _floor(flow))


def _death(flow: Gradients, leaf: int, others_learn: bool) -> _Death | None:
    """Find the node where a gradient turns to zero, unless that is harmless or bound to pass."""
    graph, norms = flow.graph, flow.norms
    zeros = [leaf, *(r for r in graph.downstream(leaf, lambda r: norms[r] == 0) if norms[r] == 0)]
    border = [(user, row) for row in zeros for user in graph.consumers(row) if norms[user] > 0]
    if not border or any(_will_open(flow, *edge) for edge in border):
        return None
    row, source = border[0]
    if _is_offset(graph, zeros, row, source) or _may_underflow(graph, row, source):
        return None
    is_off = all(_is_met(graph, *e) or (others_learn and _is_switch(graph, e[0])) for e in border)
    return _Death("switched off" if is_off else "stops", row, source)


def _fading(flow: Gradients, leaf: int) -> _Death | None:
    """Find where a faint gradient was lost: to saturation, to cancelling, or over many layers.

    A small factor is no fault in itself.
    """
    graph, norms, path = flow.graph, flow.norms, flow.path(leaf)
    if len(path) < 2:
        return None
    source, row = flow.steepest_drop(path)
    if norms[row] >= _CLIFF * norms[source]:
        cancels = graph.op[row] in _SATURATING | _NORMALISING | _SUMS
        # As in x / x.norm() over one element, where two large gradients meet.
        cancels |= graph.op[row] in _UNIT_VECTOR and len(graph.consumers(source)) > 1
        before = path[: path.index(row)]
        is_excused = _is_offset(graph, before, row, source) or _will_open(flow, row, source)
        return _Death("stops", row, source) if cancels and not is_excused else None
    layers = [row for row in path if graph.op[row] in LAYERS]
    fading = [early for early, late in pairwise(layers) if norms[early] < _SHRINKS * norms[late]]
    is_matrix = sum(size > 1 for size in graph.shape(leaf)) > 1
    if not is_matrix or len(fading) < _FEWEST_FADING_LAYERS:
        return None
    if norms[layers[0]] > _FAINT * norms[layers[-1]]:
        return None
    source, row = flow.steepest_drop(path[path.index(fading[0]) : path.index(layers[-1]) + 1])
    return _Death("fades", row, source)


def _adds(graph: Wiring, row: int, source: int) -> bool:
    """Say whether a node only adds or moves this input, and multiplies it by nothing."""
    op = graph.op[row]
    is_bias = op in _BIAS_SLOT and graph.inputs(row).get(_BIAS_SLOT[op]) == source
    return is_bias or op in _SUMS | _MOVING


def _is_offset(graph: Wiring, before: list[int], row: int, source: int) -> bool:
    """Say whether the parameter is a bias that cancels out, or a row that is never picked."""
    is_bare = all(graph.op[earlier] in _MOVING for earlier in before[1:])
    is_unpicked = graph.op[row] in _PICKING or not graph.elements(source)
    return is_unpicked or (is_bare and _adds(graph, row, source))


def _will_open(flow: Gradients, row: int, source: int) -> bool:
    """Say whether the zero is a factor that learns, as in LoRA, and will let gradient through."""
    graph = flow.graph
    factors = (other for other in graph.sources(row) if not _adds(graph, row, other))
    if graph.op[row] == "Div":
        # In x / x.norm() the divisor comes from x itself, so it is no factor that could learn.
        own = graph.downstream(source, lambda user: user < row)
        factors = (other for other in factors if other not in own)
    return graph.op[row] in _PRODUCTS - _RECURRENT - _ATTENTION and any(
        other != source and flow.norms[other] > _floor(flow) for other in factors
    )


def _without_noise(flow: Gradients) -> Gradients:
    """Set to zero what a norm over one value sends back: rounding error, times 1/sqrt(eps)."""
    graph = flow.graph
    for row in graph.rows({"NativeLayerNorm"}):
        # Over one value, it saves as many means as it has values.
        means = (saved.shape for saved in graph.labels.saved[row] if saved.name == "result1")
        if graph.shape(row) in means and (source := graph.inputs(row).get(0)) is not None:
            flow.norms, silent = flow.norms.copy(), {row}
            for earlier in reversed([*graph.upstream(source), source]):
                if silent.issuperset(graph.consumers(earlier)):
                    silent.add(earlier)
                    flow.norms[earlier] = 0
    return flow


def _may_underflow(graph: Wiring, row: int, source: int) -> bool:
    """Say whether the zero may only be too small for float16, until a scaler has grown."""
    is_half = "float16" in (graph.labels.dtype[row], graph.labels.dtype[source])
    return is_half and graph.op[row] not in _STAIRS | _CLAMPS | _SOFTMAXES


def _is_met(graph: Wiring, row: int, source: int) -> bool:
    """Say whether it is a margin or bound that is kept, and no activation or cap on a loss."""
    if graph.op[row] not in _CLAMPS or graph.op[source] in LAYERS | _ERRORS:
        return False
    later = graph.downstream(row, lambda user: graph.elements(user) > 1)
    return all(graph.op[user] in _PENALTY for user in later)


def _is_switch(graph: Wiring, row: int) -> bool:
    """Say whether it gives a term a weight of zero, or masks one that has no labels yet."""
    if graph.op[row] == "Mul":
        if len(graph.sources(row)) > 1:  # The other factor is no constant.
            return False
        if not graph.saves_a_tensor(row):
            return True
    return graph.op[row] in _MASKS and not _is_hidden(graph, row)


def _is_hidden(graph: Wiring, row: int) -> bool:
    """Say whether it lies inside the model, with a layer or a softmax still to come."""
    later = graph.downstream(row, lambda user: graph.op[user] not in LAYERS)
    return any(graph.op[user] in LAYERS | _SOFTMAXES for user in later)


def _is_activation(graph: Wiring, death: _Death) -> bool:
    """Say whether it is an activation. Those can die in training; a loss is just satisfied."""
    op = graph.op[death.row]
    follows_layer = op == "Relu" and graph.op[death.source] in LAYERS
    return follows_layer or (op in _CLAMPS | _SATURATING and _is_hidden(graph, death.row))


def _is_product(run: list[Gradients], death: _Death) -> bool:
    """Say whether the gradient dies in a product, where the other factor may yet change."""
    return run[0].graph.op[death.row] in _PRODUCTS


def _had_its_chance(run: list[Gradients], death: _Death) -> bool:
    """Say whether there were enough updates for a product of zeros to have woken."""
    updates = sum(any(flow.step.parameter_columns.update_ratio > 0) for flow in run[1:])
    return updates >= _FEWEST_UPDATES or not _is_product(run, death) or _nothing_learns(run[0])


def _moves(starved: _Starved) -> bool:
    """Say whether the optimizer makes a real update of a faint gradient, as Adam can."""
    states = (
        flow.step.parameters.get(starved.parameter.label) for flow in starved.run[:FEWEST_STEPS]
    )
    return any(state and (state.update_ratio or 0) > _MOVING_SHARE for state in states)


def _finding(group: list[_Starved]) -> Finding:
    parameters, (_, run, death) = [each.parameter for each in group], group[0]
    flow, graph, labels = run[0], run[0].graph, run[0].graph.labels
    labelled = names(parameters)
    what = "a gradient of zero" if flow.norms[death.source] == 0 else "next to no gradient"
    where = "fades from layer to layer, most" if death.way == "fades" else "dies"
    explanation, fix = _advice(graph, death)
    severity: Severity = "note" if death.way == "switched off" else "warning"
    if death.way == "fades" and all(map(_moves, group)):
        severity, explanation = "note", f"{explanation} The optimizer still moves these weights."
    if graph.op[death.row] == _REGION and all(len(p.shape) < 2 for p in parameters):
        severity, explanation = "note", f"{explanation} A bias that cancels out is harmless."
    if all(map(_STATE_WEIGHT.search, labelled)) and flow.norms[death.source] == 0:
        is_reverse = all(name.endswith("_reverse") for name in labelled)
        explanation, fix = _REVERSE_UNUSED if is_reverse else _FIRST_STEP_ONLY
        severity = "note" if is_reverse else severity
    here = labels.location[death.row]
    later = graph.downstream(death.row, lambda row: labels.location[row] == here)
    after = [row for row in later if labels.location[row] != here][:1]
    return Finding(
        "dead_gradient",
        severity,
        f"{subject(parameters)} {verb(parameters, 'gets', 'get')} {what} in "
        f"{plural(len(run), 'watched step')}: it {where} in {labels.op[death.row]}",
        fix,
        places(*map(labels.line, (death.row, death.source, *after))),
        f"A gradient of norm {flow.norms[death.row]:.2g} arrives there, and "
        f"{flow.norms[death.source]:.2g} goes on. {explanation}",
        labelled,
        flow.step.index,
        death.row,
    )


def _advice(graph: Wiring, death: _Death) -> tuple[str, str]:
    """Return why the gradient ends at this node, and the fix."""
    op = graph.op[death.row]
    if death.way == "fades":
        return (
            "Each layer shrinks it again.",
            "add residual connections or normalisation, or match the initial scale to the "
            "activation.",
        )
    if op == _REGION:
        return (
            "Its cause lies inside compiled code, and was not seen.",
            "check the program without torch.compile, to get the line.",
        )
    if op in _STAIRS:
        return (
            "A step function has a slope of zero everywhere.",
            "pass the gradient straight through, as in x + (x.round() - x).detach().",
        )
    if op in _CLAMPS | _SATURATING:
        return (
            "All its inputs lie where it is flat.",
            "check their scale, the initial weights and the learning rate, or use a function "
            "that keeps a slope there.",
        )
    if op in _NORMALISING:
        return (
            "Its result does not change with its input: the axis has one element, one score "
            "dwarfs the rest, or only the total is used.",
            "check the axis, the scale of the input and what is done with the result.",
        )
    if op in _PRODUCTS | _MASKS:
        return (
            "It is multiplied by zeros, or masked out, and nothing learns to change that.",
            "check the mask or the factor, and start at most one factor of a product at zero.",
        )
    return (
        "The result does not change with this input.",
        "check that the operands differ, and that they do not cancel.",
    )
