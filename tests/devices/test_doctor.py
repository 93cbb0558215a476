"""The checks of `graphscope doctor` pass on a device, and fail when recording misbehaves there."""

import pytest
import torch

from graphscope._capture import devices
from graphscope._cli import doctor_checks
from tests.devices import pretend_devices

pytestmark = pytest.mark.cuda

DEVICE = torch.device("cuda:0")
CHECKS = doctor_checks.checks_for(DEVICE)


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_passes(name, request):
    if name == "times" and pretend_devices():
        request.getfixturevalue("simulated").cost(0.01, "aten::mm")
    if name == "reduce-overhead" and not torch.version.cuda:
        pytest.skip("Inductor needs a real GPU")
    assert CHECKS[name](DEVICE)


@pytest.mark.filterwarnings("ignore:graphscope")
def test_a_wait_of_ours_is_noticed(monkeypatch):
    monkeypatch.setattr(devices.Readout, "add", lambda self, key, value: value.cpu())
    with pytest.raises(doctor_checks.Failure, match="synchronizing"):
        doctor_checks.waits(DEVICE)


@pytest.mark.filterwarnings("ignore:graphscope")
@pytest.mark.usefixtures("pretend")
def test_a_query_during_a_capture_is_noticed(monkeypatch):
    monkeypatch.setattr(devices, "is_capturing", lambda: False)
    with pytest.raises(RuntimeError, match="during capture"):
        doctor_checks.graph_capture(DEVICE)
