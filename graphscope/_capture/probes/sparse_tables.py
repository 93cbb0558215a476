"""Notes which embeddings are sparse, since their nodes look just like those of dense ones."""

from collections.abc import Iterator

from graphscope._capture.events import Pass
from graphscope._capture.log import Reducer
from graphscope._capture.torch_private import SAVED
from graphscope._data.facts import Fact, SparseTable


class SparseTables(Reducer):
    """Keeps a `SparseTable` for each parameter that a sparse embedding reads."""

    gives = "which embeddings are sparse"

    def before_pass(self, run: Pass) -> None:
        edges = run.graph.edges
        for position, node in run.graph.nodes_of({"Embedding"}):
            if getattr(node, f"{SAVED}sparse", False):
                table = edges.source[edges.target.searchsorted(position)]
                name = run.draft.graph.parameters.get(int(run.rows[table]))
                self.found[name and name[:2]] = name

    def facts(self) -> Iterator[Fact]:
        return (SparseTable(name and name.path) for name in self.found.values())
