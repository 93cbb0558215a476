"""Nested lists, tuples, dicts and dataclasses. Anything else is a leaf."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torch import Size, Tensor, nn

from graphscope._data.words import plural


def children(tree: object) -> dict[Any, Any] | None:
    """Return a container's items by index, key or field, or None for a leaf."""
    if isinstance(tree, Tensor | nn.Module | type | Size):
        return None
    if isinstance(tree, dict):
        return dict(tree)
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree):
        names = (part.name for part in dataclasses.fields(tree))
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None


def child_path(path: str, tree: object, key: object) -> str:
    """Extend a path as the user would write it: "x[0]", "x['w']", "x.bias"."""
    return f"{path}[{key!r}]" if isinstance(tree, dict | list | tuple) else f"{path}.{key}"


def leaves(tree: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path. The order of a dict's keys makes no difference."""
    if (items := children(tree)) is None:
        yield path, tree
    else:
        for key in sorted(items, key=repr) if isinstance(tree, dict) else items:
            yield from leaves(items[key], child_path(path, tree, key))


def tensors_of(tree: object) -> list[Tensor]:
    """List the tensors among the leaves."""
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, Tensor)]


def mapped(function: Callable[[Any], Any], tree: Any, *, share: bool = False) -> Any:
    """Replace each leaf of a tree. `share` keeps the containers in which nothing changed."""
    if (items := children(tree)) is None:
        return function(tree)
    new = {key: mapped(function, item, share=share) for key, item in items.items()}
    unchanged = share and all(new[key] is item for key, item in items.items())
    return tree if unchanged else rebuilt(tree, new)


def rebuilt(tree: Any, items: dict[Any, Any]) -> Any:
    """Copy a container with other items. No `__post_init__` runs, as it might refuse a None."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))([*items.values()])
    twin = copy.copy(tree)
    for key, item in items.items():
        if isinstance(tree, dict | list):
            twin[key] = item
        else:
            object.__setattr__(twin, key, item)
    return twin


def described(value: object) -> str:
    """Describe a value for an error: "a list of 3 items", "a tensor of shape (2, 3)"."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}" if value.dim() else "a scalar tensor"
    kind = type(value).__name__
    noun = f"{'an' if kind[0].lower() in 'aeiou' else 'a'} {kind}"
    if isinstance(value, dict):
        return f"{noun} with the keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"{noun} of {plural(len(value), 'item')}"
    return "None" if value is None else noun
