"""What needs no browser."""

import json
import re
from pathlib import Path

import pytest

import graphscope as gs
from graphscope._cli import main
from graphscope._render import layout
from graphscope._render.html.placement import Sketch, placement
from tests.html.support import net, two_edits


def test_the_file_refers_to_nothing_outside_itself(tmp_path):
    text = two_edits().save(tmp_path / "diff.html").read_text("utf-8")
    assert {target[0] for target in re.findall(r'(?:href|src)="(?!data:)([^"]+)', text)} == {"#"}
    assert not re.search(r"@import|url\(|fetch\(", text)


def test_the_command_line_writes_the_same_page(tmp_path):
    saved = net().save(tmp_path / "run.gscope")
    assert main(["show", str(saved), "-o", str(tmp_path / "shown.html")]) == 0
    assert (tmp_path / "shown.html").read_bytes() == gs.load(saved).save(
        tmp_path / "saved.html"
    ).read_bytes()


def test_a_redacted_recording_gives_a_page_without_code_or_paths(tmp_path):
    redacted = gs.load(net().save(tmp_path / "run.gscope", redact=True))
    text = redacted.save(tmp_path / "report.html").read_text("utf-8")
    assert "support.py:" in text
    assert "self.up(x)" not in text
    assert str(Path(__file__).parent) not in text


def test_an_unknown_option_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(TypeError, match="no option 'colour'"):
        net().save(tmp_path / "report.html", colour="time")
    assert not list(tmp_path.iterdir())


def test_without_graphviz_the_rest_of_the_page_is_saved(tmp_path, monkeypatch):
    def absent(source, file_format):
        raise OSError("not installed")

    monkeypatch.setattr(layout, "_with_program", absent)
    monkeypatch.setattr(layout, "_with_library", absent)
    placement.cache_clear()
    with pytest.warns(UserWarning, match="Install Graphviz") as caught:
        text = net().save(tmp_path / "report.html").read_text("utf-8")
    assert caught[0].filename == __file__
    assert "Install Graphviz" in text
    assert "self.up(x).relu()" in text
    assert json.loads(re.search(r'application/json">(.*)</script>', text)[1])["graphs"] == [None]


def test_a_skip_connection_gets_one_lane_beside_the_boxes_it_passes():
    placed = placement(Sketch((160, 300, 200, 160), ((0, 1), (1, 2), (2, 3), (0, 3))))
    assert [rank for _, rank, _ in placed.boxes] == [0, 1, 2, 3]
    _, _, lane, next_lane = placed.links[3]
    assert lane == next_lane
    assert all(abs(lane - centre) > width / 2 for centre, _, width in placed.boxes[1:3])


def test_advice_gives_flags_on_the_command_line_and_arguments_in_python(tmp_path, capsys):
    saved, picture = str(net().save(tmp_path / "run.gscope")), tmp_path / "a.dot"
    main(["diff", saved, saved])
    printed, in_python = capsys.readouterr().out, str(gs.diff(saved, saved))
    for flag, python in (("with --ops.", "with ops=True."), ("graphscope compare", "gs.compare()")):
        assert (flag in printed, python in printed) == (True, False)
        assert (flag in in_python, python in in_python) == (False, True)
    main(["show", saved, "--depth", "0", "-o", str(picture)])
    assert "--focus or --depth." in picture.read_text("utf-8")
    assert main(["show", saved, "--focus", "blocks.3", "-o", str(tmp_path / "a.html")]) == 0
