"""How users supply the code that runs a delegate."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from snugfit.errors import InputError
from snugfit.formats.blob import Span
from snugfit.runtime.allocator import Allocator
from snugfit.runtime.errors import AccessError
from snugfit.runtime.frame import Frame
from snugfit.runtime.operand import Operand
from snugfit.runtime.tensor import Tensor


@dataclass(frozen=True)
class DelegateInfo:
    """What a handler is given, once for each delegate, when the method loads."""

    backend_id: str
    data: memoryview = field(repr=False)
    compile_specs: Mapping[str, bytes]
    method_allocator: Allocator = field(repr=False)
    _find: Callable[[str], Span | None] = field(repr=False)

    def named_data(self, key: str) -> memoryview:
        """An entry of the program's named data, or of a .ptd."""
        if (span := self._find(key)) is None:
            raise InputError(f"{key!r} is neither in the program nor in a .ptd; name its .ptd with --data")
        return span.view()


class DelegateArguments:
    """One call's inputs followed by its outputs; the file does not say where the inputs end."""

    def __init__(self, frame: Frame, indices: Sequence[int]) -> None:
        self._frame, self._indices = frame, indices

    @property
    def temp_allocator(self) -> Allocator:
        """Reset when the call returns."""
        return self._frame.memory.temp_allocator

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: int) -> Any:
        """A Tensor in the planned buffers, or a Python scalar."""
        slot = self._frame.slots[self._indices[position]]
        return slot.tensor() if isinstance(slot, Operand) else self._frame.argument(self._indices[position])

    def __setitem__(self, position: int, scalar: bool | int | float) -> None:
        """Give a scalar output its value."""
        if not all(isinstance(item, int | float) for item in (scalar, self[position])):
            raise InputError(f"only a scalar can be assigned; write into argument {position} with copy_")
        self._frame.slots[self._indices[position]] = scalar

    def resize(self, position: int, sizes: Sequence[int]) -> Tensor:
        """Give a dynamic output its shape."""
        operand = self._operand(position)
        operand.resize(sizes)
        return operand.tensor()

    def as_torch(self, position: int, *, writable: bool = False) -> Any:
        """A tensor as a kernel on its device sees it, which works on an emulated device too."""
        operand = self._operand(position)
        if writable and operand.storage.is_read_only:
            raise AccessError(f"argument {position} is a constant")
        return operand.view().detach()

    def _operand(self, position: int) -> Operand:
        if not isinstance(slot := self._frame.slots[self._indices[position]], Operand):
            raise InputError(f"argument {position} is not a tensor")
        return slot


DelegateHandler = Callable[[DelegateInfo], Callable[[DelegateArguments], object]]

handlers: dict[str, DelegateHandler] = {}


def register_delegate(backend_id: str, handler: DelegateHandler) -> None:
    """Use `handler` for this back end in programs loaded from now on. It returns the function that runs each call."""
    handlers[backend_id] = handler
