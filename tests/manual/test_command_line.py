"""plan and verify as a user runs them, and what all commands have in common."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import snugfit
from tests.footprint.programs import snugfit as command

EXAMPLE = Path(__file__).parents[2] / "examples/classifier.pte"


def test_plan_writes_what_verify_proves(tmp_path):
    planned = command("plan", EXAMPLE, "-o", tmp_path / "small.pte", "--json")
    result = json.loads(planned.stdout)
    assert (planned.returncode, planned.stderr, result["bit_exact"]) == (0, "", True)
    assert result["before"]["ram"] - result["after"]["ram"] == sum(saving["bytes"] for saving in result["savings"]) > 0
    assert result["after"]["file"] == (tmp_path / "small.pte").stat().st_size
    verified = command("verify", tmp_path / "small.pte", "--against", EXAMPLE, "--json")
    assert (verified.returncode, json.loads(verified.stdout)["verdict"]) == (0, "equal")


def test_verify_exits_with_1_when_a_weight_differs(tmp_path):
    changed = bytearray(EXAMPLE.read_bytes())
    changed[-100] ^= 1
    (tmp_path / "changed.pte").write_bytes(changed)
    done = command("verify", tmp_path / "changed.pte", "--against", EXAMPLE)
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "They differ.")


def test_a_budget_that_cannot_be_met_exits_with_1_and_writes_no_program(tmp_path):
    done = command("plan", EXAMPLE, "--budget", "1K", "-o", tmp_path / "a.pte", "--html", tmp_path / "a.html", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["smallest_ram"] > 1024
    assert list(tmp_path.iterdir()) == [tmp_path / "a.html"]
    assert f"Wrote only {tmp_path / 'a.html'}, which shows the original's memory and the advice." in done.stderr
    assert json.dumps(json.loads(done.stdout)["advice"]["floor"]["command"]) in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("words", [["plan"], ["inspect", "--no-plans"]])
def test_a_report_names_the_page_that_it_wrote(tmp_path, words):
    done = command(*words, EXAMPLE, "--html", tmp_path / "page.html")
    assert done.stdout.endswith(f"Wrote {tmp_path / 'page.html'}.\n")
    assert "Nothing was written" not in done.stdout


def test_the_page_of_a_cut_plan_shows_its_regions(tmp_path):
    done = command("plan", EXAMPLE, "--budget", "400K", "--html", tmp_path / "page.html", "--json")
    regions = json.loads(done.stdout)["regions"]
    assert regions
    assert all(region["description"] in (tmp_path / "page.html").read_text() for region in regions)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--skip", "flod"], "did you mean 'fold'"),
        (["--budget", "lots"], "'lots'"),
        (["--budget", "1M", "--smallest"], "not both"),
        (["-o", "no/such/folder/out.pte"], "no such folder"),
    ],
)
def test_bad_usage_exits_with_2_and_one_line(arguments, cause):
    done = command("plan", EXAMPLE, *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr


def without_extras(*arguments, **environment):
    hide = "import sys; sys.modules.update(dict.fromkeys(['torch', 'executorch', 'cuda']))"
    line = [sys.executable, "-c", f"{hide}; from snugfit.cli import main; main()", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize(
    "arguments", [["plan", "--smallest"], ["verify"], ["estimate"], ["inspect"], ["diff", EXAMPLE]]
)
def test_it_needs_no_extra_and_writes_plain_text(arguments):
    done = without_extras(*arguments, EXAMPLE, FORCE_COLOR="1", NO_COLOR="1")
    assert done.returncode == 0
    assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))


def test_a_missing_extra_names_its_install_command():
    done = without_extras("run", EXAMPLE)
    assert done.returncode == 2
    assert "pip install '.[torch]'" in done.stderr


def test_a_closed_pipe_is_no_error_message():
    line = [sys.executable, "-m", "snugfit", "inspect", EXAMPLE, "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_version_is_the_packages():
    assert command("--version").stdout == f"snugfit {snugfit.__version__}\n"
    assert metadata.version("snugfit") == snugfit.__version__


def test_the_shell_completes_verbs():
    done = without_extras(_SNUGFIT_COMPLETE="complete_bash", COMP_WORDS="snugfit ver", COMP_CWORD="1")
    assert done.stdout.split() == ["verify"]
