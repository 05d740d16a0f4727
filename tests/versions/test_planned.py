"""Programs that earlier snugfit releases planned, with their originals, targets and maps. make_planned.py made them."""

import json

import pytest
import torch

import snugfit
from snugfit.formats.reader import read_program
from tests.support.builder import floats
from tests.support.stock import bits, run_stock
from tests.versions.make_planned import PLANNED

pytestmark = pytest.mark.filterwarnings("error:PlannedTensor.storage")


@pytest.fixture(params=sorted(PLANNED.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def files(request):
    return request.param.with_suffix(".pte"), request.param.with_suffix(".fit.pte"), request.param


def calls_for(path):
    """Each method twice, so that state shows."""
    return [
        (method.name, [torch.from_numpy(floats(*method.values[index].sizes, seed=seed)) for index in method.inputs])
        for seed in range(2)
        for method in read_program(path).methods
    ]


def test_it_opens(files):
    original, planned, target = files
    assert snugfit.estimate(planned, target=target, query_gpu=False).fits is not False
    assert not any(method.not_understood for method in snugfit.inspect(planned, target=target).methods)
    assert snugfit.diff(original, planned, target=target).pools


def test_it_verifies_alone_and_against_its_original(files):
    original, planned, target = files
    assert snugfit.verify(planned, target=target).ok
    assert snugfit.verify(planned, against=original, target=target).verdict == "equal"


@pytest.mark.parametrize("smallest", [False, True])
def test_it_plans_again_and_every_file_gives_the_same_bits(files, smallest):
    original, planned, target = files
    again = snugfit.plan(planned, target=target, smallest=smallest)
    assert not again.warnings
    assert again.after.ram <= again.before.ram
    calls = calls_for(original)
    expected = bits(run_stock(original.read_bytes(), calls))
    assert bits(run_stock(planned.read_bytes(), calls)) == expected
    assert bits(run_stock(again.to_bytes(), calls)) == expected


def test_it_runs_on_the_executor(files):
    original, planned, _ = files
    before, after = (snugfit.run(path, checked=True).outputs for path in (original, planned))
    torch.testing.assert_close(list(map(torch.as_tensor, after)), list(map(torch.as_tensor, before)))


def test_a_new_map_has_every_field_of_the_stored_one(files, tmp_path):
    original, _, target = files
    stored = json.loads(target.with_suffix(".map.json").read_text())
    assert bool(stored["regions"]) == (target.stem == "cut")
    options = {"smallest": bool(stored["regions"]), "max_file_growth": "16KiB"}
    snugfit.plan(original, target=target, map_file=tmp_path / "map.json", **options)
    new = json.loads((tmp_path / "map.json").read_text())
    assert new["format"] == stored["format"]
    for old, method in zip(stored["methods"], new["methods"], strict=True):
        assert method["name"] == old["name"]
        assert [len(method[key]) for key in old] == [len(old[key]) for key in old]
    assert all(set(region) <= set(new["regions"][0]) for region in stored["regions"])
