"""Binds a kernel to one instruction's operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.runtime.errors import ExecutionError
from snugfit.runtime.executor.direct import Arguments
from snugfit.runtime.executor.kernels import Kernel
from snugfit.runtime.executor.steps import Step
from snugfit.runtime.frame import Frame
from snugfit.runtime.operand import Operand


class Call:
    """One whose operands never change is bound at load. Any other is bound again whenever they have changed."""

    def __init__(self, kernel: Kernel, args: Sequence[int], frame: Frame) -> None:
        count = kernel.arity + kernel.out_count
        if len(args) not in (count, count + 1):
            raise InputError(f"it has {len(args)} arguments, where the kernel takes {count} and returns one")
        self._kernel, self._frame = kernel, frame
        self._arguments, self._outs = tuple(args[: kernel.arity]), tuple(frame.members(args[kernel.arity : count]))
        self._mutated = tuple(self._arguments[position] for position in kernel.mutated)
        if not all(isinstance(frame.method.values[index], p.Tensor) for index in self._outs):
            raise InputError("one of its outs is not a tensor")
        # An in-place operator assigns the tensor that it wrote to its last argument.
        is_renamed = not self._outs and len(args) > count and self._mutated and args[-1] != self._mutated[0]
        self.renamed = args[-1] if is_renamed else None
        self._watched: list[int] = []
        self._bound_for: object = None
        self._bound: Callable[[], object]
        self._out_sizes: list[tuple[int, ...]] = []

    def step(self, varying: Collection[int]) -> Step:
        frame = self._frame
        used = [index for position, index in enumerate(self._arguments) if position not in self._kernel.shape_only]
        operands = frame.operands((*used, *self._outs))
        backends = {item.storage.device: item.storage.backend for item in operands if item.nbytes}
        if len(backends) > 1:
            raise InputError(f"its operands are on {' and '.join(map(str, sorted(backends)))}")
        for backend in backends.values():
            backend.kernel_address(0)  # raises if no kernel can run there
        self._watched = [index for index in frame.members(self._arguments) if index in varying]
        if self._watched or self.renamed is not None or any(index in varying for index in self._outs):
            return Step(self._run_varying)
        arguments = self._resolve()
        replayable_on = None if self._kernel.is_opaque(arguments) else next(iter(backends.values()), None)
        return Step(self._bind(arguments), replayable_on=replayable_on, audit=self._audit)

    def _run_varying(self) -> None:
        slots = self._frame.slots
        outs = [slots[index] for index in self._outs]
        state = [_state_of(slots[index]) for index in self._watched], [(out, out.storage) for out in outs]
        if state == self._bound_for:
            for out, sizes in zip(outs, self._out_sizes, strict=True):
                out.resize(sizes)
            self._bound()
        else:
            self._bound_for = None
            arguments = self._resolve()
            if all(out.spec.is_static for out in outs):
                self._bound = self._bind(arguments)
                self._bound()
                self._audit()
            else:  # the shapes of the results are known only once they are computed
                self._through_temporaries(arguments, outs, may_alias=True)()
                self._bound = self._bind(arguments)
            self._out_sizes = [out.sizes for out in outs]
            self._bound_for = None if self._kernel.is_opaque(arguments) else state
        if self.renamed is not None:
            slots[self.renamed] = slots[self._mutated[0]]

    def _resolve(self) -> Arguments:
        if any(operand.storage.is_read_only for operand in self._frame.operands(self._outs + self._mutated)):
            raise InputError("it writes to a constant")
        return self._kernel.convert([self._frame.argument(index) for index in self._arguments])

    def _bind(self, arguments: Arguments) -> Callable[[], object]:
        """Torch cannot see that operands share bytes, so any sharing that its kernel might not survive is undone."""
        frame, kernel = self._frame, self._kernel
        outs, mutated = frame.operands(self._outs), frame.operands(self._mutated)
        others = [index for position, index in enumerate(self._arguments) if position not in kernel.mutated]
        if any(item.overlaps(written) for item in frame.operands(others) for written in mutated):
            return lambda: self._through_temporaries(self._cloned(arguments), outs, may_alias=True)()
        shared = [(out, item) for out in outs for item in frame.operands(self._arguments) if out.overlaps(item)]
        is_safe = all(kernel.in_place and out.coincides(item) for out, item in shared)
        direct = kernel.bind(arguments, [out.view() for out in outs]) if kernel.bind and is_safe else None
        return direct or self._through_temporaries(arguments, outs, may_alias=bool(shared))

    def _cloned(self, arguments: Arguments) -> Arguments:
        return [item if at in self._kernel.mutated else _clone(item) for at, item in enumerate(arguments)]

    def _through_temporaries(self, arguments: Arguments, outs: list[Operand], *, may_alias: bool) -> Callable[[], None]:
        compute = self._kernel.compute

        def run() -> None:
            results = compute(arguments, [out.view() for out in outs])
            if len(results) != len(outs):
                raise ExecutionError(f"it has {len(results)} results, but {len(outs)} were planned")
            if may_alias:  # a result may be a view of an argument
                results = [result.clone() if _is_view(result, arguments) else result for result in results]
            for out, result in zip(outs, results, strict=True):
                out.resize(result.shape)
                out.view().copy_(result)

        return run

    def _audit(self) -> None:
        for out in self._frame.operands(self._outs):
            if (shape := tuple(out.view().shape)) != out.sizes:  # ATen reshapes an out that it disagrees with
                raise ExecutionError(f"its result has shape {list(shape)}, but was planned as {out.spec.describe()}")


def _state_of(slot: Any) -> object:
    # By repr, since 1, 1.0 and True are equal, as are 0.0 and -0.0.
    return (slot, slot.storage, slot.sizes) if isinstance(slot, Operand) else repr(slot)


def _clone(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_clone(item) for item in argument]
    return argument.clone() if hasattr(argument, "clone") else argument


def _is_view(result: Any, arguments: Arguments) -> bool:
    base = result.untyped_storage().data_ptr()
    tensors = (item for argument in arguments for item in (argument if isinstance(argument, list) else [argument]))
    return any(hasattr(tensor, "data_ptr") and tensor.data_ptr() == base for tensor in tensors)
