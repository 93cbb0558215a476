"""The conditional jumps of a code object, in one form for every version of Python."""

import dis
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType

MARK = "graphscope:"
"""An attribute of this name, followed by a number, labels a jump. No source can spell it."""


@dataclass(frozen=True)
class Jump:
    """A jump that asks whether a value is true or is None, or whether an iterator has more."""

    offset: int
    first_offset: int
    """That of its first EXTENDED_ARG prefix, if it has any."""
    following: int
    target: int
    line: int
    is_loop: bool
    tests_none: bool
    jumps_if: bool
    """The answer for which it goes to `target`, and not to `following`."""
    mark: int | None


def jumps_of(code: CodeType) -> list[Jump]:
    """List the conditional jumps, but not those that `with` and `except*` make for themselves."""
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    listed = [*dis.get_instructions(code)]
    instructions = [each for each in listed if each.opname != "EXTENDED_ARG"]
    # With its prefixes, an instruction begins where the one before it ends.
    starts = [0, *(b.offset for a, b in pairwise(listed) if a.opname != "EXTENDED_ARG")]
    jumps = []
    mark, internal = None, False
    for index, (instruction, start) in enumerate(zip(instructions, starts, strict=True)):
        name = instruction.opname
        internal |= name in ("WITH_EXCEPT_START", "CHECK_EG_MATCH")
        if name == "FOR_ITER":  # A loop's label is the first thing that it assigns.
            mark = _mark_among(instructions[index + 1 : index + 4], "STORE_ATTR")
        else:
            mark = _mark_among([instruction], "LOAD_ATTR", mark)
        if name != "FOR_ITER" and not ("JUMP" in name and "_IF_" in name):
            continue
        if not internal:
            jumps.append(
                Jump(
                    offset=instruction.offset,
                    first_offset=start,
                    following=starts[index + 1],
                    target=instruction.argval,
                    line=lines.get(instruction.offset) or code.co_firstlineno,
                    is_loop=name == "FOR_ITER",
                    tests_none=name.endswith("NONE"),
                    jumps_if="IF_TRUE" in name or "IF_NONE" in name,
                    mark=mark,
                )
            )
        mark, internal = None, False
    return jumps


def _mark_among(items: list[dis.Instruction], name: str, default: int | None = None) -> int | None:
    """Return the number of the first label that an instruction of this name refers to."""
    labels = (item.argval for item in items if item.opname == name and MARK in item.argval)
    return next((int(label.removeprefix(MARK)) for label in labels), default)
