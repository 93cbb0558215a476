"""Works out which loop or condition of the source each jump of a code object decides."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from types import CodeType
from typing import Any, NamedTuple

from graphscope._closures.tracer.jumps import MARK, Jump, jumps_of
from graphscope._closures.tracer.marking import DECISIVE, Case, Marker, Site, Test


class Choice(NamedTuple):
    """A jump, and what its site has decided when it goes each way."""

    site: Site
    following: int
    target: int
    if_following: bool | None
    if_target: bool | None


@dataclass
class Plan:
    """What to count in one code object."""

    source: str
    """The text of its file, if that could be read and still matches the code."""
    choices: dict[int, Choice] = field(default_factory=dict)
    """By the offset of the jump, and by that of its prefix: older versions report only this."""
    entries: dict[int, Site] = field(default_factory=dict)
    """Sites without a jump, by line."""

    def add(self, jump: Jump, test: Test) -> None:
        answer = jump.jumps_if != (jump.tests_none and test.negates_none)
        outcomes = test.outcomes[not answer], test.outcomes[answer]
        choice = Choice(test.site, jump.following, jump.target, *outcomes)
        self.choices[jump.offset] = self.choices[jump.first_offset] = choice


def plan_of(code: CodeType, module_globals: dict[str, Any]) -> Plan:
    """Work out what to count in a code object, with its source if that still matches."""
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, module_globals))
    marked = _marked_file(code.co_filename, source) if source else None
    return (marked and marked.plan(code)) or _plan_without_source(code)


class _MarkedFile:
    """A file compiled with labels, whose code objects are twins of those that run."""

    def __init__(self, file: str, source: str) -> None:
        self._source = source
        self._marker = Marker(file)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They were shown when the file was imported.
            tree = ast.fix_missing_locations(self._marker.visit(ast.parse(source)))
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, "<marked>", "exec", flags, dont_inherit=True)
        self._twins: dict[tuple[str, int], list[CodeType]] = {}
        for twin in nested_code(module):
            self._twins.setdefault((twin.co_name, twin.co_firstlineno), []).append(twin)

    def plan(self, code: CodeType) -> Plan | None:
        """Plan by the code's twin. Return None without one, as when the file has been edited."""
        jumps = self._jumps(code)
        twins = self._twins.get((code.co_name, code.co_firstlineno), [])
        twins = [twin for twin in twins if _shape(self._jumps(twin)) == _shape(jumps)]
        if not twins:
            return None
        twin = min(twins, key=lambda twin: len(_vocabulary(twin) ^ _vocabulary(code)))
        plan = Plan(self._source)
        unmarked = []
        for jump, marked in zip(jumps, self._jumps(twin), strict=True):
            if marked.mark is None:
                unmarked.append(jump)
            else:
                plan.add(jump, self._marker.tests[marked.mark])
        for case, group in groupby(unmarked, self._case_of):
            if case is not None:
                _add_case(plan, case, list(group), code)
        lines = {line for _, _, line in code.co_lines()}
        plan.entries = {n: site for n, site in self._marker.entries.items() if n in lines}
        return plan

    def _jumps(self, code: CodeType) -> list[Jump]:
        has_statements = not code.co_name.startswith("<")  # Unlike a lambda inside an assert.
        asserts = self._marker.assert_lines if has_statements else ()
        return [jump for jump in jumps_of(code) if jump.line not in asserts]

    def _case_of(self, jump: Jump) -> Case | None:
        return next((case for case in self._marker.cases if jump.line in case.lines), None)


@lru_cache(maxsize=32)
def _marked_file(file: str, source: str) -> _MarkedFile | None:
    try:
        return _MarkedFile(file, source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _shape(jumps: list[Jump]) -> list[bool]:
    return [jump.is_loop for jump in jumps]


def _vocabulary(code: CodeType) -> set[tuple[str, str]]:
    """Return the names, constants and operators, which tell two lambdas on one line apart."""
    return {
        (instruction.opname, instruction.argrepr.removeprefix("bool(").removesuffix(")"))
        for instruction in dis.get_instructions(code)
        if instruction.opcode not in (*dis.hasjrel, *dis.hasjabs)
        and not isinstance(instruction.argval, CodeType)
        and MARK not in instruction.argrepr
    }


def _add_case(plan: Plan, case: Case, jumps: list[Jump], code: CodeType) -> None:
    """Add the jumps of one `case` to a plan.

    A pattern is a chain of tests that must all hold, or of alternatives of which one must.
    """
    if case.alternatives not in (0, len(jumps)):
        for jump in jumps:
            plan.add(jump, Test(_bare_site(jump, code), DECISIVE))
        return
    for jump in jumps:
        early = (None, True) if case.alternatives else (False, None)
        outcomes = DECISIVE if jump is jumps[-1] else early
        plan.add(jump, Test(case.site, outcomes, negates_none=_follows_copy(jump, code)))


def _follows_copy(jump: Jump, code: CodeType) -> bool:
    """Return whether a jump tests the result of a class or mapping pattern.

    Class and mapping patterns test a copy of what they found, which is None for no match.
    """
    before = [item for item in dis.get_instructions(code) if item.offset < jump.first_offset]
    return [item.opname.startswith("MATCH_") for item in before[-2:]] == [True, False]


def _plan_without_source(code: CodeType) -> Plan:
    """Make each jump a branch of its own, but for the second copy of a `while` loop's test."""
    plan = Plan(source="")
    jumps = jumps_of(code)
    backward = {
        item.offset: item.argval
        for item in dis.get_instructions(code)
        if item.opname == "JUMP_BACKWARD"
    }
    sites = {jump: _bare_site(jump, code) for jump in jumps}
    tops = {(jump.line, jump.following): jump for jump in jumps if not jump.is_loop}
    for jump in jumps:
        again = backward.get(jump.following, jump.target)
        if again <= jump.offset and (top := tops.get((jump.line, again))):
            sites[top] = sites[jump] = replace(sites[top], kind="while", text="while …")
    for jump, site in sites.items():
        top_jumps_if = next(top.jumps_if for top in jumps if sites[top] is site)
        inverted = site.kind == "while" and top_jumps_if
        plan.add(jump, Test(site, (True, False) if inverted else DECISIVE))
    return plan


def _bare_site(jump: Jump, code: CodeType) -> Site:
    position = (jump.line, code.co_firstlineno, jump.offset)
    if jump.is_loop:
        return Site(code.co_filename, jump.line, position, "for", "for …")
    text = "… is None" if jump.tests_none else "test"
    return Site(code.co_filename, jump.line, position, "test", text)
