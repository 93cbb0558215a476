"""Recording beside the user's own hooks, modes, threads and processes."""

import ast
import copy
import gc
import inspect
import pickle
import signal
import threading
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, Dataset

import graphscope as gs
from graphscope._capture import unobserved
from graphscope._capture.hooks.calls import DROPPED_ARGUMENTS
from graphscope._capture.loop.timeline import OwnWork
from tests.support.programs import ALL_OPTIONS, assert_unchanged, gradients, mlp, next_line


def step(model=None):
    model = model or mlp()
    model(torch.randn(3, 4)).sum().backward()
    return gradients(model)


@pytest.mark.parametrize("options", ALL_OPTIONS)
def test_the_users_hooks_run_as_often_and_still_take_effect(options):
    def program():
        model, calls = mlp(), []
        model[0].register_forward_hook(lambda module, args, output: output * 2)
        model[3].register_full_backward_hook(lambda *_: calls.append(1))
        model[0].weight.register_hook(lambda gradient: -gradient)
        model[0].bias.register_post_accumulate_grad_hook(lambda _: calls.append(2))
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: (calls.append(3), t.bfloat16())[1], lambda t: (calls.append(4), t.float())[1]
        ):
            return step(model), calls

    assert_unchanged(program, **options)


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
@pytest.mark.parametrize("theirs_outside", [True, False])
def test_the_users_modes_see_the_same_calls(base, theirs_outside):
    class Log(base):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

        __torch_dispatch__ = __torch_function__

    model, seen = mlp(), []
    with Log():
        step(model)
    expected, seen = seen, []
    model.zero_grad()
    rec = gs.record(model, gradients=True)
    outer, inner = (Log(), rec) if theirs_outside else (rec, Log())
    with outer, inner:
        step(model)
    assert seen == expected
    assert {node.source for node in rec.steps[0].nodes} == {
        "model(torch.randn(3, 4)).sum().backward()"
    }


def test_a_default_device_can_come_and_go_around_skipped_steps():
    with gs.record(every=2) as rec:
        torch.set_default_device("cpu")
        try:
            for _ in range(3):
                step()
        finally:
            torch.set_default_device(None)
    assert torch._C._len_torch_function_stack() == 0
    assert all(node.line for node in rec.steps[1].nodes)


@pytest.mark.skipif("weight" not in inspect.signature(F.l1_loss).parameters, reason="no weight=")
def test_an_argument_that_torch_hides_from_modes_still_arrives():
    assert_unchanged(lambda: F.l1_loss(torch.randn(4), torch.randn(4), weight=torch.rand(4)))


def test_torchs_warning_about_a_copy_names_the_users_line():
    def copy_a_tensor():
        with gs.record():
            return next_line() - 1, torch.tensor(torch.ones(2))

    torch.set_warn_always(True)
    try:
        with pytest.warns(UserWarning, match="To copy construct") as caught:
            line, _ = copy_a_tensor()
    finally:
        torch.set_warn_always(False)
    assert (caught[0].filename, caught[0].lineno) == (__file__, line)


def test_every_argument_that_this_torch_hides_from_modes_is_known():
    hidden = set()
    for function in ast.parse(inspect.getsource(F)).body:
        for call in ast.walk(function):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "handle_torch_function":
                handed = [*call.args[2:], *call.keywords]
                passed = {n.id for a in handed for n in ast.walk(a) if isinstance(n, ast.Name)}
                hidden |= {
                    (function.name, a.arg) for a in function.args.args if a.arg not in passed
                }
    assert hidden <= {
        (f.__name__, name) for f, names in DROPPED_ARGUMENTS.items() for name in names
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_anomaly_mode_still_raises():
    x = torch.zeros(2, requires_grad=True)
    with gs.record(gradients=True) as rec, torch.autograd.detect_anomaly():
        loss = (x.sqrt() * 0).sum()
        with pytest.raises(RuntimeError, match="SqrtBackward0"):
            loss.backward()
    assert "SqrtBackward0" in rec.steps[0].error
    assert rec.incomplete is None


def test_other_threads_train_undisturbed_and_stay_out_of_the_recording():
    models, x = [mlp().eval() for _ in range(3)], torch.randn(3, 4)
    twins = copy.deepcopy(models)
    in_step = threading.Barrier(len(models), timeout=600)

    def train(model, wait=in_step.wait):
        for _ in range(30):
            wait()
            model(x).square().sum().backward()

    with gs.record() as rec:
        threads = [threading.Thread(target=train, args=(model,)) for model in models[1:]]
        for thread in threads:
            thread.start()
        train(models[0])
        for thread in threads:
            thread.join()
    for model, twin in zip(models, twins, strict=True):
        train(twin, wait=lambda: None)
        torch.testing.assert_close(gradients(model), gradients(twin), rtol=0, atol=0)
    assert len(rec.steps) == 30
    assert len({step.fingerprint for step in rec.steps}) == 1
    assert "Other threads" in str(rec)


@pytest.mark.parametrize("own_steps", [0, 1])
def test_a_thread_that_trains_before_the_first_step_is_mentioned(own_steps):
    model = mlp()
    with gs.record() as rec:
        thread = threading.Thread(target=step, args=(model,))
        thread.start()
        thread.join()
        for _ in range(own_steps):
            step(model)
    assert "Other threads" in str(rec)


def test_another_thread_may_cut_in_while_own_work_is_added_up():
    readings = iter(range(4))

    def clock():
        if (now := next(readings)) == 1:
            with work:
                pass
        return now

    with (work := OwnWork(clock)):
        pass
    assert (work.seconds, work.since) == (1, None)


def test_the_collector_stays_on_if_another_threads_pause_ends_as_ours_begins(monkeypatch, request):
    request.addfinalizer(gc.enable)
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)
        with unobserved():
            pass
    assert gc.isenabled()


class Probe(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.full((4,), float(index)), torch._C._len_torch_function_stack()


@pytest.mark.parametrize("options", ALL_OPTIONS)
def test_dataloader_workers_are_not_watched(options):
    def program():
        model = mlp()
        for batch, modes in DataLoader(Probe(), batch_size=2, num_workers=1):
            assert not modes.any()
            model(batch).sum().backward()
        return gradients(model)

    assert len(assert_unchanged(program, **options).steps) == 3


def test_ctrl_c_in_the_middle_of_backward_keeps_the_partial_step(request):
    # A shell starts background jobs with this signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    x = torch.ones(2, requires_grad=True)
    with gs.record() as rec:
        y = x.sin()
        y.register_hook(lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            y.cos().sum().backward()
        line = next_line()
        x.exp().sum().backward()
    assert [step.error for step in rec.steps] == ["KeyboardInterrupt", None]
    assert {node.line for node in rec.steps[1].nodes} == {line}


def test_a_model_can_be_copied_and_pickled_while_recording():
    model = mlp()
    step(model)
    with gs.record(model) as rec:
        step(model)
        blob, twin = pickle.dumps(model), copy.deepcopy(model)
        step(twin)
    assert b"graphscope" not in blob
    torch.testing.assert_close(pickle.loads(blob).state_dict(), model.state_dict())
    assert rec.steps[0].fingerprint == rec.steps[1].fingerprint


@pytest.mark.parametrize(
    "careless",
    [
        lambda x: F.mse_loss(x, x[:, None]),
        lambda x: torch.nn.L1Loss()(x, x[:, None]),
        lambda x: F.softmax(x),
        lambda x: F.softmin(x),
        lambda x: torch.nn.Softmax()(x),
        lambda x: torch.nn.LogSoftmax()(x),
        lambda x: x[:1].std(),
        lambda x: (x * 2).grad,
    ],
)
def test_common_warnings_name_the_same_line_as_without_recording(careless):
    x = torch.ones(3, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        careless(x)
        with gs.record():
            careless(x)
    plain, recorded = [(warning.filename, warning.lineno) for warning in caught]
    assert recorded == plain
