"""A program on each side of the thresholds that decide whether a rule speaks."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import graphscope as gs
from graphscope._data.facts import LoneView, Recompilation
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._findings import findings
from tests.findings.test_costs import timed

HERE = Location("train.py", 1)


def severities(found, kind):
    return [finding.severity for finding in found if finding.kind == kind]


def train(loss_of, steps=4, clip=None, kind=torch.optim.SGD, rate=1e-13, forward=True):
    """The layers start as the identity and hardly move, so each gain is what the test spells."""
    layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(8))
    for layer in layers:
        nn.init.eye_(layer.weight)
        nn.init.zeros_(layer.bias)
    optimizer = kind(layers.parameters(), rate)
    with gs.record(layers, gradients=True, forward=forward) as rec:
        for step in range(steps):
            optimizer.zero_grad()
            loss_of(layers, torch.tensor([[1.0, 2.0], [3.0, 5.0]]), step).backward()
            if clip:
                nn.utils.clip_grad_norm_(layers.parameters(), clip)
            optimizer.step()
    return rec.findings


def grown(gain):
    return lambda m, x, step: m[1](m[0](x) * gain(step)).sum()


@pytest.mark.parametrize(
    ("gain", "steps", "expected"),
    [
        (lambda step: 3e3, 4, []),
        (lambda step: 3e4, 4, ["warning"]),
        (lambda step: 3e7 if step == 0 else 1, 4, ["note"]),
        (lambda step: 3e8 if step == 0 else 1, 4, ["warning"]),
        (lambda step: 3e4 if step < 2 else 1, 12, ["note"]),
        (lambda step: 3e4 if step < 3 else 1, 12, ["warning"]),
    ],
)
def test_how_much_growth_for_how_long_is_an_explosion(gain, steps, expected):
    assert severities(train(grown(gain), steps), "exploding_gradient") == expected


@pytest.mark.parametrize(("scale", "expected"), [(3e-3, []), (3e-2, ["warning"])])
@pytest.mark.parametrize("unit", [1, 1000])
def test_growth_that_only_undoes_small_data_is_none(scale, expected, unit):
    found = train(lambda m, x, _: m[1](fn.linear(x * scale, m[0].weight) * 3e4).sum() * unit)
    assert severities(found, "exploding_gradient") == expected


@pytest.mark.parametrize(
    ("factor", "steps", "expected"), [(50, 4, []), (500, 4, ["warning"]), (500, 2, [])]
)
@pytest.mark.parametrize("forward", [True, False])
def test_how_far_one_gradient_must_crowd_out_the_rest(factor, steps, expected, forward):
    def loss_of(m, x, _):
        return m[0](x).sum() + fn.linear(x * factor, m[1].weight).sum()

    found = train(loss_of, steps, clip=1, forward=forward)
    assert severities(found, "exploding_gradient") == expected
    assert not severities(found, "update_order")


@pytest.mark.parametrize(("level", "expected"), [(-11, []), (-14, ["warning"])])
def test_how_deep_a_sigmoid_must_be_saturated(level, expected):
    def loss_of(m, x, _):
        return m[1](x + (m[0](x / 10) + level).sigmoid()).sum()

    assert severities(train(loss_of), "dead_gradient") == expected


@pytest.mark.parametrize(("depth", "expected"), [(5, []), (7, ["warning"])])
def test_over_how_many_layers_a_gradient_must_fade(depth, expected):
    def loss_of(m, x, _):
        for layer in m[:depth]:
            x = (layer(x) - 3).sigmoid()
        return (x + m[7](torch.ones(2))).sum()

    assert severities(train(loss_of), "dead_gradient") == expected


@pytest.mark.parametrize(("rate", "expected"), [(1e-3, ["note"]), (1e-5, ["warning"])])
def test_a_faded_gradient_is_a_note_if_the_optimizer_makes_up_for_it(rate, expected):
    def loss_of(m, x, _):
        for layer in m[:7]:
            x = layer(x) / 11
        return (x + m[7](torch.ones(2))).sum()

    found = train(loss_of, kind=torch.optim.Adam, rate=rate / 2)
    assert severities(found, "dead_gradient") == expected


@pytest.mark.parametrize(("first", "expected"), [(3, ["warning"]), (6, [])])
@pytest.mark.parametrize("is_activation", [True, False])
def test_only_an_activation_can_die_later_and_must_stay_dead(first, expected, is_activation):
    def loss_of(m, x, step):
        dead = m[0](x * (1 if step < first else -1))
        hidden = dead.relu() if is_activation else (dead + 0).relu()
        return m[1](hidden).sum() if is_activation else m[1](x).sum() + hidden.sum()

    assert severities(train(loss_of, 10), "dead_gradient") == expected * is_activation


@pytest.mark.parametrize(("spread", "expected"), [(3e-6, []), (3e-8, ["warning"])])
def test_a_batch_norm_may_raise_the_gradient_further(spread, expected):
    def loss_of(m, x, _):
        tiny = fn.linear(torch.cat([x, x[:1] * 7]), m[0].weight)
        tiny = tiny - tiny.detach() + spread * tiny.detach()
        normal = fn.batch_norm(tiny, None, None, training=True, eps=1e-30)
        return m[1](normal).pow(3).sum()

    assert severities(train(loss_of, rate=0.0), "exploding_gradient") == expected


@pytest.mark.parametrize(("level", "expected"), [(-8.5, []), (-10.5, ["warning"])])
def test_how_much_of_a_faint_gradient_one_node_must_have_lost(level, expected):
    def loss_of(m, x, _):
        return m[1](x + (m[0](x / 10) + level).sigmoid() / 100).sum()

    assert severities(train(loss_of), "dead_gradient") == expected


def test_two_small_slopes_among_many_sound_layers_are_no_fading():
    def loss_of(m, x, _):
        for number, layer in enumerate(m[:7]):
            x = (layer(x / 10) - 8).sigmoid() if number in (2, 4) else layer(x)
        return (x + m[7](torch.ones(2))).sum()

    assert not severities(train(loss_of), "dead_gradient")


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda m, x: m[0](x).relu().mean(), ["warning"]),
        (lambda m, x: m[1](fn.hardtanh(m[0](x) + 2, 0, 9)).sum(), ["warning"]),
        (lambda m, x: m[1](m[0](x) * (x > 0)).sum(), []),
    ],
)
def test_which_operations_can_die_in_training(loss_of, expected):
    found = train(lambda m, x, step: loss_of(m, x if step < 2 else -9 * x), 8)
    assert severities(found, "dead_gradient") == expected


def test_a_row_that_is_never_picked_is_not_dead():
    found = train(lambda m, x, _: torch.stack([m[0](x).sin(), m[1](x)])[1].sum())
    assert not severities(found, "dead_gradient")


def test_a_norm_whose_tiny_gain_learns_will_let_gradient_through():
    def loss_of(m, x, _):
        wide = torch.cat([m[0](x), x.square()], 1)
        gain = torch.cat([m[2].bias, m[3].bias]) + 1e-9
        return (fn.layer_norm(wide, (4,), gain) * torch.arange(4)).sum() + m[1](x).sum()

    assert not severities(train(loss_of), "dead_gradient")


def test_a_bias_that_cancels_in_a_difference_is_not_dead():
    def loss_of(m, x, _):
        return ((m[1](x) + m[0].bias) - (x + m[0].bias)).sum()

    assert not severities(train(loss_of), "dead_gradient")


@pytest.mark.parametrize(("above", "expected"), [(0.005, []), (0.05, ["warning"])])
def test_how_far_above_zero_a_log_probability_may_be(above, expected):
    found = train(lambda m, x, _: fn.nll_loss(m[0](x) - 5 + above, torch.tensor([0, 1])), 1)
    assert severities(found, "broken_contract") == expected


def dice(p, target):
    return 1 - 2 * (p * target).sum() / (p.sum() + target.sum())


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda m, x: dice(m[0](x).sigmoid().sigmoid(), x), ["warning"]),
        (lambda m, x: dice(m[0](x).softmax(1).sigmoid(), x), []),
        (lambda m, x: (m[0](x).sigmoid().sigmoid() * m[1](x)).sum(), []),
        (lambda m, x: m[0](x).sigmoid().sigmoid().cumsum(0).sum(), []),
        (lambda m, x: (m[0](x).sigmoid() * m[1](x).sigmoid()).log_softmax(1).sum(), ["warning"]),
    ],
)
def test_when_a_second_squash_is_the_prediction(loss_of, expected):
    assert severities(train(lambda m, x, _: loss_of(m, x), 1), "double_softmax") == expected


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda a, b: (a - b).square().mean(), ["warning"]),
        (lambda a, b: (a - b).square().mean(1).sqrt().mean(), []),
        (lambda a, b: (a - b).square().mean(1).mul(2).mean(), ["warning"]),
        (lambda a, b: (a - b).square().add((a @ a.T).sin()).mean(), []),
    ],
)
def test_what_makes_a_table_of_pairs_meant(loss_of, expected):
    def paired(m, x, _):
        x = torch.cat([x, x * 3])
        return loss_of(m[0](x)[:, :1], x.sum(1))

    assert severities(train(paired, 1), "silent_broadcast") == expected


def reads(calls, rows, width, size):
    x = torch.ones(rows, width, requires_grad=True)
    return torch.stack([x[:size].sum() for _ in range(calls)]).sum()


def lookups(rows):
    return nn.Embedding(40_000, 100)(torch.arange(rows)).sum()


def chains(count, length, size=2):
    ends = []
    for x in torch.ones(count, size, requires_grad=True):
        for _ in range(length):
            x = x.sin()
        ends.append(x)
    return torch.stack(ends).sum()


@pytest.mark.parametrize(
    ("program", "op", "share", "expected"),
    [
        (lambda: reads(16, 8, 40_000, 1), "Slice", 0.9, ["warning"]),
        (lambda: reads(15, 8, 40_000, 1), "Slice", 0.9, []),
        (lambda: reads(16, 7, 40_000, 1), "Slice", 0.9, []),
        (lambda: reads(16, 8, 10_000, 1), "Slice", 0.9, ["note"]),
        (lambda: reads(16, 8, 5_000, 1), "Slice", 0.9, []),
        (lambda: lookups(1000), "Embedding", 0.8, ["warning"]),
        (lambda: lookups(1000), "Embedding", 0.7, ["note"]),
        (lambda: lookups(2000), "Embedding", 0.8, []),
        (lambda: chains(40, 30), "Sin", 0.6, ["warning"]),
        (lambda: chains(40, 30), "Sin", 0.4, []),
        (lambda: chains(10, 120), "Sin", 0.6, ["note"]),
        (lambda: chains(40, 30, size=4000), "Sin", 0.6, ["warning"]),
        (lambda: chains(40, 30, size=4200), "Sin", 0.6, []),
    ],
)
def test_when_a_slow_pattern_counts(program, op, share, expected):
    found = timed(lambda: program().exp(), op, share)
    assert [finding.severity for finding in found] == expected
    for finding in found if op == "Sin" else ():
        is_parallel = expected == ["warning"]
        assert ("do not depend" in finding.explanation) == ("vmap" in finding.fix) == is_parallel


def test_tiny_nodes_in_many_passes_are_not_told_to_become_one_batch():
    with gs.record() as rec, rec.step():
        for _ in range(40):
            chains(1, 30).backward()
    assert not severities(rec.findings, "slow_backward")


def saving(size, calls, elsewhere=0):
    """One line saves `calls` tensors of the size that it takes and gives."""
    with gs.record() as rec:
        x = torch.ones(size, requires_grad=True).exp()
        other = torch.ones(elsewhere, requires_grad=True).exp()
        for _ in range(calls + 1):
            x = x.sin()
        (x.sum() + other.sum()).backward()
    return severities(rec.findings, "excess_saved_memory")


def test_how_much_a_line_must_save():
    assert saving(100_000, 3) == ["note"]
    assert saving(200_000, 2) == []
    assert saving(50_000, 3) == []
    assert saving(100_000, 3, elsewhere=2_000_000) == []


@pytest.mark.parametrize(
    ("view", "storage", "expected"),
    [(200_000, 4_000_000, "warning"), (400_000, 4_000_000, "note"), (1000, 1_000_000, "note")],
)
def test_how_lopsided_a_view_must_be(view, storage, expected):
    (found,) = findings(Recording([], facts=[LoneView(HERE, view, storage, True)]))
    assert found.severity == expected


@pytest.mark.parametrize(("steps", "expected"), [(2, []), (3, ["warning"])])
def test_how_often_a_function_must_be_compiled_again(steps, expected):
    facts = [Recompilation(step, "f", HERE, "size mismatch", 1.0, False) for step in range(steps)]
    assert severities(findings(Recording([], facts=facts)), "recompilation") == expected


@pytest.mark.parametrize(
    ("kept", "scratch", "expected"),
    [(512, 0, []), (2048, 0, ["warning"]), (2048, 10**7, ["warning"]), (2048, 4 * 10**7, [])],
)
def test_how_many_bytes_a_line_must_add_with_each_step(kept, scratch, expected):
    weight, pile = torch.ones(2, requires_grad=True), []
    with gs.record(memory=True) as rec:
        for _ in range(6):
            pile.append(torch.empty(kept, dtype=torch.uint8))
            torch.empty(scratch, dtype=torch.uint8)
            weight.sum().backward()
    assert severities(rec.findings, "graph_growth") == expected


def test_tensors_can_pile_up_in_steps_that_train_nothing():
    pile = []
    with gs.record(memory=True) as rec:
        for _ in range(6):
            with rec.step():
                pile.append(torch.ones(1000))
    assert severities(rec.findings, "graph_growth") == ["warning"]


@pytest.mark.parametrize(("rows", "expected"), [(1, ["warning"]), (320, [])])
def test_an_evaluations_graph_is_waste_only_above_the_peak_of_training(rows, expected):
    model = nn.Sequential(nn.Linear(1, 1000), *(nn.Tanh() for _ in range(12)))
    with gs.record(model, memory=True) as rec:
        for _ in range(2):
            model.train()(torch.ones(rows, 1)).sum().backward()
        for batch in torch.utils.data.DataLoader(torch.ones(3, 350, 1)):
            model.eval()(batch).sum().item()
    found = [finding for finding in rec.findings if "during evaluation" in finding.message]
    assert severities(found, "excess_saved_memory") == expected


def test_a_model_that_grows_as_it_trains_is_no_leak():
    layers = nn.ModuleList([nn.Linear(32, 32)])
    optimizer = torch.optim.Adam(layers.parameters())
    with gs.record(layers, memory=True) as rec:
        for _ in range(6):
            layers.append(nn.Linear(32, 32))
            optimizer.add_param_group({"params": layers[-1].parameters()})
            sum(layer(torch.ones(32)).sum() for layer in layers).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert not severities(rec.findings, "graph_growth")


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda m, x: m[1](fn.layer_norm(m[0](x)[..., None], (1,))[..., 0]), ["warning"]),
        (lambda m, x: m[1](fn.layer_norm(m[0](x / 1000), (2,))).square(), []),
        (lambda m, x: fn.layer_norm((y := m[0](x))[..., None], (1,))[..., 0] + y, []),
        (lambda m, x: m[1](fn.layer_norm(x[..., None], (1,), bias=m[0].bias[:1])[..., 0] + x), []),
    ],
)
def test_only_a_norm_over_one_value_that_is_the_only_way_stops_a_gradient(loss_of, expected):
    found = train(lambda m, x, _: loss_of(m, x).sum())
    assert severities(found, "dead_gradient") == expected
