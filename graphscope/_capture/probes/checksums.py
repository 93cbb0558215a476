"""Which steps take checksums of their tensors, and when two checksums differ."""

import math

from graphscope._data.column import Floats
from graphscope._data.options import Options

MOST_CHECKSUMS = 4096
_AUDITED_STEPS, _PERIOD = 3, 256


def is_audited(options: Options, index: int) -> bool:
    """Checksums are too slow for every step, and these faults repeat in all of them."""
    count = (index - options.start) // options.every
    return options.gradients and options.selects(index) and count % _PERIOD < _AUDITED_STEPS


def differ(first: Floats, second: Floats, tolerance: float) -> bool:
    """Whether the tensors are apart by about this share of their norm, or more."""
    gap = math.hypot(first.item(0) - second.item(0), first.item(1) - second.item(1))
    return gap > tolerance * max(first.item(0), second.item(0))
