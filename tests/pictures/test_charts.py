"""Charts put each figure where its axes say, and leave the user's text and settings alone."""

import math
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from torch import nn

import graphscope as gs
from graphscope._data.divergence import Divergence, Gap
from graphscope._render.chart import GREY, RED, Chart, label_axis
from graphscope._render.charts.lines import Line, plot_lines
from graphscope._render.pictures import picture
from tests.pictures.support import SVG, step_through

GAPS = (
    Gap("forward", 0, 1e-8, "linear", False),
    Gap("forward", 1, 1e-3, "gelu", True),
    Gap("forward", 2, 0.2, "norm", True),
)
PARTED = Divergence(True, 0, "forward", size=1e-3, gaps=GAPS)


def first_plot(result):
    axes = Figure().add_subplot()
    picture(result).plots[0](axes)
    return axes


def chart_of(name, heights):
    def draw(axes):
        plot_lines(axes, [Line(name, range(len(heights)), heights)])
        label_axis(axes.yaxis, "time", log=True)

    return Chart(name, [draw], [name])


def test_gaps_beyond_rounding_are_red_and_the_blamed_one_is_marked():
    axes = first_plot(PARTED)
    [bars], [marker] = axes.collections, axes.lines
    assert [to_hex(color) for color in bars.get_colors()] == [GREY, RED, RED]
    assert [top for _, (_, top) in bars.get_segments()] == pytest.approx([1e-8, 1e-3, 0.2])
    assert list(marker.get_xdata()) == [1]


def test_a_heatmap_holds_the_norm_of_each_layer():
    step = step_through(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1)), gradients=True)
    flow = gs.Recording([step]).gradient_flow()
    norms = [layer.gradient_norms for layer in flow.layers]
    assert np.allclose(10 ** first_plot(flow).images[0].get_array(), norms)


@pytest.mark.filterwarnings("error")
def test_names_stay_text_whatever_the_users_settings():
    name, had_pyplot = r"_a < $\\b$ & 层", "matplotlib.pyplot" in sys.modules
    with matplotlib.rc_context({"text.usetex": True}):
        svg = chart_of(name, [1, 4]).image("svg")
        assert matplotlib.rcParams["text.usetex"]
    texts = [(text.text or "").strip() for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]
    assert texts.count(name) == 3
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("heights", [[], [1], [math.nan, math.nan], [math.nan, 5]])
def test_a_logarithmic_axis_survives_having_little_to_show(heights):
    assert b"time (log scale)" in chart_of("f", heights).image("svg")


def test_a_chart_saves_as_an_image_but_has_no_dot_source(tmp_path):
    assert PARTED.save(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert PARTED.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "same values" in Divergence(False).save(tmp_path / "same.svg").read_text("utf-8")
    with pytest.raises(ValueError, match="no DOT source"):
        PARTED.save(tmp_path / "a.dot")
