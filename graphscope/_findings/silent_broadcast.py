"""silent_broadcast: a loss compares every sample with every other, instead of each with its own.

A loss that is meant to be pairwise does something with its table: it masks it, picks from it or
normalises its rows. An accidental one is only averaged.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from graphscope._data.calls import CallSite
from graphscope._data.facts import Pairing
from graphscope._data.finding import Finding
from graphscope._data.ops import having
from graphscope._data.recording import Recording
from graphscope._findings.needs import BACKWARD, FORWARD
from graphscope._findings.phrases import places
from graphscope._findings.wiring import Wiring, wiring_of

NEEDS = (BACKWARD, FORWARD)

_LINEAR = having("rearranges", "linear", "scales")
_SQUARED = _LINEAR | {"Pow", "MseLoss"}
_DISTANCES = _LINEAR | having("distance")
_ELEMENTWISE = _DISTANCES | having("elementwise") - {"MaskedFill"}
_COMPARING = {name.lower() for name in having("compares")}
_RANKING, _LOGS = having("clamps", "saturates"), having("logarithm")


def find(recording: Recording) -> Iterator[Finding]:
    pairings = list(_pairings(recording.facts.of(CallSite)))
    for index in sorted({pairing.step for pairing in pairings}):
        if (graph := wiring_of(recording, index)) is None:
            continue
        seen = [pairing for pairing in pairings if pairing.step == index]
        tails = [_tail(graph, pairing.row) for pairing in seen]
        tables = {row for tail in tails for row in tail}
        # Whoever pairs a tensor with itself, as for a kernel or an energy score, means to.
        is_pairwise = any(pairing.with_itself for pairing in seen)
        for pairing, tail in zip(seen, tails, strict=True):
            if not pairing.with_itself and _is_only_averaged(graph, pairing, tail, tables):
                kinds = {graph.op[row] for row in tail}
                if not (pairing.by_loss or _compares(pairing.call)) and _is_harmless(graph, tail):
                    yield _finding(pairing, is_harmless=True)
                elif pairing.by_loss or not (is_pairwise or _may_be_meant(pairing, kinds)):
                    yield _finding(pairing, is_harmless=False)


def _pairings(calls: list[CallSite]) -> Iterator[Pairing]:
    """Yield each table of all pairs that entered a graph, from the log of calls."""
    # Where a line also paired tensors of different lengths, equal ones are a coincidence.
    uneven = {(p.location, p.call) for call in calls if (p := call.pairing) and not p.is_even}
    for use in calls:
        if use.row is None or not (made := use.pairing) or (made.location, made.call) in uneven:
            continue
        # A table of data that meets anything but a prediction for each row is a grid or a mask.
        predictions = {math.prod(given.shape) for given in use.inputs if given.requires_grad}
        if math.prod(made.shapes[0]) in predictions:
            by_loss = _compares(use.call) and not use.outputs[0].shape
            yield replace(made, used_at=use.location, by_loss=by_loss, step=use.step, row=use.row)


def _compares(call: str) -> bool:
    """Say whether a call is a loss that sets two tensors against each other, as mse_loss does."""
    return call.replace("_", "") in _COMPARING


def _tail(graph: Wiring, row: int) -> list[int]:
    """List the nodes from this one to the first single numbers."""

    def is_large(user: int) -> bool:
        return graph.elements(user) > 1

    return [row, *(graph.downstream(row, is_large) if is_large(row) else ())]


def _is_only_averaged(graph: Wiring, pairing: Pairing, tail: list[int], tables: set[int]) -> bool:
    """Say whether all pairs count alike: nothing masks the table, picks from it or sums its rows.

    `tables` are the rows of all tables in this graph, which may be combined with each other.
    """
    if pairing.by_loss:
        return True
    size = max(map(graph.elements, tail))
    is_flat = sum(length > 1 for length in pairing.shapes[0]) == 1
    for row in tail:
        op, sources = graph.op[row], graph.sources(row)
        is_whole = row != tail[0] and graph.elements(row) == size
        is_masked = op == "Mul" and graph.has_constant_like_result(row)
        meets_table = any(graph.elements(s) == size and s not in tables for s in sources)
        if op not in _ELEMENTWISE or (is_whole and (is_masked or meets_table)):
            return False
        # What is done to the total of each row makes the rows mean something.
        is_by_row = 1 < graph.elements(row) < size and all(
            graph.elements(s) < size for s in sources
        )
        if is_flat and is_by_row and row != tail[0] and op not in _LINEAR:
            return False
    return graph.elements(tail[-1]) == 1


def _is_harmless(graph: Wiring, tail: list[int]) -> bool:
    """Say whether the table is only added to: the mean of all sums is the sum of the means."""

    def only_adds(row: int) -> bool:
        if graph.op[row] in ("Mul", "Div"):
            saved = graph.labels.saved[row]
            return bool(saved) and not any(tensor.shape for tensor in saved)
        return graph.op[row] in _LINEAR - {"Sum", "Nansum"}

    return all(map(only_adds, tail))


def _may_be_meant(pairing: Pairing, kinds: set[str]) -> bool:
    """Say whether someone could want this table of pairs.

    Over all pairs, squared errors and products tell only of the means, which nobody wants.
    """
    first, second = pairing.shapes
    is_flat = sum(length > 1 for length in first) == 1
    is_lined_up = pairing.both_learn or len(first) == len(second)
    if pairing.axis_was_added and is_lined_up:
        return not (is_flat and kinds <= _SQUARED)
    # Scores under a hinge or a logistic loss are a ranking, and exp(-d²) is a kernel.
    compares = bool(kinds & {"Pow", *_LOGS} if "Exp" in kinds else kinds & _RANKING)
    if pairing.axis_was_added:
        return compares or not (is_flat or kinds <= _SQUARED)
    return pairing.both_learn and pairing.call in ("add", "sub") and not kinds <= _DISTANCES


def _finding(pairing: Pairing, *, is_harmless: bool) -> Finding:
    first, second = pairing.shapes
    rank = max(len(first), len(second))
    padded = ((1,) * (rank - len(shape)) + shape for shape in pairing.shapes)
    return Finding(
        "silent_broadcast",
        "note" if is_harmless else "warning",
        f"shapes {first} and {second} broadcast to {tuple(map(max, *padded))} "
        "on the way into the loss",
        "give both the same shape, with squeeze() or unsqueeze() on one of them.",
        places(pairing.location, pairing.used_at),
        "The table is only added to and averaged, so the result is the same, at a higher cost."
        if is_harmless
        else "Each sample is set against every other, so the model can only learn their average.",
        step=pairing.step,
        node=pairing.row,
    )
