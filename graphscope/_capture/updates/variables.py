"""Reads from a program's syntax whether the value that a line makes can ever be used."""

import ast
import linecache
from collections.abc import Sequence
from typing import NamedTuple

from graphscope._capture.syntax import syntax_of
from graphscope._data.location import Location

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)


class Fate(NamedTuple):
    """What the code does with a value."""

    is_discarded: bool = False
    """No path through the code reads it."""
    reassigned_at: Location | None = None
    """The next line that gives its variable an unrelated value."""


def fate_of(stack: tuple[Location, ...], position: int = 0, length: int = 1) -> Fate:
    """Follow the innermost line's value through `return` statements, to where it is stored.

    The value is at `position` among the `length` that the line's expression gives.
    """
    if not stack or stack[0].package or not (found := _statement_at(stack[0])):
        return Fate()
    statement, scope = found
    if isinstance(statement, ast.Return):
        return fate_of(stack[1:], position, length)
    if isinstance(statement, ast.Expr):  # A call of anything but a method may keep its argument.
        call = statement.value
        is_method = isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
        return Fate(isinstance(call, ast.BinOp) or (is_method and call.func.attr in ("add", "sub")))  # type: ignore[attr-defined]
    first, *others = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    target = _parts(first)[position] if len(_parts(first)) == length else None
    if others or not isinstance(target, ast.Name) or target.id == "_":
        return Fate()
    return _fate_of_variable(target.id, statement, scope, stack)


def _fate_of_variable(
    name: str, statement: ast.stmt, scope: ast.AST, stack: tuple[Location, ...]
) -> Fate:
    if any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(scope)):
        return Fate()
    reads = [line for line in _reads(name, scope) if not _holds(statement, line)]
    later = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Assign) and node.lineno > statement.lineno
        if name in _names(node.targets[0]) and not _reads(name, node)
    ]
    if (following := min(later, key=lambda node: node.lineno, default=None)) is not None:
        file, line = stack[0].file, following.lineno
        # It is certain to run only if its own block holds the first statement too.
        blocks = (getattr(node, "body", None) for node in ast.walk(scope))
        block = next((b for b in blocks if isinstance(b, list) and following in b), [])
        is_certain = any(_holds(part, statement.lineno) for part in block)
        is_unread = not any(statement.lineno < read < line for read in reads)
        place = Location(file, line, linecache.getline(file, line).strip())
        return Fate(not reads or (is_certain and is_unread), place)
    for node in ast.walk(scope) if len(reads) == 1 else ():
        if isinstance(node, ast.Return) and name in (names := _names(node.value)):
            return fate_of(stack[1:], names.index(name), len(names))
    return Fate(not reads)


def _statement_at(location: Location) -> tuple[ast.stmt, ast.AST] | None:
    """Return the simple statement on a line, and the function or module that it is in."""
    tree = syntax_of(location.file)
    around = [node for node in ast.walk(tree) if node is tree or _holds(node, location.line)]
    statement = next((node for node in reversed(around) if isinstance(node, ast.stmt)), None)
    if statement is None or hasattr(statement, "body"):
        return None
    return statement, next(node for node in reversed(around) if isinstance(node, _SCOPES))


def _holds(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)


def _parts(node: ast.expr | None) -> Sequence[ast.expr | None]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _names(node: ast.expr | None) -> list[str | None]:
    return [part.id if isinstance(part, ast.Name) else None for part in _parts(node)]


def _reads(name: str, tree: ast.AST) -> list[int]:
    """Return the lines that read a variable, as `x += 1` does too."""
    updated = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and node.id == name
        if isinstance(node.ctx, ast.Load) or node in updated
    ]
