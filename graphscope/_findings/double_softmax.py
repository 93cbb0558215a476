"""double_softmax: probabilities go into a loss that expects logits."""

from collections.abc import Iterator

from graphscope._data.calls import CallSite
from graphscope._data.facts import Probabilities
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.ops import having
from graphscope._data.recording import Recording, typical_steps
from graphscope._findings.loss_inputs import LossInput, loss_inputs
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import places
from graphscope._findings.wiring import Wiring, wiring_of

NEEDS = (BACKWARD,)

_SQUASHES = {"Softmax", "Sigmoid"}
# What each of these applies to its first input.
_APPLIES = {
    **dict.fromkeys(("LogSoftmax", "Softmax", "Logsumexp"), "softmax"),
    **dict.fromkeys(("BinaryCrossEntropyWithLogits", "LogSigmoid", "SoftMarginLoss"), "sigmoid"),
    "Sigmoid": "sigmoid",
}
_LIKELIHOODS = {"NllLoss", "NllLoss2D"}
# Of probabilities, these make probabilities.
_KEEPING = having("rearranges", "picks", "pools", "clamps")
_LOGS = having("logarithm")
_ARITHMETIC = having("linear", "scales", "distance")


def find(recording: Recording) -> Iterator[Finding]:
    """Report each loss once. The graph knows best where the probabilities were made."""
    sites = recording.facts.of(CallSite)
    dropouts = {site.location for site in sites if site.call == "dropout"}
    found = list(_shown_by_graph(recording, dropouts))
    yield from found
    losses = {finding.locations[-1:] for finding in found}
    yield from (f for f in _shown_by_values(recording) if f.locations[-1:] not in losses)


def _shown_by_graph(recording: Recording, dropouts: set[Location | None]) -> Iterator[Finding]:
    for step in typical_steps(recording):
        graph = Wiring(step.nodes.structure)
        for source, first in sorted(_probabilities(graph, dropouts).items()):
            for row in graph.consumers(source):
                if graph.inputs(row).get(0) == source and _expects_logits(graph, row, first):
                    yield _finding(graph, first, row, step.index)


def _shown_by_values(recording: Recording) -> Iterator[Finding]:
    """Find those that the graph hides: behind a guard, a product with labels, or a `cat`."""
    for found in recording.facts.of(Probabilities):
        graph = wiring_of(recording, found.step)
        if graph and found.sigmoid is not None and found.sigmoid in graph.upstream(found.row):
            yield _finding(graph, found.sigmoid, found.row, found.step)
    for given in filter(_holds_probabilities, loss_inputs(recording)):
        if given.values.source is not None and (graph := wiring_of(recording, given.loss.step)):
            earlier = [*graph.upstream(given.values.source), given.values.source]
            if squashes := [row for row in earlier if graph.op[row] in _SQUASHES]:
                yield _finding(graph, squashes[-1], given.row, given.loss.step, given.loss.call)


def _holds_probabilities(given: LossInput) -> bool:
    """Say whether an argument that should hold scores or logarithms holds probabilities."""
    if given.expected == "scores":
        return given.values.least >= 0 and given.values.sums_to_one
    # Unreduced, nll_loss is a way to pick each label's probability, and the graph shows that.
    is_logarithm = given.expected == "log-probabilities" and given.loss.call != "nll_loss"
    return is_logarithm and 0 <= given.values.least < given.values.greatest <= 1


def _probabilities(graph: Wiring, dropouts: set[Location | None]) -> dict[int, int]:
    """Return the rows that hold probabilities, each with the row that made them so."""
    exps = [row for log in graph.rows({"LogSoftmax"}) for row in graph.consumers(log)]
    starts = [*graph.rows(_SQUASHES), *(row for row in exps if graph.op[row] == "Exp")]
    squashed_by = {row: row for row in starts}
    pending = starts.copy()
    while pending:
        for row in graph.consumers(pending.pop()):
            firsts = [squashed_by.get(source) for source in graph.sources(row)]
            known = [first for first in firsts if first is not None]
            if row not in squashed_by and known == firsts and _keeps(graph, row, known, dropouts):
                squashed_by[row] = known[0]
                pending.append(row)
    return squashed_by


def _keeps(graph: Wiring, row: int, firsts: list[int], dropouts: set[Location | None]) -> bool:
    """Say whether a node whose inputs are all probabilities gives probabilities.

    A multiple of a sigmoid is a way to bound logits, and data times a gate may be logits.
    """
    op, slots = graph.op[row], graph.inputs(row)
    is_dropout = graph.labels.location[row] in dropouts and graph.has_constant_like_result(row)
    if op == "Mul" and (len(slots) == 2 or is_dropout):
        return True
    if all(graph.op[first] != "Sigmoid" for first in firsts):  # An ensemble, or a temperature.
        by_number = [*slots] == [0] and not any(t.shape for t in graph.labels.saved[row])
        if op == "Sum" or (op == "Add" and len(slots) == 2) or (op in ("Mul", "Div") and by_number):
            return True
    return op in _KEEPING


def _expects_logits(graph: Wiring, row: int, first: int) -> bool:
    op = graph.op[row]
    if op in _LIKELIHOODS:  # Unreduced, it is a way to pick each label's probability.
        return not graph.shape(row)
    if op == "Logsumexp":  # As `Categorical(logits=...)` normalises. Alone, it may be pooling.
        users = (user for user in graph.consumers(row) if graph.op[user] == "Sub")
        return any(graph.inputs(user).get(0) in graph.sources(row) for user in users)
    if op in _SQUASHES:
        return _ends_in_loss(graph, row, is_repeat=op == graph.op[first])
    return op in _APPLIES


def _ends_in_loss(graph: Wiring, row: int, *, is_repeat: bool) -> bool:
    """Whether a second squash gives the prediction, rather than a gate or attention weights."""

    def only_adjusts(user: int) -> bool:
        op = graph.op[user]
        return op in _KEEPING or (op in ("Add", "Rsub", "Div") and graph.sources(user)[1:] == [])

    def is_normaliser(user: int) -> bool:
        return only_adjusts(user) or graph.op[user] in ("Sum", "Div")

    if any(graph.op[user] in _LOGS for user in graph.downstream(row, is_normaliser)):
        return True
    # An overlap loss such as Dice has no log: it is arithmetic on the prediction and data alone.
    tail = graph.downstream(row, lambda user: graph.elements(user) > 1)
    known = {row, *tail}
    return is_repeat and all(
        graph.op[user] in _KEEPING | _ARITHMETIC
        and (graph.elements(user) == 1 or known.issuperset(graph.sources(user)))
        for user in tail
    )


def _finding(graph: Wiring, first: int, second: int, step: int, loss: str = "nll_loss") -> Finding:
    made = "sigmoid" if graph.op[first] == "Sigmoid" else "softmax"
    if again := "softmax" if loss == "cross_entropy" else _APPLIES.get(graph.op[second]):
        message = f"the result of a {made} goes through {'a second' if again == made else 'a'} "
        message += f"{again} in the loss"
        explanation = (
            "Read as logits, values between 0 and 1 can never give a confident prediction, so the "
            "loss levels off and the gradients are weak."
        )
        fix = f"give the loss the raw scores, and apply the {made} only to report probabilities."
    else:
        message = f"the result of a {made} goes into {loss}, which expects log-probabilities"
        explanation = "Without the logarithm, the loss hardly moves a confident mistake."
        fix = "give it the log_softmax of the raw scores."
    lines = places(graph.labels.line(first), graph.labels.line(second))
    return Finding("double_softmax", "warning", message, fix, lines, explanation, (), step, first)
