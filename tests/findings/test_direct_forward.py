"""Programs that call `model.forward(x)`, for which torch runs no hook."""

import pytest
import torch
from torch import nn

from tests.findings.learner import recorded


class Net(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.body, self.dropout = fault, nn.Linear(4, 8), nn.Dropout()
        self.head = nn.Linear(8, 2)
        self.gain = nn.Parameter(torch.tensor([-1.0 if fault == "dead_gradient" else 1.0]))

    def forward(self, x):
        gain = self.gain.clamp_min(0.1)
        x = self.dropout(self.body(x))
        if self.fault == "unused_parameter":
            x = nn.Linear(8, 8)(x)
        return self.head(x) * gain


def train(fault):
    model, loss_of = Net(fault), nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model.train()
        for x in torch.randn(3, 6, 4):
            optimizer.zero_grad()
            loss_of(model.forward(x), x[:, :2]).backward()
            optimizer.step()
        model.train(fault == "train_mode")
        with torch.no_grad():
            x = torch.randn(6, 4)
            loss_of(model.forward(x), x[:, :2]).item()


@pytest.mark.parametrize("fault", [None, "dead_gradient", "unused_parameter", "train_mode"])
def test_a_fault_is_found_all_the_same(fault):
    found = recorded(train, fault).findings
    assert [each.kind for each in found if each.severity != "note"] == [fault] * bool(fault)
