"""Logs the ways in which a program tries to hold a weight still."""

import ast
import difflib
import linecache
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from graphscope._capture.events import Call, Context, Pass, Probe
from graphscope._capture.graph.names import ModuleName, ParameterName
from graphscope._capture.syntax import syntax_of
from graphscope._capture.torch_functions import functions
from graphscope._capture.torch_private import is_plain
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.log import Log
from graphscope._data.location import Location, library_path

_SET_FLAG = Tensor.requires_grad.__set__  # type: ignore[attr-defined]
_FREEZES = functions("requires_grad_") | {_SET_FLAG}
_PRODUCTS = functions("mul_", "__imul__")
_MASKS = _PRODUCTS | functions("__setitem__", "index_fill_", "masked_fill_")
_NEW_PRODUCTS = functions("mul", "__mul__", "masked_fill")
# Attributes are searched for in the first passes, and then only now and then.
_FIRST_PASSES, _PERIOD = 8, 32

_Flag = tuple[str, str | None]
"""An attribute that is False, and the name of the module that has it, if a module does."""


class Freezing(Probe):
    """Logs changes of `requires_grad`, attributes that resemble it, masks and pruning."""

    gives = "findings about frozen weights"
    needs = (Log, Gradients)
    is_wanted = staticmethod(Gradients.is_wanted)
    functions = _FREEZES | _MASKS | _NEW_PRODUCTS

    def __init__(self, context: Context, log: Log, gradients: Gradients) -> None:
        super().__init__(context)
        self._log, self._gradients = log, gradients
        self._passes = 0
        self._real_freezes: set[Location | None] = set()
        self._assignments: dict[_Flag, tuple[Location, ...]] = {}

    def after_call(self, call: Call) -> None:
        if not call.inputs:
            return
        log, target = self._log, call.inputs[0]
        if call.function in _NEW_PRODUCTS:  # As in `weight.data = weight.data * mask`.
            if call.number is None and _is_of_one_shape(call.inputs):
                log.add("pruned", log.mask(call.inputs))
        elif call.function in _MASKS:
            self._note_mask(call, target)
        else:
            self._real_freezes.add(call.location)
            if isinstance(target, torch.nn.Parameter):
                log.add(
                    "unfrozen" if target.requires_grad else "frozen", log.bit(target), call.location
                )
            elif call.function == _SET_FLAG and not target.requires_grad:
                origin = log.known.of(target)
                log.add("copy frozen", origin.alias_of if origin else 0, call.location)

    def _note_mask(self, call: Call, target: Tensor) -> None:
        if (owner := self._gradients.owner(target)) is not None:
            # A mask that was computed from the gradient removes bad values, not weights.
            if _writes_zero(call) and not any(map(self._gradients.is_derived, call.inputs[1:])):
                self._log.add("masked", owner.bit, call.location)
        elif _writes_zero(call) or (call.function in _PRODUCTS and len(call.inputs) > 1):
            self._log.add("pruned", self._log.behind(target))

    def before_pass(self, run: Pass) -> None:
        if run.outer or not run.trains:
            return
        self._passes += 1
        if self._passes > _FIRST_PASSES and self._passes % _PERIOD:
            return
        flags: dict[ModuleName | None, _Flag | None] = {None: None}
        for leaf in run.leaves.values():
            if flag := _flag_of(leaf, self.context.names.parameter(leaf), flags):
                if flag not in self._assignments:
                    self._assignments[flag] = self._find_assignments(*flag)
                if places := self._assignments[flag]:
                    self._log.add("flagged", self._log.bit(leaf), *places, detail=flag[0])

    def _find_assignments(self, attribute: str, part: str | None) -> tuple[Location, ...]:
        """Find the lines that set a flag in the source, as setting an attribute leaves no trace."""
        found = []
        for file in [file for file in self.context.lines.sources if not library_path(file)]:
            for line, owner in _assignments(file, attribute):
                place = Location(file, line, linecache.getline(file, line).strip())
                if place not in self._real_freezes:
                    found.append((owner != part, owner in ("weight", "bias"), place))
        best = min((rank for *rank, _ in found), default=None)
        return tuple(place for *rank, place in found if rank == best)[:3]


def _is_of_one_shape(inputs: list[Tensor]) -> bool:
    return len(inputs) == 2 and all(map(is_plain, inputs)) and inputs[0].shape == inputs[1].shape


def _writes_zero(call: Call) -> bool:
    value = call.args[-1]
    if isinstance(value, Tensor):
        return value.dtype is torch.bool
    return type(value) in (int, float) and value == 0


def _flag_of(
    leaf: Tensor, name: ParameterName | None, flags: dict[ModuleName | None, _Flag | None]
) -> _Flag | None:
    """Return the nearest flag on a leaf or its modules. `flags` remembers those of modules."""

    def inherited(name: ModuleName | None) -> _Flag | None:
        if name is not None and name not in flags:
            attribute, is_set = _setting(name.module())
            own = None if is_set else (attribute, name.part)
            flags[name] = own if attribute else inherited(name.parent)
        return flags[name]

    attribute, is_set = _setting(leaf)
    if attribute:
        return None if is_set else (attribute, None)
    return inherited(name.owner if name else None)


def _setting(owner: object) -> tuple[str, bool]:
    """Return a plain attribute that stands where `requires_grad` was meant, and its value."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if type(value) is bool and _resembles_flag(name):
            return name, value
    return "", True


@lru_cache(maxsize=1024)
def _resembles_flag(name: str) -> bool:
    """Say whether a name is torch's own spelling, a slip of it, or that of Keras."""
    is_close = difflib.SequenceMatcher(None, name, "requires_grad").ratio() >= 0.85
    return name == "trainable" or (is_close and not name.startswith("_"))


def _assignments(file: str, attribute: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that may set it to False, each with the last name before it."""
    for node in ast.walk(syntax_of(file)):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if isinstance(target, ast.Attribute) and target.attr == attribute:
                value = getattr(node.value, "value", None)  # type: ignore[attr-defined]
                owner = ast.unparse(target.value).replace("[", ".").rpartition(".")[2]
                # A module may keep a setting of this name for its own use.
                is_own = owner == "self" and (value is not False or attribute == "trainable")
                if value is not True and not is_own:
                    yield target.lineno, owner.strip("]'\"")
