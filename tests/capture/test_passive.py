"""Looking at a program's tensors, modules and frames changes nothing about it."""

import faulthandler
import gc
import random
import sys
import weakref
from collections import deque
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.support.programs import ALL_OPTIONS, alarms, assert_unchanged


@pytest.fixture(autouse=True)
def _no_deadlock():
    faulthandler.dump_traceback_later(1800, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def without_grad(action):
    return lambda a, b: torch.no_grad()(action)(a, b)


ACTIONS = [
    lambda a, b: nn.Linear(4, 4).weight,
    lambda a, b: nn.Embedding(4, 4, padding_idx=0).weight,
    lambda a, b: torch.zeros(4, 4),
    lambda a, b: torch.randn(16).view(4, 4).requires_grad_(),
    lambda a, b: nn.Parameter(a),
    lambda a, b: nn.init.orthogonal_(a),
    lambda a, b: nn.init.normal_(a),
    lambda a, b: a.t(),
    lambda a, b: a[:],
    lambda a, b: a.view(4, 4),
    lambda a, b: a.split(4)[0],
    lambda a, b: a[None].unbind()[0],
    lambda a, b: a.detach(),
    lambda a, b: a.data,
    lambda a, b: a.clone(),
    lambda a, b: a * b,
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.add_(b),
    lambda a, b: a[0].mul_(2).expand(4, 4),
    lambda a, b: a.__setitem__(1, b[0]),
    lambda a, b: RoundThrough.apply(a),
    lambda a, b: a.grad,
    lambda a, b: a + b.sum().item(),
    lambda a, b: (a * b).sum().backward(),
    lambda a, b: a.backward(torch.ones(4, 4), retain_graph=True),
    lambda a, b: torch.optim.SGD([a], 0.1).step(),
    without_grad(lambda a, b: a.t()),
    without_grad(lambda a, b: a[:]),
    without_grad(lambda a, b: a.mul_(0.5)),
    without_grad(lambda a, b: a[2].fill_(1).expand(4, 4)),
]


def random_program(seed):
    """What each action gave or raised, and which tensors were alive after it."""
    chooser, log, made = random.Random(seed), [], []
    torch.manual_seed(seed)
    tensors = [nn.Linear(4, 4).weight, torch.randn(4, 4)]
    for _ in range(40):
        action, inputs = chooser.choice(ACTIONS), chooser.choices(tensors, k=2)
        try:
            result = action(*inputs)
        except (RuntimeError, ValueError) as error:
            result = None
            log.append(repr(error))
        if result is not None:
            tensors.append(result)
            made.append(weakref.ref(result))
        if len(tensors) > 5:
            del tensors[chooser.randrange(len(tensors))]
        del result, inputs
        log.append([ref() is not None for ref in made])
        log.append([tensor.detach().numpy().tobytes() for tensor in tensors])
    return log


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", ALL_OPTIONS)
def test_random_programs_give_the_same_bits_errors_and_lifetimes(options):
    random_program(0)  # The first optimizer imports code that leaves cycles behind.
    gc.disable()
    try:
        for seed in range(40):
            expected = random_program(seed)
            with gs.record(**options) as rec:
                actual = random_program(seed)
            assert (seed, actual) == (seed, expected)
            assert (rec.incomplete, rec.lost) == (None, ())
    finally:
        gc.enable()


def fit(parameters, loss_of, steps=4):
    parameters = list(parameters)
    optimizer = torch.optim.SGD(parameters, 0.1)
    for _ in range(steps):
        loss = loss_of()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return parameters


def padded_embedding():
    table = nn.Embedding(5, 4, padding_idx=0)
    return fit(table.parameters(), lambda: table(torch.randint(5, (8,))).square().mean())


def decoder_that_is_a_kept_view():
    encoder = nn.Linear(32, 32)
    decoder = encoder.weight.t()

    def loss_of():
        x = torch.randn(8, 32)
        return (encoder(encoder(encoder(x).tanh()).tanh()) @ decoder - x).square().mean()

    return fit(encoder.parameters(), loss_of)


def gradient_of_a_written_view():
    model = nn.Linear(4, 4)
    with torch.no_grad():
        row = model.weight[0]
    return fit(model.parameters(), lambda: model(torch.ones(4)).sum() * (row.grad is None))


def written_view_into_a_custom_function():
    model = nn.Linear(4, 4)

    def loss_of():
        canvas = torch.zeros(8, 4)
        window = canvas[2:6]
        canvas += model(torch.randn(8, 4))
        return RoundThrough.apply(window).square().mean()

    return fit(model.parameters(), loss_of)


def unhashable_module():
    @dataclass
    class Net(nn.Module):
        width: int

        def __post_init__(self):
            super().__init__()
            self.layer = nn.Linear(self.width, 1)

        def forward(self, x):
            return nn.Tanh()(self.layer(x))

    model = Net(4)
    return fit(model.layer.parameters(), lambda: model(torch.randn(8, 4)).square().mean())


def tensor_like():
    class Labelled:
        def __init__(self, tensor):
            self.tensor = tensor

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function(*[getattr(a, "tensor", a) for a in args], **kwargs or {})

        @property
        def __class__(self):
            asked.append(sys._getframe(1).f_code.co_filename)
            return Labelled

    def loss_of():
        loss = model(torch.randn(8, 4)).square().mean()
        torch.detach(Labelled(loss)), torch.ones_like(Labelled(loss))
        return loss

    model, asked = nn.Linear(4, 1), []
    return fit(model.parameters(), loss_of), len([file for file in asked if "_capture" in file])


@pytest.mark.parametrize("options", ALL_OPTIONS)
@pytest.mark.parametrize(
    "program",
    [
        padded_embedding,
        decoder_that_is_a_kept_view,
        gradient_of_a_written_view,
        written_view_into_a_custom_function,
        unhashable_module,
        tensor_like,
    ],
)
def test_a_healthy_program_is_left_alone(program, options):
    rec = assert_unchanged(program, **options)
    assert [step.passes for step in rec.steps] == [1] * 4
    assert not alarms(rec)


@pytest.mark.parametrize("steps", range(2, 8))
def test_the_search_for_a_leak_keeps_no_local_alive(steps):
    def train():
        data, recent = torch.randn(100, 4), deque(maxlen=2)
        for step in range(steps):
            recent.append(model(data[step].clone()).square().mean())
            recent[-1].backward()
        watcher = weakref.ref(data)
        del data
        return watcher() is None

    model = nn.Linear(4, 1)
    with gs.record(model):
        assert train()


def test_parameters_can_be_swapped_while_operations_are_recorded():
    model = nn.Linear(4, 1)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        with gs.record(model, ops=True) as rec:
            model(torch.ones(4)).sum().backward()
            model.double()
            model(torch.ones(4).double()).sum().backward()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert [step.operations[-1].dtype for step in rec.steps] == ["float32", "float64"]
