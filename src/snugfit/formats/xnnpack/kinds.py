"""The kinds of node, in the order that files number them from 1, each with its fields in slot order.

`<` is an input, `<?` one that may be absent, `>` an output, and `_` a slot that the runtime ignores. Any other field
is an unsigned number, unless it names its code.
"""

_UNARY, _BINARY = "< > flags", "< < > flags"
_PADDING = "top right bottom left"
_WINDOW = f"{_PADDING} kernel_height kernel_width stride_height stride_width dilation_height dilation_width"
_CONVOLUTION = f"{_WINDOW} group_inputs group_outputs groups extra_height extra_width < < <? > flags"
_POOLING = f"{_WINDOW} < > flags"

FIELDS = {
    "Add": _BINARY,
    "FullyConnected": "< < <? > flags",
    "Softmax": _UNARY,
    "Sigmoid": _UNARY,
    "StaticTranspose": f"rank perm:[I {_UNARY}",
    "Clamp": _UNARY,
    "Conv2d": _CONVOLUTION,
    "Div": _BINARY,
    "StaticResizeBilinear2D": f"height width {_UNARY}",
    "StaticConstantPad": f"before:[I after:[I value:f {_UNARY}",
    "AvgPooling2d": _POOLING,
    "Minimum": _BINARY,
    "DepthwiseConv2d": _CONVOLUTION,
    "MaxPooling2d": _POOLING,
    "Multiply": _BINARY,
    "Subtract": _BINARY,
    "Floor": _UNARY,
    "Convert": _UNARY,
    "GlobalAvgPooling2d": _UNARY,
    "StaticReshape": f"rank shape:[I {_UNARY}",
    "ArgMaxPooling2d": f"{_PADDING} kernel_height kernel_width < > > flags",
    "SquareRoot": _UNARY,
    "Ceiling": _UNARY,
    "Hardswish": _UNARY,
    "LeakyReLU": f"slope:f {_UNARY}",
    "Maximum": _BINARY,
    "Negate": _UNARY,
    "Square": _UNARY,
    "ELU": f"alpha:f {_UNARY}",
    "Abs": _UNARY,
    "PReLU": _BINARY,
    "Concatenate2": "axis < < _ _ > flags _",
    "Concatenate3": "axis < < < _ > flags _",
    "Concatenate4": "axis < < < < > flags _",
    "StaticSlice": f"rank offsets:[I sizes:[I {_UNARY}",
    "ScaledDotProductAttention": "< < < < < > flags",
    "BatchMatrixMultiply": _BINARY,
    "Concatenate5": "axis < < < < > flags <",
    "ConvTranspose2d": _CONVOLUTION,
    "ReciprocalSquareRoot": _UNARY,
    "Log": _UNARY,
    "Gelu": _UNARY,
    "Tanh": _UNARY,
    "Exp": _UNARY,
    "Sin": _UNARY,
    "Copy": _UNARY,
    "Cos": _UNARY,
}

CONVOLUTIONS = frozenset({"Conv2d", "DepthwiseConv2d"})
POOLS = frozenset({"AvgPooling2d", "MaxPooling2d"})
CONCATENATIONS = frozenset(kind for kind in FIELDS if kind.startswith("Concatenate"))
BINARY = frozenset({"Add", "Subtract", "Multiply", "Div", "Minimum", "Maximum", "PReLU"})
UNARY = frozenset(  # each element of the result comes from the same element of the operand
    {kind for kind in FIELDS if FIELDS[kind] == _UNARY} - {"Softmax", "GlobalAvgPooling2d"} | {"LeakyReLU", "ELU"}
)
