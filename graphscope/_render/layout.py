"""Runs Graphviz: the system's `dot` where there is one, else the copy inside pygraphviz."""

import os
import shutil
import subprocess
import threading
from functools import cache

INSTALL = (
    "Install Graphviz (`apt install graphviz`, `brew install graphviz`, "
    "`conda install graphviz` or `winget install graphviz`)"
)
# The library keeps its parser and its layout in global variables.
_LIBRARY = threading.Lock()


class GraphvizError(RuntimeError):
    """Neither `dot` nor pygraphviz could draw the graph."""


def lay_out(source: str, file_format: str) -> bytes:
    """Draw DOT source as "svg", "png", "pdf" or "json". Its `layout` attribute is obeyed."""
    failures = []
    for name, draw in (("dot", _with_program), ("pygraphviz", _with_library)):
        try:
            return draw(source, file_format)
        except (ImportError, OSError, ValueError) as error:
            failures.append(f"{name}: {error}")
    raise GraphvizError("; ".join(failures))


def _with_program(source: str, file_format: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise FileNotFoundError("not on the PATH")
    run = subprocess.run([program, f"-T{file_format}"], input=source.encode(), capture_output=True)
    if run.returncode or not run.stdout:
        complaint = run.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise OSError(complaint or f"drew nothing (exit status {run.returncode})")
    return run.stdout


def _with_library(source: str, file_format: str) -> bytes:
    with _LIBRARY:
        _load_fonts_quietly()
        return _draw(source, file_format)


def _draw(source: str, file_format: str) -> bytes:
    import pygraphviz

    graph = pygraphviz.AGraph(string=source)
    # `draw` counts the nodes only to print a warning about more than 1,000.
    graph.number_of_nodes = lambda: 0
    try:
        return bytes(graph.draw(format=file_format, prog="dot"))
    finally:
        graph.close()


@cache
def _load_fonts_quietly() -> None:
    """The fontconfig inside pygraphviz complains, once, about the settings of a newer system."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        standard_error = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            _draw("digraph { a }", "svg")
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
