"""Every attribute of torch that a recording replaces, why, and when."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial, wraps
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from graphscope._capture import distributed, torch_private
from graphscope._capture.events import Probe
from graphscope._capture.graph.walk import unobserved
from graphscope._capture.hooks.calls import CallMode
from graphscope._capture.hooks.compiled_functions import CompiledFunctions
from graphscope._capture.hooks.loaders import LoaderHooks
from graphscope._capture.hooks.modules import ModuleHooks
from graphscope._capture.hooks.receiver import Arguments, Keywords, Receiver
from graphscope._capture.torch_functions import Function, tensors_in
from graphscope._capture.torch_private import Target, is_compiling, never_compiled
from graphscope._data.ops import COMPILED

When = Literal["always", "modules", "calls", "dynamo"]
"""For the whole recording, while module calls are followed, while torch calls are too, or from the
time that Dynamo is imported."""

_ABSENT = object()


class Patch(NamedTuple):
    reason: str
    when: When
    targets: list[Target]
    replace: Callable[[Hooks, Any], object]
    """Makes the replacement from the original. It must stay harmless once it is taken off again,
    as someone may have kept a reference."""


def _engine(hooks: Hooks, engine: Function) -> Function:
    @never_compiled
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        run = partial(engine, roots, *args, **kwargs)
        if torch_private.is_tracing():
            return run()
        return hooks.receiver.run_pass(run, roots, torch_private.engine_arguments(args, kwargs))

    return run_backward


def _function_apply(hooks: Hooks, _: object) -> object:
    base, run_region = torch_private.FUNCTION_APPLY[0], hooks.mode.run_region

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        return run_region("function", cls, super(base, cls).apply, args, kwargs)

    return classmethod(never_compiled(apply, callees=False))


def _function_context(hooks: Hooks, _: object) -> Function:
    @never_compiled
    def start_context(context: object) -> None:
        if not hooks.mode.on or is_compiling():
            return
        if not (torch_private.APPLY_IS_PYTHON or hooks.modules.is_aside):
            hooks.receiver.place_last_node()
        if type(context).__name__ == COMPILED:
            with torch_private.without_overrides():
                hooks.receiver.probes.send(Probe.region_began, context)

    return start_context


def _script_call(hooks: Hooks, call: Function) -> Function:
    def __call__(script: Function, /, *args: Any, **kwargs: Any) -> Any:
        return hooks.mode.run_region("script", script, call.__get__(script), args, kwargs)

    return never_compiled(__call__, callees=False)


def _then(
    tell: Callable[[Receiver, Any, Arguments, Keywords], object],
) -> Callable[[Hooks, Function], Function]:
    """Run the original, and then `tell` with its result and arguments."""

    def replace(hooks: Hooks, original: Function) -> Function:
        @never_compiled
        def report(result: object, args: Arguments, kwargs: Keywords) -> None:
            with hooks.receiver.guard:
                tell(hooks.receiver, result, args, kwargs)

        def replacement(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not is_compiling():
                report(result, args, kwargs)
            return result

        return never_compiled(replacement, callees=False)

    return replace


def _leaf_made(by: str) -> Callable[[Hooks, Function], Function]:
    def tell(receiver: Receiver, leaf: Any, args: Arguments, kwargs: Keywords) -> None:
        receiver.leaf_made(leaf, args[1] if len(args) > 1 else kwargs.get("data"), by)

    return _then(tell)


def _loss_scaled(receiver: Receiver, _: object, args: Arguments, __: Keywords) -> None:
    if args[0].is_enabled() and receiver.is_own_thread():
        with unobserved():
            receiver.probes.send(Probe.loss_scaled, args[0])


def _scaler_stepped(receiver: Receiver, _: object, args: Arguments, kwargs: Keywords) -> None:
    optimizer = args[1] if len(args) > 1 else kwargs["optimizer"]
    receiver.tell_always(Probe.scaler_stepped, args[0], optimizer)


def _module_train(hooks: Hooks, original: Function) -> Function:
    is_inside = False

    def train(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_inside
        if is_compiling() or is_inside:
            return original(module, *args, **kwargs)
        is_inside, was_training = True, vars(module).get("training")
        try:
            result = original(module, *args, **kwargs)
        finally:
            is_inside = False
        hooks.receiver.mode_set(module, has_changed=was_training != vars(module).get("training"))
        return result

    return never_compiled(train, callees=False)


def _clipped(receiver: Receiver, _: object, args: Arguments, __: Keywords) -> None:
    if len(args) > 1:
        receiver.tell(Probe.gradients_clipped, tensors_in(args[0]), args[1])


def _collective(kind: str, position: int, hooks: Hooks, original: Function) -> Function:
    @never_compiled
    def call(group: object, /, *args: Any, **kwargs: Any) -> Any:
        probes = hooks.receiver.probes
        with hooks.receiver.guard, torch_private.without_overrides():
            written = [] if kind == "send" else tensors_in(args[:1])
            given = tensors_in(args[position : position + 1])
            probes.send(Probe.collective_began, kind, group, given, written)
        try:
            return original(group, *args, **kwargs)
        finally:
            probes.send(Probe.collective_returned, group)

    return call


def _backend_made(hooks: Hooks, init: Function) -> Function:
    @never_compiled
    def __init__(*args: Any, **kwargs: Any) -> None:
        init(*args, **kwargs)
        with hooks.receiver.guard, suppress(ImportError):
            importlib.import_module(torch_private.DYNAMO_FRAMES)  # torch.compile is about to.
            hooks.patch_dynamo()

    return __init__


def _profiler_prepare(hooks: Hooks, prepare: Function) -> Function:
    def _prepare_trace(*args: Any, **kwargs: Any) -> Any:
        hooks.announce(Probe.before_profiler)
        return prepare(*args, **kwargs)

    return _prepare_trace


def _profiler_enable(hooks: Hooks, enable: Function) -> Function:
    def _enable_profiler(config: Any, activities: Any, *args: Any, **kwargs: Any) -> Any:
        was_on = torch_private.profiler_is_on()
        hooks.announce(Probe.before_profiler)
        if activities and was_on and not torch_private.profiler_is_on():
            torch_private.prepare_profiler(config, activities)  # Stopping ours undid their warm-up.
        return enable(config, activities, *args, **kwargs)

    return _enable_profiler


_SCALER = torch.amp.GradScaler
_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoder, nn.TransformerEncoderLayer)

PATCHES = [
    Patch("every backward pass starts here", "always", [torch_private.ENGINE], _engine),
    Patch(
        "a node's module",
        "modules",
        [(nn.Module, "__call__")],
        lambda hooks, call: hooks.modules.watched(call),
    ),
    Patch(
        "a function mode would switch off their fused path, which gives other results",
        "calls",
        [(kind, "forward") for kind in _FAST_PATHS],
        lambda hooks, forward: hooks.modules.keeping_fast_path(forward),
    ),
    Patch(
        "following each of its tensors as a call would be slow",
        "calls",
        [(nn.Module, "state_dict")],
        lambda hooks, state_dict: hooks.mode.taking_state(state_dict),
    ),
    Patch("a custom Function's line", "calls", [torch_private.FUNCTION_APPLY], _function_apply),
    Patch(
        "the same, for an `apply` that was bound before the recording; the inside of compiled code",
        "always",
        [torch_private.FUNCTION_CONTEXT],
        _function_context,
    ),
    Patch(
        "a compiled function would be compiled again under our patches",
        "dynamo",
        [torch_private.DYNAMO_CHOOSE],
        lambda hooks, choose: hooks.compiled_functions.choosing(choose),
    ),
    Patch(
        "the same, as it returns",
        "dynamo",
        [torch_private.DYNAMO_SET],
        lambda hooks, set_callback: hooks.compiled_functions.setting(set_callback),
    ),
    Patch("torch.compile imports Dynamo", "always", torch_private.COMPILE_BACKENDS, _backend_made),
    Patch("the line that calls TorchScript", "calls", torch_private.SCRIPT_CALLS, _script_call),
    Patch(
        "where a parameter is made, and whether that cuts a history",
        "always",
        [(nn.Parameter, "__new__")],
        lambda hooks, new: staticmethod(_leaf_made("nn.Parameter")(hooks, new)),
    ),
    Patch(
        "`Variable(x)` cuts a history",
        "always",
        [(type(torch.autograd.Variable), "__call__")],
        lambda hooks, _: _leaf_made("Variable")(hooks, type.__call__),
    ),
    Patch(
        "the line that switched gradients off",
        "always",
        [(torch.inference_mode, "__enter__")],
        _then(lambda receiver, *_: receiver.tell(Probe.inference_mode_entered)),
    ),
    Patch(
        "an optimizer that never steps still shows what was meant to learn",
        "always",
        [(torch.optim.Optimizer, "add_param_group")],
        _then(lambda receiver, _, args, __: receiver.optimizer_built(args[0])),
    ),
    Patch(
        "overflows are expected under a scaled loss",
        "always",
        [(torch.amp.GradScaler, "scale")],
        _then(_loss_scaled),
    ),
    Patch("the line that switched to eval mode", "always", [(nn.Module, "train")], _module_train),
    Patch(
        "an epoch begins",
        "always",
        [(torch.utils.data.DataLoader, "__iter__")],
        lambda hooks, begin: hooks.loaders.beginning(begin),
    ),
    Patch(
        "the time spent waiting for a batch, whose calls are not followed",
        "always",
        torch_private.NEXT_BATCH,
        lambda hooks, load: hooks.loaders.loading(load),
    ),
    Patch(
        "which samples are in a batch",
        "always",
        [torch_private.NEXT_INDICES],
        lambda hooks, sample: hooks.loaders.sampling(sample),
    ),
    Patch(
        "a clip that finds no gradient makes no torch call",
        "always",
        [torch_private.CLIP],
        _then(_clipped),
    ),
    Patch(
        "a scheduler may be tied to an optimizer that was replaced",
        "always",
        torch_private.SCHEDULER_STEPS,
        _then(lambda receiver, _, args, __: receiver.tell_always(Probe.rate_scheduled, args[0])),
    ),
    Patch(
        "which parts of a run are restored from a checkpoint",
        "always",
        [(kind, "load_state_dict") for kind in (nn.Module, torch.optim.Optimizer, _SCALER)],
        _then(lambda to, result, args, _: to.tell_always(Probe.state_loaded, args[0], result)),
    ),
    Patch(
        "the line of a scaler that is not restored",
        "always",
        [(_SCALER, "__init__")],
        _then(lambda receiver, _, args, __: receiver.tell_always(Probe.scaler_built, args[0])),
    ),
    Patch(
        "a step that a scaler skips reaches no optimizer",
        "always",
        [(_SCALER, "step")],
        _then(_scaler_stepped),
    ),
    *(
        Patch(
            "the ranks of a job must make the same collectives",
            "always",
            [(distributed.GROUP_TYPE, name) for name in names.split()],
            partial(_collective, kind, position),
        )
        for (kind, position), names in distributed.METHODS.items()
    ),
    Patch(
        "a wrapper that is never called still shows which weights were meant to stay equal",
        "always",
        [distributed.WRAPPER_BUILT],
        _then(lambda receiver, _, args, __: receiver.probes.send(Probe.wrapper_built, args[0])),
    ),
    Patch(
        "`swap_tensors` would refuse the tensors that we reference weakly",
        "always",
        [torch_private.SWAP_CHECK],
        lambda hooks, _: torch_private.lenient_weakref(partial(hooks.announce, Probe.before_swap)),
    ),
    Patch(
        "only one profiler can run, so ours gives way to the user's",
        "always",
        [torch_private.PROFILER_PREPARE],
        _profiler_prepare,
    ),
    Patch(
        "the same, for one that was already warming up, and for `emit_nvtx`",
        "always",
        [torch_private.PROFILER_ENABLE],
        _profiler_enable,
    ),
]


class _Replaced:
    """Attributes that are replaced for a while, and then put back."""

    def __init__(self) -> None:
        self._undo: list[tuple[Any, str, object, object]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def replace(self, target: Target, make: Callable[[Any], object]) -> None:
        owner, name = target
        if isinstance(owner, str):
            owner = sys.modules.get(owner)
        if owner is not None and hasattr(owner, name):
            replacement = make(getattr(owner, name))
            self._undo.append((owner, name, vars(owner).get(name, _ABSENT), replacement))
            setattr(owner, name, replacement)

    def restore(self) -> None:
        while self._undo:
            owner, name, original, replacement = self._undo.pop()
            if vars(owner).get(name) is not replacement:
                continue  # Another tool has patched over ours, and its patch must keep working.
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


class Hooks:
    """One recording's patches, optimizer hooks and function mode."""

    def __init__(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self.mode: CallMode = CallMode(receiver)
        self.modules: ModuleHooks = ModuleHooks(self.mode, self._unpatch_forward, self.settle)
        self.compiled_functions: CompiledFunctions = CompiledFunctions(self.mode, self.modules)
        self.loaders: LoaderHooks = LoaderHooks(self.mode, self.settle)
        self.watches_modules = False
        self._patching = False
        self._lasting, self._forward, self._dynamo = _Replaced(), _Replaced(), _Replaced()
        self._handles: list[Any] = []

    def install(self, *, patching: bool) -> None:
        self._patching = patching
        if patching:
            self._apply("always", self._lasting)
            self.patch_dynamo()
            self._handles = [
                register_optimizer_step_pre_hook(partial(self._on_update, False)),
                register_optimizer_step_post_hook(partial(self._on_update, True)),
            ]

    def patch_dynamo(self) -> None:
        """Apply both of Dynamo's patches or neither, since one undoes what the other does."""
        if self._lasting and not self._dynamo:
            frames = sys.modules.get(torch_private.DYNAMO_FRAMES)
            targets = torch_private.DYNAMO_CHOOSE, torch_private.DYNAMO_SET
            if all(hasattr(frames, name) for _, name in targets):
                self._apply("dynamo", self._dynamo)

    def uninstall(self) -> None:
        try:
            self.switch(modules=False, calls=False)
        finally:
            self._unpatch_forward()
            self._lasting.restore()
            self._dynamo.restore()
            while self._handles:
                self._handles.pop().remove()

    def switch(self, *, modules: bool, calls: bool) -> None:
        """Say whether to follow modules and calls. Without either, forward runs unpatched."""
        self.watches_modules, self.mode.on = modules, calls
        self.settle()

    def settle(self) -> None:
        """Do what the last `switch` asked for. Inside a torch function, some must wait."""
        if self.modules.is_aside or self.receiver.run.loaders.is_loading:
            return
        if self.mode.on:
            self.mode.place()
        else:
            self.mode.remove()
        if self.watches_modules and self._patching and not self._forward:
            self._apply("modules", self._forward)
            if self.mode.on:
                self._apply("calls", self._forward)
        elif self._forward and not (self.watches_modules or self.mode.placed):
            self._unpatch_forward()

    def announce(self, event: Callable[[Probe], None]) -> None:
        if self.receiver.is_own_thread():
            self.receiver.probes.send(event)

    def _apply(self, when: When, replaced: _Replaced) -> None:
        for patch in PATCHES:
            for target in patch.targets if patch.when == when else ():
                replaced.replace(target, partial(patch.replace, self))

    def _unpatch_forward(self) -> None:
        self._forward.restore()
        torch_private.correct_compilers_module_call()

    @never_compiled
    def _on_update(self, is_over: bool, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not is_compiling():
            self.receiver.update(optimizer, is_over=is_over)


@contextmanager
def around_passes(around: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Run each of this thread's outermost backward passes inside `around()`."""
    thread: int | None = threading.get_ident()

    def wrapped(engine: Function) -> Function:
        @never_compiled
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            nonlocal thread
            if thread != threading.get_ident() or torch_private.is_tracing():
                return engine(*args, **kwargs)
            thread = None
            try:
                with around():
                    return engine(*args, **kwargs)
            finally:
                thread = threading.get_ident()

        return run_backward

    replaced = _Replaced()
    replaced.replace(torch_private.ENGINE, wrapped)
    try:
        yield
    finally:
        thread = None
        replaced.restore()


@contextmanager
def after_training_calls(listener: Callable[[str, object, bool], None]) -> Iterator[None]:
    """Call `listener` as this thread returns from "backward", "grad" or an optimizer's "update".

    It gets that kind, the call's first argument, and whether the call was the outermost. These
    patches lie outside those of any later recording, so one may start or end in the listener.
    """
    home: tuple[int, int] | None = os.getpid(), threading.get_ident()
    depth = 0

    def _enter() -> None:
        nonlocal depth
        depth += home == (os.getpid(), threading.get_ident())

    def _leave(kind: str, subject: object, has_succeeded: bool) -> None:
        nonlocal depth
        if home == (os.getpid(), threading.get_ident()):
            depth -= 1
            if has_succeeded:
                listener(kind, subject, not depth)

    enter, leave = never_compiled(_enter), never_compiled(_leave)

    def followed(kind: str, function: Function) -> Function:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            enter()
            has_succeeded = False
            try:
                result = function(*args, **kwargs)
                has_succeeded = True
            finally:
                leave(kind, args[0] if args else None, has_succeeded)
            return result

        return call

    replaced = _Replaced()
    replaced.replace((torch.autograd, "grad"), partial(followed, "grad"))
    for owner in (torch.autograd, torch.Tensor):
        replaced.replace((owner, "backward"), partial(followed, "backward"))
    # Each class of optimizer has its `step` wrapped by this, as its first instance is built.
    replaced.replace(
        (torch.optim.Optimizer, "profile_hook_step"),
        lambda with_hooks: staticmethod(lambda step: followed("update", with_hooks(step))),
    )
    try:
        yield
    finally:
        home = None
        replaced.restore()
