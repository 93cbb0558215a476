"""What diffs, pictures, commands and assertions make of values."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphscope as gs
from graphscope._cli import main


class Block(nn.Linear):
    def __init__(self, rewritten, scale):
        super().__init__(8, 8)
        self.rewritten, self.scale = rewritten, scale

    def forward(self, x):
        if not self.rewritten:
            return F.leaky_relu(super().forward(x), self.scale)
        wide = super().forward(x.clone())
        if self.scale == 0.1:
            return F.leaky_relu(wide, self.scale)
        return F.elu(wide, self.scale)


def run(rewritten=False, scale=0.1):
    torch.manual_seed(0)
    model = nn.Sequential(*(Block(rewritten, scale if n == 2 else 0.1) for n in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(3, 6, 8):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def recorded(*arguments, **options):
    with gs.record(**options or {"values": True}) as recording:
        run(*arguments)
    return recording


@pytest.fixture(scope="module")
def plain():
    return recorded()


@pytest.fixture(scope="module")
def steeper():
    return recorded(False, 0.3)


def test_a_diff_of_identical_graphs_leads_with_the_values(plain, steeper):
    diff = gs.diff(plain, steeper)
    assert diff.identical
    assert (diff.divergence.module, diff.divergence.node.op) == ("2", "LeakyReluBackward0")
    assert "apart. The runs part in the first forward pass, in module 2, by" in str(diff)


def test_the_edit_that_changes_values_comes_first(plain):
    diff = gs.diff(plain, recorded(True, 0.3))
    found = diff.divergence
    assert found.harmless_edits > found.unchecked_edits > 0
    assert found.harmless_edits + found.unchecked_edits < diff.backward.count
    hunks = str(diff).partition("later edit")[2].split("\n\n")[1:]
    assert [hunk.startswith("changes values") for hunk in hunks[:2]] == [True, False]
    assert "F.elu" in hunks[0]


def test_a_harmless_rewrite_changes_no_value(plain):
    diff = gs.diff(plain, rewritten := recorded(True))
    assert f"The {diff.backward.count} edits to the graph change no value" in str(diff)
    assert gs.divergence(plain, rewritten).harmless_edits == diff.backward.count


def test_two_steps_of_one_run_are_not_compared_by_value(plain):
    assert gs.diff(plain.steps[0], plain.steps[1]).divergence is None


def test_gradient_norms_are_compared_without_values():
    before = recorded(gradients=True)
    assert "norm" not in str(gs.diff(before, recorded(True, gradients=True)))
    report = str(gs.diff(before, recorded(False, 0.9, gradients=True)))
    assert "Gradient norms differ, most of all for" in report
    table = report.partition("Largest changes in gradient norm")[2].partition("\n\n")[0]
    assert sum(name in table for name in before.steps[-1].parameters) > 1


def test_the_command_fails_on_values_alone(plain, steeper, tmp_path, capsys):
    a, b = (str(r.save(tmp_path / f"{n}.gscope")) for n, r in enumerate((plain, steeper)))
    assert main(["diff", a, a]) == 0
    capsys.readouterr()
    assert main(["diff", a, b, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["divergence"]["phase"] == "forward"


def test_files_are_compared_without_torch(plain, steeper, tmp_path):
    paths = [r.save(tmp_path / f"{n}.gscope") for n, r in enumerate((plain, steeper))]
    code = "import sys; sys.modules['torch'] = None; import graphscope as gs; "
    code += "print(gs.divergence(*sys.argv[1:]))"
    output = subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
    assert "leaky_relu" in output


def test_a_recording_without_values_is_refused(plain):
    with pytest.raises(ValueError, match="values=True"):
        gs.divergence(plain, recorded(gradients=True))


def test_the_assertion_fails_unless_the_runs_are_seen_to_agree(plain, steeper):
    gs.testing.assert_same_values(plain, lambda: run(True))
    with pytest.raises(AssertionError, match="leaky_relu"):
        gs.testing.assert_same_values(plain, steeper)
    with pytest.raises(AssertionError, match="Cannot tell"):
        gs.testing.assert_same_values(plain, lambda: None)


@pytest.mark.parametrize("suffix", ["svg", "html"])
def test_pictures_mark_the_node_and_plot_the_gap(plain, steeper, suffix, tmp_path):
    text = gs.diff(plain, steeper).save(tmp_path / f"diff.{suffix}").read_text("utf-8")
    assert "values first differ here" in text
    assert ('id="gaps"' in text) == (suffix == "html")
    alone = gs.divergence(plain, steeper).save(tmp_path / "alone.svg", redact=True)
    assert "backward pass: up to" in alone.read_text("utf-8")
    assert "self.scale" not in alone.read_text("utf-8")


@pytest.mark.parametrize("passes", [1, 2])
def test_gradients_that_the_first_run_left_in_a_shared_model_are_not_blamed(passes):
    model, x = nn.Linear(4, 4), torch.randn(6, 4)

    def backward():
        for part in x.chunk(passes):
            model(part).square().sum().backward()

    result = gs.divergence(backward, backward)
    assert result.found is False
    assert not result.notes


def test_the_lines_follow_the_verdict_and_unnamed_runs_are_put_in_words(plain, steeper):
    result = gs.divergence(plain, steeper)
    lines = str(result).splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["After", "before", "after"]
    assert "" not in lines
    assert result.explanation.startswith("The first run calls `leaky_relu")
    assert "and the second run `leaky_relu" in result.explanation


def test_a_line_that_both_runs_have_is_shown_once():
    def network(*middle):
        torch.manual_seed(0)
        nn.Sequential(nn.Linear(6, 9), *middle, nn.Linear(9, 4))(torch.randn(5, 6)).sum().backward()

    class Squared(nn.Module):
        def forward(self, x):
            return x * x

    result = gs.divergence(network, lambda: network(Squared()))
    assert result.before in result.locations[1:]
    assert str(result).count(str(result.before)) == 1


def test_a_diff_says_how_the_graphs_differ_in_a_sentence_of_its_own(plain):
    text = " ".join(str(gs.diff(plain, recorded(True, 0.3), names=("old", "new"))).split())
    assert "). The graphs differ: " in text


def test_a_mask_of_infinities_is_not_plotted_as_a_gap():
    def attend(scale):
        torch.manual_seed(0)
        scores = nn.Linear(6, 6)(torch.randn(6, 6)) + torch.full((6, 6), -torch.inf).triu(1)
        (scores.softmax(1) * scale).square().sum().backward()

    result = gs.divergence(lambda: attend(1.1), lambda: attend(1.2))
    red = [gap for gap in result.gaps if gap.differs]
    assert red
    assert all(gap.size for gap in red)


@pytest.mark.parametrize(("scaled", "module"), [(slice(None), None), (slice(2, 4), "1")])
def test_a_module_is_named_only_if_the_others_are_spared(scaled, module):
    def train(factor):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model(torch.randn(5, 4)).square().sum().backward()
        for weight in list(model.parameters())[scaled]:
            weight.grad.mul_(factor)
        torch.optim.SGD(model.parameters(), 0.1).step()

    result = gs.divergence(lambda: train(1), lambda: train(2))
    assert (result.found, result.module) == (True, module)


def test_a_line_in_a_package_is_followed_by_the_line_that_led_there(plain, steeper):
    result = gs.divergence(plain, steeper)
    inner = gs.Location("site-packages/kit/layers.py", 3, callers=result.locations[:1])
    lines = str(replace(result, locations=(inner,))).splitlines()
    assert [line.split()[:2] for line in lines[2:4]] == [
        ["after", "layers.py:3"],
        ["from", str(result.locations[0])],
    ]


def test_runs_whose_buffers_turn_nan_alike_do_not_part():
    def train():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.randn(3, 8, 4):
            optimizer.zero_grad()
            model(batch).sqrt().sum().backward()
            optimizer.step()

    assert not gs.divergence(train, train).found
