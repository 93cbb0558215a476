"""When the device stands idle, and what a forced wait costs, against known kernel times."""

import threading
import time

import pytest
import torch

import graphscope as gs
from graphscope._capture.loop import run, sampler
from graphscope._capture.loop.timeline import Timeline
from tests.devices.support import three_layers

pytestmark = pytest.mark.cuda

STEPS, LOADING, KERNEL = 11, 0.3, 0.5


@pytest.fixture(autouse=True)
def _sampled_waits(simulated, monkeypatch):
    """Put the phases on simulated time too. No thread can sample that, so each wait is a sample."""
    timeline = Timeline(time.perf_counter)

    def sample(seconds):
        timeline.add_sample(timeline.now(), seconds, sampler.stack_of(threading.get_ident())[1:])

    monkeypatch.setattr(run, "Timeline", lambda **_: timeline)
    monkeypatch.setattr(sampler.Sampler, "start", lambda _: None)
    with simulated.after_each_wait(sample):
        yield


def trained(simulated, *, kernel, reads, logs_weights=False):
    model, x, _ = three_layers()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def load(_):
        time.sleep(LOADING)
        return x

    simulated.cost(kernel, "aten::sin")
    with gs.record(model) as rec:
        for batch in torch.utils.data.DataLoader(range(STEPS), collate_fn=load):
            loss = model(batch).sin().sum()
            loss.backward()
            optimizer.step()
            if reads:
                loss.item()
            if logs_weights:
                next(model.parameters()).norm().item()
    return rec


def forced_waits(recording):
    return [found for found in recording.findings if "waits for the GPU" in found.message]


def test_a_wait_in_every_step_leaves_the_device_idle_while_data_loads(simulated):
    rec = trained(simulated, kernel=KERNEL, reads=True)
    assert rec.time.idle_seconds == pytest.approx((STEPS - 1) * LOADING, rel=0.01)
    (found,) = forced_waits(rec)
    assert [location.source for location in found.locations] == ["loss.item()"]
    report = " ".join(str(rec.time).split())
    assert f"while the host waits for data. The wait at {found.locations[0]} has" in report


def test_logging_the_weights_does_not_make_loading_a_part_of_forward(simulated):
    rec = trained(simulated, kernel=KERNEL, reads=False, logs_weights=True)
    # The last logging begins one more step, which the estimate counts.
    assert rec.time.idle_seconds == pytest.approx(STEPS * LOADING, rel=0.01)
    assert rec.steps[1].forward_seconds == pytest.approx(KERNEL, rel=0.01)


def test_without_the_wait_the_device_works_while_data_loads(simulated):
    rec = trained(simulated, kernel=2 * KERNEL, reads=False)
    assert (rec.time.idle_seconds, forced_waits(rec)) == (0, [])
    assert "stands idle" not in str(rec.time)


def test_a_wait_for_a_device_that_is_done_costs_nothing(simulated):
    rec = trained(simulated, kernel=0, reads=True)
    assert rec.time.idle_seconds == pytest.approx((STEPS - 1) * LOADING, rel=0.01)
    assert forced_waits(rec) == []
