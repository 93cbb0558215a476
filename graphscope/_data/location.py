"""A place in the user's code, and the calls that led to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PureWindowsPath

_INSTALLED = re.compile(r"(?:.*/)?(?:site|dist)-packages/(?P<path>.+)")
_STANDARD = re.compile(
    r"(?:.*/)?(?:lib(?:64)?/python3[\d.]*t?|(?i:python[^/]*|envs/[^/]+)/Lib)/(?P<path>.+)"
    r"|<frozen (?P<frozen>.+)>"
)


@dataclass(frozen=True, slots=True)
class Location:
    """A source line. `source` is its text, and `cell` its notebook cell, as "In[3]"."""

    file: str
    line: int
    source: str | None = field(default=None, compare=False)
    cell: str | None = field(default=None, compare=False)
    callers: tuple[Location, ...] = field(default=(), compare=False, repr=False)
    """The lines that led here, innermost first. They have no callers of their own."""

    @property
    def stack(self) -> tuple[Location, ...]:
        return (self, *self.callers)

    @property
    def package(self) -> str | None:
        """The installed package that holds the file, or "python" for the standard library."""
        path = library_path(self.file)
        return path and path.partition("/")[0].removesuffix(".py")

    @property
    def own_line(self) -> Location | None:
        """The innermost line of the stack that is in no package."""
        # Code that a library makes with `exec` has no file, and no text either.
        own = [place for place in self.stack if place.package is None]
        return next(
            (p for p in own if p.source or p.cell or p.file[:1] != "<"), next(iter(own), None)
        )

    def __str__(self) -> str:
        # Windows paths split on either slash, and a recording may come from either system.
        return f"{self.cell or PureWindowsPath(self.file).name}:{self.line}"


def branch_of(line: Location, other: Location | None) -> Location:
    """Return the outermost line of a stack that is not also on the way to another line.

    If the other calls backward, that is the statement of the loop that the line runs under.
    """
    way = reversed(other.stack if other else ())
    return next((place for place in reversed(line.stack) if place != next(way, None)), line)


@lru_cache(maxsize=4096)
def library_path(file: str) -> str | None:
    """As in "peft/tuners/lora/layer.py" or "python/functools.py". None for the user's own files."""
    file = file.replace("\\", "/")
    if installed := _INSTALLED.fullmatch(file):
        return installed["path"]
    standard = _STANDARD.fullmatch(file)
    return f"python/{standard['path'] or standard['frozen']}" if standard else None
