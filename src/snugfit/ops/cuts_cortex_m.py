"""Cuts of Cortex-M operators, in bands of rows.

Their scratch depends on the core and the shape, and the board does not check it. So each piece's is asked of the
CMSIS-NN functions that the exporter uses, and an operator is cut only if its own scratch suffices on that core.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from snugfit.errors import InputError, MissingExtraError, suggest
from snugfit.ops.cuts import Cut, Rule, band, pointwise, pool
from snugfit.pte.program import Tensor

_CHANNELS_LAST = (0, 2, 3, 1)
Sizer = Callable[[Sequence[Any]], int]


def _nhwc(tensor: Tensor) -> list[int]:
    return [tensor.sizes[dim] for dim in tensor.dim_order]


class _Scratch:
    """Each method takes an operator's arguments, with its scratch and its result last."""

    def __init__(self, cpu: str) -> None:
        try:
            self._cmsis: Any = importlib.import_module("executorch.backends.cortex_m.library._cmsis_nn.cmsis_nn")
        except ImportError as error:
            raise MissingExtraError("cutting Cortex-M operators", "executorch") from error
        cores = {f"cortex-{name.lower()}": core for name, core in self._cmsis.CortexM.__members__.items()}
        name = "cortex-" + cpu.lower().replace("_", "-").removeprefix("cortex").strip("- ").replace("+", "plus")
        if name not in cores:
            raise InputError(f"unknown cpu {cpu!r}{suggest(name, cores)}")
        self._mode = (self._cmsis.resolve_backend(cores[name]), self._cmsis.DataType.A8W8)

    def _convolving(self, args: Sequence[Any], offsets: int) -> dict[str, Any]:
        return {
            "input_nhwc": _nhwc(args[0]),
            "output_nhwc": _nhwc(args[-1]),
            "stride_hw": list(args[3]),
            "padding_hw": list(args[4]),
            "dilation_hw": list(args[5]),
            "input_offset": args[offsets],
            "output_offset": args[offsets + 1],
            "activation_min": args[offsets + 4],
            "activation_max": args[offsets + 5],
        }

    def convolution(self, args: Sequence[Any]) -> int:
        sizer = self._cmsis.convolve_wrapper_buffer_size
        return int(sizer(*self._mode, filter_nhwc=list(args[1].sizes), **self._convolving(args, 6)))

    def depthwise(self, args: Sequence[Any]) -> int:
        _, height, width, channels = args[1].sizes
        sizer = self._cmsis.depthwise_conv_wrapper_buffer_size
        shape = [channels, height, width, 1]
        return int(sizer(*self._mode, filter_nhwc=shape, ch_mult=args[6], **self._convolving(args, 7)))

    def average(self, args: Sequence[Any]) -> int:
        width, channels = _nhwc(args[-1])[2], _nhwc(args[0])[3]
        return int(self._cmsis.avgpool_buffer_size(*self._mode, dim_dst_width=width, ch_src=channels))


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
    scratch = _Scratch(cpu)
    windows: dict[str, tuple[Rule, Sizer | None]] = {
        "quantized_conv2d": (partial(_convolution, depthwise=False), scratch.convolution),
        "quantized_depthwise_conv2d": (partial(_convolution, depthwise=True), scratch.depthwise),
        "quantized_avg_pool2d": (lambda axis, _, __, *a: pool(axis, 0, a[0], a[1], a[2], (), a[3]), scratch.average),
        "quantized_max_pool2d": (lambda axis, _, __, *args: pool(axis, 0, *args), None),
    }
    rules: dict[str, Rule] = {
        "cortex_m::quantized_activation.out": lambda axis, result, x, _: _outermost(axis, result, x)
    }
    for name in ("quantize_per_tensor", "dequantize_per_tensor", "quantized_add", "quantized_mul"):
        rules[f"cortex_m::{name}.out"] = _outermost
    for name, (rule, sizer) in windows.items():
        rules[f"cortex_m::{name}.out"] = _in_rows(rule, _CHANNELS_LAST, sizer)
        rules[f"cortex_m::{name}_nhwc.out"] = _in_rows(rule, (0, 1, 2, 3), sizer)
    return rules
