"""Give a plan the bundle or the C array that its original came in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from snugfit.errors import UnsupportedError
from snugfit.files import PathLike
from snugfit.footprint.limits import CONTEXT
from snugfit.formats.program import Program
from snugfit.formats.quantized_io import newly_quantized
from snugfit.formats.wrapping import Wrapping
from snugfit.narrowing.bundle_cases import fitted_suites
from snugfit.planner.result import PlanResult
from snugfit.planner.saving import Saver, suffix_of


def rewrapped(
    result: PlanResult, original: Program, planned: Program, wrapping: Wrapping, output: PathLike | None
) -> PlanResult:
    """Raise if `output` names a kind of file that cannot be written."""
    saver, of_cases = Saver(wrapping), []
    if bundle := wrapping.bundle:
        context = next((change.after[0] for change in result.limits if change.name == CONTEXT), None)
        try:
            suites = fitted_suites(bundle.suites, original, planned, context)
            saver = Saver(replace(wrapping, bundle=replace(bundle, suites=suites)))
        except UnsupportedError as error:
            saver = Saver(wrapping, str(error))
        if any(end.kind == "output" for end in newly_quantized(planned, original)):
            of_cases.append(
                "the test cases now expect integers: the runtime compares those with no tolerance, "
                "and its compute_method_output_error_stats, which takes them for floats, must not be called"
            )
        if not result.bit_exact:
            of_cases.append("the plan may round differently, so the test cases need a tolerance")
    if output is None and saver.unfit:
        warnings = [f"the bundle's test cases do not fit the planned program: {saver.unfit}"]
    else:
        written = saver.read if output is None else saver.wrapping(suffix_of(output))
        warnings = [*(of_cases if written.bundle else ()), *_differences(wrapping, written)]
    return replace(result, warnings=(*result.warnings, *warnings), _saver=saver)


def _differences(read: Wrapping, written: Wrapping) -> Iterator[str]:
    if read.bundle and not written.bundle:
        yield "a .pte holds no test cases, so the bundle's are left out"
    if written.array and not read.array:
        yield (
            f"{written.array.name} is a new array, aligned to 16 and in no section; "
            "to keep those of an existing array, give its file as the input"
        )
    if written.array and written.array.lengths.digests:
        yield f"{', '.join(written.array.lengths.digests[:4])} may be a checksum of the old bytes, and is unchanged"
