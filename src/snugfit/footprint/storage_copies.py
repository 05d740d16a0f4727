"""What the deprecated `PlannedTensor.storage` gives: frozen copies, shaped as the graph was in release 0.1.

These classes never change. When the graph does, only `Copier` follows it.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from snugfit.device import Device
from snugfit.dtypes import DType
from snugfit.formats import program as p
from snugfit.ir import model
from snugfit.target import Pin


class Home(enum.Enum):
    ARENA = 1
    FILE = 2
    EXTERNAL = 3
    CALLER = 4
    POINTER = 5


@dataclass(frozen=True)
class Allocation:
    mem_id: int
    offset: int


@dataclass(frozen=True)
class TensorInfo:
    mutable_segment: int
    name: str | None
    external: bool
    device: Device


@dataclass(frozen=True)
class Tensor:
    dtype: DType
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    allocation: Allocation | None
    data_index: int
    dynamism: int
    info: TensorInfo | None
    requires_grad: bool
    layout: int
    storage_offset: int


@dataclass(frozen=True, eq=False)
class Constant:
    data: bytes = field(repr=False)
    order: int


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage = field(repr=False)
    offset: int
    tensor: Tensor
    nbytes: int
    origin: int | None
    unique: bool
    redirected: bool
    targets: tuple[View, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Storage:
    home: Home
    size: int
    device: Device
    mem_id: int
    source_offset: int | None
    constant: Constant | None
    persistent: bool
    shared: bool
    sealed: bool
    views: tuple[View, ...] = ()
    pins: tuple[tuple[Pin, View], ...] = ()  # always empty: inspecting applies no pins


class Copier:
    """Copies each object of one graph once, so that copies are the same object when their originals are."""

    def __init__(self) -> None:
        self._storages: dict[model.Storage, Storage] = {}
        self._views: dict[model.View, View] = {}

    def storage(self, source: model.Storage) -> Storage:
        if source in self._storages:
            return self._storages[source]
        copy = self._storages[source] = Storage(
            home=Home[source.home.name],
            size=source.size,
            device=source.device,
            mem_id=source.mem_id,
            source_offset=source.source_offset,
            constant=Constant(source.constant.data.read(), source.constant.order) if source.constant else None,
            persistent=source.persistent,
            shared=source.shared,
            sealed=source.sealed,
        )
        # Storages and views refer to each other, so the links are filled in afterwards.
        object.__setattr__(copy, "views", tuple(map(self._view, source.views)))
        return copy

    def _view(self, source: model.View) -> View:
        storage = self.storage(source.storage)
        if source not in self._views:
            copy = self._views[source] = View(
                storage=storage,
                offset=source.offset,
                tensor=_tensor(source.tensor),
                nbytes=source.nbytes,
                origin=source.origin,
                unique=source.unique,
                redirected=source.redirected,
            )
            object.__setattr__(copy, "targets", tuple(map(self._view, source.targets)))
        return self._views[source]


def _tensor(source: p.Tensor) -> Tensor:
    place, info = source.allocation, source.info
    return Tensor(
        dtype=source.dtype,
        sizes=source.sizes,
        dim_order=source.dim_order,
        allocation=Allocation(place.mem_id, place.offset) if place else None,
        data_index=source.data_index,
        dynamism=source.dynamism,
        info=TensorInfo(info.mutable_segment, info.name, info.external, info.device) if info else None,
        requires_grad=source.requires_grad,
        layout=source.layout,
        storage_offset=source.storage_offset,
    )
