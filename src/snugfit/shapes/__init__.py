"""The size of every tensor and scalar of a method, as an expression of its inputs' sizes.

Each dim of a dynamic input is an unknown, unless its bound is 1. It is fixed, or equal to another, only where a kernel
fails otherwise; broadcasting and calls in a branch fix nothing. To tell which dims `--max-shape` may change, inputs are
also taken to be neither empty nor broadcast, as the exporter takes them. No rewrite relies on that.
"""

from snugfit.shapes.equations import input_symbol
from snugfit.shapes.infer import dynamic_inputs, infer_shapes
from snugfit.shapes.result import DynamicInputs, Shapes
from snugfit.shapes.xnnpack import xnnpack_shapes

__all__ = ["DynamicInputs", "Shapes", "dynamic_inputs", "infer_shapes", "input_symbol", "xnnpack_shapes"]
