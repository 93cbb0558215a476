"""What the tracer has seen so far, whichever way the interpreter reports it."""

import dis
import sys
from array import array
from collections import Counter
from collections.abc import Callable
from itertools import islice
from types import CodeType, FrameType

from graphscope._closures.tracer.dependence import Place, dependent_spans
from graphscope._closures.tracer.marking import Site
from graphscope._closures.tracer.plans import Choice, Plan, plan_of
from graphscope._data.branches import Branch, Trace
from graphscope._data.location import Location

_TO_BOOL = dis.opmap.get("TO_BOOL")
_TO_BOOL_BYTES = 8


class Tally:
    """The decisions of one call in order, and which of them tested a tensor."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.gave_way: str | None = None
        """Why the counts are not to be trusted, if they are not."""
        self._is_own = is_own
        # By id, since equal code may come from two files. Holding the code keeps its id taken.
        self._plans: dict[int, tuple[CodeType, Plan | None]] = {}
        self._indices: dict[Site, int] = {}
        self._path = array("I")
        self._tested_tensors: set[Site] = set()
        self._reads: set[tuple[tuple[int, int, int], ...]] = set()

    def plan(self, frame: FrameType) -> Plan | None:
        """Return what to count in a frame's code, or None if that is not the user's own."""
        code = frame.f_code
        if id(code) not in self._plans:
            self._plans[id(code)] = code, self._new_plan(frame)
        return self._plans[id(code)][1]

    def known_plan(self, code: CodeType) -> Plan | None:
        return self._plans.get(id(code), (code, None))[1]

    def decide(self, site: Site, outcome: bool | None) -> None:
        if outcome is not None:
            self._path.append(2 * self._indices.setdefault(site, len(self._indices)) + outcome)

    def notice_read(self) -> None:
        """Note that a tensor's value has just become a Python value, somewhere below the caller."""
        frame: FrameType | None = sys._getframe(1)
        callers: list[tuple[int, int, int]] = []
        while frame is not None:
            if plan := self.known_plan(frame.f_code):
                if choice := _choice_at(plan, frame):
                    self._tested_tensors.add(choice.site)
                    break
                callers.append((id(frame.f_code), frame.f_lineno, frame.f_lasti))
            frame = frame.f_back
        self._reads.add(tuple(callers))

    @property
    def lacks_source(self) -> bool:
        return any(plan and plan.choices and not plan.source for _, plan in self._plans.values())

    def trace(self) -> Trace | None:
        """Return the branches and the path through them, or None if it had to step aside."""
        if self.gave_way:
            return None
        counts = Counter(self._path)
        sources = {code.co_filename: p.source for code, p in self._plans.values() if p and p.source}
        lines = {file: source.split("\n") for file, source in sources.items()}
        reads = [[self._place(*caller) for caller in callers] for callers in self._reads]
        dependent = dependent_spans(sources, reads)
        read_lines = {(read[0].file, read[0].line) for read in reads if read}

        def branch(site: Site, index: int) -> Branch:
            file = site.file
            text = lines.get(file, [])[site.line - 1 : site.line]
            on_tensor = site in self._tested_tensors or (file, site.subject) in dependent
            return Branch(
                location=Location(file, site.line, "".join(text).strip() or None),
                kind=site.kind,
                text=site.text,
                true=counts[2 * index + 1],
                false=counts[2 * index],
                on_tensor=on_tensor or (file not in sources and (file, site.line) in read_lines),
                position=site.position,
            )

        return Trace(tuple(branch(*item) for item in self._indices.items()), self._path)

    def _new_plan(self, frame: FrameType) -> Plan | None:
        code = frame.f_code
        if not self._is_own(code.co_filename) or code.co_name == "<module>":
            return None
        try:
            return plan_of(code, frame.f_globals)
        except Exception as error:  # It would surface in the user's frame, as their own.
            self.gave_way = f"graphscope could not read {code.co_name}: {error!r}"
            return None

    def _place(self, code_id: int, line: int, offset: int) -> Place:
        code = self._plans[code_id][0]
        if hasattr(code, "co_positions"):
            first, last, start, end = next(islice(code.co_positions(), offset // 2, None))
            if first and last and start is not None and end is not None:
                return Place(code.co_filename, line, (first, start, last, end))
        return Place(code.co_filename, line, None)


def _choice_at(plan: Plan, frame: FrameType) -> Choice | None:
    """Return the jump whose test a frame is running. From 3.13, a TO_BOOL before it does that."""
    offset = frame.f_lasti
    if frame.f_code.co_code[offset] == _TO_BOOL:
        offset = min((at for at in plan.choices if 0 < at - offset <= _TO_BOOL_BYTES), default=-1)
    choice = plan.choices.get(offset)
    return choice if choice and choice.site.kind != "for" else None
