"""The table of tensor and storage identities: what is known about each, for as long as it lives.

A probe asks `context.tensors` for a column, and uses it like a dict:

    made_at: ByTensor[Location] = context.tensors.column(ByTensor())
    made_at[tensor] = call.location

Nothing here keeps a tensor alive or runs its `__hash__` or `__eq__`. An entry goes as its tensor
dies, so an id that is used again never finds an old one, and all go as the recording ends.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, TypeVar

from torch import Tensor, UntypedStorage

from graphscope._capture.torch_private import TensorRef

V = TypeVar("V")
R = TypeVar("R", bound=TensorRef)
C = TypeVar("C", bound="ByTensor[Any] | Records[Any]")


class Records(dict[int, R]):
    """Records that are themselves weak references, by the id of what they refer to.

    This is the quickest kind of column: looking a tensor up is `records.get(id(tensor))`.
    """

    def __init__(self, kind: Callable[..., R]) -> None:
        self._kind, self._pop = kind, self.pop

    def of(self, tensor: object) -> R | None:
        """Return the tensor's record, if it has one."""
        return self.get(id(tensor))

    def start(self, tensor: object) -> R:
        """Give the tensor a new record, in place of any that it had."""
        key = id(tensor)
        # The callback is `self.pop(key, reference)`. It runs no Python, so neither a compiler nor a
        # signal can get in its way, and it gives the garbage collector less to do than a `partial`.
        record = self[key] = self._kind(tensor, MethodType(self._pop, key))
        return record

    def alive(self) -> list[tuple[Tensor, R]]:
        """List the tensors with their records, oldest first."""
        return [(held, each) for each in [*self.values()] if (held := each()) is not None]


class _Entry(TensorRef):
    __slots__ = ("value",)
    value: Any


class ByTensor(Generic[V]):
    """A value for each of some live tensors."""

    def __init__(self) -> None:
        self._entries = Records(_Entry)
        self.clear = self._entries.clear

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, tensor: Tensor) -> bool:
        return id(self._owner(tensor)) in self._entries

    def __setitem__(self, tensor: Tensor, value: V) -> None:
        self._entries.start(self._owner(tensor)).value = value

    def get(self, tensor: Tensor) -> V | None:
        entry = self._entries.get(id(self._owner(tensor)))
        return entry.value if entry else None

    def setdefault(self, tensor: Tensor, value: V) -> V:
        if (known := self.get(tensor)) is None:
            self[tensor] = known = value
        return known

    def discard(self, tensor: Tensor) -> None:
        self._entries.pop(id(self._owner(tensor)), None)

    def items(self) -> list[tuple[Tensor, V]]:
        """List the live tensors, or for `ByStorage` the storages, with their values."""
        return [(tensor, entry.value) for tensor, entry in self._entries.alive()]

    @staticmethod
    def _owner(tensor: Tensor) -> object:
        return tensor


def storage_of(tensor: Tensor) -> UntypedStorage | Tensor:
    """Return what a tensor shares with its views and aliases, or else the tensor itself."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:  # It is sparse, jagged, or wrapped by torch.func.
        return tensor


class ByStorage(ByTensor[V]):
    """A value for each of some live storages. Any tensor that uses a storage stands for it."""

    _owner = staticmethod(storage_of)


class Tensors:
    """All columns of one recording."""

    def __init__(self) -> None:
        self._columns: list[ByTensor[Any] | Records[Any]] = []

    def column(self, column: C) -> C:
        """Add a column to the table, and return it."""
        self._columns.append(column)
        return column

    def clear(self) -> None:
        """Let go of every reference. Even a weak one would make `swap_tensors` refuse a tensor."""
        for column in self._columns:
            column.clear()
