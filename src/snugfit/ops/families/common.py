"""Parts of rules that several families use."""

from collections.abc import Sequence
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut, with_size
from snugfit.ops.record import CutRule

Array = Any  # NumPy's


def broadcast_follows(axis: int, result: Tensor, inputs: dict[str, Any]) -> dict[str, Follow]:
    """The tensors that are not broadcast along this axis of the result."""
    follows = {}
    for name, arg in inputs.items():
        own = axis - len(result.sizes) + len(arg.sizes) if isinstance(arg, Tensor) else -1
        if own >= 0 and arg.sizes[own] > 1:
            follows[name] = Follow(own)
    return follows


def _each_element(axis: int, result: Tensor, **inputs: Any) -> NamedCut:
    return NamedCut(broadcast_follows(axis, result, inputs))


def _of_shape(axis: int, result: Tensor, **inputs: Any) -> NamedCut:
    follows = broadcast_follows(axis, result, inputs)
    return NamedCut(follows, literals=lambda rows, _: {"size": with_size(result.sizes, axis, rows)})


def _except_along_dim(axis: int, input: Tensor, dim: int, result: Tensor) -> NamedCut | None:
    rank = len(input.sizes)
    return NamedCut({"input": Follow(axis)}) if len(result.sizes) == rank and dim % rank != axis else None


EACH_ELEMENT = CutRule(_each_element)
EACH_ELEMENT_OF_SIZE = CutRule(_of_shape)  # for an operator that is told its result's `size`
EXCEPT_ALONG_DIM = CutRule(_except_along_dim)  # for one that works along `dim`, and keeps the other axes


def broadcasts_to(sizes: Sequence[int], target: Sequence[int]) -> bool:
    return len(sizes) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(reversed(sizes), reversed(target), strict=False)
    )


def cast(np: Any, input: Array, result: Tensor) -> Array | None:
    """Only where no element changes its value, since rounding and overflow differ between kernels."""
    with np.errstate(all="ignore"):
        converted = input.astype(result.dtype.name)
        return converted if (converted == input).all() and (converted.astype(input.dtype) == input).all() else None
