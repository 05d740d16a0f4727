"""`--int8-io`, judged by the stock runtime."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import snugfit
from snugfit.formats import program as p
from snugfit.formats.quantized_io import PREFIX, quantized_io, with_record
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from tests.firmware.quantized import (
    dequantize,
    ends,
    layer,
    quantize,
    random_quantized,
    require_same_answers,
    simple,
)
from tests.support.builder import Builder, Data, floats
from tests.support.int8_layers import Network, convolution
from tests.support.programs import method_of, operators_of, with_method
from tests.support.random_programs import seeds
from tests.support.stock import run_stock
from tests.verifier.int8_calls import Layer, image

BOTH = [("input", 0), ("output", 0)]


def planned(program, **options):
    result = snugfit.plan(program, int8_io=True, **options)
    assert not result.warnings
    assert snugfit.verify(result.to_bytes(), against=program, cpu=options.get("cpu")).ok
    return result


def test_the_ends_become_integers_and_the_file_says_how():
    result = planned(simple())
    given, taken = quantized_io(read_program(result.to_bytes()))
    assert (given.dtype, given.scale, given.zero_point, given.shape) == ("int8", 0.05, 3, (4, 16))
    assert (taken.dtype, taken.scale, taken.zero_point, taken.shape) == ("int8", 0.07, -2, (4, 16))
    assert operators_of(result) == ["dequantize_per_tensor", "sin", "quantize_per_tensor"]
    assert result.maps[0].instructions == ((), (0,), (1,), (2,), ())
    require_same_answers(result.to_bytes(), simple())


def test_nothing_changes_without_such_an_operator():
    b = Builder()
    program = b.build(b.op("relu.out", b.input([8])))
    result = planned(program)
    assert result.to_bytes() == snugfit.plan(program).to_bytes()
    assert "--int8-io changed nothing" in result.left_alone[0]


def test_each_end_of_each_method_has_its_own_numbers():
    data, methods = Data(), []
    for name, scale, dtype in (("a", 0.02, "uint8"), ("b", 0.001, "int16")):
        b = Builder(name, data=data)
        x, kept, y = b.input([8]), b.input([8]), b.input([8])
        q = b.op(
            "maximum.out", quantize(b, x, scale, 100, dtype), quantize(b, y, 2 * scale, 90, dtype, limits=(5, 120))
        )
        methods.append(b.method(b.op("sin.out", kept), dequantize(b, q, scale, 7), dequantize(b, q, 3 * scale, 9)))
    program = data.encode(methods)
    result = planned(program)
    assert ends(result.to_bytes()) == [("input", 0), ("input", 2), ("output", 1), ("output", 2)] * 2
    require_same_answers(result.to_bytes(), program)


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (lambda b, x: quantize(b, x), None),
        (lambda b, x: quantize(b, b.op("permute_copy.out", x, [1, 0])), None),
        (lambda b, x: quantize(b, x, scale=0.06), "quantized in several ways"),
        (lambda b, x: quantize(b, x, limits=(-127, 127)), "quantized in several ways"),
        (lambda b, x: b.op("sin.out", x), "(aten::sin.out) uses the floats"),
        (lambda b, x: x, "it is also an output"),
    ],
)
def test_an_input_with_two_readers(second, reason):
    b = Builder()
    x = b.input([4, 4])
    program = b.build(dequantize(b, layer(b, quantize(b, x))), second(b, x))
    result = planned(program)
    assert ends(result.to_bytes()) == (BOTH[1:] if reason else BOTH)
    assert not reason or reason in result.left_alone[0]
    require_same_answers(result.to_bytes(), program)


@pytest.mark.parametrize("options", [{}, {"max_shape": "input:0=3x8"}])
def test_dynamic_shapes_and_views_at_run_time(options):
    b = Builder()
    x = b.input([6, 8], dynamic=True)
    rows = b.prim("sym_size.int", x, 0)
    y = dequantize(b, layer(b, quantize(b, b.et_view(x, [rows, 2, 4], [6, 2, 4]))))
    program = b.build(b.et_view(y, [rows, 8], [6, 8]))
    result = planned(program, **options)
    assert ends(result.to_bytes()) == BOTH
    require_same_answers(result.to_bytes(), program, [("forward", [torch.tensor(floats(n, 8))]) for n in (3, 1, 2)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_output_whose_integers_are_a_view_stays_in_the_arena(dynamic):
    b = Builder()
    q = layer(b, quantize(b, b.input([4, 4], dynamic=dynamic)))
    program = b.build(dequantize(b, b.et_view(q, [-1], [16])))
    result = planned(program).to_bytes()
    method = method_of(result)
    assert ends(result) == (BOTH[:1] if dynamic else BOTH)
    assert method.values[method.outputs[0]].allocation
    require_same_answers(result, program)


@pytest.mark.parametrize("inside", [False, True])
def test_branches(inside):
    b = Builder()
    x, flag = b.input([4, 4]), b.input([1], "bool")
    outside = None if inside else quantize(b, x)

    def branch(operator):
        return lambda: [b.op(operator, quantize(b, x) if inside else outside)]

    [chosen] = b.cond(flag, branch("neg.out"), branch("abs.out"))
    program = b.build(dequantize(b, layer(b, chosen)))
    result = planned(program).to_bytes()
    assert ends(result) == (BOTH[1:] if inside else BOTH)
    calls = [("forward", [torch.tensor(floats(4, 4)), torch.tensor([taken])]) for taken in (True, False)]
    require_same_answers(result, program, calls)


def test_random_programs():
    converted = 0
    for seed in seeds(24):
        program = random_quantized(seed)
        first = snugfit.plan(program).to_bytes() if seed % 4 == 0 else program
        result = planned(first, keep_inputs=seed % 3 == 0).to_bytes()
        require_same_answers(result, program)
        converted += len(ends(result))
    assert converted > 10


def test_a_cortex_m_program_needs_no_room_for_floats():
    b, convolution = Builder(), Layer("conv2d", channels_in=4, channels_out=4)
    q = quantize(b, b.input([1, 4, 32, 32], order=(0, 2, 3, 1)), space="cortex_m")
    y = convolution.emit(b, q, image(b, 32, 32, 4, None), scratch=b.tensor([1024], "uint8"))
    result = planned(b.build(dequantize(b, y, space="cortex_m")), cpu="cortex-m55")
    assert operators_of(result) == ["quantized_conv2d"]
    assert [end.dim_order for end in quantized_io(read_program(result.to_bytes()))] == [(0, 2, 3, 1)] * 2
    assert result.after.arenas <= 2 * 4096 + 1024 < 4 * 4096 < result.before.arenas


def test_an_ethos_u_program_keeps_only_its_delegate():
    program = (Path(__file__).parents[1] / "footprint/data/ethos_u.pte").read_bytes()
    result = planned(program)
    assert ends(result.to_bytes()) == BOTH
    assert not [name for name in operators_of(result) if "quantize" in name]
    assert result.after.ram < snugfit.plan(program).after.ram


@pytest.mark.parametrize("again", [False, True])
def test_planning_the_result_again_keeps_the_record(again):
    first = planned(simple()).to_bytes()
    second = snugfit.plan(first, int8_io=again).to_bytes()
    assert quantized_io(read_program(second)) == quantized_io(read_program(first))
    assert snugfit.verify(second, against=simple()).ok


def test_conversions_that_slide_over_their_operands_can_be_dropped():
    net = Network("cortex-m55")
    x = net.apply(convolution(4, 4), net.input(16, 16, 4, "float32"))
    original = net.builder.build(net.dequantized(x))
    first = snugfit.plan(original, cpu="cortex-m55", overlap=True)
    assert first.overlaps.calls >= 2
    second = snugfit.plan(first.to_bytes(), cpu="cortex-m55", int8_io=True).to_bytes()
    assert ends(second) == BOTH
    assert snugfit.verify(second, against=original, cpu="cortex-m55").ok
    # Without the core, nothing says what the overlapped file computes.
    assert not snugfit.verify(second, against=first.to_bytes()).ok


def test_run_and_diff():
    result = planned(simple()).to_bytes()
    q = np.arange(64, dtype=np.int8).reshape(4, 16)
    [[expected]] = run_stock(result, [(torch.tensor(q),)])
    assert np.array_equal(snugfit.run(result, inputs=[q]).outputs[0], expected.numpy())
    with pytest.raises(snugfit.InputError, match="int8"):
        snugfit.run(result, inputs=[floats(4, 16)])
    assert snugfit.diff(simple(), result).totals[0].growth < 0


def recorded(program, edit):
    """With `edit(input, output)` as its record."""
    parsed = read_program(program)
    bare = replace(parsed, named_data=tuple(entry for entry in parsed.named_data if not entry[0].startswith(PREFIX)))
    return encode_program(with_record(bare, edit(*quantized_io(parsed)))).read()


def swapped(one, other):
    numbers = [{"scale": end.scale, "zero_point": end.zero_point} for end in (other, one)]
    return replace(one, **numbers[0]), replace(other, **numbers[1])


WRONG_RECORDS = {
    "input scale": lambda i, o: (replace(i, scale=float(np.nextafter(i.scale, 1))), o),
    "output scale": lambda i, o: (i, replace(o, scale=2 * o.scale)),
    "input zero point": lambda i, o: (replace(i, zero_point=i.zero_point + 1), o),
    "output zero point": lambda i, o: (i, replace(o, zero_point=0)),
    "range": lambda i, o: (replace(i, quant_min=-127), o),
    "swapped": swapped,
    "no input": lambda i, o: (o,),
    "no output": lambda i, o: (i,),
    "nothing": lambda i, o: (),
}


@pytest.mark.parametrize("edit", WRONG_RECORDS)
def test_a_wrong_record_is_rejected(edit):
    right = planned(simple()).to_bytes()
    assert snugfit.verify(recorded(right, lambda *both: both), against=simple()).ok
    wrong = recorded(right, WRONG_RECORDS[edit])
    assert not snugfit.verify(wrong, against=simple()).ok
    assert not snugfit.verify(wrong, against=right).ok


@pytest.mark.parametrize("kind", ["inputs", "outputs"])
def test_swapped_tensors_are_rejected(kind):
    b = Builder()
    x, y = (quantize(b, b.input([8])) for _ in range(2))
    program = b.build(dequantize(b, layer(b, x)), dequantize(b, b.op("neg.out", y)))
    right = planned(program).to_bytes()
    wrong = with_method(right, **{kind: getattr(method_of(right), kind)[::-1]})
    assert not snugfit.verify(wrong, against=program).ok


def test_a_change_between_the_ends_is_rejected():
    right = planned(simple()).to_bytes()
    values = tuple(p.Double(0.02) if value == p.Double(0.01) else value for value in method_of(right).values)
    assert not snugfit.verify(with_method(right, values=values), against=simple()).ok


@pytest.mark.parametrize("through_a_view", [False, True])
def test_floats_that_the_original_also_reads_cannot_be_claimed(through_a_view):
    def program(leaks):
        b = Builder()
        x, other = b.input([8]), b.input([8])
        read = x if leaks else other
        return b.build(quantize(b, x), b.op("sin.out", b.et_view(read, [8], [8]) if through_a_view else read))

    errors = snugfit.verify(planned(program(False)).to_bytes(), against=program(True)).errors
    assert "uses its floats" in errors[0].message


def test_a_record_that_fits_no_tensor_is_damage():
    wrong = recorded(planned(simple()).to_bytes(), lambda i, o: (replace(i, index=4), o))
    with pytest.raises(snugfit.InputError, match="damaged"):
        snugfit.verify(wrong, against=simple())


def test_the_check_gives_both_files_the_same_floats():
    result = planned(simple(dynamic=True), check=True, inputs=[floats(2, 16)], max_shape="input:0=3x16")
    assert (result.check.status, result.check.tolerance) == ("passed", 0)
