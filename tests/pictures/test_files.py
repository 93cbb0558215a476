import shutil
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pygraphviz
import pytest
from torch import nn

from graphscope._data.location import Location
from graphscope._render.drawing import palette
from graphscope._render.layout import lay_out
from graphscope._render.view import Mark
from tests.pictures.support import SVG, Drawing, blocks, contrast, step_through

AWKWARD = ['<b>&amp;"</b>', r"a\N\G\n\l", "end\\", "{x|y} 'z' ]]>", "名前 é", 'q\\"']
needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")


@pytest.fixture
def step():
    return step_through(blocks(2))


def install_dot(folder, monkeypatch, script):
    program = folder / "dot"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


@pytest.mark.parametrize(
    ("name", "beginning"),
    [
        ("step.svg", b"<?xml"),
        ("step.PNG", b"\x89PNG"),
        ("a step é.pdf", b"%PDF"),
        ("step.dot", b"digraph"),
        ("step.gv", b"digraph"),
    ],
)
def test_each_suffix_gives_its_format_and_nothing_else(step, tmp_path, capfd, name, beginning):
    assert step.save(tmp_path / name).read_bytes().startswith(beginning)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert capfd.readouterr().err == ""


def test_the_dot_file_holds_the_same_boxes(step, tmp_path):
    graph = pygraphviz.AGraph(str(step.save(tmp_path / "step.dot")))
    assert len(graph) == len(Drawing(step).boxes)


@needs_a_shell
def test_the_systems_dot_comes_first(step, tmp_path, monkeypatch):
    install_dot(tmp_path, monkeypatch, 'echo "drawn with $1"')
    assert step.save(tmp_path / "step.svg").read_text() == "drawn with -Tsvg\n"


@needs_a_shell
def test_a_broken_dot_falls_back_to_pygraphviz(step, tmp_path, monkeypatch):
    install_dot(tmp_path, monkeypatch, "exit 1")
    assert ElementTree.parse(step.save(tmp_path / "step.svg")).getroot().tag == f"{SVG}svg"


def test_without_graphviz_the_source_is_kept_and_so_is_the_old_file(step, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    (tmp_path / "step.svg").write_text("earlier")
    with pytest.raises(RuntimeError, match=r"step\.dot.*apt install graphviz"):
        step.save(tmp_path / "step.svg")
    assert (tmp_path / "step.dot").read_text(encoding="utf-8").startswith("digraph")
    assert (tmp_path / "step.svg").read_text() == "earlier"
    assert "Install Graphviz" in step._repr_html_()


@pytest.mark.parametrize("name", AWKWARD)
def test_names_and_source_lines_stay_text(name):
    model = nn.Sequential()
    model.add_module(name, nn.Tanh())
    step = step_through(nn.Sequential(nn.Linear(8, 8), model))
    structure = step.nodes.structure
    location = structure.location.map(lambda _: Location("model.py", 3, f"y = {name}"))
    nodes = replace(step.nodes, structure=replace(structure, location=location))
    box = Drawing(replace(step, nodes=nodes)).box(name)
    assert f"y = {name}" in [line.partition("3")[2].strip() for line in box.tooltip.splitlines()]


def test_control_characters_are_spelled_out():
    model = nn.Sequential(nn.Linear(8, 8))
    model.add_module("bell\a\n", nn.Tanh())
    assert Drawing(step_through(model)).box(r"bell\x07\n")


def test_text_is_legible_on_every_box(gpt2_diff, gpt2_step):
    for box in Drawing(gpt2_diff).boxes + Drawing(gpt2_step).boxes:
        assert min(contrast(ink, box.fill) for ink in box.inks) >= 4.5


def test_edits_differ_from_heat_without_any_hue(gpt2_diff):
    heat = [box.fill for box in Drawing(gpt2_diff).boxes if not box.text.startswith("+")]
    assert min(contrast(edit, fill) for edit in palette.EDITS.values() for fill in heat) >= 3
    assert len({mark.sign for mark in Mark if mark > Mark.RESHAPED}) == 4


def test_the_ground_is_opaque_so_that_a_dark_page_changes_nothing(gpt2_diff):
    assert Drawing(gpt2_diff).root.find(f".//{SVG}polygon").get("fill") == "#ffffff"


def test_a_very_large_picture_is_drawn_without_a_warning(capfd):
    lay_out("digraph {" + " ".join(map(str, range(1100))) + "}", "svg")
    assert capfd.readouterr().err == ""
