"""What is known about a box, for its tooltip in a picture and the inspector of the HTML report."""

from collections.abc import Iterator

from graphscope._data.nodes import Node, total
from graphscope._data.words import UNKNOWN, dimensions, duration, listing, module_name, size
from graphscope._render.reports.cells import label_and_source, shapes_text
from graphscope._render.view import labels, names
from graphscope._render.view.group import Group
from graphscope._render.view.options import norm

Fact = tuple[str, ...]
"""A name, and then one value, or one for each side where they differ."""

_ABSENT = "–"
_MOST_PARAMETERS, _MOST_CALLERS = 8, 3


def tooltip_lines(group: Group) -> list[str]:
    """List a group's title, its line and its facts."""
    place = labels.location(group)
    return [
        labels.title(group),
        *([label_and_source(place)] if place else ()),
        *(f"{name}: {' → '.join(values)}" for name, *values in facts(group)),
    ]


def facts(group: Group) -> Iterator[Fact]:
    """Yield what a group is, and then what it costs."""
    scene, sides = group.scene, group.scene.recorded(group.rows)
    if group.kind == "op":
        described = [_described(node) for node in scene.sides(group.row)]
        for name in described[0]:
            if any(side[name] for side in described):
                yield name, *dict.fromkeys(side[name] or _ABSENT for side in described)
    else:
        kind = labels.module_type(group) if group.kind == "module" else ""
        module = names.as_known(group, group.module)
        yield from (fact for fact in (("module", module), ("type", kind)) if fact[1])
        yield "nodes", *dict.fromkeys(f"{len(rows):,}" for _, rows in sides)
    if group.edits and group.node_count > 1:
        yield "edits", ", ".join(f"{n:,} {mark.name.lower()}" for mark, n in group.edits.items())
    for name, measure, spell, is_optional in (
        ("forward" if scene.forward else "backward", "seconds", duration, False),
        ("on the host", "host_seconds", duration, True),
        ("in kernels", "kernel_seconds", duration, True),
        ("saved bytes", "saved_bytes", size, False),
    ):
        values = dict.fromkeys(
            spell(total(getattr(nodes.measures, measure)[rows])) if len(rows) else _ABSENT
            for nodes, rows in sides
        )
        if not is_optional or values.keys() - {UNKNOWN, _ABSENT}:
            yield name, *values
    has_leaves = group.kind == "op" and group.node_count > group.copies
    if group.gradient_norm is not None:
        name = "largest gradient norm" if len(group.places) > 1 else "gradient norm"
        yield name + " of its output" * has_leaves, norm(group.gradient_norm)
    if group.kind == "op":
        yield from _parameter_facts(group, with_norms=has_leaves)
    if group.copies > 1:
        yield "summed over", f"{group.copies:,} iterations"


def _described(node: Node) -> dict[str, str | None]:
    callers = [str(line) for line in node.stack[1:] if not line.package]
    saved = [f"{each.name} ({dimensions((each.shape,))}, {each.dtype})" for each in node.saved]
    return {
        "op": node.op,
        "module": module_name(node.module),
        "called from": ", ".join(callers[:_MOST_CALLERS]),
        "shapes": shapes_text(node.shapes),
        "strides": shapes_text(node.strides),
        "dtype": node.dtype,
        "arguments": node.arguments,
        "saved tensors": listing(saved, most=6),
    }


def _parameter_facts(group: Group, *, with_norms: bool) -> Iterator[Fact]:
    """Name the parameters in an op's box, with their gradient norms, which are not the op's."""
    nodes = group.scene.nodes
    leaves = group.rows[nodes.structure.parameter.take(group.rows).where(bool)]
    if paths := [str(name) for name in nodes.structure.parameter.distinct(leaves)]:
        yield "parameters", listing(paths)
    if others := [other for name in paths for other in group.scene.tied_names.get(name, ())]:
        yield "tied to", listing(others)
    for leaf in map(nodes.__getitem__, leaves[:_MOST_PARAMETERS]):
        if with_norms and leaf.gradient_norm is not None:
            yield f"gradient norm of {leaf.parameter}", norm(leaf.gradient_norm)
