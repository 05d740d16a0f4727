import contextlib

import pytest

from snugfit.stock import process


@pytest.fixture(scope="session")
def started():
    with process.StockRuntime() as runtime:
        yield runtime


@pytest.fixture
def runtime(started, monkeypatch):
    """One child for all tests, since it takes seconds to import torch."""
    monkeypatch.setattr(process, "StockRuntime", lambda: contextlib.nullcontext(started))
    return started
