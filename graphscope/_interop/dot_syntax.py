"""Reads the boxes and arrows of DOT text, in the order in which they are written.

Graphviz's own parser sorts the arrows, and their order is torchviz's only record of which operand
came first.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_NAME = r'(?:"[^"\\]*(?:\\(?s:.)[^"\\]*)*"|-?[\w.]+(?![\w.]))'
_BLANK = re.compile(r"(?:[\s;,]|//.*|^#.*|/\*(?s:.*?)\*/)*", re.MULTILINE)
_START = re.compile(rf"(?:strict\s+)?digraph\s*(?:{_NAME}\s*)?\{{", re.IGNORECASE)
_STATEMENT = re.compile(
    rf"""
      (?P<opens> (?: subgraph \s* (?:{_NAME} \s*)? )? \{{ )
    | (?P<closes> \}} )
    | {_NAME} \s* = \s* {_NAME}  # An attribute of the graph.
    | (?: (?:graph|node|edge)\b | (?P<names> {_NAME} (?: \s* -> \s* {_NAME} )* ) )
      (?P<attributes> (?: \s* \[ \s* (?: {_NAME} \s* = \s* {_NAME} [\s;,]* )* \] )* )
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Statement(NamedTuple):
    """A box if `head` is None, else an arrow from `name` to `head`."""

    name: str
    head: str | None
    attributes: dict[str, str]


def statements(text: str) -> Iterator[Statement]:
    """Yield the statements of one directed graph. Other text raises ValueError, with its line."""
    if not text.strip():
        raise ValueError("it is empty")
    found, depth = _next(_START, text, 0, "`digraph`"), 1
    while depth:
        found = _next(_STATEMENT, text, found.end(), "a box or an arrow")
        depth += bool(found["opens"]) - bool(found["closes"])
        if found["names"]:
            names, words = _names(found["names"]), _names(found["attributes"])
            attributes = dict(zip(words[::2], words[1::2], strict=True))
            arrows = [Statement(tail, head, attributes) for tail, head in pairwise(names)]
            yield from arrows or [Statement(names[0], None, attributes)]
    _next(re.compile(r"\Z"), text, found.end(), "the end of the graph")


def _next(pattern: re.Pattern[str], text: str, position: int, expected: str) -> re.Match[str]:
    """Match a pattern after any blanks and comments, or raise an error that says what is there."""
    start = next(_BLANK.finditer(text, position)).end()
    if found := pattern.match(text, start):
        return found
    if start == len(text):
        raise ValueError("it is cut off")
    line = text.count("\n", 0, start) + 1
    raise ValueError(f"line {line} has {text[start]!r} in place of {expected}")


def _names(text: str) -> list[str]:
    """List the names in a part of a statement, without their quotes."""
    names = (name[1:-1] if name[0] == '"' else name for name in re.findall(_NAME, text))
    return [name.replace("\\\n", "").replace('\\"', '"') for name in names]
