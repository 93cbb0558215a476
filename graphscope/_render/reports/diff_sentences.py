"""What some edits amount to, in one clause, with many names said as few."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod

from graphscope._data.edits import Change, Edits
from graphscope._data.module_paths import NUMBER, common_module, unnumbered
from graphscope._data.nodes import Node
from graphscope._data.words import listing, plural, spans
from graphscope._diff.cuts import Cut, cuts
from graphscope._diff.global_edits import GlobalEdit, global_edits, starts_at_input
from graphscope._diff.hunks import Hunk, hunks
from graphscope._diff.whole_modules import WholeModules, whole_modules

_AUTOCAST_DTYPES = frozenset({"bfloat16", "float16"})
_ONLY_NUMBERS = re.compile(r"([\d\W]|and|more)+")


def edits_clause(edits: Edits, noun: str, *, told: Edits | None = None) -> str:
    """Sum up edits, as "1 node added (SinBackward0 at model.py:31)". `noun` names a row.

    It does not repeat the global edits of the edits `told`, and so may be empty.
    """
    if edits.too_different:
        sizes = f"{len(edits.before):,} against {plural(len(edits.after), noun)}"
        return f"the two are too different to compare one by one ({sizes})"
    known = {edit.kind for edit in global_edits(told)} if told else set()
    clauses = [
        *map(_cut_clause, cuts(edits)),
        *(_modules_clause(modules, noun) for modules in whole_modules(edits)),
        *_hunk_clauses(hunks(edits), noun),
        *(
            _global_clause(edit, edits, noun)
            for edit in global_edits(edits)
            if edit.kind not in known
        ),
    ]
    return "; ".join(clauses)


def node_place(node: Node) -> str:
    """Name a node, as "SinBackward0 in h.7.mlp at model.py:31"."""
    return f"{node.parameter or node.op}{_where(node)}"


def _where(node: Node) -> str:
    module = f" in {module_words(node.module)}" if node.module and not node.parameter else ""
    return module + (f" at {node.location}" if node.location else "")


def _cut_clause(cut: Cut) -> str:
    part = "a part" if len(cut.rows) < len(cut.nodes) else "the whole graph"
    held = f" with {plural(len(cut.leaves), 'parameter')}" if len(cut.leaves) else ""
    return f"{part}{held} {'no longer' if cut.lost else 'now'} receives gradients"


def _modules_clause(modules: WholeModules, noun: str) -> str:
    first, *others = folded_names(modules.paths)
    extent = plural(len(modules.paths), "whole module") + ("" if others else f": {first}")
    return f"{plural(len(modules.rows), noun)} {'added' if modules.added else 'removed'} ({extent})"


def _hunk_clauses(found: list[Hunk], noun: str) -> Iterator[str]:
    lines = [line for hunk in found for line in hunk.lines]
    counts = Counter(dict.fromkeys(("added", "removed", "changed", "rewired"), 0))
    for line in lines:
        counts[line.kind] += len(line.rows)
    if not (present := list((+counts).items())):
        return
    (kind, count), *others = present
    clause = listing([f"{plural(count, noun)} {kind}", *(f"{n:,} {k}" for k, n in others)])
    if counts.total() > 1:
        place = _shared_place(found)
        yield f"{clause} ({place})" if place else clause
    elif isinstance(edit := lines[0].edit, Change) and "op" in edit.fields:
        yield f"{clause} ({edit.before.op} to {node_place(edit.after)})"
    else:
        yield f"{clause} ({node_place(lines[0].node)})"


def _shared_place(found: list[Hunk]) -> str:
    """Say where all of these hunks are, as "in h.{0–11}.mlp at model.py:31"."""
    paths = [path or "" for hunk in found for path in hunk.modules]
    block = common_module([unnumbered(path) for path in paths]) or ""
    depth = len(block.split(".")) if block else 0
    module, *others = folded_names(".".join(path.split(".")[:depth]) for path in paths)
    location, *elsewhere = {line.node.location for hunk in found for line in hunk.lines}
    words = [f"in {module_words(module)}"] if module and not others else []
    return " ".join([*words, f"at {location}"] if location and not elsewhere else words)


def _global_clause(edit: GlobalEdit, edits: Edits, noun: str) -> str:
    """Say in one clause which size, dtype or layout changes, and how far that reaches."""
    values = listing([f"from {old} to {new}" for old, new in edit.values], most=3)
    rows = edit.rows
    extent = plural(len(rows), noun)
    if leaves := int(edits.before.structure.is_leaf[rows].sum()):
        extent += f" ({plural(leaves, 'parameter')})"
    from_input = starts_at_input(edits, edit) and not leaves
    start = "" if from_input else _start(edits, int(rows[0]))
    if edit.kind == "size":
        what = "the batch size, or another size of the input," if from_input else "a size"
        if len(edit.values) > 1:
            what = "sizes of the input" if from_input else "sizes"
        verb = "change" if len(edit.values) > 1 else "changes"
        extra = _along_with(edit, "reshape")
        return f"{what} {verb} {values}, and so do the shapes of {extent}{start}{extra}"
    extra = _along_with(edit, "cast")
    if edit.extras > 1 and not leaves and _AUTOCAST_DTYPES.intersection(edit.values[0]):
        extra += ", as autocast does"
    return f"the {edit.kind} changes {values} in {extent}{'' if extra else start}{extra}"


def _start(edits: Edits, row: int) -> str:
    node = edits.change(row).after
    where = (f" in {node.parameter}" if node.parameter else "") + _where(node)
    return f", first{where}" if where else ""


def _along_with(edit: GlobalEdit, noun: str) -> str:
    counts = {"added": len(edit.added_rows), "removed": len(edit.removed_rows)}
    parts = [f"{plural(count, noun)} {kind}" for kind, count in counts.items() if count]
    return f", with {listing(parts)}" if parts else ""


def module_words(names: str) -> str:
    """Write "module 2" for a name that is only a number, as those in a `Sequential` are."""
    return f"module {names}" if _ONLY_NUMBERS.fullmatch(names) else names


def folded_names(names: Iterable[str]) -> list[str]:
    """Join the names that differ only in their numbers."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(tuple(NUMBER.split(name)), []).append(name)
    return [folded for parts, group in groups.items() for folded in _folded(parts, group)]


def _folded(parts: tuple[str, ...], names: list[str]) -> list[str]:
    columns = list(zip(*map(NUMBER.findall, names), strict=True))
    if prod(len(set(column)) for column in columns) == len(names):
        numbers = (c[0] if len(set(c)) == 1 else f"{{{spans(map(int, c))}}}" for c in columns)
        return [parts[0] + "".join(n + part for n, part in zip(numbers, parts[1:], strict=True))]
    # Not every combination is there, so part them by the number that varies least.
    steadiest = min((c for c in columns if len(set(c)) > 1), key=lambda c: len(set(c)))
    groups: dict[str, list[str]] = {}
    for number, name in zip(steadiest, names, strict=True):
        groups.setdefault(number, []).append(name)
    return [folded for group in groups.values() for folded in _folded(parts, group)]
