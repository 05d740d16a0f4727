"""New tensors and views whose sizes may be dynamic. A dynamic tensor gets its sizes from a call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.formats import program as p
from snugfit.ir.model import Items, Node, Scalar, View, described, fresh, kernel, literal
from snugfit.ops import facts as s
from snugfit.symbolic import Size


def _tensor(like: p.Tensor, bounds: tuple[int, ...], *, is_dynamic: bool) -> p.Tensor:
    tensor = described(like, bounds)
    return replace(tensor, dynamism=p.DYNAMIC_BOUND) if is_dynamic else tensor


def fresh_with_sizes(like: p.Tensor, bounds: tuple[int, ...], sizes: Sequence[Size], mem_id: int) -> View:
    view = fresh(_tensor(like, bounds, is_dynamic=tuple(sizes) != bounds), mem_id)
    view.shape = None if view.tensor.is_static else tuple(sizes)
    return view


def reshaped(
    source: View, bounds: tuple[int, ...], sizes: Sequence[Size], origins: tuple[int, ...]
) -> tuple[View, list[Node]] | None:
    """All of a row-major tensor in another shape, and the calls that make it so. None if its sizes cannot be said."""
    if source.sizes == tuple(sizes) and source.tensor.sizes == bounds:
        return source, []
    if source.is_plain and tuple(sizes) == bounds:
        return source.part(bounds), []
    view = source.storage.view(_tensor(source.tensor, bounds, is_dynamic=True), source.offset, unique=True)
    view.shape, view.redirected, view.nbytes = tuple(sizes), True, min(view.nbytes, source.nbytes)
    nodes = pointing(view, source, origins)
    return (view, nodes) if nodes else None


def pointing(view: View, source: View, origins: tuple[int, ...]) -> list[Node] | None:
    """The calls that point a dynamic view at the source, and give it its sizes."""
    assert view.sizes is not None and source.sizes is not None
    dynamic = {size: Scalar(p.Int(-1)) for size in view.sizes if not isinstance(size, int)}
    nodes = []
    if sum(size in dynamic for size in view.sizes) > 1 or 0 in view.sizes:
        if not dynamic.keys() <= set(source.sizes):
            return None
        dynamic = {size: Scalar(p.Int(0), variable=True) for size in dynamic}
        for size, scalar in dynamic.items():
            nodes.append(kernel(s.SIZE_OF_DIM, source, literal(source.sizes.index(size)), scalar, origins=origins))
    sizes = tuple(Scalar(p.Int(size)) if isinstance(size, int) else dynamic[size] for size in view.sizes)
    return [*nodes, kernel(s.VIEW, source, Items(p.IntList, sizes), view, origins=origins)]
