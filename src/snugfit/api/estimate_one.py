"""The estimate of one program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from snugfit.advice.result import Advice
from snugfit.api.limits import MaxShapes, context_of, parse_context, parse_max_shapes
from snugfit.api.overlaps import find_overlaps
from snugfit.api.source import ProgramSource, open_and_read
from snugfit.device import Device
from snugfit.errors import InputError, SnugfitError
from snugfit.footprint.banks import BankUsage
from snugfit.footprint.breakdown import allocators_and_delegates
from snugfit.footprint.devices import DeviceEstimate
from snugfit.footprint.duplicates import DuplicatedState, find_duplicated_state
from snugfit.footprint.figure import RamFigure, find_needs
from snugfit.footprint.hazards import find_hazards
from snugfit.footprint.limits import STATED_CONTEXT, InputBound, LimitChange, input_bounds, stated_lengths
from snugfit.footprint.methods import Certainty, MethodEstimate, MethodEstimator, least_certain
from snugfit.footprint.operators import LinkedOperator, linked_operators, select_ops_list
from snugfit.footprint.overlaps import Overlaps
from snugfit.footprint.scratch_room import ScratchRoom, find_scratch_room
from snugfit.footprint.strict import limited_devices, strict_reason, unknown_within
from snugfit.footprint.uncounted import Uncounted
from snugfit.footprint.weights import StoredWeights, Weights, stored_weights
from snugfit.formats.program import Program
from snugfit.formats.quantized_io import QuantizedTensor, quantized_io
from snugfit.formats.reader import Source
from snugfit.formats.weights import find_weights
from snugfit.ops.facts import CPUS_OF
from snugfit.ops.pins import find_pinned
from snugfit.ops.sharing import shared_state_bytes
from snugfit.target import Target, Xnnpack
from snugfit.verifier.findings import Finding

GPU_MEMORY = "gpu memory"  # the name of a pool
POINTER_LIMIT = 2**32
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Pool:
    """A limit that was checked: a bank's size, the budget on one device, or a GPU's memory."""

    name: str
    device: Device
    required: int
    available: int | None  # None is unlimited
    excess: int
    certainty: Certainty = Certainty.EXACT  # of `required`


@dataclass(frozen=True)
class Estimate:
    """RAM is arenas, the method allocator, known scratch and delegates' known memory, with all methods loaded."""

    fits: bool | None  # None if there is no limit and no fault. True speaks only of what is counted: see `uncounted`
    ram_bytes: int  # over all devices
    methods: tuple[MethodEstimate, ...]
    devices: tuple[DeviceEstimate, ...]
    pools: tuple[Pool, ...]
    problems: tuple[str, ...]  # why it does not fit, other than a pool's size
    uncounted: tuple[Uncounted, ...]
    banks: tuple[BankUsage, ...]
    weights: StoredWeights
    weights_bank: str | None  # None is flash, or a mapped file
    file_bytes: int
    can_share_arenas: bool | None  # without one method overwriting another's state; None if that cannot be told
    pointer_bits: int
    has_temp_allocator: bool
    share_arenas: bool
    warnings: tuple[str, ...]
    verified: bool = False  # were the checks of `verify` run?
    rejections: tuple[Finding, ...] = ()  # the errors that they found
    xnnpack: Xnnpack | None = None  # the build that was assumed; None if no XNNPACK delegate is counted
    what_if: bool = False  # the figures are those of a plan with lower limits, which was not written
    limits: tuple[LimitChange, ...] = ()  # that such a plan lowers
    input_bounds: tuple[InputBound, ...] = ()
    context_tokens: int | None = None  # None if no context is known
    duplicated_state: tuple[DuplicatedState, ...] = ()
    cpu: str | None = None
    overlaps: Overlaps | None = None  # None if no result lies on its operand
    quantized_io: tuple[QuantizedTensor, ...] = ()  # inputs and outputs that `int8_io` turned into integers
    operators: tuple[LinkedOperator, ...] = ()
    select_ops_list: str = ""  # their names, as EXECUTORCH_SELECT_OPS_LIST takes them
    temp_allocator_bytes: int = 0  # for running and for loading
    scratch_room: ScratchRoom | None = None  # where the temp allocator lies, if in an arena
    advice: Advice | None = None  # None unless it was asked for, and the program does not fit
    ram: RamFigure = field(default_factory=RamFigure)
    strict_failures: tuple[Uncounted, ...] = ()  # the unknowns for which `strict` made `fits` False


def estimate_one(
    program: ProgramSource,
    board: Target,
    *,
    limit: int | None,
    card: int | None,
    data: Source | Sequence[Source] | None,
    query_gpu: bool,
    verify: bool,
    strict: bool,
    max_shape: MaxShapes,
    context: int | str | None,
    progress: Callable[[str], None] | None,
) -> Estimate:
    """`limit` is the budget, and `card` each GPU's memory."""
    file, parsed = open_and_read(program)
    weights, file_bytes = find_weights(program, data), file.size
    shapes, tokens, what_if = parse_max_shapes(max_shape, parsed), parse_context(context), None
    if shapes or tokens:
        from snugfit.planner.file_growth import file_growth
        from snugfit.planner.options import Options
        from snugfit.planner.planner import Planner

        options = Options(
            target=board,
            budget=limit,
            file_growth=file_growth(None, parsed, file_bytes),
            progress=progress or (lambda _: None),
            max_shapes=shapes,
            context=tokens,
        )
        what_if = Planner(parsed, file_bytes, options, weights, None).attempt()
        parsed, file_bytes = what_if.outcome.best.program, what_if.outcome.best.file.size

    estimator = MethodEstimator(parsed, board, weights, shared_state_bytes(parsed))
    needs = zip(parsed.methods, allocators_and_delegates(parsed, board), strict=True)
    methods = tuple(estimator.estimate(method, allocator, xnnpack) for method, (allocator, xnnpack) in needs)
    free_bytes = _free_bytes if query_gpu else lambda _: None
    ram, devices, banks = find_needs(parsed, board, weights, file_bytes, limit, card, free_bytes)
    stored = stored_weights(parsed, weights)

    pools = limited_pools(ram, banks, limit, {device.device: device.ram_bytes for device in devices})
    if card is not None:
        if not (totals := {d.device: d.cuda.total_bytes for d in devices if d.cuda}):
            raise InputError("nothing in this program is on a GPU; move it there first, with plan --device cuda:0")
        for gpu, total in totals.items():
            certainty = least_certain((ram.certainty_on(gpu), Certainty.ESTIMATED))
            pools.append(Pool(GPU_MEMORY, gpu, total, card, max(0, total - card), certainty))
    problems = [bank.problem for bank in banks if bank.problem]
    warnings = [f"method {m.name!r} is not understood: {m.not_understood}" for m in methods if m.not_understood]
    clash = estimator.overwritten_state()
    if clash and board.share_arenas:
        message = f"in shared arenas, method {clash[1]!r} would overwrite the state of {clash[0]!r}"
        (problems if pools else warnings).append(message)
    if board.pointer_bits == 32 and devices[0].ram_bytes >= POINTER_LIMIT:
        (problems if pools else warnings).append("it needs more RAM than 32-bit pointers can address")
    if stored.missing:
        more = f" and {len(stored.missing) - 1} more" if len(stored.missing) > 1 else ""
        warnings.append(f"external weights were not found: {stored.missing[0]!r}{more}; name their .ptd with --data")

    room, why_no_room = find_scratch_room(parsed, board)
    warnings += [why_no_room] if why_no_room else []
    warnings += map(str, find_hazards(parsed))
    verified = verify or bool(pools)
    overlaps = find_overlaps(parsed, board.cpu)
    if overlaps and not overlaps.cores and not verified:
        warnings.append("results overlap their operands in a way that is not known to be safe on any core")
    pinning, unmatched = _with_matching_pins(parsed, board)
    rejections, doubts = _verified(parsed, pinning, weights, overlaps) if verified else ((), ())
    warnings += unmatched
    problems += _reasons(rejections, banks_say_why=any(bank.problem for bank in banks))
    warnings += doubts
    gpus = {pool.device for pool in pools[len(banks) :] if pool.name == GPU_MEMORY and limit is None}
    refused = unknown_within(ram, limited_devices(board, limit) | gpus) if strict else ()
    fails = bool(problems or refused or rejections or any(pool.excess for pool in pools))

    # Recognising caches takes longer than all the rest of a bare estimate.
    tokens_held = context_of(parsed) if verified else stated_lengths(parsed).get(STATED_CONTEXT)
    tokens_held = (what_if.tokens if what_if else None) or tokens_held

    scratch = max((method.scratch_bytes for method in methods), default=0)
    temp = max([scratch, *(method.loading_temp_bytes for method in methods)])
    if scratch and not board.has_temp_allocator:
        warnings.append(f"with no temp allocator, {scratch:,} bytes of scratch come from the heap, by et_pal_allocate")
    operators = linked_operators(parsed)
    return Estimate(
        fits=not fails if pools or fails else None,
        ram_bytes=ram.bytes,
        methods=methods,
        devices=devices,
        pools=tuple(pools),
        problems=(*problems, *map(strict_reason, refused)),
        uncounted=ram.uncounted,
        banks=banks,
        weights=stored,
        weights_bank=board.bank(board.weights).name if board.weights else None,
        file_bytes=file_bytes,
        can_share_arenas=False if clash else None if any(m.not_understood for m in methods) else True,
        pointer_bits=board.pointer_bits,
        has_temp_allocator=board.has_temp_allocator,
        share_arenas=board.share_arenas,
        warnings=tuple(dict.fromkeys(warnings)),
        verified=verified,
        rejections=rejections,
        xnnpack=board.xnnpack if devices[0].delegate_bytes else None,
        what_if=what_if is not None,
        limits=what_if.narrowed.changes() if what_if else (),
        input_bounds=input_bounds(parsed),
        context_tokens=tokens_held,
        duplicated_state=find_duplicated_state(parsed, board),
        cpu=board.cpu,
        overlaps=overlaps,
        quantized_io=quantized_io(parsed),
        operators=operators,
        select_ops_list=select_ops_list(operators),
        temp_allocator_bytes=temp,
        scratch_room=room,
        ram=ram,
        strict_failures=refused,
    )


def known_problems(estimate: Estimate) -> tuple[str, ...]:
    """Those of `strict` come last."""
    return estimate.problems[: len(estimate.problems) - len(estimate.strict_failures)]


def limited_pools(
    ram: RamFigure, banks: Sequence[BankUsage], budget: int | None, by_device: Mapping[Device, int]
) -> list[Pool]:
    pools = [Pool(b.name, b.device, b.required, b.available, b.excess, ram.certainty_in(b)) for b in banks]
    if budget is not None:
        for device, size in by_device.items():
            pools.append(Pool("budget", device, size, budget, max(0, size - budget), ram.certainty_on(device)))
    return pools


def _with_matching_pins(program: Program, board: Target) -> tuple[Target, list[str]]:
    """And a warning for each of the others. One target may serve several programs, and no size depends on its pins."""
    pins, warnings = [], []
    for pin in board.pins:
        try:
            find_pinned(program, () if pin.kind == "value" else (pin,))  # those count in the original
            pins.append(pin)
        except InputError as error:
            warnings.append(f"{error}; it was not checked, and plan and verify refuse it")
    return replace(board, pins=tuple(pins)), warnings


def _verified(
    program: Program, board: Target, weights: Weights, overlaps: Overlaps | None
) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """Errors, and warnings. The verifier is imported late, as a bare estimate has no use for it."""
    from snugfit.audit.scratch import ENOUGH_SCRATCH
    from snugfit.audit.verify import verify_program
    from snugfit.verifier.examine import examine

    # With no cpu, overlaps are judged on a kind of core that they suit. The header holds the firmware to that.
    cpu = board.cpu or (CPUS_OF[overlaps.cores[0]][0] if overlaps and overlaps.cores else None)
    verification = verify_program(examine(program, replace(board, cpu=cpu)), None, board, weights)
    doubts = [str(finding) for finding in verification.warnings if finding.kind != "unchecked"]
    if board.cpu:  # an estimate lists no assumptions, and would seem to have checked this one
        doubts += (f"it is only assumed that {a}" for a in verification.assumptions if a.startswith(ENOUGH_SCRATCH))
    return verification.errors, tuple(doubts)


def _reasons(rejections: Sequence[Finding], *, banks_say_why: bool) -> list[str]:
    told = ("capacity", "bank") if banks_say_why else ("capacity",)
    reasons = [str(finding) for finding in rejections if finding.kind not in told]
    if (more := len(reasons) - _REASONS_SHOWN) > 0:
        reasons[_REASONS_SHOWN:] = [f"and {more:,} more, which snugfit verify lists"]
    return reasons


def _free_bytes(device: Device) -> int | None:
    from snugfit.runtime.backends.registry import get_backend

    try:
        return get_backend(device).memory_info().free
    except SnugfitError:  # no bindings, no driver, or no such GPU
        return None
