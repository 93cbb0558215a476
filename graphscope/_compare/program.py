"""The user's callables: their names, their errors, and whether two of them are really one."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import ClassVar, Protocol, TypeVar

from graphscope._data.side_names import own_names

T = TypeVar("T")

StepFunction = Callable[[], object]


class Runner(Protocol):
    """One side of a comparison: a callable in this process, or a program in another."""

    @property
    def name(self) -> str: ...

    @property
    def starts(self) -> int:
        """How often its process has been started."""

    def run(self, measure: Callable[[StepFunction], T]) -> T:
        """Give `measure` a function that runs the next step. It and its result may be pickled."""


@dataclass(frozen=True)
class Program:
    """A callable whose errors say which one it is."""

    function: StepFunction
    name: str
    position: str
    starts: ClassVar[int] = 1

    def run(self, measure: Callable[[StepFunction], T]) -> T:
        return measure(self)

    def __call__(self) -> object:
        try:
            return self.function()
        except Exception as error:
            raise self._named(error) from error

    def _named(self, error: Exception) -> Exception:
        """Name the side in an error, keeping its type so that the user's `except` still fits."""
        summary = f"{type(error).__name__}: {error}".removesuffix(": ")
        message = f"{self.name} (the {self.position} side) raised {summary}"
        if isinstance(error, StopIteration):
            return RuntimeError(f"{message}. It is called many times, so give it a fixed batch.")
        try:
            named = type(error)(message)
            return named if self.name in str(named) else RuntimeError(message)
        except Exception:  # Its constructor wants more than a message.
            return RuntimeError(message)


def programs(a: StepFunction, b: StepFunction, names: Sequence[str] | None) -> list[Program]:
    check_callable(a, "compare()'s first argument")
    check_callable(b, "compare()'s second argument")
    first, second = own_names(a, b) if names is None else _checked(names)
    return [Program(a, first, "first"), Program(b, second, "second")]


def check_callable(function: object, subject: str) -> None:
    expected = f"{subject} must be a function that runs one step when called with no arguments"
    if not callable(function):
        raise TypeError(
            f"{expected}, not a {type(function).__name__}. Pass `step` rather than `step()`; "
            "recordings and tensors go to gs.diff()."
        )
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"{expected}, but calling a generator or async function runs nothing.")


def same_function(a: object, b: object) -> bool:
    """Return whether two callables, partials or closures run one code on the same objects."""
    return a is b or _ingredients(a) == _ingredients(b)


def _ingredients(function: object) -> list[object]:
    if isinstance(function, partial):
        keywords = {name: id(value) for name, value in function.keywords.items()}
        return [_ingredients(function.func), *map(id, function.args), keywords]
    if inspect.ismethod(function):
        return [_ingredients(function.__func__), id(function.__self__)]
    if not isinstance(function, FunctionType):
        return [id(function)]
    code = function.__code__
    try:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that has no value yet.
        return [id(function)]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    objects = (function.__globals__, *captured, *defaults)
    return [code.co_code, repr(code.co_consts), code.co_names, *map(id, objects)]


def _checked(names: Sequence[str]) -> tuple[str, str]:
    expected = f'names must be two different strings, such as ("old", "new"), not {names!r}'
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise TypeError(expected)
    if len(names) != 2 or names[0] == names[1] or not all(names):
        raise ValueError(expected)
    return names[0], names[1]
