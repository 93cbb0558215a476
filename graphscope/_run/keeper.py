"""Ends every process of one trial, as soon as its own standard input closes.

It runs as a script, in a session of its own. The graphscope command holds the other end of the
pipe, so the trial ends also when the command is killed. Signalling a process group would not do:
torchrun gives each rank its own, and daemons leave theirs.
"""

import sys
import time
from contextlib import suppress

import psutil

MARK = "GRAPHSCOPE_TRIAL"
"""The environment variable that holds the trial's key in all of its processes."""

# A process that is stuck in a driver or on a dead disk may never go.
_PATIENCE_SECONDS = 10


def main() -> None:
    """Read the trial's key until the pipe closes, and then kill every process that has it."""
    key = sys.stdin.read()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while processes := _processes_of(key):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        if time.monotonic() > deadline:  # Only now, since one search of a busy machine may be slow.
            return
        time.sleep(0.01)


def _processes_of(key: str) -> list[psutil.Process]:
    """List the marked processes, each before its children, which may have dropped the mark."""
    found: dict[psutil.Process, None] = {}
    for marked in psutil.process_iter():
        with suppress(psutil.Error):
            if marked not in found and marked.environ().get(MARK) == key:
                found |= dict.fromkeys([marked, *marked.children(recursive=True)])
    return [process for process in found if not _cleans_up(process)]


def _cleans_up(process: psutil.Process) -> bool:
    """Return whether it is Python's or torch's helper that frees shared memory and then ends."""
    with suppress(psutil.Error):
        line = " ".join(process.cmdline())
        return "from multiprocessing.resource_tracker " in line or line == "torch_shm_manager"
    return False


if __name__ == "__main__":
    main()
