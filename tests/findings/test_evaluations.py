"""Evaluations with dropout on, with moving statistics, or with graphs that nothing needs."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.findings.learner import Learner, told


class Dropping(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.hidden = way, [nn.Dropout()]

    def forward(self, x):
        if self.way == "default":
            return functional.dropout(x, 0.5)
        if self.way == "made anew":
            return nn.Dropout(0.5)(x)
        if self.way == "in a list":
            return self.hidden[0](x)
        if self.way == "attention":
            return functional.scaled_dot_product_attention(x, x, x, None, 0.5)
        return functional.dropout(x, 0.5, self.training)


def error(run):
    with torch.no_grad():
        functional.l1_loss(run.model(run.x), run.y).item()


def error_by_a_module(run):
    with torch.no_grad():
        nn.L1Loss()(run.model(run.x), run.y).item()


def error_by_hand(run):
    with torch.inference_mode():
        (run.model(run.x) - run.y).square().mean().item()


@torch.no_grad()
def accuracy(run):
    for x, y in run.batches:
        (run.model(x).argmax(1) == y.argmax(1)).sum().item()


@torch.no_grad()
def in_numpy(run):
    for x, _ in run.loader():
        run.model(x).numpy()


def with_a_graph(run):
    for x, y in run.loader():
        functional.l1_loss(run.model(x), y).item()


def after_training(evaluate, layer, switches=False):
    run = Learner(copy.deepcopy(layer))
    for _ in range(2):
        run.model.train()
        run.train()
        run.model.train(not switches)
        evaluate(run)


@pytest.mark.parametrize(
    "evaluate", [error, error_by_a_module, error_by_hand, accuracy, in_numpy, with_a_graph]
)
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(16), nn.Tanh()])
@pytest.mark.parametrize("switches", [False, True])
def test_an_evaluation_without_eval(evaluate, layer, switches):
    found = told(after_training, evaluate, layer, switches, gradients=False)
    is_fault = not (switches or isinstance(layer, nn.Tanh))
    assert [(kind, "run.model(" in line) for kind, _, line in found] == [
        ("train_mode", True)
    ] * is_fault


@pytest.mark.parametrize(
    ("way", "line"),
    [
        ("default", "functional.dropout(x, 0.5)"),
        ("made anew", "nn.Dropout(0.5)(x)"),
        ("in a list", "self.hidden[0](x)"),
        ("attention", "scaled_dot_product_attention"),
        ("sound", None),
    ],
)
def test_dropout_that_does_not_follow_eval_mode(way, line):
    found = told(after_training, error, Dropping(way), True, gradients=False)
    assert [(kind, line in source) for kind, _, source in found] == [("train_mode", True)] * bool(
        line
    )


@torch.no_grad()
def drawn_several_times(run):
    functional.l1_loss(sum(run.model(run.x[:9]) for _ in range(3)) / 3, run.y[:9])


@torch.no_grad()
def drawn_in_one_batch(run):
    draws = run.model(run.x.repeat(3, 1)).view(3, 48, 4)
    functional.l1_loss(draws.mean(0), run.y), draws.std(0)


@torch.no_grad()
def layer_switched_on(run):
    run.model.eval()
    run.model[1].train()
    functional.l1_loss(run.model(run.x), run.y)


@torch.no_grad()
def preview(run):
    samples = run.model(run.x)
    (samples - samples.min()).numpy(), samples - torch.ones(4)


def statistics_estimated_anew(run):
    torch.optim.swa_utils.update_bn(run.loader(), run.model)


def bootstrapped_targets(run):
    for x, y in run.batches:
        with torch.no_grad():
            target = run.model(x.flip(0)) - y
        run.update(functional.mse_loss(run.model(x), target))


def pseudo_labels(run):
    for x, y in run.batches:
        with torch.no_grad():
            guesses = run.model(x).argmax(1)
            (guesses == y.argmax(1)).sum().item()
        functional.cross_entropy(run.model(x), guesses).item()
        run.update(functional.mse_loss(run.model(x), y))


@pytest.mark.parametrize(
    "evaluate",
    [
        drawn_several_times,
        drawn_in_one_batch,
        layer_switched_on,
        preview,
        statistics_estimated_anew,
        bootstrapped_targets,
        pseudo_labels,
    ],
)
def test_training_mode_on_purpose(evaluate):
    layers = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(16))
    assert told(after_training, evaluate, layers, gradients=False) == []


def summed(run):
    total = 0
    for x, y in run.batches:
        loss = functional.l1_loss(run.model(x), y)
        total = total + loss


def appended(run):
    outputs = []
    for x, _ in run.batches:
        output = run.model(x)
        outputs.append(output)


def collected(run):
    torch.cat([run.model(x) for x, _ in run.batches])


def three_batches(run):
    torch.cat([run.model(x) for x, _ in run.batches[:3]])


def generated(run):
    x = run.x
    for _ in range(8):
        x = functional.pad(run.model(x), (0, 2))


@pytest.mark.parametrize(
    ("evaluate", "line"),
    [
        (summed, "total = total + loss"),
        (appended, "outputs.append"),
        (collected, "torch.cat"),
        (three_batches, None),
        (with_a_graph, None),
        (generated, None),
    ],
)
def test_graphs_that_pile_up_in_an_evaluation(evaluate, line):
    found = told(after_training, evaluate, nn.Tanh(), True, gradients=False)
    assert [(kind, line in source) for kind, _, source in found] == [("graph_growth", True)] * bool(
        line
    )


@pytest.mark.parametrize("samples", [1_000, 1_000_000])
def test_one_evaluation_graph_that_sets_the_peak(samples):
    def evaluate(run):
        run.model(torch.zeros(samples, 6))

    found = told(after_training, evaluate, nn.ReLU(), True, gradients=False)
    assert [kind for kind, *_ in found] == ["graph_growth"] * (samples > 1_000)
