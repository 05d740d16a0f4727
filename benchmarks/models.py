"""Reference programs: `python benchmarks/models.py FOLDER [NAME...]` writes NAME.pte and NAME.calls.pt.

Weights are random and seeded; nothing is downloaded.
"""

from __future__ import annotations

import sys
from itertools import pairwise

import torch
from executorch.exir.passes import MemoryPlanningPass
from exporting import Case, Select, image, main, simple, tokens, xnnpack
from torch import nn


def vision(name: str, side: int = 224, **options) -> Case:
    import torchvision

    return simple(torchvision.models.get_model(name), image(side), **options)


def tiny(name: str, **options) -> Case:
    """An MLPerf Tiny model."""
    from executorch.examples.models import mlperf_tiny

    source = getattr(mlperf_tiny, name)()
    draw = source.get_example_inputs
    if options.get("quantize") == "cortex_m":
        draw = lambda: tuple(x.to(memory_format=torch.channels_last) for x in source.get_example_inputs())  # noqa: E731
    return simple(source.get_eager_model(), draw, **options)


def small_mobilenet_v2() -> Case:
    import torchvision

    model = torchvision.models.mobilenet_v2(width_mult=0.35, num_classes=10)
    return simple(model, lambda: (image(144)()[0].to(memory_format=torch.channels_last),), quantize="cortex_m")


def vit() -> Case:
    import timm

    return simple(timm.create_model("vit_tiny_patch16_224"), image(224))


def bert(**options) -> Case:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=1000, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return simple(Select(BertModel(config), "last_hidden_state"), tokens(128), **options)


def whisper_encoder() -> Case:
    from transformers import WhisperConfig, WhisperModel

    encoder = WhisperModel(WhisperConfig(vocab_size=51865)).encoder
    return simple(Select(encoder, "last_hidden_state"), lambda: (torch.randn(1, 80, 3000),))


class Decoder(nn.Module):
    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, ids: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.transformer(ids, {"input_pos": position})


def llama(layers: int, chunk: int, dim: int = 256, custom_ops: bool = False, **options) -> Case:
    """A Llama decoder with a KV cache, fed `chunk` tokens a call."""
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs

    args = ModelArgs(
        dim=dim, n_layers=layers, n_heads=8, n_kv_heads=4, max_seq_len=512, max_context_len=512,
        use_kv_cache=True, enable_dynamic_shape=custom_ops,
    )  # fmt: skip
    model = construct_transformer(args).eval()
    if custom_ops:
        from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

        model = sdpa.replace_sdpa_with_custom_op(custom_kv_cache.replace_kv_cache_with_custom_kv_cache(model))

    def position(step: int) -> torch.Tensor:
        return torch.tensor([step * chunk]) if custom_ops else torch.arange(step * chunk, (step + 1) * chunk)

    calls = [("forward", (*tokens(chunk, 512)(), position(step))) for step in range(3)]
    return Case({"forward": Decoder(model)}, calls, **options)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()

        def block(a: int, b: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.Conv2d(b, b, 3, padding=1), nn.ReLU())

        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(block(a + b, a) for a, b in reversed(list(pairwise(widths))))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for block in self.up:
            x = block(torch.cat([skips.pop(), nn.functional.interpolate(x, scale_factor=2.0)], 1))
        return self.head(x)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(40, 128, num_layers=2, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


class Branches(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept = x.cos() * 3
        y = torch.cond(x.sum() > 0, lambda t: (t.sin() @ t).relu() + 1, lambda t: t.exp() * t.tanh(), (x * 2,))
        return y.sigmoid() + kept


class TwoBranches(nn.Module):
    """The stock plan lets the second `cond` overwrite the result of the first."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        first = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))
        second = torch.cond(x.mean() > 0, lambda t: t.exp(), lambda t: t.tanh(), (x,))
        return first - second


class Mapped(nn.Module):
    def forward(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        from functorch.experimental.control_flow import map as map_rows

        return map_rows(lambda row, w: (row @ w).tanh() + row, rows.sin(), weight.cos()) * rows


class Scanned(nn.Module):
    def forward(self, steps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        from torch._higher_order_ops.scan import scan

        def step(carry: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            new = (carry * 0.5 + x).tanh()
            return new, new * 2

        return scan(step, steps[0].cos(), steps.sin())


class Tally(nn.Module):
    """Two methods that share one running total."""

    def __init__(self, reads: bool) -> None:
        super().__init__()
        self.reads = reads
        self.register_buffer("total", torch.zeros(64, 64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.reads:
            return (self.total * x.cos()).sin() + self.total
        self.total.add_(x.tanh() @ x)
        return self.total.relu() * 2


class Chain(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        z = (x + y).sin()
        return ((z + x).cos() * y) + z


def square(side: int = 64, count: int = 1):
    return lambda: tuple(torch.randn(side, side) for _ in range(count))


def branches(model: nn.Module, **options) -> Case:
    return Case({"forward": model}, [("forward", (sign * torch.rand(64, 64),)) for sign in (1, -1, 1)], **options)


def shared_state() -> Case:
    calls = [(name, square()()) for name in ("update", "update", "read", "update", "read")]
    config = {"memory_planning_pass": MemoryPlanningPass(share_mutable_buffers=True), "emit_mutable_buffer_names": True}
    return Case({"update": Tally(reads=False), "read": Tally(reads=True)}, calls, config=config)


def dynamic() -> Case:
    layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True).train()
    calls = [("forward", (torch.randn(1, n, 64),)) for n in (100, 7, 256, 33)]
    return Case({"forward": layer}, calls, dynamic_shapes=({1: torch.export.Dim("n", min=2, max=256)},))


def on_device() -> Case:
    """Delegates marked `cuda:0` between host operators. The stock wheel cannot run it."""
    from executorch.exir.backend.test.device_util import DeviceAwarePartitioner

    return simple(Chain(), square(64, 2), partitioners=[DeviceAwarePartitioner("cuda:0")])


def unplanned_io() -> Case:
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    return tiny("ResNet8Model", config={"memory_planning_pass": planning})


CASES = {
    "ds_cnn": lambda: tiny("DSCNNKWSModel"),
    "resnet8": lambda: tiny("ResNet8Model"),
    "mobilenet_v1_025": lambda: tiny("MobileNetV1025Model"),
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "mobilenet_v3_small": lambda: vision("mobilenet_v3_small"),
    "resnet18": lambda: vision("resnet18"),
    "squeezenet1_1": lambda: vision("squeezenet1_1"),
    "densenet121": lambda: vision("densenet121"),
    "unet": lambda: simple(UNet(), image(128)),
    "lstm": lambda: simple(Recurrent(), lambda: (torch.randn(1, 32, 40),)),
    "vit_tiny": vit,
    "bert": bert,
    "whisper_encoder": whisper_encoder,
    "llama_decode": lambda: llama(layers=4, chunk=1),
    "llama_prefill": lambda: llama(layers=4, chunk=128),
    "llama_32_layers": lambda: llama(layers=32, chunk=16, dim=64),
    "xnnpack_bert": lambda: bert(partitioners=xnnpack()),
    "xnnpack_llama": lambda: llama(layers=4, chunk=128, custom_ops=True, partitioners=xnnpack()),
    "xnnpack_int8_mobilenet_v2": lambda: vision("mobilenet_v2", quantize="xnnpack", partitioners=xnnpack()),
    "cortex_m_ds_cnn": lambda: tiny("DSCNNKWSModel", quantize="cortex_m"),
    "cortex_m_resnet8": lambda: tiny("ResNet8Model", quantize="cortex_m"),
    "m_mobilenet_v1_025": lambda: tiny("MobileNetV1025Model", quantize="cortex_m"),
    "m_mobilenet_v2_035": small_mobilenet_v2,
    "cond": lambda: branches(Branches()),
    "two_conds": lambda: branches(TwoBranches(), stock_is_wrong=True),
    "map": lambda: simple(Mapped(), lambda: (torch.randn(6, 32, 32), torch.randn(32, 32))),
    "scan": lambda: simple(Scanned(), lambda: (torch.randn(6, 32, 32),)),
    "shared_state": shared_state,
    "dynamic_shapes": dynamic,
    "on_device": on_device,
    "unplanned_io": unplanned_io,
    "external_weights": lambda: tiny("ResNet8Model", config={"external_constants": True}),
}

if __name__ == "__main__":
    sys.exit(main(CASES))
