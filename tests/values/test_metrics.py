"""Runs that train alike, and evaluate differently."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.values.test_causes import between, prose
from tests.values.variants import Apply

CLASSES = 5


def classifier(*last):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, CLASSES), *last)


def fit(model, metric=lambda out, y: None, *, loss_of=F.cross_entropy, rows=24, batches=2):
    """Train for two epochs, each with a validation. Return the last one's metrics."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    x = torch.randn(3, 24, 8)
    y = x[..., :CLASSES].argmax(-1)
    for _ in range(2):
        model.train()
        for number in (1, 2):
            optimizer.zero_grad()
            loss_of(model(x[number]), y[number]).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            held_out = zip(x[0, :rows].chunk(batches), y[0, :rows].chunk(batches), strict=True)
            metrics = [metric(model(inputs), labels) for inputs, labels in held_out]
    return metrics


def hits(out, y):
    return out.argmax(1) == y


def one_hot(y):
    return F.one_hot(y, CLASSES).float()


CHANGED = {
    "axis": (
        lambda out, y: out.softmax(1)[:, 0].mean(),
        lambda out, y: out.softmax(0)[:, 0].mean(),
    ),
    "predictions": (
        lambda out, y: hits(out, y).sum(),
        lambda out, y: (out.argmin(1) == y).sum(),
    ),
    "classes left out": (
        lambda out, y: hits(out, y).sum(),
        lambda out, y: (out[:, 1:].argmax(1) == y).sum(),
    ),
    "threshold": (
        lambda out, y: ((out > 0) == one_hot(y)).float().mean(),
        lambda out, y: ((out > 0.2) == one_hot(y)).float().mean(),
    ),
    "labels": (
        lambda out, y: F.cross_entropy(out, y),
        lambda out, y: F.cross_entropy(out, y.flip(0)),
    ),
    "smoothing": (
        lambda out, y: F.cross_entropy(out, y),
        lambda out, y: F.cross_entropy(out, y, label_smoothing=0.1),
    ),
    "a loss module": (
        lambda out, y: nn.CrossEntropyLoss()(out, y),
        lambda out, y: nn.CrossEntropyLoss(label_smoothing=0.1)(out, y),
    ),
    "beside a rewrite": (
        lambda out, y: (hits(out, y).sum(), F.mse_loss(out, one_hot(y))),
        lambda out, y: (hits(out, y).float().mean(), F.mse_loss(out / 2, one_hot(y))),
    ),
}

REWRITTEN = {
    "a count or a share": (
        lambda out, y: hits(out, y).sum(),
        lambda out, y: 100 * hits(out, y).float().mean(),
    ),
    "a sum or a mean": (
        lambda out, y: F.cross_entropy(out, y),
        lambda out, y: F.cross_entropy(out, y, reduction="sum"),
    ),
    "a loss module": (
        nn.CrossEntropyLoss(),
        nn.CrossEntropyLoss(reduction="sum"),
    ),
    "a mean over rows": (
        lambda out, y: F.mse_loss(out, one_hot(y), reduction="sum"),
        lambda out, y: F.mse_loss(out, one_hot(y)),
    ),
    "arithmetic on a number": (
        lambda out, y: F.cross_entropy(out, y) * len(y),
        lambda out, y: F.cross_entropy(out, y).exp(),
    ),
    "unused maxima": (
        lambda out, y: (out.softmax(1).max(1)[1] == y).sum(),
        lambda out, y: (out.log_softmax(1).max(1)[1] == y).sum(),
    ),
    "one more": (
        lambda out, y: hits(out, y).sum(),
        lambda out, y: (out.abs().max(), hits(out, y).sum()),
    ),
    "another order": (
        lambda out, y: (F.cross_entropy(out, y), hits(out, y).sum()),
        lambda out, y: (hits(out, y).float().mean(), F.cross_entropy(out, y, reduction="sum")),
    ),
    "ignored labels": (
        lambda out, y: F.cross_entropy(out, y, ignore_index=0).item(),
        lambda out, y: F.cross_entropy(out, y, ignore_index=0, reduction="sum").item(),
    ),
    "a confusion matrix": (
        lambda out, y: hits(out, y).sum().item(),
        lambda out, y: torch.bincount(y * CLASSES + out.argmax(1)).tolist(),
    ),
    "other logging": (
        lambda out, y: out.std().item(),
        lambda out, y: out.mean().item(),
    ),
    "the same number by another way": (
        lambda out, y: out[0].softmax(0)[:1].sum().log().item(),
        lambda out, y: (out[0, :1].sum() - out[0].logsumexp(0)).item(),
    ),
    "written out": (
        lambda out, y: F.mse_loss(out, one_hot(y)),
        lambda out, y: (one_hot(y) - out).square().sum(),
    ),
}


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_metric_is_found_at_its_line(name):
    result = between(lambda new: fit(classifier(), CHANGED[name][new]))
    assert (result.found, result.update) == (True, 2)
    assert result.phase == "start" or "in a pass without backward after 2" in prose(result)
    assert result.locations[0].line == CHANGED[name][1].__code__.co_firstlineno


@pytest.mark.parametrize("name", REWRITTEN)
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_rewritten_metric_is_no_difference(name, is_swapped):
    result = between(lambda new: fit(classifier(), REWRITTEN[name][new != is_swapped]))
    assert result.found is False


def rounded_otherwise(new):
    return classifier(Apply(lambda x: x * (1 + 2e-7) if new else x))


def test_a_prediction_that_rounding_has_flipped_is_no_difference():
    def run(new):
        def exact_hits(out, y):
            seen[new].append(out.tolist())
            return (out == torch.tensor(seen[False][len(seen[new]) - 1])).sum().item()

        counts.append(sum(fit(rounded_otherwise(new), exact_hits)))

    seen, counts = ([], []), []
    assert between(run).found is False
    assert counts[1] < counts[0] / 2


@pytest.mark.parametrize(("call", "has_rounding"), [(torch.gt, False), (torch.sub, True)])
def test_swapped_operands_are_not_taken_for_rounding(call, has_rounding):
    def run(new):
        def metric(out, y):
            operands = (out, one_hot(y))
            return call(*(operands[::-1] if new else operands)).sum()

        fit(rounded_otherwise(new and has_rounding), metric)

    assert between(run).found


def test_a_metric_may_be_taken_of_each_batch_or_of_them_all():
    def run(new):
        pairs = fit(classifier(), lambda out, y: (out, y))
        for out, y in [map(torch.cat, zip(*pairs, strict=True))] if new else pairs:
            F.cross_entropy(out, y).item()

    assert between(run).found is False


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_metric_must_follow_a_last_call_that_has_moved_into_the_loss(is_updated):
    def run(new):
        bce = F.binary_cross_entropy_with_logits if new else F.binary_cross_entropy
        threshold = 0 if new and is_updated else 0.5
        fit(
            classifier() if new else classifier(nn.Sigmoid()),
            lambda out, y: (out > threshold).sum(),
            loss_of=lambda out, y: bce(out, one_hot(y)),
        )

    assert between(run).found is not is_updated


class InEvaluation(Apply):
    def forward(self, x):
        return x if self.training else super().forward(x)


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_last_call_that_a_model_makes_only_in_evaluation_is_found(side):
    def run(new):
        fit(classifier(InEvaluation(torch.sigmoid if new == (side == "new") else torch.clone)))

    result = between(run)
    assert result.found
    assert "sigmoid" in result.explanation


@pytest.mark.parametrize("scale", [1, 1.01])
@pytest.mark.parametrize("metric", [F.cross_entropy, nn.CrossEntropyLoss()])
def test_evaluation_in_other_batches_is_compared_by_its_totals(scale, metric):
    def run(new):
        model = classifier(InEvaluation(lambda x: x * (scale if new else 1)))
        fit(model, metric, batches=3 if new else 2)

    assert between(run).found is (scale != 1)


def test_other_batches_are_no_difference_beside_a_last_call_that_has_moved():
    def run(new):
        if new:
            fit(classifier(), batches=3)
        else:
            fit(classifier(nn.LogSoftmax(1)), loss_of=F.nll_loss)

    result = between(run)
    assert result.found is False
    assert "evaluations were not compared" in prose(result)


def test_evaluations_of_other_sizes_are_said_not_to_be_compared():
    result = between(lambda new: fit(classifier(), rows=14 if new else 24))
    assert result.found is False
    assert "evaluations were not compared" in prose(result)
    assert not between(lambda new: fit(classifier())).notes
