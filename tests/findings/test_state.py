"""Checkpoints that are thrown away or restored in part, and settings that do not act."""

import copy
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

import graphscope as gs
from graphscope._capture.updates import log
from graphscope._data.training import OptimizerHistory, log_of
from graphscope._findings import findings
from graphscope._findings.verdict import seen_in
from tests.findings.learner import Learner, recorded, told

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")


def by_apply(model):
    model.apply(lambda part: isinstance(part, nn.Linear) and nn.init.kaiming_normal_(part.weight))


def by_data(model):
    for weight in model.parameters():
        weight.data.normal_(0, 0.1)


def by_reset(model):
    for layer in model:
        layer.reset_parameters()


def after_a_cast_and_a_freeze(model):
    model.double().float()[0].requires_grad_(False)
    by_reset(model)


def only_the_head(model):
    model[-1].reset_parameters()


def after_a_copy(model):
    copy.deepcopy(model)
    by_reset(model)


def after_a_call(model):
    model(torch.ones(6))
    by_reset(model)


def before_another_load(model):
    by_reset(model)
    model.load_state_dict(Learner().model.state_dict())


def shrunk_and_perturbed(model):
    for weight in model.parameters():
        weight.data.mul_(0.5).add_(0.01 * torch.randn_like(weight))


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (by_apply, "kaiming_normal_"),
        (by_data, "normal_"),
        (by_reset, "reset_parameters"),
        (after_a_cast_and_a_freeze, "reset_parameters"),
        (only_the_head, None),
        (after_a_copy, None),
        (after_a_call, None),
        (before_another_load, None),
        (shrunk_and_perturbed, None),
    ],
)
def test_loaded_weights_that_are_initialised_again(change, line):
    def program():
        run = Learner()
        run.model.load_state_dict(Learner().model.state_dict())
        change(run.model)
        run.train()

    found = [(kind, severity, line in source) for kind, severity, source in told(program)]
    assert found == [("lost_state", "warning", True)] * bool(line)


@pytest.mark.parametrize("way", ["copy", "from_pretrained"])
@pytest.mark.parametrize("is_last", [False, True])
def test_pretrained_vectors_that_are_initialised_again(way, is_last):
    def program():
        table, vectors = nn.Embedding(5, 3), torch.ones(5, 3)
        if way == "from_pretrained":
            table = nn.Embedding.from_pretrained(vectors, freeze=False)
        else:
            table.weight.data.copy_(vectors)
        if not is_last:
            nn.init.normal_(table.weight)
        table(torch.arange(5)).sum().backward()

    assert [kind for kind, *_ in told(program)] == ["lost_state"] * (not is_last)


@pytest.mark.parametrize("prefix", ["", "module."])
def test_keys_that_fit_nothing(prefix):
    def program():
        run, saved = Learner(), Learner().model[:1].state_dict(prefix=prefix)
        run.model.load_state_dict(saved, strict=False)
        run.train()

    assert [kind for kind, *_ in told(program)] == ["lost_state"] * bool(prefix)


def resumed(dropped, schedule, scale=1, fused=False):
    saved = {}
    for _ in range(2):
        run = Learner(kind=partial(torch.optim.Adam, fused=fused))
        scaler = torch.amp.GradScaler("cpu")
        scheduler = schedule(run.optimizer)
        parts = {"model": run.model, "optimizer": run.optimizer}
        parts |= {"scaler": scaler, "scheduler": scheduler}
        for name in saved.keys() - {dropped}:
            parts[name].load_state_dict(saved[name])
        for x, y in run.batches * 3:
            with torch.autocast("cpu", torch.float16):
                loss = scale * functional.mse_loss(run.model(x).float(), y)
            run.optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(run.optimizer)
            scaler.update()
            scheduler.step()
        saved = {name: copy.deepcopy(part.state_dict()) for name, part in parts.items()}


def decaying(optimizer):
    return lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)


def unscheduled(optimizer):
    return Mock(state_dict=dict)


def stepwise(optimizer):
    return lr_scheduler.StepLR(optimizer, 100)


@pytest.mark.parametrize(
    ("dropped", "schedule", "scale", "severity", "line"),
    [
        (None, decaying, 100, None, None),
        ("scaler", decaying, 100, "warning", "scaler"),
        ("scaler", decaying, 0.01, None, None),
        ("scheduler", decaying, 0.01, "warning", "LambdaLR"),
        ("scheduler", stepwise, 0.01, "note", "StepLR"),
        ("optimizer", stepwise, 0.01, "note", "self.optimizer ="),
        ("optimizer", unscheduled, 0.01, "note", "self.optimizer ="),
    ],
)
@pytest.mark.parametrize(("trial", "fused"), [(False, False), (True, False), (True, True)])
def test_a_resume_that_drops_one_part(dropped, schedule, scale, severity, line, trial, fused):
    found = told(resumed, dropped, schedule, scale, fused, trial=trial, gradients=False)
    found = [(level, line in source) for kind, level, source in found if kind == "lost_state"]
    assert found == [(severity, True)] * bool(severity)


@pytest.mark.parametrize("restores", [False, True])
def test_a_fresh_optimizer_that_throws_the_loss_back(restores):
    def program():
        last = None
        for epochs in (30, 2):
            run = Learner(rate=0.05)
            if last:
                run.model.load_state_dict(last.model.state_dict())
            if last and restores:
                run.optimizer.load_state_dict(last.optimizer.state_dict())
            run.train(epochs)
            last = run

    found = [found[:2] for found in told(program, trial=True, gradients=False)]
    assert found == [("lost_state", "warning")] * (not restores)


@pytest.mark.parametrize(
    ("limit", "epochs", "is_told"), [(0.01, 4, True), (0.01, 2, False), (5, 4, False)]
)
def test_every_update_is_clipped(limit, epochs, is_told):
    def program():
        run = Learner()
        for x, y in run.batches * epochs:
            run.optimizer.zero_grad()
            functional.mse_loss(run.model(x), y).backward()
            nn.utils.clip_grad_norm_(run.model.parameters(), limit)
            run.optimizer.step()

    assert [found[:2] for found in told(program)] == [("idle_setting", "note")] * is_told


@pytest.mark.parametrize(
    ("make", "steps", "message"),
    [
        (lambda o: lr_scheduler.StepLR(o, 1), False, "never takes effect"),
        (lambda o: lr_scheduler.ExponentialLR(o, 0.5), True, "runs out early"),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 4), True, "runs out early"),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 24), True, None),
        (lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 4), True, None),
        (lambda o: lr_scheduler.OneCycleLR(o, 0.01, 24), True, None),
    ],
)
def test_a_schedule_that_does_not_act(make, steps, message):
    def program():
        run = Learner()
        run.batches, scheduler = run.loader(), make(run.optimizer)
        run.train(4, scheduler.step if steps else lambda: None)

    found = recorded(program, limit=2).findings
    assert [(f.severity, message in f.message) for f in found] == [("note", True)] * bool(message)


def test_an_optimizer_that_is_rebuilt_in_skipped_steps():
    def program():
        run = Learner()
        for _ in range(4):
            del run.optimizer
            run.optimizer = torch.optim.Adam(run.model.parameters())
            run.train()

    assert [kind for kind, *_ in told(program, limit=4)] == ["update_order"]


def test_a_step_that_raises_does_not_end_the_count():
    def program():
        run = Learner()
        with pytest.raises(ZeroDivisionError):
            run.optimizer.step(lambda: 1 / 0)
        run.train()

    rec = recorded(program)
    assert ([history.updates for history in rec.facts.of(OptimizerHistory)], rec.findings) == (
        [6],
        [],
    )


def test_the_log_of_a_long_run_stays_short_and_keeps_a_mistake_from_its_middle(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(log, "FIRST_EVENTS", 10)
    monkeypatch.setattr(log, "LAST_EVENTS", 40)

    def program(steps):
        weight = nn.Parameter(torch.ones(1))
        optimizer = torch.optim.SGD([weight], 0.1)
        for step in range(steps):
            if not 80 <= step < 84:
                optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()

    short, long = (recorded(program, steps, gradients=False) for steps in (140, 280))
    assert len(log_of(short.facts).events) == len(log_of(long.facts).events)
    assert [(f.kind, f.step) for f in long.findings] == [("update_order", 80)]
    assert long.facts.of(OptimizerHistory)[0].updates == 280
    assert findings(gs.load(long.save(tmp_path / "run.gscope"))) == long.findings


def test_updates_that_a_budget_leaves_unwatched_are_counted_with_their_rates():
    run = Learner(kind=torch.optim.SGD, rate=0.0)

    def warm_up_late():
        run.train(5)
        run.optimizer.param_groups[0]["lr"] = 0.01
        run.train(5)

    rec = recorded(warm_up_late, overhead=1e-9)
    (history,) = rec.facts.of(OptimizerHistory)
    assert history.watched_updates < history.updates == 60
    assert [(noted.update, noted.rate) for noted in history.groups[0].rates] == [(0, 0), (30, 0.01)]
    assert "lost_update" not in [finding.kind for finding in rec.findings]


@pytest.mark.parametrize("switches", [False, True])
def test_a_model_that_is_loaded_only_to_predict(switches):
    def train_and_serve():
        run = Learner(nn.Dropout())
        run.train()
        served = copy.deepcopy(run.model)
        served.load_state_dict(run.model.state_dict())
        if switches:
            served.eval()
        served(run.x[:1]).argmax().item()

    rec = recorded(train_and_serve)
    assert [(f.kind, f.severity) for f in rec.findings] == [("train_mode", "note")] * (not switches)
    assert all("dropout" in f.explanation and "norm" not in f.explanation for f in rec.findings)
    assert seen_in([rec]).untrained == ()
