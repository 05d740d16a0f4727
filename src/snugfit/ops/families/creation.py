"""Operators that make a tensor from numbers alone."""

from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import NamedCut
from snugfit.ops.families.common import EACH_ELEMENT_OF_SIZE, Array, cast
from snugfit.ops.record import REAL, CutRule, FoldRule, Operator
from snugfit.ops.shaping.indexing import counted
from snugfit.ops.shaping.rule import like_input, of_size, single


def _filled(np: Any, fill_value: float, result: Tensor) -> Array | None:
    rounds_safely = isinstance(fill_value, float) and result.dtype.name == "float32" and abs(fill_value) < 3e38
    element = np.array(fill_value, np.float32) if rounds_safely else cast(np, np.array(fill_value), result)
    return None if element is None else np.broadcast_to(element, result.sizes)


def _counted(np: Any, end: float, result: Tensor, start: float = 0, step: float = 1) -> Array | None:
    is_exact = step != 0 and all(type(bound) is int and abs(bound) <= 2**24 for bound in (start, end, step))
    return cast(np, np.arange(start, end, step), result) if is_exact else None


RECORDS = {
    "full.out": Operator(
        "size: ints, fill_value: number -> out",
        is_fill=True,
        fold=FoldRule(_filled),
        cut=EACH_ELEMENT_OF_SIZE,
        shape=of_size,
    ),
    "full_like.out": Operator(
        "input: shape, fill_value: number, memory_format: int? -> out",
        is_fill=True,
        fold=FoldRule(_filled),
        cut=CutRule(lambda: NamedCut({})),
        shape=like_input,
    ),
    "scalar_tensor.out": Operator(
        "s: number -> out", fold=FoldRule(lambda np, s, result: _filled(np, s, result)), shape=single
    ),
    "zeros.out": Operator("size: ints -> out", fold=FoldRule(lambda np, result: _filled(np, 0, result)), shape=of_size),
    "ones.out": Operator("size: ints -> out", fold=FoldRule(lambda np, result: _filled(np, 1, result)), shape=of_size),
    "arange.out": Operator("end: number -> out", fold=FoldRule(_counted), shape=counted),
    "arange.start_out": Operator(
        "start: number, end: number, step: number -> out", fold=FoldRule(_counted), shape=counted
    ),
    "fill.Scalar_out": Operator("input, value: number -> out", shape=like_input),
    "fill.Tensor_out": Operator("input, value -> out", shape=like_input),
    # These write nothing, so their result is whatever lay there.
    "empty.out": Operator("size: ints, memory_format: int? -> out: modified", shape=of_size),
    "dim_order_ops::_empty_dim_order.out": Operator("size: ints, dim_order: ints? -> out: modified", shape=of_size),
    # These draw from one generator.
    "rand.out randn.out": Operator("size: ints -> out", ordered=True, shape=of_size),
    "native_dropout.out": Operator(
        "input, p: number, train: bool? -> out0, out1", ordered=True, cuda_types=REAL, shape=like_input
    ),
}
