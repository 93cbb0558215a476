"""`graphscope check`."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphscope._cli import output, trials
from graphscope._cli.arguments import add_ignore_argument, add_program_arguments
from graphscope._run import console

if TYPE_CHECKING:
    from graphscope._data.check import Check
    from graphscope._data.recording import Recording
    from graphscope._run.trial import Outcome

SECONDS = 60

SUMMARY = "run a program or read a recording, and fail on a warning or an error"
DESCRIPTION = f"""\
List the findings of a program or of a recording. A program runs with every check on,
until it ends or has trained for {SECONDS} seconds. Epochs that would not fit are shortened,
and nothing that it writes lasts. Everything after its name is passed on to it.

Exits with 0 if it passes, with 1 if there is a warning or an error, and with 2 if it
cannot tell, or on trouble.

  graphscope check train.py --batch-size 8
  graphscope check torchrun --nproc-per-node 2 train.py
  graphscope check --start 300 --keep run.gscope -m package.train
  graphscope check run.gscope --ignore slow_backward --ignore model.py:27"""

_PROGRAM_FLAGS = ("start", "stop_after", "seconds", "keep", "whole_epochs", "write")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (FILE | (SCRIPT | -m MODULE | COMMAND) [ARGUMENT ...])"
    add_program_arguments(parser)
    add_ignore_argument(parser)
    output.add_output_arguments(parser, ".md, .txt, .html or .json")
    program = parser.add_argument_group("for a program")
    program.add_argument("--start", type=int, metavar="N", help="check from step N on")
    program.add_argument(
        "--seconds", type=float, metavar="S", help=f"the budget for training ({SECONDS})"
    )
    program.add_argument(
        "--stop-after", type=int, metavar="N", help="check N steps in a row, however long they take"
    )
    program.add_argument("--keep", metavar="FILE", help="save the recording as this .gscope file")
    trials.add_arguments(program)
    parser.set_defaults(parser=parser)


def execute(options: argparse.Namespace) -> int:
    from graphscope._data.check import capture_failed
    from graphscope._data.ignoring import Silencer

    file = _recording_named(options)
    Silencer(options.ignore)
    path = output.report_destination(options, "a verdict")
    if file is None:
        result = _tried(options)
    else:
        loaded = [_loaded(file)]
        result = _checked(loaded, loaded, options.ignore)
    output.deliver(result, options, path)
    if result.failed and not capture_failed(result.incomplete):
        return console.FOUND
    return console.FINE if result.passed else console.TROUBLE


def _recording_named(options: argparse.Namespace) -> str | None:
    """Return the recording that is to be checked, or None if the words name a program.

    The words after a recording are our own flags, and are parsed into `options`.
    """
    from graphscope._run.program import kind_of

    if options.module is not None:
        return None
    words = options.words[options.words[:1] == ["--"] :]
    if not words:
        options.parser.error("give a script, -m MODULE, a command or a .gscope file")
    if kind_of(words[0]):
        return None
    options.parser.parse_args(words[1:], options)
    if options.words or options.module is not None:
        raise ValueError(f"{words[0]} is no Python script, and only one recording can be checked")
    for flag in _PROGRAM_FLAGS:
        if getattr(options, flag) is not options.parser.get_default(flag):
            raise ValueError(f"--{flag.replace('_', '-')} is for a program, not for a recording")
    return str(words[0])


def _loaded(file: str) -> Recording:
    from graphscope._data.check import is_empty
    from graphscope._ranks.job import load

    recording = load(file)
    if is_empty(recording):
        reason = recording.incomplete or "no graph was built while it was recorded"
        raise ValueError(f"{file} has no steps to check: {reason}")
    return recording


def _tried(options: argparse.Namespace) -> Check:
    """Run the program, and judge what it did."""
    kept = options.keep and output.writable(Path(options.keep).expanduser())
    if kept and kept.suffix.lower() != ".gscope":
        raise ValueError(f"--keep takes the name of a .gscope file, not {options.keep}")
    shortens_epochs = not options.whole_epochs and not options.stop_after
    outcome, changed = _run(options, shortens_epochs=shortens_epochs)
    result = _judged(outcome, options)
    if outcome.may_need_whole_epochs and not result.failed:
        note = f"With shortened epochs, {outcome.failure}. That may be their doing, so"
        console.say(f"{note} it starts again with whole ones.")
        shortened, (outcome, more) = outcome, _run(options, shortens_epochs=False)
        result, changed = _judged(outcome, options), changed | more
        if outcome.failure or outcome.got_past(shortened):
            note += " this verdict is of a second run, with whole ones."
            result = replace(result, notes=(note,))
        else:
            doubt = f"{shortened.failure} when epochs were short, and whole ones did not get as far"
            advice = "To see whether the shortening caused that, raise --seconds."
            text = shortened.crash.text if shortened.crash else None
            result = replace(result, incomplete=doubt, advice=advice, exception=text)
    for number, recording in enumerate(outcome.recordings) if kept else ():
        rank = recording.environment.get("rank", number)
        path = kept.with_suffix(f".rank{rank}.gscope") if len(outcome.reports) > 1 else kept
        console.save(recording, path, redact=options.redact)
        console.say(f"saved {path}")
    return replace(result, changed_files=tuple(sorted(map(str, changed))))


def _run(options: argparse.Namespace, *, shortens_epochs: bool) -> tuple[Outcome, set[Path]]:
    """Start the program once. Return what became of it, and the files that it changed."""
    from graphscope._data.options import check_count
    from graphscope._run.children import cancel_orders
    from graphscope._run.launch import Launch, Version
    from graphscope._run.orders import Orders
    from graphscope._run.program import Program
    from graphscope._run.trial import follow

    trials.check_arguments(options)
    check_count("--start", options.start or 0, least=0)
    if options.stop_after is not None:
        check_count("--stop-after", options.stop_after)
    program = Program.of(options.words, options.module)
    version = Version(program.name, sys.executable, program, Path.cwd(), may_write=options.write)
    orders = Orders(
        {"trial": True, "values": True, "start": options.start or 0},
        options.stop_after,
        seconds=options.seconds or (None if options.stop_after else SECONDS),
        shortens_epochs=shortens_epochs,
    )
    signals: list[int] = []

    def on_signal(number: int) -> None:
        """The first asks for a verdict on what was seen, and the second gives that up."""
        if signals:
            trials.leave(number)
        signals.append(number)

    cancel_orders()
    with trials.on_signals(on_signal), Launch(version, orders, 2 if options.json else 1) as launch:
        outcome = follow(launch, options.timeout, is_interrupted=lambda: bool(signals))
    return outcome, {*launch.changed_files}


def _judged(outcome: Outcome, options: argparse.Namespace) -> Check:
    """Add what only a trial knows to the verdict on its recordings."""
    from graphscope._ranks.job import as_runs

    was_stopped = any(report.was_stopped for report in outcome.reports)
    more = "--stop-after" if options.stop_after and not options.seconds else "--seconds"
    runs = as_runs(outcome.recordings)
    result = _checked(runs, outcome.recordings, options.ignore, more if was_stopped else None)
    if outcome.failure is not None:
        text = outcome.crash.text if outcome.crash else None
        return replace(result, incomplete=outcome.failure, advice=outcome.advice, exception=text)
    if options.start and not outcome.reports:
        return replace(result, incomplete=f"no step ran from step {options.start} on", advice=None)
    return result


def _checked(
    runs: list[Recording], recordings: list[Recording], ignore: list[str], limit: str | None = None
) -> Check:
    """Judge a program by the recordings of its processes, which `runs` has with ranks merged.

    `limit` is the flag that cut it short.
    """
    from graphscope._data.check import Check, is_empty
    from graphscope._data.ignoring import Silencer
    from graphscope._data.recording import step_count
    from graphscope._findings import distinct
    from graphscope._findings.coverage import unchecked
    from graphscope._findings.verdict import doubt_about, seen_in

    findings, ignored = Silencer(ignore).split(distinct(f for run in runs for f in run.findings))
    reason, advice = doubt_about([*runs, *recordings], limit) or (None, None)
    return Check(
        findings=tuple(findings),
        ignored=len(ignored) + len(distinct(finding for run in runs for finding in run.ignored)),
        incomplete=reason,
        advice=advice,
        seen=seen_in(recordings),
        steps=max((step_count(each) for each in recordings if not is_empty(each)), default=0),
        unchecked={kind: why for r in runs for kind, why in unchecked(r).items()},
    )
