"""Predictions and plans, against the profiler with the checkpoints really applied."""

import random
import time
from itertools import combinations

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.memory.support import ROWS, WIDTH, Block, Net, memory_of, recorded, training
from tests.support.allocations import checkpointed, profiled_rise

BLOCKS = [f"blocks.{number}" for number in range(4)]


def real_peak(model, step, memory, paths):
    with checkpointed(model, paths):
        return memory.start_bytes + profiled_rise(step)


class Stored(Block):
    """The program holds its hidden tensor too, so a checkpoint cannot free that."""

    def __init__(self, kept):
        super().__init__()
        self.kept = kept

    def forward(self, x):
        self.kept.setdefault(id(self), (hidden := self.up(x).exp()).detach())
        return self.down(hidden.sin())


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        return self.first(self.second(x=self.first(x + 1))).tanh()


@pytest.mark.parametrize("block", [Block, Nested])
def test_random_sets_of_modules_are_predicted(block):
    model, step = training(Net(3, block))
    memory, chance = memory_of(model, step), random.Random(0)
    for count in (1, 2, 3, 5, 8):
        paths = chance.sample(list(memory.modules), count)
        prediction = memory.if_checkpointed(paths)
        real = real_peak(model, step, memory, paths)
        assert prediction.peak_bytes == pytest.approx(real, rel=0.02), paths
        assert sum(holder.bytes for holder in prediction.at_peak) == prediction.peak_bytes


def test_a_tensor_that_the_program_keeps_is_not_saved_by_a_checkpoint():
    kept = {}
    model, train = training(Net(4, lambda: Stored(kept)))

    def step():
        train()
        kept.clear()

    kept.clear()
    memory = memory_of(model, step)
    real = real_peak(model, step, memory, BLOCKS)
    assert memory.if_checkpointed(BLOCKS).peak_bytes == pytest.approx(real, rel=0.02)


def test_no_checkpoints_change_nothing():
    memory = memory_of(*training())
    prediction = memory.if_checkpointed([])
    assert (prediction.peak_bytes, prediction.added_seconds) == (memory.peak_bytes, 0)
    assert prediction.at_peak == memory.at_peak


def test_the_added_time_is_that_of_the_call_up_to_its_last_saved_tensor():
    class Slow(Block):
        def forward(self, x):
            hidden = self.up(x)
            time.sleep(0.02)
            out = self.down(hidden.sin())
            times.append(time.perf_counter())
            time.sleep(0.1)
            return out

    def step():
        times.append(time.perf_counter())
        model(torch.ones(ROWS, WIDTH)).backward()

    model, times = Net(1, Slow), []
    added = memory_of(model, step).if_checkpointed("blocks.0").added_seconds
    assert 0.02 < added < times[-1] - times[-2]


def test_a_plans_code_makes_the_step_fit_and_none_of_it_is_spare():
    model, step = training(adam=True)
    memory = memory_of(model, step)
    plan = memory.plan(budget := 0.75 * memory.peak_bytes)
    assert plan.fits
    assert plan.code.strip() in str(plan)
    for fewer in combinations(plan.paths, len(plan.paths) - 1):
        assert memory.if_checkpointed(fewer).peak_bytes > budget
    exec(plan.code, {"model": model})
    assert memory.start_bytes + profiled_rise(step) <= budget


def test_a_budget_that_is_met_needs_nothing():
    memory = memory_of(*training())
    plan = memory.plan(memory.peak_bytes)
    assert (plan.fits, plan.paths, plan.code) == (True, (), "")
    assert "already fits" in str(plan)


def test_a_budget_out_of_reach_names_what_dominates():
    model = nn.Sequential(nn.Linear(WIDTH, 1000), nn.Linear(1000, 1000), nn.Linear(1000, WIDTH))
    plan = memory_of(*training(model.append(Net(1)), adam=True)).plan(1e6)
    assert not plan.fits
    assert plan.peak_bytes > 1e6
    assert "cannot get this step down to 1 MB" in str(plan)
    assert "of that is optimizer state" in str(plan)


def test_a_budget_out_of_reach_names_a_line_that_dominates():
    model, x = Net(1), torch.ones(ROWS, WIDTH)

    def step():
        table = torch.zeros(10**6)
        (model(x) + table[0]).backward()

    plan = memory_of(model, step).plan(1e6)
    assert f"most of it from {plan.at_peak[0].location}." in str(plan)
    assert plan.at_peak[0].location.source == "table = torch.zeros(10**6)"


def test_a_module_whose_argument_is_overwritten_is_never_planned():
    def block():
        return nn.Sequential(nn.ReLU(inplace=True), Block(), nn.Linear(WIDTH, WIDTH))

    model, step = training(nn.Sequential(nn.Linear(WIDTH, WIDTH), Net(3, block)))
    memory = memory_of(model, step)
    assert "would fail" in str(memory.if_checkpointed("1.blocks.0"))
    with pytest.raises(RuntimeError, match="inplace"):
        real_peak(model, step, memory, ["1.blocks.0"])
    plan = memory.plan(0)
    assert real_peak(model, step, memory, plan.paths) < 0.8 * memory.peak_bytes


def test_the_lowest_plan_for_torchs_own_attention_runs():
    layers = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH) for _ in range(2))
    model, step = training(nn.Sequential(*layers, Net(0)))
    memory = memory_of(model, step)
    plan = memory.plan(0)
    assert real_peak(model, step, memory, plan.paths) == pytest.approx(plan.peak_bytes, rel=0.02)


def test_the_inside_of_an_existing_checkpoint_is_said_to_be_unseen():
    model, step = training()
    with checkpointed(model, ["blocks.0"]):
        memory = memory_of(model, step)
    assert "No saving is predicted for `blocks.0.up`" in str(memory.if_checkpointed("blocks.0.up"))


def test_hooks_that_a_rerun_escapes_are_pointed_out():
    model, step = training()
    assert not memory_of(model, step).if_checkpointed("").notes

    def halved():
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
            step()

    memory = memory_of(model, halved)
    prediction = memory.if_checkpointed("")
    assert prediction.peak_bytes < real_peak(model, halved, memory, [""])
    assert "may be too low: saved-tensor hooks" in str(prediction)


def test_an_argument_that_a_rerun_might_change_is_pointed_out():
    class Cache:
        pass

    class Cached(Block):
        def forward(self, x, cache):
            return super().forward(x)

    model = Cached()
    memory = memory_of(model, lambda: model(torch.ones(WIDTH), cache=Cache()).sum().backward())
    assert "passed a Cache" in str(memory.if_checkpointed(""))
    assert "passed a" not in str(memory.if_checkpointed("up"))


@pytest.mark.parametrize(
    ("path", "hint"), [("block.1", "Did you mean 'blocks.1'"), ("blocks", "'blocks.0', 'blocks.1'")]
)
def test_an_unknown_path_gets_near_matches(path, hint):
    with pytest.raises(ValueError, match=hint):
        memory_of(*training()).if_checkpointed([path])


def test_bad_arguments_are_named():
    model, step = training()
    memory = memory_of(model, step)
    with pytest.raises(TypeError, match="go by their paths"):
        memory.if_checkpointed(model.blocks)
    with pytest.raises(TypeError, match="must be a number"):
        memory.plan("8 GB")
    with pytest.raises(ValueError, match="not negative"):
        memory.plan(float("nan"))


def test_a_retained_graph_shows_no_release_and_is_refused():
    model = Net()
    memory = memory_of(model, lambda: model(torch.ones(WIDTH)).backward(retain_graph=True))
    with pytest.raises(ValueError, match="retain_graph"):
        memory.if_checkpointed(BLOCKS)


def test_a_saved_recording_predicts_the_same(tmp_path):
    recording = recorded(*training())
    loaded = gs.load(recording.save(tmp_path / "run.gscope"))
    own, read = (each.steps[0].memory.plan(1e6) for each in (recording, loaded))
    assert own == read
    assert own.paths
