"""Calls that may leave their result as they found it. Its bytes then hold whatever wrote them last."""

from collections.abc import Sequence

from snugfit.formats.program import Tensor

PRODUCTS = ("aten::bmm.out", "aten::linear.out", "aten::mm.out")
# Each is tried on the stock runtime. The products, for one, write nothing if their inner size is 0.
WRITE_FROM_NOTHING = frozenset(
    f"aten::{name}"
    for name in """addmm.out any.all_out any.dims_out any.out cat.out constant_pad_nd.out index_put.out mean.dtype_out
    mean.out prod.int_out prod.out scatter.src_out scatter.value_out scatter_add.out sum.IntList_out
    var.correction_out var.out""".split()  # noqa: SIM905
)


def may_leave_unwritten(name: str, operands: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    """`operands` are the tensors whose elements the call reads."""
    if name in PRODUCTS and has_dynamic_inner_size(operands) and all(result.is_static for result in results):
        return True
    is_given_nothing = any(0 in operand.sizes for operand in operands)
    return is_given_nothing and name not in WRITE_FROM_NOTHING and any(result.nbytes for result in results)


def has_dynamic_inner_size(operands: Sequence[Tensor]) -> bool:
    """Of a product, as far as the file shows: it does not say which of a tensor's sizes are dynamic."""
    return not any(operand.is_static for operand in operands[:2])
