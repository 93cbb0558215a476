"""`graphscope diff`."""

import argparse
from dataclasses import replace

from graphscope._cli import output
from graphscope._data.side_names import telling_parts
from graphscope._run import console

SUMMARY = "show what changed between two recordings"
DESCRIPTION = """\
Show what changed from the graph of A to the graph of B. Each stands for its last
step that ran backward. If both were recorded with --values, it first says where
their numbers part. Exits with 0 if they are the same, 1 if the graphs or the values
differ, and 2 if it cannot tell, or on trouble.

  graphscope diff before.gscope after.gscope
  graphscope diff before.gscope after.gscope -o diff.svg
  graphscope diff run.gscope run.gscope --steps 0 1"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a .gscope file, or a .gv file from torchviz")
    parser.add_argument("b", metavar="B", help="the file to compare it with")
    output.add_output_arguments(parser, ".html, .svg, .png, .pdf, .dot, .md, .txt or .json")
    parser.add_argument(
        "--steps", type=int, nargs=2, metavar=("M", "N"), help="step M of A against step N of B"
    )
    output.add_picture_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from graphscope._data.edits import has_no_graph
    from graphscope._data.ranks import doubt_about_ranks
    from graphscope._data.recording import numbered_step
    from graphscope._interop.diff import diff
    from graphscope._ranks.job import load

    path = output.checked_destination(options)
    files = [options.a, options.b]
    if options.steps is None:
        result = diff(*files)
    else:
        runs, names = [*map(load, files)], telling_parts(*files)
        steps = [*map(numbered_step, runs, options.steps)]
        named = zip(names, steps, strict=True)
        result = diff(*steps, names=[f"{name} step {step.index}" for name, step in named])
        if doubt := doubt_about_ranks(runs, names):  # The steps' values lack those ranks' share.
            result = replace(result, doubt=doubt, divergence=None)
    output.deliver(result, options, path)
    if not result.identical or (result.divergence is not None and result.divergence.found):
        return console.FOUND
    is_open = has_no_graph(result) if result.divergence is None else result.divergence.found is None
    return console.TROUBLE if is_open or result.doubt else console.FINE
