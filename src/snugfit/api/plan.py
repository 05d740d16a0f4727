"""The `plan` verb."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from snugfit.api.advice import Adviser
from snugfit.api.board import Overrides, board_of
from snugfit.api.check import Inputs, Subject, data_sources, input_files, read_calls, require_check_for, run_check
from snugfit.api.collector import collecting_rarely
from snugfit.api.limits import MaxShapes, parse_context, parse_max_shapes
from snugfit.api.overlaps import find_overlaps, why_none
from snugfit.api.rewrap import rewrapped
from snugfit.api.source import ProgramSource, open_wrapped
from snugfit.check.result import Difference
from snugfit.device import Device
from snugfit.errors import CheckError, DoesNotFitError, InputError
from snugfit.files import PathLike, atomic_write
from snugfit.footprint.operators import linked_operators, select_ops_list
from snugfit.footprint.scratch_room import find_scratch_room
from snugfit.footprint.strict import REMEDY, limited_devices, unknown_within
from snugfit.formats.program import Program
from snugfit.formats.quantized_io import newly_quantized, quantized_io
from snugfit.formats.reader import read_program
from snugfit.formats.weights import find_weights
from snugfit.ops.facts import core_kind
from snugfit.planner.file_growth import file_growth
from snugfit.planner.options import Options
from snugfit.planner.planner import Planner
from snugfit.planner.result import PlanResult
from snugfit.planner.saving import Saver, suffix_of
from snugfit.sizes import parse_size
from snugfit.target_file import TargetSource

MAP_FORMAT = 1


@collecting_rarely()
def plan(
    program: ProgramSource,
    output: PathLike | None = None,
    *,
    target: TargetSource = None,
    budget: int | str | None = None,
    smallest: bool = False,
    device: Device | str | None = None,
    io_on_device: bool = False,
    keep_inputs: bool = False,
    offsets_only: bool = False,
    skip: Iterable[str] = (),
    new_operators: bool = True,
    max_file_growth: int | str | None = None,
    time_limit: float | None = None,
    map_file: PathLike | None = None,
    data: PathLike | bytes | Sequence[PathLike | bytes] | None = None,
    progress: Callable[[str], None] | None = None,
    check: bool = False,
    inputs: Inputs = None,
    max_shape: MaxShapes = None,
    context: int | str | None = None,
    pointer_bits: int | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
    overlap: bool = False,
    int8_io: bool = False,
    fill_fast_bank: bool = False,
    share_arenas: bool | None = None,
    bank_sizes: bool = True,
    advice: bool = False,
    strict: bool = False,
) -> PlanResult:
    """Rewrite a program to need less RAM, prove the result, and write it to `output` if one is given.

    Raises DoesNotFitError if the budget or the target cannot be met, and ProofError if the program is faulty
    beyond repair. Nothing is written then. `check` also runs both files on the stock runtime, with `inputs` or seeded
    ones, and raises CheckError if they differ.

    `max_shape`, such as "input:0=1x128", and `context`, in tokens or "max" for the longest that fits, lower a limit
    first. The result then accepts less than the original.

    `pointer_bits`, `cpu` and `temp_allocator` override the target. `overlap` lets the results of Cortex-M operators
    slide over their operands, for that cpu's kind of core only. `int8_io` leaves it to the caller to quantize the
    inputs and dequantize the outputs. `fill_fast_bank` cuts operators to move traffic into the target's first bank.

    Without `bank_sizes`, the target's banks count as unlimited, to see what a plan reaches. With `advice`, more plans
    are made if this one does not fit, and the error's `advice` has the ways forward.

    With `strict`, it does not fit if anything on a limited device is unknown, or with no limit, on any device.
    """
    require_check_for(inputs, check)
    file, original, wrapping = open_wrapped(program)
    names = (
        name.strip().lower().replace("_", "-")
        for item in ([skip] if isinstance(skip, str) else skip)
        for name in item.split(",")
    )
    overrides = Overrides(
        pointer_bits=pointer_bits, cpu=cpu, temp_allocator=temp_allocator, scratch_in_arena=scratch_in_arena
    )
    board = board_of(target, share_arenas=share_arenas, **overrides)
    options = Options(
        target=board if bank_sizes else board._without_bank_sizes(),
        budget=None if budget is None else parse_size(budget),
        smallest=smallest,
        device=None if device is None else Device.parse(device),
        io_on_device=io_on_device,
        keep_inputs=keep_inputs,
        offsets_only=offsets_only,
        new_operators=new_operators,
        skip=frozenset(filter(None, names)),
        file_growth=file_growth(max_file_growth, original, file.size),
        time_limit=time_limit,
        progress=progress or (lambda _: None),
        max_shapes=parse_max_shapes(max_shape, original),
        context=parse_context(context),
        overlap=overlap,
        int8_io=int8_io,
        fill_fast_bank=fill_fast_bank,
    )
    weight_files = data_sources(data, program)
    check_destinations([output, map_file], [target, *weight_files, *input_files(inputs)])
    check_destinations([map_file], [program])
    if output is not None:
        Saver(wrapping).wrapping(suffix_of(output))  # fail before the work
    calls = read_calls(inputs, original)
    scratch = Path(os.path.realpath(output)).parent if output is not None else None
    try:
        result = Planner(original, file.size, options, find_weights(program, data), scratch).run()
    except DoesNotFitError as error:
        if advice and error.smallest_ram is not None:
            error.advice = Adviser(program, target, data, output, **overrides).advise(options, error)
        raise
    if strict:
        _require_known(result, options)
    if options.target != board:
        result = dataclasses.replace(result, warnings=(*result.warnings, "the banks' sizes were ignored"))
    planned = read_program(result._file)
    result = rewrapped(_with_firmware_facts(result, original, planned, options), original, planned, wrapping, output)
    if check:
        calls = read_calls(inputs, original, planned) if result.limits else calls
        outcome = run_check(
            Subject(file, original, weight_files),
            Subject(result._file, planned, weight_files),
            calls,
            target=options.target,
            exact=result.bit_exact,
            corrected=bool(result.repairs),
            progress=options.progress,
            context=result.context_tokens,
        )
        if outcome.difference:
            raise CheckError(
                f"the plan differs from the original on the stock runtime, so nothing was written: "
                f"{outcome.difference}. {_remedy(result, options, outcome.difference, has_inputs=bool(calls))}",
                outcome,
            )
        result = dataclasses.replace(result, check=outcome)
    if map_file is None:
        if output is not None:
            result.save(output)
        return result
    with atomic_write(map_file) as sink:
        sink.write(json.dumps(_map(result)).encode() + b"\n")
        sink.flush()
        if output is not None:
            result.save(output)
    return result


def _require_known(result: PlanResult, options: Options) -> None:
    if unknown := unknown_within(result.ram, limited_devices(options.target, options.budget)):
        summary = f"the plan needs >= {result.ram.bytes:,} bytes, and --strict refuses a lower bound"
        names = "; ".join(item.what for item in unknown)
        error = DoesNotFitError(f"{summary}, so nothing was written. Unknown: {names}. {REMEDY}", result.ram.bytes)
        error.summary, error.ram, error.strict_failures = f"{summary}, so nothing was written", result.ram, unknown
        raise error


def _with_firmware_facts(result: PlanResult, original: Program, planned: Program, options: Options) -> PlanResult:
    """They are read from the new file, so they are what `estimate` will say of it."""
    cpu, integers, operators = options.target.cpu, quantized_io(planned), linked_operators(planned)
    overlaps, changed = find_overlaps(planned, cpu), bool(newly_quantized(planned, original))
    unchanged = [why_none(cpu)] if options.overlap and not overlaps else []
    warnings = () if core_kind(cpu) else tuple(unchanged)
    if options.int8_io and not changed:
        unchanged.append("--int8-io changed nothing: no quantize after an input or dequantize before an output can go")
    return dataclasses.replace(
        result,
        cpu=cpu,
        overlaps=overlaps,
        quantized_io=integers,
        interface_changed=changed,
        operators=operators,
        select_ops_list=select_ops_list(operators),
        scratch_room=find_scratch_room(planned, options.target).room,
        left_alone=(*unchanged, *result.left_alone),
        warnings=(*result.warnings, *warnings),
    )


def _remedy(result: PlanResult, options: Options, difference: Difference, *, has_inputs: bool) -> str:
    if has_inputs and result.context_tokens and difference.call and difference.output is None:
        return f"Give --inputs whose positions lie within the new context of {result.context_tokens:,} tokens"
    if difference.shared_arenas and not options.target.share_arenas:
        remedy = "a target with share_arenas = true"
    elif result.regions:
        remedy = "a larger --budget, or neither that nor --smallest, so that less is cut"
    elif not options.offsets_only:
        remedy = "--skip with one pass at a time, or --offsets-only"
    else:
        return "Keep the original, and please report this"
    return f"Try {remedy}; and please report this"


def check_destinations(destinations: Sequence[PathLike | None], sources: Sequence[object]) -> None:
    """Fail before the work, not after it, and never write one file over another that is in use."""
    taken = {os.path.realpath(source) for source in sources if isinstance(source, str | os.PathLike)}
    for destination in (path for path in destinations if path is not None):
        real = os.path.realpath(destination)
        if real in taken:
            raise InputError(f"cannot write {destination}: that path is also given for another file")
        if os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise InputError(
                f"cannot write {destination}: {'it is a folder' if os.path.isdir(real) else 'no such folder'}"
            )
        taken.add(real)


def _map(result: PlanResult) -> dict[str, object]:
    return {
        "format": MAP_FORMAT,
        "methods": [{"name": m.name, "instructions": m.instructions, "values": m.values} for m in result.maps],
        "regions": [dataclasses.asdict(region) for region in result.regions],
    }
