"""graph_cut: history was dropped on the way to the loss.

A cut is a fault only if its values flow into a loss, and then only if it leaves a parameter that
is meant to learn without any gradient, or turns a term of the loss into a constant.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphscope._data.facts import Cut, Facts, Failure, Parameter, TensorCopy, Way
from graphscope._data.finding import Finding, Severity
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._findings.needs import BACKWARD, FORWARD
from graphscope._findings.phrases import names, places, subject, verb

NEEDS = (BACKWARD, FORWARD)

_WHY_AND_FIX: dict[Way, tuple[str, str]] = {
    "detach": (
        "detach() keeps the values and drops their history.",
        "remove the detach(). If this part is meant to be frozen, call requires_grad_(False) on "
        "it or leave it out of the optimizer.",
    ),
    "data": (
        ".data is the same memory without its history, so autograd takes it for a constant.",
        "use the tensor itself instead of its .data.",
    ),
    "copy": (
        "{call}() copies the values and drops their history.",
        "use t.clone(), t.to(dtype) if you only meant to convert, or torch.stack() for a list.",
    ),
    "deepcopy": (
        "deepcopy() makes a new leaf, whose gradient never gets back to the original.",
        "use clone(), or torch.func.functional_call for a whole module.",
    ),
    "number": (
        "{call}() gives Python numbers, which have no history.",
        "keep computing with tensors, joined by torch.stack() if need be. Take numbers out only "
        "to log them.",
    ),
    "numpy": (
        "Autograd cannot follow values through NumPy.",
        "do this with torch operations, or wrap it in a torch.autograd.Function with a backward.",
    ),
    "no_grad": (
        "Nothing is recorded while gradients are switched off.",
        "move this out of no_grad. If it is meant to be frozen, call requires_grad_(False) on it "
        "or leave it out of the optimizer.",
    ),
    "integer": (
        "The result is an integer or a boolean, which has no gradient.",
        "use a differentiable stand-in, such as softmax, gumbel_softmax or a straight-through "
        "estimator.",
    ),
    "rewrap": (
        "{call}() starts a new leaf, with no link to what it was computed from.",
        "use the computed tensor as it is. For a derived weight, see torch.nn.utils.parametrize.",
    ),
    "checkpoint": (
        "A reentrant checkpoint records nothing when none of its inputs requires grad.",
        "pass use_reentrant=False, or call requires_grad_() on the checkpoint's input.",
    ),
    "function": (
        "{call} gives gradients only to the tensors that are passed to apply().",
        "pass these parameters as arguments, and return their gradients from backward().",
    ),
    "sample": (
        "A distribution's sample() is drawn with gradients switched off.",
        "use rsample(), or train through log_prob() as REINFORCE does.",
    ),
    "state_dict": (
        "state_dict() gives detached tensors.",
        "use named_parameters().",
    ),
    "assignment": (
        "Writing into a parameter copies the values and drops their history.",
        "compute with the tensor itself, through torch.func.functional_call or F.linear.",
    ),
    "grad": (
        "autograd.grad() returns constants unless it is told to build their graph.",
        "pass create_graph=True.",
    ),
    "other": (
        "{call}() is not differentiable: its result has no history.",
        "use a differentiable operation, or wrap it in a torch.autograd.Function with a backward.",
    ),
}
# These are how people freeze things on purpose.
_DELIBERATE = ("detach", "data", "no_grad", "integer", "sample", "state_dict", "assignment")
# Where several cuts hide the same parameters, these are the least likely to be the mistake.
_INCIDENTAL = ("integer", "function")

Cause = list[Cut]
"""The cuts of one line or one no_grad block, over all layers and steps."""


def find(recording: Recording) -> list[Finding]:
    facts = recording.facts
    found = list(_lossless_backwards(facts))
    causes, unexplained = _causes_in_losses(facts), cut_off(recording)
    judge = _Judge(facts.of(Parameter))
    while unexplained:
        ranked = sorted(
            causes, key=lambda cause: _rank(cause, unexplained & _starved(cause)), reverse=True
        )
        starved = unexplained & _starved(ranked[0])
        lost = [p for p in _parameters(ranked[0]) if p in starved]
        unexplained.difference_update(lost)
        rivals = [c for c in ranked if c[0].certain == ranked[0][0].certain]
        found += _without_gradient([c for c in rivals if set(lost) <= _starved(c)], lost, judge)
    constant = _causes([cut for cut in facts.of(Cut) if cut.constant_term and cut.certain])
    found += _constant_terms([c for c in constant if not _is_reported(c, found)], judge)
    reported = {place for finding in found for place in finding.locations}
    found += [
        _harmless_copy(c.location) for c in facts.of(TensorCopy) if c.location not in reported
    ]
    return found


def cut_off(recording: Recording) -> set[Parameter]:
    """Return the parameters whose lack of a gradient a cut accounts for."""
    return {p for cause in _causes_in_losses(recording.facts) for p in _starved(cause)}


def _starved(cause: Cause) -> set[Parameter]:
    """Return the parameters behind a cause that never had a gradient, or have none since."""
    never = {p for p in _parameters(cause) if not p.reached}
    return never.union(*(cut.stopped for cut in cause))


def _causes_in_losses(facts: Facts) -> list[Cause]:
    return _causes([cut for cut in facts.of(Cut) if cut.reaches_loss])


class _Judge:
    """Decides whether a parameter is meant to learn."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._has_optimizer = any(p.optimizer in ("stepped", "in use") for p in parameters)
        self._updates_by_hand = any(p.reached and p.written for p in parameters)
        self._learning_models = {p.model for p in parameters if p.reached}
        self._reached = {p.name for p in parameters if p.reached}

    def severity(self, parameter: Parameter, way: Way) -> Severity | None:
        """Say how bad it is that a cut leaves this parameter without a gradient."""
        if parameter.follows:
            return None
        if parameter.optimizer == "idle":
            return "note"  # Its turn may not have come.
        if self._has_optimizer:
            # A running average may be stored as a new nn.Parameter in each step, as codebooks are.
            is_replaced = parameter.name and parameter.holder is None
            is_average = is_replaced and parameter.name not in self._reached
            return ("note" if is_average else "warning") if parameter.optimizer else None
        beside_learners = parameter.model is not None and parameter.model in self._learning_models
        if way not in _DELIBERATE:
            is_fixed = parameter.in_eval_mode and self._learning_models and not beside_learners
            return "note" if is_fixed else "warning"
        if way == "no_grad" and self._updates_by_hand:
            return "note"  # The update leaves it out, as an optimizer might.
        return "warning" if beside_learners and not parameter.in_eval_mode else "note"

    def learns(self, parameter: Parameter) -> bool:
        return parameter.reached and (not self._has_optimizer or parameter.optimizer is not None)


def _without_gradient(
    causes: list[Cause], lost: list[Parameter], judge: _Judge
) -> Iterator[Finding]:
    verdicts = {p: judge.severity(p, causes[0][0].way) for p in lost}
    for severity in ("warning", "note"):
        if concerned := [p for p in lost if verdicts[p] == severity]:
            message = f"{subject(concerned)} {verb(concerned, 'gets', 'get')} no gradient"
            step = causes[0][0].first_step if all(p.reached for p in concerned) else None
            message += "" if step is None else f" from step {step} on"
            yield replace(_finding(severity, message, causes, concerned), step=step)
            return


def _constant_terms(causes: list[Cause], judge: _Judge) -> list[Finding]:
    """Report constant terms. Cuts of the same parameters are one, and the latest is blamed."""
    terms = defaultdict(list)
    latest_first = causes[::-1]
    for cause in sorted(latest_first, key=lambda cause: cause[0].way in _INCIDENTAL):
        terms[tuple(filter(judge.learns, _parameters(cause)))].append(cause)
    return [
        _finding(
            "warning",
            f"a term of the loss is a constant, so it does not train {subject(concerned)}",
            term,
            list(concerned),
        )
        for concerned, term in terms.items()
        if concerned
    ]


def _lossless_backwards(facts: Facts) -> Iterator[Finding]:
    failure = next((f for f in facts.of(Failure) if f.kind == "no history"), None)
    if failure is None:
        return
    causes = _causes([cut for cut in facts.of(Cut) if cut.broke_backward])
    causes.sort(key=lambda cause: _rank(cause, set(facts.of(Parameter))), reverse=True)
    if causes:
        lost = _parameters(causes[0])
        whom = f", so no gradient reaches {subject(lost)}" if lost else ""
        finding = _finding("error", f"the loss has no history{whom}", causes, lost)
        yield replace(finding, step=failure.step)
    else:
        yield Finding(
            "graph_cut",
            "error",
            "the loss has no history",
            "check that the parameters are not all frozen, and that the forward pass runs with "
            "gradients on. If it ran before the recording began, record it too.",
            places(failure.backward_at),
            "As far as the recording saw, nothing that it was computed from requires grad.",
            step=failure.step,
        )


def _harmless_copy(place: Location) -> Finding:
    return Finding(
        "graph_cut",
        "note",
        "torch.tensor() copies a tensor here, which does no harm",
        "write t.detach().clone(), which says the same without torch's warning.",
        (place,),
        "The copy has no history, and no parameter that is being trained depends on that.",
    )


def _finding(
    severity: Severity, message: str, causes: list[Cause], concerned: list[Parameter]
) -> Finding:
    cut = causes[0][0]
    why, fix = _WHY_AND_FIX[cut.way]
    locations = places(*(place for cause in causes for place in cause[0].locations))
    explanation = why.format(call=cut.call)
    if not cut.certain and cut.way in ("number", "numpy"):
        explanation += " If these are only logged, nothing ties the parameters to the loss at all."
    return Finding("graph_cut", severity, message, fix, locations, explanation, names(concerned))


def _causes(cuts: list[Cut]) -> list[Cause]:
    """Group the cuts by their way and their line."""
    causes = defaultdict(list)
    for cut in cuts:
        causes[cut.way, cut.locations[:1], cut.certain].append(cut)
    return list(causes.values())


def _parameters(cause: Cause) -> list[Parameter]:
    """List the parameters behind a cause.

    Numbers that may have come back from a module that never ran were only statistics.
    """
    return list(
        dict.fromkeys(
            p
            for cut in cause
            for p in cut.parameters
            if cut.certain or p.module_called is not False
        )
    )


def _rank(cause: Cause, among: set[Parameter]) -> tuple[bool, bool, int, bool]:
    """Score a cause by how well it explains the loss of these parameters' gradients."""
    covered = len(among.intersection(_parameters(cause)))
    return covered > 0, cause[0].certain, covered, cause[0].way not in _INCIDENTAL


def _is_reported(cause: Cause, found: list[Finding]) -> bool:
    serious = {place for f in found if f.severity != "note" for place in f.locations}
    return not serious.isdisjoint(cause[0].locations[:1])
