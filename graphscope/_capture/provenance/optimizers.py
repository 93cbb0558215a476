"""Finds optimizers and their weights, without running any code of an optimizer's own."""

import gc
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer


def all_optimizers() -> list[Optimizer]:
    """Return every live optimizer. This scans the heap, so it is slow."""
    kinds, pending = set(), [Optimizer]
    while pending:
        kinds.add(kind := pending.pop())
        pending += kind.__subclasses__()
    return [item for item in gc.get_referrers(*kinds) if type(item) in kinds]


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Return an optimizer's own parameter groups. A wrapper that only passes them on has none."""
    return vars(optimizer).get("param_groups", [])  # type: ignore[no-any-return]


def held_by(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    """Yield the weights of all of an optimizer's groups."""
    for group in groups_of(optimizer):
        yield from group["params"]
