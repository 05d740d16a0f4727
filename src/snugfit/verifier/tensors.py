"""Read and write a method's values in symbolic memory, noticing what goes wrong on the way."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.ops import facts as s
from snugfit.verifier import findings
from snugfit.verifier.findings import Finding
from snugfit.verifier.forms import Form
from snugfit.verifier.memory import Memory, Pointer, Writer
from snugfit.verifier.roles import Call
from snugfit.verifier.terms import (
    INSIDE,
    SCALARS,
    SHAPES,
    Content,
    Operand,
    Place,
    Stored,
    Symbol,
    part,
    size_of,
    whole,
)
from snugfit.verifier.values import Values, literal_key, looks_of

UNDEFINED = Symbol("undefined", "undefined bytes")
_UNTOUCHED = Symbol("untouched", "bytes that nothing has written")


def _symbol(key: Hashable, description: str, size: int = 1) -> Content:
    return whole(Symbol(key, description), size)


def _resized(content: Content, size: int) -> Content:
    """A view's upper bound need not be its base's; only the shorter stretch can be in use."""
    held = size_of(content)
    return content if held == size else part(content, 0, size) + whole(UNDEFINED, max(size - held, 0))


class Tensors:
    def __init__(
        self, program: p.Program, table: Values, instructions: Sequence[p.Instruction], calls: Sequence[Call | None]
    ) -> None:
        self.program, self.method, self.values = program, table.method, table.method.values
        self._tensors, self._homes = table.tensors, table.homes
        self.findings: dict[Hashable, Finding] = {}
        self._files: dict[int, Stored] = {}
        self._forms: dict[Hashable, Form] = {}
        self._sources: dict[int, list[int]] = defaultdict(list)
        assigned = list(self.method.inputs)
        for instruction, call in zip(instructions, calls, strict=True):
            if isinstance(instruction, p.Move):
                self._sources[instruction.destination].append(instruction.source)
                assigned.append(instruction.destination)
            elif call and (call.guessed or call.signature.roles[-1:] != s.UNUSED):  # any other sets only tensors
                for index, role in call.uses(self.values):
                    if role == s.ALIAS:
                        self._sources[index].append(call.args[0])
                    elif role != s.READ:
                        assigned.append(index)
        # How often each scalar is set.
        self.variables = Counter(index for index in assigned if index not in self._tensors)
        self._looks = looks_of(self.values, self.variables) if self.variables else None  # tells them from literals
        self.redirected = set(self._sources)

    def form_of(self, call: Call, in_flight: Collection[int]) -> Form:
        if in_flight or call.look is None:
            return Form(call, tuple(in_flight), self.values, self.variables)
        key = (call.look, *map(self._looks.__getitem__, call.args)) if self._looks else call.look
        if not (form := self._forms.get(key)):
            form = self._forms[key] = Form(call, (), self.values, self.variables)
        return form

    def report(self, kind: str, message: str, instruction: int | None, *values: int) -> None:
        self.findings.setdefault((kind, values), Finding(kind, self.method.name, message, instruction, values))

    def label(self, index: int) -> str:
        if index == INSIDE:
            return "a value within the delegate"
        value = self.values[index]
        return f"value {index} ({value.describe()})" if isinstance(value, p.Tensor) else f"value {index}"

    def home(self, index: int) -> Place | None:
        """Where the file says that a tensor is. None for a constant, or for one that has no memory."""
        return self._homes.get(index)

    def possible_places(self, index: int) -> list[Place]:
        """Where a tensor may be on any path, once moves and views have pointed it."""
        reached, pending = {index}, [index]
        while pending:
            fresh = set(self._sources.get(pending.pop(), ())) - reached
            reached |= fresh
            pending += fresh
        return [place for i in sorted(reached) if i not in self._sources and (place := self.home(i))]

    def stored(self, span: Span) -> Content:
        return whole(self._files.setdefault(id(span.source), Stored(span.source)), span.size, span.start)

    def constant(self, tensor: p.Tensor) -> Content:
        if tensor.is_external:
            return _symbol(("external", tensor.name), f"the external weight {tensor.name!r}", tensor.nbytes)
        return self.stored(self.program.constant(tensor))

    def loaded(self, initial_data: Mapping[int, Span]) -> Memory:
        """Memory as loading leaves it."""
        memory = Memory()
        for mem_id in self.method.mem_ids:
            size = self.method.arena_sizes[mem_id]
            memory.write(Place(mem_id, 0, size), whole(_UNTOUCHED, size))
        for index in self.variables:
            memory.write(Place(SCALARS, index, index + 1), _symbol(literal_key(self.values[index]), "a literal"))
        for index, value in self._tensors.items():
            if not value.is_static:
                memory.write(Place(SHAPES, index, index + 1), _symbol(value.sizes, "a fixed shape"))
            if value.is_initialised and (place := self.home(index)):
                span = initial_data.get(index)
                known = self.constant(value) if value.is_external else span and self.stored(span)
                memory.write(place, known or _symbol(object(), "unknown initial data", value.nbytes))
        return memory

    def scalar(self, memory: Memory, index: int) -> Content:
        if index in self.variables:
            return memory.read(Place(SCALARS, index, index + 1))
        return _symbol(literal_key(self.values[index]), "a literal")

    def shape(self, memory: Memory, index: int, tensor: p.Tensor) -> Content:
        if index in memory.moved and (shape := memory.moved[index].shape):
            return shape
        if tensor.is_static:
            return _symbol(tensor.sizes, "a fixed shape")
        return memory.read(Place(SHAPES, index, index + 1))

    def _pointer(self, memory: Memory, index: int, at: int) -> Pointer | None:
        """The pointer that a use of this value goes through, if any."""
        if index in self.redirected:
            pointer = memory.moved.get(index) or memory.aliases.get(index)
            if not pointer:
                message = f"instruction {at} uses {self.label(index)}, which is not assigned on every path to it"
                self.report("unassigned", message, at, index)
            return pointer or Pointer((), ())
        tensor = self.values[index]
        if memory.vacant and isinstance(tensor, p.Tensor) and (place := self.home(index)):
            result = memory.vacant.get((place, tensor.dtype.code))
            if result in memory.moved:
                message = (
                    f"instruction {at} reads {self.label(index)}, a view of the cond result {self.label(result)}, "
                    f"from {place}, which nothing writes (a fault of the exporter)"
                )
                self.report(findings.COND_VIEW, message, at, index, result)
                return replace(memory.moved[result], shape=None)
        return None

    def is_cond_result(self, memory: Memory, index: int, at: int) -> bool:
        """Or a view of one."""
        pointer = self._pointer(memory, index, at)
        return bool(pointer and pointer.places and pointer.content is not None)

    def places(self, memory: Memory, index: int, at: int, role: str) -> tuple[Place, ...]:
        """Everywhere that a tensor may be."""
        if (role in s.READS or index in self.redirected) and (pointer := self._pointer(memory, index, at)):
            return pointer.places
        place = self._homes.get(index)
        return (place,) if place else ()

    def use(self, memory: Memory, index: int, at: int, role: str) -> tuple[Operand, tuple[Place, ...]]:
        """A call's operand, and everywhere that the bytes which it touches may be."""
        tensor, home = self._tensors.get(index), self._homes.get(index)
        if not tensor:
            return Operand(index, None, self.scalar(memory, index) if role in s.READS else None), ()
        if tensor.dynamism == p.STATIC and index not in self.redirected:  # nearly all are
            if home and role == s.WRITE:
                return Operand(index, tensor, None), (home,)
            if home and role == s.READ and not memory.vacant:
                return Operand(index, tensor, memory.read(home), None, home), (home,)
            if role == s.READ and tensor.is_constant:
                return Operand(index, tensor, self.constant(tensor)), ()
        operand = self.read(memory, index, tensor, at, role)
        return operand, () if role in (s.SHAPE, s.ALIAS) else self.places(memory, index, at, role)

    def read(self, memory: Memory, index: int, tensor: p.Tensor, at: int, role: str = s.READ) -> Operand:
        dynamic = not tensor.is_static and role not in (s.WRITE, s.SCRATCH, s.ALIAS)
        shape = self.shape(memory, index, tensor) if dynamic else None
        if role not in s.READS:
            return Operand(index, tensor, None, shape)
        if pointer := self._pointer(memory, index, at):
            content = _resized(self._follow(memory, pointer, index, at), tensor.nbytes)
            return Operand(index, tensor, content, shape, pointer.places[0] if pointer.places else None)
        if tensor.is_constant:
            return Operand(index, tensor, self.constant(tensor), shape)
        if place := self.home(index):
            return Operand(index, tensor, memory.read(place), shape, place)
        self._require_memory(index, tensor, at)
        return Operand(index, tensor, whole(UNDEFINED, tensor.nbytes), shape)

    def _follow(self, memory: Memory, pointer: Pointer, index: int, at: int) -> Content:
        if pointer.content is None:
            return memory.read(pointer.places[0])
        if writer := pointer.damage:
            self.report_overwrite(writer, index, at)
        return pointer.content

    def report_overwrite(self, writer: Writer, index: int, at: int) -> None:
        message = (
            f"instruction {writer.instruction} writes {self.label(writer.value)} over the cond result "
            f"{self.label(index)}, which instruction {at} still reads"
        )
        if writer.in_submodule:
            self.report(findings.COND_OVERWRITE, message + " (a fault of the exporter)", at, index, writer.value)
        else:
            self.report("overwrite", message, at, index, writer.value)

    def _require_memory(self, index: int, tensor: p.Tensor, at: int) -> None:
        if tensor.nbytes:
            what = "a constant" if tensor.is_constant else "without memory"
            self.report(
                "no-memory", f"instruction {at} uses the bytes of {self.label(index)}, which is {what}", at, index
            )

    def write(self, memory: Memory, index: int, content: Content, at: int, role: str, in_submodule: bool) -> None:
        home = self._homes.get(index)
        if home and not (memory.moved or memory.vacant or index in self.redirected):  # as nearly always
            memory.write(home, content)
            return
        writer = Writer(at, index, in_submodule and role != s.MODIFY)
        places = self.places(memory, index, at, role)
        if index in memory.moved:
            # Which source it lands on depends on the path, so no other name may be trusted to see it.
            pointer = replace(memory.moved[index], content=content)
            for place in places:
                memory.write(
                    place, _symbol(object(), "bytes written through a cond result", place.stop - place.start), writer
                )
            memory.set_moved(index, pointer)
        elif places:
            memory.write(places[0], part(content, 0, places[0].stop - places[0].start), writer)
        elif index not in memory.aliases or role != s.MODIFY:
            self._require_memory(index, self._tensors[index], at)

    def point(self, memory: Memory, index: int, source: int, at: int, *, move: bool) -> None:
        """Make the value `index` name the bytes of `source`."""
        tensor, base = self.values[index], self.values[source]
        if not isinstance(tensor, p.Tensor) or not isinstance(base, p.Tensor):
            memory.write(Place(SCALARS, index, index + 1), self.scalar(memory, source))
            return
        pointer = self._pointer(memory, source, at)
        if not pointer:
            place = self.home(source)
            pointer = Pointer((place,)) if place else Pointer((), self.read(memory, source, base, at).content)
        places = tuple(place._replace(stop=min(place.stop, place.start + tensor.nbytes)) for place in pointer.places)
        if not move and (pointer.content is None or not places):
            memory.set_alias(index, Pointer(places, pointer.content))
            memory.set_moved(index, None)
            return
        content = _resized(self._follow(memory, pointer, source, at), tensor.nbytes)
        memory.set_moved(index, Pointer(places, content, self.shape(memory, source, base) if move else None))
        slot = self.home(index)
        # A planned file gives a result that is an output the place of one of its sources.
        if move and slot and tensor.allocation and not any(map(slot.overlaps, self.possible_places(index))):
            memory.set_vacant((slot, tensor.dtype.code), index)
