"""Gives each buffer a bank and an offset, so that no two use the same byte at the same time.

For one bank, it splits the problem where no buffer joins two stretches of time, makes a first-fit plan, and lowers the
highest part by several methods in turn; cpp/solver/portfolio.h has them. With several banks, `optimal` says that no
plan has better traffic and that no bank packs lower, but another choice of banks may have a lower sum of heights.

It searches every choice only in small problems: up to 40 buffers with a choice of bank, and in one bank up to 1,200
joined in time, or 40 whose `uses` could interlock. Times lie within 2**62 of zero, and `uses` may make 8,000,000
rectangles. The search releases the GIL. tests/solver compares its optimum with CP-SAT's.
"""

from snugfit.solver._model import Bank, Buffer, Placement, Progress, Solution, Status, Use
from snugfit.solver._solve import solve

__all__ = ["Bank", "Buffer", "Placement", "Progress", "Solution", "Status", "Use", "solve"]
