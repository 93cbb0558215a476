"""Where a command's result goes: the terminal, JSON on standard output, or a file."""

import argparse
import os
from pathlib import Path

from graphscope._data.advice import on_command_line
from graphscope._data.result import Result
from graphscope._run.console import print_json, print_text, save, say

_PICTURE_OPTIONS = ("depth", "focus", "max_nodes", "color")
_PICTURES = (".svg", ".png", ".pdf", ".dot", ".gv", ".html")


def add_output_arguments(parser: argparse.ArgumentParser, suffixes: str) -> None:
    """Add `-o`, for files with these suffixes, and the flags that shape what is printed."""
    parser.add_argument("-o", "--output", metavar="OUT", help=f"save as {suffixes}")
    add_redact_argument(parser)
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--all", action="store_true", help="print every table, not one screen")
    extent.add_argument(
        "--summary", action="store_true", help="with --json, only the verdict, findings and notes"
    )


def add_redact_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--redact`, which `run` takes without the other flags of output."""
    parser.add_argument(
        "--redact", action="store_true", help="leave out source text and absolute paths"
    )


def add_picture_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of a picture as flags."""
    group = parser.add_argument_group("pictures")
    group.add_argument("--depth", type=int, metavar="N", help="open modules this many levels deep")
    group.add_argument("--focus", metavar="MODULE", help="open this module, such as h.7.mlp")
    group.add_argument("--max-nodes", type=int, metavar="N", help="draw at most this many boxes")
    group.add_argument("--color", metavar="BY", help="what to colour by, such as time or memory")


def checked_destination(options: argparse.Namespace) -> Path | None:
    """Return the path given to `-o`. It is checked first, so that no work is done in vain."""
    from graphscope._render.formats import destination

    path = None if options.output is None else writable(destination(options.output))
    if (given := _picture_options(options)) and not (path and path.suffix.lower() in _PICTURES):
        flag = next(iter(given)).replace("_", "-")
        raise ValueError(
            f"--{flag} is for pictures; add -o graph.svg, or .png, .pdf, .dot or .html"
        )
    return path


def report_destination(options: argparse.Namespace, what: str) -> Path | None:
    """Return the path given to `-o`, and refuse the formats that hold a recording."""
    path = checked_destination(options)
    if path is not None and path.name.lower().endswith((".gscope", ".graphml", ".trace.json")):
        raise ValueError(f"cannot save {path}: {what} goes into a report, such as .md or .html")
    return path


def writable(path: Path) -> Path:
    """Return a path, after checking that its folder can be written to."""
    if not os.access(path.resolve().parent, os.W_OK):
        raise PermissionError(f"cannot save {path}: its folder is not writable")
    return path


@on_command_line()
def deliver(result: Result, options: argparse.Namespace, path: Path | None) -> None:
    """Save or print a command's result, as its flags say."""
    from graphscope._file.redact import redacted
    from graphscope._render.document import Summary

    if options.redact:
        result = redacted(result)
    if path is not None:
        save(result, path, **_picture_options(options))
        say(f"saved {path}")
    if options.json:
        print_json(Summary(result) if options.summary else result)
    elif path is None:
        print_text([str(result if options.all else Summary(result)), "\n"])


def _picture_options(options: argparse.Namespace) -> dict[str, object]:
    given = {name: getattr(options, name, None) for name in _PICTURE_OPTIONS}
    return {name: value for name, value in given.items() if value is not None}
