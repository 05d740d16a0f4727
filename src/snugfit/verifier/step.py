"""Execute one call symbolically."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from snugfit.formats.delegates import target_device
from snugfit.ops import facts as s
from snugfit.verifier.cortex_m import overlap
from snugfit.verifier.findings import ARGUMENTS, DMA_RESULT, Finding
from snugfit.verifier.forms import Form
from snugfit.verifier.layout import ALIGNMENT
from snugfit.verifier.memory import Memory, Writer
from snugfit.verifier.places import PlaceIndex
from snugfit.verifier.roles import Call
from snugfit.verifier.tensors import UNDEFINED, Tensors
from snugfit.verifier.terms import (
    SCALARS,
    SHAPES,
    WORLD,
    Application,
    Content,
    Operand,
    Place,
    Result,
    Stored,
    is_constant,
    parts,
    size_of,
    whole,
)
from snugfit.verifier.uniform import reduce_uniform_choices

THE_WORLD = Place(WORLD, 0, 1)


@dataclass(slots=True)
class Written:
    value: int
    content: Content
    places: tuple[Place, ...]
    was_read: bool = False


class SizedOverlap(NamedTuple):
    """A result on an operand, which is a fault unless the two have as many elements at run time."""

    finding: Finding
    operand: Operand
    result: Operand


class Step:
    """`in_flight` are the tensors that a transfer uses until this call, each with what it is taken to hold."""

    def __init__(
        self,
        tensors: Tensors,
        memory: Memory,
        call: Call,
        at: int,
        in_flight: Mapping[int, Content | None],
        in_submodule: bool,
    ) -> None:
        self._tensors, self._memory, self._call, self._at = tensors, memory, call, at
        self._in_submodule = in_submodule
        self._form: Form = tensors.form_of(call, in_flight)
        self._operands: list[Operand] = []
        self._places: list[tuple[Place, ...]] = []  # everywhere that each operand's bytes may be
        self._args = self._read(in_flight)
        self.written: list[Written] = []
        self.sized_overlaps: list[SizedOverlap] = []
        self.slides = False  # its result lies on an operand, where only the order of a Cortex-M kernel's loops can tell

    def _read(self, in_flight: Mapping[int, Content | None]) -> list[Any]:
        tensors, call, form = self._tensors, self._call, self._form
        named, args = call.args, form.described.copy()
        for position, _ in form.lists:
            named += tensors.values[call.args[position]].items  # type: ignore[union-attr]
        if in_flight:
            named += tuple(in_flight)
        for at, position, role in form.slots:
            operand, places = tensors.use(self._memory, named[at], self._at, role)
            if in_flight and position == len(call.args):
                operand.content = in_flight[operand.value] or operand.content
            if call.name == s.COPY_INTO and operand.tensor and not operand.tensor.is_static:
                # It fills the shape that it finds.
                operand.shape = tensors.shape(self._memory, operand.value, operand.tensor)
            args[at] = operand
            self._operands.append(operand)
            self._places.append(places)
        for position, members in form.lists:
            args[position] = tuple(args[members])
        del args[len(call.args) :]
        return args

    def run(self, kernels: s.Kernels) -> Application:
        call, form, operands, signature = self._call, self._form, self._operands, self._call.signature
        copied = self._copied() if form.only_moves else None
        if form.is_refused:
            problem = "of a type that its kernel does not take" if form.is_mistyped else "that its kernel would refuse"
            self._report(ARGUMENTS, f"has arguments {problem}", *(operand.value for operand in operands))
        if call.refusal:
            self._report(ARGUMENTS, call.refusal, *call.args)
        overlaps = self._check_overlaps(
            self._as_awaited() if call.name == s.DMA_WAIT else self._places, copied, kernels
        )

        key = (*form.key, overlaps, call.instance) if signature.opaque else form.key
        application = Application(call.name, self._at, self._args, key, operands)
        application.kinds, application.is_refused = form.kinds, form.is_refused
        application.is_static, application.only_moves = form.is_static, form.only_moves
        application.changes = form.changes
        if signature.aligned:
            application.loose = self._loose()
        if call.delegate is not None:
            application.is_delegate = True
            application.device = target_device(self._tensors.method.delegates[call.delegate])
        if signature.ordered:
            application.world = self._memory.read(THE_WORLD)
            self._memory.write(THE_WORLD, whole(Result(application, WORLD)))
        application.is_constant = form.can_be_evaluated and all_constant(operands)
        if signature.rigid:
            self._check_placement(copied)
            copied = None
        self._store(application, copied)
        reduce_uniform_choices(application)
        return application

    def _report(self, kind: str, what: str, *values: int) -> None:
        self._tensors.report(kind, self._message(what), self._at, *values)

    def _message(self, what: str) -> str:
        return f"instruction {self._at} ({self._call.name}) {what}"

    def _as_awaited(self) -> list[tuple[Place, ...]]:
        """A wait's result is its operand. If the exporter laid it apart, read it as it was meant."""
        places = self._places
        at = next((at for at, slot in enumerate(self._form.slots) if slot.role == s.MODIFY), 0)
        if self._call.guessed or len(places[0]) != 1 or len(places[at]) != 1 or places[0][0].overlaps(places[at][0]):
            return places
        self._report(DMA_RESULT, "moves nothing, but its result is not where its data is", self._operands[at].value)
        self._operands[at].content = self._args[0].content
        return [*places[:at], places[0], *places[at + 1 :]]

    def _copied(self) -> list[Content] | None:
        """What each result holds, if the call only copies whole runs of bytes."""
        if self._form.runs:
            return parts(self._args[self._form.source].content, self._form.runs)
        if self._form.is_concatenation:
            return [tuple(piece for operand in self._args[0] for piece in operand.content)]
        return None

    def _loose(self) -> dict[int, int]:
        """A constant counts from the start of the file, which is aligned wherever it is loaded."""
        loose = {}
        for slot, (operand, places) in enumerate(zip(self._operands, self._places, strict=True)):
            if operand.tensor and operand.tensor.nbytes:
                offsets = [place.start for place in places]
                for offset in offsets or [
                    at for term, at, _ in (operand.content or ())[:1] if isinstance(term, Stored)
                ]:
                    if offset % ALIGNMENT:
                        loose[slot] = offset
        return loose

    def _check_placement(self, copied: list[Content] | None) -> None:
        result = self._args[-2]
        if copied is not None and _coalesced(copied[0]) != result.content:
            self._report("placement", "moves nothing, but its result is not where its data is", result.value)

    def _check_overlaps(
        self, places: list[tuple[Place, ...]], copied: list[Content] | None, kernels: s.Kernels
    ) -> Hashable:
        """Report unsafe overlaps. Return those of an opaque call, whose meaning may depend on them."""
        tensors, slots, pattern = self._tensors, self._form.slots, []
        library = kernels.library
        for (first, second), (a, b) in _clashes(self._form.writes, places).items():
            role, other_role = slots[first].role, slots[second].role
            written, other = self._operands[first].value, self._operands[second].value
            if self._call.signature.opaque and role == s.MODIFY:
                pattern.append((first, second, a.start - b.start))
            elif other_role in s.READS and tensors.is_cond_result(self._memory, other, self._at):
                writer = Writer(self._at, written, self._in_submodule and role != s.MODIFY)
                tensors.report_overwrite(writer, other, self._at)
            elif self._may_slide(first, second):
                self.slides = True
                name, args, position = self._call.name, self._form.described, slots[second].position
                if not overlap.is_safe(name, args[: slots[first].at + 1], position, b.start - a.start, kernels.cpu):
                    what = self._overlap(written, a, other, b) + overlap.why_not(kernels.cpu)
                    self._report("overlap", what, *sorted((written, other)))
            elif not (
                a == b and (role, other_role) == (s.WRITE, s.READ) and self._is_safe(first, second, copied, library)
            ):
                what = self._overlap(written, a, other, b) + f"that is not known to be safe with {library} kernels"
                values = tuple(sorted((written, other)))
                is_exact = a == b and (role, other_role) == (s.WRITE, s.READ)
                if is_exact and self._is_safe(first, second, copied, library, same_sizes=True):
                    finding = Finding("overlap", tensors.method.name, self._message(what), self._at, values)
                    self.sized_overlaps.append(SizedOverlap(finding, self._operands[second], self._operands[first]))
                else:
                    self._report("overlap", what, *values)
        return tuple(pattern)

    def _overlap(self, written: int, place: Place, other: int, other_place: Place) -> str:
        label = self._tensors.label
        return f"writes {label(written)} to {place}, over its operand {label(other)} in {other_place}; "

    def _may_slide(self, first: int, second: int) -> bool:
        written, read = self._form.slots[first], self._form.slots[second]
        return (
            read.at in overlap.SLIDES_OVER.get(self._call.name, ())
            and (written.role, read.role) == (s.WRITE, s.READ)
            and written.at == written.position
            and self._form.is_static
            and len(self._places[first]) == len(self._places[second]) == 1
        )

    def _is_safe(
        self, first: int, second: int, copied: list[Content] | None, kernels: str, *, same_sizes: bool = False
    ) -> bool:
        slots, result, operand = self._form.slots, self._operands[first], self._operands[second]
        if not result.tensor or not operand.tensor or any(slot.role == s.WRITE for slot in slots[:first]):
            return False
        if copied and len(copied) == 1 and copied[0] == operand.content:
            return True  # a copy onto itself
        uses = zip(slots, self._operands, strict=True)
        others = [o.tensor for slot, o in uses if slot.role == s.READ and o.tensor and o.value != operand.value]
        signature, position = self._call.signature, slots[second].position
        return s.may_overwrite(
            signature, position, operand.tensor, result.tensor, others, kernels, same_sizes=same_sizes
        )

    def _store(self, application: Application, copied: list[Content] | None) -> None:
        memory, tensors = self._memory, self._tensors
        for slot in self._form.changes:
            role, operand = self._form.slots[slot].role, self._operands[slot]
            index, tensor = operand.value, operand.tensor
            if not tensor:
                memory.write(Place(SCALARS, index, index + 1), whole(Result(application, slot)))
                continue
            if not (self._form.is_static or tensor.is_static):
                transferred = copied and self._args[0].shape
                memory.write(Place(SHAPES, index, index + 1), transferred or whole(Result(application, (SHAPES, slot))))
            if role == s.ALIAS:
                tensors.point(memory, index, self._call.args[0], self._at, move=False)
                continue
            if role == s.SCRATCH:
                content = whole(UNDEFINED, tensor.nbytes)
            elif copied:
                content = copied[len(self.written)]
            else:
                application.results.append(Result(application, slot, tensor))
                content = whole(application.results[-1], tensor.nbytes)
            tensors.write(memory, index, content, self._at, role, self._in_submodule)
            self.written.append(Written(index, content, self._places[slot], operand.content is not None))


def all_constant(operands: Iterable[Operand]) -> bool:
    for operand in operands:
        for term, _, _ in operand.content or ():
            if not is_constant(term):
                return False
    return True


def _clashes(writes: list[int], places: list[tuple[Place, ...]]) -> dict[tuple[int, int], tuple[Place, Place]]:
    """For each written operand and each other that it may overlap, the first two places that do."""
    index = PlaceIndex((place, n) for n, own in enumerate(places) for place in own) if len(writes) > 2 else None
    found: dict[tuple[int, int], tuple[Place, Place]] = {}
    for first in writes:
        for a in places[first]:
            for second in sorted(index.at(a)) if index else range(len(places)):
                for b in places[second]:
                    if a.start < b.stop and b.start < a.stop and first != second and a.overlaps(b):
                        found.setdefault((first, second), (a, b))
    return found


def _coalesced(content: Content) -> Content:
    memory, place = Memory(), Place(0, 0, size_of(content))
    memory.write(place, content)
    return memory.read(place)
