"""broken_contract: a loss is given values that it is not defined on, and torch does not object."""

from collections import defaultdict
from collections.abc import Iterator

from graphscope._data.finding import Finding
from graphscope._data.ops import having
from graphscope._data.recording import Recording
from graphscope._findings.loss_inputs import LossInput, loss_inputs
from graphscope._findings.needs import BACKWARD, FORWARD
from graphscope._findings.phrases import places
from graphscope._findings.wiring import Wiring, wiring_of

NEEDS = (BACKWARD, FORWARD)

# The logarithm of a probability with a guard such as 1e-3 added can be this far above zero.
LOG_SLACK = 0.01
# The noisy labels of a GAN are meant, and reach 0.3 beyond either end.
LABEL_SLACK = 0.5

_LAYERS, _MOVING = having("layer"), having("rearranges", "picks")
# None of these takes a logarithm or makes a probability, so scores stay scores.
_KEEPING_SCORES = having(
    "rearranges", "picks", "pools", "linear", "scales", "clamps", "saturates", "normaliser"
) - {"Sigmoid", "LogSigmoid", "Exp"} | {"LeakyRelu"}

_ADVICE = {
    "log-probabilities": (
        "Nothing bounds raw scores, so the loss can fall without limit while nothing is learned.",
        "give it the log_softmax of the scores.",
    ),
    "probabilities": (
        "With such a target the loss has no least value, or none at a sound prediction.",
        "scale labels to between 0 and 1, or take the softmax or sigmoid of a teacher's scores.",
    ),
    "signs": (
        "A sample whose label is 0 is not pushed the other way.",
        "give it 2 * labels - 1.",
    ),
}


def find(recording: Recording) -> Iterator[Finding]:
    by_argument = defaultdict(list)
    for given in loss_inputs(recording):
        by_argument[given.loss.location, given.loss.call, given.position].append(given)
    for seen in by_argument.values():
        for given in seen:
            graph = wiring_of(recording, given.loss.step)
            if _is_broken(given, seen, graph):
                yield _finding(given, graph)
                break


def _is_broken(given: LossInput, seen: list[LossInput], graph: Wiring | None) -> bool:
    """Judge one sight of an argument, among all that were `seen` of it."""
    values = given.values
    if given.expected == "log-probabilities":
        return values.greatest > LOG_SLACK and _are_raw_scores(given, graph)
    if given.expected == "signs":
        has_no_sign = all(each.values.least >= 0 for each in seen)
        return (values.least, values.greatest) == (0, 1) and has_no_sign
    # A one-hot row times a weight, such as an advantage, is a way to weight each sample's loss.
    is_weighted = given.loss.call == "cross_entropy" and values.has_zeros
    is_outside = values.least < -LABEL_SLACK or values.greatest > 1 + LABEL_SLACK
    return given.expected == "probabilities" and is_outside and not is_weighted


def _are_raw_scores(given: LossInput, graph: Wiring | None) -> bool:
    """Say whether the values come straight from a layer. A log-density can be above zero too."""
    if graph is None or given.values.source is None:
        return False
    way = [given.values.source]
    if graph.op[given.values.source] in _KEEPING_SCORES:
        way += graph.upstream(given.values.source, lambda row: graph.op[row] in _KEEPING_SCORES)
    # nll_loss also serves to pick each label's score, for a margin or a normaliser elsewhere.
    is_shared = any({*graph.consumers(row)} - {*way, given.row} for row in _near(graph, given))
    if given.loss.call == "nll_loss" and (graph.shape(given.row) or is_shared):
        return False
    ends = {graph.op[row] for row in way if graph.sources(row)} - _KEEPING_SCORES
    return bool(ends) and ends <= _LAYERS


def _near(graph: Wiring, given: LossInput) -> list[int]:
    """Return the rows that hold the argument's values, in one shape or another."""
    return graph.upstream(given.row, lambda row: graph.op[row] in _MOVING)


def _finding(given: LossInput, graph: Wiring | None) -> Finding:
    explanation, fix = _ADVICE[given.expected]
    expected = "labels of 1 and -1" if given.expected == "signs" else given.expected
    argument = "target" if given.position else "input"
    source = given.values.source
    made_at = graph.labels.line(source) if graph and source is not None else None
    return Finding(
        "broken_contract",
        "warning",
        f"{given.loss.call} expects {expected} as its {argument}, and is given values from "
        f"{given.values.least:.3g} to {given.values.greatest:.3g}",
        "use cross_entropy, which takes raw scores." if given.loss.call == "nll_loss" else fix,
        places(given.loss.location, made_at),
        explanation,
        step=given.loss.step,
        node=given.row,
    )
