"""A loaded method, as its caller sees it: inputs in, outputs out."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.runtime.errors import AccessError
from snugfit.runtime.factories import from_dlpack
from snugfit.runtime.memory import MemoryManager, overlap
from snugfit.runtime.operand import Operand
from snugfit.runtime.tensor import Tensor

if TYPE_CHECKING:
    from snugfit.runtime.executor.interpreter import Interpreter


class LoadedMethod:
    """Get one from a LoadedProgram. Calls to the methods of one program take turns."""

    def __init__(self, interpreter: Interpreter, lock: threading.RLock) -> None:
        self._interpreter: Interpreter | None = interpreter
        self._method, self._lock = interpreter.frame.method, lock

    @property
    def name(self) -> str:
        return self._method.name

    @property
    def memory(self) -> MemoryManager:
        return self._open().frame.memory

    @property
    def state(self) -> dict[str, Tensor]:
        """Views of the state that has a name in the file."""
        named: dict[str, Tensor] = {}
        for slot in self._open().frame.slots:
            if isinstance(slot, Operand) and slot.spec.name and not slot.spec.is_constant and slot.storage.nbytes:
                named.setdefault(slot.spec.name, slot.tensor())  # a later one of that name is a view of this
        return named

    @property
    def cuda_graphs(self) -> int:
        """How many CUDA graphs a call replays. They are captured during the second call."""
        return self._open().graph_count

    def __call__(self, *inputs: Any, views: bool = False) -> tuple[Any, ...]:
        """Run once. Tensors come back as copies or, with `views`, as planned memory that the next call overwrites."""
        with self._lock:
            interpreter = self._open()
            slots = interpreter.frame.slots
            if len(inputs) != len(self._method.inputs):
                wanted = ", ".join(_describe(self._method.values[index]) for index in self._method.inputs)
                raise InputError(f"{self.name} takes {len(self._method.inputs)} inputs ({wanted}), not {len(inputs)}")
            # All are accepted before any is written, as one may be a view of where another is to go.
            accepted = [self._accept(position, given) for position, given in enumerate(inputs)]
            for index, tensor in zip(self._method.inputs, accepted, strict=True):
                if tensor is not None:
                    slots[index].resize(tensor.sizes)
                    slots[index].tensor().copy_(tensor)
            interpreter.run()
            return tuple(self._output(slots, index, views) for index in self._method.outputs)

    def __repr__(self) -> str:
        inputs = ", ".join(_describe(self._method.values[index]) for index in self._method.inputs)
        return f"<LoadedMethod {self.name}({inputs})>"

    def _open(self) -> Interpreter:
        if self._interpreter is None:
            raise AccessError(f"method {self.name!r} belongs to a program that was closed")
        if any(buffer.is_released for buffer in self._interpreter.frame.memory.planned_buffers):
            raise AccessError(f"a planned buffer of method {self.name!r} was released")
        return self._interpreter

    def _close(self) -> None:
        if self._interpreter:
            self._interpreter.close()
        self._interpreter = None

    def _accept(self, position: int, given: Any) -> Tensor | None:
        spec = self._method.values[self._method.inputs[position]]
        wrong = f"input {position} of {self.name} must be {_describe(spec)}"
        if not isinstance(spec, p.Tensor):
            scalar = given.item() if isinstance(given, np.ndarray | np.generic) and given.size == 1 else given
            traced = getattr(spec, "value", None)
            if not isinstance(scalar, int | float | str | None) or scalar != traced:
                raise InputError(f"{wrong}, the value it was exported with, not {given!r}")
            return None
        try:
            tensor = _as_tensor(given)
        except InputError as error:
            raise InputError(f"{wrong}: {error}") from None
        within = len(tensor.sizes) == len(spec.sizes) and all(map(int.__le__, tensor.sizes, spec.sizes))
        if tensor.dtype != spec.dtype or not (tensor.sizes == spec.sizes if spec.is_static else within):
            raise InputError(f"{wrong}, not {tensor.dtype}{list(tensor.sizes)}")
        slots = self._open().frame.slots
        earlier = (slots[index] for index in self._method.inputs[:position])
        at_risk = any(isinstance(slot, Operand) and overlap(slot.storage, tensor.storage) for slot in earlier)
        return tensor.clone() if at_risk else tensor

    def _output(self, slots: list[Any], index: int, views: bool) -> Any:
        slot = slots[index]
        if isinstance(slot, Operand):
            return slot.tensor() if views else slot.tensor().clone()
        if isinstance(slot, p.IndexList):
            return [None if item < 0 else self._output(slots, item, views) for item in slot.items]
        return list(slot) if isinstance(slot, list) else slot


def _as_tensor(given: Any) -> Tensor:
    if isinstance(given, np.ndarray | np.generic):
        given = np.asarray(given)
        if not given.dtype.isnative or any(step < 0 or step % max(given.itemsize, 1) for step in given.strides):
            given = given.astype(given.dtype.newbyteorder("="), order="C")
    elif getattr(given, "requires_grad", False):
        given = given.detach()
    return from_dlpack(given)


def _describe(value: p.Value) -> str:
    return value.describe() if isinstance(value, p.Tensor) else repr(getattr(value, "value", None))
