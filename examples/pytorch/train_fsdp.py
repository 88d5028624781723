"""Trains GPT-2 with FSDP2: each rank has a shard of every weight and a share of the batch."""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gpt2
import job


def train(device: torch.device, steps: int) -> Iterator[float]:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    model = gpt2.make_model().to(device)
    for block in gpt2.blocks_of(model):
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = gpt2.make_optimizer(model)

    for step in range(steps):
        tokens, targets = gpt2.make_batch(step, device, mesh.get_local_rank(), mesh.size())
        loss = gpt2.loss_of(model(tokens), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield job.mean_over_ranks(loss)


if __name__ == "__main__":
    job.run(train, __doc__)
