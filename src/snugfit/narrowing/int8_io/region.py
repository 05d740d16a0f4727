"""Find the floats between an input and its quantizes, or between a dequantize and its outputs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from snugfit.dtypes import DType
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions
from snugfit.formats.quantized_io import RANGES
from snugfit.ir.model import Arg, Graph, Home, Kind, Node, Scalar, Storage, View
from snugfit.ops import facts as s

QUANTIZE, DEQUANTIZE = (
    (
        f"cortex_m::{way}_per_tensor.out",
        f"quantized_decomposed::{way}_per_tensor.out",
        f"quantized_decomposed::{way}_per_tensor.Tensor_out",
    )
    for way in ("quantize", "dequantize")
)
# Each element of the result is one of the first argument's, so these work on integers just as well.
_MOVES = (
    *(f"aten::{name}_copy.out" for name in ("alias", "detach", "expand", "permute", "t", "unsqueeze", "view")),
    "aten::clone.out",
    "aten::select_copy.int_out",
    "aten::slice_copy.Tensor_out",
    "aten::squeeze_copy.dim_out",
    "aten::squeeze_copy.dims_out",
    "aten::transpose_copy.int_out",
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
    s.VIEW,
)
_SIZES = (s.SIZE_OF_DIM, "aten::sym_numel")
_REPLANNED = "in a program that was planned before; start from the exporter's file"


class Left(Exception):
    """Why an input or output stays as it is."""


class Quantization(NamedTuple):
    dtype: DType
    scale: float
    zero_point: int
    quant_min: int
    quant_max: int


class Link(NamedTuple):
    """A quantize or a dequantize."""

    node: Node
    real: View
    integer: View


@dataclass
class Region:
    """Storages that hold the same floats, moved about."""

    storages: list[Storage]
    links: list[Link] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    has_moves: bool = False
    obstacle: str | None = None


class Regions:
    """`numbers` has each instruction's number in the original, for messages."""

    def __init__(self, program: p.Program, method: p.Method, graph: Graph, numbers: Sequence[int]) -> None:
        self._program, self.graph, self._numbers = program, graph, numbers
        self.users: dict[Storage, dict[Node, None]] = defaultdict(dict)
        self._homes: dict[int | None, set[Storage]] = defaultdict(set)
        self._pointed_at: set[Storage] = set()
        for node in graph.nodes:
            for view, _, _ in node.operands:
                self.users[view.storage][node] = None
                self._homes[view.origin].add(view.storage)
                self._pointed_at.update(target.storage for target in view.targets)
        jumps = ((at, step) for at, step in enumerate(flat_instructions(method)) if isinstance(step, p.JumpFalse))
        self._branches = [range(min(at, jump.destination), max(at, jump.destination)) for at, jump in jumps]

    def describe(self, node: Node) -> str:
        return f"instruction {self._numbers[node.origins[0]]} ({node.name})" if node.origins else "the caller"

    def of_input(self, view: View) -> Region:
        return self._spread(Region([view.storage]), self.graph.nodes[0])

    def of_dequantize(self, node: Node) -> Region:
        link = Link(node, node.results[0], node.operands[0].view)
        return self._spread(Region([link.real.storage], [link]), node)

    def writers(self, storage: Storage) -> list[Node]:
        users = self.users[storage]
        return [
            node for node in users if any(v.storage is storage and role in s.WRITES for v, role, _ in node.operands)
        ]

    def _spread(self, region: Region, source: Node) -> Region:
        is_input, seen = source is self.graph.nodes[0], {source}
        for storage in region.storages:  # which grows
            for node in (node for node in self.users[storage] if node not in seen):
                seen.add(node)
                first = node.args[0] if node.args else None
                reads_it = isinstance(first, View) and first.storage is storage
                if node is self.graph.nodes[-1] and not is_input:
                    self._note_outputs(region, node)
                    seen.remove(node)
                elif node is self.graph.nodes[-1]:
                    region.obstacle = region.obstacle or "it is also an output"
                elif reads_it and node.name in _SIZES:
                    pass
                elif reads_it and is_input and node.name in QUANTIZE and len(node.results) == 1:
                    region.links.append(Link(node, node.operands[0].view, node.results[0]))
                elif reads_it and _only_moves(node):
                    region.has_moves |= node.name != s.VIEW
                    region.storages += [view.storage for view in node.results if view.storage not in region.storages]
                    if self._is_conditional(node):
                        region.obstacle = f"{self.describe(node)} is inside a branch or a loop"
                else:
                    region.obstacle = region.obstacle or f"{self.describe(node)} uses the floats"
        return region

    def _note_outputs(self, region: Region, exit: Node) -> None:
        for view, _, position in exit.operands:
            if view.storage in region.storages and position not in region.outputs:
                region.outputs.append(position)
                if exit.args[position] is not view:
                    region.obstacle = "it is in a list of tensors"

    def _is_conditional(self, node: Node) -> bool:
        return any(node.origins[0] in branch for branch in self._branches)

    def quantization(self, region: Region) -> Quantization:
        """Raise Left unless the region can hold integers."""
        if region.obstacle:
            raise Left(region.obstacle)
        found = {self._of_link(link) for link in region.links}
        if len(found) != 1:
            raise Left("it is quantized in several ways" if found else "nothing quantizes it")
        [quantization] = found
        if region.has_moves and quantization.dtype.name == "uint16":
            raise Left("it is rearranged by a kernel that may not take uint16")
        for storage in region.storages:
            self._require_movable(storage)
            extents = {(view.offset, view.nbytes if view.is_plain else 0, view.tensor.dtype) for view in storage.views}
            if len({(offset, dtype) for offset, _, dtype in extents}) > 1 or len({n for _, n, _ in extents if n}) > 1:
                raise Left(f"it is used in parts, as {_REPLANNED}")
            if len(self.writers(storage)) > 1:
                raise Left(f"its bytes are written twice, as {_REPLANNED}")
        return quantization

    def _require_movable(self, storage: Storage) -> None:
        is_state = storage.persistent and storage.home is Home.ARENA
        if is_state or storage.shared or any(view.tensor.name or view.tensor.is_initialised for view in storage.views):
            raise Left("it shares its bytes with state")
        if storage.home not in (Home.ARENA, Home.CALLER) or storage in self._pointed_at or storage.sealed:
            raise Left("its data is a constant, or passes through a branch or a loop")
        if not storage.device.is_cpu:
            raise Left(f"it is on {storage.device}")
        if any(node.kind in (Kind.MOVE, Kind.FREE) for node in self.users[storage]):
            raise Left("an instruction moves or frees it")
        if any(len(self._homes[view.origin]) > 1 for view in storage.views):
            raise Left(f"one value stands for several tensors, as {_REPLANNED}")

    def _of_link(self, link: Link) -> Quantization:
        node, real, integer = link.node, link.real.tensor, link.integer.tensor
        if self._is_conditional(node):
            raise Left(f"{self.describe(node)} is inside a branch or a loop")
        if integer.dtype.name not in RANGES or not real.dtype.name.startswith("float"):
            raise Left(f"{self.describe(node)} converts between {real.dtype} and {integer.dtype}")
        if (real.sizes, real.dim_order, real.dynamism) != (integer.sizes, integer.dim_order, integer.dynamism):
            raise Left(f"{self.describe(node)} changes the shape or the dim order")
        if not real.nbytes:
            raise Left("it is empty")
        self._require_movable(link.integer.storage)
        scale, zero_point, low, high, code = map(self._number, node.args[1:6])
        if not isinstance(scale, float) or not (
            isinstance(zero_point, int) and isinstance(low, int) and isinstance(high, int)
        ):
            raise Left(f"the scale or the zero point of {self.describe(node)} is not a constant in this file")
        least, most = RANGES[integer.dtype.name]
        if not (0 < scale < math.inf and least <= low <= high <= most and code == integer.dtype.code):
            raise Left(f"{self.describe(node)} has a scale, a range or a type that makes no sense")
        return Quantization(integer.dtype, scale, zero_point, low, high)

    def _number(self, arg: Arg) -> float | None:
        if isinstance(arg, Scalar):
            return arg.value.value if isinstance(arg.value, p.Int | p.Double) and not arg.variable else None
        if not isinstance(arg, View) or arg.storage.home is not Home.FILE or not arg.is_plain:
            return None
        if math.prod(arg.tensor.sizes) != 1 or arg.tensor.dtype.name not in ("float64", "int64"):
            return None
        number: float = np.frombuffer(self._program.constant(arg.tensor).read(), arg.tensor.dtype.name).item()
        return number


def _only_moves(node: Node) -> bool:
    if node.name not in _MOVES or node.signature.opaque or len(node.operands) != 2:
        return False
    return node.operands[0].view.tensor.dtype == node.operands[1].view.tensor.dtype
