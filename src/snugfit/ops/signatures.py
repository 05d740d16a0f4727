"""Moved to facts and table."""

from snugfit.ops.facts import *  # noqa: F403
from snugfit.ops.table import SIGNATURES  # noqa: F401
