"""Losses and optimizers that train nothing, and the sound programs that resemble them."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from graphscope._data.training import OptimizerHistory
from graphscope._findings.histories import histories
from tests.findings.learner import Learner, recorded, told

# ruff: noqa: F841, RUF059, B018


def never_trained(recording):
    run = histories(recording)
    return [parameter.name for parameter in run.log.among(~run.trained) if parameter.name]


def never_added(run):
    for x, y in run.batches:
        loss = functional.mse_loss(run.model(x), y)
        total = loss + run.model[0].weight.square().sum()
        run.update(loss)


def summed_for_nothing(run):
    for x, y in run.batches:
        decay = sum(weight.norm() for weight in run.model.parameters())
        run.update(functional.mse_loss(run.model(x), y))


def collected_for_nothing(run):
    for x, y in run.batches:
        decay = 0
        for weight in run.model.parameters():
            decay += weight.norm()
        run.update(functional.mse_loss(run.model(x), y))


def added_to_nothing(run):
    for x, y in run.batches:
        loss = functional.mse_loss(run.model(x), y)
        loss.add(run.model[0].weight.norm())
        run.update(loss)


def assigned_over(run):
    for x, y in run.batches:
        loss = functional.l1_loss(run.model(x), y)
        loss = functional.mse_loss(run.model(x), y)
        run.update(loss)


def returned_and_ignored(run):
    def predict(x):
        hidden = run.model[0](x)
        sparsity = hidden.abs().mean()
        return run.model[1](hidden), sparsity

    for x, y in run.batches:
        output, penalty = predict(x)
        run.update(functional.mse_loss(output, y))


def only_the_last_of_a_loop(run):
    for _ in range(4):
        for x, y in run.batches:
            loss = functional.huber_loss(run.model(x), y)
        run.update(loss)


def no_backward(run):
    for x, y in run.batches:
        loss = functional.smooth_l1_loss(run.model(x), y)
        run.optimizer.zero_grad()
        loss.backward
        run.optimizer.step()


def rows_of_a_slice(run):
    for x, y in run.batches:
        output = run.model(x)
        shape = functional.mse_loss(output[:, -2:].tanh(), y[:, -2:])
        shape.item()
        run.update(functional.mse_loss(output[:, :2], y[:, :2]))


def rows_of_a_column(run):
    for x, y in run.batches:
        first, *others = run.model(x).unbind(1)
        (first - y[:, 0]).abs().mean().item()
        run.update(sum(others).square().mean())


@pytest.mark.parametrize(
    ("program", "line"),
    [
        (never_added, "total ="),
        (summed_for_nothing, "decay ="),
        (collected_for_nothing, "decay +="),
        (added_to_nothing, "loss.add"),
        (assigned_over, "l1_loss"),
        (returned_and_ignored, "sparsity ="),
        (only_the_last_of_a_loop, "huber_loss"),
        (no_backward, "smooth_l1_loss"),
        (rows_of_a_slice, "shape ="),
        (rows_of_a_column, "(first - y"),
    ],
)
def test_a_loss_that_trains_nothing(program, line):
    ((kind, severity, source),) = told(lambda: program(Learner()))
    assert (kind, severity, line in source) == ("unused_loss", "warning", True)


def logged_later(run):
    for step, (x, y) in enumerate(run.batches):
        error = functional.l1_loss(run.model(x), y)
        run.update(functional.mse_loss(run.model(x), y))
        if step == 100:
            print(error)


def joins_later(run):
    for step, (x, y) in enumerate(run.batches * 2):
        extra = run.model(x).abs().mean()
        loss = functional.mse_loss(run.model(x), y)
        run.update(loss + extra if step > 8 else loss)


def one_of_two_branches(run):
    for step, (x, y) in enumerate(run.batches):
        loss = functional.l1_loss(run.model(x), y)
        if step < 100:
            loss = functional.mse_loss(run.model(x), y)
        run.update(loss)


def discarded_on_purpose(run):
    def predict(x):
        output = run.model(x)
        return output, output.std()

    for x, y in run.batches:
        output, _ = predict(x)
        run.update(functional.mse_loss(output, y))


def logged_later_beside_an_unused_result(run):
    def predict(x):
        output = run.model(x)
        spread = output.std()
        return output, spread, x

    for step, (x, y) in enumerate(run.batches):
        output, spread, unused = predict(x)
        run.update(functional.mse_loss(output, y))
        if step == 100:
            print(spread)


def summed_over_an_episode(run):
    for _ in range(4):
        run.update(sum(functional.mse_loss(run.model(x), y) for x, y in run.batches))


def padded_rows_with_a_metric(run):
    for x, y in run.batches:
        output = run.model(x)
        functional.l1_loss(output[:, :3], y[:, :3]).item()
        run.update(functional.mse_loss(output[:, :3], y[:, :3]))


def held_out_samples_of_one_batch(run):
    for x, y in run.batches:
        output = run.model(x[:4])
        functional.mse_loss(output[2:], y[2:4]).item()
        run.update(functional.mse_loss(output[:2], y[:2]))


def line_search(run):
    search = torch.optim.LBFGS(run.model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        search.zero_grad()
        loss = functional.mse_loss(run.model(run.x), run.y)
        loss.backward()
        return loss

    for _ in range(4):
        search.step(closure)
        functional.mse_loss(run.model(run.x), run.y).item()


def only_evaluated(run):
    run.model.eval()
    for x, y in run.batches:
        functional.mse_loss(run.model(x), y).item()


@pytest.mark.parametrize(
    "program",
    [
        logged_later,
        joins_later,
        one_of_two_branches,
        discarded_on_purpose,
        logged_later_beside_an_unused_result,
        summed_over_an_episode,
        padded_rows_with_a_metric,
        held_out_samples_of_one_batch,
        line_search,
        only_evaluated,
    ],
)
def test_a_loss_that_need_not_train(program):
    assert told(lambda: program(Learner())) == []


@pytest.mark.parametrize("batches", [2, 4])
def test_a_few_dropped_losses_may_be_a_trial_run(batches):
    def program():
        run = Learner()
        del run.batches[batches:]
        never_added(run)

    assert len(told(program)) == (batches > 2)


def test_losses_that_are_logged_and_passed_over_get_a_note():
    def program():
        run = Learner()
        for step, (x, y) in enumerate(run.batches * 2):
            loss = functional.mse_loss(run.model(x), y)
            loss.item()
            if step % 3 == 2:
                run.update(loss)

    assert [found[:2] for found in told(program)] == [("unused_loss", "note")]


def test_a_head_whose_loss_is_dropped_is_blamed_on_that_loss():
    def program():
        run, head = Learner(), nn.Linear(4, 1)
        run.optimizer.add_param_group({"params": head.parameters()})
        for x, y in run.batches:
            output = run.model(x)
            extra = head(output).square().mean()
            run.update(functional.mse_loss(output, y))

    assert told(program) == [
        ("unused_parameter", "warning", "extra = head(output).square().mean()")
    ]


@pytest.mark.parametrize(("others_learn", "severity"), [(False, "warning"), (True, "note")])
def test_an_optimizer_that_holds_only_frozen_weights(others_learn, severity):
    def program():
        run = Learner()
        run.optimizer = torch.optim.SGD(run.model[0].parameters(), 0.1)
        second = torch.optim.SGD(run.model[1].parameters(), 0.1)
        run.model[0].requires_grad_(False)
        run.train(after=lambda: (second.step() if others_learn else None, second.zero_grad()))

    assert ("idle_optimizer", severity, "run.model[0].requires_grad_(False)") in told(program)


@pytest.mark.parametrize("options", [{}, {"limit": 2}, {"forward": False}])
def test_updates_are_counted_in_skipped_steps_too(options):
    def program():
        run = Learner(nn.Linear(16, 16))
        run.model[:2].requires_grad_(False)
        run.train()
        run.model[0].requires_grad_()
        run.train()

    rec = recorded(program, **options)
    assert [(o.kind, o.updates) for o in rec.facts.of(OptimizerHistory)] == [("Adam", 12)]
    assert never_trained(rec) == ["1.weight", "1.bias"]
    assert not rec.findings


def test_flat_master_weights_train_the_model():
    def program():
        run = Learner()
        weights = list(run.model.parameters())
        flat = nn.utils.parameters_to_vector(weights).detach()
        nn.utils.vector_to_parameters(flat, weights)
        master = nn.Parameter(flat.clone())
        optimizer = torch.optim.Adam([master])
        for x, y in run.batches:
            functional.mse_loss(run.model(x), y).backward()
            master.grad = torch.cat([weight.grad.flatten() for weight in weights])
            optimizer.step()
            flat.copy_(master.detach())
            run.model.zero_grad()

    rec = recorded(program)
    assert (rec.findings, never_trained(rec)) == ([], [])


def test_a_generator_may_collect_two_losses_when_it_and_an_encoder_feed_each_other():
    def program():
        encoder, generator = nn.Linear(6, 2), nn.Linear(2, 6)
        first, second = (torch.optim.Adam(part.parameters()) for part in (encoder, generator))
        for x, _ in Learner().batches:
            first.zero_grad()
            second.zero_grad()
            functional.l1_loss(generator(encoder(x)), x).backward()
            first.step()
            code = torch.randn(8, 2)
            functional.l1_loss(encoder(generator(code)), code).backward()
            second.step()

    assert told(program) == []


def test_the_last_step_lists_its_parameters_although_the_model_is_gone():
    rec = recorded(lambda: Learner().train())
    assert [len(step.parameters) for step in rec.steps] == [4] * 6
    assert {state.optimizer for state in rec.steps[-1].parameters.values()} == {"Adam"}


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_dummy_gradient_beside_a_buffer_of_the_programs_own(is_applied):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            return x @ weight

        @staticmethod
        def backward(ctx, gradient):
            return None, torch.full((6,), torch.nan)

    def take(weight):
        weight.data -= weight.grad if is_applied else 0.1
        weight.grad = None

    def program():
        weight = nn.Parameter(torch.ones(6))
        weight.register_post_accumulate_grad_hook(take)
        for x, _ in Learner().batches:
            Product.apply(x, weight).sum().backward()

    assert ("nan_gradient" in [kind for kind, *_ in told(program)]) == is_applied
