"""unused_parameter: the optimizers and the gradients disagree about what is being trained."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphscope._data.facts import Parameter
from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.training import Losses, log_of
from graphscope._findings.graph_cut import cut_off
from graphscope._findings.histories import histories
from graphscope._findings.needs import BACKWARD, UPDATE
from graphscope._findings.phrases import names, places, subject, verb

NEEDS = (BACKWARD, UPDATE)


class _Reason(NamedTuple):
    severity: Severity
    why: str
    fix: str


_FREEZE = "If it is meant to be frozen, call requires_grad_(False) on it."
_STARVED = "{} {} in an optimizer but {} no gradient"
_DDP = "Under DistributedDataParallel this needs find_unused_parameters=True."

_NEVER_CALLED = _Reason(
    "warning", f"The module was never called. {_DDP}", f"call it, or remove it. {_FREEZE}"
)
_NEVER_CHOSEN = _Reason(
    "note",
    f"It was never called, and layers like it are called in some steps only. {_DDP}",
    "nothing if its turn has yet to come; otherwise check the routing.",
)
_NEVER_USED = _Reason(
    "warning", f"The forward pass never used it. {_DDP}", f"use it, or remove it. {_FREEZE}"
)
_DEAD_END = _Reason(
    "warning",
    f"It is used, but nothing computed from it reaches the loss. {_DDP}",
    f"check that its result is returned and is part of the loss. {_FREEZE}",
)
_DROPPED_LOSS = _Reason(
    "warning",
    f"It feeds only a loss that is never backpropagated. {_DDP}",
    f"add that to the loss that you call backward() on. {_FREEZE}",
)
_NOT_IN_GRAPH = _Reason(
    "warning", "It is in no backward graph.", f"check that the loss depends on it. {_FREEZE}"
)
_PLAIN_CONTAINER = _Reason(
    "warning",
    "The layers are not registered as children, so model.parameters() leaves them out.",
    "keep them in an nn.ModuleList or nn.ModuleDict.",
)
_PLAIN_ATTRIBUTE = _Reason(
    "warning",
    "It is a plain tensor, so model.parameters() leaves it out.",
    "make it an nn.Parameter.",
)
_UNREGISTERED = _Reason(
    "warning",
    "No module holds it as a parameter. That happens in a plain list, and when .to() or "
    "arithmetic is applied to a new nn.Parameter before it is assigned.",
    "assign the nn.Parameter itself, converting the tensor inside it; use nn.ParameterList for "
    "several; or give it to the optimizer.",
)
_MADE_IN_FORWARD = _Reason(
    "warning",
    "It is made inside forward(), after the optimizer was built, and perhaps anew in each call.",
    "make the layer once, in __init__; for a size that is known late, see nn.LazyLinear.",
)
_LEFT_OUT = _Reason(
    "warning",
    "It was not among the parameters that the optimizer was built with.",
    f"give it to the optimizer, and build that once the model is complete. {_FREEZE}",
)
_FIXED_NETWORK = _Reason(
    "note",
    "It is probably meant to stay fixed, but its gradients cost time and memory.",
    "call requires_grad_(False) on it, or run it under torch.no_grad().",
)


def find(recording: Recording) -> Iterator[Finding]:
    everyone, explained = recording.facts.of(Parameter), cut_off(recording)
    if not any(parameter.reached for parameter in everyone):  # Backward failed at once.
        return
    # An empty parameter, such as a shard that lies on another rank, has nothing to learn.
    starved = [
        p for p in everyone if not (p.reached or p.follows or p in explained or 0 in p.shape)
    ]
    mastered = histories(recording).mastered
    unheld = [p for p in everyone if p.kept_gradient and not (p.optimizer or p.written or mastered)]

    orphans = [p for p in starved if p.optimizer == "stepped" and p.holder is None]
    successors = [p for p in unheld if p.holder == "module" and not p.in_eval_mode]
    if orphans and successors:
        yield _replaced(orphans, successors)
        starved = [p for p in starved if p not in orphans]
        unheld = [p for p in unheld if p not in successors]

    held = [p for p in starved if p.optimizer == "stepped"]
    if lost := _behind_dropped_loss(recording, held):
        yield lost
        held = [parameter for parameter in held if parameter.label not in lost.parameters]
    routed = {_role(p) for p in everyone if p.name and p.reached and p.missed_updates}
    why_starved = partial(_why_starved, routed=routed)
    yield from _grouped(held, why_starved, _STARVED)
    # Where only an input is optimized, as in style transfer, every network is a fixed one.
    trains_modules = any(p.optimizer and p.holder for p in everyone)
    why_unheld = partial(_why_unheld, all_fixed=not trains_modules)
    yield from _grouped(unheld, why_unheld, "{} {} in no optimizer but {} gradients")
    if not any(parameter.optimizer == "stepped" for parameter in everyone):
        idle = [p for p in starved if p.optimizer == "in use" or p.module_called is False]
        yield from _grouped(idle, _as_note, "{} {} trainable but {} no gradient")
    if fitful := [p for p in everyone if p.reached and p.missed_updates and p not in explained]:
        yield _fitful(fitful)


def _behind_dropped_loss(recording: Recording, starved: list[Parameter]) -> Finding | None:
    """Blame the last loss that was computed from starved parameters, and never backpropagated."""
    log = log_of(recording.facts)
    for line in reversed(recording.facts.of(Losses)):
        sources = names(log.among(line.parameters))
        group = [parameter for parameter in starved if parameter.label in sources]
        if group and not line.backpropagated:
            (found,) = _grouped(group, lambda _: _DROPPED_LOSS, _STARVED)
            lines = places(line.location, line.reassigned_at, *found.locations)
            return replace(found, locations=lines)
    return None


def _role(parameter: Parameter) -> str:
    """Return a name that is equal for the same weight in each member of a list of layers."""
    return ".".join("" if part.isdigit() else part for part in (parameter.name or "").split("."))


def _why_starved(parameter: Parameter, routed: Container[str] = ()) -> _Reason:
    if parameter.module_called is False and _role(parameter) in routed:
        return _NEVER_CHOSEN
    if parameter.first_used_at:
        return _DEAD_END
    if parameter.module_called is None:
        return _NOT_IN_GRAPH
    return _NEVER_USED if parameter.module_called else _NEVER_CALLED


def _as_note(parameter: Parameter) -> _Reason:
    return _why_starved(parameter)._replace(severity="note")


def _why_unheld(parameter: Parameter, all_fixed: bool) -> _Reason:
    if parameter.made_in_forward:
        return _MADE_IN_FORWARD
    if parameter.in_eval_mode or (all_fixed and parameter.holder):
        return _FIXED_NETWORK
    return {
        "module": _LEFT_OUT,
        "plain container": _PLAIN_CONTAINER,
        "plain attribute": _PLAIN_ATTRIBUTE,
        None: _UNREGISTERED,
    }[parameter.holder]


def _grouped(
    parameters: list[Parameter], why: Callable[[Parameter], _Reason], template: str
) -> Iterator[Finding]:
    """Yield one finding for each reason. The template takes a subject and two verbs."""
    groups = defaultdict(list)
    for parameter in parameters:
        groups[why(parameter)].append(parameter)
    for reason, group in groups.items():
        message = template.format(
            subject(group), verb(group, "is", "are"), verb(group, "gets", "get")
        )
        yield Finding(
            "unused_parameter",
            reason.severity,
            message,
            reason.fix,
            _places(group),
            reason.why,
            names(group),
        )


def _replaced(orphans: list[Parameter], successors: list[Parameter]) -> Finding:
    return Finding(
        "unused_parameter",
        "warning",
        f"{subject(successors)} will not be updated: replaced or copied, while the optimizer "
        "holds the old ones",
        "build the optimizer from the final model, or change the old parameter in place with "
        "copy_() under torch.no_grad().",
        _places(successors + orphans),
        f"The optimizer holds {subject(orphans)}, which the model does not use.",
        names(successors),
    )


def _fitful(parameters: list[Parameter]) -> Finding:
    return Finding(
        "unused_parameter",
        "note",
        f"{subject(parameters)} {verb(parameters, 'gets', 'get')} a gradient in some steps only",
        "nothing in one process. " + _DDP,
        _places(parameters),
        "The optimizer skips a parameter in the steps that do not use it.",
        names(parameters),
    )


def _places(parameters: list[Parameter]) -> tuple[Location, ...]:
    first = parameters[0]
    others = (p.made_at or p.first_used_at for p in parameters)
    return places(first.made_at, first.first_used_at, *others, parameters[-1].optimizer_at)
