"""Gives each buffer a bank and an offset, so that no two use the same byte at the same time."""

from snugfit.solver._model import Bank, Buffer, Placement, Progress, Solution, Status, Use
from snugfit.solver._solve import solve

__all__ = ["Bank", "Buffer", "Placement", "Progress", "Solution", "Status", "Use", "solve"]
