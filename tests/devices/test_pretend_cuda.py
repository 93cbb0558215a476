"""The pretend devices do what the other tests rely on. Graphscope has no part here."""

import copy
import threading

import pytest
import torch
from torch import nn

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("pretend")]


def test_backward_runs_on_a_thread_for_each_device():
    threads = {threading.get_ident()}
    for device in ("cuda:0", "cuda:1"):
        x = torch.ones(3, device=device, requires_grad=True)
        x.register_hook(lambda _: threads.add(threading.get_ident()))
        x.sin().sum().backward()
    assert len(threads) == 3


def test_a_kernel_occupies_only_its_own_stream(simulated):
    x = torch.ones(2, 2, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    simulated.cost(0.5, "aten::mm")
    start.record()
    x @ x
    end.record()
    assert (end.query(), torch.cuda.Stream().query()) == (False, True)
    end.synchronize()
    assert start.elapsed_time(end) >= 499


WAITS = {
    "item": lambda x: x.item(),
    "to the host": lambda x: x.cpu(),
    "from the host": lambda x: torch.ones(1).cuda(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "device": lambda x: torch.cuda.synchronize(),
    "stream": lambda x: torch.cuda.current_stream().synchronize(),
    "accelerator": lambda x: torch.accelerator.synchronize(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_is_counted_and_spoils_a_capture(pretend, wait):
    x = torch.ones(1, device="cuda")
    before = pretend.counts().waits
    wait(x.sin())
    assert pretend.counts().waits == before + 1
    with (
        pytest.raises(RuntimeError, match="during capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        wait(x)


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_layers_give_the_gradients_of_the_cpu(kind, bias):
    def gradients(layer, x):
        output, _ = layer(x)
        return torch.autograd.grad(output.sin().sum(), [*layer.parameters()])

    layer, x = kind(3, 4, bias=bias), torch.randn(5, 2, 3)
    actual = gradients(copy.deepcopy(layer).cuda(), x.cuda())
    torch.testing.assert_close([each.cpu() for each in actual], list(gradients(layer, x)))
