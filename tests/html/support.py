"""Programs to make reports of, and ways to read a page."""

from base64 import b64decode
from functools import cache
from xml.etree import ElementTree

import torch
from torch import nn

import graphscope as gs


class Block(nn.Module):
    def __init__(self, edited):
        super().__init__()
        self.up = nn.Linear(8, 32)
        self.down = nn.Linear(32, 8)
        self.edited = edited

    def forward(self, x):
        hidden = self.up(x).relu()
        if self.edited:
            hidden = hidden.sin()
        return x + self.down(hidden)


class Net(nn.Module):
    def __init__(self, edited=()):
        super().__init__()
        self.stem = nn.Linear(4, 8)
        self.blocks = nn.Sequential(*(Block(number in edited) for number in range(9)))
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x))).sum()


def recorded(model, run=None, **options):
    with gs.record(model, **options) as recording:
        (run() if run else model(torch.ones(3, 4))).backward()
    return recording


@cache
def net(*edited):
    torch.manual_seed(len(edited))
    return recorded(Net(edited), gradients=True)


def two_edits():
    return gs.diff(net(), net(2, 6))


def box(page, title):
    return page.get_by_role("treeitem", name=title, exact=True)


def face(page, title):
    return box(page, title).first.locator("> .face")


def selection(page):
    """The selected box's title, and what the panel says about it."""
    rows = page.locator("#inspector tr:not(.sides)").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    title = page.locator(".box.selected").get_attribute("aria-label")
    return {"title": title} | {name: " | ".join(values) for name, *values in rows}


def search(page, words):
    page.locator("#search").fill(words)
    page.locator("#search").press("Enter")
    return page.locator("#match-count").text_content()


def in_sight(page, selector):
    """Whether the middle of the first such element is on the screen, with nothing over it."""
    return page.locator(selector).first.evaluate("""part => {
        const { x, y, width, height } = part.getBoundingClientRect();
        return part.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


def resize(page, width, height=768):
    """Change the window's size, once the page has seen the old one, and wait for its response."""
    two_frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
    page.evaluate(two_frames)
    page.set_viewport_size({"width": width, "height": height})
    page.wait_for_function(f"innerWidth === {width} && innerHeight === {height}")
    page.evaluate(two_frames)


def style(locator, name):
    return locator.evaluate("(part, name) => getComputedStyle(part).getPropertyValue(name)", name)


def chart_texts(page, section):
    """Return the words in the chart of a section."""
    svg = b64decode(page.get_attribute(f"#{section} img", "src").partition(",")[2])
    return [
        text.text.strip()
        for text in ElementTree.fromstring(svg).iterfind(".//{*}text")
        if text.text
    ]


def page_data(page):
    return page.locator("#data").evaluate("data => JSON.parse(data.textContent)")
