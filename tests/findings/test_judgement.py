"""Programs that look alike, of which one is a fault and the other is not."""

import copy
import sys
import time

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.support.clock import steady_clock
from tests.support.programs import alarms, next_line


def train(loss_of, steps=6, **options):
    model = nn.ModuleDict({"encoder": nn.Linear(4, 4), "head": nn.Linear(4, 1)})
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gs.record(model, **options) as rec:
        for _ in range(steps):
            optimizer.zero_grad()
            loss_of(model, torch.randn(3, 4)).backward()
            optimizer.step()
    assert rec.incomplete is None
    return alarms(rec)


def plain_loss(model, x):
    return model["head"](model["encoder"](x)).square().mean()


def test_a_leak_through_an_assignment_is_blamed_on_that_line():
    history = {}

    def leaking(model, x):
        loss = plain_loss(model, x)
        history[len(history)] = loss
        return loss

    tracer = sys.gettrace()
    (finding,) = train(leaking, steps=8)
    assert finding.kind == "graph_growth"
    assert sys.gettrace() is tracer
    if tracer is None:  # Under coverage or a debugger, only the tensor's own line is known.
        assert finding.locations[0].source == "history[len(history)] = loss"


def test_the_users_trace_function_is_left_in_place():
    def theirs(*_):
        pass

    history, earlier = {}, sys.gettrace()
    sys.settrace(theirs)
    try:
        found = train(lambda model, x: history.setdefault(len(history), plain_loss(model, x)), 8)
        assert sys.gettrace() is theirs
    finally:
        sys.settrace(earlier)
    assert [finding.kind for finding in found] == ["graph_growth"]


def test_a_deep_copy_in_the_forward_pass_is_a_cut():
    (finding,) = train(lambda model, x: model["head"](copy.deepcopy(model["encoder"])(x)).sum())
    assert finding.kind == "graph_cut"
    assert "deepcopy()" in finding.explanation


@pytest.mark.parametrize("also_live", [False, True])
def test_a_term_read_as_a_number_is_constant_unless_it_is_in_the_loss_too(also_live):
    def loss_of(model, x):
        penalty = model["encoder"].weight.square().sum()
        loss = plain_loss(model, x) + penalty.item()
        return loss + penalty if also_live else loss

    assert [finding.kind for finding in train(loss_of)] == ["graph_cut"] * (not also_live)


def test_a_round_number_after_logging_was_typed_and_is_no_cut():
    def loss_of(model, x):
        loss = plain_loss(model, x)
        loss.item()
        return loss + 0.5

    assert train(loss_of) == []


def test_an_overflow_that_the_program_skips_by_hand_is_no_fault():
    model, scale = nn.Linear(4, 4), 2.0**20
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    with gs.record(model, gradients=True) as rec:
        for _ in range(6):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(3, 4)).float().mean()
            (loss * scale).backward()
            if model.weight.grad.isfinite().all():
                optimizer.step()
            else:
                scale /= 64
    assert scale < 2.0**20
    assert alarms(rec) == []


def test_a_broadcast_over_pairs_is_blamed_even_if_a_later_line_saves_it():
    points = torch.randn(256, 64, requires_grad=True)
    with gs.record() as rec:
        line = next_line()
        differences = points[:, None] - points[None]
        distances = differences.square().sum(-1)
        distances.mean().backward()
    (finding,) = [f for f in rec.findings if f.kind == "excess_saved_memory"]
    assert finding.locations[0].line == line


@pytest.mark.parametrize("sparse", [False, True])
def test_only_a_dense_embedding_is_advised_to_become_sparse(sparse):
    table = nn.Embedding(200_000, 8, sparse=sparse)
    with steady_clock(), gs.record(table) as rec:
        loss = table(torch.arange(8)).sum()
        loss.grad_fn.next_functions[0][0].register_hook(lambda *_: time.sleep(0.1))
        loss.backward()
    assert any("sparse=True" in finding.fix for finding in rec.findings) != sparse


@pytest.mark.parametrize(("chosen", "severity"), [([0, 1], "note"), ([0], "warning")])
def test_an_expert_that_is_never_chosen_is_a_note_where_others_take_turns(chosen, severity):
    experts = nn.ModuleList(nn.Linear(4, 1) for _ in range(3))
    optimizer = torch.optim.SGD(experts.parameters(), 0.01)
    with gs.record(experts) as rec:
        for index in chosen * 3:
            optimizer.zero_grad()
            experts[index](torch.randn(3, 4)).sum().backward()
            optimizer.step()
    assert [f.severity for f in rec.findings if "2.weight" in f.parameters] == [severity]


def test_a_codebook_that_is_stored_as_a_new_parameter_in_each_step():
    model = nn.ModuleDict({"encoder": nn.Linear(4, 4), "codes": nn.Embedding(3, 4)})
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gs.record(model) as rec:
        for _ in range(5):
            optimizer.zero_grad()
            encoded, codes = model.encoder(torch.randn(3, 4)), model.codes.weight
            model.codes.weight = nn.Parameter(0.99 * codes + 0.01 * encoded)
            (encoded - codes.detach()).square().mean().backward()
            optimizer.step()
    assert [(found.kind, found.severity) for found in rec.findings] == [("graph_cut", "note")]
