"""Keeps the calls that an experiment makes from having any effect on the program."""

import inspect
import io
import sys
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from graphscope._capture import outer_recording_unaware, refusing_side_effects, torch_private
from graphscope._compare.random_state import RandomState

# Some models write to their weights in forward, so all weights are copied to the host first.
MOST_WEIGHT_BYTES = 4 * 2**30
# Any other tensor that is larger than this holds data, rather than a state that forward updates.
_MOST_STATE_BYTES = 16 * 2**20


class Untestable(Exception):
    """An experiment cannot be carried out. The message says why, as a clause about "it"."""


@contextmanager
def eager_with_gradients() -> Iterator[None]:
    """Switch gradients on and torch.compile off, and put the random state back at the end."""
    # Compiled code would hide its lines and modules. Asking for a stance would import Dynamo.
    may_compile = "torch._dynamo" in sys.modules
    with (
        RandomState(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.compiler.set_stance("force_eager") if may_compile else nullcontext(),
    ):
        yield


@contextmanager
def isolated() -> Iterator[None]:
    """Hide the block from the recording, the terminal and the other processes of a job."""
    with (
        outer_recording_unaware(),
        eager_with_gradients(),
        warnings.catch_warnings(),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        refusing_side_effects(Untestable),
    ):
        warnings.simplefilter("ignore")
        yield


def restore_later(undo: ExitStack, owner: Any, names: Collection[str] | None = None) -> None:
    """Have `undo` put back the attributes of a module or class, or these names of a dict.

    What lists, dicts, sets and generators hold is put back too, as is a tensor that gets written.
    """
    if isinstance(owner, type):
        values = {name: value for name, value in vars(owner).items() if name[:2] != "__"}
        for name, value in values.items():
            undo.callback(_reset_attribute, owner, name, value)
    elif names is not None:
        values = {name: owner[name] for name in names if name in owner}
        undo.callback(owner.update, values)
    else:
        values = dict(vars(owner))
        undo.callback(_refill, vars(owner), _contents(values))
    for value in values.values():
        if isinstance(value, list | dict | set | deque):
            undo.callback(_refill, value, _contents(value))
        elif isinstance(value, torch.Generator):
            undo.callback(value.set_state, value.get_state())
        elif isinstance(value, Tensor) and _may_be_state(value):
            _restore_values_later(undo, value)


def restore_globals_later(undo: ExitStack, function: Callable[..., Any]) -> None:
    """Have `undo` put back the global variables that a function names, such as a counter."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if inspect.isfunction(function) and not str(function.__module__).startswith("torch."):
        restore_later(undo, function.__globals__, function.__code__.co_names)


@contextmanager
def model_preserved(model: nn.Module) -> Iterator[None]:
    """Put a model's weights and gradients back at the end, and keep its hooks from seeing calls."""
    weights = {id(weight): weight for weight in torch_private.all_parameters(model)}.values()
    modules = [module for _, module in torch_private.submodules(model)]
    if any(map(torch_private.is_sharded, modules)) or not all(
        torch_private.has_memory(weight) for weight in weights
    ):
        raise Untestable("its weights are sharded, or are no ordinary tensors")
    if any(isinstance(module, torch_private.SCRIPT_MODULES) for module in modules):
        raise Untestable("the state inside TorchScript cannot be put back")
    if sum(weight.nbytes for weight in weights) > MOST_WEIGHT_BYTES:
        raise Untestable("its weights are too large to copy")
    with ExitStack() as undo:
        for weight in weights:
            undo.callback(setattr, weight, "grad", weight.grad)
            undo.callback(setattr, weight, "data", weight.data)
            _restore_values_later(undo, weight)
            weight.grad = None
        for hooks in map(torch_private.forward_hooks, modules):
            undo.callback(hooks.update, dict(hooks))
            hooks.clear()
        for kind in {type(module) for module in modules}:
            restore_globals_later(undo, kind.forward)
        yield


def _may_be_state(tensor: Tensor) -> bool:
    is_small = torch_private.has_memory(tensor) and tensor.nbytes <= _MOST_STATE_BYTES
    return is_small and not (tensor.requires_grad or tensor.is_inference())


def _restore_values_later(undo: ExitStack, tensor: Tensor) -> None:
    # A graph that still awaits its backward may have saved the tensor, along with its version.
    undo.enter_context(torch_private.keeping_version(tensor))
    alias = tensor.data
    values = alias.to("cpu", copy=True)

    def restore() -> None:
        if not torch.allclose(alias.cpu(), values, rtol=0, atol=0, equal_nan=True):
            alias.copy_(values)

    undo.callback(restore)


def _reset_attribute(owner: type, name: str, value: object) -> None:
    if vars(owner).get(name) is not value:
        setattr(owner, name, value)


def _contents(container: Any) -> list[Any]:
    """Return the items of a container, or a dict's keys and values in turn."""
    return [*chain(*container.items())] if isinstance(container, dict) else [*container]


def _refill(container: Any, contents: list[Any]) -> None:
    if [*map(id, _contents(container))] == [*map(id, contents)]:
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)
