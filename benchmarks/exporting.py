"""Turn a described model into a .pte with the stock ExecuTorch exporter."""

from __future__ import annotations

import argparse
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower

Inputs = tuple[torch.Tensor, ...]


@dataclass
class Case:
    """One program: its methods, and the calls that exercise them, in order."""

    methods: dict[str, torch.nn.Module]
    calls: list[tuple[str, Inputs]]
    dynamic_shapes: Any = None
    partitioners: list[Any] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    quantize: str | None = None  # "xnnpack", "dynamic_int8", "dynamic_int4" or "cortex_m"
    stock_is_wrong: bool = False  # the reference is then eager PyTorch, saved as NAME.expected.pt


def simple(model: torch.nn.Module, draw: Callable[[], Inputs], **options: Any) -> Case:
    """A `forward`-only case, called three times with fresh inputs."""
    # Untrained batch-norm statistics flatten the output to a constant, which would hide corruption.
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    model.eval()
    if norms:
        for norm in norms:
            norm.momentum = None
            norm.train()
        with torch.no_grad():
            model(*(torch.cat(parts) for parts in zip(*(draw() for _ in range(4)), strict=True)))
        model.eval()
    return Case({"forward": model}, [("forward", draw()) for _ in range(3)], **options)


def image(side: int, channels: int = 3) -> Callable[[], Inputs]:
    return lambda: (torch.randn(1, channels, side, side),)


def tokens(length: int, vocabulary: int = 1000) -> Callable[[], Inputs]:
    return lambda: (torch.randint(0, vocabulary, (1, length)),)


class Select(torch.nn.Module):
    """Return one field of a Hugging Face model's output."""

    def __init__(self, model: torch.nn.Module, key: str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[self.key]


def xnnpack(**options: Any) -> list[Any]:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return [XnnpackPartitioner(**options)]


def _quantized(module: torch.nn.Module, calls: list[Inputs], kind: str) -> torch.nn.Module:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if kind == "cortex_m":
        from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer

        quantizer = CortexMQuantizer()
    else:
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as q

        options = {"is_per_channel": True, "is_dynamic": True} if kind == "dynamic_int8" else {}
        quantizer = q.XNNPACKQuantizer().set_global(q.get_symmetric_quantization_config(**options))
    prepared = prepare_pt2e(torch.export.export(module, calls[0]).module(check_guards=False), quantizer)
    for inputs in calls:
        prepared(*inputs)
    return convert_pt2e(prepared)


def _with_4_bit_weights(module: torch.nn.Module) -> torch.nn.Module:
    """Linear layers get groups of 32 weights, and inputs that are quantized to 8 bits as they arrive."""
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

    quantize_(module, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    return module


def lower(case: Case) -> Any:
    """The case as an EdgeProgramManager, ready for `to_executorch`."""
    exported = {}
    for name, module in case.methods.items():
        calls = [inputs for method, inputs in case.calls if method == name]
        if case.quantize == "dynamic_int4":
            module = _with_4_bit_weights(module)
        elif case.quantize:
            module = _quantized(module, calls, case.quantize)
        with torch.no_grad():
            exported[name] = torch.export.export(module, calls[0], dynamic_shapes=case.dynamic_shapes)
    if case.quantize == "cortex_m":
        from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
        from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

        edge = to_edge_transform_and_lower(exported, compile_config=cortex_m_edge_compile_config())
        edge._edge_programs["forward"] = CortexMPassManager(edge.exported_program()).transform()
        return edge
    return to_edge_transform_and_lower(
        exported,
        partitioner=case.partitioners or None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )


def write(name: str, case: Case, folder: Path, tuned: bool) -> None:
    savings = {"do_quant_fusion_and_const_prop": True, "run_reinplace_pass": True} if tuned else {}
    program = lower(case).to_executorch(ExecutorchBackendConfig(**case.config, **savings))
    if case.stock_is_wrong:
        torch.save([[case.methods[method](*inputs)] for method, inputs in case.calls], folder / f"{name}.expected.pt")
    if case.config.get("external_constants"):
        program.write_tensor_data_to_file(str(folder))
        (folder / "_default_external_constant.ptd").replace(folder / f"{name}.ptd")
    torch.save(case.calls, folder / f"{name}.calls.pt")
    partial = folder / f"{name}.partial"
    partial.write_bytes(program.buffer)
    partial.replace(folder / f"{name}.pte")


def main(cases: dict[str, Callable[[], Case]]) -> int:
    parser = argparse.ArgumentParser(description="Export reference programs; those already in FOLDER are kept.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--tuned", action="store_true", help="switch on the exporter's own memory savings")
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in args.names or cases:
        if (args.folder / f"{name}.pte").exists():
            continue
        torch.manual_seed(0)
        started = time.monotonic()
        try:
            write(name, cases[name](), args.folder, args.tuned)
            print(f"{name}: exported in {time.monotonic() - started:.0f} s", flush=True)
        except Exception:
            failures += 1
            print(f"{name}: FAILED\n{traceback.format_exc(limit=-3)}", flush=True)
    return 1 if failures else 0
