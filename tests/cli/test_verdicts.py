"""What it takes to pass, what the verdict says it saw, and when there is no answer."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._cli import main
from graphscope._data.check import Check
from graphscope._data.comparison import answers
from graphscope._data.recording import revised
from graphscope._file.redact import redacted
from graphscope._findings.verdict import doubt_about, seen_in


def sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.1)


def recorded(steps, update, *, frozen=False):
    """`update(model)` prepares the function that is called after each backward pass."""
    torch.manual_seed(0)
    with gs.record(values=True) as recording:
        model = nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, 1)})
        model.body.requires_grad_(not frozen)
        whole = nn.Sequential(model.body, model.head)
        after_backward = update(model)
        for step in range(steps):
            whole.zero_grad()
            whole(torch.ones(2)).square().sum().backward()
            after_backward(step)
    return recording


def one_optimizer(model):
    optimizer = sgd(model)
    return lambda _: optimizer.step()


def head_from(first):
    def prepare(model):
        body, head = sgd(model.body), sgd(model.head)
        return lambda step: (body.step(), step >= first and head.step())

    return prepare


def by_hand(model):
    return lambda _: [p.data.sub_(0.1 * p.grad) for p in model.parameters()]


def wrapped(model):
    outer, inner = torch.optim.Adam(model.parameters()), sgd(model)
    return lambda _: (outer.zero_grad, inner.step())


def rebuilt(model):
    return lambda _: sgd(model).step()


def with_closure(model):
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=5)

    def closure():
        optimizer.zero_grad()
        (loss := model.head(model.body(torch.ones(2))).square().sum()).backward()
        return loss

    return lambda _: optimizer.step(closure)


@pytest.mark.parametrize(
    ("steps", "update", "reason"),
    [
        (0, one_optimizer, "no backward pass ran"),
        (2, one_optimizer, "made only 2 updates"),
        (3, one_optimizer, None),
        (6, head_from(9), "made no update"),
        (6, head_from(3), None),
        (2, by_hand, None),
        (3, wrapped, None),
        (3, rebuilt, None),
        (1, with_closure, None),
    ],
)
def test_a_pass_takes_several_updates_by_every_optimizer(steps, update, reason):
    doubt = doubt_about([recorded(steps, update)])
    assert reason in doubt.reason if reason else doubt is None


def test_a_program_without_an_optimizer_that_was_cut_short_needs_several_passes():
    assert doubt_about([recorded(2, by_hand)], "--seconds").advice == "Raise --seconds."
    assert doubt_about([recorded(3, by_hand)], "--seconds") is None


def test_the_verdict_opens_with_what_was_seen(tmp_path, capsys):
    recording = recorded(8, one_optimizer, frozen=True)
    assert seen_in([recorded(8, by_hand)]).untrained == ()
    assert main(["check", str(recording.save(tmp_path / "run.gscope"))]) == 0
    first, last = (f"{recording.steps[index].loss:.3g}" for index in (0, -1))
    opening = (
        f"Saw 8 iterations and no evaluation. The loss went from {first} to {last}. "
        "No weight changed in `0`. Passed"
    )
    assert " ".join(capsys.readouterr().out.split()).startswith(opening)


def test_findings_that_were_silenced_while_recording_are_counted(tmp_path, capsys):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    with gs.record(model) as recording:
        for _ in range(4):
            model[1](model[0](torch.ones(2)).detach()).sum().backward()  # graphscope: ignore
    assert main(["check", "--json", str(recording.save(tmp_path / "run.gscope"))]) == 0
    assert json.loads(capsys.readouterr().out)["ignored"] == len(recording.ignored) > 0


def test_redaction_drops_the_message_of_a_crash_and_keeps_the_verdict():
    check = Check((), 0, "training ended with Oops", 3, {}, exception="data.Oops: secret")
    assert ("secret" in str(check), "secret" in str(redacted(check))) == (True, False)
    assert str(redacted(check)).startswith("Cannot tell")


def test_diff_does_not_exit_with_0_when_it_cannot_tell(tmp_path):
    whole = recorded(6, one_optimizer)
    crashed = revised(recorded(2, one_optimizer), incomplete="the program ended with KeyError")
    files = [str(each.save(tmp_path / f"{n}.gscope")) for n, each in enumerate([whole, crashed])]
    assert (main(["diff", files[0], files[0]]), main(["diff", *files])) == (0, 2)


@pytest.mark.slow
def test_compare_cannot_tell_before_the_first_update(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("graphscope._compare.pair._MOST_STEPS", 4)
    monkeypatch.chdir(tmp_path)
    for name, rate in (("old.py", 0.001), ("new.py", 0.01)):
        (tmp_path / name).write_text(
            "import torch\n"
            "weight = torch.nn.Parameter(torch.ones(2))\n"
            f"optimizer = torch.optim.SGD([weight], {rate})\n"
            "while True:\n"
            "    for _ in range(6): weight.sum().backward()\n"
            "    optimizer.step(), optimizer.zero_grad()\n"
        )
    assert main(["compare", "--seconds=0.1", "--fail-on=values", "old.py", "new.py"]) == 125
    assert "no update falls within those" in " ".join(capfd.readouterr().out.split())


def test_a_timing_that_rules_out_a_tenth_is_an_answer():
    weight = torch.ones(2, requires_grad=True)
    sides = [lambda: weight.sum().backward() for _ in range(2)]
    comparison = gs.compare(*sides, seconds=0.01)
    for high, answer in ((1.09, False), (1.11, None)):
        timing = replace(comparison.step, verdict="inconclusive", high=high)
        timed = replace(comparison, forward=timing, backward=timing, step=timing)
        assert answers(timed)["slower"] is answer


@pytest.mark.parametrize(("trains", "answer"), [(True, False), (False, None)])
def test_whether_the_graph_changed_is_open_if_there_is_none(trains, answer):
    with gs.record() as recording, torch.set_grad_enabled(trains):
        output = nn.Linear(2, 1)(torch.ones(2))
        if trains:
            output.backward()
    assert answers(gs.diff(recording, recording))["graph"] is answer
