"""Colour and wrapping, on a real pseudo-terminal."""

import contextlib
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from snugfit.cli.terminal import has_colour
from tests.footprint.programs import hostile, write

fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))

ETHOS_U = Path(__file__).parents[1] / "footprint/data/ethos_u.pte"
OURS = re.compile(r"\x1b\[(?:0|1|3[1236]|1;3[123])m")


def run(*arguments, terminal="stdout", columns=0, **variables):
    """What standard output and standard error got. `terminal` is the one that is a terminal, if any."""
    kept = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "FORCE_COLOR")}
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    streams = {name: theirs if name == terminal else subprocess.PIPE for name in ("stdout", "stderr")}
    command, drawn = [sys.executable, "-m", "snugfit", *map(str, arguments)], b""
    with subprocess.Popen(command, env=kept | {"TERM": "xterm"} | variables, **streams) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(ours, 4096):
                drawn += chunk
        os.close(ours)
        return [(drawn.replace(b"\r\n", b"\n") if got is None else got).decode() for got in process.communicate()]


def test_colour_adds_nothing_but_colour():
    arguments = ("estimate", ETHOS_U, "--budget", "12KiB")
    coloured, piped = run(*arguments)[0], run(*arguments, terminal=None)[0]
    assert "\x1b" not in piped and OURS.sub("", coloured) == piped
    for painted in (
        "1mMethod forward",
        "1;31mDoes not fit:",
        "31mover by ",
        "36m     snugfit plan ",
        "1;33mNot counted",
    ):
        assert f"\x1b[{painted}" in coloured
    assert "\x1b[1;32mProved: " in run("plan", ETHOS_U)[0]


@pytest.mark.parametrize(
    ("is_terminal", "variables", "expected"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"NO_COLOR": ""}, True),
        (True, {"TERM": "dumb"}, False),
        (True, {"FORCE_COLOR": "0"}, False),
        (False, {}, False),
        (False, {"FORCE_COLOR": "1", "TERM": "dumb"}, True),
        (False, {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
    ],
)
def test_the_environment_has_its_say(is_terminal, variables, expected, monkeypatch):
    for name, value in ({"NO_COLOR": "", "FORCE_COLOR": "", "TERM": "xterm"} | variables).items():
        monkeypatch.setenv(name, value)
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    with open(reader), open(writer, "w") as stream:
        assert has_colour(stream) == expected


def test_errors_and_warnings_follow_their_own_stream(tmp_path):
    arguments = ("estimate", ETHOS_U, "--no-temp-allocator", "--header", tmp_path / "no" / "pools.h")
    on_terminal = run(*arguments, terminal="stderr")[1]
    assert "\x1b[1;33msnugfit: warning:\x1b[0m " in on_terminal and "\x1b[1;31msnugfit:\x1b[0m " in on_terminal
    assert "\x1b" not in run(*arguments)[1]


@pytest.mark.parametrize("form", ["--json", "--markdown"])
def test_what_is_for_a_machine_has_no_colour(form):
    printed = run("diff", ETHOS_U, ETHOS_U, form, FORCE_COLOR="1")[0]
    assert "EthosUBackend" in printed and "\x1b" not in printed


@pytest.mark.parametrize("verb", ["estimate", "inspect"])
def test_a_name_cannot_drive_the_terminal(verb, tmp_path):
    printed = "".join(run(verb, write(tmp_path / "\x1b[31m.pte", hostile()), "--budget", "64", FORCE_COLOR="1"))
    assert "\\x1b[2J" in printed and OURS.sub("", printed).replace("\n", "").isprintable()


def test_prose_is_wrapped_but_not_tables_or_commands():
    arguments = ("plan", ETHOS_U, "--budget", "1KiB")
    narrow, piped = run(*arguments, columns=50, NO_COLOR="1")[0], run(*arguments, terminal=None)[0]
    assert narrow != piped and narrow.split() == piped.split()
    wide = [line for line in narrow.splitlines() if len(line) > 50]
    assert all(line in piped.splitlines() and ("snugfit plan" in line or "  " in line.strip()) for line in wide)
    assert all(line in narrow for line in piped.splitlines() if "snugfit plan" in line)
