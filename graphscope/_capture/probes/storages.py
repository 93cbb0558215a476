"""Finds the storages behind tensors for the memory probe, and tells when each is freed.

Meta and fake tensors allocate nothing, so no allocator reports them. Their storages are *pretend*:
each is counted from the operation that returns it until the last reference to it is gone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from graphscope._capture import torch_private
from graphscope._capture.tensors import Records, Tensors
from graphscope._capture.torch_functions import Function, tensors_in
from graphscope._capture.torch_private import TensorRef, never_compiled, without_overrides


class StorageRef(TensorRef):
    """One storage, for as long as it lives."""

    __slots__ = ("block", "device", "is_foreign", "is_pretend", "step")
    block: Any
    """The block that holds it, once a `BlockTable` has been told of it."""
    device: str
    is_foreign: bool
    """Torch did not allocate it: it is numpy's, a file's, or another process's."""
    is_pretend: bool
    step: int
    """The step in which it was first seen."""


class Seen(NamedTuple):
    """A storage as it was at some moment."""

    storage: StorageRef
    address: int
    size: int


class Storages:
    """The storages that the memory probe has seen. `on_drop` is called as each is freed."""

    def __init__(self, tensors: Tensors, on_drop: Callable[[StorageRef], None]) -> None:
        self.step = -1
        self.any_pretend = False
        self._on_drop = on_drop
        self._known = tensors.column(Records(self._reference))

    def behind(self, tensors: Iterable[Tensor]) -> list[Seen]:
        """Return the storages that hold these tensors, and follow each from now on."""
        seen = []
        for tensor in tensors:
            # Tensors under torch.func, and lazy parameters, have no storage to show.
            with suppress(RuntimeError, ValueError):
                for part in _parts(tensor):
                    storage = part.untyped_storage()
                    ref = self._known.of(storage) or self._follow(part, storage)
                    # No real address is negative.
                    address = -id(storage) if ref.is_pretend else storage.data_ptr()
                    # A fake tensor's size is symbolic if it depends on values.
                    if address and type(size := storage.nbytes()) is int:
                        seen.append(Seen(ref, address, size))
        return seen

    def newly_pretended(self, outputs: Iterable[Tensor]) -> list[Seen]:
        """Return the pretend storages of these tensors that have not been seen before."""
        pretend = (t for t in outputs if torch_private.is_pretend(t) and t.layout is torch.strided)
        return self.behind(t for t in pretend if not self._known.of(t.untyped_storage()))

    def _follow(self, tensor: Tensor, storage: torch.UntypedStorage) -> StorageRef:
        ref = self._known.start(storage)
        ref.block, ref.step, ref.is_pretend = None, self.step, storage.device.type == "meta"
        ref.device = str(torch_private.claimed_device(tensor))
        ref.is_foreign = not ref.is_pretend and (
            not storage.resizable() or (ref.device == "cpu" and storage.is_shared())
        )
        self.any_pretend |= ref.is_pretend
        return ref

    def _reference(self, storage: Any, forget: Callable[[StorageRef], None]) -> StorageRef:
        return StorageRef(storage, partial(self._dropped, forget))

    @never_compiled
    def _dropped(self, forget: Callable[[StorageRef], None], ref: StorageRef) -> None:
        forget(ref)
        self._on_drop(ref)


class OperationWatcher:
    """Shows the inputs and outputs of each ATen operation, also those inside a composite call.

    It is a dispatch mode, which can change the results of real tensors. So it is on only while a
    single call, pass or update works on pretend ones, which have no results to change.
    """

    def __init__(self, on_operation: Callable[[list[Tensor], list[Tensor]], None]) -> None:
        self._on_operation = on_operation
        self._work: int | None = None

    def begin(self, work: object) -> None:
        """Watch until `end` is given the same object, unless outer work is watched already."""
        if self._work is None:
            self._work = id(work)
            torch_private.push_dispatch_mode(self)

    def end(self, work: object = None) -> None:
        """Stop watching this work, or any if none is given."""
        if self._work is not None and (work is None or self._work == id(work)):
            self._work = None
            torch_private.remove_dispatch_mode(self)

    @never_compiled
    def __torch_dispatch__(
        self, function: Function, _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        with without_overrides():
            result = function(*args, **(kwargs or {}))
            self._on_operation(tensors_in((args, kwargs)), tensors_in(result))
        return result


def _parts(tensor: Tensor) -> list[Tensor]:
    """Return the dense tensors that a sparse tensor or a subclass is made of."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) or torch_private.is_pretend(tensor)
    if is_plain and tensor.layout is torch.strided:
        return [tensor]
    with torch_private.without_dispatch():
        parts = list(torch_private.dense_parts(tensor))
    return [p for p in parts if torch_private.is_pretend(p) or not torch_private.is_wrapper(p)]
