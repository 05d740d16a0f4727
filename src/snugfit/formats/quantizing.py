"""The caller's share of `--int8-io`, with the arithmetic of the runtime's own scalar kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from snugfit.formats.quantized_io import QuantizedTensor

Elements = NDArray[Any]


def quantized(real: Elements, how: QuantizedTensor) -> Elements:
    """Ties go to the even number. The kernels leave NaN undefined; here it stands for zero."""
    with np.errstate(all="ignore"):
        inverse = np.float32(1) / np.float32(how.scale)
        steps = np.rint((real.astype(np.promote_types(real.dtype, np.float32)) * inverse).astype(np.float32))
    return np.asarray(
        np.clip(np.nan_to_num(steps) + np.float64(how.zero_point), how.quant_min, how.quant_max), how.dtype
    )


def dequantized(integers: Elements, how: QuantizedTensor, dtype: DTypeLike) -> Elements:
    with np.errstate(all="ignore"):
        steps = (integers.astype(np.int64) - how.zero_point).astype(np.float32)
        return np.asarray(steps * np.float32(how.scale), dtype)
