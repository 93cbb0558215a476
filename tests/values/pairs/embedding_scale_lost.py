"""A port leaves out the scale of the embeddings."""

import torch
from torch import nn

from tests.values.loop import fit

EXPECT = "forward"
STEP = 0
WORDS = "only a applies `mul(4.0)`"


class Original(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 16), nn.Parameter(torch.randn(6, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        x = self.words(x.argmax(-1)) * 4.0 + self.places
        return self.head(self.layer(x)[:, 0])


class Port(Original):
    def forward(self, x):
        tokens = x.argmax(-1)
        x = self.words(tokens)  # CULPRIT
        x = x + self.places[None]  # CULPRIT
        x = self.layer(x)
        return self.head(x[:, 0])


def a():
    fit(Original, 5, 6, 20)


def b():
    fit(Port, 5, 6, 20)
