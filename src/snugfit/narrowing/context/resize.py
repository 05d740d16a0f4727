"""Write a new length into every tensor, argument and delegate that has the context axis. Nothing moves."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from snugfit.formats import program as p
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.narrowing.context.survey import Survey
from snugfit.verifier.context.steps import Step

_SIZE_OPTIONS = {"view_copy": "shape", "window": "sizes"}


def resized(program: p.Program, survey: Survey, tokens: int) -> p.Program:
    """Its constants and initial state still have their old data."""
    by_method: list[dict[int, set[int]]] = [defaultdict(set) for _ in program.methods]
    for at, value, axis in survey.shortened(tokens):
        by_method[at][value].add(axis)
    pool = DelegatePool(program)
    methods = [_Resizing(survey, at, dict(axes), tokens).method(pool) for at, axes in enumerate(by_method)]
    return pool.store(replace(program, methods=tuple(methods)))


class _Resizing:
    def __init__(self, survey: Survey, at: int, shortened: dict[int, set[int]], tokens: int) -> None:
        self._steps, self._axes, self._shortened, self._tokens = survey.methods[at], survey.axes[at], shortened, tokens
        self._values = list(self._steps.method.values)

    def method(self, pool: DelegatePool) -> p.Method:
        method = self._steps.method
        if not self._shortened or len(method.chains) != 1:
            return method
        for value in (value for value in self._shortened if value >= 0):
            tensor = self._steps.tensors[value]
            self._values[value] = replace(tensor, sizes=self._sizes(value, tensor.sizes))
        instructions = list(method.chains[0].instructions)
        nodes = {at: list(graph.nodes) for at, (graph, _) in self._steps.graphs.items()}
        for step, axes in zip(self._steps.steps, self._axes, strict=True):
            for axis in axes:
                if axis.length_at and any(at in self._shortened.get(value, ()) for value, at in axis.dims):
                    if step.node is None:
                        instructions[step.at] = self._call(instructions[step.at], *axis.length_at)
                    else:
                        nodes[step.at][step.node] = self._node(nodes[step.at][step.node], step, axis.length_at[1])
        delegates: dict[tuple[int, p.Delegate], int] = {}
        for at, call in enumerate(instructions):
            if isinstance(call, p.DelegateCall):
                delegate = method.delegates[call.delegate]
                if at in nodes and (graph := self._graph(at, nodes[at])):
                    delegate = replace(pool.delegate(graph), compile_specs=delegate.compile_specs)
                instructions[at] = replace(
                    call, delegate=delegates.setdefault((call.delegate, delegate), len(delegates))
                )
        return replace(
            method,
            values=tuple(self._values),
            chains=(replace(method.chains[0], instructions=tuple(instructions)),),
            delegates=tuple(delegate for _, delegate in delegates),
        )

    def _sizes(self, value: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
        axes = self._shortened.get(value, ())
        return tuple(min(size, self._tokens) if axis in axes else size for axis, size in enumerate(sizes))

    def _add(self, value: p.Value) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _length(self, spelt: int) -> int:
        return spelt if self._values[spelt] == p.Int(-1) else self._add(p.Int(self._tokens))

    def _call(self, call: p.Instruction, position: int, item: int | None) -> p.Instruction:
        assert isinstance(call, p.KernelCall)
        old = call.args[position]
        if item is not None and isinstance(sizes := self._values[old], p.IntList):
            new = self._add(p.IntList((*sizes.items[:item], self._length(sizes.items[item]), *sizes.items[item + 1 :])))
        else:
            new = self._length(old)
        return replace(call, args=(*call.args[:position], new, *call.args[position + 1 :]))

    def _node(self, node: x.Node, step: Step, item: int | None) -> x.Node:
        option = _SIZE_OPTIONS[step.name]
        sizes = tuple(self._tokens if size and at == item else size for at, size in enumerate(node[option]))
        return node.with_options(**{option: sizes})

    def _graph(self, at: int, nodes: list[x.Node]) -> x.Graph | None:
        """None if it stays as it is. XNNPACK makes room for the dims that values declare, so those shrink too."""
        graph, numbers = self._steps.graphs[at]
        if self._shortened.keys().isdisjoint(numbers):
            return None
        values = (
            value if value.data else replace(value, dims=self._sizes(number, value.dims))
            for value, number in zip(graph.values, numbers, strict=True)
        )
        return x.Graph(tuple(nodes), tuple(values))
