"""Which elements of its operands each element of an operator's first result depends on.

These rules are the verifier's own; it knows nothing of how cuts are made. What a rule leaves out is taken at its
strictest: an operand or an axis of it is read whole, and an element's place along an axis of the result matters.
A call that its kernel would refuse is unfit, so that it cannot pass for a piece of one that runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from snugfit.verifier.cortex_m.geometry import CHANNELS_LAST, Slide
from snugfit.verifier.pointwise import POINTWISE
from snugfit.verifier.reads import Along, Arg, Axes, Reads, Rule
from snugfit.verifier.rules import Ints, axis_of, require


def same(axes: Sequence[int]) -> Axes:
    return {axis: Along(axis) for axis in axes}


def _all_but(operand: Arg, *axes: int) -> Axes:
    return same([axis for axis in range(operand.rank) if axis not in axes])


def _vector(operand: Arg | None, axis: int) -> Axes:
    require(not operand or operand.rank == 1)
    return {0: Along(axis)}


def broadcast(operand: Arg, result: Arg) -> Axes:
    added = result.rank - operand.rank
    require(added >= 0)
    return {axis: Along(added + axis, int(size != 1)) for axis, size in enumerate(operand.sizes)}


def _pointwise(result: Arg, *args: object) -> Reads:
    """In any order but row-major, a kernel pairs elements of the same index only if the layouts are the same."""
    read = [arg for arg in args if isinstance(arg, Arg) and arg.is_read]
    row_major = all(arg.is_row_major for arg in (result, *read))
    require(row_major or all((arg.sizes, arg.order) == (result.sizes, result.order) for arg in read))
    require(max((arg.rank for arg in read), default=-1) == result.rank)
    for back in range(-result.rank, 0):
        require(any(arg.rank >= -back and arg.sizes[back] == result.sizes[back] for arg in read))
    return Reads({arg: broadcast(arg, result) for arg in read})


def _binary(result: Arg, first: Arg, second: Arg, *_: object) -> Reads:
    """For a kernel whose path depends on both shapes, so that both must be tensors."""
    return _pointwise(result, first, second)


def _unbroadcast(result: Arg, *args: object) -> Reads:
    """For a kernel that broadcasts in its own way."""
    require(all(arg.sizes == result.sizes for arg in args if isinstance(arg, Arg)))
    return _pointwise(result, *args)


def _copy(result: Arg, like: Arg, source: Arg, *_: object) -> Reads:
    require(like.sizes == result.sizes)
    return _pointwise(result, like, source)


def _of_first(result: Arg, source: Arg, *_: object) -> Reads:
    require(source.rank == result.rank)
    return Reads({source: _all_but(source)})


def _reordered(result: Arg, source: Arg, _: object, order: Ints | None, *__: object) -> Reads:
    require(not order or order == result.order)
    return _of_first(result, source)


def _filled(result: Arg, like: Arg | Ints, *_: object) -> Reads:
    require((like.sizes if isinstance(like, Arg) else like) == result.sizes)
    return Reads({}, ("like",), is_uniform=True)


def _require_statistics(args: Sequence[object], sizes: Ints) -> None:
    require(all(isinstance(arg, Arg) and arg.sizes == sizes for arg in args[-2:]))


def _batch_norm(
    result: Arg, source: Arg, weight: Arg | None, bias: Arg | None, mean: Arg, variance: Arg, *rest: object
) -> Reads:
    require(source.sizes == result.sizes and source.rank > 1)
    _require_statistics(rest, (0,))
    return Reads({source: _all_but(source), **{arg: _vector(arg, 1) for arg in (weight, bias, mean, variance)}})


def _softmax(result: Arg, source: Arg, dim: int, *_: object) -> Reads:
    require(source.sizes == result.sizes)
    return Reads({source: _all_but(source, axis_of(dim, source.rank))})


def _layer_norm(result: Arg, source: Arg, shape: Ints, *rest: object) -> Reads:
    kept = source.rank - len(shape)
    require(shape and kept >= 0 and source.sizes == result.sizes and source.sizes[kept:] == shape)
    _require_statistics(rest, (*source.sizes[:kept], *[1] * len(shape)))
    return Reads({source: same(range(kept))})


def _group_norm(
    result: Arg,
    source: Arg,
    weight: Arg | None,
    bias: Arg | None,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    *rest: object,
) -> Reads:
    require(source.sizes == result.sizes and (samples, channels) == source.sizes[:2])
    require(area == math.prod(source.sizes[2:]) and 0 < groups <= channels and not channels % groups)
    _require_statistics(rest, (samples, groups))
    size = channels // groups
    axes = {0: Along(0), 1: Along(1, size, size, grain=size, phased=True)}
    return Reads({source: axes, weight: _vector(weight, 1), bias: _vector(bias, 1)}, ("samples", "channels", "groups"))


def _reduction(result: Arg, source: Arg, dims: Ints | int | None, keeps_rank: bool, *_: object) -> Reads:
    reduced = {axis_of(dim, source.rank) for dim in ([dims] if isinstance(dims, int) else dims or range(source.rank))}
    kept = [axis for axis in range(source.rank) if keeps_rank or axis not in reduced]
    require(result.sizes == tuple(1 if axis in reduced else source.sizes[axis] for axis in kept))
    return Reads({source: {axis: Along(at) for at, axis in enumerate(kept) if axis not in reduced}})


def _variance(result: Arg, source: Arg, dims: Ints | None, _: object, keeps_rank: bool, *__: object) -> Reads:
    return _reduction(result, source, dims, keeps_rank)


def _product(result: Arg, left: Arg, right: Arg, *_: object) -> Reads:
    require(left.rank == right.rank == result.rank >= 2 and left.sizes[-1] == right.sizes[-2])
    return Reads({left: _all_but(left, left.rank - 1), right: _all_but(right, right.rank - 2)})


def _biased_product(result: Arg, bias: Arg, left: Arg, right: Arg, *_: object) -> Reads:
    return Reads({bias: broadcast(bias, result), **_product(result, left, right).operands})


def _linear(result: Arg, source: Arg, weight: Arg, *_: object) -> Reads:
    require(source.rank and weight.rank == 2 and result.sizes == (*source.sizes[:-1], weight.sizes[0]))
    return Reads({source: same(range(source.rank - 1))})


def _looked_up(result: Arg, table: Arg, indices: Arg | tuple[Arg, ...], *_: object) -> Reads:
    listed = indices if isinstance(indices, tuple) else (indices,)
    require(len(listed) == 1 and listed[0].dtype.name in ("int32", "int64"))
    require(result.sizes == (*listed[0].sizes, *table.sizes[1:]))
    return Reads({listed[0]: _all_but(listed[0])})


def _selected(result: Arg, source: Arg, dim: int, indices: Arg, *_: object) -> Reads:
    require(source.rank == result.rank)
    axis = axis_of(dim, source.rank)
    return Reads({source: _all_but(source, axis), indices: _vector(indices, axis)})


def _padded(result: Arg, source: Arg, pads: Ints, *_: object) -> Reads:
    require(not len(pads) % 2 and len(pads) <= 2 * source.rank and source.rank == result.rank)
    return Reads({source: _all_but(source, *(source.rank - 1 - at // 2 for at, pad in enumerate(pads) if pad))})


def _planes(result: Arg, source: Arg, *_: object) -> Reads:
    require(source.rank == result.rank >= 2)
    return Reads({source: same(range(source.rank - 2))})


def _nearest(result: Arg, source: Arg, size: Ints | None, scales: tuple[float, ...] | None, *_: object) -> Reads:
    """The kernel finds the source's index in floating point, which is exact only for a power of two."""
    require(source.rank == result.rank == 4 and all(source.sizes) and all(result.sizes))
    factors = tuple(result.sizes[axis] / source.sizes[axis] for axis in (2, 3))
    if any(math.log2(factor) % 1 or factor < 1 for factor in factors) or (scales or factors) != factors:
        return _planes(result, source)
    require(not size or size == result.sizes[2:])
    image = {axis: Along(axis, grain=int(factor)) for axis, factor in enumerate(factors, 2)}
    return Reads({source: same((0, 1)) | image}, ("size",))


def _each(values: Ints, count: int, default: Ints = ()) -> Ints:
    """An argument with one entry for each spatial axis; it may give one for all, or none."""
    values = values or default
    require(len(values) in (1, count))
    return values * (count // len(values))


def _windows(
    axes: Sequence[int], kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, *, rounds_up: bool = False
) -> Axes:
    count = len(axes)
    kernel, stride = _each(kernel, count), _each(stride, count, kernel)
    padding, dilation = _each(padding, count, (0,)), _each(dilation, count, (1,))
    require(min(*kernel, *stride, *dilation) >= 1 and min(padding) >= 0)
    return {
        axis: Along(axis, stride[at], (kernel[at] - 1) * dilation[at] + 1, padding[at], rounds_up=rounds_up)
        for at, axis in enumerate(axes)
    }


def _convolution(
    result: Arg,
    source: Arg,
    weight: Arg,
    bias: Arg | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra_rows: Ints,
    groups: int,
    *_: object,
) -> Reads:
    require(source.order == result.order and source.rank == weight.rank > 2 and groups > 0 and all(weight.sizes))
    listed, grouped = (source, result) if transposed else (result, source)
    require(weight.sizes[0] == listed.sizes[1] and weight.sizes[1] * groups == grouped.sizes[1])
    require(not weight.sizes[0] % groups)
    spatial, kernel = range(2, source.rank), weight.sizes[2:]
    if not transposed:
        channels = Along(1, weight.sizes[1], weight.sizes[1], grain=weight.sizes[0] // groups)
        axes = {0: Along(0), 1: channels, **_windows(spatial, kernel, stride or (1,), padding, dilation)}
        return Reads({source: axes, weight: {0: Along(1)}, bias: _vector(bias, 1)}, ("padding", "groups"))
    axes = {0: Along(0)}
    if groups > 1:
        return Reads({source: axes})
    if _each(stride, len(kernel)) == kernel and set(dilation) == {1} and not any((*padding, *extra_rows)):
        axes |= {axis: Along(axis, grain=weight.sizes[axis], phased=True) for axis in spatial}  # its windows tile
    return Reads({source: axes, weight: {1: Along(1)}, bias: _vector(bias, 1)})


def _image(source: Arg, *, nhwc: bool) -> tuple[int, int]:
    require(source.rank in (3, 4))
    return (1, 2) if nhwc else (source.rank - 2, source.rank - 1)


def _pools(*, nhwc: bool = False, by_channel: bool = False) -> tuple[Rule, Rule]:
    def largest(
        result: Arg, source: Arg, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool, *rest: object
    ) -> Reads:
        axes = _windows(_image(source, nhwc=nhwc), kernel, stride, padding, dilation, rounds_up=ceil)
        require(source.rank == result.rank and all(2 * along.padding <= along.span for along in axes.values()))
        require(all(arg.sizes == result.sizes for arg in rest if isinstance(arg, Arg)))
        return Reads({source: (_all_but(source) if by_channel else same((0,))) | axes}, ("padding",))

    def mean(result: Arg, source: Arg, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, *_: object) -> Reads:
        return largest(result, source, kernel, stride, padding, (), ceil)

    return largest, mean


def _cortex_m_rules(*, nhwc: bool) -> dict[str, Rule]:
    pooled, averaged = _pools(nhwc=nhwc)

    def as_band(result: Arg, source: Arg, kernel: int, axes: Axes) -> Axes:
        """These kernels take the result's height on trust, and pad below as far as that needs."""
        if nhwc or not source.order == result.order == CHANNELS_LAST:
            return axes
        rows = axes[2]
        dilation = (rows.span - 1) // max(kernel - 1, 1)
        slide = Slide(source.sizes[2], result.sizes[2], kernel, rows.stride, rows.padding, dilation)
        is_band = slide.may_be_band and not slide.is_padded_evenly and not rows.rounds_up and source.sizes[2]
        return axes | {2: rows._replace(after=slide.overhang)} if is_band else axes

    def convolution(
        result: Arg, source: Arg, weight: Arg, _: object, stride: Ints, padding: Ints, dilation: Ints, *__: object
    ) -> Reads:
        require(source.rank == weight.rank == result.rank == 4 and len(padding) == 2 and stride)
        image = _image(source, nhwc=nhwc)
        # On Helium, the path for a single row pads only at its ends.
        require(not (source.sizes[image[0]] == weight.sizes[1] == 1 and padding[0]))
        axes = _windows(image, weight.sizes[1:3], stride, padding, dilation)
        return Reads({source: {0: Along(0), **as_band(result, source, weight.sizes[1], axes)}}, ("padding",))

    def largest(
        result: Arg, source: Arg, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool, *_: object
    ) -> Reads:
        require(source.rank == 4 and len(padding) == 2)
        found = pooled(result, source, kernel, stride, padding, dilation, ceil)
        return found._replace(operands={source: as_band(result, source, kernel[0], found.operands[source])})

    def mean(result: Arg, source: Arg, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, *_: object) -> Reads:
        require(len(padding) == 2)
        return averaged(result, source, kernel, stride, padding, ceil)

    rules: dict[str, Rule] = {
        "conv2d": convolution,
        "depthwise_conv2d": convolution,
        "max_pool2d": largest,
        "avg_pool2d": mean,
    }
    return {f"cortex_m::quantized_{name}{'_nhwc' if nhwc else ''}.out": rule for name, rule in rules.items()}


def _named(namespace: str, names: str, rule: Rule) -> dict[str, Rule]:
    return {f"{namespace}::{name}": rule for name in names.split()}


_MAX_POOL, _AVERAGE_POOL = _pools(by_channel=True)
_ANY_DIM_ORDER: dict[str, Rule] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    **_named("aten", "add.out div.out le.Tensor_out", _binary),
    **_named("cortex_m", "quantize_per_tensor.out dequantize_per_tensor.out", _unbroadcast),
    **_named("cortex_m", "quantized_add.out quantized_mul.out", _unbroadcast),
    **_cortex_m_rules(nhwc=False),
    **_cortex_m_rules(nhwc=True),
    "aten::_native_batch_norm_legit_no_training.out": _batch_norm,
    "aten::convolution.out": _convolution,
    "aten::copy.out": _copy,
    "cortex_m::quantized_activation.out": _of_first,
    "dim_order_ops::_to_dim_order_copy.out": _reordered,
}
_ROW_MAJOR: dict[str, Rule] = {
    **_named("aten", "_softmax.out _log_softmax.out cumsum.out", _softmax),
    **_named("aten", "amax.out amin.out any.dims_out any.out argmax.out argmin.out", _reduction),
    **_named("aten", "mean.out sum.IntList_out", _reduction),
    **_named("aten", "var.correction_out var.out", _variance),
    **_named("aten", "bmm.out mm.out", _product),
    **_named("aten", "embedding.out index.Tensor_out", _looked_up),
    **_named("aten", "reflection_pad2d.out replication_pad2d.out", _planes),
    **_named("aten", "_adaptive_avg_pool2d.out upsample_bilinear2d.vec_out", _planes),
    **_named("aten", "full.out full_like.out", _filled),
    **_named("quantized_decomposed", "quantize_per_tensor.out dequantize_per_tensor.out", _pointwise),
    "aten::_to_copy.out": _pointwise,
    "aten::addmm.out": _biased_product,
    "aten::avg_pool2d.out": _AVERAGE_POOL,
    "aten::constant_pad_nd.out": _padded,
    "aten::index_select.out": _selected,
    "aten::linear.out": _linear,
    "aten::max_pool2d_with_indices.out": _MAX_POOL,
    "aten::native_group_norm.out": _group_norm,
    "aten::native_layer_norm.out": _layer_norm,
    "aten::upsample_nearest2d.vec_out": _nearest,
}


def rule_for(name: str, *, row_major: bool) -> Rule | None:
    return _ANY_DIM_ORDER.get(name) or (_ROW_MAJOR.get(name) if row_major else None)
