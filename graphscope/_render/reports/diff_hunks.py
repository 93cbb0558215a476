"""Hunks, cuts and whole modules as listings."""

from collections import Counter
from collections.abc import Iterable, Iterator

from graphscope._data.column import Rows
from graphscope._data.edits import Change, Edits, Input, Move, Rewiring
from graphscope._data.module_paths import common_module
from graphscope._data.nodes import Node, Nodes, total
from graphscope._data.ops import LEAF
from graphscope._data.words import at_most, duration, listing, module_name, plural, size
from graphscope._diff.cuts import Cut, cuts
from graphscope._diff.hunks import Hunk, Line
from graphscope._diff.layout import layout_changes
from graphscope._diff.whole_modules import WholeModules, whole_modules
from graphscope._render.document import Listing, Tone
from graphscope._render.reports.cells import place_cells, shapes_text
from graphscope._render.reports.diff_sentences import folded_names, module_words, node_place

_MOST_LINES = 16
_MOST_ITEMS = 3
_SIGNS = {"added": "+", "removed": "-", "changed": "~", "rewired": ">"}

Row = tuple[Tone, str]


def part_listings(edits: Edits, prefix: str = "") -> Iterator[Listing]:
    """List the parts that come or go as a whole, which no hunk holds."""
    yield from map(_cut_listing, cuts(edits))
    for modules in whole_modules(edits):
        yield _modules_listing(modules, prefix)


def hunk_listing(hunk: Hunk, edits: Edits, prefix: str = "") -> Listing:
    return Listing(prefix + _hunk_title(hunk, edits), list(hunk_rows(hunk, edits)))


def _hunk_title(hunk: Hunk, edits: Edits) -> str:
    """Name a hunk by its modules, as "h.{0–11}.mlp ×12", or else by the node before it."""
    if any(hunk.modules):
        return _modules(map(module_name, hunk.modules)) + _times(len(hunk.modules))
    first = hunk.lines[0]
    nodes = edits.before if first.kind == "removed" else edits.after
    row = first.node.index
    earlier = (nodes.structure.op[other] for other in reversed(range(row)))
    op = next((op for op in earlier if op != LEAF), None)
    where = f"after {op}, at index {row:,} of {len(nodes):,}" if op else "at the start"
    return where + _times(len(hunk.modules))


def hunk_rows(hunk: Hunk, edits: Edits) -> Iterator[Row]:
    """Yield each edit, under the source line that it comes from."""
    place = None
    for line in hunk.lines[:_MOST_LINES]:
        if (at := line.node.location) and (at, at.source) != place:
            place = at, at.source  # One line number can be other code on the other side.
            yield (
                "before" if line.kind == "removed" else "after",
                "  ".join(place_cells(at)).rstrip(),
            )
        tone: Tone = "changed" if line.kind == "rewired" else line.kind
        first, *further = _texts(line, edits)
        inside = _inner_module(line, hunk, edits)
        cost = _cost(_side(line, edits), line.rows) if isinstance(line.edit, Node) else ""
        yield tone, f"{_SIGNS[line.kind]} {first}{inside}{_times(line.count)}{cost}"
        yield from ((tone, f"  {text}") for text in further)
    if rest := hunk.lines[_MOST_LINES:]:
        yield "plain", f"… and {plural(sum(line.count for line in rest), 'more edit')}"


def _cut_listing(cut: Cut) -> Listing:
    """List the parameters that lose or gain their gradients, and the places of the cut."""
    tone: Tone = "removed" if cut.lost else "added"
    around = common_module(cut.nodes.structure.module.distinct(cut.rows))
    extent = plural(len(cut.rows), "node") + (f" in {module_words(around)}" if around else "")
    names = cut.parameters if len(cut.parameters) <= _MOST_LINES else folded_names(cut.parameters)
    if unnamed := [leaf for row in cut.leaves.tolist() if not (leaf := cut.nodes[row]).parameter]:
        shapes = listing([shapes_text(leaf.shapes) for leaf in unnamed])
        names.append(f"{plural(len(unnamed), 'parameter')} without a name ({shapes})")
    places = Counter(
        f"The cut {'is' if cut.lost else 'was'} between {node_place(cut.nodes[end])} "
        f"and {node_place(user)}"
        for end, user in zip(cut.ends.tolist(), cut.consumers, strict=True)
    )
    texts = [f"{place}{f', {count:,} times' * (count > 1)}." for place, count in places.items()]
    rows = [*_name_rows(tone, names), *(("plain", text) for text in at_most(texts, _MOST_ITEMS))]
    title = f"This part {'no longer' if cut.lost else 'now'} receives gradients: {extent}"
    return Listing(title, rows)


def _name_rows(tone: Tone, names: list[str]) -> list[Row]:
    return [(tone, text) for text in at_most([f"{_SIGNS[tone]} {n}" for n in names], _MOST_LINES)]


def _modules_listing(modules: WholeModules, prefix: str) -> Listing:
    tone: Tone = "added" if modules.added else "removed"
    rows = _name_rows(tone, folded_names(modules.paths))
    first = node_place(modules.nodes[int(modules.rows[0])])
    rows.append(("after" if modules.added else "before", f"First comes {first}."))
    title = f"{prefix}{plural(len(modules.paths), 'module')} {tone}"
    return Listing(title + _cost(modules.nodes, modules.rows), rows)


def _texts(line: Line, edits: Edits) -> list[str]:
    """Describe an edit in one line, and a rewiring in one more for each input."""
    match line.edit:
        case Change() as change:
            head = " → ".join(dict.fromkeys([change.before.op, change.after.op]))
            fields = (_field(change, name) for name in change.fields if name != "op")
            return ["  ".join([head, *fields])]
        case Rewiring() as rewiring:
            moves = [_move(move, edits) for move in rewiring.moves]
            return [f"{rewiring.after.op} is rewired", *at_most(moves, _MOST_ITEMS)]
        case node:
            return ["  ".join(filter(None, _facts(node, line, edits)))]


def _facts(node: Node, line: Line, edits: Edits) -> Iterator[str | None]:
    structure = _side(line, edits).structure
    yield node.op
    yield listing(folded_names(filter(None, structure.parameter.distinct(line.rows))))
    if node.shapes and len(structure.shapes.distinct(line.rows)) == 1:
        yield shapes_text(node.shapes)
    yield node.arguments and f"({node.arguments})"


def _field(change: Change, name: str) -> str:
    """Say how one field of a node changed."""
    before, after = change.before, change.after
    if name == "order":
        return "runs at another point"
    if name == "shapes":
        return f"{shapes_text(before.shapes)} → {shapes_text(after.shapes)}"
    if name == "strides":
        words = ", ".join(f"{old} → {new}" for old, new in layout_changes(before, after))
        pairs = zip(before.strides or (), after.strides or (), strict=False)
        numbers = [f"{old} → {new}" for old, new in pairs if old != new][:_MOST_ITEMS]
        return f"{words}{', ' if words else ''}strides {', '.join(numbers)}"
    values = (str(getattr(node, name)) for node in (before, after))
    return " → ".join(f"({value})" if "," in value else value for value in values)


def _move(move: Move, edits: Edits) -> str:
    """Say what one input of a rewired node took before, and takes now."""
    old, new = _source(move.old, edits.before), _source(move.new, edits.after)
    if move.old and move.new:
        if move.old.slot != move.new.slot and edits.matches[move.old.source] == move.new.source:
            return f"{new} is now input {move.new.slot}, not {move.old.slot}"
        if (moved := int(edits.matches[move.old.source])) >= 0:
            # Both are then given by the lines that the reader has now.
            old = _source(move.old._replace(source=moved), edits.after)
        if old == new:
            old, new = f"{old} (node {move.old.source})", f"{new} (node {move.new.source})"
        return f"input {move.new.slot}: {old} → {new}"
    if move.old:
        return f"input {move.old.slot} no longer passes gradients to {old}"
    assert move.new
    return f"input {move.new.slot} now passes gradients to {new}"


def _source(edge: Input | None, nodes: Nodes) -> str:
    if edge is None:
        return ""
    node = nodes[edge.source]
    output = f"output {edge.output} of " if len(node.shapes or ()) > 1 else ""
    return output + (node.parameter or node_place(node))


def _inner_module(line: Line, hunk: Hunk, edits: Edits) -> str:
    """Say where an edit is within the hunk's module."""
    module, around = line.node.module, hunk.modules[0]
    if not module or module == around or line.node.parameter:
        return ""
    rows = line.rows[: line.count]
    nodes = _side(line, edits)
    if line.kind in ("changed", "rewired"):
        nodes, rows = edits.after, edits.matches[rows]
    names = [
        path.removeprefix(f"{around}.") for path in nodes.structure.module.distinct(rows) if path
    ]
    return f"  in {_modules(names)}"


def _modules(paths: Iterable[str]) -> str:
    return module_words(listing(folded_names(paths)))


def _cost(nodes: Nodes, rows: Rows) -> str:
    seconds, saved = total(nodes.measures.seconds[rows]), total(nodes.measures.saved_bytes[rows])
    parts = [duration(seconds) if seconds else "", f"saves {size(saved)}" if saved else ""]
    if not (cost := ", ".join(filter(None, parts))):
        return ""
    return f"  [{cost}{' in all' if len(rows) > 1 else ''}]"


def _side(line: Line, edits: Edits) -> Nodes:
    return edits.after if line.kind == "added" else edits.before


def _times(count: int) -> str:
    return f" ×{count:,}" if count > 1 else ""
