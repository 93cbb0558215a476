"""`graphscope compare`."""

from __future__ import annotations

import argparse
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from graphscope._cli import output, trials
from graphscope._cli.arguments import add_program_arguments
from graphscope._data.side_names import telling_parts
from graphscope._run import console

if TYPE_CHECKING:
    from graphscope._data.comparison import Comparison
    from graphscope._data.edits import Diff
    from graphscope._run.launch import Version
    from graphscope._run.program import Program

SUMMARY = "run two scripts, commands, commits or environments side by side, and compare them"
DESCRIPTION = """\
Run two versions of an unedited program, a step of each in turn, and report what differs:
the graph, the numbers, the time, the memory and the findings. Nothing that they write
lasts, and they are stopped when there is an answer.

  graphscope compare old.py new.py --batch-size 8
  graphscope compare --git main . train.py          (`.` is the working tree)
  graphscope compare --python old/bin/python new/bin/python train.py
  graphscope compare --commands "python train.py" "torchrun --nproc-per-node 2 train.py"
  git bisect run graphscope compare --git v1.2 . --fail-on slower train.py

Exits with 0 if nothing changed, 1 if something did, 125 if a side cannot run or there
is no answer, and 2 on other trouble."""

CANNOT_TELL = 125  # `git bisect run` skips the commit.
_LONGEST_NAME = 24
_CHANGES = ("graph", "values", "slower", "memory")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [options] OLD.py NEW.py [ARGUMENT ...]\n"
        "       %(prog)s [options] (--git | --python) OLD NEW PROGRAM [ARGUMENT ...]\n"
        "       %(prog)s [options] --commands OLD NEW"
    )
    pair = {"nargs": 2, "metavar": ("OLD", "NEW")}
    parser.add_argument("--git", **pair, help="run the script at two revisions")  # type: ignore[arg-type]
    parser.add_argument("--python", **pair, help="run it under two interpreters")  # type: ignore[arg-type]
    parser.add_argument("--commands", **pair, help="run two command lines, quoted as for a shell")  # type: ignore[arg-type]
    add_program_arguments(parser)
    parser.add_argument(
        "--fail-on",
        action="extend",
        type=lambda words: words.split(","),
        metavar="WHAT",
        help=f"exit with 1 only for {', '.join(_CHANGES)}; may be repeated",
    )
    parser.add_argument(
        "--seconds", type=float, default=30, metavar="S", help="the most to spend on timing (30)"
    )
    trials.add_arguments(parser)
    output.add_output_arguments(parser, ".md, .html, .svg, .png, .pdf, .dot, .txt or .json")
    output.add_picture_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from graphscope._run.children import cancel_orders
    from graphscope._run.process import CannotRun

    _check(options)
    path = output.report_destination(options, "a comparison")
    cancel_orders()
    try:
        with trials.on_signals(trials.leave), ExitStack() as trees:
            versions = _versions(options, trees)
            from graphscope._compare.pair import compare_versions  # It loads torch.

            limits = options.seconds, options.timeout
            result = compare_versions(versions, *limits, shortens_epochs=not options.whole_epochs)
    except CannotRun as error:
        console.say(f"error: {error}")
        return CANNOT_TELL
    output.deliver(result, options, path)
    return _exit_code(result, options.fail_on)


def _exit_code(result: Comparison | Diff, fail_on: list[str] | None) -> int:
    """Return the exit code. Time often stays open, so only `--fail-on` demands an answer on it."""
    from graphscope._data.comparison import answers

    answered = answers(result)
    if any(answered[name] for name in fail_on or _CHANGES):
        return console.FOUND
    if unanswered := [name for name in fail_on or ["values"] if answered[name] is None]:
        console.say(f"cannot tell whether this changed: {', '.join(unanswered)}")
        return CANNOT_TELL
    return console.FINE


def _check(options: argparse.Namespace) -> None:
    if sys.platform == "win32":
        raise ValueError("compare needs Linux or macOS; on Windows, use WSL or gs.compare()")
    for word in options.fail_on or ():
        if word not in _CHANGES:
            raise ValueError(f"cannot fail on {word!r}: give {', '.join(_CHANGES)}")
    trials.check_arguments(options)


def _versions(options: argparse.Namespace, trees: ExitStack) -> list[Version]:
    from graphscope._run.launch import Version

    programs = _programs(options)
    pythons = [_interpreter(name) for name in options.python or [sys.executable] * 2]
    names = _names(options, programs)
    sides = zip(names, pythons, programs, strict=True)
    versions = [Version(*side, Path.cwd(), may_write=options.write) for side in sides]
    return _at_revisions(versions, options.git, trees) if options.git else versions


def _programs(options: argparse.Namespace) -> list[Program]:
    from graphscope._run.program import Program

    if options.commands:
        if options.words or options.module is not None or options.python:
            raise ValueError(
                "--commands takes two whole command lines, each in quotes, and no more"
            )
        lines = map(shlex.split, options.commands)
        return [Program.of(words, None, must_exist=not options.git) for words in lines]
    if options.git or options.python:
        # The script may exist only at the revisions.
        program = Program.of(options.words, options.module, must_exist=not options.git)
        if options.python and program.kind == "command":
            raise ValueError(f"{program.target} picks its own interpreter; use --commands instead")
        return [program] * 2
    words = options.words[options.words[:1] == ["--"] :]
    if options.module is not None or len(words) < 2 or words[1].startswith("-"):
        raise ValueError("give two scripts, or --git OLD NEW or --python OLD NEW and then one")
    if any(word.endswith(".gscope") for word in words[:2]):
        raise ValueError("compare runs programs; for recordings, use `graphscope diff`")
    return [Program.of([script, *words[2:]], None) for script in words[:2]]


def _interpreter(name: str) -> str:
    """Find an interpreter, or that of an environment. A link stays, as it makes the environment."""
    found = shutil.which(name) or shutil.which(str(Path(name, "bin", "python")))
    if found is None:
        raise ValueError(f"cannot run {name}: it is neither an interpreter nor an environment")
    return str(Path(found).absolute())


def _names(options: argparse.Namespace, programs: list[Program]) -> list[str]:
    if options.git:
        old, new = ("working tree" if name == "." else name for name in options.git)
    elif options.commands:
        old, new = _telling_words(*([p.target, *p.arguments] for p in programs))
    else:
        paths = options.python or [program.target for program in programs]
        old, new = telling_parts(*paths, whole=not options.python)
    return [old, new] if old != new else [f"{old} (old)", f"{new} (new)"]


def _telling_words(old: list[str], new: list[str]) -> list[str]:
    """Name two command lines by the words in which they differ, if those are few."""
    own = [[w for w in words if w not in other] for words, other in ((old, new), (new, old))]
    names = [" ".join(Path(word).name for word in words) for words in own]
    is_telling = all(0 < len(name) <= _LONGEST_NAME for name in names)
    return names if is_telling else ["OLD", "NEW"]


def _at_revisions(versions: list[Version], revisions: list[str], trees: ExitStack) -> list[Version]:
    from dataclasses import replace

    from graphscope._run.process import CannotRun
    from graphscope._run.revisions import (
        WORKING_TREE,
        checked_out,
        commit_of,
        working_tree,
    )

    root = working_tree()
    commits = [
        None if name == WORKING_TREE else commit_of(root, name, side)
        for name, side in zip(revisions, ("OLD", "NEW"), strict=True)
    ]
    placed = []
    for version, commit in zip(versions, commits, strict=True):
        program = version.program
        script = Path(program.target).resolve() if program.kind == "script" else None
        try:
            tree = trees.enter_context(checked_out(root, commit, script)) if commit else root
        except ValueError as error:
            raise CannotRun(version.name, f"git cannot check it out: {error}") from None
        folder = tree / Path.cwd().relative_to(root)
        folder.mkdir(parents=True, exist_ok=True)
        if script is not None:
            own = tree / script.relative_to(root) if script.is_relative_to(root) else script
            if not own.exists():
                raise CannotRun(version.name, f"it has no {program.target}")
            program = replace(program, target=str(own))
        placed.append(
            replace(version, program=program, folder=folder, tree=tree, working_tree=root)
        )
    return placed
