"""What is right in the file, and still goes wrong when an application uses it in the usual way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Method, Program, Tensor
from snugfit.ops.sharing import shared_state_bytes

DEVICE_INPUT = "device-input"
STATE_RESET = "state-reset"


@dataclass(frozen=True)
class Hazard:
    kind: str
    method: str
    message: str

    def __str__(self) -> str:
        return f"{self.method}: {self.message}"


def find_hazards(program: Program) -> list[Hazard]:
    """At most one of each kind for a method."""
    shares_state = bool(shared_state_bytes(program))
    holders = Counter(named for method in program.methods for named in _named(method))
    return [
        hazard
        for method in program.methods
        for hazard in (*_device_inputs(method), *_state_resets(method, holders, shares_state))
    ]


def _device_inputs(method: Method) -> Iterator[Hazard]:
    planned = [
        f"input {number} is planned in an arena on {device}"
        for number, index in enumerate(method.inputs)
        if isinstance(tensor := method.values[index], Tensor) and tensor.allocation and tensor.nbytes
        if not (device := method.arena_device(tensor.allocation.mem_id)).is_cpu
    ]
    if planned:
        yield Hazard(
            DEVICE_INPUT,
            method.name,
            f"{_first_of(planned)}, and the stock runtime's set_input fails on such an input; "
            "keep inputs on the host, or export with alloc_graph_input=False",
        )


def _named(method: Method) -> set[Hashable]:
    return {
        (value.name, value.allocation) for value in method.values if type(value) is Tensor and value.info and value.name
    }


def _state_resets(method: Method, holders: Counter[Hashable], has_shared_arena: bool) -> Iterator[Hazard]:
    """`holders` counts the methods that have each name at each place."""
    initialised = [value for value in method.values if isinstance(value, Tensor) and value.is_initialised]
    reset = {
        place: repr(tensor.name) if tensor.name else f"at offset {place.offset} of arena {place.mem_id}"
        for tensor in reversed(initialised)
        if (place := tensor.allocation) and tensor.nbytes
        if (has_shared_arena and place.mem_id == SHARED_MEM_ID) or holders[tensor.name, place] > 1
    }
    if reset:
        always = has_shared_arena and any(place.mem_id == SHARED_MEM_ID for place in reset)
        yield Hazard(
            STATE_RESET,
            method.name,
            f"{'' if always else 'where methods run in the same arenas, '}loading it resets the shared state "
            f"{_first_of(sorted(reset.values()))} to its initial value; load every method before running any",
        )


def _first_of(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{items[0]} (and {len(items) - 1} more)"
