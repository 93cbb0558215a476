"""Measures the gradient that each added term of the loss sends, up to where it meets another term.

Behind that point the engine carries only their sum, and to part it would take a backward pass for
each term.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.devices import Readout
from graphscope._capture.events import Context, Gradients, Pass, Probe
from graphscope._capture.graph import node_facts
from graphscope._capture.graph.walk import root_nodes
from graphscope._capture.loop.curves import Curves
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.sums import norm, real_parts
from graphscope._data.ops import bare_name, having
from graphscope._data.options import Options
from graphscope._data.parameters import LossTerm
from graphscope._data.step import Step

MOST_TERMS = 16
# So many terms from one op on one line are taken to come from a loop, and count as one.
_LOOP = 3
_SUMS, _TOTALS = having("adds"), having("totals")
_PASSING_THROUGH = having("linear", "scales", "rearranges") - {"Expand"}
_NOBODY, _SHARED = -1, -2

_Place = tuple[int, int]
"""The position of a node, and which of its outputs."""


class _Term(NamedTuple):
    """One summand of the loss."""

    edge: int
    """The edge by which it enters the sum."""
    node: int
    """The position of the node that it is named after."""


@dataclass
class _Plan:
    """What to measure in one pass. Terms go by their position in `terms`."""

    terms: list[tuple[int, int]]
    """The row that each is named after, and how many summands it stands for."""
    sends: dict[int, list[tuple[int, int, _Place]]] = field(default_factory=dict)
    """By position: the slots whose gradient is one term's alone, with that term and its place."""
    outputs: dict[int, set[int]] = field(default_factory=dict)
    """The places, by position."""
    rows: dict[int, int] = field(default_factory=dict)
    """The rows of the places that are no leaves, by position."""
    missing: Counter[tuple[int, _Place]] = field(default_factory=Counter)
    """How many of a term's gradients have yet to reach a place. They may cancel each other."""
    partial: dict[tuple[int, _Place], list[Tensor]] = field(default_factory=dict)
    norms: Readout[tuple[int | None, _Place | None]] = field(default_factory=Readout)
    """Without a term, of all that reached the place. Without either, a `GradScaler`'s scale."""


@dataclass
class _Passes:
    """The plans of one step's passes."""

    running: _Plan | None = None
    done: list[_Plan] = field(default_factory=list)


class TermGradients(Probe):
    """Fills `Step.loss_terms`."""

    gives = "`Step.loss_terms`"
    needs = (Curves,)

    def __init__(self, context: Context, curves: Curves) -> None:
        super().__init__(context)
        self._curves = curves

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.gradients

    def before_pass(self, run: Pass) -> None:
        if run.outer or run.is_captured or run.is_compiled or not run.trains:
            return
        passes = run.draft.of(_Passes)
        passes.running = _plan(run) if len(passes.done) < MOST_TERMS // 2 else None
        if passes.running and self._curves.scale is not None:
            passes.running.norms.add((None, None), self._curves.scale)

    def gradient(self, run: Pass, position: int, received: Gradients, passed_on: Gradients) -> None:
        if run.outer or (plan := run.draft.of(_Passes).running) is None:
            return
        for output in plan.outputs.get(position, ()):
            _measure(plan, (None, (position, output)), [received[output]])
        for slot, term, place in plan.sends.get(position, ()):
            key, parts = (term, place), _summable(passed_on[slot])
            earlier = plan.partial.pop(key, [])
            if parts and earlier and [p.shape for p in parts] != [p.shape for p in earlier]:
                continue  # They are laid out differently, so their sum stays unknown.
            plan.missing[key] -= 1
            with torch_private.as_plain_arithmetic():
                if parts and earlier:
                    pairs = zip(earlier, parts, strict=True)
                    parts = [b + a if a.is_sparse else a + b for a, b in pairs]
                elif plan.missing[key]:  # The engine goes on to add into the original.
                    parts = [part.clone() for part in parts]
            if plan.missing[key]:
                plan.partial[key] = parts or earlier
            else:
                _measure(plan, key, parts or earlier)

    def after_pass(self, run: Pass) -> None:
        passes = run.draft.of(_Passes)
        if run.outer or (plan := passes.running) is None:
            return
        passes.running = None
        plan.partial.clear()
        if run.error is None:
            plan.norms.send(run.draft.marks)
            passes.done.append(plan)

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        if not (device_is_done and (plans := draft.of(_Passes).done)):
            return step
        return replace(step, loss_terms=tuple(t for p in plans for t in _described(p, step)))


def _summable(gradient: Tensor | None) -> list[Tensor]:
    if gradient is not None and torch_private.is_sparse(gradient):
        return [gradient]
    return real_parts([gradient])


def _measure(plan: _Plan, key: tuple[int | None, _Place], gradients: Gradients) -> None:
    for part in real_parts(gradients):
        with torch_private.without_dispatch():
            plan.norms.add(key, norm(part))


def _plan(run: Pass) -> _Plan | None:
    """Decide what to measure, if the loss is a sum of a few terms."""
    if len(roots := root_nodes(run.roots)) != 1 or len(terms := _terms(run, roots[0])) < 2:
        return None
    graph, rows = run.draft.graph, run.rows.tolist()
    lines = [graph.locations[rows[term.node]] for term in terms]
    kinds = [
        (line and line.stack, graph.ops[rows[term.node]])
        for line, term in zip(lines, terms, strict=True)
    ]
    counts = Counter(kinds)
    groups: dict[object, list[_Term]] = defaultdict(list)
    for term, kind in zip(terms, kinds, strict=True):
        groups[kind if counts[kind] >= _LOOP else term].append(term)
    if not 2 <= len(groups) <= MOST_TERMS:
        return None
    entries = {term.edge: number for number, each in enumerate(groups.values()) for term in each}
    plan = _Plan([(rows[each[0].node], len(each)) for each in groups.values()])
    edges = run.graph.edges
    for edge, number in _last_edges(run, entries):
        source, output = place = int(edges.source[edge]), int(edges.output[edge])
        send = int(edges.slot[edge]), number, place
        plan.sends.setdefault(int(edges.target[edge]), []).append(send)
        plan.outputs.setdefault(source, set()).add(output)
        if source not in run.leaves:
            plan.rows[source] = rows[source]
        plan.missing[number, place] += 1
    return plan


def _terms(run: Pass, root: torch_private.AutogradNode) -> list[_Term]:
    """List the terms, by going down through sums, and through whatever only scales or reduces them.

    Sums of scalars are always taken apart. So are the losses by sample that they are the first
    sum of, but not a sum inside a term.
    """
    nodes, edges = run.graph.nodes, run.graph.edges
    first_edge = np.searchsorted(edges.target, np.arange(len(nodes) + 1))
    uses = np.bincount(edges.source, minlength=len(nodes))
    start = len(nodes) - 1 if nodes[-1] is root else nodes.index(root)
    terms: list[_Term] = []
    pending: list[tuple[int, int | None, int | None, bool]] = [(start, None, None, False)]
    while pending:
        position, entry, reduction, in_scalar_sum = pending.pop()
        op = bare_name(type(nodes[position]).__name__)
        inputs = range(*first_edge[position : position + 2])
        sources = edges.source[inputs.start : inputs.stop].tolist()
        if uses[position] <= 1 and len(inputs) == 1 and op in _PASSING_THROUGH:
            named = position if reduction is None and op in _TOTALS else reduction
            pending.append((sources[0], entry, named, in_scalar_sum))
            continue
        shapes = [_shape(run, edge) for edge in inputs] if op in _SUMS or op == "Stack" else [None]
        is_scalar = all(shape is not None and math.prod(shape) == 1 for shape in shapes)
        is_by_sample = op in _SUMS and len({*shapes}) == 1 and len(shapes[0] or ()) == 1
        if uses[position] <= 1 and (is_scalar or (is_by_sample and not in_scalar_sum)):
            parts = zip(sources, inputs, strict=True)
            pending += [(source, edge, None, is_scalar) for source, edge in parts][::-1]
        elif entry is not None:
            terms.append(_Term(entry, position if reduction is None else reduction))
    return terms


def _shape(run: Pass, edge: int) -> tuple[int, ...] | None:
    edges = run.graph.edges
    shapes = node_facts.shapes(tuple(node_facts.outputs_of(run.graph.nodes[edges.source[edge]])))
    return shapes[edges.output[edge]] if shapes else None


def _last_edges(run: Pass, entries: dict[int, int]) -> list[tuple[int, int]]:
    """List the edges, each with its term, on which one term's gradient meets another's.

    A term that meets no other is followed to its leaves.
    """
    sources, targets = run.graph.edges.source.tolist(), run.graph.edges.target.tolist()
    owners = [_NOBODY] * len(run.graph.nodes)
    for edge in reversed(range(len(sources))):
        term, source = entries.get(edge, owners[targets[edge]]), sources[edge]
        if term != _NOBODY:
            owners[source] = term if owners[source] in (_NOBODY, term) else _SHARED
    meetings, ends = [], []
    for edge, (source, target) in enumerate(zip(sources, targets, strict=True)):
        if (term := entries.get(edge, owners[target])) >= 0:
            if owners[source] == _SHARED:
                meetings.append((edge, term))
            elif source in run.leaves:
                ends.append((edge, term))
    met = {term for _, term in meetings}
    return meetings + [(edge, term) for edge, term in ends if term not in met]


def _described(plan: _Plan, step: Step) -> list[LossTerm]:
    norms: dict[tuple[int | None, _Place | None], float] = {}
    for keys, values in plan.norms.read():
        for key, value in zip(keys, values.ravel().tolist(), strict=True):
            norms[key] = math.hypot(norms.get(key, 0), math.inf if math.isnan(value) else value)
    scale, labels, terms = norms.get((None, None)) or 1.0, step.nodes.structure, []
    for number, (row, count) in enumerate(plan.terms):
        places = [place for term, place in plan.missing if term == number]
        sent = {place: norms[number, place] for place in places if (number, place) in norms}
        arrived = [norms[None, place] for place in places if (None, place) in norms]
        inner = [place for place in places if place[0] in plan.rows]
        main = max(inner, key=lambda place: sent.get(place, 0), default=None)
        terms.append(
            LossTerm(
                location=labels.line(row),
                op=labels.op[row],
                count=count,
                gradient_norm=math.hypot(*sent.values()) / scale if sent else None,
                total_norm=math.hypot(*arrived) / scale if arrived else None,
                into=None if main is None else labels.line(plan.rows[main[0]]),
                into_tensors=len(inner),
                into_parameters=len(places) - len(inner),
            )
        )
    return terms
