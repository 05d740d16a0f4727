"""The exit code is the answer whoever listens, and Ctrl-C is never a traceback."""

import json
import os
import subprocess
import sys

import pytest

from tests.footprint.programs import chain, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs a shell and signals")


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model.pte", chain(64, 64))


def redirected(redirection, *arguments):
    line = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "snugfit", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "1</dev/null 2</dev/null"])
def test_closed_streams_change_no_result(model, tmp_path, redirection):
    assert redirected(redirection, "plan", model, "-o", tmp_path / "out.pte").returncode == 0
    assert (tmp_path / "out.pte").read_bytes()[4:8] == b"ET12"
    assert redirected(redirection, "estimate", tmp_path / "absent.pte").returncode == 2


def test_without_standard_error_a_warning_stays_out_of_the_json(model, tmp_path):
    done = redirected("2>&-", "estimate", model, "--budget", 1, "--header", tmp_path / "pools.h", "--json")
    assert (done.returncode, json.loads(done.stdout)["fits"]) == (1, False)


@pytest.mark.parametrize(("options", "code"), [(["--budget", "1MiB"], 0), (["--budget", "1"], 1), (["--help"], 0)])
def test_a_broken_pipe_leaves_the_answer(model, options, code):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "snugfit", "estimate", model, *options]
    with open(writer, "wb") as pipe:
        assert subprocess.call(line, stdout=pipe, stderr=pipe) == code


INTERRUPTING = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
wanted = sys.argv.pop(1)
sys.addaudithook(lambda event, args: event == "import" and args[0] == wanted and signal.raise_signal(signal.SIGINT))
from snugfit.cli import main
main()
"""


@pytest.mark.parametrize("module", ["snugfit.cli.interrupts", "typer", "snugfit.target", "snugfit.planner.planner"])
def test_ctrl_c_during_an_import(model, module):
    done = subprocess.run([sys.executable, "-c", INTERRUPTING, module, "plan", model], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_nothing_else_is_imported_before_ctrl_c_is_handled():
    script = "import sys; before = set(sys.modules); import snugfit.cli; print(*sorted(set(sys.modules) - before))"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"snugfit", b"snugfit.cli"]
