"""The verdict and its links, the source view, the charts and the themes."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._data.timing import Timing
from graphscope._data.words import duration, size
from tests.html.support import (
    Net,
    chart_texts,
    in_sight,
    net,
    recorded,
    resize,
    selection,
    style,
    two_edits,
)
from tests.pictures.support import contrast
from tests.support.clock import steady_clock


def source_rows(page, text):
    rows = page.locator("#source tr", has_text=text)
    return [row.locator("td").all_text_contents() for row in rows.all()]


def test_the_verdict_comes_first_and_links_to_graph_and_source(show):
    diff = two_edits()
    page = show(diff)
    assert " ".join(str(diff).split()).startswith(page.inner_text(".verdict"))
    assert in_sight(page, ".verdict")
    page.click("#next-edit")
    page.click("#summary >> text=Show in graph")
    assert selection(page)["module"] == "blocks.2"
    page.click("#summary >> text=Show in source")
    assert page.inner_text("#source .selected").strip() == "hidden = hidden.sin()"
    assert in_sight(page, "#source .selected")


def test_a_finding_links_to_its_node_and_its_line(show):
    model = Net()

    def forward():
        root = (model.head.bias * 0).sqrt()
        return model(torch.ones(3, 4)) + root.sum()

    page = show(recorded(model, forward, gradients=True), depth=0)
    finding = page.locator("#summary article", has_text="nan_gradient")
    assert finding.bounding_box()["y"] < page.locator("#graph").bounding_box()["y"]
    finding.get_by_text("Show in graph").click()
    assert ".sqrt()" in page.inner_text("#inspector pre")
    assert in_sight(page, ".box.selected")
    finding.get_by_text("Show in source").click()
    assert ".sqrt()" in page.inner_text("#source .selected")


def test_a_finding_on_a_line_without_nodes_leads_to_the_next_line(show):
    model = nn.ModuleDict({"encoder": nn.Linear(4, 4), "head": nn.Linear(4, 1)})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with gs.record(model) as recording:
        features = model["encoder"](torch.ones(4)).tolist()
        loss = model["head"](torch.tensor(features))
        loss.backward()
        optimizer.step()
    page = show(recording)
    finding = page.locator("#summary article", has_text="graph_cut")
    finding.locator("pre a").first.click()
    assert ".tolist()" in page.inner_text("#source .selected")
    finding.get_by_text("Show in graph").click()
    assert 'model["head"]' in page.inner_text("#inspector pre")


def test_each_line_has_its_time_and_bytes_and_leads_to_the_graph(show):
    page = show(net(), depth=0)
    spot = next(s for s in net().steps[0].hotspots() if ".relu()" in s.location.source)
    [(seconds, saved, number, _)] = source_rows(page, ".relu()")
    assert (seconds, saved) == (duration(spot.seconds), size(spot.saved_bytes))
    page.get_by_role("link", name=number, exact=True).click()
    assert page.inner_text("#inspector pre") == spot.location.source


WEIGHT = torch.ones(3, requires_grad=True)


def plain():
    x = WEIGHT * 2
    y = x.exp()
    return y.sum()


def with_sine():
    x = WEIGHT * 2
    x = x.sin()
    y = x.exp()
    return y.sum()


def test_variants_stand_side_by_side_with_like_lines_level(show):
    page = show(gs.diff(recorded(None, plain), recorded(None, with_sine), names=("old", "new")))
    assert page.locator("#source summary .side").all_text_contents() == ["old", "new"]
    [row] = source_rows(page, "y = x.exp()")
    assert row[3].strip() == row[7].strip() == "y = x.exp()"
    assert page.locator("#source [data-sign='+']").inner_text().strip() == "x = x.sin()"


def test_the_flame_graph_is_as_wide_as_the_time_and_zooms(show):
    page = show(net())
    modules, flame = net().steps[0].modules, page.locator("#flame .flame")
    blocks = flame.locator("[title^='blocks:']")
    share = modules["blocks"].backward_seconds / modules[""].backward_seconds
    width = flame.bounding_box()["width"]
    assert blocks.bounding_box()["width"] == pytest.approx(share * width, abs=1)

    flame.locator("[title^='blocks.3:']").press("Enter")
    assert flame.locator("[title^='blocks.3:']").bounding_box()["width"] == pytest.approx(
        width, 0.01
    )
    assert flame.locator("[title^='blocks.4:']").is_hidden()
    flame.locator("[title^='ReluBackward0 in blocks.3:']").press("Enter")
    assert (selection(page)["op"], selection(page)["module"]) == ("ReluBackward0", "blocks.3")


def test_two_flame_graphs_are_coloured_by_the_change(show):
    step = net().steps[0]
    modules, measures = step.nodes.structure.module, step.nodes.measures
    factors = 1 + 9 * modules.where("stem".__eq__) - 0.9 * modules.where("head".__eq__)
    nodes = replace(step.nodes, measures=replace(measures, seconds=measures.seconds * factors))
    page = show(gs.diff(step, replace(step, nodes=nodes)))
    after, body = page.locator("#flame .flame").last, page.locator("body")
    assert style(after.locator("[title^='stem:']"), "--tint") == style(body, "--time")
    assert style(after.locator("[title^='head:']"), "--tint") == style(body, "--faster")
    assert float(style(after.locator("[title^='blocks:']"), "--heat")) == 0


def test_the_strip_marks_where_the_graph_changes_and_shows_each_graph(show):
    model = Net()
    with gs.record(model) as recording:
        for number in range(6):
            model.blocks[0].edited = number in (2, 3)
            model(torch.ones(3, 4)).backward()
    page = show(recording)
    slots = page.locator(".slots button")
    changed = slots.evaluate_all("all => all.map(slot => slot.matches('.changed'))")
    assert changed == [False, False, True, False, True, False]

    slots.first.press("ArrowRight")
    step, caption = recording.steps[1], page.inner_text("#steps output")
    assert caption.startswith(f"Step 1: backward {duration(step.backward_seconds)}")
    assert f"{len(step.nodes)} nodes, {size(step.saved_bytes)} saved" in caption

    page.fill("#search", "SinBackward")
    assert page.text_content("#match-count") == "no matches"
    slots.nth(2).click()
    assert page.text_content("#match-count") == "1 match"
    assert page.input_value("#panel") == "step 2"


@cache
def comparison():
    model = Net()

    def plain():
        model(torch.ones(3, 4)).backward()

    def doubled():
        (model(torch.ones(3, 4)) * 2).backward()

    with steady_clock():
        return gs.compare(plain, doubled)


def test_a_comparison_shows_both_distributions_on_one_axis(show):
    samples = (0.001,) * 7 + (0.002,) * 3, (0.008,) * 10
    timing = Timing(8, 7, 9, "slower", (0.001, 0.008), samples)
    page = show(replace(comparison(), backward=timing))
    texts = chart_texts(page, "timing")
    assert any(text.startswith("Backward: 8.0× slower") for text in texts)
    assert {"plain, typically 1 ms", "doubled, typically 8 ms", "time (log scale)", "rounds"} <= {
        *texts
    }


def test_a_closure_comparison_shows_its_table_plot_and_branch_counts(show):
    def loop(xs):
        return sum(x * x if x > 0 else -x for x in xs)

    def vectorised(xs):
        return torch.where(xs > 0, xs * xs, -xs).sum()

    variants = {"loop": loop, "vectorised": vectorised}
    result = gs.compare_closures(
        variants, lambda n: (torch.arange(n) - 2.5,), sizes=(5, 10, 20), seconds=0.3
    )
    page = show(result)
    assert page.locator("#details tr", has_text="vectorised").count()
    assert page.locator("#picture img").evaluate("image => image.naturalWidth") > 300
    assert "17" in page.locator("#details tr", has_text="if x > 0").first.inner_text()


@pytest.mark.usefixtures("chromium_only")
def test_the_theme_follows_the_system_and_can_be_switched(show):
    page = show(two_edits())
    light = style(page.locator("body"), "background-color")
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    dark = style(page.locator("body"), "background-color")
    assert dark != light
    page.click("#theme")
    assert style(page.locator("body"), "background-color") == light
    page.keyboard.press("t")
    assert style(page.locator("body"), "background-color") == dark


@pytest.mark.parametrize("width", [1024, 1366])
def test_the_page_fits_a_laptop(show, width):
    page = show(comparison())
    resize(page, width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert in_sight(page, "#inspector h3")


@pytest.mark.usefixtures("chromium_only")
def test_the_hottest_box_is_legible_in_the_dark_theme(show):
    page = show(net())
    page.click("#theme")
    fill, *inks = page.locator(".box.selected").evaluate("""box => {
        const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
        const hex = color => {
            pen.fillStyle = color;
            pen.fillRect(0, 0, 1, 1);
            const bytes = [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
            return "#" + bytes.map(byte => byte.toString(16).padStart(2, "0")).join("");
        };
        const fills = [box.firstChild, box].map(part => getComputedStyle(part).backgroundColor);
        const texts = [...box.querySelectorAll(".title, .detail, .figure")];
        const fill = fills.find(color => color !== "rgba(0, 0, 0, 0)");
        return [fill, ...texts.map(text => getComputedStyle(text).color)].map(hex);
    }""")
    assert min(contrast(ink, fill) for ink in inks) >= 4.5
