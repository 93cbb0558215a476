"""A recording says where its graph changes."""

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture import history


def report(steps, loss, **options):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with gs.record(model, **options) as recording:
        for step in range(steps):
            optimizer.zero_grad()
            value = loss(step, model(torch.ones(2, 4))).sum()
            value.backward()
            optimizer.step()
            value.item()
    return str(recording)


def longer_each_step(step, y):
    for _ in range(step):
        y = y.sin()
    return y


def keep_few_steps(monkeypatch):
    for name in ("FIRST_STEPS", "LAST_STEPS", "DISTINCT_GRAPHS"):
        monkeypatch.setattr(history, name, 3)


def test_a_steady_run_says_so():
    assert "All 5 steps have the same graph." in report(5, lambda step, y: y)


def test_a_steady_run_says_so_with_forward_operations_too():
    assert "All 5 steps have the same graph." in report(5, lambda step, y: y, ops=True)


def test_a_special_first_step_is_told_from_the_rest():
    text = report(100, lambda step, y: y if step else y.sin())
    assert "step 0 differs from steps 1–99: 1 node added (SinBackward0 at " in text


@pytest.mark.parametrize("first", [1, 3])
def test_a_gradient_that_is_lost_is_worded_forward_in_time(first):
    extra = nn.Linear(4, 4)
    text = report(10, lambda step, y: extra(y if step < first else y.detach()))
    assert f"steps {first}–9 differ from step" in text
    assert "no longer receives gradients" in text


def test_an_evaluation_at_the_end_is_no_change_of_the_graph():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with gs.record(model) as recording:
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()(torch.ones(2, 4))
    assert "All 5 steps have the same graph." in str(recording)


def test_a_branch_that_depends_on_the_data_lists_its_steps():
    text = report(10, lambda step, y: y.relu() if step in (3, 4, 8) else y.tanh())
    assert "steps 3–4 and 8 differ from steps 0–2, 5–7 and 9: 1 node changed" in text
    assert "TanhBackward0 → ReluBackward0" in text


def test_a_cached_tensor_shows_in_the_forward_operations_alone():
    cache = []

    def loss(step, y):
        if not cache:
            cache.append(torch.ones(4).cumsum(0))
        return y * cache[0]

    text = report(6, loss, ops=True)
    assert "step 0 differs from steps 1–5: the backward graph is the same" in text
    assert "+ aten::cumsum" in text


def test_skipped_steps_do_not_break_a_run():
    text = report(50, lambda step, y: y if step else y.sin(), every=10)
    assert "step 0 differs from steps 10–40:" in text


def test_batches_of_many_lengths_are_one_sentence():
    text = report(20, lambda step, y: y.repeat(step + 1, 1))
    assert "Shapes vary from step to step. Apart from that, all 20 steps have the same" in text
    assert " differ" not in text


def test_batches_of_many_lengths_do_not_hide_a_branch():
    def loss(step, y):
        y = y.repeat(step % 7 + 1, 1)
        return y.sin() if step in (12, 17) else y

    text = report(20, loss)
    assert "steps 12 and 17 differ from steps 0–11, 13–16 and 18–19: 1 node added (Sin" in text
    assert "changes from" not in text


def test_many_graphs_are_summed_up():
    text = report(20, longer_each_step)
    assert text.count(" differs from ") == 3
    assert "16 more steps differ in 16 other ways" in text


def test_dropped_steps_are_counted_in(monkeypatch):
    keep_few_steps(monkeypatch)
    text = report(40, lambda step, y: y.sin() if step < 10 else y)
    assert "steps 10–39 differ from steps 0–9: 1 node removed" in text


def test_dropped_steps_that_alternate_are_counted_but_not_placed(monkeypatch):
    keep_few_steps(monkeypatch)
    text = report(40, lambda step, y: y if step % 4 else y.sin())
    assert "steps 0, … (10 in all) differ from steps 1–2, " in text
    assert "(30 in all)" in text


def test_graphs_too_many_to_keep_are_counted(monkeypatch):
    keep_few_steps(monkeypatch)
    assert "26 more steps differ in at least" in report(30, longer_each_step)


@pytest.mark.parametrize("until", [6, 3])
def test_graphs_that_take_turns_in_every_iteration_are_no_change(until):
    forger, judge = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in (judge, forger)]
    with gs.record() as recording:
        for number, noise in enumerate(torch.utils.data.DataLoader(torch.ones(6, 4))):
            judge(forger(noise).detach()).backward()
            optimizers[0].step()
            if number < until:
                judge(forger(noise)).backward()
                optimizers[1].step()
    assert ("Every iteration has steps with 2 graphs" in str(recording)) == (until == 6)
    assert ("receives gradients" in str(recording)) == (until == 3)
