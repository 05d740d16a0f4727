"""Run one method on the stock runtime, and measure its memory and time."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from snugfit.api.check import path_of
from snugfit.errors import InputError, MissingExtraError, UnsupportedError
from snugfit.footprint.figure import RamFigure, ram_figure
from snugfit.footprint.weights import Weights
from snugfit.formats.program import Method, Program, Tensor
from snugfit.formats.reader import Source, open_source
from snugfit.formats.weights import find_weights
from snugfit.formats.wrapping import Wrapping, unwrap
from snugfit.formats.xnnpack.graph import BACKEND
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.runtime.system import resident_size
from snugfit.stock.arguments import call_with
from snugfit.stock.job import Job, Measuring
from snugfit.stock.meters import counting_environment
from snugfit.stock.process import Failure, StockRuntime
from snugfit.target import Target, Xnnpack

_LONGEST_CALL_SECONDS = 24 * 3600.0


@dataclass(frozen=True)
class StockRun:
    """The bytes leave out imports, the mapped file, and inputs and outputs that the caller supplies."""

    estimated_bytes: int  # RAM with only this method loaded, at its largest shapes
    peak_bytes: int
    loaded_bytes: int  # before the first call
    measured_by: str  # "heap", or the coarser "resident" where allocations cannot be counted
    threads: int
    calls: int
    load_seconds: float
    first_call_seconds: float
    fastest_call_seconds: float


def run_on_stock(
    program: Program,
    origin: Source,
    method: Method,
    inputs: Sequence[Any],
    *,
    data: Sequence[Source],
    threads: int,
    repeat: int,
    ram: RamFigure,
) -> tuple[tuple[Any, ...], StockRun]:
    """The outputs are those of the first call, as Arrays and Python scalars."""
    if not all(map(importlib.util.find_spec, ("executorch", "torch"))):
        raise MissingExtraError("running a delegated program" if method.delegates else "--stock", "executorch")
    if len(data) > 1:
        raise UnsupportedError("the stock Python runtime takes only one .ptd file")
    _require_weights(program, method, data)
    calls = (call_with(method, inputs),) * repeat
    with (
        tempfile.TemporaryDirectory(prefix="snugfit-") as folder,
        StockRuntime(counting_environment(folder)) as runtime,
    ):
        file, wrapping = unwrap(open_source(origin))
        path = path_of(origin if wrapping == Wrapping() else file, os.path.join(folder, "program.pte"))
        weights = path_of(data[0], os.path.join(folder, "program.ptd")) if data else None
        measuring = Measuring(threads, resident_size)
        outcome = runtime.run(Job(path, weights, ((method.name,),), calls, _LONGEST_CALL_SECONDS, measuring))
    if outcome.failure:
        raise UnsupportedError(_explained(outcome.failure, method))
    measured = outcome.measured
    assert measured
    arenas = sum(method.arena_sizes[mem_id] for mem_id in method.mem_ids)
    return outcome.outputs[0], StockRun(
        estimated_bytes=ram.bytes,
        peak_bytes=arenas + measured.peak,
        loaded_bytes=arenas + measured.loaded,
        measured_by=measured.kind,
        threads=threads,
        calls=repeat,
        load_seconds=measured.load_seconds,
        first_call_seconds=measured.call_seconds[0],
        fastest_call_seconds=min(measured.call_seconds),
    )


def _require_weights(program: Program, method: Method, data: Sequence[Source]) -> None:
    """Without them, the runtime gives only an error number."""
    wanted = {value.name for value in method.values if isinstance(value, Tensor) and value.is_external}
    for delegate in method.delegates:
        with contextlib.suppress(UnsupportedError):  # another back end, or a graph that cannot be read
            wanted |= {value.data.key for value in graph_of(program, delegate).values if value.data}
    present = {*find_weights(None, data), *(key for key, _ in program.named_data or ())}
    if missing := sorted(key for key in wanted if key and key not in present):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"external weights were not found: {missing[0]!r}{more}; name their .ptd with --data")


def predicted_ram(program: Program, method: Method, weights: Weights, threads: int = 1) -> RamFigure:
    """On this machine, with only this method loaded. The file is mapped, so its size does not matter."""
    arch = "arm64" if platform.machine().lower() in ("aarch64", "arm64") else "x86-64"
    this_machine = Target(xnnpack=Xnnpack(threads=threads, arch=arch))
    return ram_figure(replace(program, methods=(method,)), this_machine, weights, 0)


def _explained(failure: Failure, method: Method) -> str:
    if failure.call is not None:
        return f"call {failure.call + 1} of {method.name} fails on the stock runtime: {failure.reason}"
    message = f"the stock runtime cannot load {method.name}: {failure.reason.rstrip('.')}"
    if others := sorted({delegate.backend for delegate in method.delegates} - {BACKEND}):
        return f"{message}; snugfit's own executor has no handler for delegate {', '.join(others)} (see --plugin)"
    return message if method.delegates else f"{message}. Without --stock, snugfit's own executor may run it"
