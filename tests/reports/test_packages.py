"""Lines of installed packages are shown with the package, and with the user's own line."""

import importlib.util

import pytest
import torch
from bs4 import BeautifulSoup
from torch import nn

import graphscope as gs
from graphscope._render.html.flame import flames

LIBRARY = """
def adapt(layer, x):
    return layer(x).tanh()

def freeze(layer, x):
    return layer(x).detach()
"""


@pytest.fixture
def recording(tmp_path):
    file = tmp_path / "secret" / "site-packages" / "adapters" / "tuners" / "layer.py"
    file.parent.mkdir(parents=True)
    file.write_text(LIBRARY)
    spec = importlib.util.spec_from_file_location("layer", file)
    spec.loader.exec_module(library := importlib.util.module_from_spec(spec))
    model = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as recording:
        frozen = library.freeze(model[0], torch.ones(2, 4))
        first = library.adapt(model[1], frozen)
        second = library.adapt(model[2], first)
        second.sum().backward()
        optimizer.step()
    return recording


@pytest.mark.parametrize(
    ("file", "package"),
    [
        ("/env/lib/python3.11/site-packages/peft/tuners/lora/layer.py", "peft"),
        ("C:\\env\\Lib\\site-packages\\six.py", "six"),
        ("/usr/lib/python3/dist-packages/numpy/f.py", "numpy"),
        ("/usr/lib/python3.12/contextlib.py", "python"),
        ("<frozen runpy>", "python"),
        ("/home/ada/lib/model.py", None),
        ("/home/ada/Lib/model.py", None),
        ("model.py", None),
    ],
)
def test_the_package_of_a_file(file, package):
    assert gs.Location(file, 1).package == package


@pytest.mark.parametrize("suffix", ["txt", "md", "html"])
def test_a_finding_shows_the_package_and_the_users_line(recording, tmp_path, suffix):
    (finding,) = recording.findings
    assert finding.stack[1].source.startswith("frozen = library.freeze")
    text = finding.save(tmp_path / f"a.{suffix}").read_text("utf-8")
    assert "layer.py:6 (adapters)" in text
    assert f"from {finding.stack[1]}  frozen = library.freeze" in text


def test_the_source_view_names_the_package(recording, tmp_path):
    page = BeautifulSoup(recording.save(tmp_path / "a.html").read_text("utf-8"), "html.parser")
    headings = [heading.text for heading in page.select(".spread summary")]
    assert {"(adapters)" in text for text in headings if "layer.py" in text} == {True}


def test_hotspots_by_the_users_own_line(recording):
    step = recording.steps[0]
    spots = {spot.location.source.split()[0]: spot for spot in step.hotspots("own_line")}
    assert {name: spot.nodes for name, spot in spots.items()} == {
        "first": 5,
        "second": 5,
        "second.sum().backward()": 1,
    }
    (shared,) = (spot for spot in step.hotspots("line") if spot.location.package)
    assert shared.seconds == pytest.approx(spots["first"].seconds + spots["second"].seconds)
    assert f"layer.py:3 (adapters) from {shared.location.own_line}" in str(step)
    assert "Slowest lines of your own" in str(step)


def test_ignore_matches_any_frame(recording):
    caller = recording.findings[0].stack[1]
    assert gs.testing.assert_no_findings(recording, ignore=str(caller)) is None
    with pytest.raises(AssertionError):
        gs.testing.assert_no_findings(recording, ignore=f"test_packages.py:{caller.line + 1}")


def test_the_flame_graph_by_call_stack(recording):
    step = recording.steps[0]
    (flame,) = flames([("", step)], by_stack=True)
    own = {str(spot.location): spot.seconds for spot in step.hotspots("own_line")}
    widths = {f.label.split()[0]: f.width for f in flame.frames if f.label.split()[0] in own}
    assert widths == pytest.approx({line: own[line] / sum(own.values()) for line in own})
    assert [frame.depth for frame in flame.frames if "(adapters)" in frame.label] == [3, 3]


def test_redaction_covers_stacks_and_keeps_the_package(recording, tmp_path):
    text = recording.save(tmp_path / "a.json", redact=True).read_text()
    assert not any(part in text for part in ("secret", "library.adapt", str(tmp_path), __file__))
    loaded = gs.load(recording.save(tmp_path / "a.gscope", redact=True))
    inner, caller, *_ = stack = loaded.findings[0].stack
    assert (inner.package, caller.file) == ("adapters", "test_packages.py")
    assert {line.source for line in stack} == {None}
    assert [line.line for line in stack] == [line.line for line in recording.findings[0].stack]


def test_the_source_view_holds_the_users_line_behind_a_package(recording, tmp_path):
    page = BeautifulSoup(recording.save(tmp_path / "a.html").read_text("utf-8"), "html.parser")
    linked = {cell.text.split()[0] for cell in page.select("#source [data-line]")}
    assert {"frozen", "first", "second"} <= linked
