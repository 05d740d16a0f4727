"""Bytes that the runtime takes from the method allocator to load a method.

It is a bump allocator, so the order of requests and their alignment decide the padding.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from snugfit.footprint.malloc import block_bytes
from snugfit.formats import program as p
from snugfit.ops.remembered import Remembered

ALLOCATOR_ALIGNMENT = 8  # of the pool's first byte; the figures count no padding before it
_MAX_RANK = 16  # the runtime's


@dataclass(frozen=True)
class Sizes:
    """Of the runtime's types that are not simply a few pointers."""

    pointer: int
    fallback_allocator: int
    external_constant: int
    tensor: int
    delegate: int
    value: int = 16


SIZES = {64: Sizes(8, 48, 48, 64, 56), 32: Sizes(4, 28, 40, 32, 40)}
_NEEDED: Remembered[int] = Remembered()


def method_allocator_bytes(
    method: p.Method, pointer_bits: int = 64, *, has_temp_allocator: bool = True, merges_data: bool = False
) -> int:
    """Without what delegates allocate for themselves. `merges_data` is what `merges_named_data` says."""
    given = pointer_bits, has_temp_allocator, merges_data
    return _NEEDED.get(method, lambda: _needed(method, *given), given)


def _needed(method: p.Method, pointer_bits: int, has_temp_allocator: bool, merges_data: bool) -> int:
    used = 0
    for size, alignment in _requests(method, pointer_bits, has_temp_allocator, merges_data):
        used += -used % alignment + size
    return used


def malloc_surplus(method: p.Method, pointer_bits: int, *, has_temp_allocator: bool) -> int:
    """How much more than a pool the allocators of ExecuTorch's Module take.

    They malloc each request and list it. The temp allocator reports no size, so loading does not use it.
    """
    counts = Counter(size for size, _ in _requests(method, pointer_bits, False, False))
    listed = pointer_bits // 8 << (counts.total() + len(method.delegates) - 1).bit_length()
    blocks = sum(count * block_bytes(max(size, 1)) for size, count in counts.items())
    return max(listed + blocks - _needed(method, pointer_bits, has_temp_allocator, False), 0)


def _requests(
    method: p.Method, pointer_bits: int, has_temp_allocator: bool, merges_data: bool
) -> list[tuple[int, int]]:
    """Each with its size and alignment."""
    sizes = SIZES[pointer_bits]
    pointer = sizes.pointer
    requests = []

    def take(size: int, alignment: int = pointer) -> None:
        requests.append((size, alignment))

    if not has_temp_allocator:
        take(sizes.fallback_allocator)
    take(sizes.value * len(method.values), 8)
    take(len(method.inputs), 1)
    if external := sum(isinstance(v, p.Tensor) and v.is_external and v.is_constant for v in method.values):
        take(external * sizes.external_constant, 8)
    for value in method.values:
        if isinstance(value, p.Tensor):
            rank = len(value.sizes)
            if not value.is_static:
                take(4 * rank, 4)
                take(rank, 1)
            take(4 * rank, 4)
            take(sizes.tensor)
        elif isinstance(value, p.IntList):
            take(pointer * len(value.items))
            take(8 * len(value.items), 8)
            take(3 * pointer)
        elif isinstance(value, p.TensorList):
            for pointers in (len(value.items), len(value.items), 3):
                take(pointer * pointers)
        elif isinstance(value, p.OptionalTensorList):
            for pointers in (len(value.items), 2 * len(value.items), 3):
                take(pointer * pointers)
        elif isinstance(value, (p.String, p.BoolList, p.DoubleList)):
            take(2 * pointer)
    take(len(method.delegates) * sizes.delegate, 8)  # an empty list is aligned too
    take(3 * pointer * merges_data)
    for delegate in method.delegates:
        take(3 * pointer * len(delegate.compile_specs))
    take(4 * pointer * len(method.chains))
    for chain in method.chains:
        take(3 * pointer * len(chain.instructions))
        for instruction in chain.instructions:
            if isinstance(instruction, (p.KernelCall, p.DelegateCall)):
                take(pointer * len(instruction.args))
            if isinstance(instruction, p.KernelCall) and not has_temp_allocator:
                take(3 * pointer * len(instruction.args))
                for arg in instruction.args:
                    if isinstance(tensor := method.values[arg], p.Tensor):
                        take(len(tensor.sizes), 1)
    return requests


def table_bytes(values: tuple[p.Value, ...], pointer_bits: int) -> int:
    """What these entries of a value table take."""
    return _needed(p.Method("", values, (), (), (), ()), pointer_bits, True, False)


def merges_named_data(program: p.Program) -> bool:
    """Is a method loaded with a .ptd, which the runtime then joins with the file's own table of named data?"""
    return program.named_data is not None and any(
        isinstance(value, p.Tensor) and value.is_external for method in program.methods for value in method.values
    )


def loading_temp_bytes(method: p.Method, pointer_bits: int = 64) -> int:
    """The least temp allocator that loading will look kernels up in. Below it, the method allocator pays."""
    calls = (i for chain in method.chains for i in chain.instructions if isinstance(i, p.KernelCall))
    return lookup_bytes(max((len(call.args) for call in calls), default=0), pointer_bits)


def lookup_bytes(arguments: int, pointer_bits: int) -> int:
    return arguments * (3 * SIZES[pointer_bits].pointer + _MAX_RANK)


def instruction_bytes(arguments: int, new_tensor_ranks: list[int], pointer_bits: int = 64) -> int:
    """What one more kernel call costs, with the tensors that it brings."""
    sizes = SIZES[pointer_bits]
    return sizes.pointer * (3 + arguments) + sum(sizes.value + sizes.tensor + 4 * rank for rank in new_tensor_ranks)
