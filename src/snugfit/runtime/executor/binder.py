"""Turns a method's instructions into steps, once, at load."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import program as p
from snugfit.ops.facts import VIEW
from snugfit.runtime.delegates import DelegateArguments, DelegateHandler, DelegateInfo
from snugfit.runtime.errors import DeviceError
from snugfit.runtime.executor import prims
from snugfit.runtime.executor.calls import Call
from snugfit.runtime.executor.direct import nothing
from snugfit.runtime.executor.kernels import Kernel, MissingKernelError, find_kernel
from snugfit.runtime.executor.steps import Step
from snugfit.runtime.frame import Frame

Kernels = Mapping[p.Operator, Kernel | prims.Prim]


def find_kernels(methods: Sequence[p.Method], handlers: Mapping[str, DelegateHandler]) -> Kernels:
    """The kernel of every operator that is called. Raises, naming all that is missing, delegates included."""
    calls = [(method, item) for method in methods for chain in method.chains for item in chain.instructions]
    operators = {method.operators[call.operator] for method, call in calls if isinstance(call, p.KernelCall)}
    backends = {method.delegates[call.delegate].backend for method, call in calls if isinstance(call, p.DelegateCall)}
    found: dict[p.Operator, Kernel | prims.Prim] = {}
    missing: dict[str, list[str]] = {}
    for operator in sorted(operators, key=str):
        try:
            found[operator] = prims.PRIMS.get(str(operator)) or find_kernel(operator)
        except MissingKernelError as reason:
            missing.setdefault(f" ({reason})" if str(reason) else "", []).append(str(operator))
    faults = [f"no kernel for {', '.join(names)}{reason}" for reason, names in missing.items()]
    if unhandled := sorted(backends - handlers.keys()):
        faults.append(f"no handler for delegate {', '.join(unhandled)} (see snugfit.runtime.register_delegate)")
    if faults:
        remedy = ". A module that registers such operators with torch can be given with --plugin" if missing else ""
        raise UnsupportedError(f"it cannot run here: {'; '.join(faults)}{remedy}")
    return found


class Binder:
    def __init__(
        self, program: p.Program, frame: Frame, kernels: Kernels, handlers: Mapping[str, DelegateHandler]
    ) -> None:
        self._program, self._frame, self._kernels, self._handlers = program, frame, kernels, handlers
        self._delegates: dict[int, Callable[[DelegateArguments], object]] = {}
        self._calls: dict[int, Call] = {}
        self._assignments: Counter[int] = Counter()
        self._seen = set(frame.method.inputs)
        for position, instruction in enumerate(frame.instructions):
            with self._blame(position):
                self._assignments.update(self._assigned_by(position, instruction))
        if any(self._assignments[index] and frame.operands([index]) for index in frame.method.inputs):
            raise UnsupportedError("an instruction makes one of its inputs into another tensor")
        values = enumerate(frame.method.values)
        self._dynamic = {index for index, value in values if isinstance(value, p.Tensor) and not value.is_static}
        self._varying = self._dynamic | set(self._assignments)

    def bind(self) -> list[Step]:
        steps = []
        for position, instruction in enumerate(self._frame.instructions):
            with self._blame(position):
                steps.append(self._step(position, instruction))
            if isinstance(instruction, p.KernelCall | p.DelegateCall):
                self._seen.update(self._frame.members(instruction.args))
            elif isinstance(instruction, p.Move):
                self._seen.add(instruction.source)
        return steps

    def _assigned_by(self, position: int, instruction: p.Instruction) -> list[int]:
        """Values that this instruction makes into another scalar, or into a tensor somewhere else."""
        method = self._frame.method
        if isinstance(instruction, p.Move):
            return [instruction.destination]
        if isinstance(instruction, p.DelegateCall):
            return [index for index in instruction.args if isinstance(method.values[index], p.Int | p.Bool | p.Double)]
        if not isinstance(instruction, p.KernelCall):
            return []
        kernel = self._kernels[method.operators[instruction.operator]]
        if isinstance(kernel, Kernel):
            call = self._calls[position] = Call(kernel, instruction.args, self._frame)
            return [] if call.renamed is None else [call.renamed]
        if len(instruction.args) not in kernel.arities:
            raise InputError(f"it has {len(instruction.args)} arguments, not {kernel.arities[-1]}")
        return [instruction.args[-1]] if kernel.assigns_last else []

    def _step(self, position: int, instruction: p.Instruction) -> Step:
        if isinstance(instruction, p.Move):
            return prims.move(self._frame, instruction)
        if isinstance(instruction, p.JumpFalse):
            return prims.jump(self._frame, instruction)
        if isinstance(instruction, p.DelegateCall):
            return self._delegate_step(instruction)
        if isinstance(instruction, p.Free):
            return Step(nothing)
        operator = self._frame.method.operators[instruction.operator]
        if isinstance(kernel := self._kernels[operator], Kernel):
            return self._calls[position].step(self._varying)
        step = kernel.bind(self._frame, instruction.args)
        if str(operator) == VIEW and self._is_fixed_view(instruction.args):
            step.run()
            self._varying.remove(instruction.args[-1])
            return Step(nothing)
        return step

    def _is_fixed_view(self, args: tuple[int, ...]) -> bool:
        """Whether it always points at the same bytes, from before its first use."""
        out = args[-1]
        is_new = self._assignments[out] == 1 and out not in self._seen and out not in self._dynamic
        return is_new and self._varying.isdisjoint(self._frame.members(args[:-1]))

    def _delegate_step(self, call: p.DelegateCall) -> Step:
        frame = self._frame
        if call.delegate not in self._delegates:
            delegate = frame.method.delegates[call.delegate]
            data, specs = self._program.delegate_data(delegate).view(), dict(delegate.compile_specs)
            info = DelegateInfo(delegate.backend, data, specs, frame.memory.method_allocator, frame.weights.named)
            self._delegates[call.delegate] = self._handlers[delegate.backend](info)
        execute, arguments = self._delegates[call.delegate], DelegateArguments(frame, call.args)
        if not callable(execute):
            raise InputError("its handler must return the function that runs each call")

        def run() -> None:
            try:
                execute(arguments)
            finally:
                frame.memory.temp_allocator.reset()

        return Step(run)

    @contextlib.contextmanager
    def _blame(self, position: int) -> Iterator[None]:
        try:
            yield
        except DeviceError:
            raise
        except Exception as error:  # torch and handlers raise what they like
            kind = UnsupportedError if isinstance(error, UnsupportedError) else InputError
            raise kind(f"{self._frame.describe(position)}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
