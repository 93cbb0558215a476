import json
import signal
import sys

import pytest

import graphscope as gs
from tests.cli.commands import GRAPHSCOPE, PATIENCE, python, started, wait_for

TRAIN = """\
# coding: latin-1
import os, pathlib, signal, sys, time
os.environ["MKL_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
import torch; torch.manual_seed(0)
model = torch.nn.ModuleDict({"used": torch.nn.Linear(2, 2)})["used"]
for _ in range(6):
    model(torch.ones(2)).sum().backward()  # déjà vu
"""
# A signal does not wake a sleep that begins just after it, nor one in another thread than its own.
WAIT = "pathlib.Path('ready').touch()\nwhile True: time.sleep(0.05)\n"
# A shell or `nohup` may have set these to be ignored.
DEFAULTS = """\
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
"""

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def write(folder, ending=""):
    (folder / "train.py").write_bytes((TRAIN + ending).replace("\n", "\r\n").encode("latin-1"))


def signalled(folder, number):
    with started(folder, *GRAPHSCOPE, "run", "-o", "out.gscope", "train.py") as process:
        wait_for((folder / "ready").exists, process)
        process.send_signal(number)
        _, err = process.communicate(timeout=PATIENCE)
    return process.returncode, err, gs.load(folder / "out.gscope")


def test_flags_reach_the_recording_and_an_exception_still_writes_it(tmp_path):
    write(tmp_path, "raise ValueError('bad batch')")
    flags = ["--ops", "--gradients", "--every", "2", "--limit", "2"]
    code, out, err = python(tmp_path, *GRAPHSCOPE, "run", *flags, "train.py", OMP_NUM_THREADS="2")
    assert (code, out, err.splitlines()[-1]) == (1, "", "ValueError: bad batch")
    assert "Recorded 2 steps" in err
    rec = gs.load(tmp_path / "train.gscope")
    assert [step.index for step in rec.steps] == [0, 2]
    assert rec.environment["threads"] == 1
    node = rec.steps[-1].nodes[-1]
    assert (node.line, node.source.endswith("# déjà vu"), node.finite) == (7, True, True)
    assert "aten::linear" in [operation.op for operation in rec.steps[-1].operations]


def test_a_launchers_rank_names_the_file_and_json_can_be_redacted(tmp_path):
    write(tmp_path)
    command = ["run", "--json", "--redact", "-o", "job.v2.trace.json", "train.py"]
    code, out, _ = python(tmp_path, *GRAPHSCOPE, *command, RANK="3", WORLD_SIZE="4")
    assert (code, len(json.loads(out)["steps"])) == (0, 6)
    assert str(tmp_path) not in out + (tmp_path / "job.v2.rank3.trace.json").read_text()


@posix
def test_a_hangup_writes_the_file_and_ends_the_process_as_usual(tmp_path):
    write(tmp_path, DEFAULTS + WAIT)
    code, err, rec = signalled(tmp_path, signal.SIGHUP)
    assert (code, len(rec.steps), "Traceback" in err) == (-signal.SIGHUP, 6, False)


@posix
def test_a_handler_that_is_installed_only_over_the_default_decides(tmp_path):
    handler = """\
if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
    assert signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) is signal.SIG_DFL
"""
    write(tmp_path, handler + WAIT)
    code, _, rec = signalled(tmp_path, signal.SIGTERM)
    assert (code, len(rec.steps), rec.incomplete) == (7, 6, None)


@posix
def test_a_program_that_puts_the_default_handler_back_is_saved(tmp_path):
    handler = "signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))\n"
    write(tmp_path, handler + WAIT)
    code, err, rec = signalled(tmp_path, signal.SIGTERM)
    assert (code, len(rec.steps), "Traceback" in err) == (-signal.SIGTERM, 6, False)
    assert rec.incomplete == "the program was ended by SIGTERM"


@posix
def test_sigterm_keeps_the_steps_when_finishing_waits_for_ever(tmp_path):
    """As it does behind a kernel that never ends."""
    stuck = "import graphscope\ntype(graphscope.record()).__exit__ = lambda *_: time.sleep(999)\n"
    write(tmp_path, stuck + WAIT)
    code, _, rec = signalled(tmp_path, signal.SIGTERM)
    assert (code, len(rec.steps)) == (-signal.SIGTERM, 6)


@posix
def test_ctrl_c_writes_the_file_and_a_second_does_not_spoil_it(tmp_path):
    again = """\
from threading import get_ident
def interrupted_sync(file, sync=os.fsync, main=get_ident()):
    if get_ident() == main:  # Another thread may write a checkpoint at any time.
        signal.raise_signal(signal.SIGINT)
    sync(file)
os.fsync = interrupted_sync
"""
    write(tmp_path, DEFAULTS + again + WAIT)
    code, err, rec = signalled(tmp_path, signal.SIGINT)
    assert (code, len(rec.steps), "Ctrl-C again" in err) == (-signal.SIGINT, 6, True)
    assert err.count("KeyboardInterrupt") == 1


def test_a_finding_outlives_a_kill_even_if_no_step_follows_it(tmp_path):
    leak = """\
losses = []
for _ in range(40):
    loss = model(torch.ones(2)).sum()
    loss.backward()
    losses.append(loss)
"""

    def warnings():
        return [f.kind for f in gs.load(tmp_path / "out.gscope").findings if f.severity != "note"]

    write(tmp_path, leak + WAIT)
    with started(tmp_path, *GRAPHSCOPE, "run", "-o", "out.gscope", "train.py") as process:
        wait_for((tmp_path / "ready").exists, process)
        wait_for(lambda: "graph_growth" in warnings(), process)
    code, out, _ = python(tmp_path, *GRAPHSCOPE, "check", "out.gscope")
    assert (code, "graph_growth" in out, "was killed" in out) == (1, True, True)


def test_a_steady_run_writes_its_file_at_most_once_a_second(tmp_path):
    count = """\
began, versions = time.monotonic(), set()
for _ in range(30):
    model(torch.ones(2)).sum().backward()
    versions.add(os.stat("out.gscope").st_mtime_ns)
    time.sleep(0.05)
print(len(versions) <= 2 + time.monotonic() - began)
"""
    write(tmp_path, count)
    assert python(tmp_path, *GRAPHSCOPE, "run", "-o", "out.gscope", "train.py")[1] == "True\n"


def test_a_run_that_records_nothing_leaves_the_earlier_file(tmp_path):
    (tmp_path / "train.py").write_text(
        "import argparse, torch\ntorch.nn.Linear(2, 2)\nargparse.ArgumentParser().parse_args()"
    )
    (tmp_path / "train.gscope").write_text("earlier")
    code, _, err = python(tmp_path, *GRAPHSCOPE, "run", "train.py", "--typo")
    assert (code, (tmp_path / "train.gscope").read_text()) == (2, "earlier")
    assert "train.gscope is left as it was" in err


def test_a_failure_to_record_is_named_and_replaces_the_earlier_file(tmp_path):
    write(tmp_path)
    broken = "import sys; sys.modules['graphscope._capture.record'] = None\nimport train"
    (tmp_path / "broken.py").write_text(broken)
    (tmp_path / "broken.gscope").write_text("earlier")
    code, _, err = python(tmp_path, *GRAPHSCOPE, "run", "broken.py")
    assert (code, "graphscope failed" in err, "no backward" in err) == (0, True, False)
    code, _, err = python(tmp_path, *GRAPHSCOPE, "check", "broken.gscope")
    assert (code, "graphscope failed" in err) == (2, True)


def test_a_file_that_cannot_be_written_goes_to_a_temporary_folder(tmp_path):
    write(tmp_path, "import shutil; shutil.rmtree('out')")
    for name in ("out", "temporary"):
        (tmp_path / name).mkdir()
    command = ["run", "-o", "out/run.html", "train.py"]
    code, _, err = python(tmp_path, *GRAPHSCOPE, *command, TMPDIR=str(tmp_path / "temporary"))
    (rescued,) = tmp_path.glob("temporary/*/run.gscope")
    assert (code, "Recorded 6 steps" in err, str(rescued) in err) == (2, True, True)
    assert len(gs.load(rescued).steps) == 6


def test_stop_after_ends_an_endless_program_cleanly(tmp_path):
    endless = """\
optimizer, updates = torch.optim.SGD(model.parameters(), lr=0.1), 0
try:
    while True:
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        updates += 1
finally:
    print(updates)
"""
    write(tmp_path, endless)
    code, out, _ = python(tmp_path, *GRAPHSCOPE, "run", "--stop-after", "9", "train.py")
    rec = gs.load(tmp_path / "train.gscope")
    assert (code, out, len(rec.steps), rec.incomplete) == (0, "3\n", 9, None)
    assert rec.steps[-1].backward_seconds > 0
