"""Looks for the values that a binary loss takes for logits among the results of sigmoids.

The graph cannot show which piece of a `cat` a slice takes, as when a detector decodes its outputs.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphscope._capture import torch_private
from graphscope._capture.events import Pass
from graphscope._capture.graph.saved_tensors import saved_values
from graphscope._capture.log import Numbers, Reducer
from graphscope._capture.probes.checksums import is_audited
from graphscope._capture.sums import has_values, sample
from graphscope._capture.torch_private import RAW_SAVED
from graphscope._data.facts import Probabilities

# So many values are not all among a sigmoid's results by chance.
_PICKS = 8
# These keep a search within the time of a step.
_MOST_LOSSES, _MOST_SIGMOIDS, _MOST_COMPARED = 8, 16, 2**24


class SigmoidResults(Reducer):
    """Notes `Probabilities` where a sample of a loss's scores lies among a sigmoid's results."""

    gives = "findings about probabilities that are taken for logits"

    def before_pass(self, run: Pass) -> None:
        step = run.draft.index
        if self.found or run.outer or run.is_captured or not is_audited(self.context.options, step):
            return
        for loss, scores in _saved(run, "BinaryCrossEntropyWithLogits", "self")[:_MOST_LOSSES]:
            earlier = [found for found in _saved(run, "Sigmoid", "result") if found[0] < loss]
            with torch.no_grad(), torch_private.as_plain_arithmetic():
                picks = sample(scores, _PICKS).reshape(-1)
                hits = {
                    sigmoid: (result.reshape(-1, 1) == picks).any(0) & (picks > 0) & (picks < 1)
                    for sigmoid, result in earlier[-_MOST_SIGMOIDS:]
                    if result.device == picks.device and result.numel() <= _MOST_COMPARED
                }
            self.read_later(run.draft, hits.values(), partial(self._judge, step, loss, hits))

    def _judge(self, step: int, loss: int, hits: dict[int, Tensor], numbers: Numbers) -> None:
        """Note a loss all of whose picks some sigmoid gave. `hits` is by the sigmoid's row."""
        if hits and np.any([*map(numbers, hits.values())], axis=0).all():
            sigmoid = max(reversed(hits), key=lambda row: numbers(hits[row]).sum())
            self.note(loss, Probabilities(step, loss, sigmoid), step)


def _saved(run: Pass, op: str, name: str) -> list[tuple[int, Tensor]]:
    """Return what the nodes of this op have saved under this name, each after its row."""
    return [
        (int(run.rows[position]), value.detach())
        for position, node in run.graph.nodes_of({op})
        for slot, value in saved_values(node)
        if slot == RAW_SAVED + name and isinstance(value, Tensor) and has_values(value)
    ]
