"""The labels of two sides as numbers, equal where the labels are equal."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._data.column import Column, Mask, Rows
from graphscope._data.edits import rows_where
from graphscope._data.location import Location
from graphscope._data.module_paths import lineage, unnumbered
from graphscope._data.structure import Structure

Numbers = NDArray[np.int64]
UNKNOWN = -1

_ODD = np.int64(0x2545F4914F6CDD1D)


class Codes(NamedTuple):
    """One number per row on each side."""

    before: Numbers
    after: Numbers


class Labels:
    """The labels of both sides as codes. `fields` can be edits; names and lines only break ties."""

    def __init__(self, before: Structure, after: Structure) -> None:
        self._before, self._after = before, after
        self.op = shared_codes(before.op, after.op)
        self.fields = {"op": self.op}
        for name in ("shapes", "strides", "dtype", "arguments"):
            columns = getattr(before, name), getattr(after, name)
            if all(set(column.values) - {None} for column in columns):
                self.fields[name] = shared_codes(*columns)

    @cached_property
    def exact(self) -> Codes:
        """Equal for rows that differ in no field."""
        return combined(*map(self._where_known, self.fields.values()))

    @cached_property
    def exact_but_arguments(self) -> Codes:
        others = (codes for name, codes in self.fields.items() if name != "arguments")
        return combined(*map(self._where_known, others))

    @cached_property
    def homes(self) -> Codes:
        """Each row's module, whatever its number: numbers shift when a layer is put in."""
        return _shared_modules(self._before, self._after, unnumbered)

    @cached_property
    def names(self) -> Codes:
        modules = _shared_modules(self._before, self._after, str)
        return combined(modules, _common_codes(self._before.parameter, self._after.parameter))

    @cached_property
    def lines(self) -> Codes:
        """Equal for rows whose lines read the same."""
        return _common_codes(
            self._before.location.map(line_text), self._after.location.map(line_text)
        )

    def strays(self, before: Rows | int, after: Rows | int) -> Mask:
        """Mask the pairs of rows with different homes, or in layers unlike in name and size."""
        paths, sizes = self._layers
        old, new = sizes.before[before], sizes.after[after]
        unlike = (old != new) & (old != UNKNOWN) & (new != UNKNOWN)
        strays: Mask = self.homes.before[before] != self.homes.after[after]
        strays |= unlike & (paths.before[before] != paths.after[after])
        return strays

    def finest_first(self) -> list[Codes]:
        """List codes that ask ever less of two rows to count them as the same."""
        named = combined(self.op, self.names)
        return [combined(self.exact, self.names, self.lines), named, self.exact, self.op]

    def differences(self, matches: Rows) -> dict[str, Mask]:
        """Mask for each field the rows before that differ in it from their match."""
        found = {name: differing(codes, matches) for name, codes in self.fields.items()}
        if "arguments" in found:  # Those of two different ops cannot be compared.
            found["arguments"] &= ~found["op"]
        return found

    @cached_property
    def _layers(self) -> tuple[Codes, Codes]:
        sides = self._before, self._after
        paths = shared_codes(*(side.module for side in sides))
        return paths, shared_codes(*map(_parameter_shapes, sides))

    def _where_known(self, codes: Codes) -> Codes:
        """Blank a field for all rows of an op if some lack it, as the unknown equals anything."""
        sides = list(zip(self.op, codes, strict=True))
        vague = np.zeros(len(self._before.op.values) + len(self._after.op.values), bool)
        for ops, side in sides:
            vague[ops[side == UNKNOWN]] = True
        return Codes(*(np.where(vague[ops], UNKNOWN, side) for ops, side in sides))


def line_text(line: Location | None) -> str | None:
    """Return what a line is matched by: its text, which stays the same when the line moves."""
    return (line.source or str(line)) if line else None


def differing(codes: Codes, matches: Rows) -> Mask:
    """Mask the rows before with another code than their match. What is unknown never differs."""
    rows = rows_where(matches >= 0)
    old, new = codes.before[rows], codes.after[matches[rows]]
    mask = np.zeros(len(matches), bool)
    mask[rows] = (old != new) & (old != UNKNOWN) & (new != UNKNOWN)
    return mask


def shared_codes(before: Column[Hashable], after: Column[Hashable]) -> Codes:
    """Number the values of two columns so that equal values have equal codes."""
    table = {value: code for code, value in enumerate((*before.values, *after.values))}
    table[None] = UNKNOWN
    return Codes(_looked_up(before, table), _looked_up(after, table))


def combined(*parts: Codes) -> Codes:
    """Hash several codes into one, on each side."""
    before, after = zip(*parts, strict=True)
    return Codes(mixed(*before), mixed(*after))


def mixed(first: Numbers | Rows, *rest: Numbers | Rows) -> Numbers:
    """Hash each row of some columns."""
    hashes = np.zeros(len(first), np.int64)
    for column in (first, *rest):
        hashes += column + 2
        hashes *= _ODD
        hashes ^= hashes >> 29
    return hashes


def in_common(codes: Codes) -> int:
    """Count the rows that can be paired with a row of the same code."""
    (old, old_counts), (new, new_counts) = (np.unique(side, return_counts=True) for side in codes)
    _, in_old, in_new = np.intersect1d(old, new, assume_unique=True, return_indices=True)
    return int(np.minimum(old_counts[in_old], new_counts[in_new]).sum())


def _parameter_shapes(structure: Structure) -> Column[frozenset[Hashable] | None]:
    """Give each row the shapes of the parameters that its own module has in the graph."""
    shapes: dict[str | None, frozenset[Hashable]] = {}
    for row in rows_where(structure.parameter.where(bool)).tolist():
        path = structure.module[row]
        shapes[path] = shapes.get(path, frozenset()) | {structure.shapes[row]}
    return structure.module.map(shapes.get)


def _shared_modules(before: Structure, after: Structure, spelled: Callable[[str], str]) -> Codes:
    """The innermost module around each row that both sides have.

    So a layer that was renamed, or wrapped in an adapter, is still in the same one.
    """
    old, new = (set(map(spelled, _module_paths(side))) for side in (before, after))
    common = old & new

    def shared(path: str | None) -> str:
        return next((parent for parent in lineage(spelled(path or "")) if parent in common), "")

    return shared_codes(before.module.map(shared), after.module.map(shared))


def _module_paths(structure: Structure) -> set[str]:
    """Return the paths of all modules, or none if only leaves have any, as in a snapshot."""
    modules = structure.module
    if not modules.where(bool)[~structure.is_leaf].any():
        return set()
    return {parent for path in modules.values for parent in lineage(path or "")}


def _common_codes(before: Column[Hashable], after: Column[Hashable]) -> Codes:
    """Number only the values that both sides have: any other may just have been renamed."""
    common = set(after.values)
    table = {value: code for code, value in enumerate(before.values) if value in common}
    return Codes(_looked_up(before, table), _looked_up(after, table))


def _looked_up(column: Column[Hashable], table: dict[Hashable, int]) -> Numbers:
    return np.array([table.get(value, UNKNOWN) for value in column.values], np.int64)[column.codes]
