"""The manual's code runs, its links lead somewhere, and its reference names the whole interface."""

import re
from pathlib import Path

import pytest

import graphscope as gs
from tests.support.forked import run_forked

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# What the page's code prints, with … for what varies.
OUTPUT = re.compile(r"^```output\n(.*?)^```$", re.DOTALL | re.MULTILINE)
ANY_BLOCK = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return ANY_BLOCK.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run(script, folder):
    code, out, err = run_forked(script, folder)
    assert code == 0, err
    assert "the recording is incomplete" not in err
    return out


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(text_of(page))], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs_as_one_script_and_prints_its_samples(page, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("\n".join(CODE.findall(text_of(page))), encoding="utf-8")
    printed = run(script, tmp_path)
    for sample in OUTPUT.findall(text_of(page)):
        assert re.search(".*".join(map(re.escape, sample.split("…"))), printed), printed


@pytest.mark.parametrize(
    "name",
    # The examples that download or compile a model have tests of their own.
    sorted(
        path.stem
        for path in (ROOT / "examples").glob("*.py")
        if "distilgpt2" not in path.stem and path.stem != "graph_break"
    ),
)
def test_an_example_runs_and_prints_its_answer(name, tmp_path):
    assert run(ROOT / "examples" / f"{name}.py", tmp_path).strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [anchor for path, anchor in targets if anchor and anchor not in anchors_of(path)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(PAGES[0])] == []


def test_the_reference_names_everything_that_is_public():
    types = (gs.Recording, gs.Step, gs.Node, gs.Finding, gs.Location)
    attributes = [name for kind in types for name in (*dir(kind), *kind.__annotations__)]
    public = {*gs.__all__, *gs.testing.__all__, *(n for n in attributes if not n.startswith("_"))}
    assert public - set(re.findall(r"\w+", text_of(ROOT / "docs" / "api.md"))) == set()
