"""`graphscope doctor`."""

import argparse
import faulthandler
import json
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphscope._run import console

if TYPE_CHECKING:
    import torch

SUMMARY = "check that recording works on this machine's device"
DESCRIPTION = """\
Train small models on this machine's device, with and without recording, and print versions and
results to paste into a bug report. It takes up to a minute.

Exits with 0 if all is well, 1 if a check failed, and 2 if one could not be made.

  graphscope doctor
  graphscope doctor --device cuda:1"""

# A check that takes this long hangs, and the stacks of all threads will say where.
_PATIENCE_SECONDS = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1; by default, the first GPU")


def execute(options: argparse.Namespace) -> int:
    try:
        from graphscope._capture import environment
    except ImportError as error:
        raise ValueError(f"doctor needs torch: {error}") from None
    from graphscope._cli.doctor_checks import checks_for, chosen_device

    def show(line: str) -> None:
        """Print at once, so that a crash leaves the results so far."""
        if not options.json:
            console.print_text([line, "\n"])

    device = chosen_device(options.device)
    versions, results = {**environment(), "device": str(device)}, []
    show(", ".join(f"{name} {value}" for name, value in versions.items()))
    for name, check in checks_for(device).items():
        verdict, detail = _outcome(check, device)
        results.append({"check": name, "verdict": verdict, "detail": detail})
        show(f"{verdict:<11}  {name}: {detail}")
    if options.json:
        console.print_text([json.dumps({"environment": versions, "checks": results}), "\n"])
    verdicts = {result["verdict"] for result in results}
    if "FAILED" in verdicts:
        return console.FOUND
    return console.FINE if verdicts == {"ok"} else console.TROUBLE


def _outcome(check: "Callable[[torch.device], str]", device: "torch.device") -> tuple[str, str]:
    """Run a check, and return its verdict with what it saw."""
    from graphscope._cli.doctor_checks import CannotTell, Failure

    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True, file=sys.__stderr__ or 2)
    try:
        return "ok", check(device)
    except CannotTell as reason:
        return "cannot tell", str(reason)
    except Failure as failure:
        return "FAILED", str(failure)
    except Exception:
        return "FAILED", traceback.format_exc().strip()
    finally:
        faulthandler.cancel_dump_traceback_later()
