"""Run one method, and set the memory that it took beside what was predicted."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from snugfit.api.check import data_sources
from snugfit.api.run_stock import StockRun, predicted_ram, run_on_stock
from snugfit.api.source import ProgramSource, open_program
from snugfit.check.domain import at_largest
from snugfit.device import CPU, Device
from snugfit.errors import InputError, UnsupportedError
from snugfit.files import PathLike, is_same_file
from snugfit.footprint.figure import RamFigure
from snugfit.footprint.weights import constant_blocks
from snugfit.formats.program import Method
from snugfit.formats.reader import Source, naming, read_program
from snugfit.formats.weights import find_weights
from snugfit.runtime import EmulatedBackend, Tensor, Tracker, Transfers, Usage, npz
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.delegates import DelegateHandler, handlers
from snugfit.runtime.memory import select_methods
from snugfit.runtime.program import default_method, devices_of, load_parsed, require_torch
from snugfit.stock.job import Array

_REPEAT, _MOST_THREADS = 3, 256


@dataclass(frozen=True)
class OutputSummary:
    dtype: str
    sizes: tuple[int, ...] | None  # None for what is not a tensor
    device: Device | None


@dataclass(frozen=True)
class DeviceUse:
    device: Device
    emulated: bool
    predicted_arena_bytes: int
    predicted_weight_bytes: int
    measured: Usage  # the peak over loading and the call
    transfers: Transfers | None  # during the call, so without the upload of weights; None for the host


@dataclass(frozen=True)
class RunResult:
    method: str
    outputs: tuple[Any, ...] = field(repr=False)  # numpy arrays, and Python scalars
    output_summaries: tuple[OutputSummary, ...]
    devices: tuple[DeviceUse, ...]  # empty on the stock runtime
    sample_inputs: bool  # no inputs were given, so seeded ones were made up
    checked: bool
    stock: StockRun | None = None  # None on snugfit's own executor
    ram: RamFigure = field(default_factory=RamFigure)  # as `estimate` has it, with only this method loaded


def run(
    program: ProgramSource,
    *,
    inputs: Sequence[Any] | PathLike | None = None,
    outputs: PathLike | None = None,
    method: str | None = None,
    data: Source | Sequence[Source] | None = None,
    emulate: bool = False,
    checked: bool = False,
    delegates: Mapping[str, DelegateHandler] | None = None,
    stock: bool | None = None,
    threads: int | None = None,
    repeat: int | None = None,
) -> RunResult:
    """Run a method (`forward`, or the only one) of a .pte, given as a path or bytes. This needs torch.

    `inputs` is a list of arrays, or the path of an .npz; `outputs` is where to write an .npz.
    To call a method many times, use `snugfit.runtime.load`.

    With `stock`, it runs on the installed ExecuTorch runtime, as it does by default if it has delegates and none has
    a handler. It is then called `repeat` times (3) on `threads` threads (1), and the first call's outputs are kept.
    """
    origin: Source = program if isinstance(program, str | os.PathLike) else open_program(program)
    parsed = read_program(origin)
    with naming(origin):
        (chosen,) = select_methods(parsed, [method or default_method([item.name for item in parsed.methods])])
    _refuse_to_overwrite(outputs, [program, inputs, *(data if isinstance(data, list | tuple) else [data])])
    if isinstance(inputs, str | os.PathLike):
        inputs = npz.read_npz(inputs)
    elif not isinstance(inputs, list | tuple | None):
        raise InputError(f"`inputs` is a list of arrays or the path of an .npz, not {type(inputs).__name__}")
    if _runs_on_stock(chosen, stock, emulate=emulate, checked=checked, delegates=delegates or {}):
        threads, repeat = _count("threads", threads, 1), _count("repeat", repeat, _REPEAT)
        if threads > _MOST_THREADS:
            raise InputError(f"--threads is at most {_MOST_THREADS}, not {threads}")
        given = npz.sample_inputs(at_largest(parsed, chosen)) if inputs is None else list(inputs)
        weights_files = data_sources(data, origin)
        with naming(origin):
            ram = predicted_ram(parsed, chosen, find_weights(None, weights_files), threads)
            returned, measured = run_on_stock(
                parsed, origin, chosen, given, data=weights_files, threads=threads, repeat=repeat, ram=ram
            )
        arrays = tuple(item.data if isinstance(item, Array) else item for item in returned)
        if outputs is not None:
            npz.write_npz(outputs, arrays)
        summaries = tuple(map(_summarise, returned))
        return RunResult(chosen.name, arrays, summaries, (), inputs is None, False, measured, ram)
    if threads is not None or repeat is not None:
        raise InputError("--threads and --repeat are only for the stock runtime; give --stock too")
    backends = Backends(emulate=emulate)
    devices = sorted({CPU, *devices_of([chosen])})
    opened = [backends[device] for device in devices]
    require_torch()

    # A checked run's own copies come from torch too, and would pass for the kernels' workspace.
    with (
        Tracker(devices=opened, workspace=not checked) as tracker,
        load_parsed(
            parsed, origin, data=data, methods=[chosen.name], backends=backends, delegates=delegates, checked=checked
        ) as loaded,
    ):
        given = npz.sample_inputs(at_largest(parsed, chosen)) if inputs is None else list(inputs)
        for position, index in zip(range(len(given)), chosen.inputs, strict=False):
            given[position] = npz.to_input(given[position], chosen.values[index])
        before = [backend.transfers for backend in opened]
        results = loaded[chosen.name](*given)
        arrays = tuple(map(npz.to_array, results))
        tracker.sample("ran")
    if outputs is not None:
        npz.write_npz(outputs, arrays)

    found = find_weights(origin, data)
    weights, peak = constant_blocks(parsed, found, [chosen]), tracker.peak
    uses = tuple(
        DeviceUse(
            device,
            isinstance(backend, EmulatedBackend),
            sum(chosen.arena_sizes[mem_id] for mem_id in chosen.mem_ids if chosen.arena_device(mem_id) == device),
            sum(weights.get(device, ())),
            peak[device],
            None if backend.is_host else backend.transfers - earlier,
        )
        for device, backend, earlier in zip(devices, opened, before, strict=True)
    )
    summaries, ram = tuple(map(_summarise, results)), predicted_ram(parsed, chosen, found)
    return RunResult(chosen.name, arrays, summaries, uses, inputs is None, checked, ram=ram)


def _runs_on_stock(
    method: Method, asked: bool | None, *, emulate: bool, checked: bool, delegates: Mapping[str, DelegateHandler]
) -> bool:
    on_devices = sorted(set(devices_of([method])) - {CPU})
    if asked is None:
        backends = {delegate.backend for delegate in method.delegates}
        handled = backends & {*handlers, *delegates}
        return bool(backends) and not (handled or emulate or checked or on_devices)
    if asked and (emulate or checked or delegates):
        raise InputError(
            "--stock does not go with --emulate, --checked or `delegates`, which are for snugfit's executor"
        )
    if asked and on_devices:
        raise UnsupportedError(f"{method.name} has memory on {on_devices[0]}, and --stock runs only on the host")
    return asked


def _count(option: str, given: int | None, default: int) -> int:
    if given is not None and (not isinstance(given, int) or given < 1):
        raise InputError(f"--{option} is a whole number from 1 up, not {given!r}")
    return given or default


def _summarise(result: Any) -> OutputSummary:
    if isinstance(result, Array):
        return OutputSummary(result.dtype, result.data.shape, CPU)
    if isinstance(result, Tensor):
        return OutputSummary(result.dtype.name, result.sizes, result.device)
    return OutputSummary(type(result).__name__, None, None)


def _refuse_to_overwrite(output: PathLike | None, sources: Sequence[object]) -> None:
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    if output is not None and any(is_same_file(output, path) for path in paths):
        raise InputError(f"cannot write {output}: it is one of the files being read")
