"""Cuts of Cortex-M operators, in bands of rows.

Each piece gets the scratch that the target's core needs, and an operator is cut only if its own suffices there.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Cut, Rule
from snugfit.ops.cuts import pointwise
from snugfit.ops.cuts_windows import band, pool
from snugfit.ops.table import Sizer, scratch_sizers

_CHANNELS_LAST = (0, 2, 3, 1)


def _convolution(axis: int, _: Tensor, source: Tensor, weight: Tensor, *args: Any, depthwise: bool) -> Cut | None:
    cut = band(axis, 0, weight.sizes[1:3], args[1:4], 4)
    return cut and replace(cut, work=math.prod(weight.sizes[1 : 3 if depthwise else 4]))


def _in_rows(rule: Rule, order: tuple[int, ...], sizer: Sizer | None) -> Rule:
    def cut(axis: int, result: Tensor, *args: Any) -> Cut | None:
        if axis != order[1] or result.dim_order != order or args[0].dim_order != order:
            return None
        if sizer and sizer([*args, result]) > args[-1].nbytes:
            return None  # it was exported for another core
        found = rule(axis, result, *args)
        return found and replace(found, scratch=sizer)

    return cut


def _outermost(axis: int, result: Tensor, *args: Any) -> Cut | None:
    """These kernels walk memory in order, and broadcast only a row of channels."""
    outer = result.dim_order[: result.dim_order.index(axis)]
    alike = all((a.sizes, a.dim_order) == (result.sizes, result.dim_order) for a in args if isinstance(a, Tensor))
    return pointwise(axis, result, *args) if alike and all(result.sizes[dim] == 1 for dim in outer) else None


def cortex_m_rules(cpu: str) -> dict[str, Rule]:
    sizers = scratch_sizers(cpu)
    windows: dict[str, Rule] = {
        "quantized_conv2d": partial(_convolution, depthwise=False),
        "quantized_depthwise_conv2d": partial(_convolution, depthwise=True),
        "quantized_avg_pool2d": lambda axis, _, __, *a: pool(axis, 0, a[0], a[1], a[2], (), a[3]),
        "quantized_max_pool2d": lambda axis, _, __, *args: pool(axis, 0, *args),
    }
    rules: dict[str, Rule] = {
        "cortex_m::quantized_activation.out": lambda axis, result, x, _: _outermost(axis, result, x)
    }
    for name in ("quantize_per_tensor", "dequantize_per_tensor", "quantized_add", "quantized_mul"):
        rules[f"cortex_m::{name}.out"] = _outermost
    for stem, rule in windows.items():
        for name, order in ((f"cortex_m::{stem}.out", _CHANNELS_LAST), (f"cortex_m::{stem}_nhwc.out", (0, 1, 2, 3))):
            rules[name] = _in_rows(rule, order, sizers.get(name))
    return rules
