"""A first reading of a method: its instructions as uniform steps, and the values that have an identity."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.ir.model import Kind
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, members, operands, resolve_calls
from snugfit.ops.facts import Signature


@dataclass(slots=True)
class Line:
    """A node to be, with value numbers for arguments."""

    kind: Kind
    call: Call
    origin: int | None = None
    delegate: int = 0
    jumps_to: int | None = None  # an instruction; on a block's mark, the instruction that it precedes
    uses: list[tuple[int, int, str]] = field(default_factory=list)


def _other(kind: Kind, name: str, roles: str, args: tuple[int, ...], origin: int | None = None) -> Line:
    return Line(kind, Call(name, Signature(roles, ordered=True, aligned=kind is Kind.MARK), args), origin)


class Survey:
    def __init__(self, program: p.Program, method: p.Method) -> None:
        if len(method.chains) != 1:
            raise UnsupportedError(f"it has {len(method.chains)} chains of instructions")
        self.method, self.values = method, method.values
        self.lines = self._lines(program)
        self.variables: set[int] = set()  # scalars written at run time, or seen by the caller
        self.unique: set[int] = set()  # tensors whose entry in the value table must stay their own
        self.sources: dict[int, list[int]] = defaultdict(list)  # what each redirected tensor is pointed at
        self._moved: set[int] = set()
        for line in self.lines:
            self._note(line)
        for index, value in enumerate(self.values):
            if isinstance(value, p.Tensor):
                self._note_tensor(index, value)
        self.bases = {index: base for index in self.sources if (base := self._base(index)) is not None}
        self.pointers = self.sources.keys() - self.bases.keys()
        if any(role in (s.WRITE, s.SCRATCH) and i in self.pointers for line in self.lines for _, i, role in line.uses):
            raise UnsupportedError("it overwrites the result of a cond")

    def tensor(self, index: int) -> p.Tensor:
        value = self.values[index]
        assert isinstance(value, p.Tensor)
        return value

    def targets(self, pointer: int) -> list[int]:
        """The tensors that a pointer may turn out to be."""
        found, pending = {pointer: None}, [pointer]
        while pending:
            for source in self.sources[pending.pop()]:
                if source not in found and source in self.pointers:
                    pending.append(source)
                found[source] = None
        return [index for index in found if index not in self.pointers]

    def _lines(self, program: p.Program) -> list[Line]:
        method, instructions = self.method, self.method.chains[0].instructions
        calls = resolve_calls(program, method)
        jumps = {at: jump for at, jump in enumerate(instructions) if isinstance(jump, p.JumpFalse)}
        block_starts = {at + 1 for at in jumps} | {jump.destination for jump in jumps.values()}
        filled = defaultdict(list)
        for call in calls:
            if call and call.fills_from is not None:
                filled[call.fills_from].append(call.args[0])

        lines = [_other(Kind.MARK, "entry", s.WRITE * len(method.inputs), method.inputs)]
        for at in range(len(instructions) + 1):
            if at in filled:
                # Outside the loop, but inside any branch that leads to it.
                if any(source < at and jump.destination == at for source, jump in jumps.items()) or at - 1 in jumps:
                    lines.append(_other(Kind.MARK, "block", "", ()))
                    lines[-1].jumps_to = ~at
                lines.append(_other(Kind.MARK, "fill", s.WRITE * len(filled[at]), tuple(filled[at])))
            if at in block_starts:
                lines.append(_other(Kind.MARK, "block", "", ()))
                lines[-1].jumps_to = at
            if at < len(instructions):
                lines.append(self._line(instructions[at], calls[at], at))
                if at in jumps and jumps[at].destination > at and jumps[at].destination in filled:
                    lines[-1].jumps_to = ~jumps[at].destination
        return [*lines, _other(Kind.MARK, "exit", s.READ * len(method.outputs), method.outputs)]

    def _line(self, instruction: p.Instruction, call: Call | None, at: int) -> Line:
        if isinstance(instruction, p.Move):
            ends = (instruction.source, instruction.destination)
            kinds = {type(self.values[index]) for index in ends}
            if kinds != {p.Tensor} and not kinds <= {p.Int, p.Bool, p.Double}:
                raise UnsupportedError(f"instruction {at} moves something other than a tensor or a number")
            return _other(Kind.MOVE, "move", s.READ + s.ALIAS, ends, at)
        if isinstance(instruction, p.JumpFalse):
            line = _other(Kind.JUMP, "jump", s.READ, (instruction.condition,), at)
            line.jumps_to = instruction.destination
            return line
        if isinstance(instruction, p.Free):
            return _other(Kind.FREE, "free", s.SHAPE, (instruction.value,), at)
        assert call
        if isinstance(instruction, p.DelegateCall):
            return Line(Kind.DELEGATE, call, at, instruction.delegate)
        return Line(Kind.KERNEL, call, at)

    def _note(self, line: Line) -> None:
        line.uses = list(operands(self.values, line.call))
        exposed = line.kind in (Kind.MARK, Kind.FREE)
        for _, index, role in line.uses:
            if not isinstance(self.values[index], p.Tensor):
                if exposed or role in s.WRITES + s.ALIAS:
                    self.variables.add(index)
                continue
            if exposed or line.call.signature.opaque:
                self.unique.add(index)
            if role == s.ALIAS:
                self.sources[index].append(line.call.args[0])
                self.unique.update((index, line.call.args[0]) if line.kind is not Kind.MOVE else (index,))
                if line.kind is Kind.MOVE:
                    self._moved.add(index)
            elif role in s.WRITES and self.tensor(index).is_constant and line.kind is not Kind.MARK:
                raise UnsupportedError(f"instruction {line.origin} writes to a constant")

    def _note_tensor(self, index: int, tensor: p.Tensor) -> None:
        if tensor.dynamism == p.DYNAMIC_UNBOUND or tensor.storage_offset or tensor.layout:
            raise UnsupportedError(f"tensor {index} is unbounded, sparse or has a storage offset")
        unplanned = not tensor.allocation and not tensor.is_constant
        if unplanned or tensor.name or tensor.is_initialised or not tensor.is_static:
            self.unique.add(index)

    def _base(self, index: int) -> int | None:
        """The one tensor whose bytes a redirected tensor always names, if there is one."""
        for _ in range(len(self.sources) + 1):
            if index not in self.sources:
                return index
            if index in self._moved or len(self.sources[index]) > 1 or index in self.method.inputs:
                return None
            index = self.sources[index][0]
        return None

    def retained(self) -> list[int]:
        """Values that the caller or the chain can reach without any instruction."""
        chain = self.method.chains[0]
        named = (i for i, v in enumerate(self.values) if isinstance(v, p.Tensor) and (v.name or v.is_initialised))
        return [*named, *(index for arg in (*chain.inputs, *chain.outputs) for index in members(self.values, arg))]
