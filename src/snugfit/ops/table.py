"""The facts of every known operator, by name. It holds no rule for copying, folding or cutting."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from snugfit.ops.cmsis import Cmsis
from snugfit.ops.facts import Signature
from snugfit.ops.record import Operator
from snugfit.ops.records import OPERATORS

Sizer = Callable[[Sequence[Any]], int]

SIGNATURES: dict[str, Signature] = {name: record.signature for name, record in OPERATORS.items()}
PRODUCTS = tuple(sorted(name for name, signature in SIGNATURES.items() if signature.is_product))


def scratch_sizers(cpu: str) -> dict[str, Sizer]:
    """By operator, the bytes of scratch that a call needs on this core. A malformed call raises ValueError."""
    cmsis = Cmsis(cpu)

    def size(record: Operator, args: Sequence[Any]) -> int:
        if not (record.scratch and record.accepts(args)):
            raise ValueError("its kernel refuses these arguments")
        return record.arguments.call(record.scratch, args, cmsis=cmsis)

    return {name: partial(size, record) for name, record in OPERATORS.items() if record.scratch}
