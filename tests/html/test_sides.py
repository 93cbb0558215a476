"""In a diff, a place is a side, a file and a line."""

import linecache
import runpy
from functools import partial

import pytest
import torch

import graphscope as gs
from tests.html.support import recorded, search

PLAIN = ["x = x * 2", "x = x.exp()", "x = x.tanh()", "x = x.cos()"]
LONGER = ["x = x * 2", "x = x.sin()", "scale = 1", *PLAIN[1:]]


@pytest.fixture(params=[("", ""), ("v1", "v2")], ids=["one file", "two folders"])
def edited(request, tmp_path):
    """Records two versions of model.py, and gives their diff."""

    def version(folder, lines, **options):
        path = tmp_path / folder / "model.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n    ".join(["def forward(x):", *lines, "return x.sum()\n"]))
        linecache.checkcache(str(path))
        forward = runpy.run_path(str(path))["forward"]
        return recorded(None, lambda: forward(torch.ones(3, requires_grad=True)), **options)

    def diff(*sides, **options):
        return gs.diff(
            *map(partial(version, **options), request.param, sides), names=("old", "new")
        )

    return diff


def chosen(page):
    return [text.strip() for text in page.locator("#source .selected").all_text_contents()]


def quoted(page):
    return [" ".join(text.split()) for text in page.locator("#inspector .place").all_inner_texts()]


@pytest.mark.parametrize(("versions", "side"), [((PLAIN, LONGER), "new"), ((LONGER, PLAIN), "old")])
def test_the_links_of_an_edit_select_its_line_alone(show, edited, versions, side):
    page = show(edited(*versions))
    assert quoted(page) == [f"{side} model.py:3 x = x.sin()"]
    for link in (".verdict a", "#summary >> text=Show in source", ".listing a", ".place a"):
        page.click(link)
        assert chosen(page) == ["x = x.sin()"]


def test_a_line_that_moved_is_quoted_from_each_side(show, edited):
    page = show(edited(PLAIN, LONGER))
    search(page, "ExpBackward0")
    assert quoted(page) == ["old model.py:3 x = x.exp()", "new model.py:5 x = x.exp()"]


def test_a_line_number_leads_to_the_node_of_its_own_side(show, edited):
    page = show(edited(PLAIN, LONGER))
    for side, op in enumerate(["ExpBackward0", "SinBackward0"]):
        page.locator(f"#source .side-{side}").get_by_role("link", name="3", exact=True).click()
        assert page.get_attribute(".box.selected", "aria-label") == op


def test_two_edits_with_one_line_number_keep_their_own_code(show, edited):
    before = ["x = x * 2", "x = x.exp()", "x = x.tanh()", "x = x.relu()", "x = x.cos()"]
    after = ["x = x * 2", "a = 1", "b = 2", "x = x.sin()", "x = x.exp()", "x = x.tanh()", before[4]]
    page = show(edited(before, after))
    for code in ("x = x.relu()", "x = x.sin()"):
        page.locator(".listing span", has_text=f"model.py:5  {code}").locator("a").click()
        assert chosen(page) == [code]


def test_a_redacted_diff_sets_each_line_beside_the_one_with_its_nodes(show, edited):
    page = show(edited(PLAIN, LONGER), redact=True)
    rows = page.locator("#source tbody tr").evaluate_all(
        "rows => rows.map(row => [0, 1].map(n => +row.querySelector(`.side-${n}`)?.textContent||0))"
    )
    assert rows == [[2, 2], [0, 3], [3, 5], [4, 6], [5, 7], [6, 8]]


def test_lines_that_only_moved_are_no_change_of_memory(edited):
    text = str(edited(PLAIN, ["scale = 1", *PLAIN], memory=True))
    assert "on both sides" in text
    assert "Changes at the peak" not in text
