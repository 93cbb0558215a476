"""Measures what nodes hold for backward, without unpacking or recomputing any of it."""

import math
from array import array
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn import Parameter

from graphscope._capture import torch_private
from graphscope._capture.graph.node_facts import ANONYMOUS, dtype_name, plain_shape
from graphscope._capture.graph.repeats import Ragged
from graphscope._capture.tensors import Records
from graphscope._capture.torch_functions import tensors_in
from graphscope._capture.torch_private import RAW_SAVED, AutogradNode, TensorRef
from graphscope._data.column import Column, Floats
from graphscope._data.ops import COMPILED
from graphscope._data.structure import SavedTensor

PARAMETER_STORAGES = "graphscope_parameter_storages"
"""On a compiled region's node, their ids: the views that it saves no longer know their base."""
# Torch does not show what these hold: the node inside a write to a view, and nodes written in C++.
_HIDING = {"CopySlices", *ANONYMOUS}
_UNUSUAL = {COMPILED, *_HIDING}
_IS_WEIGHT: dict[type, bool] = {Tensor: False, Parameter: True}

_Form = tuple[str, tuple[int, ...], torch.dtype]
"""A saved tensor's slot, shape and dtype."""


class SavedMemory:
    """Counts each storage of one step once, for the first node that holds it."""

    def __init__(self) -> None:
        self.forms: Ragged[_Form] = Ragged()
        self.checkpointed = False
        self.expects_more = True
        """False once the step's last pass has come, so that no storage need be remembered."""
        self._bytes = array("d")
        """For each row in turn, its bytes of activations and of parameters."""
        self._counted = Records(TensorRef)

    def add(self, nodes: Sequence[AutogradNode], loose: Sequence[Tensor] = ()) -> None:
        """Add a row for each node. `loose` tensors are counted as the last node's."""
        if not torch_private.CAN_READ_SAVED:
            self.skip(len(nodes), math.nan)
            return
        found = _Found(nodes, loose)
        self.checkpointed |= found.checkpointed
        self.forms.extend(found.counts, found.forms)
        sizes = array("d", [0, 0]) * len(nodes)
        for key, (row, storage) in found.storages.items():
            if key not in self._counted:
                sizes[2 * row + (key in found.weights)] += storage.nbytes()
                if self.expects_more:
                    self._counted.start(storage)
        for row in found.hidden:
            sizes[2 * row] = math.nan
        self._bytes += sizes

    def skip(self, count: int, size: float = 0) -> None:
        """Add rows whose nodes are not read."""
        self.forms.extend([0] * count, ())
        self._bytes += array("d", [size, size]) * count

    def held(self) -> Column[tuple[SavedTensor, ...]]:
        """Return what each row has saved."""
        return self.forms.column().map(lambda forms: tuple(_described(*form) for form in forms))

    def columns(self) -> tuple[Floats, Floats]:
        """Return each row's bytes of activations, and of parameters."""
        return np.array(self._bytes[::2]), np.array(self._bytes[1::2])


class _Found:
    """What some nodes hold: the form of each saved tensor, and each storage that is part of one."""

    def __init__(self, nodes: Sequence[AutogradNode], loose: Sequence[Tensor]) -> None:
        self.forms: list[_Form] = []
        self.counts = [0] * len(nodes)
        self.storages: dict[int, tuple[int, torch.UntypedStorage]] = {}
        """By id, each after the first row that holds it."""
        self.weights: set[int] = set()
        """Any holder may be the parameter: cuDNN saves a plain alias of an RNN's weights first."""
        self.checkpointed = False
        self.hidden: list[int] = []
        if not _UNUSUAL.isdisjoint(kind.__name__ for kind in set(map(type, nodes))):
            for row, node in enumerate(nodes):
                self.hidden += [row] * (type(node).__name__ in _HIDING)
                self.weights.update(getattr(node, PARAMETER_STORAGES, ()))
        last = [(len(nodes) - 1, "", tensor) for tensor in loose if nodes]
        storages, forms, counts = self.storages, self.forms, self.counts
        for row, slot, value in chain(_all_saved(nodes), last):
            try:  # This is the usual case of `_add_unusual`, written out for speed.
                is_weight, storage = _IS_WEIGHT[type(value)], value.untyped_storage()
                forms.append((slot, value.shape, value.dtype))
            except (KeyError, RuntimeError):
                self._add_unusual(row, slot, value)
                continue
            counts[row] += 1
            if (key := id(storage)) not in storages:
                storages[key] = row, storage
            if is_weight or type(value._base) is Parameter:
                self.weights.add(key)

    def _add_unusual(self, row: int, slot: str, value: Any) -> None:
        """Add a sparse tensor, a subclass, or whatever the user's hooks packed a tensor into."""
        tensors = _tensors(value)
        if type(value).__module__ == "torch.utils.checkpoint":
            self.checkpointed = True
        elif not tensors:
            self.hidden.append(row)
        try:
            for tensor in tensors:
                for storage in map(Tensor.untyped_storage, torch_private.dense_parts(tensor)):
                    self.storages.setdefault(id(storage), (row, storage))
                    if isinstance(tensor, Parameter) or isinstance(tensor._base, Parameter):
                        self.weights.add(id(storage))
                self.forms.append((slot, plain_shape(tensor.shape), tensor.dtype))
                self.counts[row] += 1
        except RuntimeError:  # No storage or no shape, as under torch.func.
            self.hidden.append(row)


def saved_values(node: AutogradNode) -> list[tuple[str, Any]]:
    """List what a node holds, by slot: tensors, or whatever hooks have packed them into."""
    return [held[1:] for held in _all_saved([node])]


def _all_saved(nodes: Sequence[AutogradNode]) -> Iterator[tuple[int, str, Any]]:
    """Yield the position, slot and value of all that these nodes hold."""
    kinds = set(map(type, nodes))
    # A custom Function is kept out of the cache, since its class may hold the user's tensors.
    custom = {kind for kind in kinds if issubclass(kind, BackwardCFunction)}
    slots = {kind: _slots(BackwardCFunction if kind in custom else kind) for kind in kinds}
    for row, node in enumerate(nodes):
        for slot in slots[type(node)]:
            try:
                if type(raw := getattr(node, slot)) is tuple:
                    yield from (
                        (row, slot, held) for item in raw if (held := item.data) is not None
                    )
                elif (value := raw.data) is not None:
                    yield row, slot, value
            except RuntimeError:  # Already freed.
                continue
        if custom and type(node) in custom:  # It may also keep tensors as `ctx.x = tensor`.
            for name, value in vars(node).items():
                yield from ((row, name, tensor) for tensor in _tensors(value))


@cache
def _slots(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith(RAW_SAVED)]


def _tensors(value: object) -> list[Tensor]:
    return [] if isinstance(value, dict) else tensors_in(value, depth=0)


def _described(slot: str, shape: Sequence[int], dtype: torch.dtype) -> SavedTensor:
    return SavedTensor(slot.removeprefix(RAW_SAVED), plain_shape(shape), dtype_name(dtype))
