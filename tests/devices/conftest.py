import pytest
import torch

from tests.devices import pretend_devices


@pytest.fixture
def simulated(pretend):
    """The pretend devices on simulated time, so that a busy machine changes no measurement."""
    # A module that is first imported meanwhile would keep the simulated clock.
    import graphscope._record  # noqa: F401

    with pretend.simulated_time():
        yield pretend


@pytest.fixture
def slow_product(request):
    """Gives a function that is one matrix product, and keeps the device busy for milliseconds."""
    width = 8192
    if pretend_devices():
        width = 8
        request.getfixturevalue("pretend").cost(0.02, "aten::bmm")
    x = torch.randn(1, width, width, device="cuda", requires_grad=True)
    return lambda: torch.bmm(x, x)
