import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import snugfit
from snugfit.planner.cut_search import _about_as_short
from tests.cutting.forcing import worst_error
from tests.support.builder import CHANNELS_LAST, Builder, floats
from tests.support.programs import method_of, operators_of

EXAMPLE = (Path(__file__).parents[2] / "examples/classifier.pte").read_bytes()
CALLS = [(torch.from_numpy(floats(1, 3, 96, 96)),)]


@pytest.fixture(scope="module")
def ends():
    return snugfit.plan(EXAMPLE, smallest=True), snugfit.plan(EXAMPLE)


def test_every_budget_between_the_ends_is_met_with_fewer_instructions_as_it_loosens(ends):
    budgets = np.linspace(*(end.after.ram for end in ends), 9).astype(int).tolist()
    results = [snugfit.plan(EXAMPLE, budget=budget) for budget in budgets]
    assert all(result.after.ram <= budget for result, budget in zip(results, budgets, strict=True))
    counts = [result.after.instructions for result in results]
    assert counts == sorted(counts, reverse=True)
    assert len(set(counts)) >= 5
    assert [bool(result.regions) for result in results] == [True] * 8 + [False]
    assert results[3].bit_exact  # only convolutions and their activations are cut
    assert worst_error(results[3].to_bytes(), EXAMPLE, CALLS) == 0


def test_smallest_counts_the_method_allocator_and_keeps_the_file_small(ends):
    smallest, plain = ends
    assert smallest.after.ram == snugfit.estimate(smallest.to_bytes()).ram_bytes < plain.after.ram / 2
    assert smallest.after.file <= 1.15 * len(EXAMPLE)
    assert 0 < smallest.recomputed < 0.1
    assert worst_error(smallest.to_bytes(), EXAMPLE, CALLS) <= 1e-5
    assert snugfit.plan(EXAMPLE, smallest=True).to_bytes() == smallest.to_bytes()


def test_a_budget_that_cannot_be_met_writes_nothing_and_says_why(ends, tmp_path):
    with pytest.raises(snugfit.DoesNotFitError, match=r"bytes are live at .*float32\[") as caught:
        snugfit.plan(EXAMPLE, tmp_path / "out.pte", budget="100KiB", map_file=tmp_path / "map.json")
    assert caught.value.smallest_ram == ends[0].after.ram
    assert not list(tmp_path.iterdir())


def test_a_bank_size_is_a_budget_too():
    target = snugfit.Target(banks=(snugfit.Bank("sram", 300_000),))
    result = snugfit.plan(EXAMPLE, target=target)
    assert result.regions
    assert snugfit.estimate(result.to_bytes(), target=target).fits


def test_cuts_can_do_without_new_operators(ends):
    assert set(ends[0].new_operators) == {"aten::cat.out", "aten::slice_copy.Tensor_out"}
    result = snugfit.plan(EXAMPLE, smallest=True, new_operators=False)
    assert set(operators_of(result)) <= set(operators_of(EXAMPLE))
    assert result.after.ram < 0.7 * ends[1].after.ram
    assert worst_error(result.to_bytes(), EXAMPLE, CALLS) <= 1e-5


def test_the_map_gives_every_piece_of_a_region(tmp_path):
    result = snugfit.plan(EXAMPLE, smallest=True, map_file=tmp_path / "map.json")
    written, old, new = json.loads((tmp_path / "map.json").read_text()), operators_of(EXAMPLE), operators_of(result)
    assert len(written["regions"]) == len(result.regions)
    for region in written["regions"]:
        last = region["original"][-1]
        pieces = [at for at in written["methods"][0]["instructions"][last] if new[at] == old[last]]
        assert len(pieces) == region["pieces"]
        assert region["first"] <= min(pieces) <= max(pieces) <= region["last"]


def widened(b, x):
    return b.op("mm.out", x, b.constant(floats(8, 512)), out=[256, 512])


def narrowed(b, x):
    return b.op("mm.out", x, b.constant(floats(512, 8)), out=[256, 8])


def with_delegate(b):
    return narrowed(b, b.delegate("SomeBackend", [widened(b, b.input([256, 8]))], [[256, 512]])[0])


def with_unknown_operator(b):
    return narrowed(b, b.op("vendor::magic.out", widened(b, b.input([256, 8]))))


def with_dynamic_shape(b):
    return narrowed(b, widened(b, b.input([256, 8], dynamic=True)))


def with_loop(b):
    return b.map(lambda rows: narrowed(b, widened(b, rows)), b.input([2, 256, 8]))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (with_delegate, "the delegate SomeBackend"),
        (with_unknown_operator, "the operator vendor::magic.out"),
        (with_dynamic_shape, "the dynamic axes of tensors"),
        (with_loop, "a method with a loop"),
    ],
)
def test_what_cannot_be_cut_is_named_when_it_holds_the_peak(model, reason):
    b = Builder()
    program = b.build(model(b))
    with pytest.raises(snugfit.DoesNotFitError, match=f"{reason}.* cannot be cut"):
        snugfit.plan(program, budget="256KiB")
    assert any(reason in line for line in snugfit.plan(program, smallest=True).left_alone)


def test_the_same_shapes_fit_when_nothing_is_in_the_way():
    b = Builder()
    assert snugfit.plan(b.build(narrowed(b, widened(b, b.input([256, 8])))), budget="128KiB").regions


def test_a_sum_is_never_split():
    b = Builder()
    total = b.op("sum.IntList_out", widened(b, b.input([256, 8])), [0, 1], False, None, out=[])
    assert operators_of(snugfit.plan(b.build(total), smallest=True)).count("sum") == 1


def test_a_recurrent_layer_projects_its_inputs_as_it_needs_them():
    b = Builder()
    projected = b.op("mm.out", b.input([32, 8]), b.constant(floats(8, 256)), out=[32, 256])
    hidden = b.input([1, 256])
    for step in range(32):
        row = b.op("slice_copy.Tensor_out", projected, 0, step, step + 1, 1, out=[1, 256])
        hidden = b.op("tanh.out", b.op("add.out", hidden, row, 1))
    program, calls = b.build(hidden), [(torch.from_numpy(floats(32, 8)), torch.from_numpy(floats(1, 256)))]
    result = snugfit.plan(program, smallest=True)
    assert result.after.arenas < snugfit.plan(program).after.arenas / 2
    assert worst_error(result.to_bytes(), program, calls) <= 1e-5


def test_columns_of_a_weight_are_stored_once():
    b = Builder()
    wide = b.op(
        "addmm.out", b.constant(floats(4096)), b.input([12, 16]), b.constant(floats(16, 4096)), 1, 1, out=[12, 4096]
    )
    program = b.build(b.op("amax.out", wide, [0], False, out=[4096]))
    result = snugfit.plan(program, budget="64KiB")
    assert "slice_copy" not in operators_of(result)
    assert result.after.file < 1.02 * len(program)
    assert worst_error(result.to_bytes(), program, [(torch.from_numpy(floats(12, 16)),)]) <= 1e-5


def test_fused_projections_are_cut_through_their_split():
    b = Builder()
    halves = b.op_many(
        "split_copy.Tensor_out", widened(b, b.input([256, 8])), 256, 1, outs=[[256, 256]] * 2, as_list=True
    )
    program = b.build(b.op("mm.out", b.op("mul.out", *halves), b.constant(floats(256, 8)), out=[256, 8]))
    result = snugfit.plan(program, budget="128KiB", max_file_growth="100%")
    assert worst_error(result.to_bytes(), program, [(torch.from_numpy(floats(256, 8)),)]) <= 1e-5
    assert "slice_copy" not in operators_of(snugfit.plan(program, smallest=True, new_operators=False))


@pytest.mark.parametrize("smallest", [False, True])
@pytest.mark.parametrize("shape", [(1, 32, 1, 1), (1, 1, 1, 1), (1, 1, 24, 24)])
def test_a_broadcast_in_channels_last_keeps_the_answer_that_the_kernel_gave(shape, smallest):
    b = Builder()
    x, filters = b.input([1, 2, 24, 24], order=CHANNELS_LAST), b.constant(floats(32, 2, 1, 1))
    steps = (None, [1, 1], [0, 0], [1, 1], False, [0], 1)
    wide = b.op("convolution.out", x, filters, *steps, out=[1, 32, 24, 24])
    gated = b.op("maximum.out", wide, b.constant(floats(*shape), order=CHANNELS_LAST))
    program = b.build(b.op("convolution.out", gated, b.constant(floats(2, 32, 1, 1)), *steps, out=x.shape))
    image = torch.from_numpy(floats(*x.shape)).contiguous(memory_format=torch.channels_last)
    result = snugfit.plan(program, smallest=smallest)
    assert not result.warnings
    assert worst_error(result.to_bytes(), program, [(image,)]) <= 1e-5


@pytest.mark.parametrize(("dtype", "code"), [("int16", 2), ("uint16", 27)])
def test_only_types_that_the_cat_kernel_takes_are_cut(dtype, code):
    b = Builder()
    x = b.op(
        "quantized_decomposed::quantize_per_tensor.out", widened(b, b.input([256, 8])), 0.1, 0, 0, 99, code, dtype=dtype
    )
    count = operators_of(snugfit.plan(b.build(x), smallest=True)).count("quantize_per_tensor")
    assert (count > 1) == (dtype == "int16")


def test_a_pinned_operator_that_writes_the_callers_memory_stays_whole():
    b = Builder()
    program = b.build(b.op("neg.out", narrowed(b, widened(b, b.input([256, 8]))), planned=False))
    banks = (snugfit.Bank("fast", 200_000), snugfit.Bank("slow", 16))
    target = snugfit.Target(banks=banks, pins=(snugfit.Pin("op:aten::neg", "slow"),), method_allocator="fast")
    other = Builder("other", data=b.data)
    program = b.data.encode([method_of(program), other.method(other.op("neg.out", other.input([1])))])
    result = snugfit.plan(program, target=target, smallest=True)
    assert result.regions
    assert operators_of(result).count("neg") == 1


def test_a_deeper_cut_is_considered_until_one_is_clearly_longer():
    def of_length(count):
        return SimpleNamespace(draft=SimpleNamespace(instructions=count))

    found = _about_as_short(map(of_length, [300, 260, 280, 400, 250]), of_length(100))
    assert [candidate.draft.instructions for candidate in found] == [300, 260, 280]


def test_the_cap_on_the_file_is_named_when_it_rules_out_cuts():
    b = Builder()
    row = b.input([1, 512])
    program = b.build(
        b.op("amax.out", b.op("add.out", b.input([256, 1]), row, 1, out=[256, 512]), [1], False, out=[256])
    )
    with pytest.raises(snugfit.DoesNotFitError, match="with a larger --max-file-growth, cuts reach"):
        snugfit.plan(program, budget="128KiB")
    assert snugfit.plan(program, smallest=True).file_cap_cost > 100_000
    assert snugfit.plan(program, budget="128KiB", max_file_growth="64KiB").regions
