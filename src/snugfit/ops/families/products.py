"""Matrix products, and attention with its cache."""

import math

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut
from snugfit.ops.facts import Path, is_float
from snugfit.ops.families.common import broadcast_follows
from snugfit.ops.record import FLOATING, CutRule, Operator, ShapeRule, always
from snugfit.ops.shaping import reductions as shapes

_MATRIX_ROWS = 8  # with fewer, a BLAS spends its time repacking the other operand


def _in_rows(left: Tensor, follows: dict[str, Follow]) -> NamedCut:
    return NamedCut(follows, fewest_rows=_MATRIX_ROWS, work=math.prod(left.sizes[-1:]))


def _cut_linear(axis: int, input: Tensor, result: Tensor) -> NamedCut | None:
    return None if axis == len(result.sizes) - 1 else _in_rows(input, {"input": Follow(axis)})


def _cut_mm(axis: int, input: Tensor) -> NamedCut:
    """Rows come from rows of the left operand, and columns from columns of the right."""
    return _in_rows(input, {"input" if axis == 0 else "mat2": Follow(axis)})


def _cut_addmm(axis: int, input: Tensor, mat1: Tensor, result: Tensor) -> NamedCut:
    bias = broadcast_follows(axis, result, {"input": input})
    return _in_rows(mat1, {**bias, "mat1" if axis == 0 else "mat2": Follow(axis)})


def _cut_bmm(axis: int, input: Tensor, result: Tensor) -> NamedCut | None:
    if axis == 0:
        return NamedCut({"input": Follow(0), "mat2": Follow(0)}, work=input.sizes[-1])
    return _cut_linear(axis, input, result)


def _addmm_path(input: Tensor, result: Tensor) -> Path | None:
    if input.sizes == result.sizes and is_float(input):
        return Path("the kernel rounds once less if the bias has the result's shape", only_rounds=True)
    return None


def _blas(declaration: str, cut: CutRule, shape: ShapeRule) -> Operator:
    """A BLAS blocks a product by its shape."""
    return Operator(
        declaration, aligned=True, is_product=True, rounds=always, cuda_types=FLOATING, cut=cut, shape=shape
    )


def _llama(declaration: str, shape: ShapeRule) -> Operator:
    return Operator(declaration, aligned=True, on_any_device=False, shape=shape)


_MASKING = "attn_mask: tensor?, drpout_p: number, is_causal: bool, scale: number?"

RECORDS = {
    "mm.out": _blas("input: 2d, mat2: 2d -> out: 2d", CutRule(_cut_mm), shapes.multiplied),
    "bmm.out": _blas("input: 3d, mat2: 3d -> out: 3d", CutRule(_cut_bmm), shapes.multiplied_in_batches),
    "linear.out": _blas("input, weight, bias: tensor? -> out", CutRule(_cut_linear), shapes.linear),
    "addmm.out": Operator(
        "input, mat1: 2d, mat2: 2d, beta: number, alpha: number -> out: 2d",
        aligned=True,
        writes_from_nothing=True,
        path=_addmm_path,
        cuda_types=FLOATING,
        cut=CutRule(_cut_addmm),
        shape=shapes.multiplied_and_added,
    ),
    "llama::custom_sdpa.out": _llama(f"query, key, value, start_pos: int, {_MASKING} -> out", shapes.attention),
    "llama::custom_quantized_sdpa.out": _llama(
        f"query, key, value, start_pos: int, {_MASKING}, q_zero_points: tensor?, q_scales: tensor?,"
        "k_zero_points: tensor?, k_scales: tensor?, v_zero_points: tensor?, v_scales: tensor?, is_seq_at_dim_2: bool"
        "-> out",
        shapes.attention,
    ),
    "llama::sdpa_with_kv_cache.out": _llama(
        f"query, key, value, key_cache: modified, value_cache: modified, start_pos: int, seq_len: int,"
        f"{_MASKING} -> out",
        shapes.attention,
    ),
    "llama::update_cache.out": _llama("value, cache: modified, start_pos: int -> out", shapes.cache_update),
    "llama::update_cache_with_indices.out": _llama(
        "value, cache: modified, start_pos: int, indices -> out", shapes.cache_update
    ),
    "llama::fast_hadamard_transform.out": _llama("mat -> out", lambda mat: mat),
}
