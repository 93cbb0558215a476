"""The `--budget` option of `show` and `run`."""

import argparse
import re

_SIZE = re.compile(
    r"(?P<count>\d{1,15}(\.\d+)?) *((?P<prefix>[KMGT])(?P<binary>i)?)?B", re.IGNORECASE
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
