"""Bundled programs, made by ExecuTorch's devtools and judged by its bundled loader."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.serialize import (
    deserialize_from_flatbuffer_to_bundled_program,
    serialize_from_bundled_program_to_flatbuffer,
)
from executorch.extension.pybindings.portable_lib import _load_bundled_program_from_buffer

import snugfit
from fuzz.seeds import bundled
from snugfit.formats.blob import Span
from snugfit.formats.bundle import encode_bundle, read_bundle
from snugfit.formats.wrapping import unwrap
from tests.firmware.quantized import simple
from tests.support.builder import Builder, Data, floats
from tests.support.stock import run_stock


def bundle(folder, program, calls, change=lambda outputs: outputs):
    """Each call is (method, inputs), and expects what the stock runtime gives."""
    cases = {}
    for (name, inputs), outputs in zip(calls, run_stock(program, calls), strict=True):
        cases.setdefault(name, []).append(MethodTestCase(inputs, change(outputs)))
    (folder / "bare.pte").write_bytes(program)
    suites = [MethodTestSuite(name, each) for name, each in cases.items()]
    made = BundledProgram(None, suites, pte_file_path=str(folder / "bare.pte"))
    (folder / "model.bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(made))
    return folder / "model.bpte"


def require_passing(file, tolerance=0.0):
    loaded, suites = _load_bundled_program_from_buffer(file), read_bundle(Span.of(file)).suites
    assert any(suite.cases for suite in suites)
    for suite in suites:
        for number in range(len(suite.cases)):
            loaded.verify_result_with_bundled_expected_output(suite.method, number, tolerance, tolerance)


def calls_of(*shapes):
    return [("forward", [torch.tensor(floats(*shape, seed=seed))]) for seed, shape in enumerate(shapes)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = Data()
    first, second = Builder("forward", data=data), Builder("scalars", data=data)
    y = first.op("mul.out", first.input([4, 16]), first.constant(floats(16)))
    x, *_ = second.input([3], "int32"), second.scalar_input(7), second.scalar_input(True), second.scalar_input(0.5)
    program = data.encode(
        [first.method(first.op("sin.out", first.op("relu.out", y))), second.method(second.op("neg.out", x))]
    )
    calls = [*calls_of((4, 16), (4, 16)), ("scalars", [torch.tensor([1, 2, 3], dtype=torch.int32), 7, True, 0.5])]
    return bundle(tmp_path_factory.mktemp("bundle"), program, calls)


def test_a_plan_keeps_the_test_cases(model, tmp_path):
    result = snugfit.plan(model, tmp_path / "out.bpte")
    written = (tmp_path / "out.bpte").read_bytes()
    old, new = map(deserialize_from_flatbuffer_to_bundled_program, (model.read_bytes(), written))
    assert (new.version, new.method_test_suites) == (old.version, old.method_test_suites)
    assert bytes(new.program) == snugfit.plan(model.with_name("bare.pte")).to_bytes() != bytes(old.program)
    assert written == result.to_bytes()
    parsed = read_bundle(Span.of(written))
    assert parsed.program.start % 32 == parsed.suites[0].cases[1].inputs[0].data.start % 16 == 0
    require_passing(written)


def test_every_verb_reads_the_program_inside(model):
    bare, x = model.with_name("bare.pte"), floats(4, 16)
    assert snugfit.estimate(model, query_gpu=False) == snugfit.estimate(bare, query_gpu=False)
    assert snugfit.inspect(model.read_bytes()).methods
    assert snugfit.verify(model, against=bare).ok
    assert not snugfit.diff(bare, model).pools
    assert np.array_equal(*(snugfit.run(file, inputs=[x]).outputs[0] for file in (model, bare)))


def test_the_suffix_chooses_the_kind(model, tmp_path):
    bare = snugfit.plan(model, tmp_path / "out.pte")
    assert (
        (tmp_path / "out.pte").read_bytes()
        == bare.to_bytes(".pte")
        == snugfit.plan(model.with_name("bare.pte")).to_bytes()
    )
    assert "left out" in bare.warnings[0]
    snugfit.plan(model, tmp_path / "out.h")
    assert unwrap(Span.of((tmp_path / "out.h").read_bytes()))[1].bundle
    snugfit.plan(tmp_path / "out.h", tmp_path / "back.BPTE")
    require_passing((tmp_path / "back.BPTE").read_bytes())
    with pytest.raises(snugfit.InputError, match="the input has none"):
        snugfit.plan(tmp_path / "out.pte", tmp_path / "no.bpte")
    with pytest.raises(snugfit.InputError, match="names no kind"):
        bare.to_bytes("pte")
    assert not (tmp_path / "no.bpte").exists()


def require_refusal(path, reason, **options):
    before = path.read_bytes()
    with pytest.raises(snugfit.UnsupportedError, match=reason):
        snugfit.plan(path, path, map_file=path.with_name("map.json"), **options)
    assert path.read_bytes() == before
    assert not path.with_name("map.json").exists()
    result = snugfit.plan(path, **options)
    assert "do not fit" in result.warnings[-1]
    assert snugfit.verify(result.to_bytes(".pte"), against=path).ok


def test_test_cases_become_integers(tmp_path):
    ties = ("forward", [(torch.arange(-200, 184, 6).reshape(4, 16) + 0.5) * 0.05])
    result = snugfit.plan(bundle(tmp_path, simple(), [*calls_of((4, 16)), ties]), int8_io=True)
    case = read_bundle(Span.of(result.to_bytes())).suites[0].cases[1]
    assert [(value.dtype.name, value.data.size) for value in (*case.inputs, *case.outputs)] == [("int8", 64)] * 2
    assert "no tolerance" in result.warnings[0]
    require_passing(result.to_bytes())


@pytest.mark.parametrize(("error", "reason"), [(0.001, "not exactly one int8"), (float("nan"), "NaN")])
def test_expected_floats_that_are_no_integers_are_refused(error, reason, tmp_path):
    path = bundle(tmp_path, simple(), calls_of((4, 16)), lambda outputs: [outputs[0] + error])
    require_refusal(path, f"test case 0 of forward, expected output 0 .*{reason}", int8_io=True)


def test_test_cases_must_lie_within_a_lowered_bound(tmp_path):
    path = bundle(tmp_path, simple((8, 16), dynamic=True), calls_of((2, 16), (4, 16)))
    require_passing(snugfit.plan(path, max_shape="input:0=4x16").to_bytes())
    require_refusal(path, r"test case 1 of forward, input 0 has the shape \[4, 16\]", max_shape="input:0=3x16")


@pytest.mark.parametrize(("name", "count"), [("llama_static", 1), ("llama", 3)])
def test_test_cases_must_lie_within_a_shorter_context(name, count, tmp_path):
    program = (Path(__file__).parents[1] / f"context/programs/{name}.pte").read_bytes()
    calls = [("forward", [torch.full((1, count), 20), torch.tensor([start])]) for start in (0, 10 - count)]
    path = bundle(tmp_path, program, calls)
    require_passing(snugfit.plan(path, context=10).to_bytes(), 1e-4)
    require_refusal(path, "test case 1 of forward, position 9 is used", context=9)


def test_a_bundle_that_is_cut_short_is_refused(model):
    file = model.read_bytes()
    for size in range(8, len(file.rstrip(b"\0")), 7):
        with pytest.raises(snugfit.InputError, match="truncated"):
            snugfit.estimate(file[:size])


def test_another_version_and_other_contents_are_refused():
    file = bundled(simple())
    with pytest.raises(snugfit.UnsupportedError, match="BP09"):
        snugfit.estimate(file.replace(b"BP08", b"BP09"))
    with pytest.raises(snugfit.InputError, match="it is a bundled program"):
        snugfit.estimate(encode_bundle(replace(read_bundle(Span.of(file)), program=Span.of(file))).read())
