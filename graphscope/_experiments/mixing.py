"""Tries whether a model keeps its samples apart: it changes one, and sees if the others move.

Batch norm mixes samples by design, so it runs in eval mode.
"""

from contextlib import suppress
from functools import partial

from torch import Tensor

from graphscope._data.experiments import Mixing
from graphscope._experiments.dependence.entry import spread_of
from graphscope._experiments.dependence.runs import largest_by_index
from graphscope._experiments.isolation import model_preserved
from graphscope._experiments.replay import NoSuchOutput, Replay, Variation


def try_mixing(replay: Replay) -> Mixing | None:
    """Look for an axis of the input along which the samples stay apart.

    Return None if there is nothing to try, as when the model makes one result of all its input.
    """
    replay.arguments.check()
    slot = next((i for i, x in enumerate(replay.arguments.tensors) if x.dim() > 1), None)
    if slot is None:
        return None
    shape = tuple(replay.arguments.tensors[slot].shape)
    candidates = [dim for dim in (0, 1) if shape[dim] > 1]
    known = [dim for dim in candidates if shape[dim] == replay.samples]
    if not known and replay.time_dim is not None:
        known = [dim for dim in candidates if dim != replay.time_dim]
    fact = partial(Mixing, type(replay.module).__name__, replay.location, shape, bool(known))
    mixed: dict[Variation, int] = {}
    with model_preserved(replay.module):
        for dim in known or candidates:
            with suppress(NoSuchOutput):
                variation = Variation(replay, slot, dim, partial(_per_sample, shape[dim], dim))
                if (other := _other_that_moves(variation)) is None:
                    return fact(())
                mixed[variation] = other
        if not mixed:
            return None
        leaks = [each.leak(_changed(each), other, causal=False) for each, other in mixed.items()]
        in_eval = next(iter(mixed)).in_eval_mode()
        return fact(tuple(leaks), only_in_training=_other_that_moves(in_eval) is None)


def _per_sample(length: int, dim: int, outputs: list[Tensor]) -> Tensor | None:
    """Return the first output that has an axis for the samples, with that axis at `dim`."""
    for output in outputs:
        axes = [axis for axis in (dim, 1 - dim) if output.shape[axis : axis + 1] == (length,)]
        if axes and output.requires_grad:
            output = output if output.dim() > dim else output[:, None]
            return output if axes[0] == dim else output.transpose(0, 1)
    return None


def _changed(variation: Variation) -> int:
    """Return the sample to change. It has neighbours on both sides, if any has."""
    return (variation.length - 1) // 2


def _other_that_moves(variation: Variation) -> int | None:
    chosen = variation.indices == _changed(variation)
    moved = variation.moved(chosen)
    if spread_of(moved, chosen, noise=0) != "spread":
        return None
    return int(largest_by_index(moved, variation.output_dim).masked_fill(chosen, 0).argmax())
