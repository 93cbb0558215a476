"""`compare` and `idle_penalty` on a device."""

import itertools
import time
from unittest import mock

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.devices.support import PRODUCTS

pytestmark = pytest.mark.cuda


def compared(a, b, rounds):
    """Compare for this many rounds. On a busy machine, a budget in seconds would hold too few."""
    with mock.patch("graphscope._compare.rounds.perf_counter", itertools.count().__next__):
        return gs.compare(a, b, seconds=rounds)


def tiny_step(layers=2, *, reads=False):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(layers)), nn.Dropout()).cuda()
    x = torch.randn(2, 8, device="cuda")

    def step():
        model.zero_grad()
        loss = model(x).square().mean()
        if reads:
            loss.item()
        loss.backward()

    return step


def test_queued_forward_work_is_not_billed_to_backward(slow_product):
    def variant(extra_products):
        def step():
            loss = slow_product().sum()
            for _ in range(extra_products):
                slow_product()
            loss.backward()

        return step

    result = compared(variant(0), variant(2), rounds=50)
    assert result.forward.verdict == "slower"
    assert result.backward.ratio < 1.3


def test_dropout_agrees_and_the_cuda_random_state_is_restored():
    a, b = tiny_step(), tiny_step()
    state = torch.cuda.get_rng_state()
    assert gs.compare(a, b, seconds=0.5).gradients_equal
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_tiny_kernels_behind_slow_python_are_host_bound_and_large_ones_are_not(slow_product):
    tiny = tiny_step(30)

    def dawdling():
        time.sleep(0.1)
        tiny()

    result = compared(dawdling, lambda: slow_product().sum().backward(), rounds=25)
    assert [side.host_bound for side in result.sides] == [True, False]


def test_the_line_that_synchronises_is_listed():
    result = gs.compare(tiny_step(), tiny_step(reads=True), seconds=0.5)
    assert "loss.item()" in str(result).partition("force a synchronisation")[2]


def test_idle_penalty_tells_host_from_device(slow_product):
    result = gs.idle_penalty(torch.no_grad()(slow_product), gaps=(0, 0.05))
    assert result.device.startswith("cuda")
    assert result.steady.host_seconds < result.steady.device_seconds


def test_idle_penalty_waits_for_the_device_that_works(pretend):
    w = torch.randn(4, 4).to("cuda:1")
    pretend.cost(0.02, *PRODUCTS)
    assert gs.idle_penalty(lambda: w @ w, gaps=(0,), repeats=3).steady.seconds > 0.018


@pytest.mark.parametrize("loss_on", ["cuda:1", "cpu"])
def test_compare_waits_for_every_device(pretend, loss_on):
    a = torch.randn(4, 4, device="cuda", requires_grad=True)
    w = torch.randn(4, 4, device="cuda")

    class Busy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, products):
            ctx.products = products
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            for _ in range(ctx.products):
                w @ w
            return gradient, None

    def variant(products):
        def step():
            a.grad = None
            Busy.apply(a, products).to(loss_on).sin().sum().backward()

        return step

    pretend.cost(0.01, *PRODUCTS)
    assert compared(variant(0), variant(4), rounds=35).backward.ratio > 3


@pytest.mark.parametrize(("precision", "same"), [("ieee", False), ("tf32", True)])
def test_products_in_tf32_widen_the_tolerance(precision, same, request):
    settings = torch.backends.cuda.matmul
    earlier, settings.fp32_precision = settings.fp32_precision, precision
    request.addfinalizer(lambda: setattr(settings, "fp32_precision", earlier))
    w, x = torch.eye(4, device="cuda", requires_grad=True), torch.ones(4, 4, device="cuda")

    def variant(scale):
        return lambda: (x @ w * scale).sum().backward()

    assert gs.compare(variant(1.0), variant(1.0005), seconds=0.01).gradients.equal is same
