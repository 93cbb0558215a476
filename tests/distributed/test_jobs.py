"""Real jobs of two ranks, each read as one recording."""

import os
import shutil
from functools import cache

import pytest

import graphscope as gs
from graphscope._cli import main
from graphscope._data.collectives import GroupLog
from graphscope._data.finding import JOB_KINDS
from tests.distributed import jobs

pytestmark = pytest.mark.slow

SOUND = [
    *("ddp+accumulate", "ddp+zero", "ddp+one-evaluates", "manual", "tp", "tp+bfloat16"),
    *("fsdp1+accumulate", "fsdp1+original", "fsdp2+clip", "fsdp2+accumulate"),
]


@cache
def one_process(*words):
    return jobs.recorded("+".join(["one", *words]))


def reference_for(name):
    return one_process(*(w for w in name.split("+") if w in ("clip", "bfloat16", "dropout")))


def between_ranks(job):
    return [finding for finding in job.findings if finding.kind in JOB_KINDS]


def is_blamed(name, locations):
    return locations[0].line in jobs.culprits(name.rpartition("+")[2])


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_job_has_the_values_of_one_process(load_job, name):
    job = load_job(name)
    result = gs.divergence(reference_for(name), job)
    assert (result.found, result.compared) == (False, jobs.UPDATES), str(result)
    assert "not compared" not in str(result)
    assert result.outcome.gap < 1e-3 or "accumulate" in name  # That divides each loss.
    assert between_ranks(job) == []


@pytest.mark.parametrize("name", ["tp", "fsdp2+accumulate", "fsdp1+original"])
def test_jobs_of_other_layouts_agree(load_job, name):
    result = gs.divergence(load_job(name), load_job("ddp+accumulate"))
    assert result.found is False, str(result)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ddp+own-count", "do not add up"),
        ("fsdp2+clip+own-norm", "after backward"),
        ("manual+sum", "2 times as large"),
        ("ddp+one-scales", "called only on rank 1"),
        ("ddp+dropout", "each rank draws the same random numbers"),
        ("ddp+bypass", "rank 0 from rank 1"),
        ("ddp+one-schedules", "the optimizers differ"),
        ("fsdp2+same-data", "the same samples"),
    ],
)
def test_a_faulty_job_parts_from_one_process_at_its_line(load_job, name, words):
    result = gs.divergence(reference_for(name), load_job(name))
    assert is_blamed(name, result.locations), str(result)
    assert words in result.explanation


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ddp+bypass", "without its DistributedDataParallel"),
        ("ddp+cast", "cast or moved"),
        ("ddp+no-sync", "under `no_sync()`"),
        ("ddp+unfrozen", "added or unfrozen"),
        ("ddp+one-clips", "with `mul_`"),
        ("ddp+one-writes", "`mul_` wrote to them"),
        ("ddp+one-schedules", "`lr=0.005` against `lr=0.01`"),
        ("manual+no-reduce", "its own gradients"),
        ("manual+own-start", "not equal to begin with"),
    ],
)
def test_replicas_that_drift_are_found_with_their_cause(load_job, name, words):
    (finding,) = between_ranks(load_job(name))
    assert (finding.kind, finding.severity) == ("replica_drift", "warning")
    assert is_blamed(name, finding.locations), str(finding)
    assert words in finding.explanation


def test_local_sgd_and_a_private_head_are_sound(load_job):
    assert between_ranks(load_job("manual+local-sgd")) == []
    (note,) = between_ranks(load_job("manual+private-head"))
    assert (note.severity, note.parameters) == ("note", ("3.weight", "3.bias"))


@pytest.mark.parametrize(
    ("name", "culprit", "words"),
    [
        ("fsdp2+same-data", "same-data", "the same samples"),
        ("ddp+loader", "loader", "the same samples"),
        ("ddp+loader+sampler+own-seed", "loader", "shards that overlap"),
    ],
)
def test_ranks_that_share_samples_are_found(load_job, name, culprit, words):
    (finding,) = between_ranks(load_job(name))
    assert is_blamed(culprit, finding.locations), str(finding)
    assert words in finding.message


def test_a_distributed_sampler_is_sound(load_job):
    assert between_ranks(load_job("ddp+loader+sampler")) == []


def test_collectives_are_logged_with_their_lines(job_folder):
    def sites(name):
        logs = gs.load(job_folder / f"{name}.rank1.gscope").facts.of(GroupLog)
        return [site.collective for log in logs for site in log.sites]

    (by_hand,) = sites("manual")
    assert (by_hand.kind, by_hand.elements) == ("all_reduce", 2 * jobs.WIDTH**2)
    assert is_blamed("sum", [by_hand.location])
    (by_ddp,) = [call for call in sites("ddp+accumulate") if call.in_backward]
    assert (by_ddp.kind, by_ddp.location.source[:15]) == (None, "loss.backward()")


def test_the_commands_take_a_jobs_name(job_folder, tmp_path, capsys):
    sound, faulty = (str(job_folder / f"{name}.gscope") for name in ("manual", "ddp+bypass"))
    assert main(["check", faulty]) == 1
    assert main(["check", faulty, "--ignore", "replica_drift"]) != 1
    main(["show", sound])
    assert "a job of 2 ranks" in capsys.readouterr().out
    main(["diff", str(one_process().save(tmp_path / "one.gscope")), sound])
    assert "same values" in capsys.readouterr().out


def test_a_merged_job_can_be_saved(load_job, tmp_path):
    path = load_job("ddp+one-scales").save(tmp_path / "whole.gscope")
    assert "only on rank 1" in gs.divergence(one_process(), path).explanation


def test_one_rank_of_several_is_called_that(job_folder):
    rank = gs.load(job_folder / "manual.rank1.gscope")
    assert "only rank 1 of 2" in str(rank)
    result = gs.divergence(one_process(), job_folder / "manual+sum.rank1.gscope")
    assert (result.found, "only rank 1 of 2" in result.explanation) == (None, True)
    assert gs.divergence(rank, job_folder / "manual+sum.rank1.gscope").found


def test_a_job_that_lacks_a_rank_proves_nothing(job_folder, tmp_path):
    shutil.copy(job_folder / "tp.rank0.gscope", tmp_path)
    assert gs.load(tmp_path / "tp.gscope").incomplete == "rank 1 left no file"
    assert gs.divergence(one_process(), tmp_path / "tp.gscope").found is None


def test_a_name_stands_for_whatever_was_written_to_it_last(job_folder, tmp_path):
    for rank in (0, 1):
        shutil.copy(job_folder / f"tp.rank{rank}.gscope", tmp_path)
    path = one_process().save(tmp_path / "tp.gscope")
    assert "world_size" not in gs.load(path).environment
    os.utime(path, (0, 0))
    assert gs.load(path).environment["world_size"] == 2


def test_check_says_what_one_rank_cannot_show(job_folder, capsys):
    main(["check", str(job_folder / "ddp+bypass.rank0.gscope")])
    assert "only rank 0 of 2: collective_mismatch, replica_drift" in capsys.readouterr().out


def test_a_result_that_a_collective_may_still_write_is_not_summed(job_folder):
    values = gs.load(job_folder / "tp.rank0.gscope").steps[0].values
    assert values.op.where(lambda op: op == "all_reduce").any()
    assert not values.measured[values.op.where(lambda op: op == "all_reduce")].any()
