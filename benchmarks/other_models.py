"""Programs that the rules for cutting were not written for: `python benchmarks/other_models.py FOLDER [NAME...]`."""

from __future__ import annotations

import sys
from itertools import pairwise

import torch
from exporting import Case, image, main, simple, tokens
from models import vision
from torch import nn


class KeywordSpotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(1, 32, (10, 4), 2, (4, 1)), nn.BatchNorm2d(32), nn.ReLU())
        self.gru, self.head = nn.GRU(32 * 20, 64, batch_first=True), nn.Linear(64, 12)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(self.front(x).transpose(1, 2).flatten(2))[0][:, -1])


def raw_audio() -> Case:
    def block(a: int, b: int, *window: int) -> list[nn.Module]:
        return [nn.Conv1d(a, b, *window), nn.BatchNorm1d(b), nn.ReLU(), nn.MaxPool1d(4)]

    layers = [*block(1, 32, 80, 4, 38), *block(32, 32, 3, 1, 1), *block(32, 64, 3, 1, 1)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 35))
    return simple(model, lambda: (torch.randn(1, 1, 16000),))


def segmenter(widths: tuple[int, ...] = (16, 32, 64)) -> Case:
    """Group norm throughout, and transposed convolutions on the way up."""

    def normed(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [layer, nn.GroupNorm(8, layer.out_channels), nn.SiLU()]

    layers = normed(nn.Conv2d(3, widths[0], 3, padding=1))
    for a, b in pairwise(widths):
        layers += normed(nn.Conv2d(a, b, 3, 2, 1))
    for a, b in pairwise(widths[::-1]):
        layers += normed(nn.ConvTranspose2d(a, b, 2, 2))
    return simple(nn.Sequential(*layers, nn.Conv2d(widths[0], 2, 1)), image(96))


class Gpt2(nn.Module):
    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2Model

        super().__init__()
        self.model = GPT2Model(GPT2Config(vocab_size=1000, n_positions=256, n_embd=192, n_layer=3, n_head=6))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, use_cache=False).last_hidden_state


def from_timm(name: str, side: int, **options) -> Case:
    import timm

    return simple(timm.create_model(name, **options), image(side))


CASES = {
    "keyword_gru": lambda: simple(KeywordSpotter(), lambda: (torch.randn(1, 1, 48, 40),)),
    "raw_audio": raw_audio,
    "segmenter": segmenter,
    "gpt2": lambda: simple(Gpt2(), tokens(256)),
    "convnext": lambda: from_timm("convnext_atto", 160, depths=(1, 1, 2, 1), ls_init_value=1.0),
    "swin": lambda: from_timm("swin_tiny_patch4_window7_224", 224, embed_dim=48, depths=(2, 2), num_heads=(3, 6)),
    "shufflenet_v2": lambda: vision("shufflenet_v2_x0_5"),
    "efficientnet_b0": lambda: vision("efficientnet_b0", 160),
}

if __name__ == "__main__":
    sys.exit(main(CASES))
