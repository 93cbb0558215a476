"""Every private name of torch that graphscope uses, apart from Dynamo's in `compiled`.

A name that this torch lacks costs only its own feature, which `missing()` then lists.
"""

import ctypes
import inspect
import json
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensor

F = TypeVar("F", bound=Callable[..., Any])

AutogradNode = Any
"""An autograd node. Its type is one of hundreds that torch generates without stubs."""

Target = tuple[Any, str]
"""An attribute to patch: its owner, or a module that may not be imported yet, and its name."""


def _find(path: str) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def missing() -> list[str]:
    """List the features that this version of torch does not allow."""
    features = {
        "backward passes": hasattr(*ENGINE),
        "source lines and module paths": _next_sequence_nr is not None,
        "backward times": current_node is not None,
        "saved bytes": CAN_READ_SAVED,
    }
    return [feature for feature, present in features.items() if not present]


# The engine and its nodes

ENGINE: Target = (torch.autograd, "_engine_run_backward")
# Where `Function.apply` is written in Python it calls its base, which so sees even an `apply` that
# was bound before the recording began. Where it is not, only FUNCTION_CONTEXT sees those.
APPLY_IS_PYTHON = isinstance(vars(torch.autograd.Function)["apply"], classmethod)
FUNCTION_APPLY: Target = (
    _find("autograd.function._SingleLevelFunction" if APPLY_IS_PYTHON else "autograd.Function"),
    "apply",
)
FUNCTION_CONTEXT: Target = (torch.autograd.function.BackwardCFunction, "__init__")
# TorchScript is being removed from torch.
SCRIPT_TYPES = tuple(filter(None, map(_find, ("jit.ScriptFunction", "ScriptMethod"))))
SCRIPT_MODULES = tuple(filter(None, [_find("jit.ScriptModule")]))
SCRIPT_CALLS: list[Target] = [(kind, "__call__") for kind in SCRIPT_TYPES]
CAN_READ_SAVED = hasattr(_find("_C._autograd.SavedTensor"), "data")
RAW_SAVED, SAVED = "_raw_saved_", "_saved_"

_next_sequence_nr = _find("_C._autograd._get_sequence_nr")
next_sequence_nr: Callable[[], int] = _next_sequence_nr or int
"""The number that this thread's next autograd node will get."""
sequence_nr: Callable[[AutogradNode], int] = methodcaller("_sequence_nr")
output_metadata: Callable[[AutogradNode], Sequence[Any]] = attrgetter("_input_metadata")
current_node: Callable[[], AutogradNode] | None = _find("_C._current_autograd_node")


def running_node() -> AutogradNode | None:
    return current_node and current_node()


def is_device_thread() -> bool:
    """Say whether this is one of the engine's own threads, which Python did not start."""
    started_by_python = not isinstance(threading.current_thread(), threading._DummyThread)
    return not started_by_python and torch._C._current_graph_task_id() != -1


def engine_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name the arguments of a call to the engine, after its roots."""
    names = ("gradients", "keep_graph", "create_graph", "inputs", "unreachable", "accumulate_grad")
    return dict(zip(names, args, strict=False)) | kwargs


def share_prehook(nodes: Iterable[AutogradNode], hook: Callable[[Any], None]) -> Callable[[], None]:
    """Run `hook` before each node, through one table; return a function that switches it off.

    This costs less than half of `register_prehook`, but the emptied table stays on the nodes.
    """
    table = {0: hook}
    with without_dispatch():
        carrier = torch.empty(0, device="cpu")
    carrier._backward_hooks = table  # type: ignore[assignment]
    for node in nodes:
        node._register_hook_dict(carrier)
    return table.clear


function_of: Callable[[type], type] = attrgetter("_forward_cls")
"""The custom Function behind a type of node."""


def is_in_function_forward() -> bool:
    """Return whether a custom Function's `forward` is running, which turns forward-mode AD off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def written_backward(function: Any) -> tuple[str, Any]:
    """Return the name and the `backward` of a Function, or of the custom operator behind it."""
    prefix = "GeneratedBackwardFor_"
    if not function.__name__.startswith(prefix):
        return function.__name__, inspect.unwrap(function.backward)
    names = inspect.getclosurevars(function.backward).nonlocals
    if "orig_backward" in names:  # Torch wraps it once more if it takes lists of tensors.
        names = inspect.getclosurevars(names["orig_backward"]).nonlocals
    return names["op"].name(), names["info"]._backward_fn


def is_dispatch_state(value: object) -> bool:
    """Return whether this is the extra argument that torch gives a custom operator's Function."""
    return type(value).__module__ == "torch._library.autograd"


def is_reentrant_checkpoint(function: object) -> bool:
    checkpoint = sys.modules.get("torch.utils.checkpoint")
    return function is getattr(checkpoint, "CheckpointFunction", None)


# Tensors

keeping_version: Callable[[torch.Tensor], Any] = _find("autograd._unsafe_preserve_version_counter")
"""A context that sets a tensor's version back at its end, for a write that is undone."""
flatten, unflatten = _find("utils._pytree.tree_flatten"), _find("utils._pytree.tree_unflatten")
without_overrides: Callable[[], Any] = torch._C.DisableTorchFunction
"""A context in which no function mode or tensor subclass sees our calls."""
version: Callable[[torch.Tensor], int] = attrgetter("_version")
view_base: Callable[[torch.Tensor], torch.Tensor | None] = attrgetter("_base")
use_count: Callable[[torch.Tensor], int] = methodcaller("_use_count")
HOOK_ACCESSORS = frozenset(
    getattr(getattr(torch._C.TensorBase, name), accessor)
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
    for accessor in ("__get__", "__set__")
)
SET_GRAD_ENABLED = _find("_C._set_grad_enabled")


own_work_listeners: list[Callable[[int], None]] = []
"""On a profiled thread, each is told 1 as operations of ours begin, and -1 as they end."""


@contextmanager
def without_dispatch() -> Iterator[None]:
    """Hide our own operations from dispatch modes and transforms."""
    listeners = own_work_listeners[:] if own_work_listeners and profiler_is_on() else ()
    for listener in listeners:
        listener(1)
    try:
        with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
            yield
    finally:
        for listener in listeners:
            listener(-1)


@contextmanager
def as_plain_arithmetic() -> Iterator[None]:
    """Hide our own operations from dispatch modes, transforms and autocast."""
    with without_dispatch(), torch._C._DisableAutocast():
        yield


def plain_item(tensor: torch.Tensor) -> float:
    """Read a number from the host's memory, unseen by dispatch modes. It is made to be quick."""
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        return float(tensor.item())


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def versions(tensors: list[torch.Tensor]) -> list[int]:
    try:
        return list(map(version, tensors))
    except RuntimeError:  # Inference tensors have no version.
        return [0 if tensor.is_inference() else version(tensor) for tensor in tensors]


# Asking a view for its `grad_fn` or `is_leaf` makes torch rebuild its node if its base was written.
# That can raise, deadlock, or change the order in which gradients are summed. These three never do.


def is_leaf(tensor: torch.Tensor) -> bool:
    base = tensor._base
    return tensor.is_leaf if base is None else not base.requires_grad


def history(tensor: torch.Tensor, made_at_version: int = 0) -> AutogradNode | None:
    """Return a tensor's node, or its base's for a view that may have been written since."""
    if not tensor.requires_grad:
        return None
    base = tensor._base
    return (tensor if base is None or tensor._version == made_at_version else base).grad_fn


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.grad if is_leaf(tensor) else None


def scale_of(scaler: torch.amp.GradScaler) -> torch.Tensor | None:
    """Copy a scaler's scale on the device, where `get_scale` would wait for it."""
    return None if scaler._scale is None else scaler._scale.clone()


def first_scale(scaler: torch.amp.GradScaler) -> float:
    return float(scaler._init_scale)


# `clip_grad_norm_` looks this up in each call, however it was itself imported.
CLIP: Target = (_find("nn.utils.clip_grad"), "_clip_grads_with_norm_")
# Each `step` calls one of these. A frame of ours around `step` would take its warnings' line.
SCHEDULER_STEPS: list[Target] = [
    (torch.optim.lr_scheduler.LRScheduler, "_update_lr"),
    (torch.optim.lr_scheduler.ReduceLROnPlateau, "_is_better"),
]


MODULE_CALL = torch.nn.Module._call_impl
_loaders = torch.utils.data.dataloader
# A frame of ours around `__next__` would take the line of its warnings.
NEXT_BATCH: list[Target] = [
    (_loaders._SingleProcessDataLoaderIter, "_next_data"),
    (_loaders._MultiProcessingDataLoaderIter, "_next_data"),
]
NEXT_INDICES: Target = (_loaders._BaseDataLoaderIter, "_next_index")


def is_inside_update() -> bool:
    """Return whether an optimizer's `step` is on the calling thread's stack."""
    file = torch.optim.Optimizer.profile_hook_step.__code__.co_filename
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return any(code.co_filename == file and code.co_name == "wrapper" for code in codes)


def has_hooks(leaf: torch.Tensor) -> bool:
    return bool(leaf._backward_hooks)


def updates_itself(leaf: torch.Tensor) -> bool:
    """Say whether it has a hook that may use or clear `.grad` during backward."""
    return bool(leaf._post_accumulate_grad_hooks)


def has_module_hooks(kinds: Iterable[type]) -> bool:
    """Say whether a graph with these kinds of node shows gradients to a module's backward hook."""
    return torch.nn.modules._functions.BackwardHookFunction._backward_cls in kinds


def storage_use_count(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata)


def held_parameter(module: torch.nn.Module, name: str) -> torch.Tensor | None:
    held = module._parameters  # TorchScript's stand-in for this dict has no `get`.
    return held[name] if name in held else None  # noqa: SIM401


def own_parameters(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """List a module's own parameters, several times quicker than `named_parameters` does."""
    return [(name, held) for name, held in module._parameters.items() if held is not None]


def forward_hooks(module: torch.nn.Module) -> dict[int, Any]:
    """Return the table of the hooks that run after a module."""
    return module._forward_hooks


def inner_model(module: torch.nn.Module) -> torch.nn.Module:
    """Return the model inside the wrappers of torch.compile and of data parallelism."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return inner_model(module.module)
    inner = module._modules.get("_orig_mod") if is_compiled(module) else None
    return module if inner is None else inner_model(inner)


def is_sharded(module: torch.nn.Module) -> bool:
    """Return whether FSDP, in either of its versions, manages this module's weights."""
    return any(kind.__module__.startswith("torch.distributed.fsdp") for kind in type(module).mro())


def buffer_table(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def is_dropout(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.dropout._DropoutNd)


def own_buffers(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [(name, held) for name, held in module._buffers.items() if held is not None]


def is_initialised(module: torch.nn.Module) -> bool:
    return "_modules" in vars(module) or isinstance(module, SCRIPT_MODULES)


def own_children(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    return [(name, child) for name, child in module._modules.items() if child is not None]


def submodules(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield a module and all below it by path. Unlike `named_modules`, it hashes none."""
    pending, seen = [("", module)], set()
    while pending:
        path, part = pending.pop()
        if id(part) not in seen and is_initialised(part):
            seen.add(id(part))
            yield path, part
            children = reversed(own_children(part))
            pending += ((f"{path}.{name}" if path else name, child) for name, child in children)


def all_parameters(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    return (held for _, part in submodules(module) for _, held in own_parameters(part))


def is_plain(tensor: torch.Tensor) -> bool:
    """Say whether it is an ordinary dense tensor, with a shape and a storage."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or is_transformed(tensor))
    )


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Say whether its class does its operations. Under `without_dispatch` they can crash."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_pretend(tensor: torch.Tensor) -> bool:
    """Return whether it is a meta or a fake tensor, which has sizes but no memory."""
    return isinstance(tensor, FakeTensor) or (is_plain(tensor) and tensor.is_meta)


def claimed_device(tensor: torch.Tensor) -> torch.device:
    """Return a tensor's device. A fake one names its own only while dispatch is on."""
    return tensor.fake_device if isinstance(tensor, FakeTensor) else tensor.device


def is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.sparse_coo and not is_wrapper(tensor)


def has_memory(tensor: torch.Tensor) -> bool:
    """Say whether it is plain and readable. Reading a storage that FSDP has freed would crash."""
    return is_plain(tensor) and not tensor.is_meta and tensor.untyped_storage().nbytes() > 0


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Return a tensor's shape, which is empty for a lazy or nested one."""
    has_none = tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return () if has_none else tuple(tensor.shape)


def dense_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield the plain tensors that hold the memory of a sparse tensor or a wrapper subclass."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(part := getattr(tensor, name), torch.Tensor):
                yield from dense_parts(part)
    elif is_wrapper(tensor):
        yield tensor
    elif tensor.layout == torch.sparse_coo:
        yield from (tensor._indices(), tensor._values())
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        plain = tensor.detach()
        yield from (plain.crow_indices(), plain.col_indices(), plain.values())
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        plain = tensor.detach()
        yield from (plain.ccol_indices(), plain.row_indices(), plain.values())
    else:
        yield tensor


def is_transformed(tensor: torch.Tensor) -> bool:
    """Say whether a tensor belongs to `vmap` or another transform, and must not outlive it."""
    functorch = torch._C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


is_transforming: Callable[[], bool] = torch._C._are_functorch_transforms_active
"""Whether `vmap` or another transform is running. Its tensors do not say if they require grad."""


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Return the plain tensor inside torch.func's wrappers. Under `vmap` it is the whole batch."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


class TensorRef(weakref.ref[torch.Tensor]):
    """A weak reference that `torch.utils.swap_tensors` is told to overlook."""

    __slots__ = ()


# swap_tensors, which `Module.to` and `load_state_dict` may call, refuses weakly referenced tensors.
SWAP_CHECK: Target = (torch.utils, "weakref")


def lenient_weakref(before_swap: Callable[[], None]) -> SimpleNamespace:
    def getweakrefs(tensor: object) -> list[Any]:
        before_swap()
        return [ref for ref in weakref.getweakrefs(tensor) if not isinstance(ref, TensorRef)]

    return SimpleNamespace(**vars(weakref) | {"getweakrefs": getweakrefs})


# Devices


def has_context(index: int) -> bool:
    """Say whether a device is in use. Touching another would start it, and take its memory."""
    check = _find("_C._cuda_hasPrimaryContext")
    return check is None or not torch.cuda.is_initialized() or bool(check(index))


# Function modes


def pop_modes() -> list[Any]:
    """Empty this thread's stack of function modes; return them, bottom first."""
    count = torch._C._len_torch_function_stack()
    return [torch._C._pop_torch_function_stack() for _ in range(count)][::-1]


def push_modes(modes: Sequence[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


push_dispatch_mode: Callable[[Any], None] = torch._C._push_on_torch_dispatch_stack


def remove_dispatch_mode(mode: object) -> None:
    """Take a dispatch mode off this thread's stack, wherever it is."""
    count = torch._C._len_torch_dispatch_stack()
    for other in [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)][::-1]:
        if other is not mode:
            push_dispatch_mode(other)


def is_device_mode(mode: object) -> bool:
    devices = sys.modules.get("torch.utils._device")
    return devices is not None and isinstance(mode, devices.DeviceContext)


def has_default_device() -> bool:
    return getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None) is not None


# Compilers

schemas: Callable[[str], list[Any]] = _find("_C._jit_get_schemas_for_operator") or (lambda _: [])
is_dynamo_compiling: Callable[[], bool] = torch.compiler.is_dynamo_compiling
"""Cheaper than `is_compiling`, which is also true in the later stages of compilation."""
is_compiling: Callable[[], bool] = torch.compiler.is_compiling


def is_tracing() -> bool:
    """Say whether a compiler is running the code on stand-ins for tensors."""
    if is_compiling():
        return True
    if not torch._C._len_torch_dispatch_stack():
        return False
    keys = set(torch._C._TorchDispatchModeKey.__members__.values())
    if torch._guards.TracingContext.try_get() is None:  # The program itself runs on fake tensors.
        keys.remove(torch._C._TorchDispatchModeKey.FAKE)
    return any(torch._C._get_dispatch_mode(key) is not None for key in keys)


is_jit_tracing: Callable[[], bool] = _find("_C._is_tracing") or bool


@contextmanager
def untraced() -> Iterator[None]:
    """Keep our own operations out of the user's `jit.trace`."""
    state = _find("_C._get_tracing_state")()
    _find("_C._set_tracing_state")(None)
    try:
        yield
    finally:
        _find("_C._set_tracing_state")(state)


DYNAMO_FRAMES = "torch._dynamo.eval_frame"
DYNAMO_CHOOSE: Target = (DYNAMO_FRAMES, "_callback_from_stance")
DYNAMO_SET: Target = (DYNAMO_FRAMES, "_maybe_set_eval_frame")
DYNAMO_WRAPPERS = {True: "compile_wrapper", False: "_fn"}
"""The functions that switch Dynamo on and off. Each keeps the earlier callback in `prior`."""
COMPILE_BACKENDS: list[Target] = [
    (_find(name), "__init__") for name in ("_TorchCompileWrapper", "_TorchCompileInductorWrapper")
]


def compiles_backward() -> bool:
    """Say whether compiled autograd is on, which would trace any hook into its graph."""
    state = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(state, "compiled_autograd_enabled", False))


def correct_compilers_module_call() -> None:
    """Dynamo notes `Module.__call__` when it is imported, which may be while ours is in place."""
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        noted = namespace.get("unpatched_nn_module_call")
        if getattr(noted, "__module__", "").startswith("graphscope."):
            namespace["unpatched_nn_module_call"] = torch.nn.Module.__call__


def is_compiled(module: torch.nn.Module) -> bool:
    state = vars(module)
    return "dynamo_ctx" in state or "_compiled_call_impl" in state


def is_compiler_output(module: torch.nn.Module) -> bool:
    """Say whether it is a graph that torch.compile runs, rather than one of the user's modules."""
    return type(module).__name__ in ("GraphModule", "<lambda>") and not (
        module._modules or module._parameters
    )


def never_compiled(function: F, *, callees: bool = True) -> F:
    """Keep torch.compile from compiling our function, and what it calls, at a graph break."""
    frames = _find("_C._dynamo.eval_frame")
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if callees else action.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


# The profiler

profiler_is_on: Callable[[], bool] = _find("autograd._profiler_enabled") or bool
profiler_range: Callable[[str], Any] | None = _find("_C._profiler._RecordFunctionFast")
PROFILER_PREPARE: Target = (torch.autograd.profiler.profile, "_prepare_trace")
PROFILER_ENABLE: Target = (torch.autograd.profiler, "_enable_profiler")
prepare_profiler: Callable[..., None] = _find("autograd._prepare_profiler")
PROFILER_CALLS = frozenset(
    _find(f"ops.profiler._record_function_{name}")
    for name in ("enter", "enter_new", "exit", "exit._RecordFunction")
)


_log_operations = _find("_C._autograd._enable_record_function") or bool
_this_thread = threading.local()


@contextmanager
def unprofiled() -> Iterator[None]:
    """Keep our own operations from the profiler, which still records their allocations."""
    if not profiler_is_on() or getattr(_this_thread, "is_unprofiled", False):
        yield
        return
    _this_thread.is_unprofiled = True
    _log_operations(False)
    try:
        yield
    finally:
        _this_thread.is_unprofiled = False
        _log_operations(True)


def hide_log_warnings() -> Callable[[], None]:
    """Keep C++ from logging about memory that predates the profiler; returns the way back."""
    # libc10.so, libc10.dylib or c10.dll
    for library in (Path(torch.__file__).parent / "lib").glob("*c10.[sd]*"):
        with suppress(OSError, ValueError):
            level = ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "FLAGS_caffe2_log_level")
            earlier, level.value = level.value, max(level.value, 2)
            return partial(setattr, level, "value", earlier)
    return lambda: None


def profiler_events(profile: Any) -> list[Any]:
    """Return the roots of a finished profile's raw event tree, far cheaper than `events()`."""
    return list(profile.kineto_results.experimental_event_tree())


def flat_profiler_events(profile: Any) -> list[Any]:
    """List a finished profile's events. Only these have kernels, and lists as arguments."""
    return list(profile.kineto_results.events())


class AllocationProfile:
    """A profile of allocations alone. It slows no operation, and stopping it waits for nothing."""

    use_device = None

    def __enter__(self) -> "AllocationProfile":
        settings = torch.autograd.profiler.profile(use_kineto=True, profile_memory=True)
        config, activities = settings.config(), settings.kineto_activities
        prepare_profiler(config, activities)
        # No scopes would mean all of them, so this names one that only mobile builds use.
        unused = {torch._C._profiler.RecordScope.LITE_INTERPRETER}
        torch._C._autograd._enable_profiler(config, activities, unused)  # type: ignore[call-arg]
        return self

    def __exit__(self, *_: object) -> None:
        self.kineto_results = torch._C._autograd._disable_profiler()


Allocation = tuple[int, str, int | None, int, int]
"""Nanoseconds, device, address, bytes and the device's total. A failure has no address."""

_ALLOCATOR_EVENTS = ("[memory]", "[OutOfMemory]")


def host_allocations(profile: Any) -> Iterator[Allocation]:
    """Read allocations from the event tree, which lacks a device's outside any operation."""
    pending = profiler_events(profile)
    while pending:
        event = pending.pop()
        if (name := event.name) == "[memory]":
            fields = event.extra_fields
            yield event.start_time_ns, "cpu", fields.ptr, fields.alloc_size, fields.total_allocated
        elif name == "[OutOfMemory]":
            yield event.start_time_ns, "cpu", None, 0, 0
        else:
            pending += event.children


def all_allocations(profile: Any) -> Iterator[Allocation]:
    """Read allocations from the trace, which is slow, but has those of devices too."""
    results = profile.kineto_results
    read = _listed_activities if hasattr(results, "trace_activities") else _saved_activities
    for nanoseconds, fields in read(results):
        kind = torch._C._autograd.DeviceType(fields["Device Type"]).name.lower()
        device = kind if kind == "cpu" else f"{kind}:{fields['Device Id']}"
        yield nanoseconds, device, fields.get("Addr"), fields["Bytes"], fields["Total Allocated"]


def _listed_activities(results: Any) -> Iterator[tuple[int, dict[str, int]]]:
    for activity in results.trace_activities():
        if activity.name() in _ALLOCATOR_EVENTS:
            yield activity.timestamp(), json.loads(f"{{{activity.metadata_json()}}}")


def _saved_activities(results: Any) -> Iterator[tuple[int, dict[str, int]]]:
    with TemporaryDirectory() as folder:
        results.save(str(path := Path(folder, "trace.json")))
        trace = json.loads(path.read_text(errors="replace"), strict=False)
    for event in trace["traceEvents"]:
        if event.get("name") in _ALLOCATOR_EVENTS:
            yield trace["baseTimeNanoseconds"] + round(1000 * event["ts"]), event["args"]


_top_saved_tensor_hooks = _find("_C._autograd._top_saved_tensors_default_hooks")


def saves_through_hooks() -> bool:
    """Say whether this thread is inside `saved_tensors_hooks`, as it is in a checkpoint."""
    return _top_saved_tensor_hooks is not None and _top_saved_tensor_hooks(True) is not None
