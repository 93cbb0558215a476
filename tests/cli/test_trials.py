"""`check` starts any command, keeps its ranks in step, and always ends it with its children."""

import json
import os
import re
import signal
import socket
import sys
from multiprocessing.connection import Connection
from unittest.mock import Mock

import psutil
import pytest

import graphscope as gs
from graphscope._cli import main
from graphscope._run import trial
from graphscope._run.launch import Launch, Version
from graphscope._run.messages import Report, Status
from graphscope._run.orders import Orders
from graphscope._run.program import Program
from tests.cli.commands import GRAPHSCOPE, OWN_PORT, PATIENCE, environment, started, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

MODEL = """\
import os, sys, torch
from torch.utils.data import DataLoader
torch.manual_seed(0); model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def step(x=torch.ones(1)):
    optimizer.zero_grad()
    (model(x) - torch.rand(1)).square().mean().backward()
    optimizer.step()
"""


# A budget runs on a clock that only steps move, so a busy machine changes nothing about a trial.
COUNTED_TIME = """\
from graphscope._run import pacer
class clock:
    now, step_seconds = 0, 0.05
    monotonic = lambda: clock.now
pacer.time = clock
optimizer.register_step_post_hook(lambda *_: setattr(clock, "now", clock.now + clock.step_seconds))
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run the command here, where its real seconds of grace can be made ample."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("graphscope._run.trial.GRACE_SECONDS", PATIENCE)
    for name, value in environment(GLOO_SOCKET_IFNAME="lo").items():
        monkeypatch.setenv(name, value)
    return lambda *words: (main(words), *capfd.readouterr())


@pytest.fixture
def checked(command):
    def check(*words):
        code, out, err = command("check", "--json", *words)
        assert out, err
        return code, json.loads(out)

    return check


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_killing_the_command_ends_children_that_left_its_session_or_environment(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['/bin/sleep', '999'], env={}, start_new_session=True)\n"
        "shell = 'sleep 999 >/dev/null 2>&1 & echo $!'\n"
        "orphan = subprocess.check_output(shell, shell=True, start_new_session=True)\n"
        "print(os.getpid(), child.pid, int(orphan))\n"
        "time.sleep(999)\n"
    )
    with started(tmp_path, *GRAPHSCOPE, "check", "train.py") as process:
        pids = [int(word) for word in process.stdout.readline().split()]
        assert [is_alive(pid) for pid in pids] == [True] * 3
        process.send_signal(signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize(
    ("line", "reason"),
    [("true", "no backward pass ran"), ("exit 3", "code 3"), ("sleep 999", "stalled")],
)
def test_a_command_that_does_not_train_cannot_be_told(line, reason, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["check", "--timeout", "1" if "sleep" in line else "200", "sh", "-c", line]) == 2
    out = " ".join(capfd.readouterr().out.split())
    assert (out.startswith("Cannot tell"), reason in out) == (True, True)


def test_a_stall_shows_the_stack_and_sets_off_no_handler_of_the_programs(tmp_path):
    code = (
        "import os, signal, time; signal.signal(signal.SIGUSR1, lambda *_: print('requeued')); "
        "os.write(1, b'ready\\n'); time.sleep(999)"
    )
    program = Program(sys.executable, ["-c", code], "command")
    with Launch(Version("", sys.executable, program, tmp_path), Orders()) as launch:
        wait_for(lambda: "ready" in launch.last_lines())
        launch.show_stack()
        wait_for(lambda: len(launch.last_lines()) > 1)
        assert launch.last_lines()[1].startswith("Stack")


@pytest.mark.parametrize(("flags", "content"), [([], "old"), (["--write"], "new")])
def test_writes_last_only_when_asked_to(flags, content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("open('model.pt', 'w').write('new')")
    (tmp_path / "model.pt").write_text("old")
    main(["check", *flags, "train.py"])
    assert (tmp_path / "model.pt").read_text() == content


def test_only_a_process_with_the_key_is_listened_to(tmp_path):
    tell = (
        "import json, os; o = json.loads(os.environ['GRAPHSCOPE_RUN']); print(o['port'], o['key'])"
    )
    program = Program(sys.executable, ["-c", tell], "command")
    with Launch(Version("", sys.executable, program, tmp_path), Orders()) as launch:
        wait_for(lambda: launch.exit_code is not None)
        port, key = launch.last_lines()[-1].split()
        clients = [socket.create_connection(("127.0.0.1", int(port))) for _ in range(2)]
        for client, opening in zip(clients, ["0" * len(key), key], strict=True):
            connection = Connection(os.dup(client.detach()))
            connection.send_bytes(opening.encode())
            connection.send(opening)
        heard = wait_for(lambda: [message for _, message in launch.messages() if message])
        heard += [message for _ in range(4) for _, message in launch.messages()]
    assert [message for message in heard if message] == [key]


@pytest.mark.slow
def test_a_pool_that_swallows_every_exception_is_ended(tmp_path, checked):
    loop = """\
import multiprocessing
def train(_):
    while True:
        try:
            step()
        except:
            pass
multiprocessing.get_context("fork").Pool(1).map(train, [0])
"""
    (tmp_path / "train.py").write_text(MODEL + loop)
    code, result = checked("--stop-after", "5", "train.py")
    assert (code, result["steps"]) == (0, 5)


@pytest.mark.slow
def test_a_crash_that_the_program_hides_does_not_pass(tmp_path, checked):
    loop = "try:\n    for i in range(99): step(torch.ones(1 + i // 20))\nexcept Exception: pass\n"
    (tmp_path / "train.py").write_text(MODEL + loop)
    code, result = checked("train.py")
    assert (code, result["incomplete"]) == (2, "training ended with RuntimeError at train.py:7")


@pytest.mark.slow
def test_a_crash_that_whole_epochs_never_reach_cannot_be_told(tmp_path, checked):
    loop = """\
loader = DataLoader(torch.ones(1).expand(10**7, 1))
assert len([step(x) for x in loader]) == len(loader)
"""
    (tmp_path / "train.py").write_text(MODEL + COUNTED_TIME + loop)
    code, result = checked("--seconds", "3", "train.py")
    assert (code, result["seen"]["shortened"]) == (2, [])
    assert "AssertionError at train.py:16" in result["incomplete"]
    assert "did not get as far" in result["incomplete"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "batches", "expected"),
    [
        ("Endless()", "iter(loader)", 0),
        ("Endless()", "(next(each) for each in itertools.repeat(iter(loader)))", 0),
        ("torch.ones(1).expand(10**7, 1)", "iter(loader)", 2),
    ],
)
def test_only_a_loader_without_a_length_may_be_taken_for_endless(
    tmp_path, checked, dataset, batches, expected
):
    loop = f"""\
import itertools
class Endless(torch.utils.data.IterableDataset):
    def __iter__(self): return itertools.repeat(torch.ones(1))
loader = DataLoader({dataset})
batches = {batches}
while True: step(next(batches))
"""
    (tmp_path / "train.py").write_text(MODEL + COUNTED_TIME + loop)
    code, result = checked("--seconds", "3", "train.py")
    assert (code, result["seen"]["shortened"]) == (expected, [])


@pytest.mark.slow
def test_a_crash_is_not_followed_by_a_list_of_unchecked_kinds(tmp_path, command):
    (tmp_path / "train.py").write_text(MODEL + "model(torch.ones(1)).sum()[0]\n")
    code, out, _ = command("check", "train.py")
    assert (code, "Not checked" in out) == (2, False)


def test_a_program_that_is_ending_is_not_said_to_be_starting(monkeypatch, capfd):
    monkeypatch.setattr(trial, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(trial, "_PROGRESS_SHARE", 0)
    report = Mock(recording=gs.Recording([]), is_final=True, was_stopped=False, spec=Report)
    training = Status("backward", steps=1, seconds=1.0)
    launch = Mock(orders=Orders(), exit_code=None, failure=None)
    turns = [[], [("member", training)], [("member", report)], [], []]

    def messages():
        launch.exit_code = None if turns[1:] else 0
        return turns.pop(0)

    launch.messages = messages
    trial.follow(launch, PATIENCE)
    assert re.findall("(start-up|backward),", capfd.readouterr().err) == ["start-up", "backward"]


@pytest.mark.slow
def test_a_crash_that_shortening_caused_is_not_held_against_the_program(tmp_path, checked):
    loop = """\
class Overstated(DataLoader):
    def __len__(self): return 10**9
clock.step_seconds = 1
done = [step(x) for x in Overstated(torch.ones(9, 1))]
assert len(done) == 9
"""
    (tmp_path / "train.py").write_text(MODEL + COUNTED_TIME + loop)
    code, result = checked("--seconds", "20", "train.py")
    assert (code, result["seen"]["shortened"]) == (0, [])
    assert "shortened epochs, the program ended with AssertionError" in result["notes"][0]


@pytest.mark.slow
def test_the_ranks_of_torchrun_shorten_their_epochs_and_stop_together(tmp_path, checked):
    loop = """\
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
clock.step_seconds *= 1 + rank
model = torch.nn.parallel.DistributedDataParallel(model)
while True:
    for x in DataLoader(torch.rand(10**6, 1)):
        step(x)
    torch.distributed.barrier()
"""
    (tmp_path / "train.py").write_text(MODEL + COUNTED_TIME + loop)
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    launcher += OWN_PORT
    code, result = checked("--seconds=4", "--keep=job.gscope", *launcher, "train.py")
    assert (code, result["seen"]["processes"], result["seen"]["epochs"] > 1) == (0, 2, True)
    first, second = (gs.load(tmp_path / f"job.rank{rank}.gscope").time for rank in range(2))
    assert (first.iterations, first.epochs) == (second.iterations, second.epochs)


@pytest.mark.slow
def test_compare_cannot_tell_either_when_whole_epochs_never_reach_a_crash(tmp_path, command):
    loop = "for x in DataLoader(torch.ones(1).expand(10**7, 1)): step(x)\n"
    (tmp_path / "old.py").write_text(MODEL + COUNTED_TIME + loop)
    (tmp_path / "new.py").write_text(MODEL + COUNTED_TIME + loop + "{}['accuracy']\n")
    code, _, err = command("compare", "--seconds=1", "new.py", "old.py")
    assert (code, "KeyError" in err, "did not get as far" in err) == (125, True, True)
