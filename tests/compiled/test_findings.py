"""Findings whose cause lies inside a compiled region."""

import pytest
import torch
from torch import nn

from tests.findings.learner import recorded


@pytest.mark.parametrize(("shift", "severities"), [(0, ["note"]), (-100, ["warning"])])
def test_a_zero_gradient_is_only_a_note_if_it_may_be_a_bias_that_cancels(shift, severities):
    def train():
        layers = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        nn.init.constant_(layers[0].bias, shift)
        critic = torch.compile(layers, backend="aot_eager")
        optimizer = torch.optim.RMSprop(critic.parameters())
        for real, fake in torch.randn(6, 2, 16, 4):
            optimizer.zero_grad()
            (critic(fake).mean() - critic(real + 1).mean()).backward()
            optimizer.step()

    found = [each for each in recorded(train).findings if each.kind == "dead_gradient"]
    assert [each.severity for each in found] == severities
    assert "inside compiled code" in found[0].explanation
