"""Give a region's floats the integers' type, and make the two ends of each quantize or dequantize one tensor.

That tensor now lives longer than either did, so it gets bytes of its own at the end of its arena. Planning follows.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from snugfit.dtypes import DType
from snugfit.formats import program as p
from snugfit.formats.delegates import arena_padding
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.ir.model import ALIGNMENT, Home, Storage, View
from snugfit.narrowing.int8_io.region import Left, Link, Region, Regions
from snugfit.sizes import align_up


class Rewrite:
    """Of one region. Values keep their numbers. Nothing is changed if Left is raised."""

    def __init__(self, method: p.Method, regions: Regions, region: Region, dtype: DType, *, shares_state: bool) -> None:
        self._method, self._regions, self._region, self._shares_state = method, regions, region, shares_state
        self._values, self._arenas = list(method.values), list(method.arena_sizes)
        self._renamed: dict[int, int] = {}
        self._order = {node: at for at, node in enumerate(regions.graph.nodes)}
        for view in (view for storage in region.storages for view in storage.views):
            self._values[_number(view)] = replace(view.tensor, dtype=dtype)

    def of_input(self) -> p.Method:
        links = self._region.links
        for link in links:
            self._require_first(link)
            if link.real.redirected and _number(link.integer) in self._method.outputs:
                raise Left("its integers are an output, and would be a view that is made at run time")
            self._renamed[_number(link.integer)] = _number(link.real)
        for storage in self._region.storages:
            own = [link for link in links if link.real.storage is storage]
            if own and not (storage.home is Home.CALLER and all(map(self._is_only_read_by_name, own))):
                self._join(storage, own)
        return self._finished()

    def of_output(self) -> p.Method:
        [link] = self._region.links
        storage, writers = link.integer.storage, self._regions.writers(link.integer.storage)
        if storage.home is not Home.ARENA:
            raise Left("its integers are in the caller's memory")
        if later := [node for node in writers if self._order[node] > self._order[link.node]]:
            raise Left(f"{self._regions.describe(later[0])} may write over its integers")
        # A view made at run time has no place in the arena, so as an output it would seem to be the caller's memory.
        if not link.integer.redirected:
            self._renamed[_number(link.real)] = _number(link.integer)
        elif not link.real.tensor.is_static:
            raise Left("its integers are a view whose shape is set at run time")
        if link.real.storage.home is Home.ARENA:
            self._join(link.real.storage, [link])
            return self._finished()
        is_exposed = any(not node.is_call for node in self._regions.users[storage])
        if is_exposed or not _has_one_name(link.integer) or not writers or link.integer not in writers[0].results:
            raise Left("the caller provides its memory, and the integers are not written straight to it")
        self._place(storage, None)
        return self._finished()

    def _require_first(self, link: Link) -> None:
        """The integers are now there from the start, and may have other readers."""
        storage = link.integer.storage
        if storage.home is not Home.ARENA:
            raise Left("its integers go to the caller's memory")
        if (first := next(iter(self._regions.users[storage]))) is not link.node:
            raise Left(f"{self._regions.describe(first)} uses the bytes of its integers before they are written")
        others = [node for node in self._regions.writers(storage) if node is not link.node]
        readers = [node for node in self._regions.users[link.real.storage] if node.results and node.is_call]
        is_shared = len([node for node in readers if node not in self._regions.writers(link.real.storage)]) > 1
        if is_shared and (others or any(view.offset for view in storage.views)):
            raise Left("it is quantized several times, and one of the results may be written over")

    def _is_only_read_by_name(self, link: Link) -> bool:
        """Can the caller's memory stand in for the integers?"""
        storage = link.integer.storage
        is_output = self._regions.graph.nodes[-1] in self._regions.users[storage]
        return _has_one_name(link.integer) and self._regions.writers(storage) == [link.node] and not is_output

    def _join(self, real: Storage, links: list[Link]) -> None:
        mem_id = links[0].integer.storage.mem_id
        if self._shares_state and mem_id == SHARED_MEM_ID:
            raise Left("its integers lie in the arena that methods share")
        start = align_up(self._arenas[mem_id], ALIGNMENT)
        size = max(link.integer.storage.size for link in links)
        self._arenas[mem_id] = align_up(start + size, ALIGNMENT) + arena_padding(self._method)
        for link in links:
            self._place(link.integer.storage, p.Allocation(mem_id, start))
        self._place(real, p.Allocation(mem_id, start + links[0].integer.offset - real.views[0].offset))

    def _place(self, storage: Storage, start: p.Allocation | None) -> None:
        for view in (view for view in storage.views if not view.redirected):
            tensor = self._values[_number(view)]
            assert isinstance(tensor, p.Tensor)
            self._values[_number(view)] = tensor.placed(start and replace(start, offset=start.offset + view.offset), 0)

    def _finished(self) -> p.Method:
        method, [chain] = self._method, self._method.chains
        dropped = sorted(link.node.origins[0] for link in self._region.links)
        kept = [at for at in range(len(chain.instructions)) if at not in dropped]
        steps = [chain.instructions[at] for at in kept]
        used = sorted({step.operator for step in steps if isinstance(step, p.KernelCall)})

        def renamed(indices: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(self._renamed.get(index, index) for index in indices)

        def instruction(step: p.Instruction) -> p.Instruction:
            if isinstance(step, p.KernelCall):
                return p.KernelCall(used.index(step.operator), renamed(step.args))
            if isinstance(step, p.JumpFalse):
                return replace(step, destination=step.destination - bisect_left(dropped, step.destination))
            return replace(step, args=renamed(step.args)) if isinstance(step, p.DelegateCall) else step

        def value(index: int, old: p.Value) -> p.Value:
            if isinstance(old, p.TensorList | p.OptionalTensorList):
                return replace(old, items=renamed(old.items))
            return p.Null() if index in self._renamed else old

        frames = chain.stacktrace and tuple(chain.stacktrace[at] for at in kept if at < len(chain.stacktrace))
        return replace(
            method,
            values=tuple(value(index, old) for index, old in enumerate(self._values)),
            outputs=renamed(method.outputs),
            chains=(p.Chain(tuple(map(instruction, steps)), renamed(chain.inputs), renamed(chain.outputs), frames),),
            operators=tuple(method.operators[number] for number in used),
            arena_sizes=tuple(self._arenas),
        )


def _number(view: View) -> int:
    assert view.origin is not None
    return view.origin


def _has_one_name(view: View) -> bool:
    """No other value names its bytes by their address, which only a tensor in an arena has."""
    return not view.redirected and all(other is view or other.redirected for other in view.storage.views)
