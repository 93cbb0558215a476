"""The tolerances that every comparison of values shares, held to what torch really does."""

import pytest
import torch

from graphscope._data.rounding import LONG_SUM, ONE_CALL, OTHER_FORMULA, epsilon_of, rounding_in

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.complex128, torch.float8_e4m3fn])
def test_epsilons_are_torchs(dtype):
    assert epsilon_of(dtype) == epsilon_of(str(dtype).split(".")[1]) == torch.finfo(dtype).eps


def test_integers_have_no_rounding():
    assert rounding_in(epsilon_of(torch.int64), OTHER_FORMULA) == 0


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("work", "one", "other"),
    [
        (ONE_CALL, lambda x: x / 3, lambda x: x * (1 / 3)),
        (LONG_SUM, lambda x: x.T @ x, lambda x: x[:99].T @ x[:99] + x[99:].T @ x[99:]),
        (OTHER_FORMULA, lambda x: x.softmax(1), lambda x: x.exp() / x.exp().sum(1, keepdim=True)),
    ],
)
def test_a_harmless_rewrite_is_within_its_tolerance_and_a_small_fault_is_not(
    work, one, other, dtype
):
    x = torch.randn(512, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    ours, theirs = one(x).double(), other(x).double()
    fault = {torch.float64: 1e-11, torch.float32: 1e-3}.get(dtype, 10 * torch.finfo(dtype).eps)
    assert (ours - theirs).norm() / ours.norm() <= rounding_in(epsilon_of(dtype), work) < fault
