"""Graphs, paces, collectives and shards of made-up ranks, on each side of each condition."""

from dataclasses import replace

import numpy as np
import pytest

import graphscope as gs
from graphscope._data.batches import Batches
from graphscope._data.collectives import (
    Collective,
    CollectiveSite,
    Group,
    GroupLog,
    Standstill,
    Wrapper,
)
from graphscope._data.curves import Curve
from graphscope._data.ranks import CHECKPOINT, Pace, graph_key
from graphscope._data.recording import DroppedSteps, Recording
from graphscope._ranks import compare_ranks
from graphscope._ranks.job import as_runs
from graphscope._ranks.pace import pace_of, stragglers
from graphscope._ranks.rank import count_in
from graphscope._ranks.timeline import Timeline
from tests.distributed.made_up import job, line, numbered
from tests.findings.made_up import cases, step

WORLD = Group("0", 0, 2)
KILLED = "the program was killed"


def run(*graphs, **fields):
    return Recording([step(graph, index=n) for n, graph in enumerate(graphs)], **fields)


@pytest.fixture
def saved(tmp_path):
    def save(ranks):
        return [each.save(tmp_path / f"job.rank{n}.gscope") for n, each in ranks]

    return save


# Files


def test_files_without_a_world_size_are_one_job_with_its_gaps(saved, tmp_path):
    files = saved((n, run("a Sum")) for n in (0, 2))
    (tmp_path / "job.rank1-copy.gscope").touch()
    assert compare_ranks(files).missing == (1,)
    assert gs.load(tmp_path / "job.gscope").incomplete == "rank 1 left no file"


def test_one_file_that_knows_the_world_size_speaks_for_all(saved):
    files = saved([(0, run("a Sum", environment={"world_size": 4})), (1, run("a Sum"))])
    result = compare_ranks(files)
    assert (result.world_size, result.missing) == (4, (2, 3))


@cases((10_000_000, 10_000_000), (10_000_001, None), (-1, None), ("4", None))
def test_a_world_size_that_makes_no_sense_is_unknown(change, expected):
    assert count_in(Recording([], environment={"world_size": change}), "world_size") == expected


def test_files_without_any_step_are_refused(saved):
    with pytest.raises(ValueError, match="none of the files holds a step"):
        compare_ranks(saved(enumerate([run(), run()])))


def test_a_job_is_incomplete_for_the_first_rank_that_is():
    assert job(run(), run(incomplete=KILLED)).incomplete == f"{KILLED} (rank 1)"


def test_processes_are_merged_only_as_the_ranks_of_one_job():
    ranks, helper = numbered(run(), run()), run()
    assert as_runs([*ranks, helper])[1:] == [helper]
    assert as_runs([*ranks, ranks[0]]) == [*ranks, ranks[0]]


def test_only_the_curve_of_the_loss_is_averaged():
    def curves(value):
        points = np.zeros(1), np.full(1, value), np.full(1, value)
        return run(facts=[Curve(name, *points) for name in ("loss", "learning rate")])

    merged = job(curves(1.0), curves(3.0)).curves
    assert (merged["loss"].last, merged["learning rate"].last) == (2, 1)


# Graphs


@cases(
    (({"backward_seconds": 1.0}, KILLED), KILLED),
    (({}, KILLED), f"{KILLED} during backward"),
    (({"backward_seconds": 1.0, "error": "ValueError"}, KILLED), f"{KILLED} during backward"),
    (({"passes": 0}, KILLED), KILLED),
    (({}, None), None),
)
def test_a_rank_ended_during_backward_if_its_last_pass_did_not_finish(saved, change, expected):
    fields, reason = change
    (ending,) = compare_ranks(
        saved([(0, Recording([step("a Sum", **fields)], incomplete=reason))])
    ).endings
    assert ending.reason == expected


def test_only_the_four_largest_odd_groups_are_diffed(saved):
    result = compare_ranks(saved((n, run("a" + " Sum" * (n + 1))) for n in range(6)))
    assert [group.diff is not None for group in result.groups] == [False, *[True] * 4, False]


def test_a_killed_ranks_graph_is_not_taken_from_a_nearer_step_with_another(saved):
    steps = [step("a Sum", index=0), step("a Exp Sum", index=4)]
    killed = Recording(steps, environment={CHECKPOINT: 4})
    result = compare_ranks(saved([(0, killed), (1, Recording([step("b Sum", index=3)]))]))
    assert (result.step, result.groups[0].nodes) == (3, 2)


def test_steps_without_a_pass_count_only_if_there_are_no_others():
    trained, sampled = step("a Sum", index=0), step("a Exp", index=1, passes=0)
    assert Timeline.of(Recording([trained, sampled])).steps == (0,)
    assert Timeline.of(Recording([sampled])).steps == (1,)


def test_a_checkpoint_says_nothing_of_the_steps_before_its_first():
    killed = Recording([step("a Sum", index=5)], environment={CHECKPOINT: 5})
    assert Timeline.of(killed).at(4) is None


@cases((("b Exp Sum", 5), True), (("b Exp Sum", 9), False), (("b Sum", 5), False))
def test_a_dropped_step_has_the_graph_of_the_one_kept_step_like_it(change, expected):
    other, index = change
    usual = step("a Sum")
    dropped = DroppedSteps(usual.fingerprint, 3, 4, 6, 0, 0, 2, 0)
    timeline = Timeline.of(Recording([usual, step(other, index=1)], dropped=[dropped]))
    assert timeline.at(index) == (graph_key(usual) if expected else None)


# Paces


def timed(*steps):
    return pace_of(0, Recording([step("a Sum", **fields) for fields in steps]))


def test_a_pace_leaves_out_the_first_step_and_those_that_did_not_finish():
    first, usual = {"backward_seconds": 9.0}, {"backward_seconds": 1.0}
    failed, untimed = {"backward_seconds": 5.0, "error": "ValueError"}, {"forward_seconds": 5.0}
    assert timed(first, usual, failed, untimed).own_seconds == timed(usual).own_seconds == 1
    assert timed(failed) is None


def test_a_pace_leaves_out_the_wait_in_backwards_last_node():
    waiting = step("a Sum", backward_seconds=4.0)
    measures = replace(
        waiting.nodes.measures, started=np.array([1.0, 0]), seconds=np.array([3.0, 1])
    )
    waiting = replace(waiting, nodes=replace(waiting.nodes, measures=measures))
    assert pace_of(0, Recording([waiting])).own_seconds == 1


@cases(((1, 1.24), 0), ((1, 1.26), 1), ((0.001, 0.0059), 0), ((0.001, 0.0061), 1))
def test_a_straggler_is_slower_by_a_quarter_and_by_five_milliseconds(change, expected):
    paces = [Pace(rank, seconds, None, None, None) for rank, seconds in enumerate(change)]
    assert len(stragglers(paces)) == expected


# Collectives

BARRIER, SUMMING = (
    Collective("barrier", line(9), 0, False),
    Collective("all_reduce", line(3), 8, False),
)
OF_BACKWARD = Collective(None, line(5), None, True)


def calling(*calls, stands_at=None, **fields):
    still = [Standstill(stands_at)] if stands_at else []
    return run(facts=[GroupLog(WORLD, len(calls), calls, ()), *still], **fields)


@cases(
    (calling(SUMMING), "rank 1 began `all_reduce` of 8 elements at train.py:3"),
    (calling(SUMMING, stands_at=line(3)), "rank 1 waited in `all_reduce`"),
    (calling(replace(SUMMING, location=None)), "rank 1 began `all_reduce` of 8 elements."),
    (calling(replace(SUMMING, location=None), stands_at=line(4)), "elements at train.py:4"),
    (calling(OF_BACKWARD), "a collective of backward's"),
    (calling(replace(OF_BACKWARD, in_backward=False)), "a collective inside torch"),
    (calling(), "rank 1 ran to the end of the program"),
    (calling(incomplete=KILLED), "rank 1 had made no further one"),
)
def test_each_rank_is_said_to_be_where_it_was_seen(change, expected):
    (finding,) = job(calling(BARRIER, stands_at=line(9)), change).findings
    assert expected in finding.explanation
    assert finding.fix.startswith("nothing if") == (finding.severity == "note")


@cases((KILLED, ["error"]), (None, []))
def test_a_collective_that_others_skip_matters_if_its_rank_never_got_past(change, expected):
    findings = job(calling(BARRIER, incomplete=change), calling()).findings
    assert [finding.severity for finding in findings] == expected


def test_a_rank_that_is_ahead_in_another_group_but_not_waiting_may_still_come():
    pair = Group("1", 0, 2)
    waiting = [GroupLog(WORLD, 1, (BARRIER,), ()), GroupLog(pair, 0, (), ()), Standstill(line(9))]
    busy = [GroupLog(WORLD, 0, (), ()), GroupLog(pair, 1, (SUMMING,), ())]
    findings = job(*(run(facts=facts, incomplete=KILLED) for facts in (waiting, busy))).findings
    assert [f.severity for f in findings if f.locations[0] == line(9)] == ["note"]


def test_a_mismatch_counts_although_all_ranks_got_past_it():
    (finding,) = job(calling(SUMMING, BARRIER), calling(BARRIER, BARRIER)).findings
    assert finding.message == "the ranks make different collectives"


def test_a_wait_for_a_rank_that_has_ended_is_an_error():
    (finding,) = job(calling(BARRIER, stands_at=line(9)), calling()).findings
    assert finding.severity == "error"


@cases(((None,), 1), (("send",), 1), ((None, "send"), 0))
def test_a_count_is_distrusted_only_with_both_sends_and_calls_outside_python(change, expected):
    sites = tuple(CollectiveSite(replace(SUMMING, kind=kind), 0, 0, 1) for kind in change)
    stage = run(facts=[GroupLog(WORLD, 1, (SUMMING,), sites)])
    assert len(job(stage, calling(BARRIER)).findings) == expected


def test_six_kinds_of_rank_are_described_at_most():
    (finding,) = job(*(calling(replace(SUMMING, elements=n)) for n in range(1, 9))).findings
    assert finding.explanation.count("began") == 6


# Shards


def loading(samples, indices=None, *, at=2, trains=True, **fields):
    def batched(numbers):
        return tuple(tuple(numbers[start : start + 4]) for start in range(0, len(numbers), 4))

    epoch = Batches(line(at), 0, batched(indices or samples), batched(samples), trains, **fields)
    return run(facts=[epoch, Wrapper(WORLD, None, (), (), (), None, None)])


FORTY = range(40)
SHUFFLED = {"shuffler": "RandomSampler"}


@cases(
    ((loading(FORTY), loading(FORTY)), "the same samples"),
    ((loading(FORTY), loading(FORTY, at=3)), None),
    ((loading(FORTY, trains=False), loading(FORTY, trains=False)), None),
    ((loading(range(4)), loading(range(4))), None),
    ((loading(()), loading(FORTY)), None),
    (
        (loading(FORTY, has_set_epoch=True), loading(range(40, 80), FORTY, has_set_epoch=True)),
        "the same samples",
    ),
    ((loading(FORTY, **SHUFFLED), loading(FORTY[::-1], **SHUFFLED)), "the whole dataset"),
    ((loading(FORTY, **SHUFFLED), loading(FORTY[::-1], FORTY, **SHUFFLED)), "shards that overlap"),
    ((loading([0, 0, *FORTY]), loading(range(29, 69))), "shards that overlap"),
    ((loading([0, 0, *FORTY]), loading(range(30, 70))), None),
)
def test_shards_overlap_if_one_training_loader_shares_more_than_padding_and_chance(
    change, expected
):
    findings = job(*change).findings
    assert [expected in finding.message for finding in findings] == [True] * bool(expected)


def test_each_loader_that_repeats_samples_is_named():
    ranks = (run(facts=[*loading(FORTY).facts, *loading(FORTY, at=3).facts]) for _ in range(2))
    assert {finding.locations for finding in job(*ranks).findings} == {(line(2),), (line(3),)}
