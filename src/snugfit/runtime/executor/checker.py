"""Watches each instruction for reads and writes outside its plan.

One file cannot show that its plan computes what its model did; `snugfit verify --against` does that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from snugfit.formats import program as p
from snugfit.formats.methods import plain_value
from snugfit.ir.occupancy import Occupied, occupancy
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, operands, resolve_calls
from snugfit.ranges import RangeMap
from snugfit.runtime.errors import PlanViolationError
from snugfit.runtime.executor.bridge import as_torch
from snugfit.runtime.executor.steps import Step
from snugfit.runtime.frame import Frame
from snugfit.runtime.operand import Operand
from snugfit.runtime.storage import Storage
from snugfit.runtime.tensor import Tensor
from snugfit.verifier.cortex_m.overlap import SLIDES_OVER, is_safe

GUARD_BYTES = 256
# Repeated, these bytes are a NaN in each float of 16 bits or more, and one that no arithmetic produces by itself.
_POISON = (0xFB, 0x7F)
_POISON_WORD = 0x7FFB


class Use(NamedTuple):
    position: int
    value: int
    role: str
    operand: Operand


class _Arena:
    """A buffer with its guards, beside a copy of what it should hold. Offsets count from the buffer's start."""

    def __init__(self, mem_id: int, buffer: Storage, size: int, has_guards: bool) -> None:
        whole = buffer._parent if has_guards and buffer._parent else buffer.part(0, size)
        self.mem_id, self.size, self.device, self.address = mem_id, size, buffer.device, buffer.address
        self._origin = buffer.address - whole.address
        self._bytes = as_torch(Tensor(whole, [whole.nbytes], "uint8"))
        self._expected = torch.empty_like(self._bytes)
        self._guards = [(-self._origin, 0), (buffer.nbytes, whole.nbytes - self._origin)] if has_guards else []
        self.poisoned: RangeMap[bool] = RangeMap()

    def begin(self) -> None:
        self._expected.copy_(self._bytes)
        self.poisoned = RangeMap()
        for guard in self._guards:
            self.poison(*guard)

    def poison(self, start: int, stop: int) -> None:
        for parity in (0, 1):
            self._part(self._bytes, start + parity, stop)[::2] = _POISON[(start + parity) % 2]
        self.accept(start, stop)
        self.poisoned.assign(start, stop, True)

    def accept(self, start: int, stop: int) -> None:
        self._part(self._expected, start, stop).copy_(self._part(self._bytes, start, stop))
        self.poisoned.clear(start, stop)

    def first_change(self) -> int | None:
        words = len(self._bytes) // 8 * 8  # comparing whole words is several times faster
        now, before = self._bytes, self._expected
        same_words = torch.equal(now[:words].view(torch.int64), before[:words].view(torch.int64))
        if same_words and torch.equal(now[words:], before[words:]):
            return None
        return int((now != before).to(torch.uint8).argmax()) - self._origin

    def _part(self, of: Any, start: int, stop: int) -> Any:
        return of[self._origin + start : self._origin + stop]


class Checker:
    def __init__(self, program: p.Program, frame: Frame, *, has_guards: bool) -> None:
        method, buffers = frame.method, frame.memory.planned_buffers
        self._frame, self._calls = frame, resolve_calls(program, method)
        self._occupied = occupancy(program, method)[1]
        self._live_at: dict[int, list[Occupied]] = defaultdict(list)
        for used in self._occupied:
            for position in range(used.first, used.last + 1):
                self._live_at[position].append(used)
        with torch.inference_mode():
            sizes = {mem_id: method.arena_sizes[mem_id] for mem_id in method.mem_ids if method.arena_sizes[mem_id]}
            self._arenas = {i: _Arena(i, buffers[i - 1], size, has_guards) for i, size in sizes.items()}
        self._position = -1
        self._moved: dict[int, int | None] = {}  # a move's destination: the instruction that has since overwritten it

    def begin(self) -> None:
        """Inputs are set. Bytes that this method never uses are left alone, as another's state may be there."""
        self._position, self._moved = -1, {}
        for arena in self._arenas.values():
            arena.begin()
        self._poison(self._occupied, except_for=map(_range_of, self._live_at[-1]))

    def run(self, position: int, step: Step) -> object:
        self._advance(position)
        instruction, call = self._frame.instructions[position], self._calls[position]
        if isinstance(instruction, p.JumpFalse):
            self._check_read(instruction.condition)
        reads = [use for use in self._uses(call) if use.role in s.READS]
        for use in reads:
            if use.role == s.READ:
                self._check_read(use.value)
        is_foreign = call is not None and call.signature.opaque  # torch's own kernels can reach only their operands
        took_poison = is_foreign and any(_holds_poison(use.operand) for use in reads)
        outcome = step.run()
        if isinstance(instruction, p.Move):
            self._moved[instruction.destination] = self._moved.get(instruction.source)
        writes = [use for use in self._uses(call) if use.role in s.WRITES]  # dynamic ones have their shapes only now
        self._check_writes(writes)
        for use in writes:
            if call and use.role == s.WRITE:
                self._check_overlap(call, use, reads, is_first=use is writes[0])
                if is_foreign and not took_poison and _holds_poison(use.operand):
                    raise self._violation(f"read dead bytes, or did not write all of tensor {use.value}")
        return outcome

    def end(self) -> None:
        self._advance(len(self._frame.instructions))
        for index in self._frame.members(self._frame.method.outputs):
            self._check_read(index)

    def _advance(self, position: int) -> None:
        before, now = self._live_at[self._position], self._live_at[position]
        by_storage = defaultdict(list)
        for used in now:
            by_storage[used.storage].append(used)
        carried = [
            (old.mem_id, max(old.start, new.start), min(old.stop, new.stop))
            for old in before
            for new in by_storage[old.storage]
        ]
        self._poison(before, except_for=carried)
        self._position = position

    def _poison(self, dead: Iterable[Occupied], except_for: Iterable[tuple[int, int, int]]) -> None:
        ranges: dict[int, RangeMap[bool]] = defaultdict(RangeMap)
        for used in dead:
            ranges[used.mem_id].assign(used.start, used.stop, True)
        for mem_id, start, stop in except_for:
            if start < stop:
                ranges[mem_id].clear(start, stop)
        for mem_id, found in ranges.items():
            for start, stop, _ in found:
                self._arenas[mem_id].poison(start, stop)

    def _uses(self, call: Call | None) -> Iterator[Use]:
        for position, value, role in operands(self._frame.method.values, call) if call else ():
            if isinstance(operand := self._frame.slots[value], Operand) and operand.nbytes:
                yield Use(position, value, role, operand)

    def _locate(self, operand: object) -> Iterator[tuple[_Arena, int, int]]:
        if isinstance(operand, Operand) and operand.nbytes:
            for arena in self._arenas.values():
                start = operand.storage.address - arena.address
                if arena.device == operand.storage.device and 0 <= start < arena.size:
                    yield arena, start, start + operand.nbytes

    def _check_read(self, value: int) -> None:
        if (culprit := self._moved.get(value)) is not None:
            raise self._violation(f"read tensor {value} after {self._frame.describe(culprit)} had overwritten it")
        for arena, start, stop in self._locate(self._frame.slots[value]):
            for dead, _, _ in arena.poisoned.within(start, stop):
                where = f"byte {max(dead, start):,} of arena {arena.mem_id}"
                raise self._violation(f"read {where} through tensor {value}, but nothing had written it")

    def _check_writes(self, writes: list[Use]) -> None:
        for use in writes:
            for arena, start, stop in self._locate(use.operand):
                arena.accept(start, stop)
            for destination, culprit in self._moved.items():
                moved = self._frame.slots[destination]
                is_other = isinstance(moved, Operand) and moved is not use.operand and use.role != s.MODIFY
                if culprit is None and is_other and moved.overlaps(use.operand):
                    self._moved[destination] = self._position
        for arena in self._arenas.values():
            if (byte := arena.first_change()) is not None:
                inside = "which is none of its results" if 0 <= byte < arena.size else f"which has {arena.size:,}"
                raise self._violation(f"wrote byte {byte:,} of arena {arena.mem_id}, {inside}")

    def _check_overlap(self, call: Call, written: Use, reads: list[Use], *, is_first: bool) -> None:
        """This executor copes with any overlap, but the stock kernels do not."""
        for read in reads:
            ours, theirs = written.operand, read.operand
            is_exact = (ours.storage.address, ours.nbytes) == (theirs.storage.address, theirs.nbytes)
            allows = (is_first and read.position in call.signature.in_place) or call.name == s.COPY_INTO
            if ours.overlaps(theirs) and not (is_exact and allows) and not self._may_slide(call, written, read):
                raise self._violation(f"wrote tensor {written.value} over tensor {read.value} while reading it")

    def _may_slide(self, call: Call, written: Use, read: Use) -> bool:
        """On some kind of Cortex-M core. `verify` says whether it may on the target's."""
        if read.position not in SLIDES_OVER.get(call.name, ()) or written.role != s.WRITE:
            return False
        args = [plain_value(self._frame.method.values, index) for index in call.args[: written.position + 1]]
        distance = read.operand.storage.address - written.operand.storage.address
        return any(is_safe(call.name, args, read.position, distance, cpu) for cpu in s.ONE_OF_EACH_KIND)

    def _violation(self, what: str) -> PlanViolationError:
        at_exit = self._position == len(self._frame.instructions)
        who = "the return" if at_exit else self._frame.describe(self._position)
        return PlanViolationError(f"method {self._frame.method.name!r}: {who} {what}")


def _range_of(used: Occupied) -> tuple[int, int, int]:
    return used.mem_id, used.start, used.stop


def _holds_poison(operand: Operand) -> bool:
    """A NaN keeps its payload through a copy, and through most arithmetic on a CPU."""
    view = operand.view()
    if not view.is_floating_point() or view.itemsize < 2:
        return False
    words = view[view.isnan()].view(torch.int16).view(-1, view.itemsize // 2)
    return bool(((words & 0x7FFF) == _POISON_WORD).all(dim=1).any())
