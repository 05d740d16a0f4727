"""Convert each input and output that can be, and say why the others stay floats."""

from __future__ import annotations

from dataclasses import dataclass, replace

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.constants import ConstantPool
from snugfit.formats.quantized_io import QuantizedTensor, with_record
from snugfit.ir.lift import lift
from snugfit.ir.model import View
from snugfit.narrowing.int8_io.region import DEQUANTIZE, QUANTIZE, Left, Region, Regions
from snugfit.narrowing.int8_io.rewrite import Rewrite
from snugfit.ops.facts import is_float
from snugfit.ops.sharing import shared_state_bytes


@dataclass(frozen=True)
class Converted:
    """Values keep their numbers. `program` is the one that was given if nothing changed."""

    program: p.Program
    dropped: dict[str, list[int]]  # by method, the instructions that are gone, in order
    left: tuple[str, ...]


def convert_io(program: p.Program) -> Converted:
    converters = [_Converter(program, method) for method in program.methods]
    left = tuple(reason for converter in converters for reason in converter.run())
    if not (tensors := [tensor for converter in converters for tensor in converter.tensors]):
        return Converted(program, {}, left)
    converted = with_record(replace(program, methods=tuple(each.method for each in converters)), tensors)
    return Converted(converted, {each.method.name: sorted(each.dropped) for each in converters}, left)


class _Converter:
    def __init__(self, program: p.Program, method: p.Method) -> None:
        self._program, self.method = program, method
        self._numbers = list(range(method.instruction_count))  # that each instruction had
        self._found: Regions | None = None
        self.tensors: list[QuantizedTensor] = []
        self.dropped: list[int] = []

    def run(self) -> list[str]:
        left: list[str] = []
        if not self._numbers:  # it only states a constant
            return left
        has_any = any(str(operator) in QUANTIZE + DEQUANTIZE for operator in self.method.operators)
        for kind, convert in (("input", self._convert_input), ("output", self._convert_output)):
            for position in range(len(self._listed(kind))):
                tensor = self.method.values[self._listed(kind)[position]]
                if not isinstance(tensor, p.Tensor) or not is_float(tensor):
                    continue
                try:
                    if not has_any:
                        raise Left("the method has no per-tensor quantize or dequantize that snugfit knows")
                    convert(position)
                except (Left, UnsupportedError) as reason:
                    left.append(f"{self.method.name}: {kind}:{position} stays {tensor.dtype}, because {reason}")
        return left

    def _listed(self, kind: str) -> tuple[int, ...]:
        return self.method.inputs if kind == "input" else self.method.outputs

    def _regions(self) -> Regions:
        if self._found is None:
            program = self._program
            graph = lift(program, self.method, ConstantPool(program), shared_bytes=shared_state_bytes(program))
            self._found = Regions(program, self.method, graph, self._numbers)
        return self._found

    def _convert_input(self, position: int) -> None:
        regions = self._regions()
        view = regions.graph.inputs[position]
        assert isinstance(view, View)
        if sum(other.storage is view.storage for other, _, _ in regions.graph.nodes[0].operands) > 1:
            raise Left("it is given twice")
        self._convert(regions.of_input(view), "input", [position])

    def _convert_output(self, position: int) -> None:
        regions = self._regions()
        for node in (node for node in regions.graph.nodes if node.name in DEQUANTIZE and len(node.results) == 1):
            if position in (region := regions.of_dequantize(node)).outputs:
                return self._convert(region, "output", region.outputs)
        view = regions.graph.outputs[position]
        assert isinstance(view, View)
        writers = regions.writers(view.storage)
        calls = [node for node in writers if node.origins]
        raise Left(f"it comes from {regions.describe(calls[-1])}" if calls else "no dequantize writes it")

    def _convert(self, region: Region, kind: str, positions: list[int]) -> None:
        regions, shares_state = self._regions(), bool(shared_state_bytes(self._program))
        found = regions.quantization(region)
        rewrite = Rewrite(self.method, regions, region, found.dtype, shares_state=shares_state)
        self.method, self._found = rewrite.of_input() if kind == "input" else rewrite.of_output(), None
        for at in sorted((link.node.origins[0] for link in region.links), reverse=True):
            self.dropped.append(self._numbers.pop(at))
        for position in positions:
            tensor = self.method.values[self._listed(kind)[position]]
            assert isinstance(tensor, p.Tensor)
            fields = found._asdict()
            fields.update(dtype=found.dtype.name, shape=tensor.sizes, dim_order=tensor.dim_order)
            self.tensors.append(QuantizedTensor(self.method.name, kind, position, **fields))
