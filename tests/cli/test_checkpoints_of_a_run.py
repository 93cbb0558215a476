"""A run saves its changed graphs before it might be killed, without a write for every step."""

import time

import pytest
import torch

from graphscope._run.checkpointer import CHECKPOINT_STEPS, Checkpointer


@pytest.fixture
def kept():
    """The checkpoints of a recording that lasts as long as the test."""
    checkpoints = []
    checkpointer = Checkpointer({}, checkpoints.append)
    yield checkpoints
    checkpointer.finish(None)


def train(*functions):
    weight = torch.ones((), requires_grad=True)
    for function in functions:
        function(weight).backward()


def test_alternating_graphs_are_saved_now_and_then(kept):
    train(*[torch.sin, torch.cos] * 50)
    assert CHECKPOINT_STEPS - 1 <= len(kept) < 50
    deadline = time.monotonic() + 60
    while kept[-1].steps[-1].index < 99 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert kept[-1].steps[-1].index == 99


def test_a_change_after_a_steady_stretch_is_saved_at_once(kept):
    train(*[torch.sin, torch.cos] * 5, *[torch.sin] * 100, torch.exp)
    assert kept[-1].steps[-1].index == 110


def test_a_rank_saves_every_change_since_its_next_pass_may_hang(kept, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    train(*[torch.sin, torch.cos] * 10)
    assert {checkpoint.steps[-1].index for checkpoint in kept} == set(range(20))
