"""The models behind the committed programs. Their weights come from a formula, so every torch builds the same ones."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

PROGRAMS = Path(__file__).parent / "programs"
WIDTH, HEADS, CONTEXT, VOCABULARY = 16, 2, 16, 32


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        halves = [(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)) for _ in range(2)]
        self.body = nn.Sequential(*halves[0], nn.ReLU(), *halves[1])

    def forward(self, x):
        return (x + self.body(x)).relu()


def convolutional():
    stem = nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*stem, *(Residual() for _ in range(6)), *head)


class Block(nn.Module):
    """Attention and a feed-forward layer. With a cache, it takes one token and its position."""

    def __init__(self, cached):
        super().__init__()
        self.norm, self.mix, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        for name in ("keys", "values") if cached else ():
            self.register_buffer(name, torch.zeros(HEADS, CONTEXT, WIDTH // HEADS))

    def forward(self, x, position=None):
        query, key, value = self.mix(self.norm(x)).view(len(x), 3 * HEADS, -1).transpose(0, 1).split(HEADS)
        if position is not None:
            self.keys[:, position], self.values[:, position] = key, value
            key, value = self.keys, self.values
        scores = query @ key.transpose(1, 2)
        if position is not None:
            scores = scores.masked_fill(torch.arange(CONTEXT, device=x.device) > position, -1e9)
        x = x + self.out((scores.softmax(-1) @ value).transpose(0, 1).reshape(len(x), WIDTH))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, cached):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block(cached) for _ in range(3))

    def forward(self, tokens, position=None):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, position)
        return x


class Wide(nn.Module):
    """Its arena is far larger than its file, and than the pages in which the driver counts memory."""

    def forward(self, x):
        grid = x[:, None] * x
        return (grid.sin() * grid).mean(0)


def _floats(step, *sizes):
    return torch.from_numpy(np.random.default_rng(step).standard_normal(sizes).astype(np.float32))


MODELS = {  # each with its inputs for a step
    "convolutional": (convolutional, lambda step: (_floats(step, 1, 3, 32, 32),)),
    "encoder": (lambda: Transformer(False), lambda step: ((torch.arange(CONTEXT) * 7 + step) % VOCABULARY,)),
    "decoder": (
        lambda: Transformer(True),
        lambda step: (torch.tensor([step * 7 % VOCABULARY]), torch.tensor([step % CONTEXT])),
    ),
    "wide": (Wide, lambda step: (_floats(step, 4096),)),
}


def build(name):
    model = MODELS[name][0]().eval().requires_grad_(False)
    for number, weight in enumerate(model.parameters()):
        values = np.sin(np.arange(weight.numel()) ** 2.0 + number) / np.sqrt(weight[0].numel())
        weight.copy_(torch.from_numpy(values).view_as(weight))
    return model


def inputs(name, step):
    return MODELS[name][1](step)
