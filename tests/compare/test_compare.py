import gc
import itertools
import pickle
import random
import time
import weakref
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphscope as gs
from graphscope._compare.compare import _needing_more
from graphscope._compare.observations import all_findings
from graphscope._compare.statistics import judge
from graphscope._data.location import Location
from tests.compare.support import SlowBackward, batch, quickly, small_model, step_of, with_a_verdict
from tests.support.clock import steady_clock


def test_the_callers_random_state_is_restored_also_after_an_error():
    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    def seed():
        for module in (random.seed, np.random.seed, torch.manual_seed):
            module(5)

    seed()
    expected = draws()
    seed()
    quickly(draws, draws)
    with pytest.raises(ZeroDivisionError):
        quickly(draws, lambda: draws()[0] / 0)
    assert draws() == expected


def test_an_error_names_its_side_keeps_its_type_and_leaves_torch_unpatched():
    originals = torch.autograd._engine_run_backward, nn.Module.__call__
    calls = itertools.count()

    def fails_later():
        if next(calls) == 20:
            raise ValueError("out of luck")

    said = r"new \(the second side\) raised .* of luck"
    with steady_clock(), pytest.raises(ValueError, match=said) as caught:
        gs.compare(step_of(small_model()), fails_later, names=("old", "new"))
    assert str(caught.value.__cause__) == "out of luck"
    assert (torch.autograd._engine_run_backward, nn.Module.__call__) == originals


def test_an_error_in_backward_names_its_side():
    def twice():
        loss = small_model()(batch()).sum()
        loss.backward()
        loss.backward()

    with pytest.raises(RuntimeError, match=r"twice \(the first side\) .* a second time"):
        quickly(twice, step_of(small_model()))


def test_a_loader_that_runs_out_gets_advice():
    with pytest.raises(RuntimeError, match="fixed batch"):
        quickly(partial(next, iter(range(2))), int)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": torch.ones(1)}, TypeError, "first argument must be a function"),
        ({"b": None}, TypeError, "Pass `step` rather than `step"),
        ({"b": lambda: (yield)}, TypeError, "generator"),
        ({"seconds": 0}, ValueError, "positive"),
        ({"seconds": float("nan")}, ValueError, "positive"),
        ({"seconds": "3"}, TypeError, "number"),
        ({"names": "AB"}, TypeError, "two different strings"),
        ({"names": ("A", "A")}, ValueError, "two different strings"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        gs.compare(**{"a": int, "b": int} | arguments)


def test_one_function_twice_is_pointed_out_however_it_is_wrapped():
    step = step_of(small_model())
    assert "same function" in str(quickly(step, step))
    assert quickly(partial(step), partial(step)).same_function
    assert quickly(lambda: step(), lambda: step()).same_function
    assert not quickly(step, step_of(small_model())).same_function
    assert not quickly(lambda: batch() * 2, lambda: batch() * 3).same_function


def test_the_first_step_is_diffed_and_timed_on_its_own():
    laps = []

    def warms_up(model, x):
        laps.append(1 if laps else 500)
        time.sleep(laps[-1])
        return (model(x) if len(laps) > 1 else model(x).clone()).square().sum()

    result = quickly(step_of(small_model()), step_of(small_model(), warms_up))
    assert result.diff.identical
    assert [node.op for node in result.first_step_diff.backward.added] == ["CloneBackward0"]
    assert result.sides[1].first_call_seconds == pytest.approx(500, rel=0.05)
    assert result.step.samples[1] == pytest.approx([1], rel=0.001)
    assert "First step:" in str(result)


def test_slow_steps_are_inconclusive_with_the_time_needed():
    slow = step_of(small_model(), lambda model, x: SlowBackward.apply(model(x), 0.05).sum())
    with steady_clock():
        result = gs.compare(step_of(small_model()), slow, seconds=0.2)
    assert result.backward.verdict == "inconclusive"
    assert result.backward.seconds_needed > 10 * 0.05
    assert "pass seconds=" in str(result)


def test_the_time_needed_is_more_than_the_budget_that_was_not_enough():
    timing = replace(judge([1.0], [1.0]), seconds_needed=2.5)
    assert _needing_more(timing, 3).seconds_needed == 6
    assert _needing_more(timing, 1).seconds_needed == 2.5


def test_a_finding_that_later_steps_repeat_at_another_line_is_listed_once():
    made, used = Location("model.py", 1), Location("model.py", 2)
    early = gs.Finding("unused_parameter", "warning", "message", "fix", (made,), parameters=("a",))
    again = replace(early, locations=(used,))
    other = replace(again, parameters=("b",))
    assert all_findings([early], SimpleNamespace(findings=[again, other])) == [early, other]


def test_identical_graphs_with_different_times_list_what_else_differs():
    weight = torch.ones(8, 8, requires_grad=True)
    rows = torch.ones(8, 8)
    columns = rows.t()

    def fussy():
        loss = (weight * columns).sum()
        rows.double().sum().item()
        time.sleep(0.002)
        loss.backward()

    result = with_a_verdict(lambda: (weight * rows).sum().backward(), fussy)
    listed = str(result).partition("What else differs")[2]
    for fact in ("strides into aten::mul", "float64", "aten::to", "1 item", "allocations"):
        assert fact in listed


@pytest.mark.parametrize(("in_hook", "is_listed"), [(0.001, True), (0.003, False)])
def test_what_else_differs_is_left_out_only_if_hooks_explain_most(in_hook, is_listed):
    hooked = small_model()
    hooked[0].bias.register_hook(lambda _: time.sleep(in_hook))
    step = step_of(hooked)
    result = with_a_verdict(step_of(small_model()), lambda: (time.sleep(0.002), step()))
    assert result.time_causes[0].op == "hook"
    assert ("identical but the times are not" in str(result)) == is_listed


def test_time_outside_torch_is_blamed_on_no_line():
    result = with_a_verdict(batch, lambda: (batch(), time.sleep(0.005)))
    assert "Little of the increase shows in torch's operations" in str(result)


def test_steps_without_backward_compare_their_forward():
    model = small_model()
    result = quickly(lambda: model(batch()), lambda: model(batch()).relu())
    assert (result.gradients_equal, result.backward.ratio) == (None, None)
    assert result.forward.ratio > 0
    assert [node.op for node in result.diff.backward.added] == ["ReluBackward0"]
    assert str(result).startswith("Neither side runs backward.")


def test_backward_on_one_side_only_is_said():
    model = small_model()
    assert "Only B runs backward." in str(quickly(lambda: model(batch()), step_of(model)))


def test_a_graph_that_changes_with_every_call_is_still_compared():
    def random_depth(model, x):
        for _ in range(random.randrange(50)):
            x = x + model[0].bias.mean()
        return model(x).sum()

    a, b = (step_of(small_model(), random_depth) for _ in range(2))
    result = with_a_verdict(a, b)
    assert result.diff.identical
    assert result.gradients_equal


def test_findings_say_whose_they_are():
    def cut(model, x):
        return model[2](torch.tensor(model[0](x).tolist())).sum()

    findings = quickly(step_of(small_model()), step_of(small_model(), cut)).findings
    assert (findings[0].kind, findings[0].message[:6]) == ("graph_cut", "In B: ")


@pytest.mark.parametrize("ops", [False, True])
def test_a_surrounding_recording_skips_the_comparison(ops):
    step, a, b = (step_of(small_model()) for _ in range(3))
    with gs.record(ops=ops) as rec:
        step()
        result = quickly(a, b)
        step()
    assert result.gradients_equal
    assert len(rec.steps) == 2
    assert gs.diff(*rec.steps).identical


def test_the_result_keeps_no_tensor_alive_and_can_be_pickled():
    model = small_model()
    weight = weakref.ref(model[0].weight)
    result = quickly(step_of(model), step_of(model))
    del model
    gc.collect()
    assert weight() is None
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_the_forum_report_and_the_picture(tmp_path):
    other = step_of(small_model(), lambda model, x: model(x).sin().square().sum())
    result = quickly(step_of(small_model()), other, names=("old", "<new>"))
    report = result.save(tmp_path / "report.md").read_text(encoding="utf-8")
    for fact in (f"torch {torch.__version__[:4]}", "cpu", "1 thread", "| old | &lt;new&gt; |"):
        assert fact in report
    picture = result.save(tmp_path / "picture.svg").read_text(encoding="utf-8")
    assert "SinBackward0" in picture
    assert "change in backward time" in picture


def timing(before, after):
    verdict = "slower" if after > before else "faster" if after < before else "same"
    return gs.Timing(*[after / before] * 3, verdict, (before, after), ((before,), (after,)))


@pytest.mark.parametrize(
    ("forward", "backward", "whole", "said"),
    [
        (1, 0.5, 9, "Most of the change follows backward (1 s → 7.5 s)."),
        (0.5, 4.5, 6, "Forward is 2.0× faster (2.0–2.0)."),
        (1, 4, 6, "Backward is 4.0× slower (4.0–4.0)."),
    ],
)
def test_the_verdict_gives_the_whole_iteration_and_then_its_phases(forward, backward, whole, said):
    result = replace(
        quickly(step_of(small_model()), step_of(small_model())),
        forward=timing(1, forward),
        backward=timing(1, backward),
        step=timing(3, whole),
    )
    verdict = str(result).splitlines()[0]
    assert verdict.index(f"an iteration is {whole / 3:.1f}× slower") < verdict.index(said)


def test_what_follows_backward_is_not_blamed_when_nothing_does():
    unsure = replace(timing(1, 3), ratio=1.0, verdict="inconclusive")
    result = replace(
        quickly(step_of(small_model()), step_of(small_model())),
        forward=unsure,
        backward=timing(1, 1),
        step=timing(2, 4),
    )
    assert "an iteration is 2.0× slower (2.0–2.0)." in str(result)
    assert "follows backward" not in str(result)


@pytest.mark.parametrize(("needed", "is_advised"), [(500, True), (10_566, False)])
def test_advice_names_its_figure_and_no_absurd_budget(needed, is_advised):
    unsure = gs.Timing(1.04, 0.99, 1.1, "inconclusive", (1, 1.04), ((1,), (1.04,)), needed)
    result = replace(quickly(step_of(small_model()), step_of(small_model())), step=unsure)
    assert "too noisy for a verdict on the whole iteration" in str(result)
    assert ("seconds=" in str(result)) == is_advised


def test_a_note_about_both_sides_and_all_steps_is_given_once():
    def checkpointed(model, x):
        return checkpoint(model, x, use_reentrant=False).sum()

    result = quickly(*(step_of(small_model(), checkpointed) for _ in "ab"))
    assert str(result).count(result.diff.after.notes[0]) == 1
