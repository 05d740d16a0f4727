import gc

import pytest

from snugfit.runtime import CudaBackend, register_backend
from snugfit.runtime.backends import cuda


@pytest.fixture
def driver(monkeypatch):
    """The stand-in takes the driver's place. A test must leave it with no leak, no fault and no context pushed."""
    pytest.importorskip("cuda.bindings.driver")
    from tests.runtime.stand_in import StandInDriver

    stand_in = StandInDriver()
    monkeypatch.setattr(cuda, "_load_driver", lambda: stand_in)
    register_backend("cuda", CudaBackend)  # forgets any back end that is open
    yield stand_in
    register_backend("cuda", CudaBackend)
    if stand_in.blocks or stand_in.pinned or stand_in.streams:
        gc.collect()
    assert (stand_in.faults, stand_in.stack) == ([], [])
    assert (stand_in.blocks, stand_in.pinned, stand_in.streams) == ({}, {}, {})
