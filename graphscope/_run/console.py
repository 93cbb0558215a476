"""What graphscope itself prints, saves and exits with, also from inside a program's process."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphscope._data.advice import on_command_line
from graphscope._data.result import Result

FINE, FOUND, TROUBLE = 0, 1, 2


@on_command_line()
def save(result: Result, path: Path, **options: object) -> None:
    """Save a result, with errors in words for the command line."""
    from graphscope._render.layout import GraphvizError

    try:
        result.save(path, **options)
    except GraphvizError as error:
        raise ValueError(str(error)) from None
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"cannot save {path}: {error.strerror}") from None


def print_json(result: Result) -> None:
    """Print a result as JSON on standard output."""
    from graphscope._render.exports.json import json_text

    print_text(json_text(result))


def say(message: str) -> None:
    """Print a line of graphscope's own on stderr, which the program may have closed or replaced."""
    from graphscope._data.words import printable

    lines = "\n".join(map(printable, message.split("\n")))
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"graphscope: {lines}\n")
        sys.stderr.flush()


def flush_streams() -> None:
    """Write out what the program has printed, before its process ends without Python's help."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def print_text(pieces: Iterable[str]) -> None:
    """Print on standard output, for as long as anyone reads it."""
    try:
        sys.stdout.writelines(pieces)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough, and the exit code still stands.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
