"""A recording's device times, mostly against kernels whose simulated cost is known."""

import pytest
import torch

import graphscope as gs
from tests.devices.support import PRODUCTS, three_layers
from tests.support.programs import nodes_of

pytestmark = pytest.mark.cuda


def kernel_seconds(step):
    return sum(node.kernel_seconds or 0 for node in step.nodes)


def test_nodes_have_device_host_and_kernel_times(slow_product):
    with gs.record(ops=True) as rec:
        for _ in range(2):
            slow_product().sum().backward()
    (product,) = nodes_of(rec.steps[-1], "Bmm")
    assert min(product.seconds, product.host_seconds, product.kernel_seconds) > 0
    assert rec.steps[-1].operations[0].kernel_seconds > 0


def test_every_step_gets_its_own_kernel_times(simulated):
    model, _, step = three_layers()
    simulated.cost(0.001, *PRODUCTS)
    with gs.record(model, ops=True) as rec:
        for _ in range(3):
            step()
    assert list(map(kernel_seconds, rec.steps)) == pytest.approx([0.005] * 3, rel=0.05)


def test_each_leaf_gets_its_own_kernel_time(simulated):
    model, x, step = three_layers()
    step()
    simulated.cost(0.001, "aten::add_")
    with gs.record(model, ops=True) as rec:
        model(x).sum().backward()
    leaves = [node.kernel_seconds for node in rec.steps[0].nodes if node.parameter]
    assert leaves == pytest.approx([0.001] * 6, rel=0.05)


def test_forward_time_on_the_device_is_counted(simulated):
    model, _, step = three_layers()
    step()
    simulated.cost(0.05, *PRODUCTS)
    with gs.record(model) as rec:
        for _ in range(3):
            step()
    assert rec.steps[1].forward_seconds == pytest.approx(0.15, rel=0.01)


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_a_side_stream_does_not_inflate_backward(simulated):
    a = torch.randn(4, 4, device="cuda", requires_grad=True)
    w, side = torch.randn(4, 4, device="cuda"), torch.cuda.Stream()
    simulated.cost(0.03, *PRODUCTS)
    with gs.record() as rec:
        for _ in range(2):
            p = q = a
            for _ in range(6):
                p = p @ w
                with torch.cuda.stream(side):
                    q = q.sin()
            torch.cuda.current_stream().wait_stream(side)
            loss = (p + q).sum()
            torch.cuda.synchronize()
            loss.backward()
    step = rec.steps[-1]
    assert step.backward_seconds == pytest.approx(0.18, rel=0.01)
    assert step.hotspots(by="op")[0].op == "MmBackward0"


def test_modules_have_device_time_and_the_step_the_hosts_beside_it(simulated):
    model, _, step = three_layers()
    simulated.cost(0.2, "aten::addmm")
    with gs.record(model) as rec:
        step()
    (recorded,) = rec.steps
    assert recorded.modules["2"].forward_seconds == pytest.approx(0.2, rel=0.01)
    assert recorded.modules["3"].forward_seconds < 0.1
    assert recorded.host_forward_seconds < recorded.forward_seconds


def test_two_devices_in_a_row_add_up(simulated):
    a = torch.randn(4, 4, device="cuda:0", requires_grad=True)
    first, second = torch.randn(4, 4, device="cuda:0"), torch.randn(4, 4).to("cuda:1")
    bias = torch.zeros(4).to("cuda:1").requires_grad_()
    simulated.cost(0.3, "aten::mm")
    with gs.record() as rec:
        ((a @ first).to("cuda:1") @ second + bias).sum().backward()
    (step,) = rec.steps
    products = [node.seconds for node in step.nodes if node.op == "MmBackward0"]
    assert products == pytest.approx([0.3, 0.3], rel=0.01)
    assert step.backward_seconds >= sum(products)


def test_what_the_device_never_finishes_is_unknown(simulated, monkeypatch):
    monkeypatch.setattr("graphscope._capture.steps.PATIENCE_SECONDS", 0.01)
    model, _, step = three_layers()
    with gs.record(model, gradients=True) as rec:
        step()
        simulated.cost(0.5, "aten::mm")
        step()
    finished, stuck = rec.steps
    assert finished.backward_seconds is not None
    assert (stuck.backward_seconds, stuck.forward_seconds) == (None, None)
    assert {(node.seconds, node.gradient_norm) for node in stuck.nodes} == {(None, None)}
    assert stuck.host_backward_seconds > 0
    assert "had not finished" in stuck.notes[-1]


def test_only_so_many_steps_wait_for_the_device(simulated, monkeypatch):
    monkeypatch.setattr("graphscope._capture.steps.MOST_PENDING", 2)
    model, x, step = three_layers()
    with gs.record(model) as rec:
        simulated.cost(3, "aten::sin")
        x.sin()
        simulated.clear_costs()
        for _ in range(5):
            step()
    assert [step.backward_seconds is None for step in rec.steps] == [True] * 3 + [False] * 2


def test_events_are_reused_and_views_get_none(simulated):
    model, _, step = three_layers()
    with gs.record(model, forward=False) as rec:
        for _ in range(3):
            step()
        before = simulated.counts()
        step()
        after = simulated.counts()
    assert after.events_made == before.events_made
    launching = [node for node in rec.steps[-1].nodes if node.op != "TBackward0"]
    # Two for the pass, two for what comes before it, and one for the loss's way to the host.
    assert after.events_recorded - before.events_recorded == len(launching) + 5
    assert {node.seconds for node in rec.steps[-1].nodes if node.op == "TBackward0"} == {0}


def test_a_script_that_starts_cuda_late_gets_kernel_times(simulated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    simulated.cost(0.001, "aten::mm")
    with gs.record(ops=True) as rec:
        torch.cuda._lazy_init()
        _, _, step = three_layers()
        step()
    assert sum(node.kernel_seconds for node in rec.steps[0].nodes) == pytest.approx(0.005)


def test_blocking_copies_to_the_device_are_listed():
    model, _, _ = three_layers()
    with gs.record(model) as rec:
        y = model(torch.ones(4, 8).to("cuda", non_blocking=True))
        (y * torch.ones(8).to("cuda") * torch.tensor(2.0, device="cuda")).sum().backward()
    calls = [read.call for read in rec.steps[0].host_reads]
    assert calls == ["to (copy to the device)", "tensor (copy to the device)"]
