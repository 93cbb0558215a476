"""Follows module calls, and steps aside where watching would change what a module does."""

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any

import torch
from torch import nn

from graphscope._capture import torch_private
from graphscope._capture.events import Call
from graphscope._capture.hooks.calls import CallMode
from graphscope._capture.hooks.receiver import Arguments, Keywords
from graphscope._capture.torch_functions import Function, tensors_in
from graphscope._capture.torch_private import all_parameters, is_compiling, never_compiled

_Aside = tuple[Call | None]


class ModuleHooks:
    """Wraps the calls of modules.

    `unpatch` takes the patches of the forward pass off, and `settle` puts all back as wanted.
    """

    def __init__(
        self, mode: CallMode, unpatch: Callable[[], None], settle: Callable[[], None]
    ) -> None:
        self.is_aside = False
        self._mode, self._receiver = mode, mode.receiver
        self._unpatch, self._settle = unpatch, settle

    def watched(self, original: Function) -> Function:
        """Wrap `Module.__call__`. Torch's global hooks would make compiled modules recompile."""
        enter, leave = self._receiver.enter_module, self._receiver.leave_module
        step_aside, come_back = self._step_aside_if_compiled, self._come_back

        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or (call := enter(module, args, kwargs)) is None:
                return original(module, *args, **kwargs)
            aside, result = step_aside(module, args, kwargs), None
            try:
                result = original(module, *args, **kwargs)
                return result
            finally:
                if aside is not None:
                    come_back(aside, result)
                leave(call, result)

        return never_compiled(__call__, callees=False)

    def keeping_fast_path(self, original: Function) -> Function:
        """Wrap a `forward` that has a fused path, which torch refuses under a function mode."""
        compiling, may_fuse, run_unwatched = is_compiling, _may_fuse, self._run_unwatched

        def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if compiling() or not may_fuse(module):
                return original(module, *args, **kwargs)
            return run_unwatched(original, module, args, kwargs)

        # TorchScript reads the original's source, but looks up its names in the wrapper's globals.
        wrapper = FunctionType(forward.__code__, original.__globals__, closure=forward.__closure__)
        return never_compiled(update_wrapper(wrapper, original), callees=False)

    def set_aside(self, is_aside: bool) -> None:
        self.is_aside = is_aside
        if is_aside:
            self._mode.remove()
            self._unpatch()
        else:
            self._settle()

    def _run_unwatched(
        self, forward: Function, module: nn.Module, args: Arguments, kwargs: Keywords
    ) -> Any:
        aside = result = None
        if not self._receiver.is_own_thread():
            self._mode.leave_this_thread()
        elif self._mode.on:
            aside = self._step_aside(module, args, kwargs)
        try:
            result = forward(module, *args, **kwargs)
            return result
        finally:
            if aside is not None:
                self._come_back(aside, result)

    never_compiled(_run_unwatched, callees=False)

    @never_compiled
    def _step_aside_if_compiled(
        self, module: nn.Module, args: Arguments, kwargs: Keywords
    ) -> _Aside | None:
        if torch_private.is_compiled(module) and (aside := self._step_aside(module, args, kwargs)):
            self._unpatch()
            return aside
        return None

    @never_compiled
    def _step_aside(self, module: nn.Module, args: Arguments, kwargs: Keywords) -> _Aside | None:
        if self.is_aside:
            return None
        call = None
        with self._receiver.guard:
            if self._mode.on:
                given = (args, [*all_parameters(module)])
                inputs = tensors_in((given, kwargs) if kwargs else given)
                call = self._receiver.enter_call(type(module), given, kwargs, inputs, "module")
            self.is_aside = True
            self._mode.remove()
        return (call,)

    @never_compiled
    def _come_back(self, aside: _Aside, result: object) -> None:
        self.is_aside = False
        with self._receiver.guard:
            self._settle()
        if aside[0] is not None:
            self._receiver.leave_call(aside[0], result)


@never_compiled
def _may_fuse(module: nn.Module) -> bool:
    """Say whether torch might take the fused path, as it does for inference."""
    if isinstance(module, nn.TransformerEncoder):  # Its first layer decides for it.
        module = next(iter(module.layers), module)
    if module.training:
        return False
    return not (torch.is_grad_enabled() and all(p.requires_grad for p in all_parameters(module)))
