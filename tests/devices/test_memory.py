"""Each device has its own peak, and recording it waits for none."""

import gc

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture import torch_private
from tests.memory.support import NARROW, ROWS, WIDE, WIDTH, Net, held, memory_of, recorded, training
from tests.support.allocations import checkpointed

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _no_garbage():
    """A device's total counts what earlier tests left, which must not go in the midst of one."""
    gc.collect()


@pytest.mark.parametrize("reader", ["_listed_activities", "_saved_activities"])
def test_it_counts_all_that_the_device_holds_and_never_waits(pretend, monkeypatch, reader):
    monkeypatch.setattr(torch_private, "_listed_activities", getattr(torch_private, reader))
    model, step = training(device="cuda")
    untouched = torch.empty(1_000_000, device="cuda")
    gc.collect()
    before, waits = pretend.allocated_bytes(), pretend.counts().waits
    with gs.record(model, memory=True) as rec:
        for _ in range(3):
            step()
    assert pretend.counts().waits == waits
    for memory in (each.memory for each in rec.steps):
        assert (memory.device, memory.start_bytes) == ("cuda:0", before)
        assert held(memory.at_peak, "other") >= untouched.nbytes
        assert held(memory.at_peak, "saved activations", "hidden = self.up(x)") == 4 * WIDE
    with pretend.capacity(memory.peak_bytes):
        step()
    with pretend.capacity(memory.peak_bytes - 1), pytest.raises(torch.OutOfMemoryError):
        step()


def test_each_device_has_its_own_peak():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    first, second = nn.Linear(WIDTH, WIDTH).to("cuda:0"), Net().to("cuda:1")
    x = torch.ones(ROWS, WIDTH, device="cuda:0")
    memory = memory_of([first, second], lambda: second(first(x).to("cuda:1")).backward())
    small, large = (memory.devices[f"cuda:{index}"] for index in range(2))
    assert large is memory
    assert large.peak_bytes - large.start_bytes > 8 * WIDE
    assert NARROW <= small.peak_bytes - small.start_bytes < WIDE
    assert "Memory on cuda:0 peaks" in str(memory)
    assert "Memory on cuda:1 peaks" in str(memory)


def test_a_plan_fits_a_device_that_was_too_small(pretend):
    model, step = training(device="cuda")
    pretend.cost(0.01, "aten::addmm")
    memory = memory_of(model, step)
    budget = memory.start_bytes + int(0.7 * (memory.peak_bytes - memory.start_bytes))
    plan = memory.plan(budget)
    assert plan.added_seconds >= 0.019 * len(plan.paths)
    with pretend.capacity(budget):
        with checkpointed(model, plan.paths):
            step()
        with pytest.raises(torch.OutOfMemoryError) as caught:
            recorded(model, step)
    assert "on cuda:0: " in caught.value.__notes__[0]
    assert "bent = hidden.sin()" in caught.value.__notes__[0]
