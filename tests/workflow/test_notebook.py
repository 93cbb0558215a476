"""One notebook, run once in a real kernel."""

import json
import sys
from tempfile import TemporaryDirectory

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager

import graphscope as gs
from tests.cli.commands import PATIENCE

CELLS = {
    "imports": "import json, torch\nimport graphscope as gs",
    "model": """\
class Net(torch.nn.Module):
    def __init__(self, link):
        super().__init__()
        self.first, self.last, self.link = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1), link
    def forward(self, x):
        hidden = self.first(x).tanh()  # <b>bold</b>
        return self.last(self.link(hidden))""",
    "recording": """\
def run(link):
    model = Net(link)
    with gs.record() as rec:
        model(torch.ones(2, 4)).sum().backward()
    return rec
rec = run(lambda x: x)
rec""",
    "diff": "# With a sine.\ngs.diff(rec, run(lambda x: x.sin()))",
    "finding": "run(lambda x: torch.tensor(x.tolist())).findings[0]",
    "step": "rec.steps[0]",
    "print": "print(rec)",
    "make_dot": "gs.make_dot(Net(torch.relu)(torch.ones(4)))",
    "node": """\
node = next(node for node in rec.steps[0].nodes if node.op == "TanhBackward0")
rec.save("run.gscope")
print(json.dumps([str(node.location), node.line, node.source]))""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(folder):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with TemporaryDirectory() as sockets:  # The path of a socket must be short.
        # Jupyter picks ports long before the kernel opens them, and another test may take one.
        address = {} if sys.platform == "win32" else {"transport": "ipc", "ip": f"{sockets}/k"}
        nbclient.NotebookClient(
            notebook,
            AsyncKernelManager(kernel_name="python3", **address),
            allow_errors=True,  # A cell that raises fails only the tests that read it.
            startup_timeout=PATIENCE,
            iopub_timeout=PATIENCE,  # Output that comes later is dropped.
            resources={"metadata": {"path": folder}},
        ).execute(cleanup_kc=True)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def shown(cell_outputs):
    """A cell's one output: a warning or a failed formatter would be a second."""
    (output,) = cell_outputs
    assert output.output_type == "execute_result", output
    return output.data


@pytest.mark.parametrize("cell", ["recording", "step"])
def test_results_show_inline_with_their_picture_and_cell_lines(outputs, cell):
    html = shown(outputs[cell])["text/html"]
    assert "In[2]:6" in html
    assert "<svg" in html or "image/svg+xml" in html


def test_source_text_stays_text(outputs):
    html = shown(outputs["recording"])["text/html"]
    assert "&lt;b&gt;bold" in html
    assert "<b>bold" not in html


def test_a_diff_points_into_the_cell_that_made_the_edit(outputs):
    html = shown(outputs["diff"])["text/html"]
    assert "Sin" in html
    assert "In[4]:2" in html


def test_a_finding_points_into_its_cell(outputs):
    html = shown(outputs["finding"])["text/html"]
    assert "graph_cut" in html
    assert "In[5]:1" in html


def test_print_gives_plain_text(outputs):
    text = "".join(output.text for output in outputs["print"])
    assert "In[2]:6" in text
    assert "\x1b" not in text


def test_make_dot_shows_inline_with_or_without_a_system_graphviz(outputs):
    assert "AddmmBackward0" in shown(outputs["make_dot"])["image/svg+xml"]


def test_a_node_has_its_cell_line_and_text_also_after_the_kernel_is_gone(outputs, folder):
    expected = ["In[2]:6", 6, "hidden = self.first(x).tanh()  # <b>bold</b>"]
    assert json.loads("".join(output.text for output in outputs["node"])) == expected
    nodes = gs.load(folder / "run.gscope").steps[0].nodes
    node = next(node for node in nodes if node.op == "TanhBackward0")
    assert [str(node.location), node.line, node.source] == expected
