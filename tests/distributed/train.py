"""A job that knows nothing of graphscope: `python train.py ddp|fsdp|hang|uneven`."""

import atexit
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.extra, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x, skip):
        x = self.body(x).relu()
        return self.head(x if skip else self.extra(x))


def sharded(net):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (net.body, net.extra, net):
        fully_shard(module, mesh=mesh)
    return net


def train(kind):
    torch.manual_seed(0)
    rank, net = dist.get_rank(), Net()
    model = sharded(net) if kind == "fsdp" else nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4 + (kind == "uneven" and rank == 1)):
        last = kind == "hang" and step == 3
        if last and rank != 1:
            net.body.weight.register_post_accumulate_grad_hook(lambda _: _tell(rank))
        model(torch.ones(2, 4), last and rank == 1).sum().backward()
        if last:  # Only rank 1 gets here: the others wait for its gradients.
            _tell(rank)
            time.sleep(999)
        optimizer.step()
        optimizer.zero_grad()
    if kind == "uneven":
        dist.barrier()


def _tell(rank):
    Path(f"stuck{rank}").touch()


if __name__ == "__main__":
    if "STORE" in os.environ:  # A launcher that sets none of torchrun's variables.
        url, rank, size = os.environ["STORE"].split()
        dist.init_process_group("gloo", url, rank=int(rank), world_size=int(size))
    else:
        dist.init_process_group("gloo")
    train(sys.argv[1])
    # Each collective takes a number, so one more by any rank would show here.
    print("collectives", dist.group.WORLD._get_sequence_number_for_group(), flush=True)
    dist.destroy_process_group()
    # Torch's own caches keep the group's threads alive. One that frees its last tensor while Python
    # shuts down aborts the process, recorded or not, so this job leaves before the shutdown.
    atexit.register(os._exit, 0)
