"""Reduces tensors to a few numbers, on their own device. No other file summarises values.

`sums_of` is the thorough summary, by which two runs are compared. The others are cheaper, and
answer one question each. Only operations that every device has are used: Apple's GPUs lack `take`
and float64.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.devices import is_capturing
from graphscope._capture.distributed import is_in_flight
from graphscope._capture.graph.walk import unobserved
from graphscope._data.values import PROJECTIONS, SAMPLES, TOTALS

# A float64 copy of this many elements stays in a CPU's cache. On a device, launches cost more.
_CPU_CHUNK, _DEVICE_CHUNK = 2**15, 2**23
# A checksum is taken of each input and output of a step, so a large tensor is only sampled.
_CHECKED_ELEMENTS = 8192
# Up to this many elements on the host, NumPy is quicker. It also spares the profiler some twenty
# allocations a node, for each of which that needs 4 kB with `memory=True`.
_FEW_ELEMENTS = 64
MOST_SAMPLED = 65_536
"""A copy of all weights would double their memory, so larger ones are judged by a sample."""
_PRIME = 2**31 - 1
# Enough samples that scores do not all sum to one by chance.
_SUMMED_SAMPLES = 8
# What a sum of float32 probabilities over a large vocabulary can be off by, with a guard of 1e-8.
_ROUNDING = 1e-3


class Sums(NamedTuple):
    """The `TOTALS` and `PROJECTIONS` that `_data/values.py` describes."""

    totals: Tensor
    projections: Tensor


# Summaries


def sums_of(tensor: Tensor, totals: Tensor | None = None) -> Sums | None:
    """Return the tensor's sums, or None if it holds no values, as on the meta device.

    `totals` are those of a tensor with the same elements, and save reading all of it again.
    Torch raises a RuntimeError for values that it cannot convert, such as a packed dtype.
    """
    with torch_private.as_plain_arithmetic():
        if (values := readable(tensor)) is None:
            return None
        if values.is_cpu and values.numel() <= _FEW_ELEMENTS and not values.is_quantized:
            return _sums_of_few(values)
        return Sums(_totals(values) if totals is None else totals, _project(picks(values)))


def estimated_sums(picked: Tensor, count: int) -> Sums:
    """Return exact projections and estimated totals, from the `picks` of `count` elements."""
    return Sums(_totals(picked) * (count / picked.numel()), _project(picked))


def divided(sums: Sums, divisor: Tensor) -> Sums:
    """Return the sums that the tensor would have after a division by a positive scalar."""
    by = divisor.to(sums.totals, non_blocking=True).reshape(())
    return Sums(sums.totals / torch.stack([by, by, by * by, by * by]), sums.projections / by)


def norm(values: Tensor) -> Tensor:
    """Return the Euclidean norm, in at least float32."""
    wide = torch.promote_types(values.dtype, torch.float32)
    return torch.linalg.vector_norm(values, dtype=wide)  # type: ignore[no-any-return]


def host_norm(values: Tensor) -> float:
    """Return the norm of a float32 or float64 tensor on the CPU, where reading it is no wait."""
    if values.is_contiguous():  # Nearly twice as quick.
        flat = values.view(-1)
        return math.sqrt(flat.dot(flat).item())
    return float(norm(values).item())


def finite_if_all_are(values: Tensor) -> Tensor:
    """Return a number that is finite exactly when all values are. A sum alone could overflow."""
    # On the host the largest magnitude takes 50 times as long as the sum, and looking is no wait.
    if values.is_cpu and math.isfinite((total := values.sum()).item()):
        return total
    return torch.linalg.vector_norm(values, math.inf)  # type: ignore[no-any-return]


def checksum(tensor: Tensor) -> Tensor:
    """Return a sample's norm, and its sum under weights of either sign, which notices order."""
    with unobserved(), torch.no_grad(), torch_private.as_plain_arithmetic():
        if tensor.is_cpu and tensor.numel() <= _FEW_ELEMENTS:
            few = [x if math.isfinite(x) else 0 for x in tensor.detach().reshape(-1).tolist()]
            weighted = sum(x * math.cos(i**1.5) for i, x in enumerate(few))
            return torch.from_numpy(np.array([math.hypot(*few), weighted]))
        values = sample(tensor, _CHECKED_ELEMENTS).reshape(-1).float().nan_to_num(0, 0, 0)
        weights = torch.arange(len(values), dtype=values.dtype, device=values.device)
        weights = weights.mul_(weights.sqrt()).cos_()
        return torch.stack([norm(values), values.dot(weights)])


def value_range(given: Tensor) -> Tensor:
    """Return the least and greatest value, whether any is zero, and whether samples sum to one."""
    with unobserved(), torch.no_grad(), torch_private.as_plain_arithmetic():
        values = sample(given).float()
        totals = torch.atleast_2d(given)[:_SUMMED_SAMPLES].sum(1, dtype=torch.float32)
        rounding = max(_ROUNDING, torch.finfo(given.dtype).eps) if given.is_floating_point() else 0
        is_one = (totals - 1).abs().amax() <= rounding
        return torch.stack([values.amin(), values.amax(), (values == 0).any(), is_one])


# Reaching the elements


def has_values(tensor: Tensor) -> bool:
    """Say whether it is an ordinary real tensor that may be read now."""
    return (
        torch_private.has_memory(tensor)
        and not (tensor.is_quantized or tensor.is_complex() or is_capturing())
        and tensor.numel() > 0
    )


def readable(tensor: Tensor) -> Tensor | None:
    """Return a dense, real tensor with these values (for a DTensor, this rank's), if it has any."""
    tensor = torch_private.unwrapped(tensor)
    if tensor.is_meta or tensor.is_nested or torch_private.is_transformed(tensor):
        return None
    if torch_private.is_sparse(tensor):
        tensor = tensor.detach().coalesce().values()
    elif not torch_private.is_plain(tensor):
        if is_in_flight(tensor):
            return None
        tensor = next(torch_private.dense_parts(tensor))
    if not (torch_private.has_memory(tensor) and tensor.numel()):
        return None
    return _as_real(tensor.detach())


def real_parts(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """Return the dense, real tensors that hold these tensors' floating-point values."""
    parts = []
    for tensor in tensors:
        if tensor is None or tensor.is_meta:
            continue
        if torch_private.is_plain(tensor) and not tensor.is_complex():
            parts.append(tensor)
        elif not torch_private.is_transformed(tensor):
            with torch_private.without_dispatch(), torch.no_grad():
                whole = tensor.coalesce() if torch_private.is_sparse(tensor) else tensor
                dense = filter(torch_private.is_plain, torch_private.dense_parts(whole))
                parts += map(_as_real, dense)
    return [part for part in parts if part.is_floating_point() and part.numel()]


def sample(values: Tensor, most: int = MOST_SAMPLED) -> Tensor:
    """Return all of a small tensor, or evenly spread elements from all rows and columns."""
    values = values.detach()
    if values.numel() <= most:
        return values
    stride = -(-values.numel() // most)
    while math.gcd(stride, values.numel()) != 1:
        stride += 1
    values = values.permute(_by_stride(values))
    if values.is_contiguous():
        return values.view(-1)[::stride]
    return _elements_at(values, torch.arange(0, values.numel(), stride, device=values.device))


def picks(values: Tensor) -> Tensor:
    """Return the elements that projections are taken of. Their places ignore the memory layout."""
    if values.numel() <= SAMPLES:
        return values.reshape(-1)
    return _elements_at(values, _positions(values.numel(), values.device))


def holds_same_elements(one: Tensor, other: Tensor) -> bool:
    """Whether one is a reshaped or transposed view of the whole of the other."""
    return (
        torch_private.is_plain(one)
        and torch_private.is_plain(other)
        and one.data_ptr() == other.data_ptr()
        and (one.numel(), one.dtype) == (other.numel(), other.dtype)
        and not one.is_complex()
        and _has_no_gaps(one)
        and _has_no_gaps(other)
    )


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _elements_at(values: Tensor, positions: Tensor) -> Tensor:
    """Index as if the tensor were flat. Flattening would write out all of an expanded tensor."""
    if values.is_contiguous():
        return values.view(-1).index_select(0, positions)
    index = []
    for size in reversed(values.shape):
        index.append(positions % size)
        positions = positions // size
    return values[tuple(reversed(index))]


def _by_stride(tensor: Tensor) -> list[int]:
    """List the dimensions in the order of memory, outermost first."""
    return sorted(range(tensor.dim()), key=tensor.stride().__getitem__, reverse=True)


def _has_no_gaps(tensor: Tensor) -> bool:
    covered = 1
    for dim in reversed(_by_stride(tensor)):
        if tensor.size(dim) != 1 and tensor.stride(dim) != covered:
            return False
        covered *= tensor.size(dim)
    return True


# Totals and projections


def _widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _sums_of_few(values: Tensor) -> Sums:
    x = np.array(values.tolist(), np.float64).ravel()
    with np.errstate(all="ignore"):
        totals = np.array([x.sum(), abs(x).sum(), x @ x, x @ abs(x)])
        projections = _signs(values.device).numpy()[:, : len(x)] @ x
    return Sums(torch.from_numpy(totals), torch.from_numpy(projections))


def _totals(values: Tensor) -> Tensor:
    if not values.is_contiguous():
        values = values.permute(_by_stride(values))
    wide = _widest(values.device)
    parts: list[Tensor] = []
    shape = None
    for chunk in _chunks(values, _CPU_CHUNK if values.is_cpu else _DEVICE_CHUNK):
        if chunk.shape != shape:
            copy = chunk.to(wide, copy=True, memory_format=torch.contiguous_format)
            shape, x = copy.shape, copy.view(-1)
            size = x.abs()
        else:  # Memory that is in the cache already saves a quarter of the time.
            copy.copy_(chunk)
            torch.abs(x, out=size)
        parts += (x.sum(), size.sum(), x.dot(x), x.dot(size))
    totals = torch.stack(parts)
    return totals if len(parts) == TOTALS else totals.view(-1, TOTALS).sum(0)


def _chunks(values: Tensor, most: int) -> list[Tensor]:
    """Split into views, so that an expanded tensor is never written out whole."""
    if values.numel() <= most:
        return [values]
    if values.is_contiguous():
        return list(values.view(-1).split(most))
    if rows := most // (values.numel() // len(values)):
        return list(values.split(rows))
    return [chunk for row in values for chunk in _chunks(row, most)]


def _project(picked: Tensor) -> Tensor:
    signs = _signs(picked.device)
    return signs[:, : len(picked)].mv(picked.to(signs.dtype))


def free_tables() -> None:
    """Give back the device memory of the signs and positions."""
    _signs.cache_clear()
    _positions.cache_clear()


def _scrambled(count: int, device: torch.device) -> Tensor:
    """Make the same numbers on every device and in every version, with no random generator."""
    numbers = torch.arange(1, count + 1, device=device) * 1_103_515_245 % _PRIME
    return (numbers * numbers % _PRIME) * numbers % _PRIME


@lru_cache(maxsize=16)
def _signs(device: torch.device) -> Tensor:
    bits = _scrambled(PROJECTIONS * SAMPLES, device) // 1024 % 2
    return (2 * bits - 1).view(PROJECTIONS, SAMPLES).to(_widest(device))


@lru_cache(maxsize=256)
def _positions(count: int, device: torch.device) -> Tensor:
    """Choose one position in each of `SAMPLES` equal stretches."""
    starts = torch.arange(SAMPLES + 1, device=device) * count // SAMPLES
    return starts[:-1] + _scrambled(SAMPLES, device) % (starts[1:] - starts[:-1])
