"""`graphscope doctor` on the CPU. tests/devices runs its checks on a device."""

import json
import time
from unittest import mock

import pytest
import torch

from graphscope._capture.probes import backward_times
from graphscope._capture.probes.parameters import ParameterStates
from graphscope._cli import doctor_checks, main
from graphscope._data.memory import Memory

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _times_without_stalls(monkeypatch):
    """Check times on a clock that stands still while the machine is busy with other things."""
    on_own_time = mock.patch.object(time, "perf_counter", time.thread_time)
    monkeypatch.setattr(doctor_checks, "times", on_own_time(doctor_checks.times))


@pytest.mark.slow
def test_all_is_well_on_the_cpu(capsys):
    code = main(["doctor", "--device", "cpu", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert [check for check in report["checks"] if check["verdict"] != "ok"] == []
    assert (code, len(report["checks"])) == (0, 5)
    assert report["environment"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("error", "verdict", "code"),
    [
        (doctor_checks.Failure, "FAILED", 1),
        (KeyError, "FAILED", 1),
        (doctor_checks.CannotTell, "cannot tell", 2),
    ],
)
def test_a_check_that_does_not_pass_sets_the_exit_code(monkeypatch, capsys, error, verdict, code):
    def check(device):
        raise error("why")

    monkeypatch.setattr(doctor_checks, "checks_for", lambda _: {"first": check, "second": str})
    assert main(["doctor", "--device", "cpu"]) == code
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith(f"{verdict:<11}  first: ")
    assert lines[-1].split() == ["ok", "second:", "cpu"]


@pytest.mark.parametrize("name", ["abacus", "cuda:99", "meta"])
def test_a_device_that_cannot_be_used_is_named(capsys, name):
    assert main(["doctor", "--device", name]) == 2
    assert f"torch cannot use the device {name}: " in capsys.readouterr().err


def test_changed_results_are_noticed(monkeypatch):
    monkeypatch.setattr(ParameterStates, "after_update", lambda *_: torch.rand(1))
    with pytest.raises(doctor_checks.Failure, match="changes the results"):
        doctor_checks.results(CPU)


def test_wrong_times_are_noticed(monkeypatch):
    measured = backward_times.with_measures

    def doubled(step, columns, backward_seconds):
        return measured(step, columns, backward_seconds=2 * backward_seconds)

    monkeypatch.setattr(backward_times, "with_measures", doubled)
    with pytest.raises(doctor_checks.Failure, match="by torch's clock"):
        doctor_checks.times(CPU)


def test_a_wrong_peak_is_noticed(monkeypatch):
    monkeypatch.setattr(Memory, "peak_bytes", property(lambda self: int(1.05 * self.peak.bytes)))
    with pytest.raises(doctor_checks.Failure, match="by torch's count"):
        doctor_checks.memory_peak(CPU)
