"""Whether a run's time goes to the right phase and line: `python -m benchmarks.bottlenecks`.

Ten training loops each have one planted bottleneck, and time their own phases. The recorded
figures are set against those timers in an unrecorded run, and each predicted gain against the
run with the fix made.
"""

import argparse
import importlib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table
from torch import nn
from torch.utils.data import DataLoader

import graphscope as gs

BATCH, ITERATIONS = 16, 120


def read_file():
    time.sleep(0.002)  # planted: reading


def decode():
    return sum(number * number for number in range(25_000))  # planted: decoding


def draw_batch():
    time.sleep(0.03)  # planted: own loader
    return torch.randn(BATCH, 256)


def drawn_in_turn():
    return (draw_batch() for _ in range(ITERATIONS))


def drawn_ahead():
    with ThreadPoolExecutor(1) as thread:
        yield from thread.map(lambda _: draw_batch(), range(ITERATIONS))


def send_log(model):
    time.sleep(0.03)  # planted: logging


def save(model):
    with tempfile.TemporaryDirectory() as folder:
        torch.save([torch.empty(8_000_000)], Path(folder, "state.pt"))  # planted: saving


AVERAGES = [torch.zeros(256, 256) for _ in range(1500)]


def average(model):
    for mean in AVERAGES:
        mean.lerp_(model[0].weight.data, 0.01)  # planted: averaging


def rarely(action):
    """The action, taken only every twentieth time."""
    calls = itertools.count()
    return lambda model: next(calls) % 20 or action(model)


def smooth(hidden):
    return torch.linalg.matrix_exp(hidden.detach().repeat(32, 2) / 99)[0, 0] * 0  # planted: forward


class SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.03)  # planted: backward
        return gradient


class SlowOptimizer(torch.optim.SGD):
    def step(self):
        time.sleep(0.03)  # planted: optimizer


class Samples:
    def __init__(self, count, work):
        self.count, self.work = count, work

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.work()
        return torch.ones(256)


def nothing(*_):
    return 0


@dataclass(frozen=True)
class Loop:
    """A sound training loop, in which each field can plant a bottleneck."""

    per_sample: object = nothing
    workers: int = 0
    own_loader: object = None
    in_forward: object = nothing
    slow_backward: bool = False
    optimizer: type = torch.optim.SGD
    in_update: object = nothing
    afterwards: object = nothing
    validation_batches: int = 0
    around_step: object = nullcontext
    spent: Counter = field(default_factory=Counter, init=False)

    def run(self):
        """Train, and return the seconds by phase."""
        model = nn.Sequential(nn.Linear(256, 256), *(nn.Linear(256, 256) for _ in range(24)))
        optimizer = self.optimizer(model.parameters(), lr=1e-3)
        samples = Samples(BATCH * ITERATIONS, self.per_sample)
        loader = DataLoader(samples, BATCH, num_workers=self.workers)
        batches = self.own_loader() if self.own_loader else loader
        self.spent.clear()
        last = time.perf_counter()
        for number, x in enumerate(batches):
            last = self.lap("data", last)
            with self.around_step(model):
                hidden = model(x)
                hidden = SlowGradient.apply(hidden) if self.slow_backward else hidden
                loss = hidden.square().mean() + self.in_forward(hidden)
                last = self.lap("forward", last)
                loss.backward()
                last = self.lap("backward", last)
                optimizer.step()
                optimizer.zero_grad()
                self.in_update(model)
                last = self.lap("update", last)
                self.afterwards(model)
            last = self.lap("other", last)
            if self.validation_batches and number % 20 == 19:
                self.validate(model)
                last = self.lap("evaluation", last)
        return dict(self.spent)

    def validate(self, model):
        model.eval()
        with torch.no_grad():
            for _ in range(self.validation_batches):
                model(torch.ones(512, 256))  # planted: validation
        model.train()

    def lap(self, phase, last):
        now = time.perf_counter()
        self.spent[phase] += now - last
        return now


LOOPS = {
    "reading": Loop(per_sample=read_file),
    "decoding": Loop(per_sample=decode),
    "own loader": Loop(own_loader=drawn_in_turn),
    "forward": Loop(in_forward=smooth),
    "backward": Loop(slow_backward=True),
    "optimizer": Loop(optimizer=SlowOptimizer),
    "averaging": Loop(in_update=average),
    "logging": Loop(afterwards=send_log),
    "saving": Loop(afterwards=save),
    "validation": Loop(validation_batches=20),
}
# What following the advice changes, where that is not the number of workers.
FIXES = {
    "own loader": {"own_loader": drawn_ahead},
    "averaging": {"in_update": rarely(average)},
    "saving": {"afterwards": rarely(save)},
    "validation": {"validation_batches": 10},
}


def shares(phases):
    whole = sum(seconds for phase, seconds in phases.items() if phase != "start-up")
    return {phase: phases[phase] / whole for phase in phases if phase != "start-up"}


def promised(fix, seconds_now):
    """The seconds that a finding's advice says would be saved in the whole run."""
    number, unit = re.search(r"(?:about|up to) ([\d.]+) (m?s)", fix).groups()
    seconds = float(number) / (1000 if unit == "ms" else 1)
    if "take about" in fix:
        return seconds_now - seconds * ITERATIONS
    return seconds * ITERATIONS if "an iteration" in fix else seconds


def gain(name, recording, plain_seconds):
    """The predicted gain over that of really following the advice, if there is any."""
    advice = [finding.fix for finding in recording.findings if finding.kind == "slow_loop"]
    if not advice:
        return ""
    workers = re.search(r"num_workers=(\d+)", advice[0])
    fixed = replace(LOOPS[name], **{"workers": int(workers[1])} if workers else FIXES[name])
    predicted = promised(advice[0], recording.time.training_seconds)
    return f"{predicted / (plain_seconds - sum(fixed.run().values())):.2f}×"


def row_of_graphscope(name):
    loop = LOOPS[name]
    plain = Counter(loop.run())
    with gs.record() as recording:
        watched = loop.run()
    plain.update(loop.run())
    truth, found = shares(plain), shares(recording.time.phases)
    worst = max(abs(found[phase] - truth.get(phase, 0)) for phase in found)
    first = next(line for line in recording.time.lines if line.phase != "start-up")
    is_planted = first.location.source.endswith(f"# planted: {name}")
    return (
        f"{100 * worst:.1f}",
        "planted" if is_planted else str(first.location),
        gain(name, recording, plain.total() / 2),
        f"{sum(watched.values()) / (plain.total() / 2):.2f}×",
    )


def row_of_peers(name):
    """Each peer's first verdict and its cost, from runs in processes of their own."""

    def run(*command):
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        said = done.stdout + done.stderr
        return said, float(re.search(r"Seconds: ([\d.]+)", said)[1])

    script = [sys.executable, __file__, name]
    _, plain = run(*script)
    traceml = run("traceml", "run", __file__, "--args", name, "--traceml")
    doctor = run("train-doctor", "profile", "--echo", "--steps=1000", "--", *script)
    for (said, seconds), verdict in (traceml, r"Verdict: (.+?)  "), (doctor, r"1\. \[(\w+)\]"):
        yield "".join(re.findall(verdict, said)[:1]) or "none"
        yield f"{seconds / plain:.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", nargs="?", choices=LOOPS, help="only run this loop, unrecorded")
    parser.add_argument("--peers", action="store_true", help="try traceml-ai and train-doctor")
    parser.add_argument("--traceml", action="store_true", help="mark out the steps, as it needs")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.loop:
        loop = LOOPS[arguments.loop]
        if arguments.traceml:
            traceml = importlib.import_module("traceml_ai")
            traceml.init(mode="auto")
            loop = replace(loop, around_step=traceml.trace_step)
        print(f"Seconds: {sum(loop.run().values())}", flush=True)
        return
    Loop().run()
    if arguments.peers:
        row, columns = row_of_peers, ("traceml-ai", "cost", "train-doctor", "cost")
    else:
        row = row_of_graphscope
        columns = "worst phase, in points", "first line", "predicted gain", "cost"
    table = Table("bottleneck", *columns)
    for name in LOOPS:
        table.add_row(name, *row(name))
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
