"""`graphscope ranks` on files that stand for the ranks of a job."""

import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphscope as gs
from graphscope._capture import devices, history
from graphscope._cli import main
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._ranks import compare_ranks
from graphscope._run.checkpointer import CHECKPOINT_STEPS, Checkpointer


class Experts(nn.ModuleDict):
    def __init__(self):
        super().__init__({name: nn.Linear(2, 2, bias=False) for name in "abc"})

    def forward(self, route, batch=1):
        x = torch.ones(batch, 2)
        for name in route:
            x = self[name](x)
        return x.sum()


def steps_of(*routes, batch=1):
    model = Experts()
    with gs.record(model) as rec:
        for route in routes:
            model(route, batch).backward()
    return rec.steps


def checkpoints_of(train):
    """The checkpoints that training itself causes, without those of the thread that looks on."""
    kept = []
    with mock.patch.object(Checkpointer, "_follow_findings"):
        checkpointer = Checkpointer({}, kept.append)
    try:
        with mock.patch.dict(os.environ, RANK="0", WORLD_SIZE="2"):
            train(Experts())
    finally:
        checkpointer.finish(None)
    return kept


def killed_after(*routes):
    return checkpoints_of(lambda model: [model(route).backward() for route in routes])[-1]


@pytest.fixture
def job(tmp_path):
    def save(*ranks, world_size=None):
        for rank, held in enumerate(ranks):
            if held is not None:
                facts = {"rank": rank, "world_size": world_size or len(ranks)}
                held = held if isinstance(held, Recording) else Recording(held)
                facts = {**held.environment, **facts}
                recording = Recording(held.steps, dropped=held.dropped, environment=facts)
                recording.save(tmp_path / f"job.rank{rank}.gscope")
        return sorted(tmp_path.glob("*.gscope"))

    return save


def test_equal_ranks_exit_with_0(job, capsys):
    assert main(["ranks", *map(str, job(*[steps_of("ab", "abc")] * 3))]) == 0
    assert "All 3 ranks have identical graphs" in capsys.readouterr().out


def test_the_odd_rank_is_diffed_against_the_majority(job, tmp_path, capsys):
    usual = steps_of("abc")
    job(steps_of("ab"), usual, usual, usual)
    assert main(["ranks", str(tmp_path / "job.gscope")]) == 1
    assert "rank 0 differs from ranks 1–3" in capsys.readouterr().out
    assert main(["ranks", str(tmp_path), "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert data["uneven"] == [{"parameters": ["c.weight"], "used_by": [1, 2, 3], "unused_by": [0]}]
    assert data["groups"][1]["diff"]["names"] == ["ranks 1–3", "rank 0"]
    assert len(data["groups"][1]["diff"]["backward"]["removed"]) == 3


def test_one_graph_on_other_parameters_is_a_difference(job):
    result = compare_ranks(job(steps_of("ab"), steps_of("ac")))
    assert not result.identical
    assert {u.parameters: u.used_by for u in result.uneven} == {
        ("b.weight",): (0,),
        ("c.weight",): (1,),
    }


def test_uneven_parameters_in_an_early_step_outweigh_a_short_last_batch(job):
    odd = [*steps_of("ab", "a"), steps_of("ab", "ab", "ab", batch=2)[-1]]
    result = compare_ranks(job(steps_of("ab", "ab", "ab"), odd))
    assert (result.step, result.differing_steps) == (1, (1, 2))


def test_a_rank_that_ran_out_of_data_is_named_but_has_no_other_graph(job):
    result = compare_ranks(job(steps_of("a", "ab", "a"), steps_of("a", "ab")))
    assert result.identical
    assert "Rank 1 got to step 1" in str(result)


def test_an_odd_step_is_found_though_the_other_ranks_dropped_theirs(job, monkeypatch):
    def long_run(odd_step):
        model = Experts()
        with gs.record(model) as rec:
            for step in range(12):
                model("a" if step == odd_step else "ab").backward()
        return rec

    monkeypatch.setattr(history, "FIRST_STEPS", 2)
    monkeypatch.setattr(history, "LAST_STEPS", 2)
    usual = long_run(None)
    assert 5 not in [step.index for step in usual.steps]
    result = compare_ranks(job(usual, long_run(5), usual))
    assert (result.differing_steps, result.uneven[0].unused_by) == ((5,), (1,))


def test_missing_ranks_are_named(job):
    steps = steps_of("a")
    result = compare_ranks(job(steps, None, steps, world_size=4))
    assert "Missing: rank 1 and rank 3" in str(result)


def test_files_without_a_rank_go_by_their_names(tmp_path):
    step = steps_of("a")[0]
    files = [step.save(tmp_path / f"job.rank{rank}.gscope") for rank in (10, 2)]
    assert compare_ranks(files).ranks == (2, 10)


def test_files_of_two_jobs_are_refused(job, tmp_path):
    steps = steps_of("a")
    job(steps, steps, steps)
    files = job(steps, steps)
    with pytest.raises(ValueError, match=r"job of 2 ranks, and .*rank2.gscope from one of 3"):
        compare_ranks(files)
    with pytest.raises(ValueError, match="both rank 0"):
        compare_ranks([files[0], gs.load(files[0]).save(tmp_path / "copy.gscope")])


def test_a_straggler_is_slow_after_the_first_step(job):
    steps = steps_of("a", "a", "a")

    def paced(*seconds):
        return [replace(s, forward_seconds=t) for s, t in zip(steps, seconds, strict=True)]

    result = compare_ranks(job(paced(900, 10, 10), paced(10, 20, 20), paced(10, 11, 11)))
    assert ([pace.rank for pace in result.stragglers], result.typical.rank) == ([1], 2)
    assert result.identical


def test_steps_do_not_pile_up_while_files_are_read(job, monkeypatch):
    files, alive = job(*[steps_of("ab")] * 4), []

    def counting(file):
        alive.append(sum(type(value) is Step for value in gc.get_objects()))
        return gs.load(file)

    gc.collect()
    monkeypatch.setattr("graphscope._ranks.rank.load", counting)
    compare_ranks(files)
    assert alive[1:] == [alive[1]] * 3


def test_a_checkpoint_is_made_only_when_the_graph_or_its_parameters_change():
    routes = ["ab", "ab", "ac", "ac", "ab", "ab"]
    kept = checkpoints_of(lambda model: [model(route).backward() for route in routes])
    assert [[step.index for step in rec.steps] for rec in kept] == [[0], [0, 2], [0, 2, 4]]


def test_steps_of_several_passes_are_not_saved_over_and_over():
    def train(model):
        for _ in range(3):
            loss = model("ab")
            (slope,) = torch.autograd.grad(loss, model["a"].weight, create_graph=True)
            (loss + slope.sum()).backward()

    assert [[step.index for step in rec.steps] for rec in checkpoints_of(train)] == [[0], [0]]


def test_a_checkpoint_does_not_grow_with_the_run():
    assert len(killed_after(*["a", "b"] * CHECKPOINT_STEPS).steps) == CHECKPOINT_STEPS


def test_a_killed_rank_keeps_its_last_graph(job):
    result = compare_ranks(job(killed_after("a", "ab", "ab"), killed_after("a", "ab", "a")))
    assert (result.step, result.killed, result.uneven[0].unused_by) == (2, (0, 1), (1,))


def test_a_rank_whose_graph_keeps_changing_is_not_taken_to_keep_its_last(job):
    routes = ["a", "b"] * 10
    result = compare_ranks(job(killed_after(*routes), steps_of(*routes)))
    assert (result.identical, result.step, result.groups[0].ranks) == (True, 7, (0, 1))


def test_ranks_that_share_no_step_do_not_pass(job, capsys):
    routes = ["a", "b"] * 10
    files = job(killed_after(*routes), steps_of(*routes)[10:])
    assert main(["ranks", *map(str, files)]) == 2
    assert "nothing to compare" in capsys.readouterr().out


def test_what_backward_adds_to_a_graph_reaches_the_checkpoint(job):
    def train(model):
        for _ in range(3):
            x = torch.ones(2, requires_grad=True)
            checkpoint(model["a"], model["b"](x), use_reentrant=True).sum().backward()

    kept = checkpoints_of(train)
    with gs.record() as finished:
        train(Experts())
    assert len(kept) == 2
    assert compare_ranks(job(kept[-1], finished.steps)).identical


def test_the_thread_that_saves_on_a_signal_asks_no_device():
    def save():
        checkpointer.finish("the program was ended by SIGTERM")
        return vars(devices._this_thread).copy()

    checkpointer = Checkpointer({}, None)
    try:
        with ThreadPoolExecutor() as other:
            assert other.submit(save).result() == {"keeps_off": True}
    finally:
        checkpointer.finish(None)
