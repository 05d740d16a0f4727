"""The size of every tensor and scalar of a method, as an expression of its inputs' sizes."""

from snugfit.shapes.equations import input_symbol
from snugfit.shapes.infer import dynamic_inputs, infer_shapes
from snugfit.shapes.result import DynamicInputs, Shapes
from snugfit.shapes.xnnpack import xnnpack_shapes

__all__ = ["DynamicInputs", "Shapes", "dynamic_inputs", "infer_shapes", "input_symbol", "xnnpack_shapes"]
