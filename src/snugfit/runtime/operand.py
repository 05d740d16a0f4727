"""A tensor of a running method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from snugfit.formats import program as p
from snugfit.runtime.errors import ExecutionError
from snugfit.runtime.layout import dense_strides
from snugfit.runtime.storage import Storage
from snugfit.runtime.tensor import Tensor


class Operand:
    """`storage` begins at its first element. A dynamic one changes `sizes`; the result of `et_view` changes both."""

    __slots__ = ("_view", "sizes", "spec", "storage")

    def __init__(self, spec: p.Tensor, storage: Storage) -> None:
        self.spec, self.storage, self.sizes = spec, storage, spec.sizes
        self._view: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.spec.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return dense_strides(self.sizes, self.spec.dim_order)

    def tensor(self) -> Tensor:
        return Tensor(self.storage, self.sizes, self.spec.dtype, strides=self.strides)

    def view(self) -> Any:
        """The same memory as a torch tensor."""
        if self._view is None:
            from snugfit.runtime.executor.bridge import as_torch

            self._view = as_torch(self.tensor())
        return self._view

    def repair(self) -> None:
        """ATen reshapes an out that it disagrees with, even when it then finds that the storage cannot grow."""
        if self._view is not None and self._view.shape != self.sizes:
            self._view.as_strided_(self.sizes, self.strides)

    def resize(self, sizes: Sequence[int]) -> None:
        if (sizes := tuple(sizes)) == self.sizes:
            return
        spec = self.spec
        fits = len(sizes) == len(spec.sizes) and min(sizes) >= 0 and math.prod(sizes) <= math.prod(spec.sizes)
        if spec.is_static or not fits:
            raise ExecutionError(f"its result has shape {list(sizes)}, but was planned as {spec.describe()}")
        self.sizes, self._view = sizes, None

    def point_at(self, storage: Storage) -> None:
        if storage is not self.storage:
            self.storage, self._view = storage, None

    def overlaps(self, other: Operand) -> bool:
        start, other_start = self.storage.address, other.storage.address
        shared = min(start + self.nbytes, other_start + other.nbytes) - max(start, other_start)
        return shared > 0 and self.storage.device == other.storage.device

    def coincides(self, other: Operand) -> bool:
        """Whether each element of one is in the same bytes as that element of the other."""
        ours = self.storage.address, self.sizes, self.spec.dtype.itemsize
        theirs = other.storage.address, other.sizes, other.spec.dtype.itemsize
        return ours == theirs and self.strides == other.strides
