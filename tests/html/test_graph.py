"""Exploring the graph with the mouse and with the keyboard."""

import pytest
import torch
from torch import nn

import graphscope as gs
from benchmarks import workloads
from graphscope._data.words import duration, size
from tests.html.support import (
    box,
    face,
    in_sight,
    net,
    recorded,
    search,
    selection,
    style,
    two_edits,
)
from tests.pictures.support import Drawing


def test_a_diff_opens_folded_at_its_first_edit(show):
    page = show(two_edits())
    assert selection(page)["title"] == "SinBackward0"
    assert selection(page)["module"] == "blocks.2"
    assert in_sight(page, ".box.selected")
    assert page.locator(".box").count() < len(net().steps[0].nodes) / 2


def test_a_step_without_times_opens_where_it_saves_the_most(show):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(8)), nn.Linear(4, 4096), nn.Tanh())
    with gs.record(model) as recording:
        output = model(torch.ones(64, 4))
    page = show(recording)
    assert selection(page)["module"] == "9"
    assert selection(page)["saved bytes"] == size(output.nbytes)
    assert in_sight(page, ".box.selected")


def test_focus_and_color_choose_how_it_opens(show):
    page = show(net(), focus="blocks.7.down", color="memory")
    assert selection(page)["module"] == "blocks.7.down"
    assert page.locator("#color").input_value() == "memory"


def test_next_and_previous_edit_go_round(show):
    page = show(two_edits())
    visited = []
    for move in ("#next-edit", "#next-edit", "#previous-edit"):
        page.click(move)
        assert in_sight(page, ".box.selected")
        visited.append((page.text_content("#edit-count"), selection(page)["module"]))
    second, first = ("edit 2 of 2", "blocks.6"), ("edit 1 of 2", "blocks.2")
    assert visited == [second, first, second]


def test_a_removed_node_is_shown_with_its_figures_before(show):
    page = show(gs.diff(net(2), net()))
    sine = next(node for node in net(2).steps[0].nodes if node.op == "SinBackward0")
    assert "removed" in page.get_attribute(".box.selected", "class")
    assert selection(page)["backward"] == f"{duration(sine.seconds)} | –"


def test_swapped_operands_show_both_the_old_links_and_the_new(show):
    weight = torch.ones(3, requires_grad=True)
    sine, cosine = weight.sin(), weight.cos()
    page = show(gs.diff(sine - cosine, cosine - sine))
    routes = page.locator("path.added, path.removed").evaluate_all(
        "paths => paths.map(path => path.getAttribute('d'))"
    )
    assert len(set(routes)) == len(routes) == 4


def test_identical_steps_have_no_edit_to_go_to(show):
    page = show(gs.diff(net(), net()))
    assert page.text_content("#edit-count") == "no edits"
    assert page.is_disabled("#next-edit")


def test_a_module_opens_and_closes(show):
    page = show(net(), depth=1)
    assert not box(page, "AddmmBackward0").count()
    face(page, "head").locator(".twisty").click()
    assert box(page, "head").get_attribute("aria-expanded") == "true"
    assert box(page, "AddmmBackward0").count() == 1
    face(page, "head").locator(".twisty").click()
    assert not box(page, "AddmmBackward0").count()
    page.get_by_role("button", name="Open").click()
    assert box(page, "AddmmBackward0").count() == 1
    page.click("#reset")
    assert not box(page, "AddmmBackward0").count()


@pytest.mark.usefixtures("chromium_only")
def test_a_double_click_opens_a_module(show):
    page = show(net(), depth=1)
    face(page, "head").locator(".title").dblclick()
    assert box(page, "AddmmBackward0").count() == 1


def test_a_loop_opens_into_one_iteration_for_all(show):
    page = show(gs.diff(recorded(*workloads.lstm(60)), recorded(*workloads.lstm(60, 29))))
    assert not box(page, "SigmoidBackward0").count()
    page.locator(".box.repeat .twisty").last.click()
    search(page, "sigmoid")
    assert selection(page)["summed over"].endswith(" iterations")
    assert "Single iterations are left out" in page.inner_text("#graph")


def test_a_click_on_a_node_shows_its_facts_and_line(show):
    page = show(net(), focus="blocks.4")
    face(page, "ReluBackward0").click()
    nodes = net().steps[0].nodes
    relu = next(node for node in nodes if (node.op, node.module) == ("ReluBackward0", "blocks.4"))
    shown = selection(page)
    assert shown["shapes"] == "3×32"
    assert shown["saved tensors"] == "result (3×32, float32)"
    assert shown["backward"] == duration(relu.seconds)
    assert page.inner_text("#inspector .place a") == f"support.py:{relu.line}"
    assert page.inner_text("#inspector .place pre") == "hidden = self.up(x).relu()"


@pytest.mark.parametrize(
    ("words", "count", "fact", "value"),
    [
        ("RELU", "match 1 of 9", "op", "ReluBackward0"),
        ("Linear", "match 1 of 20", "module", "stem"),
        ("blocks.5.down", "match 1 of 1", "module", "blocks.5.down"),
        ("blocks.8.up.weight", "match 1 of 1", "parameters", "blocks.8.up.weight"),
    ],
)
def test_search_finds_ops_modules_and_parameters_inside_folds(show, words, count, fact, value):
    page = show(net(), depth=1)
    assert search(page, words) == count
    assert selection(page)[fact] == value
    assert in_sight(page, ".box.selected")
    assert search(page, "(.*") == "no matches"


def test_dragging_pans_and_selects_nothing(show):
    page = show(two_edits())
    before = page.locator(".box.selected").bounding_box()
    x, y = before["x"] + 40, before["y"] + 80
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y - 60, steps=3)
    page.mouse.up()
    page.mouse.move(x, y)
    after = page.locator(".box.selected").bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((100, -60), abs=1)


def test_the_wheel_and_the_buttons_zoom(show):
    page = show(two_edits())
    whole, canvas = page.locator("#box-0"), page.locator("#canvas").bounding_box()
    first = whole.bounding_box()["width"]
    page.click("#zoom-in")
    assert whole.bounding_box()["width"] == pytest.approx(1.25 * first)
    page.click("#canvas", position={"x": 5, "y": 5})
    page.mouse.wheel(0, 100)
    page.wait_for_function(
        "most => document.querySelector('#box-0').getBoundingClientRect().width < most",
        arg=1.1 * first,
    )
    page.click("#fit")
    assert whole.bounding_box()["y"] >= canvas["y"]
    assert whole.bounding_box()["height"] <= canvas["height"]


def test_each_colouring_tints_the_boxes_in_its_own_way(show):
    page = show(two_edits())
    looks = set()
    for coloring in ("edit", "time", "change", "memory", "gradient"):
        page.select_option("#color", coloring)
        fills = "boxes => boxes.map(box => getComputedStyle(box).backgroundColor)"
        looks.add(tuple(page.locator(".box:not(.open)").evaluate_all(fills)))
        assert page.inner_text("#legend")
    assert len(looks) == 5
    assert all(len(set(fills)) > 1 for fills in looks)


def test_what_was_not_recorded_cannot_be_a_colouring(show):
    page = show(recorded(*workloads.branches()))
    assert page.locator("#color option:enabled").all_text_contents() == ["time", "saved bytes"]


def test_a_gradient_that_is_not_finite_stands_out(show):
    weight = torch.zeros(3, requires_grad=True)
    page = show(recorded(None, lambda: weight.sqrt().sum(), gradients=True), color="gradient")
    assert "not finite" in face(page, "SqrtBackward0").inner_text()
    assert style(box(page, "SqrtBackward0"), "--tint") == style(page.locator("body"), "--error")


def test_the_keyboard_does_it_all(show):
    page = show(two_edits())
    page.keyboard.press("n")
    assert selection(page)["module"] == "blocks.6"
    page.keyboard.press("p")
    assert selection(page)["module"] == "blocks.2"
    page.keyboard.press("c")
    assert page.locator("#color").input_value() == "time"

    page.keyboard.type("/stem\n")
    page.keyboard.press("Escape")
    assert selection(page)["title"] == "stem"
    for key in ("ArrowRight", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert selection(page)["title"] == "AddmmBackward0"
    for key in ("ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert box(page, "stem").get_attribute("aria-expanded") == "false"

    left = box(page, "stem").bounding_box()["x"]
    page.keyboard.press("Shift+ArrowLeft")
    assert box(page, "stem").bounding_box()["x"] > left
    page.keyboard.press("s")
    assert "self.stem(x)" in page.inner_text("#source .selected")
    page.keyboard.press("?")
    assert page.is_visible("#keys")


# Siblings that overlap, children that stick out, and wires that pass behind a box.
COLLISIONS = """() => [...document.querySelectorAll(".box.open")].flatMap((group) => {
  const areas = [...group.querySelectorAll(":scope > .box")].map((child) =>
    new DOMRect(child.offsetLeft + 2, child.offsetTop + 2,
                child.offsetWidth - 4, child.offsetHeight - 4));
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const points = [...group.querySelectorAll(":scope > svg > path")].flatMap((path) =>
    Array.from({ length: 30 }, (_, n) => path.getPointAtLength(path.getTotalLength() * n / 30)));
  return areas.filter((area) =>
    area.left < 0 || area.right > group.offsetWidth || area.bottom > group.offsetHeight
    || areas.some((other) => other !== area && meet(area, other))
    || points.some(({ x, y }) => meet(area, new DOMRect(x, y, 0, 0)))).map(() => group.ariaLabel);
})"""


def test_nothing_collides_however_far_the_graph_is_opened(show):
    page = show(recorded(*workloads.encoder()), depth=1)
    for _ in range(8):
        shut = page.locator(".box[aria-expanded=false]").evaluate_all("s => s.map(b => b.id)")
        page.evaluate(
            "ids => ids.forEach(id => document.querySelector(`#${id} .twisty`).click())",
            shut[:2] + shut[2:][-2:],
        )
        assert page.evaluate(COLLISIONS) == []
    assert page.locator(".box.open").count() > 15


def test_zooming_keeps_the_selection_in_sight(show):
    page = show(net())
    search(page, "head.weight")
    for _ in range(6):
        page.click("#zoom-in")
    assert in_sight(page, ".box.selected .title")


def test_a_long_title_stays_inside_its_frame(show):
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(6)))
    model = nn.Sequential()
    model.add_module("multi_scale_deformable_cross_attention_with_a_memory", layers)
    step = recorded(model, lambda: model(torch.ones(4)).sum()).steps[0]
    parts = show(step, depth=9).locator(".open > .face span")
    overhangs = parts.evaluate_all("""parts => parts.map(part =>
        part.getBoundingClientRect().right - part.closest(".box").getBoundingClientRect().right
    )""")
    assert max(overhangs) < 0
    assert "…a_memory.5.1" in Drawing(step, depth=9).text
