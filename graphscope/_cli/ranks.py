"""`graphscope ranks`."""

import argparse
import glob
from pathlib import Path

from graphscope._cli import output
from graphscope._run import console

SUMMARY = "compare the ranks of a distributed job"
DESCRIPTION = """\
Group the ranks of a job by graph, diff the odd ones against the majority, list the
parameters that only some ranks use, and show stragglers and missing ranks. Exits with
0 if all graphs are the same, 1 if they differ, and 2 if it cannot tell, as when a
rank is missing, or on trouble.

  graphscope run -o job.gscope torchrun --nproc-per-node 4 train.py
  graphscope ranks job.gscope"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="one .gscope file a rank, a pattern, or a folder"
    )
    output.add_output_arguments(parser, ".md, .txt, .html or .json")


def execute(options: argparse.Namespace) -> int:
    from graphscope._ranks import compare_ranks

    path = output.checked_destination(options)
    files = {file.resolve(): file for name in options.files for file in _files(name)}
    result = compare_ranks([*files.values()])
    output.deliver(result, options, path)
    if not result.identical:
        return console.FOUND
    return console.TROUBLE if result.unseen else console.FINE


def _files(name: str) -> list[Path]:
    """List the files that a name stands for: itself, a job's ranks, a folder's, or a pattern's.

    Windows leaves patterns to the program, and "job.gscope" stands for the files made of it.
    """
    from graphscope._ranks.job import files_of_job

    path = Path(name)
    if path.is_file():
        return files_of_job(path) or [path]
    if path.is_dir():
        found = [*path.glob("*.rank*.gscope")] or [*path.glob("*.gscope")]
    else:
        found = files_of_job(path) or [*map(Path, glob.glob(name))]  # noqa: PTH207
    if not found:
        raise FileNotFoundError(f"cannot load {name}: there is no such file, or it holds no ranks")
    return sorted(found)
