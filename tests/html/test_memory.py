"""The memory timeline leads to holders, and those to their lines."""

import re

import torch

import graphscope as gs
from tests.html.support import in_sight, resize
from tests.memory.support import WIDTH, Net, recorded, training


def test_a_click_on_the_timeline_leads_to_the_holders_and_their_lines(show):
    page = show(recorded(*training()))
    table = page.locator("#memory table")
    assert "At the peak" in table.inner_text()
    assert "saved activations" in table.inner_text()
    page.locator(".moments button").first.click()
    assert "parameters" in table.inner_text()
    assert "At the peak" not in table.inner_text()
    page.locator(".moments [data-peak]").click()
    table.locator("tr", has_text="hidden = self.up(x)").first.get_by_role("link").click()
    assert "hidden = self.up(x)" in page.locator("#source .selected").inner_text()
    assert in_sight(page, "#source .selected")


def test_a_diff_has_a_timeline_for_each_side_and_memory_a_page_of_its_own(show):
    before, after = (recorded(*training(Net(depth))) for depth in (2, 4))
    assert show(gs.diff(before, after)).locator("#memory .moments").count() == 2
    assert "bent = hidden.sin()" in show(after.steps[0].memory).locator("#memory").inner_text()


def test_every_line_in_a_table_is_a_link_and_no_number_breaks_on_a_phone(show):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        model(torch.randn(4, WIDTH)).backward()
        optimizer.step()

    page = show(recorded(model, step, count=2))
    resize(page, 420, 800)
    cells = page.locator("#details td", has_text=re.compile(r"\.py:\d"))
    assert cells.count() == cells.filter(has=page.locator("a")).count() > 0
    page.locator("#details tr", has_text="optimizer state").first.get_by_role("link").click()
    assert ".step()" in page.inner_text("#source .selected")
    heights = page.locator("#details td.r").evaluate_all(
        """cells => cells.map(cell => {
            const range = document.createRange();
            range.selectNodeContents(cell);
            return range.getClientRects().length;
        })"""
    )
    assert max(heights) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
