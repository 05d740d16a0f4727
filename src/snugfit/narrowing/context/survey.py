"""Follow the context axis from each cache's update to everything that shares it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID, flat_instructions
from snugfit.narrowing.context.result import Cache
from snugfit.verifier.context.axes import Axis, Role, axes_of, same_bytes
from snugfit.verifier.context.positions import Interval, Position, Positions
from snugfit.verifier.context.steps import Refused, Step, Steps, refusing_wrong_forms
from snugfit.verifier.shared_state import shared_state_bytes

Dim = tuple[int, int, int]  # a method, a value and an axis
_CUSTOM_UPDATES = {"llama::update_cache": 1, "llama::sdpa_with_kv_cache": 3}  # with the place of a cache
_UPDATES = ("aten::index_put", "aten::index_put_", *_CUSTOM_UPDATES)
_RING_UPDATE = "llama::update_cache_with_indices"
_NO_CACHE = "no KV cache was recognised: no method writes into its own state at a position"


class Survey:
    """Raises Refused if there is no cache. What it finds is a proposal, which the verifier has yet to check."""

    def __init__(self, program: p.Program) -> None:
        operators = {operator.name for method in program.methods for operator in method.operators}
        if _RING_UPDATE in operators:
            raise Refused("its cache is a ring buffer, as for a sliding window or attention sinks")
        if operators.isdisjoint(_UPDATES):
            raise Refused(_NO_CACHE)
        self.methods = [Steps(program, method) for method in program.methods]
        self.axes = [[axes_of(step, steps.tensors) for step in steps.steps] for steps in self.methods]
        self._is_shared = bool(shared_state_bytes(program))
        self._links: dict[Dim, list[Dim]] = defaultdict(list)
        self._updated: list[Dim] = []
        self._tables: set[Dim] = set()
        self.shortest = 2
        for at in range(len(self.methods)):
            self._follow(at)
        self._link_shared_state()
        if not self._updated:
            raise Refused(_NO_CACHE)
        self._context = self._linked(self._updated)
        lengths = sorted({self._length(dim) for dim in self._updated})
        if len(lengths) > 1:
            raise Refused(f"its caches differ in length ({lengths[0]} and {lengths[-1]}), as with a sliding window")
        self.tokens = lengths[0]

    def shortened(self, tokens: int) -> set[Dim]:
        return self._context | {dim for dim in self._tables if self._length(dim) > tokens}

    def caches(self) -> Iterator[Cache]:
        for at, value, axis in sorted(self._context):
            steps = self.methods[at]
            if value in steps.state:
                tensor = steps.tensors[value]
                per_token = tensor.nbytes // tensor.sizes[axis]
                yield Cache(steps.method.name, value, tensor.name, tensor.sizes, axis, per_token, self._shares(tensor))

    def _shares(self, tensor: p.Tensor) -> bool:
        return self._is_shared and tensor.allocation is not None and tensor.allocation.mem_id == SHARED_MEM_ID

    def _length(self, dim: Dim) -> int:
        return self.methods[dim[0]].tensors[dim[1]].sizes[dim[2]]

    def _link(self, dims: list[Dim]) -> None:
        for dim in dims[1:]:
            self._links[dims[0]].append(dim)
            self._links[dim].append(dims[0])

    def _linked(self, seeds: list[Dim]) -> set[Dim]:
        found, waiting = set(seeds), list(seeds)
        while waiting:
            fresh = set(self._links[waiting.pop()]) - found
            found |= fresh
            waiting += fresh
        return found

    @refusing_wrong_forms()
    def _follow(self, at: int) -> None:
        steps = self.methods[at]
        positions = Positions(steps)
        written: set[Position | None] = set()
        lookups: dict[Dim, list[Position | None]] = defaultdict(list)
        for step, axes in zip(steps.steps, self.axes[at], strict=True):
            for value, origin in step.origins.items():
                for pair in same_bytes(origin, value, steps.tensors) if origin != value else ():
                    self._link([(at, *dim) for dim in pair])
            for axis in axes:
                self._link([(at, *dim) for dim in axis.dims])
                if axis.role is Role.LOOKED_UP and steps.tensors[axis.dims[0][0]].is_constant:
                    found = positions.of(step, axis.index)
                    lookups[(at, *axis.dims[0])].append(
                        found.lowest.position if found and not found.lowest.offset else None
                    )
                elif _updates_state(steps, step, axis):
                    self._updated.append((at, *axis.dims[0]))
                    found = positions.of(step, axis.index)
                    written.add(found.lowest.position if found else None)
                    self.shortest = max(self.shortest, _room_needed(steps, step, axis, found))
            positions.follow(step)
        inputs = {position.input for position in written if position}
        readers: dict[int, int] = defaultdict(int)
        for value in (value for step in steps.steps for value in step.writers):
            readers[value] += 1
        for dim, uses in lookups.items():
            is_by_position = all(position and position.input in inputs for position in uses)
            if is_by_position and len(uses) == readers[dim[1]] and not steps.tensors[dim[1]].is_external:
                self._tables.add(dim)

    def _link_shared_state(self) -> None:
        alike: dict[object, list[Dim]] = defaultdict(list)
        for at, steps in enumerate(self.methods):
            for value, tensor in steps.tensors.items():
                for axis, size in enumerate(tensor.sizes) if self._shares(tensor) else ():
                    key = (tensor.allocation, tensor.nbytes, math.prod(tensor.sizes[:axis]), size)
                    alike[key].append((at, value, axis))
        for dims in alike.values():
            self._link(dims)


def written_lengths(program: p.Program) -> Counter[int]:
    """The length of each axis that is written at an index. Far quicker than a survey."""
    lengths: Counter[int] = Counter()
    for method in program.methods:
        for call in flat_instructions(method):
            if isinstance(call, p.KernelCall) and (name := method.operators[call.operator].name) in _UPDATES:
                args = [method.values[arg] for arg in call.args]
                if name in _CUSTOM_UPDATES:
                    targets, axes = args[_CUSTOM_UPDATES[name] :][:1], [1]
                else:
                    indices = getattr(args[1], "items", ()) if len(args) > 1 else ()
                    targets = args[:1]
                    axes = [a for a, i in enumerate(indices) if i >= 0 and isinstance(method.values[i], p.Tensor)]
                for sizes in (target.sizes for target in targets if isinstance(target, p.Tensor)):
                    lengths.update(sizes[axis] for axis in axes if axis < len(sizes))
    return lengths


def _updates_state(steps: Steps, step: Step, axis: Axis) -> bool:
    writes = axis.role is Role.WRITTEN or (axis.role is Role.ATTENDED and bool(step.modified))
    return writes and step.origins.get(axis.dims[0][0]) in steps.state


def _room_needed(steps: Steps, step: Step, axis: Axis, found: Interval | None) -> int:
    """The context that an update needs, whatever the position."""
    given, rows = step.args[0] if step.modified else axis.index, 0
    if (tensor := steps.tensors.get(given.value)) and tensor.is_static:
        rows = tensor.sizes[1] if step.modified else math.prod(tensor.sizes)
    if found is None:
        return rows
    reach = found.highest
    longest = steps.tensors[reach.length[0]].sizes[reach.length[1]] if reach.length and not reach.position else 0
    return max(rows, longest + reach.offset + 1)
