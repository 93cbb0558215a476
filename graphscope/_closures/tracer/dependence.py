"""Follows a value that was read from a tensor to the conditions that use it.

`n = int(x.sum())` makes `n` a plain number, which nothing at run time tells from any other. So the
source is searched for where it goes: through variables and return values, but not into the
attributes of objects or the arguments of calls.
"""

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphscope._closures.tracer.marking import Span, span

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Place(NamedTuple):
    """Where a frame was when a value was read. Python 3.10 knows the line only."""

    file: str
    line: int
    span: Span | None


def dependent_spans(
    sources: Mapping[str, str], reads: Sequence[Sequence[Place]]
) -> set[tuple[str, Span]]:
    """Find the expressions that depend on some reads, each given by its frames, innermost first."""
    files = {place.file for read in reads for place in read} & sources.keys()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trees = {file: ast.parse(sources[file]) for file in files}
    flows: dict[Place, _Flow] = {}
    for read in reads:
        for place in read:
            if place not in flows and place.file in trees:
                flows[place] = _Flow(trees[place.file], place)
            if place not in flows or not flows[place].is_returned:
                break
    return {(place.file, part) for place, flow in flows.items() for part in flow.spans()}


class _Flow:
    """Where the value that was read at one place goes, inside the function around it."""

    def __init__(self, tree: ast.Module, place: Place) -> None:
        self._place = place
        around = [
            node
            for node in ast.walk(tree)
            if isinstance(node, _Function) and node.lineno <= place.line <= (node.end_lineno or 0)
        ]
        named = [node for node in around if not isinstance(node, ast.Lambda)]
        self._nodes = list(ast.walk((named or around or [tree])[-1]))
        self._names: set[str] = set()
        while new := set(self._assigned_names()) - self._names:
            self._names |= new
        self.is_returned = any(map(self._depends, _results(around[-1]))) if around else False

    def spans(self) -> set[Span]:
        expressions = (node for node in self._nodes if isinstance(node, ast.expr))
        return {span(node) for node in expressions if self._depends(node)}

    def _assigned_names(self) -> Iterator[str]:
        """Yield the variables that are assigned anything already known to depend on the read."""
        for node in self._nodes:
            match node:
                case ast.Assign(targets, value):
                    pairs = [pair for target in targets for pair in _paired(target, value)]
                case (
                    ast.AugAssign(target, value=value)
                    | ast.AnnAssign(target, value=ast.expr() as value)
                    | ast.NamedExpr(target, value)
                    | ast.For(target, value)
                    | ast.comprehension(target, value)
                ):
                    pairs = [(target, value)]
                case _:
                    continue
            for assigned, source in pairs:
                if self._depends(source):
                    yield from _stored_names(assigned)

    def _depends(self, node: ast.expr) -> bool:
        return any(
            part.id in self._names if isinstance(part, ast.Name) else self._is_read(part)
            for part in ast.walk(node)
        )

    def _is_read(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.expr):
            return False
        if (read := self._place.span) is not None:
            # A method call that spans lines starts at its name, so only the end is compared.
            return span(node)[2:] == read[2:] and span(node)[:2] <= read[:2]
        lines = range(node.lineno, (node.end_lineno or 0) + 1)
        return isinstance(node, ast.Call) and self._place.line in lines


def _paired(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """Pair targets with values, since `a, b = x, y` assigns each on its own."""
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            return list(zip(targets, values, strict=True))
    return [(target, value)]


def _stored_names(target: ast.expr) -> list[str]:
    names = (part for part in ast.walk(target) if isinstance(part, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _results(function: _Function) -> list[ast.expr]:
    if isinstance(function, ast.Lambda):
        return [function.body]
    exits = (node for node in ast.walk(function) if isinstance(node, ast.Return | ast.Yield))
    return [node.value for node in exits if node.value]
