"""Small programs, and a GPU that exists only as arithmetic."""

import time

import torch
from torch import nn

import graphscope as gs
from tests.support.clock import TICK, steady_clock


def quickly(a, b, **options):
    """A comparison of a single round, for tests that need no verdict on time."""
    with steady_clock():
        return gs.compare(a, b, seconds=TICK, **options)


def with_a_verdict(a, b):
    """A comparison in which only `time.sleep` takes time, so that its verdicts are certain."""
    with steady_clock():
        return gs.compare(a, b)


def small_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))


def batch():
    return torch.linspace(-1, 1, 24).reshape(4, 6)


def step_of(model, loss=lambda model, x: model(x).square().sum()):
    x = batch().to(next(model.parameters()).dtype)

    def step():
        model.zero_grad()
        loss(model, x).backward()

    return step


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seconds):
        ctx.seconds = seconds
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(ctx.seconds)
        return gradient, None


class FakeGpu:
    """A time, and a queue of kernels that run in order while the host goes on."""

    def __init__(self):
        self.now = 0.0
        self.busy_until = 0.0

    def launch(self, kernel, host):
        self.now += host
        self.busy_until = max(self.busy_until, self.now) + kernel

    def wait(self):
        self.now = max(self.now, self.busy_until)


class Kernel(torch.autograd.Function):
    """Launches work on a fake GPU. `forward` and `backward` are (kernel, host) seconds."""

    @staticmethod
    def forward(ctx, x, gpu, forward, backward):
        gpu.launch(*forward)
        ctx.launch = lambda: gpu.launch(*backward)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.launch()
        return gradient, None, None, None
