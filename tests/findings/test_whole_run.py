"""The rules about a whole run, and the verdict on it, on each side of their conditions."""

import math
from dataclasses import replace

import numpy as np
import pytest

from graphscope._data.check import Seen
from graphscope._data.curves import Curve, OddLoss
from graphscope._data.facts import Parameter
from graphscope._data.finding import JOB_KINDS, Finding
from graphscope._data.location import Location
from graphscope._data.parameters import ListedParameter, ParameterColumns
from graphscope._data.ranks import MERGED
from graphscope._data.recording import Recording
from graphscope._data.time import LineTime, LoaderTime, PhaseTime, Time
from graphscope._findings import distinct, needs
from graphscope._findings.coverage import unchecked
from graphscope._findings.loss_spike import headline
from graphscope._findings.verdict import doubt_about, seen_in
from tests.findings.made_up import HERE, THERE, A, cases, found, log, optimizer, step

LOOP = Location("train.py", 9)


def curve(name, values):
    values = np.array(values, float)
    return Curve(name, np.arange(len(values), dtype=float), values, values)


def steps(count):
    return [step("a Sum", index=index) for index in range(count)]


# slow_loop


def slow(*curves, lines=(), loaders=(), iterations=100, cores=8, **phases):
    parts = tuple(PhaseTime(*pair) for pair in phases.items())
    time = Time(parts, lines, iterations=iterations, evaluations=2, loaders=loaders, cores=cores)
    return found("slow_loop", time, *curves)


def loader(seconds, workers=0, batches=100, trains=True, **fields):
    return LoaderTime(LOOP, workers, seconds, batches, trains, **fields)


@cases((9, 0), (10, 1))
def test_a_few_iterations_are_not_judged(change, expected):
    assert len(slow(data=30, backward=10, iterations=change)) == expected


@cases(
    (loader(16), "has no workers"),
    (loader(30, workers=1), "has 1 worker."),
    (loader(14), "prepare batches ahead"),
    (loader(30, trains=False), "prepare batches ahead"),
    (loader(30, batches=0), "prepare batches ahead"),
)
def test_workers_are_advised_only_for_the_loader_that_training_waits_for(change, expected):
    (finding,) = slow(data=30, backward=10, loaders=(change,))
    assert expected in finding.fix


@cases((loader(16), (THERE, LOOP)), (loader(14), (THERE,)))
def test_a_loaders_line_is_shown_only_if_training_waits_for_it(change, expected):
    (finding,) = slow(data=30, backward=10, loaders=(change,), lines=(LineTime(THERE, "data", 9),))
    assert finding.locations == expected


@cases((0, "num_workers=3,"), (30, "num_workers=2,"))
def test_only_loading_that_computes_needs_cores(change, expected):
    (finding,) = slow(data=30, backward=10, loaders=(loader(30, busy_seconds=change),), cores=2)
    assert expected in finding.fix


@cases((0, "num_workers=3, an iteration would take about 101 ms"), (10, "about 201 ms"))
def test_workers_do_not_hide_the_longest_wait_of_an_epoch(change, expected):
    (finding,) = slow(data=30, backward=10, loaders=(loader(30, longest_waits_seconds=change),))
    assert expected in finding.fix


@cases((14, "num_workers=2,"), (16, "one long wait"), (24, "one long wait"))
def test_a_single_wait_is_named_if_it_is_most_of_the_waiting(change, expected):
    (finding,) = slow(data=30, backward=10, loaders=(loader(30, longest_waits_seconds=change),))
    assert expected in finding.fix


@cases((0, False), (2, True))
def test_only_a_loader_with_workers_is_advised_to_keep_them(change, expected):
    stalled = loader(30, workers=change, longest_waits_seconds=29)
    (finding,) = slow(data=30, backward=10, loaders=(stalled,))
    assert ("persistent_workers=True" in finding.fix) is expected


def test_no_more_than_eight_workers_are_advised():
    (finding,) = slow(data=100, backward=1, loaders=(loader(100),), cores=64)
    assert "num_workers=8," in finding.fix


def test_a_wait_is_shown_at_a_line_of_its_own_phase():
    lines = LineTime(HERE, "backward", 9), LineTime(THERE, "data", 8)
    assert slow(data=30, backward=10, lines=lines)[0].locations == (THERE,)
    lines = LineTime(HERE, "forward", 9), LineTime(THERE, "evaluation", 8)
    assert slow(evaluation=30, forward=10, lines=lines)[0].locations == (THERE,)


@cases((25, "give its loader num_workers="), (5, "evaluate half as often"))
def test_evaluation_gets_the_advice_that_saves_more(change, expected):
    (finding,) = slow(evaluation=30, backward=10, loaders=(loader(change, trains=False),))
    assert (expected in finding.fix, finding.locations) == (True, (LOOP,))


def test_shortened_epochs_say_nothing_of_the_share_of_evaluation():
    assert slow(evaluation=30, backward=10, loaders=(loader(0, is_shortened=True),)) == []


@cases((2, (HERE, THERE)), (1.9, (HERE,)))
def test_a_second_line_is_shown_if_it_takes_a_quarter_as_long(change, expected):
    lines = LineTime(HERE, "other", 8, "saving"), LineTime(THERE, "other", change, "saving")
    assert slow(other=10, backward=10, lines=lines)[0].locations == expected


@cases((39, []), (40, [(THERE,)]))
def test_slowing_takes_forty_points_and_is_shown_in_training(change, expected):
    times = curve("iteration time", np.linspace(0.1, 0.5, change))
    lines = LineTime(HERE, "start-up", 50), LineTime(THERE, "other", 30)
    assert [finding.locations for finding in slow(times, other=30, lines=lines)] == expected


# loss_spike

SPIKE = OddLoss(7, 90.0, 1.5, HERE)


@cases(
    ([SPIKE], ""),
    ([replace(SPIKE, indices=(3, 5))], "The latest batch held samples 3 and 5."),
    ([SPIKE, replace(SPIKE, step=20)], "Further spikes are at 20."),
    ([replace(SPIKE, step=2, loss=math.nan), SPIKE], ""),
)
def test_a_spike_names_its_batch_and_the_later_ones(change, expected):
    (finding,) = found("loss_spike", *change)
    assert (finding.step, finding.explanation) == (7, expected)


@cases(
    ({}, "The loss jumped from about 1.5 to 90 at step 7"),
    ({"loss": math.inf, "usual": None}, "The loss went to inf at step 7"),
)
def test_the_words_for_an_odd_loss(change, expected):
    assert headline(replace(SPIKE, **change)) == expected


# What could not be checked


@cases((3, False), (4, True))
def test_lasting_states_take_four_steps(change, expected):
    assert needs.STEPS.is_met(Recording(steps(change))) is expected


@cases(({"optimizer": "stepped"}, True), ({"written": True}, True), ({"optimizer": "idle"}, False))
def test_a_weight_is_updated_by_an_optimizer_or_by_hand(change, expected):
    assert needs.UPDATE.is_met(Recording([], facts=[Parameter("a", (4,), **change)])) is expected


def test_a_kind_is_unchecked_for_the_first_thing_that_it_lacks_unless_it_was_found():
    kinds = unchecked(Recording(steps(1)))
    assert kinds["lost_update"] == needs.STEPS.lacking
    assert kinds.keys().isdisjoint({"stale_graph", *JOB_KINDS})
    finding = Finding("lost_update", "warning", "", "", ())
    assert "lost_update" not in unchecked(Recording(steps(1), findings=[finding]))


@cases(
    (({"rank": 0, "world_size": 2}, None), set(JOB_KINDS)),
    (({MERGED: 2}, None), {"replica_drift"}),
    (({MERGED: 2}, [1]), set()),
)
def test_findings_between_ranks_take_all_ranks_and_drift_takes_values(change, expected):
    environment, values = change
    recording = Recording([step("a Sum", values=values)], environment=environment)
    assert unchecked(recording).keys() & JOB_KINDS == expected


@cases(({}, [("a", "b")]), ({"message": "other"}, [("a",), ("b",)]))
def test_findings_that_read_the_same_become_one(change, expected):
    first = Finding("unused_loss", "note", "message", "fix", (HERE,), parameters=("a",))
    second = replace(first, parameters=("b",), **change)
    assert [finding.parameters for finding in distinct([first, second])] == expected


# The verdict


def doubt(*optimizers, **fields):
    return doubt_about([Recording(steps(5), facts=optimizers, **fields)])


def test_an_incomplete_run_is_in_doubt():
    assert (doubt(), doubt(incomplete="it was killed").reason) == (None, "it was killed")


@cases((HERE, "the Adam built at train.py:1 made"), (None, "the Adam made"))
def test_an_optimizer_that_has_hardly_stepped_is_named(change, expected):
    reason, advice = doubt(optimizer(updates=2, is_current=True, built_at=change))
    assert reason == f"{expected} only 2 updates, and a verdict takes 3"
    assert advice == "Let the program train for longer."


@cases(({"follows": True}, True), ({"follows": True, "reached": True}, False), ({}, False))
def test_the_optimizer_of_a_target_network_needs_no_updates(change, expected):
    weights = log("", leaves=(Parameter("target", (4, 4), **change),))
    assert (doubt(weights, optimizer(updates=0, is_current=True)) is None) is expected


def test_an_optimizer_that_is_gone_needs_no_updates():
    assert doubt(optimizer(updates=1, is_current=False)) is None


@cases((HERE, True), (THERE, False))
def test_updates_of_earlier_optimizers_from_the_same_line_count(change, expected):
    earlier = optimizer(0, A << 1, updates=2, is_current=False, built_at=change)
    assert (doubt(earlier, optimizer(1, A, updates=1, is_current=True)) is None) is expected


def test_what_was_not_seen_is_not_counted():
    assert seen_in([]) == seen_in([Recording([])]) == Seen()
    assert seen_in([Recording([], facts=[curve("loss", [2])])]).loss is None
    time = Time((), iterations=5, epochs=2, evaluations=1)
    assert seen_in([Recording([], facts=[time, curve("loss", [2, 1])])]) == Seen(5, 2, 1, 1, (2, 1))


def updated(passes=1, **norms):
    listed = tuple(ListedParameter(name.replace("_", "."), 16, True, "Adam") for name in norms)
    columns = ParameterColumns.of(listed, update_norm=np.array([*norms.values()], float))
    return step("a Sum", passes=passes, parameter_columns=columns)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ([updated(body_a=0, body_b=0, head_a=1)], ("body",)),
        ([updated(body_a=0, body_b=1)], ("body.a",)),
        ([updated(a=1), updated(a=0)], ()),
        ([updated(a=1), updated(passes=0, copy=0)], ()),
        ([updated(a=0, unmeasured=math.nan)], ("a",)),
        ([updated(a=math.nan)], ()),
    ],
)
def test_the_largest_parts_that_never_changed_are_named(run, expected):
    assert seen_in([Recording(run)]).untrained == expected


@cases((1, ("a",)), (math.nan, ()))
def test_a_weight_that_nothing_trains_is_named_only_if_updates_were_measured(change, expected):
    recording = Recording([updated(a=math.nan, b=change)], facts=[log("backward:b")])
    assert seen_in([recording]).untrained == expected
