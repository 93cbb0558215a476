"""The arguments that several commands share, apart from those of output and of trials."""

import argparse
import re

_SIZE = re.compile(
    r"(?P<count>\d{1,15}(\.\d+)?) *((?P<prefix>[KMGT])(?P<binary>i)?)?B", re.IGNORECASE
)


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    """Add what names a program: `module` gets the words after `-m`, and `words` any others."""
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does"
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def add_ignore_argument(parser: argparse._ActionsContainer) -> None:
    """Add `--ignore`, which collects a list."""
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="WHAT",
        help="leave out findings by kind, file or file:line; may be repeated",
    )


def add_budget_argument(parser: argparse._ActionsContainer) -> None:
    """Add `--budget`, which is parsed into bytes."""
    parser.add_argument(
        "--budget",
        type=_bytes,
        metavar="SIZE",
        help="say how to keep the memory peak within this size, such as 24GB or 22GiB",
    )


def _bytes(text: str) -> int:
    """Parse a size such as "24GB". A bare number is refused, since 24 would mean gigabytes."""
    if (size := _SIZE.fullmatch(text.strip())) is None:
        raise argparse.ArgumentTypeError(f"give a size with its unit, such as 24GB, not {text!r}")
    power = " KMGT".index((size["prefix"] or " ").upper())
    return round(float(size["count"]) * float(1024 if size["binary"] else 1000) ** power)
