"""Mend the exporter's faults that need more than new offsets. Giving each cond result its own bytes needs none."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

from snugfit.errors import ProofError
from snugfit.formats import program as p
from snugfit.formats.blob import Blob, join
from snugfit.ops.facts import VIEW
from snugfit.sizes import align_up
from snugfit.verifier.findings import COND_VIEW, STATE_INDEX, Finding


@dataclass(frozen=True)
class Repaired:
    """Values keep their numbers."""

    program: p.Program
    inserted: dict[str, list[int]]  # by method: the old instruction that each new one precedes, in order
    dropped: dict[str, list[int]] = field(default_factory=dict)  # by method: those that went after that, in order

    def instruction(self, method: str, old: int) -> int:
        """Negative if it is gone."""
        number, dropped = old + bisect_right(self.inserted.get(method, []), old), self.dropped.get(method, [])
        return ~number if number in dropped else number - bisect_left(dropped, number)


def repair(program: p.Program, faults: list[Finding]) -> Repaired:
    methods = {method.name: method for method in program.methods}
    inserted = {}
    for fault in faults:
        if fault.kind == STATE_INDEX and fault.method is not None:
            program, methods[fault.method] = _own_initial_data(program, methods[fault.method], fault.values[0])
    for name, method in methods.items():
        if views := {fault.values for fault in faults if (fault.kind, fault.method) == (COND_VIEW, name)}:
            methods[name], inserted[name] = _point_views(method, sorted(views))
    return Repaired(replace(program, methods=tuple(methods.values())), inserted)


def _own_initial_data(program: p.Program, method: p.Method, index: int) -> tuple[p.Program, p.Method]:
    """Append the constant that the state was meant to equal to the table of initial states."""
    tensor = method.values[index]
    assert isinstance(tensor, p.Tensor)
    segments: list[Blob] = list(program.segments)
    tables = program.mutable_segments or ()
    if not tables or len(tables[0].offsets) < 2:
        tables = (p.Subsegments(len(segments), (0,)), *tables[1:])
        segments.append(join([]))
    table = tables[0]
    offset = align_up(segments[table.segment].size, 16)
    segments[table.segment] = join([(0, segments[table.segment]), (offset, program.constant(tensor))])
    tables = (replace(table, offsets=(*table.offsets, offset)), *tables[1:])
    values = (*method.values[:index], replace(tensor, data_index=len(table.offsets)), *method.values[index + 1 :])
    return replace(program, segments=tuple(segments), mutable_segments=tables), replace(method, values=values)


def _join_point(instructions: tuple[p.Instruction, ...], result: int) -> int:
    """Where the arms of the cond that assigns `result` meet: the first arm ends by jumping there."""
    first = next(at for at, i in enumerate(instructions) if isinstance(i, p.Move) and i.destination == result)
    return next((i.destination for i in instructions[first:] if isinstance(i, p.JumpFalse)), first + 1)


def _point_views(method: p.Method, views: list[tuple[int, ...]]) -> tuple[p.Method, list[int]]:
    if len(method.chains) != 1:
        raise ProofError(f"{method.name}: a view of a cond result cannot be repaired in a method of several chains")
    chain, values, operator = method.chains[0], list(method.values), p.Operator(*VIEW.split("."))
    operators = method.operators if operator in method.operators else (*method.operators, operator)
    additions = []
    for view, result in views:
        tensor = values[view]
        assert isinstance(tensor, p.Tensor)
        values += map(p.Int, tensor.sizes)
        values.append(p.IntList(tuple(range(len(values) - len(tensor.sizes), len(values)))))
        call = p.KernelCall(operators.index(operator), (result, len(values) - 1, view))
        additions.append((_join_point(chain.instructions, result), call))
    additions.sort(key=lambda addition: addition[0])
    positions = [position for position, _ in additions]

    def redirected(at: int, instruction: p.Instruction) -> p.Instruction:
        """A jump forward lands on what is inserted at its destination, and a loop's jump back after it."""
        if not isinstance(instruction, p.JumpFalse):
            return instruction
        old = instruction.destination
        return replace(instruction, destination=old + bisect_right(positions, old - (old > at)))

    instructions = [redirected(at, instruction) for at, instruction in enumerate(chain.instructions)]
    frames = list(chain.stacktrace or ())
    for position, call in reversed(additions):
        instructions.insert(position, call)
        frames.insert(position, ())
    chain = replace(
        chain, instructions=tuple(instructions), stacktrace=tuple(frames) if chain.stacktrace else chain.stacktrace
    )
    return replace(method, values=tuple(values), chains=(chain,), operators=operators), positions
