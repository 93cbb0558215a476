"""Custom Functions and operators against finite differences."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from graphscope._data.experiments import Derivative
from graphscope._experiments.custom_functions import CustomFunctions
from tests.experiments.support import found, train, trial, verdicts


def rule(value, gradient):
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, g):
            return gradient(*ctx.saved_tensors, g)

    return Rule.apply  # Bound before the recording begins.


def tried(apply, dtype=torch.float32, steps=2):
    def loss_of(model, x):
        return model[1](apply(model[0](x).to(dtype)).float()).square().mean()

    model = nn.ModuleList([nn.Linear(8, 32), nn.Linear(32, 1)])
    return trial(lambda: train(model, loss_of, 2 * torch.randn(steps, 16, 8)), [CustomFunctions])


def silu_slope(x):
    return x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def norm(x):
    return functional.layer_norm(x, x.shape[-1:])


def norm_gradient(x, g, share=1):
    along = norm(x) * (g * norm(x)).mean(-1, keepdim=True)
    return (g - g.mean(-1, keepdim=True) - share * along) / x.std(-1, False, keepdim=True)


def eight_bits(x):
    return x.to(torch.float8_e4m3fn).to(x) * x.abs().max()


SOUND = {
    "silu": (functional.silu, lambda x, g: g * silu_slope(x)),
    "relu": (torch.relu, lambda x, g: g * (x > 0)),
    "layer norm": (norm, norm_gradient),
    "2% off": (functional.silu, lambda x, g: 1.02 * g * silu_slope(x)),
    "straight through": (torch.round, lambda x, g: g),
    "clipped sign": (torch.sign, lambda x, g: g * (x.abs() < 1)),
    "spike": (lambda x: (x > 0).to(x), lambda x, g: g / (1 + 5 * x.abs()) ** 2),
    "scaled quantiser": (lambda x: x.abs().mean() * ((x > 0).to(x) - 0.5), lambda x, g: g),
    "reversal": (torch.clone, lambda x, g: -0.3 * g),
    "clipped gradient": (torch.sinh, lambda x, g: (g * x.cosh()).clamp(-1, 1)),
    "lower bound": (torch.relu, lambda x, g: g * ((x > 0) | (g < 0))),
    "8-bit floats": (lambda x: eight_bits(x).cumsum(-1), lambda x, g: 2 * g),
    "guided relu": (torch.relu, lambda x, g: g.relu() * (x > 0)),
}
WRONG = {
    "dropped term": (functional.silu, lambda x, g: g * x.sigmoid()),
    "10% off": (functional.silu, lambda x, g: 1.1 * g * silu_slope(x)),
    "sign": (torch.cos, lambda x, g: g * x.sin()),
    "layer norm": (norm, lambda x, g: norm_gradient(x, g, share=0)),
    "inverted mask": (torch.relu, lambda x, g: 2 * g * (x < 0)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", SOUND)
def test_a_right_or_deliberate_backward_draws_no_finding(name, dtype):
    rec = tried(rule(*SOUND[name]), dtype)
    assert len(rec.facts.of(Derivative)) == 1
    assert found(rec) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_backward_is_named_with_its_call(name, dtype):
    (finding,) = found(tried(rule(*WRONG[name]), dtype))
    assert (finding.kind, finding.severity) == ("wrong_gradient", "warning")
    backward, call = finding.locations
    assert backward.source == "def backward(ctx, g):"
    assert "apply(" in call.source


def test_handing_the_gradient_through_a_smooth_function_is_a_note():
    assert verdicts(tried(rule(torch.tanh, lambda x, g: g))) == [("wrong_gradient", "note")]


@pytest.mark.parametrize("factor", [3, 2])
def test_a_custom_operator(factor):
    @torch.library.custom_op(f"graphscope_tests::cube{factor}", mutates_args=())
    def cube(x: torch.Tensor, *, scale: float) -> torch.Tensor:
        return scale * x**3

    def keep(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(*inputs)

    def backward(ctx, g):
        return 0.1 * factor * g * ctx.saved_tensors[0] ** 2

    cube.register_autograd(backward, setup_context=keep)
    rec = tried(lambda x: cube(x, scale=0.1))
    assert [fact.name for fact in rec.facts.of(Derivative)] == [f"graphscope_tests::cube{factor}"]
    assert verdicts(rec) == ([] if factor == 3 else [("wrong_gradient", "warning")])


class Calling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, function):
        return function(x)

    @staticmethod
    def backward(ctx, g):
        return g, None


class Indexing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, index):
        return x[index].square()

    @staticmethod
    def backward(ctx, g):
        return 2 * g, None


def test_a_function_that_takes_an_index_is_tested():
    rec = tried(lambda x: Indexing.apply(x, (..., slice(None))))
    assert verdicts(rec) == [("wrong_gradient", "warning")]


def test_what_could_not_be_tested_is_listed():
    (finding,) = found(tried(lambda x: Calling.apply(x, lambda x: x + 1)))
    assert finding.severity == "note"
    assert "`Calling` could not be tested: it takes a function" in finding.message
    (finding,) = found(tried(rule(*WRONG["sign"]), steps=1))
    assert "could not be tested: no later step" in finding.message


CALLS = []


class Counting(torch.autograd.Function):
    total = 0

    @staticmethod
    def forward(ctx, x):
        print("called")
        CALLS.append(1)
        Counting.total += 1
        return x + torch.randn_like(x)

    @staticmethod
    def backward(ctx, g):
        return g


def test_a_function_with_side_effects_is_left_as_it_was(capsys):
    forward = vars(Counting)["forward"]
    rec = tried(Counting.apply, steps=3)
    assert rec.facts.of(Derivative)
    assert found(rec) == []
    assert (len(CALLS), Counting.total, capsys.readouterr().out) == (3, 3, "called\n" * 3)
    assert vars(Counting)["forward"] is forward


def test_a_backward_that_fills_other_gradients_is_not_run_again():
    weight = torch.ones(1, requires_grad=True)

    def gradient(x, g):
        with torch.enable_grad():
            weight.sum().backward()
        return g

    (finding,) = found(tried(rule(torch.clone, gradient), steps=3))
    assert "it runs a backward pass of its own" in finding.message
    assert weight.grad == 3
