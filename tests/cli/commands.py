"""Starts graphscope, or plain Python, as a user's shell would."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

# It only guards against a hang.
PATIENCE = 900
GRAPHSCOPE = ("-m", "graphscope")
# With these torchrun picks its own port, since another test could take one that was picked for it.
OWN_PORT = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")


def environment(**more):
    inherited = {k: v for k, v in os.environ.items() if k not in ("RANK", "WORLD_SIZE")}
    return inherited | {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"} | more


@contextmanager
def started(folder, *arguments, **variables):
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def python(folder, *arguments, **variables):
    """The exit code, standard output and standard error."""
    with started(folder, *arguments, **variables) as process:
        out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err


def wait_for(condition, *processes):
    """Return the condition's first true result. The processes must run until then."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
