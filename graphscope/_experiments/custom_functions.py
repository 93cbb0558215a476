"""Tries each custom Function and custom operator against finite differences, on real arguments.

A Function is known by the node that it leaves in a backward graph. Its `forward` is then wrapped
for one step, to copy the arguments. That sees even calls through an `apply` that was bound early.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import count
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.overrides import TorchFunctionMode

from graphscope._capture import Context, Pass, call_name, tensors_in, torch_private, unobserved
from graphscope._compare.random_state import RandomState
from graphscope._data.experiments import Derivative, Untested
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._experiments.experiment import CopiedArguments, Experiment
from graphscope._experiments.finite_differences import FiniteDifferences
from graphscope._experiments.isolation import restore_globals_later, restore_later

# A rule may be wrong for some shapes or options only, so calls that differ in them are each tried.
_MOST_CALLS = 3

_JUMPING = frozenset({
    "round", "floor", "ceil", "trunc", "sign", "sgn", "heaviside", "argmax", "argmin", "bucketize",
    "bernoulli", "multinomial", "fake_quantize_per_tensor_affine",
    "fake_quantize_per_channel_affine",
})  # fmt: skip
_CASTS = frozenset({"to", "type", "char", "byte", "short", "int", "long"})


@dataclass
class _Watched:
    """A Function whose `forward` is wrapped."""

    function: Any
    name: str
    backward: Callable[..., Any]
    backward_at: Location | None
    calls: dict[object, tuple[Location | None, CopiedArguments]] = field(default_factory=dict)
    unwrap: ExitStack = field(default_factory=ExitStack)


class CustomFunctions(Experiment):
    """Finds the Functions in each graph, copies a few of their calls, and measures those."""

    gives = "the test of custom backward functions"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seen: set[object] = set()
        self._waiting: list[_Watched] = []

    def before_pass(self, run: Pass) -> None:
        for kind in run.graph.kinds:
            if not issubclass(kind, BackwardCFunction):
                continue
            function = torch_private.function_of(kind)
            name, backward = torch_private.written_backward(function)
            # By its code, since a class that is defined inside a function is new in each call.
            code = getattr(backward, "__code__", None)
            if code and (name, code) not in self._seen and not _is_torchs(backward):
                self._seen.add((name, code))
                self._waiting.append(_Watched(function, name, backward, self._line_of(backward)))
                self._wrap(self._waiting[-1])

    def run(self) -> None:
        for watched in [watched for watched in self._waiting if watched.calls]:
            self._waiting.remove(watched)
            watched.unwrap.close()
            for number, (location, arguments) in enumerate(watched.calls.values()):
                trial = partial(self._derivative, watched, location, arguments)
                places = watched.backward_at, location
                self.attempt("derivative", watched.name, places, trial, variant=number)

    def finish(self) -> None:
        for watched in self._waiting:
            watched.unwrap.close()
            watched.calls.clear()

    def facts(self) -> Iterable[Fact]:
        yield from super().facts()
        for watched in self._waiting:
            locations = tuple(filter(None, [watched.backward_at]))
            yield Untested("derivative", watched.name, locations, "no later step called it again")

    def _line_of(self, function: Callable[..., Any]) -> Location | None:
        """Return the line of a function's `def`, which comes after those of its decorators."""
        code = function.__code__
        for number in count(code.co_firstlineno):
            line = self.context.lines.traced([(code.co_filename, number)], None)
            if line is None or not (line.source or "").startswith("@"):
                break
        return line

    def _wrap(self, watched: _Watched) -> None:
        function, original = watched.function, watched.function.forward

        @wraps(original)
        def forward(*args: Any, **kwargs: Any) -> Any:
            if not torch_private.is_tracing() and len(watched.calls) < _MOST_CALLS:
                self._note_call(watched, args, kwargs)
            return original(*args, **kwargs)

        if "forward" in vars(function):
            watched.unwrap.callback(setattr, function, "forward", vars(function)["forward"])
        else:
            watched.unwrap.callback(delattr, function, "forward")
        function.forward = staticmethod(forward)

    def _note_call(self, watched: _Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        has_context = bool(args) and isinstance(args[0], FunctionCtx)
        with suppress(Exception), unobserved():  # The program's own call must go on.
            tensors = tensors_in((args, kwargs))
            if any(tensor.requires_grad for tensor in tensors):
                options = [arg for arg in args if isinstance(arg, int | str)]
                line = self.context.lines.here()
                key = line, *map(torch_private.shape_of, tensors), *options
                if key not in watched.calls:
                    watched.calls[key] = line, CopiedArguments(args[has_context:], kwargs)

    def _derivative(
        self, watched: _Watched, location: Location | None, arguments: CopiedArguments
    ) -> Derivative:
        """Measure the derivative of one call, and whether its forward jumps."""

        def outputs(tensors: Sequence[Tensor]) -> list[Tensor]:
            self.check_time()
            with RandomState():
                result = arguments.call(watched.function.apply, tensors)
            return [output for output in tensors_in(result) if output.is_floating_point()]

        with ExitStack() as undo:
            restore_later(undo, watched.function)
            restore_globals_later(undo, watched.function.forward)
            restore_globals_later(undo, watched.backward)
            with _Jumps() as jumps:
                outputs(arguments.tensors)
            point = FiniteDifferences(outputs, arguments.tensors, arguments.require_grad)
            locations = tuple(filter(None, (watched.backward_at, location)))
            inputs = tuple(point.inputs())
            rounds = jumps.seen or point.is_quantised()
            return Derivative(watched.name, locations, inputs, rounds, point.is_linear())


def _is_torchs(function: object) -> bool:
    return str(function.__module__).startswith("torch.")


class _Jumps(TorchFunctionMode):
    """Notices calls of the functions whose results jump."""

    seen = False

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), call_name(function).rstrip("_")
        is_cast = name in _CASTS and isinstance(result, Tensor)
        self.seen |= name in _JUMPING or (is_cast and _is_fine(args[0]) and not _is_fine(result))
        return result


def _is_fine(tensor: Tensor) -> bool:
    """Return whether its type is a float of 16 bits or more."""
    return tensor.is_floating_point() and tensor.itemsize > 1
