"""`Step.parameters` against numbers worked out by hand."""

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture.sums import sample


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 4), nn.Linear(4, 1))
    model[1].requires_grad_(False)
    return model


def loss_of(model):
    return model(torch.tensor([1, 2, 2])).square().sum()


def test_without_the_option_it_lists_and_measures_nothing():
    model = network()
    optimizer = torch.optim.Adam(model[2].parameters())
    with gs.record(model) as rec:
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(model).backward()
            optimizer.step()
    listed = rec.steps[0].parameters
    assert [(name, p.trainable, p.optimizer) for name, p in listed.items()] == [
        ("0.weight", True, None),
        ("1.weight", False, None),
        ("1.bias", False, None),
        ("2.weight", True, "Adam"),
        ("2.bias", True, "Adam"),
    ]
    assert listed["0.weight"].elements == 40
    assert listed["2.weight"].gradient_norm is listed["2.weight"].update_ratio is None
    assert rec.steps[0].parameter_columns.listed is rec.steps[1].parameter_columns.listed


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_update_that_follows_logging_belongs_to_the_step_of_its_gradient(by_hand):
    model, expected = network(), []
    weight = model[2].weight
    optimizer = torch.optim.SGD([weight], lr=0.1)
    with gs.record(model, gradients=True) as rec:
        for _ in range(3):
            optimizer.zero_grad()
            output = model(torch.tensor([1, 2, 2]))
            output.square().sum().backward()
            output.mean().item()  # It makes a node, as the next step's first line would.
            expected.append(0.1 * weight.grad.norm().item())
            if by_hand:
                weight.data -= 0.1 * weight.grad
            else:
                optimizer.step()
    updates = [step.parameters["2.weight"].update_norm for step in rec.steps]
    assert updates == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("update", ["optimizer", "by hand", "scaled", "in backward"])
@pytest.mark.parametrize("sparse", [False, True])
def test_sizes_of_gradient_and_update(update, sparse):
    model = network()
    model[0].sparse, weight = sparse, model[0].weight
    gradient = torch.autograd.grad(loss_of(model), weight)[0].to_dense()
    before = weight.detach().clone()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    scaler = torch.amp.GradScaler("cpu", enabled=update == "scaled")
    if update == "in backward":
        weight.register_post_accumulate_grad_hook(lambda _: optimizer.step() or model.zero_grad())
    with gs.record(gradients=True) as rec:
        scaler.scale(loss_of(model)).backward()
        if update == "by hand":
            weight.data = weight.data - 0.1 * weight.grad
        elif update != "in backward":
            scaler.step(optimizer)
    state = rec.steps[0].parameters["0.weight"]
    assert state.gradient_norm == pytest.approx(gradient.norm().item(), rel=1e-4)
    assert state.weight_norm == pytest.approx(before.norm().item())
    assert state.update_ratio == pytest.approx(
        float(0.1 * gradient.norm() / before.norm()), rel=1e-3
    )
    assert state.zero_share == (None if update == "in backward" else pytest.approx(0.8))
    assert rec.steps[0].parameters["2.weight"].update_ratio is None


def test_a_large_weight_is_judged_by_a_sample():
    model = nn.Conv2d(128, 128, 3).to(memory_format=torch.channels_last)
    before = model.weight.detach().clone()
    with gs.record(model, gradients=True) as rec:
        model(torch.randn(1, 128, 3, 3))[:, :32].sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    state = rec.steps[0].parameters["weight"]
    assert state.zero_share == pytest.approx(0.75, abs=0.01)
    ratio = (model.weight - before).norm() / before.norm()
    assert state.update_ratio == pytest.approx(ratio.item(), rel=0.03)


def test_a_weight_whose_storage_is_freed_is_not_read():
    model = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 4)])
    model[1].weight.untyped_storage().resize_(0)  # As FSDP does between uses.
    with gs.record(model, gradients=True) as rec:
        model[0](torch.ones(4)).sum().backward()
    assert rec.lost == ()
    assert rec.steps[0].parameters["1.weight"].weight_norm is None


def test_a_sample_of_a_strided_tensor_is_that_of_its_copy():
    values = torch.randn(7, 30, 11)[:, ::2, 1:]
    assert torch.equal(sample(values, 50), sample(values.contiguous(), 50))


def test_an_expanded_tensor_is_sampled_without_being_written_out():
    assert sample(torch.ones(1, 4).expand(2**45, 4), 100).tolist() == [1] * 100
