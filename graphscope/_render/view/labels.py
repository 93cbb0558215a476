"""What each group is called, in a title and a few words of detail."""

from collections import Counter
from dataclasses import replace

from graphscope._data.column import Rows
from graphscope._data.location import Location
from graphscope._data.nodes import Nodes
from graphscope._data.ops import LEAF
from graphscope._data.words import dimensions, plural
from graphscope._render.view import names
from graphscope._render.view.group import Group

_LONG_OPS = 40
"""Past this many letters, a box would cut off the second of two ops."""


def title(group: Group) -> str:
    """Return the name on a group's box."""
    match group.kind:
        case "op":
            return _op_title(group)
        case "module":
            return _module_title(group)
        case "repeat":
            return f"{_repeat_name(group)} ×{group.times:,}"
        case "line":
            return str(location(group))
        case "stretch":
            return _stretch_title(group)
        case "model":
            return module_type(group) or "whole graph"


def detail(group: Group) -> str:
    """Return a few words to go beside the title."""
    if holds_parting(group):
        return "◆ values first differ here"
    if group.kind == "op":
        return _op_detail(group)
    if group.kind == "line":
        return names.summary(names.short_ops(group))
    if group.kind == "repeat":
        return _repeat_detail(group)
    if group.kind == "module" and module_type(group):
        inside = group.children
        loop = len(inside) == 1 and inside[0].kind == "repeat"
        return module_type(group) + (f" ×{inside[0].times:,}" if loop else "")
    if group.kind == "stretch" and not names.module_paths(group, group.start, group.length):
        first, last = (names.parameter_owner(group, s, group.length) for s in group.starts[[0, -1]])
        return first if first and first == last else _count(group)
    return _count(group)


def holds_parting(group: Group) -> bool:
    """Say whether the two sides' values first differ inside a group."""
    return group.scene.parting is not None and group.scene.parting in group.rows


def location(group: Group) -> Location | None:
    """Return the line that made the most of a group's nodes."""
    rows = group.order.rows[group.start : group.start + group.length]
    return commonest_line(group.scene.nodes, rows)


def commonest_line(nodes: Nodes, rows: Rows) -> Location | None:
    """Return the line that made the most of these rows."""
    column = nodes.structure.location
    commonest = Counter(column.codes[rows].tolist()).most_common(2)  # One may be that of no line.
    return next(filter(None, (column.values[code] for code, _ in commonest)), None)


def module_type(group: Group) -> str:
    call = group.scene.module_calls.get(group.module)
    return call.type if call else ""


def _count(group: Group) -> str:
    return plural(group.node_count, "op" if group.scene.forward else "node")


def _op_title(group: Group) -> str:
    ops = list(dict.fromkeys(node.op for node in group.scene.sides(group.row)))
    if ops == [LEAF] and (parameter := group.scene.nodes.structure.parameter[group.row]):
        return names.relative(parameter, group.module)
    is_long = len(ops) > 1 and len("".join(ops)) > _LONG_OPS
    return " → ".join(map(names.short_op, ops) if is_long else ops)


def _op_detail(group: Group) -> str:
    """Say what changed in an op, or else which parameters it reads, or else its shapes."""
    sides = [
        (
            node.arguments,
            node.dtype,
            dimensions((*dict.fromkeys(node.shapes or ()),)),  # A split has one shape many times.
            f"strides {dimensions(node.strides)}" if node.strides else None,
        )
        for node in group.scene.sides(group.row)
    ]
    for old, new in zip(sides[0], sides[-1], strict=True):
        if old and new and old != new:
            return f"{old} → {new.removeprefix('strides ')}"
    return names.summary(names.parameter_names(group)) or sides[-1][2] or ""


def _module_title(group: Group) -> str:
    """Name a module, or the several that it stands for in a repeat: "down.0–down.2"."""
    first, last = (names.module_names(group, int(start), 1)[0] for start in group.starts[[0, -1]])
    return first if first == last else f"{first}–{last}"


def _repeat_name(group: Group) -> str:
    period = group.length // group.times
    ends = group.start, group.start + group.length - period
    first, last = (names.module_names(group, start, period) for start in ends)
    if not first or not last:
        first, last = ([names.parameter_owner(group, start, period)] for start in ends)
    if first != last and first[0] and last[-1]:
        return f"{first[0]}–{last[-1]}"
    if period == 1:
        return _op_title(group)
    return names.summary(names.short_ops(group)) if period == 2 else "loop"


def _repeat_detail(group: Group) -> str:
    period = group.length // group.times
    calls = map(group.scene.module_calls.get, names.module_paths(group, group.start, period))
    if types := [call.type for call in calls if call]:
        return names.summary(types)
    facts = [f"{period:,} ops each" if period > 2 else "", _line_range(group)]
    return ", ".join(filter(None, facts))


def _line_range(group: Group) -> str:
    """Name all of a loop's lines in its main file, as "model.py:12–15"."""
    if (main := location(group)) is None:
        return ""
    places = group.scene.nodes.structure.location.distinct(group.order.rows[group.places])
    first, *others = sorted(at.line for at in places if at and at.file == main.file)
    return str(replace(main, line=first)) + (f"–{others[-1]}" if others else "")


def _stretch_title(group: Group) -> str:
    """Name a stretch by its modules and a last op outside them, or else by its ops."""
    modules, ops = names.module_names(group, group.start, group.length), names.short_ops(group)
    ends_outside = group.module_at(group.start + group.length - 1, group.level + 1) is None
    if modules and ends_outside and (len(modules) == 1 or len(modules) > 3):
        modules.append(ops[-1])
    return names.summary(modules or ops)
