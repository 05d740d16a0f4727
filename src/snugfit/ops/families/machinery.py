"""Calls that do the runtime's own work: arithmetic on sizes, views, rows of a loop's result, transfers and DMA."""

from snugfit.ops import facts as s
from snugfit.ops.record import Operator
from snugfit.ops.shaping.moves import viewed
from snugfit.ops.shaping.rule import like_input, not_resized


def _nop(inputs: str) -> Operator:
    """Cadence's nop operators and its wait move nothing: their result is what already lies at its address."""
    return Operator(f"{inputs} -> out: modified", ordered=True, opaque=True, rigid=True, shape=not_resized)


RECORDS = {
    s.SIZE_OF_DIM: Operator("input: shape, dim: dim -> out: int"),
    "sym_numel": Operator("input: shape -> out: int"),
    "_local_scalar_dense": Operator("input -> out: number"),
    "executorch_prim::ceil.Scalar neg.Scalar round.Scalar sym_float.Scalar sym_int.Scalar sym_not.Scalar "
    "trunc.Scalar": Operator("a: number -> out: number"),
    "executorch_prim::add.Scalar eq.Scalar floordiv.Scalar floordiv.int ge.Scalar gt.Scalar le.Scalar lt.Scalar "
    "mod.Scalar mod.int mul.Scalar sub.Scalar sym_max.Scalar sym_min.Scalar truediv.Scalar": Operator(
        "a: number, b: number -> out: number"
    ),
    "executorch_prim::sym_ite.Scalar": Operator("b: number, t: number, f: number -> out: number"),
    s.VIEW: Operator("input: shape, size: ints -> out: alias", shape=viewed),
    s.COPY_ROW: Operator("input: modified, src, index: int", updates_input=True),
    **dict.fromkeys(s.TRANSFERS, Operator("input -> out", aligned=True, shape=like_input)),
    "_cat_nop.out": _nop("tensors: tensors, dim: result_dim"),
    "_select_copy_nop.int_out": _nop("input, dim: dim, index: int"),
    "_slice_copy_nop.Tensor_out": _nop("input, dim: dim, start: int?, end: int?, step: positive"),
    s.DMA_WAIT: _nop("src, task_num: int"),
    **dict.fromkeys(
        s.DMA_STARTS, Operator("src, task_num: int, channel: int -> out", ordered=True, opaque=True, shape=not_resized)
    ),
}
