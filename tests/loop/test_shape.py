"""Iterations, epochs and evaluations are counted as the program's author would count them."""

import threading

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import graphscope as gs
from graphscope._capture import Probe, follow_training
from graphscope._capture.loop import loop
from graphscope._data.options import Options
from graphscope._record import record_with

DEPTHS = [Options(), Options(start=10_000), Options(start=10_000, overhead=0.01)]


class Training:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def backward(self, x=None):
        self.model(torch.randn(2, 4) if x is None else x).square().mean().backward()

    def step(self, x=None):
        self.optimizer.zero_grad()
        self.backward(x)
        self.optimizer.step()


def loader(batches=3, **options):
    return DataLoader(TensorDataset(torch.randn(2 * batches, 4)), batch_size=2, **options)


def counts(program, options):
    with record_with(options) as rec:
        program(Training())
    time = rec.time
    assert not rec.lost
    assert not rec.incomplete
    return time.iterations, time.updates, time.epochs, time.evaluations


def plain(t):
    for _ in range(5):
        t.step()


def accumulating(t):
    for _ in range(3):
        for _ in range(4):
            t.backward()
        t.optimizer.step()


def two_players(t):
    rival = Training()
    for _ in range(4):
        rival.step()
        t.step()


def by_hand(t):
    for _ in range(3):
        t.optimizer.step(t.backward)


def validating(t, *, switches=True, grad=False):
    train, valid = loader(), loader()
    for _ in range(2):
        t.model.train()
        for (x,) in train:
            t.step(x)
        t.model.train(not switches)
        with torch.set_grad_enabled(grad):
            for (x,) in valid:
                t.model(x)


def validating_without_eval(t):
    validating(t, switches=False)


def validating_with_graphs(t):
    validating(t, switches=False, grad=True)


def validating_without_loader(t):
    for number in range(6):
        if number % 3 == 0:
            t.model.eval()
            with torch.no_grad():
                t.model(torch.randn(2, 4))
            t.model.train()
        t.step()


def leaving_epochs_early(t):
    train, valid = loader(), loader(5)
    for _ in range(2):
        for (x,) in train:
            t.step(x)
            break
        with torch.no_grad():
            for number, (x,) in enumerate(valid):
                t.model(x)
                if number == 2:
                    break


def with_a_teacher(t):
    teacher = nn.Linear(4, 4).eval()
    for (x,) in loader(4):
        with torch.no_grad():
            target = teacher(x)
        t.step(target)


def fetching_ahead(t):
    batches = iter(loader(6))
    for _ in range(2):
        for (x,) in [next(batches) for _ in range(3)]:
            t.backward(x)
        t.optimizer.step()


def with_an_update_that_raises(t):
    with pytest.raises(ZeroDivisionError):
        t.optimizer.step(lambda: 1 / 0)
    plain(t)


@pytest.mark.parametrize("options", DEPTHS, ids=["graph", "skipped", "on a budget"])
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (plain, (5, 5, 0, 0)),
        (accumulating, (3, 3, 0, 0)),
        (two_players, (4, 8, 0, 0)),
        (by_hand, (3, 3, 0, 0)),
        (validating, (6, 6, 2, 2)),
        (validating_without_eval, (6, 6, 2, 2)),
        (validating_with_graphs, (6, 6, 2, 2)),
        (validating_without_loader, (6, 6, 0, 2)),
        (leaving_epochs_early, (2, 2, 2, 2)),
        (with_a_teacher, (4, 4, 1, 0)),
        (fetching_ahead, (2, 2, 1, 0)),
        (with_an_update_that_raises, (5, 5, 0, 0)),
    ],
)
def test_iterations_updates_epochs_and_evaluations(program, expected, options):
    assert counts(program, options) == expected


def test_without_an_optimizer_each_backward_is_an_iteration():
    weight = torch.ones(3, requires_grad=True)
    with gs.record() as rec:
        for _ in range(4):
            weight.sum().backward()
    assert [step.iteration for step in rec.steps] == [0, 1, 2, 3]


def test_the_steps_of_one_accumulation_share_their_iteration():
    with gs.record() as rec:
        accumulating(Training())
    assert [step.iteration for step in rec.steps] == [0] * 4 + [1] * 4 + [2] * 4


def test_an_optimizer_from_before_the_recording_counts_its_first_accumulation_once():
    t = Training()
    with gs.record(gradients=True) as rec:
        accumulating(t)
    assert rec.time.iterations == 3
    assert [step.iteration for step in rec.steps] == [0] * 4 + [1] * 4 + [2] * 4
    for name in ("loss", "iteration time", "gradient norm", "learning rate"):
        assert rec.curves[name].iterations.tolist() == [0, 1, 2]
    assert rec.curves["loss"].values[0] == pytest.approx(sum(s.loss for s in rec.steps[:4]))


def test_long_training_by_hand_before_an_optimizer_keeps_its_iterations(monkeypatch):
    monkeypatch.setattr(loop, "MOST_ACCUMULATED", 3)
    t = Training()
    with gs.record() as rec:
        accumulating(t)
    assert rec.time.iterations == 6


def test_a_pass_over_the_data_that_runs_no_model_is_no_evaluation():
    def program(t):
        sum(x.sum() for (x,) in loader())
        plain(t)

    assert counts(program, Options()) == (5, 5, 0, 0)


class Batches(Probe):
    def __init__(self, shorten_to=None):
        self.seen, self.shorten_to = [], shorten_to

    def batch_loaded(self, epoch, batch):
        self.seen.append((epoch.number, batch.indices, batch.data.tolist()))
        if epoch.batches == self.shorten_to:
            epoch.end_early()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_each_batch_comes_with_its_indices_and_an_epoch_can_be_ended_early(workers):
    numbers = DataLoader(
        range(40), 4, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    probe = Batches(shorten_to=3)
    with record_with(Options(), probe):
        given = [batch.tolist() for _ in range(2) for batch in numbers]
    assert probe.seen == [(place // 3, batch, batch) for place, batch in enumerate(given)]
    assert len(given) == 6


def test_the_first_epoch_of_a_thread_that_turns_out_to_train_can_be_ended_early():
    def train():
        t, batches = Training(), DataLoader(torch.randn(40, 4), 2)
        for x in batches:
            t.step(x)

    probe = Batches(shorten_to=3)
    with record_with(Options(), probe) as rec:
        follow_training(rec)
        (thread := threading.Thread(target=train)).start()
        thread.join()
    assert (rec.time.iterations, rec.time.epochs, rec.incomplete) == (4, 1, None)
    assert [indices for _, indices, _ in probe.seen] == [None] * 3


def test_a_loader_inside_a_dataset_does_not_lend_its_indices():
    class Nested:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index + 0 * len(list(DataLoader(range(3))))

    probe = Batches()
    with record_with(Options(), probe):
        list(DataLoader(Nested(), 2))
    assert probe.seen == [(0, [0, 1], [0, 1]), (0, [2, 3], [2, 3])]


def test_an_iterable_dataset_has_no_indices():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(4))

    probe = Batches()
    with record_with(Options(), probe):
        list(DataLoader(Stream(), 2))
    assert probe.seen == [(0, None, [0, 1]), (0, None, [2, 3])]


def test_loading_is_unchanged_and_its_calls_are_not_followed():
    class Calls(Probe):
        def __init__(self):
            self.functions_seen = []

        def after_call(self, call):
            self.functions_seen.append(call.function)

    def order():
        torch.manual_seed(0)
        return [batch.tolist() for batch in DataLoader(torch.arange(8), 2, shuffle=True)]

    probe, expected = Calls(), order()
    with record_with(Options(), probe):
        assert order() == expected
    assert torch.arange in probe.functions_seen
    assert torch.stack not in probe.functions_seen


def test_an_error_in_a_dataset_passes_through_and_watching_goes_on():
    class Broken(TensorDataset):
        def __getitem__(self, index):
            raise KeyError(index)

    t = Training()
    with gs.record(t.model) as rec:
        with pytest.raises(KeyError):
            next(iter(DataLoader(Broken(torch.ones(2)))))
        t.step()
    assert all(node.location for node in rec.steps[0].nodes if not node.parameter)


def test_an_iteration_that_is_stopped_before_its_backward_runs_is_not_counted():
    class Stopping(Probe):
        def __init__(self):
            pass

        def before_pass(self, run):
            if run.draft.index == 4:
                raise SystemExit

    with pytest.raises(SystemExit), record_with(Options(), Stopping()) as rec:
        plain(Training())
    assert rec.time.iterations == len(rec.curves["iteration time"].values) == 4
