"""The flags and the handling of signals that `check` and `compare` share."""

import argparse
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from graphscope._run.termination import ENDING_SIGNALS

TIMEOUT = 300.0

_SIGNALS = (signal.SIGINT, *ENDING_SIGNALS)


def add_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT,
        metavar="S",
        help=f"the longest wait for a backward pass ({TIMEOUT:g})",
    )
    parser.add_argument(
        "--whole-epochs", action="store_true", help="never end a DataLoader's epoch early"
    )
    parser.add_argument(
        "--write", action="store_true", help="let the program's writes reach your files"
    )


def check_arguments(options: argparse.Namespace) -> None:
    """Refuse a budget or a timeout that is no positive number."""
    for name in ("seconds", "timeout"):
        if (seconds := getattr(options, name)) is not None and not 0 < seconds < math.inf:
            raise ValueError(f"--{name} must be positive and finite, not {seconds}")


@contextmanager
def on_signals(answer: Callable[[int], object]) -> Iterator[None]:
    """Call `answer` with the number of each signal that would end the command."""
    before = {n: signal.getsignal(n) for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, lambda number, _: answer(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def leave(number: int) -> NoReturn:
    """Unwind the stack, and let no further signal interrupt the cleaning up."""
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)
