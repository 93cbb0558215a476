"""What runs between backward and the optimizer does not hide the update from its step."""

import time

import pytest
import torch
from torch import nn

import graphscope as gs

X = torch.linspace(-1, 1, 32).view(8, 4)

LOGGING = {
    "each norm": lambda model: [p.norm().item() for p in model.parameters()],
    "joint norm": lambda model: torch.stack([p.norm() for p in model.parameters()]).norm().item(),
    "ratio": lambda model: [(p.grad.norm() / p.norm()).item() for p in model.parameters()],
    "a metric that is a module": lambda model: nn.L1Loss()(X, X),
    "a prediction": lambda model: model(X).mean().item(),
}


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def by_hand(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.1 * weight.grad


def update_norms(rec, name):
    return [step.parameters[name].update_norm for step in rec.steps if step.passes]


@pytest.mark.parametrize("is_by_hand", [False, True])
@pytest.mark.parametrize("log", LOGGING.values(), ids=LOGGING)
def test_each_update_is_measured(log, is_by_hand):
    model, expected = new_model(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model, gradients=True) as rec:
        for _ in range(3):
            model.zero_grad()
            model(X).square().mean().backward()
            expected.append(0.1 * model[0].weight.grad.norm().item())
            log(model)
            by_hand(model) if is_by_hand else optimizer.step()
    assert update_norms(rec, "0.weight") == pytest.approx(expected, rel=1e-3)
    assert (rec.findings, rec.lost) == ([], ())


def test_logging_does_not_turn_the_pause_between_steps_into_forward_time():
    model, pause = new_model(), 0.05
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for _ in range(2):
            model(X).square().mean().backward()
            LOGGING["each norm"](model)
            optimizer.step()
            time.sleep(2 * pause)
    assert rec.steps[1].idle_seconds > pause


def test_norms_may_be_logged_between_two_optimizers():
    model, expected = new_model(), []
    optimizers = {layer: torch.optim.SGD(layer.parameters(), 0.1) for layer in model[::2]}
    with gs.record(model, gradients=True) as rec:
        for _ in range(3):
            model.zero_grad()
            model(X).square().mean().backward()
            expected.append(0.1 * model[2].weight.grad.norm().item())
            for layer, optimizer in optimizers.items():
                layer.weight.norm().item()
                optimizer.step()
    assert update_norms(rec, "2.weight") == pytest.approx(expected, rel=1e-3)


def test_a_write_after_the_model_has_run_again_is_no_part_of_the_update():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model, gradients=True) as rec:
        model(X).square().mean().backward()
        expected = 0.1 * model[0].weight.grad.norm().item()
        model[0].weight.norm().item()
        optimizer.step()
        with torch.no_grad():
            model(X)
            model[0].weight.zero_()
    assert update_norms(rec, "0.weight") == pytest.approx([expected], rel=1e-3)
