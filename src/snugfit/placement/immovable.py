"""What planning cannot move must already suit the target: shared state, and methods that are left alone."""

from __future__ import annotations

from dataclasses import replace

from snugfit.audit import board
from snugfit.errors import DoesNotFitError
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Method, Tensor
from snugfit.ops.pins import find_pinned
from snugfit.placement.subject import Subject
from snugfit.target import Target
from snugfit.verifier.state_apart import check_state_apart


def check_immovable(subject: Subject, target: Target) -> None:
    program, frozen, shared = subject.program, subject.left_alone, subject.shared_bytes
    if not (shared or frozen):
        return
    bank = target.bank_with_id(SHARED_MEM_ID)
    if shared and bank and not bank.device.is_cpu:
        raise DoesNotFitError(
            "the methods share state in arena 2, on the host, "
            f"so bank {bank.name!r} on {bank.device} needs another mem_id"
        )
    methods = {method.name: method for method in program.methods}
    pinned = find_pinned(program, target.pins)
    for finding in (*board.check_places(program, target), *board.check_pins(program, pinned, target)):
        if finding.method and finding.method in frozen:
            raise DoesNotFitError(f"{finding}, and the method is left alone because {frozen[finding.method]}")
        if shared and finding.method and any(_is_shared(methods[finding.method], i) for i in finding.values):
            raise DoesNotFitError(
                f"{finding}, and cannot move, since the methods share that arena; "
                "give mem_id = 2 to the bank that should hold it as it is"
            )
    if target.share_arenas:
        alone = replace(program, methods=tuple(methods[name] for name in frozen))
        for finding in check_state_apart(alone, {}, shared, share_arenas=True):
            raise DoesNotFitError(f"{finding}, and both methods are left alone, so they cannot share arenas")


def _is_shared(method: Method, index: int) -> bool:
    value = method.values[index]
    return isinstance(value, Tensor) and value.allocation is not None and value.allocation.mem_id == SHARED_MEM_ID
