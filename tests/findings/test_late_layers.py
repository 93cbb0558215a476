"""Layers that are built after the optimizer are found, and count once each."""

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._findings.verdict import seen_in


def on_three_lines(x):
    x = nn.Linear(4, 4)(x)
    x = nn.Linear(4, 4)(x)
    return nn.Linear(4, 4)(x)


def in_a_loop(x):
    for _ in range(3):
        x = nn.Linear(4, 4)(x)
    return x


def in_a_sequential(x):
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))(x)


def without_modules(x):
    for _ in range(6):
        x = x @ nn.Parameter(torch.eye(4))
    return x


class Builder(nn.Module):
    def __init__(self, rest):
        super().__init__()
        self.first, self.rest = nn.Linear(4, 4), rest

    def forward(self, x):
        return self.rest(self.first(x))


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("rest", [on_three_lines, in_a_loop, in_a_sequential, without_modules])
def test_six_parameters_are_counted_as_six(rest, steps):
    torch.manual_seed(0)
    model = Builder(rest)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    (finding,) = rec.findings
    assert (finding.kind, len(finding.parameters)) == ("unused_parameter", 6)
    assert finding.message.startswith("6 parameters")
    assert "inside forward()" in finding.explanation


def add_a_layer_after_training_began(*, in_forward, is_updated):
    """Return the findings of a run whose third step adds a layer that no optimizer holds."""
    torch.manual_seed(0)
    model = Builder(lambda x: x)

    def add_layer(x=None):
        model.rest = nn.Linear(4, 4)
        return x if x is None else model.rest(x)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for step in range(6):
            if step == 2:
                model.rest = add_layer
                if not in_forward:
                    add_layer()
            model.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
            if is_updated and step >= 2:
                for weight in model.rest.parameters():
                    weight.data.sub_(0.1 * weight.grad)
    return rec.findings


@pytest.mark.parametrize("in_forward", [False, True])
def test_initialising_a_late_layer_does_not_pass_for_training_it(in_forward):
    (finding,) = add_a_layer_after_training_began(in_forward=in_forward, is_updated=False)
    assert (finding.kind, finding.parameters) == ("unused_parameter", ("rest.weight", "rest.bias"))
    assert "rest(" in finding.locations[-1].source


@pytest.mark.parametrize("in_forward", [False, True])
def test_a_late_layer_may_be_updated_by_hand(in_forward):
    assert add_a_layer_after_training_began(in_forward=in_forward, is_updated=True) == []


def test_weights_that_are_copied_into_a_fresh_layer_still_lose_their_history():
    def with_generated_weights(x):
        layer = nn.Linear(4, 2, bias=False)
        with torch.no_grad():
            layer.weight.copy_(x)
        return layer(torch.ones(4))

    model = Builder(with_generated_weights)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for _ in range(3):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    (cut,) = [finding for finding in rec.findings if finding.kind == "graph_cut"]
    assert cut.locations[0].source == "layer.weight.copy_(x)"


def test_each_lasting_layer_that_one_line_builds_is_named():
    heads = nn.ModuleDict()

    def head_of_task(x):
        if task not in heads:
            heads[task] = nn.Linear(4, 1, bias=False)
        return heads[task](x)

    model = Builder(head_of_task)
    model.heads = heads
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for task in "aabbcc":  # noqa: B007
            model.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    (finding,) = rec.findings
    assert finding.parameters == tuple(f"heads.{task}.weight" for task in "abc")


@pytest.mark.parametrize("every", [1, 2])
def test_a_copy_that_is_made_for_saliency_between_updates_needs_no_optimizer(every):
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(every=every) as rec:
        for step in range(8):
            optimizer.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
            if step == 2:
                best = nn.Linear(4, 1)
                for _ in range(2):
                    best(torch.ones(2, 4, requires_grad=True)).sum().backward()
    assert rec.findings == []


def descend(weight):
    with torch.no_grad():
        weight -= 0.1 * weight.grad


@pytest.mark.parametrize("where", ["in a hook", "in skipped steps", "nowhere"])
def test_updates_by_hand_count_although_they_are_not_watched(where):
    torch.manual_seed(0)
    model = Builder(nn.Linear(4, 4, bias=False))
    if where == "in a hook":
        model.rest.weight.register_post_accumulate_grad_hook(descend)
    optimizer = torch.optim.SGD(model.first.parameters(), 0.1)
    with gs.record(model, every=3) as rec:
        for step in range(9):
            model.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
            if where == "in skipped steps" and step % 3 == 1:
                descend(model.rest.weight)
    assert [finding.kind for finding in rec.findings] == ["unused_parameter"] * (where == "nowhere")


@pytest.mark.parametrize("follows", [False, True])
def test_a_late_average_of_the_weights_is_not_said_to_stand_still(follows):
    model, x = nn.Linear(4, 1), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(gradients=True) as rec:
        for step in range(6):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            if step == 1:
                average = nn.Linear(4, 1, bias=False).requires_grad_(False)
            if step >= 1:
                with torch.no_grad():
                    average(x)
                    if follows:
                        average.weight.lerp_(model.weight, 0.1)
    assert bool(seen_in([rec]).untrained) is not follows
