"""`plan` collects garbage rarely, and leaves the caller's setting as it was."""

import gc

import pytest

import snugfit
from snugfit.api.collector import RARELY, collecting_rarely
from tests.versions.make_planned import plain


@pytest.fixture(autouse=True)
def usual_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*before)


@pytest.mark.parametrize(("chosen", "during"), [(700, RARELY[0]), (0, 0), (10**6, 10**6)])
def test_the_threshold_is_only_ever_raised_and_is_put_back(chosen, during):
    gc.set_threshold(chosen)
    before, seen = gc.get_threshold(), set()
    snugfit.plan(plain(), progress=lambda _: seen.add(gc.get_threshold()[0]))
    assert (seen, gc.get_threshold()) == ({during}, before)
    with pytest.raises(snugfit.DoesNotFitError):
        snugfit.plan(plain(), budget=1)
    assert gc.get_threshold() == before


def test_calls_that_overlap_may_end_in_either_order():
    first, second = collecting_rarely(), collecting_rarely()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold()[0] == 700
