"""The arguments of losses in the log of calls, each with what its loss takes it to mean."""

from collections.abc import Iterator
from typing import NamedTuple

from graphscope._data.calls import CallSite, Measured
from graphscope._data.ops import EXPECTS, Meaning
from graphscope._data.recording import Recording


class LossInput(NamedTuple):
    """One measured argument of a loss that was backpropagated."""

    loss: CallSite
    row: int
    """The last node that the loss made."""
    position: int
    expected: Meaning
    values: Measured


def loss_inputs(recording: Recording) -> Iterator[LossInput]:
    for loss in recording.facts.of(CallSite):
        meanings = EXPECTS.get(loss.call, ())
        for position, (meaning, given) in enumerate(zip(meanings, loss.inputs, strict=False)):
            is_class = loss.call == "cross_entropy" and "float" not in given.dtype
            if meaning and loss.row is not None and given.values and not is_class:
                expected = "log-probabilities" if "log_target=True" in loss.arguments else meaning
                yield LossInput(loss, loss.row, position, expected, given.values)
