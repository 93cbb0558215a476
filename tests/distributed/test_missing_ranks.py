"""No command passes a job of which some ranks were not seen, or blames it for what they held."""

import os
from argparse import Namespace
from unittest import mock

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._cli import check, main
from graphscope._data.ranks import STOPPED, has_ended, lone_rank
from graphscope._data.recording import Recording, revised
from graphscope._run.checkpointer import Checkpointer
from graphscope.testing import assert_same_graph


def one_rank(rank, activation=torch.tanh, **options):
    """Record the same weights on this rank's own batch."""
    torch.manual_seed(0)
    model, batches = nn.Linear(4, 3), torch.randn(3, 8, 4)
    batch = batches[rank].clone()
    with gs.record(model, **options) as rec:
        activation(model(batch)).square().mean().backward()
    return revised(rec, environment={"rank": rank, "world_size": 3})


@pytest.fixture
def job(tmp_path):
    def save(name, ranks, **options):
        for rank in ranks:
            one_rank(rank, **options).save(tmp_path / f"{name}.rank{rank}.gscope")
        return str(tmp_path / f"{name}.gscope")

    return save


@pytest.mark.parametrize("ranks", [(0, 1), (1, 2), (0,)])
@pytest.mark.parametrize("command", ["ranks", "check"])
def test_a_job_that_lacks_a_rank_does_not_pass(job, capsys, command, ranks):
    assert main([command, job("whole", range(3))]) == 0
    assert "Cannot tell" not in capsys.readouterr().out
    assert main([command, job("part", ranks)]) == 2
    assert "Cannot tell" in capsys.readouterr().out


def test_a_rank_without_a_step_is_unseen_too(job, tmp_path, capsys):
    Recording([], environment={"rank": 2, "world_size": 3}).save(tmp_path / "job.rank2.gscope")
    assert main(["ranks", job("job", (0, 1))]) == 2
    assert "Cannot tell about rank 2" in capsys.readouterr().out


def test_a_difference_among_the_others_still_counts(job):
    job("odd", [0])
    assert main(["ranks", job("odd", [1], activation=torch.relu)]) == 1
    assert main(["diff", job("part", [0, 1]), job("other", [0, 1], activation=torch.relu)]) == 1


@pytest.mark.parametrize("steps", [[], ["--steps", "0", "0"]])
@pytest.mark.parametrize("values", [False, True])
def test_diff_cannot_tell_about_a_job_that_lacks_a_rank(job, capsys, values, steps):
    whole, part = job("whole", range(3), values=values), job("part", (0, 2), values=values)
    assert main(["diff", whole, whole, *steps]) == 0
    for sides in ((whole, part), (part, whole), (part, part)):
        assert main(["diff", *sides, *steps]) == 2
        said = capsys.readouterr().out
        assert ("Cannot tell" in said, "left no file" in said) == (True, True)


def test_a_redacted_job_still_lacks_its_rank(job, tmp_path):
    shared = gs.load(job("part", (0, 2))).save(tmp_path / "shared.gscope", redact=True)
    assert main(["diff", job("whole", range(3)), str(shared)]) == 2


def test_a_redacted_rank_that_was_stopped_has_not_ended(tmp_path):
    stopped = revised(one_rank(0), environment={STOPPED: 1})
    assert not has_ended(gs.load(stopped.save(tmp_path / "shared.gscope", redact=True)))


def test_the_samples_of_a_missing_rank_are_no_divergence(job):
    whole, part = job("whole", range(3), values=True), job("part", (0, 2), values=True)
    for other in (whole, job("other-part", (0, 1), values=True)):
        result = gs.divergence(other, part)
        assert (result.found, "left no file" in result.explanation) == (None, True)
    assert gs.divergence(part, job("relu", (0, 2), values=True, activation=torch.relu)).found


def test_the_same_graph_is_not_asserted_of_a_job_that_lacks_a_rank(job):
    with pytest.raises(AssertionError, match=r"rank 1 of part.gscope left no file"):
        assert_same_graph(job("whole", range(3)), job("part", (0, 2)))


def test_a_trial_that_sees_one_rank_of_several_does_not_pass():
    outcome = mock.Mock(recordings=[one_rank(0)], reports=[], failure=None)
    result = check._judged(outcome, Namespace(stop_after=None, ignore=[], start=None))
    assert (result.passed, result.incomplete) == (False, "rank 1 and rank 2 left no file")


def test_a_rank_that_only_hands_out_data_is_known_after_its_group_is_gone(monkeypatch):
    monkeypatch.setattr(Checkpointer, "_follow_findings", lambda _: None)  # It ends before a look.
    checkpointer = Checkpointer({}, lambda _: None)
    try:
        with mock.patch.dict(os.environ, RANK="1", WORLD_SIZE="2"):
            checkpointer._before_collective([])
    finally:
        recording = checkpointer.finish(None)
    assert lone_rank(recording) == "rank 1 of 2"
