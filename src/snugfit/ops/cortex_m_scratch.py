"""How much scratch a Cortex-M operator needs on a core, asked of the CMSIS-NN functions that the exporter uses.

It depends on the shapes too, and the board does not check it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from snugfit.errors import InputError, MissingExtraError, suggest
from snugfit.formats.program import Tensor

Sizer = Callable[[Sequence[Any]], int]


def _nhwc(tensor: Tensor) -> list[int]:
    return [tensor.sizes[dim] for dim in tensor.dim_order]


class _Sizers:
    """Each method takes an operator's arguments, with its scratch and its result last."""

    def __init__(self, cpu: str) -> None:
        try:
            self._cmsis: Any = importlib.import_module("executorch.backends.cortex_m.library._cmsis_nn.cmsis_nn")
        except ImportError as error:
            raise MissingExtraError("sizing the scratch of Cortex-M operators", "executorch") from error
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


def scratch_sizers(cpu: str) -> dict[str, Sizer]:
    """By operator."""
    sizers = _Sizers(cpu)
    named = {"conv2d": sizers.convolution, "depthwise_conv2d": sizers.depthwise, "avg_pool2d": sizers.average}
    return {f"cortex_m::quantized_{name}{layout}.out": named[name] for name in named for layout in ("", "_nhwc")}
