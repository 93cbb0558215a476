import json

import pytest
import torch

import graphscope as gs
from graphscope._cli import main
from tests.cli.commands import GRAPHSCOPE, python

TRAIN = """\
import itertools, sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
sys.stdout.write(f"arguments: {' '.join(sys.argv[1:])}\\n")  # In one piece: stderr is shared.
for step in itertools.count():
    hidden = model[0](torch.randn(8, 4)) if "--cut" in sys.argv else None
    y = model(torch.randn(8, 4)) if hidden is None else model[1](hidden.detach())
    optimizer.zero_grad()
    y.square().mean().backward()
    optimizer.step()
    if step == 5 and "--give-up" in sys.argv:
        sys.exit(3)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    return tmp_path


@pytest.mark.slow
def test_an_endless_healthy_program_is_stopped_and_passes(folder):
    code, out, err = python(
        folder, *GRAPHSCOPE, "check", "--json", "--stop-after=30", "train.py", "--ignore", "-o"
    )
    result = json.loads(out)
    assert (code, result["passed"], result["steps"], result["unchecked"]) == (0, True, 30, {})
    assert "arguments: --ignore -o" in err.splitlines()
    assert [file.name for file in folder.iterdir()] == ["train.py"]


@pytest.mark.slow
def test_a_faulty_module_fails_and_its_recording_can_be_kept(folder):
    flags = ("--start", "2", "--stop-after", "5", "--keep", "kept.gscope")
    code, out, _ = python(folder, *GRAPHSCOPE, "check", *flags, "-m", "train", "--cut")
    assert code == 1
    assert "graph_cut" in out
    assert "train.py:8" in out
    assert [step.index for step in gs.load(folder / "kept.gscope").steps] == [2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_program_that_gives_up_does_not_pass(folder):
    code, out, _ = python(folder, *GRAPHSCOPE, "check", "train.py", "--give-up")
    assert code == 2
    assert "Cannot tell" in out
    assert "exited with code 3" in out


@pytest.mark.parametrize("every", [2, 64])
def test_accumulation_that_outlasts_the_recording_does_not_pass(every, tmp_path, capfd):
    model = torch.nn.Linear(4, 1)
    with gs.record(model, gradients=True) as rec:
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(1, 9):
            model(torch.randn(3, 4)).square().mean().backward()
            if step % every == 0:
                optimizer.step()
                optimizer.zero_grad()
    rec.save(tmp_path / "run.gscope")
    assert main(["check", "--json", str(tmp_path / "run.gscope")]) == (2 if every == 64 else 0)
    result = json.loads(capfd.readouterr().out)
    assert not result["findings"]
    assert ("made no update" in (result["incomplete"] or "")) == (every == 64)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no such file"),
        (["--seconds", "0", "idle.py"], "--seconds must be positive"),
        (["--keep", "run.txt", "idle.py"], "a .gscope file"),
        (["run.gscope", "--start", "3"], "--start is for a program"),
        (["run.gscope", "other.gscope"], "only one recording"),
    ],
)
def test_trouble_is_named(words, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idle.py").touch()
    assert main(["check", *words]) == 2
    assert message in capfd.readouterr().err


def test_a_clean_verdict_lists_what_it_could_not_check(tmp_path, capsys):
    with gs.record(forward=False) as rec:
        torch.ones(2, requires_grad=True).sum().backward()
    assert main(["check", str(rec.save(tmp_path / "run.gscope"))]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "gradients were not measured (--gradients): nan_gradient" in out
    assert "forward pass was not recorded: graph_cut" in out
    assert "steps were recorded: graph_growth" in out
    assert "stale_graph" not in out


@pytest.mark.slow
def test_a_program_that_fails_before_it_trains_has_no_steps_to_rest_on(folder):
    (folder / "train.py").write_text(TRAIN.replace("itertools.count()", "range(1 // 0)"))
    code, out, _ = python(folder, *GRAPHSCOPE, "check", "--json", "train.py")
    assert (code, json.loads(out)["steps"]) == (2, 0)
