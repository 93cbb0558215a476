"""Reads an autograd node's op, outputs and scalar arguments."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from graphscope._capture import torch_private
from graphscope._capture.graph.repeats import Ragged
from graphscope._capture.torch_private import RAW_SAVED, SAVED, AutogradNode
from graphscope._data.structure import Shapes

Output = tuple[torch.dtype, tuple[int, ...]]

# Nodes written in C++ share these Python types, and tell their names only when asked.
ANONYMOUS = frozenset({"CppFunction", "CppNode"})
_NAMESPACE = re.compile(r"\w*(?:\(anonymous namespace\))?::")
# Saved values that only repeat what shapes and dtypes say.
_DERIVED = re.compile(r"size|shape|numel|strides|offset|_arg|scalar_type|layout|options|self_dim")


def ops_of(nodes: Sequence[AutogradNode]) -> list[str]:
    """Name each node's op."""
    kinds = list(map(type, nodes))
    names = {kind: kind.__name__ for kind in set(kinds)}
    if ANONYMOUS.isdisjoint(names.values()):
        return list(map(names.__getitem__, kinds))
    return [
        _NAMESPACE.sub("", node.name()) if names[kind] in ANONYMOUS else names[kind]
        for node, kind in zip(nodes, kinds, strict=True)
    ]


def add_outputs(nodes: Sequence[AutogradNode], outputs: Ragged[Output]) -> None:
    """Add a row for each node, with the dtype and shape of each of its outputs."""
    try:
        by_node = list(map(torch_private.output_metadata, nodes))
        parts = list(chain.from_iterable(by_node))
        sizes = map(tuple, map(attrgetter("shape"), parts))
        outputs.extend(map(len, by_node), zip(map(attrgetter("dtype"), parts), sizes, strict=True))
    except (RuntimeError, AttributeError, TypeError):
        unusual = list(map(outputs_of, nodes))
        outputs.extend(map(len, unusual), chain.from_iterable(unusual))


def outputs_of(node: AutogradNode) -> list[Output]:
    """Return the outputs of one node, also where their sizes are symbols or unknown."""
    try:
        return [(p.dtype, plain_shape(p.shape)) for p in torch_private.output_metadata(node)]
    except (RuntimeError, AttributeError):  # A strided nested tensor has no shape.
        return []


def plain_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    """Return a shape as plain numbers, with -1 for a ragged dimension."""
    return tuple(size if type(size) is int else -1 for size in shape)


def shapes(outputs: tuple[Output, ...]) -> Shapes | None:
    return tuple(plain_shape(shape) for _, shape in outputs) or None


def dtype(outputs: tuple[Output, ...]) -> str | None:
    return dtype_name(outputs[0][0]) if outputs else None


def dtype_name(value: torch.dtype) -> str:
    return str(value).removeprefix("torch.")


def arguments_of(node: AutogradNode) -> str | None:
    """Spell the scalars that a built-in node keeps for backward: "alpha=1, dim=-1"."""
    if isinstance(node, BackwardCFunction):
        return None
    found = []
    kind: type = type(node)
    for name in _saved_names(kind):
        with suppress(RuntimeError):  # Already freed.
            if (value := _scalar(node, name)) is not None:
                found.append(f"{name}={value!r}")
    return ", ".join(found) or None


def axes_of(node: AutogradNode) -> tuple[int, ...]:
    """Return the axes that a built-in softmax, transpose or permutation was given."""
    found = (getattr(node, SAVED + name, None) for name in ("dim", "dim0", "dim1"))
    axes: Any = getattr(node, f"{SAVED}dims", None) or tuple(a for a in found if a is not None)
    return _plain(axes)  # type: ignore[return-value]


@cache
def _saved_names(kind: type) -> list[str]:
    names = (name.removeprefix(SAVED) for name in dir(kind) if name.startswith(SAVED))
    return [name for name in names if not _DERIVED.search(name)]


def _scalar(node: AutogradNode, name: str) -> object:
    if (raw := getattr(node, RAW_SAVED + name, None)) is None:
        return _plain(getattr(node, SAVED + name))
    held = getattr(raw, "data", None)
    return _python_number(held) if type(held) is torch.Tensor else None


def _python_number(tensor: torch.Tensor) -> object:
    """Torch saves the 2 of `x * 2` as a tensor, which gives way to any real one in promotion."""
    if tensor.dim() or not tensor.is_cpu or tensor.dtype not in (torch.int64, torch.float64):
        return None
    with torch_private.without_dispatch():
        narrow = torch.float16 if tensor.is_floating_point() else torch.int8
        common = torch.result_type(tensor, torch.empty((), dtype=narrow, device="cpu"))
        return tensor.item() if common == narrow else None


def _plain(value: object) -> object:
    if type(value) is int:
        return value - 2**64 if value >= 2**63 else value  # Torch returns -1 unsigned.
    if type(value) is tuple and all(type(item) is int for item in value):
        return tuple(map(_plain, value))
    return value if isinstance(value, bool | float | complex | str) else None
