"""What printed tables hold, and whether they say where their figures come from."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._compare.statistics import judge
from graphscope._data.modules import ModuleCalls
from graphscope._render.document import Summary


def two_lines(batch=1):
    model = nn.ModuleDict({"first": nn.Tanh(), "second": nn.Sigmoid()})
    with gs.record(model) as recording:
        hidden = model["first"](torch.ones(batch, requires_grad=True))
        output = model["second"](hidden)
        output.backward(torch.ones(batch))
    return recording.steps[0]


def timed(step, index, first, second):
    """The step with made-up milliseconds for its two lines, the same forward and backward."""
    times = {"TanhBackward0": first / 1e3, "SigmoidBackward0": second / 1e3}
    seconds = np.array([times.get(node.op, 0) for node in step.nodes])
    calls = {"first": ModuleCalls("Tanh", 1, first / 1e3), "second": ModuleCalls("S", 1, 0)}
    nodes = replace(step.nodes, measures=replace(step.nodes.measures, seconds=seconds))
    totals = dict.fromkeys(("forward_seconds", "backward_seconds"), seconds.sum())
    return replace(step, index=index, nodes=nodes, module_calls=calls, **totals)


def table(result, title):
    """Its whole title, and its rows as cells."""
    block = next(part for part in str(result).split("\n\n") if part.startswith(title))
    heading, *rows = block.splitlines()
    return heading, [re.split(r"\s{2,}", row.strip()) for row in rows]


def test_times_are_medians_over_the_steps_of_the_last_graph():
    step = two_lines()
    steps = [timed(two_lines(batch=2), 0, 500, 500)]
    steps += [timed(step, *each) for each in [(1, 6, 1), (2, 5, 2), (3, 9, 90)]]
    recording = gs.Recording(steps)
    heading, (_, *rows) = table(recording, "Slowest lines")
    assert heading == "Slowest lines, median of 3 steps"
    assert [row[:2] for row in rows] == [["6 ms", "75%"], ["2 ms", "25%"]]
    _, (_, slowest, *_) = table(recording, "Slowest modules")
    assert (slowest[0], slowest[1], slowest[4]) == ("6 ms", "6 ms", "first")
    assert re.search(r"Step 3: .*backward 99 ms.*\nMedian of the 3 .*backward 7 ms", str(recording))


def test_figures_from_one_step_name_it():
    before, after = (timed(two_lines(), index, index, 1) for index in (4, 7))
    assert table(before, "Slowest lines")[0] == "Slowest lines in step 4"
    diff = gs.diff(before, after)
    assert "From A (step 4) to B (step 7): backward 5 ms → 8 ms" in str(diff)
    assert table(diff, "Largest changes")[1][0][:2] == ["A (step 4)", "B (step 7)"]


def test_a_diff_of_recordings_compares_medians():
    step = two_lines()
    before = gs.Recording([timed(step, n, 5, 1) for n in range(3)])
    after = gs.Recording([timed(step, n, 7, second) for n, second in enumerate([1, 1, 90])])
    _, (header, row) = table(gs.diff(before, after), "Largest changes")
    assert header[:2] == ["A (median of 3 steps)", "B (median of 3 steps)"]
    assert row[:3] == ["5 ms", "7 ms", "+2 ms"]


def test_each_growth_rate_has_a_column_with_its_name():
    def outer(x):
        return x[:, None] * x

    def arguments(size):
        return (torch.ones(size),)

    result = gs.compare_closures({"outer": outer}, arguments, sizes=(100, 200), seconds=0.05)
    rates = dict(zip(*table(result, "Growth with the size")[1], strict=True))
    assert (rates["nodes created"], rates["bytes allocated"]) == ("n^0.0", "n^2.0")
    assert "Growth with" not in str(
        gs.compare_closures({"f": outer}, arguments, (5,), seconds=0.05)
    )


def test_typical_times_agree_with_their_ratio_when_the_machine_drifts():
    first = [1.0] * 15 + [2.0] * 16
    second = [1.2] * 15 + [1.2] + [2.4] * 15
    timing = judge(first, second, block=1)
    assert timing.verdict == "slower"
    assert np.isclose(timing.seconds[1] / timing.seconds[0], timing.ratio)


def test_markdown_sets_names_as_code(tmp_path):
    finding = gs.Finding("graph_cut", "warning", "`a_*b` and ``c`` get <nothing>", "")
    text = finding.save(tmp_path / "finding.md").read_text()
    assert r"`a_*b` and \`\`c\`\` get &lt;nothing&gt;" in text


def test_a_recordings_picture_has_the_medians_too(tmp_path):
    step = two_lines()
    recording = gs.Recording([timed(step, n, 5, second) for n, second in enumerate([2, 2, 90])])
    drawn = recording.save(tmp_path / "a.dot").read_text("utf-8")
    assert ">2 ms<" in drawn
    assert "90 ms" not in drawn


@pytest.mark.parametrize("option", ["memory", "values", "forward"])
def test_a_summary_has_tables_of_times_only_if_the_recording_is_about_time(option):
    model = torch.nn.Linear(2, 2)
    with gs.record(**{option: True}) as rec:
        model(torch.ones(2)).sum().backward()
    assert "Slowest lines in step 0" in str(rec)
    assert ("Slowest lines in step 0" in str(Summary(rec)).splitlines()) == (option == "forward")
