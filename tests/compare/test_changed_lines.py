"""A divergence is led by the changed line behind it. Both versions are traced in this process."""

import runpy

import pytest
import torch

import graphscope as gs
from graphscope._compare.changed_lines import led_by_changes
from graphscope._compare.statements import Name, statements_of
from graphscope._file.redact import redacted
from graphscope._run.tracer import Tracer

PROGRAM = """\
import argparse
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument(
    "--warm-up",
    default=10,
)
options = parser.parse_args([])
title = "first"

class Net(nn.Module):
    def __init__(self, width, softness=1e-5):
        super().__init__()
        self.cell, self.head = nn.Linear(width, width), nn.Linear(width, 1)
        self.norm = nn.LayerNorm(width, eps=softness)
        self.gain = width ** -0.5

    def forward(self, x):
        state = x
        for _ in range(2):
            new = self.cell(state).tanh()
            state = new
        return self.head(self.norm(new) * self.gain)

def rate_at(step):
    if step < options.warm_up:
        return 0.1 * (step + 1) / options.warm_up
    return 0.1

def unused():
    return 1

model = Net(8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, batch in enumerate(torch.randn(3, 4, 8)):
    for group in optimizer.param_groups:
        group["lr"] = rate_at(step)
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
summary = "done"
"""
# None of these changes a value, and the last two cannot have run before the runs part.
HARMLESS = (
    ('"first"', '"second"'),
    ("model = Net(8)", "model = Net(8)  # A comment.\nprint(model)"),
    ("return 1\n", "return 2\n"),
    ('"done"', '"finished"'),
)


@pytest.fixture
def compared(tmp_path):
    def run(name, source):
        (path := tmp_path / name).write_text(source)
        torch.manual_seed(0)
        with gs.record(values=True) as recording:
            tracer = Tracer(lambda: False, seeks_draw=False)
            try:
                runpy.run_path(str(path))
            finally:
                trace = tracer.finish()
        return trace, recording

    def compare(*edits):
        edited = PROGRAM
        for old, new in edits:
            assert old in edited
            edited = edited.replace(old, new)
        traces, runs = zip(run("old.py", PROGRAM), run("new.py", edited), strict=True)
        return led_by_changes(gs.divergence(*runs, names=("old", "new")), traces, runs)

    return compare


@pytest.mark.parametrize(
    ("old", "new", "through"),
    [
        ("width ** -0.5", "width ** -0.25", "gain"),
        ("softness=1e-5", "softness=1e-1", "softness"),
        ("(step + 1)", "(step + 2)", "rate_at"),
        ("default=10", "default=20", "warm_up"),
        ("step < options", "step > options", "rate_at"),
        ("state = new", "state = x", "state"),
    ],
)
def test_the_change_that_reaches_the_first_difference_leads(compared, old, new, through):
    result = compared((old, new), *HARMLESS)
    assert result.changed_line == result.locations[0], str(result)
    assert (old in result.before.source, new in result.locations[0].source) == (True, True)
    assert f"It acts on '{through}'" in result.explanation
    assert through not in redacted(result).explanation
    assert "Other changes that had run by then: new.py:11." in result.explanation
    assert f"after the change at {result.changed_line}" in " ".join(str(result).split())


def test_a_deleted_line_is_named_in_the_first_version(compared):
    result = compared(("            state = new\n", ""), *HARMLESS)
    assert (result.changed_line, result.before.source) == (result.before, "state = new")
    assert "old.py:24 of old is part of the change" in result.explanation


def test_a_changed_line_that_is_blamed_already_is_left_alone(compared):
    result = compared((".tanh()", ".sin()"), *HARMLESS)
    assert (result.changed_line, ".sin()" in result.locations[0].source) == (None, True)


def test_a_blamed_line_that_is_new_comes_before_a_changed_line_that_reads_it(compared):
    added = ("        return self.head", "        new = new.exp()\n        return self.head")
    result = compared(added, ("self.norm(new)", "self.norm(input=new)"))
    assert result.locations[0].source == "new = new.exp()", str(result)


def test_a_change_that_the_source_does_not_link_leads_only_if_it_is_alone(compared):
    seeded = ("def unused", "seed = __import__('torch').manual_seed(1)\ndef unused")
    assert "manual_seed" in compared(seeded).changed_line.source
    result = compared(seeded, HARMLESS[0])
    assert (result.changed_line, "had run by then: new.py:" in result.explanation) == (None, True)


def test_layout_and_comments_are_no_change_but_nesting_is():
    def code(source):
        return [each.code for each in statements_of("a.py", source)]

    assert code("x = f(1,\n  2)  # Two.") == code("x=f(1, 2)")
    assert code("for x in y:\n  a()\n  b()") != code("for x in y:\n  a()\nb()")
    assert code("print 'old'") == []


def test_a_local_variable_is_told_from_its_namesake():
    _, inside, outside = statements_of("a.py", "def f():\n  scale = 1\nscale = 2")
    assert (inside.sets, outside.sets) == ({Name("scale", 1)}, {Name("scale")})


@pytest.mark.parametrize("source", ["top, _ = x.topk(2)", "def f(x):\n    top, _ = x.topk(2)"])
def test_a_discarded_value_links_no_statements(source):
    sets = {name.text for name in statements_of("f.py", source)[-1].sets}
    assert sets == {"top", "topk"}
