"""Asks the running program what it calls a module, and keeps no reference to what it looked at."""

import ast
import dis
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from torch import nn, optim

from graphscope._capture.graph.source_lines import local_variable
from graphscope._capture.syntax import syntax_of
from graphscope._capture.torch_private import all_parameters, submodules
from graphscope._data.location import library_path

# A longer list or dict holds data and not models, and would take long to search.
_MOST_ITEMS = 1000
_PLAIN_KEYS = (str, int, Enum)


def variable_name(module: nn.Module) -> str | None:
    """Return the name under which the user's outermost running code, or else a library, holds it.

    That is "netG" for a variable, "actor" for `self.actor`, and "nets[0]" for an item.
    """
    frames = _frames()[::-1]
    frames.sort(key=lambda frame: bool(library_path(frame.f_code.co_filename)))
    names = (name for frame in frames for name, held in _reachable(frame) if held is module)
    return next((name for name in names if name != "self"), None)


def item_name(holders: dict[str, Any], module: nn.Module) -> str | None:
    """Return where a module is kept in one of these plain lists or dicts: "convs[0]"."""
    return next((name for name, item in _items(holders) if item is module), None)


def enclosing_module(module: nn.Module) -> nn.Module:
    """Return the outermost module that is known to hold this one.

    That is one whose method, such as `loss`, is running, or one through which running code
    reaches it, as in `model.encoder(x)`.
    """
    for frame in _frames(("graphscope",)):
        code = frame.f_code
        first_argument = code.co_varnames[0] if code.co_argcount else None
        for name, owner in _reachable(frame):
            if issubclass(type(owner), nn.Module):
                paths = (path for path, inner in submodules(owner) if inner is module)
                if any(
                    name == first_argument or path.partition(".")[0] in code.co_names
                    for path in paths
                ):
                    module = owner
    return module


def is_forward_running() -> bool:
    """Say whether a module's `forward` runs. No hook tells when the program calls that itself."""
    return any(
        name in frame.f_code.co_varnames[:1] and issubclass(type(owner), nn.Module)
        for frame in _frames()
        if frame.f_code.co_name == "forward"
        for name, owner in _reachable(frame)
    )


def loop_trains_another(model: nn.Module) -> bool:
    """Say whether a running loop names a second model and its optimizer, as that of a GAN does."""
    own = set(map(id, all_parameters(model)))
    for frame in _frames():
        variables = [*_reachable(frame)]
        if not any(issubclass(type(value), optim.Optimizer) for _, value in variables):
            continue
        named, optimized, held = _names_in_loop(frame), set[int](), set[int]()
        for value in (value for name, value in variables if name.partition("[")[0] in named):
            if issubclass(type(value), optim.Optimizer):
                groups = vars(value).get("param_groups", ())
                optimized.update(id(weight) for group in groups for weight in group["params"])
            elif issubclass(type(value), nn.Module):
                weights = set(map(id, all_parameters(value)))
                held |= weights if weights.isdisjoint(own) else set()
        if optimized & held:
            return True
    return False


def _frames(skipped: tuple[str, ...] = ("graphscope", "torch")) -> list[FrameType]:
    """List the running frames outside these packages, innermost first."""
    frames, frame = [], sys._getframe().f_back
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in skipped:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _reachable(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Yield a frame's variables, the attributes of those that it names, and the items of both."""
    code = frame.f_code
    variables = {name: frame.f_globals.get(name) for name in code.co_names}
    if not _calls_locals(code):
        own = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        variables |= {name: local_variable(frame, name) for name in own}
    attributes: dict[str, Any] = {}
    for value in variables.values():
        with suppress(Exception):  # It has no attributes of its own, or is a proxy.
            held = object.__getattribute__(value, "__dict__")
            attributes |= {name: held[name] for name in code.co_names if name in held}
    yield from (*variables.items(), *attributes.items(), *_items(variables), *_items(attributes))


def _calls_locals(code: CodeType) -> bool:
    """Say whether code calls `locals()`, whose dict would change if its variables were read."""
    loads = dis.get_instructions(code) if "locals" in code.co_names else ()
    return any((load.opname, load.argval) == ("LOAD_GLOBAL", "locals") for load in loads)


def _items(holders: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the items of the plain lists and dicts among some values, each with its name.

    A key such as a tensor would spell out values or an address, so its position stands for it.
    """
    for name, holder in holders.items():
        if type(holder) in (list, tuple, dict, OrderedDict, defaultdict):
            items = holder.items() if isinstance(holder, dict) else enumerate(holder)
            for position, (key, item) in enumerate([*islice(items, _MOST_ITEMS)]):
                if issubclass(type(item), nn.Module | optim.Optimizer):
                    yield f"{name}[{key if issubclass(type(key), _PLAIN_KEYS) else position}]", item


def _names_in_loop(frame: FrameType) -> set[str]:
    """Return the names in the body of the innermost loop around a frame's current line."""
    names: set[str] = set()
    for loop in ast.walk(syntax_of(frame.f_code.co_filename)):
        is_loop = isinstance(loop, ast.For | ast.While)
        if is_loop and loop.lineno < frame.f_lineno <= loop.end_lineno:  # type: ignore[attr-defined]
            nodes = (node for statement in loop.body for node in ast.walk(statement))  # type: ignore[attr-defined]
            names = {getattr(node, "id", getattr(node, "attr", "")) for node in nodes}
    return names
