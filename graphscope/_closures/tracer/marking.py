"""Labels each test in a file's syntax tree, so that its jump can be found in the bytecode.

The compiler splits `if a and not b` into two jumps, and copies the tests of `while` and `finally`
blocks. Compiling a labelled tree shows what it did, whatever the version. That code never runs.
"""

import ast
from dataclasses import dataclass

from graphscope._closures.tracer.jumps import MARK
from graphscope._data.branches import BranchKind

Outcomes = tuple[bool | None, bool | None]
"""What a branch has decided once a test came out false, and true. None means nothing yet."""

DECISIVE: Outcomes = (False, True)

Span = tuple[int, int, int, int]
"""The line and column at which an expression starts, and those at which it ends."""


@dataclass(frozen=True, eq=False)
class Site:
    """A loop or a condition in the source."""

    file: str
    line: int
    position: tuple[int, ...]
    kind: BranchKind
    text: str
    subject: Span | None = None
    """The span of the expression that decides it."""


@dataclass(frozen=True)
class Test:
    site: Site
    outcomes: Outcomes
    negates_none: bool = False
    """Whether it is `is not None`, where the jump asks `is None`."""


@dataclass(frozen=True)
class Case:
    """A pattern cannot be labelled. Its jumps are known by its lines."""

    site: Site
    lines: range
    alternatives: int


def span(node: ast.expr) -> Span:
    """Return where an expression starts and ends."""
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0


class Marker(ast.NodeTransformer):
    """Wraps each test in an attribute, whose name gives its position in `tests`."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.tests: list[Test] = []
        self.cases: list[Case] = []
        self.assert_lines: set[int] = set()
        self.entries: dict[int, Site] = {}
        """What has no jump, such as `while True`, and is counted whenever its line is reached."""

    def visit_If(self, node: ast.If) -> ast.AST:
        return self._conditional(node, "if", "if")

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._conditional(node, "ternary", "… if")

    def visit_While(self, node: ast.While) -> ast.AST:
        if isinstance(node.test, ast.Constant) and node.test.value:
            self.entries[node.lineno] = self._site("while", "while", node.test)
        return self._conditional(node, "while", "while")

    def visit_For(self, node: ast.For) -> ast.AST:
        return self._loop(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        filters = [self._condition(test, self._site("if", "if", test)) for test in node.ifs]
        node.ifs = []
        self._loop(node)
        node.ifs = filters
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """Label `a or b` as a value. One in a condition is taken apart before it gets here."""
        kind: BranchKind = "and" if isinstance(node.op, ast.And) else "or"
        for index, value in enumerate(node.values[:-1]):
            text = f"{ast.unparse(value)} {kind} …"
            site = Site(self._file, value.lineno, span(value), kind, text, span(value))
            node.values[index] = self.visit(value)
            # Some versions jump from a nested operator straight past the test of its result.
            if not isinstance(value, ast.BoolOp | ast.Constant):
                node.values[index] = self._marked(node.values[index], Test(site, DECISIVE))
        node.values[-1] = self.visit(node.values[-1])
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        text = f"except {ast.unparse(node.type)}" if node.type else "except"
        site = Site(self._file, node.lineno, (node.lineno, node.col_offset), "except", text)
        self.generic_visit(node)
        if node.type is None:
            self.entries[node.lineno] = site
        else:
            node.type = self._marked(node.type, Test(site, DECISIVE))
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        for case in node.cases:
            pattern, guard = case.pattern, case.guard
            line, text = pattern.lineno, f"case {ast.unparse(pattern)}"
            site = Site(
                self._file, line, (line, pattern.col_offset), "case", text, span(node.subject)
            )
            alternatives = sum(
                len(part.patterns) for part in ast.walk(pattern) if isinstance(part, ast.MatchOr)
            )
            self.cases.append(Case(site, range(line, pattern.end_lineno + 1), alternatives))
            case.guard = guard and self._condition(guard, self._site("if", "if", guard))
            case.body = list(map(self.visit, case.body))
        node.subject = self.visit(node.subject)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        """Leave an assert out: it only ever goes one way, and pytest rewrites its jumps."""
        self.assert_lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        return self.generic_visit(node)

    def _conditional(
        self, node: ast.If | ast.IfExp | ast.While, kind: BranchKind, word: str
    ) -> ast.AST:
        test = self._condition(node.test, self._site(kind, word, node.test))
        node.test = ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    def _loop(self, node: ast.For | ast.comprehension) -> ast.AST:
        target = ast.unparse(node.target)
        if isinstance(node.target, ast.Tuple):
            target = ", ".join(map(ast.unparse, node.target.elts))
        site = self._site("for", f"for {target} in", node.iter, node.target)
        self.generic_visit(node)
        label = self._marked(ast.copy_location(_anything(), node.target), Test(site, DECISIVE))
        label.ctx = ast.Store()
        node.target = ast.copy_location(ast.Tuple([label, node.target], ast.Store()), node.target)
        return node

    def _condition(self, node: ast.expr, site: Site, outcomes: Outcomes = DECISIVE) -> ast.expr:
        """Take a condition apart as the compiler does, and label each test that is left."""
        if_false, if_true = outcomes
        match node:
            case ast.Constant():
                return node
            case ast.UnaryOp(ast.Not(), operand) if not _absorbs_not(operand):
                node.operand = self._condition(operand, site, (if_true, if_false))
            case ast.BoolOp(op, [*leading, last]):
                early: Outcomes = (if_false, None) if isinstance(op, ast.And) else (None, if_true)
                node.values = [self._condition(value, site, early) for value in leading]
                node.values.append(self._condition(last, site, outcomes))
            case ast.IfExp(test, body, orelse):
                node.test = self._condition(test, self._site("ternary", "… if", test))
                node.body = self._condition(body, site, outcomes)
                node.orelse = self._condition(orelse, site, outcomes)
            case ast.Compare(ops=[_, _, *_]):
                return self._condition(_unchained(node), site, outcomes)
            case _:
                test_of_node = Test(site, outcomes, _negates_none(node))
                return self._marked(self.visit(node), test_of_node)
        return node

    def _marked(self, node: ast.expr, test: Test) -> ast.Attribute:
        self.tests.append(test)
        label = ast.Attribute(node, f"{MARK}{len(self.tests) - 1}", ast.Load())
        return ast.copy_location(label, node)

    def _site(
        self, kind: BranchKind, words: str, subject: ast.expr, start: ast.expr | None = None
    ) -> Site:
        first, text = start or subject, f"{words} {ast.unparse(subject)}"
        return Site(self._file, first.lineno, span(first), kind, text, span(subject))


def _anything() -> ast.Name:
    return ast.Name(MARK, ast.Load())


def _unchained(node: ast.Compare) -> ast.expr:
    """Rewrite `a < b < c` as the `a < b and b < c` that it jumps like."""
    lefts = [node.left, *(_anything() for _ in node.ops[1:])]
    links: list[ast.expr] = [
        ast.copy_location(ast.Compare(left, [op], [right]), node)
        for left, op, right in zip(lefts, node.ops, node.comparators, strict=True)
    ]
    return ast.copy_location(ast.BoolOp(ast.And(), links), node)


def _absorbs_not(node: ast.expr) -> bool:
    """Return whether the compiler folds a `not` into this test, as in `a not in b`."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return _absorbs_not(operand)
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
            return True
    return False


def _negates_none(node: ast.expr) -> bool:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return not _negates_none(operand)
        case ast.Compare(ops=[ast.IsNot()]):
            return True
    return False
