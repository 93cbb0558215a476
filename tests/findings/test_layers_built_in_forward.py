"""Layers that each forward pass builds anew count once each, however many steps there are."""

import pytest
import torch
from torch import nn

import graphscope as gs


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
