"""What each call does with each argument: as the table says, or else the least that may be assumed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from snugfit.formats import program as p
from snugfit.formats.delegates import Declared, declared_arguments, target_device
from snugfit.formats.methods import flat_instructions, members
from snugfit.ops import facts as s
from snugfit.ops.table import SIGNATURES
from snugfit.verifier.values import NUMBERS, Values
from snugfit.verifier.xnnpack.stages import Unfolded
from snugfit.verifier.xnnpack.unfolding import Unfolder, understood_graph


@dataclass(slots=True)
class Call:
    name: str  # the operator, or the delegate's back end
    signature: s.Signature
    args: tuple[int, ...]
    guessed: bool = False  # no table or delegate data gave the roles
    delegate: int | None = None
    look: int | None = None  # the same for calls of one known operator whose arguments look alike
    unfolded: Unfolded | None = None  # a delegate whose nodes are followed; any other is opaque
    instance: int | None = None  # an opaque delegate's place among those
    refusal: str | None = None  # why its delegate would fail, or go wrong

    def uses(self, values: Sequence[p.Value]) -> Iterator[tuple[int, str]]:
        """Each value that it names, directly or in a list, with its role."""
        for arg, role in zip(self.args, self.signature.roles, strict=True):
            if self.is_used(arg, role):
                yield from ((index, role_of(values[index], values[arg], role)) for index in members(values, arg))

    def is_used(self, arg: int, role: str) -> bool:
        return role != s.UNUSED and (role != s.ALIAS or arg != self.args[0])


def role_of(member: p.Value, argument: p.Value, role: str) -> str:
    """Nothing can write a list of sizes, or a constant."""
    is_constant = role == s.MODIFY and isinstance(member, p.Tensor) and member.is_constant
    return s.READ if is_constant or isinstance(argument, p.IntList) else role


def calls_of(
    program: p.Program, table: Values, original: Sequence[Call | None] = (), *, float16_kernels: bool = False
) -> list[Call | None]:
    """One for each instruction, or None.

    A rewrite may remove what showed that a delegate only reads an argument, so each keeps its `original` roles.
    """
    roles, settled = _Roles(program, table, float16_kernels), iter(_opaque_delegate_calls(original))
    calls: list[Call | None] = []
    for at, instruction in enumerate(roles.instructions):
        call = None
        if isinstance(instruction, p.KernelCall):
            call = roles.of_kernel(instruction, at)
        elif isinstance(instruction, p.DelegateCall):
            call = roles.of_delegate(instruction, at)
            before = None if call.unfolded else next(settled, None)
            if before and (before.name, len(before.args)) == (call.name, len(call.args)):
                call = replace(call, signature=before.signature)
        calls.append(call)
    instances = {number: at for at, number in enumerate(opaque_delegates(program, table.method, calls))}
    for call in _opaque_delegate_calls(calls):
        call.instance = instances[call.delegate or 0]
    return calls


def _opaque_delegate_calls(calls: Sequence[Call | None]) -> list[Call]:
    return [call for call in calls if call and call.delegate is not None and not call.unfolded]


def opaque_delegates(program: p.Program, method: p.Method, calls: Sequence[Call | None]) -> list[int]:
    """The numbers of those that must stay as they are, in order."""
    called = {call.delegate for call in _opaque_delegate_calls(calls)}
    return [n for n, delegate in enumerate(method.delegates) if n in called or not understood_graph(program, delegate)]


def _opaque(roles: str) -> s.Signature:
    return s.Signature(roles, ordered=True, opaque=True)


class _Roles:
    def __init__(self, program: p.Program, table: Values, float16_kernels: bool) -> None:
        self._program, self._table, self._values = program, table, table.method.values
        self.instructions = flat_instructions(table.method)
        self._names = [str(operator) for operator in table.method.operators]
        self._known: dict[Hashable, tuple[s.Signature | None, int]] = {}
        # A transfer holds its operands until some later call, which must then be a single step.
        has_dma = not set(s.DMA_STARTS).isdisjoint(self._names)
        self._unfolder = None if has_dma else Unfolder(program, table, float16_kernels=float16_kernels)

    def of_kernel(self, call: p.KernelCall, at: int) -> Call:
        name, args = self._names[call.operator], call.args
        key = name, args[-1:] == args[:1], *map(self._table.looks.__getitem__, args)
        known, look = self._known.get(key) or self._known.setdefault(
            key, (self._from_table(name, args), len(self._known))
        )
        if known and (known.roles[-1] != s.UNUSED or args[-1] == args[-2] or self._returns_results(name, args)):
            return Call(name, known, args, False, None, look)
        return Call(name, _opaque(self._guess(name, args, at)), args, guessed=True)

    def _from_table(self, name: str, args: tuple[int, ...]) -> s.Signature | None:
        """None unless the arguments are of the types that their roles need; another release may have changed them."""
        known, tensors = SIGNATURES.get(name), self._table.tensors
        if not known or len(known.roles) != len(args) or (known.roles[-1] == s.ALIAS and args[0] not in tensors):
            return None
        for arg, role in zip(args, known.roles, strict=True):
            value = self._values[arg]
            if role == s.WRITE == known.roles[-1]:
                fits = isinstance(value, NUMBERS)
            else:
                fits = role in (s.READ, s.UNUSED) or arg in tensors or (role == s.WRITE and type(value) is p.TensorList)
            if not fits:
                return None
        read, written = ([tensors[i] for i in self._with(r, known, args) if i in tensors] for r in (s.READ, s.WRITE))
        if known.roles[-1] == s.UNUSED and s.may_leave_unwritten(known, read, written):
            return replace(known, roles=known.roles.replace(s.WRITE, s.MODIFY), in_place=())
        return known

    def _with(self, role: str, signature: s.Signature, args: tuple[int, ...]) -> tuple[int, ...]:
        chosen = (arg for arg, its in zip(args, signature.roles, strict=True) if its == role)
        return tuple(index for arg in chosen for index in members(self._values, arg))

    def _returns_results(self, name: str, args: tuple[int, ...]) -> bool:
        results = self._with(s.WRITE, SIGNATURES[name], args)
        return isinstance(self._values[args[-1]], p.TensorList) and members(self._values, args[-1]) == results

    def _guess(self, name: str, args: tuple[int, ...], at: int) -> str:
        """All may be read and written, but for results that are given twice, are fresh, and lie on no operand."""
        roles, tensors = s.MODIFY * len(args), self._table.tensors
        if len(args) < 2 or not isinstance(self._values[args[-1]], p.Tensor | p.TensorList):
            return roles
        in_place, results = name.partition(".")[0].endswith("_"), members(self._values, args[-1])
        count = 1 if members(self._values, args[-2]) == results else len(results)
        if not count or results not in (members(self._values, args[-2]), args[-1 - count : -1]):
            return roles[:-1] + s.ALIAS if in_place and args[0] in tensors and args[-1] in tensors else roles
        operands = {index for arg in args[: -1 - count] for index in members(self._values, arg)}
        homes = self._table.homes
        apart = operands.isdisjoint(results) and not any(
            homes[a].overlaps(homes[b]) for a in results if a in homes for b in operands if b in homes
        )
        only_written = apart and not in_place and self._is_fresh(args[-1], at)
        return roles[: -1 - count] + (s.WRITE if only_written else s.MODIFY) * count + s.UNUSED

    def of_delegate(self, call: p.DelegateCall, at: int) -> Call:
        """Outputs come last. An argument is only written if it is one of them, and fresh."""
        delegate, args = self._table.method.delegates[call.delegate], call.args
        unfolded = self._unfolder.of(call) if self._unfolder else None
        if isinstance(unfolded, Unfolded):
            known, look = self._known.setdefault(unfolded, (s.Signature(unfolded.roles), len(self._known)))
            assert known
            return Call(delegate.backend, known, args, False, call.delegate, look, unfolded)
        declared = declared_arguments(delegate.backend, self._program.delegate_data(delegate), len(args))
        fresh = [args.count(arg) == 1 and self._is_fresh(arg, at) for arg in args]
        inputs, outputs = declared or Declared(frozenset(), frozenset({len(args) - 1}))
        if not declared and (device := target_device(delegate)) and not device.is_cpu:
            # It is handed copies of its inputs, which reach as far as the last tensor that is not fresh.
            given = [n for n, arg in enumerate(args[:-1]) if arg in self._table.tensors and not fresh[n]]
            inputs = frozenset(range(max(given, default=-1) + 1))
        roles = (
            s.READ if n in inputs else s.WRITE if n in outputs and fresh[n] else s.MODIFY for n in range(len(args))
        )
        return Call(delegate.backend, _opaque("".join(roles)), args, not declared, call.delegate, refusal=unfolded)

    def _is_fresh(self, arg: int, at: int) -> bool:
        """Does it hold nothing yet, being named here first?"""
        return all(
            (tensor := self._table.tensors.get(index))
            and self._first_named[index] == at
            and not (tensor.is_constant or tensor.is_initialised or tensor.name)
            for index in members(self._values, arg)
        )

    @cached_property
    def _first_named(self) -> dict[int, int]:
        first = dict.fromkeys(self._table.method.inputs, -1)
        for at, step in enumerate(self.instructions):
            args = (step.source, step.destination) if isinstance(step, p.Move) else getattr(step, "args", ())
            for index in (index for arg in args for index in members(self._values, arg)):
                first.setdefault(index, at)
        return first
