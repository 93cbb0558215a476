"""A progress bar for whoever is watching, and silence for logs and pipes."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress

_REDRAW_SECONDS = 0.2


@contextmanager
def progress_bar(title: str, seconds: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the seconds spent. Without `seconds`, show only the title."""
    if not getattr(sys.stderr, "isatty", bool)():
        yield lambda _: None
        return
    clock = (BarColumn(), "{task.completed:.0f} s of up to {task.total:.3g} s") if seconds else ()
    bar = Progress(
        title,
        *clock,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,  # A drawing thread would take its time out of the measurements.
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, drawn = bar.add_task(title, total=seconds), time.monotonic()

    def show(spent: float) -> None:
        nonlocal drawn
        if time.monotonic() - drawn > _REDRAW_SECONDS:
            bar.update(task, completed=spent, refresh=True)
            drawn = time.monotonic()

    with bar:
        yield show
