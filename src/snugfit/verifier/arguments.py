"""What the kernels of copies, views and joins accept. The proof looks through these calls, so it must know."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats import program as p
from snugfit.formats.program import Tensor
from snugfit.ops import facts as s
from snugfit.verifier.roles import Call
from snugfit.verifier.windows import IDENTITIES, JOINS, is_row_major, joined_axis, rearranges, windows

# The arguments of each, up to its results. A question mark also allows None.
_KINDS = {
    "aten::_to_copy.out": "Tensor Bool Int? Tensor",
    "aten::alias_copy.out": "Tensor Tensor",
    "aten::cat.out": "TensorList Int Tensor",
    "aten::clone.out": "Tensor Int? Tensor",
    "aten::copy.out": "Tensor Tensor Bool Tensor",
    "aten::copy_": "Tensor Tensor Bool",
    "aten::detach_copy.out": "Tensor Tensor",
    "aten::expand_copy.out": "Tensor IntList Bool Tensor",
    "aten::lift_fresh_copy.out": "Tensor Tensor",
    "aten::narrow_copy.out": "Tensor Int Int Int Tensor",
    "aten::permute_copy.out": "Tensor IntList Tensor",
    "aten::select_copy.int_out": "Tensor Int Int Tensor",
    "aten::slice_copy.Tensor_out": "Tensor Int Int? Int? Int Tensor",
    "aten::split_copy.Tensor_out": "Tensor Int Int TensorList",
    "aten::split_with_sizes_copy.out": "Tensor IntList Int TensorList",
    "aten::squeeze_copy.dim_out": "Tensor Int Tensor",
    "aten::squeeze_copy.dims_out": "Tensor IntList Tensor",
    "aten::stack.out": "TensorList Int Tensor",
    "aten::t_copy.out": "Tensor Tensor",
    "aten::transpose_copy.int_out": "Tensor Int Int Tensor",
    "aten::unbind_copy.int_out": "Tensor Int TensorList",
    "aten::unsqueeze_copy.out": "Tensor Int Tensor",
    "aten::view_copy.out": "Tensor IntList Tensor",
    "dim_order_ops::_clone_dim_order.out": "Tensor Bool IntList? Tensor",
    "dim_order_ops::_to_dim_order_copy.out": "Tensor Bool IntList? Tensor",
    s.TO_DEVICE: "Tensor Tensor",
    s.TO_HOST: "Tensor Tensor",
    s.VIEW: "Tensor IntList Tensor",
}
_REAL = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_REAL_OR_COMPLEX = (*_REAL, "complex32", "complex64", "complex128")
# The other kernels move bytes, of whatever type.
_ELEMENT_TYPES = {
    "aten::_to_copy.out": _REAL,
    "aten::cat.out": _REAL_OR_COMPLEX,
    "aten::split_copy.Tensor_out": _REAL,
    "aten::split_with_sizes_copy.out": _REAL,
    "aten::stack.out": _REAL,
    "aten::unbind_copy.int_out": _REAL,
    "dim_order_ops::_clone_dim_order.out": _REAL,
    "dim_order_ops::_to_dim_order_copy.out": _REAL_OR_COMPLEX,
}
_CHANNELS_LAST = ((0, 2, 3, 1), (0, 2, 3, 4, 1))
_CONTIGUOUS_FORMAT = 0


def kind_of(values: Sequence[p.Value], index: int) -> str:
    """An argument's type, as a kernel unboxes it. The runtime aborts on any other than it expects."""
    value = values[index]
    if isinstance(value, p.IndexList):
        wanted = p.Int if isinstance(value, p.IntList) else Tensor
        if not all(item < 0 or isinstance(values[item], wanted) for item in value.items):
            return "a mixed list"
    return type(value).__name__


def is_mistyped(call: Call, values: Sequence[p.Value]) -> bool:
    if call.guessed or call.delegate is not None:
        return False
    roles = call.signature.roles
    if roles.endswith(s.UNUSED):  # the result again, or a list of several
        several = (
            roles.count(s.WRITE) > 1
            or roles.endswith(2 * s.MODIFY + s.UNUSED)
            or isinstance(values[call.args[-2]], p.TensorList)
        )
        if isinstance(values[call.args[-1]], p.TensorList) != several:
            return True
    for index, wanted in zip(call.args, _KINDS.get(call.name, "").split(), strict=False):
        found = kind_of(values, index)
        if found != wanted.removesuffix("?") and not (found == "Null" and wanted.endswith("?")):
            return True
    return False


def is_transfer_within_host(name: str, args: Sequence[Any]) -> bool:
    return name in s.TRANSFERS and all(tensor.device.is_cpu for tensor in _tensors_in(args))


def is_refused(name: str, args: Sequence[Any], results: Sequence[Tensor]) -> bool:
    """Would the kernel fail on these well-typed arguments? Bytes cannot show that, least of all when there are none."""
    if name == s.VIEW:
        if args[-1] is None:  # a view of itself
            args = (*args[:-1], args[0])
        name, args, results = "aten::view_copy.out", (*args, None), args[-1:]
    elif name in _KINDS and name not in s.TRANSFERS and refuses_tensors(name, _tensors_in(args)):
        return True
    if name in JOINS:
        tensors = _tensors_in(args)
        plain = all(is_row_major(t) and t.dtype == tensors[0].dtype and t.nbytes for t in tensors)
        return plain and joined_axis(name, args) is None
    source = args[IDENTITIES.get(name, 0)] if rearranges(name) else None
    if not isinstance(source, Tensor) or not results:
        return False
    if name in IDENTITIES:
        return _refuses_copy(name, args, source, results[0])
    row_major = [replace(t, dim_order=tuple(sorted(t.dim_order))) for t in (source, *results)]
    return windows(name, (row_major[0], *args[1:]), row_major[1:]) is None


def _tensors_in(args: Sequence[Any]) -> list[Tensor]:
    return [item for arg in args for item in (arg if type(arg) is tuple else (arg,)) if isinstance(item, Tensor)]


def refuses_tensors(name: str, tensors: Sequence[Tensor]) -> bool:
    orders = () if name == "aten::_to_copy.out" else _CHANNELS_LAST
    if not all(is_row_major(tensor) or tensor.dim_order in orders for tensor in tensors):
        return True
    return name in _ELEMENT_TYPES and any(tensor.dtype.name not in _ELEMENT_TYPES[name] for tensor in tensors)


def _refuses_copy(name: str, args: Sequence[Any], source: Tensor, result: Tensor) -> bool:
    if any(arg is True for arg in args):
        return True  # non_blocking
    if name in ("aten::copy.out", s.COPY_INTO):
        like = args[0]
        unlike = (like.dtype, like.sizes, like.dim_order) != (result.dtype, result.sizes, result.dim_order)
        return bool(unlike) or (not source.nbytes and source.dtype.name not in _REAL)
    if name in ("aten::clone.out", "aten::_to_copy.out") and args[-3] not in (None, _CONTIGUOUS_FORMAT):
        return True
    if name.startswith("dim_order_ops") and result.dim_order != (source.dim_order if args[2] is None else args[2]):
        return True
    return result.sizes != source.sizes
