"""What `check=` and `inputs=` do, for `plan` and `verify`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from snugfit.api.limits import context_of
from snugfit.audit.verify import verify_program
from snugfit.check.result import FAILED, NOT_CHECKED, Check
from snugfit.errors import InputError, SnugfitError, suggest
from snugfit.files import PathLike
from snugfit.formats.blob import Span
from snugfit.formats.program import Method, Program, Tensor
from snugfit.formats.reader import Source, naming, open_source
from snugfit.formats.weights import find_weights
from snugfit.target import Target
from snugfit.verifier.examine import examine
from snugfit.verifier.findings import COND_OVERWRITE, COND_VIEW, STATE_INDEX

if TYPE_CHECKING:
    from snugfit.stock.job import Call

# One call, as an .npz or a list of arrays; or a list of calls, each of them that or (method, that).
Inputs = PathLike | Sequence[Any] | None

_FAULTS_SEEN_ON_THE_HOST = (COND_OVERWRITE, COND_VIEW, STATE_INDEX)


@dataclass(frozen=True)
class Subject:
    """One of the two files, and the .ptd files that it runs with."""

    file: Span
    program: Program
    data: Sequence[Source]


def data_sources(data: Source | Sequence[Source] | None, *programs: object) -> list[Source]:
    """The .ptd files that were named, or else the one beside the first of `programs` that has one."""
    if isinstance(data, str | os.PathLike | bytes | bytearray | memoryview | Span):
        return [data]
    beside = (os.path.splitext(program)[0] + ".ptd" for program in programs if isinstance(program, str | os.PathLike))
    return list(data or [path for path in beside if os.path.isfile(path)][:1])


def require_check_for(inputs: Inputs, check: bool) -> None:
    if inputs is not None and not check:
        raise InputError("--inputs are only used by --check; give that too")


def input_files(inputs: Inputs) -> list[PathLike]:
    return [source for _, source in _entries(inputs) if isinstance(source, str | os.PathLike)]


def read_calls(inputs: Inputs, program: Program, planned: Program | None = None) -> list[Call]:
    """Calls of the original. With `planned`, they must also lie within its bounds."""
    if inputs is None:
        return []
    from snugfit.runtime.npz import read_npz
    from snugfit.stock.arguments import call_with

    calls = []
    for name, source in _entries(inputs):
        arrays = read_npz(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(arrays, list | tuple):
            raise InputError(
                f"a call's inputs are a list of arrays or the path of an .npz, not {type(arrays).__name__}"
            )
        with naming(source):
            method = _method(program, name)
            calls.append(call_with(_within(method, _method(planned, name)) if planned else method, arrays))
    return calls


def _within(method: Method, planned: Method) -> Method:
    """The types stay the original's, since the check quantizes for a program that takes integers."""
    values = list(method.values)
    for old, new in zip(method.inputs, planned.inputs, strict=False):
        if isinstance(was := values[old], Tensor) and isinstance(now := planned.values[new], Tensor):
            values[old] = replace(now, dtype=was.dtype)
    return replace(method, values=tuple(values))


def _entries(inputs: Inputs) -> list[tuple[str | None, Any]]:
    if inputs is None:
        return []
    if not isinstance(inputs, list | tuple) or not inputs:
        return [(None, inputs)]
    if not all(isinstance(item, str | os.PathLike | list | tuple) for item in inputs):
        return [(None, inputs)]
    return [
        (item[0], item[1])
        if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
        else (None, item)
        for item in inputs
    ]


def _method(program: Program, name: str | None) -> Method:
    methods = {method.name: method for method in program.methods}
    if name is None and len(methods) != 1 and "forward" not in methods:
        raise InputError(f"there is no method 'forward'; give --inputs METHOD=IN.npz for one of: {', '.join(methods)}")
    if name is None:
        return methods.get("forward", program.methods[0])
    if name not in methods:
        raise InputError(f"there is no method {name!r}{suggest(name, methods)}")
    return methods[name]


def run_check(
    original: Subject,
    planned: Subject,
    calls: Sequence[Call],
    *,
    target: Target,
    exact: bool,
    corrected: bool,
    progress: Callable[[str], None] = lambda _: None,
    context: int | None = None,
) -> Check:
    """`corrected` says that the original has faults of the exporter, which the planned file is meant to mend.

    `context` is the planned file's, where the caller knows it.
    """
    from snugfit.check.checker import Checker, File
    from snugfit.stock.process import StockRuntime, UnavailableError

    if len(original.data) > 1:
        return Check(NOT_CHECKED, unchecked=("the stock Python runtime takes only one .ptd file",))
    context = context or context_of(planned.program) or context_of(original.program)
    faults = examine(original.program, Target(kernels="portable")).findings if corrected else []
    repaired = {fault.method for fault in faults if fault.method and fault.kind in _FAULTS_SEEN_ON_THE_HOST}
    mended = _only_mended(original) if repaired else None

    def stored(subject: Subject, stem: str) -> File:
        data = path_of(subject.data[0], f"{stem}.ptd") if subject.data else None
        return File(subject.program, path_of(subject.file, f"{stem}.pte"), data)

    progress("starting the stock runtime")
    with tempfile.TemporaryDirectory(prefix="snugfit-") as folder, StockRuntime() as runtime:
        old, new = stored(original, os.path.join(folder, "original")), stored(planned, os.path.join(folder, "planned"))
        if mended:  # whether methods may share arenas is still read from the original
            old = replace(old, path=path_of(mended, old.path))
        unjudged = set() if mended else repaired
        checker = Checker(
            runtime, original=old, planned=new, exact=exact, repaired=unjudged, progress=progress, context=context
        )
        try:
            check = checker.run(calls)
        except UnavailableError as error:
            return Check(NOT_CHECKED, unchecked=(str(error),))
    if check.status == FAILED and _is_only_for_other_kernels(original.program, planned.program, target):
        why = f"it is right only with {target.kernels} kernels, and the installed runtime has the optimized ones"
        return Check(NOT_CHECKED, unchecked=(why,))
    if mended and check.status != NOT_CHECKED:
        why = "the repair itself: the original's answers are wrong, so a copy that was only repaired took its place"
        return replace(check, unchecked=(why, *check.unchecked))
    return check


def _only_mended(original: Subject) -> Span | None:
    from snugfit.planner.options import PASSES, Options
    from snugfit.planner.planner import Planner

    options = Options(skip=frozenset(PASSES), file_growth=original.file.size)
    try:
        return (
            Planner(original.program, original.file.size, options, find_weights(None, original.data), None).run()._file
        )
    except SnugfitError:
        return None


def path_of(source: Source, otherwise: str) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    with open(otherwise, "wb") as file:
        file.writelines(open_source(source).chunks())
    return otherwise


def _is_only_for_other_kernels(original: Program, planned: Program, target: Target) -> bool:
    if target.kernels in ("stock", "optimized"):
        return False
    old = examine(original, Target(kernels="portable", cpu=target.cpu))

    def is_proved(board: Target) -> bool:
        return verify_program(examine(planned, board, old), old, board).ok

    return is_proved(target) and not is_proved(replace(target, kernels="optimized"))
