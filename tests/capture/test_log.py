"""The log has a row for each place that calls torch, and calls on plain data pass it by."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import graphscope as gs
from graphscope._capture import Probe, add_probe, call_name, observed_by
from graphscope._data.calls import CallSite, Operand
from graphscope._data.options import Options
from graphscope._record import record_with


def rows_of(recording, name):
    return [row for row in recording.facts.of(CallSite) if row.call == name]


@pytest.fixture(scope="module")
def trained():
    model = nn.Linear(4, 3)
    with gs.record(model) as recording:
        for step in range(9):
            scores = model(torch.ones(2, 4)).transpose(0, dim1=1).double()
            fn.kl_div(scores, torch.full((3, 2), float(step)), reduction="sum").backward()
    return recording


def test_a_line_has_one_row_however_often_it_runs(trained):
    (row,) = rows_of(trained, "transpose")
    assert (row.step, row.arguments) == (0, "0, dim1=1")
    assert row.inputs == (Operand((2, 3), "float32", True),)
    assert row.outputs[0].shape == (3, 2)
    assert "transpose" in row.location.source
    assert trained.steps[0].nodes[row.row].op == "TransposeBackward0"


def test_a_loss_is_measured_at_each_doubling(trained):
    rows = rows_of(trained, "kl_div")
    assert [row.inputs[1].values.greatest for row in rows] == [0, 1, 3, 7]
    assert rows[0].inputs[0].values.source == rows_of(trained, "double")[0].row


def test_rows_are_saved_and_redaction_takes_their_values(trained, tmp_path):
    trained.save(tmp_path / "whole.gscope")
    trained.save(tmp_path / "shared.gscope", redact=True)
    whole, shared = (
        rows_of(gs.load(tmp_path / f"{name}.gscope"), "kl_div")[-1] for name in ("whole", "shared")
    )
    assert (whole.inputs[1].values.least, "'sum'" in whole.arguments) == (7, True)
    assert (shared.inputs[1], shared.arguments) == (Operand((3, 2), "float32", False), "")


def test_the_manuals_rule_needs_nothing_but_the_log(trained):
    page = Path(__file__).parents[2] / "docs" / "how-it-works.md"
    rule = {}
    exec(re.search("```python(.*?)```", page.read_text("utf-8"), re.DOTALL)[1], rule)
    assert rows_of(trained, "double")[0].location in [f.locations[0] for f in rule["find"](trained)]
    with gs.record() as single:
        torch.ones(2, requires_grad=True).sum().backward()
    assert list(rule["find"](single)) == []


def test_a_line_is_logged_again_when_it_begins_to_broadcast():
    weight = nn.Parameter(torch.ones(4))
    with gs.record() as recording:
        for shape in [(4,), (4,), (3, 1), (3, 1), (4, 1), (4, 1)]:
            (weight - torch.ones(shape)).sum().backward()
    logged = [(row.step, row.pairing and row.pairing.is_even) for row in rows_of(recording, "sub")]
    assert logged == [(0, None), (2, False), (4, True)]


def test_a_table_without_history_is_logged_with_the_call_that_uses_it(tmp_path):
    weight = nn.Parameter(torch.ones(4))
    with gs.record() as recording:
        target = (torch.ones(4)[:, None] + torch.ones(4)).double()
        (weight * target).sum().backward()
    (use,) = rows_of(gs.load(recording.save(tmp_path / "run.gscope", redact=True)), "mul")
    assert (use.pairing.call, use.pairing.shapes) == ("add", ((4, 1), (4,)))


def test_recursion_does_not_fill_the_log():
    def branch(x, depth):
        if not depth:
            return x.sin()
        left = branch(x, depth - 1)
        return left + branch(x, depth - 1)

    with gs.record() as recording:
        branch(torch.ones(2, requires_grad=True), 9).sum().backward()
    assert len(rows_of(recording, "sin")) == 256
    assert rows_of(recording, "sum")


class Listener(Probe):
    def __init__(self):
        self.heard = []

    def after_call(self, call):
        self.heard.append(call_name(call.function))


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda x, w: (x.sin() + torch.ones(3)).sum(), []),
        (lambda x, w: x.sin().relu_(), ["relu_"]),
        (lambda x, w: torch.sin(x, out=torch.ones(3)), ["sin"]),
        (lambda x, w: x.view(3, 1) - x, ["sub"]),
        (lambda x, w: w.detach().sin().cos(), ["detach", "sin", "cos"]),
        (lambda x, w: (w.grad * x).sum(), ["mul", "sum"]),
    ],
    ids=["plain", "written", "out", "broadcast", "cut", "gradient"],
)
def test_only_calls_that_may_matter_are_followed(work, expected):
    x, weight, listener = torch.ones(3), nn.Parameter(torch.ones(3)), Listener()
    weight.grad = torch.ones(3)
    with observed_by(listener):
        for _ in range(3):  # The first two calls from any place are followed.
            listener.heard.clear()
            work(x, weight)
    assert listener.heard == expected


def test_under_vmap_a_graph_is_not_taken_for_plain_data():
    weight = nn.Parameter(torch.ones(2, 3))
    with gs.record() as recording:
        for _ in range(3):
            torch.vmap(lambda row: row.sin())(weight).sum().backward()
    assert all(node.location for node in recording.steps[-1].nodes)


def test_a_probe_can_ask_for_plain_data(monkeypatch):
    monkeypatch.setattr(Listener, "sees_data", True)
    with observed_by(listener := Listener()):
        for _ in range(3):
            torch.ones(3).sin()
    assert listener.heard == ["ones", "sin"] * 3


def fill(table):
    for row in range(len(table)):
        table[row] = row


def heard_of(program, **options):
    with record_with(Options(**options)) as recording:
        listener = add_probe(recording, lambda _: Listener())
        program()
    assert not recording.lost
    return listener.heard


@pytest.mark.parametrize(
    ("options", "is_skimmed"),
    [
        ({}, True),
        ({"trial": True, "values": True}, True),
        ({"values": True}, False),
        ({"ops": True}, False),
        ({"memory": True}, False),
    ],
)
def test_a_dataset_that_is_built_sample_by_sample_is_skimmed(options, is_skimmed):
    table = torch.zeros(2100)
    heard = heard_of(lambda: (fill(table), table.neg_()), **options)
    assert heard == ["setitem"] * (2048 if is_skimmed else 2100) + ["neg_"]
    assert torch.equal(table, -torch.arange(2100.0))


@pytest.mark.parametrize(
    "begin", [lambda w: w * 2, lambda w: w.sum().backward()], ids=["forward", "backward"]
)
def test_nothing_is_skimmed_once_training_has_begun(begin):
    weight, table = nn.Parameter(torch.ones(2)), torch.zeros(2100)
    assert heard_of(lambda: (begin(weight), fill(table))).count("setitem") == 2100


def test_writes_to_weights_are_never_skimmed():
    weight = nn.Parameter(torch.zeros(2100))
    assert heard_of(lambda: fill(weight.detach())).count("setitem") == 2100


def test_a_graph_under_vmap_is_never_skimmed():
    def sine(x):
        return x.sin()

    weight, x = nn.Parameter(torch.ones(2, 3)), torch.ones(3)
    with gs.record() as recording:
        for _ in range(2100):
            sine(x)
        torch.vmap(sine)(weight).sum().backward()
    (node,) = [node for node in recording.steps[0].nodes if node.op.startswith("Sin")]
    assert node.location.line == sine.__code__.co_firstlineno + 1


def test_no_grad_keeps_its_line_after_many_uses_in_preparing_data():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    with gs.record(model) as recording:
        for _ in range(2100):
            with torch.no_grad():
                pass
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with torch.no_grad():  # the cut
            hidden = model[0](torch.ones(2))
        model[1](hidden).sum().backward()
        optimizer.step()
    (cut,) = [finding for finding in recording.findings if finding.kind == "graph_cut"]
    assert any(place.source.endswith("# the cut") for place in cut.locations)
