"""lost_update: rounding, underflow or a rate of zero swallows the gradient or the update."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from graphscope._data.facts import Parameter, Rounding
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import NO_RATE, OptimizerHistory, Schedule, union, updates_below
from graphscope._findings.gradient_paths import Gradients, measured_steps
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import BACKWARD, FORWARD, GRADIENTS, RUN, STEPS, UPDATE
from graphscope._findings.phrases import names, places, subject
from graphscope._findings.sightings import Mistake, Sighting, gathered

NEEDS = (BACKWARD, FORWARD, GRADIENTS, STEPS, RUN, UPDATE)

# Fewer may be the start of a warm-up.
_FEWEST_UPDATES = 3
# The share of elements that moved in the best update: of one parameter, and of all together.
_STUCK, _MOSTLY_STUCK = 0.02, 0.15
# A smaller parameter may stand still by chance.
_FEWEST_ELEMENTS = 8
# A bias before a normalisation has only rounding noise for a gradient, and loses nothing.
_NOISE = 0.01
# A gradient is flushed to zero only if its elements are near float16's smallest, 2**-24.
_NEARLY_FLUSHED = 8 * 2.0**-24
# A cast changes the norm by far less, unless elements underflow.
_KEPT_SHARE = 0.5
# Only the latest steps are judged, since a GradScaler may need the first to find its scale.
_LATEST_STEPS = 12

# A step of less than a quarter of the gap between neighbouring numbers rounds back to the old one.
_SMALLEST_SHARE = {"float16": 2.0**-10 / 4, "bfloat16": 2.0**-7 / 4}

_SCHEDULE = (
    "check that the scheduler's step() is called, and whether its length counts batches or epochs."
)
_STUCK_AVERAGE = Mistake(
    "the running average in {who} cannot follow in {detail.detail}",
    "Each of {updates} moved it by a share of {detail.value:.3g}, which rounds back to the old "
    "value.",
    "keep the averaged copy in float32.",
    least=_FEWEST_UPDATES,
)


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    for optimizer in run.optimizers.values():
        yield from _zero_rates(run, optimizer)
    yield from gathered("lost_update", run, _stuck_averages(run))
    yield from _underflows(recording)
    yield from _rounded(recording.facts.of(Rounding))


def _zero_rates(run: Histories, optimizer: OptimizerHistory) -> Iterator[Finding]:
    """Find groups whose learning rate has stayed at zero up to the end."""
    groups = [group for group in optimizer.groups if group.rates]
    stuck = [g for g in groups if updates_below(NO_RATE, g, optimizer) >= _FEWEST_UPDATES]
    is_whole = len(stuck) == len(groups)
    # To build a group with a rate of zero, beside others that learn, is to freeze it.
    rates = [rate for o in run.optimizers.values() for g in o.groups for rate in g.rates]
    if any(rate.rate >= NO_RATE for rate in rates):
        stuck = [group for group in stuck if group.given_rate != 0]
    parameters = run.log.among(union(group.parameters for group in stuck))
    if not (parameters and optimizer.is_standard):
        return
    state = f"stuck at {stuck[0].rates[-1].rate:.3g}"
    schedule = optimizer.schedule or Schedule(optimizer.built_at)
    yield Finding(
        "lost_update",
        "warning" if is_whole else "note",
        f"the learning rate of {subject(parameters)} is {state}"
        + ", while other parameters learn" * (not is_whole),
        _SCHEDULE if is_whole else f"nothing if they should wait; otherwise {_SCHEDULE}",
        places(schedule.built_at, schedule.stepped_at, optimizer.stepped_at, optimizer.built_at),
        f"The last {updates_below(NO_RATE, stuck[0], optimizer):,} updates changed nothing.",
        names(parameters),
    )


def _stuck_averages(run: Histories) -> Iterator[Sighting]:
    """Find running averages whose share is too small for their precision."""
    for event in run.of_kind("blended"):
        if 0 < (event.value or 0) < _SMALLEST_SHARE.get(event.detail, 0):
            copies = event.parameters & ~run.meant_to_learn
            yield Sighting(_STUCK_AVERAGE, event, copies, event.locations, event)


def _rounded(measured: list[Rounding]) -> Iterator[Finding]:
    """Report the parameters of which hardly an element changed in any update."""
    measured = [fact for fact in measured if fact.updates >= _FEWEST_UPDATES]
    largest = max((f.gradient_norm for f in measured if math.isfinite(f.gradient_norm)), default=0)
    real = [fact for fact in measured if fact.gradient_norm >= _NOISE * largest]
    stuck = [f for f in real if f.moved <= _STUCK and f.elements >= _FEWEST_ELEMENTS]
    if real and _moved(real) <= _MOSTLY_STUCK:
        stuck = [fact for fact in real if fact.moved <= _MOSTLY_STUCK]
    if not stuck:
        return
    first, parameters, moved = stuck[0], [fact.parameter for fact in stuck], _moved(stuck)
    share = f"at most {math.ceil(100 * moved)}%" if moved else "none"
    yield Finding(
        "lost_update",
        "note" if first.is_warming else "warning",
        f"the updates of {subject(parameters)} are rounded away in {first.dtype}",
        "raise the learning rate."
        if first.dtype == "float32"
        else "keep the weights in float32 and compute under autocast, or use an optimizer with "
        "Kahan summation or stochastic rounding.",
        places(*first.locations),
        f"In {first.updates:,} watched updates, {share} of the elements with a gradient changed."
        + " The rate is still rising." * first.is_warming,
        names(parameters),
        first.step,
    )


def _moved(facts: list[Rounding]) -> float:
    """Return the share of all these parameters' elements that changed."""
    return sum(fact.moved * fact.elements for fact in facts) / sum(fact.elements for fact in facts)


def _underflows(recording: Recording) -> Iterator[Finding]:
    """Report the first place that loses the gradient in most steps, the last among them."""
    flows = list(measured_steps(recording))[-_LATEST_STEPS:]
    losses = [{flow.graph.labels.location[e[0]]: e for e in _flushes(flow)} for flow in flows]
    counts = Counter(place for edges in losses for place in edges)
    for place, edge in losses[-1].items() if losses else ():
        if counts[place] >= max(_FEWEST_UPDATES, len(flows) / 2):
            yield _underflow(flows[-1], *edge)
            return


def _flushes(flow: Gradients) -> Iterator[tuple[int, int]]:
    """Yield the edges into float16 that lose most of a gradient, the nearest to the loss first."""
    graph, norms = flow.graph, flow.norms
    edges, is_half = graph.labels.edges, graph.labels.dtype.where(lambda d: d == "float16")
    shrinks = is_half[edges.source] & (norms[edges.source] < _KEPT_SHARE * norms[edges.target])
    for edge in np.flatnonzero(shrinks)[::-1].tolist():
        row, source = int(edges.target[edge]), int(edges.source[edge])
        if graph.op[row] == "ToCopy" and not is_half[row]:
            if graph.consumers(source) == [row]:
                yield row, source
        elif norms[source] == 0 and _typical(flow, row, source) < _NEARLY_FLUSHED:
            zeros = graph.upstream(source, lambda earlier: norms[earlier] == 0)
            if any(norms[leaf] == 0 for leaf in np.intersect1d([source, *zeros], flow.leaves)):
                yield row, source


def _typical(flow: Gradients, row: int, source: int) -> float:
    """Return the size of one element of a node's gradient. A mean shares it out among its input."""
    graph, size = flow.graph, max(flow.graph.elements(row), 1)
    is_mean = graph.op[row] == "Mean" or graph.op[row].endswith("Loss")
    spread = max(graph.elements(source) / size, 1) if is_mean else 1
    return float(flow.norms[row] / math.sqrt(size) / spread)


def _underflow(flow: Gradients, row: int, source: int) -> Finding:
    graph, norms, labels = flow.graph, flow.norms, flow.graph.labels
    starved = [
        Parameter(name, graph.shape(leaf), name.rpartition(".")[0])
        for leaf in (source, *graph.upstream(source))
        if norms[leaf] == 0 and (name := labels.parameter[leaf])
    ]
    return Finding(
        "lost_update",
        "warning",
        "a gradient underflows in float16"
        + (f", and none reaches {subject(starved)}" if starved else ""),
        "scale the loss with a GradScaler, raise its scale, or use bfloat16.",
        places(labels.line(row), labels.line(source), labels.line(flow.path(row)[-1])),
        f"Its elements are about {_typical(flow, row, source):.1g} at {labels.op[row]}, and the "
        f"smallest float16 is 6e-08. Its norm falls from {norms[row]:.2g} to {norms[source]:.2g}.",
        names(starved),
        flow.step.index,
    )
