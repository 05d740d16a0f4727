"""What one file shows by itself."""

import pytest
import torch

import snugfit
from snugfit.device import CPU, Device
from snugfit.errors import ProofError
from snugfit.formats import program as p
from snugfit.target import Target
from tests.support.builder import Builder, floats
from tests.support.programs import method_of, with_method, with_value
from tests.support.stock import run_stock

CUDA = Device("cuda", 0)


def only_error(program, kind, **options):
    verification = snugfit.verify(program, **options)
    [error] = verification.errors
    assert (verification.ok, verification.verdict, error.kind, error.method) == (False, "invalid", kind, "forward")
    return error


def one_call(operator, *arguments, offset):
    """The operand is bytes 0 to 64 of the arena."""
    b = Builder()
    out = b.op(operator, b.input([4, 4], at=0), *arguments, at=offset)
    return b.build(out), out


def test_a_sound_file_lists_what_was_assumed():
    b = Builder()
    [y] = b.delegate("Mystery", [b.op("add.out", b.input([4]), b.state([4]), 1)], [[4]])
    verification = snugfit.verify(b.build(y))
    assert (verification.ok, verification.verdict, verification.errors) == (True, "sound", ())
    for words in ("optimized kernels", "16 bytes are state", "Mystery may read and write", "compare it with"):
        assert any(words in line for line in verification.assumptions)


def test_bounds():
    program, out = one_call("sin.out", offset=64)
    error = only_error(with_method(program, arena_sizes=(0, 127)), "bounds")
    assert error.values == (out,)
    assert "bytes 64 to 128 of arena 1, which has 127" in error.message
    assert "does not exist" in only_error(with_value(program, out, allocation=p.Allocation(2, 0)), "bounds").message


def test_alignment():
    only_error(one_call("sin.out", offset=66)[0], "alignment")
    loose, aligned = (one_call("sin.out", offset=offset)[0] for offset in (68, 64))
    assert [warning.kind for warning in snugfit.verify(loose).warnings] == ["loose-alignment"]
    assert snugfit.verify(loose).ok
    only_error(loose, "loose-alignment", against=aligned)


@pytest.mark.parametrize(
    ("call", "offset"), [(("flip.out", [0]), 0), (("sin.out",), 16), (("_log_softmax.out", 1, False), 0)]
)
def test_operands_that_overlap_unsafely(call, offset):
    program, out = one_call(*call, offset=offset)
    error = only_error(program, "overlap")
    assert (error.instruction, error.values) == (0, (0, out))
    assert f"aten::{call[0]}" in error.message
    assert f"bytes {offset} to {offset + 64} of arena 1" in error.message


def test_what_is_safe_in_place_depends_on_the_kernels():
    assert snugfit.verify(one_call("_log_softmax.out", 1, False, offset=0)[0], target=Target(kernels="portable")).ok
    program, _ = one_call("sin.out", offset=0)
    assert snugfit.verify(program).ok
    only_error(program, "overlap", target=Target(kernels="cadence"))


def test_a_result_may_not_lie_on_the_operand_that_is_broadcast():
    b = Builder()
    out = b.op("add.out", b.input([4, 4]), b.input([4], at=0), 1, at=0)
    only_error(b.build(out), "overlap")


def test_inputs_that_overlap():
    b = Builder()
    only_error(b.build(b.op("mul.out", b.input([8], at=0), b.input([8], at=16))), "overlap")


def test_a_fault_that_is_not_the_exporters_is_not_repaired():
    with pytest.raises(ProofError, match="does not repair"):
        snugfit.plan(one_call("flip.out", [0], offset=0)[0])


def on_device():
    b = Builder()
    program = snugfit.plan(b.build(b.op("mul.out", b.input([4]), b.constant(floats(4)))), device=CUDA).to_bytes()
    assert snugfit.verify(program).ok
    return program, method_of(program).chains[0].instructions[1]


def test_a_tag_that_disagrees_with_its_arena():
    program, product = on_device()
    errors = snugfit.verify(with_method(program, arena_devices=None)).errors
    assert {error.kind for error in errors} == {"device"}
    assert any(
        error.values == product.args[:1] and "tagged cuda:0, but arena 2 is on cpu" in error.message for error in errors
    )


@pytest.mark.parametrize("other", [CPU, Device("cuda", 1)])
def test_an_operator_fed_from_two_devices(other):
    program, product = on_device()
    error = only_error(with_value(program, product.args[1], info=p.TensorInfo(device=other)), "device")
    assert error.instruction == 1
    assert f"value {product.args[1]} on {other}" in error.message


def test_a_transfer_that_goes_the_wrong_way():
    program, _ = on_device()
    errors = snugfit.verify(with_method(program, operators=method_of(program).operators[::-1])).errors
    assert [(error.kind, error.instruction) for error in errors] == [("device", 0), ("device", 2)]


def test_a_view_that_is_read_before_it_is_pointed():
    b = Builder()
    out = b.op("sin.out", b.et_view(b.input([4]), [2, 2], [2, 2]))
    b.instructions.reverse()
    assert only_error(b.build(out), "unassigned").instruction == 0


def repaired_like(faulty, sound, kinds):
    assert {error.kind for error in snugfit.verify(faulty).errors} == kinds
    result = snugfit.plan(faulty)
    assert not result.warnings
    x = torch.from_numpy(floats(4, 4))
    calls = [(x, torch.tensor(first), torch.tensor(second)) for first in (True, False) for second in (True, False)]
    torch.testing.assert_close(run_stock(result.to_bytes(), calls), run_stock(sound, calls), rtol=0, atol=0)


def test_a_view_of_a_cond_result_whose_slot_the_other_arm_uses():
    def program(faulty):
        b = Builder(reuse=False)
        x, first, second = b.input([4, 4]), b.input([], "bool"), b.input([], "bool")
        slots = []

        def viewing():
            slots.extend(b.cond(second, lambda: [b.op("sin.out", x)], lambda: [b.op("exp.out", x)]))
            return [b.op("neg.out", b.overlay(slots[0], [16]) if faulty else b.view(slots[0], [16]))]

        return b.build(*b.cond(first, viewing, lambda: [b.op("view_copy.out", x, [16], out=b.overlay(slots[0], [16]))]))

    repaired_like(program(True), program(False), {"cond-view"})


def test_a_view_of_a_cond_result_that_a_loop_overwrites_as_it_reads():
    def program(faulty):
        b = Builder(reuse=False)
        x, first, _ = b.input([4, 4]), b.input([], "bool"), b.input([], "bool")
        [result] = b.cond(first, lambda: [b.op("sin.out", x, at=0)], lambda: [b.op("exp.out", x, at=0)])
        view = b.overlay(result, [2, 8]) if faulty else b.view(result, [2, 8])
        rows = b.map(lambda row: b.op("neg.out", row), view)
        [select] = [step for step in b.instructions if len(getattr(step, "args", ())) == 5]
        built = b.build(rows)
        return with_value(built, select.args[-1], allocation=p.Allocation(1, 0)) if faulty else built

    repaired_like(program(True), program(False), {"cond-view", "cond-overwrite"})
