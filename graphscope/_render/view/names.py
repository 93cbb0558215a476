"""Short names for what a range of the order holds: its modules, its ops and its parameters."""

import numpy as np

from graphscope._data.module_paths import as_written, common_module, owner
from graphscope._data.ops import bare_name
from graphscope._render.view.group import Group

_MOST = 3


def summary(names: list[str]) -> str:
    """List a few names, or only the first and last of many."""
    return ", ".join(names) if len(names) <= _MOST else f"{names[0]} … {names[-1]}"


def relative(path: str, around: str | None) -> str:
    """Shorten a path as seen from the module around it. A number keeps its container's name."""
    if not around or not path.startswith(f"{around}."):
        return path
    parts = path.split(".")
    first = around.count(".") + 1
    while first and parts[first].isdigit():
        first -= 1
    return ".".join(parts[first:])


def module_paths(group: Group, start: int, length: int) -> list[str]:
    """List the modules that are called directly in a range, in order."""
    numbers = group.order.modules(slice(start, start + length), group.level)
    return [group.order.paths[n] for n in dict.fromkeys(numbers[numbers >= 0].tolist())]


def module_names(group: Group, start: int, length: int) -> list[str]:
    """Name the modules that are called directly in a range, as seen from the module around it."""
    around = as_known(group, f"{group.module_at(start, group.level) or ''}.").rstrip(".")
    return [relative(as_known(group, path), around) for path in module_paths(group, start, length)]


def as_known(group: Group, path: str) -> str:
    """Strip from a path what the user's code lacks: a diff's side, and torch.compile's wrapper."""
    sides = group.scene.side_modules
    own = next((path.removeprefix(f"{side}.") for side in sides if path.startswith(side)), path)
    return as_written(own)


def short_ops(group: Group) -> list[str]:
    """List a group's ops in order; of a long range, only those at the ends."""
    rows = group.order.rows[group.start : group.start + group.length // group.times]
    ends = rows if len(rows) <= 2 * _MOST else np.append(rows[:_MOST], rows[-_MOST:])
    return [*map(short_op, group.scene.nodes.structure.op.take(ends).tolist())]


def short_op(op: str) -> str:
    return bare_name(op).rpartition("::")[2]


def parameter_names(group: Group) -> list[str]:
    """Name the leaves that an op reads and that have no box, giving their module only once."""
    scene, order = group.scene, group.order
    inputs = scene.wires.source[scene.wires.target == group.row].tolist()
    tucked = (row for row in inputs if order.rows[order.place_of[row]] != row)
    around = scene.sides(group.row)[-1].module
    paths = [*dict.fromkeys(filter(None, (scene.nodes.structure.parameter[r] for r in tucked)))]
    shared = common_module(map(owner, paths))
    return [relative(path, shared if n else around) for n, path in enumerate(paths)]


def parameter_owner(group: Group, start: int, length: int) -> str:
    """Name the module that holds a range's parameters, which is known even with forward=False."""
    rows = group.order.rows_at(np.arange(start, start + length))
    holder = common_module(map(owner, group.scene.nodes.structure.parameter.distinct(rows))) or ""
    return "" if holder == group.module else relative(holder, owner(holder))
