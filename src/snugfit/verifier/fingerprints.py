"""A 64-bit fingerprint of the expression that each element of a result stands for.

An element's fingerprint depends on the operator and on exactly the operand elements that go into it, in order,
and not on where it stands in its tensor. So a piece gets the fingerprints of the part of the whole that it claims
to be only if it reads the right slices. These rules are the verifier's own; it knows nothing of how cuts are made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from snugfit.formats.program import Tensor
from snugfit.ops.facts import Path
from snugfit.verifier.arrays import Array, described
from snugfit.verifier.hashing import combined, counted, seed, slid, summed
from snugfit.verifier.paths import Paths
from snugfit.verifier.pointwise import POINTWISE
from snugfit.verifier.terms import Application, Operand
from snugfit.verifier.windows import is_row_major


class Reader(Protocol):
    def elements(self, operand: Operand) -> Array:
        """Its fingerprints, indexed as its shape says."""

    def digest(self, operand: Operand) -> int:
        """One fingerprint of all of it."""

    def columns(self, operand: Operand) -> Array:
        """One fingerprint for each column of a matrix."""


class Fingerprints(NamedTuple):
    elements: Array
    recipe: int  # all that a piece has in common with its whole


def _recipe(call: Application, ignoring: Sequence[int], also: object = None) -> int:
    """The type of every argument counts, and the value of each literal but those at `ignoring`."""

    def described_here(arg: Any, ignored: bool) -> object:
        if isinstance(arg, Tensor):
            return arg.dtype.name, arg.dim_order
        if type(arg) is tuple:
            return bool(arg) if ignored else [described_here(item, False) for item in arg]
        return None if ignored else arg

    args = [described_here(arg, at in ignoring) for at, arg in enumerate(described(call.args))]
    is_empty = [not result.tensor.nbytes for result in call.results[:1] if result.tensor]  # which some kernels refuse
    return seed(call.name, call.kinds, args, is_empty, also)


def recipe_of_constant(call: Application) -> int:
    """For a call that the verifier has worked out, which has shown that its shapes and its data suit it."""
    return _recipe(call, (0,) if call.name == "aten::full.out" else (), "constant")


class _Call:
    def __init__(self, call: Application, reader: Reader, result: Tensor, path: Path | None) -> None:
        self.name, self.args, self.reader, self.shape = call.name, call.args, reader, result.sizes
        self.order = result.dim_order
        self._further = [other.tensor.sizes for other in call.results[1:] if other.tensor]
        self._call, self._path, self.recipe = call, path, 0

    def __getitem__(self, position: int) -> Array:
        return self.reader.elements(self.args[position])

    def along(self, position: int, axis: int) -> Array | int:
        """An optional vector, laid along one axis of the result."""
        if not self.args[position]:
            return 0
        _require(self[position].size == self.shape[axis])
        return self[position].reshape(-1, *[1] * (len(self.shape) - 1 - axis))

    def sizes(self, position: int) -> tuple[int, ...]:
        return tuple(self.args[position].tensor.sizes)

    def positions(self, axes: int) -> Array:
        """Tells apart the elements along the last `axes` of the result."""
        shape = self.shape[len(self.shape) - axes :]
        return counted(2, 0, math.prod(shape)).reshape(shape)

    def require_further_results(self, *shape: int) -> None:
        _require(all(sizes == shape for sizes in self._further))

    def result(self, *parts: Array | int, ignoring: Sequence[int] = (), also: object = None) -> Array:
        """The literals at `ignoring` only say which elements are read, and `parts` show that."""
        self.recipe = _recipe(self._call, ignoring, (also, self._path))
        return combined(self.recipe, self.shape, *parts)

    def moved(self, elements: Array, ignoring: Sequence[int]) -> Array:
        """For an operator that computes nothing, so that its elements keep their fingerprints."""
        self.recipe = _recipe(self._call, ignoring)
        return elements


def _require(condition: bool) -> None:
    """A call that its kernel would refuse has no rule, so it cannot pass for a piece of one that runs."""
    if not condition:
        raise ValueError("the arguments do not fit")


def _pointwise(c: _Call) -> Array:
    """In any order but row-major, a kernel pairs elements of the same index only if the layouts are the same."""
    read = {
        at: a.tensor for at, a in enumerate(c.args) if isinstance(a, Operand) and a.tensor and a.content is not None
    }
    row_major = list(c.order) == sorted(c.order) and all(map(is_row_major, read.values()))
    _require(row_major or all((tensor.sizes, tensor.dim_order) == (c.shape, c.order) for tensor in read.values()))
    return c.result(*(c[at] for at in read))


def _unbroadcast(c: _Call) -> Array:
    """For a kernel that broadcasts in its own way, or whose result has the shape of its first operand."""
    others = c.args[:1] if c.name.startswith("aten::") else c.args
    _require(all(arg.sizes == c.shape for arg in described(others) if isinstance(arg, Tensor)))
    return _pointwise(c)


def _batch_norm(c: _Call) -> Array:
    _require(c.sizes(0) == c.shape)
    c.require_further_results(0)
    return c.result(c[0], *(c.along(at, 1) for at in range(1, 5)))


def _reordered(c: _Call) -> Array:
    _require(not c.args[2] or c.args[2] == c.order)
    return c.result(c[0])


def _filled(c: _Call) -> Array:
    _require(described(c.args)[0].sizes == c.shape if isinstance(c.args[0], Operand) else c.args[0] == c.shape)
    return c.result(np.zeros(c.shape, np.uint64), ignoring=(0,))


def _softmax(c: _Call) -> Array:
    _require(c.sizes(0) == c.shape)
    axis = c.args[1] % len(c.shape)
    place = counted(2, 0, c.shape[axis]).reshape(-1, *[1] * (len(c.shape) - 1 - axis))
    return c.result(summed(c[0], [axis]), place)


def _layer_norm(c: _Call) -> Array:
    c.require_further_results(*c.shape[: -len(c.args[1])], *[1] * len(c.args[1]))
    _require(c.sizes(0) == c.shape and c.shape[-len(c.args[1]) :] == c.args[1])
    _require(all(c.sizes(at) == c.args[1] for at in (2, 3) if c.args[at]))
    parameters = (c[at] if c.args[at] else 0 for at in (2, 3))
    return c.result(summed(c[0], range(-len(c.args[1]), 0)), c.positions(len(c.args[1])), *parameters)


def _group_norm(c: _Call) -> Array:
    source, (samples, channels, area, groups) = c[0], c.args[3:7]
    _require((samples, channels, area) == (*source.shape[:2], math.prod(source.shape[2:])))
    _require(source.shape == c.shape and groups > 0 and not channels % groups)
    c.require_further_results(samples, groups)
    statistics = summed(source.reshape(samples, groups, -1), [2]).repeat(channels // groups, axis=1)
    by_channel = statistics.reshape(samples, channels, *[1] * (source.ndim - 2))
    return c.result(source, by_channel, c.along(1, 1), c.along(2, 1), ignoring=(3, 4, 6))


def _selected(c: _Call) -> Array:
    axis = c.args[1] % len(c.shape)
    _require(c.sizes(0)[:axis] + c.sizes(0)[axis + 1 :] == c.shape[:axis] + c.shape[axis + 1 :])
    return c.result(summed(c[0], [axis]), c.along(2, axis))


def _reduction(c: _Call) -> Array:
    source, dims = c[0], c.args[1]
    axes = sorted({dim % source.ndim for dim in ([dims] if isinstance(dims, int) else dims or range(source.ndim))})
    keeps_rank = c.args[3 if c.name.startswith("aten::var.") else 2]
    _require(c.shape == tuple(1 if a in axes else n for a, n in enumerate(source.shape) if keeps_rank or a not in axes))
    return c.result(summed(source, axes).reshape(c.shape), also=[source.shape[axis] for axis in axes])


def _product(c: _Call, left: int, added: Array | int = 0) -> Array:
    _require(c.shape == (c.sizes(left)[0], c.sizes(left + 1)[1]) and c.sizes(left)[1] == c.sizes(left + 1)[0])
    return c.result(summed(c[left], [-1]), c.reader.columns(c.args[left + 1]), added)


def _batched_product(c: _Call) -> Array:
    (batch, rows, inner), columns = c.sizes(0), c.sizes(1)[2]
    _require(c.sizes(1) == (batch, inner, columns) and c.shape == (batch, rows, columns))
    return c.result(summed(c[0], [2]), summed(c[1], [1]))


def _linear(c: _Call) -> Array:
    _require(c.shape == (*c.sizes(0)[:-1], c.sizes(1)[0]) and c.sizes(0)[-1] == c.sizes(1)[1])
    return c.result(summed(c[0], [-1]), c.reader.digest(c.args[1]), c.positions(1), c.along(2, len(c.shape) - 1))


def _looked_up(c: _Call) -> Array | None:
    indices = c.args[1][0] if isinstance(c.args[1], tuple) and len(c.args[1]) == 1 else c.args[1]
    if not isinstance(indices, Operand) or not indices.tensor or indices.tensor.dtype.name not in ("int32", "int64"):
        return None
    _require(c.shape == (*indices.tensor.sizes, *c.sizes(0)[1:]))
    rest = len(c.shape) - len(indices.tensor.sizes)
    rows = c.reader.elements(indices).reshape(*indices.tensor.sizes, *[1] * rest)
    return c.result(rows, c.reader.digest(c.args[0]), c.positions(rest))


def _convolved(source: Array, groups: int, shape: Sequence[int], kernel: Sequence[int], steps: Sequence[Any]) -> Array:
    """For each element of a channels-first result, the window of its group's channels."""
    grouped = summed(source.reshape(len(source), groups, -1, *source.shape[2:]), [2])[:, :, 0]
    windows = slid(grouped, shape[2:], kernel, (steps[0] or [1], *steps[1:]))
    return windows if groups == 1 else windows.repeat(shape[1] // groups, axis=1)


def _convolution(c: _Call) -> Array:
    source, weight = c[0], c[1]
    _require(c.args[0].tensor.dim_order == c.order)
    channels, groups = (source.shape[1], c.shape[1]), c.args[8]
    whole, per_group = channels if c.args[6] else channels[::-1]
    _require(weight.shape[:2] == (whole, per_group // groups) and not whole % groups and not per_group % groups)
    _require(len(source) == c.shape[0])
    if c.args[6]:
        return _transposed_convolution(c, source, weight)
    filters = summed(weight, range(1, weight.ndim))[:, 0]
    windows = _convolved(source, c.args[8], c.shape, weight.shape[2:], c.args[3:6])
    return c.result(windows, filters, c.along(2, 1), ignoring=(3, 4, 5, 8))


def _transposed_convolution(c: _Call, source: Array, weight: Array) -> Array:
    kernel, bias, spatial = weight.shape[2:], c.along(2, 1), source.ndim - 2
    stride, padding, dilation, _, extra_rows, groups = c.args[3:9]
    tiles = tuple(stride) * (spatial // len(stride)) == kernel and set(dilation) == {1}
    if groups == 1 and tiles and not any((*padding, *extra_rows)):
        pixels = summed(source, [1])
        for axis, size in enumerate(kernel, 2):
            pixels = pixels.repeat(size, axis)
        return c.result(pixels, np.tile(summed(weight, [0]), (1, 1, *source.shape[2:])), bias)
    samples, also = summed(source, range(1, source.ndim)), (source.shape[1:], kernel, c.shape[2:])
    if groups == 1:
        return c.result(samples, summed(weight, [0, *range(2, weight.ndim)]), bias, c.positions(spatial), also=also)
    return c.result(samples, c.reader.digest(c.args[1]), bias, c.positions(spatial + 1), also=also)


def _pool(dilation: int | None) -> Callable[[_Call], Array]:
    def rule(c: _Call) -> Array:
        steps = (c.args[2], c.args[3], dilation and c.args[dilation])
        c.require_further_results(*c.shape)
        return c.result(slid(c[0], c.shape[-2:], c.args[1], steps, c.args[5 if dilation else 4]), ignoring=(2, 3))

    return rule


def _planes(c: _Call) -> Array:
    return c.result(summed(c[0], [-2, -1]), c.positions(2), also=(c[0].shape[-2:], c.shape[-2:]))


def _nearest(c: _Call) -> Array:
    factors = [new / old for new, old in zip(c.shape[-2:], c[0].shape[-2:], strict=True)]
    if any(math.log2(factor) % 1 or factor < 1 for factor in factors) or list(c.args[2] or factors) != factors:
        return _planes(c)
    _require(not c.args[1] or c.args[1] == c.shape[-2:])
    return c.moved(c[0].repeat(int(factors[0]), -2).repeat(int(factors[1]), -1), ignoring=(1,))


def _padded(c: _Call) -> Array:
    _require(not len(c.args[1]) % 2 and len(c.args[1]) <= 2 * len(c.shape))
    pads = [*c.args[1], *[0] * (2 * len(c.shape) - len(c.args[1]))]
    widths = list(zip(pads[::2], pads[1::2], strict=True))[::-1]
    _require(c.args[0].tensor.dtype == c.args[3].tensor.dtype)
    filler = np.uint64(seed(c.name, c.args[2], c.args[0].tensor.dtype))
    return c.moved(np.pad(c[0], widths, constant_values=filler), ignoring=(1,))


def _cortex_m(c: _Call) -> Array:
    """Its weights are never sliced, so they count whole. Scratch is no part of the meaning."""
    nhwc = "_nhwc" in c.name
    source = c[0].transpose(0, 3, 1, 2) if nhwc else c[0]
    shape = (c.shape[0], c.shape[3], *c.shape[1:3]) if nhwc else c.shape
    convolves = "conv2d" in c.name
    kernel = c.args[1].tensor.sizes[1:3] if convolves else c.args[1]
    steps = c.args[3:6] if convolves else (c.args[2], c.args[3], c.args[4] if "max" in c.name else None)
    _require(shape[1] == (c.sizes(1)[3 if "depthwise" in c.name else 0] if convolves else source.shape[1]))
    _require(not convolves or len(c.args[4]) == 2)
    rounds_up = not convolves and c.args[5 if "max" in c.name else 4]
    windows = slid(summed(source, [1]), shape[2:], kernel, steps, rounds_up) + counted(2, 0, shape[1]).reshape(-1, 1, 1)
    constants = (c.reader.digest(arg) for arg in c.args[1:] if isinstance(arg, Operand) and arg.content is not None)
    return c.result(windows.transpose(0, 2, 3, 1) if nhwc else windows, *constants, ignoring=(4 if convolves else 3,))


def _named(
    namespace: str, names: str, rule: Callable[[_Call], Array | None]
) -> dict[str, Callable[[_Call], Array | None]]:
    return {f"{namespace}::{name}": rule for name in names.split()}


_CORTEX_M_WINDOWS = ("conv2d", "depthwise_conv2d", "avg_pool2d", "max_pool2d")
_ANY_DIM_ORDER: dict[str, Callable[[_Call], Array | None]] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    "aten::copy.out": _unbroadcast,
    **_named("cortex_m", "quantize_per_tensor.out dequantize_per_tensor.out", _unbroadcast),
    **_named("cortex_m", "quantized_add.out quantized_mul.out", _unbroadcast),
    **{f"cortex_m::quantized_{name}{layout}.out": _cortex_m for name in _CORTEX_M_WINDOWS for layout in ("", "_nhwc")},
    "aten::_native_batch_norm_legit_no_training.out": _batch_norm,
    "aten::convolution.out": _convolution,
    "cortex_m::quantized_activation.out": lambda c: c.result(c[0], c.reader.digest(c.args[1])),
    "dim_order_ops::_to_dim_order_copy.out": _reordered,
}
_ROW_MAJOR: dict[str, Callable[[_Call], Array | None]] = {
    **_named("aten", "_softmax.out _log_softmax.out", _softmax),
    **_named(
        "aten", "amax.out amin.out any.dims_out any.out mean.out sum.IntList_out var.correction_out var.out", _reduction
    ),
    **_named("aten", "argmax.out argmin.out", _reduction),
    **_named("aten", "reflection_pad2d.out replication_pad2d.out", _planes),
    **_named("aten", "embedding.out index.Tensor_out", _looked_up),
    **_named("aten", "_adaptive_avg_pool2d.out upsample_bilinear2d.vec_out", _planes),
    **_named("aten", "full.out full_like.out", _filled),
    **_named("quantized_decomposed", "quantize_per_tensor.out dequantize_per_tensor.out", _pointwise),
    "aten::_to_copy.out": _pointwise,
    "aten::addmm.out": lambda c: _product(c, 1, c[0]),
    "aten::avg_pool2d.out": _pool(None),
    "aten::bmm.out": _batched_product,
    "aten::constant_pad_nd.out": _padded,
    "aten::index_select.out": _selected,
    "aten::linear.out": _linear,
    "aten::max_pool2d_with_indices.out": _pool(4),
    "aten::mm.out": lambda c: _product(c, 0),
    "aten::native_group_norm.out": _group_norm,
    "aten::native_layer_norm.out": _layer_norm,
    "aten::upsample_nearest2d.vec_out": _nearest,
}


def first_result(call: Application, reader: Reader, result: Tensor, paths: Paths) -> Fingerprints | None:
    """None if there is no rule; every element then depends on everything, and on its place."""
    row_major = all(is_row_major(operand.tensor) for operand in call.operands if operand.tensor)
    rule = _ANY_DIM_ORDER.get(call.name) or (_ROW_MAJOR.get(call.name) if row_major else None)
    seen = _Call(call, reader, result, paths.taken(call))
    try:
        found = rule(seen) if rule else None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None
    if found is None or found.shape != result.sizes:
        return None
    if left_over := found.size % paths.lanes(call):
        as_it_lies = found.transpose(result.dim_order).copy()
        as_it_lies.reshape(-1)[-left_over:] += np.uint64(seed("beyond the last vector"))
        found = as_it_lies.transpose(np.argsort(result.dim_order))
    return Fingerprints(found, seen.recipe)
