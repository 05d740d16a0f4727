"""All that follows from a call's operator and its arguments' descriptions, whatever its operands hold."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from snugfit.formats import program as p
from snugfit.ops import facts as s
from snugfit.verifier.arguments import is_mistyped, is_refused, is_transfer_within_host, kind_of
from snugfit.verifier.arrays import has_rule
from snugfit.verifier.roles import Call, role_of
from snugfit.verifier.values import LISTS, NUMBERS, literal_key
from snugfit.verifier.windows import IDENTITIES, JOINS, Window, joined_axis, rearranges, windows


class Slot(NamedTuple):
    """An operand: a tensor, or a scalar that is worked out at run time."""

    at: int  # among the arguments, then the members of each of `Form.lists`, then what is in flight
    position: int  # of its argument
    role: str


class Form:
    """Calls that look alike share one. `in_flight` are tensors that a transfer uses until this call."""

    def __init__(
        self, call: Call, in_flight: Sequence[int], values: Sequence[p.Value], variables: Collection[int]
    ) -> None:
        self._values, self._variables = values, variables
        self.slots: list[Slot] = []
        self.lists: list[tuple[int, slice]] = []  # those that hold operands: position, and where their members are
        self.described: list[Any] = [None] * len(call.args)  # literals and tensors, counted as `Slot.at` is
        self._operands: list[p.Tensor | None] = []
        key: list[Hashable] = [call.name, call.signature.roles]
        for position, (arg, role) in enumerate(zip(call.args, call.signature.roles, strict=True)):
            if call.is_used(arg, role):
                key.append(self._argument(position, arg, role))
        key += [self._member(len(call.args), index, s.READ) for index in in_flight]
        self.key = tuple(key)  # equal for calls that do the same, in either program
        self.kinds = tuple(kind_of(values, index) for index in call.args[:-1])
        self.writes = [number for number, slot in enumerate(self.slots) if slot.role in s.WRITES]
        self.changes = [number for number, slot in enumerate(self.slots) if slot.role not in (s.READ, s.SHAPE)]

        name, args = call.name, self.described[: len(call.args)]
        given = zip(self.slots, self._operands, strict=True)
        results = [tensor for slot, tensor in given if tensor and slot.role in (s.WRITE, s.MODIFY)]
        fixed = not call.guessed and all(tensor and tensor.is_static for tensor in self._operands)
        self.is_static = fixed and not call.signature.ordered
        self.is_mistyped = is_mistyped(call, values)
        self.is_refused = self.is_mistyped or (
            (name in JOINS or name == s.VIEW or rearranges(name))
            and (is_transfer_within_host(name, args) or (fixed and is_refused(name, args, results)))
        )
        self.runs: list[tuple[int, int]] | None = None  # if each result is one run of `source`: its start and size
        self.source = IDENTITIES.get(name, 0)
        self.is_concatenation = False  # of the bytes of its first argument's members
        copies = (fixed or name in s.TRANSFERS) and not self.is_mistyped and self._find_copy(name, args, results)
        self.only_moves = copies or (fixed and name == s.VIEW)
        is_pure = self.is_static and set(call.signature.roles) <= {s.READ, s.WRITE, s.SHAPE, s.UNUSED}
        self.can_be_evaluated = is_pure and (copies or has_rule(name))

    def _argument(self, position: int, index: int, role: str) -> Hashable:
        value = self._values[index]
        if not isinstance(value, LISTS):
            return self._single(position, position, index, role)
        start, slots = len(self.described), len(self.slots)
        role = s.READ if isinstance(value, p.IntList) else role
        keys = [self._member(position, item, role) for item in value.items]
        self.described[position] = tuple(self.described[start:])
        if len(self.slots) > slots:
            self.lists.append((position, slice(start, len(self.described))))
        else:
            del self.described[start:]
        return type(value).__name__, *keys

    def _member(self, position: int, index: int, role: str) -> Hashable:
        self.described.append(None)
        return self._single(len(self.described) - 1, position, index, role)

    def _single(self, at: int, position: int, index: int, role: str) -> Hashable:
        value = self._values[index] if index >= 0 else p.Null()
        tensor = value if isinstance(value, p.Tensor) else None
        if not tensor and not (index in self._variables and isinstance(value, NUMBERS)):
            self.described[at] = getattr(value, "value", None)
            return literal_key(value)
        self.slots.append(Slot(at, position, role_of(value, value, role)))
        self._operands.append(tensor)
        self.described[at] = tensor
        return (tensor.dtype.code, tensor.sizes, tensor.dim_order, tensor.dynamism) if tensor else None

    def _find_copy(self, name: str, args: Sequence[Any], results: Sequence[p.Tensor]) -> bool:
        """Does it only move elements? Note how, if it moves whole runs of bytes."""
        if found := windows(name, args, results):
            if all(map(Window.is_one_run_for, found, results)):
                self.runs = [(w.offset * r.dtype.itemsize, r.nbytes) for w, r in zip(found, results, strict=True)]
            return True
        axis = joined_axis(name, args)
        self.is_concatenation = axis is not None and all(size == 1 for size in results[0].sizes[:axis])
        return axis is not None
