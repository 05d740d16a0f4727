import os
import subprocess
import sys

import pytest

from snugfit.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command in this process; an uncaught exception fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["snugfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def process():
    """Run the command in a new process, after the Python statements in `setup`."""

    def run(*arguments, setup="", stdout=subprocess.PIPE, **environment):
        script = f"import os, resource, signal\n{setup}\nfrom snugfit.cli import main\nmain()"
        return subprocess.run(
            [sys.executable, "-c", script, *map(str, arguments)],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
            errors="replace",
            check=False,
        )

    return run
