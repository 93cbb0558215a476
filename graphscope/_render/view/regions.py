"""Makes each compiled region of a step a module, which opens like any other."""

from dataclasses import replace

import numpy as np

from graphscope._data.column import Column
from graphscope._data.modules import ModuleCalls
from graphscope._data.step import Step
from graphscope._diff.regions import opened, opened_rows
from graphscope._diff.rows import relabelled


def with_open_regions(step: Step) -> Step:
    """Return the step with each region's operations and node in a module called "region 1"."""
    if not step.nodes.regions:
        return step
    nodes, rows, calls = opened(step.nodes), opened_rows(step.nodes), dict(step.module_calls)
    modules, seconds = nodes.structure.module.tolist(), nodes.measures.seconds
    edges, saved = step.nodes.structure.edges, nodes.measures.saved_bytes
    from_leaf = step.nodes.structure.is_leaf[edges.source]
    for number, (old_row, region) in enumerate(sorted(step.nodes.regions.items()), 1):
        row = rows[old_row]
        around, inside = modules[row], slice(row - len(region.operations), row)
        box = modules[row] = _within(around, f"region {number}", around)
        modules[inside] = [_within(box, module, around) for module in modules[inside]]
        for path, kind in region.module_types.items():
            name = path if path == around else _within(box, path, around)
            calls.setdefault(name, ModuleCalls(kind, 1, None))
        calls[box] = ModuleCalls("torch.compile", 1, None)
        saved[row] = np.maximum(saved[row] - np.nansum(saved[inside]), 0)
        # A leaf is drawn inside the region, where its time would pass for that of its module.
        leaves = rows[np.unique(edges.source[from_leaf & (edges.target == old_row)])]
        seconds[row] += np.nansum(seconds[leaves])
        seconds[leaves] = np.nan
    return replace(step, nodes=relabelled(nodes, module=Column.of(modules)), module_calls=calls)


def _within(box: str | None, path: str | None, around: str | None) -> str:
    """Move a path from the module `around` into the module `box`."""
    own = "" if path == around else (path or "").removeprefix(f"{around}.")
    return ".".join(filter(None, (box, own)))
