"""Finds the code that describes each kind of result."""

import pkgutil
from collections.abc import Iterator
from functools import singledispatch
from importlib import import_module

from graphscope._data.advice import worded
from graphscope._render.document import Block, Note


@singledispatch
def reporter(result: object) -> Iterator[Block]:
    """Yield the blocks of a report. Each file in `reports/` registers its kind of result here."""
    raise TypeError(f"there is no report for a {type(result).__name__}")


def report(result: object) -> list[Block]:
    """List the blocks of a result's report, with its advice worded for the reader."""
    package = import_module("graphscope._render.reports")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return [
        Note(worded(part.text)) if isinstance(part, Note) else part for part in reporter(result)
    ]
