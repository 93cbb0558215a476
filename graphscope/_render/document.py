"""A report as a list of blocks, which the terminal, Markdown and HTML each set in their own way.

Every string in a block is plain text. Escaping it is the job of whoever sets it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from graphscope._data.finding import Finding
from graphscope._data.result import Result

Tone = Literal["plain", "added", "removed", "changed", "before", "after"]
"""The last two look plain, and say which side of a diff a quoted line is from."""

_CODE = re.compile("(?<!`)`([^`]+)`(?!`)")


@dataclass(frozen=True)
class Verdict:
    """The answer. It comes first."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Note:
    """A caveat: what could not be seen, or how far to trust a figure."""

    text: str


@dataclass(frozen=True)
class Table:
    """`align` has one letter a column: "l" for text, "r" for numbers, "c" for source code."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    is_aside: bool = False
    """Whether it does not bear on the question that was asked, so that a summary leaves it out."""


@dataclass(frozen=True)
class Listing:
    """Fixed-width lines under a title, such as the rows of a hunk.

    Without a title, they belong to the block before them.
    """

    title: str
    lines: Sequence[tuple[Tone, str]]


@dataclass(frozen=True)
class Code:
    """Python to paste, so it is never indented or wrapped."""

    text: str


Block = Verdict | Paragraph | Note | Table | Listing | Code | Finding


@dataclass(frozen=True)
class Summary(Result):
    """The part of a result's report that fits a screen. `rest` says how to see all of it."""

    result: Result
    rest: str = "--all"


def titled(title: str, shown: int, count: int) -> str:
    """Title a table, saying so if it has room for only some of its rows."""
    return f"{title} ({shown} of {count:,})" if count > shown else title


def set_code(sentence: str, words: Callable[[str], str], code: Callable[[str], str]) -> str:
    """Set each part of a sentence by its function. Code is what stands between backticks."""
    parts = enumerate(_CODE.split(sentence))
    return "".join(code(part) if number % 2 else words(part) for number, part in parts)
