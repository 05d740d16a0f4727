"""Results over their operands, bands that are padded on one side, and pads of nothing, all built by hand."""

import random
from dataclasses import replace

import pytest

import snugfit
from snugfit.audit.overlaps import count_overlaps
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.target import Target
from snugfit.verifier.cortex_m.overlap import is_safe
from tests.support.builder import CHANNELS_LAST, Builder
from tests.verifier.int8_calls import FAR, Layer, given, image, streamed, whole

M55, M4 = "cortex-m55", "cortex-m4"
CONV, DEPTHWISE, MAX, AVERAGE = map(Layer, ("conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d"))
POINTWISE = replace(CONV, kernel=(1, 1), padding=(0, 0))
ADD, MUL = "cortex_m::quantized_add.out", "cortex_m::quantized_mul.out"


@pytest.fixture(autouse=True)
def _without_scratch_sizes(monkeypatch):
    """They take an import of ExecuTorch's back end, and have tests of their own."""
    monkeypatch.setattr("snugfit.audit.scratch.scratch_sizers", lambda cpu: {})


def verify(program, cpu, against=None):
    return snugfit.verify(program, against=against, target=Target(cpu=cpu))


def accepts(program, cpu):
    kinds = {error.kind for error in verify(program, cpu).errors}
    assert kinds <= {"overlap"}
    return not kinds


def slid(layer, distance, rows=8, columns=8, batch=1):
    b = Builder()
    x = given(b, image(b, rows, columns, layer.channels_in, 64 + distance, batch))
    out = image(b, layer.size(0, rows), layer.size(1, columns), layer.channels_out, 64, batch)
    return b.build(layer.emit(b, x, out))


@pytest.mark.parametrize(
    ("layer", "on_helium", "on_dsp"),
    [
        (CONV, 9 * 16, 9 * 16),
        (replace(CONV, channels_out=32), 60 * 32 - 51 * 16, 62 * 32 - 53 * 16),
        (replace(CONV, stride=(2, 2)), 0, 0),
        (POINTWISE, 4 * 16, 64 * 16),
        (replace(POINTWISE, stride=(2, 2)), 4 * 16, 4 * 16),
        (DEPTHWISE, 9 * 16, 10 * 16),
        (replace(DEPTHWISE, kernel=(5, 5), padding=(2, 2)), 18 * 16, 18 * 16),
        (replace(DEPTHWISE, dilation=(2, 2), padding=(2, 2)), 19 * 16, 19 * 16),
        (replace(DEPTHWISE, channels_in=1, kernel=(1, 1), padding=(0, 0)), 64 * 16 - 60, 64 * 16 - 63),
        (replace(DEPTHWISE, channels_in=1, channels_out=8), 64 * 8 - 54, 64 * 8 - 54),
        (MAX, 10 * 16, 10 * 16),
        (AVERAGE, 10 * 16, 9 * 16),
        (replace(CONV, groups=2), 64 * 16, 64 * 16),
    ],
)
def test_the_least_distance_is_accepted_and_one_byte_less_is_not(layer, on_helium, on_dsp):
    for cpu, least in ((M55, on_helium), (M4, on_dsp)):
        assert accepts(slid(layer, least), cpu)
        assert accepts(slid(layer, least + 5), cpu)
        assert not accepts(slid(layer, least - 1), cpu)


def by_the_formula(layer, rows, columns, counts, step, ahead):
    """The distance that was measured on the real kernels."""
    pixels = counts[0] * counts[1]
    first = [rows * columns] * (pixels + 1)
    for pixel in reversed(range(pixels)):
        taps = [
            [
                tap
                for tap in range(at * stride - pad, at * stride - pad + layer.span(axis), layer.dilation[axis])
                if 0 <= tap < (rows, columns)[axis]
            ]
            for axis, at, stride, pad in zip((0, 1), divmod(pixel, counts[1]), layer.stride, layer.padding, strict=True)
        ]
        first[pixel] = min(first[pixel + 1], taps[0][0] * columns + taps[1][0] if all(taps) else rows * columns)
    written = (
        min(p + ahead, pixels) * layer.channels_out - first[p] * layer.channels_in for p in range(0, pixels, step)
    )
    return max(0, *written)


@pytest.mark.parametrize("cpu", [M55, M4])
def test_random_shapes_and_bands_need_just_the_measured_distance(cpu):
    rng, helium = random.Random(0), cpu == M55
    for _ in range(300):
        kernel, channels = (rng.randint(2, 4), rng.randint(1, 4)), rng.randint(2, 20)
        layer = rng.choice([CONV, DEPTHWISE, MAX, AVERAGE])
        layer = replace(
            layer,
            channels_in=channels,
            channels_out=rng.randint(1, 20) if layer is CONV else channels,
            kernel=kernel,
            stride=(rng.randint(1, 3), rng.randint(1, 3)),
            padding=tuple(rng.randint(0, size // 2) for size in kernel),
            dilation=(rng.randint(1, 2), rng.randint(1, 2)) if layer is CONV else (1, 1),
        )
        rows, columns = rng.randint(7, 10), rng.randint(7, 10)
        counts = layer.size(0, rows), layer.size(1, columns)
        if layer.kind != AVERAGE.kind and rng.random() < 0.5:
            counts = rng.randint(1, (rows + layer.padding[0] - 1) // layer.stride[0] + 1), counts[1]
        loop = {
            CONV.kind: (4 if helium else 2, 0),
            DEPTHWISE.kind: (4, 0) if helium else (1, int(kernel == (3, 3))),
            MAX.kind: (1, 1),
            AVERAGE.kind: (1, int(helium)),
        }[layer.kind]
        least = by_the_formula(layer, rows, columns, counts, *loop)
        b = Builder()
        layer.emit(b, image(b, rows, columns, channels, 0), image(b, *counts, layer.channels_out, 0))
        args = [plain(b.values, index) for index in b.instructions[0].args[:-1]]
        found = [is_safe(str(b.operators[0]), args, 0, distance, cpu) for distance in (least - 1, least, least + 3)]
        assert found == [False, True, True], (layer, rows, columns, counts)


def plain(values, index):
    value = values[index]
    if hasattr(value, "items"):
        return tuple(plain(values, item) for item in value.items)
    return getattr(value, "value", value)


def test_helium_takes_many_channels_in_passes_so_the_distance_is_whole_pixels():
    wide = replace(DEPTHWISE, channels_in=128, channels_out=128)
    assert [accepts(slid(wide, pixels * 128), M55) for pixels in (8, 9, 10)] == [False, True, True]
    assert not accepts(slid(wide, 10 * 128 + 16), M55)
    assert accepts(slid(wide, 10 * 128 + 16), M4)


def test_a_single_row_on_helium():
    row = replace(CONV, kernel=(1, 3), padding=(0, 1))
    assert [accepts(slid(row, distance, 1, 16), M55) for distance in (79, 80)] == [False, True]
    assert [accepts(slid(row, distance, 1, 16), M4) for distance in (15, 16)] == [False, True]
    assert [accepts(slid(replace(row, stride=(1, 2)), 112, 1, 16), cpu) for cpu in (M55, M4)] == [False, True]


def test_a_batch_has_no_overlap():
    assert not accepts(slid(CONV, 1024, batch=2), M55)


@pytest.mark.parametrize("under", ["operand", "result"])
def test_scratch_overlaps_nothing(under):
    b = Builder()
    x, out = given(b, image(b, 8, 8, 16, 512)), image(b, 8, 8, 16, 0)
    CONV.emit(b, x, out, scratch=b.tensor([256], "uint8", at=1280 if under == "operand" else 0))
    assert not accepts(b.build(out), M55)


def test_a_result_never_lies_on_the_weights():
    b = Builder()
    x, weight = given(b, image(b, 8, 8, 16, 4096)), b.input([16, 3, 3, 16], "int8", at=1008)
    numbers, scratch = b.input([16], "int32", at=8192), b.tensor([1024], "uint8", at=FAR)
    args = (x, weight, None, [1, 1], [1, 1], [1, 1], 0, 0, numbers, numbers, -128, 127, scratch)
    assert not accepts(b.build(b.op("cortex_m::quantized_conv2d.out", *args, out=image(b, 8, 8, 16, 0))), M55)


def binary(name, first, second, out, other_size=4):
    b = Builder()
    x, y = given(b, image(b, 4, 4, 16, first)), given(b, image(b, other_size, other_size, 16, second))
    args = (x, 0, 1, 0, y, 0, 1, 0, 0, 1, 0, -128, 127) if name == ADD else (x, 0, y, 0, 0, 1, 0)
    return b.build(b.op(name, *args, out=image(b, 4, 4, 16, out)))


@pytest.mark.parametrize("name", [ADD, MUL])
@pytest.mark.parametrize("cpu", [M55, M4])
def test_a_sum_or_product_lies_at_or_below_either_operand(name, cpu):
    accepted = [out for out in (0, 48, 64, 65, 511, 512, 528) if accepts(binary(name, 64, 512, out), cpu)]
    assert accepted == [0, 48, 64, 511, 512]
    assert accepts(binary(name, 64, 512, 64, other_size=1), cpu)
    assert not accepts(binary(name, 64, 512, 512, other_size=1), cpu)


def converted(name, count, distance, narrow="int8"):
    b = Builder()
    types = ("float32", narrow) if name == "quantize" else (narrow, "float32")
    x, out = b.input([count], types[0], at=64 + distance), b.tensor([count], types[1], at=64)
    return b.build(b.op(f"cortex_m::{name}_per_tensor.out", x, 0.1, 0, -128, 127, 1, out=out))


@pytest.mark.parametrize(
    ("name", "count", "cpu", "least", "less"),
    [
        ("quantize", 40, M55, 0, -4),
        ("quantize", 40, M4, 0, -4),
        ("dequantize", 40, M55, 117, 116),
        ("dequantize", 32, M55, 48, 47),
        ("dequantize", 32, M4, 93, 92),
    ],
)
def test_elements_that_change_size(name, count, cpu, least, less):
    assert accepts(converted(name, count, least), cpu)
    assert not accepts(converted(name, count, less), cpu)
    assert not accepts(converted(name, count, least + least % 2, "int16"), cpu)


def test_an_overlap_is_proved_for_one_kind_of_core():
    original, planned = whole(Builder(), [POINTWISE], 8, 8), slid(POINTWISE, 64)
    for cpu in (M55, "Cortex_M85", "m52"):
        result = verify(planned, cpu, original)
        [assumed] = [each for each in result.assumptions if "overlap" in each]
        assert result.verdict == "equal"
        assert all(word in assumed for word in ("Helium", cpu, "cff6f4d", "dbf45db"))
    assert not any("overlap" in each for each in verify(original, M55).assumptions)
    for cpu, advice in ((M4, "safe on cortex-m4"), ("cortex-m3", "neither Helium"), (None, "--overlap.*--cpu")):
        result = verify(planned, cpu, original)
        assert result.verdict == "invalid"
        assert all(part in result.errors[0].message for part in advice.split(".*"))
    assert [count_overlaps(read_program(Span.of(each))) for each in (original, planned)] == [0, 1]


def test_an_original_with_overlaps_has_a_meaning_on_its_own_core_alone():
    apart, planned = whole(Builder(), [POINTWISE], 8, 8), slid(POINTWISE, 64)
    assert [verify(apart, cpu, planned).verdict for cpu in (M55, M4, None)] == ["equal", "unproven", "unproven"]


def test_an_operand_that_is_needed_again_cannot_be_overlapped():
    def residual(at):
        b = Builder()
        x = given(b, image(b, 8, 8, 16, at))
        y = CONV.emit(b, x, image(b, 8, 8, 16, 0))
        return b.build(b.op(ADD, x, 0, 1, 0, y, 0, 1, 0, 0, 1, 0, -128, 127, out=image(b, 8, 8, 16, 4096)))

    assert [verify(residual(at), M55, residual(2048)).ok for at in (1024, 1008)] == [True, False]


STACK = [
    replace(CONV, stride=(2, 2)),
    DEPTHWISE,
    POINTWISE,
    MAX,
    replace(DEPTHWISE, kernel=(5, 5), padding=(2, 2)),
    replace(CONV, dilation=(2, 2), padding=(2, 2)),
    replace(MAX, stride=(2, 2)),
]


@pytest.mark.parametrize("cpu", [M55, M4])
@pytest.mark.parametrize(("rows", "height"), [(24, 1), (23, 2), (24, 5)])
def test_a_stream_of_bands_that_slide_over_their_operands(cpu, rows, height):
    original, planned = whole(Builder(), STACK, rows, 8), streamed(Builder(), STACK, rows, 8, height, 512)
    result = verify(planned, cpu, original)
    assert (result.verdict, result.bit_exact) == ("equal", True)
    assert any("height" in each for each in result.assumptions)
    assert verify(original, cpu, planned).verdict == "equal"
    assert not verify(streamed(Builder(), STACK, rows, 8, height, 64), cpu, original).ok


def changed(at, **by):
    return lambda band: band | {key: band[key] + step for key, step in by.items()} if band["first"] == at else band


@pytest.mark.parametrize("layer", [CONV, DEPTHWISE, MAX])
@pytest.mark.parametrize(
    ("edit", "is_right"),
    [
        (changed(0), True),
        (changed(0, high=3), True),  # rows to spare
        (changed(0, top=-1), False),
        (changed(0, top=1), False),
        (changed(0, high=-1), False),  # padding for a real row
        (changed(3, low=1, top=1), False),
        (changed(3, low=1, high=1), False),
        (changed(3, stop=-1), False),
        (changed(6, top=1), False),
        (changed(6, high=1), False),  # a real row for padding
        (changed(6, stop=2), False),  # rows that nothing needs, with a window of padding alone
    ],
)
def test_a_band_reads_and_pads_just_what_the_whole_did(layer, edit, is_right):
    planned = streamed(Builder(), [layer], 9, 8, 3, 2048, edit)
    assert verify(planned, None, whole(Builder(), [layer], 9, 8)).ok == is_right


@pytest.mark.parametrize(
    ("layer", "edit"),
    [
        (AVERAGE, changed(0)),  # it checks its result's shape
        (POINTWISE, changed(0, high=1)),  # it goes by its operand's height
        (replace(CONV, kernel=(1, 3), padding=(0, 1), stride=(1, 2)), changed(0)),  # the last band is a single row
    ],
)
def test_a_band_on_a_path_that_would_get_it_wrong_is_not_proved(layer, edit):
    assert not verify(streamed(Builder(), [layer], 7, 8, 3, 2048, edit), M55, whole(Builder(), [layer], 7, 8)).ok


@pytest.mark.parametrize(
    ("before", "after", "is_copy"),
    [([0] * 4, [0] * 4, True), ([0, 1, 0, 0], [0, -1, 0, 0], False), ([0] * 3, [0] * 3, False)],
)
def test_a_pad_of_nothing_is_a_copy(before, after, is_copy):
    b = Builder()
    x = b.op("cortex_m::pad.out", b.input([1, 16, 8, 8], "int8", order=CHANNELS_LAST), before, after, 0)
    padded = b.build(AVERAGE.emit(b, x, b.like(x)))
    assert verify(whole(Builder(), [AVERAGE], 8, 8), None, padded).ok == is_copy
