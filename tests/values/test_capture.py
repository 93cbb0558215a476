"""What `values=True` records."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import graphscope as gs
from graphscope._capture.sums import sums_of


def totals(tensor):
    x = tensor.detach().double().numpy()
    return [x.sum(), abs(x).sum(), (x * x).sum(), (x * abs(x)).sum()]


def row_of(values, **wanted):
    rows = range(len(values))
    return [r for r in rows if all(getattr(values, k)[r] == v for k, v in wanted.items())][-1]


def train(steps=2):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(6, 4)).square().mean().backward()
        optimizer.step()
    return model


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1),
        lambda x: x[:, ::2, 3:],
        lambda x: x[:1, :1].expand(3, 2000, -1),
        lambda x: x[0, 0, 0],
        lambda x: x.bfloat16(),
        lambda x: x > 0,
    ],
)
def test_totals_are_those_of_numpy_in_any_layout(view):
    torch.manual_seed(0)
    tensor = view(torch.randn(3, 500, 70)).float()
    with torch.autocast("cpu"):
        sums = sums_of(tensor)
    np.testing.assert_allclose(sums.totals, totals(tensor), rtol=1e-10)
    assert torch.equal(sums.projections, sums_of(tensor.contiguous()).projections)


def test_entries_hold_the_sums_of_weights_buffers_gradients_and_updates():
    before = train(steps=1)
    with gs.record(values=True) as rec:
        model = train()
    values, weight = rec.steps[1].values, model[0].weight
    for role, name, tensor in [
        ("weight", "0.weight", before[0].weight),
        ("applied", "0.weight", weight.grad),
        ("change", "0.weight", weight - before[0].weight),
        ("updated", "0.weight", weight),
        ("buffer", "1.running_var", before[1].running_var),
        ("state", "1.running_var", model[1].running_var),
    ]:
        row = row_of(values, role=role, name=name)
        np.testing.assert_allclose(values.sums[row, :4], totals(tensor), rtol=1e-9)
        assert values.update[row] == 1
    assert rec.steps[0].nodes[0].gradient_norm is not None


def test_an_output_knows_its_line_module_inputs_and_node():
    model = nn.Sequential(nn.Linear(2, 2))
    x = torch.tensor([[1.0, torch.nan]])
    with gs.record(model, values=True) as rec:
        model(x).sum().backward()
    step = rec.steps[0]
    values = step.values
    row = row_of(values, role="output", op="linear")
    assert (values.module[row], values.location[row].source) == ("0", "model(x).sum().backward()")
    assert [values.role[r] for r in values.inputs(row)] == ["data", "weight", "weight"]
    assert [values.has_nan[r] for r in values.inputs(row)] == [True, False, False]
    assert step.nodes[values.node[row]].op == "AddmmBackward0"


def test_memory_that_was_never_filled_is_not_measured():
    with gs.record(values=True) as rec:
        out = torch.empty(2, 3)
        out[0].copy_(torch.ones(3))
        out[1] = 2.0
        (out * torch.ones(3, requires_grad=True)).sum().backward()
    values = rec.steps[0].values
    whole = (values.shape.where(lambda shape: shape == (2, 3))) & values.measured
    assert set(values.sums[whole & values.role.where(lambda r: r == "output"), 0]) == {9}


def test_results_and_random_state_are_unchanged():
    plain, state = train().state_dict(), torch.get_rng_state()
    with gs.record(values=True) as rec:
        watched = train().state_dict()
    assert not rec.lost
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(plain[name], watched[name]) for name in plain)


def test_no_tensor_is_kept():
    with gs.record(values=True):
        references = [weakref.ref(tensor) for tensor in train().state_dict(keep_vars=True).values()]
        gc.collect()
        assert not any(reference() is not None for reference in references)


def test_values_are_saved_unless_redacted(tmp_path):
    with gs.record(values=True) as rec:
        train()
    loaded = gs.load(rec.save(tmp_path / "run.gscope"))
    assert np.array_equal(loaded.steps[1].values.sums, rec.steps[1].values.sums)
    assert gs.load(rec.save(tmp_path / "run.gscope", redact=True)).steps[1].values is None
    rec.save(tmp_path / "run.json")


def test_values_need_the_forward_pass():
    with pytest.raises(ValueError, match="forward=True"):
        gs.record(values=True, forward=False)


def test_a_large_table_is_not_read_for_a_few_rows():
    table = torch.ones(70_000, 2)
    with gs.record(values=True) as rec:
        table[3] = 2.0
        nn.Linear(2, 1)(table[torch.arange(4)]).sum().backward()
    values = rec.steps[0].values
    assert not values.measured[values.shape.where(lambda shape: shape == table.shape)].any()
    assert values.sums[row_of(values, role="output", shape=(4, 2)), 0] == 10


def test_a_large_weight_is_not_copied_and_its_update_has_exact_projections():
    weight = nn.Parameter(torch.randn(300, 200).T)
    before, optimizer = weight.detach().clone(), torch.optim.SGD([weight], 0.1)
    largest = []

    def look(*_):
        tensors = (t for t in gc.get_objects() if type(t) is torch.Tensor)
        largest.append(sum(t.shape == weight.shape for t in tensors))

    optimizer.register_step_post_hook(look)
    weight.square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    before.copy_(weight.detach())
    with gs.record(values=True) as rec:
        weight.square().sum().backward()
        optimizer.step()
    values = rec.steps[0].values
    change, exact = values.sums[row_of(values, role="change")], sums_of(weight.detach() - before)
    np.testing.assert_allclose(change[4:], exact.projections)
    np.testing.assert_allclose(change[1:3], exact.totals[1:3], rtol=0.15)
    assert largest[1] == largest[0]


@pytest.mark.parametrize(
    ("steps", "scale", "found"), [(1, 1, None), (1, 2, None), (3, 1, False), (3, 2, True)]
)
def test_a_step_whose_log_is_full_is_the_same_only_if_later_ones_are(
    steps, scale, found, monkeypatch
):
    def train(scale):
        data = torch.stack([torch.ones(4) * row / 200 for row in range(200)])
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(steps):
            optimizer.zero_grad()
            (model(data) * scale).square().mean().backward()
            optimizer.step()

    monkeypatch.setattr("graphscope._capture.values.forward.MOST_ENTRIES", 300)
    result = gs.divergence(lambda: train(1), lambda: train(scale))
    assert result.found is found, str(result)
    assert "Values were kept for only the first 300 tensors of step 0." in result.notes


def test_runs_on_the_meta_device_are_not_called_the_same():
    def train(scale):
        model = nn.Linear(4, 4).to("meta")
        (model(torch.randn(2, 4).to("meta")) * scale).sum().backward()

    result = gs.divergence(lambda: train(1), lambda: train(2))
    assert result.found is None
    assert "can be read" in result.explanation


def test_a_value_that_cannot_be_read_is_a_note(monkeypatch):
    def lacking(*_):
        raise NotImplementedError("not implemented for this device")

    monkeypatch.setattr(torch.Tensor, "index_select", lacking)
    with gs.record(values=True) as rec:
        nn.Linear(64, 64)(torch.ones(2, 64)).sum().backward()
    assert "Some values could not be read: float32 on cpu." in rec.steps[0].notes
    assert "could not be read" in str(gs.divergence(rec, rec))
