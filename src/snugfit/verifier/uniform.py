"""`where` only picks elements, so a constant choice whose elements are all alike may have any shape that broadcasts."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from snugfit.formats.blob import CHUNK
from snugfit.verifier.arrays import Evaluator, NotExact, described, number
from snugfit.verifier.terms import Application, Operand, Result, Stored, is_constant, whole
from snugfit.verifier.windows import is_row_major

_WHERE = "aten::where.self_out"
_FILLS = ("aten::full.out", "aten::full_like.out")


def reduce_uniform_choices(call: Application) -> None:
    """Describe each such operand as its one element."""
    if call.name != _WHERE or not call.is_static or call.is_constant or not isinstance(call.form, tuple):
        return
    tensors = [operand.tensor for operand in call.operands if operand.tensor and is_row_major(operand.tensor)]
    if len(tensors) != 4 or _broadcast(*(tensor.sizes for tensor in tensors[:3])) != tensors[3].sizes:
        return
    form = list(call.form)  # the name and the roles, then an entry for each argument
    for position in (1, 2):
        tensor = tensors[position]
        if element := _only_element(call.operands[position], tensor.dtype.itemsize):
            one = replace(tensor, sizes=(1,) * len(tensor.sizes))
            reduced = Operand(call.operands[position].value, one, whole(Stored(element), len(element)))
            call.operands[position] = call.args[position] = reduced
            form[2 + position] = (one.dtype.code, one.sizes)
    call.form = tuple(form)


@lru_cache(maxsize=64)
def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _only_element(operand: Operand, itemsize: int) -> bytes | None:
    content = operand.content or ()
    if not all(is_constant(term) and not offset % itemsize and not size % itemsize for term, offset, size in content):
        return None
    evaluator, elements = Evaluator(), set()
    try:
        for term, offset, size in content:
            fill = term.tensor if isinstance(term, Result) and term.call.name in _FILLS else None
            if isinstance(term, Result) and fill and fill.dtype.itemsize == itemsize:
                asked = described(term.call.args)[0]
                if getattr(asked, "sizes", asked) != fill.sizes:
                    return None  # the kernel fails
                elements.add(number(term.call.args[1], fill).tobytes())  # without making all of it
                continue
            for start in range(0, size, CHUNK):
                data = evaluator.bytes_of(term, offset + start, min(CHUNK, size - start)).tobytes()
                if data[itemsize:] != data[:-itemsize]:
                    return None
                elements.add(data[:itemsize])
    except NotExact:
        return None
    return elements.pop() if len(elements) == 1 else None
