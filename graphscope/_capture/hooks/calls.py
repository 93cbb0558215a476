"""The function mode that sees each torch call, and passes it on as if there were no mode."""

import sys
import traceback
from functools import partial
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from graphscope._capture import torch_private
from graphscope._capture.events import Probe, Region
from graphscope._capture.graph.source_lines import local_variable
from graphscope._capture.hooks.plain_data import PlainData
from graphscope._capture.hooks.receiver import Arguments, Keywords, Receiver
from graphscope._capture.hooks.states import TakenStates
from graphscope._capture.torch_functions import ZEROING, Function, functions, tensors_in
from graphscope._capture.torch_private import (
    is_compiling,
    is_dynamo_compiling,
    never_compiled,
    versions,
)

# They make no node and read no value, and models call them all the time.
_PASSIVE = functions(
    *("dim", "ndim", "size", "shape", "numel", "stride", "__len__", "__hash__", "element_size"),
    *("dtype", "device", "layout", "is_cuda", "is_cpu", "is_meta", "is_sparse", "is_nested"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_leaf", "requires_grad", "grad_fn"),
    *("_version", "_base", "data_ptr", "untyped_storage"),
)
# Torch may hold a view's lock during these.
_PASSIVE |= torch_private.HOOK_ACCESSORS
# A range of ours around one of these would break the nesting of the profiler's own ranges.
_PASSIVE |= torch_private.PROFILER_CALLS
# These are watched where they reach the engine.
_PASSIVE |= {Tensor.backward, torch.autograd.backward}

# Torch forgets these arguments when it hands a call to a mode, which would change the result.
DROPPED_ARGUMENTS: dict[Function, tuple[str, ...]] = {
    functional.l1_loss: ("weight",),
    functional.mse_loss: ("weight",),
    functional.huber_loss: ("weight",),
    torch.chain_matmul: ("out",),
    Tensor.dim_order: ("ambiguity_check",),
}

# Their warnings must name the user's line, not ours.
_GRAD_READS = functions("grad")
_WARNING = functions("tensor", "new_tensor", "__float__", "std", "var", "std_mean", "var_mean")
_WARNING |= {functional.kl_div}
_WARNING |= {getattr(functional, f"{name}_loss") for name in ("mse", "l1", "smooth_l1", "huber")}
_SOFTMAXES = {functional.softmax, functional.log_softmax, functional.softmin}
_TAPS = functions("retain_grad", "register_hook")
_UNUSUAL = _TAPS | _GRAD_READS | _WARNING | _SOFTMAXES | DROPPED_ARGUMENTS.keys()


_CALL = compile("lambda f, args, kwargs: f(*args, **kwargs)", "", "eval").co_consts[0]


class CallMode(TorchFunctionMode):
    """Reports each torch call of its thread to the recorder.

    It stays underneath the user's own modes, so that their `with` blocks still nest. Torch takes a
    mode off the stack while its handler runs, so `place` and `remove` can fail inside a torch
    function. `placed` tells, and the caller tries again later.
    """

    def __init__(self, receiver: Receiver) -> None:
        super().__init__()
        self.on = self.placed = False
        self.receiver = receiver
        self.states = TakenStates(receiver)
        self._plain = PlainData(receiver)
        self._is_aside = False

    @never_compiled
    def __torch_function__(
        self,
        function: Function,
        types: object,
        args: Arguments = (),
        kwargs: Keywords | None = None,
    ) -> Any:
        if kwargs is None:
            kwargs = {}
        if is_dynamo_compiling():
            # Dynamo cannot follow the `super()` in this method.
            return (torch.unflatten if function is Tensor.unflatten else function)(*args, **kwargs)
        if function in _PASSIVE or is_compiling():
            return function(*args, **kwargs)
        run, receiver = function, self.receiver
        if function in _UNUSUAL:
            if function in _GRAD_READS:
                may_warn = type(args[0]) is not torch.nn.Parameter
                gradient = (_as_called_from(sys._getframe(1), run) if may_warn else run)(*args)
                if gradient is not None and self.on:
                    self._plain.exclude(gradient)
                return gradient
            if function in _TAPS:
                receiver.tell(Probe.gradient_tapped)
                return run(*args, **kwargs)
            if function in DROPPED_ARGUMENTS:
                kwargs = _dropped_arguments(function) | kwargs
            if function in _WARNING:
                run = _as_called_from(sys._getframe(1), function)
            elif function in _SOFTMAXES and kwargs.get("dim") is None:
                run = partial(_run_softmax_without_dim, function)
        if not self.on or (
            receiver.in_optimizer and function not in ZEROING and receiver.is_updating()
        ):
            try:
                return run(*args, **kwargs)
            except RuntimeError as error:
                receiver.tell(Probe.update_failed, error)
                raise
        if self.states.pending:
            self.states.tell()
        inputs = tensors_in((args, kwargs) if kwargs else args)
        if receiver.may_skim() and self._plain.skims(function, inputs):
            result = run(*args, **kwargs)
            self._plain.note_results(result)
            return result
        if self._plain.admits(function, inputs):
            before, result = versions(inputs), run(*args, **kwargs)
            self._plain.after_call(function, args, kwargs, inputs, before, result)
            return result
        call, result = receiver.enter_call(function, args, kwargs, inputs), None
        try:
            result = run(*args, **kwargs)
            return result
        finally:
            if call is not None:
                receiver.leave_call(call, result)

    def taking_state(self, original: Function) -> Function:
        """Wrap `Module.state_dict`, so that it runs without this mode and at its usual speed."""

        def state_dict(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(module, *args, **kwargs)
            # Torch warns of positional arguments, and must name the caller's line.
            run = _as_called_from(sys._getframe(1), partial(original)) if args else original
            # Values, operations and memory are told of every call, so they take the long way.
            if self._is_aside or None in self.receiver.probes.on_data:
                return run(module, *args, **kwargs)
            modes = torch_private.pop_modes()
            torch_private.push_modes([mode for mode in modes if mode is not self])
            self._is_aside = True
            try:
                state = run(module, *args, **kwargs)
                if self in modes:
                    self.states.add(module, state)
                return state
            finally:
                self._is_aside = False
                torch_private.pop_modes()
                torch_private.push_modes(modes)

        return never_compiled(state_dict, callees=False)

    def run_region(
        self, region: Region, subject: Function, run: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        """Custom Functions and TorchScript make nodes without passing through a function mode."""
        if is_compiling() or not self.on:
            return run(*args, **kwargs)
        self.states.tell()
        inputs = tensors_in((args, kwargs))
        call, result = self.receiver.enter_call(subject, args, kwargs, inputs, region), None
        try:
            result = run(*args, **kwargs)
            return result
        finally:
            if call is not None:
                self.receiver.leave_call(call, result)

    never_compiled(run_region, callees=False)

    def place(self) -> None:
        if self.placed:
            return
        modes = [mode for mode in torch_private.pop_modes() if mode is not self]
        # The mode behind a default device insists on being at the very bottom.
        device_modes = sum(map(torch_private.is_device_mode, modes))
        if device_modes or not torch_private.has_default_device():
            modes.insert(device_modes, self)
            self.placed = True
        torch_private.push_modes(modes)

    def leave_this_thread(self) -> None:
        """A thread that the recording has moved away from still has the mode."""
        torch_private.push_modes([mode for mode in torch_private.pop_modes() if mode is not self])

    def remove(self) -> None:
        self.states.forget()
        if not self.placed:
            return
        modes = torch_private.pop_modes()
        others = [mode for mode in modes if mode is not self]
        self.placed = len(others) == len(modes)
        torch_private.push_modes(others)


def _frame_of(function: Function) -> FrameType | None:
    """Return the frame from which a function written in Python handed its call to a mode."""
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe(1) if code else None
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame


def _dropped_arguments(function: Function) -> Keywords:
    if (frame := _frame_of(function)) is None:
        return {}
    names = DROPPED_ARGUMENTS[function]
    return {name: local_variable(frame, name) for name in names if name in frame.f_code.co_varnames}


def _run_softmax_without_dim(function: Function, *args: Any, _stacklevel: int, **rest: Any) -> Any:
    """Run a softmax whose warning names a frame so many levels up, and have it skip our frames."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    added = frames.index(_frame_of(function) or frames[0]) + 1
    return function(*args, _stacklevel=_stacklevel + added, **rest)


def _as_called_from(frame: FrameType, function: Function) -> Function:
    """Wrap a function in a frame with the caller's file and line, which its warnings will name."""
    if (own := _frame_of(function)) is not None and own.f_back is not None:
        frame = own.f_back
    caller = frame.f_code
    code = _CALL.replace(co_filename=caller.co_filename, co_firstlineno=frame.f_lineno or 1)
    call = FunctionType(code, frame.f_globals)

    def relocated(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    return relocated
