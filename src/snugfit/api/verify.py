"""The `verify` verb."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.source import ProgramSource, open_and_read
from snugfit.files import PathLike
from snugfit.pte.weights import find_weights
from snugfit.target import Target
from snugfit.target_file import TargetSource, load_target
from snugfit.verifier.examine import examine
from snugfit.verifier.verify import Verification, verify_program


def verify(
    program: ProgramSource,
    *,
    against: ProgramSource | None = None,
    target: TargetSource = None,
    data: PathLike | bytes | Sequence[PathLike | bytes] | None = None,
) -> Verification:
    """Check what one file can show and, given the original, prove that the two compute the same."""
    board = load_target(target)
    # The original is only read for its meaning, so it may overlap operands wherever any library allows.
    old = None if against is None else examine(open_and_read(against)[1], Target(kernels="portable"))
    return verify_program(examine(open_and_read(program)[1], board, old), old, board, find_weights(program, data))
