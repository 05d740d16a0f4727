"""A user's arrays as the arguments of a call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.stock.job import Array, Call, carrier


def call_with(method: p.Method, given: Sequence[Any]) -> Call:
    if len(given) != len(method.inputs):
        raise InputError(f"{method.name} takes {len(method.inputs)} inputs, not {len(given)}")
    return Call(
        method.name,
        tuple(
            _argument(value, method.values[index], f"input {position} of {method.name}")
            for position, (value, index) in enumerate(zip(given, method.inputs, strict=True))
        ),
    )


def _argument(given: Any, spec: p.Value, what: str) -> Any:
    if isinstance(spec, p.Null):
        return None
    if str(getattr(given, "dtype", "")).startswith("torch."):
        given = given.detach().cpu()
        given = given.float() if str(given.dtype).startswith(("torch.bfloat", "torch.float8")) else given
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array: {error}") from None
    found = f"{array.dtype}{list(array.shape)}"
    if not isinstance(spec, p.Tensor):
        if array.size != 1 or array.dtype.kind not in "biufU":
            raise InputError(f"{what} is a scalar, not {found}")
        return array.item()
    fits = array.ndim == len(spec.sizes) and array.size <= math.prod(spec.sizes)
    if array.dtype != carrier(spec.dtype.name) or not (array.shape == spec.sizes if spec.is_static else fits):
        raise InputError(f"{what} is {spec.describe()}, not {found}")
    return Array(array, spec.dtype.name, spec.dim_order)
