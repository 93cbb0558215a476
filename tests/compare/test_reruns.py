"""What `graphscope compare` learns by starting a program again."""

import json
import sys

import pytest

from graphscope._cli import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")]

PROGRAM = """\
import random, torch
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(6, 6) for _ in range(3)))
def loudness():
    return {}
with torch.no_grad():
    hidden = model[0](torch.randn(5, 6) * loudness())
    hidden = model[1](hidden.{}())
    model[2](hidden * {})
"""


@pytest.fixture
def divergence(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def compared(*scripts):
        code = main(["compare", "--json", "--fail-on=values", *scripts])
        out, err = capfd.readouterr()
        assert code == 1, err
        return json.loads(out)["divergence"]

    return compared


def test_a_script_against_itself_is_told_its_first_unseeded_draw(tmp_path, divergence):
    (tmp_path / "a.py").write_text(PROGRAM.format("random.random()", "tanh", 1))
    found = divergence("a.py", "a.py")
    assert found["locations"][0]["source"] == "return random.random()"


def test_a_slight_change_is_found_behind_a_large_one(tmp_path, divergence):
    (tmp_path / "a.py").write_text(PROGRAM.format(1, "tanh", 1))
    (tmp_path / "b.py").write_text(PROGRAM.format(1, "sin", "torch.tensor(1.001)"))
    found = divergence("a.py", "b.py")
    assert [each["locations"][0]["line"] for each in (found, *found["others"])] == [8, 9]


def test_a_call_that_is_random_on_the_second_side_alone_is_put_down_to_chance(tmp_path, capfd):
    scripts = [tmp_path / "a.py", tmp_path / "b.py"]
    for script, factor in zip(scripts, (1, "1.1 + random.SystemRandom().random()"), strict=True):
        script.write_text(PROGRAM.format(1, "tanh", f"({factor})"))
    assert main(["compare", *map(str, scripts)]) == 125
    assert "b.py gave other values" in " ".join(capfd.readouterr().out.split())


EVALUATES = """\
import torch
model = torch.nn.Linear(6, 6)
while True:
    model(torch.ones(6)).sum().backward()
    with torch.no_grad():
        model.eval()
        for batch in torch.randn(100, 6):
            model(batch)
        model.train()
        model.weight.mul_(0.5)
"""


def test_only_the_first_batches_of_an_evaluation_have_values(tmp_path, monkeypatch):
    class Seen(BaseException):
        pass

    def refuse(first, *_):
        raise Seen(first)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("graphscope._compare.pair._MOST_STEPS", 3)
    monkeypatch.setattr("graphscope._compare.pair.TwoRuns", refuse)
    (tmp_path / "a.py").write_text(EVALUATES)
    with pytest.raises(Seen) as seen:
        main(["compare", "a.py", "a.py"])
    values = seen.value.args[0].steps[1].values
    calls = [
        op
        for op, role in zip(values.op.tolist(), values.role.tolist(), strict=True)
        if role == "output"
    ]
    assert (calls.count("linear"), calls.count("mul_")) == (4 + 1, 1)


ADAPTS = """\
import torch
torch.manual_seed(0)
first, last, x = torch.nn.Linear(6, 6), torch.nn.Linear(6, 1), torch.randn(5, 6)
while True:
    hidden = first(x).clamp(max={})
    if hidden.max() > 0.45:
        hidden = hidden.clone()
    last(hidden).sum().backward()
"""


def test_a_branch_that_follows_handed_tensors_is_no_difference_from_itself(tmp_path, capfd):
    scripts = [tmp_path / "a.py", tmp_path / "b.py"]
    for script, limit in zip(scripts, (0.5, 0.4), strict=True):
        script.write_text(ADAPTS.format(limit))
    code = main(["compare", "--seconds=0.1", "--fail-on=graph", *map(str, scripts)])
    assert (code, "differs from itself" in " ".join(capfd.readouterr().out.split())) == (1, False)
