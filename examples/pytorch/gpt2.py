"""A small GPT-2, with the data, loss and optimizer that all the examples share.

Every example starts from the same weights and sees the same batches, so however it divides the
work among its ranks, it prints the same losses.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    vocabulary: int = 64
    context: int = 16
    width: int = 64
    heads: int = 4
    layers: int = 4
    batch: int = 16  # sequences in one step, over all ranks


TINY = Config()


class Embedding(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.size(1), device=tokens.device)
        embedded: Tensor = self.tokens(tokens) + self.positions(positions)
        return embedded


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.head_width = width // config.heads
        self.attention_norm = nn.LayerNorm(width)
        # Three layers in place of GPT-2's one, so that tensor parallelism can cut each by heads.
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.merge = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.merge(self.attend(self.attention_norm(x)))
        hidden = functional.gelu(self.expand(self.mlp_norm(x)), approximate="tanh")
        output: Tensor = x + self.contract(hidden)
        return output

    def attend(self, x: Tensor) -> Tensor:
        # The number of heads is left open: under tensor parallelism a rank has only some.
        query, key, value = (
            layer(x).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return heads.transpose(1, 2).flatten(2)


def make_model(config: Config = TINY, *, tied: bool = False) -> nn.Sequential:
    """Returns the embedding, the blocks and the head, with the same weights on every rank.

    With `tied`, the head shares the embedding's weights, which a pipeline's stages could not.
    """
    torch.manual_seed(0)
    embedding = Embedding(config)
    blocks = [Block(config) for _ in range(config.layers)]
    logits = nn.Linear(config.width, config.vocabulary, bias=False)
    if tied:
        logits.weight = embedding.tokens.weight
    model = nn.Sequential(embedding, *blocks, nn.Sequential(nn.LayerNorm(config.width), logits))
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
    return model


def blocks_of(model: nn.Module) -> list[Block]:
    return [module for module in model.modules() if isinstance(module, Block)]


def make_batch(
    step: int, device: torch.device, share: int = 0, shares: int = 1, config: Config = TINY
) -> tuple[Tensor, Tensor]:
    """Returns the tokens and targets of one share of a step's batch.

    Each sequence counts up from a random token, in strides of 1 or 2.
    """
    if config.batch % shares != 0:
        raise ValueError(f"{shares} ranks cannot share a batch of {config.batch} evenly")
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(config.vocabulary, (config.batch, 1), generator=generator)
    strides = torch.randint(1, 3, (config.batch, 1), generator=generator)
    sequences = (starts + strides * torch.arange(config.context + 1)) % config.vocabulary
    mine = sequences.chunk(shares)[share].to(device)
    return mine[:, :-1].contiguous(), mine[:, 1:].contiguous()


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    # Adam ignores the gradients' scale, and would hide a sum that should have been an average.
    # The foreach kernels refuse the mix of tensors and DTensors that tensor parallelism leaves.
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
