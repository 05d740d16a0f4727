"""Run the examples on every page, in a folder where model.pte is the example program.

python   blocks run in order, in one namespace
toml     blocks must load as targets; one that starts with `# NAME.toml` is saved under that name
sh       lines that start with `snugfit` must exit with 0
console  commands must print what follows them, where `...` stands for anything
c++      blocks must compile for a Cortex-M55
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import snugfit
from tests.footprint.test_method_allocator import HEADER_FLAGS, require

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MOST_WORDS = 17_500


def command(line):
    words = shlex.split(line, comments=True)
    assert words[0] == "snugfit"
    return subprocess.run([sys.executable, "-m", *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_sh(text, _):
    for line in re.split(r"\n| && ", text):
        if line.startswith("snugfit "):
            done = command(line)
            assert done.returncode == 0, f"{line}\n{done.stdout}"


def run_console(text, _):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        done = command(line)
        assert done.returncode in (0, 1), done.stdout
        # A slow machine prints progress first.
        pattern = ".*" + ".*".join(re.escape(part.strip()) for part in shown.split("..."))
        assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), f"{line}\n{done.stdout}"


def run_toml(text, _):
    named = re.match(r"# (\S+\.toml)\b", text)
    path = Path(named[1] if named else "unnamed.toml")
    path.write_text(text)
    snugfit.load_target(path)


def run_cpp(text, _):
    Path("firmware.cpp").write_text(text)
    compiler = [require("arm-none-eabi-g++"), "-mcpu=cortex-m55", "-mfloat-abi=hard"]
    subprocess.run([*compiler, *HEADER_FLAGS, "-fsyntax-only", "firmware.cpp"], check=True)


def run_csv(text, _):
    Path("problem.csv").write_text(text)


RUNNERS = {"c++": run_cpp, "console": run_console, "csv": run_csv, "python": exec, "sh": run_sh, "toml": run_toml}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("examples", "tests/footprint/data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "examples/classifier.pte", tmp_path / "model.pte")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for language, text in BLOCK.findall(page.read_text()):
        RUNNERS.get(language, lambda *_: None)(text, namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", BLOCK.sub("", page.read_text())):
        linked = Path(os.path.normpath(page.parent / path)) if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors(linked), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < MOST_WORDS


def test_the_code_names_only_pages_that_exist():
    folders = ("benchmarks", "examples", "fuzz", "src", "tests")
    text = "".join(file.read_text() for folder in folders for file in (ROOT / folder).rglob("*.py"))
    assert [page for page in set(re.findall(r"\bdocs/[\w-]+\.md", text)) if not (ROOT / page).exists()] == []
