"""Rules that are right, and rules that are wrong on purpose."""

import pytest
import torch

import graphscope as gs


def cube(x):
    return x**3


def rule(backward, forward=cube):
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, cotangent):
            return backward(ctx, cotangent, *ctx.saved_tensors)

    return Rule


def right(ctx, cotangent, x):
    return 3 * x * x * cotangent


def results(*arguments):
    return {check.name: check.passed for check in gs.check_rule(*arguments).checks}


def failed(*arguments):
    return [name for name, passed in results(*arguments).items() if passed is False]


@pytest.fixture
def x():
    return torch.randn(5)


@pytest.mark.parametrize("value", [2.0, torch.linspace(1, 2, 300), torch.tensor([1.5]).half()])
def test_a_right_rule_passes_every_check(value):
    assert set(results(rule(right), cube, value).values()) == {True}


def test_the_result_is_true_or_false_and_says_why(x):
    assert gs.check_rule(rule(right).apply, cube, x)
    result = gs.check_rule(rule(lambda ctx, c, x: 2 * x * x * c), cube, 2.0)
    assert not result
    assert str(result).startswith("Rule is wrong: the gradient of x is ")


@pytest.mark.parametrize(
    "backward",
    [
        pytest.param(lambda ctx, c, x: 3.01 * x * x * c, id="slightly off"),
        pytest.param(lambda ctx, c, x: 3 * x * x, id="ignores the cotangent"),
        pytest.param(lambda ctx, c, x: 3 * x * x * c.flip(0), id="right for a cotangent of ones"),
        pytest.param(lambda ctx, c, x: None, id="no gradient"),
    ],
)
def test_a_wrong_derivative_fails_against_both_standards(backward, x):
    assert failed(rule(backward), cube, x) == ["gradients", "finite differences"]


def test_a_wrong_forward_fails(x):
    assert failed(rule(right, lambda x: x**3 + 1), cube, x) == ["value"]


def test_a_rule_that_raises_fails_with_its_error(x):
    result = gs.check_rule(rule(lambda ctx, c, x: (c, c)), cube, x)
    assert "incorrect number of gradients" in result.failures[0].detail


def test_a_backward_that_spoils_its_state_fails_the_repeated_call(x):
    def backward(ctx, cotangent, x):
        ctx.factor = getattr(ctx, "factor", 1) * 3
        return ctx.factor * x * x * cotangent

    assert "repeated call" in failed(rule(backward), cube, x)
    assert "gradients" not in failed(rule(backward), cube, x)


def test_a_rule_that_keeps_its_state_outside_ctx_fails(x):
    latest = []
    leaky = rule(lambda ctx, c, x: right(ctx, c, latest[-1]), lambda x: latest.append(x) or x**3)
    assert "after another call of forward" in str(gs.check_rule(leaky, cube, x))


def test_a_rule_that_overwrites_its_cotangent_fails(x):
    result = gs.check_rule(rule(lambda ctx, c, x: c.mul_(3 * x * x)), cube, x)
    assert "changes its cotangent in place" in str(result)


def test_a_dropped_gradient_is_named_and_a_constant_is_not(x):
    weight = torch.randn(5)

    def scaled(x):
        return weight * x

    dropping = rule(lambda ctx, c, x: weight * c, scaled)
    assert gs.check_rule(dropping, scaled, x)
    weight.requires_grad_()
    assert failed(dropping, scaled, x) == ["captured tensors"]
    assert "drops the gradient of weight" in str(gs.check_rule(dropping, scaled, x))
    assert gs.check_rule(lambda x: weight * rule(right).apply(x), lambda x: scaled(x**3), x)
    assert weight.grad is None


def test_what_finite_differences_cannot_judge_is_skipped():
    absolute = rule(lambda ctx, c, x: c * (x > 0), torch.relu)
    assert results(absolute, torch.relu, 0.0)["finite differences"] is None
    matrix = torch.randn(2, 2)
    product = rule(lambda ctx, c, x: c @ matrix, matrix.mv)
    result = gs.check_rule(product, matrix.mv, torch.randn(2))
    assert result
    assert "finite differences could not be checked" in str(result)


def test_random_functions_draw_alike_and_the_state_is_restored(x):
    def noisy(x):
        return x * torch.rand(5, dtype=torch.float64)

    state = torch.get_rng_state()
    assert set(results(noisy, noisy, x).values()) == {True}
    assert torch.equal(torch.get_rng_state(), state)


def test_there_must_be_something_to_differentiate():
    with pytest.raises(ValueError, match="no argument is differentiable"):
        gs.check_rule(rule(right), cube, 2)


class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta):
        ctx.slope = (x * beta).sigmoid()
        return (x * beta).exp().log1p() / beta

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * ctx.slope, None


def spelled_out_softplus(x, beta):
    return (x * beta).exp().log1p() / beta


@pytest.mark.parametrize(
    "reference", [spelled_out_softplus, lambda x, beta: torch.nn.functional.softplus(x, beta)]
)
def test_a_float_setting_beside_tensors_needs_no_gradient(reference):
    result = gs.check_rule(Softplus, reference, torch.linspace(-1, 1, 4), 2.0)
    assert [check.passed for check in result.checks] == [True] * 5
    assert "with beta held constant" in str(result)


@pytest.mark.parametrize("args", [(torch.ones(2), torch.tensor(2.0)), (1.0, 2.0)])
def test_a_tensor_or_a_float_among_floats_needs_its_gradient(args):
    result = gs.check_rule(Softplus, spelled_out_softplus, *args)
    assert result.failures[0].detail == "the gradient of beta is missing"


@pytest.mark.parametrize("factor", [1, 2])
def test_a_float8_argument_excuses_no_error_and_causes_none(factor):
    def product(x, weight):
        return x @ weight.detach().float()

    x, weight = torch.randn(3, 4), torch.randn(4, 4).to(torch.float8_e4m3fn)
    result = gs.check_rule(lambda x, weight: factor * product(x, weight), product, x, weight)
    failed = [check.name for check in result.checks if check.passed is False]
    assert failed == ([] if factor == 1 else ["value", "gradients"])


@pytest.mark.parametrize(("error", "passes"), [(1e-13, True), (1e-10, False)])
def test_a_float64_gradient_that_cancels_may_be_off_by_rounding(error, passes):
    def centred(x, bias):
        return (x + bias) - (x + bias).mean(0)

    x, bias = torch.randn(4, 2, dtype=torch.float64), torch.randn(2, dtype=torch.float64)
    result = gs.check_rule(lambda x, bias: centred(x, bias) + error * bias, centred, x, bias)
    assert result.ok is passes
