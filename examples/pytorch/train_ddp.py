"""Trains GPT-2 with DistributedDataParallel: each rank has all weights and a share of the batch."""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gpt2
import job


def train(device: torch.device, steps: int, model: nn.Module | None = None) -> Iterator[float]:
    model = DistributedDataParallel((model or gpt2.make_model()).to(device))
    optimizer = gpt2.make_optimizer(model)

    for step in range(steps):
        tokens, targets = gpt2.make_batch(step, device, dist.get_rank(), dist.get_world_size())
        loss = gpt2.loss_of(model(tokens), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield job.mean_over_ranks(loss)


if __name__ == "__main__":
    job.run(train, __doc__)
