"""Diffs and pictures of compiled steps."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._render.view import fold
from tests.compiled.support import Block, Net, compiled, regions, trained
from tests.pictures.support import titles


def rows_of(text, first):
    return [line for line in text.splitlines() if line.split()[:1] == [first]]


def test_eager_against_compiled_says_what_was_fused_and_what_stayed_eager():
    model = Net()
    eager = trained(model)
    model.blocks[1].compile(backend="aot_eager")
    fused = trained(model)
    count = sum(
        n.op != "AccumulateGrad" and "blocks.1" in (n.module or "") for n in eager.steps[0].nodes
    )
    for text in (str(gs.diff(eager, fused)), str(gs.diff(fused, eager))):
        assert f"is compiled, with 1 region in place of {count} of" in text
        (region,), (rest,) = rows_of(text, "region"), rows_of(text, "eager")
        assert region.endswith("blocks.1")
        assert "144 B → 144 B" in region
        assert "blocks.0" in rest
        assert "blocks.1" not in rest


def test_the_wrapper_is_not_named_in_a_steps_report_or_picture(tmp_path):
    step = trained(compiled(Net())).steps[0]
    assert "_orig_mod" in {node.module for node in step.nodes}
    picture = step.save(tmp_path / "step.dot").read_text(encoding="utf-8")
    assert "(compiled)" in picture
    assert "_orig_mod" not in str(step)


@pytest.mark.parametrize("name", ["_orig_model", "teacher_orig_mod"])
def test_a_name_that_only_resembles_the_wrappers_is_kept(name):
    model = nn.ModuleDict({name: nn.Sequential(nn.Linear(2, 2))})
    with gs.record(model) as rec:
        model[name](torch.ones(2)).sum().backward()
    assert f" {name}.0 " in str(rec.steps[0])


def test_a_model_that_was_not_named_is_matched_through_its_wrapper(tmp_path):
    recordings = []
    for model in (Net(), compiled(Net())):
        with gs.record() as recording:
            model(torch.ones(3, 4)).sum().backward()
        recordings.append(recording)
    assert rows_of(str(gs.diff(*recordings)), "region")[0].endswith("the whole model")
    assert "region 1" in gs.diff(*recordings).save(tmp_path / "a.dot").read_text("utf-8")


def test_two_compiled_runs_name_the_break_that_is_new():
    whole, broken = (trained(model, compiled(model)) for model in (Block(), Block(breaks=True)))
    line = broken.steps[0].graph_breaks[0].location
    assert f"adds the graph break at {line}" in str(gs.diff(whole, broken)).splitlines()[0]
    assert f"no longer has the graph break at {line}" in str(gs.diff(broken, whole))


def test_an_edit_inside_a_region_is_a_difference(tmp_path):
    model = nn.Linear(4, 4)
    sine, again, cosine = (
        trained(model, compiled(run))
        for run in (lambda x: model(x).sin(), lambda x: model(x).sin(), lambda x: model(x).cos())
    )
    assert gs.diff(sine, again).identical
    diff = gs.diff(sine, cosine)
    assert diff.backward.identical
    assert not diff.identical
    assert [(c.before.op, c.after.op) for c in diff.inside.changed] == [("sin", "cos")]
    assert "inside its compiled regions" in str(diff)
    assert "sin → cos" in diff.save(tmp_path / "a.dot").read_text("utf-8")


def test_a_region_opens_like_a_module_and_keeps_its_time_to_itself(tmp_path):
    model = Net()
    step = trained(model, compiled(model)).steps[0]
    (region,) = regions(step)
    view = fold(step, depth=9)
    boxes = {view.scene.nodes[box.row].op: box for box in view.boxes}
    assert boxes["tanh"].module == "region 1.blocks.1"
    assert boxes["tanh"].seconds is None
    leaves = sum(node.seconds for node in step.nodes if node.parameter)
    assert boxes["CompiledFunctionBackward"].seconds == pytest.approx(region.seconds + leaves)
    assert {box.seconds for box in view.boxes if "blocks" in (box.module or "")} == {None}
    assert "Slowest modules" not in str(step)
    assert view.root.saved_bytes == step.saved_bytes
    assert "hidden = self.inner(x).tanh()" in step.save(tmp_path / "a.html").read_text("utf-8")
    nodes = json.loads(step.save(tmp_path / "a.json").read_text())["nodes"]
    assert [node["op"] for node in nodes[region.index]["inside"]] == [n.op for n in region.inside]
    assert step.save(tmp_path / "a.graphml").exists()
    hidden = gs.load(step.save(tmp_path / "a.gscope", redact=True)).steps[0]
    assert {(node.file, node.source) for node in regions(hidden)[0].inside} == {
        ("support.py", None)
    }


@pytest.mark.slow
def test_the_example_finds_its_break(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "graph_break.py"))["main"](
        "aot_eager"
    )
    first, *rest = capsys.readouterr().out.splitlines()
    assert first.endswith("if self.checks and x.isnan().any():")
    assert any("no longer has the graph break" in line for line in rest)


def test_the_regions_of_two_like_runs_open_and_show_no_edit():
    first, second = (trained(model, compiled(model)) for model in (Block(), Block()))
    view = fold(gs.diff(first, second), depth=9)
    assert not view.root.edits
    assert view.root.node_count == fold(first).root.node_count > len(first.steps[0].nodes)


def test_an_input_that_moves_inside_a_region_is_a_difference():
    model = nn.Linear(4, 4)

    def residual(early):
        def run(x):
            first = model(x).sin()
            second = first.cos()
            return second.exp() + (first if early else second)

        return trained(model, compiled(run))

    [moved] = gs.diff(residual(True), residual(False)).inside.rewired
    assert (moved.old_source.op, moved.new_source.op) == ("sin", "cos")


@pytest.mark.parametrize("is_whole", [False, True])
def test_compiling_changes_neither_gradient_norms_nor_who_holds_parameters(is_whole):
    def run(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(*(Block() for _ in range(8)))
        if not is_whole:
            model[3] = wrap(model[3])
        model = wrap(model) if is_whole else model
        return trained(model, sizes=(3, 3), gradients=True, memory=True)

    diff = gs.diff(run(lambda model: model), run(compiled))
    text = str(diff)
    assert is_whole or {"inner", "region 1"} <= {*titles(diff)}
    assert "is compiled, with 1 region" in text
    assert "Gradient norms differ" not in text
    assert not re.search(r"B +(parameters|gradients) ", text), text
