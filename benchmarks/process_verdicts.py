"""How often `graphscope compare` cries wolf across processes, and finds a 10% slowdown.

    python -m benchmarks.process_verdicts [--trials 100]

Each trial runs two scripts, which train the programs of `benchmarks.verdicts` for ever. The slower
one has 17 blocks instead of 15: with the fixed costs of a step, that is about 10% more time, and
the table gives the ratio that was measured. A false alarm is a "slower" or "faster" for any phase.
A slowdown is found if `--fail-on slower` would fail.

The bias of a process is estimated from identical programs: it is the spread of the whole step's
ratio over the first 120 rounds, which all come from one pair of processes. A comparison takes
one to two minutes.
"""

import argparse
import io
import math
import sys
from contextlib import redirect_stderr
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import torch

from graphscope._compare.pair import compare_versions
from graphscope._compare.statistics import judge
from graphscope._run.launch import Version
from graphscope._run.program import Program

MOST_FALSE_ALARMS, FEWEST_FOUND = 0.02, 0.90
BLOCKS, MORE_BLOCKS = 15, 17
SECONDS, TIMEOUT = 30, 300

SCRIPT = """\
import sys
sys.path.insert(0, {root!r})
import torch
from benchmarks import verdicts
torch.set_num_threads(1)
model, forward = verdicts.{program}({blocks})
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
while True:
    optimizer.zero_grad()
    forward().backward()
    optimizer.step()
"""


def compared(program, blocks):
    with TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        versions = []
        for name, count in (("old", BLOCKS), ("new", blocks)):
            root, file = str(Path(__file__).parent.parent), Path(folder, f"{name}.py")
            file.write_text(SCRIPT.format(root=root, program=program, blocks=count))
            script = Program.of([str(file)], None)
            versions.append(Version(name, sys.executable, script, Path(folder)))
        return compare_versions(versions, SECONDS, TIMEOUT)


def trial(program, blocks):
    """Whether a change was reported, the ratio, that of one pair of processes, and the starts."""
    result = compared(program, blocks)
    timings = (result.forward, result.backward, result.step)
    reported = "slower" in result.changes if blocks > BLOCKS else any(t.differs for t in timings)
    one_pair = judge(*(samples[:120] for samples in result.step.samples)).ratio
    facts = reported, result.step.ratio, one_pair, result.scripts[0].starts
    print(program, blocks, *facts, file=sys.stderr, flush=True)
    return facts


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=100, help="comparisons for each row")
    trials = parser.parse_args().trials
    programs = islice(cycle(("dense", "convolutions", "recurrence")), trials)
    results = [(trial(program, BLOCKS), trial(program, MORE_BLOCKS)) for program in programs]

    print(f"Changes reported in {trials} comparisons. torch {torch.__version__}, one thread.\n")
    print("| Pair | Ratio | Reported | Target | Starts, mean |\n| --- | ---: | ---: | --- | ---: |")
    missed = False
    for pair, rows in zip(("identical", "10% slower"), zip(*results, strict=True), strict=True):
        reported, ratios, _, starts = zip(*rows, strict=True)
        rate, is_same = fmean(reported), pair == "identical"
        met = rate <= MOST_FALSE_ALARMS if is_same else rate >= FEWEST_FOUND
        missed |= not met
        target = f"≤ {MOST_FALSE_ALARMS:.0%}" if is_same else f"≥ {FEWEST_FOUND:.0%}"
        cells = [pair, f"{median(ratios):.3f}", sum(reported)]
        cells += [f"{target}: {'met' if met else 'MISSED'}", f"{fmean(starts):.1f}"]
        print(f"| {' | '.join(map(str, cells))} |")
    biases = sorted(abs(math.log(same[2])) for same, _ in results)
    print(f"\nBias of one pair of processes: median {median(biases):.1%}, most {biases[-1]:.1%}.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
