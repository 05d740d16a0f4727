"""`--overlap`. tests/cortex_m holds the distances to the real kernels; these hold the placement to the distances."""

import pytest

import snugfit
from tests.support.int8_layers import Network, convolution
from tests.support.int8_networks import int8_network
from tests.support.programs import calls_of

pytest.importorskip("executorch")  # which sizes scratch

M55, M4 = "cortex-m55", "cortex-m4"
IMAGE, SCRATCH = 25 * 5 * 64, 4464


def planned(program, cpu=M55, **options):
    result = snugfit.plan(program, cpu=cpu, pointer_bits=32, **options)
    assert not [warning for warning in result.warnings if "dropped" in warning]
    return result


def separable(blocks, cpu=M55):
    net = Network(cpu)
    x = net.apply(convolution(1, 64), net.input(25, 5, 1))
    for _ in range(blocks):
        x = net.apply(convolution(64, 64, kind="depthwise_conv2d"), x)
        x = net.apply(convolution(64, 64, kernel=(1, 1)), x)
    return net.builder.build(x.ref)


def test_a_chain_needs_one_image_its_scratch_and_its_slides():
    result = planned(separable(1), overlap=True)
    row_and_a_pixel = 6 * 64
    assert result.after.arenas == IMAGE + SCRATCH + row_and_a_pixel
    assert result.after.instructions == result.before.instructions
    assert planned(separable(1)).after.arenas == 2 * IMAGE + SCRATCH


def test_a_long_chain_moves_its_scratch_to_the_other_end_half_way():
    one_block = 6 * 64 + 4 * 64
    assert planned(separable(4), overlap=True).after.arenas == IMAGE + SCRATCH + 2 * one_block


def test_one_call_run_backwards_lifts_a_chain_that_has_sunk():
    sunk, lifted = (planned(separable(4), overlap=True, smallest=smallest) for smallest in (False, True))
    assert lifted.after.ram < sunk.after.ram
    assert lifted.after.instructions == sunk.after.instructions + 1


@pytest.mark.parametrize("is_input", [True, False])
def test_quantize_and_dequantize_need_only_the_floats(is_input):
    net = Network(M55)
    x = net.input(16, 16, 4, "float32" if is_input else "int8")
    program = net.builder.build(x.ref if is_input else net.dequantized(x))
    assert planned(program, overlap=True).after.arenas == 16 * 16 * 4 * 4


def test_an_operand_that_is_read_later_is_not_written_over():
    net = Network(M55)
    x = net.input(16, 16, 16)
    program = net.builder.build(net.add(x, net.apply(convolution(16, 16), x)).ref)
    assert planned(program, overlap=True).after.arenas > 2 * 16 * 16 * 16


def test_a_kept_input_is_not_written_over():
    net = Network(M55)
    program = net.builder.build(net.apply(convolution(16, 16), net.input(16, 16, 16)).ref)
    assert (
        planned(program, overlap=True).after.arenas
        < 2 * 4096
        < planned(program, overlap=True, keep_inputs=True).after.arenas
    )


def test_a_plan_for_one_kind_of_core_is_not_proved_for_the_other():
    file = planned(separable(1), overlap=True).to_bytes()
    assert snugfit.verify(file, against=separable(1), cpu=M55).verdict == "equal"
    net = Network(M55)
    pointwise = net.builder.build(net.apply(convolution(64, 64, kernel=(1, 1)), net.input(8, 8, 64)).ref)
    errors = snugfit.verify(planned(pointwise, overlap=True).to_bytes(), cpu=M4).errors
    assert [error.kind for error in errors] == ["overlap"]


def test_planning_again_without_it_pulls_them_apart():
    again = planned(planned(separable(2), overlap=True).to_bytes(), keep_inputs=True)
    assert snugfit.verify(again.to_bytes()).ok


def test_offsets_alone_can_overlap():
    assert planned(separable(1), overlap=True, offsets_only=True).after.arenas < 2 * IMAGE


def test_it_gives_way_to_banks_that_each_hold_one_image():
    banks = (snugfit.Bank("a", IMAGE + 16, mem_id=1), snugfit.Bank("b", IMAGE + 16, mem_id=2))
    target = snugfit.Target(banks=(*banks, snugfit.Bank("c", 8000, mem_id=3)), method_allocator="c")
    net = Network(M55)
    x = net.input(25, 5, 64)
    program = net.builder.build(net.apply(convolution(64, 64, kernel=(1, 1)), x).ref)
    assert sorted(arena.after for arena in planned(program, target=target, overlap=True).arenas) == [0, IMAGE, IMAGE]


@pytest.mark.parametrize(("after", "pads"), [((0, 0), 0), ((0, 1), 1)])
def test_a_pad_of_nothing_is_removed(after, pads):
    net = Network(M55)
    x = net.pad(net.apply(convolution(4, 8), net.input(6, 6, 4)), after=after)
    program = net.builder.build(net.apply(convolution(8, 8, padding=(0, 0), kind="avg_pool2d"), x).ref)
    assert [name for name, _ in calls_of(planned(program).to_bytes())].count("pad") == pads


@pytest.mark.parametrize("cpu", [M55, M4])
def test_random_networks_are_proved_and_never_need_more(cpu):
    ratios = []
    for seed in range(12):
        program = int8_network(seed, cpu)
        apart, over = planned(program, cpu), planned(program, cpu, overlap=True)
        assert over.after.instructions == apart.after.instructions
        ratios.append(over.after.ram / apart.after.ram)
    assert max(ratios) <= 1
    assert sorted(ratios)[len(ratios) // 2] < 0.9
