"""Programs as they ship to phones, delegated to XNNPACK: `python benchmarks/delegated_models.py FOLDER [NAME...]`.

Weights are random and seeded, except in the `x_pretrained_` programs, which are downloaded from Hugging Face.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace

import torch
from exporting import Case, Select, image, main, simple, tokens, xnnpack
from models import UNet, bert, vision, whisper_encoder
from torch import nn


def vit(side: int) -> Case:
    import timm

    return simple(timm.create_model("vit_tiny_patch16_224", img_size=side), image(side))


def segmenter() -> Case:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    return simple(Select(deeplabv3_mobilenet_v3_large(weights_backbone=None, num_classes=2), "out"), image(512))


def upscaler() -> Case:
    """Twice the resolution, with no downsampling inside."""
    body = [layer for _ in range(4) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
    layers = nn.Conv2d(3, 32, 5, padding=2), nn.ReLU(), *body, nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2)
    return simple(nn.Sequential(*layers), image(360))


def dynamic_bert() -> Case:
    model = bert().methods["forward"]
    calls = [("forward", tokens(length)()) for length in (100, 7, 512, 33)]
    return Case({"forward": model}, calls, dynamic_shapes=({1: torch.export.Dim("n", min=2, max=512)},))


def pretrained_whisper() -> Case:
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return simple(Select(encoder, "last_hidden_state"), lambda: (torch.rand(1, 80, 3000) * 2 - 1,))


def pretrained_minilm() -> Case:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return simple(Select(model, "last_hidden_state"), tokens(256, model.config.vocab_size))


def pretrained_resnet18() -> Case:
    """Not through `simple`, which would replace the trained batch-norm statistics."""
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return Case({"forward": model}, [("forward", image(224)()) for _ in range(3)])


def float16(case: Case) -> Case:
    calls = [(name, tuple(x.half() if x.is_floating_point() else x for x in inputs)) for name, inputs in case.calls]
    return replace(case, methods={name: module.half() for name, module in case.methods.items()}, calls=calls)


def delegated(make: Callable[[], Case]) -> Callable[[], Case]:
    return lambda: replace(make(), partitioners=xnnpack())


_MODELS: dict[str, Callable[[], Case]] = {
    "x_mobilenet_v2": lambda: vision("mobilenet_v2"),
    "x_int8_mobilenet_v2": lambda: vision("mobilenet_v2", quantize="xnnpack"),
    "x_unet": lambda: simple(UNet(), image(512)),
    "x_upscaler": upscaler,
    "x_segmenter": segmenter,
    "x_vit_512": lambda: vit(512),
    "x_whisper_encoder": whisper_encoder,
    "x_dynamic_bert": dynamic_bert,
    "x_float16_unet": lambda: float16(simple(UNet(), image(256))),
    "x_int8_unet": lambda: simple(UNet(), image(256), quantize="xnnpack"),
    "x_pretrained_resnet18": pretrained_resnet18,
    "x_pretrained_resnet18_float16": lambda: float16(pretrained_resnet18()),
    "x_pretrained_resnet18_int8": lambda: replace(pretrained_resnet18(), quantize="xnnpack"),
    "x_pretrained_minilm": pretrained_minilm,
    "x_pretrained_minilm_dynamic_int8": lambda: replace(pretrained_minilm(), quantize="dynamic_int8"),
    "x_pretrained_minilm_float16": lambda: float16(pretrained_minilm()),
    "x_pretrained_whisper": pretrained_whisper,
    "x_pretrained_whisper_int4": lambda: replace(pretrained_whisper(), quantize="dynamic_int4"),
}
CASES = {name: delegated(make) for name, make in _MODELS.items()}

if __name__ == "__main__":
    sys.exit(main(CASES))
