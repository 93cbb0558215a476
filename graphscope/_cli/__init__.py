"""The `graphscope` command. Each subcommand has a file, and imports what it needs when it runs."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from graphscope._cli import check, compare, diff, doctor, ranks, run, show
from graphscope._data.version import __version__
from graphscope._run.console import TROUBLE, say

_JSON = "print JSON, not a report"
_EXAMPLES = """\
examples:
  graphscope check train.py
  graphscope run -o before.gscope train.py --epochs 1
  graphscope show before.gscope -o report.html
  graphscope diff before.gscope after.gscope
  graphscope compare --git main . train.py

`graphscope COMMAND --help` says more. Only running a program needs torch."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help(sys.stderr)
        return TROUBLE
    try:
        return int(options.execute(options))
    except KeyboardInterrupt:
        if options.command == "run":
            raise  # The program's own, which ends the process as it would under `python`.
        return 130
    except (OSError, ValueError) as error:
        say(f"error: {error}")
    except MemoryError:
        say("error: out of memory; try a machine with more, or record fewer steps")
    except Exception:  # A bug of ours must not exit with 1, which means "different".
        traceback.print_exc()
    return TROUBLE


def _parser() -> argparse.ArgumentParser:
    """Build the parser of the command and of all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="graphscope",
        description="git diff for PyTorch's autograd: record a training step, compare it with\n"
        "another, and find the line that explains the difference.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"graphscope {__version__}")
    parser.add_argument("--json", action="store_true", help=_JSON)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for module in (run, show, diff, compare, check, ranks, doctor):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.SUMMARY,
            description=module.DESCRIPTION,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        # Without SUPPRESS, the default would undo a --json that stands before the command.
        command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=_JSON)
        command.set_defaults(execute=module.execute)
    return parser
