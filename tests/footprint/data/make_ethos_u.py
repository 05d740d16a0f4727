"""Writes ethos_u.pte, and beside it what Vela itself said about the network.

Run it with the `ethos-u` extra of executorch installed: python tests/footprint/data/make_ethos_u.py
"""

import json
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

TARGET = "ethos-u55-128"


def compile_for_ethos_u(intermediates):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3, stride=2), nn.ReLU()).eval()
    inputs = (torch.randn(1, 3, 24, 24),)
    spec = EthosUCompileSpec(TARGET)
    spec.dump_intermediate_artifacts_to(intermediates)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    observed = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    observed(*inputs)
    edge = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), inputs),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return bytes(edge.to_executorch().buffer)


def main():
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory(prefix="vela", dir="/tmp") as folder:  # the program records this path
        (here / "ethos_u.pte").write_bytes(compile_for_ethos_u(folder))
        [raw_output] = Path(folder).rglob("*_vela.npz")
        with np.load(raw_output) as compiled:
            scratch = int(compiled["scratch_shape"][0])
    facts = {"target": TARGET, "vela": version("ethos-u-vela"), "scratch_bytes": scratch}
    (here / "ethos_u.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    main()
