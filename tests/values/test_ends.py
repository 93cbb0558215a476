"""Inference, however it calls its model and whatever it does with the results."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tests.values.test_causes import between


class Model(nn.Module):
    def __init__(self, finish=lambda first, second: first):
        super().__init__()
        self.first, self.second, self.finish = nn.Linear(8, 8), nn.Linear(8, 8), finish

    def forward(self, x):
        return self.finish(self.first(x), self.second(x))


@dataclass(slots=True)
class Outputs:
    first: torch.Tensor
    second: torch.Tensor


def without_a_module(x, change):
    weight = torch.randn(8, 8)
    change(x @ weight).tolist()
    x.mean().item()


def by_calling_forward(x, change):
    Model(lambda a, b: change(a + b)).forward(x).tolist()


def in_a_dataclass(x, change):
    Model(lambda a, b: Outputs(change(a), b))(x)


def in_another_object(x, change):
    Model(lambda a, b: SimpleNamespace(first=change(a), second=b))(x).first.numpy()


def in_another_object_and_unread(x, change):
    Model(lambda a, b: SimpleNamespace(first=change(a).exp(), second=b))(x)


def as_an_array(x, change):
    Model(lambda a, b: (change(a).numpy(), b))(x)


def printed(x, change):
    repr(change(Model()(x)))


def read_on_the_way_to_a_choice(x, change):
    odds = change(Model()(x)).softmax(-1)
    odds.tolist()
    odds.argmax(-1).tolist()


def filtered_to_another_size(x, change):
    scores = Model()(x)
    scores[change(change(scores)) > 0.5].tolist()


def sampled_inside_the_model(x, change):
    Model(lambda a, b: torch.multinomial((change(a) / 100).softmax(-1), 1))(x)


def after_a_model_without_weights(x, change):
    change(nn.Tanh()(x)).exp()


def with_infinities(x, change):
    Model(lambda a, b: change(a).masked_fill(b < 0, -torch.inf))(x)


PROGRAMS = [
    without_a_module,
    by_calling_forward,
    in_a_dataclass,
    in_another_object,
    in_another_object_and_unread,
    as_an_array,
    printed,
    read_on_the_way_to_a_choice,
    filtered_to_another_size,
    sampled_inside_the_model,
    after_a_model_without_weights,
    with_infinities,
]


def compared(program, change):
    def run(new):
        torch.manual_seed(0)
        with torch.inference_mode():
            program(torch.randn(6, 8), change if new else lambda x: x)

    return between(run)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_changed_end_is_found_at_its_line(program, is_in_place):
    def change(x):
        return x.mul_(1.2) if is_in_place else x * 1.2

    result = compared(program, change)
    assert result.found
    assert any("1.2" in place.source for place in result.locations[:2])


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_rewritten_end_is_no_difference(program):
    assert compared(program, lambda x: x * 3 / 3).found is False


def test_results_may_be_read_in_pieces_or_whole():
    def run(new):
        torch.manual_seed(0)
        model = Model()
        with torch.no_grad():
            parts = [model(x) for x in torch.randn(2, 6, 8)]
        for part in [torch.cat(parts)] if new else parts:
            part.tolist()

    assert between(run).found is False


def test_other_waste_in_each_model_is_no_difference():
    def run(new):
        torch.manual_seed(0)
        with torch.no_grad():
            Model(lambda a, b: (b.sum(new + 0), a)[1])(torch.randn(6, 8)).tolist()

    assert between(run).found is False


def test_the_inputs_of_attention_are_no_odds():
    def run(new):
        def attend(q, k):
            operands = (q, 2 * k) if new else (2 * q, k)
            return nn.functional.scaled_dot_product_attention(*operands, k)

        torch.manual_seed(0)
        with torch.no_grad():
            Model(attend).forward(torch.randn(6, 8))

    assert between(run).found is False


def test_an_initialisation_that_loading_overwrites_is_no_result():
    def run(new):
        torch.manual_seed(0)
        state, x = Model().state_dict(), torch.randn(6, 8)
        torch.manual_seed(1 + new)
        model = Model()
        model.first.weight.std().item()
        model.load_state_dict(state)
        with torch.no_grad():
            model(x).tolist()

    assert between(run).found is False


def read_by(*readers):
    def run(new):
        torch.manual_seed(0)
        model = Model()
        with torch.no_grad():
            readers[new]([model(x) for x in torch.randn(2, 6, 8)])

    return between(run)


@pytest.mark.parametrize(
    "readers",
    [
        (lambda z: z[0].numpy().argmax(1), lambda z: z[0].argmax(1).numpy()),
        (lambda z: z[0][0].tolist()[3:], lambda z: z[0][0, 3:].tolist()),
        (lambda z: repr(z[0][0]), lambda z: repr(z[0].max())),
        (lambda z: sum(x.sum().item() for x in z), lambda z: sum(x.sum() for x in z).item()),
    ],
)
def test_results_may_be_finished_in_python_or_logged_otherwise(readers):
    assert read_by(*readers).found is False


def test_a_single_prediction_is_compared():
    assert read_by(lambda z: z[0][0, 0].sigmoid().item(), lambda z: z[0][0, 0].tanh().item()).found
