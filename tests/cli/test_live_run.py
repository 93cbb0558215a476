"""What `run` prints, and what its file says, while the program is still going."""

import pytest

import graphscope as gs
from graphscope._data.finding import Finding
from graphscope._run.announcer import Announcer
from tests.cli.commands import GRAPHSCOPE, started, wait_for

SPIKE = """\
import sys, threading, time, torch
weight = torch.ones((), requires_grad=True)
for step in range(200):
    (weight * (300 if step == 150 else 1)).backward()
def tell_imports(event, details, main=threading.get_ident()):
    if event == "import" and threading.get_ident() != main:
        print(details[0], flush=True)
sys.addaudithook(tell_imports)
time.sleep(999)
"""


def warning(kind, severity="warning"):
    return Finding(kind, severity, "It broke", "mend it.")


def test_a_warning_is_announced_once_if_it_lasts(capsys):
    announcer = Announcer()
    announcer.review([warning("passing"), warning("lasting"), warning("minor", "note")])
    for _ in range(2):
        announcer.review([warning("lasting"), warning("minor", "note")])
    assert capsys.readouterr().err == "graphscope: warning lasting: It broke\n"


def test_announcements_do_not_flood(capsys):
    announcer = Announcer()
    for _ in range(2):
        announcer.review([warning(f"kind_{number}") for number in range(50)])
    assert len(capsys.readouterr().err.splitlines()) == 11


@pytest.mark.slow
def test_a_spike_is_told_at_once_and_the_live_file_says_how_far_the_run_is(tmp_path):
    (tmp_path / "train.py").write_text(SPIKE)
    saved = tmp_path / "train.gscope"
    with started(tmp_path, *GRAPHSCOPE, "run", "train.py") as process:
        assert "from about 1 to 300 at step 150 (train.py:4)" in process.stderr.readline()
        wait_for(lambda: "a run of 200 iterations" in str(gs.load(saved)), process)
        process.kill()
        assert process.stdout.read() == "", "a thread's import would hang a child forked meanwhile"
