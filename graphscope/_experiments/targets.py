"""Tries whether a model can read its targets in its input.

Where a loss's targets turn out to be the model's input, shifted by one or not at all, it changes
the input that holds a target, and sees if the prediction of that target moves.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from graphscope._capture import Call, Probe, torch_private, unobserved
from graphscope._data.experiments import Leak, TargetView
from graphscope._data.location import Location
from graphscope._experiments.dependence.entry import spread_of
from graphscope._experiments.dependence.runs import Runs, largest_by_index
from graphscope._experiments.isolation import model_preserved
from graphscope._experiments.replay import NoSuchOutput, Replay, Variation

# A cross entropy that is written out picks its targets with one of these.
_GATHERS: frozenset[Any] = frozenset({torch.gather, Tensor.gather})
LOSSES = _GATHERS | frozenset(
    getattr(functional, name)
    for name in (
        *("cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
        *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
    )
)

_MOST_LOSSES = 8
_MOST_TARGET_BYTES = 32 * 2**20
# Fewer agreements than this could be chance. Only places where the input changes are counted.
_FEWEST_MATCHES = 12
# Shifted targets end each sequence with a token that the input lacks. Unshifted ones must all
# match, since a denoiser's input differs from its targets in only a few places.
_LEAST_AGREEMENT = {1: 0.75, 0: 1.0}
_MOST_POSITIONS = 3


class Target(NamedTuple):
    """What a loss was given to compare with."""

    values: Tensor
    width: int
    """How many numbers the loss was given for each target, such as one for each class."""
    ignored: int | None
    location: Location | None


class Targets(Probe):
    """Copies the targets of the losses that it is told of."""

    gives = "the targets of losses"
    functions = LOSSES

    def __init__(self) -> None:
        self.found: deque[Target] = deque(maxlen=_MOST_LOSSES)

    def after_call(self, call: Call) -> None:
        if call.number is None or call.in_backward:
            return
        position, name = (2, "index") if call.function in _GATHERS else (1, "target")
        target = call.args[position] if len(call.args) > position else call.kwargs[name]
        with unobserved(), torch_private.without_dispatch():
            if torch_private.has_memory(target) and 0 < target.nbytes <= _MOST_TARGET_BYTES:
                ignored = call.kwargs.get("ignore_index")
                width = call.inputs[0].numel() // target.numel()
                self.found.append(Target(target.detach().clone(), width, ignored, call.location))


class _Match(NamedTuple):
    """The target of position i along `dim` is the tensor argument in `slot`, at i + `offset`."""

    slot: int
    dim: int
    offset: int
    scored: Tensor
    """For the first two axes of the argument, whether that position has such a target."""
    target: Target


def try_targets(replay: Replay, targets: list[Target], others: list[Replay]) -> TargetView | None:
    """Return what the model sees of its targets, or None if its input does not hold them."""
    if replay.arguments.problem:
        return None
    if not targets and replay.is_compiled:
        targets = _targets_inside(replay)
    matches = [match for target in targets for match in _matches(replay.arguments.tensors, target)]
    matches = [match for match in matches if match.offset] or matches
    if not matches:
        return None
    # Of several modules that are given the same tokens, one may be an autoencoder's encoder.
    is_alone = not any(any(_matches(o.arguments.tensors, t)) for o in others for t in targets)
    with model_preserved(replay.module):
        views = [view for match in matches if (view := _view(replay, match, is_alone=is_alone))]
    if len(dims := {match.dim for match in matches if match.offset}) == 1:
        (replay.time_dim,) = dims
    # If one argument is properly hidden, the model predicts from that one and is conditioned on
    # the others, as in a task of copying.
    return min(views, key=lambda view: (view.leak is not None, not view.is_causal), default=None)


def _targets_inside(replay: Replay) -> list[Target]:
    """Return the targets of a compiled model's own losses, which no recording can see."""
    targets, tensors = Targets(), replay.arguments.tensors

    def f(x: Tensor) -> Tensor:
        replay.call(tensors)
        return x

    with model_preserved(replay.module):
        Runs(f, torch.zeros(2), 0).output(torch.zeros(2), targets)
    return [t._replace(location=t.location and replay.as_called(t.location)) for t in targets.found]


def _matches(tensors: list[Tensor], target: Target) -> Iterator[_Match]:
    for slot, x in enumerate(tensors):
        is_tokens = not x.is_floating_point()
        if x.dim() < 2 or is_tokens == target.values.is_floating_point():
            continue
        for dim, offset in ((1, 1), (0, 1), (1, 0), (0, 0))[: 4 if is_tokens else 2]:
            if (scored := _scored(x.cpu(), target, dim, offset)) is not None:
                yield _Match(slot, dim, offset, scored, target)


def _scored(x: Tensor, target: Target, dim: int, offset: int) -> Tensor | None:
    """Return the positions whose target is the input at this offset, if that is the rule."""
    length = x.shape[dim]
    shapes = x.shape, x.narrow(dim, 0, length - offset).shape
    shape = next((shape for shape in shapes if shape.numel() == target.values.numel()), None)
    if shape is None or length < 2:
        return None
    values = target.values.cpu().reshape(shape).narrow(dim, 0, length - offset)

    def everywhere(holds: Tensor) -> Tensor:
        return holds.reshape(*holds.shape[:2], -1).all(2)

    counts = everywhere(values != (torch.nan if target.ignored is None else target.ignored))
    agrees = everywhere(values == x.narrow(dim, offset, length - offset)) & counts
    varies = ~everywhere(x == x.roll(-1, dim)).narrow(dim, 0, length - offset)
    telling = counts & varies if offset else counts
    is_rule = (agrees & telling).sum() >= _LEAST_AGREEMENT[offset] * telling.sum()
    return agrees if is_rule and (agrees & varies).sum() >= _FEWEST_MATCHES else None


def _view(replay: Replay, match: _Match, *, is_alone: bool) -> TargetView | None:
    """Return None if the predictions do not depend on this argument, as they do not on labels."""
    x, dim = replay.arguments.tensors[match.slot], match.dim
    # The output must be what the loss scores, unless it can only be the features for that.
    size = None if is_alone and match.offset else x.numel() * match.target.width
    try:
        variation = Variation(replay, match.slot, dim, partial(_per_position, x, size))
    except NoSuchOutput:
        return None
    indices, scored = variation.indices, match.scored.movedim(dim, 0)
    view = TargetView(
        type(replay.module).__name__, replay.location, match.target.location, match.offset, None
    )
    positions = scored.any(1).nonzero().flatten()
    picks = torch.linspace(0, len(positions) - 1, _MOST_POSITIONS + 1).long()[:-1]
    depends = is_causal = False
    for position in dict.fromkeys(positions[picks].tolist()):
        source = position + match.offset
        moved = variation.moved(indices == source)
        by_position = moved.reshape(*moved.shape[:2], -1).any(2).movedim(dim, 0).cpu()
        stays_behind = spread_of(moved, indices >= source, noise=0) == "in place"
        depends |= bool(moved.any())
        is_causal = stays_behind and bool(source and by_position[source + 1 :].any())
        if (by_position[position] & scored[position]).any() and not (match.offset and stays_behind):
            leak = Leak(dim, variation.length, source, position)
            if match.offset:
                return replace(view, leak=_confirmed(variation.in_eval_mode(), leak))
            view = replace(view, leak=leak, is_scattered=_is_scattered(scored))
            if source:
                break
    return replace(view, is_causal=is_causal) if depends else None


def _confirmed(variation: Variation, leak: Leak) -> Leak | None:
    """Trace a leak if it is there in eval mode too.

    In training, a token that goes to another expert also shifts the dropout of all the others.
    """
    moved = largest_by_index(variation.moved(variation.indices == leak.source), leak.dim)
    return variation.leak(leak.source, leak.output, causal=True) if moved[leak.output] else None


def _per_position(x: Tensor, size: int | None, outputs: list[Tensor]) -> Tensor | None:
    """Return the first output that has a prediction for each position, laid out as `x` is."""
    positions = x.shape[:2]
    for output in outputs:
        if not output.requires_grad or size not in (None, output.numel()):
            continue
        if output.shape[:2] == positions:
            return output
        if output.dim() == 2 and len(output) == positions.numel():
            return torch.unflatten(output, 0, positions)
        if output.dim() == 3 and output.shape[::2] == positions:  # As `cross_entropy` takes them.
            return output.mT
    return None


def _is_scattered(scored: Tensor) -> bool:
    """Return whether a minority of the positions is scored, in separate stretches of a sequence."""
    stretches = (scored[1:] & ~scored[:-1]).sum(0) + scored[0]
    return bool(scored.float().mean() < 0.5 and stretches.max() > 1)
