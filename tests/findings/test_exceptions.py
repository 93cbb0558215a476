"""Each exception and threshold of the rules that read facts, on made-up records.

A table starts with a fault. Each further row changes one thing about it.
"""

import re
from dataclasses import replace

import numpy as np
import pytest

from graphscope._data.batches import Batches, WorkerDraw
from graphscope._data.curves import Curve
from graphscope._data.experiments import (
    Derivative,
    InputDerivative,
    Leak,
    Mixing,
    Slope,
    TargetView,
)
from graphscope._data.facts import (
    Cut,
    Failure,
    Growth,
    NonFiniteStep,
    Norms,
    Parameter,
    Recompilation,
    Rounding,
)
from graphscope._data.time import Time
from graphscope._data.training import Losses, ModelCalls, ParameterGroup, Rate, Scaler, Schedule
from tests.findings.made_up import (
    HERE,
    LEAVES,
    THERE,
    A,
    B,
    cases,
    found,
    log,
    optimizer,
    severities,
    step,
)

TWO = optimizer(0, A), optimizer(1, B)


def says(kind, words, *facts):
    return " ".join(f.severity for f in found(kind, *facts) if words in f.message)


# update_order


@cases((3, "warning"), (2, ""))
def test_an_old_gradient_must_be_applied_again_twice(change, expected):
    assert says("update_order", "not cleared", log("backward:a step:a " * change), *TWO) == expected


@cases(((True, True), "warning"), ((False, True), ""), ((True, False), ""))
def test_an_optimizer_of_ones_own_may_not_apply_the_gradient(change, expected):
    both = [optimizer(n, A, is_standard=is_standard) for n, is_standard in enumerate(change)]
    events = log("backward:a step:a:#0 step:a:#1 cleared:a " * 3)
    assert says("update_order", "two optimizers", events, *both) == expected


@cases(
    ("backward:ab step:a backward:b step:b", "warning"),
    ("backward:ab step:a read:b backward:b step:b", ""),
    ("backward:ab backward:b step:a step:b", ""),
    ("backward:ab:@1 step:a backward:b:@1 step:b", ""),
    ("backward:ab step:a cleared:a backward:ab:@2 step:a step:b", ""),
    ("backward:ab:#1 step:a backward:b step:b", ""),
    ("backward:ab:#0 step:a backward:b step:b", ""),
    ("backward:ab:#10 step:a backward:b step:b", ""),
    ("backward:ab step:a backward:ab:#10 step:b", ""),
)
def test_when_a_second_loss_is_mixed_in_by_mistake(change, expected):
    assert says("update_order", "another", log(f"{change} cleared:ab " * 3), *TWO) == expected


@cases(("backward:a cleared:a " * 3, "warning"), ("backward:a cleared:a " * 2, ""))
def test_passes_must_be_wasted_three_times(change, expected):
    events = log("backward:a:@1 step:a cleared:a " + change)
    assert says("update_order", "before anything uses", events, *TWO) == expected


@cases(("backward:a:@1", ""), ("backward:a", "warning"))
def test_only_a_line_of_its_own_before_training_is_a_rehearsal(change, expected):
    events = log("backward:a cleared:a " * 4 + f"{change} step:a")
    assert says("update_order", "before anything uses", events, *TWO) == expected


@cases(
    ("backward:ab step:b", "warning"),
    ("backward:ab read:a step:b", "note"),
    ("backward:ab read:b step:b", "warning"),
    ("backward:ax read:x", "note"),
    ("backward:ab unseen:b", "warning"),
    ("backward:ab step:b unseen:*", ""),
    ("backward:ab step:b unseen:a", ""),
)
def test_an_optimizer_need_not_step_if_its_gradients_are_studied(change, expected):
    both = optimizer(0, A, updates=0), optimizer(1, B)
    events = log(f"{change} cleared:abx " * 3)
    assert says("update_order", "never steps", events, *both) == expected


def test_weights_that_change_out_of_sight_now_and_then_may_be_stepped_there():
    events = log("backward:ab step:b cleared:ab " * 3 + "backward:a unseen:a")
    assert not found("update_order", events, optimizer(updates=0), TWO[1])


@cases(
    ("backward:a step:a clipped:a:=5e5", "after the step"),
    ("backward:a step:a clipped:a:=2e6", None),
    ("backward:a step:a clipped:ab:=1", "after the step"),
    ("backward:ab clipped:b:=1 step:a", "not the ones"),
    ("backward:ab clipped:b:=1 read:b step:a", None),
    ("unseen:a clipped:a:=1:empty backward:a step:a", "before backward"),
    ("unseen:a clipped:a:=1 backward:a step:a", None),
    ("backward:a:=100 clipped:a:=5 unscaled:a step:a", "before they are unscaled"),
    ("backward:a:=100 clipped:a:=6 unscaled:a step:a", None),
    ("backward:a:=100 clipped:a unscaled:a step:a", None),
    ("backward:a:=100 step:a", "without being unscaled"),
    ("backward:a:=100 read:a", None),
    ("clipped:a:=1:empty unseen:* backward:a step:a", "before backward"),
    ("backward:a:=100 blended:a:=0.1 unscaled:a step:a", None),
)
def test_when_a_clip_has_no_effect(change, expected):
    findings = found("update_order", log(f"{change} cleared:ab " * 3), *TWO)
    assert [expected in finding.message for finding in findings] == [True] * bool(expected)


@cases((LEAVES[0], "warning"), (replace(LEAVES[2], made_at=HERE), "warning"), (LEAVES[2], ""))
def test_a_step_from_a_mere_input_need_not_be_stored(change, expected):
    events = log("backward:a read:a computed:a cleared:a " * 3, (change,))
    assert says("update_order", "never stored", events) == expected


@cases(
    ({}, "warning"),
    ({"old": {"last_stepped": 7}}, ""),
    ({"schedule": {"time": 4}}, ""),
    ({"schedule": {"idle_steps": 2}}, ""),
    ({"new": {"applied": B}}, ""),
    ({"new": {"schedule": Schedule(THERE)}}, ""),
)
def test_when_a_scheduler_is_left_with_the_old_optimizer(change, expected):
    schedule = Schedule(HERE, **{"idle_steps": 3, "time": 9} | change.get("schedule", {}))
    old = optimizer(0, schedule=schedule, **change.get("old", {}))
    new = optimizer(1, first_stepped=5, **change.get("new", {}))
    assert says("update_order", "scheduler", log(""), old, new) == expected


@cases(
    (("", 1), "warning"),
    (("", -1), ""),
    (("written:a", 1), ""),
    (("written:b", 1), "warning"),
    (("step:b " * 30 + "written:a", 1), "warning"),
)
def test_a_new_optimizer_is_right_for_new_weights(change, expected):
    events, delay = change
    chain = [
        optimizer(
            n, has_state=True, predecessor=n - 1, built=10 * n - 10 + delay, first_stepped=10 * n,
            last_stepped=10 * n,
        )
        for n in range(3)
    ]  # fmt: skip
    assert says("update_order", "built anew", log(events), *chain) == expected


@cases(
    ("backward:a step:a step:a", "applied twice"),
    ("backward:a written:a:by_gradient written:a:by_gradient", None),
    ("backward:a step:a:#0 step:a:#7", None),
    ("backward:a step:a:#7 step:a:#0", None),
    ("backward:a step:a step:a:empty", None),
    ("backward:a step:a:zero_rate step:a", None),
    ("backward:a step:a backward:a rescaled:a step:a", "not cleared"),
    ("backward:a step:a rescaled:a backward:a step:a", None),
)
def test_when_a_gradient_is_applied_again(change, expected):
    held = [optimizer()] * ("step" in change)
    findings = found("update_order", log(f"{change} cleared:a " * 3), *held)
    assert [expected in finding.message for finding in findings] == [True] * bool(expected)


def test_only_the_updates_that_list_a_weight_twice_are_counted():
    events = log("backward:ab step:a step:b cleared:ab " * 3)
    (finding,) = found("update_order", events, optimizer(repeated=A), TWO[1])
    assert "twice in 3 watched updates" in finding.explanation


@cases(
    ("backward:a cleared:a step:a " * 3, "warning"),
    ("backward:a cleared:a cleared:a " * 3, ""),
    ("backward:a step:a cleared:a " + "backward:a cleared:a step:a " * 3, ""),
)
def test_a_clear_is_early_if_a_step_follows_and_none_ever_had_a_gradient(change, expected):
    assert says("update_order", "between backward and", log(change), *TWO) == expected


@cases(
    ("backward:ax cleared:a unseen:x", "warning"),
    ("backward:a cleared:a backward:a read:a cleared:a", "warning"),
    ("backward:a:@1 read:a backward:a cleared:a", "warning"),
    ("backward:a read:a cleared:a", ""),
)
def test_a_pass_is_used_if_a_weights_gradient_is_read_after_it(change, expected):
    events = log("backward:a:@2 written:a:by_gradient cleared:a " + f"{change} " * 3)
    assert says("update_order", "before anything uses", events) == expected


def test_a_wasted_pass_is_blamed_on_the_line_that_clears_a_weight():
    events = log("backward:ax cleared:a cleared:x " * 3)
    blamed = events.events[1].location, events.events[0].location
    for line in (THERE, None):
        (finding,) = found("update_order", events, optimizer(1, B, 9), optimizer(stepped_at=line))
        assert finding.locations == (*blamed, line or HERE)


def test_one_helper_that_is_called_from_two_lines_is_two_lines():
    events = log("backward:ab:@1 step:a backward:b:@1 step:b cleared:ab " * 3)
    for event in events.events[::5]:
        event.locations = (replace(event.location, callers=(HERE,)),)
    assert says("update_order", "another", events, *TWO) == "warning"


# unwanted_gradient and eval_mode

LEARNS = "backward:a step:a cleared:a "


@cases(
    ("flagged:a backward:a step:a", "warning"),
    ("flagged:a backward:a cleared:a", ""),
    ("copy_frozen:a backward:a step:a", "warning"),
    ("copy_frozen:a backward:a cleared:a", ""),
    ("backward:a copy_frozen:a read:a step:a", ""),
    (LEARNS + "step:a:frozen:decay", "warning"),
    ("backward:a masked:a step:a:decay cleared:a backward:a step:a:decay", ""),
    ("cleared:a step:a:decay " * 3, ""),
    ("backward:a cleared:a backward:a step:a " * 3, ""),
    ("backward:a step:a frozen:a step:a:frozen", "warning"),
    (LEARNS + "frozen:a step:a:frozen:decay", "warning"),
    (LEARNS + "frozen:a step:a:frozen:decay:empty", ""),
    (LEARNS + "frozen:a step:a:frozen", ""),
    (LEARNS + "unseen:a step:a:frozen:decay", ""),
    ("cleared:a frozen:a step:a:frozen:decay", ""),
    ("backward:a masked:a step:a:decay cleared:a " * 2, "warning"),
    (("backward:a masked:a step:a:decay cleared:a " + LEARNS) * 2, ""),
    ("backward:ab cleared:a step:a:decay cleared:ab " * 3, ""),
    ("eval:a train:ab statistics_updated:a", "warning"),
    ("train:a train:ab statistics_updated:a", ""),
    ("train:a train:ab statistics_updated:a:graph", "note"),
    ("eval:ab train:a statistics_updated:a", ""),
    (LEARNS + "eval:a train:ab statistics_updated:a", ""),
)
def test_when_a_freeze_does_not_hold(change, expected):
    assert severities("unwanted_gradient", log(change), *TWO) == expected


def test_an_optimizer_of_ones_own_may_leave_frozen_weights_alone():
    events = log(LEARNS + "frozen:a step:a:frozen:decay")
    assert not found("unwanted_gradient", events, optimizer(is_standard=False))


@cases(("backward:ab step:a step:b cleared:ab ", "warning"), ("step:a ", ""))
def test_momentum_moves_a_zeroed_weight_only_once_it_has_learned(change, expected):
    events = log(change + "backward:ab cleared:a step:ab cleared:ab " * 3)
    assert severities("unwanted_gradient", events, optimizer(0, A | B, has_state=True)) == expected


IN_EVAL = ("called_in_eval_mode:a:trained " + LEARNS) * 2


@cases(
    (LEARNS + "eval:a called_in_eval_mode:a " + IN_EVAL, "warning"),
    (LEARNS + "eval:a called_in_eval_mode:a " + LEARNS, ""),
    (LEARNS + IN_EVAL, ""),
    (LEARNS + "train:a " + IN_EVAL, ""),
    ("train:a eval:a called_in_eval_mode:a " + IN_EVAL, "warning"),
    ("train:ab eval:a called_in_eval_mode:a " + IN_EVAL, ""),
    (LEARNS + "eval:a:whole " + IN_EVAL, "warning"),
    (LEARNS + "eval:a:whole eval:a:whole " + IN_EVAL, "note"),
    (LEARNS + "eval:a:whole train:a eval:a:whole " + IN_EVAL, "warning"),
)
def test_when_training_in_eval_mode_is_an_oversight(change, expected):
    assert severities("eval_mode", log(change), *TWO) == expected


# train_mode and graph_growth

CALLS = ModelCalls(HERE, is_training=True, builds_graph=False, step=0, parameters=A)


@cases(
    ({}, "note"),
    ({"log": "loaded:b"}, ""),
    ({"log": "loaded:a train:a"}, ""),
    ({"log": "loaded:a backward:a"}, ""),
    ({"dropout_at": None}, ""),
    ({"dropout_at": None, "updates_statistics": True}, "note"),
    ({"is_training": False}, ""),
    ({"exported_at": None}, "note"),
    ({"trained": True}, ""),
    ({"sampled": True}, ""),
    ({"scored_at": THERE}, "warning"),
)
def test_a_loaded_model_that_predicts_in_training_mode(change, expected):
    fields = {"dropout_at": HERE, "exported_at": THERE} | change
    events = log(fields.pop("log", "loaded:a"))
    assert severities("train_mode", events, replace(CALLS, **fields)) == expected


@cases(({}, "warning"), ({"sampled": True}, ""), ({"sampled": True, "trained": True}, "warning"))
def test_dropout_that_is_sampled_elsewhere_is_meant(change, expected):
    scored = replace(CALLS, dropout_at=HERE, scored_at=THERE)
    assert severities("train_mode", scored, replace(scored, **change)) == expected


@cases(
    ((3, 2, False, True), "warning"),
    ((2, 2, False, True), ""),
    ((3, 1, False, True), ""),
    ((3, 2, False, False), ""),
    ((4, 3, True, False), "warning"),
    ((3, 3, True, False), ""),
    ((4, 2, True, False), ""),
    ((4, None, False, True), "warning"),
    ((3, None, False, True), ""),
    ((10, None, True, False), "warning"),
    ((9, None, True, False), ""),
)
def test_for_how_long_history_must_be_kept(change, expected):
    assert severities("graph_growth", Growth(False, (HERE,), *change)) == expected


@cases(((), "warning"), ((THERE,), "warning warning"))
def test_a_pile_beside_a_chain_needs_a_line_of_its_own(change, expected):
    chain = Growth(True, (HERE,), 5, 5, was_reset=False, still_growing=True)
    pile = replace(chain, chained=False, kept_at=change)
    assert severities("graph_growth", chain, pile) == expected


def test_a_chain_and_a_pile_are_each_explained_once():
    chain = Growth(True, (HERE,), 5, 5, was_reset=False, still_growing=True, kept_at=(THERE,))
    first, second = found("graph_growth", replace(chain, chained=False), chain)
    assert "its own earlier value" in first.explanation
    assert "stored with its history" in second.explanation


def test_an_evaluation_is_traced_to_the_switch_of_its_own_model():
    events = log("train:a train:b")
    (finding,) = found("train_mode", events, replace(CALLS, dropout_at=HERE, scored_at=THERE))
    assert finding.locations[-1] == events.events[0].location


@cases((THERE, "warning"), (HERE, "warning warning"))
def test_results_that_leave_torch_on_one_line_are_one_score(change, expected):
    first = replace(CALLS, dropout_at=HERE, exported_at=THERE, over_loader=True)
    assert severities("train_mode", first, replace(first, exported_at=change)) == expected


def test_a_graph_in_eval_mode_is_an_evaluation_without_a_loader():
    line = replace(CALLS, is_training=False, builds_graph=True, dropout_at=HERE, scored_at=THERE)
    assert severities("train_mode", line) == "warning"


# lost_state


def shaped(*shapes):
    return tuple(Parameter(name, shape) for name, shape in zip("abx", shapes, strict=True))


@cases(
    (("ab", shaped((9, 9), (9, 9), (3, 3))), "warning"),
    (("ab", shaped((9, 9), (9, 9), (9, 9))), "note"),
    (("ab", shaped((9, 9), (9, 9), (20, 9))), ""),
    (("a", shaped((999, 9), (9, 9), (9, 9))), ""),
    (("ab", shaped((9, 9), (9, 9), (99,))), "warning"),
)
def test_how_much_of_a_load_must_be_initialised_again(change, expected):
    events = log(f"loaded:abx initialised:{change[0]}", change[1])
    assert severities("lost_state", events) == expected


@cases(
    ("loaded:a initialised:a loaded:ab", ""),
    ("loaded:a initialised:a loaded:b", "warning"),
    ("loaded::=3", "warning"),
    ("loaded::=0", ""),
    ("loaded:a:=3", ""),
    ("loaded:a initialised:b", ""),
    ("loaded::=3 loaded::=3 loaded:a", ""),
    ("loaded::=3 backward:a step:a loaded:a", "warning"),
)
def test_a_later_load_can_make_up_for_one(change, expected):
    assert severities("lost_state", log(change)) == expected


@cases(
    (Scaler(HERE, first_skips=3), "warning"),
    (Scaler(HERE, first_skips=2), ""),
    (Scaler(HERE, was_loaded=True, first_skips=3), ""),
)
def test_when_a_scaler_was_not_restored(change, expected):
    assert severities("lost_state", optimizer(loaded_at=HERE, scaler=change)) == expected


@cases(
    ((Rate(2, 0.2), True), "warning"),
    ((Rate(2, 0.14), True), "note"),
    ((Rate(3, 0.2), True), "note"),
    ((Rate(2, 0.2), False), ""),
)
def test_when_a_schedule_was_not_restored(change, expected):
    resumed = optimizer(
        loaded_at=HERE,
        loaded_rate=0.1,
        began_with_state=change[1],
        schedule=Schedule(HERE, first_position=1),
        groups=(ParameterGroup(A, 0.1, (Rate(0, 0.1), change[0])),),
    )
    assert severities("lost_state", resumed) == expected
    assert not found("lost_state", replace(resumed, loaded_rate=None))
    assert all(
        ("jumps" in f.explanation) == (expected == "warning") for f in found("lost_state", resumed)
    )


@cases(
    ({}, ""),
    ({"schedule": Schedule(HERE, first_position=1)}, ""),
    ({"schedule": Schedule(HERE, first_position=9)}, "note"),
    ({"scaler": Scaler(HERE)}, ""),
    ({"scaler": Scaler(HERE, was_loaded=True)}, "note"),
    ({"partner": B}, "note"),
    ({"partner": 4}, ""),
    ({"partner": B, "has_state": False}, ""),
    ({"partner": B, "began_with_state": True}, ""),
    ({"partner": B, "trainable": 4}, ""),
    ({"partner": B, "jump": (10, 3)}, "warning"),
    ({"partner": B, "jump": (10, 1.5)}, "note"),
    ({"partner": B, "jump": (11, 3)}, "note"),
    ({"earlier": HERE, "jump": (1, 3)}, "warning"),
    ({"earlier": HERE}, ""),
    ({"earlier": THERE, "jump": (1, 3)}, ""),
    ({"earlier": None, "built_at": None, "jump": (1, 3)}, ""),
    ({"earlier": HERE, "earlier updates": 0, "jump": (1, 3)}, ""),
    ({"partner": B, "jump": (0, 3), "first_iteration": -1}, "note"),
)
def test_what_shows_that_an_optimizer_should_have_been_restored(change, expected):
    fields = {"has_state": True, "first_stepped": 5, "last_stepped": 9} | change
    partner = optimizer(1, fields.pop("partner", 0), loaded_at=THERE, built_at=None)
    earlier = optimizer(
        2, A, fields.pop("earlier updates", 5), built_at=fields.pop("earlier", None)
    )
    losses, (when, height) = np.ones(20), fields.pop("jump", (1, 1))
    losses[when] = height
    curve = Curve("loss", np.arange(20.0), losses, losses)
    facts = log("loaded:ab"), optimizer(**fields), partner, earlier, curve
    assert severities("lost_state", *facts) == expected
    assert "warning" not in severities("lost_state", *facts[:-1])
    assert all(
        ("jumps" in f.explanation) == (expected == "warning") for f in found("lost_state", *facts)
    )


def test_a_lost_load_is_blamed_on_a_line_that_wrote_to_what_was_loaded():
    events = log("loaded:a initialised:b initialised:a")
    (finding,) = found("lost_state", events)
    assert finding.locations[0] == events.events[2].location
    events.events[2].locations = ()
    assert not found("lost_state", events)


# Rates, rounding and idle work


def with_rates(*rates, updates=40, given=0.1, **fields):
    return optimizer(updates=updates, groups=(ParameterGroup(A, given, rates),), **fields)


@cases(
    ([with_rates(Rate(37, 5e-16))], "warning"),
    ([with_rates(Rate(38, 0))], ""),
    ([with_rates(Rate(0, 2e-15))], ""),
    ([with_rates(Rate(0, 0), is_standard=False)], ""),
    ([with_rates(Rate(0, 0), given=0)], "warning"),
    ([with_rates(Rate(0, 0), given=0), replace(with_rates(Rate(0, 1)), number=1)], ""),
)
def test_when_a_rate_is_stuck_at_zero(change, expected):
    assert severities("lost_update", log(""), *change) == expected


@cases(
    ({}, "warning"),
    ({"moved": 0.03}, ""),
    ({"gradient_norm": 0.005}, ""),
    ({"elements": 7}, ""),
    ({"updates": 2}, ""),
)
def test_when_one_weight_among_others_is_rounded_away(change, expected):
    sound = Rounding(LEAVES[0], "bfloat16", (HERE,), 0, 3, 100, moved=1, gradient_norm=1)
    stuck = replace(sound, **{"moved": 0.01, "gradient_norm": 0.02} | change)
    assert severities("lost_update", sound, stuck) == expected


@cases(
    ({}, "note"),
    ({"epochs": 2}, ""),
    ({"updates": 19}, ""),
    ({"watched_updates": 6}, ""),
    ({"others": [optimizer(1, B)]}, ""),
)
def test_when_a_scheduler_has_had_its_chance_to_step(change, expected):
    fields = dict(change)
    time = Time((), (), epochs=fields.pop("epochs", 3))
    others = fields.pop("others", [])
    idle = with_rates(Rate(0, 0.1), schedule=Schedule(HERE), **fields)
    assert severities("idle_setting", time, idle, *others) == expected


@cases((Rate(19, 9e-4), "note"), (Rate(20, 9e-4), ""), (Rate(19, 2e-3), ""), (Rate(19, 0), ""))
def test_when_a_schedule_has_run_out(change, expected):
    faded = with_rates(Rate(0, 0.1), change, schedule=Schedule(HERE, steps=40))
    assert severities("idle_setting", faded) == expected


@cases(({}, "warning"), ({"reached": A}, ""))
def test_an_optimizer_whose_weights_were_unfrozen_later_is_not_idle(change, expected):
    frozen = optimizer(trainable=0, applied=0)
    assert severities("idle_optimizer", log("", **change), frozen) == expected


@cases(
    ({"is_discarded": True, "unread": 3}, "warning"),
    ({"is_discarded": True, "unread": 2}, ""),
    ({"is_discarded": True, "unread": 3, "backpropagated": 1}, ""),
    ({"is_discarded": True, "unread": 3, "parameters": B}, ""),
    ({"idle_rows": A, "idle_passes": 3}, "warning"),
    ({"idle_rows": A, "idle_passes": 3, "is_discarded": True, "unread": 3}, "warning"),
    ({"idle_rows": A, "idle_passes": 2}, ""),
)
def test_when_a_dropped_loss_was_meant_to_train(change, expected):
    line = Losses(HERE, 0, **{"dropped": 3, "parameters": A} | change)
    assert severities("unused_loss", log("", reached=A), optimizer(), line) == expected


def test_a_program_without_an_optimizer_need_not_call_backward():
    facts = log("", has_trained=False), Losses(HERE, 0, dropped=3, parameters=A)
    assert severities("unused_loss", *facts, optimizer()) == "warning"
    assert not found("unused_loss", *facts)


@cases(((), "warning"), ((Rate(0, 0.1),), "note"))
def test_a_rate_of_zero_is_a_note_beside_a_group_that_has_one(change, expected):
    groups = ParameterGroup(A, 0.1, (Rate(0, 0),)), ParameterGroup(B, 0.1, change)
    (finding,) = found("lost_update", log(""), optimizer(groups=groups))
    assert finding.severity == expected
    assert finding.fix.startswith("nothing if") == (expected == "note")


def test_an_infinite_gradient_does_not_make_the_others_look_like_noise():
    stuck = Rounding(LEAVES[0], "bfloat16", (HERE,), 0, 3, 100, moved=0, gradient_norm=1)
    overflown = replace(stuck, moved=1, gradient_norm=np.inf)
    assert severities("lost_update", stuck, overflown) == "warning"


def test_an_optimizer_that_holds_no_known_weight_is_not_idle():
    assert not found("idle_optimizer", log(""), optimizer(parameters=0))


def test_where_most_weights_are_stuck_one_that_moves_is_not_named():
    stuck = Rounding(LEAVES[0], "bfloat16", (HERE,), 0, 3, 100, moved=0.1, gradient_norm=1)
    small = replace(stuck, parameter=LEAVES[1], elements=1, moved=1)
    assert found("lost_update", stuck, small)[0].parameters == ("a",)


def test_an_idle_optimizer_is_traced_to_the_freeze_of_its_own_weights():
    events = log("frozen:a frozen:b")
    (finding,) = found("idle_optimizer", events, optimizer(trainable=0, applied=0))
    assert finding.locations[0] == events.events[0].location


@cases(("clipped:a:norm:=0.5", "note"), ("clipped:a:=0.5", ""), ("clipped:a:norm", ""))
def test_only_a_known_limit_on_the_norm_can_be_always_exceeded(change, expected):
    events, steps = log(f"{change} " * 20), [step("a Sum[]", index=n) for n in range(20)]
    for number, event in enumerate(events.events):
        event.step = number
    assert severities("idle_setting", events, steps=steps) == expected


# graph_cut and unused_parameter

WEIGHT = Parameter("a", (4,), "", holder="module", model=0)


@cases(
    (("detach", {}, {}), "warning"),
    (("detach", {"model": 1}, {}), "note"),
    (("detach", {"model": None}, {"model": None}), "note"),
    (("detach", {}, {"reached": False}), "note"),
    (("detach", {"in_eval_mode": True}, {}), "note"),
    (("detach", {}, {"written": True}), "warning"),
    (("no_grad", {}, {}), "warning"),
    (("no_grad", {}, {"written": True}), "note"),
    (("numpy", {"model": 1}, {}), "warning"),
    (("numpy", {"model": 1, "in_eval_mode": True}, {}), "note"),
    (("numpy", {"in_eval_mode": True}, {}), "warning"),
    (("numpy", {"in_eval_mode": True}, {"reached": False}), "warning"),
)
def test_without_an_optimizer_a_cut_is_judged_by_what_learns_beside_it(change, expected):
    way, own, others = change
    lost, other = replace(WEIGHT, **own), replace(WEIGHT, **{"name": "b", "reached": True} | others)
    cut = Cut(way, way, (HERE,), (lost,), reaches_loss=True)
    assert severities("graph_cut", lost, other, cut) == expected
    assert not found("graph_cut", lost, other, replace(cut, reaches_loss=False))


@cases(
    ({"optimizer": "stepped"}, "warning"),
    ({"optimizer": "stepped", "follows": True}, ""),
    ({"optimizer": "stepped", "shape": (0,)}, ""),
    ({"kept_gradient": True, "reached": True}, "warning"),
    ({"kept_gradient": True, "reached": True, "written": True}, ""),
    ({"optimizer": "stepped", "missed_updates": 1}, "warning"),
    ({"optimizer": "stepped", "missed_updates": 1, "reached": True}, "note"),
    ({"kept_gradient": True, "reached": True, "in_eval_mode": True}, "note"),
)
def test_when_a_parameter_need_not_be_trained(change, expected):
    learner = replace(WEIGHT, name="b", reached=True, optimizer="stepped")
    assert severities("unused_parameter", learner, replace(WEIGHT, **change)) == expected


@cases(
    ("", "warning"),
    ("backward:a read:a step:b", ""),
    ("backward:a read:a step:b:empty", "warning"),
)
def test_gradients_may_go_to_master_copies(change, expected):
    master = replace(WEIGHT, name="b", reached=True, optimizer="stepped")
    weight = replace(WEIGHT, reached=True, kept_gradient=True)
    assert severities("unused_parameter", log(change), master, weight) == expected


@cases(
    ({}, "replaced"),
    ({"old": {"holder": "module"}}, "in no optimizer"),
    ({"old": {"optimizer": "idle"}}, "in no optimizer"),
    ({"new": {"holder": "plain container"}}, "in no optimizer"),
    ({"new": {"in_eval_mode": True}}, "in no optimizer"),
    ({"new": {"optimizer": "stepped"}}, "no gradient"),
)
def test_what_shows_that_a_parameter_was_replaced(change, expected):
    old = replace(WEIGHT, **{"holder": None, "optimizer": "stepped"} | change.get("old", {}))
    new = replace(WEIGHT, reached=True, kept_gradient=True, **change.get("new", {}))
    messages = [finding.message for finding in found("unused_parameter", old, new)]
    assert expected in messages[-1]
    assert ("replaced" in messages[0]) == (expected == "replaced")


@cases(({}, True), ({"parameters": B}, False), ({"backpropagated": 1}, False))
def test_which_dropped_loss_explains_a_starved_parameter(change, expected):
    learner = replace(WEIGHT, name="b", reached=True, optimizer="stepped")
    line = Losses(HERE, 0, dropped=3, **{"parameters": A} | change)
    starved = replace(WEIGHT, optimizer="stepped")
    (finding,) = found("unused_parameter", log(""), learner, starved, line)
    assert ("never backpropagated" in finding.explanation) == expected


def test_a_write_to_the_weight_that_is_cut_off_is_no_update_by_hand():
    lost, other = replace(WEIGHT, written=True), replace(WEIGHT, name="b", reached=True)
    cut = Cut("no_grad", "no_grad", (HERE,), (lost,), reaches_loss=True)
    assert severities("graph_cut", lost, other, cut) == "warning"


@cases(
    ({}, "note"),
    ({"holder": "module"}, "warning"),
    ({"name": "b"}, "warning"),
    ({"name": None}, "warning"),
)
def test_a_replaced_weight_is_an_average_if_none_of_its_name_ever_learns(change, expected):
    lost = replace(WEIGHT, **{"holder": None, "optimizer": "stepped"} | change)
    cut = Cut("detach", "detach", (HERE,), (lost,), reaches_loss=True)
    assert severities("graph_cut", lost, replace(WEIGHT, name="b", reached=True), cut) == expected


@cases((True, (HERE, THERE)), (False, (HERE,)))
def test_a_cut_that_is_only_suspected_is_not_listed_beside_a_certain_one(change, expected):
    cut = Cut("numpy", "numpy", (HERE,), (WEIGHT,), reaches_loss=True)
    (finding,) = found("graph_cut", WEIGHT, cut, replace(cut, locations=(THERE,), certain=change))
    assert finding.locations == expected


@cases(
    ({"reached": True}, "warning"),
    ({"reached": False}, ""),
    ({"reached": True, "optimizer": None}, ""),
)
def test_a_constant_term_matters_only_for_weights_that_learn(change, expected):
    other = replace(WEIGHT, name="b", optimizer="stepped")
    weight = replace(WEIGHT, **{"optimizer": "stepped"} | change)
    cut = Cut("number", "item", (HERE,), (weight,), constant_term=True)
    assert severities("graph_cut", weight, other, cut) == expected


@cases(("idle", "note warning"), ("stepped", "warning"))
def test_a_note_at_a_line_does_not_hide_its_constant_term(change, expected):
    lost = replace(WEIGHT, optimizer=change)
    learner = replace(WEIGHT, name="b", reached=True, optimizer="stepped")
    cut = Cut("number", "item", (HERE,), (lost, learner), reaches_loss=True, constant_term=True)
    assert severities("graph_cut", lost, learner, cut) == expected


@cases(
    ({}, (HERE, "no history, so")),
    ({"parameters": ()}, (HERE, "no history$")),
    ({"broke_backward": False}, (THERE, "no history$")),
)
def test_a_loss_without_history_is_blamed_on_a_cut_that_went_into_it(change, expected):
    cut = replace(Cut("detach", "detach", (HERE,), (WEIGHT,), broke_backward=True), **change)
    (finding,) = found("graph_cut", WEIGHT, cut, Failure("no history", THERE))
    assert finding.locations == expected[:1]
    assert re.search(expected[1], finding.message)


@cases(
    (((), ()), "a second time"),
    (((HERE,), ()), "made at train.py:1 is used again, but"),
    (((), (THERE,)), "made earlier is used again at train.py:2"),
    (((HERE,), (HERE,)), "by the same line"),
)
def test_a_stale_graph_is_described_by_the_lines_that_are_known(change, expected):
    failure = Failure("freed", HERE, made_at=change[0], reused_at=change[1])
    assert expected in found("stale_graph", failure)[0].message


@cases(({"optimizer": "in use"}, "note"), ({"module_called": False}, "note"), ({}, ""))
def test_before_any_step_a_parameter_without_a_gradient_is_a_note(change, expected):
    learner = replace(WEIGHT, name="b", reached=True)
    assert severities("unused_parameter", learner, replace(WEIGHT, **change)) == expected


def test_a_cut_of_other_weights_is_not_listed_as_a_further_cause():
    other = replace(WEIGHT, name="b")
    cuts = [
        Cut("numpy", "numpy", (line,), (weight,), reaches_loss=True)
        for line, weight in ((HERE, WEIGHT), (THERE, other))
    ]
    assert [f.locations for f in found("graph_cut", WEIGHT, other, *cuts)] == [(HERE,), (THERE,)]


def test_a_constant_term_matters_without_an_optimizer_too():
    weight = replace(WEIGHT, reached=True)
    cut = Cut("number", "item", (HERE,), (weight,), constant_term=True)
    assert severities("graph_cut", weight, cut) == "warning"


def test_no_parameter_is_unused_if_backward_reached_none():
    assert not found("unused_parameter", replace(WEIGHT, optimizer="stepped"))


def test_a_replaced_parameter_and_a_dropped_loss_do_not_hide_other_faults():
    old = replace(WEIGHT, holder=None, optimizer="stepped")
    new = replace(WEIGHT, name="new", reached=True, kept_gradient=True)
    plain = replace(new, name="plain", holder="plain attribute")
    dropped, unused = (replace(WEIGHT, name=name, optimizer="stepped") for name in "bc")
    facts = log(""), Losses(HERE, 0, dropped=3, parameters=B), old, new, plain, dropped, unused
    concerned = [finding.parameters for finding in found("unused_parameter", *facts)]
    assert concerned == [("new",), ("b",), ("c",), ("plain",)]


@cases(
    ({}, "note"),
    ({"name": "heads.1.weight"}, "warning"),
    ({"name": None}, "warning"),
    ({"module_called": True}, "warning"),
)
def test_only_a_layer_like_those_that_take_turns_may_be_waiting_for_its_own(change, expected):
    chosen = replace(
        WEIGHT, name="experts.0.weight", reached=True, optimizer="stepped", missed_updates=1
    )
    waiting = replace(chosen, name="experts.1.weight", reached=False, module_called=False)
    facts = chosen, replace(chosen, name=None), replace(waiting, **change)
    assert found("unused_parameter", *facts)[0].severity == expected


@cases(("module", "note"), (None, "warning"))
def test_where_only_an_input_is_optimized_a_network_is_fixed_but_a_tensor_is_not(change, expected):
    image = Parameter(None, (4,), reached=True, optimizer="stepped")
    other = replace(WEIGHT, reached=True, kept_gradient=True, holder=change)
    assert severities("unused_parameter", image, other) == expected


@pytest.mark.parametrize("known", ["made_at", "first_used_at"])
def test_unused_parameters_are_shown_where_they_are_made_or_else_used(known):
    learner = replace(WEIGHT, name="b", reached=True, optimizer="stepped")
    starved = [replace(WEIGHT, optimizer="stepped", **{known: line}) for line in (HERE, THERE)]
    assert found("unused_parameter", learner, *starved)[0].locations == (HERE, THERE)


# Evaluations, non-finite losses and compilation


@cases(
    ({}, "warning"),
    ({"most_alive": 3}, ""),
    ({"trained": True}, ""),
    ({"is_training": True, "dropped": 1}, ""),
    ({"is_training": True, "scored_at": THERE}, ""),
    ({"is_training": True, "scored_at": THERE, "dropped": 1}, "warning"),
    ({"is_training": True, "scored_at": THERE, "over_loader": True}, "warning"),
    ({"most_alive": 1, "saved_bytes": 7e7}, "warning"),
    ({"most_alive": 1, "saved_bytes": 6e7}, ""),
    ({"most_alive": 1, "saved_bytes": 7e7, "is_training": True}, ""),
)
def test_when_the_graphs_of_an_evaluation_count(change, expected):
    line = replace(CALLS, **{"is_training": False, "builds_graph": True, "most_alive": 4} | change)
    assert severities("graph_growth", line, steps=[step("a Sum[]", index=1)]) == expected
    assert not found("graph_growth", line)


def test_two_models_that_feed_one_score_are_reported_once():
    first = replace(CALLS, dropout_at=HERE, scored_at=THERE)
    assert severities("train_mode", first, replace(first, location=THERE)) == "warning"
    assert severities("train_mode", first, replace(first, scored_at=HERE)) == "warning warning"


@cases(((1, 21), True), ((1, 19), False), ((9e8, 1.1e9), True), ((8e8, 9e8), False))
def test_how_far_weights_must_have_run_away(change, expected):
    norms = Norms(0, 1.0, weights=change[0]), Norms(1, np.nan, weights=change[1])
    bad = NonFiniteStep(1, False, None, 1, norms, 0, HERE, None, None, ())
    (finding,) = found("nan_gradient", bad, steps=[step("a Sum[]", index=1)])
    assert ("drove the weights" in finding.message) == expected


@cases((True, "warning"), (False, ""))
def test_one_recompilation_counts_if_torch_gave_up(change, expected):
    fact = Recompilation(0, "f", HERE, "size mismatch", 1.0, change)
    assert severities("recompilation", fact) == expected


# Experiments and data


@cases(
    ({}, ""),
    ({"along_gradient": Slope(1, 1.06)}, "warning"),
    ({"along_gradient": Slope(1, 1.04)}, ""),
    ({"at_random": Slope(1, 1.3)}, "warning"),
    ({"at_random": Slope(1, 1.2)}, ""),
    ({"along_gradient": Slope(1, 2), "unmoved": 0.95}, ""),
    ({"along_gradient": Slope(1, 2), "is_zero": True}, "note"),
    ({"along_gradient": Slope(1, None)}, "note"),
    ({"along_gradient": Slope(1, None), "unmoved": 0.95}, ""),
)
def test_how_far_a_backward_may_miss(change, expected):
    right = InputDerivative(0, Slope(1, 1), Slope(1, 1), 0, False, False, False)
    fact = Derivative("F", (HERE,), (replace(right, **change),), rounds=False, is_linear=True)
    assert severities("wrong_gradient", fact) == expected
    assert not found("wrong_gradient", replace(fact, rounds=True))


@cases(
    ({"along_gradient": Slope(1, 2), "is_zero": True}, "warning"),
    ({"along_gradient": Slope(1, 2), "is_handed_on": True}, "warning"),
    ({"unmoved": 1}, "warning"),
)
def test_an_argument_that_may_be_meant_does_not_excuse_a_wrong_one(change, expected):
    right = InputDerivative(0, Slope(1, 1), Slope(1, 1), 0, False, False, False)
    inputs = replace(right, **change), replace(right, position=1, along_gradient=Slope(1, 2))
    (finding,) = found("wrong_gradient", Derivative("F", (HERE,), inputs, False, True))
    assert finding.severity == expected
    assert "tensor argument 2" in finding.explanation


LEAK = Leak(0, 8, 0, 1, (HERE,), "lstm", (8, 5, 3), (8, 5, 3))


@cases(
    (({}, False), "warning"),
    (({"given": (8, 3)}, False), ""),
    (({"given": (8, 1, 3)}, False), ""),
    (({"given": (8, 3)}, True), "warning"),
    (({"call": "view"}, False), "warning"),
    (({"call": "view", "made": (40, 3)}, False), ""),
    (({"call": "softmax"}, True), "warning"),
    (({"call": "softmax"}, False), ""),
    (({"call": "matmul"}, True), "note"),
    (({"call": "matmul", "made": (8, 8)}, True), ""),
)
def test_which_mixing_of_samples_no_design_explains(change, expected):
    fact = Mixing("model", HERE, (8, 5, 3), change[1], (replace(LEAK, **change[0]),))
    assert severities("mixed_samples", fact) == expected
    assert not found("mixed_samples", replace(fact, only_in_training=True))


def test_mixing_must_be_a_mistake_along_each_axis_that_may_hold_the_samples():
    leaks = LEAK, replace(LEAK, call="matmul")
    assert not found("mixed_samples", Mixing("model", HERE, (8, 5, 3), False, leaks))


@cases(
    ({"offset": 1}, "note"),
    ({"offset": 1, "leak": None}, ""),
    ({}, ""),
    ({"is_causal": True}, "warning"),
    ({"is_scattered": True}, "warning"),
    ({"is_causal": True, "leak": None}, ""),
)
def test_which_models_must_not_see_their_targets(change, expected):
    fact = replace(TargetView("model", HERE, THERE, 0, LEAK), **change)
    assert severities("target_leak", fact) == expected


@cases(
    (({"worker": 1}, 1), "warning"),
    (({"worker": 1, "stream": 2}, 1), ""),
    (({"worker": 1, "loader_at": THERE}, 1), ""),
    (({"epoch": 1}, 1), ""),
    (({"epoch": 1}, 2), "note"),
    (({"epoch": 1, "is_shuffled": False}, 2), "warning"),
)
def test_which_repeats_of_a_random_stream_count(change, expected):
    draw = WorkerDraw(HERE, 0, 0, THERE, 1, is_global=False, is_shuffled=True)
    draws, epoch = (replace(draw, **change[0]), draw), Batches(HERE, 0, ((0,), (1,)), (), True)
    assert severities("repeated_data", *draws, *[epoch] * change[1]) == expected
    assert not found("repeated_data", *draws, *[replace(epoch, evaluates=True)] * change[1])


@cases((8, "note"), (7, ""))
def test_how_many_samples_must_overlap(change, expected):
    training = Batches(HERE, 0, (), (tuple(range(20)),), trains=True)
    evaluation = Batches(THERE, 1, (), (tuple(range(change)),), evaluates=True)
    assert severities("data_overlap", training, evaluation) == expected


@cases(
    ({}, "note"),
    ({"trains": False}, ""),
    ({"evaluates": True}, ""),
)
def test_only_a_pass_that_trains_and_does_not_evaluate_shows_the_training_set(change, expected):
    training = replace(Batches(HERE, 0, (), (tuple(range(20)),), trains=True), **change)
    evaluation = Batches(THERE, 1, (), training.fingerprints, evaluates=True)
    assert severities("data_overlap", training, evaluation) == expected


@cases((None, ""), (1000, "note"))
def test_a_small_overlap_counts_if_only_a_part_of_the_training_set_is_known(change, expected):
    training = Batches(HERE, 0, (), (tuple(range(100)),), trains=True, samples=change)
    evaluation = Batches(THERE, 1, (), (tuple(range(90, 190)),), evaluates=True)
    assert severities("data_overlap", training, evaluation) == expected


@cases(({}, "warning"), ({"samples": 100}, ""), ({"trains": False}, ""))
def test_workers_repeat_each_other_only_in_an_iterable_training_set(change, expected):
    epoch = Batches(HERE, 0, ((), ()), ((1,), (1,), (2,), (2,)), trains=True, workers=2)
    assert severities("repeated_data", replace(epoch, **change)) == expected


def test_a_stream_that_only_workers_share_is_not_said_to_repeat_over_epochs():
    draw, epoch = (
        WorkerDraw(HERE, 0, 0, THERE, 1, False, True),
        Batches(HERE, 0, ((0,), (1,)), (), True),
    )
    (finding,) = found("repeated_data", draw, replace(draw, worker=1), epoch, epoch)
    assert "workers repeat" in finding.message


@cases(({"is_causal": True}, "shift the targets"), ({"is_scattered": True}, "hide the scored"))
def test_the_fix_for_a_model_that_copies_depends_on_its_kind(change, expected):
    (finding,) = found("target_leak", replace(TargetView("model", HERE, THERE, 0, LEAK), **change))
    assert expected in finding.fix
