"""Parses the program's source files, for the few things that only its syntax shows."""

import ast
import linecache
from functools import lru_cache


def syntax_of(file: str) -> ast.Module:
    """Return a file's syntax tree, which is empty if the source is missing or cannot be parsed."""
    return _parsed("".join(linecache.getlines(file)))


@lru_cache(maxsize=8)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
