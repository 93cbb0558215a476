"""The one judge of how far apart rounding can put two tensors that stand for the same numbers.

Callers measure a relative gap in whatever way their data allows: from sums, from checksums, or
element by element. They then hold it against `rounding_in`, and name the work that lies between:

    is_same = gap <= rounding_in(epsilon_of("bfloat16"), LONG_SUM)
"""

from functools import cache
from typing import NamedTuple

from graphscope._data.values import TF32

SINGLE = 2.0**-23
"""The epsilon of float32."""
# A dtype is known by the start of its name, as there are many kinds of float8.
_EPSILONS = {
    ("float32", "complex64"): SINGLE,
    ("float64", "complex128"): 2.0**-52,
    ("float16", "complex32", TF32): 2.0**-10,
    ("bfloat16",): 2.0**-7,
    ("float8", "float4"): 2.0**-3,
}


class Work(NamedTuple):
    """How many epsilons a computation may be off by."""

    in_full_precision: float
    in_fewer_bits: float
    """This is smaller, since 16-bit kernels add up in float32 and round only their result."""


ONE_CALL = Work(16, 1.5)
"""One operation, rewritten harmlessly or run by a kernel that is not deterministic."""
LONG_SUM = Work(256, 3)
"""A weight's gradient or a model's output: many terms in any order, some of which cancel."""
OTHER_FORMULA = Work(1024, 6)
"""The same function by other steps, or in another precision. Correct hand-written derivatives of
softmax, SiLU and layer norm were up to 3.4 epsilons from torch's in 16 bits."""


def rounding_in(epsilon: float, work: Work = ONE_CALL) -> float:
    """Return the largest relative gap that rounding explains, after this work in this precision."""
    return epsilon * (work.in_fewer_bits if epsilon > SINGLE else work.in_full_precision)


@cache
def epsilon_of(dtype: object) -> float:
    """Return the spacing of a dtype's numbers near 1, or 0 for integers. A name will do too."""
    name = str(dtype).removeprefix("torch.")
    return next((epsilon for names, epsilon in _EPSILONS.items() if name.startswith(names)), 0)


def shared_epsilon(one: float, other: float) -> float:
    """Return the precision in which two runs are held to agree.

    Going from float32 to 16 bits is a change, while going from float64 to float32 is rounding.
    """
    return max(min(one, other), min(max(one, other), SINGLE))
