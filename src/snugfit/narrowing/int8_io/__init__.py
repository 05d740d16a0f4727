"""Drop the quantize after an input and the dequantize before an output, so that the caller deals in integers."""

from snugfit.narrowing.int8_io.convert import Converted, convert_io

__all__ = ["Converted", "convert_io"]
