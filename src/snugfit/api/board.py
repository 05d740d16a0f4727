"""The target, with what the caller says beside it."""

from __future__ import annotations

from dataclasses import replace
from typing import TypedDict

from snugfit.errors import InputError, suggest
from snugfit.ops.facts import cpu_name
from snugfit.target import Target
from snugfit.target_file import TargetSource, read_target

_CORES = tuple(f"cortex-m{n}" for n in ("0", "0plus", "3", "4", "7", "23", "33", "35p", "52", "55", "85"))


class Overrides(TypedDict):
    """The keywords by which every verb overrides its target."""

    pointer_bits: int | None
    cpu: str | None
    temp_allocator: bool | None
    scratch_in_arena: bool | None


def board_of(
    target: TargetSource,
    *,
    pointer_bits: int | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
    share_arenas: bool | None = None,
) -> Target:
    """Whatever is not None overrides the target. With `cpu`, pointers are 32 bits unless something says otherwise."""
    board = read_target(target, Target() if cpu is None else Target(pointer_bits=32))
    if cpu is not None:
        board = replace(board, cpu=_core(cpu))
    if pointer_bits is not None:
        board = replace(board, pointer_bits=pointer_bits)
    if not isinstance(temp_allocator, bool | None):
        raise InputError(f"temp_allocator is True or False, not {temp_allocator!r}; a target names its bank")
    if temp_allocator is False:
        board = replace(board, has_temp_allocator=False, temp_allocator=None, scratch_in_arena=False)
    elif temp_allocator:
        board = replace(board, has_temp_allocator=True)
    if share_arenas is not None:
        board = replace(board, share_arenas=share_arenas)
    return board if scratch_in_arena is None else replace(board, scratch_in_arena=scratch_in_arena)


def _core(cpu: str) -> str:
    """A target file's cpu is checked only where it matters, but this one also sets the pointers' width."""
    name = cpu_name(str(cpu))
    if name not in _CORES:
        raise InputError(f"unknown cpu {cpu!r}{suggest(name, _CORES)}")
    return name
