"""Puts differentiable stand-ins in the place of captured tensors, for the length of a call.

Swapping them where they are kept, unlike rebuilding the closure, leaves all its other state shared.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import is_
from typing import Any

import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._closures import trees
from graphscope._closures.arguments import Source, is_differentiable, stand_in
from graphscope._closures.nesting import with_history


@dataclass(frozen=True, eq=False)
class Slot:
    """An item of a list or dict, or an attribute."""

    holder: Any
    key: Any

    def exchange(self, old: Tensor, new: Tensor) -> bool:
        """Replace `old`, if it is still here or in a tuple that is here."""
        is_container = isinstance(self.holder, list | dict)
        with suppress(LookupError, AttributeError, ValueError):
            value = self.holder[self.key] if is_container else getattr(self.holder, self.key)
            if (changed := _exchanged(value, old, new)) is not value:
                self._set(changed)
                return True
        return False

    def _set(self, value: object) -> None:
        holder: Any = self.holder
        if isinstance(holder, list | dict):
            holder[self.key] = value
        elif isinstance(holder, partial):  # Its arguments are read-only but for unpickling.
            holder.__setstate__((holder.func, value, holder.keywords, vars(holder)))  # type: ignore[attr-defined]
        elif isinstance(holder, type):
            setattr(holder, self.key, value)
        else:
            object.__setattr__(holder, self.key, value)


def _exchanged(value: object, old: Tensor, new: Tensor) -> object:
    if not isinstance(value, tuple):
        return new if value is old else value
    items = [_exchanged(item, old, new) for item in value]
    return value if all(map(is_, items, value)) else trees.rebuilt(value, dict(enumerate(items)))


@dataclass
class Capture:
    name: str
    tensor: Tensor
    slots: list[Slot] = field(default_factory=list)


class _Swap:
    """Calls that overlap, on other threads or nested, find the stand-in and share it."""

    def __init__(self, capture: Capture, attached: bool) -> None:
        self.users = 0
        self._capture = capture
        with with_history():
            leaf, self.source = stand_in(capture.tensor, attached=attached)
            self.tensor = leaf.clone()  # Not a leaf, so that the closure may update it in place.
        self._version = torch_private.version(self.tensor)
        for slot in capture.slots:
            slot.exchange(capture.tensor, self.tensor)

    def undo(self) -> None:
        original, slots = self._capture.tensor, self._capture.slots
        for slot in slots:
            if not slot.exchange(self.tensor, original) and isinstance(slot.holder, list):
                for index in range(len(slot.holder)):  # The closure may have moved the items.
                    Slot(slot.holder, index).exchange(self.tensor, original)
        if torch_private.version(self.tensor) != self._version:
            with torch.no_grad():
                original.copy_(self.tensor)


_lock = threading.RLock()
_swaps: dict[int, _Swap] = {}


@contextmanager
def swapped(
    find: Callable[[], Sequence[Capture]], *, attached: bool
) -> Iterator[dict[str, Source | None]]:
    """Put stand-ins in the place of the captured tensors during the block.

    The block gets what to differentiate with respect to by name, with None for no gradient.
    """
    used: list[_Swap] = []

    def source_of(capture: Capture) -> Source | None:
        tensor = capture.tensor
        if (swap := _swaps.get(id(tensor))) is None:
            if tensor.requires_grad and (tensor.is_leaf or not capture.slots):
                return tensor
            if not is_differentiable(tensor) or not capture.slots or _is_frozen(tensor):
                return None
            swap = _Swap(capture, attached)
            _swaps[id(swap.tensor)] = swap
        swap.users += 1
        used.append(swap)
        return swap.source

    try:
        with _lock:
            sources = {capture.name: source_of(capture) for capture in find()}
        yield sources
    finally:
        with _lock:
            for swap in used:
                swap.users -= 1
                if not swap.users:
                    _swaps.pop(id(swap.tensor)).undo()


def _is_frozen(tensor: Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad
