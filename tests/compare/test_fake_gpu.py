"""The logic of timing on a device, on a clock whose every reading is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import graphscope as gs
from graphscope._capture.probes.host_reads import HostReads
from graphscope._compare.recorded_calls import is_host_bound
from graphscope._compare.stopwatch import time_call
from tests.compare.support import FakeGpu, Kernel


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu()
    monkeypatch.setattr("graphscope._compare.stopwatch.perf_counter", lambda: gpu.now)
    monkeypatch.setattr("graphscope._compare.rounds.perf_counter", lambda: gpu.now)
    monkeypatch.setattr("graphscope._compare.stopwatch.wait_for_devices", gpu.wait)
    return gpu


def program(gpu, forward=(20, 1), backward=((60, 2),), reads=False):
    weight = torch.ones(3, requires_grad=True)

    def step():
        x = weight
        for costs in backward:
            x = Kernel.apply(x, gpu, forward, costs)
        if reads:
            gpu.wait()
            x.sum().item()
        x.sum().backward()

    return step


def test_queued_forward_work_is_not_billed_to_backward(gpu):
    times = time_call(program(gpu))
    assert (times.forward, times.backward, times.step) == (21, 62, 83)
    assert (times.host_forward, times.host_backward) == (1, 2)


def test_work_queued_before_the_call_is_not_billed_to_it(gpu):
    gpu.launch(1000, 0)
    assert time_call(program(gpu)).forward == 21


def test_a_read_in_forward_does_not_change_the_verdict_on_backward(gpu):
    result = gs.compare(program(gpu), program(gpu, reads=True), seconds=10_000)
    assert (result.backward.verdict, result.backward.seconds) == ("same", (62, 62))


def test_passes_add_up_and_what_follows_the_last_is_neither_phase(gpu):
    one_pass = program(gpu)

    def step():
        one_pass()
        one_pass()
        gpu.launch(7, 0)

    assert time_call(step)[:3] == (42, 124, 173)


def test_a_recomputed_forward_belongs_to_backward(gpu):
    x = torch.ones(3, requires_grad=True)

    def step():
        checkpoint(Kernel.apply, x, gpu, (20, 0), (60, 0), use_reentrant=True).sum().backward()

    assert time_call(step)[:2] == (20, 80)


def on_cuda(step, kernel_seconds=None):
    nodes, operations = step.nodes, None
    if kernel_seconds is not None:
        kernels = np.full(len(nodes), kernel_seconds / len(nodes))
        nodes = replace(nodes, measures=replace(nodes.measures, kernel_seconds=kernels))
        operations = step.operations
    return replace(step, device="cuda:0", nodes=nodes, operations=operations)


@pytest.mark.parametrize(
    ("costs", "kernel_seconds", "reads", "expected"),
    [
        ((1, 30), 2, False, True),
        ((30, 1), 60, False, False),
        ((30, 1), 60, True, False),
        ((1, 30), None, False, True),
        ((30, 1), None, False, False),
        ((1, 30), None, True, None),
    ],
)
def test_host_bound_means_that_the_gpu_waits(gpu, costs, kernel_seconds, reads, expected):
    function = program(gpu, costs, [costs], reads)
    with gs.record(ops=True) as rec:
        function()
    times = time_call(function)
    assert is_host_bound(on_cuda(rec.steps[0], kernel_seconds), times) is expected
    assert is_host_bound(rec.steps[0], times) is None


def test_the_report_says_host_bound_and_lists_the_lines_that_wait(gpu, monkeypatch):
    describe = HostReads.describe
    monkeypatch.setattr(HostReads, "describe", lambda *a: replace(describe(*a), device="cuda:0"))
    result = gs.compare(program(gpu, reads=True), program(gpu, (1, 30), [(1, 30)]), seconds=0.01)
    text = str(result)
    assert "B is host-bound" in text
    assert "A is host-bound" not in text
    assert "x.sum().item()" in text.partition("force a synchronisation")[2]
    assert result.sides[1].host_backward_seconds == 30
