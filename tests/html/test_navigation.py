"""Links have a target, what is selected can be seen, and Back undoes a jump."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._data.comparison import Cause
from graphscope._data.timing import Timing
from tests.html.support import in_sight, net, recorded, resize, search, selection, style, two_edits
from tests.support.clock import steady_clock

SELECTED = ".box.selected > .face .title"


def with_findings(*findings):
    return gs.Recording(net().steps, findings=findings)


def finding(message="something", **parts):
    return gs.Finding("unused_parameter", "warning", message, "do this", **parts)


@pytest.mark.parametrize(("width", "height"), [(1366, 768), (500, 400)])
def test_a_search_and_the_arrow_keys_keep_the_selection_in_the_window(show, width, height):
    page = show(with_findings(finding(), finding(), finding()))
    resize(page, width, height)
    search(page, "blocks.7")
    assert in_sight(page, SELECTED)
    page.press("#search", "Escape")
    for key in ["ArrowRight", *["ArrowDown"] * 6, "Enter"]:
        page.evaluate("scrollTo(0, 0)")
        page.keyboard.press(key)
        assert in_sight(page, SELECTED)


def test_a_narrow_window_keeps_the_graph_the_code_and_the_navigation(show):
    page = show(two_edits())
    resize(page, 1900)
    page.click("#reset")
    resize(page, 500)
    page.locator("#canvas").scroll_into_view_if_needed()
    assert in_sight(page, SELECTED)
    assert page.evaluate("document.documentElement.scrollWidth") <= 500
    assert page.locator("#source .code:visible").first.bounding_box()["width"] > 250
    links = page.locator("nav a").count()
    assert all(in_sight(page, f"nav a:nth-child({number + 1})") for number in range(links))


def test_a_finding_links_only_to_what_is_there(show):
    elsewhere = gs.Location("elsewhere.py", 3, "x = y")
    page = show(
        with_findings(
            finding(parameters=("spare.weight",)),
            finding(parameters=("head.weight",)),
            finding(locations=(elsewhere,)),
        )
    )
    answers = page.locator("#summary .answer").all()
    links = [answer.locator(".links a").all_text_contents() for answer in answers]
    assert links == [[], [], ["Show in graph"], ["Show in source"]]
    page.click("text=Show in graph")
    assert "head.weight" in selection(page)["parameters"]


@pytest.mark.parametrize("in_the_graph", [False, True])
def test_a_slower_forward_opens_on_the_line_that_was_added(show, in_the_graph):
    weight, table = torch.ones(4, requires_grad=True), torch.rand(8)

    def plain():
        (weight + 0).exp().sum().backward()

    def with_sorting():
        loss = (weight.sin() if in_the_graph else weight + 0).exp().sum()
        table.abs()
        table.sort()
        loss.backward()

    with steady_clock():
        comparison = gs.compare(plain, with_sorting)
    slower = Timing(100, 90, 110, "slower", (1e-5, 1e-3), comparison.forward.samples)
    # Work that empties the caches makes backward a little slower too.
    a_little = Timing(1.1, 1.07, 1.2, "slower", (1e-4, 1.1e-4), comparison.backward.samples)
    sort = next(op for op in comparison.diff.after.operations if op.op == "aten::sort")
    causes = [Cause(sort.location, None, sort.op, 1e-3, 1, 1e-3)]
    page = show(replace(comparison, forward=slower, backward=a_little, forward_causes=causes))
    assert "aten::sort call from" in page.inner_text(".verdict")
    assert page.inner_text("#inspector pre") == "table.sort()"
    page.click("#summary >> text=Show in source")
    assert page.inner_text("#source .selected").strip() == "table.sort()"


def test_back_undoes_a_jump(show):
    page = show(two_edits())
    page.click("#summary >> text=Show in source")
    scrolled = page.evaluate("scrollY")
    page.locator("#source tr", has_text=".relu()").locator("a").first.click()
    assert selection(page)["title"] != "SinBackward0"
    page.evaluate("history.back()")
    page.wait_for_function("location.hash === '#source'")
    assert selection(page)["title"] == "SinBackward0"
    page.wait_for_function(f"Math.abs(scrollY - {scrolled}) < 200")
    page.evaluate("history.back()")
    page.wait_for_function("location.hash === '' && scrollY === 0")
    assert in_sight(page, ".verdict")


def test_shortcuts_work_and_leave_a_menu_alone_when_it_has_the_focus(show):
    page = show(net(), color="gradient")
    light = style(page.locator("body"), "background-color")
    for key in "ts":
        page.focus("#color")
        page.keyboard.press(key)
        assert page.input_value("#color") == "gradient"
    assert style(page.locator("body"), "background-color") != light
    assert in_sight(page, "#source .selected")


def test_a_tied_parameter_is_found_by_either_name(show):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    page = show(recorded(model, lambda: model(torch.ones(4)).sum()))
    for name in ("0.weight", "2.weight"):
        assert search(page, name) == "match 1 of 1"
        assert selection(page)["tied to"] == "2.weight"


def test_a_finding_sets_names_as_code(show):
    page = show(with_findings(finding("`<b>head</b>` gets no gradient")))
    assert "`" not in page.inner_text("article")
    assert page.inner_text("article code") == "<b>head</b>"
