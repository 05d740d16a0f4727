"""The `run` verb, as a function and as a command."""

import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from snugfit.api.run import run
from snugfit.cli.run import run as command
from snugfit.errors import InputError
from snugfit.runtime import Transfers
from tests.runtime.programs import WEIGHT, Builder, encode, floats, layer, tally

X = floats(2, 4)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pte").write_bytes(layer("cuda:0"))
    np.savez("in.npz", X)


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_the_function_returns_outputs_and_memory():
    result = run(layer("cuda:0"), inputs=[X], emulate=True)
    np.testing.assert_allclose(result.outputs[0], np.tanh(X @ WEIGHT), rtol=1e-5)
    predicted = [(use.predicted_arena_bytes, use.predicted_weight_bytes) for use in result.devices]
    assert predicted == [(use.measured.arenas, use.measured.weights) for use in result.devices] == [(32, 0), (64, 64)]
    assert [use.transfers for use in result.devices] == [None, Transfers(1, 1, 32, 32)]


def test_the_command_writes_outputs_and_prints_predicted_beside_measured():
    lines = invoke("model.pte", "--inputs", "in.npz", "--outputs", "out.npz", "--emulate").splitlines()
    with np.load("out.npz") as written:
        np.testing.assert_allclose(written["arr_0"], np.tanh(X @ WEIGHT), rtol=1e-5)
    assert ["weights,", "uploaded", "64", "64"] in [line.split() for line in lines]
    assert any("kernels' own workspace" in line for line in lines)


def test_json_says_what_was_made_up_and_what_was_not_measured():
    result = json.loads(invoke("model.pte", "--emulate", "--checked", "--json"))
    assert result["sample_inputs"] and result["checked"]
    assert result["output_summaries"] == [{"dtype": "float32", "sizes": [2, 4], "device": "cpu"}]
    assert result["devices"][0]["measured"]["workspace"] is None


def test_a_plugin_registers_a_delegate(tmp_path):
    b = Builder(64)
    x = b.tensor([2, 4], 0)
    (tmp_path / "copy.pte").write_bytes(b.build([x], [b.delegate("Copy", x, b.tensor([2, 4], 32))]))
    (tmp_path / "handlers.py").write_text(
        "from snugfit import runtime\nruntime.register_delegate('Copy', lambda _: lambda call: call[1].copy_(call[0]))"
    )
    invoke("copy.pte", "--inputs", "in.npz", "--outputs", "out.npz", "--plugin", "handlers.py")
    with np.load("out.npz") as written:
        assert (written["arr_0"] == X).all()
    with pytest.raises(InputError, match=r"the plug-in absent\.py failed"):
        invoke("copy.pte", "--plugin", "absent.py")


def test_float32_stands_for_types_that_numpy_lacks():
    b = Builder(16)
    x = b.tensor([2], 0, dtype="bfloat16")
    result = run(b.build([x], [b.call("neg.out", x, x)]), inputs=[np.float32([1.5, -2])])
    assert result.outputs[0].tolist() == [-1.5, 2] and result.output_summaries[0].dtype == "bfloat16"


def test_a_method_is_chosen_by_name_unless_there_is_one():
    assert run(encode(tally("only"))).method == "only"
    assert run(encode(tally("a"), tally("b")), method="b").method == "b"
    with pytest.raises(InputError, match="name one of: a, b"):
        run(encode(tally("a"), tally("b")))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: np.savez("bad.npz", image=X), "must be named arr_0, arr_1, ..., not image"),
        (lambda: np.savez("bad.npz", np.array([None])), "cannot read bad.npz"),
        (lambda: np.savez("bad.npz", X, X), "takes 1 inputs"),
        (lambda: X.tofile("bad.npz"), "is not an .npz file"),
        (lambda: None, "cannot read bad.npz"),
    ],
)
def test_bad_inputs_are_named_and_nothing_is_written(write, message, tmp_path):
    write()
    with pytest.raises(InputError, match=message):
        run("model.pte", inputs="bad.npz", outputs="out.npz", emulate=True)
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("path", ["model.pte", "in.npz"])
def test_a_file_being_read_is_not_overwritten(path):
    with pytest.raises(InputError, match="one of the files being read"):
        run("model.pte", inputs="in.npz", outputs=path, emulate=True)
