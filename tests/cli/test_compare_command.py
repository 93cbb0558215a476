"""`graphscope compare`, with real processes and repositories."""

import itertools
import json
import os
import signal
import sys
import venv
from types import SimpleNamespace

import pytest

from graphscope._cli import main
from tests.cli.commands import PATIENCE, environment, started, wait_for
from tests.cli.counted_rounds import count_rounds, count_steps
from tests.cli.repositories import commit, git, write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")]

QUICK = ("compare", "--seconds", "1")

# It updates by hand, since building an optimizer imports Dynamo, which doubles the time to start.
TRAIN = """\
import itertools, pathlib, sys, torch
from network import loss_of
model = torch.nn.Linear(int(pathlib.Path("width.txt").read_text()), 8)
for step in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    model.zero_grad()
    loss_of(model(torch.randn(256, model.in_features))).backward()
    model.weight.data.sub_(model.weight.grad, alpha=0.1)
"""
WITH_OPTIMIZER = TRAIN.replace(
    "for step", "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\nfor step"
).replace("model.weight.data.sub_(model.weight.grad, alpha=0.1)", "optimizer.step()")
WHOLE = "def loss_of(y):\n    return y.square().mean()\n"
BY_ROW = "def loss_of(y):\n    return sum(row.square().mean() for row in y) / len(y)\n"


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    commit(root, "v1", {"train.py": TRAIN, "src/network.py": WHOLE})
    write(root, {"width.txt": "4"})
    (tmp_path / "temporary").mkdir()
    return root


def settings(root):
    """As if the project were installed in editable mode."""
    path = os.pathsep.join([str(root / "src"), *filter(None, sys.path)])
    return {"PYTHONPATH": path, "TMPDIR": str(root.parent / "temporary")}


@pytest.fixture
def compare(project, monkeypatch, capfd):
    """Run the command in this process, which has imported torch already."""
    monkeypatch.chdir(project)
    monkeypatch.setattr("tempfile.tempdir", None)
    count_steps(monkeypatch.setattr)
    for name, value in environment(**settings(project)).items():
        monkeypatch.setenv(name, value)
    return lambda *words: (main([*QUICK, *map(str, words)]), *capfd.readouterr())


def leftovers(root):
    trees = git(root, "worktree", "list").splitlines()[1:]
    return [*trees, *root.parent.glob("temporary/graphscope*")]


def test_a_revision_is_compared_with_the_working_tree(project, compare, monkeypatch):
    count_rounds(monkeypatch.setattr)
    commit(project, "v2", {"train.py": WITH_OPTIMIZER})
    write(project, {"src/network.py": BY_ROW})
    status = git(project, "status", "--short", "--ignored")
    report = project.parent / "report.md"
    code, out, err = compare("--json", "-o", report, "--git", "v2", ".", "train.py")
    result = json.loads(out)
    assert (code, result["changes"]) == (1, ["graph", "slower"]), err
    blamed = result["time_causes"][0]["location"]
    assert (blamed["file"], blamed["source"] in BY_ROW) == ("src/network.py", True)
    assert str(project.parent) not in out
    assert "gave both the same seed" in report.read_text()
    assert [script["given_seeds"] for script in result["scripts"]] == [["torch"]] * 2
    assert [script["starts"] > 1 for script in result["scripts"]] == [True, True]
    assert (git(project, "status", "--short", "--ignored"), leftovers(project)) == (status, [])


def test_a_short_program_is_restarted_and_fail_on_narrows_the_exit_code(
    project, compare, monkeypatch
):
    count_rounds(monkeypatch.setattr, 0.03)  # Eleven rounds to a start, which take it past its end.
    kept = TRAIN.replace("from network", "history = []\nfrom network").replace(
        "loss_of(model(torch.randn(256, model.in_features))).backward()",
        "history.append(1 * loss_of(model(torch.randn(256, 4)))); history[-1].backward()",
    )
    write(project, {"kept.py": kept})
    code, out, err = compare("--fail-on", "values", "train.py", "kept.py", "12")
    assert code == 0, err
    assert "The graphs differ" in out
    assert ".py ends after 12 steps" in out  # Either side may be the first to get there.
    assert "kept.py has 1 new finding" in out


def test_other_values_in_the_same_graph_are_found_and_fail(project, compare):
    write(project, {"src/network.py": WHOLE.replace("y.square()", "y.pow(4)")})
    code, out, err = compare("--fail-on", "values", "--git", "v1", ".", "train.py")
    assert (code, "runs part in the first forward pass" in out) == (1, True), err
    assert "y.pow(4)" in out


def test_a_program_that_differs_from_itself_is_not_blamed_on_the_change(project, compare):
    restless = """\
with open("starts", "ab", buffering=0) as starts:
    starts.write(b".")
    WIDTH = 1 + starts.tell()
def loss_of(y):
    return y.repeat(1, WIDTH).sum()
"""
    write(project, {"src/network.py": restless, "twin.py": TRAIN})
    code, out, err = compare("--write", "--fail-on", "graph,values", "train.py", "twin.py")
    assert (code, "differs from itself" in out) == (125, True), err


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("print('loading'); 1 / 0", ["exited with code 1", "loading", '"broken.py"']),
        ("import os; os.abort()", ["ended by SIGABRT"]),
        ("import torch; print(torch.Size([1]))", ["without a backward pass", "Size([1])"]),
    ],
)
def test_a_revision_that_cannot_run_is_named_and_skipped(project, compare, program, said):
    commit(project, "bad", {"broken.py": program})
    code, _, err = compare("--git", "bad", ".", "broken.py")
    assert (code, "bad cannot be compared" in err, leftovers(project)) == (125, True, [])
    assert [words for words in said if words not in err] == []


def test_a_revision_that_stalls_is_skipped_with_its_stack(project, compare, monkeypatch):
    asleep, hours = project.parent / "asleep", itertools.count(step=3600)
    commit(
        project, "bad", {"broken.py": f"import time; open({str(asleep)!r}, 'w'); time.sleep(999)"}
    )
    # No time passes until the program has got to its line, and then it flies.
    clock = SimpleNamespace(monotonic=lambda: next(hours) if asleep.exists() else 0)
    monkeypatch.setattr("graphscope._run.trial.time", clock)
    code, _, err = compare("--write", "--git", "bad", ".", "broken.py")
    assert (code, "bad cannot be compared: it stalled" in err, leftovers(project)) == (
        125,
        True,
        [],
    )
    assert '"broken.py", line 1' in err


def test_an_unknown_revision_and_a_missing_script_are_named(project, compare):
    code, _, err = compare("--git", "v1", "v9", "train.py")
    assert (code, "NEW is 'v9', an unknown revision" in err) == (2, True)
    commit(project, "v2", {"later.py": ""})
    code, _, err = compare("--git", "v1", "v2", "later.py")
    assert (code, "v1 cannot be compared: it has no later.py" in err) == (125, True)


def test_an_interpreter_that_graphscope_cannot_get_into_is_named(project, compare):
    venv.create(project / "bare")
    bare = project / "bare/bin/isolated"
    bare.write_text(f'#!/bin/sh\nexec "{bare.with_name("python")}" -I "$@"\n')
    bare.chmod(0o755)
    code, _, err = compare("--python", bare, sys.executable, "train.py")
    assert (code, "isolated cannot be compared" in err, "'torch'" in err) == (125, True, True)


def test_ctrl_c_leaves_no_tree_and_no_process(project):
    pids = project.parent / "pids"
    waiting = f"""\
import os, time
from graphscope._run import link, messages, orders
link.Link(orders.Orders.of_this_process()).ask(messages.Status())  # The command is listening.
print(os.getpid(), file=open({str(pids)!r}, "a"), flush=True)
time.sleep(999)
"""
    commit(project, "waits", {"train.py": waiting})
    # A shell may have set SIGINT to be ignored.
    command = "import signal, runpy; signal.signal(2, signal.default_int_handler); "
    command += "runpy.run_module('graphscope', run_name='__main__')"
    arguments = (*QUICK, "--write", "--git", "waits", ".", "train.py")
    with started(project, "-c", command, *arguments, **settings(project)) as process:
        wait_for(lambda: pids.exists() and pids.read_text(), process)
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), leftovers(project)) == (130, [])
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.parametrize(("change", "culprit"), [("slower", "by-row"), ("values", "doubled")])
def test_git_bisect_finds_the_commit(project, change, culprit):
    """The loop by rows is slower and rounds differently, but only doubling changes the numbers."""
    commit(project, "by-row", {"src/network.py": BY_ROW})
    commit(project, "doubled", {"src/network.py": BY_ROW.replace("return ", "return 2 * ")})
    commit(project, "notes", {"README": "notes"})
    git(project, "bisect", "start", "notes", "v1")
    graphscope = ("-m", "tests.cli.counted_rounds")
    command = (*graphscope, *QUICK, "--git", "v1", ".", "--fail-on", change, "train.py")
    git(project, "bisect", "run", sys.executable, *command, **settings(project))
    assert git(project, "rev-parse", "refs/bisect/bad") == git(project, "rev-parse", culprit)
