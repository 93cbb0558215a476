"""Notes which embeddings are sparse, since their nodes look just like those of dense ones."""

from collections.abc import Iterator

from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.graph.names import ParameterName
from graphscope._capture.torch_private import SAVED
from graphscope._data.facts import Fact, SparseTable


class SparseTables(Probe):
    """Keeps a `SparseTable` for each parameter that a sparse embedding reads."""

    gives = "which embeddings are sparse"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tables: dict[object, ParameterName | None] = {}
        """By module and attribute. Their paths are settled only later."""

    def before_pass(self, run: Pass) -> None:
        edges = run.graph.edges
        for position, node in run.graph.nodes_of({"Embedding"}):
            if getattr(node, f"{SAVED}sparse", False):
                table = edges.source[edges.target.searchsorted(position)]
                name = run.draft.graph.parameters.get(int(run.rows[table]))
                self._tables[name and name[:2]] = name

    def facts(self) -> Iterator[Fact]:
        return (SparseTable(name and name.path) for name in self._tables.values())
