"""Losses that are given what they are not defined on, and softmaxes along an unrelated axis."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import graphscope as gs
from graphscope._data.options import Options
from graphscope._record import record_with
from tests.support.programs import alarms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N, CLASSES = 12, 4
LABELS = torch.arange(N) % CLASSES
HOT = fn.one_hot(LABELS).float()
BITS = HOT[:, 0]
TEACHER = 3 * torch.linspace(-1, 1, N * CLASSES).view(N, CLASSES)


def record(loss_of, steps=2, **options):
    model = nn.Linear(3, CLASSES)
    with gs.record(model, **options) as rec:
        for _ in range(steps):
            loss_of(model(torch.randn(N, 3))).backward()
    assert not rec.lost
    return rec


def line_of(function):
    return function.__code__.co_firstlineno


def ctc(values):
    return fn.ctc_loss(values.view(6, 2, CLASSES), torch.tensor([[1, 2], [3, 1]]), (6, 6), (2, 2))


def attend(z, dim, *, use=torch.matmul, queries=3):
    """Two samples and two heads, with three keys."""
    x = z.view(2, 2, 3, CLASSES)
    weights = (x[:, :, :queries] @ x.mT / 2).softmax(dim)
    return use(weights, x).square().mean()


BROKEN = [
    lambda z: fn.nll_loss(z, LABELS),
    lambda z: nn.NLLLoss(reduction="sum")(
        fn.dropout(z.relu()).view(3, 4, -1).flatten(0, 1), LABELS
    ),
    lambda z: fn.kl_div(z / 2, HOT, reduction="batchmean") + fn.cross_entropy(z, LABELS),
    lambda z: fn.kl_div(z.log_softmax(1), TEACHER.exp(), reduction="batchmean"),
    lambda z: fn.kl_div(z.log_softmax(1), z, log_target=True),
    lambda z: ctc(z),
    lambda z: fn.cross_entropy(z, TEACHER),
    lambda z: fn.binary_cross_entropy_with_logits(z, 255 * HOT),
    lambda z: fn.binary_cross_entropy_with_logits(z, 2 * HOT - 1),
    lambda z: fn.soft_margin_loss(z, HOT),
    lambda z: fn.cosine_embedding_loss(z, TEACHER, BITS),
]
KEPT = [
    lambda z: fn.nll_loss(z.log_softmax(1), LABELS),
    lambda z: fn.nll_loss(z - z.logsumexp(1, keepdim=True), LABELS),
    lambda z: fn.nll_loss((1 - z.softmax(1)) ** 2 * z.log_softmax(1), LABELS),
    lambda z: fn.nll_loss(z, LABELS) + z.logsumexp(1).mean(),
    lambda z: fn.nll_loss(z.view(N, -1), LABELS) + z.amax(1).mean(),
    lambda z: (1 + fn.nll_loss(z, LABELS, reduction="none")).relu().mean(),
    lambda z: fn.nll_loss(5 - (z - HOT).square(), LABELS),
    lambda z: (fn.nll_loss(z, LABELS), z.square().mean())[1],
    lambda z: fn.kl_div(z.log_softmax(1), TEACHER.log_softmax(1), log_target=True),
    lambda z: ctc(z.log_softmax(1)),
    lambda z: fn.cross_entropy(z, HOT * TEACHER),
    lambda z: fn.cross_entropy(z, LABELS),
    lambda z: fn.binary_cross_entropy_with_logits(z, 1.6 * HOT - 0.3),
    lambda z: fn.soft_margin_loss(z, 2 * HOT - 1),
    lambda z: fn.cosine_embedding_loss(z, TEACHER, torch.ones(N)),
]
WRONG_AXIS = [
    lambda z: fn.nll_loss(z.log_softmax(0), LABELS),
    lambda z: fn.nll_loss((z.softmax(0) + 1e-8).log(), LABELS),
    lambda z: fn.nll_loss(z.view(2, 6, -1).log_softmax(1).flatten(0, 1), LABELS),
    lambda z: fn.nll_loss(z.view(2, 6, -1).log_softmax(1).mT, LABELS.view(2, 6)),
    lambda z: ctc(z.view(6, 2, -1).log_softmax(1)),
    lambda z: attend(z, 0),
    lambda z: attend(z, 1, queries=2),
    lambda z: attend(z, -2),
    lambda z: attend(z, 1, use=lambda w, x: fn.dropout(w.double().float()) @ x),
    lambda z: attend(z, 2, use=lambda w, x: torch.einsum("bhqk,bhkd->bqhd", w, x)),
    lambda z: attend(z, -1, use=lambda w, x: x.mT @ w),
    lambda z: ((z @ z.T).softmax(0) @ z).square().mean(),
]
RIGHT_AXIS = [
    lambda z: fn.nll_loss(z.T.log_softmax(0).T, LABELS),
    lambda z: fn.nll_loss(z.view(2, 6, -1).log_softmax(2).permute(0, 2, 1), LABELS.view(2, 6)),
    lambda z: fn.nll_loss((z @ z.T).log_softmax(0), torch.arange(N)),
    lambda z: attend(z, -1),
    lambda z: attend(z, 3, use=lambda w, x: torch.einsum("bhqk,bhkd->bqhd", w, x)),
    lambda z: attend(z, -2, use=lambda w, x: w.mT @ x),
    lambda z: attend(z, -2, use=lambda w, x: x.mT @ w),
    # Slots that compete, clusters that share each input, capsules, and a gate for each channel.
    lambda z: attend(z, -2, use=lambda w, x: w @ x / w.sum(-1, keepdim=True)),
    lambda z: attend(z, -2, queries=2),
    lambda z: attend(z, 1, queries=1),
    lambda z: (z.view(4, 3, 4).softmax(0) @ z.view(4, 4, 3)).square().mean(),
]


@pytest.mark.parametrize("loss_of", BROKEN, ids=line_of)
def test_a_loss_is_given_what_it_is_not_defined_on(loss_of):
    (found,) = alarms(record(loss_of))
    assert found.kind == "broken_contract"
    assert line_of(loss_of) in [place.line for place in found.stack]


@pytest.mark.parametrize("loss_of", WRONG_AXIS, ids=line_of)
def test_a_softmax_normalises_an_axis_that_its_use_ignores(loss_of):
    (found,) = alarms(rec := record(loss_of))
    assert found.kind == "softmax_axis"
    assert "Softmax" in rec.steps[found.step].nodes[found.node].op


@pytest.mark.parametrize("loss_of", KEPT + RIGHT_AXIS, ids=line_of)
def test_sound_losses_that_look_like_them(loss_of):
    assert not alarms(record(loss_of))


def test_the_finding_gives_the_range_and_survives_saving(tmp_path):
    rec = record(lambda z: fn.binary_cross_entropy_with_logits(z, 255 * HOT))
    assert rec.findings[0].message == (
        "binary_cross_entropy_with_logits expects probabilities as its target, "
        "and is given values from 0 to 255"
    )
    assert gs.load(rec.save(tmp_path / "run.gscope")).findings == rec.findings


def test_labels_that_are_zero_for_a_tie_are_not_taken_for_bits():
    batches = iter([HOT, HOT - HOT.roll(1, 0)])
    assert not alarms(record(lambda z: fn.soft_margin_loss(z, next(batches))))


def test_a_target_that_goes_wrong_later_is_seen():
    scales = iter([1] * 5 + [255] * 3)
    rec = record(lambda z: fn.binary_cross_entropy_with_logits(z, next(scales) * HOT), steps=8)
    assert [(found.kind, found.step) for found in rec.findings] == [("broken_contract", 7)]


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (lambda z: z[BITS > 1].mean(), "no elements to average"),
        (lambda z: fn.mse_loss(z[BITS > 1], HOT[BITS > 1]), "no elements to average"),
        (lambda z: (z * (HOT > 1)).sum() / (HOT > 1).sum(), "a zero to divide by"),
        (lambda z: (z * 0 * HOT).sum() / (0 * HOT).sum(), "a zero to divide by"),
        (lambda z: fn.cross_entropy(z, 0 * LABELS - 100), "a zero to divide by"),
    ],
)
def test_a_mean_of_nothing_is_named_without_any_option(term, words):
    (found,) = record(lambda z: z.square().mean() + term(z)).findings
    assert (found.kind, found.locations[0].line) == ("nan_gradient", line_of(term))
    assert words in found.explanation


def test_zero_over_zero_after_large_updates_is_not_called_an_overflow():
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 10)
    with gs.record(values=True) as rec:
        for step in range(5):
            optimizer.zero_grad()
            kept = torch.tensor(float(step < 4))
            (model(torch.ones(3)).square().sum() * kept / kept).backward()
            optimizer.step()
    (found,) = [finding for finding in rec.findings if finding.kind == "nan_gradient"]
    assert "drove the weights" in found.message
    assert "`div` makes NaN" in found.explanation
    assert "overflow" not in found.explanation


def test_an_empty_mask_in_an_iteration_that_was_watched_lightly_gets_its_line():
    def masked_mean(z, mask):
        return (z * mask).sum() / mask.sum()

    model = nn.Linear(3, CLASSES)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with record_with(Options(trial=True, values=True)) as rec:
        for step in range(21):
            optimizer.zero_grad()
            masked_mean(model(torch.randn(N, 3)).square(), HOT * (step != 19)).backward()
            optimizer.step()
    (found,) = alarms(rec)
    assert 18 not in [step.index for step in rec.steps]
    assert (found.step, found.locations[0].line) == (19, line_of(masked_mean) + 1)


@pytest.mark.cuda
def test_looking_at_a_loss_on_a_device_makes_the_host_wait_for_nothing(pretend):
    model = nn.Linear(3, CLASSES).cuda()
    x, labels = torch.randn(N, 3).cuda(), LABELS.cuda()
    with gs.record(model) as rec:
        before = pretend.counts().waits
        fn.nll_loss(model(x), labels).backward()
        assert pretend.counts().waits == before
    assert [found.kind for found in alarms(rec)] == ["broken_contract"]
