"""Fit an ExecuTorch program into the memory its device has. docs/python.md says what is stable."""

# Nothing is imported here, not even typing: the command cannot handle Ctrl-C until this file has loaded.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from snugfit import export as export
    from snugfit import runtime as runtime
    from snugfit import solver as solver
    from snugfit.advice.result import Advice
    from snugfit.api.diff import Diff, diff
    from snugfit.api.estimate import Estimate, SharedEstimate, estimate
    from snugfit.api.inspect import Inspection, inspect
    from snugfit.api.plan import plan
    from snugfit.api.run import RunResult, run
    from snugfit.api.solve import SolveResult, solve
    from snugfit.api.verify import verify
    from snugfit.audit.verify import Verification
    from snugfit.check.result import Check, Difference
    from snugfit.device import Device
    from snugfit.errors import (
        CheckError,
        DoesNotFitError,
        InputError,
        MissingExtraError,
        ProofError,
        SnugfitError,
        UnsupportedError,
    )
    from snugfit.planner.result import PlanResult
    from snugfit.target import Bank, DeviceRule, Pin, Target, Xnnpack
    from snugfit.target_file import load_target
    from snugfit.verifier.findings import Finding

__version__ = "0.1.0"

__all__ = [
    "Advice",
    "Bank",
    "Check",
    "CheckError",
    "Device",
    "DeviceRule",
    "Diff",
    "Difference",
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
    "SharedEstimate",
    "SnugfitError",
    "SolveResult",
    "Target",
    "UnsupportedError",
    "Verification",
    "Xnnpack",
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
    "Advice": "advice.result",
    "Check": "check.result",
    "Device": "device",
    "Diff": "api.diff",
    "Difference": "check.result",
    "Estimate": "api.estimate",
    "Finding": "verifier.findings",
    "Inspection": "api.inspect",
    "PlanResult": "planner.result",
    "RunResult": "api.run",
    "SharedEstimate": "api.estimate",
    "SolveResult": "api.solve",
    "Verification": "audit.verify",
    "load_target": "target_file",
    **dict.fromkeys(("Bank", "DeviceRule", "Pin", "Target", "Xnnpack"), "target"),
    **{name: "errors" for name in __all__ if name.endswith("Error")},
    **{verb: f"api.{verb}" for verb in ("diff", "estimate", "inspect", "plan", "run", "solve", "verify")},
}
# Not in __all__ or dir(), since walking those must need no extra.
_PACKAGES = ("device", "errors", "export", "runtime", "solver", "target")

if not TYPE_CHECKING:
    del TYPE_CHECKING

    def __getattr__(name: str) -> object:
        import importlib

        if name in _PACKAGES:
            return importlib.import_module(f"snugfit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'snugfit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"snugfit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
