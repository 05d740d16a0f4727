import contextlib

import pytest

from snugfit.stock import process
from snugfit.stock.meters import counting_environment


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    with process.StockRuntime(counting_environment(str(tmp_path_factory.mktemp("counter")))) as runtime:
        yield runtime


@pytest.fixture
def runtime(started, monkeypatch):
    """One child for all tests, since it takes seconds to import torch."""
    monkeypatch.setattr(process, "StockRuntime", lambda: contextlib.nullcontext(started))
    return started
