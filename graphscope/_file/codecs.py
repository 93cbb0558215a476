"""Turns values into JSON and arrays, and back, as their type annotations direct.

Reading trusts nothing: whatever does not fit raises `ValueError`.
"""

import json
import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from graphscope._data.column import Column

Json = Any
ABSENT: Json = object()
"""What a codec writes to have its key left out."""


@dataclass
class Tables:
    """What a file stores once and refers to by position: its arrays, and its lists of entries."""

    entries: dict[str, Json]
    arrays: list[bytes]
    positions: dict[object, int] = field(default_factory=dict)
    """While writing, the position of each array and entry, by content."""
    done: dict[tuple[str, int], Any] = field(default_factory=dict)
    """While writing, each shared object and its position, by id. While reading, by position."""


class Codec(NamedTuple):
    """How one type of value is written and read."""

    write: Callable[[Any, Tables], Json]
    read: Callable[[Json, Tables], Any]


def expect(value: Json, *kinds: type) -> Any:
    """Return a value of the document, if it has one of these types."""
    if type(value) not in kinds:
        raise ValueError(f"{reprlib.repr(value)} is no {kinds[0].__name__}")
    return value


def plain(write: Callable[[Any], Json], read: Callable[[Any], Any], *kinds: type) -> Codec:
    """Store a value as one JSON value, of one of these types."""
    return Codec(lambda value, _: write(value), lambda value, _: read(expect(value, *kinds)))


def record(make: Callable[..., Any], fields: Mapping[str, Any], **getters: Any) -> Codec:
    """Store an object as its named fields, each given with its annotation or its codec.

    This is how the format grows: a reader passes over the keys that it does not know, and a key
    that an older file lacks takes the default of `make`. `getters` read what is no attribute.
    """

    @cache
    def parts() -> list[tuple[str, Any, Codec]]:
        """Look the codecs up on first use, since a class may hold itself."""
        return [(n, getters.get(n, attrgetter(n)), codec_of(kind)) for n, kind in fields.items()]

    def write(value: Any, tables: Tables) -> Json:
        entry = {name: codec.write(get(value), tables) for name, get, codec in parts()}
        return {name: part for name, part in entry.items() if part is not ABSENT}

    def read(value: Json, tables: Tables) -> Any:
        expect(value, dict)
        known = {name: c.read(value[name], tables) for name, _, c in parts() if name in value}
        try:
            return make(**known)
        except TypeError:
            raise ValueError(f"an entry lacks {', '.join(sorted({*fields} - {*known}))}") from None

    return Codec(write, read)


def many(kind: Any) -> Codec:
    """Store a tuple as a list."""
    write, read = codec_of(kind)
    return Codec(
        lambda items, tables: [write(item, tables) for item in items],
        lambda items, tables: tuple([read(item, tables) for item in expect(items, list)]),
    )


def column(kind: Any, *, is_terse: bool = False) -> Codec:
    """Store a column's distinct values and each row's code. A terse one has no codes for one value.

    Only the owner of such a column knows its length, so it is read with codes of None.
    """

    def make(values: tuple[Any, ...], codes: Any = None) -> Column[Any]:
        has_values = len(values) == 1 if codes is None else within(codes, len(values))
        if not has_values or len({*values}) != len(values):
            raise ValueError("a column does not fit its graph")
        return Column(codes, values)

    whole = record(make, {"values": many(kind), "codes": NDArray[np.int32]})
    terse = record(make, {"values": many(kind)})
    return whole._replace(
        write=lambda c, t: (terse if is_terse and len(c.values) == 1 else whole).write(c, t)
    )


def shared(table: str, codec: Codec) -> Codec:
    """Store a position in the document's list `table`. Equal values are stored, and read, once."""

    def write(value: Any, tables: Tables) -> Json:
        key = table, id(value)  # One object can be in two tables, as the empty tuple is.
        if key not in tables.done:
            entry = codec.write(value, tables)
            entries = tables.entries.setdefault(table, [])
            position = tables.positions.setdefault((table, json.dumps(entry)), len(entries))
            if position == len(entries):
                entries.append(entry)
            tables.done[key] = value, position  # Holding the value keeps its id taken.
        return tables.done[key][1]

    def read(position: Json, tables: Tables) -> Any:
        key = table, expect(position, int)
        if key not in tables.done:
            tables.done[key] = codec.read(_at(tables.entries.get(table), position), tables)
        return tables.done[key]

    return Codec(write, read)


def codec_of(kind: Any) -> Codec:
    """Return the codec for an annotation: that in `CODECS`, or else the one that it spells out."""
    if isinstance(kind, Codec):
        return kind
    return CODECS.get(kind) or derived(kind)


def derived(kind: Any) -> Codec:
    """Return the codec that an annotation spells out."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is None:
        return record(kind, get_type_hints(kind))
    if origin is Literal:  # `index` raises ValueError for any other word.
        return plain(str, lambda word: parts[parts.index(word)], str)
    if origin is Column:
        return column(parts[0])
    if origin is tuple:
        return many(parts[0])
    if origin is Mapping:
        write, read = codec_of(parts[1])
        return Codec(
            lambda items, tables: {str(k): write(v, tables) for k, v in items.items()},
            lambda items, t: {parts[0](k): read(v, t) for k, v in expect(items, dict).items()},
        )
    if parts[1:] != (type(None),):
        raise TypeError(f"there is no codec for {kind}")
    write, read = codec_of(parts[0])
    return Codec(
        lambda value, tables: None if value is None else write(value, tables),
        lambda value, tables: None if value is None else read(value, tables),
    )


def within(codes: NDArray[Any], count: int) -> bool:
    """Return whether all of these are positions among so many."""
    return bool(((codes >= 0) & (codes < count)).all())


def _array(dtype: str) -> Codec:
    """Store a position in the file's arrays. Equal arrays are stored once."""

    def write(values: NDArray[Any], tables: Tables) -> int:
        raw = np.asarray(values, dtype).tobytes()
        position = tables.positions.setdefault(raw, len(tables.arrays))
        if position == len(tables.arrays):
            tables.arrays.append(raw)
        return position

    return Codec(write, lambda position, tables: np.frombuffer(_at(tables.arrays, position), dtype))


def _at(items: Json, position: Json) -> Any:
    if not 0 <= expect(position, int) < len(expect(items, list)):
        raise ValueError(f"there is no entry {position}")
    return items[position]


CODECS: dict[Any, Codec] = {
    str: plain(str, str, str),
    bool: plain(bool, bool, bool),
    int: plain(int, lambda number: int(np.int64(number)), int),  # A wider one overflows.
    # JSON has no infinity and no NaN, so those are spelled out.
    float: plain(lambda x: float(x) if math.isfinite(x) else str(float(x)), float, float, int, str),
    NDArray[np.int32]: _array("<i4"),
    NDArray[np.int64]: _array("<i8"),
    NDArray[np.float64]: _array("<f8"),
    NDArray[np.bool_]: _array("?"),
}
"""The types that are not stored as their annotations spell out. `schema.py` adds to them."""
