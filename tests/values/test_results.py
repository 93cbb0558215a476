"""Results that no loss depends on, and tensors that are filled in pieces."""

import ctypes
import operator

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import graphscope as gs
from tests.values.test_causes import between, network
from tests.values.variants import Apply


class Assign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, cache, place, value):
        cache.data[place], ctx.place = value, place
        return cache

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None, gradient[ctx.place]


def by_assignment(cache, place, value):
    cache[place] = value
    return cache


def by_copy(cache, place, value):
    cache[place].copy_(value)
    return cache


@pytest.mark.parametrize("write", [by_assignment, by_copy, Assign.apply])
def test_only_the_filled_part_of_a_cache_is_compared(write):
    def recorded(leftover, scale=1.0):
        torch.manual_seed(0)
        layer, x = nn.Linear(8, 8), torch.randn(6, 8)
        with gs.record(values=True) as recording:
            cache = torch.empty(4, 6, 8)
            ctypes.memset(cache.data_ptr(), leftover, cache.nbytes)
            for place in range(3):
                cache = write(cache, place, layer(x) * scale)
                x = cache[: place + 1].mean(0)
            x.square().sum().backward()
        return recording

    clean, dirty = recorded(0), recorded(0x39)
    values = dirty.steps[0].values
    whole = values.measured & values.shape.where(lambda shape: shape == (4, 6, 8))
    assert "output" not in {values.role[row] for row in whole.nonzero()[0]}
    assert gs.divergence(clean, dirty).found is False
    assert "* scale" in gs.divergence(clean, recorded(0x39, 1.01)).locations[0].source


@pytest.mark.parametrize("make", [torch.zeros, torch.empty])
@pytest.mark.parametrize("scale", [1.0, 1.5])
def test_a_result_that_is_filled_in_pieces_is_compared_whole(make, scale):
    def run(new):
        def filled(x):
            out = make(6, 8)
            for place, row in enumerate(x):
                out[place] = row * (scale if new and not place else 1.0)
            return out

        with torch.no_grad():
            network(Apply(filled))[:2](torch.randn(6, 8))

    assert between(run).found is (scale != 1)


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize("is_moved", [False, True])
def test_a_last_call_in_one_runs_model_is_a_difference_unless_the_other_makes_it_later(
    side, is_moved
):
    def run(new):
        has_it = new == (side == "new")
        model = nn.Sequential(network()[:2], nn.Softmax(-1) if has_it else nn.Identity())
        with torch.no_grad():
            output = model(torch.randn(6, 8))
            return output.softmax(-1) if is_moved and not has_it else output

    result = between(run)
    assert result.found is not is_moved
    assert is_moved or f"only {side} applies `softmax(" in result.explanation


def test_a_last_call_may_move_into_the_loss_of_a_run_that_also_evaluates():
    def run(new):
        model = nn.Sequential(network()[:2], nn.Identity() if new else nn.LogSoftmax(-1))
        loss_of, x = F.cross_entropy if new else F.nll_loss, torch.randn(6, 8)
        loss_of(model(x), torch.arange(6)).backward()
        with torch.no_grad():
            model(x + 1)

    assert between(run).found is False


def infer(model, *, rows=6, batches=1):
    x = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))[:rows]
    with torch.no_grad():
        return [model(batch) for batch in x.chunk(batches)]


@pytest.mark.parametrize(
    ("scale", "rows", "found"), [(1, 6, False), (1.001, 6, True), (1, 4, None)]
)
def test_inference_in_other_batches_is_compared_by_its_totals(scale, rows, found):
    def run(new):
        model = nn.Sequential(network(), Apply(lambda x: x * (scale if new else 1)))
        infer(model, **{"rows": rows, "batches": 2} if new else {})

    assert between(run).found is found


@pytest.mark.parametrize("is_changed", [False, True])
def test_what_inference_makes_of_its_results_is_compared_but_not_further_logging(is_changed):
    def run(new):
        (logits,) = infer(network()[:2])
        scaled = logits / (2 if new and is_changed else 3)
        scaled.softmax(-1).tolist()
        if new:
            logits.abs().max().item()

    result = between(run)
    assert result.found is is_changed
    assert not is_changed or result.locations[0].source.startswith("scaled = logits /")


@pytest.mark.parametrize(("last", "found"), [(torch.flipud, True), (torch.t, False)])
def test_a_result_in_another_order_differs_unless_its_shape_shows_another_layout(last, found):
    def run(new):
        infer(nn.Sequential(network()[:2], Apply(last) if new else nn.Identity()))

    assert between(run).found is found


def test_a_result_that_a_collective_may_still_be_writing_is_not_read(job):
    pending = []

    def reduced(x):
        pending.append(dist.all_reduce(x, async_op=True))
        return x

    with gs.record(values=True) as recording:
        infer(nn.Sequential(nn.Tanh(), Apply(reduced)))
        pending[0].wait()
    values = recording.steps[0].values
    assert "tanh" in values.op.tolist()
    assert "result" not in values.role.tolist()


@pytest.mark.parametrize("temperature", [1.0, 1.01])
def test_other_odds_differ_even_if_the_same_samples_are_drawn(temperature):
    def run(new):
        (logits,) = infer(network()[:2])
        odds = (logits / temperature).log_softmax(-1).exp() if new else logits.softmax(-1)
        samples.append(torch.multinomial(odds, 1).tolist())

    samples = []
    assert between(run).found is (temperature != 1)
    assert samples[0] == samples[1]


def test_the_line_before_is_that_of_the_call_which_was_replaced():
    def run(new):
        (scores,) = infer(nn.Sequential(network()[:2], nn.Sigmoid()))
        if new:  # noqa: SIM108
            classes = (scores > 0.55).float()
        else:
            classes = scores.round()
        classes.eq(torch.ones(6, 8)).sum()

    result = between(run)
    assert result.locations[0].source == "classes = (scores > 0.55).float()"
    assert result.before.source == "classes = scores.round()"


WRITES = {
    "method": lambda x: x.mul_(2),
    "operator": lambda x: operator.imul(x, 2),
    "power": lambda x: operator.ipow(x, 2),
    "floor": lambda x: operator.ifloordiv(x, 0.1),
    "item": lambda x: operator.setitem(x, x < 0, 1),
    "view": lambda x: x[1].add_(1),
    "flag": lambda x: nn.ReLU(inplace=True)(x),
    "out": lambda x: torch.add(x, 1, out=x),
    "outs": lambda x: torch.sort(x + 1, out=(x, torch.zeros(6, 8).long())),
    "filling": lambda x: nn.init.constant_(x, 1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_logged_in_inference_mode_as_it_is_without_gradients(name):
    def recorded(mode, write):
        model = nn.Sequential(network()[:2], Apply(lambda x: (write(x), x)[1]))
        with gs.record(values=True) as recording, mode():
            model(torch.randn(6, 8))
        return recording

    plain = recorded(torch.inference_mode, id)
    written, oracle = (recorded(m, WRITES[name]) for m in (torch.inference_mode, torch.no_grad))
    assert written.steps[0].values.op.tolist() == oracle.steps[0].values.op.tolist()
    assert gs.divergence(written, oracle).found is False
    assert gs.divergence(written, plain).found


def test_a_table_is_not_cleared_by_samples_that_came_out_the_same():
    def run(new):
        torch.manual_seed(0)
        embedding, head = nn.Embedding(8, 8), nn.Linear(8, 8)
        table = torch.linspace(1, 1.1 if new else 1.2, 8)
        model = nn.Sequential(embedding, Apply(lambda x: x * table), head)
        token = torch.zeros(1).long()
        with torch.no_grad():
            for _ in range(2):
                token = model(token).argmax(-1)

    result = between(run)
    assert "same inputs" not in result.explanation
    assert result.locations[0].source.startswith("table = ")


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (torch.exp, "one of its inputs has no equal in old"),
        (lambda x: x, "old applies `linspace(2, 3, 8)` and `minimum`, and new applies"),
    ],
)
def test_an_input_that_was_harmless_in_one_call_is_not_called_the_same_in_the_next(then, words):
    def run(new):
        limit = torch.linspace(2, 4 if new else 3, 8)
        infer(nn.Sequential(network()[:2], Apply(lambda x: then(x.minimum(limit)) * limit)))

    assert words in between(run).explanation


@pytest.mark.parametrize(("rows", "is_read"), [(1, False), (6, True)])
@pytest.mark.parametrize("value", [lambda row: 1.0, lambda row: row.sum(), lambda row: row])
def test_a_result_counts_as_filled_by_the_places_written_and_not_by_the_values_given(
    rows, is_read, value
):
    def filled(x):
        out = torch.empty(6, 8)
        for place in range(rows):
            out[place] = value(x[place])
        return out

    with gs.record(values=True) as recording:
        infer(nn.Sequential(nn.Tanh(), Apply(filled)))
    assert ("result" in recording.steps[0].values.role.tolist()) == is_read


def test_models_that_only_infer_are_not_said_to_have_identical_graphs():
    def recorded(activation):
        with gs.record(values=True) as recording:
            infer(nn.Sequential(nn.Linear(8, 8), activation))
        return recording

    report = " ".join(str(gs.diff(recorded(nn.ReLU()), recorded(nn.GELU()))).split())
    assert "Neither A nor B has a backward graph" in report
    assert "identical" not in report
