"""The methods that tell a runner the limits of a language model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from snugfit.formats import program as p

CONTEXT, PREFILL = "get_max_context_len", "get_max_seq_len"


def stated(program: p.Program, name: str) -> int | None:
    """What a method of that name returns, if it is one number and nothing runs."""
    for method in program.methods:
        if method.name == name and len(method.outputs) == 1 and not (method.inputs or method.instruction_count):
            value = method.values[method.outputs[0]]
            return value.value if isinstance(value, p.Int) else None
    return None


def stating_at_most(program: p.Program, name: str, limit: int) -> p.Program:
    if (stated(program, name) or 0) <= limit:
        return program

    def lowered(method: p.Method) -> p.Method:
        at = method.outputs[0]
        return replace(method, values=(*method.values[:at], p.Int(limit), *method.values[at + 1 :]))

    return replace(program, methods=tuple(lowered(m) if m.name == name else m for m in program.methods))


def restated(original: p.Program, narrowed: p.Program) -> Iterator[tuple[str, int, int]]:
    for name in (CONTEXT, PREFILL):
        before, after = stated(original, name), stated(narrowed, name)
        if before is not None and after is not None and before != after:
            yield name, before, after


def follow_token_bound(original: p.Program, narrowed: p.Program) -> p.Program:
    """`narrowed`, with a `get_max_seq_len` that its lowered input bounds allow. Call it after lowering any.

    ExecuTorch's Llama export bounds the tokens at one less than it states, and that difference is kept.
    """
    prefill, old_bounds = stated(original, PREFILL), dict(_token_bounds(original))
    for name, bound in _token_bounds(narrowed):
        if bound < (old := old_bounds.get(name, 0)):
            narrowed = stating_at_most(narrowed, PREFILL, bound + 1 if prefill == old + 1 else bound)
    return narrowed


def prefills_for(original: p.Program, narrowed: p.Program) -> set[int]:
    """What `get_max_seq_len` may have been lowered to. Which of them depends on the order of the narrowings."""
    old_bounds = dict(_token_bounds(original))
    lowered = [bound for name, bound in _token_bounds(narrowed) if bound < old_bounds.get(name, 0)]
    is_one_more = (stated(original, PREFILL) or 0) - 1 in old_bounds.values()
    return {bound + more for bound in lowered for more in ((0, 1) if is_one_more else (0,))}


def _token_bounds(program: p.Program) -> Iterator[tuple[str, int]]:
    """Of each method that takes tokens, or their embeddings and a position."""
    for method in program.methods:
        tensors = [value for index in method.inputs if isinstance(value := method.values[index], p.Tensor)]
        if tensors and len(tensors[0].sizes) in (2, 3) and any(each.dtype.name == "int64" for each in tensors[:2]):
            yield method.name, tensors[0].sizes[1]
