"""Bytes that the runtime takes from the method allocator to load a method.

It is a bump allocator, so the order of requests and their alignment decide the padding.
"""

from __future__ import annotations

from snugfit.pte import program as p


def method_allocator_bytes(method: p.Method, pointer_bits: int = 64, *, has_temp_allocator: bool = True) -> int:
    """Without what delegates allocate for themselves."""
    pointer = pointer_bits // 8
    wide = pointer == 8
    used = 0

    def take(size: int, alignment: int = pointer) -> None:
        nonlocal used
        used += -used % alignment + size

    if not has_temp_allocator:
        take(48 if wide else 28)
    take(16 * len(method.values), 8)
    take(len(method.inputs), 1)
    if external := sum(isinstance(v, p.Tensor) and v.is_external and v.is_constant for v in method.values):
        take(external * (48 if wide else 40), 8)
    for value in method.values:
        if isinstance(value, p.Tensor):
            rank = len(value.sizes)
            if not value.is_static:
                take(4 * rank, 4)
                take(rank, 1)
            take(4 * rank, 4)
            take(64 if wide else 32)
        elif isinstance(value, p.IntList):
            take(pointer * len(value.items))
            take(8 * len(value.items), 8)
            take(3 * pointer)
        elif isinstance(value, p.TensorList):
            take(pointer * (2 * len(value.items) + 3))
        elif isinstance(value, p.OptionalTensorList):
            take(pointer * (3 * len(value.items) + 3))
        elif isinstance(value, p.String | p.BoolList | p.DoubleList):
            take(2 * pointer)
    take(len(method.delegates) * (56 if wide else 40), 8 if method.delegates else pointer)
    take(3 * pointer * sum(len(delegate.compile_specs) for delegate in method.delegates))
    take(4 * pointer * len(method.chains))
    for chain in method.chains:
        take(3 * pointer * len(chain.instructions))
        for instruction in chain.instructions:
            if isinstance(instruction, p.KernelCall | p.DelegateCall):
                take(pointer * len(instruction.args))
            if isinstance(instruction, p.KernelCall) and not has_temp_allocator:
                take(3 * pointer * len(instruction.args))
                take(sum(len(getattr(method.values[arg], "sizes", ())) for arg in instruction.args), 1)
    return used


def instruction_bytes(arguments: int, new_tensor_ranks: list[int], pointer_bits: int = 64) -> int:
    """What one more kernel call costs, with the tensors that it brings."""
    pointer = pointer_bits // 8
    return pointer * (3 + arguments) + sum(16 + 8 * pointer + 4 * rank for rank in new_tensor_ranks)
