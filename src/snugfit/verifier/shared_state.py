"""Nothing marks the state that methods share. It is arena 2, if all have it alike and one keeps state there."""

from __future__ import annotations

from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.formats.program import Program
from snugfit.ops import facts as s
from snugfit.ranges import RangeMap
from snugfit.verifier.roles import calls_of
from snugfit.verifier.values import Values


def shared_state_bytes(program: Program) -> int:
    users = [method for method in program.methods if arena_size(method, SHARED_MEM_ID)]
    sizes = {arena_size(method, SHARED_MEM_ID) if method.arena_device(SHARED_MEM_ID).is_cpu else 0 for method in users}
    is_alike = len(users) > 1 and len(sizes) == 1
    return sizes.pop() if is_alike and any(_keeps_state(program, Values(method)) for method in users) else 0


def _keeps_state(program: Program, table: Values) -> bool:
    """Is a tensor there named or initialised, or are bytes read or copied into that the method has not written?"""
    method = table.method
    inside = {index: place for index, place in table.homes.items() if place.space == SHARED_MEM_ID}
    if any(table.tensors[index].name or table.tensors[index].is_initialised for index in inside):
        return True
    uses = [(index, s.WRITE) for index in method.inputs]
    for call in filter(None, calls_of(program, table)):
        uses += [(index, s.READ if call.name == s.COPY_INTO else role) for index, role in call.uses(method.values)]
    written: RangeMap[bool] = RangeMap()
    for index, role in (*uses, *((index, s.READ) for index in method.outputs)):
        if (place := inside.get(index)) and role == s.WRITE:
            written.assign(place.start, place.stop, True)
        elif place and role in s.READS and written.gaps(place.start, place.stop):
            return True
    return False
