"""The shapes of the results of kernels that compute, and the integers that scalar operators give.

These are the verifier's own rules. Without one, each size of a dynamic result is an unknown that the call determines.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from snugfit.ops import facts as s
from snugfit.verifier.dynamic.arguments import Given, Invocation, Out
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.moves import expanded_shape, with_size
from snugfit.verifier.dynamic.polynomials import Polynomial, Shape, Size, Unknown, product, total
from snugfit.verifier.pointwise import POINTWISE
from snugfit.verifier.rules import Ints, Unfit, apply, axis_of, require

Rule = Callable[..., Shape | list[Shape]]


def _pointwise(known: Knowledge, *args: object) -> Shape:
    shapes = [arg.shape for arg in args if isinstance(arg, Given)]
    require(shapes)
    return known.broadcast(*shapes)


def _same(_: Knowledge, source: Given, *__: object) -> Shape:
    return source.shape


def _listed(known: Knowledge, sizes: Shape, *_: object) -> Shape:
    require(all(known.is_at_most(0, size) for size in sizes))
    return sizes


def _range(known: Knowledge, start: Size, stop: Size, step: int, *_: object) -> Shape:
    require(step > 0 and (known.is_at_most(0, start) or known.is_at_most(start, stop)))
    known.require_at_most(start, stop)
    return (known.floor(stop - start + step - 1, step),)


def _range_from_zero(known: Knowledge, stop: Size, *_: object) -> Shape:
    return _range(known, 0, stop, 1)


def _slice(
    known: Knowledge, source: Given, dim: int, start: Size | None, stop: Size | None, step: int, *_: object
) -> Shape:
    """Where an index may count from either end."""
    axis = axis_of(dim, source.rank)
    most = known.most(source.shape[axis])
    if start is not None and stop is not None and known.is_at_most(start, stop):
        most = min(most, known.most(stop - start))
    return with_size(source.shape, axis, known.defined(("slice", source.shape[axis], start, stop, step), 0, most))


def _select(_: Knowledge, source: Given, dim: int, *__: object) -> Shape:
    return with_size(source.shape, axis_of(dim, source.rank))


def _cat(known: Knowledge, parts: tuple[Given, ...], dim: int, out: Out, *_: object) -> Shape:
    require(parts and all(each.rank == out.rank and known.is_at_most(1, each.count) for each in parts))
    axis = axis_of(dim, out.rank)
    return with_size(parts[-1].shape, axis, total(each.shape[axis] for each in parts))


def _stack(_: Knowledge, parts: tuple[Given, ...], dim: int, *__: object) -> Shape:
    require(parts)
    shape, at = parts[0].shape, axis_of(dim, parts[0].rank + 1)
    return *shape[:at], len(parts), *shape[at:]


def _permute(_: Knowledge, source: Given, dims: Ints, *__: object) -> Shape:
    return tuple(source.shape[axis_of(dim, source.rank)] for dim in dims)


def _repeat(known: Knowledge, source: Given, repeats: Shape, *_: object) -> Shape:
    require(len(repeats) >= source.rank)
    padded = (1,) * (len(repeats) - source.rank) + source.shape
    return tuple(map(operator.mul, padded, _listed(known, repeats)))


def _padded(known: Knowledge, source: Given, pads: Shape, *_: object) -> Shape:
    require(not len(pads) % 2 and len(pads) <= 2 * source.rank)
    added = [total(pads[2 * back : 2 * back + 2]) for back in reversed(range(source.rank))]
    return _listed(known, tuple(map(operator.add, source.shape, added)))


def _reduction(_: Knowledge, source: Given, dims: Ints | int | None, keeps_rank: bool, *__: object) -> Shape:
    require(dims != ())  # all axes to some kernels, and none to others
    named = [dims] if isinstance(dims, int) else dims or range(source.rank)
    reduced = {axis_of(dim, source.rank) for dim in named}
    kept = [axis for axis in range(source.rank) if keeps_rank or axis not in reduced]
    return tuple(1 if axis in reduced else source.shape[axis] for axis in kept)


def _variance(known: Knowledge, source: Given, dims: Ints | None, _: object, keeps_rank: bool, *__: object) -> Shape:
    return _reduction(known, source, dims, keeps_rank)


def _with_indices(known: Knowledge, source: Given, dim: int, keeps_rank: bool, *_: object) -> list[Shape]:
    return [_reduction(known, source, dim, keeps_rank)] * 2


def _largest(known: Knowledge, source: Given, count: Size, dim: int, *_: object) -> list[Shape]:
    return [_listed(known, with_size(source.shape, axis_of(dim, source.rank), count))] * 2


def _layer_norm(known: Knowledge, source: Given, shape: Shape, *_: object) -> list[Shape]:
    kept = source.rank - len(shape)
    require(shape and kept >= 0)
    for found, wanted in zip(source.shape[kept:], shape, strict=True):
        known.require_equal(found, wanted)
    return [source.shape, *[(*source.shape[:kept], *[1] * len(shape))] * 2]


def _group_norm(
    known: Knowledge, source: Given, _: object, __: object, samples: Size, channels: Size, area: Size, *rest: object
) -> list[Shape]:
    groups = rest[0]
    if source.rank < 2 or not isinstance(groups, int):
        raise Unfit
    for found, wanted in zip((*source.shape[:2], product(source.shape[2:])), (samples, channels, area), strict=True):
        known.require_equal(found, wanted)
    return [source.shape, *[(samples, groups)] * 2]


def _batch_norm(known: Knowledge, source: Given, _: object, __: object, mean: Given, *___: object) -> list[Shape]:
    require(source.rank > 1 and mean.rank == 1)
    known.require_equal(source.shape[1], mean.shape[0])
    return [source.shape, (0,), (0,)]


def _product(known: Knowledge, left: Given, right: Given, *_: object) -> Shape:
    require(left.rank == right.rank >= 2)
    for a, b in zip((*left.shape[:-2], left.shape[-1]), right.shape[:-1], strict=True):
        known.require_equal(a, b)
    return *left.shape[:-1], right.shape[-1]


def _biased_product(known: Knowledge, _: Given, left: Given, right: Given, *__: object) -> Shape:
    return _product(known, left, right)


def _linear(known: Knowledge, source: Given, weight: Given, *_: object) -> Shape:
    require(source.rank and weight.rank == 2)
    known.require_equal(source.shape[-1], weight.shape[1])
    return *source.shape[:-1], weight.shape[0]


def _embedding(_: Knowledge, table: Given, indices: Given, *__: object) -> Shape:
    return *indices.shape, *table.shape[1:]


def _packed_embedding(per_byte: int) -> Rule:
    def rule(_: Knowledge, table: Given, *args: object) -> Shape:
        indices = args[4]  # after the scales, the zero points and the two limits
        if table.rank != 2 or not isinstance(indices, Given):
            raise Unfit
        return *indices.shape, table.shape[1] * per_byte

    return rule


def _index(known: Knowledge, source: Given, indices: tuple[Given | None, ...], *_: object) -> Shape:
    given = {axis: index for axis, index in enumerate(indices) if index}
    require(given and all(index.tensor.dtype.name in ("int32", "int64") for index in given.values()))
    picked = known.broadcast(*(index.shape for index in given.values()))
    others = tuple(size for axis, size in enumerate(source.shape) if axis not in given)
    at = min(given) if max(given) - min(given) < len(given) else 0
    return *others[:at], *picked, *others[at:]


def _index_select(_: Knowledge, source: Given, dim: int, indices: Given, *__: object) -> Shape:
    return with_size(source.shape, axis_of(dim, source.rank), indices.count)


def _gather(_: Knowledge, __: Given, ___: int, indices: Given, *____: object) -> Shape:
    return indices.shape


def _halved(known: Knowledge, source: Given, dim: int, *_: object) -> Shape:
    axis = axis_of(dim, source.rank)
    return with_size(source.shape, axis, known.floor(source.shape[axis], 2))


def _shuffled(known: Knowledge, source: Given, factor: int, *_: object) -> Shape:
    require(source.rank >= 3 and factor > 0)
    *batch, channels, height, width = source.shape
    return *batch, known.floor(channels, factor * factor), height * factor, width * factor


def _unshuffled(known: Knowledge, source: Given, factor: int, *_: object) -> Shape:
    require(source.rank >= 3 and factor > 0)
    *batch, channels, height, width = source.shape
    return *batch, channels * factor * factor, known.floor(height, factor), known.floor(width, factor)


def _unfolded(known: Knowledge, source: Given, dim: int, width: int, step: int, *_: object) -> Shape:
    axis = axis_of(dim, source.rank)
    require(step > 0)
    known.require_at_most(width, source.shape[axis])
    return *with_size(source.shape, axis, known.floor(source.shape[axis] - width, step) + 1), width


def _masked(known: Knowledge, source: Given, mask: Given, *_: object) -> Shape:
    return (Unknown(0, known.most(product(known.broadcast(source.shape, mask.shape)))).size,)


def _nonzero(known: Knowledge, source: Given, *_: object) -> Shape:
    return Unknown(0, known.most(source.count)).size, source.rank


def _variance_and_mean(known: Knowledge, *args: object) -> list[Shape]:
    return [apply(_variance, [known, *args])] * 2


def _per_token(_: Knowledge, source: Given, *__: object) -> list[Shape]:
    require(source.rank)
    return [(*source.shape[:-1], 1)] * 2


def _each(values: Ints, count: int, default: Ints) -> Ints:
    values = values or default
    require(len(values) in (1, count))
    return values * (count // len(values))


def _windows(
    known: Knowledge, image: Shape, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, ceil: bool = False
) -> Shape:
    """The kernels round towards 0, and refuse a result with no rows."""
    count, sizes = len(image), []
    options = (_each(stride, count, (1,)), _each(padding, count, (0,)), _each(dilation, count, (1,)))
    require(min(options[0]) > 0)
    for size, width, step, pad, gap in zip(image, kernel, *options, strict=True):
        room = size + 2 * pad - gap * (width - 1) - 1 + (step - 1 if ceil else 0)
        known.require_at_most(1 - step, room)
        rows = known.floor(known.greatest(room, 0), step) + 1
        if ceil:  # the last is dropped if it starts beyond the image
            rows = known.least(rows, known.greatest(rows - 1, known.floor(size + pad - 1, step) + 1))
        sizes.append(rows)
    return tuple(sizes)


def _convolution(
    known: Knowledge,
    source: Given,
    weight: Given,
    _: object,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
    *__: object,
) -> Shape:
    require(source.rank == weight.rank > 2)
    image, kernel = source.shape[2:], weight.shape[2:]
    known.require_equal(source.shape[1], weight.shape[0] if transposed else weight.shape[1] * groups)
    if not transposed:
        return source.shape[0], weight.shape[0], *_windows(known, image, kernel, stride, padding, dilation)
    defaults = ((stride, 1), (padding, 0), (dilation, 1), (extra, 0))
    axes = zip(image, kernel, *(_each(values, len(image), (default,)) for values, default in defaults), strict=True)
    grown = [(size - 1) * step - 2 * pad + gap * (width - 1) + more + 1 for size, width, step, pad, gap, more in axes]
    return source.shape[0], weight.shape[1] * groups, *grown


def _max_pool(
    known: Knowledge, source: Given, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool, *_: object
) -> list[Shape]:
    require(source.rank in (3, 4) and kernel)
    image = _windows(known, source.shape[-2:], _each(kernel, 2, ()), stride or kernel, padding, dilation, ceil)
    return [(*source.shape[:-2], *image)] * 2


def _average_pool(
    known: Knowledge, source: Given, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, *_: object
) -> Shape:
    return _max_pool(known, source, kernel, stride, padding, (), ceil)[0]


def _resized(known: Knowledge, source: Given, size: Shape | None, *rest: object) -> Shape:
    require(source.rank >= 3)
    if not size:
        scales = next((arg for arg in rest if isinstance(arg, tuple)), ())
        require(len(scales) == 2 and all(isinstance(scale, float) and scale.is_integer() for scale in scales))
        size = tuple(old * int(scale) for old, scale in zip(source.shape[-2:], scales, strict=True))
    return _listed(known, (*source.shape[:-2], *size))


def _named(namespace: str, names: str, rule: Rule) -> dict[str, Rule]:
    return {f"{namespace}::{name}": rule for name in names.split()}


_SAME = """_softmax.out _log_softmax.out cumsum.out _to_copy.out clone.out alias_copy.out copy.out full_like.out
    tril.out flip.out roll.out fill.Scalar_out fill.Tensor_out index_put.out scatter.src_out scatter.value_out
    scatter_add.out select_scatter.out slice_scatter.out masked_scatter.out"""
_REDUCTIONS = "amax.out amin.out any.dims_out any.out argmax.out argmin.out mean.out prod.int_out sum.IntList_out"
_PADS = "constant_pad_nd.out " + " ".join(f"{how}_pad{n}d.out" for how in ("reflection", "replication") for n in "123")
_QUANTIZED = " ".join(
    f"{way}quantize_per_{unit}"
    for way in ("", "de")
    for unit in ("tensor.out", "tensor.Tensor_out", "token.out", "channel.out")
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    **_named("aten", "pow.Scalar_out", _pointwise),
    **_named("aten", "bitwise_left_shift.Tensor_out bitwise_left_shift.Tensor_Scalar_out", _pointwise),
    **_named("aten", "bitwise_right_shift.Tensor_out bitwise_right_shift.Tensor_Scalar_out", _pointwise),
    **_named("cortex_m", "quantize_per_tensor.out dequantize_per_tensor.out", _same),
    **_named("aten", _SAME, _same),
    **_named("aten", _REDUCTIONS, _reduction),
    **_named("aten", _PADS, _padded),
    **_named("aten", "full.out ones.out zeros.out", _listed),
    **_named("aten", "var.out var.correction_out", _variance),
    **_named("aten", "max.dim_max min.dim_min", _with_indices),
    **_named("aten", "bmm.out mm.out", _product),
    **_named("aten", "_adaptive_avg_pool2d.out upsample_bilinear2d.vec_out upsample_nearest2d.vec_out", _resized),
    **_named("dim_order_ops", "_clone_dim_order.out _to_dim_order_copy.out", _same),
    **_named("llama", "custom_sdpa.out custom_quantized_sdpa.out sdpa_with_kv_cache.out", _same),
    **_named("llama", "fast_hadamard_transform.out", _same),
    **_named("quantized_decomposed", _QUANTIZED, _same),
    **_named("quantized_decomposed", "embedding_byte.out embedding_byte.dtype_out", _packed_embedding(1)),
    **_named("quantized_decomposed", "embedding_4bit.out embedding_4bit.dtype_out", _packed_embedding(2)),
    **_named("quantized_decomposed", "embedding_2bit.out embedding_2bit.dtype_out", _packed_embedding(4)),
    "quantized_decomposed::choose_qparams_per_token_asymmetric.out": _per_token,
    "aten::_native_batch_norm_legit_no_training.out": _batch_norm,
    "aten::addmm.out": _biased_product,
    "aten::arange.out": _range_from_zero,
    "aten::arange.start_out": _range,
    "aten::avg_pool2d.out": _average_pool,
    "aten::cat.out": _cat,
    "aten::convolution.out": _convolution,
    "aten::embedding.out": _embedding,
    "aten::expand_copy.out": expanded_shape,
    "aten::gather.out": _gather,
    "aten::glu.out": _halved,
    "aten::index.Tensor_out": _index,
    "aten::index_select.out": _index_select,
    "aten::linear.out": _linear,
    "aten::max_pool2d_with_indices.out": _max_pool,
    "aten::native_group_norm.out": _group_norm,
    "aten::native_layer_norm.out": _layer_norm,
    "aten::masked_select.out": _masked,
    "aten::nonzero.out": _nonzero,
    "aten::permute_copy.out": _permute,
    "aten::pixel_shuffle.out": _shuffled,
    "aten::pixel_unshuffle.out": _unshuffled,
    "aten::unfold_copy.out": _unfolded,
    "aten::var_mean.correction_out": _variance_and_mean,
    "aten::repeat.out": _repeat,
    "aten::select_copy.int_out": _select,
    "aten::slice_copy.Tensor_out": _slice,
    "aten::stack.out": _stack,
    "aten::topk.values": _largest,
}


def result_shapes(known: Knowledge, invocation: Invocation) -> list[Shape]:
    """One for each tensor that the call only writes. Raises Unfit if there is no rule."""
    require(invocation.call.name in _RULES)
    found = apply(_RULES[invocation.call.name], [known, *invocation.args])
    return found if isinstance(found, list) else [found]


def _size(_: Knowledge, source: Given, dim: int, *__: object) -> Size:
    require(dim >= 0)
    return source.shape[axis_of(dim, source.rank)]


def _count(_: Knowledge, source: Given, *__: object) -> Size:
    return source.count


def _floor(known: Knowledge, dividend: Size, divisor: Size, *_: object) -> Size:
    require(known.is_at_most(0, dividend) and known.is_at_most(1, divisor))
    return known.floor(dividend, divisor)


def _of_two(combine: Callable[[Knowledge, Size, Size], Size]) -> Callable[..., Size]:
    def rule(known: Knowledge, a: Size, b: Size, *_: object) -> Size:
        return combine(known, a, b)

    return rule


def _negated(_: Knowledge, size: Size, *__: object) -> Size:
    return -size


_SCALAR_RULES: dict[str, Callable[..., Size]] = {
    s.SIZE_OF_DIM: _size,
    "aten::sym_numel": _count,
    "executorch_prim::add.Scalar": _of_two(lambda _, a, b: a + b),
    "executorch_prim::sub.Scalar": _of_two(lambda _, a, b: a - b),
    "executorch_prim::mul.Scalar": _of_two(lambda _, a, b: a * b),
    "executorch_prim::mod.Scalar": _of_two(lambda known, a, b: a - b * _floor(known, a, b)),
    "executorch_prim::mod.int": _of_two(lambda known, a, b: a - b * _floor(known, a, b)),
    "executorch_prim::floordiv.Scalar": _floor,
    "executorch_prim::floordiv.int": _floor,
    "executorch_prim::sym_max.Scalar": _of_two(Knowledge.greatest),
    "executorch_prim::sym_min.Scalar": _of_two(Knowledge.least),
    "executorch_prim::neg.Scalar": _negated,
}
_ROUNDINGS = tuple(f"executorch_prim::{name}.Scalar" for name in ("ceil", "round", "sym_int", "trunc"))


def integer(known: Knowledge, invocation: Invocation) -> Size:
    """What a scalar operator gives. Raises Unfit if there is no rule."""
    require(invocation.call.name in _SCALAR_RULES)
    found: Size = apply(_SCALAR_RULES[invocation.call.name], [known, *invocation.args])
    return found


def gives_integer(invocation: Invocation) -> bool:
    name, args = invocation.call.name, invocation.args[:-1]
    if name == "aten::_local_scalar_dense":
        return isinstance(args[0], Given) and "int" in args[0].tensor.dtype.name
    return name in _ROUNDINGS or (name in _SCALAR_RULES and all(type(arg) in (int, Polynomial) for arg in args))
