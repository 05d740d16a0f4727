"""Find named state that the exporter gave a constant's number in place of its own.

It does so when the two have equal bytes, and the runtime then loads whatever has that number among the states.
Each entry of the state table was made for one tensor, and in the order of the file, which tells the owners apart.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from snugfit.errors import InputError
from snugfit.formats.blob import Span
from snugfit.formats.program import Program, Tensor
from snugfit.verifier.findings import STATE_INDEX, Finding


@dataclass
class InitialState:
    """By method name and value."""

    data: dict[str, dict[int, Span]] = field(default_factory=lambda: defaultdict(dict))  # as it was meant to be
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class _Claim:
    order: int
    method: str
    value: int
    tensor: Tensor
    own: Span | None  # what the runtime loads
    constant: Span | None  # the earlier constant of that number and size, if it is named


def _claims(program: Program) -> dict[int, list[_Claim]]:
    claims, constants = defaultdict(list), set()
    tensors = [
        (m.name, i, v) for m in program.methods for i, v in enumerate(m.values) if type(v) is Tensor and v.data_index
    ]
    for order, (method, index, tensor) in enumerate(tensors):
        if tensor.is_external:
            continue
        if not tensor.allocation:
            constants.add((tensor.data_index, tensor.nbytes))
            continue
        try:
            own = program.initial_state(tensor)
        except InputError:
            own = None
        suspect = tensor.info is not None and (tensor.data_index, tensor.nbytes) in constants
        claims[tensor.data_index].append(
            _Claim(order, method, index, tensor, own, program.constant(tensor) if suspect else None)
        )
    return claims


def _possible_owners(claims: dict[int, list[_Claim]]) -> dict[int, list[_Claim]]:
    owners = {}
    for number in sorted(claims):
        loadable = [claim for claim in claims[number] if claim.own]
        owners[number] = [claim for claim in loadable if not claim.constant][:1] or loadable
    earliest = -1
    for number, candidates in owners.items():
        owners[number] = [claim for claim in candidates if claim.order > earliest] or candidates
        earliest = owners[number][0].order if owners[number] else earliest
    latest = float("inf")
    for number, candidates in reversed(owners.items()):
        owners[number] = [claim for claim in candidates if claim.order < latest] or candidates
        latest = owners[number][-1].order if owners[number] else latest
    return owners


def check_initial_state(program: Program) -> InitialState:
    result = InitialState()
    claims = _claims(program)
    for number, owners in _possible_owners(claims).items():
        for claim in claims[number]:
            own, constant = claim.own, claim.constant
            what = f"the state {claim.tensor.name!r}" if claim.tensor.name else f"value {claim.value}"
            if own and (not constant or owners == [claim] or own.digest() == constant.digest()):
                result.data[claim.method][claim.value] = own
                continue
            if constant and claim not in owners:
                result.data[claim.method][claim.value] = constant
                effect = "starts with another tensor's data" if own else "cannot be loaded"
                kind, message = STATE_INDEX, f"{what} has a constant's number, and {effect} (a fault of the exporter)"
            elif constant:
                kind = "state-data"
                message = (
                    f"{what} shares its initial data with another state, and one of them was meant to equal a constant "
                    "(a fault of the exporter); the file does not say which, so export it without buffer names"
                )
            else:
                kind, message = "state-data", f"the initial data of {what} is not in the file"
            result.findings.append(Finding(kind, claim.method, message, None, (claim.value,)))
    return result
