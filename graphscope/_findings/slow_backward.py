"""slow_backward: lines whose backward is out of proportion to what they compute.

Each pattern is recognised from the graph, where noise cannot fake it, and is then reported only if
it also takes a real share of the measured time.
"""

from collections.abc import Iterator

import numpy as np

from graphscope._data.facts import SparseTable
from graphscope._data.finding import Finding, Severity
from graphscope._data.ops import having
from graphscope._data.recording import Recording, typical_steps
from graphscope._data.step import Step
from graphscope._data.values import Mask
from graphscope._data.words import duration, plural, share
from graphscope._findings.needs import BACKWARD, TIMES
from graphscope._findings.phrases import places
from graphscope._findings.sizes import largest_input, output_elements
from graphscope._findings.wiring import Wiring

NEEDS = (BACKWARD, TIMES)

_READS, _WRITES = having("indexes"), having("assigns")
# With these a loop merely gathers its results.
_GATHERING = having("adds", "joins") | {"CopySlices"}

# So many nodes of one line come from a loop, and not from taking a few parts of a tensor.
_MANY_CALLS = 16
# At a few microseconds each, fewer nodes than this cost a pass no more than milliseconds.
_MANY_NODES = 1000
_LARGE = 1_000_000  # Elements: about a millisecond to fill and add.
_SERIOUS = 4 * _LARGE  # Elements: below this it is only a note.
_TINY = 4096  # Elements: below this, a node's fixed cost outweighs its arithmetic.
# Of backward's time. Any graph has many tiny nodes, and most embeddings are rightly dense.
_REAL_SHARE, _TINY_SHARE, _EMBEDDING_SHARE = 0.25, 0.5, 0.75
# A gradient this many times the size of what was read or repeated is mostly wasted work.
_WASTE = 8
# A sparse gradient pays off only if about so few of the rows are read.
_SPARSE_WASTE = 32
# With this many nodes side by side, the iterations of a loop do not wait for each other.
_WIDTH = 20


def find(recording: Recording) -> Iterator[Finding]:
    sparse_tables = {table.parameter for table in recording.facts.of(SparseTable)}
    for step in typical_steps(recording):
        if not step.backward_seconds:
            continue
        graph = _Graph(step)
        yield from _indexing(graph)
        yield from _assignment(graph)
        yield from _repeats(graph)
        yield from _embeddings(graph, sparse_tables)
        yield from _tiny_nodes(graph)


class _Graph(Wiring):
    """A step's graph, with each node's time and the elements that it made and read."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.nodes.structure)
        self.step, self.passes = step.index, step.passes
        self.seconds = np.nan_to_num(step.nodes.measures.seconds)
        self.made = output_elements(self.labels)
        self.read = largest_input(self.labels, self.made)
        self.reported = np.zeros(len(self.labels), bool)

    def repeated(self, rows: Mask, times: int) -> Mask:
        """Keep the rows whose line has at least so many of them."""
        lines = self.labels.location.codes
        counts = np.bincount(lines[rows], minlength=len(self.labels.location.values))
        return rows & (counts[lines] >= times)

    def share(self, rows: Mask) -> float:
        return float(self.seconds[rows].sum() / (self.seconds.sum() or 1))

    def report(
        self, rows: Mask, severity: Severity, what: str, why: str, fix: str
    ) -> Iterator[Finding]:
        if self.share(rows) < _REAL_SHARE:
            return
        self.reported |= rows
        lines = self.labels.location
        by_line = np.bincount(lines.codes[rows], self.seconds[rows])
        slowest = [code for code in np.argsort(-by_line).tolist() if by_line[code]]
        part = f"{share(self.share(rows), 1)} of backward in step {self.step}"
        cost = f"{duration(self.seconds[rows].sum())}, or {part},"
        locations = places(*(lines.values[code] for code in slowest[:3]))
        message = f"{cost} goes to {what}"
        node = int(np.argmax(self.seconds * rows))
        yield Finding("slow_backward", severity, message, fix, locations, why, (), self.step, node)

    def counted(self, rows: Mask) -> str:
        op = self.labels.op.values[np.bincount(self.labels.op.codes[rows]).argmax()]
        return plural(int(rows.sum()), f"{op} node")


def _indexing(graph: _Graph) -> Iterator[Finding]:
    reads = graph.where(_READS)
    rows = graph.repeated(reads & (graph.read >= _WASTE * graph.made), _MANY_CALLS)
    if graph.read[rows].sum() >= _LARGE:
        yield from graph.report(
            graph.repeated(reads & (graph.read >= graph.read[rows].min()), _MANY_CALLS),
            "warning" if graph.read[rows].sum() >= _SERIOUS else "note",
            f"indexing in a loop: {graph.counted(rows)}",
            "Each index builds and adds a gradient the size of the whole tensor.",
            "take the tensor apart once, with unbind() or split(), and loop over the parts.",
        )


def _assignment(graph: _Graph) -> Iterator[Finding]:
    rows = graph.repeated(graph.where(_WRITES), _MANY_CALLS)
    edges = graph.labels.edges
    # One buffer written again and again, not one write into each of many tensors.
    in_a_chain = (rows[edges.source] & rows[edges.target]).sum() >= _MANY_CALLS - 1
    if in_a_chain and graph.made[rows].sum() >= _LARGE:
        yield from graph.report(
            rows,
            "warning" if graph.made[rows].sum() >= _SERIOUS else "note",
            f"assignment in a loop: {graph.counted(rows)}",
            "Each assignment copies the gradient of the whole buffer.",
            "collect the parts in a list, and join them once with torch.stack() or torch.cat().",
        )


def _repeats(graph: _Graph) -> Iterator[Finding]:
    rows = graph.where({"Repeat"}) & (graph.made >= _WASTE * graph.read)
    if graph.made[rows].sum() >= _LARGE / 2:
        edges, work = graph.labels.edges, rows.copy()
        work[edges.target[rows[edges.source]]] = True
        yield from graph.report(
            work,
            "warning" if graph.made[rows].sum() >= _SERIOUS / 2 else "note",
            "a large repeat() and the operation that uses it",
            f"The copies make the gradient {graph.made[rows].sum() / graph.read[rows].sum():,.0f} "
            "times as large as the tensor, and it then has to be summed.",
            "let broadcasting or expand() do it, or do the work before repeating.",
        )


def _embeddings(graph: _Graph, sparse_tables: set[str | None]) -> Iterator[Finding]:
    edges, lookups = graph.labels.edges, graph.where({"Embedding"})
    # A table that is also an output layer needs its dense gradient anyway.
    shared = np.zeros_like(lookups)
    shared[edges.source[~lookups[edges.target]]] = True
    lookups[edges.target[shared[edges.source]]] = False
    sparse = graph.labels.parameter.where(sparse_tables.__contains__)
    lookups[edges.target[sparse[edges.source]]] = False
    rows = lookups & (graph.read >= _LARGE) & (graph.read >= _SPARSE_WASTE * graph.made)
    huge = graph.read[rows].sum() >= _SERIOUS
    rows[edges.source[rows[edges.target] & graph.labels.is_leaf[edges.source]]] = True
    yield from graph.report(
        rows,
        "warning" if huge and graph.share(rows) >= _EMBEDDING_SHARE else "note",
        "the dense gradient of a large embedding",
        "A gradient for the whole table is made, although few of its rows were read.",
        "use nn.Embedding(..., sparse=True), with SGD, Adagrad or SparseAdam.",
    )


def _tiny_nodes(graph: _Graph) -> Iterator[Finding]:
    rows = graph.repeated((graph.made < _TINY) & ~graph.reported, 4 * _MANY_CALLS)
    # Each pass is over before the next begins, so no change to one of them could merge them.
    if rows.sum() >= _MANY_NODES * graph.passes and graph.share(rows) >= _TINY_SHARE:
        independent = _depth(graph) * _WIDTH <= rows.sum()
        yield from graph.report(
            rows,
            "warning" if independent else "note",
            plural(int(rows.sum()), "tiny node"),
            "Each node costs microseconds however small it is"
            + (", and these iterations do not depend on each other." if independent else "."),
            "replace the loop with operations on the whole batch, or use torch.vmap."
            if independent
            else "use a fused layer such as nn.LSTM, a larger batch, or torch.compile.",
        )


def _depth(graph: _Graph) -> int:
    """Measure the longest path, without the nodes that only gather a loop's results."""
    weights = (~graph.where(_GATHERING)).tolist()
    depths = [0] * len(weights)
    edges = graph.labels.edges
    for source, target in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
        depths[target] = max(depths[target], depths[source] + weights[target])
    return max(depths)
