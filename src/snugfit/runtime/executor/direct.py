"""Operators that torch lacks, or whose out variant would compute into a temporary and then copy it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Arguments = list[Any]
Compute = Callable[[Arguments, Arguments], Arguments]
Bind = Callable[[Arguments, Arguments], Callable[[], object] | None]

aten = torch.ops.aten


def nothing() -> None:
    pass


def as_list(result: Any) -> Arguments:
    return list(result) if isinstance(result, tuple | list) else [] if result is None else [result]


def has_mask(arguments: Arguments) -> bool:
    return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in arguments[1])


def _same_memory(first: Any, second: Any) -> bool:
    return (first.data_ptr(), first.stride(), first.dtype) == (second.data_ptr(), second.stride(), second.dtype)


def _copy_of(view: Callable[..., Any]) -> tuple[Compute, Bind]:
    """An operator that copies a view of its first argument. The view is taken once."""

    def compute(arguments: Arguments, _: Arguments) -> Arguments:
        return as_list(view(*arguments))

    def bind(arguments: Arguments, outs: Arguments) -> Callable[[], object] | None:
        sources = compute(arguments, outs)
        if [source.shape for source in sources] != [out.shape for out in outs]:
            return None
        copies = [partial(out.copy_, source) for out, source in zip(outs, sources, strict=True)]
        return copies[0] if len(copies) == 1 else lambda: [copy() for copy in copies]

    return compute, bind


def _view_copy() -> tuple[Compute, Bind]:
    compute, bind = _copy_of(aten.reshape.default)
    return compute, lambda arguments, outs: bind(arguments, outs) if arguments[0].is_contiguous() else None


def _elementwise(op: Any, *extra: Any) -> tuple[None, Bind]:
    return None, lambda arguments, outs: partial(op, *arguments, *extra, out=outs[0])


def _with_alpha(op: Any) -> tuple[None, Bind]:
    return None, lambda arguments, outs: partial(op, *arguments[:2], alpha=arguments[2], out=outs[0])


def _fill_like(arguments: Arguments, outs: Arguments) -> Callable[[], object] | None:
    return partial(outs[0].fill_, arguments[1]) if arguments[0].shape == outs[0].shape else None


def _embedding(arguments: Arguments, outs: Arguments) -> Callable[[], object] | None:
    weight, indices, out = arguments[0], arguments[1], outs[0]
    if not (indices.is_contiguous() and out.is_contiguous()) or out.shape != (*indices.shape, *weight.shape[1:]):
        return None
    return partial(torch.index_select, weight, 0, indices.view(-1), out=out.view(indices.numel(), *weight.shape[1:]))


def _index_put(arguments: Arguments, outs: Arguments) -> Callable[[], object] | None:
    base, out = arguments[0], outs[0]
    others = [tensor for tensor in (*arguments[1], arguments[2]) if tensor is not None]
    if base.shape != out.shape or any(tensor.data_ptr() == out.data_ptr() for tensor in others):
        return None
    put = partial(aten.index_put_.default._op, out, *arguments[1:])
    return put if _same_memory(base, out) else lambda: (out.copy_(base), put())


def _batch_norm_results(arguments: Arguments, outs: Arguments) -> Arguments:
    # The saved statistics are empty in a program; what ATen returns for them differs by device.
    return [aten._native_batch_norm_legit_no_training.default(*arguments)[0], *outs[1:]]


def _batch_norm(arguments: Arguments, outs: Arguments) -> Callable[[], object] | None:
    if arguments[0].dtype not in (torch.float32, torch.float64):
        return None
    saved = {"save_mean": outs[0].new_empty(0), "save_invstd": outs[0].new_empty(0)}
    return partial(aten.native_batch_norm.out._op, *arguments[:5], False, *arguments[5:], out=outs[0], **saved)


def _functional(op: Any) -> tuple[Compute, None]:
    return lambda arguments, _: as_list(op(*arguments)), None


_IDENTITY = _copy_of(lambda tensor, *_: tensor)

# For each: how to compute into new tensors (None: ATen's out variant), and how to write the outs directly.
ATEN: dict[str, tuple[Compute | None, Bind | None]] = {
    "aten::_native_batch_norm_legit_no_training.out": (_batch_norm_results, _batch_norm),
    "aten::_to_copy.out": _IDENTITY,
    "aten::add.Scalar_out": _with_alpha(torch.add),
    "aten::alias_copy.out": _IDENTITY,
    "aten::as_strided_copy.out": _copy_of(aten.as_strided.default),
    "aten::clone.out": _IDENTITY,
    "aten::convolution.out": _functional(aten.convolution.default),
    "aten::copy.out": _copy_of(lambda like, source, _: source.expand(like.shape)),
    "aten::detach_copy.out": _IDENTITY,
    "aten::diagonal_copy.out": _copy_of(aten.diagonal.default),
    "aten::div.Scalar_out": _elementwise(torch.div),
    "aten::embedding.out": (None, _embedding),
    "aten::expand_copy.out": _copy_of(lambda tensor, sizes, _: tensor.expand(sizes)),
    "aten::full_like.out": (lambda arguments, outs: [outs[0].new_full(arguments[0].shape, arguments[1])], _fill_like),
    "aten::index_put.out": (None, _index_put),
    "aten::lift_fresh_copy.out": _IDENTITY,
    "aten::mul.Scalar_out": _elementwise(torch.mul),
    "aten::narrow_copy.out": _copy_of(aten.narrow.default),
    "aten::native_layer_norm.out": _functional(aten.native_layer_norm.default),
    "aten::permute_copy.out": _copy_of(aten.permute.default),
    "aten::relu.out": _elementwise(torch.clamp_min, 0),
    "aten::scalar_tensor.out": (
        lambda arguments, outs: [outs[0].new_full((), arguments[0])],
        lambda arguments, outs: partial(outs[0].fill_, arguments[0]),
    ),
    "aten::select_copy.int_out": _copy_of(aten.select.int),
    "aten::slice_copy.Tensor_out": _copy_of(aten.slice.Tensor),
    "aten::split_copy.Tensor_out": _copy_of(aten.split.Tensor),
    "aten::split_with_sizes_copy.out": _copy_of(aten.split_with_sizes.default),
    "aten::squeeze_copy.dim_out": _copy_of(aten.squeeze.dim),
    "aten::squeeze_copy.dims_out": _copy_of(aten.squeeze.dims),
    "aten::sub.Scalar_out": _with_alpha(torch.sub),
    "aten::t_copy.out": _copy_of(aten.t.default),
    "aten::transpose_copy.int_out": _copy_of(aten.transpose.int),
    "aten::unbind_copy.int_out": _copy_of(aten.unbind.int),
    "aten::unfold_copy.out": _copy_of(aten.unfold.default),
    "aten::unsqueeze_copy.out": _copy_of(aten.unsqueeze.default),
    "aten::view_copy.out": _view_copy(),
}

IN_PLACE = {"aten::_native_batch_norm_legit_no_training.out", "aten::full_like.out", "aten::index_put.out"}

# Not ATen's. For each, the number of arguments comes first. An out carries its dim order in its strides.
OWN: dict[str, tuple[int, Compute, Bind]] = {
    "dim_order_ops::_clone_dim_order.out": (3, *_IDENTITY),
    "dim_order_ops::_to_dim_order_copy.out": (3, *_IDENTITY),
    "dim_order_ops::_empty_dim_order.out": (
        2,
        lambda arguments, outs: [outs[0].new_zeros(arguments[0])],
        lambda *_: nothing,
    ),
}
