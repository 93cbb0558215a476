"""Models that mix their samples or see their targets, and those that only look like it."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import graphscope as gs
from graphscope._data.experiments import Mixing, TargetView, Untested
from graphscope._experiments import experiment
from tests.experiments.support import found, train, trial, verdicts


class Net(nn.Module):
    """Runs `body(self, x)` between an embedding or a linear layer, and a head."""

    def __init__(self, body, tokens=False, **parts):
        super().__init__()
        self.first = nn.Embedding(20, 8) if tokens else nn.Linear(4, 8)
        self.head, self.body = nn.Linear(8, 20), body
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.head(self.body(self, self.first(x)))


def classify(model, shuffle=True):
    data = TensorDataset(torch.randn(30, 5, 4), torch.randint(20, (30,)))
    loader = DataLoader(data, batch_size=6, shuffle=shuffle)
    return trial(lambda: train(model, lambda m, b: functional.cross_entropy(m(b[0]), b[1]), loader))


def recurrent(batch_first):
    return Net(lambda m, h: m.rnn(h)[0].mean(1), rnn=nn.GRU(8, 8, batch_first=batch_first))


MISTAKES = {
    "m.rnn(h)": lambda: recurrent(batch_first=False),
    "m.layer(h)": lambda: Net(
        lambda m, h: m.layer(h).mean(1), layer=nn.TransformerEncoderLayer(8, 2, 8)
    ),
    "h.view(5, 6, 8)": lambda: Net(lambda m, h: h.view(5, 6, 8).mean(0)),
    "h.softmax(0)": lambda: Net(lambda m, h: (h.softmax(0) * h).sum(1)),
}


@pytest.mark.parametrize("culprit", MISTAKES)
def test_a_call_that_takes_the_samples_for_something_else(culprit):
    (finding,) = found(classify(MISTAKES[culprit]()))
    assert (finding.kind, finding.severity) == ("mixed_samples", "warning")
    assert culprit in finding.locations[0].source


BY_DESIGN = {
    "apart": lambda: recurrent(batch_first=True),
    "time first": lambda: Net(lambda m, h: m.rnn(h.transpose(0, 1))[0][-1], rnn=nn.LSTM(8, 8)),
    "batch norm": lambda: Net(lambda m, h: m.norm(h).mean(1), norm=nn.BatchNorm1d(5)),
    "batch norm without averages": lambda: Net(
        lambda m, h: m.norm(h).mean(1), norm=nn.BatchNorm1d(5, track_running_stats=False)
    ),
    "statistics in training": lambda: Net(lambda m, h: (h - m.training * h.mean(0)).mean(1)),
    "all pairs": lambda: Net(lambda m, h: (h[:, 0] @ h[:, 1].T).softmax(1) @ h[:, 2]),
    "edges": lambda: Net(lambda m, h: h[:, 0].index_add(0, torch.arange(6).roll(1), h[:, 1])),
}


@pytest.mark.parametrize("name", BY_DESIGN)
def test_mixing_by_design_draws_no_finding(name):
    rec = classify(BY_DESIGN[name]())
    assert rec.facts.of(Mixing)
    assert found(rec) == []


def test_mixing_that_only_intent_can_judge_is_a_note():
    rec = classify(Net(lambda m, h: (h / h.norm()).mean(1)))
    assert verdicts(rec) == [("mixed_samples", "note")]


def test_rows_in_order_may_be_one_series():
    model = Net(lambda m, h: m.rnn(h[:, :1])[0][:, 0], rnn=nn.GRU(8, 8))
    assert found(classify(model, shuffle=False)) == []


def attending(**options):
    def body(m, h):
        return h + functional.scaled_dot_product_attention(h, h, h, **options)

    return Net(body, tokens=True)


def next_token(model, text):
    return functional.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])


def predict(model, loss_of=next_token):
    return trial(lambda: train(model, loss_of, torch.randint(20, (4, 6, 13))))


def experts(m, h):
    """Each expert's dropout depends on how many tokens come before."""
    out = torch.zeros_like(h)
    for chosen in (h[..., 0] > 0, h[..., 0] <= 0):
        out[chosen] = functional.dropout(h[chosen], 0.5, m.training)
    return out


def convolving(padding):
    def body(m, h):
        return m.conv(functional.pad(h.mT, padding)).mT

    return Net(body, tokens=True, conv=nn.Conv1d(8, 8, 3))


@pytest.mark.parametrize(
    ("make", "culprit"),
    [
        (attending, "scaled_dot_product_attention"),
        (lambda: attending(attn_mask=torch.ones(12, 12).tril(1).bool()), "scaled_dot_product"),
        (lambda: convolving((1, 1)), "m.conv"),
    ],
    ids=["no mask", "mask off by one", "centred convolution"],
)
def test_a_model_that_sees_the_next_token(make, culprit):
    (finding,) = found(predict(make()))
    assert (finding.kind, finding.severity) == ("target_leak", "warning")
    assert culprit in finding.locations[0].source


@pytest.mark.parametrize(
    "make",
    [lambda: attending(is_causal=True), lambda: convolving((2, 0)), lambda: Net(experts, True)],
    ids=["attention", "convolution", "experts"],
)
def test_a_causal_model_draws_no_finding(make):
    rec = predict(make())
    assert [view.offset for view in rec.facts.of(TargetView)] == [1]
    assert found(rec) == []


def test_a_loss_that_is_written_out():
    def by_hand(model, text):
        return -model(text[:, :-1]).log_softmax(-1).gather(-1, text[:, 1:, None]).mean()

    assert verdicts(predict(attending(), by_hand)) == [("target_leak", "warning")]


def test_a_leak_through_a_summary_is_a_note():
    rec = predict(Net(lambda m, h: h + h.mean(1, keepdim=True), tokens=True))
    assert verdicts(rec) == [("target_leak", "note")]


def test_a_leak_behind_a_layer_that_starts_at_zero():
    model = convolving((1, 1))
    nn.init.zeros_(model.head.weight)
    assert verdicts(predict(model)) == [("target_leak", "warning")]


def test_targets_that_were_not_shifted():
    def same_token(model, text):
        return functional.cross_entropy(model(text).flatten(0, 1), text.flatten())

    (finding,) = found(predict(attending(is_causal=True), same_token))
    assert "is given the tokens" in finding.message
    assert "cross_entropy" in finding.locations[0].source
    assert found(predict(attending(), same_token)) == []  # An autoencoder.


@pytest.mark.parametrize("hides", [True, False])
def test_a_masked_model_must_have_its_tokens_hidden(hides):
    def masked(model, text):
        scored = torch.arange(13) % 3 == 1
        logits = model(text.masked_fill(scored, 0) if hides else text)
        return functional.cross_entropy(logits.mT, text.masked_fill(~scored, -100))

    assert verdicts(predict(attending(), masked)) == ([] if hides else [("target_leak", "warning")])


class Scoring(nn.Module):
    """Returns only its loss, so the modules inside it are tried in its place."""

    def __init__(self, decoder, encoder=None):
        super().__init__()
        self.decoder, self.encoder = decoder, encoder

    def forward(self, text):
        hint = self.encoder(text[:, :-1]).mean() if self.encoder else 0
        return functional.cross_entropy(self.decoder(text[:, :-1]).mT + hint, text[:, 1:])


def test_a_model_that_returns_only_its_loss():
    assert verdicts(predict(Scoring(attending()), lambda m, x: m(x))) == [
        ("target_leak", "warning")
    ]


def test_an_encoder_may_see_what_its_decoder_predicts():
    encoder = attending()
    encoder.head = nn.Identity()
    assert found(predict(Scoring(attending(is_causal=True), encoder), lambda m, x: m(x))) == []


@pytest.mark.slow
def test_a_compiled_model_is_tried_without_compiling_again():
    graphs = []
    model = torch.compile(attending(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert verdicts(predict(model)) == [("target_leak", "warning")]
    assert len(graphs) == 1


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8, max_norm=1)
        self.norm, self.drop = nn.BatchNorm1d(12), nn.Dropout()
        self.head = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 20))
        self.calls, self.history, self.total = 0, [], torch.zeros(())
        self.dice = torch.Generator().manual_seed(0)

    def forward(self, x):
        self.calls += 1
        self.history.append(random.random())
        self.total += torch.rand((), generator=self.dice)
        h = self.drop(self.norm(self.embed(x))) * self.total
        return self.head(h + h.roll(-1, 1))


def test_the_run_goes_on_as_if_nothing_had_been_tried():
    def run(model, watch):
        hooked = []
        model.register_forward_hook(lambda *_: hooked.append(1))
        torch.manual_seed(1)
        random.seed(1)
        rec = watch(lambda: train(model, next_token, torch.randint(20, (5, 6, 13))))
        state = [*model.state_dict().values(), *(p.grad for p in model.parameters()), model.total]
        modes = [module.training for module in model.modules()]
        plain = model.calls, model.history, hooked, modes, torch.rand(1).item()
        return rec, [tensor.tolist() for tensor in state], plain

    model = Stateful()
    _, *expected = run(copy.deepcopy(model), lambda program: program())
    rec, *actual = run(model, trial)
    assert ("target_leak", "warning") in verdicts(rec)
    assert actual == expected


def test_a_graph_that_awaits_its_backward_stays_valid():
    model = Stateful()

    def two_passes(model, text):
        loss = next_token(model, text)
        loss.backward(retain_graph=True)
        return loss

    assert predict(model, two_passes).facts.of(Mixing)


@pytest.mark.filterwarnings("ignore:FSDP2-wrapped")
def test_a_sharded_model_is_listed(job):
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (1,))
    notes = found(predict(fully_shard(attending(), mesh=mesh)))
    assert "its weights are sharded" in notes[0].message


def test_the_recording_does_not_see_an_experiment(tmp_path):
    model = attending()
    with gs.record() as plain:
        train(model, next_token, torch.randint(20, (4, 6, 13)))
    rec = predict(model)
    assert len(rec.steps) == rec.time.iterations == 4
    assert all(gs.diff(a, b).identical for a, b in zip(plain.steps, rec.steps, strict=True))
    assert min(rec.time.phases.values()) >= 0
    assert gs.load(rec.save(tmp_path / "run.gscope")).facts.of(TargetView)[0].leak


def test_a_model_that_raises_when_called_again_is_listed():
    tickets = []
    model = Net(lambda m, h: h[:, 0] * tickets.pop())

    def loss_of(model, x):
        tickets.append(1)
        return model(x).sum()

    (finding,) = found(trial(lambda: train(model, loss_of, torch.randn(2, 6, 5, 4))))
    assert finding.severity == "note"
    assert "could not be tested for leaks: it raised IndexError" in finding.message


def test_experiments_stop_when_their_time_is_spent(monkeypatch):
    monkeypatch.setattr(experiment, "SECONDS", -1)
    rec = predict(attending())
    assert not rec.facts.of(TargetView)
    assert all("were spent" in fact.reason for fact in rec.facts.of(Untested))
    assert verdicts(rec) == [("mixed_samples", "note")]


def test_a_model_is_tried_inside_its_wrapper(job):
    rec = predict(nn.parallel.DistributedDataParallel(attending()))
    assert verdicts(rec) == [("target_leak", "warning")]


@pytest.mark.parametrize("is_functional", [False, True])
def test_no_experiment_makes_a_collective(job, is_functional):
    from torch.distributed._functional_collectives import all_reduce

    def body(m, h):
        one = torch.ones(1)
        all_reduce(one, "sum", job).wait() if is_functional else torch.distributed.all_reduce(one)
        return h

    (finding,) = found(predict(Net(body, tokens=True)))
    assert "it communicates with other processes" in finding.message
    assert job._get_sequence_number_for_group() == 4
