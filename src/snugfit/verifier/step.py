"""Execute one call symbolically."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from snugfit.formats import program as p
from snugfit.formats.delegates import target_device
from snugfit.ops import facts as s
from snugfit.ops.calls import Call
from snugfit.ops.facts import may_overwrite
from snugfit.verifier.arguments import is_mistyped, is_refused, is_transfer_within_host, kind_of
from snugfit.verifier.arrays import described, has_rule
from snugfit.verifier.findings import ARGUMENTS, DMA_RESULT
from snugfit.verifier.layout import ALIGNMENT
from snugfit.verifier.memory import Memory, Writer
from snugfit.verifier.tensors import UNDEFINED, Tensors, literal_key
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
    part,
    whole,
)
from snugfit.verifier.uniform import reduce_uniform_choices
from snugfit.verifier.windows import IDENTITIES, JOINS, Window, joined_axis, rearranges, windows

THE_WORLD = Place(WORLD, 0, 1)


class Step:
    def __init__(self, tensors: Tensors, memory: Memory, call: Call, at: int, *, in_submodule: bool) -> None:
        self._tensors, self._memory, self._call, self._at = tensors, memory, call, at
        self._in_submodule = in_submodule
        self._uses: list[tuple[int, str, Operand]] = []  # position and role
        self._form: list[Hashable] = [call.name, call.signature.roles]
        self._only_moves = False
        self._args = [
            self._arg(n, arg, role) for n, (arg, role) in enumerate(zip(call.args, call.signature.roles, strict=True))
        ]
        for index in call.in_flight:
            self._arg(len(call.args), index, s.READ)
        self.written: list[tuple[Operand, Content, tuple[Place, ...]]] = []

    def _arg(self, position: int, index: int, role: str) -> Any:
        if role == s.UNUSED or (role == s.ALIAS and index == self._call.args[0]):
            return None
        tensors = self._tensors
        value = tensors.values[index] if index >= 0 else p.Null()
        if isinstance(value, p.Tensor):
            self._form.append((value.dtype.code, value.sizes, value.dim_order, value.dynamism))
            role = s.READ if role == s.MODIFY and value.is_constant else role
            operand = tensors.read(self._memory, index, value, self._at, role)
            if self._call.name == s.COPY_INTO and not value.is_static:
                operand.shape = tensors.shape(self._memory, index, value)  # it fills the shape that it finds
        elif isinstance(value, p.IndexList):
            self._form.append((type(value).__name__, len(value.items)))
            inner = s.READ if isinstance(value, p.IntList) else role
            return tuple([self._arg(position, item, inner) for item in value.items])
        elif index in tensors.variables and isinstance(value, p.Int | p.Bool | p.Double):
            self._form.append(None)
            operand = Operand(index, None, tensors.scalar(self._memory, index) if role in s.READS else None)
        else:
            self._form.append(literal_key(value))
            return getattr(value, "value", None)
        self._uses.append((position, role, operand))
        return operand

    def run(self, kernels: str, delegate: int | None) -> Application:
        call, memory, tensors = self._call, self._memory, self._tensors
        used = [operand for _, _, operand in self._uses]
        fixed = all(operand.tensor and operand.tensor.is_static for operand in used) and not call.guessed
        mistyped = is_mistyped(call, tensors.values)
        copied = self._copied() if (fixed or call.name in s.TRANSFERS) and not mistyped else None
        refused = mistyped or self._is_refused(fixed)
        if refused:
            problem = "of a type that its kernel does not take" if mistyped else "that its kernel would refuse"
            message = f"instruction {self._at} ({call.name}) has arguments {problem}"
            tensors.report(ARGUMENTS, message, self._at, *(operand.value for operand in used))
        places = [
            tensors.places(memory, o.value, self._at, role) if o.tensor and role not in (s.SHAPE, s.ALIAS) else ()
            for _, role, o in self._uses
        ]
        overlaps = self._check_overlaps(
            self._as_awaited(places) if call.name == s.DMA_WAIT else places, copied, kernels
        )

        application = Application(call.name, self._at, self._args, (*self._form, overlaps, delegate), used)
        application.kinds = tuple(kind_of(tensors.values, index) for index in call.args[:-1])
        application.is_refused = refused
        if call.signature.aligned:
            application.loose = self._loose(places)
        if delegate is not None:
            application.is_delegate, application.device = True, target_device(tensors.method.delegates[delegate])
        if call.signature.ordered:
            application.world = memory.read(THE_WORLD)
            memory.write(THE_WORLD, whole(Result(application, WORLD)))
        elif fixed and set(call.signature.roles) <= set("romx"):
            application.is_constant = (self._only_moves or has_rule(call.name)) and all(
                is_constant(term) for operand in used for term, _, _ in operand.content or ()
            )
        application.is_static = fixed and not call.signature.ordered
        application.only_moves = self._only_moves or (fixed and call.name == s.VIEW)
        if call.signature.rigid:
            self._check_placement(copied)
            copied = None
        self._store(application, copied, places)
        reduce_uniform_choices(application)
        return application

    def read_as_sent(self, sent: Mapping[int, Content]) -> None:
        """Take the sources of transfers, by value, to hold what they held when their transfers began."""
        for position, _, operand in self._uses:
            if position == len(self._call.args):
                operand.content = sent.get(operand.value, operand.content)

    def _as_awaited(self, places: list[tuple[Place, ...]]) -> list[tuple[Place, ...]]:
        """A wait's result is its operand. If the exporter laid it apart, read it as it was meant."""
        at = next((at for at, (_, role, _) in enumerate(self._uses) if role == s.MODIFY), 0)
        if self._call.guessed or len(places[0]) != 1 or len(places[at]) != 1 or places[0][0].overlaps(places[at][0]):
            return places
        result = self._uses[at][2]
        message = f"instruction {self._at} ({s.DMA_WAIT}) moves nothing, but its result is not where its data is"
        self._tensors.report(DMA_RESULT, message, self._at, result.value)
        result.content = self._args[0].content
        return [*places[:at], places[0], *places[at + 1 :]]

    def _copied(self) -> list[Content] | None:
        """What each result holds, if the call only copies whole runs of bytes."""
        name = self._call.name
        results = [o.tensor for _, role, o in self._uses if role in (s.WRITE, s.MODIFY) and o.tensor]
        args = described(self._args)
        if found := windows(name, args, results):
            self._only_moves = True
            if all(map(Window.is_one_run_for, found, results)):
                content = self._args[IDENTITIES.get(name, 0)].content
                return [
                    part(content, w.offset * r.dtype.itemsize, r.nbytes) for w, r in zip(found, results, strict=True)
                ]
        elif name in JOINS and (axis := joined_axis(name, args)) is not None:
            self._only_moves = True
            if all(size == 1 for size in results[0].sizes[:axis]):
                return [tuple(piece for operand in self._args[0] for piece in operand.content)]
        return None

    def _is_refused(self, fixed: bool) -> bool:
        name = self._call.name
        if not (name in JOINS or name == s.VIEW or rearranges(name)):
            return False
        args = described(self._args)
        results = [o.tensor for _, role, o in self._uses if role in (s.WRITE, s.MODIFY) and o.tensor]
        return is_transfer_within_host(name, args) or (fixed and is_refused(name, args, results))

    def _loose(self, places: list[tuple[Place, ...]]) -> dict[int, int]:
        """A constant counts from the start of the file, which is aligned wherever it is loaded."""
        loose = {}
        for slot, (_, _, operand) in enumerate(self._uses):
            if operand.tensor and operand.tensor.nbytes:
                stored = [at for term, at, _ in (operand.content or ())[:1] if isinstance(term, Stored)]
                for offset in [place.start for place in places[slot]] or stored:
                    if offset % ALIGNMENT:
                        loose[slot] = offset
        return loose

    def _check_placement(self, copied: list[Content] | None) -> None:
        result = self._args[-2]
        if copied is not None and _coalesced(copied[0]) != result.content:
            message = (
                f"instruction {self._at} ({self._call.name}) moves nothing, but its result is not where its data is"
            )
            self._tensors.report("placement", message, self._at, result.value)

    def _check_overlaps(self, places: list[tuple[Place, ...]], copied: list[Content] | None, kernels: str) -> Hashable:
        """Report unsafe overlaps. Return those of an opaque call, whose meaning may depend on them."""
        signature, uses = self._call.signature, self._uses
        pattern = []
        for first, (_, role, written) in enumerate(uses):
            if role not in s.WRITES:
                continue
            for second, (_, other_role, other) in enumerate(uses):
                clashes = [(a, b) for a in places[first] for b in places[second] if a.overlaps(b)]
                if first == second or not clashes:
                    continue
                a, b = clashes[0]
                if signature.opaque and role == s.MODIFY:
                    pattern.append((first, second, a.start - b.start))
                elif other_role in s.READS and self._tensors.is_cond_result(self._memory, other.value, self._at):
                    writer = Writer(self._at, written.value, self._in_submodule and role != s.MODIFY)
                    self._tensors.report_overwrite(writer, other.value, self._at)
                elif not (
                    a == b
                    and role == s.WRITE
                    and other_role == s.READ
                    and self._is_safe(first, second, copied, kernels)
                ):
                    label = self._tensors.label
                    message = (
                        f"instruction {self._at} ({self._call.name}) writes {label(written.value)} to {a}, over its "
                        f"operand {label(other.value)} in {b}; that is not known to be safe with {kernels} kernels"
                    )
                    self._tensors.report("overlap", message, self._at, *sorted((written.value, other.value)))
        return tuple(pattern)

    def _is_safe(self, first: int, second: int, copied: list[Content] | None, kernels: str) -> bool:
        (_, _, result), (position, _, operand) = self._uses[first], self._uses[second]
        if not result.tensor or not operand.tensor or any(role == s.WRITE for _, role, _ in self._uses[:first]):
            return False
        if copied and len(copied) == 1 and copied[0] == operand.content:
            return True  # a copy onto itself
        others = [o.tensor for _, role, o in self._uses if role == s.READ and o.tensor and o.value != operand.value]
        return may_overwrite(self._call.signature, position, operand.tensor, result.tensor, others, kernels)

    def _store(self, application: Application, copied: list[Content] | None, places: list[tuple[Place, ...]]) -> None:
        memory, tensors = self._memory, self._tensors
        for slot, (_, role, operand) in enumerate(self._uses):
            index, tensor = operand.value, operand.tensor
            if role in (s.READ, s.SHAPE):
                continue
            if not tensor:
                memory.write(Place(SCALARS, index, index + 1), whole(Result(application, slot)))
                continue
            if not tensor.is_static:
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
            writer = Writer(self._at, index, self._in_submodule and role != s.MODIFY)
            tensors.write(memory, tensor, content, writer, role)
            self.written.append((operand, content, places[slot]))


def _coalesced(content: Content) -> Content:
    memory, place = Memory({}), Place(0, 0, sum(length for _, _, length in content))
    memory.write(place, content)
    return memory.read(place)
