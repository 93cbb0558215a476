"""Torch's functions by name or by property, and what is among their arguments."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphscope._data.ops import having

Function = Callable[..., Any]

_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_SCALARS = frozenset({int, float, bool, str, slice, type(None)})
_SEQUENCES = (tuple, list)
_CONTAINERS = (tuple, list, dict)
_OWNERS = (Tensor, torch, torch.nn.functional, torch.nn.init)
# "add" for add_, __add__ and __iadd__. Only in name is __float__ a cast.
_SPELLINGS = {
    name: name.removeprefix("__i").replace("_", "").lower()
    for owner in _OWNERS
    for name in dir(owner)
    if name != "__float__"
}


def functions(*names: str) -> frozenset[Function]:
    """Return the tensor methods, properties and functions of these names, where they exist."""
    found = [getattr(owner, name, None) for name in names for owner in _OWNERS]
    return frozenset(
        item if callable(item) else item.__get__  # type: ignore[union-attr]
        for item in found
        if not isinstance(item, type) and (callable(item) or hasattr(item, "__get__"))
    )


def functions_having(*properties: str) -> frozenset[Function]:
    """Return every spelling of the operations that have one of these properties in the table."""
    wanted = {name.lower() for name in having(*properties)}
    return functions(*(name for name, plain in _SPELLINGS.items() if plain in wanted))


ZEROING = functions("zero_", "_foreach_zero_")
IN_PLACE = functions(
    "__setitem__",
    *(name for name in _SPELLINGS if name.endswith("_") and not name.endswith("__")),
    *(name for name in _SPELLINGS if name[:3] == "__i" and f"__r{name[3:]}" in _SPELLINGS),
)
"""What writes its first input, by torch's conventions: `x[0] = y`, `x.add_(y)` and `x += y`."""


def call_name(function: Function) -> str:
    """Name a call: "add_" for `y += x`, "data" for the property, "float" for `__float__`."""
    named = function.__self__ if getattr(function, "__name__", "") == "__get__" else function  # type: ignore[attr-defined]
    name = getattr(named, "__name__", type(named).__name__)
    return name.strip("_") if name.startswith("__") else name


def spelled_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Spell the arguments of a call that are no tensors, as in "2, dim=-1"."""
    named = (f"{name}={text}" for name in sorted(kwargs) if (text := spelled(kwargs[name])))
    return ", ".join([*filter(None, map(spelled, args)), *named])


def spelled(value: Any) -> str:
    """Spell an argument. Tensors give "", as does whatever could be data or run the user's code."""
    kind = type(value)
    if kind in (int, float, bool, torch.dtype) or (kind is str and len(value) < 40):
        return repr(value)
    if kind is slice:
        return ":".join(map(spelled, (value.start, value.stop, value.step))).removesuffix(":")
    if kind in (tuple, torch.Size) and len(value) <= 8:
        return f"({', '.join(parts)})" if any(parts := list(map(spelled, value))) else ""
    return ""


def tensors_in(value: Any, depth: int = 3) -> list[Tensor]:
    """List the tensors in nested lists, tuples and dicts.

    It goes by type and by the built-in containers' own methods, so none of the user's code runs.
    """
    kind = type(value)
    if kind is not tuple:
        if issubclass(kind, Tensor):
            return [value]
        if not issubclass(kind, _CONTAINERS):
            return []
        value = _items(kind)(value)
    found: list[Tensor] = []
    for item in value:
        kind = type(item)
        if kind in _TENSORS:
            found.append(item)
        elif kind in _SCALARS:
            pass
        elif issubclass(kind, Tensor):
            found.append(item)
        elif depth and issubclass(kind, _CONTAINERS) and not _is_numeric(item):
            found += tensors_in(item, depth - 1)
    return found


@cache
def _items(kind: type) -> Function:
    if issubclass(kind, dict):
        return dict.values
    return list.__iter__ if issubclass(kind, list) else tuple.__iter__


def _is_numeric(items: Any) -> bool:
    """Say whether it is a long list of numbers, as for `torch.tensor`, and not worth a search."""
    return type(items) in _SEQUENCES and len(items) > 64 and type(items[0]) in (int, float)
