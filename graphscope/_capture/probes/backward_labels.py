"""The names and lines that can only be found while backward runs."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch

from graphscope._capture import torch_private
from graphscope._capture.events import Context, Pass, Probe, Stage
from graphscope._capture.graph.labels import NodeLabels
from graphscope._capture.graph.walk import nodes_behind, tag
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import AutogradNode, next_sequence_nr, sequence_nr


class LateNames(Probe):
    """FSDP puts a leaf on its module only while that module's gradients are computed."""

    gives = "the names of sharded parameters"
    stage = Stage.LABELLING

    def before_pass(self, run: Pass) -> None:
        graph, refreshes = run.draft.graph, 0

        def name(row: int, leaf: torch.Tensor, _gradients: object) -> None:
            nonlocal refreshes
            with self.context.guard(self):
                if not graph.name_leaf(row, leaf) and refreshes <= len(graph.parameters):
                    refreshes += 1
                    self.context.names.refresh()
                    graph.name_leaf(row, leaf)

        for position, leaf in run.leaves.items() if graph.unnamed and not run.is_compiled else ():
            if (row := int(run.rows[position])) >= run.first_row and row in graph.unnamed:
                handle = run.graph.nodes[position].register_prehook(partial(name, row, leaf))
                run.context.callback(handle.remove)


class DerivedNodes(Probe):
    """A node that `create_graph=True` makes belongs to the line whose derivative it is."""

    gives = "the lines of nodes that backward makes"
    stage = Stage.LABELLING

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._firsts: dict[int, dict[NodeLabels, int]] = {}
        """For each pass, the threads that ran its nodes, and the first number of each."""

    def before_pass(self, run: Pass) -> None:
        if not run.arguments.get("create_graph") or run.is_compiled:
            return
        graph, firsts = run.draft.graph, self._firsts.setdefault(id(run), {})

        def before(row: int, _gradients: object) -> None:
            with self.context.guard(self):
                if labels := self.context.labels_here():
                    firsts.setdefault(labels, next_sequence_nr())
                    labels.mark(next_sequence_nr(), graph.locations[row], graph.modules[row])

        for node, row in run.row_of.items():
            run.context.callback(node.register_prehook(partial(before, row)).remove)

    def after_pass(self, run: Pass) -> None:
        firsts, own = self._firsts.pop(id(run), {}), self.context.labels_here()
        if not firsts or own is None:
            return
        own.mark(next_sequence_nr(), own.line, own.module)
        if not (others := {labels: first for labels, first in firsts.items() if labels is not own}):
            return
        own_numbers = range(firsts.get(own, next_sequence_nr()), next_sequence_nr())
        made: dict[NodeLabels, list[AutogradNode]] = defaultdict(list)
        for node in sorted(_made_by(run), key=sequence_nr):
            # Threads count apart, so a node is taken to be from the one that started just below it.
            below = [labels for labels, first in others.items() if first <= sequence_nr(node)]
            below += [own] * (sequence_nr(node) in own_numbers)
            if below:
                made[max(below, key=firsts.__getitem__)].append(node)
        for labels, nodes in made.items():
            lines, modules = labels.look_up(np.fromiter(map(sequence_nr, nodes), np.int64))
            for labelled in zip(nodes, lines, modules, strict=True):
                tag(*labelled)


def _made_by(run: Pass) -> list[AutogradNode]:
    """List the nodes behind a pass's gradients that it did not start with."""
    results = [torch_private.gradient_of(leaf) for leaf in run.leaves.values() if run.trains]
    fresh = (torch_private.history(t, t._version) for t in tensors_in((run.results, results)))
    given = map(torch_private.history, tensors_in(run.arguments.get("gradients")))
    old = {*run.graph.nodes, *given}
    return nodes_behind(fresh, lambda node: node not in old and not hasattr(node, "variable"))
