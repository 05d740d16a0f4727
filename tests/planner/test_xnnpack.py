"""Plans of XNNPACK delegates, judged on the stock runtime."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.formats.xnnpack.writer import encode_graph
from tests.support.stock import bits, plan_and_compare, run_stock
from tests.support.xnn_builder import XnnBuilder

SIDE = 96


def image(*shape):
    return [(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)),) for seed in range(2)]


IMAGES = image(1, 3, SIDE, SIDE)


def graphs(program):
    parsed = read_program(program)
    return [graph_of(parsed, delegate) for delegate in parsed.methods[0].delegates]


def kinds_called(program):
    [method], found = read_program(program).methods, graphs(program)
    calls = (call for call in method.chains[0].instructions if isinstance(call, p.DelegateCall))
    return Counter(node.kind for call in calls for node in found[call.delegate].nodes)


def weights_packed(program):
    return Counter(
        value.data.key or value.data.inline.read() for g in graphs(program) for value in g.values if value.data
    )


def network(middle=None, *, quantized=False, inline=False):
    b = XnnBuilder()
    g = b.graph(inline=inline)
    v = g.input(b.input([1, 3, SIDE, SIDE]))
    v = g.to_nhwc(g.quantize(v) if quantized else v)
    v = g.node("Clamp", g.conv(v, 32, 3, padding=1), limits=(0, 6))
    v = middle(g, v) if middle else g.conv(v, 32, 3, padding=1)
    v = g.to_nchw(g.conv(v, 2, 1))
    return b.build(*g.call(g.dequantize(v) if quantized else v))


def attention(tokens=192, *, dynamic=False):
    """Half delegated, as the exporter leaves it."""
    b = XnnBuilder()
    g = b.graph()
    v = g.input(b.input([1, tokens, 32], dynamic=dynamic))
    q, k, values = (g.linear(v, 32) for _ in range(3))
    scores = g.node("BatchMatrixMultiply", q, g.transpose(k, 0, 2, 1))
    scores, weights, values = g.call(scores, g.node("Softmax", scores), values)
    masked = b.op("gt.Scalar_out", scores, 0.0, dtype="bool")
    weights = b.op("where.self_out", masked, weights, b.constant(torch.zeros(1).numpy()), out=b.like(weights))
    g = b.graph()
    return b.build(*g.call(g.linear(g.node("BatchMatrixMultiply", g.input(weights), g.input(values)), 32)))


def test_a_vector_that_is_reshaped_has_no_rows_to_cut():
    b = XnnBuilder()
    g = b.graph()
    rows = g.quantize(g.reshape(g.input(b.input([32], planned=False)), 4, 8))
    [y] = g.call(g.reshape(g.dequantize(g.linear(rows, 8)), 32), outs=[b.tensor([32], planned=False)])
    plan_and_compare(b.build(y), image(32), smallest=True)


def test_a_plan_moves_indirection_buffers_into_the_workspace():
    result = plan_and_compare(network(), IMAGES)
    convolutions = [node for graph in graphs(result.to_bytes()) for node in graph.nodes if node.kind == "Conv2d"]
    assert len(convolutions) == 3
    assert all(node.flags & x.TRANSIENT_INDIRECTION for node in convolutions)
    assert result.after.ram < 0.9 * result.before.ram


def test_softmax_runs_in_place_once_the_scores_have_been_read():
    result = plan_and_compare(attention(), image(1, 192, 32))
    assert result.after.arenas < 2 * 192 * 192 * 4 < result.before.arenas


def test_a_dynamic_delegate_is_planned_for_sizes_that_grow_and_shrink():
    calls = [call for tokens in (7, 192, 1, 33) for call in image(1, tokens, 32)[:1]]
    result = plan_and_compare(attention(dynamic=True), calls)
    assert result.after.ram < result.before.ram


def test_work_on_a_scalar_does_not_keep_its_delegate_closed():
    b = XnnBuilder()
    g = b.graph()
    v, scalar = g.input(b.input([1, 256, 32])), g.input(b.input([]))
    scale = g.node("Sigmoid", g.node("Add", scalar, scalar))
    v = g.linear(g.node("Multiply", g.linear(v, 512), scale), 32)
    g.values = [replace(value, dims=value.dims or (1,)) for value in g.values]  # as the exporter writes scalars
    program = b.build(*g.call(v, scale, outs=[None, b.tensor([])]))
    calls = [(*call, torch.tensor(0.25)) for call in image(1, 256, 32)]
    result = snugfit.plan(program, smallest=True)
    assert result.regions
    assert not result.warnings
    torch.testing.assert_close(run_stock(result.to_bytes(), calls), run_stock(program, calls), rtol=0, atol=1e-5)


def test_transposes_that_cancel_are_removed_across_a_boundary():
    b = XnnBuilder()
    g = b.graph()
    (between,) = g.call(g.to_nchw(g.conv(g.to_nhwc(g.input(b.input([1, 3, SIDE, SIDE]))), 32, 1)))
    g = b.graph()
    (y,) = g.call(g.conv(g.to_nhwc(g.input(b.op("clone.out", between, None))), 2, 1))
    result = plan_and_compare(b.build(y), IMAGES)
    assert kinds_called(result.to_bytes()) == {"StaticTranspose": 1, "Conv2d": 2}


WINDOWS = {
    "padded": lambda g, v: g.conv(v, 32, 5, padding=2),
    "strided": lambda g, v: g.conv(g.conv(v, 32, 3, padding=1), 16, 3, stride=2, padding=1),
    "dilated depthwise": lambda g, v: g.conv(v, 32, 3, kind="DepthwiseConv2d", dilation=2, padding=2),
    "padded below only": lambda g, v: g.conv(v, 32, 3, padding=(0, 1, 2, 1)),
    "after a pad": lambda g, v: g.conv(g.pad(v, (0, 1, 2, 0), (0, 2, 0, 0)), 32, 3),
    "skip": lambda g, v: g.node("Add", v, g.conv(v, 32, 3, padding=1)),
    "max pool": lambda g, v: g.pool(v, kernel=3, stride=1, padding=1),
    "resize": lambda g, v: g.resize(g.pool(v), SIDE, SIDE),
    "transposed": lambda g, v: g.conv(g.pool(v), 32, 4, kind="ConvTranspose2d", stride=2, padding=1),
    "tiling transposed": lambda g, v: g.conv(g.pool(v), 32, 2, kind="ConvTranspose2d", stride=2),
    "slice": lambda g, v: g.slice(v, (0, 0, 0, 4), (1, SIDE, SIDE, 24)),
}


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("middle", WINDOWS)
def test_bands_run_through_it_with_each_weight_packed_once(middle, quantized):
    program = network(WINDOWS[middle], quantized=quantized)
    result = snugfit.plan(program, smallest=True)
    assert not result.warnings
    assert result.after.arenas < SIDE * SIDE * (32 if quantized else 64)  # less than one feature map, or half of one
    assert weights_packed(result.to_bytes()) == weights_packed(program)
    got, wanted = run_stock(result.to_bytes(), IMAGES), run_stock(program, IMAGES)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0 if quantized else 1e-5)


def test_attention_is_cut_through_both_its_halves():
    program, calls = attention(384), image(1, 384, 32)
    result = snugfit.plan(program, smallest=True)
    assert not result.warnings
    assert result.after.arenas < 384 * 384 * 4 / 2
    torch.testing.assert_close(run_stock(result.to_bytes(), calls), run_stock(program, calls), rtol=0, atol=1e-5)


@pytest.mark.parametrize("weights", ["qcint8", "qcint4", "qbint4"])
def test_tokens_run_through_dynamically_quantized_layers(weights):
    b = XnnBuilder()
    g = b.graph()
    hidden = g.node("Gelu", g.linear(g.input(b.input([1, 256, 64])), 1024, weights=weights))
    program, calls = b.build(*g.call(g.linear(hidden, 64, weights=weights))), image(1, 256, 64)
    result = snugfit.plan(program, smallest=True)
    assert not result.warnings
    assert result.after.ram < result.before.ram / 2
    torch.testing.assert_close(run_stock(result.to_bytes(), calls), run_stock(program, calls), rtol=0, atol=1e-5)


def test_weights_inside_a_delegates_data_move_to_their_units_and_are_not_repeated():
    program = network(inline=True)
    result = snugfit.plan(program, smallest=True)
    assert result.regions
    assert weights_packed(result.to_bytes()) == weights_packed(program)
    torch.testing.assert_close(run_stock(result.to_bytes(), IMAGES), run_stock(program, IMAGES), rtol=0, atol=1e-5)


def test_a_budget_counts_the_delegates_and_cuts_no_more_than_it_must():
    program = network()
    plain, least = (snugfit.plan(program, smallest=smallest).after for smallest in (False, True))
    fitted = snugfit.plan(program, budget=(plain.ram + least.ram) // 2).after
    assert least.ram < fitted.ram <= (plain.ram + least.ram) // 2
    assert fitted.instructions < least.instructions


def test_a_planned_file_can_be_planned_again():
    once = snugfit.plan(network(quantized=True), smallest=True)
    again = plan_and_compare(once.to_bytes(), IMAGES, smallest=True)
    assert again.after.ram <= once.after.ram


def delegate_bytes(program):
    parsed = read_program(program)
    return [parsed.delegate_data(delegate).read() for delegate in parsed.methods[0].delegates]


@pytest.mark.parametrize("options", [{"skip": "delegates", "smallest": True}, {"offsets_only": True}])
def test_delegates_can_be_left_byte_for_byte(options):
    program = network()
    assert delegate_bytes(snugfit.plan(program, **options).to_bytes()) == delegate_bytes(program)


def test_an_unknown_flag_leaves_its_delegate_as_it_was_and_the_report_says_so():
    parsed = read_program(network())
    [delegate] = parsed.methods[0].delegates
    graph = graph_of(parsed, delegate)
    segments = list(parsed.segments)
    flagged = replace(graph, nodes=(replace(graph.nodes[0], flags=1 << 20), *graph.nodes[1:]))
    segments[delegate.data_index] = Span.of(encode_graph(flagged).read())
    program = encode_program(replace(parsed, segments=tuple(segments))).read()
    result = snugfit.plan(program, smallest=True)
    assert delegate_bytes(result.to_bytes()) == delegate_bytes(program)
    assert any("0x100000" in line for line in result.left_alone)


def test_an_explicit_cap_on_the_file_holds_for_opened_delegates():
    program = attention()
    result = snugfit.plan(program, max_file_growth=0)
    assert result.after.file <= len(program)
    assert bits(run_stock(result.to_bytes(), image(1, 192, 32))) == bits(run_stock(program, image(1, 192, 32)))


def test_float16_layers_are_parted_only_when_cut_and_the_report_says_so():
    b = XnnBuilder()
    g = b.graph()
    v = g.convert(g.to_nhwc(g.input(b.input([1, 3, SIDE, SIDE]))), "fp16")
    program = b.build(*g.call(g.conv(g.node("Hardswish", g.conv(g.conv(v, 64, 3, padding=1), 64, 3, padding=1)), 2, 1)))
    plain = plan_and_compare(program, IMAGES)
    assert plain.bit_exact
    least = plan_and_compare(program, IMAGES, smallest=True)
    assert least.after.ram < plain.after.ram / 2
    assert any("float16 kernels" in cause for cause in least.rounding)
