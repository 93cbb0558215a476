"""What compiling made of a step: which of its eager nodes went into which region."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphscope._data.column import Rows
from graphscope._data.module_paths import lineage
from graphscope._data.step import GraphBreak, Step
from graphscope._diff.labels import line_text


class Part(NamedTuple):
    """Rows of an eager step, and the rows of a compiled step that do the same work."""

    regions: tuple[int, ...]
    """Their numbers, from 1. Regions that share a line of a module are one part."""
    eager: Rows
    compiled: Rows


def parts(eager: Step, compiled: Step) -> list[Part]:
    """List the regions in order, and last what stayed eager. Leaves are in no part.

    A node went into a region if one of its operations has that module and that source text.
    """
    region_rows = sorted(compiled.nodes.regions)
    root = _extra_root(eager, compiled)
    holders: dict[tuple[str, object], set[int]] = defaultdict(set)
    for number, row in enumerate(region_rows, 1):
        labels, call = compiled.nodes.regions[row].operations.structure, compiled.nodes[row].stack
        for module, line in set(zip(labels.module.tolist(), labels.location.tolist(), strict=True)):
            # Inside torch's own modules there is no line but the call, which may read otherwise.
            holders[plain_path(module, root), None if line in call else line_text(line)].add(number)
    group_of = {number: frozenset([number]) for number in range(1, len(region_rows) + 1)}
    for numbers in holders.values():
        merged = frozenset().union(*map(group_of.__getitem__, numbers))
        group_of |= dict.fromkeys(merged, merged)

    labels, members = eager.nodes.structure, defaultdict(list)
    modules, lines = labels.module.map(plain_path).tolist(), labels.location.map(line_text).tolist()
    for row in np.flatnonzero(~labels.is_leaf).tolist():
        found = holders.get((modules[row], lines[row])) or holders.get((modules[row], None))
        members[group_of[min(found)] if found else frozenset()].append(row)
    stayed = ~compiled.nodes.structure.is_leaf
    stayed[region_rows] = False
    return [
        *(
            Part(tuple(sorted(g)), _rows(members[g]), _rows(region_rows[n - 1] for n in sorted(g)))
            for g in dict.fromkeys(group_of.values())
        ),
        Part((), _rows(members[frozenset()]), _rows(np.flatnonzero(stayed))),
    ]


def outermost(inside: Iterable[str | None], outside: Iterable[str | None]) -> list[str]:
    """Name the largest modules that hold some of `inside` and none of `outside`, in order.

    A module that is on both sides is itself listed, as "part of" it. None is no module.
    """
    shared = {
        path for module in outside if module is not None for path in lineage(plain_path(module))
    }
    names = (
        next(
            (p for p in [*lineage(path)][::-1] if p not in shared), f"part of {path or 'the model'}"
        )
        for path in (plain_path(module) for module in inside if module is not None)
    )
    return [name or "the whole model" for name in dict.fromkeys(names)]


def plain_path(module: str | None, root: str = "") -> str:
    """Return a module's path without the wrappers that torch.compile puts around modules."""
    names = [name for name in (module or "").split(".") if name != "_orig_mod"]
    return ".".join(names[names[0] in (root, "OptimizedModule") :] if names else ())


def new_breaks(before: Step, after: Step) -> list[GraphBreak]:
    """List the breaks that only `after` has. They go by their text, as edits move lines."""
    known = [line_text(found.location) for found in before.graph_breaks]
    new = []
    for found in after.graph_breaks:
        if (text := line_text(found.location)) in known:
            known.remove(text)
        else:
            new.append(found)
    return new


def _extra_root(eager: Step, compiled: Step) -> str:
    """Return the name of a compiled model if only that side has it, as one of several does."""
    own = {plain_path(module).partition(".")[0] for module in eager.nodes.structure.module.values}
    graphs = (region.operations.structure for region in compiled.nodes.regions.values())
    roots = {plain_path(m).partition(".")[0] for g in graphs for m in g.module.values if m}
    return roots.pop() if len(roots) == 1 and not roots & own else ""


def _rows(rows: Iterable[int]) -> Rows:
    return np.fromiter(rows, np.int32)
