"""The `verify` verb."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.source import ProgramSource, open_program
from snugfit.files import PathLike
from snugfit.pte.program import Program
from snugfit.pte.reader import naming, read_program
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
    old = None if against is None else examine(_read(against), Target(kernels="portable"))
    return verify_program(examine(_read(program), board, old), old, board, find_weights(program, data))


def _read(source: ProgramSource) -> Program:
    file = open_program(source)
    with naming(source):
        return read_program(file)
