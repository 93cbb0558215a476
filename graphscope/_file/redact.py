"""Makes a copy of a result that is fit to share.

Only the fields that `safe_fields.py` lists are copied. Any other takes its default, and an object
of a class that is not listed vanishes, so nothing that is added later can leak.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from inspect import Parameter, Signature, signature
from pathlib import PureWindowsPath
from typing import Any, TypeVar

import numpy as np

from graphscope._data.branches import Branch
from graphscope._data.column import Column
from graphscope._data.curves import Curve
from graphscope._data.facts import Fact, FlowSums
from graphscope._data.finding import Finding
from graphscope._data.flow import without_weights
from graphscope._data.location import Location, library_path
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._file import safe_fields
from graphscope._file.scrub import LEFT_OUT, without_exceptions, without_figures, without_paths

T = TypeVar("T")

_GONE: Any = object()
_NOTE = "Source text, folders and values were left out of this recording."
_NUMBERS = (int, float, range, np.ndarray, np.number, np.bool_)

# A lone name or a closing bracket is a line of source too, but prose holds those by chance.
_TELLING = re.compile(r"(?=.{6}).*\w.*[^\w.,:].*|\W.*\w{4}.*")
# Other names of a side are paths, command lines and revisions.
_PLAIN_NAME = re.compile(r"\w+|(ranks?|step) \d([\d,– ]|and)*")
_signature: Callable[[type], Signature] = cache(signature)
_SIDES = ("before", "after")


def redacted(result: T) -> T:
    """Return a copy of a result without source text, folders, arguments or the data's values."""
    copy: T = _Redactor(list(_everything_in(result, {}))).copy(result)
    if copy is _GONE:
        raise ValueError(f"a {type(result).__name__} cannot be redacted: nothing in it is safe")
    return copy


class _Redactor:
    """Makes safe copies of a result's parts. It is given them all, to learn what text to hide."""

    def __init__(self, parts: list[object]) -> None:
        self._files = _short_names([part.file for part in parts if isinstance(part, Location)])
        phrases = dict.fromkeys(filter(_TELLING.fullmatch, _source_lines(parts)), LEFT_OUT)
        for names in filter(None, map(_side_names, parts)):
            renamed = zip(names, _shareable(names), strict=True)
            phrases |= {old: new for old, new in renamed if not _PLAIN_NAME.fullmatch(old)}
        phrases |= self._files
        # The longest first, since one may hold another. The revision "." is too short to tell.
        self._phrases = sorted(
            (item for item in phrases.items() if len(item[0]) > 2), key=lambda item: -len(item[0])
        )
        self._copies: dict[int, tuple[object, object]] = {}

    def copy(self, value: Any) -> Any:
        """Return the safe copy, or `_GONE`. What was shared, such as a structure, stays shared."""
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._redacted(value)
        return self._copies[id(value)][1]

    def _redacted(self, value: Any) -> Any:
        """Copy one value by its type. What is of no known type is gone."""
        if value is None or isinstance(value, _NUMBERS):
            return value
        if isinstance(value, str):
            return self._prose(value)
        if isinstance(value, Location):
            callers = self.copy(value.callers)
            return Location(self._files[value.file], value.line, None, value.cell, callers)
        if isinstance(value, Column):
            return value.map(self._label)
        if _fields(type(value)):
            return self._record(value)
        if isinstance(value, Mapping):
            copies = {self._label(key): self.copy(part) for key, part in value.items()}
            return {key: part for key, part in copies.items() if part is not _GONE}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(part for part in map(self.copy, value) if part is not _GONE)
        return _GONE

    def _record(self, record: Any) -> Any:
        """Rebuild a dataclass, a named tuple or a recording from its safe fields."""
        kind = Recording if isinstance(record, Recording) else type(record)
        safe = safe_fields.listed(safe_fields.SAFE, kind)
        if not safe or (isinstance(record, Curve) and record.name not in safe_fields.CURVES):
            return _GONE
        parts = {name: self.copy(part) for name, part in _parts(record).items() if name in safe}
        parts |= self._reduced(record)
        for name in safe_fields.listed(safe_fields.WITHOUT_FIGURES, kind):
            if text := getattr(record, name, None):
                parts[name] = without_figures(self._prose(text))
        parts = {name: part for name, part in parts.items() if part is not _GONE}
        for name, field in _fields(kind).items():
            if name in parts or field.default is not field.empty:
                continue
            # A fact is only evidence, and none is better than one with a made-up field.
            is_decided = name in safe_fields.listed(safe_fields.UNSAFE, kind)
            if isinstance(record, Fact) and not is_decided:
                return _GONE
            parts[name] = _blank(getattr(record, name), field.annotation)
        return _GONE if any(part is _GONE for part in parts.values()) else kind(**parts)

    def _reduced(self, record: Any) -> dict[str, object]:
        """Return the fields of which a part is safe, cut down to that part."""
        reduced: dict[str, object] = {}
        if names := _side_names(record):
            reduced["names"] = _shareable(names)
        if environment := getattr(record, "environment", None):
            kept = safe_fields.ENVIRONMENT
            reduced["environment"] = {k: v for k, v in environment.items() if k in kept}
        if getattr(record, "changed_files", None):  # That some changed must still be said.
            reduced["changed_files"] = (LEFT_OUT,)
        if isinstance(record, Branch):
            reduced["text"] = record.kind
        elif isinstance(record, FlowSums):
            reduced["sums"] = without_weights(record)
        elif isinstance(record, Step):
            reduced["error"] = record.error and f"{record.error.partition(':')[0]}: {LEFT_OUT}"
            reduced["notes"] = tuple(dict.fromkeys([*self.copy(record.notes), _NOTE]))
        elif isinstance(record, Finding) and record.kind not in safe_fields.FINDINGS:
            reduced["message"] = without_figures(self._prose(record.message))
            reduced["fix"] = without_figures(self._prose(record.fix))
            reduced["explanation"] = ""
        return reduced

    def _label(self, label: Any) -> Any:
        """Copy a label of a graph, or a key.

        Graphs are matched by their labels, so one that reads like a line of source stays.
        """
        copy = without_paths(label) if isinstance(label, str) else self.copy(label)
        return None if copy is _GONE else copy

    def _prose(self, text: str) -> str:
        for old, new in self._phrases:
            text = text.replace(old, new)
        return without_paths(without_exceptions(text))


def _blank(value: Any, annotation: object) -> Any:
    """Return what stands for "unknown" in a field that has no default."""
    if "None" in str(annotation).rpartition("]")[2]:
        return None
    if isinstance(value, str):
        return LEFT_OUT
    if isinstance(value, float):
        return math.nan
    if isinstance(value, np.ndarray):
        return np.full_like(value, math.nan if value.dtype.kind == "f" else 0)
    return type(value)() if type(value) in (bool, int, tuple, list, dict) else _GONE


def _side_names(record: object) -> tuple[str, ...]:
    """Return what a result calls its two sides, if it has such."""
    has_sides = "names" in safe_fields.listed(safe_fields.REDUCED, type(record))
    return tuple(vars(record)["names"]) if has_sides else ()


def _shareable(names: tuple[str, ...]) -> tuple[str, ...]:
    return names if all(map(_PLAIN_NAME.fullmatch, names)) else _SIDES


def _short_names(files: list[str]) -> dict[str, str]:
    """Return the name that each file goes by without its folder.

    Files of one name stay apart as "model.py" and "2/model.py". A package keeps its name.
    """
    names: dict[str, str] = {}
    namesakes: Counter[str] = Counter()
    for file in dict.fromkeys(files):
        library = library_path(file)
        name = f"site-packages/{library}" if library else PureWindowsPath(file).name
        namesakes[name] += 1
        names[file] = name if namesakes[name] == 1 else f"{namesakes[name]}/{name}"
    return names


def _source_lines(parts: list[object]) -> Iterator[str]:
    yield from (part.source for part in parts if isinstance(part, Location) and part.source)
    for sources in {id(p.sources): p.sources for p in parts if isinstance(p, Step)}.values():
        yield from (line.strip() for lines in sources.values() for line in lines.values())


def _everything_in(value: object, seen: dict[int, object]) -> Iterator[object]:
    if id(value) not in seen:
        seen[id(value)] = value
        yield value
        for part in _parts(value).values():
            yield from _everything_in(part, seen)


def _parts(value: Any) -> dict[Any, Any]:
    if names := _fields(type(value)):
        return {name: getattr(value, name) for name in names}
    if isinstance(value, list | tuple | set | frozenset):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else {}


def _fields(kind: type) -> Mapping[str, Parameter]:
    """Return what a dataclass, a named tuple or a recording is built from. Others have nothing."""
    if issubclass(kind, Recording):
        return _signature(Recording).parameters
    return _signature(kind).parameters if is_dataclass(kind) or hasattr(kind, "_fields") else {}
