"""What a range of a unit's result needs of its inputs. A piece is a call of the same delegate on smaller tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from snugfit.formats.program import Tensor
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import Node, Shape
from snugfit.formats.xnnpack.shapes import shapes_of
from snugfit.ops.cut_rule import Follow, NamedCut, with_size
from snugfit.ops.xnnpack.bands import ROWS, band_of
from snugfit.ops.xnnpack.unit import Unit
from snugfit.ops.xnnpack_facts import PRODUCTS, needs_one_size

INPUTS = ("input", "second", "third")
_PRODUCT_ROWS = 32  # with fewer in a call, its time goes into reading the weights, or packing the other operand

# For each operand of a node, its axis that runs with the result's; None if every piece needs all of it.
_Axes = Sequence[int | None]


def _broadcast(axis: int, result: Shape, operand: Shape) -> int | None:
    own = axis - len(result) + len(operand)
    return own if own >= 0 and operand[own] > 1 else None


def _each_element(_: Node, axis: int, result: Shape, *operands: Shape) -> _Axes | None:
    return [_broadcast(axis, result, operand) for operand in operands]


def _each_row(_: Node, axis: int, result: Shape, *operands: Shape) -> _Axes | None:
    return [axis, *(None for _ in operands[1:])] if axis < len(result) - 1 else None


def _each_image(node: Node, axis: int, result: Shape, *operands: Shape) -> _Axes | None:
    """A 1x1 convolution has pixels for rows."""
    is_pointwise = node.kind in kinds.CONVOLUTIONS and all(
        (node[f"kernel_{side}"], node[f"stride_{side}"], node[before], node[after]) == (1, 1, 0, 0)
        for side, before, after in (("height", "top", "bottom"), ("width", "left", "right"))
    )
    fits = len(operands[0]) == 4 and (axis == 0 or (axis == ROWS and is_pointwise))
    return [axis, *(None for _ in operands[1:])] if fits else None


def _product(_: Node, axis: int, result: Shape, left: Shape, right: Shape) -> _Axes | None:
    if axis < len(result) - 2:
        return [_broadcast(axis, result, left), _broadcast(axis, result, right)]
    return [len(left) - 2, None] if axis == len(result) - 2 else None


def _padded(node: Node, axis: int, *_: Shape) -> _Axes | None:
    return None if node["before"][axis] or node["after"][axis] else [axis]


def _joined(node: Node, axis: int, _: Shape, *parts: Shape) -> _Axes | None:
    return None if axis == node["axis"] else [axis] * len(parts)


_RULES: dict[str, Callable[..., _Axes | None]] = {
    **dict.fromkeys(kinds.UNARY | kinds.BINARY, _each_element),
    **dict.fromkeys(("Softmax", "FullyConnected"), _each_row),
    **dict.fromkeys(kinds.CONVOLUTIONS | kinds.POOLS, _each_image),
    **dict.fromkeys(("ConvTranspose2d", "GlobalAvgPooling2d", "StaticResizeBilinear2D"), _each_image),
    **dict.fromkeys(kinds.CONCATENATIONS, _joined),
    "BatchMatrixMultiply": _product,
    "StaticConstantPad": _padded,
    "StaticTranspose": lambda node, axis, *_: [node["perm"][axis]],
}


def cut_unit(axis: int, unit: Unit, tensors: Sequence[Tensor]) -> NamedCut | None:
    """For a unit with one result. Its follows are under the names of `INPUTS`, or of their list."""
    graph, [output] = unit.graph, unit.outputs
    if any(needs_one_size(graph, node) for node in graph.nodes):
        return None
    shapes = shapes_of(graph, dict(enumerate(tensor.sizes for tensor in tensors)))
    if unit.main.kind == "StaticSlice" and len(graph.nodes) == 1:
        return _of_slice(axis, unit) if shapes[output][axis] == tensors[0].sizes[axis] else None
    axes: dict[int, int | None] = {output: axis}
    cut = None
    for at, node in reversed(list(enumerate(graph.nodes))):
        [made] = node.outputs
        if made not in axes:
            continue  # a pad that a band has taken in
        own = axes[made]
        if own is not None and not _is_quantized_apart(graph.values[made], shapes[made], own):
            return None
        rule, operands = _RULES.get(node.kind), [shapes[number] for number in node.inputs]
        found = [None] * len(operands) if own is None else rule and rule(node, own, shapes[made], *operands)
        if found is None:
            cut = band_of(unit, at, shapes) if own == ROWS and len(unit.inputs) == 1 and not cut else None
            if not cut:
                return None
        elif any(axes.setdefault(number, its) != its for number, its in zip(node.inputs, found, strict=True)):
            return None
    if any(value.data and axes.get(number) is not None for number, value in enumerate(graph.values)):
        return None
    follows = {at: Follow(its) for at, number in enumerate(unit.inputs) if (its := axes.get(number)) is not None}
    if cut and unit.inputs[0] in axes:
        return None  # it is also read beside the window
    cut = cut or NamedCut(_by_name(unit, follows))
    return _priced(cut, unit, axis, shapes) if cut.follows else None


def _of_slice(axis: int, unit: Unit) -> NamedCut:
    """Along an axis that it takes whole. Its node holds its sizes, so each size of piece has a node of its own."""

    def resized(rows: int) -> Unit:
        return unit.with_nodes({0: unit.main.with_options(sizes=with_size(unit.main["sizes"], axis, rows))})

    return NamedCut({"input": Follow(axis)}, literals=lambda rows, _: {"unit": resized(rows)})


def _by_name(unit: Unit, follows: dict[int, Follow]) -> dict[str, Follow]:
    if unit.main.kind in kinds.CONCATENATIONS:
        alike = len(follows) == len(unit.inputs) and len(set(follows.values())) == 1
        return {"tensors": follows[0]} if alike else {}
    return {INPUTS[at]: follow for at, follow in follows.items()}


def _is_quantized_apart(value: x.Value, shape: Shape, axis: int) -> bool:
    """Do the rows along this axis each have their scale without a look at the others?"""
    if isinstance(value.quantization, x.PerToken):
        return axis < len(shape) - value.quantization.nonbatch_dims
    return not isinstance(value.quantization, x.PerChannel | x.PerGroup)


def _priced(cut: NamedCut, unit: Unit, axis: int, shapes: list[Shape]) -> NamedCut:
    main, result = unit.main, shapes[unit.outputs[0]]
    if any(node.kind in ("Minimum", "Maximum") for node in unit.graph.nodes):
        cut = replace(cut, multiple=math.lcm(cut.multiple, 2))  # given one row, it may swap its operands
    if main.kind not in PRODUCTS:
        return cut
    is_window = main.kind not in ("FullyConnected", "BatchMatrixMultiply")
    work = math.prod(shapes[main.inputs[1]]) // result[-1] if is_window else shapes[main.inputs[0]][-1]
    is_per_matrix = main.kind == "BatchMatrixMultiply"
    rows = math.prod(result[axis + 1 : -1]) * (1 if is_per_matrix else math.prod(result[:axis]))
    return replace(cut, work=work, fewest_rows=max(cut.fewest_rows, -(-_PRODUCT_ROWS // rows)))
