"""The kinds of core whose paths through CMSIS-NN are known."""

from snugfit.ops.facts import DSP, HELIUM, core_kind

__all__ = ["DSP", "HELIUM", "TRIED_WITH", "core_kind"]

TRIED_WITH = "ExecuTorch cff6f4d and CMSIS-NN dbf45db"
