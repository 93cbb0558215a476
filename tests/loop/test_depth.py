"""Which steps a trial or an overhead budget records, and what is kept of the others."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture import Probe
from graphscope._capture.loop.depth import Depths
from graphscope._capture.loop.series import MOST_POINTS
from graphscope._capture.loop.timeline import Timeline
from graphscope._capture.progress import Progress
from graphscope._data.options import Options
from graphscope._record import record_with
from tests.loop.test_shape import Training, loader

TRIAL = Options(trial=True)


def recorded(rec):
    return [step.index for step in rec.steps if step.passes]


def test_a_trial_records_its_opening_and_then_ever_rarer_bursts():
    with record_with(TRIAL) as rec:
        t = Training()
        for (x,) in loader(250):
            t.step(x)
    steps = recorded(rec)
    bursts = [index for index in steps if index - 1 not in steps]
    assert set(range(12)) <= set(steps)
    assert len(steps) <= 30
    assert bursts == [0, 24, 48, 96, 192]
    assert all({first + 1, first + 2} <= set(steps) for first in bursts)
    assert rec.time.iterations == 250
    assert not rec.findings


def test_a_trial_records_the_iterations_after_its_first_evaluations_only():
    with record_with(TRIAL) as rec:
        t = Training()
        for number in range(92):
            t.step()
            if number in (34, 64, 84):
                t.model.eval()
                with torch.no_grad():
                    t.model(torch.ones(4))
                t.model.train()
    steps = set(recorded(rec))
    assert {35, 36, 37, 65, 66, 67} <= steps
    assert not steps & {34, 85, 86}
    assert not rec.findings


def test_a_trial_sees_several_updates_behind_a_long_accumulation():
    with record_with(TRIAL) as rec:
        t = Training()
        for _ in range(3):
            t.optimizer.zero_grad()
            for _ in range(40):
                t.backward()
            t.optimizer.step()
    assert recorded(rec) == list(range(120))


class Calls(Probe):
    def __init__(self):
        self.count = 0

    def after_call(self, call):
        self.count += 1


@pytest.mark.parametrize("grad", [False, True])
def test_a_trial_rests_through_a_rollout_and_wakes_for_the_training(grad):
    t, probe = Training(), Calls()
    with record_with(TRIAL, probe) as rec:
        with torch.set_grad_enabled(grad):
            for _ in range(500):
                t.model(torch.ones(4))
        assert probe.count < 50
        t.step()
    assert all(node.location for node in rec.steps[0].nodes if not node.parameter)


def test_a_trial_follows_a_long_unrolling_that_backward_will_use():
    cell, state = nn.RNNCell(2, 2), None
    with record_with(TRIAL) as rec:
        for row in torch.ones(40, 1, 2):
            state = cell(row, state)
        state.sum().backward()
    assert all(node.location for node in rec.steps[0].nodes if not node.parameter)


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_a_budget_is_kept_and_used(share):
    now = 1.0
    timeline, progress = Timeline(lambda: now), Progress()
    depths = Depths(Options(overhead=share), progress, timeline, lambda: None)
    timeline.start()
    for index in range(20_000):
        now += 1
        with timeline.own_work:
            now += 3 * depths.wants(index)
        depths.step_ended(index)
        depths.iteration_ended()
        is_past_first_burst = index > 40 / share
        assert not is_past_first_burst or timeline.own_work.seconds / timeline.now() <= share / 2
    assert share / 4 < timeline.own_work.seconds / timeline.now() < share * 0.6


@pytest.mark.parametrize("share", [0, 2, -0.1])
def test_a_budget_that_is_no_share_is_refused(share):
    with pytest.raises(ValueError, match="overhead is a share"):
        gs.record(overhead=share)


def run_with_losses(losses, **options):
    weight = torch.ones((), requires_grad=True)
    with gs.record(**options) as rec:
        for loss in losses:
            (weight * loss).backward()
    return rec


def kinds(rec):
    return [(finding.kind, finding.step) for finding in rec.findings]


def test_a_nan_between_the_recorded_steps_is_found_and_what_follows_is_recorded():
    rec = run_with_losses([1.0] * 50 + [math.nan] * 10, overhead=1e-9)
    assert kinds(rec) == [("nan_gradient", 50)]
    assert 49 not in recorded(rec)
    assert {50, 51, 52, 53} <= set(recorded(rec))


def test_the_step_of_a_spike_is_kept_however_long_the_run():
    rec = run_with_losses([1.0] * 120 + [235.0] + [1.0] * 450)
    assert kinds(rec) == [("loss_spike", 120)]
    assert {step.index: step.loss for step in rec.steps if 100 < step.index < 150} == {
        119: 1.0,
        120: 235.0,
    }


@pytest.mark.parametrize(
    "losses",
    [
        [1.0] * 60 + [8.0],
        [5.0] + [0.01] * 250 + [7.0],
        [1.0] * 10 + [50.0],
        (np.random.default_rng(0).standard_t(3, 300)).tolist(),
    ],
    ids=["a bump", "a restart", "too early to tell", "a policy gradient"],
)
def test_a_loss_within_the_runs_own_range_is_no_spike(losses):
    assert kinds(run_with_losses(losses, limit=1)) == []


def test_a_spike_names_the_samples_of_its_batch():
    weight, sizes = torch.ones((), requires_grad=True), torch.ones(100)
    sizes[81] = 1000
    with gs.record(limit=1) as rec:
        for batch in torch.utils.data.DataLoader(sizes, batch_size=2):
            (weight * batch).sum().backward()
    assert "samples 80 and 81" in rec.findings[0].explanation


def test_the_loss_is_given_without_the_scalers_factor():
    weight, scaler = torch.ones((), requires_grad=True), torch.amp.GradScaler("cpu")
    with gs.record() as rec:
        scaler.scale(weight * 3).backward()
        with rec.step():
            (weight * 2).backward()
            (weight * 5).backward()
        (weight * torch.ones(2)).backward(torch.ones(2))
    assert [step.loss for step in rec.steps] == [3, 7, None]


def test_the_loss_of_an_iteration_is_that_of_all_its_micro_batches():
    weight = torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    with gs.record() as rec:
        for number in range(1, 8):
            (weight * number).backward()
            if number % 3 == 0:
                optimizer.step()
    assert rec.curves["loss"].values.tolist() == [1 + 2 + 3, 4 + 5 + 6]


def test_curves_cover_a_long_run_in_bounded_room():
    losses = np.linspace(3, 1, 3000)
    curve = run_with_losses(losses.tolist(), limit=1).curves["loss"]
    width = int(curve.iterations[1])
    assert MOST_POINTS / 2 <= len(curve.values) <= MOST_POINTS
    assert curve.values == pytest.approx(losses.reshape(-1, width).mean(1))
    assert curve.highest == pytest.approx(losses[::width])


def test_the_report_gives_the_trend_of_the_loss_and_the_rate():
    weight = torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    with gs.record() as rec:
        for _ in range(6):
            optimizer.zero_grad()
            weight.backward()
            optimizer.step()
    assert "The loss went from 1 to -1.5, and the learning rate stayed at 0.5." in str(rec)


def test_the_memory_peak_of_an_iteration_is_the_highest_of_its_steps():
    weight = torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    with gs.record(memory=True) as rec:
        for _ in range(2):
            for size in (10_000, 10):
                (weight * torch.ones(size)).sum().backward()
            optimizer.step()
    curve = rec.curves["memory peak"]
    assert curve.iterations.tolist() == [0, 1]
    assert curve.values.tolist() == [step.memory.peak_bytes for step in rec.steps[::2]]
