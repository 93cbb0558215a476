"""Silences the findings that the user has asked not to hear of.

The wish can be an argument, a list in pyproject.toml, or a comment at one of a finding's lines.
Each comes down to patterns: a kind ("graph_cut"), a file ("model.py") or a line ("model.py:27").
"""

import linecache
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from graphscope._data.finding import JOB_KINDS, KINDS, Finding
from graphscope._data.location import Location

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KINDS = (*KINDS, *JOB_KINDS)
_COMMENT = re.compile(r"#\s*graphscope:\s*ignore\b\s*(?:\[(?P<kinds>[^\]]*))?")
# Each recording and each finding looks the project up, and parsing takes longer than a small step.
_parsed = lru_cache(maxsize=8)(tomllib.loads)


class Silencer:
    """Sorts findings into those to report and those to ignore.

    A mistake in the argument raises. One in a comment or a project file is only pointed out,
    since it must not end a run.
    """

    def __init__(self, ignore: str | Iterable[str] = ()) -> None:
        is_several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
        self._patterns: list[Any] = list(ignore) if is_several else [ignore]
        for pattern in self._patterns:
            if not isinstance(pattern, str):
                raise TypeError(f"ignore takes strings, not {type(pattern).__name__}")
            if not _is_pattern(pattern):
                raise ValueError(_unknown(pattern))
        with suppress(OSError):  # The working folder may be gone.
            self._patterns += _project_patterns(Path.cwd())

    def __call__(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings to report."""
        return self.split(findings)[0]

    def split(self, findings: Iterable[Finding]) -> tuple[list[Finding], list[Finding]]:
        """Return the findings to report, and those that are ignored."""
        reported: list[Finding] = []
        ignored: list[Finding] = []
        for finding in findings:
            patterns = [*self._patterns, *_patterns_near(finding)]
            is_ignored = any(_fits(finding, pattern) for pattern in patterns)
            (ignored if is_ignored else reported).append(finding)
        return reported, ignored


def _lines(finding: Finding) -> list[Location]:
    return [place for location in finding.locations for place in location.stack]


def _fits(finding: Finding, pattern: str) -> bool:
    ending = "/" + pattern.replace("\\", "/").removeprefix("./").lstrip("/")
    return pattern == finding.kind or any(
        ("/" + name.replace("\\", "/")).endswith(ending)
        for place in _lines(finding)
        for name in (place.file, f"{place.file}:{place.line}", str(place))
    )


def _patterns_near(finding: Finding) -> Iterator[str]:
    """Yield what the comments at a finding's lines ignore, and the project that holds its code."""
    for place in _lines(finding):
        for comment in filter(None, map(_COMMENT.search, _comments(place))):
            kinds = _KINDS if comment["kinds"] is None else re.findall(r"[\w-]+", comment["kinds"])
            for kind in kinds:
                if kind in _KINDS:
                    yield kind
                else:
                    _complain(f"{place}: {_unknown(kind)}")
    if own := next(filter(None, (location.own_line for location in finding.locations)), None):
        yield from _project_patterns(Path(own.file).parent)


def _comments(place: Location) -> Iterator[str]:
    """Yield the comments from a line to the end of its statement, where formatters move them."""
    lines = [place.source or ""]
    with suppress(OSError, ValueError):
        if place.source and Path(place.file).is_file():
            on_disk = linecache.getlines(place.file)[place.line - 1 :]
            if on_disk and on_disk[0].strip().startswith(place.source.strip()):
                lines = on_disk  # Otherwise the file was edited, or is another machine's.
    with suppress(tokenize.TokenError, SyntaxError):  # The line may begin inside brackets.
        for token in tokenize.generate_tokens(map(str.lstrip, lines).__next__):
            if token.type == tokenize.COMMENT:
                yield token.string
            elif token.type == tokenize.NEWLINE:
                return


def _project_patterns(folder: Path) -> list[str]:
    """Read `ignore` from the nearest pyproject.toml that has a [tool.graphscope] table."""
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        try:
            project = _parsed(path.read_text("utf-8-sig")) if path.is_file() else {}
        except (OSError, ValueError) as error:
            _complain(f"cannot read {path}, so nothing in it is ignored: {error}")
            return []
        match project:
            case {"tool": {"graphscope": {"ignore": list(patterns)}}}:
                for pattern in patterns:
                    if not _is_pattern(pattern):
                        _complain(f"{path}: {_unknown(pattern)}")
                return list(filter(_is_pattern, patterns))
            case {"tool": {"graphscope": table}}:
                if table:
                    _complain(f'{path}: [tool.graphscope] takes a list: ignore = ["graph_cut"]')
                return []
    return []


def _is_pattern(pattern: object) -> bool:
    return isinstance(pattern, str) and (pattern in _KINDS or "." in pattern or ":" in pattern)


def _unknown(pattern: object) -> str:
    close = get_close_matches(str(pattern), _KINDS, n=1)
    kinds = f"a kind, such as {close[0]}" if close else f"one of the kinds {', '.join(_KINDS)}"
    return f"cannot ignore {pattern!r}: give a file, a file:line, or {kinds}"


@cache
def _complain(message: str) -> None:
    """Say it once. It is no warning, since a program can turn those into exceptions."""
    print(f"graphscope: {message}", file=sys.stderr)
