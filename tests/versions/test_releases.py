"""Programs from other ExecuTorch releases, with what their own runtimes returned. make_fixtures.py made them."""

from pathlib import Path

import numpy as np
import pytest
import torch

import snugfit
from snugfit.formats.program import DYNAMIC_BOUND, KernelCall
from snugfit.formats.weights import read_weights
from tests.support.programs import method_of, with_value
from tests.support.stock import bits, run_stock

DATA = Path(__file__).parent / "data"
# Each of those runtimes has these. A planner that adds another must be tried on them again.
EVERYWHERE = {"aten::cat.out", "aten::slice_copy.Tensor_out", "executorch_prim::et_view.default"}


def name_of(path):
    return f"{path.parent.name}-{path.stem}"


def recorded(path, prefix):
    calls = {}
    with np.load(path) as arrays:
        for key in sorted(key for key in arrays if key.startswith(prefix)):
            calls.setdefault(key.split("_")[1], []).append(torch.from_numpy(arrays[key]))
    return list(map(tuple, calls.values()))


def run_here(program, calls):
    """Up to release 1.0 the result of a map is static, and today's runtime insists on resizing it."""
    method = method_of(program)
    for call in method.chains[0].instructions:
        if isinstance(call, KernelCall) and "et_copy_index" in method.operators[call.operator].name:
            program = with_value(program, call.args[0], dynamism=DYNAMIC_BOUND)
    return run_stock(program, calls)


@pytest.mark.parametrize("path", sorted(DATA.glob("*/*.npz")), ids=name_of)
def test_planned_programs_give_what_their_own_runtime_did(path):
    program, calls = path.with_suffix(".pte").read_bytes(), recorded(path, "in")
    plain = snugfit.plan(program)
    assert bits(run_here(plain.to_bytes(), calls)) == bits(run_here(program, calls))
    smallest = snugfit.plan(program, smallest=True, max_file_growth="1MiB")
    assert smallest.after.ram <= plain.after.ram < plain.before.ram
    assert smallest.regions or path.stem != "convolutions"
    for result in (plain, smallest):
        assert not result.warnings
        assert set(result.new_operators) <= EVERYWHERE
        torch.testing.assert_close(run_here(result.to_bytes(), calls), recorded(path, "out"))


@pytest.mark.parametrize("path", sorted(DATA.glob("*/*.ptd")), ids=name_of)
def test_external_weights(path):
    layouts = {key: weight.layout.describe() for key, weight in read_weights(path).items()}
    assert layouts == {"weight": "float32[2, 2]", "bias": "float32[2]"}
    assert not snugfit.plan(path.with_suffix(".pte")).warnings
