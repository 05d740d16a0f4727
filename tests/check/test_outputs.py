import numpy as np
import pytest

from snugfit.check.outputs import Tolerance, largest, mismatch
from snugfit.stock.job import Array

EXACT, ROUNDING = Tolerance(), Tolerance(1e-4)
NAN, INF = float("nan"), float("inf")


def differs(want, got, tolerance, dtype="float32"):
    want, got = (Array(np.array(values, dtype), dtype) for values in (want, got))
    return mismatch(want, got, tolerance, largest([want])) is not None


@pytest.mark.parametrize(
    ("want", "got", "exactly", "roughly"),
    [
        ([1, NAN, INF], [1, -NAN, INF], False, False),
        ([], [], False, False),
        ([1, 0.0], [1, -0.0], True, False),
        ([1, 0], [1, 1e-5], True, False),
        ([1, 0], [1, 1e-3], True, True),
        ([1, NAN], [1, 0], True, True),
        ([1, 0], [1, NAN], True, True),
        ([1, INF], [1, -INF], True, True),
        ([1, INF], [1, 3e38], True, True),
        ([1, -3e38], [2, -3e38], True, True),
        ([1, 1], [[1, 1]], True, True),
        (1, 2, True, True),
    ],
)
def test_floats(want, got, exactly, roughly):
    assert (differs(want, got, EXACT), differs(want, got, ROUNDING)) == (exactly, roughly)


@pytest.mark.parametrize("dtype", ["int64", "bool", "float32"])
def test_rounding_may_tip_one_element_in_a_thousand(dtype):
    steps, zeros = Tolerance(1e-4, has_steps=True), [0] * 1000
    assert not differs(zeros, [1, *zeros[1:]], steps, dtype)
    assert differs(zeros, [1, 1, *zeros[2:]], steps, dtype)
    assert differs(zeros, [1, *zeros[1:]], EXACT, dtype)
    assert differs(zeros, [1, *zeros[1:]], ROUNDING, dtype) == (dtype == "float32")


def test_a_nan_is_never_a_stray():
    assert differs([0] * 5000, [NAN] + [0] * 4999, Tolerance(1e-4, has_steps=True))


def test_quantized_values_may_move_by_a_few_steps():
    tolerance = Tolerance(0.05, quantizes=True)
    assert not differs([-128, 3], [-127, 5], tolerance, "int8")
    assert differs([-128, 3], [127, 3], tolerance, "int8")
