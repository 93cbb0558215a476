import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import graphscope as gs


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blamed(result, count=1):
    assert not result
    return " ".join(place.source for place in result.locations[:count])


class Attention(nn.Module):
    def __init__(self, diagonal=1, fill=-torch.inf):
        super().__init__()
        self.diagonal, self.fill = diagonal, fill
        self.norm, self.project = nn.LayerNorm(8), nn.Linear(8, 24)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = self.project(self.norm(x)).chunk(3, -1)
        scores = q @ k.mT
        hidden = torch.ones(scores.shape[1:], dtype=torch.bool).triu(self.diagonal)
        scores = scores.masked_fill(hidden, self.fill)
        return x + self.drop(scores.softmax(-1)) @ v


@pytest.mark.parametrize("length", [6, 8])
@pytest.mark.parametrize("tokens", [False, True])
def test_the_one_layer_with_a_wrong_mask_is_named(length, tokens):
    def model(diagonal):
        first = nn.Embedding(20, 8) if tokens else nn.Identity()
        return nn.Sequential(first, Attention(), Attention(diagonal), Attention())

    x = torch.randint(20, (3, length)) if tokens else torch.randn(3, length, 8)
    assert gs.check_dependence(model(1), x, dim=1, causal=True)
    assert gs.check_dependence(model(2), x)
    result = gs.check_dependence(model(2), x, dim=1, causal=True)
    assert "masked_fill" in blamed(result, 2)
    assert (result.module, result.leak[1] - result.leak[0]) == ("2", 1)


def test_a_mask_that_is_only_nearly_closed_leaks():
    result = gs.check_dependence(Attention(fill=-6), torch.randn(3, 6, 8), dim=1, causal=True)
    assert "masked_fill" in blamed(result, 2)


def centred(x):
    hidden = x.tanh()
    mean = hidden.mean(0)
    return (hidden - mean).relu()


def scaled_without_history(x):
    hidden = x.tanh()
    spread = hidden.detach().std()
    return hidden / spread


def reshaped(x):
    time_first = x.transpose(0, 1).tanh()
    batch_first = time_first.reshape(x.shape)
    return batch_first.softmax(-1)


def written_in_place(x):
    out = torch.zeros_like(x)
    out[1:].copy_(x[:-1])
    return out.tanh()


@pytest.mark.parametrize(
    ("f", "line"),
    [
        (centred, "mean(0)"),
        (scaled_without_history, "std()"),
        (reshaped, "reshape"),
        (written_in_place, "copy_"),
    ],
)
def test_the_line_that_mixes_samples_is_named(f, line):
    assert line in blamed(gs.check_dependence(f, torch.randn(4, 5, 3)))


@pytest.mark.parametrize("causal", [False, True])
def test_the_verdict_agrees_with_the_jacobian(causal):
    dice = random.Random(0)
    for _ in range(12):
        size = dice.randrange(2, 10)
        matrix = torch.ones(size, size).tril() if causal else torch.eye(size)
        allowed = matrix.bool()
        matrix[dice.randrange(size), dice.randrange(size)] = 0.5
        result = gs.check_dependence(matrix.matmul, torch.randn(size, 2), causal=causal)
        forbidden = [tuple(pair) for pair in (matrix.bool() & ~allowed).nonzero().tolist()]
        assert result.leak == next(iter(forbidden), None)


def test_a_module_of_torch_is_blamed_on_the_line_that_was_given_it():
    result = gs.check_dependence(nn.LSTM(3, 2), torch.randn(4, 5, 3))
    assert "check_dependence(nn.LSTM" in blamed(result)
    assert "LSTM has batch_first=False" in str(result)


def test_rounding_is_no_leak():
    kernel = torch.fft.rfft(torch.randn(12), 24)

    def convolve(x):
        return torch.fft.irfft(torch.fft.rfft(x, 24) * kernel)[:, :12]

    assert gs.check_dependence(convolve, torch.randn(2, 12), dim=-1, causal=True)
    assert gs.check_dependence(lambda x: (x - x.max()).softmax(1), torch.randn(4, 5))


def test_batch_norm_is_explained_and_hides_no_other_leak():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(6, 3)
    result = gs.check_dependence(model, x)
    assert (result.ok, result.module, result.only_batch_norm) == (False, "1", True)
    assert "Batch norm in training mode" in str(result)
    both = gs.check_dependence(lambda x: centred(model(x)), x)
    assert "mean(0)" in blamed(both)
    assert not both.only_batch_norm
    assert model[1].training
    assert gs.check_dependence(model.eval(), x)


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_the_model_and_the_random_state_are_left_alone(reentrant):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))
    x = torch.randn(6, 3)
    model[0](x).sum().backward()
    state, gradient = copy.deepcopy(model.state_dict()), model[0].weight.grad.clone()
    buffer, dice, given = model[1].running_mean, torch.get_rng_state(), x.clone()
    assert not gs.check_dependence(
        lambda x: checkpoint(model, x.mul_(2) + model[0].bias, use_reentrant=reentrant), x
    )
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(model[0].weight.grad, gradient)
    assert model[3].weight.grad is None
    assert model[1].running_mean is buffer
    assert torch.equal(torch.get_rng_state(), dice)
    assert torch.equal(x, given)


def test_it_works_without_gradients_and_inside_a_recording():
    with gs.record() as rec, torch.inference_mode():
        assert not gs.check_dependence(centred, torch.ones(4, 3) + torch.eye(4, 3))
    assert not any(step.passes for step in rec.steps)


def test_a_long_sequence_says_what_was_not_tried():
    result = gs.check_dependence(lambda x: x.cumsum(0), torch.randn(300), causal=True)
    assert result
    assert "128 of the 299" in str(result)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (torch.sum, torch.ones(3, 2), "before they are reduced"),
        (torch.tanh, torch.ones(1, 2), "two indices or more"),
        (torch.tanh, torch.ones(()), "no dim 0"),
        (torch.zeros_like, torch.ones(3, 2), "does not depend on x"),
        (functional.relu, [1.0, 2.0], "one tensor"),
    ],
)
def test_a_check_that_would_prove_nothing_is_refused(f, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.check_dependence(f, x)


def scaled_by_the_batch(x):
    largest = x.detach().abs().max()
    return x / largest


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_goes_in_and_comes_out(dtype):
    x = torch.randn(8, 16)
    assert gs.check_dependence(lambda x: x.tanh().to(dtype), x)
    assert gs.check_dependence(lambda x: x.cumsum(1).to(dtype), x, dim=1, causal=True)
    assert gs.check_dependence(lambda x: x.float().tanh(), x.to(dtype))
    assert "mean" in blamed(gs.check_dependence(lambda x: (x - x.mean(0)).to(dtype), x))
    assert "flip" in blamed(gs.check_dependence(lambda x: x.float().flip(0), x.to(dtype)))
    assert "max" in blamed(gs.check_dependence(lambda x: scaled_by_the_batch(x).to(dtype), x))
