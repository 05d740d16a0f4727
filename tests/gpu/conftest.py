import functools

import pytest

import snugfit
from snugfit import runtime as rt
from snugfit.errors import SnugfitError
from tests.gpu import models


@pytest.fixture
def gpu():
    try:
        return rt.get_backend("cuda:0")
    except SnugfitError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["emulated", "gpu"])
def backend(request):
    """Tests that take it run without a GPU too, which keeps them and their programs from going stale."""
    return rt.EmulatedBackend("cuda:0") if request.param == "emulated" else request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def planned(tmp_path_factory):
    """The path of a committed program, planned for a device."""
    folder = tmp_path_factory.mktemp("planned")

    @functools.cache
    def plan(name, device="cuda:0"):
        path = folder / f"{name}.{device.replace(':', '')}.pte"
        snugfit.plan(models.PROGRAMS / f"{name}.pte", output=path, device=None if device == "cpu" else device)
        return path

    return plan
