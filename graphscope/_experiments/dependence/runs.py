"""Calls the function again and again from the same state, and leaves its modules as they were."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from graphscope._capture import ModuleCall, Probe, observed_by, tensors_in, torch_private
from graphscope._compare.random_state import RandomState
from graphscope._experiments.isolation import restore_later

ModuleTest = Callable[[nn.Module], bool]


class Runs:
    """Calls `f` on `x` or on variants of it. Modules that pass `in_eval` run in eval mode."""

    def __init__(
        self, f: Callable[[Any], Any], x: Tensor, dim: int, *, in_eval: ModuleTest = lambda _: False
    ) -> None:
        self.x, self.dim, self.length = x, dim % x.dim(), x.shape[dim]
        self.batch_norm: tuple[str, ...] = ()
        """The paths of the batch norm modules that ran in training mode."""
        self.time_first: str | None = None
        """The class of a module that ran with `batch_first=False`."""
        self.output_dim = dim
        self._f, self._asked_dim, self.in_eval = f, dim, in_eval

    def run(self, x: Tensor, undo: ExitStack, *probes: Probe) -> Tensor:
        """Call the function, and leave it to `undo` to put everything back.

        Backward must come before `undo` closes, since a checkpoint runs modules again.
        """
        undo.enter_context(RandomState())
        modules = _Modules(self, undo)
        owner = getattr(self._f, "__self__", self._f)
        model = owner if isinstance(owner, nn.Module) else None
        if model is not None:
            modules.protect(model)
        with observed_by(modules, *probes, model=model):
            result = self._f(x)
        self.batch_norm = tuple(dict.fromkeys(call.name.path for call in modules.batch_norm))
        return self._output_in(result)

    def output(self, x: Tensor, *probes: Probe) -> Tensor:
        """Call the function, put everything back, and return the output's values."""
        with ExitStack() as undo:
            return self.run(x.clone(), undo, *probes).detach().clone()

    def changed(self, indices: Tensor, attempt: int = 0) -> Tensor:
        """Return the input with other values at these indices, from the range that it uses."""
        x = self.x.to("cpu", arithmetic_of(self.x.dtype))
        dice = torch.Generator().manual_seed(attempt)
        if x.is_floating_point() or x.is_complex():
            # Blending keeps a positive input positive. A constant one has nothing to blend with.
            pool = x[x.isfinite()]
            other = pool[torch.randint(len(pool), x.shape, generator=dice, device="cpu")]
            weight = torch.rand(x.shape, generator=dice, device="cpu").to(x.dtype)
            other = x + (other - x) * weight
            other = torch.where(other == x, torch.where(x == 0, weight, x * weight), other)
        else:
            pool = x.unique()
            if len(pool) < 2:
                pool = torch.cat([pool, (pool == 0).to(pool.dtype)]).sort().values
            place = torch.searchsorted(pool.long(), x.long().contiguous())
            shift = torch.randint(1, len(pool), x.shape, generator=dice, device="cpu")
            other = pool[(place + shift) % len(pool)]
        return torch.where(along(indices, x, self.dim), other, x).to(self.x)

    def _output_in(self, result: object) -> Tensor:
        outputs = tensors_in(result)
        for output in outputs:
            for dim in (self._asked_dim, self.dim):
                if -output.dim() <= dim < output.dim() and output.shape[dim] == self.length:
                    self.output_dim = dim % output.dim()
                    return output
        shapes = ", ".join(str(tuple(output.shape)) for output in outputs[:4])
        raise ValueError(
            f"f must return a tensor with {self.length} indices along dim {self._asked_dim}, as x "
            f"has, but it gave {f'shape {shapes}' if outputs else type(result).__name__}. "
            "Check the outputs or per-sample losses, before they are reduced."
        )


class _Modules(Probe):
    """Gives each module that is called copies of its buffers, and later restores its attributes."""

    gives = "the protection of buffers"

    def __init__(self, runs: Runs, undo: ExitStack) -> None:
        self.batch_norm: list[ModuleCall] = []
        self._runs, self._undo = runs, undo
        self._protected: set[int] = set()
        self._copies: dict[int, Tensor] = {}

    def before_module(self, call: ModuleCall) -> None:
        self.protect(call.module)
        if torch_private.is_batch_norm(call.module) and call.module.training:
            self.batch_norm.append(call)
        if vars(call.module).get("batch_first") is False:
            self._runs.time_first = call.name.type

    def protect(self, root: nn.Module) -> None:
        if id(root) in self._protected:
            return
        for _, module in torch_private.submodules(root):
            if id(module) not in self._protected:
                self._protected.add(id(module))
                self._protect_one(module)

    def _protect_one(self, module: nn.Module) -> None:
        buffers = torch_private.buffer_table(module)
        held = [*buffers.items(), *torch_private.own_parameters(module)]
        if any(nn.parameter.is_lazy(tensor) for _, tensor in held if tensor is not None):
            return  # Its first call builds it.
        with torch_private.without_overrides():
            restore_later(self._undo, module)
            for name, buffer in torch_private.own_buffers(module):
                self._undo.callback(buffers.__setitem__, name, buffer)
                buffers[name] = self._copies.setdefault(id(buffer), buffer.clone())
        if self._runs.in_eval(module):
            module.training = False


def along(values: Tensor, tensor: Tensor, dim: int) -> Tensor:
    """Shape one value an index so as to broadcast against the tensor."""
    return values.to(tensor.device).view(-1, *[1] * (tensor.dim() - dim - 1))


def largest_by_index(sizes: Tensor, dim: int) -> Tensor:
    """Return the largest element at each index along `dim`, on the host."""
    return sizes.movedim(dim, 0).reshape(sizes.shape[dim], -1).amax(1).cpu()


def change(before: Tensor, after: Tensor) -> Tensor:
    """Return how far each element moved. One that is or was not finite counts as having stayed."""
    wide = torch.promote_types(arithmetic_of(before.dtype), torch.float32)
    return (after.to(wide) - before.to(wide)).abs().nan_to_num(0, 0, 0)


def arithmetic_of(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which to compute with this one. Float8 only stores numbers."""
    return torch.bfloat16 if dtype.is_floating_point and dtype.itemsize == 1 else dtype
