"""Ranks lines by how much more they cost than the same work costs on the other side.

Two variants live on different lines, so subtracting one table of lines from another would blame
every line that merely moved. Instead, each node is set against the nodes that it replaces.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from graphscope._data.column import Column, Floats, Rows
from graphscope._data.comparison import Cause
from graphscope._data.edits import Edits, inverse
from graphscope._data.structure import Structure


def causes(edits: Edits, before: Floats, after: Floats, *, decrease: bool = False) -> list[Cause]:
    """Rank lines, the largest increase first. `before` and `after` give each node's cost.

    Blame goes to the dearer side's lines: the second's, unless a `decrease` is to be explained.
    """
    matches = _matches_of_one_op(edits)
    sides = [
        _Costs(edits.before.structure, before, matches),
        _Costs(edits.after.structure, after, inverse(matches, len(edits.after))),
    ]
    cheaper, dearer = sides[::-1] if decrease else sides
    _cancel(cheaper, dearer)
    found = _by_line(dearer, cheaper)
    if decrease:
        found = [replace(cause, delta=-cause.delta, op_delta=-cause.op_delta) for cause in found]
    return sorted(found, key=lambda cause: cause.delta, reverse=True)


class _Costs:
    def __init__(self, structure: Structure, costs: Floats, partners: Rows) -> None:
        self.structure, self.partners = structure, partners
        self.costs: Floats = np.nan_to_num(costs)
        """What is left of each node's cost, once its counterpart's has been taken off."""
        self.open = partners < 0
        """The nodes that have no counterpart yet."""

    def lines(self) -> list[Hashable]:
        return list(self.structure.location.tolist())

    def texts(self) -> list[Hashable]:
        return list(self.structure.location.map(lambda place: place and place.source).tolist())

    def outlets(self) -> list[int]:
        """Return for each node the first matched node that its result flows into, or -1."""
        outlets = np.where(self.partners >= 0, np.arange(len(self.partners)), -1).tolist()
        edges = self.structure.edges
        inside = self.partners[edges.source] < 0
        pairs = zip(edges.source[inside].tolist(), edges.target[inside].tolist(), strict=True)
        for source, target in reversed(list(pairs)):
            outlets[source] = outlets[target]
        return list(outlets)


def _cancel(cheaper: _Costs, dearer: _Costs) -> None:
    """Cancel the costs of matched nodes, then of nodes with one line, one text, or one outlet."""
    matched = cheaper.partners >= 0
    dearer.costs[cheaper.partners[matched]] -= cheaper.costs[matched]
    cheaper.costs[matched] = 0
    _cancel_groups(cheaper, cheaper.lines(), dearer, dearer.lines())
    _cancel_groups(cheaper, cheaper.texts(), dearer, dearer.texts())
    partners = [*cheaper.partners.tolist(), -1]
    _cancel_groups(cheaper, [partners[row] for row in cheaper.outlets()], dearer, dearer.outlets())


def _cancel_groups(
    cheaper: _Costs,
    cheaper_keys: Sequence[Hashable],
    dearer: _Costs,
    dearer_keys: Sequence[Hashable],
) -> None:
    """Take each group's cost off the group of the same key, in proportion to its nodes' costs.

    What is left over stays where it is. Passed on, it would hide the other costs of a line.
    """
    keys = Column.of([*cheaper_keys, *dearer_keys])
    theirs, ours = np.split(keys.codes, [len(cheaper_keys)])
    credit = np.bincount(theirs, cheaper.costs * cheaper.open, len(keys.values))
    cost = np.bincount(ours, dearer.costs * dearer.open, len(keys.values))
    shared = (credit > 0) & (cost > 0) & np.array([key is not None for key in keys.values], bool)

    common = np.minimum(credit, cost)
    for side, groups, totals in ((dearer, ours, cost), (cheaper, theirs, credit)):
        settled = side.open & shared[groups]
        side.costs[settled] *= 1 - common[groups[settled]] / totals[groups[settled]]
        side.open &= ~settled


def _by_line(dearer: _Costs, cheaper: _Costs) -> list[Cause]:
    """Add up what is left by line. Work that only the cheaper side does counts as a decrease."""
    left = np.flatnonzero(cheaper.costs).astype(np.int32)
    deltas = np.concatenate([dearer.costs, -cheaper.costs[left]])
    ours, theirs = dearer.structure, cheaper.structure
    lines = Column.of(ours.location.tolist() + theirs.location.take(left).tolist())
    modules = Column.of(ours.module.tolist() + theirs.module.take(left).tolist())
    ops = Column.of(ours.op.tolist() + theirs.op.take(left).tolist())

    found = []
    order = np.argsort(lines.codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lines.codes[order])) + 1):
        if delta := float(deltas[rows].sum()):
            parts = deltas[rows] * np.sign(delta)
            op, module = (int(np.bincount(c.codes[rows], parts).argmax()) for c in (ops, modules))
            of_op = rows[ops.codes[rows] == op]
            found.append(
                Cause(
                    location=lines[rows[0]],
                    module=modules.values[module],
                    op=ops.values[op],
                    delta=delta,
                    nodes=len(of_op),
                    op_delta=float(deltas[of_op].sum()),
                )
            )
    return found


def _matches_of_one_op(edits: Edits) -> Rows:
    """Keep the matches between equal ops. Any other op stands for all that it replaces."""
    ops = Column.of(edits.before.structure.op.tolist() + edits.after.structure.op.tolist())
    before, after = np.split(ops.codes, [len(edits.before)])
    return np.where(before == np.append(after, -1)[edits.matches], edits.matches, -1)
