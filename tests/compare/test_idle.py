import time
from dataclasses import replace

import pytest
import torch

import graphscope as gs
from graphscope._capture.probes.host_reads import HostReads
from graphscope._compare import idle, stopwatch
from tests.compare.support import FakeGpu, small_model, step_of
from tests.support.clock import steady_clock


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu()
    monkeypatch.setattr(idle, "sleep", lambda seconds: gpu.launch(0, seconds))
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: gpu.now)
    monkeypatch.setattr(stopwatch, "wait_for_devices", gpu.wait)
    describe = HostReads.describe
    monkeypatch.setattr(HostReads, "describe", lambda *a: replace(describe(*a), device="cuda:0"))
    return gpu


def dozing(gpu, penalty):
    """Its launch takes 100 ms at first, 1 ms back to back, and longer after half a second."""
    last = None

    def call():
        nonlocal last
        gpu.launch(0.002, 0.1 if last is None else 0.001 + penalty * (gpu.now - last > 0.5))
        last = gpu.now

    return call


def test_first_call_steady_state_and_each_pause_with_host_and_device_apart(gpu, tmp_path):
    result = gs.idle_penalty(dozing(gpu, 0.006))
    times = [result.first_call, result.steady, *(pause.time for pause in result.pauses)]
    assert [round(1000 * t.seconds) for t in times] == [102, 3, 3, 3, 3, 9]
    assert [round(1000 * t.host_seconds) for t in times] == [100, 1, 1, 1, 1, 7]
    assert [pause.timing.verdict for pause in result.pauses] == ["same"] * 3 + ["slower"]
    assert "After a pause of 1 s a call takes 9 ms: 3.0× slower" in str(result)
    assert "on the host" in result.save(tmp_path / "idle.svg").read_text(encoding="utf-8")


def test_steady_kernels_put_the_penalty_outside_them(gpu, monkeypatch):
    monkeypatch.setattr(idle, "kernel_time", lambda _: 0.002)
    assert "mostly outside them" in str(gs.idle_penalty(dozing(gpu, 0.006)))


def test_no_penalty_is_an_answer(gpu):
    assert "Pauses of up to 1 s cost nothing" in str(gs.idle_penalty(dozing(gpu, 0)))


def test_long_gaps_are_tried_too_rarely_for_a_verdict_unless_asked(gpu):
    result = gs.idle_penalty(dozing(gpu, 0.006), gaps=[60])
    assert (result.pauses[0].timing.rounds, result.pauses[0].timing.verdict) == (3, "inconclusive")
    assert "repeats=10" in str(result)
    assert gs.idle_penalty(dozing(gpu, 0.006), [60], repeats=10).pauses[0].timing.differs


def test_the_operation_that_pays_is_named():
    x, last = torch.ones(600, 600), 0

    def call():
        nonlocal last
        rows = 600 if time.perf_counter() - last > 0.5 else 1
        time.sleep(rows * 1e-4)
        last, part = time.perf_counter(), x[:rows]
        return part @ x

    with steady_clock():
        result = gs.idle_penalty(call, gaps=(0, 1), repeats=10)
    operation = result.operations[0]
    assert (operation.op, operation.location.source) == ("aten::matmul", "return part @ x")
    assert "aten::matmul" in str(result).partition("Operations that are slower after 1 s")[2]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"fn": 3}, TypeError),
        ({"gaps": 1}, TypeError),
        ({"gaps": ["1"]}, TypeError),
        ({"gaps": ()}, ValueError),
        ({"gaps": [-1]}, ValueError),
        ({"repeats": 0}, ValueError),
        ({"repeats": 1.5}, TypeError),
    ],
)
def test_bad_arguments_are_refused(arguments, error):
    with pytest.raises(error, match="must be"):
        gs.idle_penalty(**{"fn": int} | arguments)


def run_with(pauses_and_times):
    with gs.record() as rec:
        step_of(small_model())()
    steps = [
        replace(rec.steps[0], index=i, idle_seconds=idle, forward_seconds=0, backward_seconds=time)
        for i, (idle, time) in enumerate(pauses_and_times)
    ]
    return str(gs.Recording(steps))


def test_a_recording_notes_slow_steps_after_idle_gaps():
    text = run_with([(1e-4, 0.01), (1e-4, 0.011), (1e-4, 0.01), (0.5, 0.03)] * 3)
    assert "Steps 3, 7 and 11 follow idle gaps of about 500 ms" in text
    assert "3.0× as long" in text


@pytest.mark.parametrize(
    "steps",
    [
        [(1e-4, 0.01), (0.5, 0.01)] * 10,
        [(1e-4, 0.01), (1e-4, 0.03)] * 10,
        [(0.5, 0.03)] * 20,
        [(1e-4, 0.01)] * 20 + [(0.5, 0.03)],
        [(1e-4, 0.01), (1e-4, 0.05), (1e-4, 0.02), (0.5, 0.03)] * 3,
    ],
    ids=["gaps that cost nothing", "slow without gaps", "always idle", "once", "within noise"],
)
def test_a_recording_says_nothing_without_a_pattern(steps):
    assert "idle gaps" not in run_with(steps)


def test_waits_for_data_are_noticed():
    model = small_model()
    with steady_clock(), gs.record(model) as rec:
        for index in range(24):
            waited = index % 4 == 3
            time.sleep(0.15 * waited)
            step_of(model, lambda m, x, w=waited: (m(x).sum(), time.sleep(0.05 * w))[0])()
    assert "follow idle gaps" in str(rec)
