"""Models and batches for the tests of hearsay.torch."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Everything(nn.Module):
    """A small model with every kind of tensor that attach must handle."""

    def __init__(self, checkpointing=False, dropout=0.0):
        super().__init__()
        self.checkpointing = checkpointing
        self.embedding = nn.Embedding(11, 8)
        self.convolution = nn.Conv2d(8, 8, 3, padding=1).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(8)
        self.dropout = nn.Dropout(dropout)
        self.base = nn.Linear(8, 8).requires_grad_(False)
        self.lora_a, self.lora_b = nn.Linear(8, 2, bias=False), nn.Linear(2, 8, bias=False)
        nn.init.zeros_(self.lora_b.weight)  # so that lora_a's first gradient is exactly zero
        self.expert = nn.Linear(8, 8)  # used by some ranks in some steps
        self.spare = nn.Linear(8, 8)  # never used
        self.temperature = nn.Parameter(torch.tensor(1.0))
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("mask", torch.full((4, 4), float("-inf")).triu(1))
        self.register_buffer("is_valid", torch.ones(4, dtype=torch.bool))
        self.register_buffer("passes", torch.tensor(0))
        self.register_buffer("cache", torch.zeros(1), persistent=False)

    def forward(self, tokens, targets, expert=False):
        self.passes = self.passes + 1  # a new tensor in every pass
        x = self.embedding(tokens).transpose(1, 2).unflatten(2, (2, 2))
        x = self.dropout(self.norm(self.convolution(x)).flatten(2).transpose(1, 2))
        x = (
            checkpoint(self.attend, x, use_reentrant=False)
            if self.checkpointing
            else self.attend(x)
        )
        logits = self.head(self.expert(x) if expert else x) * self.temperature
        return nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())

    def attend(self, x):
        values = self.base(x) + self.lora_b(self.lora_a(x))
        return (x @ x.transpose(1, 2) / 8 + self.mask).softmax(-1) @ values


def batch_of(rank, step, micro=0):
    generator = torch.Generator().manual_seed(10000 * rank + 10 * step + micro)
    tokens = torch.randint(11, (6, 4), generator=generator)
    return tokens, tokens.roll(1, 1)


def linear(lr=0.1):
    """Returns a model of two weights that are zero, and plain SGD."""
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model, torch.optim.SGD(model.parameters(), lr)


def tiny_step(model, optimizer, gradient=1.0):
    optimizer.zero_grad()
    model(torch.full((2,), gradient)).sum().backward()
    optimizer.step()


def largest_difference(first, second):
    """Between two dicts of tensors. Equal infinities do not differ, and a NaN differs endlessly."""
    assert first.keys() == second.keys()
    gaps = [
        (a.double() - second[name].double()).abs().where(a != second[name], 0).max()
        for name, a in first.items()
    ]
    return torch.stack(gaps).nan_to_num(float("inf")).max().item()
