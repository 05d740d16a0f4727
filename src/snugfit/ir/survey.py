"""A first reading of a method: its instructions as uniform steps, and the values that have an identity."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions, members
from snugfit.ir.model import Kind
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, resolve_calls
from snugfit.ops.facts import Signature

_EXPOSING = (Kind.MARK, Kind.FREE)
_TENSOR_LISTS = (p.TensorList, p.OptionalTensorList)


@dataclass(slots=True)
class Line:
    """A node to be, with value numbers for arguments."""

    kind: Kind
    call: Call
    origin: int | None = None
    delegate: int = 0
    jumps_to: int | None = None  # an instruction; on a block's mark, the instruction that it precedes
    uses: list[tuple[int, str]] = field(default_factory=list)  # each tensor among the arguments, and its role


def _other(kind: Kind, name: str, roles: str, args: tuple[int, ...], origin: int | None = None) -> Line:
    return Line(kind, Call(name, Signature(roles, ordered=True, aligned=kind is Kind.MARK), args), origin)


class Survey:
    """`obstacle` says why the method cannot be rewritten, though its bytes can be followed."""

    def __init__(self, program: p.Program, method: p.Method, opened: Container[int] = ()) -> None:
        """The delegate calls at the `opened` instructions are understood."""
        self._opened = opened
        self.method, self.values = method, method.values
        self.tensors = {index: value for index, value in enumerate(self.values) if isinstance(value, p.Tensor)}
        self.lines = self._lines(program)
        mark = Kind.MARK
        self.blocks = {line.jumps_to: at for at, line in enumerate(self.lines) if line.kind is mark}
        self.obstacle = None if len(method.chains) == 1 else f"it has {len(method.chains)} chains of instructions"
        self.variables: set[int] = set()  # scalars written at run time, or seen by the caller
        self.unique: set[int] = set()  # tensors whose entry in the value table must stay their own
        self.sources: dict[int, list[int]] = defaultdict(list)  # what each redirected tensor is pointed at
        self._moved: set[int] = set()
        for line in self.lines:
            self._note(line)
        for index, tensor in self.tensors.items():
            self._note_tensor(index, tensor)
        self.bases = {index: base for index in self.sources if (base := self._base(index)) is not None}
        self.pointers = self.sources.keys() - self.bases.keys()
        uses = (use for line in self.lines for use in line.uses) if self.pointers else ()
        if any(role in (s.WRITE, s.SCRATCH) and index in self.pointers for index, role in uses):
            raise UnsupportedError("it overwrites the result of a cond")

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
        method, instructions = self.method, flat_instructions(self.method)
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
        if call and isinstance(instruction, p.KernelCall):
            return Line(Kind.KERNEL, call, at)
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
        assert call and isinstance(instruction, p.DelegateCall)
        if at in self._opened:
            call = replace(call, signature=Signature(call.signature.roles))
        return Line(Kind.DELEGATE, call, at, instruction.delegate)

    def _note(self, line: Line) -> None:
        call, values, tensors, uses = line.call, self.values, self.tensors, line.uses
        exposed = line.kind in _EXPOSING
        for arg, role in zip(call.args, call.signature.roles, strict=True):
            if role == s.UNUSED or (role == s.ALIAS and arg == call.args[0]):
                continue
            if arg in tensors:
                uses.append((arg, role))
            elif exposed or role != s.READ or isinstance(values[arg], _TENSOR_LISTS):
                is_set = exposed or (role in s.WRITES + s.ALIAS and not isinstance(values[arg], p.IntList))
                for index in members(values, arg):
                    if index in tensors:
                        uses.append((index, role))
                    elif is_set and isinstance(values[index], p.Int | p.Bool | p.Double):
                        self.variables.add(index)
        if exposed or call.signature.opaque:
            self.unique.update(index for index, _ in uses)
            self.unique.update(index for index in call.in_flight if index in tensors)
        for at, (index, role) in enumerate(uses):
            if role == s.ALIAS:
                self.sources[index].append(call.args[0])
                self.unique.update((index, call.args[0]) if line.kind is not Kind.MOVE else (index,))
                if line.kind is Kind.MOVE:
                    self._moved.add(index)
            elif role in s.WRITES and tensors[index].is_constant:
                if role == s.MODIFY:
                    uses[at] = (index, s.READ)
                elif line.kind is not Kind.MARK:
                    self.obstacle = self.obstacle or f"instruction {line.origin} writes to a constant"

    def _note_tensor(self, index: int, tensor: p.Tensor) -> None:
        if tensor.dynamism == p.DYNAMIC_UNBOUND or tensor.storage_offset or tensor.layout:
            self.obstacle = self.obstacle or f"tensor {index} is unbounded, sparse or has a storage offset"
        if _is_reachable(tensor) or not (tensor.allocation or tensor.is_constant) or not tensor.is_static:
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
        listed = (arg for chain in self.method.chains for arg in (*chain.inputs, *chain.outputs))
        named = [index for index in sorted(self.unique & self.tensors.keys()) if _is_reachable(self.tensors[index])]
        return named + [index for arg in listed for index in members(self.values, arg)]


def _is_reachable(tensor: p.Tensor) -> bool:
    return bool(tensor.name or tensor.is_initialised)
