import gc
import subprocess
import sys
import weakref
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.support.programs import ALL_OPTIONS, mlp


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("options", ALL_OPTIONS)
@pytest.mark.parametrize("ending", ["backward", "retain", "nothing", "error"])
def test_tensors_die_when_they_would_have(options, ending):
    def survivors(context):
        model = mlp()
        with context:
            x = torch.randn(3, 4, requires_grad=True)
            hidden = model(x).exp()
            loss = hidden.sum()
            if ending == "error":
                hidden.add_(1)
            if ending != "nothing":
                with suppress(RuntimeError):
                    loss.backward(retain_graph=ending == "retain")
            refs = [weakref.ref(t.untyped_storage()) for t in (x, hidden, loss, model[0].weight)]
            del x, hidden, loss, model
            return [ref() is not None for ref in refs]

    assert survivors(gs.record(**options)) == survivors(nullcontext()) == [False] * 4


def test_the_temporaries_of_a_custom_backward_die_one_by_one():
    class InChunks(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

        @staticmethod
        def backward(ctx, gradient):
            for make in (torch.exp, torch.zeros_like):
                storage = weakref.ref(make(ctx.saved_tensors[0]).untyped_storage())
                alive.append(storage() is not None)
            return gradient * ctx.saved_tensors[0].exp()

    alive = []
    with gs.record():
        InChunks.apply(torch.ones(3, requires_grad=True)).sum().backward()
    assert alive == [False, False]


@pytest.mark.parametrize("starts_with_module", [True, False])
def test_operations_under_vmap_keep_no_tensor_of_an_earlier_step(starts_with_module):
    layer, x, storages = nn.Linear(3, 3), torch.ones(4, 3), []
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    with gs.record(layer, ops=True, memory=True) as rec:
        for _ in range(5):
            hidden = layer(x if starts_with_module else x * 2)
            assert not any(storage() for storage in storages)
            storages.append(weakref.ref(hidden.untyped_storage()))
            torch.vmap(torch.sin)(hidden).sum().backward()
            del hidden
            optimizer.step()
    operations = [[node.op for node in step.operations] for step in rec.steps]
    assert operations[0]
    assert operations == [operations[0]] * 5
    assert all(step.memory for step in rec.steps)


def state_of_torch():
    optimizers = sys.modules["torch.optim.optimizer"]
    owners = [
        *(torch, torch.autograd, torch.utils, torch.Tensor, nn.Module, nn.Parameter),
        *torch.autograd.Function.__mro__,
        *(type(torch.autograd.Variable), torch.jit.ScriptFunction, torch.ScriptMethod),
        *(torch.amp.GradScaler, torch.inference_mode, torch.autograd.profiler.profile),
    ]
    return (
        [{name: id(value) for name, value in vars(owner).items()} for owner in owners],
        torch._C._len_torch_function_stack(),
        torch.autograd._profiler_enabled(),
        len(optimizers._global_optimizer_pre_hooks) + len(optimizers._global_optimizer_post_hooks),
        (gc.isenabled(), sys.getprofile(), sys.gettrace()),
    )


@pytest.mark.parametrize("options", [*ALL_OPTIONS, {"every": 2}, {"limit": 1}])
@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_torch_is_as_it_was_after_the_block(options, error):
    def program():
        model, kept = mlp(), []
        with suppress(ValueError, KeyboardInterrupt), gs.record(**options):
            for _ in range(3):
                kept.append(model(torch.randn(3, 4)).sum())
                kept[-1].backward()
            if error:
                raise error

    program()  # Torch imports parts of itself on first use.
    before = state_of_torch()
    program()
    assert state_of_torch() == before


def test_parameters_can_be_swapped_while_recording():
    model = mlp()
    with gs.record(model):
        model(torch.randn(3, 4)).sum().backward()
        torch.utils.swap_tensors(model[0].bias, nn.Parameter(torch.zeros(8)))
    assert not model[0].bias.any()


def test_the_parameters_of_a_compiled_region_can_be_swapped():
    layer = nn.Linear(4, 4)
    with gs.record(layer):
        torch.compile(lambda x: layer(x).tanh(), backend="aot_eager")(torch.ones(4))
        torch.utils.swap_tensors(layer.bias, nn.Parameter(torch.zeros(4)))
    assert not layer.bias.any()


DEEP = """
import weakref, graphscope as gs
from benchmarks.workloads import chain

model, forward = chain(100_000)  # Twice the depth at which torch crashes.
weight = weakref.ref(model["w"])
with gs.record(model) as rec:
    loss = forward()
    {ending}
del loss, model, forward
print(len(rec.steps[0].nodes), weight() is None)
"""


@pytest.mark.parametrize("ending", ["loss.backward()", "pass"])
def test_a_very_deep_graph_is_recorded_whole_and_freed(ending):
    result = subprocess.run(
        [sys.executable, "-c", DEEP.format(ending=ending)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "100002 True\n"), result.stderr


def test_importing_graphscope_loads_neither_torch_nor_numpy():
    code = "import sys, graphscope; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
