"""`graphscope show`."""

import argparse

from graphscope._cli import output
from graphscope._cli.arguments import add_budget_argument
from graphscope._data.result import Result
from graphscope._run import console

SUMMARY = "print a recording, or convert it to a picture, a page or data"
DESCRIPTION = """\
Print a recording: its findings, and its time and saved memory by line and module.

  graphscope show run.gscope
  graphscope show run.gscope -o report.html
  graphscope show run.gscope --flow -o flow.svg
  graphscope show run.gscope --budget 24GB
  graphscope show run.gscope --redact -o shareable.gscope"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .gscope file")
    output.add_output_arguments(
        parser, ".html, .svg, .png, .pdf, .dot, .md, .txt, .json, .graphml, .trace.json or .gscope"
    )
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--step", type=int, metavar="N", help="only this step; -1 is the last")
    part.add_argument(
        "--flow", action="store_true", help="only gradient and update sizes, by layer and step"
    )
    add_budget_argument(part)
    output.add_picture_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from graphscope._data.recording import numbered_step
    from graphscope._ranks.job import load

    path = output.checked_destination(options)
    recording = load(options.file)
    result: Result = recording
    if options.flow:
        result = recording.gradient_flow()
    elif options.budget is not None:
        result = recording.ways_to_fit(options.budget)
    elif options.step is not None:
        result = numbered_step(recording, options.step)
    output.deliver(result, options, path)
    return console.FINE
