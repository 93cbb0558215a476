"""Runs a script in a process of its own, forked from one that has already imported torch."""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path


def run_forked(script, folder):
    """Return the script's exit code, standard output and standard error."""
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    multiprocessing.set_forkserver_preload(["torch", "torch._dynamo"])
    outputs = [folder / "stdout.txt", folder / "stderr.txt"]
    process = context.Process(target=_run, args=(Path(script), folder, outputs))
    process.start()
    process.join()
    return process.exitcode, *(path.read_text(encoding="utf-8") for path in outputs)


def _run(script, folder, outputs):
    import torch

    torch.set_num_threads(1)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    os.chdir(folder)
    sys.argv, sys.path[0] = [str(script)], str(script.parent)
    runpy.run_path(str(script), run_name="__main__")
