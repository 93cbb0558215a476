"""Tells a pullback what the function that calls it is being used for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from graphscope._capture import outer_recording_paused
from graphscope._compare.random_state import RandomState

DIFFERENTIATED = ContextVar("differentiated", default=False)
"""Whether an outer pullback is running the caller."""
MEASURED = ContextVar("measured", default=False)
"""Whether the caller is being checked or timed, so that its pullbacks should record no step."""


def is_being_differentiated() -> bool:
    """Return whether an outer pullback needs the history of what is computed now."""
    return DIFFERENTIATED.get() and torch.is_grad_enabled()


@contextmanager
def setting(flag: ContextVar[bool]) -> Iterator[None]:
    """Set a flag for this thread during the block."""
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


@contextmanager
def measuring() -> Iterator[None]:
    """Hide the block from any recording, and put the random state back after it."""
    with outer_recording_paused(), RandomState(), setting(MEASURED):
        yield


@contextmanager
def with_history() -> Iterator[None]:
    """Undo the caller's `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
