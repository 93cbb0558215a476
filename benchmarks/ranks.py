"""`graphscope ranks`, and merging a job, on up to 1,024 files: linear time and level memory.

python -m benchmarks.ranks [merge | ranks]
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import torch

import graphscope as gs
from benchmarks import workloads
from graphscope._ranks import compare_ranks
from graphscope._ranks.job import merged
from graphscope._ranks.rank import ranks_of
from tests.distributed import jobs

FEW, MANY = 128, 1024
ODD_RANK = 1
# Linear time keeps the cost of a file level. Memory that kept every graph would grow 8 times.
MOST_TIME_RATIO, MOST_MEMORY_RATIO = 1.25, 2.0


def recorded(**changes):
    model, forward = workloads.gpt2(thin=True, **changes)
    with gs.record(model) as rec:
        for _ in range(5):
            forward().backward()
    return rec.steps


def write_job(folder, usual, odd):
    """Each rank has a file of its own, made from one of two real recordings."""
    return [
        gs.Recording(
            odd if rank == ODD_RANK else usual, environment={"rank": rank, "world_size": MANY}
        ).save(folder / f"job.rank{rank}.gscope")
        for rank in range(MANY)
    ]


def report_on(files):
    job = compare_ranks(files)
    assert [group.ranks for group in job.groups[1:]] == [(ODD_RANK,)]
    return str(job)


def merge(files):
    job = merged(ranks_of(files))
    assert all(step.values for step in job.steps)


def seconds_for(work, files):
    began = time.process_time()
    work(files)
    return time.process_time() - began


def peak_bytes_for(work, files):
    tracemalloc.start()
    work(files)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def misses(work, usual, odd):
    """Measure the work on few files and on many, and return whether it misses a target."""
    with tempfile.TemporaryDirectory() as folder:
        files = write_job(Path(folder), usual, odd)
        work(files[:2])  # Imports are no part of either figure.
        times = [seconds_for(work, part) for part in (files[:FEW], files)]
        peaks = [peak_bytes_for(work, part) for part in (files[:FEW], files)]
    print(f"{work.__name__}: {len(usual)} steps of {len(usual[-1].nodes):,} nodes a rank")
    for count, seconds, peak in zip((FEW, MANY), times, peaks, strict=True):
        print(f"{count:>5,} files  {seconds:6.2f} s  peak allocated {peak / 1e6:5.1f} MB")
    time_ratio, memory_ratio = (times[1] / MANY) / (times[0] / FEW), peaks[1] / peaks[0]
    print(f"time a file, {MANY:,} over {FEW}: {time_ratio:.2f}× (at most {MOST_TIME_RATIO}×)")
    print(f"peak memory, {MANY:,} over {FEW}: {memory_ratio:.2f}× (at most {MOST_MEMORY_RATIO}×)")
    return time_ratio > MOST_TIME_RATIO or memory_ratio > MOST_MEMORY_RATIO


def main():
    torch.set_num_threads(1)
    missed = []
    if sys.argv[1:] != ["ranks"]:
        missed.append(misses(merge, *(jobs.recorded(name).steps for name in ("one", "own-count"))))
    if sys.argv[1:] != ["merge"]:
        missed.append(misses(report_on, recorded(), recorded(extra_op_in=7)))
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
