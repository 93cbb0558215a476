"""The page names the step on show, and shows the one that was asked for."""

from dataclasses import replace
from functools import cache

import pytest
import torch

import graphscope as gs
from graphscope._data.words import duration
from graphscope._render.html import page as page_module
from graphscope._render.view.options import norm
from tests.html.support import Net, in_sight, search, selection


@cache
def run(nan_in=None):
    model = Net()
    with gs.record(model, gradients=True) as recording:
        for number in range(5):
            root = (model.head.bias.abs() * (number != nan_in)).sqrt()
            (model(torch.ones(3, 4)) * (number + 1) + root.sum()).backward()
    return recording


def click_step(page, index):
    page.click(f".slots [data-step='{index}']")


def test_a_click_on_a_step_shows_its_own_figures_under_its_name(show):
    page = show(run())
    search(page, "ReluBackward0")
    page.select_option("#color", "gradient")
    for step in (run().steps[2], run().steps[0]):
        click_step(page, step.index)
        node = next(node for node in step.nodes if node.op == "ReluBackward0")
        shown = selection(page)
        assert (shown["op"], shown["backward"]) == (node.op, duration(node.seconds))
        assert shown["gradient norm"] == norm(node.gradient_norm)
        assert page.input_value("#color") == "gradient"
        names = page.locator("#inspector .shown, #source h2 small, #flame h2 small")
        assert names.filter(visible=True).all_text_contents() == [f"step {step.index}"] * 3
        spot = next(spot for spot in step.hotspots() if ".relu()" in spot.location.source)
        row = page.locator("#source details:visible tr", has_text=".relu()")
        assert row.locator(".time").text_content() == duration(spot.seconds)
        whole = duration(sum(node.seconds for node in step.nodes))
        assert page.locator(".flame:visible button").first.text_content().endswith(whole)


def test_a_lone_step_is_named_too(show):
    page = show(run().steps[3])
    assert in_sight(page, "#panel")
    assert page.input_value("#panel") == "step 3"


@pytest.mark.parametrize("step", [2, None], ids=["in its field", "only in its message"])
def test_a_finding_opens_the_step_that_it_names(show, step):
    [finding] = run(nan_in=2).findings
    assert finding.step == 2
    finding = replace(finding, message="a NaN") if step else replace(finding, step=None, node=None)
    page = show(gs.Recording(run(nan_in=2).steps, findings=[finding]))
    assert (page.input_value("#panel"), selection(page)["op"]) == ("step 2", "SqrtBackward0")
    for link in (
        "article >> text=Show in source",
        "article pre a",
        "article >> text=Show in graph",
    ):
        click_step(page, 4)
        page.click(link)
        assert page.input_value("#panel") == "step 2"
    assert selection(page)["op"] == "SqrtBackward0"
    assert selection(page)["gradient norm"] == norm(float("inf"))


def test_the_time_in_a_finding_is_that_of_its_line_in_the_step_on_show(show):
    table = torch.ones(300, 2000, requires_grad=True)
    with gs.record() as recording:
        for _ in range(3):
            rows = [table[row] for row in range(300)]
            torch.stack(rows).sum().backward()
    [finding] = recording.findings
    page = show(recording)
    assert f"in {page.input_value('#panel')}," in finding.message
    line = page.locator("#source details:visible tr", has_text="table[row]").locator(".time")
    selects = (n.seconds for n in recording.steps[finding.step].nodes if n.op == "SelectBackward0")
    assert finding.message.startswith(duration(sum(selects)))
    spot = recording.steps[finding.step].hotspots()[0]
    assert line.text_content() == duration(spot.seconds)


def test_a_finding_says_so_if_its_step_was_not_kept(show):
    recording = run(nan_in=2)
    page = show(gs.Recording(recording.steps[3:], findings=recording.findings))
    page.click("article >> text=Show in graph")
    assert page.inner_text("#notice") == "Step 2 was not kept. This is step 4."
    assert in_sight(page, "#notice")


def test_a_step_that_the_page_has_no_room_for_says_so(show, monkeypatch):
    monkeypatch.setattr(page_module, "MOST_PANELS", 1)
    page = show(run())
    click_step(page, 1)
    assert page.inner_text("#notice").startswith("Step 1 is not in this page. This is step 4,")
    click_step(page, 4)
    assert page.locator("#notice").is_hidden()
