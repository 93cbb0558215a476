"""Finds the tensors that a function uses without being passed them, and where each is kept."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from graphscope._closures import trees
from graphscope._closures.arguments import argument_names
from graphscope._closures.swaps import Capture, Slot
from graphscope._closures.tracer.own_code import OwnCode
from graphscope._closures.tracer.plans import nested_code

_Item = tuple[str, Any, Slot | None]
"""A name, its value, and the slot that holds the value or the tuple around it."""


def captures_of(function: object, args: tuple[Any, ...]) -> list[Capture]:
    """List the tensors that a function reaches, each named by the shortest way to it.

    Modules and closures among `args` are searched too.
    """
    is_own = OwnCode(function)
    found: dict[int, Capture] = {}
    names: set[str] = set()
    seen: dict[int, object] = {}
    pending: deque[_Item] = deque([("", function, None)])
    for name, argument in zip(argument_names(function, len(args)), args, strict=True):
        pending += [(at, leaf, None) for at, leaf in trees.leaves(argument, name) if callable(leaf)]
    while pending:
        name, value, slot = pending.popleft()
        if isinstance(value, Tensor):
            if id(value) not in found:
                found[id(value)] = Capture(_unique(name.removeprefix("."), names), value)
            found[id(value)].slots += [slot] if slot else []
        elif isinstance(value, tuple) or id(value) not in seen:
            seen[id(value)] = value
            pending += _inside(name, value, slot, is_own)
    return list(found.values())


def _inside(name: str, value: Any, slot: Slot | None, is_own: OwnCode) -> Iterator[_Item]:
    """Yield what a module, container, function, class or object of the user's holds."""
    if isinstance(value, nn.Module):
        # Parameters have no slot: they are differentiated where they are, or are frozen.
        yield from ((f"{name}.{path}", tensor, None) for path, tensor in value.named_parameters())
        yield from (("", type(module), None) for module in value.modules())
    elif (items := trees.children(value)) is not None:
        for key, item in items.items():
            place = slot if isinstance(value, tuple) else Slot(value, key)
            yield trees.child_path(name, value, key), item, place
        yield "", type(value), None
    elif isinstance(value, FunctionType):
        yield from _variables(value, is_own)
    elif isinstance(value, partial):
        yield from _bound_arguments(value)
    elif inspect.ismethod(value):
        yield from ((name, value.__self__, None), ("", value.__func__, None))
    elif isinstance(value, staticmethod | classmethod):
        yield "", value.__func__, None
    elif isinstance(value, type):
        yield from _class_members(value, is_own)
    elif isinstance(value, SimpleNamespace) or _is_own_class(type(value), is_own):
        for key, item in getattr(value, "__dict__", {}).items():
            yield f"{name}.{key}", item, Slot(vars(value), key)
        yield "", type(value), None


def _variables(function: FunctionType, is_own: OwnCode) -> Iterator[_Item]:
    """Yield a function's closure variables, its defaults, and the globals that it names."""
    code = function.__code__
    if not is_own(code.co_filename):  # A decorator from a library, perhaps.
        yield "", getattr(function, "__wrapped__", None), None
        return
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that has no value yet.
            yield name, cell.cell_contents, Slot(cell, "cell_contents")
    positional = reversed(code.co_varnames[: code.co_argcount])
    for name, value in zip(positional, reversed(function.__defaults__ or ()), strict=False):
        yield name, value, Slot(function, "__defaults__")
    for name, value in (function.__kwdefaults__ or {}).items():
        yield name, value, Slot(function.__kwdefaults__, name)
    for name in _global_names(code):
        if name in function.__globals__:
            yield name, function.__globals__[name], Slot(function.__globals__, name)


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> list[str]:
    instructions = (item for part in nested_code(code) for item in dis.get_instructions(part))
    return [item.argval for item in instructions if item.opname == "LOAD_GLOBAL"]


def _bound_arguments(function: partial[Any]) -> Iterator[_Item]:
    names = argument_names(function.func, len(function.args))
    for name, value in zip(names, function.args, strict=True):
        yield name, value, Slot(function, "args")
    for name, value in function.keywords.items():
        yield name, value, Slot(function.keywords, name)
    yield "", function.func, None


def _class_members(kind: type, is_own: OwnCode) -> Iterator[_Item]:
    for base in kind.__mro__:
        for key, item in vars(base).items() if _is_own_class(base, is_own) else ():
            if not key.startswith("__") or key == "__call__":
                yield f"{base.__name__}.{key}", item, Slot(base, key)


def _is_own_class(kind: type, is_own: OwnCode) -> bool:
    if kind.__module__ == "__main__":  # In a notebook, it has no file.
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_own(file) if file else kind.__module__ not in sys.modules


def _unique(name: str, taken: set[str]) -> str:
    """Take a name that is still free. If two functions capture a `w`, one of them is `w#2`."""
    unique = next(n for i in count(1) if (n := name if i == 1 else f"{name}#{i}") not in taken)
    taken.add(unique)
    return unique
