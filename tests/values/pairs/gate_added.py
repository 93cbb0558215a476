"""An activation gains a gate, so the first run has no tensor that the second lacks there."""

import torch.nn.functional as F
from torch import nn

from tests.values.loop import fit

EXPECT = "forward"
STEP = 0
WORDS = "Before `linear`, only b applies `sigmoid` and `mul`."


class Gated(nn.Module):
    def forward(self, x):
        return F.gelu(x) * x.sigmoid()  # CULPRIT


def a():
    fit(lambda: nn.Sequential(nn.Linear(6, 24), nn.GELU(), nn.Linear(24, 4)), 9, 6)


def b():
    fit(lambda: nn.Sequential(nn.Linear(6, 24), Gated(), nn.Linear(24, 4)), 9, 6)
