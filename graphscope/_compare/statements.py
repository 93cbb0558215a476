"""Reads Python source as a flat list of statements, each with the names that it reads and sets.

A local variable is told from its namesakes elsewhere. An attribute, a key or an option is known by
its name alone, whatever object holds it.
"""

import ast
import builtins
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Almost every line mentions these, and they would link each to all others.
_UNTELLING = {"self", "cls", "_", "None", *vars(builtins)}
_ARGUMENTS = -1


class Name(NamedTuple):
    text: str
    scope: int = 0
    """The line of the function that it is local to, or `_ARGUMENTS` for what a callee is given."""


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    file: str
    lines: range
    code: tuple[object, ...]
    """Equal for statements that differ only in layout and comments, and are nested alike."""
    reads: set[Name]
    sets: set[Name]


@dataclass
class _Scope:
    """The module, class or function that holds a statement."""

    line: int = 0
    variables: set[str] = field(default_factory=set)
    callable_as: tuple[str, ...] = ()
    """A function's name, or that of its class for a method such as `__init__`."""

    def names(self, nodes: Iterable[ast.AST]) -> set[Name]:
        """Collect the variables, attributes and keys that these nodes mention."""
        found = set()
        for node in (inner for outer in nodes for inner in ast.walk(outer)):
            match node:
                case ast.Name(id=text) | ast.arg(arg=text) if text in self.variables:
                    found.add(Name(text, self.line))
                case ast.Name(id=text) if text not in _UNTELLING:
                    found.add(Name(text))
                case ast.Attribute(attr=text) | ast.Subscript(slice=ast.Constant(str(text))):
                    found.add(Name(text))
        return found


def statements_of(file: str, source: str) -> list[Statement]:
    """List a file's statements in order. Text that this Python cannot parse has none."""
    try:
        return [*_within(ast.parse(source), file, _Scope(), 0)]
    except (SyntaxError, ValueError, RecursionError):
        return []


def _within(parent: ast.AST, file: str, scope: _Scope, depth: int) -> Iterator[Statement]:
    for node in (child for child in ast.iter_child_nodes(parent) if isinstance(child, _BLOCKS)):
        header = [part for part in ast.iter_child_nodes(node) if not isinstance(part, _BLOCKS)]
        inside = [inner for part in header for inner in ast.walk(part)]
        first = getattr(node, "lineno", None) or inside[0].lineno  # type: ignore[attr-defined]
        last = max([first, *(getattr(inner, "end_lineno", 0) for inner in inside)])
        code = depth, type(node), getattr(node, "name", None), *map(ast.dump, header)
        own = Statement(file, range(first, last + 1), code, scope.names(header), set())
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            inner_scope = _scope_of(node, parent)
            body = [*_within(node, file, inner_scope, 0)]
            own.reads |= {Name(text, _ARGUMENTS) for text in inner_scope.callable_as}
            own.sets = inner_scope.names(n for n in inside if isinstance(n, ast.arg))
            own.sets.add(Name(node.name))
        else:  # A condition or a loop decides all that its body sets.
            body = [*_within(node, file, scope, depth + 1)]
            in_body = set[Name]().union(*(each.sets for each in body))
            own.sets = _set_by(node, inside, scope) | in_body
            # To change an item, as in `group["lr"] = rate`, is to change what holds it.
            if isinstance(node, ast.For) and scope.names([node.target]) & in_body:
                own.sets |= own.reads
        yield from (own, *body)


def _scope_of(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, parent: ast.AST
) -> _Scope:
    if isinstance(node, ast.ClassDef):
        return _Scope()
    variables, shared = set(), {"self", "cls", "_"}
    for inner in ast.walk(node):
        match inner:
            case ast.Name(id=text, ctx=ast.Store()) | ast.arg(arg=text):
                variables.add(text)
            case ast.Global(names=texts):
                shared.update(texts)
    is_special = node.name.startswith("__")
    name = getattr(parent, "name", node.name) if is_special else node.name
    return _Scope(node.lineno, variables - shared, (name,))


def _set_by(node: ast.AST, inside: list[ast.AST], scope: _Scope) -> set[Name]:
    """Collect what a statement assigns, hands to a callee, returns, or changes in place."""
    found = scope.names(n for n in inside if isinstance(getattr(n, "ctx", None), ast.Store))
    for inner in (node, *inside):
        match inner:
            case ast.Return() | ast.Yield():
                found.update(map(Name, scope.callable_as))
            case ast.alias(name=text, asname=other):
                found.add(Name(other or text))
            case ast.Call(func=ast.Name(id=text) | ast.Attribute(attr=text)):
                found.add(Name(text, _ARGUMENTS))
            case ast.Constant(str(text)) if text.startswith("--"):  # As argparse names an option.
                found.add(Name(text[2:].replace("-", "_")))
            case ast.Expr(ast.Call(func=ast.Attribute(value=receiver))):
                found |= scope.names([receiver])
            case ast.Expr(ast.Call(func=ast.Name(id=text), args=given)) if text not in _UNTELLING:
                found |= scope.names(given)
    return {
        name for name in found if name != (name.text, _ARGUMENTS) or name.text not in _UNTELLING
    }
