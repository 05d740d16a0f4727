"""Execute a whole method symbolically: both arms of each branch, and one general iteration of each loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.methods import flat_instructions, members
from snugfit.ops import facts as s
from snugfit.ops.facts import Kernels
from snugfit.verifier.counted_loops import CountedLoops
from snugfit.verifier.memory import Memory, Writer, join
from snugfit.verifier.places import PlaceIndex
from snugfit.verifier.redirections import require_followable
from snugfit.verifier.roles import Call
from snugfit.verifier.step import THE_WORLD, SizedOverlap, Step, Written
from snugfit.verifier.tensors import UNDEFINED, Tensors
from snugfit.verifier.terms import SCALARS, SHAPES, Application, Carried, Content, Operand, Place, Space, Symbol, whole
from snugfit.verifier.transfers import Transfers
from snugfit.verifier.values import Values
from snugfit.verifier.xnnpack.step import UnfoldedStep

MAX_NESTING = 64


@dataclass
class Loop:
    """Loop 0 is the method being called again and again."""

    before: Memory
    after: Memory  # one iteration
    condition: Content = ()


class Trace:
    """Raises UnsupportedError for jumps that are not nested branches and loops, and for moves that it cannot follow."""

    def __init__(
        self,
        program: p.Program,
        table: Values,
        calls: list[Call | None],
        initial_data: Mapping[int, Span],
        kernels: Kernels,
    ) -> None:
        method = self.method = table.method
        self.kernels = kernels
        self.instructions, self.calls = flat_instructions(method), calls
        require_followable(method, self.instructions, calls)
        self.tensors = Tensors(program, table, self.instructions, self.calls)
        self.applications: list[Application] = []
        self.writes: list[Written] = []
        self.sized_overlaps: list[SizedOverlap] = []
        self.sliding: set[int] = set()  # the Cortex-M instructions whose result lies on an operand
        has_dma = any(str(operator) in s.DMA_STARTS for operator in method.operators)
        self._transfers = Transfers(self.tensors, calls) if has_dma else None
        self._counted = CountedLoops(method.values, self.instructions, calls, self.tensors.variables)
        self._loop_ends = defaultdict(list)
        for at, instruction in enumerate(self.instructions):
            if isinstance(instruction, p.JumpFalse) and instruction.destination <= at:
                self._loop_ends[instruction.destination].append(at)

        memory = self._enter()
        self.loops = [Loop(self.tensors.loaded(initial_data), memory)]
        self.exit = self.loops[0].after = self._run(memory, 0, len(self.instructions), 0)
        end = len(self.instructions)
        self.outputs = [self._operand(self.exit, i, end) for out in method.outputs for i in members(method.values, out)]

    @property
    def has_nodes(self) -> bool:
        return any(call and call.unfolded for call in self.calls)

    def contents(self) -> Iterator[tuple[Content, Place]]:
        """All that is written to or read from one sure place."""
        yield from ((write.content, write.places[0]) for write in self.writes if len(write.places) == 1)
        for operand in self._reads():
            if operand.content and operand.place:
                yield operand.content, operand.place

    def first_content(self, value: int) -> Content | None:
        written = (write.content for write in self.writes if write.value == value)
        return next(written, None) or next((o.content for o in self._reads() if o.value == value and o.content), None)

    def _reads(self) -> Iterator[Operand]:
        yield from (operand for application in self.applications for operand in application.operands)
        yield from self.outputs

    def _operand(self, memory: Memory, index: int, at: int) -> Operand:
        value = self.method.values[index]
        if isinstance(value, p.Tensor):
            return self.tensors.read(memory, index, value, at)
        return Operand(index, None, self.tensors.scalar(memory, index))

    def _enter(self) -> Memory:
        memory, tensors = Memory(), self.tensors
        memory.write(THE_WORLD, whole(Symbol("world", "the state of delegates at the start")))
        taken: PlaceIndex[int] = PlaceIndex()
        for number, index in enumerate(i for arg in self.method.inputs for i in members(self.method.values, arg)):
            symbol, value = Symbol(("input", number), f"input {number}"), self.method.values[index]
            if not isinstance(value, p.Tensor):
                memory.write(Place(SCALARS, index, index + 1), whole(symbol))
                continue
            memory.write(Place(SHAPES, index, index + 1), whole(Symbol(("shape", number), "an input's shape")))
            if place := tensors.home(index):
                for other in (other for other in taken.at(place) if other != index):
                    message = f"the inputs {tensors.label(other)} and {tensors.label(index)} overlap in {place}"
                    tensors.report("overlap", message, None, other, index)
                taken.add(place, index)
                memory.write(place, whole(symbol, value.nbytes))
                self.writes.append(Written(index, whole(symbol, value.nbytes), (place,)))
        return memory

    def _run(self, start_memory: Memory, start: int, stop: int, depth: int) -> Memory:
        """Run instructions [start, stop), which no jump may leave."""
        arriving: dict[int, list[Memory]] = defaultdict(list)
        memory: Memory | None = start_memory
        at = start
        while at <= stop:
            if at in arriving:
                memory = _joined(arriving.pop(at) + ([memory] if memory else []))
            if at == stop:
                break
            instruction = self.instructions[at]
            ends = [end for end in self._loop_ends[at] if end < stop] if at in self._loop_ends else None
            if not memory:
                pass
            elif depth + len(memory.path) > MAX_NESTING:
                raise UnsupportedError(f"its branches and loops nest more than {MAX_NESTING} deep")
            elif ends:
                memory, at = self._loop(memory, at, max(ends), depth), max(ends)
            elif not isinstance(instruction, p.JumpFalse):
                self._execute(memory, instruction, at, in_submodule=bool(depth or memory.path))
            elif not at < instruction.destination <= stop:
                raise UnsupportedError(f"instruction {at} jumps into or out of a loop")
            elif self._is_unconditional(instruction):
                arriving[instruction.destination].append(memory)
                memory = None
            else:
                arriving[instruction.destination].append(memory.fork(self._condition(memory, instruction, at)))
            at += 1
        if arriving or not memory:
            raise UnsupportedError("it jumps into the middle of a loop")
        return memory

    def _is_unconditional(self, jump: p.JumpFalse) -> bool:
        return jump.condition not in self.tensors.variables and self.method.values[jump.condition] == p.Bool(False)

    def _condition(self, memory: Memory, jump: p.JumpFalse, at: int) -> Content:
        operand = self._operand(memory, jump.condition, at)
        return (*(operand.content or ()), *(operand.shape or ()))

    def _execute(self, memory: Memory, instruction: p.Instruction, at: int, *, in_submodule: bool) -> None:
        if call := self.calls[at]:
            in_flight = self._transfers.ending(call, at) if self._transfers else {}
            kind = UnfoldedStep if call.unfolded else Step
            step = kind(self.tensors, memory, call, at, in_flight, in_submodule)
            for application in step.unfold() if isinstance(step, UnfoldedStep) else [step.run(self.kernels)]:
                application.order = len(self.applications)
                self.applications.append(application)
            self.writes += step.written
            if step.slides:
                self.sliding.add(at)
            for overlap in step.sized_overlaps:
                self.sized_overlaps.append(overlap._replace(result=self._operand(memory, overlap.result.value, at)))
            if self._transfers:
                self._transfers.after(memory, call, at, step.written, list(in_flight))
        elif isinstance(instruction, p.Move):
            self.tensors.point(memory, instruction.destination, instruction.source, at, move=True)
        elif isinstance(instruction, p.Free):
            memory.set_alias(instruction.value, None)
            self.tensors.redirected.add(instruction.value)

    def _loop(self, memory: Memory, head: int, end: int, depth: int) -> Memory:
        """Replace all that the body writes by symbols for what any earlier iteration left, and run it once."""
        number, jump = len(self.loops), self.instructions[end]
        assert isinstance(jump, p.JumpFalse)
        for index in self._counted.filled(end, jump):
            if isinstance(tensor := self.method.values[index], p.Tensor):
                self.tensors.write(memory, index, whole(UNDEFINED, tensor.nbytes), head, s.WRITE, False)
                memory.write(Place(SHAPES, index, index + 1), whole(UNDEFINED))
        self.loops.append(loop := Loop(memory.copy(), memory))
        carried: dict[Space, Carried] = {}
        for place, writer in self._written_by(memory, head, end):
            term = carried.setdefault(place.space, Carried(number, place.space))
            memory.write(place, whole(term, place.stop - place.start, place.start), writer)
        memory = self._run(memory, head, end, depth + 1)
        loop.after, loop.condition = memory.copy(), self._condition(memory, jump, end)
        return memory

    def _written_by(self, memory: Memory, head: int, end: int) -> list[tuple[Place, Writer | None]]:
        """Also forgets the pointers that the body assigns."""
        found: list[tuple[Place, Writer | None]] = []
        for at in range(head, end):
            instruction, call = self.instructions[at], self.calls[at]
            changed = [(instruction.destination, s.ALIAS)] if isinstance(instruction, p.Move) else []
            if call:
                changed = [use for use in call.uses(self.method.values) if use[1] not in (s.READ, s.SHAPE)]
                if call.signature.ordered:
                    found.append((THE_WORLD, None))
            for index, role in changed:
                is_tensor = isinstance(self.method.values[index], p.Tensor)
                found.append((Place(SHAPES if is_tensor else SCALARS, index, index + 1), None))
                if role == s.ALIAS:
                    memory.set_alias(index, None)
                    memory.set_moved(index, None)
                elif is_tensor:
                    writer = Writer(at, index, role != s.MODIFY)
                    found += [(place, writer) for place in self.tensors.possible_places(index)]
        return found


def _joined(memories: list[Memory]) -> Memory:
    while len(memories) > 1:
        memories.sort(key=lambda memory: len(memory.path))
        last = memories.pop()
        wanted = (*last.path[:-1], last.path[-1]._replace(holds=not last.path[-1].holds)) if last.path else None
        sibling = next((at for at, memory in enumerate(memories) if memory.path == wanted), None)
        if sibling is None:
            raise UnsupportedError("its branches are not nested")
        other = memories.pop(sibling)
        memories.append(join(last, other) if last.path[-1].holds else join(other, last))
    return memories[0]
