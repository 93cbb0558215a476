"""Packed sequences no longer restart their positions."""

import torch
from torch import nn

from tests.values.loop import fit

EXPECT = "forward"
STEP = 0
WORDS = "b applies `arange(8)` and `embedding`"


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.places = nn.Linear(6, 12), nn.Embedding(8, 12)
        self.head = nn.Linear(12, 4)

    def positions(self):
        return torch.cat([torch.arange(5), torch.arange(3)])

    def forward(self, x):
        hidden = self.project(x) + self.places(self.positions())
        return self.head(hidden.tanh().mean(1))


class Refactored(Packed):
    def positions(self):
        return torch.arange(8)  # CULPRIT


def a():
    fit(Packed, 5, 8, 6)


def b():
    fit(Refactored, 5, 8, 6)
