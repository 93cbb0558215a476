"""A run saves its changed graphs before it might be killed, without a write for every step."""

import pytest
import torch

from graphscope._run.announcer import Announcer
from graphscope._run.checkpointer import CHECKPOINT_STEPS, Checkpointer
from tests.cli.commands import wait_for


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


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_alternating_graphs_are_saved_now_and_then(kept, ranks, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", ranks)
    train(*[torch.sin, torch.cos] * 50)
    assert CHECKPOINT_STEPS - 1 <= len(kept) < 50
    assert wait_for(lambda: kept[-1].steps[-1].index == 99)


def test_a_change_after_a_steady_stretch_is_saved_at_once(kept):
    train(*[torch.sin, torch.cos] * 5, *[torch.sin] * 100, torch.exp)
    assert kept[-1].steps[-1].index == 110


def test_progress_before_the_first_recorded_step_knows_its_rank(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    kept = []
    checkpointer = Checkpointer({"start": 1000}, kept.append, announcer=Announcer())
    try:
        train(*[torch.sin] * 3)
        assert wait_for(lambda: kept)[0].environment["rank"] == 1
    finally:
        checkpointer.finish(None)
