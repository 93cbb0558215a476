"""Large modules that only one side has, such as two more blocks. Their names say it all."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from graphscope._data.column import Rows
from graphscope._data.edits import Edits
from graphscope._data.module_paths import lineage
from graphscope._data.nodes import Nodes
from graphscope._diff.cuts import uncut_rows

# A smaller module, such as one layer, is listed node by node.
_LEAST_NODES = 10


@dataclass(frozen=True, eq=False)
class WholeModules:
    added: bool
    nodes: Nodes
    """The side that has them."""
    rows: Rows
    paths: list[str]


def whole_modules(edits: Edits) -> list[WholeModules]:
    """List the large modules that are removed, and then those that are added."""
    if edits.count < _LEAST_NODES or edits.too_different:
        return []
    removed, added = uncut_rows(edits)
    found = (
        _among(removed, edits.before, edits.after, added=False),
        _among(added, edits.after, edits.before, added=True),
    )
    return [modules for modules in found if modules.paths]


def _among(unmatched: Rows, nodes: Nodes, other: Nodes, *, added: bool) -> WholeModules:
    sizes, known = _sizes(nodes), _sizes(other)
    whole = {
        path
        for path, size in _sizes(nodes, unmatched).items()
        if path and size == sizes[path] >= _LEAST_NODES and path not in known
    }

    def outermost(path: str | None) -> str | None:
        return min(whole.intersection(lineage(path or "")), key=len, default=None)

    homes = nodes.structure.module.map(outermost).take(unmatched)
    paths = list(filter(None, dict.fromkeys(homes.tolist())))
    return WholeModules(added, nodes, unmatched[homes.where(bool)], paths)


def _sizes(nodes: Nodes, rows: Rows | slice = slice(None)) -> Counter[str]:
    """Count how many of these rows each module holds, with those of its children."""
    modules = nodes.structure.module
    sizes: Counter[str] = Counter()
    for path, count in zip(modules.values, np.bincount(modules.codes[rows]).tolist(), strict=False):
        sizes.update(dict.fromkeys(lineage(path or ""), count))
    return +sizes
