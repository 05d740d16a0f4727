"""estimate, inspect and diff as a user runs them."""

import json

import pytest

from tests.footprint.programs import HOSTILE, chain, hostile, snugfit, write


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "my model.pte", chain(1024, 2048, 16))


def test_estimate_prints_json(model):
    done = snugfit("estimate", model, "--json", "--pointer-bits", 32)
    [method] = json.loads(done.stdout)["methods"]
    assert (done.returncode, method["name"]) == (0, "forward") and method["method_allocator_bytes"] > 0
    assert [(a["mem_id"], a["device"], a["bytes"]) for a in method["arenas"]] == [(1, "cpu", 3088)]


def test_what_does_not_fit_exits_with_1_and_says_what_to_try(model, tmp_path):
    board = tmp_path / "board.toml"
    board.write_text('[[bank]]\nname = "dtcm"\nsize = "2KiB"\n[[bank]]\nname = "sram"\nsize = "1MiB"\n')
    done = snugfit("estimate", model, "--target", board, "--header", tmp_path / "pools.h")
    assert done.returncode == 1 and not (tmp_path / "pools.h").exists() and "not written" in done.stderr
    assert ["dtcm", "cpu", "3,088", "2,048", "1,040"] in [line.split()[:5] for line in done.stdout.splitlines()]
    assert f"snugfit plan '{model}' -o " in done.stdout and done.stdout.endswith(f"--target {board}\n")


def test_inspect_prints_json_and_writes_its_page(model, tmp_path):
    done = snugfit("inspect", model, "--json", "--html", tmp_path / "page.html")
    [method] = json.loads(done.stdout)["methods"]
    assert method["arenas"][0]["bound"] == 3072
    assert [repr(tensor["first"]) for tensor in method["tensors"]] == ["-1", "0", "1"]
    assert (tmp_path / "page.html").read_text().startswith("<!DOCTYPE html>")


def test_diff_fails_a_job_when_ram_grew(model, tmp_path):
    larger = write(tmp_path / "larger.pte", chain(1024, 4096, 16))
    done = snugfit("diff", model, larger, "--max-growth", "1KiB")
    assert done.returncode == 1 and "RAM on cpu grew by 2,048 B" in done.stdout and "value:1" in done.stdout
    done = snugfit("diff", model, larger, "--max-growth", "2KiB", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["within_limit"] is True


@pytest.mark.parametrize(
    "arguments",
    [
        ["estimate", "MODEL", "--header", "MODEL"],
        ["inspect", "MODEL", "--html", "MODEL"],
        ["estimate", "MODEL", "--pointer-bits", "16"],
        ["diff", "MODEL", __file__],
    ],
)
def test_bad_usage_exits_with_2_and_harms_nothing(model, arguments):
    before = model.read_bytes()
    done = snugfit(*(model if word == "MODEL" else word for word in arguments))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert model.read_bytes() == before


@pytest.mark.parametrize("verb", ["estimate", "inspect", "diff"])
def test_names_cannot_drive_the_terminal(model, tmp_path, verb):
    done = snugfit(verb, *[model] * (verb == "diff"), write(tmp_path / "hostile.pte", hostile()))
    assert done.returncode == 0 and HOSTILE[:30] in done.stdout
    assert all(line.isprintable() and not line.startswith("#") for line in (done.stdout + done.stderr).split("\n"))
