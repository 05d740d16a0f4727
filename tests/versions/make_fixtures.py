"""Export tiny programs with the installed ExecuTorch release, plan them, and compare on that release's runtime.

Run from the repository's root, with that release installed:  python -m tests.versions.make_fixtures
It writes data/RELEASE/: each program, and its calls with what that runtime returned.
"""

import importlib.metadata
import tempfile
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.runtime import Runtime
from torch import nn
from torch._higher_order_ops.map import map as map_rows

import snugfit
from tests.support.export import Function, export_manager

CALLS = 3


def state():
    def function(self, x, position):
        self.cache[position] = x
        self.total.add_(x[0])
        return (x @ self.cache.t()).softmax(-1), torch.cat([self.total * 2, x[0].sin()])

    module = Function(function, cache=torch.zeros(8, 4), total=torch.zeros(4))
    return module, [(torch.randn(1, 4), torch.tensor([at])) for at in range(CALLS)], {}


def control_flow():
    def function(_, x):
        y = torch.cond(x.sum() > 0, lambda a: a.sin() + 1, lambda a: a.cos().neg(), (x,))
        return map_rows(lambda row, other: (row * other).tanh(), y * 2, x[0].clone())

    return Function(function), [(torch.rand(3, 4) * (-1) ** at,) for at in range(CALLS)], {}


def dynamic():
    def function(self, x):
        y = (x @ self.weight.t()).relu()
        return y.view(-1).sigmoid() + 1, torch.cat([y, x]).sum(0)

    shapes = {"inputs": ({0: torch.export.Dim("rows", min=2, max=8)},)}
    calls = [(torch.randn(rows, 4),) for rows in (8, 2, 5)]
    return Function(function, weight=torch.randn(4, 4)), calls, {"dynamic_shapes": shapes}


def xnnpack():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(7, 7), nn.Linear(7, 7)

        def forward(self, x):
            return self.second(self.first(x).erf().cumsum(0).flip(0).erf()).sign()

    return Mixed(), [(torch.randn(3, 7),) for _ in range(CALLS)], {"partitioners": [XnnpackPartitioner()]}


def convolutions():
    """Wide in the middle, so that `smallest` cuts it."""
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1)]
    module = nn.Sequential(*layers, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(24, 2), nn.LayerNorm(2))
    return module, [(torch.randn(1, 1, 24, 16),) for _ in range(CALLS)], {}


def run(file, calls):
    program = Runtime.get().load_program(file)
    method = program.load_method("forward")
    return [[output.numpy().copy() for output in method.execute(call)] for call in calls]


def make(case, folder):
    module, calls, options = case()
    file = bytes(export_manager(module.eval(), calls[0], **options).buffer)
    expected = run(file, calls)
    for smallest in (False, True):
        result = snugfit.plan(file, smallest=smallest, max_file_growth="1MiB")
        assert not result.warnings, result.warnings
        for old, new in zip(expected, run(result.to_bytes(), calls), strict=True):
            for a, b in zip(old, new, strict=True):
                assert a.tobytes() == b.tobytes() if result.bit_exact else np.allclose(a, b, atol=1e-5)
        print(f"{case.__name__}: RAM {result.before.ram} -> {result.after.ram}, {len(result.regions)} regions cut")
    (folder / f"{case.__name__}.pte").write_bytes(file)
    arrays = {f"in_{n}_{at}": x.numpy() for n, call in enumerate(calls) for at, x in enumerate(call)}
    arrays |= {f"out_{n}_{at}": y for n, outputs in enumerate(expected) for at, y in enumerate(outputs)}
    np.savez_compressed(folder / f"{case.__name__}.npz", **arrays)


def make_external(folder):
    manager = export_manager(nn.Linear(2, 2), (torch.ones(1, 2),), external_constants=True)
    (folder / "external.pte").write_bytes(manager.buffer)
    with tempfile.TemporaryDirectory() as scratch:
        manager.write_tensor_data_to_file(scratch)
        (folder / "external.ptd").write_bytes(next(Path(scratch).iterdir()).read_bytes())
    assert not snugfit.plan(folder / "external.pte").warnings


def main():
    torch.manual_seed(0)
    folder = Path(__file__).parent / "data" / importlib.metadata.version("executorch").partition("+")[0]
    folder.mkdir(parents=True, exist_ok=True)
    for case in (state, control_flow, dynamic, xnnpack, convolutions):
        make(case, folder)
    make_external(folder)


if __name__ == "__main__":
    main()
