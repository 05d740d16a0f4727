"""A program's constants where its kernels need them: mapped on the host, uploaded once to each device."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping

from snugfit.device import Device
from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.weights import Weight
from snugfit.runtime import ledger
from snugfit.runtime.backends.base import Backend
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.storage import Lease, Storage, allocate, copy_bytes
from snugfit.sizes import align_up

_DEVICE_ALIGNMENT = 256


class Weights:
    """Constants that overlap in the file, as a slice does with its whole, are held once."""

    def __init__(self, program: p.Program, external: Mapping[str, Weight]) -> None:
        self._program, self._external = program, external
        self._starts: dict[Device, list[tuple[int, int]]] = {}
        self._runs: dict[Device, list[Storage]] = {}

    def check_present(self, methods: Iterable[p.Method]) -> None:
        names = {tensor.name or "" for tensor in _tensors(methods) if tensor.is_external}
        if missing := sorted(names - self._external.keys()):
            listed = ", ".join(map(repr, missing[:3])) + (f" and {len(missing) - 3} more" if len(missing) > 3 else "")
            raise InputError(f"external weights were not found: {listed}; name their .ptd with --data")

    def place(self, methods: Iterable[p.Method], backends: Backends) -> None:
        spans = defaultdict(list)
        for tensor in _tensors(methods):
            if tensor.is_constant and tensor.nbytes:
                spans[tensor.device].append(self.data(tensor))
        for device, needed in spans.items():
            runs = _merge(needed)
            self._starts[device] = [_position(run) for run in runs]
            self._runs[device] = _map(runs) if device.is_cpu else _upload(runs, backends[device])

    def storage(self, tensor: p.Tensor) -> Storage:
        """Where a placed constant is."""
        position = _position(self.data(tensor))
        starts = self._starts[tensor.device]
        index = bisect.bisect_right(starts, position) - 1
        return self._runs[tensor.device][index].part(position[1] - starts[index][1], tensor.nbytes)

    def data(self, tensor: p.Tensor) -> Span:
        """The bytes of a constant, or those that a planned tensor starts with."""
        if not tensor.is_external:
            return self._program.initial_state(tensor) if tensor.allocation else self._program.constant(tensor)
        weight = self._external[tensor.name or ""]
        held = weight.layout
        differs = held and (held.dtype, held.sizes, held.dim_order) != (tensor.dtype, tensor.sizes, tensor.dim_order)
        if differs or weight.data.size < tensor.nbytes:
            found = f"{held.describe()} in dim order {list(held.dim_order)}" if held else f"{weight.data.size:,} bytes"
            raise InputError(f"the program needs {tensor.name!r} as {tensor.describe()}, but the .ptd has {found}")
        return weight.data.part(0, tensor.nbytes)

    def named(self, key: str) -> Span | None:
        return self._program.named(key) or (self._external[key].data if key in self._external else None)

    def release(self) -> None:
        for runs in self._runs.values():
            for run in runs:
                run.release()


def fill(storage: Storage, data: Span) -> None:
    source = Storage.borrow(data.view())
    copy_bytes(storage.backend, storage.address, HOST, source.address, data.size)


def _tensors(methods: Iterable[p.Method]) -> Iterable[p.Tensor]:
    return (value for method in methods for value in method.values if isinstance(value, p.Tensor))


def _position(span: Span) -> tuple[int, int]:
    return id(span.source), span.start


def _merge(spans: Iterable[Span]) -> list[Span]:
    runs: list[Span] = []
    for span in sorted(spans, key=_position):
        last = runs[-1] if runs else None
        if last and last.source is span.source and span.start < last.start + last.size:
            runs[-1] = Span(last.source, last.start, max(last.size, span.start + span.size - last.start))
        else:
            runs.append(span)
    return runs


def _map(runs: list[Span]) -> list[Storage]:
    mapped = [Storage.borrow(run.view()) for run in runs]
    lease = Lease(mapped, ledger.charge(HOST, {"weights": sum(run.size for run in runs)}))
    return [Storage(HOST, storage.address, storage.nbytes, lease, read_only=True) for storage in mapped]


def _upload(runs: list[Span], backend: Backend) -> list[Storage]:
    """Into one allocation, since a driver rounds each one up."""
    offsets, end = [], 0
    for run in runs:
        offsets.append(align_up(end, _DEVICE_ALIGNMENT))
        end = offsets[-1] + run.size
    nbytes = sum(run.size for run in runs)
    owner = allocate(backend, {"weights": nbytes, "other": end - nbytes}, _DEVICE_ALIGNMENT)
    placed = []
    for run, offset in zip(runs, offsets, strict=True):
        placed.append(Storage(backend, owner.address + offset, run.size, owner._hold(), read_only=True))
        fill(placed[-1], run)
        run.evict()
    return placed
