"""Fit an ExecuTorch program into the memory its device has. docs/reference.md says what is stable."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from snugfit.device import Device
from snugfit.errors import DoesNotFitError, InputError, MissingExtraError, ProofError, SnugfitError, UnsupportedError
from snugfit.target import Bank, DeviceRule, Pin, Target

if TYPE_CHECKING:
    from snugfit import export as export
    from snugfit import runtime as runtime
    from snugfit import solver as solver
    from snugfit.api.diff import Diff, diff
    from snugfit.api.estimate import Estimate, estimate
    from snugfit.api.inspect import Inspection, inspect
    from snugfit.api.plan import plan
    from snugfit.api.run import RunResult, run
    from snugfit.api.solve import SolveResult, solve
    from snugfit.api.verify import verify
    from snugfit.planner.result import PlanResult
    from snugfit.target_file import load_target
    from snugfit.verifier.findings import Finding
    from snugfit.verifier.verify import Verification

__version__ = "0.1.0"

__all__ = [
    "Bank",
    "Device",
    "DeviceRule",
    "Diff",
    "DoesNotFitError",
    "Estimate",
    "Finding",
    "InputError",
    "Inspection",
    "MissingExtraError",
    "Pin",
    "PlanResult",
    "ProofError",
    "RunResult",
    "SnugfitError",
    "SolveResult",
    "Target",
    "UnsupportedError",
    "Verification",
    "diff",
    "estimate",
    "inspect",
    "load_target",
    "plan",
    "run",
    "solve",
    "verify",
]

# Imported on first use, so that one verb does not pay for the others.
_HOMES = {
    "Diff": "api.diff",
    "Estimate": "api.estimate",
    "Finding": "verifier.findings",
    "Inspection": "api.inspect",
    "PlanResult": "planner.result",
    "RunResult": "api.run",
    "SolveResult": "api.solve",
    "Verification": "verifier.verify",
    "load_target": "target_file",
    **{verb: f"api.{verb}" for verb in ("diff", "estimate", "inspect", "plan", "run", "solve", "verify")},
}
_PACKAGES = ("export", "runtime", "solver")  # not in __all__ or dir(), since walking those must need no extra

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"snugfit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'snugfit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"snugfit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
