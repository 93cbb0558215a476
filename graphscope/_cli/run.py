"""`graphscope run`."""

import argparse
import os
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

from graphscope._cli import output
from graphscope._cli.arguments import (
    add_budget_argument,
    add_ignore_argument,
    add_program_arguments,
)

SUMMARY = "run a Python program, unedited, and record it"
DESCRIPTION = """\
Run a Python program as `python` would, and record its training steps. The file is
written also after an exception, Ctrl-C, SIGTERM or SIGHUP, and the exit code is the
program's. Everything after the script, module or command is passed on to it.

  graphscope run -o run.gscope train.py --epochs 1
  graphscope run --stop-after 5 train.py
  graphscope run --every 100 --limit 5 -m package.train
  graphscope run -o job.gscope torchrun --nproc-per-node 4 train.py

Each rank of a job, and each child process that trains, writes its own file:
job.rank0.gscope, and so on."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | COMMAND) [ARGUMENT ...]"
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a .gscope file, or any format that `show` saves; without it, train.py gives "
        "train.gscope, and the report is printed too",
    )
    add_program_arguments(parser)
    output.add_redact_argument(parser)
    what = parser.add_argument_group("what to record")
    what.add_argument(
        "--forward",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="watch the forward pass; without it, recording is cheapest but gives no lines",
    )
    what.add_argument("--ops", action="store_true", help="add the forward pass's ATen operations")
    what.add_argument("--gradients", action="store_true", help="add each node's gradient norm")
    what.add_argument(
        "--values", action="store_true", help="add sums of each tensor, to find where runs part"
    )
    what.add_argument("--memory", action="store_true", help="add the memory peak and who holds it")
    add_budget_argument(what)
    what.add_argument("--every", type=int, default=1, metavar="N", help="record each N-th step")
    what.add_argument("--start", type=int, default=0, metavar="N", help="record from step N on")
    what.add_argument("--limit", type=int, metavar="N", help="stop recording after N steps")
    what.add_argument(
        "--overhead",
        type=float,
        metavar="SHARE",
        help="record only as many steps as cost this share of the time, such as 0.02",
    )
    what.add_argument(
        "--stop-after", type=int, metavar="N", help="end the program after N recorded steps"
    )
    add_ignore_argument(what)


def execute(options: argparse.Namespace) -> int:
    from graphscope._render.formats import destination
    from graphscope._run.children import pass_on
    from graphscope._run.destination import Destination
    from graphscope._run.orders import Orders
    from graphscope._run.program import Program
    from graphscope._run.session import Session

    options.memory |= options.budget is not None
    arguments = _record_arguments(options)
    program = Program.of(options.words, options.module)
    unnamed = options.output is None
    path = output.writable(destination(f"{program.name}.gscope" if unnamed else options.output))
    form = {"redact": options.redact, "report": unnamed, "json": options.json}
    target = {"path": str(path), "folder": str(Path.cwd()), "budget": options.budget, **form}
    orders = Orders(arguments, options.stop_after, destination=target, first_process=os.getpid())
    pass_on(orders)
    if program.kind != "command":
        return Session(orders, Destination(**orders.destination)).run(program)
    return _become(program.command(sys.executable))


def _become(command: list[str]) -> int:
    """Have a command take this process's place, so that its signals and exit code are its own."""
    if sys.platform == "win32":
        return subprocess.call(command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    return os.execvp(command[0], command)


def _record_arguments(options: argparse.Namespace) -> dict[str, object]:
    """Return the arguments for `record`, refusing bad ones before the program starts."""
    from graphscope._data.ignoring import Silencer
    from graphscope._data.options import Options, check_count

    for flag in ("ops", "values", "memory"):
        if getattr(options, flag) and not options.forward:
            raise ValueError(f"--{flag} needs the forward pass, so it cannot go with --no-forward")
    if options.stop_after is not None:
        check_count("--stop-after", options.stop_after)
        if options.limit is not None:
            raise ValueError("--stop-after ends the recording too, so leave out --limit")
    Silencer(options.ignore)
    given = vars(options)
    arguments = {part.name: given[part.name] for part in fields(Options) if part.name in given}
    Options(**arguments)
    return {**arguments, "ignore": options.ignore}
