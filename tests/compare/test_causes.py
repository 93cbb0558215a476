import gc
import sys
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import graphscope as gs
from graphscope._compare.causes import causes
from graphscope._compare.hook_times import time_hooks
from graphscope._compare.node_times import at_one_speed, without_own_cost
from graphscope._diff.rows import with_times
from tests.compare.support import SlowBackward, quickly, small_model, step_of, with_a_verdict


def shared_heavy_line(model, x):
    return SlowBackward.apply(model(x), 0.004)


def plain(model, x):
    return shared_heavy_line(model, x).sum()


def slowed(model, x):
    y = shared_heavy_line(model, x)
    y = SlowBackward.apply(y * 1, 0.003)
    return y.sum()


def test_the_line_that_got_dearer_is_blamed_and_not_the_dearest():
    result = with_a_verdict(step_of(small_model(), plain), step_of(small_model(), slowed))
    assert result.backward.verdict == "slower"
    cause = result.time_causes[0]
    assert cause.location.source == "y = SlowBackward.apply(y * 1, 0.003)"
    assert (cause.file, cause.op, cause.nodes) == (__file__, "SlowBackwardBackward", 1)
    assert f"1 SlowBackwardBackward node from test_causes.py:{cause.line}." in str(result)


def test_a_speed_up_names_the_line_that_went_away():
    result = with_a_verdict(step_of(small_model(), slowed), step_of(small_model(), plain))
    assert result.backward.verdict == "faster"
    assert result.time_causes[-1].location.source == "y = SlowBackward.apply(y * 1, 0.003)"
    assert "of the decrease" in str(result)


def test_time_in_a_leafs_hook_goes_to_the_hook():
    def build(seconds):
        bias = nn.Parameter(torch.zeros(2))
        bias.register_post_accumulate_grad_hook(lambda _: time.sleep(seconds))

        def loss(model, x):
            y = model(x)
            y = y + bias
            return y.sum()

        return step_of(small_model(), loss)

    cause = with_a_verdict(build(0), build(0.003)).time_causes[0]
    assert cause.op == "hook"
    assert cause.location.source.startswith("bias.register_post_accumulate_grad_hook")


def test_a_stall_while_hooks_are_timed_does_not_move_the_blame():
    def build(seconds):
        bias, stalls = nn.Parameter(torch.zeros(2)), [0.05]

        def hook(_):
            is_timed = sys.getprofile() is not None
            time.sleep(stalls.pop() if is_timed and stalls and not seconds else seconds)

        bias.register_post_accumulate_grad_hook(hook)
        return step_of(small_model(), lambda model, x: (model(x) + bias).sum())

    assert with_a_verdict(build(0), build(0.003)).time_causes[0].op == "hook"


def test_neither_torchs_logging_nor_the_collector_is_taken_for_a_hook(request):
    model, thresholds = small_model(), gc.get_threshold()
    model[0].bias.register_hook(lambda gradient: gradient)
    gc.callbacks.append(lambda *_: None)
    request.addfinalizer(gc.callbacks.pop)
    request.addfinalizer(lambda: gc.set_threshold(*thresholds))
    gc.set_threshold(1)
    hooks = [hook.location.source for hook in time_hooks(step_of(model))]
    assert hooks == ["model[0].bias.register_hook(lambda gradient: gradient)"]


def test_a_slower_forward_alone_is_traced_to_its_operation():
    large = torch.randn(300, 300)

    def wasteful():
        large.sum()
        large @ large
        time.sleep(0.01)

    result = with_a_verdict(lambda: large.sum(), wasteful)
    assert result.forward.verdict == "slower"
    cause = result.time_causes[0]
    assert (cause.op, cause.location.source) == ("aten::matmul", "large @ large")


def test_memory_causes_are_exact_and_ranked():
    x = torch.randn(1000, requires_grad=True)

    def fused():
        y = x.exp()
        functional.silu(y * 2).sum().backward()

    def spelled_out():
        y = x.exp()
        z = y * 2
        z = z.sin().cos().sin()
        z = z.repeat(5).tanh()
        z.sum().backward()

    result = quickly(fused, spelled_out)
    found = [(cause.location.source, cause.delta) for cause in result.memory_causes]
    assert [source for source, _ in found] == ["z = z.repeat(5).tanh()", "z = z.sin().cos().sin()"]
    change = result.diff.after.saved_bytes - result.diff.before.saved_bytes
    assert sum(delta for _, delta in found) == change == 28_000


def test_code_that_only_moved_has_no_memory_causes():
    result = quickly(
        step_of(small_model()), step_of(small_model(), lambda m, x: m(x).square().sum())
    )
    assert result.memory_causes == []


def snapshot_edits(first, second):
    steps = []
    for function in (first, second):
        with gs.record() as rec:
            function(torch.ones(3, requires_grad=True)).sum().backward()
        steps.append(rec.steps[0])
    return gs.diff(*steps).backward


def test_a_rewritten_line_is_credited_with_the_work_that_it_replaces():
    def before(x):
        x = x.sin().sin().sin().sin()
        x = x.exp().erf().log1p()
        return x.abs()

    def after(x):
        x = x.cos()
        x = x.exp().erf().log1p()
        return x.abs().sqrt()

    edits = snapshot_edits(before, after)
    price = {"SinBackward0": 25.0, "CosBackward0": 101.0, "SqrtBackward0": 10.0}
    costs = [np.array([price.get(n.op, 1.0) for n in side]) for side in (edits.before, edits.after)]
    found = causes(edits, *costs)
    assert (found[0].op, found[0].delta) == ("SqrtBackward0", 10)
    assert sum(cause.delta for cause in found) == pytest.approx(11)


def test_credit_for_dear_work_does_not_hide_the_other_costs_of_a_line():
    def before(x):
        x = x.erf()
        return x.exp()

    def after(x):
        x = x.sin().exp().cos()
        return x.sqrt()

    edits = snapshot_edits(before, after)
    price = {"ErfBackward0": 50.0, "CosBackward0": 60.0, "SqrtBackward0": 40.0}
    costs = [np.array([price.get(n.op, 1.0) for n in side]) for side in (edits.before, edits.after)]
    found = [(cause.op, cause.delta) for cause in causes(edits, *costs)]
    assert found == [("CosBackward0", 60), ("SqrtBackward0", 40), ("ErfBackward0", -49)]


def test_the_cost_of_hooks_is_taken_out():
    hook = 3e-6
    one_large, many_tiny = np.array([2000e-6]), np.full(1000, 1e-6)
    timing = gs.Timing(0.5, 0.5, 0.5, "faster", (one_large.sum(), many_tiny.sum()))
    large, tiny = without_own_cost([one_large + hook, many_tiny + hook], timing)
    assert (large.sum(), tiny.sum()) == pytest.approx((2000e-6, 1000e-6))


@pytest.mark.parametrize(
    ("recorded", "ratio", "corrected"),
    [
        ([1.3, 1.3, 1.3, 1.3], 1, [1, 1, 1, 1]),
        ([2, 2, 2, 2], 2, [2, 2, 2, 2]),
        ([1, 3, 1, 1], 4, [1, 3, 1, 1]),
    ],
    ids=["the machine slowed down", "every node is slower", "one node varies"],
)
def test_a_change_in_the_machines_speed_is_no_cause(recorded, ratio, corrected):
    nodes = snapshot_edits(lambda x: x.sin().cos(), torch.sin).before
    first, second = (with_times(nodes, np.array(times, float)) for times in ([1] * 4, recorded))
    timing = gs.Timing(ratio, ratio, ratio, "slower", (10, 10 * ratio))
    assert at_one_speed(first, second, timing)[1] == pytest.approx(corrected)


@pytest.mark.parametrize("kind", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_slow_hook_is_blamed_on_the_hook(kind):
    def dawdle(_):
        time.sleep(0.004)

    hooked = small_model()
    getattr(hooked[2].weight, kind)(dawdle)
    result = with_a_verdict(step_of(small_model()), step_of(hooked))
    assert result.time_causes[0].location.source == "def dawdle(_):"
    assert f"is the hook at {result.time_causes[0].location}." in str(result)
