"""The `verify` verb."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.api.board import board_of
from snugfit.api.check import Inputs, Subject, data_sources, read_calls, require_check_for, run_check
from snugfit.api.collector import collecting_rarely
from snugfit.api.source import ProgramSource, open_and_read
from snugfit.audit.verify import Verification, verify_program
from snugfit.errors import InputError
from snugfit.files import PathLike
from snugfit.formats.weights import find_weights
from snugfit.target import Target
from snugfit.target_file import TargetSource
from snugfit.verifier.examine import examine
from snugfit.verifier.findings import DIFFERS, UNPROVEN, Finding


@collecting_rarely()
def verify(
    program: ProgramSource,
    *,
    against: ProgramSource | None = None,
    target: TargetSource = None,
    data: PathLike | bytes | Sequence[PathLike | bytes] | None = None,
    check: bool = False,
    inputs: Inputs = None,
    pointer_bits: int | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
) -> Verification:
    """Check what one file can show and, given the original, prove that the two compute the same.

    `check` also runs both on the stock runtime, with `inputs` or seeded ones. `pointer_bits`, `cpu` and
    `temp_allocator` override the target.
    """
    require_check_for(inputs, check)
    if check and against is None:
        raise InputError("--check compares two files; give the original with --against")
    board = board_of(
        target, pointer_bits=pointer_bits, cpu=cpu, temp_allocator=temp_allocator, scratch_in_arena=scratch_in_arena
    )
    file, parsed = open_and_read(program)
    weights = find_weights(program, data)
    if against is None:
        return verify_program(examine(parsed, board), None, board, weights)
    original_file, original = open_and_read(against)
    calls = read_calls(inputs, original)
    # The original is only read for its meaning, so it may overlap operands wherever any library allows.
    old = examine(original, Target(kernels="portable", cpu=board.cpu))
    result = verify_program(examine(parsed, board, old), old, board, weights)
    if not check:
        return result
    calls = read_calls(inputs, original, parsed) if result.narrowed else calls
    outcome = run_check(
        Subject(original_file, original, data_sources(data, against, program)),
        Subject(file, parsed, data_sources(data, program, against)),
        calls,
        target=board,
        exact=result.bit_exact and result.verdict != UNPROVEN,
        corrected=bool(result.corrected),
    )
    if outcome.difference is None:
        return replace(result, check=outcome)
    found = Finding("check", None, f"on the stock runtime, {outcome.difference}")
    verdict = "invalid" if result.verdict == "invalid" else DIFFERS
    return replace(result, ok=False, verdict=verdict, errors=(found, *result.errors), check=outcome)
