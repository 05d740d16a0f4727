"""Export classifier.pte, a small MobileNet-style image classifier with seeded random weights. Needs executorch."""

from pathlib import Path

import torch
from executorch.exir import to_edge_transform_and_lower
from torch import nn


def layer(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups), nn.BatchNorm2d(outputs), nn.ReLU6()]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 6 * inputs
        self.body = nn.Sequential(
            *layer(inputs, wide), *layer(wide, wide, 3, stride, wide), nn.Conv2d(wide, outputs, 1)
        )
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x) if self.is_residual else self.body(x)


def classifier() -> nn.Module:
    blocks = [Bottleneck(*block) for block in ((8, 16, 2), (16, 16, 1), (16, 24, 2), (24, 24, 1), (24, 32, 2))]
    head = [*layer(32, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    model = nn.Sequential(*layer(3, 8, 3, 2), *blocks, *head)
    # Untrained batch-norm statistics would flatten the output to a constant.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    model(torch.randn(8, 3, 96, 96))
    return model.eval()


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        exported = torch.export.export(classifier(), (torch.randn(1, 3, 96, 96),))
    Path(__file__).with_name("classifier.pte").write_bytes(to_edge_transform_and_lower(exported).to_executorch().buffer)
