"""The planner and the verifier both trust the table of operators, so it is held against the stock kernels."""

import executorch.kernels.quantized  # noqa: F401
import pytest
import torch
from executorch.backends.cortex_m import passes  # noqa: F401
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

from snugfit.formats.reader import read_program
from snugfit.ops import facts as s
from snugfit.ops.calls import resolve_calls
from snugfit.ops.table import SIGNATURES
from tests.ops.samples import SAMPLES, dtype_of, eager, emit, overload
from tests.support.builder import Builder
from tests.support.stock import bits, run_stock

SCALAR_CALLS = ("aten::sym_size.int", "aten::sym_numel", "aten::_local_scalar_dense")
WITH_SCHEMAS = [
    name
    for name, signature in SIGNATURES.items()
    if not signature.opaque and not name.startswith("executorch_prim") and name not in SCALAR_CALLS
]


@pytest.mark.parametrize("name", WITH_SCHEMAS)
def test_whatever_a_schema_says_is_written_is_written_in_the_table(name):
    arguments, roles = overload(name)._schema.arguments, SIGNATURES[name].roles
    assert len(roles) == len(arguments) + 1
    for argument, role in zip(arguments, roles, strict=False):
        if argument.alias_info and argument.alias_info.is_write:
            assert role in s.WRITES
        assert (role == s.SCRATCH) == ("scratch" in argument.name)
        assert role != s.WRITE or argument.is_out or name == s.COPY_INTO


def test_every_plain_operator_has_a_sample():
    plain = {n for n in WITH_SCHEMAS if n.startswith("aten::") and not SIGNATURES[n].ordered}
    unsampled = {"aten::copy_", "aten::index_put_", "aten::empty.out", "aten::_native_batch_norm_legit.out"}
    assert plain - SAMPLES.keys() == unsampled


def observed(name, args, dirt):
    """The results when their bytes held `dirt` before the call, and the operands before and after it."""
    b, inputs = Builder(reuse=False), []

    def place(tensor):
        inputs.append(tensor.contiguous())
        return b.input(tensor.shape, dtype_of(tensor))

    outs = [b.tensor(result.shape, dtype_of(result)) for result in eager(name, args)]
    for out in outs:
        size = b.values[out].nbytes
        b.op("full.out", [size], dirt, out=b.overlay(out, [size], "uint8"))
    emit(b, name, args, place, outs)
    program = b.build(*outs, *b.inputs)
    parsed = read_program(program)
    assert not resolve_calls(parsed, parsed.methods[0])[-1].guessed
    [outputs] = run_stock(program, [tuple(inputs)])
    return outputs[: len(outs)], inputs, outputs[len(outs) :]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_kernel_leaves_its_operands_alone_and_writes_all_of_its_results(name):
    clean, before, after = observed(name, SAMPLES[name], 0)
    dirty, _, _ = observed(name, SAMPLES[name], 0x41)
    assert bits([after]) == bits([before])
    assert (bits([dirty]) == bits([clean])) == (s.MODIFY not in SIGNATURES[name].roles)
    torch.testing.assert_close(clean[0], eager(name, SAMPLES[name])[0], equal_nan=True, atol=1e-4, rtol=1e-4)
