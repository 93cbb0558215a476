"""Tells the user's own code from libraries."""

import inspect
import sys
from functools import cache, partial
from pathlib import Path

from graphscope._data.location import Location

_STANDARD_LIBRARY = inspect.__file__.removesuffix("inspect.py")
_NEVER = frozenset({"python", "torch", "graphscope"})


class OwnCode:
    """All but the standard library and installed packages, except the one that holds `function`."""

    def __init__(self, function: object) -> None:
        self._home = _file_of(function)
        self._package = _library_of(self._home) if self._home else None

    def __call__(self, file: str) -> bool:
        if file == "<string>":  # Also the methods that dataclasses and named tuples generate.
            return file == self._home
        library = _library_of(file)
        return library is None or (library == self._package and library not in _NEVER)


@cache
def _library_of(file: str) -> str | None:
    """Name the package that holds a file. Torch and graphscope may run from their source trees."""
    for name in ("graphscope", "torch"):
        if name in sys.modules and Path(file).is_relative_to(sys.modules[name].__path__[0]):
            return name
    is_pythons = file.startswith(("<eval_with_key>", _STANDARD_LIBRARY))
    return Location(file, 0).package or ("python" if is_pythons else None)


def _file_of(function: object) -> str | None:
    while isinstance(function, partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    for candidate in (getattr(owner, "forward", None), function, type(function).__call__):
        if callable(candidate) and (code := getattr(inspect.unwrap(candidate), "__code__", None)):
            return str(code.co_filename)
    return None
