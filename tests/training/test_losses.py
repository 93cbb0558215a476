"""Faults on the way into the loss, and the sound losses that look like them."""

import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, Categorical, Normal
from torch.nn import functional as fn

import graphscope as gs
from tests.support.programs import alarms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 8
LABELS = torch.arange(N) % 4
Y = torch.linspace(0.1, 0.9, N)
HOT = fn.one_hot(LABELS).float()


def record(loss_of, width, **options):
    torch.manual_seed(0)
    model = nn.Linear(3, width)
    with gs.record(model, **options) as rec:
        for _ in range(2):
            loss_of(model(torch.randn(N, 3))).backward()
    assert not rec.lost
    return rec


def warnings_of(loss_of, width, **options):
    return alarms(record(loss_of, width, **options))


def line_of(function, offset=0):
    return function.__code__.co_firstlineno + offset


def dice(p, target):
    return 1 - 2 * (p * target).sum() / (p.sum() + target.sum())


SQUASHED_TWICE = [
    lambda z: fn.kl_div(z.softmax(1), HOT, reduction="batchmean"),
    lambda z: fn.kl_div((z.softmax(1) / 4).log_softmax(1), HOT, reduction="batchmean"),
    lambda z: fn.cross_entropy(0.3 * z.softmax(1) + 0.7 * (2 * z).softmax(1), LABELS),
    lambda z: fn.cross_entropy(z.softmax(1), LABELS),
    lambda z: fn.cross_entropy(z.softmax(1), HOT, label_smoothing=0.1),
    lambda z: fn.cross_entropy(z.sigmoid(), LABELS),
    lambda z: fn.cross_entropy(z.softmax(1) + 1e-8, LABELS),
    lambda z: fn.cross_entropy(z.softmax(1).clamp_min(1e-6), LABELS),
    lambda z: fn.cross_entropy(z.log_softmax(1).exp(), LABELS),
    lambda z: fn.cross_entropy(fn.dropout(z.softmax(1)), LABELS),
    lambda z: fn.cross_entropy(z.view(2, 4, 4).softmax(2)[:, 1:].reshape(-1, 4), LABELS[:6]),
    lambda z: fn.cross_entropy((z.softmax(1) + (2 * z).softmax(1)) / 2, LABELS),
    lambda z: fn.cross_entropy(torch.stack([row.softmax(0) for row in z]), LABELS),
    lambda z: fn.nll_loss(z.softmax(1), LABELS),
    lambda z: fn.nll_loss((z.softmax(1).softmax(1) + 1e-8).log(), LABELS),
    lambda z: fn.binary_cross_entropy_with_logits(z.sigmoid()[:, 0], Y),
    lambda z: fn.binary_cross_entropy_with_logits(z.softmax(1), HOT),
    lambda z: fn.binary_cross_entropy(z.sigmoid().sigmoid(), HOT),
    lambda z: fn.multilabel_soft_margin_loss(z.sigmoid(), HOT),
    lambda z: dice(z.sigmoid().sigmoid(), HOT),
    lambda z: -Categorical(logits=z.softmax(1)).log_prob(LABELS).mean(),
    lambda z: -Categorical(z.softmax(1).softmax(1)).log_prob(LABELS).mean(),
    lambda z: -Bernoulli(logits=z.sigmoid()).log_prob(HOT).mean(),
]
SQUASHED_ONCE = [
    lambda z: fn.kl_div(z.log_softmax(1), (2 * z).softmax(1), reduction="batchmean"),
    lambda z: fn.cross_entropy(z.sigmoid() * (HOT * 9 - 4), LABELS),
    lambda z: fn.binary_cross_entropy_with_logits((z.softmax(1) * (HOT * 9 - 4)).sum(1), Y),
    lambda z: (HOT - HOT * z.softmax(1)).sum(),
    lambda z: fn.cross_entropy(z.log_softmax(1), LABELS),
    lambda z: fn.cross_entropy(z.softmax(1).log(), LABELS),
    lambda z: fn.cross_entropy(30 * z.sigmoid(), LABELS),
    lambda z: fn.cross_entropy(z * z.sigmoid(), LABELS),
    lambda z: fn.cross_entropy(z * z.softmax(0), LABELS),
    lambda z: fn.cross_entropy((z @ z.T).softmax(1) @ z, LABELS),
    lambda z: fn.cross_entropy(z, (2 * z).softmax(1)),
    lambda z: fn.binary_cross_entropy_with_logits(z, (2 * z).sigmoid()),
    lambda z: fn.binary_cross_entropy(z.sigmoid(), HOT),
    lambda z: fn.mse_loss((z.sigmoid().softmax(1) * z).sum(1), Y),
    lambda z: (1 - (-fn.nll_loss(z.softmax(1), LABELS, reduction="none")) ** 0.7).mean(),
    lambda z: fn.binary_cross_entropy(z.sigmoid().logsumexp(1) / 3, Y),
    lambda z: -Categorical(z.softmax(1)).log_prob(LABELS).mean(),
    lambda z: -Bernoulli(z.sigmoid()).log_prob(HOT).mean(),
]


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("loss_of", SQUASHED_TWICE, ids=line_of)
def test_probabilities_that_are_taken_for_logits(loss_of, gradients):
    (found,) = warnings_of(loss_of, 4, gradients=gradients)
    assert found.kind == "double_softmax"
    assert found.locations[0].line == line_of(loss_of)


@pytest.mark.parametrize("loss_of", SQUASHED_ONCE, ids=line_of)
def test_probabilities_that_are_used_as_such(loss_of):
    assert not warnings_of(loss_of, 4, gradients=True)


def joined(z):
    """Its raw part lies between 0 and 1 too."""
    return torch.cat([z[:, :2].sigmoid(), 0.5 + 0.01 * z[:, 2:]], 1)


def overwritten(z):
    z[:, :2] = z[:, :2].sigmoid()
    return z


@pytest.mark.parametrize("decode", [joined, overwritten])
@pytest.mark.parametrize("column", [1, 2])
def test_values_tell_which_part_of_a_decoded_result_the_loss_takes(decode, column):
    def loss_of(z):
        return fn.binary_cross_entropy_with_logits(decode(z)[:, column], Y)

    found = warnings_of(loss_of, 4, gradients=True)
    assert ["sigmoid()" in f.locations[0].source for f in found] == [True] * (column < 2)


@pytest.mark.parametrize(
    ("table", "is_fault"), [(HOT[:4].flip(0), True), (3 * HOT[:4], False), (9 * HOT[:4] - 2, False)]
)
def test_values_tell_whether_attention_gives_probabilities(table, is_fault, tmp_path):
    rec = record(lambda z: fn.cross_entropy(z.softmax(1) @ table, LABELS), 4, gradients=True)
    assert [found.kind for found in rec.findings] == ["double_softmax"] * is_fault
    rec.save(tmp_path / "run.gscope")
    assert gs.load(tmp_path / "run.gscope").findings == rec.findings


def clipped_policy(new, old, advantage):
    ratio = (new - old).exp()
    return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()


def kernel(a, b):
    return (-((a - b) ** 2)).exp().mean()


ACCIDENTS = [
    lambda p: (p.squeeze() - Y.unsqueeze(1)).abs().mean(),
    lambda p: clipped_policy(p.squeeze(), Y.unsqueeze(1), Y),
    lambda p: fn.mse_loss(p, Y),
    lambda p: fn.l1_loss(p.squeeze(), Y[:, None]),
    lambda p: fn.smooth_l1_loss(p, Y[None]),
    lambda p: (fn.mse_loss(p, Y, reduction="none") * Y).mean(),
    lambda p: (Y - p).abs().mean(),
    lambda p: sum((k * Y - p).square() for k in range(3)).mean(),
    lambda p: fn.poisson_nll_loss(p, Y, reduction="none").mean(),
    lambda p: (Y - p).square().nanmean(),
    lambda p: (1 + (Y - p) ** 2).log2().mean(),
    lambda p: ((p - Y) ** 2).sum(1).mean().sqrt(),
    lambda p: ((p.squeeze() - Y.view(-1, 1)) ** 2).mean(),
    lambda p: torch.linalg.norm(p - Y),
    lambda p: -(Y * p.sigmoid().log() + (1 - Y) * (1 - p.sigmoid()).log()).mean(),
    lambda p: (fn.mse_loss(p, Y[:, None], reduction="none") * Y).mean(),
    lambda p: (1 - p * Y).relu().mean(),
    lambda p: torch.max(0.9 * (Y - p), -0.1 * (Y - p)).mean(),
    lambda p: -Normal(p, 1.0).log_prob(Y).mean(),
    lambda p: -Bernoulli(logits=p).log_prob(Y.round()).mean(),
    lambda p: -(p.squeeze().log_softmax(0) * (Y[:, None] - p.detach())).mean(),
    lambda p: clipped_policy(p, Y, Y + 1),
    lambda p: clipped_policy(p.squeeze(), Y, Y[:, None] - p.detach()),
    lambda p: dice(fn.interpolate(p[:, :, None, None], 3).sigmoid(), torch.rand(N, 3, 3)),
]
MEANT = [
    lambda p: (1 - p.squeeze() + Y[:, None]).relu().mean(),
    lambda p: kernel(p.squeeze(), Y[:, None]),
    lambda p: fn.mse_loss(p, Y[:, None]),
    lambda p: fn.mse_loss(p - p.T, Y[:, None] - Y),
    lambda p: fn.softplus(p - p.squeeze()).mean(),
    lambda p: (1 - p[:4] + p[4:, 0]).relu().mean(),
    lambda p: (1 - p[:4] + p[4:].T).relu().mean(),
    lambda p: (p - Y).square().min(1).values.mean(),
    lambda p: (p - Y).square().neg().exp().mean(1).log().mean(),
    lambda p: ((p - Y).square() * (LABELS[:, None] == LABELS)).mean(),
    lambda p: fn.cross_entropy(p * Y, torch.arange(N)),
    lambda p: (p - Y).abs().mean() - (p - p.T).abs().mean() / 2,
    lambda p: kernel(p, p.T) - 2 * kernel(p, Y),
    lambda p: ((p * Y).sin() @ HOT).square().mean(),
    lambda p: (p - Y[:5]).square().mean(),
    lambda p: fn.mse_loss(p.mean() * (Y[:, None] ** 2 + Y**2), torch.eye(N)),
    lambda p: (torch.ones(3, N, N) * (Y[:, None] + Y) * p).square().mean(),
    lambda p: (p.squeeze() - (p.squeeze().exp() * (Y[:, None] <= Y)).sum(1).log()).mean(),
    lambda p: ((p - Y).mean(), p.square().mean())[1],
]


@pytest.mark.parametrize("loss_of", ACCIDENTS, ids=line_of)
def test_a_batch_that_is_broadcast_against_itself(loss_of):
    assert {found.kind for found in warnings_of(loss_of, 1)} == {"silent_broadcast"}


@pytest.mark.parametrize("loss_of", MEANT, ids=line_of)
def test_a_table_of_pairs_that_is_meant(loss_of):
    assert not warnings_of(loss_of, 1)


def test_a_target_that_was_broadcast_is_blamed_where_it_was_made(tmp_path):
    def loss_of(value):
        with torch.no_grad():
            target = Y + 0.9 * value
        return fn.mse_loss(value, target.float().detach())

    rec = record(loss_of, 1)
    (found,) = rec.findings
    assert found.message.startswith("shapes (8,) and (8, 1) broadcast to (8, 8)")
    assert [place.line for place in found.locations] == [line_of(loss_of, 2), line_of(loss_of, 3)]
    rec.save(tmp_path / "run.gscope")
    assert gs.load(tmp_path / "run.gscope").findings == [found]


def test_a_table_that_is_only_added_up_changes_nothing_and_is_a_note():
    (found,) = record(lambda p: (0.5 * (p.square() + Y)).mean(), 1).findings
    assert (found.kind, found.severity) == ("silent_broadcast", "note")


def test_a_table_that_joins_the_loss_late_in_a_long_run():
    model = nn.Linear(3, 1)
    with gs.record(model) as rec:
        for step in range(40):
            p = model(torch.randn(N, 3))
            extra = (p - Y).square().mean()
            (p.sum() + extra if step > 36 else p.sum()).backward()
    assert [f.step for f in rec.findings if f.kind == "silent_broadcast"] == [37]


def test_lengths_that_are_equal_by_chance_in_one_batch():
    model = nn.Linear(3, 1)
    with gs.record(model) as rec:
        for size in (N, 5):
            (model(torch.randn(size, 3)) - Y).abs().mean().backward()
    assert not rec.findings
