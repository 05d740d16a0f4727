"""Planned programs on the CPU executor, beside eager PyTorch: python benchmarks/executor.py FOLDER [NAME...]

Needs executorch, torchvision, timm and transformers. Weights are random; exported programs are kept in FOLDER.
The aim is at most 1.25 times eager's time.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

import snugfit
from snugfit import runtime
from snugfit.device import CPU

Case = tuple[torch.nn.Module, torch.Tensor]


def vision(name: str) -> Case:
    import torchvision

    model = torchvision.models.get_model(name)
    # Untrained batch-norm statistics shrink activations toward zero, where arithmetic has another speed.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model(torch.randn(4, 3, 224, 224))
    return model, torch.randn(1, 3, 224, 224)


def vit_tiny() -> Case:
    import timm

    return timm.create_model("vit_tiny_patch16_224"), torch.randn(1, 3, 224, 224)


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        self.model = BertModel(BertConfig(vocab_size=1000, **sizes), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens).last_hidden_state


CASES: dict[str, Callable[[], Case]] = {
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "resnet18": lambda: vision("resnet18"),
    "bert": lambda: (Bert(), torch.randint(0, 1000, (1, 128))),
    "vit_tiny": vit_tiny,
}


def export(model: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    checks = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(torch.export.export(model, (example,)), compile_config=checks)
    path.write_bytes(edge.to_executorch().buffer)


def measure(name: str, folder: Path, rounds: int, soak: int) -> None:
    torch.manual_seed(0)
    model, example = CASES[name]()
    model.eval()
    original, planned = folder / f"{name}.pte", folder / f"{name}.planned.pte"
    if not original.exists():
        export(model, example, original)
    snugfit.plan(original, output=planned)

    # With one thread, CPU time says the same as the clock and does not count other processes.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    with runtime.load(planned) as program, torch.inference_mode():
        expected = model(example)
        error = float((torch.from_dlpack(program(example)[0]) - expected).abs().max() / expected.abs().max())
        if not error <= 1e-4:
            raise SystemExit(f"{name}: the outputs differ by {error:.1e}; is {original} from another torch?")
        times: tuple[list[float], list[float]] = [], []
        for _ in range(rounds):
            for call, taken in zip((model, program), times, strict=True):
                started = clock()
                call(example)
                taken.append(clock() - started)
        with runtime.Tracker() as tracker:
            for _ in range(soak):
                program(example)
            grown = tracker.sample("end").usage[CPU].system
    eager, ours = (1000 * statistics.median(taken) for taken in times)
    growth = f"   resident size {grown:+,} B over {soak:,} calls" if soak and grown is not None else ""
    print(f"{name:14}{eager:10.1f}{ours:12.1f}{ours / eager:8.2f}{error:10.1e}{growth}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--soak", type=int, default=0, metavar="CALLS", help="also show memory growth over this many")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    print(f"{'model':14}{'eager ms':>10}{'snugfit ms':>12}{'ratio':>8}{'error':>10}")
    for name in arguments.names or CASES:
        measure(name, arguments.folder, arguments.rounds, arguments.soak)


if __name__ == "__main__":
    main()
