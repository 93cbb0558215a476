"""Gradients that die or explode, and the sound models that look like it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import graphscope as gs


class Net(nn.Module):
    def __init__(self, forward, prepare=None, depth=0):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(8, 8) for _ in range(3))
        self.one, self.norm = nn.Linear(8, 1), nn.LayerNorm(8)
        self.gate = nn.Parameter(torch.zeros(8))
        self.deep = nn.ModuleList(nn.Linear(8, 8) for _ in range(depth))
        self.lstm = nn.LSTM(8, 8)
        self.run = forward
        if prepare:
            with torch.no_grad():
                prepare(self)

    def forward(self, x):
        return self.run(self, x)


def train(forward, prepare=None, depth=0, *, steps=5, every=1, scale=1, after=None, clip=None):
    torch.manual_seed(0)
    model = Net(forward, prepare, depth)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    with gs.record(model, gradients=True) as rec:
        for step in range(1, steps + 1):
            x = torch.randn(16, 8)
            y = model(x)
            (scale * (fn.mse_loss(y, x.flip(1)) if y.dim() else y)).backward()
            if step % every == 0:
                if clip:
                    clip(model)
                optimizer.step()
                optimizer.zero_grad()
            if after:
                with torch.no_grad():
                    after(model)
    assert not rec.lost
    return [found for found in rec.findings if found.kind.endswith("_gradient")]


def zero(*layers):
    for layer in layers:
        for weight in layer.parameters():
            weight.zero_()


def chain(m, x, activation, residual=False):
    for layer in m.deep:
        x = activation(layer(x)) + (x if residual else 0)
    return x


def attend(*parts):
    return fn.scaled_dot_product_attention(*(part[None, None] for part in parts))[0, 0]


def widen(m):
    for layer in m.deep:
        layer.weight.normal_(std=2)


NONE = torch.zeros(16, 8)

DEAD = {
    "rounded": ("Round", lambda m, x: m.b(m.a(x).round())),
    "sign": ("Sign", lambda m, x: m.b(m.a(x).sign())),
    "relu": ("Relu", lambda m, x: m.b(m.a(x).relu()), lambda m: m.a.bias.fill_(-50)),
    "all zeros": ("Addmm", lambda m, x: m.b(m.a(x).relu()), lambda m: zero(m.a, m.b)),
    "two zero factors": ("Mul", lambda m, x: m.b(x) + m.gate * m.a(x), lambda m: zero(m.a)),
    "clamped": ("Clamp", lambda m, x: m.b(x) * m.gate.clamp(1, 2)),
    "saturated": ("Sigmoid", lambda m, x: m.b((m.a(x) - 30).sigmoid())),
    "softmax of one": ("Softmax", lambda m, x: m.b(x) * m.one(x).softmax(1)),
    "total of a softmax": ("Softmax", lambda m, x: (m.a(x).softmax(1) * 0.37).sum(1).mean()),
    "norm of one": ("NativeLayerNorm", lambda m, x: m.b(x) + fn.layer_norm(m.one(x), (1,))),
    "noisy norm of one": (
        "NativeLayerNorm",
        lambda m, x: x + fn.layer_norm(m.one(x), (1,), m.gate[:1] + 1.3, m.gate[1:2]),
    ),
    "cosine of one": ("", lambda m, x: fn.cosine_similarity(m.one(x), x[:, :1]).mean()),
    "capped loss": ("Clamp", lambda m, x: fn.mse_loss(m.a(x), x + 9).clamp(max=1)),
    "all masked": ("MaskedFill", lambda m, x: m.b(m.a(x).masked_fill(NONE == 0, -9).softmax(1))),
    "whole loss times zero": ("Mul", lambda m, x: m.a(x).square().mean() * (1 // 2)),
    "one time step": ("", lambda m, x: m.lstm(x[None])[0][0]),
    "unit vector of one": ("Div", lambda m, x: m.b(x) + fn.normalize(m.one(x) + 3)),
    "one key": ("Scaled", lambda m, x: attend(m.a(x), x[:1], m.b(x[:1]))),
    "deep sigmoids": ("Sigmoid", lambda m, x: chain(m, x, torch.sigmoid), None, 12),
}
ALIVE = {
    "low rank": (lambda m, x: x + m.b(m.a(x)), lambda m: zero(m.b)),
    "gated residual": (lambda m, x: x + m.gate * m.a(x),),
    "small gate": (lambda m, x: m.b(x) + m.gate * m.a(x), lambda m: m.gate.fill_(1e-8)),
    "zero gain": (lambda m, x: x + m.norm(m.a(x)), lambda m: zero(m.norm)),
    "zeros in a row": (lambda m, x: m.c(x + m.gate * m.a(x)), lambda m: zero(m.c)),
    "bias before a norm": (lambda m, x: fn.batch_norm(m.a(x), None, None, training=True),),
    "bias before a softmax": (lambda m, x: m.b(x) * m.one(x).softmax(0),),
    "straight through": (lambda m, x: m.b((h := m.a(x)) + (h.round() - h).detach()),),
    "no tokens": (lambda m, x: m.b(x).index_add(0, torch.arange(0), m.a(x[:0])),),
    "deep residuals": (lambda m, x: chain(m, x, torch.sigmoid, residual=True), None, 12),
    "tiny units": (lambda m, x: (m.b(m.a(x)) * 1e-5).square().mean(),),
    "large units": (lambda m, x: (m.b(m.a(x * 1e4)) - 1e6).square().sum(),),
    "small input to a norm": (lambda m, x: m.b(m.norm(m.a(x) * 1e-4)),),
    "log of a tiny probability": (lambda m, x: -(m.a(x) - 20).sigmoid().log().mean(),),
    "temperature": (lambda m, x: (fn.normalize(m.a(x)) @ x.T / 0.01).log_softmax(1).mean(),),
}
EXPLODING = {
    "wide weights": ("Addmm", lambda m, x: chain(m, x, torch.relu), widen, 10),
    "zero vector": ("Div", lambda m, x: m.b(fn.normalize(m.a(x))), lambda m: zero(m.a)),
    "root of zero": ("Sqrt", lambda m, x: ((h := m.a(x)) - h.detach() + 1e-14).sqrt().mean()),
}


@pytest.mark.parametrize("name", DEAD)
def test_the_node_where_a_gradient_dies_is_named(name):
    op, *model = DEAD[name]
    found = train(*model)[0]
    assert (found.kind, found.severity) == ("dead_gradient", "warning")
    assert f" in {op}" in found.message
    assert found.locations[0].file == __file__


@pytest.mark.parametrize("name", ALIVE)
@pytest.mark.parametrize("every", [1, 8], ids=["updated", "accumulated"])
def test_a_sound_model_gets_no_finding(name, every):
    assert not train(*ALIVE[name], every=every)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.b(x).square().mean() + (m.a(x).abs() - 50).relu().mean(),
        lambda m, x: (m.a(x) - 50).relu().mean(),
        lambda m, x: m.b(x) + 0 * m.a.weight.sum(),
        lambda m, x: m.b(x).square().mean() + (m.a(x).square() * NONE).mean(),
    ],
)
def test_a_term_that_is_switched_off_is_a_note(forward):
    assert [(f.kind, f.severity) for f in train(forward)] == [("dead_gradient", "note")]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(("length", "severity"), [(5, "note"), (1, "warning")])
def test_a_reverse_direction_that_is_read_at_its_start_is_a_note(kind, length, severity):
    layer = kind(4, 4, bidirectional=True, batch_first=True)
    with gs.record(layer, gradients=True) as rec:
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            layer(torch.randn(3, length, 4))[0][:, -1].sum().backward()
            optimizer.step()
    (found,) = rec.findings
    assert (found.kind, found.severity) == ("dead_gradient", severity)
    assert set(found.parameters) == {n for n, p in layer.named_parameters() if not p.grad.any()}
    assert ("batch_first" in found.fix) == (length == 1)


@pytest.mark.parametrize(("weight", "severity"), [(1, "note"), (0, "warning")])
def test_a_critic_whose_loss_has_no_weight_yet_is_a_note_while_another_learns(weight, severity):
    models = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
    with gs.record(models, gradients=True) as rec:
        for model, factor in [(models[0], weight), (models[1], 0)] * 5:
            model.zero_grad()
            (factor * model(torch.randn(3, 4)).square().mean()).backward()
    assert {f.severity for f in rec.findings if f.kind == "dead_gradient"} == {severity}


def test_a_factor_of_zero_is_not_judged_before_the_first_updates():
    def forward(m, x):
        return m.b(x) + m.a(x) * m.b(x).detach()

    assert not train(forward, lambda m: zero(m.b), every=64)
    assert train(lambda m, x: m.b(x) + m.a(x) * torch.zeros_like(x))


def test_units_that_die_in_training_count_but_a_satisfied_margin_does_not():
    def sink(m):
        m.a.bias.fill_(-50)

    (found,) = train(lambda m, x: m.b(m.a(x).relu()), after=sink)
    assert found.parameters == ("a.weight", "a.bias")
    assert "in 4 watched steps" in found.message
    assert not train(lambda m, x: (1 + m.a(x)).relu().mean(), after=sink)


def test_three_steps_are_too_few_to_call_a_gradient_dead():
    assert not train(DEAD["rounded"][1], steps=3)


@pytest.mark.parametrize("name", EXPLODING)
def test_the_node_where_a_gradient_grows_most_is_named(name):
    op, *model = EXPLODING[name]
    found = train(*model)[0]
    assert (found.kind, found.severity) == ("exploding_gradient", "warning")
    assert f"most in {op}Backward" in found.message


def test_a_scaled_loss_is_no_explosion():
    assert not train(lambda m, x: m.b(m.norm(m.a(x))), scale=2.0**24)


def test_one_parameter_that_takes_the_whole_clipped_norm():
    def forward(m, x):
        return m.b(m.a(x)) + 1e4 * m.gate

    def together(m):
        nn.utils.clip_grad_norm_(m.parameters(), 1.0)

    def apart(m):
        nn.utils.clip_grad_norm_([m.gate], 1.0)
        nn.utils.clip_grad_norm_([*m.a.parameters(), *m.b.parameters()], 1.0)

    (found,) = train(forward, clip=together)
    assert (found.kind, found.parameters) == ("exploding_gradient", ("gate",))
    assert [place.source.split()[0] for place in found.locations[:1]] == ["return"]
    assert not train(forward, clip=apart)
    assert not train(forward)


def test_growth_that_passes_with_the_first_update_is_a_note():
    def forward(m, x):
        return m.b(fn.normalize(m.a(x), eps=1e-6))

    found = train(forward, lambda m: zero(m.a), after=lambda m: m.a.reset_parameters())
    assert [(f.kind, f.severity) for f in found] == [("exploding_gradient", "note")]


@pytest.mark.parametrize("hook", [lambda g: None, lambda g: 3 * g, lambda g: g.mul_(3)])
def test_a_norm_is_that_of_the_gradient_after_the_programs_own_hook(hook):
    x = torch.randn(4, 4, requires_grad=True)
    with gs.record(gradients=True) as rec:
        turned = x.sin().t()
        turned.register_hook(hook)
        turned.retain_grad()
        turned.cos().sum().backward()
    norms = {node.op: node.gradient_norm for node in rec.steps[0].nodes}
    assert norms["TBackward0"] == norms["SinBackward0"] == pytest.approx(turned.grad.norm().item())
    assert norms["AccumulateGrad"] == pytest.approx(x.grad.norm().item())
