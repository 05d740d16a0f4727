"""How large each pool must be, and whether the program fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

from snugfit.api.advice import Adviser, is_only_unknown, why_no_plan_helps
from snugfit.api.board import Overrides, board_of
from snugfit.api.collector import collecting_rarely
from snugfit.api.estimate_one import GPU_MEMORY, Estimate, Pool, estimate_one
from snugfit.api.limits import MaxShapes
from snugfit.api.source import ProgramSource
from snugfit.api.turns import SharedEstimate, program_names, taking_turns
from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.reader import Source
from snugfit.sizes import parse_size
from snugfit.target_file import TargetSource

__all__ = ["GPU_MEMORY", "Estimate", "Pool", "SharedEstimate", "estimate"]

Several = list[Any] | tuple[ProgramSource, ...]  # bytes are a Sequence too, and a list is invariant


@overload
def estimate(program: ProgramSource, **options: Any) -> Estimate: ...
@overload
def estimate(program: Several, **options: Any) -> SharedEstimate: ...
@collecting_rarely()  # type: ignore[misc]  # the overloads do not repeat the options
def estimate(
    program: ProgramSource | Several,
    *,
    target: TargetSource = None,
    budget: int | str | None = None,
    gpu_memory: int | str | None = None,
    pointer_bits: int | None = None,
    share_arenas: bool | None = None,
    data: Source | Sequence[Source] | None = None,
    query_gpu: bool = True,
    verify: bool = False,
    max_shape: MaxShapes = None,
    context: int | str | None = None,
    progress: Callable[[str], None] | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
    advice: bool = False,
    strict: bool = False,
) -> Estimate | SharedEstimate:
    """What a .pte, given as a path or bytes, needs in each pool and on each device. It loads no weights.

    `budget` limits RAM on each device, and `gpu_memory` all that each GPU holds, with weights and overheads.
    `pointer_bits`, `cpu`, `temp_allocator` and `share_arenas` override the target's. With `query_gpu`, a program that
    has memory on a GPU of this machine is compared with what is free there; `fits` ignores that.

    With a target, a cpu, a limit or `verify`, the checks of `snugfit.verify` run too, and a file that fails them does
    not fit.

    With `max_shape` or `context`, as `plan` takes them, it is a what-if: the estimate is of the program that `plan`
    would write with those, the target and the budget. That plan is made, but neither proved nor written.

    With `advice`, a program that does not fit is planned in several ways, which takes seconds, and the result's
    `advice` says what each reaches.

    With `strict`, it does not fit if anything on a limited device is unknown, or with no limit, on any device.

    A list or tuple of programs gives a SharedEstimate: they all stay loaded, and take turns in the same arenas.
    """
    overrides = Overrides(
        pointer_bits=pointer_bits, cpu=cpu, temp_allocator=temp_allocator, scratch_in_arena=scratch_in_arena
    )
    board = board_of(target, share_arenas=share_arenas, **overrides)
    limit, card = (None if size is None else parse_size(size) for size in (budget, gpu_memory))
    one = partial(
        estimate_one,
        board=board,
        limit=limit,
        card=card,
        data=data,
        query_gpu=query_gpu,
        verify=verify or target is not None or cpu is not None,
        strict=strict,
        max_shape=max_shape,
        context=context,
        progress=progress,
    )
    if not isinstance(program, list | tuple):
        result = one(program)
        if not advice or result.fits is not False or is_only_unknown(result) or why_no_plan_helps(result):
            return result
        adviser = Adviser(program, target, data, **overrides)
        options = adviser.options_for(result, board, limit, max_shape, context, progress)
        return replace(result, advice=adviser.advise(options))
    if not program:
        raise InputError("the list of programs is empty")
    if max_shape or context is not None:
        raise InputError("--max-shape and --context are for one program; plan each with its limits, and give the plans")
    if card is not None:
        raise InputError("--gpu-memory is for one program; --budget limits the arenas of several")
    names, estimates = program_names(program), []
    for name, each in zip(names, program, strict=True):
        try:
            estimates.append(one(each))
        except (InputError, UnsupportedError) as error:
            raise type(error)(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    return taking_turns(names, estimates, board, limit)
