"""Every link of a report lands on the node, the step and the side that its result names."""

import re
from dataclasses import replace

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._data.time import PhaseTime, Time
from graphscope._render.view.options import norm
from tests.compiled import support as compiling
from tests.html.support import chart_texts, net, recorded, search, selection


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc, self.shift, self.scale = nn.Linear(width, width), 0.0, 1.0

    def forward(self, x):
        hidden = (self.fc(x) + self.shift).relu()
        return x + hidden * self.scale


def trained(fault, **options):
    """Train six like layers, after `fault` has changed the model or returned what to optimize."""
    torch.manual_seed(0)
    model = nn.Sequential(*(Layer(8) for _ in range(6)))
    optimizer = torch.optim.SGD(fault(model) or model.parameters(), lr=0.01)
    with gs.record(model, gradients=True, **options) as recording:
        for _ in range(6):
            optimizer.zero_grad()
            model(torch.randn(16, 8)).square().mean().backward()
            optimizer.step()
    return recording


def dead_layer():
    return trained(lambda model: setattr(model[1], "shift", -1e3))


def layer_left_out():
    return trained(lambda model: [p for n, p in model.named_parameters() if n[0] != "2"])


def layer_never_called():
    return trained(lambda model: setattr(model[4], "spare", nn.Linear(8, 8)))


def other_scale():
    before = trained(lambda model: None, values=True)
    return gs.diff(before, trained(lambda model: setattr(model[3], "scale", 0.5), values=True))


@pytest.mark.parametrize(
    ("make", "answer", "module", "op"),
    [
        (dead_layer, "[data-kind=dead_gradient]", "1", "ReluBackward0"),
        (layer_left_out, "[data-kind=unused_parameter]", "2.fc", None),
        (layer_never_called, "[data-kind=unused_parameter]", None, None),
        (other_scale, ".answer:has(.verdict)", "3", "MulBackward0"),
    ],
)
def test_every_link_lands_where_its_result_points(show, make, answer, module, op):
    page = show(make())
    own = page.locator(f"{answer} [data-show=graph]")
    assert own.count() == bool(module)
    if module:
        opening = selection(page)
        search(page, "MeanBackward0")
        own.click()
        assert selection(page) == opening
        assert opening["module"] == module
        assert opening["op"] == op if op else module in opening["parameters"]

    # Clicks are made inside the page, since a round trip for each would take many seconds.
    lines = page.locator(".blocks a[href='#source']:not([data-show])").evaluate_all(
        """links => links.map(link => {
            link.click();
            const cell = document.querySelector("#source .selected");
            return [link.textContent, cell.previousElementSibling.textContent.trim()];
        })"""
    )
    assert lines
    assert all(label.split(":")[1].split()[0] == number for label, number in lines)
    frames = page.locator("#flame .op:visible, #stacks .op:visible").evaluate_all(
        """frames => frames.map(frame => {
            frame.click();
            return [frame.title, document.querySelector("#inspector").innerText];
        })"""
    )
    assert frames
    for title, inspector in frames:
        name, place = re.match(r"(\S+?)(?: in (\S+?))?:? ", title).groups("")
        assert name in inspector or name.endswith("AccumulateGrad")
        assert place in inspector


def test_a_run_has_its_curves_with_findings_marked(show):
    texts = chart_texts(show(dead_layer()), "run")
    assert {"loss", "learning rate", "iteration"} <= {*texts}
    assert texts[-1].endswith("5 (dead_gradient).")


def test_a_run_has_its_phases_with_the_nodes_beneath_backward(show, monkeypatch):
    seconds = {"start-up": 9, "data": 4, "forward": 2, "backward": 3, "update": 1}
    time = Time(tuple(PhaseTime(*phase) for phase in seconds.items()), iterations=6)
    recording = dead_layer()
    monkeypatch.setattr(gs.Recording, "time", time)
    frames = show(recording).evaluate("""() => [...document.querySelectorAll("#phases button")].map(
        frame => [frame.title, ...["--depth", "--left", "--width"].map(
            name => Number(frame.style.getPropertyValue(name))
        )]
    )""")
    phases = {title.partition(":")[0]: span for title, depth, *span in frames if depth == 1}
    assert phases == {
        "data": [0, 0.4],
        "forward": [0.4, 0.2],
        "backward": [0.6, 0.3],
        "update": [0.9, 0.1],
    }
    start, width = phases["backward"]
    beneath = [(left, own) for _, depth, left, own in frames if depth == 2]
    assert min(beneath)[0] == pytest.approx(start, abs=1e-6)
    assert sum(own for _, own in beneath) == pytest.approx(width, abs=1e-5)
    assert any(title.startswith("ReluBackward0 in 3:") for title, *_ in frames)


def test_a_divergence_says_what_differs_and_has_both_losses(show):
    diff = other_scale()
    page = show(diff)
    assert {"loss of both runs", *diff.divergence.names} <= {*chart_texts(page, "gaps")}
    for part in ("#summary", "#inspector"):
        assert "0.5" in page.inner_text(part)


def test_a_blamed_node_stands_apart_from_its_loop(show):
    weight = torch.ones(4, requires_grad=True)

    def loop():
        state = weight
        for _ in range(30):
            state = (state * 1.1).sin()
        return state.sum()

    [step] = recorded(None, loop, gradients=True).steps
    node = [node for node in step.nodes if node.op == "SinBackward0"][17]
    finding = gs.Finding("dead_gradient", "warning", "dies", "mend", (node.location,))
    page = show(gs.Recording([step], findings=[replace(finding, step=0, node=node.index)]))
    assert selection(page)["gradient norm"] == norm(node.gradient_norm)
    assert "summed over" not in selection(page)


def test_a_parameter_shows_its_own_gradient_norm(show):
    page = show(net())
    search(page, "blocks.3.up.weight")
    leaf = next(node for node in net().steps[0].nodes if node.parameter == "blocks.3.up.weight")
    assert selection(page)["gradient norm of blocks.3.up.weight"] == norm(leaf.gradient_norm)


def test_the_bars_of_both_sides_share_one_scale(show):
    step = net().steps[0]
    measures = replace(step.nodes.measures, seconds=4 * step.nodes.measures.seconds)
    page = show(gs.diff(step, replace(step, nodes=replace(step.nodes, measures=measures))))
    bars = page.locator("#source tr", has_text=".relu()").locator(".time").all()
    before, after = (float(bar.get_attribute("style")[len("--share:") : -1]) for bar in bars)
    assert after == pytest.approx(4 * before, rel=1e-3)


def test_a_divergence_on_its_own_has_the_graph_and_the_source(show):
    before = trained(lambda model: None, values=True)
    after = trained(lambda model: setattr(model[3], "scale", 0.5), values=True)
    page = show(gs.divergence(before, after))
    assert (selection(page)["module"], selection(page)["op"]) == ("3", "MulBackward0")
    assert "0.5" in page.inner_text("#inspector")
    page.click("#summary >> text=Show in source")
    assert page.locator("#source .selected").last.inner_text().endswith("hidden * self.scale")


def test_the_regions_of_runs_with_other_breaks_open_and_the_break_is_a_link(show):
    whole, broken = (
        compiling.trained(model, compiling.compiled(model))
        for model in (compiling.Block(), compiling.Block(breaks=True))
    )
    page = show(gs.diff(whole, broken))
    assert search(page, "tanh") == "match 1 of 1"
    assert selection(page)["op"] == "tanh"
    assert not page.locator(".box.selected .badge").count()
    page.click(".verdict a")
    line = broken.steps[0].graph_breaks[0].location.source
    assert page.inner_text("#source .selected").strip() == line


def test_eager_against_compiled_has_the_names_of_the_users_code(show):
    eager, fused = (
        compiling.trained(wrap(nn.Sequential(compiling.Block(True), compiling.Block(True))))
        for wrap in (lambda model: model, compiling.compiled)
    )
    page = show(gs.diff(eager, fused, names=("old.py", "new.py")))
    titles = page.locator("#world .title").all_text_contents()
    assert {"before: old.py", "after: new.py", "0"} <= {*titles}
    assert not re.search(r"_orig_mod|py\.0", page.inner_text("#graph"))
    assert page.is_hidden("#edits")
    assert page.locator("#flame .faster").count() == 0
