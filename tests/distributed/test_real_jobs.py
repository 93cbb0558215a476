"""Real processes, over gloo on the loopback interface."""

import signal
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import graphscope as gs
from graphscope._ranks import compare_ranks
from tests.cli.commands import GRAPHSCOPE, OWN_PORT, PATIENCE, python, started, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and torchrun")

TRAIN = str(Path(__file__).with_name("train.py"))
RECORDED = (*GRAPHSCOPE, "run", "-o", "job.gscope", TRAIN)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
PARAMETERS = {f"{part}.{kind}" for part in ("body", "extra", "head") for kind in ("weight", "bias")}


def torchrun(folder, *command):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
    return python(folder, *launcher, *OWN_PORT, *command, **LOOPBACK)


@contextmanager
def launched(folder, size, *command):
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        stores = [f"{(folder / 'store').as_uri()} {rank} {size}" for rank in range(size)]
        yield [stack.enter_context(started(folder, *command, STORE=s, **LOOPBACK)) for s in stores]


def outputs(processes):
    results = [process.communicate(timeout=PATIENCE) for process in processes]
    assert not any(process.returncode for process in processes), results
    return [out for out, _ in results]


def names(step):
    return {node.parameter for node in step.nodes if node.op == "AccumulateGrad"}


def test_torchrun_writes_a_file_for_each_rank_of_fsdp2(tmp_path):
    code, _, err = torchrun(tmp_path, *RECORDED, "fsdp")
    assert code == 0, err
    files = sorted(tmp_path.glob("*.gscope"))
    assert [file.name for file in files] == ["job.rank0.gscope", "job.rank1.gscope"]
    for file in files:
        assert [names(step) for step in gs.load(file).steps] == [PARAMETERS] * 4
    assert compare_ranks(files).identical


def test_ddp_is_recorded_with_its_names_and_no_collective_more(tmp_path):
    with launched(tmp_path / "plain", 2, TRAIN, "ddp") as processes:
        plain = outputs(processes)
    with launched(tmp_path, 2, *RECORDED, "ddp") as processes:
        assert outputs(processes) == plain
    assert int(plain[0].split()[-1]) >= 4
    rec = gs.load(tmp_path / "job.rank1.gscope")
    assert {name.removeprefix("module.") for name in names(rec.steps[-1])} == PARAMETERS
    assert (rec.environment["rank"], rec.environment["world_size"], rec.findings) == (1, 2, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_rank_that_hangs_in_backward_leaves_its_graph(tmp_path, number):
    with launched(tmp_path, 2, *RECORDED, "hang") as processes:
        wait_for(lambda: len(list(tmp_path.glob("stuck*"))) == 2, *processes)
        time.sleep(0.5)  # For rank 0 to leave its hook, and block in C++.
        for process in processes:
            process.send_signal(number)
            assert process.wait(PATIENCE) == -number
    files = sorted(tmp_path.glob("*.gscope"))
    assert len(gs.load(files[0]).steps) == (4 if number == signal.SIGTERM else 1)
    result = compare_ranks(files)
    assert "At step 3 there are 2 graphs: rank 1 differs from rank 0" in str(result)
    (uneven,) = result.uneven
    assert [name.removeprefix("module.") for name in uneven.parameters] == [
        "extra.bias",
        "extra.weight",
    ]


def test_a_job_that_still_hangs_names_the_line_at_which_each_rank_waits(tmp_path):
    def waits():
        time.sleep(0.2)
        if len(list(tmp_path.glob("job.rank*.gscope"))) < 2:
            return []
        findings = gs.load(tmp_path / "job.gscope").findings
        return [finding for finding in findings if finding.explanation.count("waited in") == 2]

    with launched(tmp_path, 2, *RECORDED, "uneven") as processes:
        (finding,) = wait_for(waits, *processes)
    barrier, backward = (place.source for place in finding.locations)
    assert (finding.kind, barrier) == ("collective_mismatch", "dist.barrier()")
    assert backward.endswith(".backward()")
