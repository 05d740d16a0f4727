"""A method as one list of steps, with its XNNPACK nodes among them, and who wrote the bytes that each reads."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions, members
from snugfit.formats.xnnpack import graph as x
from snugfit.ranges import RangeMap
from snugfit.verifier.rules import Unfit
from snugfit.verifier.xnnpack.sizes import result_sizes
from snugfit.verifier.xnnpack.unfolding import understood_graph

VIEW, RETURN, DELEGATE = "et_view", "return", "a delegate that cannot be read"
_STOCK = ("aten", "executorch_prim", "dim_order_ops", "quantized_decomposed", "llama")
_MODIFIED = {"update_cache": (1,), "update_cache_with_indices": (1,), "sdpa_with_kv_cache": (3, 4)}
_SPLITS = ("aten::split_copy", "aten::split_with_sizes_copy", "aten::unbind_copy")  # their `out` is one list
_FLOATS = {"fp32": "float32", "fp16": "float16"}
_ARITHMETIC = {
    "Multiply": "mul",
    "Div": "div",
    "Subtract": "sub",
    "Tanh": "tanh",
    "Copy": "clone",
    "Convert": "copy_as",
}


class Refused(UnsupportedError):
    """Why a context cannot be shortened."""


WRONG_FORM = (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError)  # from a rule, for such a call


@contextlib.contextmanager
def refusing_wrong_forms() -> Iterator[None]:
    """The rules go by an operator's name, and a file can give it any arguments."""
    try:
        yield
    except WRONG_FORM as error:
        raise Refused("a call has arguments that its operator does not take") from error


@dataclass(frozen=True)
class Ref:
    """A tensor, or a number that is worked out at run time."""

    value: int


class Place(NamedTuple):
    space: tuple[str, int]
    start: int
    stop: int


@dataclass
class Step:
    """`args` holds a Ref, a literal or a tuple of them for each argument. Nodes take the form of their operators."""

    at: int
    name: str
    args: tuple[Any, ...]
    results: tuple[int, ...]
    node: int | None = None  # within the delegate
    modified: tuple[int, ...] = ()
    writers: dict[int, list[int]] = field(default_factory=dict)  # of any byte of each operand
    origins: dict[int, int] = field(default_factory=dict)  # for an operand whose bytes are all one earlier value's

    def __str__(self) -> str:
        return "an output" if self.name == RETURN else f"instruction {self.at} ({self.name})"


def refs(args: Iterable[Any]) -> Iterator[int]:
    for arg in args:
        if isinstance(arg, Ref):
            yield arg.value
        elif isinstance(arg, tuple):
            yield from refs(arg)


class Steps:
    """Values within delegates have negative numbers."""

    @refusing_wrong_forms()
    def __init__(self, program: p.Program, method: p.Method) -> None:
        self.program, self.method = program, method
        self.tensors = {index: v for index, v in enumerate(method.values) if isinstance(v, p.Tensor)}
        self.steps: list[Step] = []
        self.graphs: dict[int, tuple[x.Graph, list[int]]] = {}  # by instruction, with the number here of each value
        self.state: set[int] = set()  # read before anything wrote it
        self._inner_count = 0
        self._roots: dict[int, int] = {}
        self._written: dict[tuple[str, int], RangeMap[int]] = defaultdict(RangeMap)
        instructions = flat_instructions(method)
        self.is_straight = not any(isinstance(each, p.JumpFalse | p.Move) for each in instructions)
        self._computed = {*method.inputs, *(i.args[-1] for i in instructions if isinstance(i, p.KernelCall) and i.args)}
        for index in method.inputs:
            self._write(index)
        for at, instruction in enumerate(instructions):
            if isinstance(instruction, p.KernelCall):
                self._add(self._kernel(at, instruction))
            elif isinstance(instruction, p.DelegateCall):
                for step in self._delegate(at, instruction):
                    self._add(step)
        self._add(Step(len(instructions), RETURN, tuple(map(self._resolved, method.outputs)), ()))

    def place(self, value: int) -> Place:
        root = self._roots.get(value, value)
        tensor = self.tensors[root]
        if at := tensor.allocation:
            return Place(("arena", at.mem_id), at.offset, at.offset + tensor.nbytes)
        return Place(("own", root), 0, tensor.nbytes)

    def _resolved(self, index: int) -> Any:
        value = self.method.values[index] if index >= 0 else p.Null()
        if isinstance(value, p.IndexList):
            return tuple(map(self._resolved, value.items))
        return Ref(index) if isinstance(value, p.Tensor) or index in self._computed else getattr(value, "value", None)

    def _kernel(self, at: int, call: p.KernelCall) -> Step:
        operator, values = self.method.operators[call.operator], self.method.values
        space, _, name = operator.name.partition("::")
        results = members(values, call.args[-1]) if call.args else ()
        given = list(call.args[:-1])
        if "out" in operator.overload and len(given) > len(results) and tuple(given[-len(results) :]) == results:
            del given[-len(results) :]
        elif operator.name in _SPLITS and len(given) > 1 and members(values, given[-1]) == results:
            del given[-1]
        args = tuple(map(self._resolved, given))
        if space not in _STOCK:
            return Step(at, operator.name, args, results, modified=tuple(refs(args)))
        modified = refs(args[position] for position in _MODIFIED.get(name, ()) if position < len(args))
        if space == "executorch_prim" and name not in (VIEW, "et_copy_index"):
            name = f"scalar {name}"
        return Step(at, name, args, results, modified=tuple(modified))

    def _delegate(self, at: int, call: p.DelegateCall) -> list[Step]:
        graph = understood_graph(self.program, self.method.delegates[call.delegate])
        if graph and (numbers := self._numbered(graph, call)):
            self.graphs[at] = graph, numbers
            return [_node_step(at, index, graph, numbers) for index in range(len(graph.nodes))]
        args = tuple(map(self._resolved, call.args))
        return [Step(at, DELEGATE, args, (), modified=tuple(refs(args)))]

    def _numbered(self, graph: x.Graph, call: p.DelegateCall) -> list[int] | None:
        """None if the delegate does not see its arguments as the method declares them."""
        given = [self.tensors.get(arg) for arg in call.args]
        if any(position >= len(given) for position in graph.arguments):
            return None
        tensors = [tensor for tensor in given if tensor and is_row_major(tensor)]
        if len(tensors) < len(given):
            return None
        sizes = [value.dims if value.position is None else tensors[value.position].sizes for value in graph.values]
        static = [value.position is None or tensors[value.position].is_static for value in graph.values]
        for node in graph.nodes:
            try:
                found = result_sizes(node, [sizes[value] for value in node.inputs])
            except Unfit:
                return None
            for value in node.outputs:
                if graph.values[value].position is not None and found != sizes[value]:
                    return None
                sizes[value], static[value] = found, all(static[operand] for operand in node.inputs)
        first = -1 - self._inner_count
        self._inner_count += len(graph.values)
        numbers = [first - n if v.position is None else call.args[v.position] for n, v in enumerate(graph.values)]
        for number, inner, shape, is_static in zip(numbers, graph.values, sizes, static, strict=True):
            if number < 0:
                dtype = BY_NAME[_FLOATS.get(inner.datatype, "uint8")]
                dynamism = p.STATIC if is_static else p.DYNAMIC_BOUND
                self.tensors[number] = p.Tensor(dtype, shape, tuple(range(len(shape))), dynamism=dynamism)
        return numbers

    def _add(self, step: Step) -> None:
        for value in refs(step.args):
            if value in self.tensors:
                self._read(step, value)
        if step.name == VIEW and step.writers and step.results:
            source = step.args[0].value
            self._roots[step.results[0]] = self._roots.get(source, source)
        else:
            for value in (*step.modified, *step.results):
                self._write(value)
        self.steps.append(step)

    def _read(self, step: Step, value: int) -> None:
        place, root = self.place(value), self._roots.get(value, value)
        written = self._written[place.space]
        for start, stop in written.gaps(place.start, place.stop):
            written.assign(start, stop, root)
            if self.tensors[root].allocation:
                self.state.add(root)
        writers = step.writers[value] = [writer for _, _, writer in written.within(place.start, place.stop)]
        if len(writers) == 1 and self.place(writers[0]) == place:
            wrote, reads = self.tensors[writers[0]], self.tensors[root]
            if writers[0] in (root, value) or (wrote.is_static and reads.is_static and wrote.dtype == reads.dtype):
                step.origins[value] = writers[0]

    def _write(self, value: int) -> None:
        if value in self.tensors:
            place = self.place(value)
            self._written[place.space].assign(place.start, place.stop, value)


def is_row_major(tensor: p.Tensor) -> bool:
    return tensor.dim_order == tuple(range(len(tensor.sizes)))


def _node_step(at: int, index: int, graph: x.Graph, numbers: list[int]) -> Step:
    node = graph.nodes[index]
    name, args = f"XNNPACK's {node.kind}", tuple[Any, ...](Ref(numbers[value]) for value in node.inputs)
    if not node.limits and all(graph.values[value].datatype in _FLOATS for value in (*node.inputs, *node.outputs)):
        if node.kind == "StaticReshape":
            name, args = "view_copy", (*args, tuple(size or -1 for size in node["shape"]))
        elif node.kind == "StaticTranspose":
            name, args = "permute_copy", (*args, tuple(node["perm"]))
        elif node.kind == "StaticSlice":
            name, args = "window", (*args, tuple(node["offsets"]), tuple(size or -1 for size in node["sizes"]))
        elif node.kind == "Softmax":
            name, args = "_softmax", (*args, -1)
        elif node.kind == "Add":
            name, args = "add", (*args, 1)
        elif node.kind == "BatchMatrixMultiply":
            name = "bmm_transposed" if node.flags & x.TRANSPOSED_WEIGHTS else "bmm"
        else:
            name = _ARITHMETIC.get(node.kind, name)
    return Step(at, name, args, tuple(numbers[value] for value in node.outputs), index)
