"""A file that is not a whole program gets exit 2 and one line, from every verb."""

from pathlib import Path

import pytest

import snugfit
from fuzz.seeds import program_with_state
from snugfit.formats.reader import read_program

FIXTURES = Path(__file__).parents[1] / "versions/data/1.0.1"
PROGRAM = program_with_state()
FILES = {
    "empty": (b"", "the file is empty"),
    "three bytes": (PROGRAM[:3], "cut short"),
    "half a header": (PROGRAM[:20], "truncated"),
    "half": (PROGRAM[: len(PROGRAM) // 2], "truncated"),
    "one byte short": (PROGRAM[:-1], "truncated"),
    "no header, half": ((FIXTURES / "external.pte").read_bytes()[:700], "truncated"),
    "weights": ((FIXTURES / "external.ptd").read_bytes(), "weights file (.ptd)"),
    "bundled": (b"\x20\0\0\0BP08".ljust(16, b"\0"), "bundled program"),
    "half an array": (b"char model[] = {" + b", ".join(b"%d" % byte for byte in PROGRAM[:99]), "never closed"),
    "onnx": (b"\x08\x0a\x12\x07pytorch\x1a\x052.9.0\x3a\x00", "an ONNX model"),
    "tflite": (b"\x1c\0\0\0TFL3\x14\0\x20\0\x1c\0\x18\0", "a TensorFlow Lite model"),
    "checkpoint": (b"PK\x03\x04\0\0\x08\x08" + bytes(30), "a zip archive"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "text": (b"<!DOCTYPE html>\n<title>Not found</title>\n", "not a .pte file"),
}
USES = [
    "plan BAD -o OUT",
    "plan BAD --json",
    "verify BAD",
    "verify GOOD --against BAD",
    "estimate BAD --header OUT",
    "inspect BAD --html OUT",
    "diff BAD GOOD",
    "diff GOOD BAD",
    "run BAD --outputs OUT",
]


@pytest.fixture
def refusal(command, tmp_path):
    """The line with which a command refuses the file called `bad`."""
    paths = {name: tmp_path / name.lower() for name in ("BAD", "GOOD", "OUT")}
    paths["GOOD"].write_bytes(PROGRAM)

    def run(use):
        done = command(*(paths.get(word, word) for word in use.split()))
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), (use, done)
        assert str(paths["BAD"]) in done.stderr, use
        assert not paths["OUT"].exists()
        return done.stderr

    return run


@pytest.mark.parametrize("kind", FILES)
def test_given_as_a_program(kind, refusal, tmp_path):
    data, message = FILES[kind]
    (tmp_path / "bad").write_bytes(data)
    for use in USES:
        assert message in refusal(use), use
    refusal("solve BAD -o OUT")


def test_no_file_and_a_folder(refusal, tmp_path):
    for use in (*USES, "solve BAD", "plan GOOD --target BAD", "plan GOOD --data BAD"):
        assert "No such file" in refusal(use)
    (tmp_path / "bad").mkdir()
    for use in (*USES, "solve BAD", "plan GOOD --target BAD", "plan GOOD --data BAD"):
        assert "cannot read" in refusal(use)


@pytest.mark.parametrize("verb", ["plan", "verify", "estimate", "inspect", "diff GOOD", "run"])
def test_a_program_given_as_something_else(verb, refusal, tmp_path):
    (tmp_path / "bad").write_bytes(PROGRAM)
    assert "it is an ExecuTorch program" in refusal(f"{verb} GOOD --data BAD")
    assert verb == "run" or "TOML" in refusal(f"{verb} GOOD --target BAD")


def test_every_truncation_is_refused_or_loses_only_padding():
    for file in (PROGRAM, (FIXTURES / "external.pte").read_bytes()):
        for size in range(len(file)):
            try:
                cut = read_program(file[:size])
            except snugfit.InputError:
                continue
            assert not any(file[size:])
            assert cut.methods == read_program(file).methods
