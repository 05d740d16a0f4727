"""Every kind of pin, through plan and verify."""

import re

import pytest
import torch

import snugfit
from snugfit import Bank, DoesNotFitError, InputError, Pin, Target
from snugfit.planner.options import PASSES
from tests.support.builder import Builder, floats
from tests.support.programs import operators_of
from tests.support.stock import bits, plan_and_compare, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks, calls_in, plans_of, span_of

BANKS = (Bank("tcm", "16KiB"), Bank("sram", "16KiB"), Bank("ddr"))
CALLS = [(torch.from_numpy(floats(16, 16, seed=seed)),) for seed in range(3)]


def tempting():
    """Each pass would like to take one of its tensors away."""
    b = Builder()
    x, total = b.input([16, 16]), b.state([16, 16], name="layers.0.total")
    ones = b.op("full.out", [16, 16], 1.0, out=[16, 16])
    b.op("cos.out", x)
    wave = b.op("sin.out", x)
    copied = b.op("clone.out", b.op("mul.out", wave, ones), None)
    half = b.op("slice_copy.Tensor_out", b.op("sin.out", copied), 0, 8, 16, 1, out=[8, 16])
    joined = b.op("cat.out", [b.op("tanh.out", half), b.op("neg.out", half)], 0, out=[16, 16])
    b.assign(total, b.op("add.out", total, joined, 1))
    return b.build(b.op("relu.out", joined), b.op("abs.out", total)), wave


PROGRAM, WAVE = tempting()
OPERATORS = ("full", "cos", "mul", "clone", "slice_copy", "tanh", "cat", "add")
MATCHES = [{"match": f"op:aten::{name}"} for name in OPERATORS]
MATCHES += [{"match": match} for match in ("input:0", "output:1", "state:layers.*.total", f"value:{WAVE}")]
MATCHES += [{"match": "op:aten::s?n", "nth": [1]}, {"match": "op:aten::mul.out", "operand": "arg:1"}]


def place_of(pin, result):
    plan = plans_of(result.to_bytes())["forward"]
    if pin.kind == "op":
        _, args = calls_in(plan, pin.subject.removesuffix(".out"))[pin.nth[0] if pin.nth else 0]
        return args[-1 if pin.operand == "out" else int(pin.operand[4:])]
    if pin.kind == "state":
        [index] = [at for at, value in enumerate(plan.values) if getattr(value.val, "extra_tensor_info", None)]
        return span_of(plan, index)
    ends = {"input": plan.inputs, "output": plan.outputs, "value": [new[:1] for new in result.maps[0].values]}
    index = ends[pin.kind][int(pin.subject)]
    return span_of(plan, index[0] if pin.kind == "value" else index)


def test_without_pins_the_passes_take_those_tensors_away():
    result = plan_and_compare(PROGRAM, CALLS, target=Target(BANKS), max_file_growth="1000%")
    assert not {"full", "cos", "clone", "slice_copy", "cat"} & set(operators_of(result))
    assert [arena.mem_id for arena in result.arenas if arena.after] == [1]


@pytest.mark.parametrize("fields", MATCHES, ids=lambda fields: " ".join(map(str, fields.values())))
def test_a_pin_is_met_and_verify_can_tell(fields):
    files = []
    for where, expected in [
        ({"bank": "SRAM"}, (2,)),
        ({"bank": "sram", "offset": 4096}, (2, 4096)),
        ({"not_in": ["tcm", "sram"]}, (3,)),
    ]:
        pin = Pin(**fields, **where)
        target = Target(BANKS, [pin])
        result = plan_and_compare(PROGRAM, CALLS, target=target, max_file_growth="1000%")
        assert place_of(pin, result)[: len(expected)] == expected
        assert snugfit.verify(result.to_bytes(), against=PROGRAM, target=target).verdict == "equal"
        for elsewhere in (PROGRAM, *files):
            failed = snugfit.verify(elsewhere, against=PROGRAM, target=target)
            assert (failed.verdict, {error.kind for error in failed.errors}) == ("invalid", {"pin"})
            assert snugfit.verify(elsewhere, target=target).ok == (pin.kind == "value")
        files.append(result.to_bytes())


@pytest.mark.parametrize("options", [*({"skip": name} for name in PASSES), {"offsets_only": True}, {"smallest": True}])
def test_pins_survive_whichever_passes_run(options):
    pins = [Pin(**fields, bank="sram", offset=1024 * number) for number, fields in enumerate(MATCHES[:-1])]
    result = plan_and_compare(PROGRAM, CALLS, target=Target(BANKS, pins), **options)
    assert [place_of(pin, result)[:2] for pin in pins] == [(2, pin.offset) for pin in pins]


def test_cutting_goes_around_a_pinned_tensor():
    b = Builder()
    x = b.input([256, 4])
    for layer in range(2):
        wide = b.op("mm.out", x, b.constant(floats(4, 128, seed=layer)), out=[256, 128])
        x = b.op("mm.out", b.op("relu.out", wide), b.constant(floats(128, 4, seed=layer)), out=[256, 4])
    program, calls = b.build(b.op("flip.out", x, [0])), [(torch.from_numpy(floats(256, 4)),)]
    target = Target((Bank("sram"), Bank("ddr")), [Pin("op:aten::relu", "ddr", 64, nth=[0])])
    for result in (
        snugfit.plan(program, target=target, smallest=True, max_file_growth="1000%"),
        snugfit.plan(program, target=Target((Bank("sram", "200KiB"), Bank("ddr", "136KiB")), target.pins)),
    ):
        assert calls_in(plans_of(result.to_bytes())["forward"], "aten::relu")[0][1][-1] == (2, 64, 64 + 256 * 128 * 4)
        torch.testing.assert_close(run_stock(result.to_bytes(), calls), run_stock(program, calls), atol=0.01, rtol=1e-3)

    target = Target((Bank("sram"), Bank("ddr")), [Pin("input:0", "ddr", 64), Pin("output:0", "sram")])
    result = snugfit.plan(program, target=target, smallest=True, max_file_growth="1000%")
    assert result.regions and result.after.arenas < 256 * 128 * 4
    assert_pins_hold(result.to_bytes(), target)


def test_tensors_take_turns_at_one_address():
    target = Target(BANKS, [Pin("op:aten::sin", "sram", 512)])
    planned = plan_and_compare(PROGRAM, CALLS, target=target).to_bytes()
    assert [args[-1][:2] for _, args in calls_in(plans_of(planned)["forward"], "aten::sin")] == [(2, 512)] * 2


def test_a_pin_on_the_result_of_a_cond_holds_for_both_arms():
    b = Builder()
    x = b.input([16, 16])
    positive = b.op("gt.Scalar_out", b.op("sum.IntList_out", x, [], False, None, out=[]), 0, dtype="bool")
    program = b.build(*b.cond(positive, lambda: [b.op("sin.out", x)], lambda: [b.op("cos.out", x)]))
    calls = [(torch.ones(16, 16),), (-torch.ones(16, 16),)]
    planned = plan_and_compare(program, calls, target=Target(BANKS, [Pin("output:0", "sram", 256)])).to_bytes()
    assert [args[-1][:2] for _, args in calls_in(plans_of(planned)["forward"], "aten::[sc][io][ns]")] == [(2, 256)] * 2


def test_a_pinned_file_can_be_planned_again_with_or_without_its_target():
    target = Target(BANKS, [Pin("input:0", "sram", 2048), Pin("op:aten::tanh", "ddr")])
    first = snugfit.plan(PROGRAM, target=target).to_bytes()
    again = snugfit.plan(first, target=target).to_bytes()
    assert_pins_hold(again, target)
    assert_within_banks(again, target)
    bare = snugfit.plan(first).to_bytes()
    assert_pins_hold(bare, Target(BANKS, [Pin("input:0", "sram"), Pin("op:aten::tanh", "ddr")]))
    assert bits(run_stock(bare, CALLS)) == bits(run_stock(again, CALLS)) == bits(run_stock(PROGRAM, CALLS))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"match": "op:aten::tahn"}, "matches nothing; did you mean 'aten::tanh.out'?"),
        ({"match": "state:layer.0.totl"}, "matches nothing; did you mean 'layers.0.total'?"),
        ({"match": "output:2"}, "matches nothing; the last one is output:1"),
        ({"match": "input:0", "method": "foward"}, "unknown method 'foward'; did you mean 'forward'?"),
        ({"match": "op:aten::sin", "nth": [2]}, "the occurrences are 0 to 1"),
        ({"match": "op:aten::sin", "operand": "arg:7"}, "has no tensor as arg:7"),
        ({"match": "op:aten::add", "operand": "arg:2"}, "names a constant, a scalar or the caller's memory"),
    ],
)
@pytest.mark.parametrize("verb", ["plan", "verify"])
def test_a_pin_that_names_nothing_says_what_is_near(verb, fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        getattr(snugfit, verb)(PROGRAM, target=Target(BANKS, [Pin(**fields, bank="tcm")]))


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        (
            [Pin("input:0", "tcm", 0), Pin("op:aten::cos", "tcm", 512)],
            r"'input 0 .*' at \[0, 1024\) and 'value \d+ .*' at \[512, 1536\) collide in 'tcm' at .*aten::cos",
        ),
        ([Pin("input:0", "tcm"), Pin("op:aten::cos", "ddr", operand="arg:0")], "different places for input 0"),
        ([Pin("input:0", "tcm"), Pin("input:0", not_in=["tcm"])], "different places for input 0"),
        ([Pin("input:0", "tcm", 4096)], r"covers the reserved range \[4096, 4112\)"),
        ([Pin("input:0", "tcm", 1024)], "at offset 1024 its 1,024 bytes exceed 'tcm' by"),
        ([Pin("input:0", "tcm", 8)], "pinned at 8, but must start at a multiple of 16"),
        ([Pin("input:0", not_in=["tcm", "ddr"])], "no bank can take 'input 0"),
        (
            [Pin("input:0", "tcm"), Pin("op:aten::cos", "tcm")],
            r"instruction 1 \(aten::cos.out\) of forward .* 2,048 bytes of 'tcm', 512 more than the 1,536 available",
        ),
    ],
)
def test_pins_that_cannot_be_met_say_why(pins, message, tmp_path):
    roomy = "reserved" in message
    tcm = Bank("tcm", 8192 if roomy else 1536, alignment=4, reserved=[(4096, 4112)] * roomy)
    with pytest.raises(DoesNotFitError, match=message):
        snugfit.plan(PROGRAM, tmp_path / "out.pte", target=Target((tcm, Bank("ddr")), pins))
    assert not list(tmp_path.iterdir())
