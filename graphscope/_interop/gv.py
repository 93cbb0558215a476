"""Reads a torchviz drawing, live or saved, back into a step."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import networkx

from graphscope._data.module_paths import owner
from graphscope._data.ops import LEAF
from graphscope._data.step import Step
from graphscope._interop.dot_syntax import Statement, statements
from graphscope._interop.listed_nodes import Input, ListedNode, step_of
from graphscope._interop.text_files import read_text

if TYPE_CHECKING:
    import graphviz

FOLDED: WeakKeyDictionary[graphviz.Digraph, Step] = WeakKeyDictionary()
"""The whole graph behind each folded picture that `make_dot` returned."""

_TENSOR = re.compile(r"(?P<name>.*)\n\s*\((?P<shape>[\d\s,]*)\)\s*", re.DOTALL)
# With `show_attrs`, a rule and a table follow the name.
_OP = re.compile(r"\s*(?P<op>[\w:]+)\s*(\n\s*-+\s*\n.*)?", re.DOTALL)
_LEAF_COLOUR = "lightblue"
_NOTE = (
    "A torchviz drawing holds only ops, wiring, and the names and shapes of leaves. "
    "For lines, modules, dtypes and times, use gs.record()."
)


class _Leaf(NamedTuple):
    name: str | None
    shape: tuple[int, ...]


def read_gv(source: graphviz.Digraph | graphviz.Source | str | os.PathLike[str]) -> Step:
    """Read the step that a torchviz graph, or a file saved from one, shows.

    A drawing leaves out inputs that need no gradient and does not say which output an arrow
    carries, so slots are numbered without gaps and every output number is 0.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"cannot read {path}: there is no such file")
        what, text = str(path), read_text(path)
    elif source in FOLDED:
        return FOLDED[source]
    else:
        what, text = "this graph", source.source
    try:
        return step_of(_Drawing(statements(text)).nodes(), notes=(_NOTE,))
    except ValueError as problem:
        raise ValueError(
            f"cannot read {what} as a torchviz drawing: {problem}. Save one with "
            'make_dot(loss).save("graph.gv"). Pictures that graphscope drew leave nodes out and '
            'cannot be read back; use gs.snapshot(loss).save("graph.gscope") for those.'
        ) from None


class _Drawing:
    """Grey boxes are nodes and blue ones their leaves. Saved and output tensors are passed over."""

    def __init__(self, parts: Iterable[Statement]) -> None:
        self._ops: dict[str, str] = {}
        self._leaves: dict[str, _Leaf] = {}
        self._tensors: set[str] = set()
        self._tails: defaultdict[str, list[str]] = defaultdict(list)
        for name, head, attributes in parts:
            if head is None:
                self._add_box(name, attributes)
            elif attributes.get("dir") != "none":
                self._tails[head].append(name)

    def nodes(self) -> list[ListedNode]:
        self._check()
        rows = {box: row for row, box in enumerate(self._order())}
        return [self._node(box, rows) for box in rows]

    def _add_box(self, box: str, attributes: dict[str, str]) -> None:
        label = attributes.get("label", "").replace("\\n", "\n")
        if tensor := _TENSOR.fullmatch(label):
            self._tensors.add(box)
            # A parameter that is also saved is drawn twice, and only the blue box has its name.
            if attributes.get("fillcolor") == _LEAF_COLOUR:
                shape = tuple(map(int, re.findall(r"\d+", tensor["shape"])))
                self._leaves[box] = _Leaf(tensor["name"].strip() or None, shape)
        elif node := _OP.fullmatch(label):
            self._ops[box] = node["op"]
        else:
            raise ValueError(f"the box labelled {label[:40]!r} is neither a node nor a tensor")

    def _check(self) -> None:
        for head, tails in self._tails.items():
            for box in (head, *tails):
                if box not in self._ops and box not in self._tensors:
                    raise ValueError(f"an arrow leads to or from {box[:40]!r}, which has no label")
        if not (self._ops and self._tensors):
            raise ValueError("it shows no tensor with a history")

    def _sources(self, box: str) -> list[str]:
        """List the boxes that feed a node.

        Early torchviz has no box for `AccumulateGrad`: the blue box stands in its place.
        """
        if self._ops.get(box, LEAF) == LEAF:
            return []
        return [tail for tail in self._tails[box] if tail in self._ops or tail in self._leaves]

    def _order(self) -> list[str]:
        """Sort each node after its inputs, first operands first: near to the order of creation."""
        needs: networkx.DiGraph[str] = networkx.DiGraph()
        needs.add_nodes_from(self._ops)
        needs.add_edges_from((box, source) for box in self._ops for source in self._sources(box))
        if not networkx.is_directed_acyclic_graph(needs):
            raise ValueError("its arrows form a cycle")
        return list(networkx.dfs_postorder_nodes(needs))

    def _node(self, box: str, rows: dict[str, int]) -> ListedNode:
        op = self._ops.get(box, LEAF)
        inputs = [Input(rows[source], slot) for slot, source in enumerate(self._sources(box))]
        leaves = [self._leaves[part] for part in (box, *self._tails[box]) if part in self._leaves]
        if op != LEAF or not leaves:
            return ListedNode(op, inputs)
        name, shape = leaves[0]
        return ListedNode(op, inputs, module=owner(name), parameter=name, shapes=(shape,))
