"""The progress bar, on a real pseudo-terminal. Commands wait to be released, so no test depends on speed."""

import json
import os
import re
import select
import signal
import struct
import subprocess
import sys

import pytest

import snugfit
from snugfit.cli.progress import bar_line
from snugfit.progress import Progress
from tests.versions.make_planned import PLANNED

fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))

MODEL = PLANNED / "0.1.0" / "plain.pte"
COLUMNS = 72
# The verb sends one Progress if it takes a callback, then waits for standard input to close, perhaps within an import.
HELD = """
import importlib, signal, sys, types
from snugfit.cli import main, progress
from snugfit.progress import Progress

signal.signal(signal.SIGINT, signal.default_int_handler)
progress._QUIET_SECONDS, importing = float(sys.argv.pop(1)), sys.argv.pop(1) == "importing"
module = importlib.import_module(f"snugfit.api.{sys.argv[1]}")
verb = getattr(module, sys.argv[1])

def held(*arguments, **options):
    if sys.argv[1] == "plan":
        options["progress"](Progress("cutting", 0.5, 3 << 20))
        options["progress"]("a long message\\x1b " * 9)
    if importing:
        sys.meta_path.insert(0, types.SimpleNamespace(find_spec=lambda *_: sys.stdin.read()))
        import slow_to_load
    sys.stdin.read()
    return verb(*arguments, **options)

setattr(module, sys.argv[1], held)
main()
"""


def held(*arguments, quiet=0, where="working"):
    return [sys.executable, "-c", HELD, str(quiet), where, *map(str, arguments)]


def on_terminal(command, wanted=b"", *, interrupt=False):
    """Release the command once `wanted` is drawn. Gives its exit code, its output, and what the terminal got."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs) as process:
        drawn = b""
        while wanted not in drawn:
            assert select.select([ours], [], [], 120)[0], drawn
            drawn += os.read(ours, 4096)
        if interrupt:
            process.send_signal(signal.SIGINT)
        else:
            process.stdin.close()
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            drawn += os.read(ours, 4096) if select.select([ours], [], [], 0.05)[0] else b""
        output = process.stdout.read()
    os.close(ours)
    os.close(theirs)
    return process.returncode, output, drawn.decode()


def assert_tidy(drawn):
    line = ""
    for part in drawn.split("\r"):
        assert part.isprintable() and len(part) < COLUMNS
        line = part + line[len(part) :]
    assert drawn.endswith("\r") and not line.strip()


def test_a_plan_shows_the_best_ram_so_far_and_its_json_stays_clean():
    code, output, drawn = on_terminal(held("plan", MODEL, "--json"), b"a long")
    assert re.search(r"\[#{10}-{10}\] 50%  \d+ s  best RAM 3\.00 MiB  a long", drawn)
    assert (code, json.loads(output)["bit_exact"]) == (0, True)
    assert_tidy(drawn)


@pytest.mark.parametrize(
    ("arguments", "task"),
    [
        (["verify", MODEL], b"verifying"),
        (["estimate", MODEL], b"estimating"),
        (["inspect", MODEL], b"inspecting"),
        (["diff", MODEL, MODEL], b"comparing"),
        (["run", MODEL], b"running"),
        (["solve", "problem.csv"], b"solving"),
    ],
)
def test_the_bar_comes_by_the_clock_and_ctrl_c_clears_it(arguments, task):
    code, output, drawn = on_terminal(held(*arguments), task, interrupt=True)
    assert (code, output) == (130, b"")
    assert_tidy(drawn)


def test_ctrl_c_during_an_import_clears_it_too():
    command = held("verify", MODEL, quiet=0.5, where="importing")
    code, _, drawn = on_terminal(command, b"verifying", interrupt=True)
    assert code == 130
    assert_tidy(drawn)


def test_a_short_run_draws_nothing():
    code, _, drawn = on_terminal(held("plan", MODEL, quiet=3600))
    assert (code, drawn) == (0, "")


def test_a_log_gets_plain_lines():
    done = subprocess.run(held("plan", MODEL, "--json"), input=b"", capture_output=True, check=True)
    assert done.stderr.startswith(b"cutting\n") and b"\r" not in done.stderr
    assert json.loads(done.stdout)["bit_exact"]


def test_the_bar_keeps_its_width():
    states = [Progress("", fraction) for fraction in (None, -1, 0, 0.999, 1, 7)]
    assert {bar_line(state, tick / 10).index("]") for state in states for tick in range(200)} == {21}


def test_the_callback_gets_text():
    messages = []
    snugfit.plan(MODEL, progress=messages.append)
    assert messages and all(isinstance(message, str) for message in messages)
