"""Unfold a call of a delegate, with the sizes that its arguments give.

Zero padding becomes a join with a constant, so that it is the same whether a convolution or a node before it adds it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.delegates import target_device
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.ops import facts as s
from snugfit.ops import xnnpack_facts as facts
from snugfit.verifier.rules import Ints, Unfit, require
from snugfit.verifier.values import Values
from snugfit.verifier.windows import Window, windows
from snugfit.verifier.xnnpack.recipes import Recipes, rows_of, zero_of
from snugfit.verifier.xnnpack.sizes import has_rule, result_sizes
from snugfit.verifier.xnnpack.stages import Move, Stage, Unfolded, Work

_ELEMENTS = {32: BY_NAME["float32"], 16: BY_NAME["float16"], 8: BY_NAME["int8"]}  # only their size matters
_ONLY_INSIDE = ("qdint8", "qpint8", "pfp32")
_INDEX = BY_NAME["int64"]
_JOIN = "aten::cat.out"


class _Refused(Unfit):
    """The call would fail, or read or write the wrong bytes."""


class Unfolder:
    """For one method. Calls of one delegate whose arguments look alike are unfolded once."""

    def __init__(self, program: p.Program, table: Values, *, float16_kernels: bool) -> None:
        self._program, self._table, self._float16_kernels = program, table, float16_kernels
        self._recipes: dict[int, Recipes | None] = {}
        self._known: dict[Hashable, Unfolded | str | None] = {}
        self._only_sizes: dict[tuple[int, int], int] = {}  # by delegate and node

    def of(self, call: p.DelegateCall) -> Unfolded | str | None:
        """A string says why it would go wrong. None if it is not understood."""
        key = call.delegate, *map(self._table.looks.__getitem__, call.args)
        if key not in self._known:
            self._known[key] = None
            try:
                if recipes := self._recipes_of(call.delegate):
                    args = [self._table.tensors.get(arg) for arg in call.args]
                    unfolded = _Unfolding(self._program, recipes, args).unfolded
                    self._require_one_size(call.delegate, recipes.graph, unfolded)
                    self._known[key] = unfolded
            except Unfit as error:
                self._known[key] = str(error) if isinstance(error, _Refused) else None
        return self._known[key]

    def _require_one_size(self, delegate: int, graph: x.Graph, unfolded: Unfolded) -> None:
        for at, node in enumerate(graph.nodes):
            if facts.needs_one_size(graph, node):
                require(unfolded.tensors[node.inputs[0]].is_static)
                size = unfolded.tensors[node.outputs[0]].nbytes
                if self._only_sizes.setdefault((delegate, at), size) != size:
                    raise _Refused(
                        f"gives node {at} ({node.kind}) another size than before, which overruns its workspace"
                    )

    def _recipes_of(self, number: int) -> Recipes | None:
        if number not in self._recipes:
            delegate = self._table.method.delegates[number]
            graph = understood_graph(self._program, delegate)
            self._recipes[number] = (
                Recipes(self._program, delegate, graph, float16_kernels=self._float16_kernels) if graph else None
            )
        return self._recipes[number]


def understood_graph(program: p.Program, delegate: p.Delegate) -> x.Graph | None:
    try:
        graph = graph_of(program, delegate)
    except UnsupportedError:
        return None
    is_known = graph.nodes and not graph.unknown and all(map(has_rule, graph.nodes))
    return graph if is_known and not target_device(delegate) else None


def _tensor(value: x.Value, sizes: Ints, dynamism: int = p.STATIC) -> p.Tensor:
    require(x.BITS[value.datatype] in _ELEMENTS)
    return p.Tensor(_ELEMENTS[x.BITS[value.datatype]], sizes, tuple(range(len(sizes))), dynamism=dynamism)


class _Unfolding:
    def __init__(self, program: p.Program, recipes: Recipes, args: Sequence[p.Tensor | None]) -> None:
        self._program, self._recipes, self._graph = program, recipes, recipes.graph
        self.unfolded = Unfolded()
        self._tensors, self._count = self.unfolded.tensors, len(self._graph.values)
        self._given: dict[int, p.Tensor] = {}  # for the outputs
        self._bind(args)
        for at, node in enumerate(self._graph.nodes):
            self._at, self._name = at, f"xnnpack::{node.kind}"
            self._add(node)
        self._add_unused_values()
        self.unfolded.in_place_at_one_size = pairs = frozenset(
            (written, read)
            for written, result in self.unfolded.outputs.items()
            for read, source in self.unfolded.inputs.items()
            if self._tensors[source].nbytes == self._tensors[result].nbytes
            and facts.may_run_in_place(self._graph, source, result)
        )
        self.unfolded.in_place = frozenset(
            (written, read) for written, read in pairs if self._has_all_elements(self.unfolded.inputs[read])
        )
        self._widen_outputs(args)

    def _add_unused_values(self) -> None:
        """XNNPACK could still refuse one, so each must be the original's."""
        for number, value in enumerate(self._graph.values):
            is_plain_input = value.is_input and zero_of(value) is not None
            if not (self._graph.readers[number] or number in self._graph.writers or is_plain_input):
                self.unfolded.stages.append(Stage("xnnpack::Value", None, (), (), self._recipes.of_value(value)))

    def _widen_outputs(self, args: Sequence[p.Tensor | None]) -> None:
        """After the last node, the runtime extends the 32 bits of each element of an int64 output."""
        for position, number in self.unfolded.outputs.items():
            if (given := args[position]) and given.dtype == _INDEX:
                wide = self.unfolded.outputs[position] = self._new(replace(self._tensors[number], dtype=_INDEX))
                self.unfolded.stages.append(Stage("xnnpack::Widen", None, (number,), (wide,), self._tensors[wide]))
                self.unfolded.in_place = self.unfolded.in_place_at_one_size = frozenset()

    def _has_all_elements(self, source: int) -> bool:
        """Equal bounds do not show that a dynamic operand is not the broadcast one at run time."""
        tensor = self._tensors[source]
        others = ({*self.unfolded.inputs.values(), *self.unfolded.constants}) - {source}
        return tensor.is_static or all(math.prod(self._tensors[other].sizes) == 1 for other in others)

    def _bind(self, args: Sequence[p.Tensor | None]) -> None:
        roles = [s.UNUSED] * len(args)
        for position, number in self._graph.arguments.items():
            value, tensor = self._graph.values[number], args[position] if position < len(args) else None
            if not tensor:
                raise _Refused(f"has no tensor for argument {position} of its graph")
            require(tensor.device.is_cpu and tensor.nbytes and value.datatype not in _ONLY_INSIDE)
            bits = 32 if value.is_output and tensor.dtype == _INDEX else tensor.dtype.itemsize * 8
            if bits != x.BITS[value.datatype] or len(tensor.sizes) > x.MAX_RANK:
                raise _Refused(f"has {tensor.describe()} for argument {position}, which is {value.datatype} inside")
            laid = _tensor(value, tuple(tensor.sizes[dim] for dim in tensor.dim_order), tensor.dynamism)
            if value.is_output:
                roles[position], self.unfolded.outputs[position], self._given[number] = s.WRITE, number, laid
            else:
                roles[position], self.unfolded.inputs[position], self._tensors[number] = s.READ, number, laid
        require(self._given)
        self.unfolded.roles = "".join(roles)

    def _constant(self, number: int) -> None:
        value = self._graph.values[number]
        if not value.data or number in self._tensors:
            return
        tensor = self._tensors[number] = _tensor(value, value.dims)
        span = value.data.inline if value.data.key is None else self._program.named(value.data.key)
        require(tensor.nbytes <= (span or value.data).size)
        self.unfolded.constants[number] = span.part(0, tensor.nbytes) if span else value.data.key or ""

    def _add(self, node: x.Node) -> None:
        positions = [at for at, value in enumerate(node.inputs) if not self._recipes.is_weight(node, value)]
        inputs = [node.inputs[at] for at in positions]
        for number in inputs:
            self._constant(number)
        values = tuple(self._graph.values[number] for number in (*node.inputs, *node.outputs))
        sizes = [self._tensors[n].sizes if n in inputs else self._graph.values[n].dims for n in node.inputs]
        if node.kind in ("StaticConstantPad", "GlobalAvgPooling2d"):
            require(len(values[0].dims) == len(sizes[0]))  # these count axes by the rank that is declared
        is_static = all(self._tensors[number].is_static for number in inputs)
        for output in node.outputs:
            self._tensors[output] = self._result(node, output, sizes, is_static=is_static)
        is_static &= all(self._tensors[output].is_static for output in node.outputs)
        if is_static and self._recipes.only_moves(node):
            self._add_move(node, node.outputs[0])
            return

        zero = zero_of(values[0])
        if is_static and node.kind in kinds.CONVOLUTIONS and not node.flags & x.SAME_PADDING and zero is not None:
            inputs[0] = self._padded(inputs[0], 1, node["top"], node["bottom"], zero)
            node, sizes[0] = node.with_options(top=0, bottom=0), self._tensors[inputs[0]].sizes
        recipe = self._recipes.of(self._at, is_static=is_static)
        tensors = [self._tensors[number] for number in (*inputs, *node.outputs)]
        form = recipe, rows_of(node), *((tensor.sizes, tensor.dynamism) for tensor in tensors)
        rounds = facts.may_round(x.Graph((node,), self._graph.values))
        work = Work(recipe, node, values, tuple(sizes), tuple(positions), rounds, self._recipes.only_moves(node))
        stage = Stage(self._name, self._at, tuple(inputs), node.outputs, form, is_static, work=work)
        self.unfolded.stages.append(stage)

    def _result(self, node: x.Node, output: int, operands: list[Ints], *, is_static: bool) -> p.Tensor:
        """With dynamic operands the sizes are bounds, and the runtime holds an output to what its tensor says."""
        value, given = self._graph.values[output], self._given.get(output)
        where = f"node {self._at} ({node.kind})"
        try:
            sizes = result_sizes(node, operands)
        except Unfit:
            listed = " and ".join(str(list(each)) for each in operands)
            raise (_Refused(f"gives {where} sizes that do not suit it: {listed}") if is_static else Unfit()) from None
        if (fewest := facts.fewest_rows(node)) and sizes[1] < fewest:
            raise _Refused(f"gives {where} so few rows that XNNPACK reads the wrong ones")
        if not given:
            return _tensor(value, sizes, p.STATIC if is_static else p.DYNAMIC_BOUND)
        fits = sizes == given.sizes if given.is_static else math.prod(sizes) <= math.prod(given.sizes)
        if len(sizes) != len(given.sizes) or (is_static and not fits):
            raise _Refused(f"has {list(given.sizes)} for argument {value.position}, where {where} makes {list(sizes)}")
        return given

    def _add_move(self, node: x.Node, output: int) -> None:
        source, sizes = node.inputs[0], self._tensors[output].sizes
        if node.kind in kinds.CONCATENATIONS:
            self._join(node.inputs, node["axis"], output)
            return
        if node.kind == "StaticTranspose":
            self._move("aten::permute_copy.out", source, (node["perm"],), output)
            return
        for axis, size in enumerate(sizes):
            if node.kind == "StaticConstantPad":
                zero = zero_of(self._graph.values[output])
                assert zero is not None
                source = self._padded(source, axis, node["before"][axis], node["after"][axis], zero)
            elif node.kind == "StaticSlice" and size != self._tensors[source].sizes[axis]:
                start, part = node["offsets"][axis], self._like(source, axis, size)
                source = self._move("aten::narrow_copy.out", source, (axis, start, size), part)
        self._move("aten::view_copy.out", source, (sizes,), output)

    def _new(self, tensor: p.Tensor) -> int:
        self._count += 1
        self._tensors[self._count] = tensor
        return self._count

    def _like(self, source: int, axis: int, size: int) -> int:
        tensor = self._tensors[source]
        return self._new(replace(tensor, sizes=(*tensor.sizes[:axis], size, *tensor.sizes[axis + 1 :])))

    def _padded(self, source: int, axis: int, before: int, after: int, zero: int) -> int:
        def zeros(size: int) -> list[int]:
            if not size:
                return []
            number = self._like(source, axis, size)
            self.unfolded.constants[number] = zero
            return [number]

        if not (before or after):
            return source
        padded = self._like(source, axis, before + self._tensors[source].sizes[axis] + after)
        return self._join((*zeros(before), source, *zeros(after)), axis, padded)

    def _join(self, parts: tuple[int, ...], axis: int, output: int) -> int:
        result = self._tensors[output]
        run = (0, result.nbytes) if math.prod(result.sizes[:axis]) == 1 else None
        return self._append(Move(_JOIN, (axis,), run), parts, output)

    def _move(self, operator: str, source: int, literals: tuple[object, ...], output: int) -> int:
        result = self._tensors[output]
        found = windows(operator, [self._tensors[source], *literals, result, result], [result])
        assert found
        is_run = Window.is_one_run_for(found[0], result)
        run = (found[0].offset * result.dtype.itemsize, result.nbytes) if is_run else None
        return self._append(Move(operator, literals, run), (source,), output)

    def _append(self, move: Move, inputs: tuple[int, ...], output: int) -> int:
        form = move, self._tensors[output].dtype.code, *(self._tensors[n].sizes for n in (*inputs, output))
        self.unfolded.stages.append(Stage(self._name, self._at, inputs, (output,), form, True, move))
        return output
