"""How large the pictures of the workloads are, and how folding scales.

python -m benchmarks.pictures
"""

import json
import time
import tracemalloc
from tempfile import TemporaryDirectory

import torch

import graphscope as gs
from benchmarks import workloads
from graphscope._render.layout import lay_out
from graphscope._render.pictures import picture
from graphscope._render.view import fold

ROUNDS = 5
MILLION_NODE_STEPS = 66_667


def step_of(workload):
    model, forward = workload
    with gs.record(model) as recording:
        forward().backward()
    return recording.steps[-1]


def lstm_diff(steps):
    edited = workloads.lstm(steps, extra_op_at=steps // 2)
    return gs.diff(step_of(workloads.lstm(steps)), step_of(edited))


def sizes():
    gpt2 = gs.diff(step_of(workloads.gpt2()), step_of(workloads.gpt2(extra_op_in=7)))
    lstm = lstm_diff(1000)
    results = {
        "GPT-2 diff": gpt2,
        "LSTM diff": lstm,
        "GPT-2 step": gpt2.before,
        "LSTM step": lstm.before,
        "encoder step": step_of(workloads.encoder()),
        "200,000-deep chain": step_of(workloads.chain()),
    }
    print("| Picture (target for the diffs: 60 boxes, 2,500 pt a side) | Boxes | Points |")
    print("|---|---:|---:|")
    for name, result in results.items():
        layout = json.loads(lay_out(picture(result).source, "json"))
        boxes = sum("pos" in part for part in layout["objects"])
        width, height = map(float, layout["bb"].split(",")[2:])
        print(f"| {name} | {boxes} | {width:,.0f} × {height:,.0f} |")


def seconds_to_fold(result):
    start = time.process_time()
    assert fold(result).links
    return time.process_time() - start


def scaling():
    small, large = lstm_diff(500), lstm_diff(5000)
    print("\n| Ten times the nodes (target: 15 times the time) | Ratio |\n|---|---:|")
    for name, pair in {"diff": (small, large), "step": (small.after, large.after)}.items():
        rounds = [[seconds_to_fold(result) for result in pair] for _ in range(ROUNDS)]
        few, many = map(min, zip(*rounds, strict=True))
        print(f"| Folding the LSTM {name}, 500 to 5,000 iterations | {many / few:.1f}× |")


def memory():
    diff = lstm_diff(MILLION_NODE_STEPS)
    print("\n| A million nodes (target: 2 GB) | Peak allocated while drawing |\n|---|---:|")
    for name, result in {"diff": diff, "step": diff.after}.items():
        with TemporaryDirectory() as folder:
            tracemalloc.start()
            result.save(f"{folder}/picture.svg")
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        print(f"| The LSTM {name} | {peak / 1e6:,.0f} MB |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    sizes()
    scaling()
    memory()
