"""Whatever goes wrong during a write, the old file stays whole and nothing else is left."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

import snugfit
from fuzz.seeds import TWO_BANKS, problems, program_with_state
from snugfit import files

PROGRAM = program_with_state()
OLD = b"the old file"
WRITES = [
    "plan model.pte -o old",
    "plan model.pte -o model.pte",
    "plan model.pte -o model.pte --map old",
    "estimate model.pte --header old",
    "inspect model.pte --html old",
    "solve problem.csv -o old",
]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /dev/full or O_TMPFILE")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(monkeypatch):
    """The working folder, where another user can reach it. It must end as it began."""
    with tempfile.TemporaryDirectory() as name, monkeypatch.context() as patch:
        before = {"model.pte": PROGRAM, "problem.csv": problems()[0], "old": OLD}
        for file, data in before.items():
            Path(name, file).write_bytes(data)
        patch.chdir(name)
        yield Path(name)
        assert contents(Path(name)) == before


@pytest.mark.parametrize("use", WRITES)
def test_no_room(use, folder, process):
    done = process(*use.split(), setup="resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot write" in done.stderr


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o555, 0o666), (0o777, 0o444)], ids=["folder", "file"])
def test_read_only(folder_mode, file_mode, folder, process):
    (folder / "old").chmod(file_mode)
    folder.chmod(folder_mode)
    # Root may write anywhere, and nobody else may be able to read this Python, so it loads all it needs first.
    setup = "from snugfit.cli.app import app; app(['plan', 'model.pte'], standalone_mode=False)\n"
    setup += "import snugfit.cli.streams; os.getuid() or os.setuid(65534)"
    done = process("plan", "model.pte", "-o", "old", setup=setup)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot write old" in done.stderr


@pytest.mark.parametrize("output", ["model.pte", "new"])
@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, 130), pytest.param(signal.SIGKILL, -signal.SIGKILL, marks=linux_only)]
)
def test_stopped_during_the_write(sent, code, output, folder, process):
    setup = f"signal.signal(2, signal.default_int_handler); os.fsync = lambda _: signal.raise_signal({sent.value})"
    done = process("plan", "model.pte", "-o", output, setup=setup)
    assert done.returncode == code
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("output", [".", "missing/small.pte", "old/small.pte", "x" * 300, os.devnull])
def test_impossible_destinations(output, folder, command):
    done = command("plan", "model.pte", "-o", output)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot write" in done.stderr


@pytest.mark.parametrize(
    "use",
    [
        "plan model.pte --map model.pte",
        "plan model.pte --html model.pte",
        "estimate model.pte --header ./model.pte",
        "inspect model.pte --html model.pte",
        "run model.pte --outputs model.pte",
        "solve problem.csv -o problem.csv",
    ],
)
def test_a_report_never_replaces_its_input(use, folder, command):
    assert "cannot write" in command(*use.split()).stderr


@linux_only
def test_no_room_for_the_report(folder, process):
    with open("/dev/full", "w") as full:
        done = process("estimate", "model.pte", stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_planning_in_place_through_a_link(tmp_path):
    (model := tmp_path / "model.pte").write_bytes(PROGRAM)
    model.chmod(0o640)
    (link := tmp_path / "link.pte").symlink_to(model)
    assert snugfit.plan(link, link).to_bytes() == model.read_bytes() != PROGRAM
    assert (link.is_symlink(), model.stat().st_mode & 0o777, len(contents(tmp_path))) == (True, 0o640, 2)


def test_where_a_file_must_have_a_name(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with files.atomic_write(tmp_path / "old") as file:
        file.write(OLD)
    with pytest.raises(KeyboardInterrupt), files.atomic_write(tmp_path / "old") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"old": OLD}


def test_spaces_and_accents(tmp_path, command, process):
    (folder := tmp_path / "Mes modèles [1] 模型").mkdir()
    model, small, board, page = (folder / f"é à.{end}" for end in ("pte", "fit.pte", "toml", "html"))
    model.write_bytes(PROGRAM)
    board.write_bytes(TWO_BANKS)
    for arguments in (
        ["plan", model, "-o", small, "--target", board, "--map", folder / "numéros.json"],
        ["verify", small, "--against", model, "--target", board],
        ["estimate", small, "--header", folder / "mémoire.h"],
        ["inspect", small, "--html", page],
        ["diff", model, small],
    ):
        assert command(*arguments).returncode == 0
    assert len(contents(folder)) == 6
    assert small.name in page.read_text("utf-8")
    # As on Windows when output goes to a pipe, the path cannot be spelled in the output's encoding.
    done = process("plan", model, "-o", small, PYTHONIOENCODING="cp1252")
    assert (done.returncode, done.stderr) == (0, "")
