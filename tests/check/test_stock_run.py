"""`run` on the stock runtime. The heap probe is the judge of its figures."""

import contextlib
import importlib.util
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import snugfit
from snugfit import stock
from snugfit.api import run_stock
from snugfit.cli.app import app
from snugfit.errors import InputError, MissingExtraError, UnsupportedError
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.stock import meters
from tests.support.builder import Builder, Data
from tests.support.heap import probe_or_skip
from tests.support.xnn_builder import XnnBuilder

FIXTURES = Path(__file__).parents[1] / "versions/data/1.1.0"
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 96, 96)).astype("float32")


@pytest.fixture(autouse=True)
def one_child(started, monkeypatch, tmp_path):
    monkeypatch.setattr(run_stock, "StockRuntime", lambda _: contextlib.nullcontext(started))
    monkeypatch.chdir(tmp_path)


def convolutions():
    b = XnnBuilder()
    g = b.graph()
    hidden = g.conv(g.to_nhwc(g.input(b.input(IMAGE.shape))), 32, padding=1)
    return b.build(*g.call(g.to_nchw(g.conv(hidden, 32, padding=1))))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_peak_is_that_of_a_program_without_python(threads):
    judged = probe_or_skip().measure(convolutions(), inputs=[[IMAGE]], threads=threads)
    result = snugfit.run(convolutions(), inputs=[IMAGE], threads=threads)
    assert result.outputs[0].tobytes() == judged.outputs[0].tobytes()
    assert (result.stock.measured_by, result.stock.threads, result.devices) == ("heap", threads, ())
    assert result.stock.peak_bytes == pytest.approx(judged.peak, rel=0.01)
    assert result.stock.loaded_bytes == pytest.approx(judged.loaded, rel=0.02)


def test_the_command_prints_the_estimate_beside_the_peak_and_writes_outputs(tmp_path):
    (model := tmp_path / "model.pte").write_bytes(convolutions())
    lines = CliRunner().invoke(app, ["run", str(model), "--outputs", "out.npz", "--repeat", "2"]).stdout.splitlines()
    assert lines[:2] == ["forward ran on the stock runtime", "  output 0: float32[1, 32, 96, 96] on cpu"]
    assert ["peak", f"{snugfit.estimate(model).ram_bytes:,}"] in [line.split()[:2] for line in lines]
    assert any("fastest of 2 calls" in line for line in lines)
    with np.load("out.npz") as written:
        assert written["arr_0"].shape == (1, 32, 96, 96)


def test_any_file_runs_with_the_flag_and_its_weights_are_found_beside_it():
    arguments = ["run", str(FIXTURES / "external.pte"), "--json"]
    assert json.loads(CliRunner().invoke(app, [*arguments, "--stock"]).stdout)["stock"]["calls"] == 3


def test_missing_weights_are_named_whether_a_kernel_or_a_delegate_reads_them():
    stripped = encode_program(replace(read_program(convolutions()), named_data=())).read()
    for program in (stripped, (FIXTURES / "external.pte").read_bytes()):
        with pytest.raises(InputError, match=r"external weights were not found: .* --data"):
            snugfit.run(program, stock=True)


def test_outputs_are_the_first_calls_and_other_methods_are_not_counted():
    data = Data()
    large, counter = Builder("large", data=data), Builder("counter", data=data)
    total = counter.state([4])
    result = counter.op("add.out", total, counter.input([4]), 1)
    counter.assign(total, result)
    program = data.encode([large.method(large.op("neg.out", large.input([1 << 20]))), counter.method(result)])
    ran = snugfit.run(program, method="counter", inputs=[np.ones(4, "float32")], stock=True)
    assert ran.outputs[0].tolist() == [1] * 4
    assert max(ran.stock.peak_bytes, ran.stock.estimated_bytes) < 50_000
    assert ran.ram.bytes == ran.stock.estimated_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "--threads is a whole number"),
        ({"threads": 10_000}, "--threads is at most"),
        ({"repeat": -1}, "--repeat is a whole number"),
        ({"stock": True, "checked": True}, "does not go with"),
        ({"stock": False, "threads": 2}, "only for the stock runtime"),
        ({"inputs": [IMAGE[0]]}, "input 0 of forward is"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        snugfit.run(convolutions(), **options)


def test_a_back_end_that_neither_runtime_has_is_named():
    b = XnnBuilder()
    g = b.graph()
    program = b.build(*g.call(g.node("Sigmoid", g.input(b.input([4]))))).replace(b"XnnpackBackend", b"UnknownBackend")
    with pytest.raises(UnsupportedError, match=r"cannot load forward: .* no handler for delegate UnknownBackend"):
        snugfit.run(program)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"delegated program needs .* pip install '\.\[executorch\]'"):
        snugfit.run(convolutions())


def test_resident_size_counts_from_above_the_imports_and_stops_at_a_pause():
    sizes = [(100, 130), (130, 130), (150, 180), (900, 900)]
    meter = meters.ResidentMeter(lambda: sizes.pop(0))
    meter.start()
    with meter.paused():
        pass
    assert (meter.peak(), meter.now()) == (50, 770)


def test_the_counter_is_preloaded_from_any_path_and_in_place_of_another_allocator(monkeypatch, tmp_path):
    (package := tmp_path / "two words").mkdir()
    monkeypatch.setattr(stock, "__path__", [str(package)])
    assert meters.counting_environment(str(tmp_path)) is None
    (counter := package / "heap_counter.preload.so").touch()
    monkeypatch.setenv("LD_PRELOAD", "/lib/libjemalloc.so.2 libgomp.so.1")
    first, *others = meters.counting_environment(str(tmp_path))["LD_PRELOAD"].split(":")
    assert " " not in first and Path(first).samefile(counter) and others == ["libgomp.so.1"]
