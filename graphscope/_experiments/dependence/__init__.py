"""`check_dependence()`: whether samples mix across a batch, or positions see the future."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from graphscope._capture import outer_recording_paused, torch_private
from graphscope._data.dependence import Dependence
from graphscope._experiments.dependence.entry import entry_of
from graphscope._experiments.dependence.runs import Runs
from graphscope._experiments.dependence.search import LeakSearch
from graphscope._experiments.isolation import eager_with_gradients


def check_dependence(
    f: Callable[[Any], Any], x: torch.Tensor, *, dim: int = 0, causal: bool = False
) -> Dependence:
    """Check that each index of `f(x)` along `dim` depends only on the same index of `x`.

        assert gs.check_dependence(model, images)                       # samples stay apart
        assert gs.check_dependence(model, tokens, dim=1, causal=True)   # no view of the future

    With `causal`, earlier indices are allowed too. A false result has the `locations` where the
    leak enters. `f` is called many times, and gradients, buffers and random state stay as they are.
    If it returns several tensors, the first that is as long as `x` along `dim` is checked.
    """
    if not callable(f):
        raise TypeError(f"check_dependence() takes a module or a function, not {type(f).__name__}")
    if not isinstance(x, torch.Tensor):
        raise TypeError(
            f"x must be one tensor, not {type(x).__name__}. Bind other inputs in a lambda: "
            "check_dependence(lambda x: model(x, mask), x)"
        )
    if not -x.dim() <= dim < x.dim():
        raise ValueError(f"x has shape {tuple(x.shape)}, so it has no dim {dim}")
    if x.shape[dim] < 2 or not x.numel():
        raise ValueError(
            f"x has shape {tuple(x.shape)}; a leak needs two indices or more along dim {dim}"
        )
    with outer_recording_paused(), eager_with_gradients():
        return _checked(f, x.detach().clone(), dim, causal)


def _checked(f: Callable[[Any], Any], x: torch.Tensor, dim: int, causal: bool) -> Dependence:
    runs = Runs(f, x, dim)
    result = _searched(runs, causal)
    if result.ok or not runs.batch_norm:
        return result
    without = _searched(Runs(f, x, dim, in_eval=torch_private.is_batch_norm), causal)
    shown = result if without.ok else without
    return replace(shown, batch_norm=runs.batch_norm, only_batch_norm=without.ok)


def _searched(runs: Runs, causal: bool) -> Dependence:
    search = LeakSearch(runs, causal)
    leak = search.leak()
    notes = search.notes
    if leak and runs.time_first and not causal:
        notes.append(f"{runs.time_first} has batch_first=False: it takes its dim 0 for time.")
    result = Dependence(runs.dim, causal, runs.length, leak, notes=tuple(notes))
    if leak is None or not (entry := entry_of(runs, leak, causal)):
        return result
    best = entry.calls[0]
    return replace(result, locations=entry.locations, module=best.module, call=best.name)
