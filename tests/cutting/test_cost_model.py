"""What a region is expected to need, by hand for small graphs, and against what is then built."""

import itertools
from dataclasses import replace

import pytest

from snugfit.cutting.ladder import ladder
from snugfit.cutting.loads import Loads
from snugfit.cutting.options import Option, find_options
from snugfit.cutting.pricing import Cost, Estimate, Prices
from snugfit.cutting.regions import Regions
from snugfit.cutting.survey import Cuts, survey
from snugfit.cutting.walk import End, Walk
from snugfit.dtypes import BY_NAME
from snugfit.formats.reader import read_program
from snugfit.planner.options import Options
from snugfit.planner.search import Search
from tests.support.builder import Builder, floats

NARROW, WIDE = 256 * 8 * 4, 256 * 512 * 4  # bytes


def searched(program):
    return Search(read_program(program), [], Options(), {}, len(program))


def regions_of(program):
    regions = Regions(searched(program).ready_to_cut.graphs[0], {})
    return regions, Loads(regions, in_place=True)


def cost_to_the_start(program, axis):
    """Of the region that ends at the last call, and takes in all that it can."""
    regions, loads = regions_of(program)
    end = len(regions.graph.nodes) - 2
    estimate = Estimate(regions, loads, Prices(64), end)
    for time, member in Walk(regions, End(end, axis)):
        estimate.add(time, member) if member else estimate.pass_over(time)
    return estimate.cost()


def perceptron(layers=1):
    b = Builder()
    x = b.input([256, 8])
    for seed in range(layers):
        wide = b.op("mm.out", x, b.constant(floats(8, 512, seed=seed)), out=[256, 512])
        x = b.op("mm.out", b.op("relu.out", wide), b.constant(floats(512, 8, seed=seed)), out=[256, 8])
    return b.build(x)


def convolutions(kernel):
    b, steps = Builder(), (None, [1, 1], [kernel // 2] * 2, [1, 1], False, [0], 1)
    wide = b.op(
        "convolution.out",
        b.input([1, 8, 64, 16]),
        b.constant(floats(64, 8, 1, 1)),
        *steps[:2],
        [0],
        *steps[3:],
        out=[1, 64, 64, 16],
    )
    return b.build(b.op("convolution.out", wide, b.constant(floats(8, 64, kernel, kernel)), *steps, out=[1, 8, 64, 16]))


def test_uncut_loads_count_an_operator_in_place_once():
    _, loads = regions_of(perceptron())
    assert loads.during[1:-1] == [NARROW + WIDE, WIDE, WIDE + NARROW]
    assert loads.after[1:-1] == [WIDE, WIDE, NARROW]


def test_rows_drain_the_input_as_they_fill_the_result():
    cost = cost_to_the_start(perceptron(), axis=0)
    assert (cost.floor, cost.fixed, cost.working) == (NARROW, NARROW, NARROW + WIDE)
    assert (cost.most_pieces, cost.setup, cost.repeated_work) == (256 // 8, 0, 0)
    assert cost.price == pytest.approx(2 * Prices(64).call(4, tensors=1) + Prices(64).call(3, tensors=1))


def test_a_wider_kernel_costs_halos_copies_and_work():
    single, wider = (cost_to_the_start(convolutions(kernel), axis=2) for kernel in (1, 3))
    row = 64 * 16 * 4
    assert wider.fixed - single.fixed == 2 * row
    assert wider.price - single.price == pytest.approx(2 * Prices(64).copy)
    assert (single.repeated_work, wider.repeated_work) == (0, 2 * (8 * 16) * (64 * 9))
    assert single.floor == wider.floor == 2 * 8 * row  # the result, beside the bands that it is joined from


def test_an_operand_that_is_needed_whole_is_made_before_the_region():
    b = Builder()
    x, right = b.input([256, 8]), b.input([8, 512])
    left, whole = b.op("sin.out", x), b.op("flip.out", right, [0])
    program = b.build(b.op("amax.out", b.op("mm.out", left, whole, out=[256, 512]), [1], False, out=[256]))
    regions, _ = regions_of(program)
    walked = {regions.graph.nodes[time].name: bool(member) for time, member in Walk(regions, End(4, 0))}
    assert [name for name, joins in walked.items() if joins] == ["aten::amax.out", "aten::mm.out", "aten::sin.out"]
    assert cost_to_the_start(program, axis=0).fixed == NARROW + 8 * 512 * 4


def test_options_that_need_a_forbidden_copy_are_left_out():
    def ends_in_bands(uncopied):
        options = find_options(*regions_of(convolutions(3)), Prices(64), frozenset(map(BY_NAME.get, uncopied)))
        return any(option.end.axis == 2 for option in options)

    assert ends_in_bands([]) and ends_in_bands(["int64"]) and not ends_in_bands(["float32"])


def test_the_number_of_options_grows_with_the_layers_and_no_faster():
    few, many = (len(list(find_options(*regions_of(perceptron(n)), Prices(64), frozenset()))) for n in (8, 32))
    assert 3 * few < many < 5 * few


def test_the_ladder_takes_the_cheaper_of_two_regions_until_only_the_dearer_goes_lower():
    def option(axis, fixed, price):
        return Option(1, End(2, axis), 64, 1000, Cost(0, fixed, 640, 64, price, 0, 0))

    rungs = ladder([10, 1000, 1000, 10], [option(0, 300, 1), option(1, 20, 50)], work=1)
    assert rungs[0].choices == () and rungs[0].peak == 1000
    assert [axis for axis, _ in itertools.groupby(rung.choices[0].end.axis for rung in rungs[1:])] == [0, 1]
    assert [rung.peak for rung in rungs] == sorted((rung.peak for rung in rungs), reverse=True)
    assert (rungs[-1].peak, rungs[-1].price, rungs[-1].choices[0].step) == (30, 63 * 50, 1)


@pytest.mark.parametrize("program", [perceptron(3), convolutions(3)], ids=["perceptron", "convolutions"])
def test_estimates_are_near_what_is_built(program):
    search = searched(program)
    menu, plain = survey(search.ready_to_cut.graphs[0], search.permissions, 64), search.build(search.first)
    assert len(menu.rungs) > 4
    for rung in menu.rungs[1::3]:
        built = search.build(replace(search.first, cuts={"forward": Cuts(menu.nodes, rung.choices)}), effort=0.05)
        assert built.draft.peak == pytest.approx(rung.peak, rel=0.3)
        assert rung.price / 2 < built.ram.method_allocator - plain.ram.method_allocator < rung.price * 2
