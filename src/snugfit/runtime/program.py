"""Loads a program: checks that it can run, gives it memory, and binds its kernels."""

from __future__ import annotations

import contextlib
import importlib.util
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from snugfit.device import Device
from snugfit.errors import InputError, MissingExtraError, UnsupportedError, suggest
from snugfit.formats import program as p
from snugfit.formats.reader import Source, naming, read_program
from snugfit.formats.weights import find_weights
from snugfit.runtime.backends.base import Backend
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.delegates import DelegateHandler, handlers
from snugfit.runtime.frame import Frame
from snugfit.runtime.memory import MemoryManager, check_buffers, select_methods
from snugfit.runtime.method import LoadedMethod
from snugfit.runtime.weights import Weights


class LoadedProgram(Mapping[str, LoadedMethod]):
    """Methods by name. Calling the program calls `forward`, or its only method."""

    def __init__(self, backends: Backends) -> None:
        self._methods: dict[str, LoadedMethod] = {}
        self._backends = backends
        self._lock = threading.RLock()
        self._cleanup = contextlib.ExitStack()

    @property
    def backends(self) -> dict[Device, Backend]:
        return dict(self._backends)

    def __getitem__(self, name: str) -> LoadedMethod:
        if name not in self._methods:
            raise _NoSuchMethodError(f"no method {name!r} is loaded{suggest(str(name), self._methods)}")
        return self._methods[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._methods)

    def __len__(self) -> int:
        return len(self._methods)

    def __call__(self, *inputs: Any, views: bool = False) -> tuple[Any, ...]:
        return self[default_method(list(self))](*inputs, views=views)

    def close(self) -> None:
        """Free what `load` allocated. Copies handed back stay valid; views do not."""
        with self._lock:
            self._cleanup.close()

    def __enter__(self) -> LoadedProgram:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _NoSuchMethodError(InputError, KeyError):
    __str__ = Exception.__str__  # KeyError's would quote the message


def default_method(names: Sequence[str]) -> str:
    if len(names) != 1 and "forward" not in names:
        raise InputError(f"there is no method 'forward'; name one of: {', '.join(names)}")
    return names[0] if len(names) == 1 else "forward"


def load(
    source: Source,
    *,
    data: Source | Sequence[Source] | None = None,
    methods: Iterable[str] | None = None,
    memory: MemoryManager | Mapping[str, MemoryManager] | None = None,
    share_arenas: bool = False,
    emulate: bool = False,
    backends: Iterable[Backend] = (),
    delegates: Mapping[str, DelegateHandler] | None = None,
    checked: bool = False,
    cuda_graphs: bool = True,
) -> LoadedProgram:
    """Load the methods (all, unless named) of a .pte, given as a path or bytes. This needs torch.

    `memory` is one manager for all methods, or one for each. Without it each method gets arenas of its own, or with
    `share_arenas` the same ones; an arena of state that the exporter shared is shared either way.
    `backends` serve their devices in this program; `emulate` emulates every other device.
    `checked` watches each instruction for reads and writes outside its plan.
    """
    program = read_program(source)
    return load_parsed(
        program,
        source,
        data=data,
        methods=methods,
        memory=memory,
        share_arenas=share_arenas,
        backends=Backends(backends, emulate=emulate),
        delegates=delegates,
        checked=checked,
        cuda_graphs=cuda_graphs,
    )


def load_parsed(
    program: p.Program,
    source: Source,
    *,
    backends: Backends,
    data: Source | Sequence[Source] | None = None,
    methods: Iterable[str] | None = None,
    memory: MemoryManager | Mapping[str, MemoryManager] | None = None,
    share_arenas: bool = False,
    delegates: Mapping[str, DelegateHandler] | None = None,
    checked: bool = False,
    cuda_graphs: bool = True,
) -> LoadedProgram:
    weights = Weights(program, find_weights(source, data))
    available = {**handlers, **(delegates or {})}
    loaded = LoadedProgram(backends)
    with naming(source), contextlib.ExitStack() as cleanup:
        if program.unknown:
            raise UnsupportedError(f"it holds what this snugfit does not know ({program.unknown[0]}), so it is not run")
        chosen = select_methods(program, methods)
        weights.check_present(chosen)
        managers = _given_managers(memory, chosen)
        for manager in managers.values():
            backends.adopt(buffer.backend for buffer in manager.planned_buffers)
        for device in sorted(devices_of(chosen)):
            backends[device]  # an absent GPU is reported before the wait for torch
        require_torch()
        from snugfit.runtime import sharing
        from snugfit.runtime.executor import binder, checker, interpreter

        kernels = binder.find_kernels(chosen, available)
        if memory is None:
            guard = checker.GUARD_BYTES if checked else 0
            managers = sharing.allocate_managers(program, chosen, backends, share_arenas, guard, cleanup)
        sharing.check_state_is_safe(program, chosen, managers)
        cleanup.callback(weights.release)
        weights.place(chosen, backends)
        for method in chosen:
            manager = managers[method.name]
            with _in_method(method), manager.method_allocator._lending(cleanup):
                frame = Frame(method, manager, weights, backends)
                cleanup.callback(frame.release)
                watcher = checker.Checker(program, frame, has_guards=memory is None) if checked else None
                runner = interpreter.Interpreter(program, frame, kernels, available, watcher, cuda_graphs=cuda_graphs)
                frame.initialise_state()
            loaded._methods[method.name] = LoadedMethod(runner, loaded._lock)
            cleanup.callback(loaded._methods[method.name]._close)
        loaded._cleanup = cleanup.pop_all()
    return loaded


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise MissingExtraError("running a program", "torch")


def devices_of(methods: Iterable[p.Method]) -> set[Device]:
    devices = set()
    for method in methods:
        devices |= {method.arena_device(mem_id) for mem_id in method.mem_ids}
        devices |= {value.device for value in method.values if isinstance(value, p.Tensor)}
    return devices


def _given_managers(
    memory: MemoryManager | Mapping[str, MemoryManager] | None, methods: Sequence[p.Method]
) -> dict[str, MemoryManager]:
    if memory is None:
        return {}
    managers = dict(memory) if isinstance(memory, Mapping) else {method.name: memory for method in methods}
    for method in methods:
        if not isinstance(managers.get(method.name), MemoryManager):
            raise InputError(f"`memory` has no MemoryManager for method {method.name!r}")
    for method in methods:
        sharers = [other for other in methods if managers[other.name] is managers[method.name]]
        check_buffers(managers[method.name], method, expected_count=max(len(other.mem_ids) for other in sharers))
    return {method.name: managers[method.name] for method in methods}


@contextlib.contextmanager
def _in_method(method: p.Method) -> Iterator[None]:
    try:
        yield
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"method {method.name!r}: {error}") from error.__cause__
