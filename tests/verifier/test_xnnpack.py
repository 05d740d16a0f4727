"""Pairs of delegated files, split and cut without the planner, and what the proof says of each."""

import math
import random
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.audit.verify import verify_program
from snugfit.dtypes import BY_NAME
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.weights import Weight
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack import graph as x
from snugfit.target import Target
from snugfit.verifier.examine import examine
from tests.cutting.forcing import cut_at_random, worst_error
from tests.support.builder import floats
from tests.support.programs import method_of, with_instructions, with_method, with_value
from tests.support.stock import bits, run_stock
from tests.support.xnn_builder import XnnBuilder
from tests.verifier.xnn_edits import graphs_of, network, with_graph

IMAGE = (1, 12, 5, 4)
CALLS = [(torch.from_numpy(floats(*IMAGE)),)]


def built(b, *outputs):
    return b.build(*outputs, arenas=[b.method(*outputs).arena_sizes[1] + 64])


def delegated(b, ref, *layers):
    g = b.graph()
    value = g.input(ref)
    for layer in layers:
        value = layer(g, value)
    return g.call(value)[0]


def chain(*groups, dynamic=False):
    """A delegate for each group of layers. Value 0 is the input, and value n the result of the nth."""
    b = XnnBuilder(reuse=False)
    ref = b.input(IMAGE, dynamic=dynamic)
    for group in groups:
        ref = delegated(b, ref, *group)
    return built(b, ref)


def node(kind, **options):
    return lambda g, v: g.node(kind, v, **options)


def conv(kernel=3, **options):
    return lambda g, v: g.conv(v, 4, kernel, **options)


def pad(top, bottom, fill=0.0):
    return lambda g, v: g.pad(v, (0, top, 0, 0), (0, bottom, 0, 0), fill)


def transpose(*perm):
    return lambda g, v: g.transpose(v, *perm)


def quantize(g, v):
    return g.quantize(v)


def dequantize(g, v):
    return g.dequantize(v)


def require_same_bits(new, old):
    proof = snugfit.verify(new, against=old)
    assert (proof.verdict, proof.bit_exact, proof.warnings) == ("equal", True, ()), proof.errors
    assert bits(run_stock(new, CALLS)) == bits(run_stock(old, CALLS))


def error_of(new, old):
    proof = snugfit.verify(new, against=old)
    assert not proof.ok
    return proof.errors[-1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_delegate_may_be_split_and_its_indirection_made_transient(dynamic):
    last = [node("Sigmoid"), lambda g, v: g.reshape(v, 0, 4), node("Softmax")]
    whole = chain([conv(padding=1), *last], dynamic=dynamic)
    split = chain([conv(padding=1, flags=x.TRANSIENT_INDIRECTION)], *([each] for each in last), dynamic=dynamic)
    require_same_bits(split, whole)
    require_same_bits(whole, split)


def test_a_dynamic_value_needs_a_dynamic_tensor_of_its_own_bounds():
    layers = node("Sigmoid"), node("Abs")
    whole, split = chain(layers, dynamic=True), chain(layers[:1], layers[1:], dynamic=True)
    assert not snugfit.verify(with_value(split, 1, dynamism=0), against=whole).ok
    assert not snugfit.verify(with_value(split, 1, sizes=(1, 6, 5, 4)), against=whole).ok


def test_moves_are_looked_through():
    there, back = transpose(0, 3, 1, 2), transpose(0, 2, 3, 1)
    whole = chain([there, node("Copy"), back, node("Abs")])
    require_same_bits(chain([node("Abs")]), whole)
    assert error_of(chain([there, lambda g, v: g.reshape(v, *IMAGE), node("Abs")]), whole)


def test_a_difference_names_the_node_and_what_differs():
    whole = chain([node("Abs"), conv(limits=(0.0, 6)), node("Abs")])
    error = error_of(chain([node("Abs")], [conv(limits=(0.5, 6))], [node("Abs")]), whole)
    assert error.instruction == 2
    for words in ("instruction 1 (xnnpack::Conv2d, node 0 of", "instruction 0 (xnnpack::Conv2d, node 1 of", "limits"):
        assert words in error.message


def test_a_limit_of_zero_has_a_sign():
    zero, negative = (chain([node("Clamp", limits=(low, 6))]) for low in (0.0, -0.0))
    assert math.copysign(1, graphs_of(negative)[0].nodes[0].limits[0]) < 0
    assert "limits" in error_of(negative, zero).message


def test_a_fusion_may_be_neither_split_nor_made():
    first, second = [quantize, node("Sigmoid"), dequantize, node("Square")], [quantize, dequantize]
    fused = chain([*first, *second])
    assert snugfit.verify(chain(first[:1], [*first[1:], second[0]], second[1:]), against=fused).ok
    split = chain(first, second)
    assert "fuses" in error_of(split, fused).message
    assert "fuses" in error_of(fused, split).message


@pytest.mark.parametrize("ends", [([], []), ([quantize], [dequantize])])
def test_rows_of_zeros_are_a_convolutions_padding(ends):
    def padded(*middle):
        return chain(*filter(None, (ends[0], *middle, ends[1])))

    whole = padded([conv(padding=1)])
    inner = conv(padding=(0, 1, 0, 1))
    require_same_bits(padded([pad(1, 1)], [inner]), whole)
    require_same_bits(padded([pad(1, 1), inner]), whole)
    assert error_of(padded([pad(2, 0)], [inner]), whole)
    assert error_of(padded([pad(1, 1, 0.5)], [inner]), whole)


def test_padding_chooses_the_kernel_of_a_convolution_of_one_pixel():
    assert error_of(chain([pad(1, 1)], [conv(1)]), chain([conv(1, padding=(1, 0, 1, 0))]))
    assert error_of(chain([pad(1, 1)], [conv(1)]), chain([pad(1, 1), conv(1)]))


def rows(b, ref, start, stop):
    return b.op("slice_copy.Tensor_out", ref, 1, start, stop, 1, out=(1, stop - start, *ref.shape[2:]))


def in_two_bands(layer, made, overlap):
    """Each band is given `overlap` rows of the other, and its wrong rows are dropped."""
    b, kept = XnnBuilder(), []
    image = b.input(IMAGE)
    for start, stop in ((0, 6 + overlap), (6 - overlap, 12)):
        b.rng = XnnBuilder().rng  # the same weights
        band = delegated(b, rows(b, image, start, stop), layer)
        first = band.shape[1] - made // 2 if start else 0
        kept.append(rows(b, band, first, first + made // 2))
    return built(b, b.op("cat.out", kept, 1, out=(1, made, *kept[0].shape[2:])))


@pytest.mark.parametrize(
    ("layer", "overlap", "rounding"),
    [
        (conv(padding=2, dilation=2), 2, "Conv2d"),
        (conv(4, kind="ConvTranspose2d", stride=2, padding=1), 1, "ConvTranspose2d"),
        (conv(6, kind="ConvTranspose2d", stride=2, padding=(1, 2, 3, 2)), 2, "ConvTranspose2d"),
        (lambda g, v: g.pool(v, "MaxPooling2d", 3, stride=1, padding=1), 1, None),
        (lambda g, v: g.pool(v, "AvgPooling2d", 3, stride=2, padding=1), 2, "AvgPooling2d"),
        (lambda g, v: g.resize(v, 4 * g.shape(v)[1], 7), 1, None),
    ],
)
def test_a_band_needs_the_rows_around_it(layer, overlap, rounding):
    whole = chain([layer])
    made = method_of(whole).values[1].sizes[1]
    cut = in_two_bands(layer, made, overlap)
    proof = snugfit.verify(cut, against=whole)
    assert (proof.verdict, proof.rounding) == ("equal", (f"xnnpack::{rounding}",) if rounding else ())
    assert worst_error(cut, whole, CALLS) <= (1e-5 if rounding else 0)
    short = in_two_bands(layer, made, overlap // 2 if overlap > 1 else 0)
    assert error_of(short, whole)
    assert worst_error(short, whole, CALLS) > 1e-3


@pytest.mark.parametrize(
    "layer",
    [
        lambda g, v: g.resize(v, 2 * g.shape(v)[1], 5, flags=x.ALIGN_CORNERS),
        lambda g, v: g.conv(v, 4, 3, padding=1, weights="qcint8"),  # one scale for all of an image
    ],
)
def test_rows_that_depend_on_the_whole_image_cannot_be_cut(layer):
    whole = chain([layer])
    cut = in_two_bands(layer, method_of(whole).values[1].sizes[1], 2)
    assert error_of(cut, whole)
    assert worst_error(cut, whole, CALLS) > 1e-3


def laid_on_its_operand(program, shift=0):
    place = method_of(program).values[0].allocation
    return with_value(program, 1, allocation=replace(place, offset=place.offset + shift))


def test_only_an_elementwise_unit_runs_in_place_and_only_at_one_address():
    elementwise = chain([node("Sigmoid")], [node("Abs")])
    require_same_bits(laid_on_its_operand(elementwise), elementwise)
    for wrong in (laid_on_its_operand(elementwise, 16), laid_on_its_operand(chain([conv(padding=1)], [node("Abs")]))):
        assert "overlap" in {error.kind for error in snugfit.verify(wrong).errors}


def test_a_dynamic_operand_may_be_the_broadcast_one():
    def scaled(shape):
        return chain([lambda g, v: g.node("Multiply", v, g.constant_like(v, shape))], [node("Abs")], dynamic=True)

    assert snugfit.verify(laid_on_its_operand(scaled((1,)))).ok
    assert [error.kind for error in snugfit.verify(laid_on_its_operand(scaled((4,)))).errors] == ["overlap"]


def test_an_argument_needs_only_the_alignment_of_its_elements():
    program = chain([node("Sigmoid")], [node("Abs")])
    place, end = method_of(program).values[1].allocation, method_of(program).arena_sizes[1]
    roomy = with_method(program, arena_sizes=(0, 2 * end))
    require_same_bits(with_value(roomy, 1, allocation=replace(place, offset=end + 4)), program)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sizes": (1, 10, 4, 3)}, "where node 0 (Conv2d) makes [1, 10, 3, 4]"),
        ({"sizes": (1, 10, 4, 3)}, "gives node 0 (Conv2d) sizes that do not suit it"),
        ({"dtype": BY_NAME["int8"]}, "which is fp32 inside"),
    ],
)
def test_arguments_must_suit_the_graph(changes, words):
    good = chain([conv()], [conv()])
    wrong = with_value(good, 1, **changes)
    assert any(found.kind == "arguments" and words in found.message for found in snugfit.verify(wrong).warnings)
    assert snugfit.verify(wrong, against=wrong).ok
    assert not snugfit.verify(wrong, against=good).ok


def test_a_padded_average_needs_rows_for_both_its_borders():
    def pooled(stop):
        b = XnnBuilder()
        band = rows(b, b.input(IMAGE), 0, stop)
        averaged = delegated(b, band, lambda g, v: g.pool(v, "AvgPooling2d", 5, stride=1, padding=2))
        return built(b, rows(b, averaged, 0, 1))

    assert snugfit.verify(pooled(4), against=pooled(12)).ok
    assert not snugfit.verify(pooled(3), against=pooled(12)).ok
    assert "so few rows" in snugfit.verify(pooled(3)).warnings[0].message


def test_an_eight_bit_global_average_keeps_one_size():
    def make(*, shared):
        b = XnnBuilder(reuse=False)
        images = [b.input((batch, 3, 3, 4), "int8") for batch in (1, 2)]
        means = [delegated(b, image, node("GlobalAvgPooling2d")) for image in images]
        if shared:
            b.instructions[1] = replace(b.instructions[1], delegate=0)
        return built(b, *means)

    assert not snugfit.verify(make(shared=True), against=make(shared=False)).ok
    assert "overruns" in snugfit.verify(make(shared=True)).warnings[0].message


def test_what_no_output_needs_must_be_the_originals():
    def with_unused(*layers):
        b = XnnBuilder(reuse=False)
        result = delegated(b, image := b.input(IMAGE), node("Abs"))
        for layer in layers:
            delegated(b, image, layer)
        return built(b, result)

    plain, more = with_unused(), with_unused(node("Clamp", limits=(1, 0)))
    assert snugfit.verify(plain, against=more).ok
    assert "no output depends on it" in error_of(more, plain).message
    uncalled = with_instructions(more, method_of(more).chains[0].instructions[:1])
    assert snugfit.verify(uncalled, against=more).ok
    assert "delegate 1" in error_of(uncalled, plain).message
    [graph] = graphs_of(plain)
    missing = x.Value("fp32", (1,), data=x.Data(4, "missing"))
    assert error_of(with_graph(plain, 0, replace(graph, values=(*graph.values, missing))), plain)


@pytest.mark.parametrize("backend", ["Other", x.BACKEND])
def test_delegates_that_cannot_be_read_keep_their_order_and_data(backend):
    def make(order, blob=b"second"):
        b = XnnBuilder(reuse=False)
        image, other = b.input(IMAGE), b.input(IMAGE)  # an opaque delegate may write its input
        makers = {
            "a": lambda: b.delegate(backend, [image], [IMAGE], blob=b"first")[0],
            "b": lambda: b.delegate(backend, [image], [IMAGE], blob=blob)[0],
            "x": lambda: delegated(b, other, node("Abs")),
        }
        results = {name: makers[name]() for name in order}
        return built(b, *map(results.get, "abx"))

    original = make("abx")
    assert snugfit.verify(make("xab"), against=original).ok
    assert error_of(make("xab", b"other"), original)
    first, second, third = method_of(original).chains[0].instructions
    assert error_of(with_instructions(original, (second, first, third)), original)


def test_a_graph_that_the_runtime_would_not_load_is_not_proved():
    program = chain([conv(bias=False)])
    parsed = read_program(program)
    [(key, _)] = parsed.named_data
    end = program.index(key.encode(), parsed.delegate_data(parsed.methods[0].delegates[0]).start) + len(key)
    unended = program[:end] + b"!" + program[end + 1 :]
    assert graphs_of(unended)[0].values == graphs_of(program)[0].values
    assert "delegate 0" in error_of(unended, program).message
    with pytest.raises(RuntimeError):
        run_stock(unended, CALLS)


def test_a_pools_indices_leave_as_int64():
    def make(*, split):
        b = XnnBuilder(reuse=False)
        image, g = b.input(IMAGE), b.graph()
        value = g.input(delegated(b, image, node("Abs"))) if split else g.node("Abs", g.input(image))
        pooled = g.node("ArgMaxPooling2d", value, kernel_height=12, kernel_width=1)
        return built(b, *g.call(*pooled, outs=[None, b.tensor(g.shape(pooled[0]), "int64")]))

    require_same_bits(make(split=True), make(split=False))


def test_weights_are_compared_by_key_and_by_bytes():
    program = chain([conv(bias=False)])
    parsed = read_program(program)
    [(key, segment)] = parsed.named_data
    data = parsed.segments[segment]
    segments = (*parsed.segments[:segment], Span.of(bytes(data.size)), *parsed.segments[segment + 1 :])
    assert not snugfit.verify(encode_program(replace(parsed, segments=segments)).read(), against=program).ok

    external = encode_program(replace(parsed, named_data=None)).read()
    assert error_of(program, external)
    examined = examine(read_program(external), Target())
    assert verify_program(examined, None, Target(), {key: Weight(data, None)}).ok
    for weights in ({"other": Weight(data, None)}, {key: Weight(data.part(0, 16), None)}):
        assert [error.kind for error in verify_program(examined, None, Target(), weights).errors] == ["weights"]


@pytest.mark.parametrize("family", ["int8", "tokens"])
def test_a_cut_file_is_proved_against_its_own_plan(family):
    cut = cut_at_random(network(family, random.Random(1))[0], 1)[0]
    planned = snugfit.plan(cut)
    assert not planned.warnings
    assert snugfit.verify(planned.to_bytes(), against=cut).bit_exact
