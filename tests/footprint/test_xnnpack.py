"""The estimate for XNNPACK delegates, against the stock runtime's real heap."""

import platform
import random
from dataclasses import replace
from pathlib import Path

import pytest

from snugfit import Bank, Target, Xnnpack
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.ram import measure_ram
from snugfit.footprint.uncounted import find_unknown
from snugfit.footprint.xnnpack.heap import delegate_parts, method_delegates
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.xnnpack.graph import BACKEND
from tests.footprint import xnnpack_programs as programs
from tests.support import heap
from tests.support.xnn_builder import NamedData, XnnBuilder

HOST = Xnnpack(arch="arm64" if platform.machine() == "aarch64" else "x86-64")
RELEASES = sorted((Path(__file__).parents[1] / "versions/data").iterdir())
KIB = 1024
TRIALS = 5


def parsed(data):
    return read_program(Span.of(data))


def probe_of(find):
    try:
        return find()
    except heap.NoProbeError as error:
        pytest.skip(str(error))


def assert_near_the_real_heap(data, build=HOST, find=heap.host_probe):
    real = probe_of(find).measure(data, threads=build.threads)
    ram = measure_ram(parsed(data), Target(xnnpack=build))
    wanted, got = real.peak - real.arenas, ram.outside_arenas
    # The arena's own rounding is not counted. Other cores than the modelled ones have other kernels.
    is_modelled = build.arch == "x86-64" and "avx512" not in Path("/proc/cpuinfo").read_text()
    if is_modelled or find is heap.arm_probe:
        assert got == pytest.approx(wanted, abs=12 * KIB + wanted // 200)
    else:
        assert 0.97 * real.peak - 12 * KIB <= ram.total <= 1.10 * real.peak + 12 * KIB


@pytest.mark.parametrize("name", programs.CASES)
def test_each_kind_of_node(name):
    assert_near_the_real_heap(programs.one_delegate(*programs.CASES[name]))


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs(seed):
    assert_near_the_real_heap(programs.random_program(seed))


@pytest.mark.parametrize("name", ["dynamic qbint4, float32", "resize, float16"])
def test_what_differs_on_arm(name):
    assert_near_the_real_heap(programs.one_delegate(*programs.CASES[name]), Xnnpack(arch="arm64"), heap.arm_probe)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_files_of_each_release(release):
    assert_near_the_real_heap((release / "xnnpack.pte").read_bytes())


@pytest.mark.parametrize("features", [64, 1024])
def test_threads_quantize_rows_of_their_own_if_the_weights_are_small(features):
    data = programs.one_delegate("float32", lambda g, v: g.linear(v, features, weights="qcint8"), (64, 4096))
    assert_near_the_real_heap(data, replace(HOST, threads=4))


def called_on_bands(written_rows, *rows):
    b = XnnBuilder()
    g = b.graph()
    results = g.call(g.conv(g.conv(g.input(b.input([1, written_rows, 64, 64])), 64, padding=1), 64, padding=1))
    for count in rows:
        results.append(b.tensor([1, count, 64, 64]))
        b.call_delegate(g.delegate, b.input([1, count, 64, 64]), results[-1])
    return b


def test_one_delegate_called_at_several_sizes():
    b = called_on_bands(4, 16, 32, 8)
    data = b.build(b.instructions[-1].args[-1])
    assert_near_the_real_heap(data)
    program = parsed(data)
    found = method_delegates(program, program.methods[0], Target())
    (delegate,) = found.delegates
    assert (delegate.calls, delegate.instruction) == (4, 2)
    assert [(t.shape, t.made_by) for t in delegate.peak.tensors] == [((1, 32, 64, 64), "Conv2d")]
    assert found.parts.transient == pytest.approx(16 * 64 * 64 * 4, abs=4 * KIB)  # the workspace before it


def test_a_workspace_that_grows_within_its_last_page_is_still_allocated_anew():
    b = XnnBuilder()
    results = []
    for count in (65600, 65700):
        g = b.graph()
        results += g.call(g.node("Abs", g.node("Sigmoid", g.input(b.input([count])))))
    assert_near_the_real_heap(b.build(*results))


def test_an_intermediate_keeps_the_size_that_the_file_gives_it():
    b = called_on_bands(64, 4)
    del b.instructions[0]
    assert_near_the_real_heap(b.build(b.instructions[-1].args[-1]))


def test_hundreds_of_small_delegates():
    b = XnnBuilder()
    tensor = b.input([1, 4, 4, 8])
    for at in range(200):
        g = b.graph()
        (tensor,) = g.call(g.conv(g.input(tensor), 8, padding=1) if at % 2 else g.node("Tanh", g.input(tensor)))
        for _ in range(3):
            source = b.op("cat.out", [tensor], 0)
            tensor = b.like(source)
            b.call_delegate(g.delegate, source, tensor)
    data = b.build(tensor)
    real = probe_of(heap.host_probe).measure(data)
    assert 0.97 <= measure_ram(parsed(data), Target(xnnpack=HOST)).total / real.peak <= 1.10


def two_methods():
    """Four delegates with the same 256 KiB of weights. Their workspaces are 64 and 128 KiB, and 192 and 256 KiB."""
    data, methods = NamedData(), []
    for name, sizes in (("small", (64, 128)), ("large", (192, 256))):
        b, results = XnnBuilder(name, data=data), []
        for rows in sizes:
            b.rng = XnnBuilder().rng
            g = b.graph()
            results += g.call(g.node("Tanh", g.linear(g.input(b.input([rows, 256])), 256)))
        methods.append(b.method(*results))
    return parsed(data.encode(methods[::-1]))


@pytest.mark.parametrize(("sharing", "kept", "old"), [("global", 256, 192), ("method", 384, 192), ("delegate", 640, 0)])
def test_who_shares_a_workspace(sharing, kept, old):
    parts = delegate_parts(two_methods(), Target(xnnpack=Xnnpack(sharing)))
    assert (parts.workspace, parts.transient) == pytest.approx((kept * KIB, old * KIB), abs=16 * KIB)


def test_the_weights_cache_packs_equal_weights_once():
    program = two_methods()
    assert delegate_parts(program, Target()).packed_weights == 4 * 260 * KIB
    assert delegate_parts(program, Target(xnnpack="android")).packed_weights == 260 * KIB


def test_a_bank_holds_the_heap():
    program = two_methods()
    banks = (Bank("fast"), Bank("slow", "1MiB"))
    ram = measure_ram(program, Target(banks))
    fast, slow = bank_usage(program, Target(banks))
    assert (fast.delegates, slow.delegates, slow.fits) == (0, ram.delegates.heap, False)
    assert fast.required + slow.required == ram.total + fast.padding + slow.padding
    fast, slow = bank_usage(program, Target(banks, xnnpack=Xnnpack(bank="fast")))
    assert (fast.delegates, slow.delegates, slow.fits) == (ram.delegates.heap, 0, True)


def test_only_a_delegate_that_cannot_be_read_is_named_as_not_counted():
    b = XnnBuilder()
    g = b.graph()
    (y,) = g.call(g.linear(g.input(b.input([4, 256])), 256))
    whole = parsed(b.build(y))
    assert not find_unknown(whole, Target(), {})
    z = b.like(y)
    b.delegate(BACKEND, [y], [z])
    damaged = parsed(b.build(z))
    (item,) = find_unknown(damaged, Target(), {})
    assert "delegate 1 of method 'forward'" in item.what
    assert delegate_parts(damaged, Target()).packed_weights == delegate_parts(whole, Target()).packed_weights > 0


@pytest.mark.parametrize("name", [name for name in programs.CASES if not name.endswith("float16")])
def test_damage_is_counted_or_named(name):
    dtype, make = programs.CASES[name]
    program, rng = parsed(programs.one_delegate(dtype, make)), random.Random(name)
    (method,) = program.methods
    at, segments = method.delegates[0].data_index, list(program.segments)
    whole = program.delegate_data(method.delegates[0]).read()
    for _ in range(TRIALS):
        damaged = bytearray(whole)
        small = [place for place in range(32, len(whole)) if 0 < whole[place] < 8]
        damaged[rng.choice([rng.choice(small), rng.randrange(len(whole))])] = rng.choice([*range(16), 255])
        segments[at] = Span.of(bytes(damaged))
        found = method_delegates(replace(program, segments=tuple(segments)), method, Target())
        assert len(found.delegates) + len(found.unread) == 1
