"""nan_gradient: the loss or a gradient is not finite, and where the first such value came from."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphscope._data.facts import NonFiniteStep
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.nodes import Node, Nodes
from graphscope._data.non_finite import (
    NEAR_OVERFLOW,
    first_bad_node,
    is_handled_overflow,
    spoiled_leaves,
)
from graphscope._data.ops import DOMAINS, LEAF, Domain, bare_name, having
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.words import plural, spans
from graphscope._findings.histories import histories
from graphscope._findings.nan_origin import Origin, non_finite_values, origin_of
from graphscope._findings.needs import BACKWARD, GRADIENTS
from graphscope._findings.phrases import at, places
from graphscope._findings.wiring import Wiring

NEEDS = (BACKWARD, GRADIENTS)

# Weights that start at zero and grow steadily gain at most 10× over the ten steps that are kept.
# Beyond the norm, a product of a few layers overflows, however long it took to get there.
_RUNAWAY_GROWTH, _RUNAWAY_NORM = 20, 1e9
_STEPS_SHOWN = 5

_FIXES = {
    "sqrt|pow|std|norm(?!al)|cdist": "keep its input away from zero and below: clamp(min=eps) it.",
    "softmax": "check its input for a row that is all -inf, and for values that have overflowed.",
    "^log|xlogy": "keep its input positive: clamp(min=eps), or use log_softmax or log1p.",
    "div|reciprocal": "keep the divisor away from zero: clamp(min=1) a count, or add an eps.",
    "mean|nll|cross_entropy": "check for a batch in which nothing is selected, and skip it.",
    "acos|asin|atanh|atan2": "clamp its input to just inside its domain.",
    r"^exp(?!and)|sinh|cosh": "clamp its input, or use logsumexp or softplus.",
}
_AVERAGES = having("loss") | {"Mean"}
_OUTSIDE: dict[Domain, str] = {
    "not zero": "a zero to divide by, as a mask that selects nothing gives",
    "above zero": "a value of zero or less",
    "above -1": "a value of -1 or less",
    "within 1": "a value beyond -1 or 1",
    "inside 1": "a value that reaches -1 or 1",
}
_ANY_OP = "check this operation's inputs for zeros, empty selections and very large values."


class _Cause(NamedTuple):
    what: str
    why: str
    fix: str
    locations: tuple[Location | None, ...]


def find(recording: Recording) -> Iterator[Finding]:
    """Report only the first fault: after it, the weights themselves are usually NaN."""
    steps = {step.index: step for step in recording.steps}
    firsts: dict[bool, NonFiniteStep] = {}
    for bad in recording.facts.of(NonFiniteStep):
        step = steps.get(bad.step)
        if step and not (is_handled_overflow(bad, step) or _is_dummy(step, recording)):
            firsts.setdefault(bool(bad.gradients_are_finite), bad)
    return (_finding(bad, steps[bad.step], recording) for bad in firsts.values())


def _is_dummy(step: Step, recording: Recording) -> bool:
    """Say whether hooks took all the spoiled gradients, and the loss stayed finite ever after.

    A backward that adds to a buffer of its own, such as `main_grad`, may return any memory.
    """
    run, names = histories(recording), step.nodes.structure.parameter
    spoiled = [names[row] for row in np.flatnonzero(spoiled_leaves(step.nodes)).tolist()]
    taken = {parameter.name for parameter in run.log.among(run.touched("taken"))}
    losses = [bad.norms[-1].loss or 0 for bad in recording.facts.of(NonFiniteStep)]
    is_harmless = len(losses) > 1 and all(map(math.isfinite, losses))
    return bool(spoiled) and taken.issuperset(spoiled) and is_harmless


def _finding(bad: NonFiniteStep, step: Step, recording: Recording) -> Finding:
    nodes, loss = _with_lines(step, recording), bad.norms[-1].loss or 0
    spoiled = np.flatnonzero(spoiled_leaves(nodes))
    names = tuple(filter(None, (nodes.structure.parameter[row] for row in spoiled.tolist())))
    culprit = first_bad_node(nodes) if math.isfinite(loss) else None
    origin = _origin(step, recording, culprit)
    if culprit:
        spoils = f"`{names[0]}`" if len(names) == len(spoiled) == 1 else None
        cause = _in_backward(bad, nodes, culprit, origin)
        message = f"{cause.what}, and spoils {spoils or plural(len(spoiled), 'parameter')}"
    else:
        cause = _in_forward(origin) if origin else _untraced(bad, nodes)
        if origin is None or origin.source in ("call", "update"):
            cause = (
                _runaway(bad, cause, recording, bool(origin and origin.source == "update")) or cause
            )
        message = f"the loss is {'NaN' if math.isnan(loss) else 'infinite'}{cause.what}"
    harmless = "The gradients stayed finite." if bad.gradients_are_finite else ""
    return Finding(
        "nan_gradient",
        "warning" if harmless else "error",
        f"in step {bad.step} {message}",
        cause.fix,
        places(*cause.locations),
        " ".join(filter(None, [cause.why, harmless, _lead_up(bad)])),
        names,
        bad.step,
        culprit.index if culprit else None,
    )


def _with_lines(step: Step, recording: Recording) -> Nodes:
    """Return a step's nodes. If only its backward was seen, one like it lends the lines."""
    own = step.nodes.structure
    for other in (step, *reversed(recording.steps)):
        known = other.nodes.structure
        if any(known.location.values) and (known.op, known.edges) == (own.op, own.edges):
            lent = replace(own, location=known.location, callers=known.callers)
            return replace(step.nodes, structure=lent)
    return step.nodes


def _origin(step: Step, recording: Recording, culprit: Node | None) -> Origin | None:
    """Return where the loss, or a result of the culprit's call, stopped being finite."""
    if step.values is None or not any(step.nodes.structure.location.values):
        return None
    values = non_finite_values([each for each in recording.steps if each.index <= step.index])
    ends = (
        value
        for value in values
        if value.number >= step.values.first
        and (value.role, value.node) == (("output", culprit.index) if culprit else ("loss", -1))
    )
    return next(map(origin_of, ends), None)


def _in_forward(origin: Origin) -> _Cause:
    """Explain a loss from the first non-finite value behind it."""
    value, related = origin.value, origin.related
    kind, call = "NaN" if value.is_nan else "an infinity", f"`{value.op}`"
    then = related.location if related else None
    locations = (value.location, then)
    if origin.source == "data":
        holder = f"the buffer `{value.name}`" if value.name else "the data"
        why = "It was there before any weight was used."
        fix = "find the sample with torch.isfinite(), and drop or repair it where it is loaded."
        return _Cause(f", because {holder} holds {kind}", why, fix, locations)
    if origin.source == "weights":
        why = "No recorded update did this."
        fix = "check how it is initialised or loaded, or record from an earlier step."
        name = f"`{value.name}`" if value.name else "a weight"
        return _Cause(f", because {name} already holds {kind}", why, fix, locations)
    if origin.source == "update":
        name = f"`{related.name}`" if related and related.name else "the weights"
        fix = (
            "keep the weights in float32 and use autocast, or raise the optimizer's eps to 1e-4."
            if value.dtype == "float16"
            else "lower the learning rate, and check the update for a division by zero."
        )
        why = f"{call} made it from finite values."
        return _Cause(f", because an update put {kind} into {name}", why, fix, locations)
    if origin.source == "mask":
        fix = (
            "leave at least one entry of each row unmasked, or mask with torch.finfo(dtype).min."
            if value.is_nan
            else "do not mask the target, or leave such samples out of the loss."
        )
        why = f"The -inf is set{at(then)}."
        return _Cause(f", because {call} makes {kind} of a mask's -inf", why, fix, locations)
    why = "It is the first non-finite value that reaches the loss."
    if origin.source == "number":
        what = f", because {call} is given {value.given_number} as a Python number"
        return _Cause(what, why, "pass a finite number, or keep this out of the loss.", locations)
    is_overflow = value.dtype == "float16" and not value.is_nan
    fix = "compute it in float32, or scale it down first." if is_overflow else _fix(value.op)
    why += " The largest float16 is 65,504." * is_overflow
    return _Cause(f", because {call} makes {kind} from finite inputs", why, fix, locations)


def _untraced(bad: NonFiniteStep, nodes: Nodes) -> _Cause:
    """Explain a loss from what its nodes had saved, which without values is all that was seen."""
    rerun = f"record with --values --start {bad.since} to find the line where it begins."
    if (row := bad.out_of_domain) is not None:
        given = _OUTSIDE[DOMAINS[bare_name(nodes[row].op)][1]]
    elif (row := _mean_of_nothing(nodes)) is not None:
        given = "no elements to average"
    if row is not None:
        why = f"The call behind {nodes[row].op} was given {given}."
        fix = _fix(nodes[row].op if bad.out_of_domain is not None else "mean")
        return _Cause("", why, f"{fix} To be sure, {rerun}", (nodes[row].location,))
    if bad.holder is None:
        return _Cause("", "", rerun, (bad.backward_at,))
    node = nodes[bad.holder]
    why = f"A non-finite value is there by the time of {node.op}, and may have come earlier."
    nearby = [node.index, *reversed(Wiring(nodes.structure).upstream(node.index))]
    return _Cause("", why, rerun, tuple(map(nodes.structure.line, nearby)))


def _mean_of_nothing(nodes: Nodes) -> int | None:
    """Return the first node that averages an empty tensor into one that is not empty."""
    graph = Wiring(nodes.structure)
    averages = (row for row in graph.rows(_AVERAGES) if graph.elements(row))
    return next((row for row in averages if not any(map(graph.elements, graph.sources(row)))), None)


def _runaway(
    bad: NonFiniteStep, cause: _Cause, recording: Recording, by_update: bool
) -> _Cause | None:
    """Blame the updates if the weights ran away: any line overflows once they are large enough."""
    sizes = [n.weights for n in bad.norms if n.weights and math.isfinite(n.weights)]
    if bad.norms[-1].weights == math.inf and not by_update:
        sizes.append(math.inf)
    if len(sizes) < 2 or (sizes[-1] < _RUNAWAY_GROWTH * min(sizes) and sizes[-1] < _RUNAWAY_NORM):
        return None
    updates = places(*(o.stepped_at for o in histories(recording).optimizers.values()))
    return _Cause(
        f", after updates drove the weights' norm from {min(sizes):.3g} to {sizes[-1]:.3g}",
        cause.what and f"It first shows{at(cause.locations[0])}{cause.what}.",
        "lower the learning rate, clip the gradients, or scale the inputs and targets down.",
        (*updates[:1], *cause.locations),
    )


def _in_backward(bad: NonFiniteStep, nodes: Nodes, culprit: Node, origin: Origin | None) -> _Cause:
    """Explain a gradient that turns non-finite in `culprit`, although the loss is finite."""
    what, fix = f"the gradient turns non-finite in {culprit.op}", _fix(culprit.op)
    why = "The loss is finite, but this operation has no finite slope here."
    earlier = None
    if culprit.op == LEAF:
        what = "finite gradients add up to a non-finite one, or a hook makes one"
        why, fix = "", "check the hooks on this parameter, and the range of its dtype."
    elif origin:
        earlier = origin.value.location
        why = f"The loss is finite, but this line's result is not{_in_forward(origin).what}."
    elif (culprit.gradient_norm or 0) > NEAR_OVERFLOW:
        why = "The loss is finite, but the gradient that reaches this node is already huge."
        fix = "look for where the gradient grows on its way, in a picture coloured by gradient."
    mask = next((nodes[masked.mask] for masked in bad.masked if masked.row == culprit.index), None)
    if origin and origin.source == "mask":
        fix = _in_forward(origin).fix
    elif mask:
        why += " Masking the result does not help: 0 × inf is NaN."
        fix = "mask the input as well, with torch.where(mask, x, a_safe_value), before this line."
    locations = (culprit.location or bad.backward_at, earlier, mask.location if mask else None)
    return _Cause(what, why, fix, locations)


def _lead_up(bad: NonFiniteStep) -> str:
    """List the losses and norms of the last steps, as far as any before the bad one is known."""
    shown = bad.norms[-_STEPS_SHOWN:]
    rows = {
        "loss": [norms.loss for norms in shown],
        "gradient norm": [norms.gradient for norms in shown],
        "weight norm": [norms.weights for norms in shown],
    }
    known = [
        f"{name} {', '.join('?' if value is None else f'{value:.3g}' for value in row)}"
        for name, row in rows.items()
        if any(value is not None for value in row[:-1])
    ]
    has_gaps = shown[-1].step - shown[0].step >= len(shown)
    when = (
        f"In steps {spans(n.step for n in shown)}" if has_gaps else f"From step {shown[0].step} on"
    )
    return f"{when}: {'; '.join(known)}." if known else ""


def _fix(op: str | None) -> str:
    fits = (fix for ops, fix in _FIXES.items() if re.search(ops, op or "", re.IGNORECASE))
    return next(fits, _ANY_OP)
