import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture import history
from graphscope._capture.recorder import Recorder
from tests.support.programs import mlp, next_line, nodes_of


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    total = 0
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(3, 4)).sum()
        loss.backward()
        optimizer.step()
        total = total + loss


def test_each_backward_ends_a_step_and_equal_steps_share_their_structure():
    model = mlp()
    with gs.record(model) as rec:
        train(model, 4)
    assert [step.index for step in rec.steps] == [0, 1, 2, 3]
    assert len({id(step.nodes.structure) for step in rec.steps}) == 1


@pytest.mark.parametrize(
    ("options", "indexes"),
    [({"every": 3}, [0, 3, 6]), ({"limit": 2}, [0, 1]), ({"every": 2, "limit": 3}, [0, 2, 4])],
)
def test_every_and_limit_pick_whole_steps(options, indexes):
    model = mlp()
    with gs.record(model, **options) as rec:
        train(model, 8)
    assert [step.index for step in rec.steps] == indexes
    assert all(node.line for step in rec.steps for node in step.nodes)


def test_skipped_steps_run_without_a_function_mode():
    model, watched = mlp(), []
    model[3].register_forward_hook(lambda *_: watched.append(torch._C._len_torch_function_stack()))
    with gs.record(model, every=3, limit=2):
        train(model, 8)
    assert watched == [1, 0, 0, 1, 0, 0, 0, 0]


def test_an_explicit_step_holds_several_passes():
    model = mlp()
    with gs.record(model) as rec:
        for _ in range(2):
            with rec.step():
                train(model, 3)
    assert [step.passes for step in rec.steps] == [3, 3]
    assert len(nodes_of(rec.steps[0], "Addmm")) == 6
    assert len(nodes_of(rec.steps[0], "AccumulateGrad")) == 4
    assert rec.steps[0].modules[""].calls == 3


def test_a_block_without_backward_is_one_step():
    model = mlp()
    with gs.record(model) as rec:
        output = model(torch.randn(3, 4))
    (step,) = rec.steps
    assert (step.passes, step.backward_seconds) == (0, None)
    assert len(step.nodes) == len(gs.snapshot(output).nodes)
    with gs.record() as empty:
        pass
    assert [len(step.nodes) for step in empty.steps] == [0]
    assert "0 nodes" in str(empty)


def test_a_validation_pass_at_the_end_is_a_step_but_does_not_stand_for_the_run():
    model = mlp()
    with gs.record(model) as rec:
        train(model, 2)
        with torch.no_grad():
            model(torch.randn(3, 4))
    assert [step.passes for step in rec.steps] == [1, 1, 0]
    assert "Step 1:" in str(rec)


def test_a_recording_is_readable_while_open_and_after_an_error():
    model, counts = mlp(), []

    def run():
        with rec:
            for _ in range(2):
                train(model, 1)
                counts.append(len(rec.steps))
            raise KeyError

    rec = gs.record(model)
    with pytest.raises(KeyError):
        run()
    assert counts == [1, 2]
    assert len(rec.steps) == 2


def test_a_long_run_keeps_its_ends_and_each_distinct_graph():
    x = torch.ones(2, requires_grad=True)
    count = history.FIRST_STEPS + history.LAST_STEPS + 50
    odd = history.FIRST_STEPS + 20
    with gs.record() as rec:
        for index in range(count):
            (x.cos() if index == odd else x.sin()).sum().backward()
    kept = [step.index for step in rec.steps]
    assert kept == [*range(history.FIRST_STEPS), odd, *range(count - history.LAST_STEPS, count)]
    (dropped,) = rec.dropped
    assert (dropped.count, dropped.fingerprint) == (49, rec.steps[0].fingerprint)
    assert "only statistics are kept" in str(rec)


def test_misuse_is_explained_and_loses_nothing():
    model = mlp()
    with gs.record(model) as rec:
        with pytest.raises(RuntimeError, match="cannot be nested"), gs.record():
            pass
        with rec.step():
            with pytest.raises(RuntimeError, match="cannot be nested"), rec.step():
                pass
            train(model, 1)
    assert [step.passes for step in rec.steps] == [1]
    with pytest.raises(RuntimeError, match="only works inside"), rec.step():
        pass
    with pytest.raises(RuntimeError, match="is finished"), rec:
        pass


def test_validation_between_explicit_steps_is_no_step():
    model, x = mlp(), torch.ones(4)
    with gs.record(model, ops=True, every=2) as rec:
        for _ in range(5):
            with torch.no_grad():
                model(x).argmax()
            with rec.step():
                model(x).sum().backward()
    assert [(step.index, step.passes) for step in rec.steps] == [(0, 1), (2, 1), (4, 1)]
    assert [(len(s.operations), s.modules["0"].calls) for s in rec.steps] == [(5, 1)] * 3


def test_logging_the_last_loss_does_not_start_the_next_steps_clock(monkeypatch):
    model, now = mlp(), [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    with gs.record(model) as rec:
        for _ in range(2):
            loss = model(torch.ones(4)).sum()
            now[0] += 1
            loss.backward()
            (loss * 4).item()
            now[0] += 30
    assert (rec.steps[1].idle_seconds, rec.steps[1].forward_seconds) == (30, 1)


def idle_and_forward(monkeypatch, first_work, loss_of):
    """Time the second step of a loop that does `first_work`, waits 30 s and computes for 1 s."""
    model, now = nn.Linear(4, 1), [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    with gs.record(model) as rec:
        for _ in range(2):
            made = first_work(model.weight)
            now[0] += 30
            loss = loss_of(model, made).sum()
            now[0] += 1
            loss.backward()
    return rec.steps[1].idle_seconds, rec.steps[1].forward_seconds


@pytest.mark.parametrize(
    "log",
    [
        lambda weight: weight.norm().item(),
        lambda weight: torch.stack([weight.square().sum(), weight.mean()]),
        lambda weight: weight.norm() / torch.tensor(2.0),
    ],
)
@pytest.mark.parametrize(
    "loss_of",
    [lambda model, _: model(torch.ones(4)), lambda model, _: model.weight @ torch.ones(4)],
)
def test_logging_the_weights_does_not_start_the_steps_clock(monkeypatch, log, loss_of):
    assert idle_and_forward(monkeypatch, log, loss_of) == (30, 1)


@pytest.mark.parametrize(
    "first_work",
    [
        lambda weight: weight.norm(),
        lambda weight: (weight @ torch.ones(4)).detach(),
    ],
    ids=["a penalty that backward reaches", "a target made from data"],
)
def test_work_for_the_loss_starts_the_steps_clock(monkeypatch, first_work):
    def loss_of(model, made):
        return model(torch.ones(4)) + made

    assert idle_and_forward(monkeypatch, first_work, loss_of) == (0, 31)


def test_a_step_that_is_called_but_not_entered_warns():
    with gs.record() as rec, pytest.warns(RuntimeWarning, match="with rec.step"):
        rec.step()


def test_backward_only_says_when_there_was_no_backward():
    model = mlp()
    with gs.record(model, forward=False) as rec:
        model(torch.ones(4))
    assert "No backward ran" in rec.steps[0].notes[0]


def test_an_optimizer_step_after_autograd_grad_ends_a_step():
    model = nn.Linear(8, 1)
    weights, optimizer = list(model.parameters()), torch.optim.Adam(model.parameters())
    with gs.record(model, limit=3, ops=True) as rec:
        for _ in range(10):
            gradients = torch.autograd.grad(model(torch.ones(8)).sum(), weights)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            optimizer.step()
    assert [step.passes for step in rec.steps] == [1, 1, 1]
    assert not any("add" in op.op for step in rec.steps for op in step.operations)  # Adam's


def test_start_skips_the_first_steps():
    x = torch.ones(2, requires_grad=True)
    with gs.record(start=3, every=2, limit=2, ops=True) as rec:
        for _ in range(10):
            x.sum().backward()
    assert [(step.index, len(step.operations)) for step in rec.steps] == [(3, 1), (5, 1)]
    with pytest.raises(ValueError, match="start must be at least 0"):
        gs.record(start=-1)


def test_building_the_model_is_no_part_of_the_first_forward(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    with gs.record(ops=True) as rec:
        first = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))  # This calls a module.
        now[0] += 60
        model = nn.Sequential(first, nn.Embedding(3, 2, padding_idx=0).requires_grad_(False))
        model[1].weight.data.normal_()
        for _ in range(2):
            model[0](torch.ones(2)).sum().backward()
    assert gs.diff(*rec.steps).identical
    assert rec.steps[0].forward_seconds == 0
    assert rec.steps[0].module_calls == rec.steps[1].module_calls


def test_the_profiler_is_stopped_over_skipped_steps():
    """It would go on logging every allocation."""
    x, running = torch.ones(2, requires_grad=True), []
    with gs.record(ops=True, every=4, limit=2):
        for _ in range(8):
            loss = x.sum()
            running.append(torch.autograd._profiler_enabled())
            loss.backward()
    assert running == [True, True, False, False] * 2


def test_the_profiler_is_not_restarted_under_an_open_range():
    x = torch.ones(2, requires_grad=True)
    with gs.record(ops=True, every=2) as rec, torch.profiler.record_function("epoch"):
        for _ in range(3):
            x.sum().backward()
    assert [step.operations is None for step in rec.steps] == [False, True]
    assert "record_function" in rec.steps[1].notes[-1]


def test_forward_passes_without_backward_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr("graphscope._capture.steps._LONG_STEP_NODES", 50)
    model, sizes = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), []
    with gs.record(model) as rec:
        line = next_line()
        kept = model(torch.ones(2)).sin()
        for _ in range(1000):
            model(torch.ones(2)).cos()
            sizes.append(len(Recorder.active.steps.labels.lines._starts))
        kept.sum().backward()
    assert max(sizes) < 200
    labels = {node.op: (node.line, node.module) for node in rec.steps[0].nodes}
    assert (labels["TanhBackward0"], labels["SinBackward0"]) == ((line, "1"), (line, None))


def test_another_thread_can_read_a_running_recording():
    model, losses, seen, done = nn.Linear(2, 1), [], [], threading.Event()

    def read():
        while not done.is_set():
            seen.append((len(rec.steps), rec.findings))

    with gs.record(model, ignore="slow_loop") as rec, ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        for _ in range(60):
            losses.append(model(torch.ones(2)).sum())
            losses[-1].backward()
        done.set()
        reading.result()
    assert [count for count, _ in seen] == sorted(count for count, _ in seen)
    assert (len(rec.steps), rec.incomplete, rec.lost) == (60, None, ())
    assert [finding.kind for finding in rec.findings] == ["graph_growth"]
