"""What watching costs where there is little to learn: `python -m benchmarks.light`.

Each figure is CPU time under graphscope over the plain CPU time of the same work.
"""

import copy
import importlib
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import graphscope as gs
from benchmarks import workloads
from graphscope._capture import outer_recording_paused


def classify(model, shape):
    """Three epochs of a hundred iterations, each followed by validation."""
    train, valid = (
        DataLoader(TensorDataset(torch.randn(n, *shape), torch.randint(10, (n,))), 32, shuffle=True)
        for n in (3200, 640)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model.train()
        for x, y in train:
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            sum((model(x).argmax(1) == y).sum().item() for x, y in valid)


def perceptron():
    classify(nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 10)), [784])


def convolutions():
    blocks = [(nn.Conv2d(n, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU()) for n in (3, 16)]
    classify(nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(784, 10)), [3, 32, 32])


def transformer():
    layers = [nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(2)]
    classify(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 32, 10)), [16, 32])


def rollout():
    policy = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 2))
    for _ in range(10_000):
        torch.distributions.Normal(policy(torch.randn(3))[0], 1).rsample().item()


def moving_average():
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(25)))
    average = copy.deepcopy(model)
    for _ in range(10):
        model(torch.randn(4, 16)).square().mean().backward()
        for key in average.state_dict():
            average.state_dict()[key].lerp_(model.state_dict()[key], 0.01)


def preparing_data():
    """Fill a table sample by sample, before there is a model."""
    numbers, sums = torch.rand(50_000, 30), torch.zeros(50_000)
    for row in range(len(sums)):
        first, second = np.random.choice(30, size=2, replace=False)
        sums[row] = numbers[row, first] + numbers[row, second]


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def in_a_process(work, *command):
    """The CPU time of some work in a process of its own, and the wall time of the whole command."""
    words = [sys.executable, *command, "-m", "benchmarks.light", work.__name__]
    began = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    inside = float(re.search(r"CPU seconds: ([\d.]+)", done.stdout + done.stderr)[1])
    return np.array([inside, time.perf_counter() - began])


def under(command, work):
    """Both of those times under a command, over the plain ones: the medians of three pairs."""
    with tempfile.TemporaryDirectory() as folder:
        words = ("-m", "graphscope", command, "-o", str(Path(folder, "report.md")))
        return np.median([in_a_process(work, *words) / in_a_process(work) for _ in range(3)], 0)


def tiny_iterations():
    """Twenty steps of a recurrent cell of width 8, with an update: about a millisecond."""
    cell, rows = nn.RNNCell(8, 8), torch.randn(20, 2, 8)
    optimizer = torch.optim.SGD(cell.parameters(), lr=1e-3)

    def forward():
        optimizer.step()
        optimizer.zero_grad()
        state = None
        for row in rows:
            state = cell(row, state)
        return state.square().mean()

    return cell, forward


def on_a_budget(workload, seconds):
    """The cost of one long run, which pauses five times a second for as many plain steps."""
    _, forward = workload()

    def steps(count):
        return cpu_seconds(lambda: [forward().backward() for _ in range(count)])

    steps(1)
    count, plain, watched = math.ceil(0.2 / steps(1)), 0.0, 0.0
    with gs.record(overhead=0.02):
        while plain < seconds:
            watched += steps(count)
            with outer_recording_paused():
                plain += steps(count)
    return watched / plain


WORKS = {
    perceptron: "check",
    convolutions: "check",
    transformer: "check",
    rollout: "check",
    preparing_data: "check",
    moving_average: "run",
}
BUDGETED = {workloads.gpt2: 60, workloads.encoder: 60, workloads.lstm: 60, tiny_iterations: 10}


def main():
    torch.set_num_threads(1)
    if sys.argv[1:]:
        work = next(work for work in WORKS if work.__name__ == sys.argv[1])
        importlib.import_module("torch._dynamo")  # The first optimizer would import it.
        print(f"CPU seconds: {cpu_seconds(work):.3f}", flush=True)
        return
    for work, command in WORKS.items():
        inside, whole = under(command, work)
        print(f"{work.__name__} under {command}: {inside:.2f}×, the command {whole:.2f}×")
    for workload, seconds in BUDGETED.items():
        print(f"{workload.__name__} with overhead=0.02: {on_a_budget(workload, seconds):.3f}×")


if __name__ == "__main__":
    main()
