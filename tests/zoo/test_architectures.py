"""Each architecture is trained a few steps plainly, and again under `record()`."""

from contextlib import nullcontext
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
import torch

import graphscope as gs
from tests.support.programs import EVERYTHING
from tests.support.steady import made_up_node_times
from tests.zoo.architectures import ARCHITECTURES
from tests.zoo.bits import bits, random_state, seed_everything

STEPS = 3


class Run(NamedTuple):
    steps: list[dict]
    weights: dict
    idle: list[set[str]]
    """For each step, the trainable parameters that got no gradient."""
    recording: gs.Recording | None


class Runs(NamedTuple):
    plain: Run
    recorded: Run
    again: Run
    """Recorded with every option."""


def train(build, options=None):
    seed_everything(0)
    model, batch = build()
    trainable = {name: p for name, p in model.train().named_parameters() if p.requires_grad}
    optimizer = torch.optim.AdamW(trainable.values(), lr=1e-3)
    steps = []
    with nullcontext() if options is None else gs.record(model, **options) as recording:
        for _ in range(STEPS):
            optimizer.zero_grad()
            outputs = model(**batch())
            outputs["loss"].backward()
            norm = torch.nn.utils.clip_grad_norm_(trainable.values(), 1.0)
            optimizer.step()
            steps.append(
                {
                    "outputs": bits(outputs),
                    "gradients": {
                        n: bits(p.grad) for n, p in trainable.items() if p.grad is not None
                    },
                    "random state": random_state(),
                    "norm": norm.item(),
                }
            )
    idle = [set(trainable) - set(step["gradients"]) for step in steps]
    return Run(steps, bits(model.state_dict()), idle, recording)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def runs(request):
    torch.set_num_threads(1)
    build = ARCHITECTURES[request.param]
    with made_up_node_times():
        return Runs(train(build), train(build, {}), train(build, EVERYTHING))


def test_outputs_gradients_weights_and_random_state_are_bit_identical(runs):
    assert all(step["gradients"] for step in runs.plain.steps)
    for run in (runs.recorded, runs.again):
        for recorded, plain in zip(run.steps, runs.plain.steps, strict=True):
            for part in plain:
                assert recorded[part] == plain[part], part
        assert run.weights == runs.plain.weights


def test_each_step_is_recorded_with_every_parameter_that_got_a_gradient(runs):
    for run in (runs.recorded, runs.again):
        assert (run.recording.incomplete, run.recording.lost) == (None, ())
        assert len(run.recording.steps) == STEPS
        for step, plain in zip(run.recording.steps, runs.plain.steps, strict=True):
            assert {node.parameter for node in step.nodes} >= set(plain["gradients"])


def test_no_finding_is_false(runs):
    """The plain run says what is true.

    DINOv2 never uses its mask token, experts sit steps out, and ViT-MAE normalises rows of zeros.
    """
    always, sometimes = set.intersection(*runs.plain.idle), set.union(*runs.plain.idle)

    def is_true(finding):
        if (finding.kind, finding.severity) == ("exploding_gradient", "note"):
            return runs.plain.steps[finding.step]["norm"] > 1000
        named, idle = set(finding.parameters), sometimes if finding.severity == "note" else always
        return finding.kind == "unused_parameter" and named and named <= idle

    for run in (runs.recorded, runs.again):
        assert not [str(finding) for finding in run.recording.findings if not is_true(finding)]


def test_99_percent_of_op_nodes_have_a_module_and_a_line(runs):
    for step in (*runs.recorded.recording.steps, *runs.again.recording.steps):
        ops = [node for node in step.nodes if node.op != "AccumulateGrad"]
        unplaced = [node for node in ops if node.module is None or node.line is None]
        assert len(unplaced) <= 0.01 * len(ops), unplaced


def test_two_identical_runs_diff_as_identical(runs):
    for one, other in zip(runs.recorded.recording.steps, runs.again.recording.steps, strict=True):
        difference = gs.diff(one, other)
        assert difference.identical, str(difference)
        assert one.fingerprint == other.fingerprint


def test_the_picture_is_drawn(runs, tmp_path):
    picture = ElementTree.parse(runs.recorded.recording.save(tmp_path / "step.svg"))
    kinds = [group.get("class", "").split()[:1] for group in picture.findall(".//{*}g")]
    assert kinds.count(["node"]) >= 3
    assert kinds.count(["edge"]) >= 2
