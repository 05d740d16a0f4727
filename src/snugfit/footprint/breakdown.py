"""RAM by part, as every report gives it. The method allocator includes the delegates' share of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from snugfit.footprint.ram import Ram, method_allocators
from snugfit.footprint.xnnpack.heap import method_delegates
from snugfit.footprint.xnnpack.results import DelegateParts, MethodDelegates, UnreadDelegate
from snugfit.formats.program import Method, Program
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.target import Target

PACKED_WEIGHTS, WORKSPACE, TRANSIENT = "XNNPACK packed weights", "XNNPACK workspace", "XNNPACK transient"
_NUMBERS_SHOWN, _REASONS_SHOWN = 3, 5


def heap_parts(parts: DelegateParts) -> dict[str, int]:
    """They add up to `parts.heap`."""
    return {
        PACKED_WEIGHTS: parts.packed_weights,
        WORKSPACE: parts.workspace,
        "XNNPACK indirection": parts.indirection,
        "XNNPACK overhead": parts.overhead,
        TRANSIENT: parts.transient,
    }


def ram_parts(ram: Ram) -> dict[str, int]:
    """They add up to `ram.total`."""
    return {
        "arenas": ram.in_arenas,
        "method allocator": allocator_pool(ram),
        "scratch": ram.scratch,
        "delegate data in RAM": ram.resident,
        **heap_parts(ram.delegates),
    }


def allocator_pool(ram: Ram) -> int:
    return ram.method_allocator + ram.delegates.method_allocator


def allocators_and_delegates(program: Program, target: Target) -> list[tuple[int, MethodDelegates]]:
    """For each method: all that it takes from the method allocator, and its XNNPACK delegates."""
    found = [method_delegates(program, method, target) for method in program.methods]
    own = method_allocators(program, target)
    return [(size + each.parts.method_allocator, each) for size, each in zip(own, found, strict=True)]


def is_constant_method(method: Method) -> bool:
    """Such as a language model's `get_max_seq_len`: it needs only a little of the method allocator."""
    return not (method.instruction_count or method.inputs or method.delegates or any(method.arena_sizes[1:]))


def uncounted_backends(method: Method, xnnpack: MethodDelegates) -> list[str]:
    """Those with a delegate in this method whose private memory is not known."""
    backends = dict.fromkeys(delegate.backend for delegate in method.delegates)
    return [backend for backend in backends if backend != XNNPACK or xnnpack.unread]


def not_counted(backends: Iterable[str], unread: Iterable[UnreadDelegate]) -> list[str]:
    """Those back ends in words: for XNNPACK, the delegates of one method that could not be read, and why."""
    reasons = delegates_by_reason((each.delegate, each.reason) for each in unread)
    return [*(b for b in backends if b != XNNPACK), *(f"XNNPACK {which} ({why})" for which, why in reasons)]


def delegates_by_reason(reasons: Iterable[tuple[int, str]]) -> list[tuple[str, str]]:
    """Numbers and reasons, folded: ("delegates 0, 2, 3 and 40 more", why), with the commonest reasons first."""
    groups: dict[str, list[int]] = {}
    for number, reason in sorted(reasons):
        groups.setdefault(reason, []).append(number)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    folded = [(_numbered(numbers), reason) for reason, numbers in ordered[:_REASONS_SHOWN]]
    if rest := sorted(number for _, numbers in ordered[_REASONS_SHOWN:] for number in numbers):
        folded.append((_numbered(rest), "for other reasons"))
    return folded


def _numbered(numbers: Sequence[int]) -> str:
    more = len(numbers) - _NUMBERS_SHOWN
    listed = ", ".join(map(str, numbers[:_NUMBERS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
    return f"delegates {listed}" if numbers[1:] else f"delegate {listed}"
